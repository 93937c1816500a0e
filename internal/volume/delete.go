package volume

import (
	"context"
	"errors"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// Delete removes a volume that nothing depends on, and returns when it is gone.
func (s *Service) Delete(ctx context.Context, id string) error {
	end, err := s.begin("volume " + id)
	if err != nil {
		return err
	}
	defer end()

	// Get forgets a volume that it proves gone, so this is looked up first.
	returnedToCaller := slices.Contains(s.volumes.known.returnedIDs(), id)
	v, err := s.Get(ctx, id)

	// Reporting success for a volume that the reads only hide would leak it, so in doubt the delete is sent anyway.
	vanished := isGone(err) && returnedToCaller
	absenceInDoubt := vanished || errors.Is(err, errEmptyList)
	if absenceInDoubt {
		return s.volumes.deleteUnseen(ctx, id, func(ctx context.Context) error { return s.cloud.DeleteVolume(ctx, id) })
	}

	if err == nil {
		err = s.deleteAndWait(ctx, v)
	}
	if err != nil && !isGone(err) {
		return err
	}

	s.unfinishedDetaches.Delete(strings.ToLower(id))
	s.uncertainAttaches.Delete(strings.ToLower(id))
	return nil
}

// deleteAndWait deletes a volume that a read has just shown. It fails with ErrNotFound if that goes before the request.
func (s *Service) deleteAndWait(ctx context.Context, v Volume) (err error) {
	// A volume that a server may have is refused at once. Any other work of Cinder's is awaited.
	if len(v.Attachments) == 0 && !isAttachingOrDetaching(v) {
		v, err = s.awaitSettled(ctx, v)
		if err != nil {
			return err
		}
	}
	if err := s.checkUnused(ctx, v); err != nil {
		return err
	}

	err = s.volumes.delete(ctx, v.ID, func(ctx context.Context) error { return s.cloud.DeleteVolume(ctx, v.ID) })
	if isKind(err, ErrInvalid) {
		return s.explainRefusedDelete(ctx, v, err)
	}
	if err != nil {
		return err
	}

	// No status shows that a delete has worked. The wait then ends with ErrNotFound instead.
	noStatusIsSuccess := func(Volume) bool { return false }
	v, err = s.awaitEffect(ctx, v, noStatusIsSuccess)
	if isGone(err) {
		s.log.Info("Deleted a volume", "volume", v.ID, "name", v.Name)
		return nil
	}
	if err != nil {
		return err
	}

	reason := s.cinderReason(ctx, v.ID)
	if v.Status == statusAvailable {
		return errorf(ErrBlocked, "the back end kept volume %s, as some do while it has clones: %s", v.ID, reason)
	}
	return faultf(ErrFailed, "volume %s was not deleted and is now %s: %s", v.ID, v.Status, reason).WithFix(adminFix)
}

// checkUnused fails if a server has the volume, or may have it.
func (s *Service) checkUnused(ctx context.Context, v Volume) error {
	if len(v.Attachments) > 0 {
		return faultf(ErrBlocked, "volume %s is still attached to server %s", v.ID, strings.Join(v.Servers(), ", ")).
			WithFix("it can be deleted once it is detached")
	}
	if isAttachingOrDetaching(v) {
		return faultf(ErrBlocked, "volume %s is %s, so a server may have it", v.ID, v.Status).
			WithFix("if it stays so, %s", adminFix)
	}
	return s.checkDetachFinished(ctx, v)
}

// explainRefusedDelete names what keeps a volume from being deleted, since Cinder gives one text for every cause.
func (s *Service) explainRefusedDelete(ctx context.Context, v Volume, refusal error) error {
	snapshots, err := s.cloud.Snapshots(ctx, openstack.KindSnapshot, v.ID)
	if err == nil && len(snapshots) > 0 {
		names := make([]string, len(snapshots))
		for i, snapshot := range snapshots {
			names[i] = snapshot.ID + " (" + snapshot.Name + ")"
		}
		return faultf(ErrBlocked, "volume %s still has snapshots: %s", v.ID, strings.Join(names, ", ")).
			WithFix("it can be deleted once they are")
	}

	switch v.Status {
	case "error_deleting", "maintenance", openstack.VolumeStatusLost:
		return faultf(ErrBlocked, "volume %s is %s: %w", v.ID, v.Status, refusal).WithFix(adminFix)
	default:
		return errorf(ErrBlocked, "volume %s is %s: %w", v.ID, v.Status, refusal)
	}
}
