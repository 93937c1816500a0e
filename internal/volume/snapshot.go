package volume

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// Snapshot is a Cinder snapshot or backup.
type Snapshot struct {
	openstack.Snapshot
	Kind openstack.SnapshotKind
}

// Ready reports whether the snapshot holds its data, which it also does while it is being read.
func (s Snapshot) Ready() bool { return isReady(s.Snapshot) }

func isReady(s openstack.Snapshot) bool {
	return s.Status == statusAvailable || s.Status == statusBackingUp || s.Status == "restoring"
}

// copies reads the snapshots, or the backups.
type copies struct {
	kind openstack.SnapshotKind
	*records[openstack.Snapshot]
}

func newCopies(ctx context.Context, cloud *openstack.Client, kind openstack.SnapshotKind) copies {
	return copies{kind, &records[openstack.Snapshot]{
		noun: string(kind),
		identify: func(s openstack.Snapshot) identity {
			return identity{s.ID, s.Name, s.Status, s.Description, s.Created.Time}
		},
		byID: inventory.NewWatched(ctx, func(ctx context.Context, id string) (openstack.Snapshot, error) {
			return cloud.Snapshot(ctx, kind, id)
		}, nil),
		named: inventory.NewWatched(ctx, func(ctx context.Context, name string) ([]openstack.Snapshot, error) {
			return cloud.SnapshotsNamed(ctx, kind, name)
		}, nil),
		all: inventory.NewBatch(ctx, func(ctx context.Context, _ []struct{}) ([]openstack.Snapshot, error) {
			return cloud.Snapshots(ctx, kind, "")
		}),
	}}
}

// GetSnapshot reads the snapshot or backup of that ID; nothing in an ID tells them apart. ErrNotFound is proved.
func (s *Service) GetSnapshot(ctx context.Context, id string) (Snapshot, error) {
	if !isID(id) {
		return Snapshot{}, errorf(ErrNotFound, "no snapshot or backup has the ID %.64q", id)
	}
	found, snapshotErr := s.snapshots.byID.Get(ctx, id)
	if !isDenial(snapshotErr) {
		return Snapshot{found, openstack.KindSnapshot}, snapshotErr
	}
	found, backupErr := s.backups.byID.Get(ctx, id)
	if !noBackups(backupErr) {
		return Snapshot{found, openstack.KindBackup}, backupErr
	}

	// An ID that this process has deleted as one kind is not of the other.
	_, wasSnapshot := s.snapshots.deleted.Get(id)
	_, wasBackup := s.backups.deleted.Get(id)
	if !wasBackup {
		found, snapshotErr = s.snapshots.checkDenial(ctx, id, "", snapshotErr)
		if !isGone(snapshotErr) {
			return Snapshot{found, openstack.KindSnapshot}, snapshotErr
		}
	}
	if isDenial(backupErr) && !wasSnapshot {
		found, backupErr = s.backups.checkDenial(ctx, id, "", backupErr)
		if !isGone(backupErr) {
			return Snapshot{found, openstack.KindBackup}, backupErr
		}
	}
	return Snapshot{}, errorf(ErrNotFound, "no snapshot or backup has the ID %q", id)
}

// noBackups reports whether Cinder itself has answered that it does not offer backups to this user.
func noBackups(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && failure.Service == openstack.Cinder && failure.Type != "" &&
		(failure.Status == http.StatusForbidden || failure.Status == http.StatusNotFound)
}

// ListSnapshots returns the ready snapshots and backups of one volume, or of all, in the order of their IDs and
// starting after marker. A marker stays good after its snapshot is deleted.
func (s *Service) ListSnapshots(ctx context.Context, volumeID, marker string) ([]Snapshot, error) {
	if marker != "" && !isID(marker) {
		return nil, errorf(ErrBadMarker, "%q is not a place in the list of snapshots; list again from the start", marker)
	}
	var all []Snapshot
	_, err := inventory.Absence(ctx, func(ctx context.Context) (listed bool, err error) { // an empty list is read again
		all, err = s.listCopies(ctx, volumeID)
		return len(all) > 0, err
	}, nil)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(s Snapshot) bool { return !s.Ready() || s.ID <= marker })
	slices.SortFunc(all, func(a, b Snapshot) int { return strings.Compare(a.ID, b.ID) })
	return all, nil
}

func (s *Service) listCopies(ctx context.Context, volumeID string) ([]Snapshot, error) {
	var all []Snapshot
	for _, kind := range []openstack.SnapshotKind{openstack.KindSnapshot, openstack.KindBackup} {
		found, err := s.cloud.Snapshots(ctx, kind, volumeID)
		notOffered := kind == openstack.KindBackup && noBackups(err)
		if err != nil && !notOffered {
			return nil, err
		}
		for _, snapshot := range found {
			all = append(all, Snapshot{snapshot, kind})
		}
	}
	return all, nil
}

// DeleteSnapshot removes a snapshot or backup, and returns when it is gone.
func (s *Service) DeleteSnapshot(ctx context.Context, id string) error {
	end, err := s.begin("snapshot " + id)
	if err != nil {
		return err
	}
	defer end()
	handedOut := slices.Concat(s.snapshots.known.handedOut(), s.backups.known.handedOut())
	snapshot, err := s.GetSnapshot(ctx, id)
	switch {
	case isGone(err):
		return s.deleteUnseenCopy(ctx, id, slices.Contains(handedOut, id))
	case err != nil:
		return err
	case snapshot.Kind == openstack.KindSnapshot:
		return s.deleteCopy(ctx, s.snapshots, snapshot.Snapshot)
	}
	if err := s.dropStagingSnapshot(ctx, snapshot.Snapshot); err != nil {
		return err
	}
	return s.deleteCopy(ctx, s.backups, snapshot.Snapshot)
}

// deleteUnseenCopy asks Cinder to delete a snapshot or backup that no read shows, if the reads are in doubt: this process
// has handed it out and not deleted it, or Cinder does not even list a volume.
func (s *Service) deleteUnseenCopy(ctx context.Context, id string, handedOut bool) error {
	if !isID(id) {
		return nil
	}
	if !handedOut {
		volumes, _, err := s.cloud.Volumes(ctx, "", 1)
		if err != nil || len(volumes) > 0 {
			return err
		}
	}

	for _, c := range []copies{s.snapshots, s.backups} {
		err := c.deleteUnseen(ctx, id, func(ctx context.Context) error { return s.cloud.DeleteSnapshot(ctx, c.kind, id) })
		notOffered := c.kind == openstack.KindBackup && noBackups(err)
		if err != nil && !notOffered {
			return err
		}
	}
	return nil
}

// isIdle reports whether Cinder is doing nothing with a snapshot or backup.
func isIdle(s openstack.Snapshot) bool {
	atWork := strings.HasSuffix(s.Status, "ing") || s.Status == statusBackingUp
	return !atWork || strings.HasPrefix(s.Status, statusError)
}

func settledCopy(ctx context.Context, c copies, snapshot openstack.Snapshot) (openstack.Snapshot, error) {
	if isIdle(snapshot) {
		return snapshot, nil
	}
	return awaitCopy(ctx, maxWait, c, snapshot, isIdle)
}

func (s *Service) deleteCopy(ctx context.Context, c copies, snapshot openstack.Snapshot) error {
	snapshot, err := settledCopy(ctx, c, snapshot)
	if err == nil {
		err = c.delete(ctx, snapshot.ID, func(ctx context.Context) error { return s.cloud.DeleteSnapshot(ctx, c.kind, snapshot.ID) })
		if isKind(err, ErrInvalid) {
			return errorf(ErrBlocked, "%s %s is %s: %w", c.kind, snapshot.ID, snapshot.Status, err)
		}
	}
	if err == nil {
		isCurrent := sinceWrite(snapshot.Status)
		snapshot, err = awaitCopy(ctx, maxWait, c, snapshot, func(s openstack.Snapshot) bool { return isCurrent(s.Status) && isIdle(s) })
	}
	switch {
	case isGone(err):
		s.log.Info("Deleted a snapshot", "kind", c.kind, "id", snapshot.ID, "name", snapshot.Name)
		return nil
	case err != nil:
		return err
	case snapshot.Status == statusAvailable:
		return errorf(ErrBlocked, "the back end kept %s %s, as some do while volumes made from it exist; delete those first", c.kind, snapshot.ID)
	}
	return errorf(ErrFailed, "%s %s was not deleted and is now %s: %s", c.kind, snapshot.ID, snapshot.Status, s.copyExplanation(ctx, snapshot))
}
