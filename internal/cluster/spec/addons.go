package spec

import "cleat/internal/fault"

// Networking is a pod network.
type Networking string

// The values of networking.
const (
	Flannel Networking = "flannel"
	// NoNetworking leaves the pod network, and with it NetworkPolicy, to the operator.
	NoNetworking Networking = "none"
)

// Addons are the programs that cleat installs in the cluster.
type Addons struct {
	// Cleat is cleat's own chart, with the cloud controller and the volume driver.
	Cleat              Addon `yaml:"cleat,omitempty" json:"cleat,omitzero"`
	Flannel            Addon `yaml:"flannel,omitempty" json:"flannel,omitzero"`
	NetworkPolicy      Addon `yaml:"networkPolicy,omitempty" json:"networkPolicy,omitzero"`
	Backup             Addon `yaml:"backup,omitempty" json:"backup,omitzero"`
	MetricsServer      Addon `yaml:"metricsServer,omitempty" json:"metricsServer,omitzero"`
	SnapshotController Addon `yaml:"snapshotController,omitempty" json:"snapshotController,omitzero"`
}

// Addon is the operator's say in one add-on.
type Addon struct {
	// Enabled is nil for the add-on's default.
	Enabled *bool `yaml:"enabled,omitempty" json:"enabled,omitempty"`
	// Values are those of its chart.
	Values Document `yaml:"values,omitempty" json:"values,omitempty"`
}

// IsEnabled reports whether the add-on is to run, given its default.
func (a Addon) IsEnabled(byDefault bool) bool {
	if a.Enabled == nil {
		return byDefault
	}
	return *a.Enabled
}

func (c *Cluster) checkNetworking(p *Problems) {
	if c.Networking != Flannel && c.Networking != NoNetworking {
		p.Add(fault.Errorf("networking (--networking) is %q", c.Networking).WithSetting("networking").
			WithFix("use flannel, or none to install another pod network yourself"))
	}

	// Each of these two has one switch, which decides more than the add-on.
	if c.Addons.Flannel.Enabled != nil {
		p.Add(fault.Errorf("addons.flannel has the field enabled").WithSetting("addons.flannel.enabled").
			WithFix(`remove it; "networking: none" turns Flannel off`))
	}
	if c.Addons.Backup.Enabled != nil {
		p.Add(fault.Errorf("addons.backup has the field enabled").WithSetting("addons.backup.enabled").
			WithFix(`remove it; "store: none" under backup turns backups off`))
	}
}
