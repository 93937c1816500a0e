// Package addons keeps a cluster's add-ons as the charts in deploy/ and the spec's values describe them. It writes only
// what differs, leaves alone what others add to its objects, and deletes only what it has applied itself.
package addons

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"cleat/internal/cluster/spec"
	"cleat/internal/diff"
)

// The Secret with the cloud's configuration, which the caller writes.
const (
	Namespace  = "kube-system"
	SecretName = "cloud-config" //nolint:gosec // its name
	ConfigKey  = "cloud.conf"
	CAKey      = "ca.crt"
	// CAPath is where pods see CAKey.
	CAPath = "/etc/config/" + CAKey
)

// BackupName is the name of the objects that save etcd.
const BackupName = "cleat-backup"

// Backup says how etcd is saved. Either Container or VolumeID is set.
type Backup struct {
	// Recipient is the key to which backups are encrypted. It is kept in a Secret.
	Recipient     string
	Interval      time.Duration
	RetentionDays int
	// Container is in Swift.
	Container string
	// VolumeID is that of a Cinder volume. VolumeZone, if set, is the only zone whose servers can attach it.
	VolumeID, VolumeZone string
	VolumeSizeGB         int
}

// Options is what differs between clusters.
type Options struct {
	// ClusterName is the controller's --cluster-name. ClusterID is its --cluster-id, and the CSI driver's --cluster.
	ClusterName, ClusterID string
	// Image is cleat's image with the filesystem tools. It serves controller and driver alike.
	Image string
	// Registry, if set, replaces the registry of every other image that the values do not name.
	Registry string
	PodCIDR  string
	// Proxy and NoProxy are for the containers that call the cloud. The URL is kept in a Secret.
	Proxy   string
	NoProxy []string
	// Volumes installs the driver and a StorageClass. Without it, those that are installed stay as they are.
	Volumes    bool
	VolumeType string
	// IgnoreVolumeZone goes with [BlockStorage] ignore-volume-az, and keeps a volume from being tied to one zone.
	IgnoreVolumeZone  bool
	ControlPlaneCount int

	// Networking is Flannel unless it is spec.NoNetworking.
	Networking spec.Networking
	Addons     spec.Addons
	// Backup is nil for a cluster without backups.
	Backup *Backup

	// Cache, if set, spares a caller that polls from rendering the same charts again.
	Cache *Cache `json:"-"`
}

// Difference is an object that Apply would write or delete.
type Difference struct {
	// Name is the object's "Kind/name".
	Name string
	// Diff has its images, replicas and volume type, where those change.
	Diff diff.Fields
	// IsNew is set if the object does not exist, and IsDeleted if it is to exist no longer.
	IsNew, IsDeleted bool
}

// Preview is what Apply would do.
type Preview struct {
	Differences []Difference
	// Warnings tell of what Apply leaves out, and of effects that the differences do not show.
	Warnings []string
}

// MetricsServer is the Difference.Name of that add-on's workload.
const MetricsServer = "Deployment/metrics-server"

// Creates reports whether the object with a Difference.Name is new.
func (p Preview) Creates(name string) bool {
	return slices.ContainsFunc(p.Differences, func(d Difference) bool { return d.IsNew && d.Name == name })
}

// Check finds what is wrong with the options and the values, without a cluster. Its warnings are for a cluster that is
// yet to be built.
func Check(o Options) (warnings []string, err error) {
	objects, err := render(o)
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		if !object.isBuiltIn() && !hasDefinition(objects, object) {
			warnings = append(warnings, missingKind(object))
		}
	}
	return warnings, nil
}

// Outdated compares the add-ons with the cluster. It changes nothing. An error is kube.Permanent if it is a refusal.
func Outdated(ctx context.Context, config *rest.Config, o Options) (Preview, error) {
	p, err := plan(ctx, config, o)
	if err != nil {
		return Preview{}, err
	}
	if err := p.tryChanges(ctx, o); err != nil {
		return Preview{}, err
	}

	preview := Preview{Warnings: p.warnings}
	for _, c := range p.changes {
		difference := Difference{Name: c.String(), Diff: c.diff, IsNew: c.isNew, IsDeleted: c.write == nil}
		preview.Differences = append(preview.Differences, difference)
	}
	if p.changesOnlyInventory() {
		preview.Differences = append(preview.Differences, Difference{Name: "ConfigMap/" + inventoryName})
	}
	return preview, nil
}

// Apply makes the changes that Outdated lists and returns their names; after an error, those that it had made.
func Apply(ctx context.Context, config *rest.Config, o Options) ([]string, error) {
	p, err := plan(ctx, config, o)
	if err != nil {
		return nil, err
	}

	if p.changesOnlyInventory() {
		return []string{"ConfigMap/" + inventoryName}, p.inventory.save(ctx, p.entries)
	}

	// An object is listed before it is written and until it is deleted, so a run that is killed loses track of none.
	if err := p.inventory.save(ctx, append(p.deletedEntries(), p.entries...)); err != nil {
		return nil, err
	}
	var names []string
	for _, c := range p.changes {
		if err := p.apply(ctx, c); err != nil {
			return names, o.hideSecrets(fmt.Errorf("add-on %s: %w", c, err))
		}
		names = append(names, c.String())
	}
	return names, p.inventory.save(ctx, p.entries)
}
