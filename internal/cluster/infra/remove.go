package infra

import (
	"context"
	"fmt"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// volumeTime is how long Cinder may take to free or to delete a volume.
const volumeTime = 10 * time.Minute

// removal is the step that deletes the resource with a key, or a twin of it.
func (p *Provisioner) removal(key, id string) step {
	kind, _ := kindOf(key)
	return step{
		Change: Change{Action: Delete, Kind: noun(kind), Name: p.nameOf(key), ID: id}, gives: key,
		waits: kind == kindServer || kind == kindBalancer || kind == kindRootVolume,
		fix:   "remove what still uses it, and run this command again",
		run:   func(ctx context.Context) error { return p.remove(ctx, key, id) },
	}
}

// remove returns when the resource is gone, and has been struck from the record.
func (p *Provisioner) remove(ctx context.Context, key, id string) (err error) {
	layout := p.cluster.Record().Layout
	switch kind, which := kindOf(key); kind {
	case kindServer:
		err = p.removeServer(ctx, which, id)
	case kindRootVolume:
		err = p.removeVolume(ctx, id)
	case kindBalancer:
		err = p.removeBalancer(ctx, p.lbaas(layout), id)
	case kindInterface:
		err = retry(ctx, contended, func() error { return p.cloud.RemoveRouterInterface(ctx, layout.RouterID, layout.SubnetID) })
	default:
		err = p.delete(ctx, p.collection(kind, layout), id)
	}
	if err != nil {
		return err
	}
	return p.edit(ctx, key, func(r *state.Resource) {
		if r.ID == id {
			r.ID, r.Rules = "", nil
		} else {
			r.Unanswered = max(r.Unanswered-1, 0) // a twin
		}
	})
}

func (p *Provisioner) delete(ctx context.Context, kind openstack.Collection, id string) error {
	return retry(ctx, contended, func() error { return p.cloud.Delete(ctx, kind, id) })
}

func (p *Provisioner) removeServer(ctx context.Context, machine, id string) error {
	volumeKey := keyOf(kindRootVolume, machine)
	if err := p.noteRootVolume(ctx, machine, id); err != nil {
		return err
	}
	if err := p.delete(ctx, openstack.AllServers(), id); err != nil {
		return fmt.Errorf("%w; if it is locked, unlock it, and run this command again", err)
	}
	_, found, err := p.awaitServer(ctx, id, "be deleted", func(s openstack.Server, found bool) bool { return !found || s.Status == statusSoftDeleted })
	if err == nil && found { // such a server keeps its port and its volume
		if err = retry(ctx, contended, func() error { return p.cloud.ForceDeleteServer(ctx, id) }); err == nil {
			_, _, err = p.awaitServer(ctx, id, "be deleted", func(_ openstack.Server, found bool) bool { return !found })
		}
	}
	if err == nil { // Nova shows it as DELETED, and counts it, for a moment longer
		_ = await(ctx, lastPause, "", func() (bool, error) {
			exists, err := p.cloud.Exists(ctx, openstack.AllServers(), id)
			return !exists, err
		})
	}
	if volume := p.cluster.Record().Resources[volumeKey].ID; err == nil && volume != "" {
		return p.remove(ctx, volumeKey, volume)
	}
	return err
}

// noteRootVolume records the volume that Nova made for a server, since Nova leaves it behind after some failures.
func (p *Provisioner) noteRootVolume(ctx context.Context, machine, id string) error {
	if m := p.cluster.Record().Machine(machine); m == nil || m.Inputs.RootVolume.SizeGB == 0 {
		return nil
	}
	var disks openstack.ServerDisks
	err := fetch(ctx, &disks, func(ctx context.Context) (openstack.ServerDisks, error) { return p.cloud.ServerDisks(ctx, id) })
	if openstack.Is(err, openstack.NotFound) {
		return nil
	}
	for _, volume := range disks.Volumes {
		if volume.DeleteOnTermination { // the volume driver never sets this
			return p.edit(ctx, keyOf(kindRootVolume, machine), func(r *state.Resource) { r.ID = volume.ID })
		}
	}
	return err
}

// removeVolume never detaches: it waits for the volume to be free.
func (p *Provisioner) removeVolume(ctx context.Context, id string) error {
	return await(ctx, volumeTime, "volume "+id+" to be detached and deleted", func() (bool, error) {
		volume, err := p.cloud.Volume(ctx, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
			return true, nil
		case err != nil:
			return false, err
		case volume.Status == "error_deleting":
			return false, fmt.Errorf("volume %s is in error_deleting: ask the cloud's operator to delete it, and run this command again", id)
		case volume.Status != "available" && volume.Status != "error":
			return false, nil
		}
		if err = p.cloud.DeleteVolume(ctx, id); openstack.Is(err, openstack.Invalid) {
			if now, readErr := p.cloud.Volume(ctx, id); readErr != nil || now.Status != volume.Status {
				return false, nil // Nova was first
			}
		}
		return false, err
	})
}

// removeBalancer takes a load balancer apart, child by child where the API has no cascade.
func (p *Provisioner) removeBalancer(ctx context.Context, api openstack.LBaaS, id string) error {
	const maxFailures = 3
	failures, asked := 0, false
	return await(ctx, balancerTime, "load balancer "+id+" to be deleted", func() (bool, error) {
		balancer, err := api.Balancer(ctx, id)
		if err != nil || balancer == nil || balancer.Status.Pending() {
			return balancer == nil, err
		}
		if asked && balancer.Status == openstack.ProvisioningError {
			if failures++; failures == maxFailures {
				return false, fmt.Errorf("load balancer %s returns to ERROR when it is deleted: ask the cloud's operator to delete it, and run this command again", id)
			}
		}
		if api.Octavia() {
			asked, err = true, p.cloud.DeleteBalancerCascade(ctx, id)
		} else {
			asked, err = p.removeLeaf(ctx, api, *balancer)
		}
		if openstack.Is(err, openstack.Conflict) {
			err = nil
		}
		return false, err
	})
}

// removeLeaf deletes one thing that has no children. last reports whether that was the load balancer itself.
func (p *Provisioner) removeLeaf(ctx context.Context, api openstack.LBaaS, balancer openstack.Balancer) (last bool, err error) {
	branches, err := api.Branches(ctx, balancer)
	if err != nil || len(branches) == 0 {
		if err == nil {
			err = p.cloud.Delete(ctx, api.AllBalancers(), balancer.ID)
		}
		return true, err
	}
	switch branch := branches[0]; {
	case branch.Pool.MonitorID != "":
		return false, p.cloud.Delete(ctx, api.AllMonitors(), branch.Pool.MonitorID)
	case len(branch.Members) > 0:
		return false, p.cloud.Delete(ctx, api.AllMembers(branch.Pool.ID), branch.Members[0].ID)
	case branch.Pool.ID != "":
		return false, p.cloud.Delete(ctx, api.AllPools(), branch.Pool.ID)
	default:
		return false, p.cloud.Delete(ctx, api.AllListeners(), branch.Listener.ID)
	}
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
