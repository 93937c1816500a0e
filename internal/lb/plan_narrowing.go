package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// This file plans what keeps clients out. Two rules hold:
//
//   - What closes or narrows is planned whatever else is wrong with the request, and depends on no other write.
//   - Nothing opens in the same round as what must restrict it. It opens once a read shows the restriction.

// closeFrom marks the steps from the given position on as ones that keep clients out.
func (p *planner) closeFrom(first int) {
	for i := first; i < len(p.Steps); i++ {
		p.Steps[i].closes = true
	}
}

// planWithdrawal takes the public address from a Service that has turned internal.
// It reports whether that is still to be done.
func (p *planner) planWithdrawal() (pending bool) {
	if !p.Internal || p.tree == nil || p.guest {
		return false
	}

	if p.attached() == nil {
		if p.Err != nil && p.showsOtherAddress() { // the status follows; without an error, planAll sees to that
			p.planAddress()
		}
		return false
	}

	othersNeedIt := len(p.mayNeedFloatingIP()) > 0
	// Until an adopted load balancer is claimed, its address may be all that finds it again.
	foundByAddress := !p.claimed && p.loadBalancer.ID != p.Spec.LoadBalancerID
	if othersNeedIt || foundByAddress && p.Err != nil {
		return false
	}

	first := len(p.Steps)
	p.planAddress()
	if p.Err != nil && !p.showsOtherAddress() {
		p.Status = nil // a malformed annotation could change its form
	}
	if !foundByAddress {
		p.closeFrom(first)
	}
	return len(p.Steps) > first
}

// planWithoutOpening is the plan for a Service that is faulty, or that waits for a restriction. It closes what is no
// longer wanted, and has the members follow Nodes and node ports. All else stays as it is.
func (p *planner) planWithoutOpening() {
	own := p.ownListeners()
	for _, l := range own {
		p.narrowListener(l, false)
	}

	managesGroup := p.settings.ManageSecurityGroups && len(p.groups) > 0
	if managesGroup {
		p.planRulesWithoutOpening()
	}

	if len(own) > 0 && !p.Selector.Broken {
		if managesGroup {
			p.planGroupPorts(&p.groups[0])
		}
		p.planMembersOnly()
	}

	p.removeListeners(p.isUnwanted)
	if managesGroup {
		p.planUnusedRules()
	}
}

func (p *planner) planMembersOnly() {
	for _, port := range p.Ports {
		l := p.ownListenerOf(port)
		if l == nil {
			continue
		}
		if pool := p.poolOf(*l); pool != nil && !p.isPending(l, pool) {
			p.followNodes(port, pool)
		}
	}
}

// isUnwanted reports whether no port of the Service is served by a listener.
func (p *planner) isUnwanted(l openstack.Listener) bool {
	if _, ok := p.portOf(l); ok || len(p.Ports) == 0 {
		return false
	}

	for _, transport := range []corev1.Protocol{corev1.ProtocolUDP, corev1.ProtocolSCTP} {
		port, ok := p.index().wanted[portKey{transport, l.Port}]
		if ok && p.holderOf(port) == nil && p.miscastListener(port) != nil {
			return false
		}
	}
	return true
}

func (p *planner) removeListeners(unwanted func(openstack.Listener) bool) {
	first := len(p.Steps)
	for _, l := range p.ownListeners() {
		if unwanted(l) {
			p.removeListener(l.ID, l, "no port of the Service needs it")
		}
	}
	p.closeFrom(first)
}

// admittedBy returns the clients of a listener. To Octavia, an empty list is everyone.
func (p *planner) admittedBy(l openstack.Listener) []netip.Prefix {
	if len(l.AllowedCIDRs) > 0 {
		return l.AllowedCIDRs
	}

	var all []netip.Prefix
	for _, v := range p.vips {
		all = append(all, everyone(v.family))
	}
	return all
}

// admitsTooMany reports whether a listener lets in clients that the source ranges keep out, and could be narrowed.
func (p *planner) admitsTooMany(l openstack.Listener) bool {
	if !p.features.allowedCIDRs() || !p.restricted() {
		return false
	}

	want, have := p.allowedCIDRs(), p.admittedBy(l)
	return len(want) > 0 && len(newRangeSet(want).within(have)) < len(have)
}

// nobody is an allow list that admits no client, which an empty one cannot say. It holds only the VIP itself.
func (p *planner) nobody() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(p.loadBalancer.Address, p.loadBalancer.Address.BitLen())}
}

// narrowListener shuts out the clients that are no longer wanted, in a request of its own, so that a refusal of
// another field cannot stop it. If mayWiden is set, the same request admits the new ones.
func (p *planner) narrowListener(l openstack.Listener, mayWiden bool) {
	if !p.admitsTooMany(l) || p.isUnwanted(l) || l.Status.Pending() {
		return
	}

	ranges := p.allowedCIDRs()
	if !mayWiden {
		ranges = intersection(p.admittedBy(l), ranges)
	}
	detail := "narrow the source ranges"
	if len(ranges) == 0 {
		ranges, detail = p.nobody(), "admit nobody until the new source ranges can be applied"
	}
	if sameRanges(ranges, l.AllowedCIDRs) {
		return
	}

	key := keyOfListener(l)
	p.add(Step{
		Verb: verbUpdate, Kind: kindListener, Name: fmt.Sprintf("%d/%s", key.number, key.transport), Detail: detail,
		chain: "source ranges of " + l.ID, closes: true,
		do: func(ctx context.Context, x *executor) error {
			return x.settled(ctx, x.cloud.UpdateListener(ctx, l.ID, openstack.ListenerChange{AllowedCIDRs: &ranges}))
		},
	})
}

// lacksTLS reports a listener that takes plain text on a port that is to terminate TLS.
func (p *planner) lacksTLS(l openstack.Listener) bool {
	port, ok := p.portOf(l)
	return ok && port.ListenerProtocol == spec.TerminatedHTTPS && l.Protocol != spec.TerminatedHTTPS
}

// mustCloseFirst holds a floating IP back until all that restricts the Service is seen to be in force.
// It must run after the security group is planned.
func (p *planner) mustCloseFirst() bool {
	if p.attached() != nil {
		return false
	}

	if p.filtersByRules() {
		incomplete := slices.ContainsFunc(p.Steps, func(step Step) bool { return step.chain == groupChain })
		if incomplete || len(p.staleRules(p.groups[0])) > 0 {
			return true
		}
	}

	return slices.ContainsFunc(p.ownListeners(), func(l openstack.Listener) bool {
		return p.isUnwanted(l) || p.admitsTooMany(l) || p.lacksTLS(l)
	})
}
