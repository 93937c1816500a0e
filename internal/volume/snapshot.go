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
	kind  openstack.SnapshotKind
	byID  *inventory.Watched[openstack.Snapshot]
	named *inventory.Watched[[]openstack.Snapshot]
}

func newCopies(ctx context.Context, cloud *openstack.Client, kind openstack.SnapshotKind) copies {
	return copies{
		kind: kind,
		byID: inventory.NewWatched(ctx, func(ctx context.Context, id string) (openstack.Snapshot, error) {
			return cloud.Snapshot(ctx, kind, id)
		}, nil),
		named: inventory.NewWatched(ctx, func(ctx context.Context, name string) ([]openstack.Snapshot, error) {
			return cloud.SnapshotsNamed(ctx, kind, name)
		}, nil),
	}
}

// GetSnapshot reads the snapshot or backup of that ID; nothing in an ID tells them apart.
func (s *Service) GetSnapshot(ctx context.Context, id string) (Snapshot, error) {
	if isID(id) {
		found, err := s.snapshots.byID.Get(ctx, id)
		if !isGone(err) {
			return Snapshot{found, openstack.KindSnapshot}, err
		}
		if found, err = s.backups.byID.Get(ctx, id); !isGone(err) && !noBackups(err) {
			return Snapshot{found, openstack.KindBackup}, err
		}
	}
	return Snapshot{}, errorf(ErrNotFound, "no snapshot or backup has the ID %q", id)
}

// noBackups reports whether Cinder itself has answered that it does not offer backups to this user.
func noBackups(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && failure.Service == openstack.BlockStorage && failure.Type != "" &&
		(failure.Status == http.StatusForbidden || failure.Status == http.StatusNotFound)
}

// ListSnapshots returns the ready snapshots and backups of one volume, or of all, in the order of their IDs and
// starting after marker. A marker stays good after its snapshot is deleted.
func (s *Service) ListSnapshots(ctx context.Context, volumeID, marker string) ([]Snapshot, error) {
	if marker != "" && !isID(marker) {
		return nil, errorf(ErrBadMarker, "%q is not a place in the list of snapshots; list again from the start", marker)
	}
	var all []Snapshot
	for _, kind := range []openstack.SnapshotKind{openstack.KindSnapshot, openstack.KindBackup} {
		found, err := s.cloud.Snapshots(ctx, kind, volumeID)
		if err != nil && (kind == openstack.KindSnapshot || !noBackups(err)) {
			return nil, err
		}
		for _, snapshot := range found {
			if isReady(snapshot) && snapshot.ID > marker {
				all = append(all, Snapshot{snapshot, kind})
			}
		}
	}
	slices.SortFunc(all, func(a, b Snapshot) int { return strings.Compare(a.ID, b.ID) })
	return all, nil
}

// DeleteSnapshot removes a snapshot or backup, and returns when it is gone.
func (s *Service) DeleteSnapshot(ctx context.Context, id string) error {
	end, err := s.begin("snapshot " + id)
	if err != nil {
		return err
	}
	defer end()
	snapshot, err := s.GetSnapshot(ctx, id)
	switch {
	case isGone(err):
		return nil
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

func (s *Service) deleteCopy(ctx context.Context, c copies, snapshot openstack.Snapshot) error {
	idle := func(s openstack.Snapshot) bool {
		return !strings.HasSuffix(s.Status, "ing") && s.Status != statusBackingUp || strings.HasPrefix(s.Status, statusError)
	}
	var err error
	if !idle(snapshot) {
		snapshot, err = awaitCopy(ctx, maxWait, c, snapshot, idle)
	}
	if err == nil {
		err = write(ctx, func(ctx context.Context) error { return s.cloud.DeleteSnapshot(ctx, c.kind, snapshot.ID) })
		if isKind(err, ErrInvalid) {
			return errorf(ErrBlocked, "%s %s is %s: %w", c.kind, snapshot.ID, snapshot.Status, err)
		}
	}
	if err == nil {
		snapshot.Status = statusDeleting
		snapshot, err = awaitCopy(ctx, maxWait, c, snapshot, idle)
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
