package infra

import (
	"context"
	"errors"
	"fmt"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// The delete*.go files delete one resource and prove that it is gone. Their callers decide whether it may go.

var (
	// errVanished marks a resource that its service no longer shows in any way, although cleat has not deleted it.
	errVanished = fault.
			Errorf("it was there a moment ago, and this run has not deleted it").
			WithFix("run this command again, which goes on if it is really gone")
	// errChanged marks a step whose resource is no longer as it was planned. Another plan may succeed.
	errChanged = errors.New("it has changed since the plan was made")
)

func isChanged(err error) bool { return errors.Is(err, errChanged) }

// ignoreVanished is for a resource that somebody else may rightly have deleted meanwhile.
func ignoreVanished(err error) error {
	if errors.Is(err, errVanished) {
		return nil
	}
	return err
}

// deleteStep returns the step that deletes the resource with a key, or a duplicate of it.
func (p *Provisioner) deleteStep(key, id string) step {
	kind := kindOf(key)
	return step{
		Change:   Change{Action: Delete, Kind: displayKind(key), Name: p.nameOf(key), ID: id},
		provides: key,
		waits:    kind == kindServer || kind == kindLoadBalancer || kind == kindRootVolume,
		fix:      "remove what still uses it, and run this command again",
		run:      func(ctx context.Context) error { return p.deleteAndForget(ctx, key, id) },
	}
}

// deleteAndForget returns when the resource is proved to be gone, and is out of the record.
// A server takes its root volume along.
func (p *Provisioner) deleteAndForget(ctx context.Context, key, id string) error {
	err := p.deleteFromCloud(ctx, key, id)
	if ignoreVanished(err) != nil {
		return err
	}

	if kindOf(key) == kindServer {
		if err := p.deleteIfRecorded(ctx, keyOf(kindRootVolume, machineOf(key))); err != nil {
			return err
		}
	}
	return p.forget(ctx, key, id)
}

func (p *Provisioner) deleteIfRecorded(ctx context.Context, key string) error {
	id := p.storedID(key)
	if id == "" {
		return nil
	}
	return p.deleteAndForget(ctx, key, id)
}

// deleteMachineResources deletes a machine's server, root volume and port.
func (p *Provisioner) deleteMachineResources(ctx context.Context, machine string) error {
	for _, kind := range []string{kindServer, kindRootVolume, kindPort} {
		if err := p.deleteIfRecorded(ctx, keyOf(kind, machine)); err != nil {
			return err
		}
	}
	return nil
}

func (p *Provisioner) deleteFromCloud(ctx context.Context, key, id string) error {
	layout := p.cluster.Record().Layout
	switch kind := kindOf(key); kind {
	case kindServer:
		return p.deleteServer(ctx, machineOf(key), id)
	case kindRootVolume:
		return p.deleteVolume(ctx, id)
	case kindLoadBalancer:
		return p.deleteLoadBalancer(ctx, p.lbaas(layout), id, layout.FrontPortID)
	case kindRouterInterface:
		disconnect := func() error { return p.cloud.RemoveRouterInterface(ctx, layout.RouterID, layout.SubnetID) }
		return p.deleteWith(ctx, openstack.AllPorts(), id, disconnect)
	default:
		return p.deleteByID(ctx, p.collection(kind, layout), id)
	}
}

// forget takes a resource that is gone out of the record. A duplicate settles one unanswered create.
func (p *Provisioner) forget(ctx context.Context, key, id string) error {
	return p.editResource(ctx, key, func(r *state.Resource) {
		if r.ID == id {
			r.ID, r.Rules = "", nil
		} else {
			r.Unanswered = max(r.Unanswered-1, 0)
		}
	})
}

func (p *Provisioner) deleteByID(ctx context.Context, kind openstack.Collection, id string) error {
	return p.deleteWith(ctx, kind, id, func() error { return p.cloud.DeleteOrFail(ctx, kind, id) })
}

// deleteWith sends a request that deletes a resource, and returns once reads agree that it is gone. A 404 to that
// request proves nothing, so the request is repeated while the resource shows.
func (p *Provisioner) deleteWith(ctx context.Context, kind openstack.Collection, id string, send func() error) error {
	var (
		requests int
		accepted bool
		sendErr  error
	)
	sendAndCount := func() error {
		requests++
		return send()
	}
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		if !accepted {
			sendErr = retryWrite(ctx, sendAndCount)
			accepted = sendErr == nil
		}
		if !accepted && !openstack.Is(sendErr, openstack.NotFound) {
			return inventory.Verdict{}, sendErr
		}

		gone, err := p.isGone(ctx, kind, id, accepted)
		if !gone {
			return inventory.Verdict{Doubt: "the cloud still shows " + id}, err
		}
		return inventory.Verdict{Gone: true}, nil
	})

	// After several requests, a 404 may be the work of an earlier one whose answer was lost.
	firstRequestFoundNothing := !accepted && requests == 1
	switch {
	case err != nil:
		return err
	case !verdict.Gone && accepted:
		return fault.
			Errorf("its deletion was accepted, but after %s %s", inventory.MaxLag, verdict.Doubt).
			WithFix(fixRunAgain)
	case !verdict.Gone:
		return fault.Errorf("%w; yet %s", sendErr, verdict.Doubt).WithFix(fixRunAgain)
	case firstRequestFoundNothing:
		return fmt.Errorf("%w; %w", sendErr, errVanished)
	}
	return nil
}

// isGone believes one 404 for a resource whose deletion was accepted. Any other 404 must be repeated, and the list
// must agree. Otherwise a resource that still exists would leave the record, and never be deleted.
func (p *Provisioner) isGone(ctx context.Context, kind openstack.Collection, id string, accepted bool) (bool, error) {
	lookup := inventory.ByID(p.cloud, kind, id)
	gone, err := retryRead(ctx, func(ctx context.Context) (bool, error) {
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

// releaseFloatingIP releases a floating IP only as it was when that was decided. It cannot be had back, and another
// port or another description means that somebody has taken it over or wants it kept.
func (p *Provisioner) releaseFloatingIP(ctx context.Context, planned openstack.FloatingIP) error {
	return p.deleteWith(ctx, openstack.AllFloatingIPs(), planned.ID, func() error {
		current, err := p.cloud.FloatingIP(ctx, planned.ID)
		if err != nil {
			return err
		}

		movedByUser := current.PortID != planned.PortID
		if movedByUser && current.PortID == "" { // Neutron itself detaches it when its port is deleted.
			movedByUser, err = p.cloud.Exists(ctx, openstack.AllPorts(), planned.PortID)
			if err != nil {
				return err
			}
		}
		descriptionChanged := current.Description != planned.Description
		if movedByUser || descriptionChanged {
			return errChanged
		}
		return p.cloud.ReleaseFloatingIP(ctx, current)
	})
}
