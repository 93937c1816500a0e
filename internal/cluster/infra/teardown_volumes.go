package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

func (d *teardownPlanner) readAllServerVolumes(ctx context.Context) error {
	var mu sync.Mutex
	errs := inventory.Each(d.serverKeys(), func(key string) error {
		for _, id := range d.idsUnder(key) {
			volumes, err := d.provisioner.readServerVolumes(ctx, d.record, machineOf(key), id)
			if err != nil {
				return err
			}
			mu.Lock()
			d.serverVolumes[id] = volumes
			mu.Unlock()
		}
		return nil
	})
	return errors.Join(errs...)
}

// recordRootVolumes puts the root volumes in the record, so that the plan names them.
func (d *teardownPlanner) recordRootVolumes() {
	for _, key := range d.serverKeys() {
		if root := d.serverVolumes[d.idOf(key)].root; root != "" {
			d.record.Edit(keyOf(kindRootVolume, machineOf(key)), func(r *state.Resource) { r.ID = root })
		}
	}
}

// readVolumes reads the project's volumes and, if any may be deleted, its snapshots.
func (d *teardownPlanner) readVolumes(ctx context.Context) error {
	hasCinder, err := d.provisioner.hasService(ctx, openstack.Cinder)
	if !hasCinder {
		if err == nil && d.teardown.Volumes && d.record.Layout.Cinder {
			d.plan.addProblem(fault.
				Errorf("the catalog no longer has Cinder, so no volume can be deleted").
				WithFix(fixRunAgain + ", or leave out --delete-volumes"))
		}
		return err
	}

	err = d.listVolumes(ctx)
	deletesClaims := d.teardown.Volumes && len(d.driverVolumes()) > 0
	deletesSome := deletesClaims || d.record.Has(kindRootVolume)
	if err == nil && deletesSome {
		err = listAgainIfEmpty(ctx, &d.snapshots, func(ctx context.Context) ([]openstack.Snapshot, error) {
			return d.provisioner.cloud.Snapshots(ctx, openstack.KindSnapshot, "")
		})
	}
	if openstack.Is(err, openstack.Denied) && !d.teardown.Volumes {
		if d.record.Initialised {
			d.plan.Warnf("the volumes of claims stay, and cannot be listed: %v", err)
		}
		return nil
	}
	return err
}

// listVolumes fails if Cinder does not show a volume that is to be deleted, and that Nova has attached to a server.
func (d *teardownPlanner) listVolumes(ctx context.Context) error {
	cloud := d.provisioner.cloud
	expected := slices.AppendSeq(d.pendingIDs(kindVolume), maps.Keys(d.record.Deletion.Claims))
	for _, volumes := range d.serverVolumes {
		expected = append(expected, volumes.attached...)
	}
	volumes := reader[openstack.Volume]{
		list: func(ctx context.Context) ([]openstack.Volume, error) {
			all, _, err := cloud.Volumes(ctx, "", 0)
			return all, err
		},
		get: cloud.Volume,
		id:  func(v openstack.Volume) string { return v.ID },
	}
	if err := volumes.complete(ctx, &d.volumes, expected); err != nil {
		return err
	}

	roots := d.ownIDs(kindRootVolume)
	isMissing := func(id string) bool {
		mayBeDeleted := d.teardown.Volumes || slices.Contains(roots, id)
		return mayBeDeleted && !slices.ContainsFunc(d.volumes, func(v openstack.Volume) bool { return v.ID == id })
	}
	for _, serverID := range slices.Sorted(maps.Keys(d.serverVolumes)) {
		for _, id := range filter(d.serverVolumes[serverID].attached, isMissing) {
			if err := d.provisioner.confirmVolumeGone(ctx, id, serverID); err != nil {
				return err
			}
		}
	}
	return nil
}

// confirmVolumeGone asks Nova again about a volume that it had attached and that Cinder lacks. An earlier run may have
// deleted the server, which takes its root volume along between the two reads.
func (p *Provisioner) confirmVolumeGone(ctx context.Context, id, serverID string) error {
	askNova := func(ctx context.Context) (string, error) {
		disks, err := p.cloud.ServerDisks(ctx, serverID)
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
		return inventory.Absence(ctx, inventory.ByID(p.cloud, openstack.AllVolumes(), id), askNova)
	})
	if verdict.Gone || err != nil {
		return err
	}
	return fault.
		Errorf("volume %s is unknown to Cinder, but Nova has it attached to one of the cluster's servers", id).
		WithFix(fixRunAgain)
}

// driverVolumes returns the origin, by ID, of each volume that has the metadata of the cluster's CSI driver.
func (d *teardownPlanner) driverVolumes() map[string]volume.Origin {
	origins := volume.Origins(d.provisioner.clusterID, d.volumes)
	maps.DeleteFunc(origins, func(_ string, origin volume.Origin) bool { return origin.Kind == volume.Foreign })
	return origins
}

func (d *teardownPlanner) snapshotsOf(volumeID string) []openstack.Snapshot {
	return filter(d.snapshots, func(s openstack.Snapshot) bool { return s.VolumeID == volumeID })
}

// planVolumes deletes or lists each volume of the cluster's CSI driver.
func (d *teardownPlanner) planVolumes() {
	origins, deletesSome := d.driverVolumes(), false
	for _, v := range d.volumes {
		origin, ofDriver := origins[v.ID]
		if !ofDriver {
			continue
		}

		detail := d.describeVolume(v, origin)
		if why := d.whyVolumeStays(v, origin); why != "" {
			d.keep(kindVolume, v.Name, v.ID, detail+"; "+why)
			continue
		}
		d.planVolume(v, detail)
		deletesSome = true

		if _, isKnown := d.record.Deletion.Claims[v.ID]; d.record.Deletion.APIAnswered && !isKnown {
			d.plan.Warnf("volume %s has no PersistentVolume, as after a restore, so nothing says whether it was to be retained",
				v.Name)
		}
	}

	// Only the Kubernetes API knows which PersistentVolumes say Retain. One that this machine cannot reach may well run.
	lacksAnswer := d.teardown.AskAPI != nil && !d.record.Deletion.APIAnswered
	if deletesSome && lacksAnswer {
		cause := cmp.Or(d.teardown.apiErr, errors.New("the cluster has no server left"))
		d.plan.addProblem(fault.
			Errorf("a PersistentVolume may say Retain, and the Kubernetes API could not be asked: %w", cause).
			WithFix(`or leave out --delete-volumes, and use "openstack volume delete" on the listed volumes that nobody needs`))
	}
}

// describeVolume gives the size and the claim. The API's word counts first, since a volume can pass to another claim.
func (d *teardownPlanner) describeVolume(v openstack.Volume, origin volume.Origin) string {
	size := fmt.Sprintf("%d GiB", v.GiB)
	if claim := d.record.Deletion.Claims[v.ID]; claim != "" {
		return size + ", claim " + claim
	}
	if origin.Claim != "" {
		return size + ", marked for claim " + origin.Claim
	}
	return size + ", no known claim"
}

// whyVolumeStays returns "" for a volume that may be deleted. Each of its conditions protects somebody's data.
func (d *teardownPlanner) whyVolumeStays(v openstack.Volume, origin volume.Origin) string {
	retained, ownServers := d.record.Deletion.Keep, d.ownIDs(kindServer)
	_, hasPersistentVolume := d.record.Deletion.Claims[v.ID]
	// A copy, such as a restored backup, carries the driver's metadata but belongs to whoever made it.
	isCopy := origin.Kind == volume.Copy
	mayBeCopy := origin.Kind == volume.Unproven && !hasPersistentVolume
	foreignServers := filter(v.Servers(), func(id string) bool { return !slices.Contains(ownServers, id) })

	switch {
	case isCopy, mayBeCopy:
		return origin.Reason
	case retained[v.ID] != "":
		return retained[v.ID]
	case !d.teardown.Volumes:
		return "--delete-volumes would delete it"
	case len(foreignServers) > 0:
		return "it is attached to server " + strings.Join(foreignServers, ", ") + ", which is not the cluster's"
	}

	// Cinder deletes a volume only after its snapshots, so a snapshot that must stay keeps its volume.
	for _, snapshot := range d.snapshotsOf(v.ID) {
		madeByDriver := volume.SnapshotOrigin(d.provisioner.clusterID, snapshot).Kind == volume.Original
		if !madeByDriver {
			return "it has snapshot " + snapshot.ID + ", which the cluster did not make"
		}
		if why := retained[snapshot.ID]; why != "" {
			return "it has snapshot " + snapshot.ID + ": " + why
		}
	}
	return ""
}

// planVolume deletes a volume after its snapshots. Some back ends keep a snapshot for as long as a volume that was made
// from it exists, so each snapshot in turn waits for those.
func (d *teardownPlanner) planVolume(v openstack.Volume, detail string) {
	snapshotsDeleted := keyOf("snapshots of", v.ID)
	volumesDeleted := func(snapshotID string) string { return keyOf("volumes made from", snapshotID) }

	for _, snapshot := range d.snapshotsOf(v.ID) {
		change := Change{Action: Delete, Kind: "snapshot", Name: snapshot.Name, ID: snapshot.ID}
		change.Detail = "of volume " + v.Name
		d.plan.add(step{
			Change:   change,
			provides: snapshotsDeleted,
			needs:    append(d.serverKeys(), volumesDeleted(snapshot.ID)),
			waits:    true,
			run:      func(ctx context.Context) error { return d.provisioner.deleteSnapshot(ctx, snapshot.ID) },
		})
	}

	d.pending[v.ID] = kindVolume
	d.plan.add(step{
		Change:   Change{Action: Delete, Kind: kindVolume, Name: v.Name, ID: v.ID, Detail: detail},
		provides: volumesDeleted(v.SnapshotID),
		needs:    append(d.serverKeys(), snapshotsDeleted),
		waits:    true,
		run:      func(ctx context.Context) error { return d.provisioner.deleteVolume(ctx, v.ID) },
	})
}
