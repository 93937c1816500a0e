package lb

import (
	"context"
	"slices"
	"strings"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// newLeavePlan takes a Service off one load balancer, which goes too if nobody else needs it.
// exists tells whether another Service of this cluster, given by its key, still wants one.
func newLeavePlan(sit *situation, exists func(key string) bool) *Plan {
	p := &planner{situation: sit}
	p.BalancerID = p.balancer.ID
	switch {
	case !p.joined: // the annotation alone gives no right to anything
	case p.servesOthers():
		p.notice(reasonLeftAlone, "Load balancer %s stays, for none of its members is a Node of this cluster", p.balancer.ID)
	case p.isLastUser(exists):
		p.planDelete()
	case p.balancer.Status == openstack.ProvisioningError:
		p.notice(reasonLeftAlone, "Load balancer %s is shared and in ERROR, so this Service's listeners stay on it until its last Service goes", p.balancer.ID)
	default:
		p.planLeave()
	}
	for i := range p.Steps {
		p.Steps[i].chain = "" // any failure must keep the tags, which find the rest again
	}
	return &p.Plan
}

func (p *planner) isLastUser(exists func(key string) bool) bool {
	claims := claimsOn(p.balancer)
	// A Service that left while the load balancer was in ERROR could not take its tag and listeners along.
	departed := func(tag string) bool {
		names, _ := spec.ParseName(tag)
		return names.Cluster == p.cluster.Name && !exists(names.Key()) &&
			slices.ContainsFunc(claims, func(c claim) bool { return c.key == names.Key() && p.cluster.is(c.clusterID) }) &&
			!slices.ContainsFunc(claims, func(c claim) bool { return c.key == names.Key() && !p.cluster.is(c.clusterID) })
	}
	abandonable := func(tag string) bool {
		return p.isOwnTag(p.Spec, tag) || p.balancer.Status == openstack.ProvisioningError && departed(tag)
	}
	inUse := func(tags []string) bool {
		return slices.ContainsFunc(serviceTags(tags), func(tag string) bool { return !abandonable(tag) })
	}
	if inUse(p.balancer.Tags) || p.guest && !strings.HasPrefix(p.balancer.Name, spec.NamePrefix) {
		return false
	}
	return !slices.ContainsFunc(p.tree.Listeners, func(l openstack.Listener) bool {
		return inUse(l.Tags) || p.guest && len(serviceTags(l.Tags)) == 0 && !p.ownsListener(p.Spec, l)
	})
}

func (p *planner) planDelete() {
	// The address goes first, while its place still proves whose it is; unless it is all that finds the load balancer.
	if f := p.attached(); f != nil && (p.claimed || p.balancer.ID == p.Spec.BalancerID) {
		switch {
		case f.Address != p.RequestedIP && p.inheritsAddress(*f), p.mayRelease(*f, true):
			p.release(*f)
		case p.Placement.PortID != "" && (f.Address == p.RequestedIP || p.cluster.allocatedFor(*f, p.Spec, true)):
			p.detach(*f) // the user's port outlives the load balancer
		}
	}
	id := p.balancer.ID
	step := Step{Verb: verbDelete, Kind: kindBalancer, Name: id, do: func(ctx context.Context, x *executor) error {
		return x.deleted(ctx, x.cloud.DeleteBalancerCascade(ctx, id))
	}}
	// In ERROR, Octavia refuses to delete the children one by one.
	if !p.settings.CascadeDelete && p.balancer.Status != openstack.ProvisioningError {
		p.planChildRemoval()
		step.do = func(ctx context.Context, x *executor) error { return x.deleted(ctx, x.cloud.DeleteBalancer(ctx, id)) }
	}
	p.add(step)
}

// inheritsAddress reports whether the last guest may release the address that was allocated for the first Service.
func (p *planner) inheritsAddress(f openstack.FloatingIP) bool {
	first, ok := spec.ParseName(p.balancer.Name)
	return p.guest && !p.Floating.Keep && ok && allocationOf(f).key == first.Key()
}

func (p *planner) planChildRemoval() {
	for _, pool := range p.tree.Pools {
		if id := pool.MonitorID; id != "" {
			p.add(Step{Verb: verbDelete, Kind: kindMonitor, Name: id, do: func(ctx context.Context, x *executor) error {
				return x.settled(ctx, x.cloud.DeleteMonitor(ctx, id))
			}})
		}
		p.removePool("", pool.Name, pool.ID)
	}
	for _, l := range p.tree.Listeners {
		l.PoolID = ""
		p.removeListener("", l, "")
	}
}

func (p *planner) planLeave() {
	for _, l := range p.ownListeners() {
		p.removeListener("", l, "the Service leaves")
	}
	p.planSparePools()
	// The last guest releases an address whose description names the first Service; one to keep must lose that.
	if f := p.attached(); f != nil && !p.guest && allocationOf(*f).key == p.Key() && !p.mayRelease(*f, true) {
		p.add(Step{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: "mark as kept", do: func(ctx context.Context, x *executor) error {
			return x.cloud.DescribeFloatingIP(ctx, *f, "Kept from Kubernetes Service "+p.Key())
		}})
	}
	tags := p.cluster.withoutService(p.balancer.Tags, p.standing, p.Spec)
	if len(tags) == 0 {
		tags = []string{""} // Octavia ignores an empty list
	}
	if !sameSet(tags, p.balancer.Tags) && len(p.balancer.Tags) > 0 {
		p.add(Step{Verb: verbUpdate, Kind: kindBalancer, Name: p.balancer.ID, Detail: "remove the ownership tags", do: func(ctx context.Context, x *executor) error {
			return x.settled(ctx, x.cloud.UpdateBalancer(ctx, x.balancer.ID, openstack.BalancerChange{Tags: &tags}))
		}})
	}
}

// newSweepPlan removes what a Service has besides load balancers.
func newSweepPlan(sit *situation) *Plan {
	p := &planner{situation: sit}
	p.releaseSpares(nil)
	p.removeGroups(p.groups)
	return &p.Plan
}
