package addons

import (
	"cleat/deploy"
	"cleat/internal/cluster/spec"
)

// The keys under addons in the spec that the code refers to.
const (
	addonCleat   = "cleat"
	addonFlannel = "flannel"
)

// addon is a chart, and what a cluster and its operator make of it.
type addon struct {
	// name is the key in the spec, and folder that of the chart.
	name, folder string
	isOn         bool
	given        spec.Document
	// defaults replace those of the chart, by their dotted paths. The operator may change them, unless they are fixed.
	defaults map[string]any
	fixed    []fixedValue
	// fixedFlags holds, for the path of each list of extra arguments, the flags that it must not have.
	fixedFlags map[string][]string
}

// fixedValue is a value that cleat relies on. fix says what the operator can do instead of changing it.
type fixedValue struct{ path, fix string }

func (a addon) setting() string { return "addons." + a.name + ".values" }

func (o Options) hasFlannel() bool { return o.Networking != spec.NoNetworking }

func (o Options) hasSnapshots() bool { return o.Addons.SnapshotController.IsEnabled(false) }

// addons returns every add-on, whether it is on or off.
func (o Options) addons() []addon {
	return []addon{
		{
			name: addonFlannel, folder: deploy.Flannel, given: o.Addons.Flannel.Values,
			isOn:       o.hasFlannel(),
			defaults:   map[string]any{"cluster.podCIDR": o.PodCIDR},
			fixedFlags: map[string][]string{"extraArgs": {"iface", "kube-subnet-mgr", "net-config-path", "healthz-port"}},
		},
		o.cleatAddon(),
		{
			name: "networkPolicy", folder: deploy.NetworkPolicy, given: o.Addons.NetworkPolicy.Values,
			isOn:       o.Addons.NetworkPolicy.IsEnabled(o.hasFlannel()),
			fixedFlags: map[string][]string{"extraArgs": {"hostname-override"}},
		},
		o.backupAddon(),
		{
			name: "metricsServer", folder: deploy.MetricsServer, given: o.Addons.MetricsServer.Values,
			isOn:       o.Addons.MetricsServer.IsEnabled(false),
			fixedFlags: map[string][]string{"extraArgs": {"secure-port"}},
		},
		{
			name: "snapshotController", folder: deploy.SnapshotController, given: o.Addons.SnapshotController.Values,
			isOn: o.hasSnapshots(),
		},
	}
}

func (o Options) backupAddon() addon {
	var backup Backup
	if o.Backup != nil {
		backup = *o.Backup
	}
	return addon{
		name: "backup", folder: deploy.Backup, given: o.Addons.Backup.Values,
		isOn: o.Backup != nil,
		defaults: map[string]any{
			"image":                   o.Image,
			"cluster.recipient":       backup.Recipient,
			"cluster.interval":        backup.Interval.String(),
			"cluster.intervalSeconds": int64(backup.Interval.Seconds()),
			"cluster.retentionDays":   int64(backup.RetentionDays),
			"cluster.container":       backup.Container,
			"cluster.volumeID":        backup.VolumeID,
			"cluster.volumeZone":      backup.VolumeZone,
			"cluster.volumeSizeGB":    int64(max(1, backup.VolumeSizeGB)),
		},
		fixedFlags: map[string][]string{"extraArgs": {
			"cloud-config", "recipient-file", "interval", "retention-days", "listen", "container", "volume-id", "folder",
		}},
	}
}
