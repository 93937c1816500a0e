package volume

import (
	"context"
	"errors"
	"slices"
	"strings"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// Detach takes a volume from a server, or from all if serverID is empty. It returns when neither Nova nor
// Cinder has the attachment; a volume or server that is gone has none.
func (s *Service) Detach(ctx context.Context, id, serverID string) error {
	end, err := s.begin("volume " + id)
	if err != nil {
		return err
	}
	defer end()

	if serverID != "" && !isID(serverID) {
		return nil
	}
	serverID = strings.ToLower(serverID)

	err = s.readAndDetach(ctx, id, serverID)
	if isGone(err) {
		return s.confirmNovaLacks(ctx, id, serverID)
	}
	return err
}

// readAndDetach fails with ErrNotFound only if the volume is gone, and never for a server.
func (s *Service) readAndDetach(ctx context.Context, id, serverID string) error {
	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	v, err = s.awaitUncertainAttach(ctx, v, serverID)
	if err != nil {
		return err
	}

	if serverID == "" {
		return s.detachFromAll(ctx, v)
	}
	_, err = s.detach(ctx, v, serverID)
	return err
}

func (s *Service) detachFromAll(ctx context.Context, v Volume) (err error) {
	if isAttachingOrDetaching(v) {
		v, err = s.awaitSettled(ctx, v)
		if err != nil {
			return err
		}
	}

	for _, serverID := range v.Servers() {
		v, err = s.detach(ctx, v, serverID)
		if err != nil {
			return err
		}
	}
	return nil
}

// confirmNovaLacks fails if Nova still has a volume on the server although Cinder says that it is gone. It reads the
// server's own record too, since the list of its attachments may be wrongly empty.
func (s *Service) confirmNovaLacks(ctx context.Context, id, serverID string) error {
	if serverID == "" || !isID(id) {
		return nil
	}

	listed, err := s.serverVolumes.Get(ctx, serverID)
	if err != nil && !isUnconfirmed404(err) {
		return err
	}
	server, err := s.cloud.ServerDisks(ctx, serverID)
	if err != nil && !isUnconfirmed404(err) && !errors.Is(err, openstack.ErrTooOld) {
		return err
	}

	novaHasIt := slices.Contains(listed, strings.ToLower(id))
	for _, disk := range server.Volumes {
		novaHasIt = novaHasIt || sameID(disk.ID, id)
	}
	if novaHasIt {
		return faultf(ErrUnavailable,
			"Cinder denies that volume %s exists, but Nova still lists it on server %s", id, serverID).
			WithFix("try again, and if that lasts, %s", novaFix)
	}
	return nil
}

// detach takes a volume from one server.
func (s *Service) detach(ctx context.Context, v Volume, serverID string) (Volume, error) {
	v, err := s.detachFromShelvedServer(ctx, v, serverID)
	if err != nil {
		return v, err
	}

	busyOnServer := isAttachedTo(v, serverID) && !isSettled(v)
	if isAttachingOrDetaching(v) || busyOnServer {
		// A server that is gone will never finish what it began, so it is not waited for.
		_, err = s.serverVolumes.Get(ctx, serverID)
		if isUnconfirmed404(err) {
			return s.detachFromDeletedServer(ctx, v, serverID)
		}
		v, err = s.awaitSettled(ctx, v)
		if err != nil {
			return v, err
		}
	}

	wasAttached := isAttachedTo(v, serverID)
	if wasAttached {
		v, err = s.requestDetach(ctx, v, serverID)
		if err != nil {
			return v, err
		}
	}

	if err := s.awaitNovaDetached(ctx, v, serverID); err != nil {
		s.unfinishedDetaches.Store(v.ID, serverID)
		return v, err
	}
	s.unfinishedDetaches.CompareAndDelete(v.ID, serverID)

	if !wasAttached {
		return v, s.confirmDetached(ctx, v, serverID)
	}
	s.recentlyHandled.Add(v.ID, v.ID)
	s.log.Info("Detached a volume", "volume", v.ID, "server", serverID)
	return v, nil
}

func (s *Service) sendDetach(ctx context.Context, v Volume, serverID string) error {
	return write(ctx, func(ctx context.Context) error { return s.cloud.DetachVolume(ctx, serverID, v.ID) })
}

// confirmDetached asks Nova to detach a volume that no read shows on the server, if the reads are in doubt. A read may
// be served from a copy that lags, whereas that request reaches Nova's current records.
func (s *Service) confirmDetached(ctx context.Context, v Volume, serverID string) error {
	_, handled := s.recentlyHandled.Get(v.ID)
	earlierProcessMayHaveAttached := s.startedWithin(inventory.MaxLag) && !handled
	hidesAttachments := v.Status == statusInUse && len(v.Attachments) == 0
	if !earlierProcessMayHaveAttached && !hidesAttachments {
		return nil
	}

	err := s.sendDetach(ctx, v, serverID)
	if isUnconfirmed404(err) {
		return nil
	}
	if err != nil {
		return faultf(ErrUnavailable, "could not confirm that volume %s is detached: %w", v.ID, err).WithFix(tryAgain)
	}

	s.noteUncertainAttach(v.ID)
	return faultf(ErrUnavailable,
		"Nova is detaching volume %s from server %s, which no read showed it on", v.ID, serverID).
		WithFix(tryAgain)
}

// requestDetach asks Nova to detach, and returns when Cinder no longer shows the attachment.
func (s *Service) requestDetach(ctx context.Context, v Volume, serverID string) (Volume, error) {
	err := s.sendDetach(ctx, v, serverID)
	if err == nil || openstack.IsUncertain(err) {
		s.unfinishedDetaches.Store(v.ID, serverID)
	}
	switch {
	case isUnconfirmed404(err):
		return s.resolveDetach404(ctx, v, serverID)
	case isKind(err, ErrInvalid) && !isUsable(v):
		return v, faultf(ErrBlocked, "%w; the volume is %s", err, v.Status).WithFix(adminFix)
	case isKind(err, ErrInvalid):
		return v, errorf(ErrBlocked, "%w", err)
	case err != nil:
		return v, err
	}

	v, err = s.awaitEffect(ctx, v, detachedFrom(serverID))
	if err != nil || !isAttachedTo(v, serverID) {
		return v, err
	}

	s.unfinishedDetaches.Delete(v.ID)
	return v, faultf(ErrFailed,
		"Nova gave up detaching volume %s from server %s, whose guest may not have let go of it", v.ID, serverID).
		WithFix("see openstack server event list %s", serverID)
}

// resolveDetach404 follows a detach that Nova answered with 404, which may be about the server or the attachment.
func (s *Service) resolveDetach404(ctx context.Context, v Volume, serverID string) (Volume, error) {
	_, err := s.serverVolumes.Get(ctx, serverID)
	if isUnconfirmed404(err) {
		return s.detachFromDeletedServer(ctx, v, serverID)
	}

	// An earlier call may have detached the volume, with Cinder's reads still behind.
	v, err = s.awaitEffect(ctx, v, detachedFrom(serverID))
	if err != nil || !isAttachedTo(v, serverID) {
		return v, err
	}

	listed, err := s.serverVolumes.Get(ctx, serverID)
	if err != nil {
		return v, err
	}
	if slices.Contains(listed, v.ID) {
		return v, faultf(ErrUnavailable,
			"Nova both lists and denies the attachment of volume %s to server %s", v.ID, serverID).
			WithFix(tryAgain)
	}
	return v, attachedOnlyInCinder(v, serverID)
}

// awaitNovaDetached waits for Nova to drop its record of an attachment, which it does after Cinder. A 404 for the
// server needs no further proof here, since Cinder already agrees that the volume is not attached to it.
func (s *Service) awaitNovaDetached(ctx context.Context, v Volume, serverID string) error {
	lacksVolume := func(listed []string) bool { return !slices.Contains(listed, v.ID) }
	dropped, err := s.awaitServerVolumes(ctx, serverID, lacksVolume)
	switch {
	case isUnconfirmed404(err):
		return nil
	case err != nil:
		return err
	case !dropped:
		return attachedOnlyInNova(v, serverID)
	}
	return nil
}

// checkDetachFinished keeps a delete or an attach from overtaking a detach that Cinder has finished and Nova has not.
func (s *Service) checkDetachFinished(ctx context.Context, v Volume) error {
	value, _ := s.unfinishedDetaches.Load(v.ID)
	serverID, unfinished := value.(string)
	if !unfinished || isAttachedTo(v, serverID) {
		return nil
	}

	listed, err := s.serverVolumes.Get(ctx, serverID)
	if err != nil && !isUnconfirmed404(err) {
		return err
	}
	if slices.Contains(listed, v.ID) {
		return attachedOnlyInNova(v, serverID)
	}

	s.unfinishedDetaches.Delete(v.ID)
	return nil
}

func attachedOnlyInCinder(v Volume, serverID string) error {
	return faultf(ErrBlocked,
		"Cinder has volume %s attached to server %s, but Nova does not; the server's host may still hold the disk",
		v.ID, serverID).
		WithFix("have a cloud administrator check it and clear the attachment (openstack volume attachment delete)")
}

func attachedOnlyInNova(v Volume, serverID string) error {
	return faultf(ErrBlocked,
		"Nova still lists volume %s on server %s, although Cinder has it %s and not attached there",
		v.ID, serverID, v.Status).
		WithFix("if that lasts, %s", novaFix)
}
