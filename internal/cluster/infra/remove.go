package infra

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// volumeTime is how long Cinder may take to free or to delete a volume.
const volumeTime = 10 * time.Minute

var (
	// errVanished marks a resource that its service denies in every way, although cleat has not deleted it.
	errVanished = errors.New("it was there a moment ago, and this run has not deleted it: " +
		"run this command again, which goes on if it is really gone")
	// errChanged marks a step whose resource is no longer as it was planned. Another plan may succeed.
	errChanged = errors.New("it has changed since the plan was made")
)

// removal is the step that deletes the resource with a key, or a twin of it.
func (p *Provisioner) removal(key, id string) step {
	kind, _ := kindOf(key)
	return step{
		Change: Change{Action: Delete, Kind: noun(kind), Name: p.nameOf(key), ID: id}, gives: key,
		waits: kind == kindServer || kind == kindLoadBalancer || kind == kindRootVolume,
		fix:   "remove what still uses it, and run this command again",
		run:   func(ctx context.Context) error { return p.remove(ctx, key, id) },
	}
}

// remove returns when the resource is proved to be gone, and has been struck from the record.
// A server takes its root volume along.
func (p *Provisioner) remove(ctx context.Context, key, id string) error {
	if err := allowVanished(p.removeFromCloud(ctx, key, id)); err != nil {
		return err
	}

	if kind, machine := kindOf(key); kind == kindServer {
		volumeKey := keyOf(kindRootVolume, machine)
		if volumeID := p.cluster.Record().Resources[volumeKey].ID; volumeID != "" {
			if err := p.remove(ctx, volumeKey, volumeID); err != nil {
				return err
			}
		}
	}
	return p.strike(ctx, key, id)
}

// removeMachine deletes a machine's server and port.
func (p *Provisioner) removeMachine(ctx context.Context, name string) error {
	for _, kind := range []string{kindServer, kindRootVolume, kindPort} {
		key := keyOf(kind, name)
		if id := p.cluster.Record().Resources[key].ID; id != "" {
			if err := p.remove(ctx, key, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Provisioner) removeFromCloud(ctx context.Context, key, id string) error {
	layout := p.cluster.Record().Layout
	switch kind, which := kindOf(key); kind {
	case kindServer:
		return p.removeServer(ctx, which, id)
	case kindRootVolume:
		return p.removeVolume(ctx, id)
	case kindLoadBalancer:
		return p.removeLoadBalancer(ctx, p.lbaas(layout), id, layout.FrontPortID)
	case kindInterface:
		disconnect := func() error { return p.cloud.RemoveRouterInterface(ctx, layout.RouterID, layout.SubnetID) }
		return p.deleteBy(ctx, openstack.AllPorts(), id, disconnect)
	default:
		return p.delete(ctx, p.collection(kind, layout), id)
	}
}

// strike takes a resource that is gone out of the record.
func (p *Provisioner) strike(ctx context.Context, key, id string) error {
	return p.edit(ctx, key, func(r *state.Resource) {
		if r.ID == id {
			r.ID, r.Rules = "", nil
		} else {
			r.Unanswered = max(r.Unanswered-1, 0) // a twin
		}
	})
}

// allowVanished is for a resource that somebody else may rightly have deleted meanwhile.
func allowVanished(err error) error {
	if errors.Is(err, errVanished) {
		return nil
	}
	return err
}

func (p *Provisioner) delete(ctx context.Context, kind openstack.Collection, id string) error {
	return p.deleteBy(ctx, kind, id, func() error { return p.cloud.DeleteOrFail(ctx, kind, id) })
}

// deleteBy sends a request that deletes a resource, and returns once reads agree that it is gone. A 404 to that
// request proves nothing, so it is repeated while the resource shows.
func (p *Provisioner) deleteBy(ctx context.Context, kind openstack.Collection, id string, send func() error) error {
	var (
		sent     int
		accepted bool
		answer   error
	)
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		if !accepted {
			answer = retry(ctx, contended, func() error { sent++; return send() })
			accepted = answer == nil
		}
		if !accepted && !openstack.Is(answer, openstack.NotFound) {
			return inventory.Verdict{}, answer
		}

		gone, err := p.isGone(ctx, kind, id, accepted)
		if !gone {
			return inventory.Verdict{Doubt: "the cloud still shows " + id}, err
		}
		return inventory.Verdict{Gone: true}, nil
	})

	deniedAtOnce := !accepted && sent == 1
	switch {
	case err != nil:
		return err
	case !verdict.Gone && accepted:
		return fmt.Errorf("its deletion was accepted, but after %s %s: %s", inventory.MaxLag, verdict.Doubt, denialFix)
	case !verdict.Gone:
		return fmt.Errorf("%w; yet %s: %s", answer, verdict.Doubt, denialFix)
	case deniedAtOnce:
		return fmt.Errorf("%w; %w", answer, errVanished)
	}
	return nil
}

const denialFix = "run this command again, and tell the cloud's operator if it stays so"

// isGone believes one denial of a resource whose deletion was accepted. Any other must be repeated, and the list
// must agree.
func (p *Provisioner) isGone(ctx context.Context, kind openstack.Collection, id string, accepted bool) (gone bool, err error) {
	lookup := inventory.ByID(p.cloud, kind, id)
	err = fetch(ctx, &gone, func(ctx context.Context) (bool, error) {
		if accepted {
			found, err := lookup(ctx)
			return !found, err
		}

		verdict, err := inventory.Absence(ctx, lookup, nil)
		if !verdict.Gone {
			return false, err
		}
		listed, err := p.cloud.Listed(ctx, kind, id)
		return !listed, err
	})
	return gone && err == nil, err
}

// readOne reads a resource by its ID. found is false only if its service denies it twice.
func readOne[T any](ctx context.Context, id string, read func(context.Context, string) (T, error)) (item T, found bool, err error) {
	lookup := func(ctx context.Context) (bool, error) {
		err := fetch(ctx, &item, func(ctx context.Context) (T, error) { return read(ctx, id) })
		if openstack.Is(err, openstack.NotFound) {
			return false, nil
		}
		return err == nil, err
	}
	verdict, err := inventory.Absence(ctx, lookup, nil)
	return item, err == nil && !verdict.Gone, err
}

// releaseAddress releases a floating IP only as it was when that was decided: a mark or another port may keep it.
func (p *Provisioner) releaseAddress(ctx context.Context, planned openstack.FloatingIP) error {
	return p.deleteBy(ctx, openstack.AllFloatingIPs(), planned.ID, func() error {
		now, err := p.cloud.FloatingIP(ctx, planned.ID)
		if err != nil {
			return err
		}

		moved := now.PortID != planned.PortID
		if moved && now.PortID == "" { // Neutron detaches it when its port is deleted
			moved, err = p.cloud.Exists(ctx, openstack.AllPorts(), planned.PortID)
			if err != nil {
				return err
			}
		}
		if moved || now.Description != planned.Description {
			return errChanged
		}
		return p.cloud.ReleaseFloatingIP(ctx, now)
	})
}

// removeVolume never detaches: it waits for the volume to be free.
func (p *Provisioner) removeVolume(ctx context.Context, id string) error {
	return await(ctx, volumeTime, "volume "+id+" to be detached and deleted", func() (bool, error) {
		volume, err := p.cloud.Volume(ctx, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
			return p.isVolumeGone(ctx, id, err)
		case err != nil:
			return false, err
		case volume.Status == "error_deleting":
			return false, fmt.Errorf("volume %s is in error_deleting: ask the cloud's operator to delete it, and run this command again", id)
		case volume.Status != "available" && volume.Status != "error":
			return false, nil
		}

		err = p.cloud.DeleteOrFail(ctx, openstack.AllVolumes(), id)
		if openstack.Is(err, openstack.Invalid) || openstack.Is(err, openstack.NotFound) {
			return false, p.excuseRefusal(ctx, volume, err)
		}
		return false, err
	})
}

// isVolumeGone fails for a volume that Cinder goes on both denying and listing.
func (p *Provisioner) isVolumeGone(ctx context.Context, id string, denial error) (bool, error) {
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
	return false, fmt.Errorf("%w; yet Cinder lists it: %s", denial, denialFix)
}

// excuseRefusal returns nil if Cinder refused to delete a volume only because the read was out of date: Nova, or
// an earlier request, was first.
func (p *Provisioner) excuseRefusal(ctx context.Context, seen openstack.Volume, refusal error) error {
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		now, err := p.cloud.Volume(ctx, seen.ID)
		if err == nil && now.Status == seen.Status {
			return inventory.Verdict{Doubt: "it is still " + now.Status}, nil
		}
		return inventory.Verdict{}, nil
	})
	if verdict.Doubt != "" {
		return refusal
	}
	return err
}
