package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// readVolumes finds the volumes that the cluster's CSI driver made, and their snapshots.
func (w *wrecker) readVolumes(ctx context.Context) error {
	if found, err := w.offers(ctx, openstack.BlockStorage); !found {
		return err
	}
	err := fetch(ctx, &w.volumes, func(ctx context.Context) ([]openstack.Volume, error) {
		all, _, err := w.cloud.Volumes(ctx, "", 0)
		return slices.DeleteFunc(all, func(v openstack.Volume) bool {
			cluster, _ := volume.MadeFor(v)
			return cluster != w.id
		}), err
	})
	if openstack.Is(err, openstack.Denied) && !w.withVolumes {
		w.volumesDenial, err = err, nil
	}
	if err != nil || len(w.volumes) == 0 || !w.withVolumes {
		return err
	}
	return fetch(ctx, &w.snapshots, func(ctx context.Context) ([]openstack.Snapshot, error) {
		return w.cloud.Snapshots(ctx, openstack.KindSnapshot, "")
	})
}

func (w *wrecker) planVolumes() {
	var own []string
	for _, key := range w.keys(kindServer) {
		own = append(own, w.idOf(key))
	}
	for _, v := range w.volumes {
		size := fmt.Sprintf("%d GiB", v.GiB)
		users := slices.DeleteFunc(v.Servers(), func(id string) bool { return slices.Contains(own, id) })
		snapshots := slices.DeleteFunc(slices.Clone(w.snapshots), func(s openstack.Snapshot) bool { return s.VolumeID != v.ID })
		switch foreign, found := first(snapshots, func(s openstack.Snapshot) bool { return !volume.MadeByDriver(s) }); {
		case !w.withVolumes:
			w.keep("volume", v.Name, v.ID, size+"; --delete-volumes would delete it")
		case len(users) > 0:
			w.keep("volume", v.Name, v.ID, size+"; it is attached to server "+strings.Join(users, ", ")+", which is not the cluster's")
		case found:
			w.keep("volume", v.Name, v.ID, size+"; it has snapshot "+foreign.ID+", which the cluster did not make")
		default:
			w.planVolume(v, snapshots)
		}
	}
}

func (w *wrecker) planVolume(v openstack.Volume, snapshots []openstack.Snapshot) {
	needs := append(w.keys(kindServer), keyOf("snapshots", v.ID))
	for _, snapshot := range snapshots {
		// Some back ends keep a snapshot for as long as a volume made from it exists.
		w.add(step{
			Change: Change{Delete, "snapshot", snapshot.Name, snapshot.ID, ""}, gives: keyOf("snapshots", v.ID), waits: true,
			needs: append(w.keys(kindServer), keyOf("made from", snapshot.ID)),
			run:   func(ctx context.Context) error { return w.removeSnapshot(ctx, snapshot) },
		})
	}
	w.add(step{
		Change: Change{Delete, "volume", v.Name, v.ID, fmt.Sprintf("%d GiB", v.GiB)}, gives: keyOf("made from", v.SnapshotID), needs: needs, waits: true,
		run: func(ctx context.Context) error { return w.removeVolume(ctx, v.ID) },
	})
}

func (p *Provisioner) removeSnapshot(ctx context.Context, snapshot openstack.Snapshot) error {
	return await(ctx, volumeTime, "snapshot "+snapshot.ID+" to be deleted", func() (bool, error) {
		now, err := p.cloud.Snapshot(ctx, openstack.KindSnapshot, snapshot.ID)
		if err == nil && (now.Status == "available" || now.Status == "error") {
			err = p.cloud.DeleteSnapshot(ctx, openstack.KindSnapshot, snapshot.ID)
		}
		if openstack.Is(err, openstack.NotFound) {
			return true, nil
		}
		return false, err
	})
}
