package infra

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// maxLoadBalancerDeletions is how often a load balancer may be deleted and return to ERROR.
const maxLoadBalancerDeletions = 3

// childrenTime is how long a delete waits for pending children. One that is stuck must not keep its load balancer.
const childrenTime = time.Minute

// removeLoadBalancer takes a load balancer apart, child by child where the API has no cascade. vipPortID may be empty.
func (p *Provisioner) removeLoadBalancer(ctx context.Context, api openstack.LBaaS, id, vipPortID string) error {
	var (
		deletions   int
		firstDenial time.Time
		start       = time.Now()
	)
	return await(ctx, loadBalancerTime, "load balancer "+id+" to be deleted", func() (bool, error) {
		loadBalancer, err := api.LoadBalancer(ctx, id)
		switch {
		case err != nil:
			return false, err
		case loadBalancer == nil:
			return p.isLoadBalancerGone(ctx, api, id, vipPortID)
		case loadBalancer.Status.Pending():
			return false, nil
		case loadBalancer.Status == openstack.ProvisioningError && deletions >= maxLoadBalancerDeletions:
			return false, fmt.Errorf("load balancer %s returns to ERROR when it is deleted: ask the cloud's operator to delete it, and run this command again", id)
		}

		if time.Since(start) < childrenTime && hasPendingChild(ctx, api, *loadBalancer) {
			return false, nil
		}

		vipPortID = loadBalancer.PortID
		whole, err := p.removeLoadBalancerPart(ctx, api, *loadBalancer)
		switch {
		case err == nil && whole:
			deletions++
		case openstack.Is(err, openstack.Conflict):
			return false, nil
		case openstack.Is(err, openstack.NotFound): // a read that lags still shows what is deleted
			if firstDenial.IsZero() {
				firstDenial = time.Now()
			}
			if time.Since(firstDenial) <= inventory.MaxLag {
				return false, nil
			}
			return false, fmt.Errorf("%w; yet the cloud still shows it: %s", err, denialFix)
		}
		return false, err
	})
}

// hasPendingChild reports whether the ovn provider is still at work on a load balancer that it calls ACTIVE. The end
// of that work would hide a delete that is under way. If the children cannot be read, the delete goes ahead.
func hasPendingChild(ctx context.Context, api openstack.LBaaS, loadBalancer openstack.LoadBalancer) bool {
	if loadBalancer.Provider != providerOVN {
		return false
	}
	branches, _ := api.ListenerTrees(ctx, loadBalancer)
	return slices.ContainsFunc(branches, pending)
}

// isLoadBalancerGone fails for a load balancer that its service goes on denying while Neutron has its port.
func (p *Provisioner) isLoadBalancerGone(ctx context.Context, api openstack.LBaaS, id, vipPortID string) (bool, error) {
	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		return inventory.LoadBalancerAbsence(ctx, p.cloud, api, id, vipPortID)
	})
	if err == nil && verdict.Doubt != "" {
		err = fmt.Errorf("load balancer %s is unknown to its service, but %s: run this command again, "+
			"or delete that port if the cloud's operator says that the load balancer is gone", id, verdict.Doubt)
	}
	return verdict.Gone, err
}

// removeLoadBalancerPart deletes as much as one request can. whole reports whether that was the load balancer itself.
func (p *Provisioner) removeLoadBalancerPart(ctx context.Context, api openstack.LBaaS, loadBalancer openstack.LoadBalancer) (whole bool, err error) {
	if api.Octavia() {
		return true, p.cloud.DeleteLoadBalancerCascade(ctx, loadBalancer.ID)
	}

	branches, err := api.ListenerTrees(ctx, loadBalancer)
	if err != nil {
		return false, err
	}
	if len(branches) == 0 {
		return true, p.cloud.DeleteOrFail(ctx, api.AllLoadBalancers(), loadBalancer.ID)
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
