package lb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// newLeavePlan takes a Service off one load balancer, which goes too if nobody else needs it.
// exists tells whether another Service of this cluster, given by its key, still wants one.
func newLeavePlan(sit *situation, exists func(key string) bool) *Plan {
	p := &planner{situation: sit}
	p.LoadBalancerID = p.loadBalancer.ID
	if !p.joined && p.otherCluster == "" {
		return &p.Plan // the annotation alone gives no right to anything
	}
	if err := p.ownershipRefusal(); err != nil {
		p.Notices = location{refusal: err}.passedOver()
		return &p.Plan
	}

	p.planKeep(func(openstack.FloatingIP) bool { return true })
	handMade := p.handMadeListener()
	switch {
	case p.isLastUser(exists) && handMade == nil:
		p.planDelete()
	case p.loadBalancer.Status == openstack.ProvisioningError:
		p.notice(reasonLeftAlone, "Load balancer %s is shared and in ERROR, so this Service's listeners stay on it until its last Service goes", p.loadBalancer.ID)
	default:
		p.planLeave()
	}
	if handMade != nil && p.isLastUser(exists) {
		p.notice(reasonLeftAlone, "Load balancer %s stays with its address, because its listener %s on port %d was not made for a Service: "+
			"delete it yourself when that is no longer needed", p.loadBalancer.ID, handMade.ID, handMade.Port)
	}

	for i := range p.Steps {
		p.Steps[i].chain = "" // any failure must keep the tags, which find the rest again
	}
	if !p.deletesLoadBalancer() {
		p.protectProbes()
	}
	return &p.Plan
}

// handMadeListener returns a listener that someone has added to the load balancer, or nil.
func (p *planner) handMadeListener() *openstack.Listener {
	for _, l := range p.tree.Listeners {
		if isHandMade(l) && !p.ownsListener(p.Spec, l) {
			return &l
		}
	}
	return nil
}

func (p *planner) isLastUser(exists func(key string) bool) bool {
	claims := claimsOn(p.loadBalancer)
	// A Service that left while the load balancer was in ERROR could not take its tag and listeners along.
	departed := func(tag string) bool {
		names, _ := spec.ParseName(tag)
		return names.Cluster == p.cluster.Name && !exists(names.Key()) &&
			slices.ContainsFunc(claims, func(c claim) bool { return c.key == names.Key() && p.cluster.is(c.clusterID) }) &&
			!slices.ContainsFunc(claims, func(c claim) bool { return c.key == names.Key() && !p.cluster.is(c.clusterID) })
	}
	abandonable := func(tag string) bool {
		return p.isOwnTag(p.Spec, tag) || p.loadBalancer.Status == openstack.ProvisioningError && departed(tag)
	}
	inUse := func(tags []string) bool {
		return slices.ContainsFunc(serviceTags(tags), func(tag string) bool { return !abandonable(tag) })
	}
	if inUse(p.loadBalancer.Tags) || p.guest && !strings.HasPrefix(p.loadBalancer.Name, spec.NamePrefix) {
		return false
	}
	return !slices.ContainsFunc(p.tree.Listeners, func(l openstack.Listener) bool {
		return inUse(l.Tags) || p.guest && len(serviceTags(l.Tags)) == 0 && !p.ownsListener(p.Spec, l)
	})
}

func (p *planner) planDelete() {
	// The address goes first, while its place still proves whose it is; unless it is all that finds the load balancer.
	foundWithoutAddress := p.claimed || p.loadBalancer.ID == p.Spec.LoadBalancerID
	if f := p.attached(); f != nil && foundWithoutAddress {
		decision := p.decideRelease(*f)
		switch {
		case decision.release:
			p.release(*f, decision.reason)
		case p.Placement.PortID != "" && p.attachedByController(*f):
			p.detach(*f, decision.reason) // the user's port outlives the load balancer
		default:
			p.notice(reasonAddressKept, "The floating IP %s stays in the project: %s", f.Address, decision.reason)
		}
	}

	id := p.loadBalancer.ID
	step := Step{Verb: verbDelete, Kind: kindLoadBalancer, Name: id, do: func(ctx context.Context, x *executor) error {
		return x.deleted(ctx, x.cloud.DeleteLoadBalancerCascade(ctx, id))
	}}
	// In ERROR, Octavia refuses to delete the children one by one.
	if !p.settings.CascadeDelete && p.loadBalancer.Status != openstack.ProvisioningError {
		p.planChildRemoval()
		step.do = func(ctx context.Context, x *executor) error {
			return x.deleted(ctx, x.cloud.DeleteLoadBalancer(ctx, id))
		}
	}
	p.add(step)
}

func (p *planner) planChildRemoval() {
	for _, pool := range p.tree.Pools {
		if id := pool.MonitorID; id != "" {
			p.add(Step{Verb: verbDelete, Kind: kindMonitor, Name: id, do: func(ctx context.Context, x *executor) error {
				return x.settled(ctx, x.cloud.DeleteMonitor(ctx, id), id)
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

	// The last guest releases an address whose description names the first Service, unless that is marked as kept.
	if f := p.attached(); f != nil && !p.guest && !p.asksToKeep(*f) {
		if allocationOf(*f).key == p.Key() && !p.decideRelease(*f).release {
			p.markKept(*f)
		}
	}

	tags := p.cluster.withoutService(p.loadBalancer.Tags, p.standing, p.Spec)
	if len(tags) == 0 {
		tags = []string{""} // Octavia ignores an empty list
	}
	if !sameSet(tags, p.loadBalancer.Tags) && len(p.loadBalancer.Tags) > 0 {
		p.add(Step{Verb: verbUpdate, Kind: kindLoadBalancer, Name: p.loadBalancer.ID, Detail: "remove the ownership tags", do: func(ctx context.Context, x *executor) error {
			// Octavia may have denied a listener that exists. Without the tags, its port would stay open for good.
			for _, l := range p.ownListeners() {
				if slices.Contains(x.loadBalancer.Listeners, openstack.Ref{ID: l.ID}) {
					return fmt.Errorf("listener %s is still there after it was deleted: if this repeats, tell the cloud's operator", l.ID)
				}
			}
			return x.settled(ctx, x.cloud.UpdateLoadBalancer(ctx, x.loadBalancer.ID, openstack.LoadBalancerChange{Tags: &tags}))
		}})
	}
}

// newSweepPlan removes what a Service has besides load balancers.
func newSweepPlan(sit *situation) *Plan {
	p := &planner{situation: sit}
	// An address in use elsewhere may be that of the Service from which this one was copied.
	p.planKeep(func(f openstack.FloatingIP) bool { return f.PortID == "" || allocationOf(f).uid == p.UID })
	p.releaseSpares()
	p.removeGroups(p.groups)
	return &p.Plan
}
