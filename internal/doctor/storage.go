package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// checkZones asks where the driver would put a volume for each zone that has Nodes.
func (c *cluster) checkZones(ctx context.Context, r *checkup.Result) {
	zones := c.nodeZones()
	if len(zones) == 0 {
		r.Skip("the zone of no Node is known")
		return
	}

	r.Passf("Cinder has the Nodes' zones: %s", strings.Join(zones, ", "))
	setting := checkup.SettingOf(c.cloud.Config, "[BlockStorage] ignore-volume-az")
	var differing []string
	for _, zone := range zones {
		chosen, err := c.volumes().ZoneFor(ctx, zone)
		switch {
		case errors.Is(volume.KindOf(err), volume.ErrExhausted):
			f := checkup.FromError(err)
			f.Setting = setting
			severity := c.severityForVolumes()
			r.Add(severity, f)
		case err != nil:
			r.ReadFailed(err)
			return
		case volume.ZoneLabel(chosen) != zone:
			differing = append(differing, zone)
		}
	}

	switch {
	case len(differing) == 0:
	case c.cloud.Config.BlockStorage.IgnoreVolumeAZ:
		r.Passf("Cinder lacks the zones %q, and ignore-volume-az allows for that", differing)
	default:
		offered, _ := c.cloud.Client.ZoneNames(ctx, openstack.Cinder) // read a moment ago
		r.Warn(checkup.Finding{
			Problem: fmt.Sprintf("Nodes are in the zones %q, but Cinder has %q, "+
				"so volumes work only if the cloud attaches across zones", differing, offered),
			Setting: setting,
			Fix: "nothing for cleat, if it does; with cloud-provider-openstack, set [BlockStorage] ignore-volume-az = true, " +
				"and the parameter availability in each StorageClass",
		})
	}
}

// nodeZones returns the sorted zones of the Nodes' servers, as their labels spell them.
func (c *cluster) nodeZones() []string {
	var zones []string
	for _, server := range c.servers {
		if zone := volume.ZoneLabel(server.Zone); zone != "" {
			zones = append(zones, zone)
		}
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// severityForVolumes is Failed if a StorageClass offers volumes to the Nodes of every zone.
func (c *cluster) severityForVolumes() checkup.Status {
	classes, _ := c.storageClasses() // cluster.storage-classes reports a failure
	servesAllZones := func(class volumeClass) bool { return c.serves(class) && len(class.AllowedTopologies) == 0 }
	if slices.ContainsFunc(classes, servesAllZones) {
		return checkup.Failed
	}
	return checkup.Warning
}
