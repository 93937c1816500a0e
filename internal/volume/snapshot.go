package volume

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// Snapshot is a Cinder snapshot or backup. CSI has one word for both.
type Snapshot struct {
	openstack.Snapshot
	Kind openstack.SnapshotKind
}

// Ready reports whether the snapshot holds its data, which it also does while it is being read.
func (s Snapshot) Ready() bool { return isReady(s.Snapshot) }

func isReady(s openstack.Snapshot) bool {
	return s.Status == statusAvailable || s.Status == statusBackingUp || s.Status == "restoring"
}

// isIdle reports whether Cinder is doing nothing with a snapshot or backup.
func isIdle(s openstack.Snapshot) bool {
	atWork := strings.HasSuffix(s.Status, "ing") || s.Status == statusBackingUp
	return !atWork || strings.HasPrefix(s.Status, statusError)
}

// snapshotRecords reads either the snapshots or the backups.
type snapshotRecords struct {
	*records[openstack.Snapshot]
	kind openstack.SnapshotKind
}

func newSnapshotRecords(ctx context.Context, cloud *openstack.Client, kind openstack.SnapshotKind) snapshotRecords {
	get := func(ctx context.Context, id string) (openstack.Snapshot, error) {
		return cloud.Snapshot(ctx, kind, id)
	}
	listNamed := func(ctx context.Context, name string) ([]openstack.Snapshot, error) {
		return cloud.SnapshotsNamed(ctx, kind, name)
	}
	listAll := func(ctx context.Context, _ []struct{}) ([]openstack.Snapshot, error) {
		return cloud.Snapshots(ctx, kind, "")
	}

	return snapshotRecords{
		kind: kind,
		records: &records[openstack.Snapshot]{
			noun:     string(kind),
			identify: identifySnapshot,
			byID:     inventory.NewWatched(ctx, get, nil),
			named:    inventory.NewWatched(ctx, listNamed, nil),
			all:      inventory.NewBatch(ctx, listAll),
		},
	}
}

func identifySnapshot(s openstack.Snapshot) identity {
	return identity{id: s.ID, name: s.Name, status: s.Status, description: s.Description, created: s.Created.Time}
}

func (r snapshotRecords) withKind(s openstack.Snapshot) Snapshot {
	return Snapshot{Snapshot: s, Kind: r.kind}
}

// awaitSnapshot waits until done accepts a snapshot or backup.
func (r snapshotRecords) awaitSnapshot(
	ctx context.Context, limit time.Duration, snapshot openstack.Snapshot, done func(openstack.Snapshot) bool,
) (openstack.Snapshot, error) {
	last, err := r.await(ctx, limit, snapshot, done)
	if isKind(err, ErrUnfinished) {
		return last, faultf(ErrUnfinished, "%s %s is still %s", r.kind, last.ID, last.Status).
			WithFix("try again, and if it stays so, ask a cloud administrator")
	}
	return last, err
}

// awaitIdle waits for whatever Cinder is doing with a snapshot or backup.
func (r snapshotRecords) awaitIdle(ctx context.Context, snapshot openstack.Snapshot) (openstack.Snapshot, error) {
	if isIdle(snapshot) {
		return snapshot, nil
	}
	return r.awaitSnapshot(ctx, maxWait, snapshot, isIdle)
}

// isNotOffered reports whether err says that this cloud has no backups for this user. Every cloud has snapshots.
func (r snapshotRecords) isNotOffered(err error) bool {
	return r.kind == openstack.KindBackup && isCinder403Or404(err)
}

// isCinder403Or404 reports whether Cinder itself, and not a gateway before it, has answered with either status.
func isCinder403Or404(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return false
	}
	fromCinderItself := failure.Service == openstack.Cinder && failure.Type != ""
	forbiddenOrMissing := failure.Status == http.StatusForbidden || failure.Status == http.StatusNotFound
	return fromCinderItself && forbiddenOrMissing
}

// GetSnapshot reads the snapshot or backup of that ID; nothing in an ID tells them apart. It returns ErrNotFound only
// on proof.
func (s *Service) GetSnapshot(ctx context.Context, id string) (Snapshot, error) {
	if !isID(id) {
		return Snapshot{}, errorf(ErrNotFound, "no snapshot or backup has the ID %.64q", id)
	}

	found, snapshotErr := s.snapshots.byID.Get(ctx, id)
	if !isUnconfirmed404(snapshotErr) {
		return s.snapshots.withKind(found), snapshotErr
	}
	found, backupErr := s.backups.byID.Get(ctx, id)
	if !isCinder403Or404(backupErr) {
		return s.backups.withKind(found), backupErr
	}

	// Each 404 needs proof, except that an ID which this process has deleted as one kind is not of the other.
	_, wasSnapshot := s.snapshots.deleted.Get(id)
	_, wasBackup := s.backups.deleted.Get(id)
	if !wasBackup {
		found, snapshotErr = s.snapshots.check404(ctx, id, "", snapshotErr)
		if !isGone(snapshotErr) {
			return s.snapshots.withKind(found), snapshotErr
		}
	}
	if isUnconfirmed404(backupErr) && !wasSnapshot {
		found, backupErr = s.backups.check404(ctx, id, "", backupErr)
		if !isGone(backupErr) {
			return s.backups.withKind(found), backupErr
		}
	}
	return Snapshot{}, errorf(ErrNotFound, "no snapshot or backup has the ID %q", id)
}

// ListSnapshots returns the ready snapshots and backups of one volume, or of all, in the order of their IDs and
// starting after marker. A marker stays good after its snapshot is deleted.
func (s *Service) ListSnapshots(ctx context.Context, volumeID, marker string) ([]Snapshot, error) {
	if marker != "" && !isID(marker) {
		return nil, faultf(ErrBadMarker, "%q is not a place in the list of snapshots", marker).WithFix(listAgain)
	}

	// A list may be wrongly empty, so Absence reads an empty one a second time.
	var all []Snapshot
	_, err := inventory.Absence(ctx, func(ctx context.Context) (listed bool, err error) {
		all, err = s.listSnapshotsAndBackups(ctx, volumeID)
		return len(all) > 0, err
	}, nil)
	if err != nil {
		return nil, err
	}

	all = slices.DeleteFunc(all, func(s Snapshot) bool { return !s.Ready() || s.ID <= marker })
	slices.SortFunc(all, func(a, b Snapshot) int { return strings.Compare(a.ID, b.ID) })
	return all, nil
}

func (s *Service) listSnapshotsAndBackups(ctx context.Context, volumeID string) ([]Snapshot, error) {
	var all []Snapshot
	for _, r := range []snapshotRecords{s.snapshots, s.backups} {
		found, err := s.cloud.Snapshots(ctx, r.kind, volumeID)
		if err != nil && !r.isNotOffered(err) {
			return nil, err
		}
		for _, snapshot := range found {
			all = append(all, r.withKind(snapshot))
		}
	}
	return all, nil
}

// snapshotReason returns Cinder's reason for the failure of a snapshot or backup.
func (s *Service) snapshotReason(ctx context.Context, snapshot openstack.Snapshot) string {
	if snapshot.FailReason != "" {
		return fmt.Sprintf("Cinder says %q", snapshot.FailReason)
	}
	return s.cinderReason(ctx, snapshot.ID)
}
