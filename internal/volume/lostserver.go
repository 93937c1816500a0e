package volume

import (
	"context"
	"errors"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// This file frees the volumes of a server that cannot take part in a detach, because it is shelved or deleted.

// detachFromShelvedServer detaches a volume from a server that Nova has taken off its host, and does nothing for any
// other. Cinder shows no attachment to such a server, but keeps the volume reserved for as long as it stays shelved.
func (s *Service) detachFromShelvedServer(ctx context.Context, v Volume, serverID string) (Volume, error) {
	if v.Status == statusAvailable || isAttachedTo(v, serverID) {
		return v, nil
	}

	server, err := s.cloud.ServerDisks(ctx, serverID)
	if isUnconfirmed404(err) || errors.Is(err, openstack.ErrTooOld) {
		return v, nil
	}
	if err != nil || server.Status != "SHELVED_OFFLOADED" {
		return v, err
	}

	for _, disk := range server.Volumes {
		if disk.ID == v.ID {
			return s.requestShelvedDetach(ctx, v, serverID, disk.DeleteOnTermination)
		}
	}
	return v, nil
}

func (s *Service) requestShelvedDetach(
	ctx context.Context, v Volume, serverID string, deleteOnTermination bool,
) (Volume, error) {
	if deleteOnTermination {
		return v, faultf(ErrBlocked,
			"volume %s has delete_on_termination on server %s, which is shelved, so Nova would delete it in a detach",
			v.ID, serverID).
			WithFix("unshelve the server")
	}

	err := s.sendDetach(ctx, v, serverID)
	if err != nil && !isUnconfirmed404(err) {
		return v, err
	}
	s.recentlyHandled.Add(v.ID, v.ID)
	s.log.Info("Asked Nova to detach a volume from a shelved server", "volume", v.ID, "server", serverID)
	return s.Get(ctx, v.ID)
}

// detachFromDeletedServer removes the attachments that a deleted server left in Cinder. It needs proof that the server
// is gone: if the server still ran, the volume could get a second writer.
func (s *Service) detachFromDeletedServer(ctx context.Context, v Volume, serverID string) (Volume, error) {
	if err := s.confirmServerGone(ctx, serverID); err != nil {
		return v, errorf(ErrUnavailable, "volume %s stays attached: %w", v.ID, err)
	}
	if !isAttachedTo(v, serverID) {
		return v, nil
	}

	for _, attachment := range v.Attachments {
		if attachment.ServerID != serverID {
			continue
		}
		err := write(ctx, func(ctx context.Context) error { return s.cloud.DeleteVolumeAttachment(ctx, attachment.ID) })
		if err != nil {
			return v, faultf(KindOf(err),
				"server %s is gone, but volume %s is still attached to it: %w", serverID, v.ID, err).
				WithFix("if this lasts, ask a cloud administrator to remove the attachment")
		}
	}

	deadline := time.Now().Add(inventory.MaxLag)
	v, err := s.awaitVolume(ctx, v, func(v Volume) bool {
		return !isAttachedTo(v, serverID) || time.Now().After(deadline)
	})
	if err != nil || !isAttachedTo(v, serverID) {
		return v, err
	}
	return v, faultf(ErrUnavailable,
		"server %s is gone, but Cinder has not removed its attachment of volume %s", serverID, v.ID).
		WithFix(tryAgain)
}

// confirmServerGone returns nil only on proof that a server, for which Nova has just answered 404, is gone. In an
// outage Nova may answer so for servers that run.
func (s *Service) confirmServerGone(ctx context.Context, serverID string) error {
	verdict, err := inventory.NodeServerAbsence(ctx, s.cloud, serverID)
	switch {
	case err != nil:
		return errorf(ErrUnavailable,
			"Nova denies that server %s exists, which could not be confirmed: %w", serverID, err)
	case verdict.Doubt != "":
		return faultf(ErrUnavailable, "Nova denies that server %s exists, but %s", serverID, verdict.Doubt).
			WithFix("if the server is really gone, delete any port that is still bound to it")
	case !verdict.Gone:
		return faultf(ErrUnavailable, "Nova has denied a request about server %s, which exists", serverID).
			WithFix(tryAgain)
	}
	return nil
}
