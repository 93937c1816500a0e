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
	// Encrypted refuses a volume that is not, since a copy is encrypted only if its volume is.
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
		return Snapshot{backup, openstack.KindBackup}, err
	}
	snapshot, err := s.ensureSnapshot(ctx, spec)
	return Snapshot{snapshot, openstack.KindSnapshot}, err
}

func (s *Service) ensureSnapshot(ctx context.Context, spec SnapshotSpec) (openstack.Snapshot, error) {
	m := copyMaker{service: s, copies: s.snapshots, spec: spec}
	m.request = func(ctx context.Context) (openstack.NewSnapshot, error) {
		return openstack.NewSnapshot{Force: spec.Force, Metadata: s.metadata(spec.Metadata)}, s.checkSource(ctx, spec)
	}
	return m.ensure(ctx)
}

// checkSource fails if the spec's volume may not be copied now.
func (s *Service) checkSource(ctx context.Context, spec SnapshotSpec) error {
	v, err := s.Get(ctx, spec.VolumeID)
	if err == nil {
		v, err = s.usable(ctx, v, "take a snapshot of")
	}
	switch {
	case err != nil:
		return err
	case spec.Encrypted && !v.Encrypted:
		return errorf(ErrInvalid, "the parameter encrypted is true, but volume %s is not encrypted, so its copy would not be; "+
			"move the data to a volume of a type that encrypts, or use another VolumeSnapshotClass", v.ID)
	case v.Status == statusInUse && !spec.Force:
		return errorf(ErrBlocked, `volume %s is attached; stop the pods that use it, or set force-create: "true" in the VolumeSnapshotClass`, v.ID)
	}
	return nil
}

// ensureBackup backs up a snapshot of the same name, so that the volume stays free meanwhile.
func (s *Service) ensureBackup(ctx context.Context, spec SnapshotSpec) (openstack.Snapshot, error) {
	var staged bool
	m := copyMaker{service: s, copies: s.backups, spec: spec}
	m.request = func(ctx context.Context) (openstack.NewSnapshot, error) {
		staging, err := s.ensureSnapshot(ctx, spec)
		staged = err == nil
		request := openstack.NewSnapshot{SnapshotID: staging.ID, Zone: spec.BackupZone, Metadata: s.metadata(spec.Metadata)}
		request.Metadata["type"] = "backup"
		return request, err
	}

	backup, err := m.ensure(ctx)
	switch {
	case err == nil:
		cleanup := s.dropStagingSnapshot(ctx, backup)
		if cleanup == nil {
			cleanup = s.dropSpareStaging(ctx, spec)
		}
		if cleanup != nil {
			return backup, errorf(ErrUnavailable, "backup %s is done, but its snapshot is not yet removed: %w", backup.ID, cleanup)
		}
	case staged && isFinal(err): // no later call would remove the snapshot, which keeps its volume from being deleted
		cleanup := s.dropSpareStaging(ctx, spec)
		if cleanup != nil {
			return backup, errorf(ErrUnavailable, "%w; its snapshot could not be removed again: %w", err, cleanup)
		}
	}
	return backup, err
}

// dropSpareStaging deletes the snapshots that the driver took for a backup of the spec, and that none was made from.
func (s *Service) dropSpareStaging(ctx context.Context, spec SnapshotSpec) error {
	m := copyMaker{service: s, copies: s.snapshots, spec: spec}
	found, err := m.naming().find(ctx)
	if err != nil {
		return err
	}
	for _, snapshot := range found {
		if m.Role(snapshot) != roleSpare || !sameID(snapshot.VolumeID, spec.VolumeID) {
			continue
		}
		if err := s.deleteCopy(ctx, s.snapshots, snapshot); err != nil {
			return err
		}
	}
	return nil
}

// copyMaker is the maker of snapshots, or of backups.
type copyMaker struct {
	service *Service
	copies  copies
	spec    SnapshotSpec
	// request returns the fields that differ between the two kinds.
	request func(context.Context) (openstack.NewSnapshot, error)
}

func (m copyMaker) naming() naming[openstack.Snapshot] {
	subject := fmt.Sprintf("the %s named %q", m.copies.kind, m.spec.Name)
	return naming[openstack.Snapshot]{service: m.service, records: m.copies.records, maker: m, subject: subject, name: m.spec.Name}
}

func (m copyMaker) ensure(ctx context.Context) (openstack.Snapshot, error) {
	snapshot, err := m.naming().ensure(ctx)
	notOffered := m.copies.kind == openstack.KindBackup && errors.Is(err, errLookup) && noBackups(err)
	if notOffered { // final, or the VolumeSnapshot could never be deleted
		return snapshot, errorf(ErrDenied, "%w; if this cloud has no backups, use a VolumeSnapshotClass of type snapshot", err)
	}
	return snapshot, err
}

func (m copyMaker) Prepare(ctx context.Context) (func(context.Context) (openstack.Snapshot, error), error) {
	request, err := m.request(ctx)
	request.Name, request.Description, request.VolumeID = m.spec.Name, description, m.spec.VolumeID
	return func(ctx context.Context) (openstack.Snapshot, error) {
		snapshot, err := m.service.cloud.CreateSnapshot(ctx, m.copies.kind, request)
		if refusesStatus(err) {
			err = overtaken(err)
		}
		return snapshot, err
	}, err
}

func (m copyMaker) CheckMatch(_ context.Context, snapshot openstack.Snapshot) error {
	if sameID(snapshot.VolumeID, m.spec.VolumeID) {
		return nil
	}
	return errorf(ErrExists, "%s %s is named %q already, but is of volume %s; use another name", m.copies.kind, snapshot.ID, m.spec.Name, snapshot.VolumeID)
}

func (m copyMaker) Finish(ctx context.Context, snapshot openstack.Snapshot, isNew bool) (_ openstack.Snapshot, err error) {
	if isNew {
		m.service.log.Info("Started a snapshot", "kind", m.copies.kind, "id", snapshot.ID, "name", m.spec.Name, "volume", m.spec.VolumeID)
		// The answer about a backup holds little but its ID.
		snapshot, err = m.copies.getNamed(ctx, snapshot.ID, m.spec.Name)
		if err != nil {
			return snapshot, errorf(ErrUnavailable, "the %s named %q was started, but could not be read: %w", m.copies.kind, m.spec.Name, err)
		}
	}

	wait := maxWait
	if m.copies.kind == openstack.KindBackup {
		wait = min(wait, 30*time.Second+time.Duration(snapshot.GiB)*min(m.spec.BackupWaitPerGiB, maxWait))
	}
	return m.service.finishCopy(ctx, wait, m.copies, snapshot)
}

func (m copyMaker) Settle(ctx context.Context, snapshot openstack.Snapshot) (openstack.Snapshot, error) {
	return settledCopy(ctx, m.copies, snapshot)
}

func (m copyMaker) Role(snapshot openstack.Snapshot) role {
	if SnapshotOrigin(m.service.options.Cluster, snapshot).Kind == Original {
		return roleSpare
	}
	return roleForeign
}

func (m copyMaker) Remove(ctx context.Context, id string) error {
	return m.service.DeleteSnapshot(ctx, id)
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
	snapshot, err := s.snapshots.getNamed(ctx, backup.SnapshotID, backup.Name)
	if isGone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if snapshot.Name != backup.Name || snapshot.Description != description {
		return nil
	}
	if backup.Status == statusError && snapshot.Status == statusBackingUp { // a backup service frees the snapshot first
		return errorf(ErrBlocked, "Cinder left snapshot %s in status %s, and may have erased the status of volume %s, as it does when the volume's zone "+
			"has no backup service; take no more backups in that zone, and have a cloud administrator reset both "+
			"(openstack volume snapshot set --state, openstack volume set --state)", snapshot.ID, snapshot.Status, snapshot.VolumeID)
	}
	return s.deleteCopy(ctx, s.snapshots, snapshot)
}

func awaitCopy(ctx context.Context, most time.Duration, c copies, snapshot openstack.Snapshot, done func(openstack.Snapshot) bool) (openstack.Snapshot, error) {
	last, err := c.await(ctx, most, snapshot, done)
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
