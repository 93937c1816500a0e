package volume

import (
	"context"
	"slices"

	"cleat/internal/openstack"
)

// DeleteSnapshot removes a snapshot or backup, and returns when it is gone.
func (s *Service) DeleteSnapshot(ctx context.Context, id string) error {
	end, err := s.begin("snapshot " + id)
	if err != nil {
		return err
	}
	defer end()

	// GetSnapshot forgets what it proves gone, so this is looked up first.
	returnedIDs := slices.Concat(s.snapshots.known.returnedIDs(), s.backups.known.returnedIDs())
	snapshot, err := s.GetSnapshot(ctx, id)
	switch {
	case isGone(err):
		return s.deleteUnseenSnapshot(ctx, id, slices.Contains(returnedIDs, id))
	case err != nil:
		return err
	case snapshot.Kind == openstack.KindSnapshot:
		return s.deleteSnapshotAndWait(ctx, s.snapshots, snapshot.Snapshot)
	}

	// Only the backup leads to its staging snapshot, so that goes first.
	if err := s.deleteStagingSnapshot(ctx, snapshot.Snapshot); err != nil {
		return err
	}
	return s.deleteSnapshotAndWait(ctx, s.backups, snapshot.Snapshot)
}

// deleteUnseenSnapshot asks Cinder to delete a snapshot or backup that no read shows, if the reads are in doubt. They
// are if this process has returned it to a caller and not deleted it since, or if Cinder does not even list a volume.
func (s *Service) deleteUnseenSnapshot(ctx context.Context, id string, returnedToCaller bool) error {
	if !isID(id) {
		return nil
	}
	if !returnedToCaller {
		volumes, _, err := s.cloud.Volumes(ctx, "", 1)
		listsWork := len(volumes) > 0
		if err != nil || listsWork {
			return err
		}
	}

	for _, r := range []snapshotRecords{s.snapshots, s.backups} {
		err := r.deleteUnseen(ctx, id, func(ctx context.Context) error {
			return s.cloud.DeleteSnapshot(ctx, r.kind, id)
		})
		if err != nil && !r.isNotOffered(err) {
			return err
		}
	}
	return nil
}

// deleteSnapshotAndWait deletes a snapshot or backup that a read has just shown, and returns when it is gone.
func (s *Service) deleteSnapshotAndWait(ctx context.Context, r snapshotRecords, snapshot openstack.Snapshot) error {
	snapshot, err := s.requestSnapshotDelete(ctx, r, snapshot)
	if isGone(err) {
		s.log.Info("Deleted a snapshot", "kind", r.kind, "id", snapshot.ID, "name", snapshot.Name)
		return nil
	}
	if err != nil {
		return err
	}

	if snapshot.Status == statusAvailable {
		return faultf(ErrBlocked,
			"the back end kept %s %s, as some do while volumes made from it exist", r.kind, snapshot.ID).
			WithFix("delete those first")
	}
	reason := s.snapshotReason(ctx, snapshot)
	return errorf(ErrFailed, "%s %s was not deleted and is now %s: %s", r.kind, snapshot.ID, snapshot.Status, reason)
}

// requestSnapshotDelete sends the delete and waits for Cinder's work on it. It ends with ErrNotFound if that succeeds,
// and with no error if Cinder has kept the snapshot.
func (s *Service) requestSnapshotDelete(
	ctx context.Context, r snapshotRecords, snapshot openstack.Snapshot,
) (openstack.Snapshot, error) {
	snapshot, err := r.awaitIdle(ctx, snapshot)
	if err != nil {
		return snapshot, err
	}

	err = r.delete(ctx, snapshot.ID, func(ctx context.Context) error {
		return s.cloud.DeleteSnapshot(ctx, r.kind, snapshot.ID)
	})
	if isKind(err, ErrInvalid) {
		return snapshot, errorf(ErrBlocked, "%s %s is %s: %w", r.kind, snapshot.ID, snapshot.Status, err)
	}
	if err != nil {
		return snapshot, err
	}

	lag := newReadLag(snapshot.Status)
	return r.awaitSnapshot(ctx, maxWait, snapshot, func(seen openstack.Snapshot) bool {
		lag.observe(seen.Status)
		return lag.isOver() && isIdle(seen)
	})
}

// deleteStagingSnapshot deletes the snapshot that a backup was made from, if the driver took it for that backup alone.
func (s *Service) deleteStagingSnapshot(ctx context.Context, backup openstack.Snapshot) error {
	stagedByDriver := backup.SnapshotID != "" && backup.Description == description
	if !stagedByDriver {
		return nil
	}

	snapshot, err := s.snapshots.getNamed(ctx, backup.SnapshotID, backup.Name)
	if isGone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	takenForThisBackup := snapshot.Name == backup.Name && snapshot.Description == description
	if !takenForThisBackup {
		return nil
	}

	// A backup service frees the snapshot before it marks a backup as failed. So none has ever worked on this one.
	if backup.Status == statusError && snapshot.Status == statusBackingUp {
		return faultf(ErrBlocked,
			"Cinder left snapshot %s in status %s, and may have erased the status of volume %s, "+
				"as it does when the volume's zone has no backup service",
			snapshot.ID, snapshot.Status, snapshot.VolumeID).
			WithFix("take no more backups in that zone, and have a cloud administrator reset both " +
				"(openstack volume snapshot set --state, openstack volume set --state)")
	}
	return s.deleteSnapshotAndWait(ctx, s.snapshots, snapshot)
}

// deleteUnusedStagingSnapshots deletes the snapshots that the driver took for a backup of the spec, and that no backup
// was made from.
func (s *Service) deleteUnusedStagingSnapshots(ctx context.Context, spec SnapshotSpec) error {
	c := snapshotCreator{service: s, records: s.snapshots, spec: spec}
	found, err := c.uniqueName().find(ctx)
	if err != nil {
		return err
	}

	for _, snapshot := range found {
		takenByThisCluster := c.Role(snapshot) == roleUnused
		ofThisVolume := sameID(snapshot.VolumeID, spec.VolumeID)
		if !takenByThisCluster || !ofThisVolume {
			continue
		}
		if err := s.deleteSnapshotAndWait(ctx, s.snapshots, snapshot); err != nil {
			return err
		}
	}
	return nil
}
