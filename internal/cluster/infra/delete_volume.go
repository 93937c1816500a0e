package infra

import (
	"context"
	"time"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// volumeTimeout is how long Cinder may take to free or to delete a volume or a snapshot.
const volumeTimeout = 10 * time.Minute

// isDeletableStatus reports whether a volume or a snapshot is at rest. In any other status it is in use, or changing.
func isDeletableStatus(status string) bool { return status == "available" || status == "error" }

// deleteVolume never detaches, which could take a disk from a server that writes to it. It waits until that is free.
func (p *Provisioner) deleteVolume(ctx context.Context, id string) error {
	return poll(ctx, volumeTimeout, "volume "+id+" to be detached and deleted", func() (bool, error) {
		volume, err := p.cloud.Volume(ctx, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
			return p.isVolumeGone(ctx, id, err)
		case err != nil:
			return false, err
		case volume.Status == "error_deleting":
			return false, fault.
				Errorf("volume %s is in error_deleting", id).
				WithFix("ask the cloud's operator to delete it, and run this command again")
		case !isDeletableStatus(volume.Status):
			return false, nil
		}

		err = p.cloud.DeleteOrFail(ctx, openstack.AllVolumes(), id)
		if openstack.Is(err, openstack.Invalid) || openstack.Is(err, openstack.NotFound) {
			return false, p.ignoreIfReadWasStale(ctx, volume, err)
		}
		return false, err
	})
}

// isVolumeGone fails for a volume that Cinder goes on listing while it answers 404 for it.
func (p *Provisioner) isVolumeGone(ctx context.Context, id string, notFound error) (bool, error) {
	gone, err := p.isGone(ctx, openstack.AllVolumes(), id, false)
	if gone || err != nil {
		return gone, err
	}

	_, found, err := readOne(ctx, id, p.cloud.Volume)
	if found || err != nil {
		return false, err
	}
	gone, err = p.isGone(ctx, openstack.AllVolumes(), id, false)
	if gone || err != nil {
		return gone, err
	}
	return false, fault.Errorf("%w; yet Cinder lists it", notFound).WithFix(fixRunAgain)
}

// ignoreIfReadWasStale returns Cinder's refusal to delete a volume, unless the volume's status soon changes. Then Nova,
// or an earlier request, had begun to delete it already.
func (p *Provisioner) ignoreIfReadWasStale(ctx context.Context, seen openstack.Volume, refusal error) error {
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		current, err := p.cloud.Volume(ctx, seen.ID)
		if err == nil && current.Status == seen.Status {
			return inventory.Verdict{Doubt: "it is still " + current.Status}, nil
		}
		return inventory.Verdict{}, nil
	})
	if verdict.Doubt != "" {
		return refusal
	}
	return err
}

// deleteSnapshot needs no proof of absence: Cinder refuses to delete the volume while the snapshot exists.
func (p *Provisioner) deleteSnapshot(ctx context.Context, id string) error {
	accepted, start := false, time.Now()
	return poll(ctx, volumeTimeout, "snapshot "+id+" to be deleted", func() (bool, error) {
		snapshot, err := p.cloud.Snapshot(ctx, openstack.KindSnapshot, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
			return true, nil
		case err != nil:
			return false, err
		case !isDeletableStatus(snapshot.Status):
			return false, nil
		}

		err = p.cloud.DeleteSnapshot(ctx, openstack.KindSnapshot, id)
		isBeingDeleted := accepted && openstack.Is(err, openstack.Invalid)
		readWasStale := isBeingDeleted || openstack.Is(err, openstack.NotFound)
		if readWasStale && time.Since(start) <= inventory.MaxLag {
			return false, nil
		}
		accepted = err == nil
		return false, err
	})
}
