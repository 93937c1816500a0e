package infra

import (
	"context"
	"slices"
	"time"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	// maxLoadBalancerDeletes is how often a load balancer may be deleted and return to ERROR.
	maxLoadBalancerDeletes = 3
	// pendingChildTimeout is how long a delete waits for pending children. One that is stuck must not keep its load
	// balancer for ever.
	pendingChildTimeout = time.Minute
)

// deleteLoadBalancer takes a load balancer apart, child by child where the API has no cascade. vipPortID may be empty.
func (p *Provisioner) deleteLoadBalancer(ctx context.Context, api openstack.LBaaS, id, vipPortID string) error {
	d := &loadBalancerDeleter{provisioner: p, api: api, id: id, vipPortID: vipPortID, start: time.Now()}
	return poll(ctx, loadBalancerTimeout, "load balancer "+id+" to be deleted", func() (bool, error) {
		return d.advance(ctx)
	})
}

// loadBalancerDeleter holds how far the deletion of one load balancer has come.
type loadBalancerDeleter struct {
	provisioner   *Provisioner
	api           openstack.LBaaS
	id, vipPortID string

	start           time.Time
	acceptedDeletes int
	// firstNotFound is when a delete first got a 404 for what a read had shown.
	firstNotFound time.Time
}

// advance reads the load balancer, and sends the next delete if it can take one.
func (d *loadBalancerDeleter) advance(ctx context.Context) (gone bool, err error) {
	loadBalancer, err := d.api.LoadBalancer(ctx, d.id)
	switch {
	case err != nil:
		return false, err
	case loadBalancer == nil:
		return d.provisioner.isLoadBalancerGone(ctx, d.api, d.id, d.vipPortID)
	case loadBalancer.Status.Pending():
		return false, nil
	case loadBalancer.Status == openstack.ProvisioningError && d.acceptedDeletes >= maxLoadBalancerDeletes:
		return false, fault.
			Errorf("load balancer %s returns to ERROR when it is deleted", d.id).
			WithFix("ask the cloud's operator to delete it, and run this command again")
	}

	// The ovn provider may still be at work on a child of a load balancer that it calls ACTIVE. The end of that work
	// would hide a delete that is under way. If the children cannot be read, the delete goes ahead.
	if loadBalancer.Provider == providerOVN && time.Since(d.start) < pendingChildTimeout {
		trees, _ := d.api.ListenerTrees(ctx, *loadBalancer)
		if slices.ContainsFunc(trees, hasPendingPart) {
			return false, nil
		}
	}

	d.vipPortID = loadBalancer.PortID
	whole, err := d.deleteNextPart(ctx, *loadBalancer)
	if err == nil && whole {
		d.acceptedDeletes++
	}
	return false, d.ignoreIfTemporary(err)
}

// ignoreIfTemporary lets the poll go on after a conflict, and after a 404 for as long as the read may have been stale.
func (d *loadBalancerDeleter) ignoreIfTemporary(err error) error {
	if openstack.Is(err, openstack.Conflict) {
		return nil
	}
	if !openstack.Is(err, openstack.NotFound) {
		return err
	}

	if d.firstNotFound.IsZero() {
		d.firstNotFound = time.Now()
	}
	if time.Since(d.firstNotFound) <= inventory.MaxLag {
		return nil
	}
	return fault.Errorf("%w; yet the cloud still shows it", err).WithFix(fixRunAgain)
}

// deleteNextPart deletes as much as one request can. whole reports whether that was the load balancer itself.
func (d *loadBalancerDeleter) deleteNextPart(
	ctx context.Context, loadBalancer openstack.LoadBalancer,
) (whole bool, err error) {
	cloud, api := d.provisioner.cloud, d.api
	if api.Octavia() {
		return true, cloud.DeleteLoadBalancerCascade(ctx, loadBalancer.ID)
	}

	trees, err := api.ListenerTrees(ctx, loadBalancer)
	if err != nil {
		return false, err
	}
	if len(trees) == 0 {
		return true, cloud.DeleteOrFail(ctx, api.AllLoadBalancers(), loadBalancer.ID)
	}
	switch tree := trees[0]; {
	case tree.Pool.MonitorID != "":
		return false, cloud.Delete(ctx, api.AllMonitors(), tree.Pool.MonitorID)
	case len(tree.Members) > 0:
		return false, cloud.Delete(ctx, api.AllMembers(tree.Pool.ID), tree.Members[0].ID)
	case tree.Pool.ID != "":
		return false, cloud.Delete(ctx, api.AllPools(), tree.Pool.ID)
	default:
		return false, cloud.Delete(ctx, api.AllListeners(), tree.Listener.ID)
	}
}

// isLoadBalancerGone fails for a load balancer for which its service goes on answering 404 while Neutron has its port.
func (p *Provisioner) isLoadBalancerGone(ctx context.Context, api openstack.LBaaS, id, vipPortID string) (bool, error) {
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		return inventory.LoadBalancerAbsence(ctx, p.cloud, api, id, vipPortID)
	})
	if err == nil && verdict.Doubt != "" {
		err = fault.
			Errorf("load balancer %s is unknown to its service, but %s", id, verdict.Doubt).
			WithFix("run this command again, or delete that port if the cloud's operator says that the load balancer is gone")
	}
	return verdict.Gone, err
}
