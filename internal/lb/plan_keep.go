package lb

import (
	"context"
	"slices"

	"cleat/internal/openstack"
)

// planService is the plan of a Service that wants a load balancer. A wish to keep an address is recorded first, and
// also while the Service is faulty.
func planService(sit *situation) *Plan {
	if err := sit.ownershipRefusal(); err != nil {
		return &Plan{LoadBalancerID: sit.loadBalancer.ID, Err: err}
	}

	keeper := &planner{situation: sit}
	keeper.planKeep(func(openstack.FloatingIP) bool { return true })

	plan := newPlan(sit)
	plan.Steps = slices.Concat(keeper.Steps, plan.Steps)
	return plan
}

// planKeep marks those of the chosen addresses that the Service asks to keep.
func (p *planner) planKeep(chosen func(openstack.FloatingIP) bool) {
	if !p.Floating.Keep && !p.RequestedIP.IsValid() {
		return
	}
	for _, f := range p.floating {
		if p.asksToKeep(f) && chosen(f) {
			p.markKept(f)
		}
	}
}

func (s *situation) asksToKeep(f openstack.FloatingIP) bool {
	if f.Address == s.RequestedIP {
		return true
	}
	if !s.Floating.Keep {
		return false
	}
	onLoadBalancer := f.PortID != "" && f.PortID == s.loadBalancer.FloatingPortID()
	return onLoadBalancer || allocationOf(f).uid == s.UID
}

// markKept leaves the description of a user's own address as it is, since nothing would release that.
func (p *planner) markKept(f openstack.FloatingIP) {
	a := allocationOf(f)
	if a.kept || !a.byController() {
		return
	}
	description := p.cluster.keptDescription(a, p.Names)
	p.add(Step{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: "mark as kept", chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.markKept(ctx, f, description)
	}})
}

// decideRelease applies releaseRules to an address that the Service no longer needs.
func (s *situation) decideRelease(f openstack.FloatingIP) releaseRule {
	user := addressUser{loadBalancer: s.loadBalancer, ownerKey: s.Key(), guest: s.guest, hasUID: func(uid string) bool { return uid == s.UID }}
	if s.guest {
		user.ownerKey, _ = ownerKeyOf(s.loadBalancer)
	}

	facts := s.cluster.addressFacts(f, user, s.services())
	// The Service itself may be gone from the API server by now.
	facts.requested = facts.requested || f.Address == s.RequestedIP
	facts.keepAsked = facts.keepAsked || s.Floating.Keep
	return decideRelease(facts)
}
