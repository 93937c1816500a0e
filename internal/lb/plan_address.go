package lb

import (
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// addressPlanner plans the floating IP, and the status that shows it. Whether an address that is no longer needed is
// released, it leaves to owner/release.go.
type addressPlanner struct {
	snap  *snapshot
	plan  *Plan
	holds *holds
}

// converge plans the floating IP, and sets the status once that needs no further operation.
func (p *addressPlanner) converge() {
	snap := p.snap
	start := p.plan.position()
	attached := snap.attachedFloatingIP()

	switch {
	case !snap.wantsFloatingIP():
		p.doWithout(attached)
	case snap.relation.Role.Guest:
		if requested := snap.requestedFloatingIP(); requested.IsValid() && requested != attached.Address {
			p.noteUnusedRequest(attached.Address)
		}
	case attached == nil:
		if err := p.provide(); err != nil {
			p.plan.fail(err)
			return
		}
	default:
		p.followRequest(*attached)
	}
	if p.plan.grewSince(start) || !snap.exists() {
		return
	}

	p.plan.Status = statusOf(snap)
	hasWhatItWants := attached != nil || !snap.wantsFloatingIP()
	if p.plan.Status != nil && hasWhatItWants {
		p.releaseSpares()
	}
}

// doWithout is for an owner that is internal, or has only an IPv6 address. attached may be nil.
func (p *addressPlanner) doWithout(attached *openstack.FloatingIP) {
	snap := p.snap
	want := snap.want.Address
	switch {
	case !want.Internal:
		p.plan.notice(reasonFloatingSkipped, "The load balancer's address is IPv6, which has no floating IPs")
	case attached != nil:
		held := p.holdWithdrawal(*attached)
		if !held {
			p.releaseOrDetach(*attached)
		}
	}

	if snap.relation.Role.Guest && want.Requested.IsValid() && !snap.vips.has(want.Requested) {
		p.noteUnusedRequest(snap.loadBalancer.Address)
	}
}

// holdWithdrawal reports whether a floating IP stays because the owner was internal, and had it, at the takeover.
// octavia-ingress-controller never takes an address away, so clients may have gone on using it.
func (p *addressPlanner) holdWithdrawal(attached openstack.FloatingIP) bool {
	if !p.snap.wanted.inherited {
		return false
	}
	change := fmt.Sprintf("take the public address %s from this internal %s", attached.Address, p.snap.kind())
	return p.holds.hold("internal", attached.ID, change)
}

func (p *addressPlanner) noteUnusedRequest(shared netip.Addr) {
	want := p.snap.want
	p.plan.notice(reasonSettingIgnored, "%s %s is not used: the shared load balancer has %s",
		want.SettingNames.RequestedAddress, want.Address.Requested, shared)
}

// withdraw takes the public address from an owner that has turned internal, even while its request is faulty.
// It reports whether that is still to be done.
func (p *addressPlanner) withdraw() (stillPublic bool) {
	snap := p.snap
	if !snap.want.Address.Internal || !snap.exists() || snap.relation.Role.Guest {
		return false
	}
	isFaulty := p.plan.Err != nil

	if snap.attachedFloatingIP() == nil {
		if isFaulty && snap.showsOtherAddress() { // the status must follow, and no whole plan will see to that
			p.converge()
		}
		return false
	}

	othersNeedIt := len(snap.sharers().mayNeedFloatingIP()) > 0
	// Until an adopted load balancer is claimed, its floating IP may be all that finds it again. The address may then
	// go only after the claim, which is not written while the request is faulty.
	needsClaimFirst := !snap.relation.Claimed && !snap.isNamedByOwner()
	cannotClaim := needsClaimFirst && isFaulty
	if othersNeedIt || cannotClaim {
		return false
	}

	start := p.plan.position()
	p.converge()
	if isFaulty && !snap.showsOtherAddress() {
		p.plan.Status = nil // it is right already, and a malformed annotation could change its form
	}
	if !needsClaimFirst {
		p.plan.markClosingSince(start)
	}
	return p.plan.grewSince(start)
}

// provide attaches an address that the project has, or else allocates one. It fails rather than make the owner public
// only because a setting has lost its value, or internal only because Neutron lists no external network.
func (p *addressPlanner) provide() error {
	snap := p.snap
	internalSetting := snap.want.SettingNames.Internal
	servedHere := snap.exists() && snap.want.Record.HasStatus && snap.isNamedByOwner()
	shown := shownFloatingIP(snap.want, snap.loadBalancer)
	wasInternal := servedHere && !shown.IsValid()
	wasPublic := servedHere && shown.IsValid()

	if wasInternal && snap.want.Address.InternalIsBlank {
		return fault.Errorf("the annotation %s has no value, so the %s keeps its private address",
			internalSetting, snap.kind()).
			WithFix(`set it to "true", or to "false" to publish it`)
	}
	if f := reusableFloatingIP(snap); f != nil {
		p.plan.add(addressSequence, attachFloatingIP{floatingIP: *f})
		return nil
	}

	source := snap.floatingSource
	if source.networkID == "" && wasPublic {
		return fault.Errorf("the floating IP %s is not on the load balancer, and Neutron lists no external network for "+
			"another, so the status stays", shown).WithFix("set floating-network-id, or the annotation %s", internalSetting)
	}
	if source.networkID == "" {
		p.plan.notice(reasonSearchFailed, "The project sees no external network with IPv4 addresses")
		p.plan.notice(reasonForcedInternal,
			"The %s gets only an internal address: set floating-network-id, or the annotation %s",
			snap.kind(), internalSetting)
		return nil
	}

	if wasPublic && !snap.requestedFloatingIP().IsValid() {
		p.plan.notice(reasonReplaced, "The floating IP %s was taken away outside Kubernetes, so the %s gets a new one",
			shown, snap.kind())
	}
	request := newFloatingIP(snap, source.networkID)
	p.plan.add(addressSequence, allocateFloatingIP{request: request, subnetIDs: source.subnetIDs, attach: true})
	return nil
}

// newFloatingIP returns a request that marks the address as kept from the start, if the owner asks for that.
func newFloatingIP(snap *snapshot, networkID string) openstack.NewFloatingIP {
	requested := snap.requestedFloatingIP()
	kept := snap.want.Address.Floating.Keep || requested.IsValid()
	return openstack.NewFloatingIP{
		NetworkID:   networkID,
		Address:     requested,
		Description: snap.identity.NewDescription(kept),
	}
}

// canGetFloatingIP reports whether provide has an address to attach, or a network to allocate one on.
func canGetFloatingIP(snap *snapshot) bool {
	return snap.floatingSource.networkID != "" || reusableFloatingIP(snap) != nil
}

// reusableFloatingIP prefers the requested address, then the one that clients know, then any that the owner has had.
// It returns nil if there is none.
func reusableFloatingIP(snap *snapshot) *openstack.FloatingIP {
	if requested := snap.requestedFloatingIP(); requested.IsValid() {
		return snap.floatingIPAt(requested)
	}

	// Anyone can write the address annotation, and without the load balancer's ID a status may be another cluster's.
	record := snap.want.Record
	wasServed := record.HasStatus && record.LoadBalancerID != ""
	knownToClients := snap.findFloatingIP(func(f openstack.FloatingIP) bool {
		if !wasServed || f.PortID != "" || !record.Shows(f.Address) {
			return false
		}
		broughtByUser := !owner.AllocationOf(f).ByController() && slices.Contains(record.Published, f.Address)
		return broughtByUser || snap.identity.WasAllocated(f, false)
	})
	if knownToClients != nil {
		return knownToClients
	}

	networkID := snap.want.Address.Floating.NetworkID
	return snap.findFloatingIP(func(f openstack.FloatingIP) bool {
		onWantedNetwork := networkID == "" || networkID == f.NetworkID
		return f.PortID == "" && onWantedNetwork && snap.identity.HasUID(f)
	})
}

// checkRequested refuses a requested floating IP that cannot be had, before the present one is touched.
func (p *addressPlanner) checkRequested() error {
	snap := p.snap
	requested, attached := snap.requestedFloatingIP(), snap.attachedFloatingIP()
	if !requested.IsValid() || !snap.wantsFloatingIP() || snap.relation.Role.Guest {
		return nil
	}
	if attached != nil {
		mustMove := p.decideMove(*attached)
		if !mustMove {
			return nil
		}
	}

	if err := whyUnavailable(snap, snap.floatingIPAt(requested), attached); err != nil {
		return fmt.Errorf("%s %s cannot be used: %w", snap.want.SettingNames.RequestedAddress, requested, err)
	}
	return nil
}

// whyUnavailable says why the owner cannot have the requested floating IP in place of the attached one, or returns nil.
// requested is nil if the project does not have it, and attached if the load balancer has none.
func whyUnavailable(snap *snapshot, requested, attached *openstack.FloatingIP) error {
	switch {
	case requested != nil && requested.PortID != "":
		return fault.Errorf("it is in use by port %s", requested.PortID).WithFix("detach it there, or choose another")
	case requested != nil && isReservedForOtherNamespace(snap, *requested):
		return fault.Errorf("it is held for a Service of another namespace").
			WithFix("have its owner delete that Service, or list %s in its annotation %s",
				snap.want.Owner.Namespace, snap.want.SettingNames.SharedWith)
	case attached == nil && requested == nil && snap.floatingSource.networkID == "":
		return fault.Errorf("the project has no such floating IP, and no external network is known").
			WithFix("allocate it, or set floating-network-id")
	case attached == nil:
		return nil
	case len(snap.relation.OtherUsers()) > 0:
		return fault.Errorf("other Services share the address %s", attached.Address).
			WithFix("move them off the load balancer first")
	case requested != nil && requested.NetworkID != attached.NetworkID:
		return fault.Errorf("it is on another external network than the present address %s", attached.Address).
			WithFix("choose one on network %s", attached.NetworkID)
	default:
		return nil
	}
}

// isReservedForOtherNamespace reports whether an address was allocated for an object that still wants a load balancer,
// and that does not share with this owner's namespace.
func isReservedForOtherNamespace(snap *snapshot, f openstack.FloatingIP) bool {
	namespace := snap.want.Owner.Namespace
	holders := snap.directory.Find(model.Query{UID: owner.AllocationOf(f).UID})
	return slices.ContainsFunc(holders, func(holder *model.LoadBalancer) bool {
		return holder.Owner.Namespace != namespace && !holder.Retired && !holder.SharedWith.Has(namespace)
	})
}

// decideMove reports whether the owner is to get another floating IP. If a takeover holds that back, it records the
// hold.
func (p *addressPlanner) decideMove(attached openstack.FloatingIP) bool {
	requested := p.snap.requestedFloatingIP()
	if !requested.IsValid() || requested == attached.Address {
		return false
	}

	change := fmt.Sprintf("move from %s to %s %s", attached.Address, p.snap.want.SettingNames.RequestedAddress, requested)
	held := p.holds.hold("address", requested.String(), change)
	return !held
}

// followRequest moves to the requested floating IP. It lets go of the attached one only once the other is in the
// project, and releases it only once the other is attached.
func (p *addressPlanner) followRequest(attached openstack.FloatingIP) {
	mustMove := p.decideMove(attached)
	if !mustMove {
		return
	}

	requested := p.snap.floatingIPAt(p.snap.requestedFloatingIP())
	if requested == nil {
		p.plan.add(addressSequence, allocateFloatingIP{request: newFloatingIP(p.snap, attached.NetworkID)})
		return
	}

	decision := p.decideRelease(attached)
	p.plan.add(addressSequence, detachFloatingIP{floatingIP: attached, decision: decision})
	p.plan.add(addressSequence, attachFloatingIP{floatingIP: *requested})
	if decision.Release {
		p.plan.add(addressSequence, releaseFloatingIP{floatingIP: attached, decision: decision})
	}
}

// statusOf returns what clients should connect to, or nil if the load balancer shows no address.
func statusOf(snap *snapshot) *model.Status {
	var addresses []netip.Addr
	for _, family := range snap.want.Address.Families {
		if v, ok := snap.vips.of(family); ok {
			addresses = append(addresses, v.address)
		}
	}
	if len(addresses) == 0 {
		addresses = append(addresses, snap.loadBalancer.Address)
	}

	ipv4 := slices.IndexFunc(addresses, netip.Addr.Is4)
	if f := snap.attachedFloatingIP(); f != nil && ipv4 >= 0 && !snap.want.Address.Internal {
		addresses[ipv4] = f.Address
	}
	if slices.Contains(addresses, netip.Addr{}) {
		return nil
	}
	return &model.Status{Addresses: addresses}
}
