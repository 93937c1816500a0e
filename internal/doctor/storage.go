package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// inTreeDriver is the provisioner of old StorageClasses, which Kubernetes hands to the CSI driver.
const inTreeDriver = "kubernetes.io/cinder"

// replaceClass ends the fix for a StorageClass.
const replaceClass = "; parameters cannot be changed, so delete the class and create it again"

func (c *cluster) classes(ctx context.Context) ([]storagev1.StorageClass, error) {
	list, err := c.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(class storagev1.StorageClass) bool {
		return class.Provisioner != c.Driver && class.Provisioner != inTreeDriver
	}), nil
}

func (c *cluster) checkClasses(ctx context.Context, r *checkup.Result) {
	classes, err := c.classes(ctx)
	if unread(r, err) {
		return
	}
	r.Passf("%s of this driver, with known types and zones", checkup.Count(len(classes), "StorageClass"))
	for _, class := range classes {
		reviewParameters(r, "StorageClass "+class.Name, class.Parameters, volume.ReviewClass)
	}
	c.reviewSnapshotClasses(ctx, r)

	zones := sync.OnceValues(func() ([]string, error) { return c.cloud.Client.ZoneNames(ctx, openstack.Cinder) })
	for _, class := range classes {
		object := "StorageClass " + class.Name
		if err := c.volumes().CheckType(ctx, class.Parameters["type"]); errors.Is(volume.KindOf(err), volume.ErrInvalid) {
			f := checkup.FromError(err).About(object)
			f.Fix += replaceClass
			r.Fail(f)
		} else if r.Unread(err) {
			return
		}
		zone := class.Parameters["availability"]
		if zone == "" {
			continue
		}
		offered, err := zones()
		if r.Unread(err) {
			return
		}
		if len(offered) > 0 && !slices.Contains(offered, zone) {
			r.Fail(checkup.Finding{
				Object: object, Problem: fmt.Sprintf("Cinder has no zone %q", zone), Choices: offered,
				Fix: "set the parameter availability to one of the choices, or leave it out" + replaceClass,
			})
		}
	}
}

// reviewParameters reports what the driver would refuse or ignore in a class.
func reviewParameters(r *checkup.Result, object string, parameters map[string]string, review func(map[string]string) ([]string, error)) {
	notes, err := review(parameters)
	if err != nil {
		f := checkup.FromError(err).About(object)
		f.Fix += replaceClass
		r.Fail(f)
	}
	for _, note := range notes {
		r.Warn(checkup.Finding{Object: object, Problem: note, Fix: "correct it or leave it out" + replaceClass})
	}
}

// reviewSnapshotClasses passes over a cluster that lacks their CRD, or does not show them to this user.
func (c *cluster) reviewSnapshotClasses(ctx context.Context, r *checkup.Result) {
	body, err := c.kube.StorageV1().RESTClient().Get().AbsPath("/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses").
		SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return
	}
	var list struct {
		Items []struct {
			Metadata   metav1.ObjectMeta `json:"metadata"`
			Driver     string            `json:"driver"`
			Parameters map[string]string `json:"parameters"`
		} `json:"items"`
	}
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if unread(r, err) {
		return
	}

	for _, class := range list.Items {
		if class.Driver == c.Driver {
			reviewParameters(r, "VolumeSnapshotClass "+class.Metadata.Name, class.Parameters, volume.ReviewSnapshotClass)
		}
	}
}

// checkZones asks where the driver would put a volume for each zone that has Nodes.
func (c *cluster) checkZones(ctx context.Context, r *checkup.Result) {
	var zones, differing []string
	for _, server := range c.servers {
		zones = append(zones, volume.ZoneLabel(server.Zone))
	}
	slices.Sort(zones)
	if zones = slices.DeleteFunc(slices.Compact(zones), func(zone string) bool { return zone == "" }); len(zones) == 0 {
		r.Skip("the zone of no Node is known")
		return
	}
	r.Passf("Cinder has the Nodes' zones: %s", strings.Join(zones, ", "))
	setting := checkup.SettingOf(c.cloud.Config, "[BlockStorage] ignore-volume-az")
	for _, zone := range zones {
		switch chosen, err := c.volumes().ZoneFor(ctx, zone); {
		case errors.Is(volume.KindOf(err), volume.ErrExhausted):
			f := checkup.FromError(err)
			f.Setting = setting
			r.Add(c.weightOfVolumes(ctx), f)
		case r.Unread(err):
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
			Problem: fmt.Sprintf("Nodes are in the zones %q, but Cinder has %q, so volumes work only if the cloud attaches across zones", differing, offered),
			Setting: setting,
			Fix: "nothing for cleat, if it does; with cloud-provider-openstack, set [BlockStorage] ignore-volume-az = true, " +
				"and the parameter availability in each StorageClass",
		})
	}
}

// weightOfVolumes is Failed if a StorageClass offers volumes to the Nodes of every zone.
func (c *cluster) weightOfVolumes(ctx context.Context) checkup.Status {
	classes, _ := c.classes(ctx) // cluster.storage-classes reports a failure
	if slices.ContainsFunc(classes, func(class storagev1.StorageClass) bool { return len(class.AllowedTopologies) == 0 }) {
		return checkup.Failed
	}
	return checkup.Warning
}
