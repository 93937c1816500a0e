package holdings

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"cleat/internal/openstack"
	"cleat/internal/orphan"
	"cleat/internal/volume"
)

func (h *Holdings) storageSource() source {
	return source{kinds: []orphan.Kind{orphan.Volume, orphan.Snapshot, orphan.Backup}, read: h.readStorage}
}

func (h *Holdings) readStorage(ctx context.Context) (*part, error) {
	found := &part{}
	storage := volume.Storage{
		Driver:      h.options.Driver,
		Cluster:     h.identity.volumeName,
		ClusterIsID: slices.Contains(h.identity.ids, h.identity.volumeName),
		Nodes:       h.nodesByServer(),
	}
	if err := h.readCinder(ctx, &storage, found); err != nil {
		return nil, err
	}
	if err := storage.ReadObjects(ctx, h.options.Kube); err != nil {
		return nil, err
	}

	contents, err := h.listContents(ctx)
	storage.Contents = contents
	orphans, doubts := storage.Orphans()
	if err != nil { // without the contents, every snapshot would look orphaned
		found.addGap(err, orphan.Snapshot, orphan.Backup)
		orphans = slices.DeleteFunc(orphans, func(o orphan.Orphan) bool { return o.Kind != orphan.Volume })
	}
	found.doubts.Add(doubts)

	h.sortStorage(found, storage, orphans)
	noteMissingVolumes(found, storage)
	return found, nil
}

func (h *Holdings) readCinder(ctx context.Context, storage *volume.Storage, found *part) (err error) {
	storage.Volumes, _, err = h.volumes.List(ctx, "", 0)
	if err != nil {
		return err
	}
	storage.Snapshots, err = h.options.Cloud.Snapshots(ctx, openstack.KindSnapshot, "")
	if err != nil {
		return err
	}
	storage.Backups, err = h.volumes.Backups(ctx)
	if err != nil {
		found.addGap(err, orphan.Backup)
	}
	return nil
}

// sortStorage puts each volume, snapshot and backup among the orphans or the resources, unless it is not the cluster's.
func (h *Holdings) sortStorage(found *part, storage volume.Storage, orphans []orphan.Orphan) {
	orphanByID := map[string]orphan.Orphan{}
	for _, o := range orphans {
		orphanByID[o.ID] = o
	}
	users := storage.Users()
	add := func(resource Resource, otherUsers []string) {
		resource.Serves = users[resource.ID]
		if len(resource.Serves) == 0 {
			resource.Serves = otherUsers
		}
		if o, isOrphan := orphanByID[resource.ID]; isOrphan {
			found.orphans = append(found.orphans, h.storageCandidate(o, resource.takes))
		} else if len(resource.Serves) > 0 {
			found.resources = append(found.resources, resource)
		}
	}

	for _, v := range storage.Volumes {
		add(Resource{
			Kind: orphan.Volume, ID: v.ID, Name: v.Name, Detail: fmt.Sprintf("%d GiB, %s", v.GiB, v.Status),
			takes: amounts{quotaVolumes: 1, quotaVolumeGiB: v.GiB},
		}, nodesWith(v, storage.Nodes))
	}
	for _, s := range storage.Snapshots {
		add(copyResource(orphan.Snapshot, s, amounts{quotaSnapshots: 1, quotaVolumeGiB: s.GiB}), nil)
	}
	for _, s := range storage.Backups {
		add(copyResource(orphan.Backup, s, amounts{quotaBackups: 1, quotaBackupGiB: s.GiB}), nil)
	}
}

func copyResource(kind orphan.Kind, s openstack.Snapshot, takes amounts) Resource {
	return Resource{Kind: kind, ID: s.ID, Name: s.Name, Detail: fmt.Sprintf("%d GiB, %s", s.GiB, s.Status), takes: takes}
}

// nodesWith names the Nodes that have a volume attached, such as their root disk.
func nodesWith(v volume.Volume, nodes orphan.Nodes) []string {
	var names []string
	for _, id := range v.Servers() {
		if node, isNode := nodes[id]; isNode {
			names = append(names, "Node "+node.Name)
		}
	}
	return names
}

// noteMissingVolumes warns of each PersistentVolume whose volume is not listed. If that is all of them, the driver may
// work in another project, and the volumes with its name in this one are another cluster's.
func noteMissingVolumes(found *part, storage volume.Storage) {
	listed := map[string]bool{}
	for _, v := range storage.Volumes {
		listed[v.ID] = true
	}

	var present, missing int
	for _, pv := range storage.Persistent {
		switch id := strings.ToLower(volume.IDOf(storage.Driver, pv)); {
		case id == "":
		case listed[id]:
			present++
		default:
			missing++
			warning := fmt.Sprintf("Cinder does not list volume %s of PersistentVolume %s", id, pv.Name)
			found.warnings = append(found.warnings, warning)
		}
	}
	if missing > 0 && present == 0 {
		found.doubts.Add(orphan.Doubts{
			Name: "Cinder lists none of the cluster's volumes, so its driver may work in another project",
		})
	}
}

func (h *Holdings) storageCandidate(o orphan.Orphan, takes amounts) candidate {
	c := candidate{Orphan: o, takes: takes}
	if o.Kind == orphan.Volume {
		c.confirm = func(ctx context.Context) error { return h.confirmNoPersistentVolume(ctx, o) }
		c.remove = func(ctx context.Context) error { return h.volumes.Delete(ctx, o.ID) }
	} else {
		c.remove = func(ctx context.Context) error { return h.volumes.DeleteSnapshot(ctx, o.ID) }
	}
	return c
}

// confirmNoPersistentVolume asks for the one that has a volume's name, since a list may leave out what exists.
func (h *Holdings) confirmNoPersistentVolume(ctx context.Context, o orphan.Orphan) error {
	if len(validation.IsDNS1123Subdomain(o.Name)) > 0 {
		return nil // no PersistentVolume can have that name
	}
	pv, err := h.options.Kube.CoreV1().PersistentVolumes().Get(ctx, o.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("confirm that PersistentVolume %s is gone: %w", o.Name, err)
	case strings.EqualFold(volume.IDOf(h.options.Driver, *pv), o.ID):
		return fmt.Errorf("PersistentVolume %s has it, although the list of PersistentVolumes lacked that", o.Name)
	default:
		return nil
	}
}
