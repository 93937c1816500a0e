package lb

import (
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// This file plans what becomes of a floating IP that is no longer needed, and records the wish to keep one.
// A guest is an owner that shares a load balancer which was made for another.

func (p *addressPlanner) decideRelease(f openstack.FloatingIP) owner.Decision {
	return p.snap.relation.DecideRelease(f, p.snap.directory)
}

// releaseOrDetach takes the floating IP off the load balancer of an internal owner, unless a person has put it there.
func (p *addressPlanner) releaseOrDetach(f openstack.FloatingIP) {
	decision := p.decideRelease(f)
	switch {
	case decision.Release:
		p.plan.add(addressSequence, releaseFloatingIP{floatingIP: f, decision: decision})
	case p.wasAttachedByController(f):
		p.plan.add(addressSequence, detachFloatingIP{floatingIP: f, decision: decision})
	default:
		p.plan.notice(reasonStillPublic, "The %s is internal, but can be reached at the floating IP %s, which someone "+
			`else has put on port %s. It stays there; to close it, run "openstack floating ip unset --port %[2]s"`,
			p.snap.kind(), f.Address, f.PortID)
	}
}

// releaseBeforeDeletion deals with the floating IP of a load balancer that is about to be deleted. That must happen
// first, while the address's place on it still proves whose it is.
func (p *addressPlanner) releaseBeforeDeletion() {
	snap := p.snap
	f := snap.attachedFloatingIP()
	// After a crash in between, the load balancer must still be found without its address.
	foundWithoutAddress := snap.relation.Claimed || snap.isNamedByOwner()
	if f == nil || !foundWithoutAddress {
		return
	}

	decision := p.decideRelease(*f)
	portOutlivesLoadBalancer := snap.want.Placement.PortID != ""
	switch {
	case decision.Release:
		p.plan.add(addressSequence, releaseFloatingIP{floatingIP: *f, decision: decision})
	case portOutlivesLoadBalancer && p.wasAttachedByController(*f):
		p.plan.add(addressSequence, detachFloatingIP{floatingIP: *f, decision: decision})
	default:
		p.plan.notice(reasonAddressKept, "The floating IP %s stays in the project: %s", f.Address, decision.Reason)
	}
}

// releaseSpares deals with the detached addresses that were allocated for the owner.
func (p *addressPlanner) releaseSpares() {
	for _, f := range p.snap.floating {
		isSpare := f.PortID == "" && p.snap.identity.WasAllocated(f, false)
		if !isSpare {
			continue
		}
		if decision := p.decideRelease(f); decision.Release {
			p.plan.add(addressSequence, releaseFloatingIP{floatingIP: f, decision: decision})
		}
	}
}

// wasAttachedByController reports whether an address is on the load balancer because the owner asked for one.
// What is on a port that the user has supplied is the user's, even if the owner shows it.
func (p *addressPlanner) wasAttachedByController(f openstack.FloatingIP) bool {
	want := p.snap.want
	if f.Address == want.Address.Requested || p.snap.identity.WasAllocated(f, true) {
		return true
	}
	return want.Placement.PortID == "" && want.Record.Shows(f.Address)
}

// mayKeepAddress reports whether a model asks to keep any address at all.
func mayKeepAddress(want *model.LoadBalancer) bool {
	return want.Address.Floating.Keep || want.Address.Requested.IsValid()
}

// asksToKeep reports whether the owner names an address, or asks to keep its own and this is one.
func (p *addressPlanner) asksToKeep(f openstack.FloatingIP) bool {
	want := p.snap.want.Address
	if f.Address == want.Requested {
		return true
	}
	if !want.Floating.Keep {
		return false
	}
	return p.snap.loadBalancer.Carries(f) || p.snap.identity.HasUID(f)
}

// markAllKept marks all addresses that the owner asks to keep. The mark outlives the owner, and any later edit of it.
func (p *addressPlanner) markAllKept() {
	p.markKeptWhere(func(openstack.FloatingIP) bool { return true })
}

func (p *addressPlanner) markKeptWhere(test func(openstack.FloatingIP) bool) {
	if !mayKeepAddress(p.snap.want) {
		return
	}
	for _, f := range p.snap.floating {
		if p.asksToKeep(f) && test(f) {
			p.markKept(f)
		}
	}
}

// markBeforeLeavingToGuests protects an address that would be kept if its load balancer were deleted now. The last
// guest would release it, since its description names the owner that the load balancer was made for.
func (p *addressPlanner) markBeforeLeavingToGuests() {
	snap := p.snap
	f := snap.attachedFloatingIP()
	if f == nil || snap.relation.Role.Guest || p.asksToKeep(*f) {
		return
	}

	namesOwner := owner.AllocationOf(*f).Key == snap.want.Owner.Key()
	if namesOwner && !p.decideRelease(*f).Release {
		p.markKept(*f)
	}
}

// markKept leaves the description of a user's own address as it is, since nothing would release that.
func (p *addressPlanner) markKept(f openstack.FloatingIP) {
	allocation := owner.AllocationOf(f)
	if allocation.Kept || !allocation.ByController() {
		return
	}
	p.plan.add(addressSequence, markFloatingIPKept{floatingIP: f, description: p.snap.identity.KeptDescription(f)})
}
