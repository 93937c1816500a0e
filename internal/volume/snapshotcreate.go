package volume

import (
	"context"
	"fmt"
	"strings"
	"time"

	"cleat/internal/openstack"
)

// SnapshotSpec describes a snapshot or backup to create.
type SnapshotSpec struct {
	Name, VolumeID string
	// Force allows a volume that is attached.
	Force    bool
	Metadata map[string]string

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
		return Snapshot{backup, openstack.KindBackup}, err
	}
	snapshot, err := s.ensureSnapshot(ctx, spec)
	return Snapshot{snapshot, openstack.KindSnapshot}, err
}

func (s *Service) ensureSnapshot(ctx context.Context, spec SnapshotSpec) (openstack.Snapshot, error) {
	started := false
	snapshot, err := s.findOrStart(ctx, s.snapshots, spec, func() (request openstack.NewSnapshot, err error) {
		started = true
		v, err := s.Get(ctx, spec.VolumeID)
		if err == nil {
			v, err = s.usable(ctx, v, "take a snapshot of")
		}
		if err == nil && v.Status == statusInUse && !spec.Force {
			err = errorf(ErrBlocked, `volume %s is attached; stop the pods that use it, or set force-create: "true" in the VolumeSnapshotClass`, v.ID)
		}
		return openstack.NewSnapshot{Force: spec.Force, Metadata: s.metadata(spec.Metadata)}, err
	})
	if err != nil {
		return snapshot, err
	}
	if snapshot, err = s.finishCopy(ctx, maxWait, s.snapshots, snapshot); err != nil || !started {
		return snapshot, err
	}
	return snapshot, s.copyNaming(s.snapshots, spec.Name).yieldToTwin(ctx, snapshot.ID, s.DeleteSnapshot)
}

// ensureBackup backs up a snapshot of the same name, so that the volume stays free meanwhile.
func (s *Service) ensureBackup(ctx context.Context, spec SnapshotSpec) (openstack.Snapshot, error) {
	var staging openstack.Snapshot
	backup, err := s.findOrStart(ctx, s.backups, spec, func() (request openstack.NewSnapshot, err error) {
		staging, err = s.ensureSnapshot(ctx, spec)
		request = openstack.NewSnapshot{SnapshotID: staging.ID, Zone: spec.BackupZone, Metadata: s.metadata(spec.Metadata)}
		request.Metadata["type"] = "backup"
		return request, err
	})
	if err != nil && staging.Status == statusAvailable && staging.Description == description && !isKind(err, ErrUnavailable) {
		// The refusal is final, so no later call would remove the snapshot, which keeps its volume from being deleted.
		if cleanup := s.deleteCopy(ctx, s.snapshots, staging); cleanup != nil {
			err = errorf(ErrUnavailable, "%w; snapshot %s could not be removed again: %w", err, staging.ID, cleanup)
		}
	}
	if err != nil {
		return backup, err
	}
	wait := 30*time.Second + time.Duration(backup.GiB)*min(spec.BackupWaitPerGiB, maxWait)
	if backup, err = s.finishCopy(ctx, min(wait, maxWait), s.backups, backup); err != nil {
		return backup, err
	}
	if err := s.dropStagingSnapshot(ctx, backup); err != nil {
		return backup, errorf(ErrUnavailable, "backup %s is done, but its snapshot is not yet removed: %w", backup.ID, err)
	}
	return backup, nil
}

func (s *Service) copyNaming(c copies, name string) naming[openstack.Snapshot] {
	return naming[openstack.Snapshot]{s, fmt.Sprintf("the %s named %q", c.kind, name), name, c.named,
		func(s openstack.Snapshot) (string, string) { return s.ID, s.Status }}
}

// findOrStart returns the copy of the spec's name in whatever state. If there is none, it sends what prepare returns.
func (s *Service) findOrStart(ctx context.Context, c copies, spec SnapshotSpec, prepare func() (openstack.NewSnapshot, error)) (none openstack.Snapshot, err error) {
	n := s.copyNaming(c, spec.Name)
	found, err := n.find(ctx)
	switch {
	case c.kind == openstack.KindBackup && noBackups(err): // final, or the VolumeSnapshot could never be deleted
		return none, errorf(ErrDenied, "%w; if this cloud has no backups, use a VolumeSnapshotClass of type snapshot", err)
	case err != nil:
		return none, err
	case len(found) > 1:
		return none, errorf(ErrBlocked, "%d %ss are named %q (%s); delete or rename those that no VolumeSnapshotContent uses",
			len(found), c.kind, spec.Name, joinIDs(found, func(s openstack.Snapshot) string { return s.ID }))
	case len(found) == 1 && !strings.EqualFold(found[0].VolumeID, spec.VolumeID):
		return none, errorf(ErrExists, "%s %s is named %q already, but is of volume %s; use another name", c.kind, found[0].ID, spec.Name, found[0].VolumeID)
	case len(found) == 1:
		return found[0], nil
	}
	request, err := prepare()
	if err != nil {
		return none, err
	}
	request.Name, request.Description, request.VolumeID = spec.Name, description, spec.VolumeID
	started, err := n.create(ctx, func(ctx context.Context) (openstack.Snapshot, error) {
		return s.cloud.CreateSnapshot(ctx, c.kind, request)
	})
	if err != nil {
		return none, err
	}
	s.log.Info("Started a snapshot", "kind", c.kind, "id", started.ID, "name", spec.Name, "volume", spec.VolumeID)
	// The answer about a backup holds little but its ID.
	if started, err = c.byID.Get(ctx, started.ID); err != nil {
		return none, errorf(ErrUnavailable, "%s was started, but could not be read: %w", n.subject, err)
	}
	return started, nil
}

// finishCopy waits until a copy is ready, and removes it if it failed, so that the next call starts afresh.
func (s *Service) finishCopy(ctx context.Context, most time.Duration, c copies, snapshot openstack.Snapshot) (_ openstack.Snapshot, err error) {
	ended := func(s openstack.Snapshot) bool { return s.Status != "creating" }
	if !ended(snapshot) {
		snapshot, err = awaitCopy(ctx, most, c, snapshot, ended)
	}
	if isGone(err) {
		return snapshot, errorf(ErrUnavailable, "%s %s was deleted while it was being created; try again", c.kind, snapshot.ID)
	}
	if err != nil || isReady(snapshot) {
		return snapshot, err
	}
	fault := errorf(ErrFailed, "%s %s (%s) ended in status %s: %s", c.kind, snapshot.ID, snapshot.Name, snapshot.Status, s.copyExplanation(ctx, snapshot))
	if snapshot.Status != statusError || snapshot.Description != description {
		return snapshot, fault
	}
	if err := s.DeleteSnapshot(ctx, snapshot.ID); err != nil {
		return snapshot, errorf(ErrUnavailable, "%w; it could not be removed: %w", fault, err)
	}
	return snapshot, fault
}

// dropStagingSnapshot deletes the snapshot that a backup was made from, if the driver took it for that alone.
func (s *Service) dropStagingSnapshot(ctx context.Context, backup openstack.Snapshot) error {
	if backup.SnapshotID == "" || backup.Description != description {
		return nil
	}
	snapshot, err := s.snapshots.byID.Get(ctx, backup.SnapshotID)
	if isGone(err) || err == nil && (snapshot.Name != backup.Name || snapshot.Description != description) {
		return nil
	}
	if err != nil {
		return err
	}
	if backup.Status == statusError && snapshot.Status == statusBackingUp { // a backup service frees the snapshot first
		return errorf(ErrBlocked, "Cinder left snapshot %s in status %s, and may have erased the status of volume %s, as it does when the volume's zone "+
			"has no backup service; take no more backups in that zone, and have a cloud administrator reset both "+
			"(openstack volume snapshot set --state, openstack volume set --state)", snapshot.ID, snapshot.Status, snapshot.VolumeID)
	}
	return s.deleteCopy(ctx, s.snapshots, snapshot)
}

func awaitCopy(ctx context.Context, most time.Duration, c copies, snapshot openstack.Snapshot, done func(openstack.Snapshot) bool) (openstack.Snapshot, error) {
	last, err := await(ctx, most, c.byID, snapshot.ID, done)
	if last.ID == "" {
		last = snapshot
	}
	if isKind(err, ErrUnfinished) {
		err = errorf(ErrUnfinished, "%s %s is still %s; try again, and if it stays so, ask a cloud administrator", c.kind, last.ID, last.Status)
	}
	return last, err
}

func (s *Service) copyExplanation(ctx context.Context, snapshot openstack.Snapshot) string {
	if snapshot.FailReason != "" {
		return fmt.Sprintf("Cinder says %q", snapshot.FailReason)
	}
	return s.explanation(ctx, snapshot.ID)
}
