package volume

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/openstack"
)

// nearlyFullServer is the number of volumes from which a server with virtio disks may be out of slots.
const nearlyFullServer = 24

// Attach gives a server the volume and returns the device name that Nova chose, which the guest need not use.
// Unless shared is set, no other server may have the volume.
func (s *Service) Attach(ctx context.Context, id, serverID string, shared bool) (device string, err error) {
	end, err := s.begin("volume " + id)
	if err != nil {
		return "", err
	}
	defer end()

	serverID = strings.ToLower(serverID)
	v, err := s.Get(ctx, id)
	if err != nil {
		return "", err
	}
	if !isID(serverID) {
		return "", errorf(ErrNotFound, "server %q does not exist: a node's ID is its server's UUID", serverID)
	}

	v, err = s.ensureAttached(ctx, v, serverID, shared)
	if isUnconfirmed404(err) {
		return "", s.classifyServer404(ctx, serverID, err)
	}
	if err != nil {
		return "", err
	}
	s.recentlyHandled.Add(v.ID, v.ID)

	for _, attachment := range v.Attachments {
		if attachment.ServerID == serverID {
			device = attachment.Device
		}
	}
	return device, nil
}

// classifyServer404 turns Nova's 404 for a server into ErrNotFound if the server is proved to be gone, and otherwise
// into ErrUnavailable.
func (s *Service) classifyServer404(ctx context.Context, serverID string, notFound error) error {
	if err := s.confirmServerGone(ctx, serverID); err != nil {
		return errorf(ErrUnavailable, "%w; %w", notFound, err)
	}
	return errorf(ErrNotFound, "%w", notFound)
}

// ensureAttached waits for earlier work on the volume to end, and then attaches it unless the server has it.
func (s *Service) ensureAttached(ctx context.Context, v Volume, serverID string, shared bool) (_ Volume, err error) {
	// After an unfinished detach from this server, an attachment that Cinder shows may be about to go.
	detachingFrom, _ := s.unfinishedDetaches.Load(v.ID)
	if detachingFrom == serverID && isAttachedTo(v, serverID) {
		v, err = s.awaitEffect(ctx, v, detachedFrom(serverID))
		if err != nil {
			return v, err
		}
	}

	// Nova would give a multiattach volume to a second server, so an attach to the first must be seen before this one.
	if v.Multiattach && !shared {
		v, err = s.awaitUncertainAttach(ctx, v, serverID)
		if err != nil {
			return v, err
		}
	}

	if !isAttachedTo(v, serverID) || v.Status == statusDetaching {
		v, err = s.awaitUsable(ctx, v, "attach")
		if err != nil {
			return v, err
		}
	}

	if isAttachedTo(v, serverID) {
		return v, s.confirmAttached(ctx, v, serverID)
	}
	return s.attach(ctx, v, serverID, shared)
}

// confirmAttached waits for Nova to list a volume that Cinder shows as attached.
func (s *Service) confirmAttached(ctx context.Context, v Volume, serverID string) error {
	hasVolume := func(listed []string) bool { return slices.Contains(listed, v.ID) }
	agreed, err := s.awaitServerVolumes(ctx, serverID, hasVolume)
	if err != nil {
		return err
	}
	if !agreed {
		return attachedOnlyInCinder(v, serverID)
	}

	s.unfinishedDetaches.CompareAndDelete(v.ID, serverID)
	return nil
}

// awaitServerVolumes gives Nova's list of a server's volumes time to agree with Cinder. A 404 for the server is
// returned unconfirmed.
func (s *Service) awaitServerVolumes(
	ctx context.Context, serverID string, agrees func(listed []string) bool,
) (agreed bool, err error) {
	listed, err := s.serverVolumes.Get(ctx, serverID)
	if err != nil {
		return false, err
	}
	if agrees(listed) {
		return true, nil
	}

	_, err = await(ctx, agreementWait, s.serverVolumes, serverID, agrees)
	if isKind(err, ErrUnfinished) {
		return false, nil
	}
	return err == nil, err
}

// attach sends the request to Nova and waits for its result.
func (s *Service) attach(ctx context.Context, v Volume, serverID string, shared bool) (Volume, error) {
	if err := checkFreeToAttach(v, serverID, shared); err != nil {
		return v, err
	}
	if err := s.checkDetachFinished(ctx, v); err != nil {
		return v, err
	}
	release, err := s.reserveSlot(ctx, v, serverID)
	if err != nil {
		return v, err
	}
	defer release()

	err = write(ctx, func(ctx context.Context) error { return s.cloud.AttachVolume(ctx, serverID, v) })
	if openstack.IsUncertain(err) || cloudSays(err, "already attached") {
		s.noteUncertainAttach(v.ID)
	}
	if err != nil {
		return v, explainRefusedAttach(err)
	}

	v, err = s.awaitAttached(ctx, v, serverID)
	if err != nil {
		s.noteUncertainAttach(v.ID)
		return v, err
	}
	s.log.Info("Attached a volume", "volume", v.ID, "server", serverID)
	return v, nil
}

// checkFreeToAttach fails if another server has, or may have, a volume that must not be shared.
func checkFreeToAttach(v Volume, serverID string, shared bool) error {
	mayShare := shared && v.Multiattach
	if len(v.Attachments) > 0 && !mayShare {
		others := strings.Join(v.Servers(), ", ")
		return faultf(ErrBlocked, "volume %s is attached to server %s and may not be shared", v.ID, others).
			WithFix("it must be detached there before server %s can have it", serverID)
	}
	if v.Multiattach && !shared && v.Status == statusInUse {
		return faultf(ErrBlocked,
			"volume %s is in use and may not be shared, though Cinder names no server that has it", v.ID).
			WithFix("if it stays so, %s", adminFix)
	}
	return nil
}

// noteUncertainAttach records that an attach may be under way which no read shows yet.
func (s *Service) noteUncertainAttach(id string) {
	s.uncertainAttaches.Store(id, time.Now().Add(uncertainWriteWait))
}

// awaitUncertainAttach gives an attach whose outcome is unknown time to show. Otherwise it could take effect after the
// caller's own write, and nothing would ever undo it.
func (s *Service) awaitUncertainAttach(ctx context.Context, v Volume, serverID string) (Volume, error) {
	value, _ := s.uncertainAttaches.Load(v.ID)
	until, _ := value.(time.Time)
	if time.Now().After(until) {
		s.uncertainAttaches.Delete(v.ID)
		return v, nil
	}
	if isAttachedTo(v, serverID) {
		return v, nil
	}
	return s.awaitVolume(ctx, v, func(v Volume) bool { return isAttachedTo(v, serverID) || time.Now().After(until) })
}

// explainRefusedAttach gives Nova's refusal its kind and its fix.
func explainRefusedAttach(err error) error {
	switch {
	case cloudSays(err, "maximum allowed number of disk devices", "no free disk device names"):
		return replaceFix(ErrExhausted, err, attachLimitFix)
	case cloudSays(err, "already attached"):
		return faultf(ErrBlocked, "%w; Cinder shows no such attachment", err).WithFix("if Nova keeps it, %s", novaFix)
	case cloudSays(err, "availability_zone"):
		return faultf(ErrBlocked, "%w; this cloud does not attach across zones", err).
			WithFix("run the pod in the volume's zone")
	case isRefusedForStatus(err):
		return concurrentOperation(err)
	case isKind(err, ErrInvalid):
		return errorf(ErrBlocked, "%w", err)
	}
	return err
}

// awaitAttached waits for Cinder to show the attachment, which is the last step of Nova's work. Nova reports a failure
// only by dropping the volume from the server's list, so that list is read whenever Cinder shows no work in progress.
func (s *Service) awaitAttached(ctx context.Context, v Volume, serverID string) (Volume, error) {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()

	var failure error
	v, failure = s.awaitEffect(ctx, v, func(v Volume) bool { return isAttachedTo(v, serverID) })

	firstRound := true
	interrupted := growingPauses().Until(ctx, true, true, func(ctx context.Context) (done bool, _ error) {
		if !firstRound {
			v, failure = s.awaitVolume(ctx, v, isSettled)
		}
		firstRound = false

		if isKind(failure, ErrUnfinished) && isSettled(v) {
			failure = errorf(ErrUnfinished, "%w", attachedOnlyInNova(v, serverID))
		}
		if failure != nil || isAttachedTo(v, serverID) {
			return true, nil
		}
		failure = s.checkNovaStillAttaching(ctx, v, serverID)
		return failure != nil, nil
	})
	if interrupted != nil {
		return v, errorf(ErrUnfinished, "%w", attachedOnlyInNova(v, serverID))
	}
	return v, failure
}

// growingPauses starts without a pause, and adds a second each time, up to five.
func growingPauses() wait.DelayFunc {
	var next time.Duration
	return func() time.Duration {
		pause := next
		next = min(next+time.Second, 5*time.Second)
		return pause
	}
}

// checkNovaStillAttaching fails with the likeliest cause if Nova has dropped the volume from the server's list.
func (s *Service) checkNovaStillAttaching(ctx context.Context, v Volume, serverID string) error {
	listed, err := s.serverVolumes.Get(ctx, serverID)
	if err != nil {
		return err
	}
	if slices.Contains(listed, v.ID) {
		return nil
	}

	if len(listed) >= nearlyFullServer {
		return faultf(ErrExhausted,
			"Nova gave up attaching volume %s to server %s, which has %d volumes and is probably full",
			v.ID, serverID, len(listed)).
			WithFix(attachLimitFix)
	}

	// Libvirt gives a PCI Express machine its slots when it starts, and by default hardly any to spare.
	return faultf(ErrFailed,
		"Nova gave up attaching volume %s to server %s, and tells only administrators why "+
			"(openstack server event list %[2]s); the server, whose count of volumes is %[3]d, "+
			"may have no free PCI slot, as a q35 or Arm machine often has only one or two",
		v.ID, serverID, len(listed)).
		WithFix("if so, ask the cloud's operator to raise Nova's [libvirt] num_pcie_ports, "+
			"or use an image with hw_disk_bus=scsi and hw_scsi_model=virtio-scsi; until then, %s", attachLimitFix)
}
