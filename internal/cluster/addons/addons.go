// Package addons keeps a cluster's pod network, cloud controller, volume driver and StorageClass as the
// manifests in deploy/ describe them. It writes only what differs, and leaves alone what others add to its objects.
package addons

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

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

// Options is what differs between clusters.
type Options struct {
	// ClusterName is the controller's --cluster-name. ClusterID is its --cluster-id, and the CSI driver's --cluster.
	ClusterName, ClusterID string
	// Image is cleat's image with the filesystem tools. It serves controller and driver alike.
	Image string
	// Registry, if set, replaces the registry of every other image.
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
}

// Difference is an object that Apply would write.
type Difference struct {
	// Name is the object's "Kind/name".
	Name string
	// Diff has its images, replicas and volume type, where those change.
	Diff diff.Fields
}

// Outdated returns each object that Apply would write. It only reads.
func Outdated(ctx context.Context, config *rest.Config, o Options) ([]Difference, error) {
	changes, err := plan(ctx, config, o)
	if err != nil {
		return nil, err
	}
	var outdated []Difference
	for _, c := range changes {
		outdated = append(outdated, Difference{Name: c.String(), Diff: c.diff})
	}
	return outdated, nil
}

// Apply writes the outdated objects and returns their names; after an error, those that it had written.
func Apply(ctx context.Context, config *rest.Config, o Options) ([]string, error) {
	changes, err := plan(ctx, config, o)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, c := range changes {
		if err := c.apply(ctx); err != nil {
			return names, err
		}
		names = append(names, c.String())
	}
	return names, nil
}

func (c change) apply(ctx context.Context) error {
	if c.deleteUID != "" {
		options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &c.deleteUID}}
		if err := c.api.Delete(ctx, c.name, options); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete add-on %s: %w", c, err)
		}
	}

	if c.write != nil {
		options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
		if _, err := c.api.Apply(ctx, c.name, c.write, options); err != nil {
			return fmt.Errorf("apply add-on %s: %w", c, err)
		}
	}
	return nil
}
