package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// kindVolume is a volume of the cluster's driver. It is stored in Deletion.Pending.
const kindVolume = "volume"

func (d *deletePlanner) readServerDisks(ctx context.Context) error {
	var mu sync.Mutex
	return errors.Join(inventory.Each(d.keys(kindServer), func(key string) error {
		_, machine := kindOf(key)
		for _, id := range d.idsOf(key) {
			disks, err := d.readDisks(ctx, d.record, machine, id)
			if err != nil {
				return err
			}
			mu.Lock()
			d.disks[id] = disks
			mu.Unlock()
		}
		return nil
	})...)
}

// noteRootVolumes puts the root volumes in the record, so that the plan names them.
func (d *deletePlanner) noteRootVolumes() {
	for _, key := range d.keys(kindServer) {
		_, machine := kindOf(key)
		if root := d.disks[d.idOf(key)].root; root != "" {
			d.record.Edit(keyOf(kindRootVolume, machine), func(r *state.Resource) { r.ID = root })
		}
	}
}

// readVolumes reads the project's volumes and, if any may be deleted, its snapshots.
func (d *deletePlanner) readVolumes(ctx context.Context) error {
	offered, err := d.offers(ctx, openstack.Cinder)
	if !offered {
		if err == nil && d.teardown.Volumes && d.record.Layout.Cinder {
			d.Problems.Addf("the catalog no longer has Cinder, so no volume can be deleted: %s, or leave out --delete-volumes", denialFix)
		}
		return err
	}

	err = d.listVolumes(ctx)
	deletesSome := d.record.Has(kindRootVolume) || d.teardown.Volumes && len(d.driverVolumes()) > 0
	if err == nil && deletesSome {
		err = listAgainIfEmpty(ctx, &d.snapshots, func(ctx context.Context) ([]openstack.Snapshot, error) {
			return d.cloud.Snapshots(ctx, openstack.KindSnapshot, "")
		})
	}
	if openstack.Is(err, openstack.Denied) && !d.teardown.Volumes {
		if d.record.Initialised {
			d.Warnf("the volumes of claims stay, and cannot be listed: %v", err)
		}
		return nil
	}
	return err
}

// listVolumes fails if Cinder denies a volume that is to be deleted, and that Nova has attached to a server.
func (d *deletePlanner) listVolumes(ctx context.Context) error {
	attached := d.attachedVolumes()
	expected := slices.Concat(attached, d.pendingIDs(kindVolume), slices.Collect(maps.Keys(d.record.Deletion.Claims)))
	list := func(ctx context.Context) ([]openstack.Volume, error) {
		all, _, err := d.cloud.Volumes(ctx, "", 0)
		return all, err
	}
	if err := completeList(ctx, &d.volumes, list, expected, d.cloud.Volume, func(v openstack.Volume) string { return v.ID }); err != nil {
		return err
	}

	roots := d.ids(kindRootVolume)
	for _, serverID := range slices.Sorted(maps.Keys(d.disks)) {
		for _, id := range d.disks[serverID].attached {
			mayBeDeleted := d.teardown.Volumes || slices.Contains(roots, id)
			listed := slices.ContainsFunc(d.volumes, func(v openstack.Volume) bool { return v.ID == id })
			if !mayBeDeleted || listed {
				continue
			}
			if err := d.confirmVolumeGone(ctx, id, serverID); err != nil {
				return err
			}
		}
	}
	return nil
}

// confirmVolumeGone asks Nova again about a volume that it had attached and that Cinder lacks. An earlier run may have
// deleted the server, which takes its root volume along between the two reads.
func (d *deletePlanner) confirmVolumeGone(ctx context.Context, id, serverID string) error {
	attachment := func(ctx context.Context) (string, error) {
		disks, err := d.cloud.ServerDisks(ctx, serverID)
		if openstack.Is(err, openstack.NotFound) {
			return "", nil
		}
		for _, disk := range disks.Volumes {
			if disk.ID == id {
				return "Nova has it attached", nil
			}
		}
		return "", err
	}
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		return inventory.Absence(ctx, inventory.ByID(d.cloud, openstack.AllVolumes(), id), attachment)
	})
	if verdict.Gone || err != nil {
		return err
	}
	return fmt.Errorf("volume %s is unknown to Cinder, but Nova has it attached to one of the cluster's servers: %s", id, denialFix)
}

func (d *deletePlanner) attachedVolumes() (ids []string) {
	for _, serverID := range slices.Sorted(maps.Keys(d.disks)) {
		ids = append(ids, d.disks[serverID].attached...)
	}
	return ids
}

// driverVolumes returns the origin, by ID, of each volume that has the mark of the cluster's driver.
func (d *deletePlanner) driverVolumes() map[string]volume.Origin {
	origins := volume.Origins(d.id, d.volumes)
	maps.DeleteFunc(origins, func(_ string, origin volume.Origin) bool { return origin.Kind == volume.Foreign })
	return origins
}

func (d *deletePlanner) snapshotsOf(volumeID string) (found []openstack.Snapshot) {
	for _, snapshot := range d.snapshots {
		if snapshot.VolumeID == volumeID {
			found = append(found, snapshot)
		}
	}
	return found
}

func (d *deletePlanner) planVolumes() {
	origins, deletes := d.driverVolumes(), false
	for _, v := range d.volumes {
		origin, marked := origins[v.ID]
		if !marked {
			continue
		}

		detail := d.describeVolume(v, origin)
		if why := d.whyVolumeStays(v, origin); why != "" {
			d.keep(kindVolume, v.Name, v.ID, detail+"; "+why)
			continue
		}
		d.planVolume(v, detail)
		deletes = true
	}

	err := d.teardown.apiErr
	switch {
	case !deletes || d.record.Deletion.APIAnswered:
	case err != nil && !errors.Is(err, ErrAPISilent):
		d.Problems.Addf("a PersistentVolume may say Retain, and the Kubernetes API could not be asked: %v; or leave out --delete-volumes", err)
	default:
		d.warnOfSilence("volumes are deleted even if their PersistentVolumes say Retain")
	}
}

// describeVolume gives the size and the claim. The API's word counts first, since a volume can pass to another claim.
func (d *deletePlanner) describeVolume(v openstack.Volume, origin volume.Origin) string {
	size := fmt.Sprintf("%d GiB", v.GiB)
	if claim := d.record.Deletion.Claims[v.ID]; claim != "" {
		return size + ", claim " + claim
	}
	if origin.Claim != "" {
		return size + ", marked for claim " + origin.Claim
	}
	return size + ", no known claim"
}

// whyVolumeStays returns "" for a volume that may be deleted. The first row that applies decides.
func (d *deletePlanner) whyVolumeStays(v openstack.Volume, origin volume.Origin) string {
	var (
		learnt       = d.record.Deletion
		_, inCluster = learnt.Claims[v.ID]
		ownServers   = d.ids(kindServer)
		otherServers = slices.DeleteFunc(v.Servers(), func(id string) bool { return slices.Contains(ownServers, id) })
	)
	table := []struct {
		applies bool
		reason  string
	}{
		{origin.Kind == volume.Copy, origin.Reason},
		{origin.Kind == volume.Unproven && !inCluster, origin.Reason},
		{learnt.Keep[v.ID] != "", learnt.Keep[v.ID]},
		{!d.teardown.Volumes, "--delete-volumes would delete it"},
		{len(otherServers) > 0, "it is attached to server " + strings.Join(otherServers, ", ") + ", which is not the cluster's"},
	}
	for _, row := range table {
		if row.applies {
			return row.reason
		}
	}

	// Cinder deletes no volume that has a snapshot.
	for _, snapshot := range d.snapshotsOf(v.ID) {
		if volume.SnapshotOrigin(d.id, snapshot).Kind != volume.Original {
			return "it has snapshot " + snapshot.ID + ", which the cluster did not make"
		}
		if why := learnt.Keep[snapshot.ID]; why != "" {
			return "it has snapshot " + snapshot.ID + ": " + why
		}
	}
	return ""
}

func (d *deletePlanner) planVolume(v openstack.Volume, detail string) {
	for _, snapshot := range d.snapshotsOf(v.ID) {
		// Some back ends keep a snapshot for as long as a volume made from it exists.
		d.add(step{
			Change: Change{Delete, "snapshot", snapshot.Name, snapshot.ID, "of volume " + v.Name}, gives: keyOf("snapshots", v.ID), waits: true,
			needs: append(d.keys(kindServer), keyOf("made from", snapshot.ID)),
			run:   func(ctx context.Context) error { return d.removeSnapshot(ctx, snapshot.ID) },
		})
	}

	d.pending[v.ID] = kindVolume
	d.add(step{
		Change: Change{Delete, kindVolume, v.Name, v.ID, detail}, gives: keyOf("made from", v.SnapshotID), waits: true,
		needs: append(d.keys(kindServer), keyOf("snapshots", v.ID)),
		run:   func(ctx context.Context) error { return d.removeVolume(ctx, v.ID) },
	})
}

// removeSnapshot needs no proof of its own: Cinder refuses to delete the volume while the snapshot exists.
func (p *Provisioner) removeSnapshot(ctx context.Context, id string) error {
	asked, start := false, time.Now()
	return await(ctx, volumeTime, "snapshot "+id+" to be deleted", func() (bool, error) {
		now, err := p.cloud.Snapshot(ctx, openstack.KindSnapshot, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
			return true, nil
		case err != nil:
			return false, err
		case now.Status != "available" && now.Status != "error":
			return false, nil
		}

		err = p.cloud.DeleteSnapshot(ctx, openstack.KindSnapshot, id)
		readLags := openstack.Is(err, openstack.NotFound) || asked && openstack.Is(err, openstack.Invalid)
		if readLags && time.Since(start) <= inventory.MaxLag {
			return false, nil
		}
		asked = err == nil
		return false, err
	})
}
