package volume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cleat/internal/openstack"
)

// SnapshotSpec describes a snapshot or backup to create.
type SnapshotSpec struct {
	Name, VolumeID string
	// Force allows a volume that is attached.
	Force bool
	// Encrypted refuses a volume that is not encrypted, since its snapshot or backup would not be either.
	Encrypted bool
	Metadata  map[string]string

	Backup     bool
	BackupZone string
	// BackupWaitPerGiB, with half a minute added, bounds how long one call waits for a backup.
	BackupWaitPerGiB time.Duration
}

// CreateSnapshot returns the ready snapshot or backup of the spec's name, which it makes unless it exists.
func (s *Service) CreateSnapshot(ctx context.Context, spec SnapshotSpec) (Snapshot, error) {
	if err := checkName(spec.Name); err != nil {
		return Snapshot{}, err
	}
	end, err := s.begin(fmt.Sprintf("the snapshot named %q", spec.Name))
	if err != nil {
		return Snapshot{}, err
	}
	defer end()

	if spec.Backup {
		backup, err := s.ensureBackup(ctx, spec)
		return s.backups.withKind(backup), err
	}
	snapshot, err := s.ensureSnapshot(ctx, spec)
	return s.snapshots.withKind(snapshot), err
}

func (s *Service) ensureSnapshot(ctx context.Context, spec SnapshotSpec) (openstack.Snapshot, error) {
	c := snapshotCreator{service: s, records: s.snapshots, spec: spec}
	c.request = func(ctx context.Context) (openstack.NewSnapshot, error) {
		if err := s.checkSnapshotSource(ctx, spec); err != nil {
			return openstack.NewSnapshot{}, err
		}
		return openstack.NewSnapshot{Force: spec.Force, Metadata: s.metadata(spec.Metadata)}, nil
	}
	return c.ensure(ctx)
}

// checkSnapshotSource fails if no snapshot may be taken of the spec's volume now.
func (s *Service) checkSnapshotSource(ctx context.Context, spec SnapshotSpec) error {
	v, err := s.getUsable(ctx, spec.VolumeID, "take a snapshot of")
	switch {
	case err != nil:
		return err
	case spec.Encrypted && !v.Encrypted:
		return faultf(ErrInvalid,
			"the parameter encrypted is true, but volume %s is not encrypted, so its copy would not be", v.ID).
			WithFix("move the data to a volume of a type that encrypts, or use another VolumeSnapshotClass")
	case v.Status == statusInUse && !spec.Force:
		return faultf(ErrBlocked, "volume %s is attached", v.ID).
			WithFix(`stop the pods that use it, or set force-create: "true" in the VolumeSnapshotClass`)
	}
	return nil
}

// ensureBackup takes a staging snapshot of the same name, backs that up, and deletes it again. A backup of the volume
// itself would keep the volume busy until it is done.
func (s *Service) ensureBackup(ctx context.Context, spec SnapshotSpec) (openstack.Snapshot, error) {
	staged := false
	c := snapshotCreator{service: s, records: s.backups, spec: spec}
	c.request = func(ctx context.Context) (openstack.NewSnapshot, error) {
		staging, err := s.ensureSnapshot(ctx, spec)
		if err != nil {
			return openstack.NewSnapshot{}, err
		}
		staged = true

		metadata := s.metadata(spec.Metadata)
		metadata["type"] = "backup"
		return openstack.NewSnapshot{SnapshotID: staging.ID, Zone: spec.BackupZone, Metadata: metadata}, nil
	}

	backup, err := c.ensure(ctx)
	if err == nil {
		return backup, s.cleanUpAfterBackup(ctx, spec, backup)
	}

	// After a final failure no later call would remove the snapshot, which keeps its volume from being deleted.
	leavesStagingSnapshot := staged && isFinal(err)
	if leavesStagingSnapshot {
		if cleanupErr := s.deleteUnusedStagingSnapshots(ctx, spec); cleanupErr != nil {
			return backup, errorf(ErrUnavailable, "%w; its snapshot could not be removed again: %w", err, cleanupErr)
		}
	}
	return backup, err
}

// cleanUpAfterBackup deletes the staging snapshots of a backup that is done.
func (s *Service) cleanUpAfterBackup(ctx context.Context, spec SnapshotSpec, backup openstack.Snapshot) error {
	err := s.deleteStagingSnapshot(ctx, backup)
	if err == nil {
		err = s.deleteUnusedStagingSnapshots(ctx, spec)
	}
	if err != nil {
		return errorf(ErrUnavailable, "backup %s is done, but its snapshot is not yet removed: %w", backup.ID, err)
	}
	return nil
}

// snapshotCreator is the creator of one snapshot or backup.
type snapshotCreator struct {
	service *Service
	records snapshotRecords
	spec    SnapshotSpec
	// request returns the fields that differ between the two kinds.
	request func(context.Context) (openstack.NewSnapshot, error)
}

func (c snapshotCreator) uniqueName() uniqueName[openstack.Snapshot] {
	return uniqueName[openstack.Snapshot]{
		service: c.service,
		records: c.records.records,
		creator: c,
		name:    c.spec.Name,
		subject: fmt.Sprintf("the %s named %q", c.records.kind, c.spec.Name),
	}
}

func (c snapshotCreator) ensure(ctx context.Context) (openstack.Snapshot, error) {
	snapshot, err := c.uniqueName().ensure(ctx)

	// On a cloud without backups the failure must be final, or the VolumeSnapshot could never be deleted.
	if errors.Is(err, errLookup) && c.records.isNotOffered(err) {
		return snapshot, faultf(ErrDenied, "%w", err).
			WithFix("if this cloud has no backups, use a VolumeSnapshotClass of type snapshot")
	}
	return snapshot, err
}

// Prepare implements creator.
func (c snapshotCreator) Prepare(ctx context.Context) (func(context.Context) (openstack.Snapshot, error), error) {
	request, err := c.request(ctx)
	if err != nil {
		return nil, err
	}
	request.Name = c.spec.Name
	request.Description = description
	request.VolumeID = c.spec.VolumeID

	return func(ctx context.Context) (openstack.Snapshot, error) {
		snapshot, err := c.service.cloud.CreateSnapshot(ctx, c.records.kind, request)
		if isRefusedForStatus(err) {
			return snapshot, concurrentOperation(err)
		}
		return snapshot, err
	}, nil
}

// CheckMatch implements creator.
func (c snapshotCreator) CheckMatch(_ context.Context, snapshot openstack.Snapshot) error {
	if sameID(snapshot.VolumeID, c.spec.VolumeID) {
		return nil
	}
	return faultf(ErrExists, "%s %s is named %q already, but is of volume %s",
		c.records.kind, snapshot.ID, c.spec.Name, snapshot.VolumeID).
		WithFix("use another name")
}

// Finish implements creator.
func (c snapshotCreator) Finish(
	ctx context.Context, snapshot openstack.Snapshot, isNew bool,
) (_ openstack.Snapshot, err error) {
	kind, name := c.records.kind, c.spec.Name
	if isNew {
		c.service.log.Info("Started a snapshot",
			"kind", kind, "id", snapshot.ID, "name", name, "volume", c.spec.VolumeID)

		// Cinder's answer to the creation of a backup holds little but its ID.
		snapshot, err = c.records.getNamed(ctx, snapshot.ID, name)
		if err != nil {
			return snapshot, errorf(ErrUnavailable,
				"the %s named %q was started, but could not be read: %w", kind, name, err)
		}
	}

	hasEnded := func(s openstack.Snapshot) bool { return s.Status != "creating" }
	if !hasEnded(snapshot) {
		snapshot, err = c.records.awaitSnapshot(ctx, c.waitLimit(snapshot), snapshot, hasEnded)
	}
	if isGone(err) {
		return snapshot, faultf(ErrUnavailable, "%s %s was deleted while it was being created", kind, snapshot.ID).
			WithFix(tryAgain)
	}
	if err != nil || isReady(snapshot) {
		return snapshot, err
	}
	return snapshot, c.discardFailed(ctx, snapshot)
}

// waitLimit is how long one call waits for the snapshot or backup to be made.
func (c snapshotCreator) waitLimit(snapshot openstack.Snapshot) time.Duration {
	if c.records.kind != openstack.KindBackup {
		return maxWait
	}
	perGiB := min(c.spec.BackupWaitPerGiB, maxWait) // so that the product cannot overflow
	return min(maxWait, 30*time.Second+time.Duration(snapshot.GiB)*perGiB)
}

// discardFailed returns why a snapshot or backup did not become ready. It deletes one that the driver made and that
// failed, so that the next call starts afresh.
func (c snapshotCreator) discardFailed(ctx context.Context, snapshot openstack.Snapshot) error {
	reason := c.service.snapshotReason(ctx, snapshot)
	failure := errorf(ErrFailed, "%s %s (%s) ended in status %s: %s",
		c.records.kind, snapshot.ID, snapshot.Name, snapshot.Status, reason)

	creationFailed := snapshot.Status == statusError
	madeByDriver := snapshot.Description == description
	if !creationFailed || !madeByDriver {
		return failure
	}
	if err := c.service.DeleteSnapshot(ctx, snapshot.ID); err != nil {
		return errorf(ErrUnavailable, "%w; it could not be removed: %w", failure, err)
	}
	return failure
}

// Settle implements creator.
func (c snapshotCreator) Settle(ctx context.Context, snapshot openstack.Snapshot) (openstack.Snapshot, error) {
	return c.records.awaitIdle(ctx, snapshot)
}

// Role implements creator.
func (c snapshotCreator) Role(snapshot openstack.Snapshot) role {
	if SnapshotOrigin(c.service.options.Cluster, snapshot).Kind == Original {
		return roleUnused
	}
	return roleForeign
}

// Remove implements creator.
func (c snapshotCreator) Remove(ctx context.Context, id string) error {
	return c.service.DeleteSnapshot(ctx, id)
}
