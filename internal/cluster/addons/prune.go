package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// planDeletions deals with the objects that were applied once, and are no longer rendered.
func (p *planner) planDeletions(ctx context.Context, o Options) (err error) {
	p.inventory, err = readInventory(ctx, p.client.CoreV1().ConfigMaps(Namespace))
	if err != nil {
		return err
	}
	former := p.inventory.entries
	if former == nil {
		former, err = usualEntries(o)
		if err != nil {
			return err
		}
	}

	writes := len(p.changes)
	for _, e := range former {
		if slices.ContainsFunc(p.entries, e.isSameObject) {
			continue
		}
		have, err := p.get(ctx, e)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("read add-on %s: %w", e, err)
		}
		p.planDeletion(e, have, o)
	}
	slices.Reverse(p.changes[writes:]) // a workload goes before what it uses
	return nil
}

func (p *planner) planDeletion(e entry, have *unstructured.Unstructured, o Options) {
	// A catalog that lacks Cinder today is no evidence that the cluster's volumes are gone.
	isOfDriver := strings.HasPrefix(have.GetLabels()["app.kubernetes.io/component"], "csi-")

	switch {
	case !isManaged(have) || have.GetDeletionTimestamp() != nil:
		// Somebody else has made one of that name since, or it is on its way out.
	case e.Addon == addonFlannel && !o.hasFlannel(), isOfDriver && !o.Volumes:
		p.entries = append(p.entries, e)
	case isNeverDeleted(e.Kind):
		p.warnf("%s is no longer part of addons.%s, and stays: delete it yourself once nothing needs it", e, e.Addon)
	default:
		p.changes = append(p.changes, change{entry: e, deleteUID: have.GetUID()})
	}
}

// isNeverDeleted reports whether data, or the objects of others, may depend on an object of a kind.
func isNeverDeleted(kind string) bool {
	return slices.Contains([]string{
		kindDefinition, "Namespace", "CSIDriver", "StorageClass", "PersistentVolume", "PersistentVolumeClaim",
		"VolumeSnapshotClass", "VolumeSnapshot", "VolumeSnapshotContent",
		"GatewayClass", "IngressClass", "LoadBalancerParameters",
	}, kind)
}

// usualEntries stands in for an inventory that is missing. It names the objects that a cluster gets by default.
func usualEntries(o Options) ([]entry, error) {
	objects, err := render(Options{
		ClusterName: o.ClusterName, ClusterID: o.ClusterID, Image: o.Image, PodCIDR: o.PodCIDR,
		Volumes: true, ControlPlaneCount: 1, Cache: o.Cache,
	})
	entries := []entry{{Addon: addonCleat, APIVersion: "v1", Kind: "Secret", Namespace: Namespace, Name: proxySecretName}}
	for _, object := range objects {
		entries = append(entries, object.entry())
	}
	return entries, err
}

// changesOnlyInventory reports whether the inventory is worth naming. Beside other changes it goes without saying.
func (p *planner) changesOnlyInventory() bool {
	return len(p.changes) == 0 && !p.inventory.holds(p.entries)
}

func (p *planner) deletedEntries() (entries []entry) {
	for _, c := range slices.Backward(p.changes) {
		if c.write == nil {
			entries = append(entries, c.entry)
		}
	}
	return entries
}
