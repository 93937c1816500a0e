package lb

import (
	"fmt"
	"slices"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// This file finds the requests that this cloud or this load balancer cannot meet. While there is one, nothing opens.

const serialCallsSetting = "[LoadBalancer] provider-requires-serial-api-calls"

func checkListeners(snap *snapshot) []error {
	var problems []error
	for _, want := range snap.wanted.listeners {
		if err := checkListener(snap, want); err != nil {
			problems = append(problems, fmt.Errorf("port %s: %w", want.Port(), err))
		}
	}
	return clip.Errors(problems)
}

func checkListener(snap *snapshot, want *wantedListener) error {
	port, features := want.Port(), snap.features
	have := snap.children.byPort[port]
	needsProxy := want.Protocol != string(port.Transport) || want.pool.Protocol != string(port.Transport)

	switch {
	case have != nil && snap.children.ownByPort[port] == nil:
		return fault.Errorf("listener %s of load balancer %s, %s, holds it", have.ID, snap.loadBalancer.ID, whose(*have)).
			WithFix("choose another port")
	case features.ovn && needsProxy && snap.kind() != model.KindService:
		return fault.Errorf("the ovn provider has no HTTP or TLS").WithFix("use the amphora provider")
	case features.ovn && needsProxy:
		return fault.Errorf("the ovn provider has no HTTP, TLS or PROXY protocol").
			WithFix("remove x-forwarded-for, default-tls-container-ref and proxy-protocol")
	case have != nil && features.versionIsHidden(): // what exists evidently works
		return nil
	case want.pool.Protocol == model.ProxyV2 && !features.proxyV2():
		return fault.Errorf("proxy-protocol v2 needs Octavia 2.22, and this is %s", features).WithFix("use v1")
	case port.Transport == model.SCTP && !features.sctp():
		return fault.Errorf("SCTP needs Octavia 2.23, and this is %s", features).WithFix("use TCP or UDP")
	default:
		return nil
	}
}

// checkPools refuses the pools that this provider would take and then not serve properly.
func checkPools(snap *snapshot) []error {
	var problems []error
	for _, want := range snap.wanted.pools {
		// The ovn provider's monitor watches only the listeners that its pool had when the monitor was made, and sends no
		// traffic to a member without a Neutron port of its own.
		ovnCanMonitor := want.Dedicated && want.OnNodes

		switch {
		case !want.Dedicated && snap.settings.SerialAPICalls:
			problems = append(problems, fault.Errorf("pool %s must be made without a listener", want.Key).
				WithSetting(serialCallsSetting).WithFix("use a provider that does not need %s", serialCallsSetting))
		case snap.features.ovn && isMonitored(snap, want) && !ovnCanMonitor:
			problems = append(problems, fault.Errorf("the ovn provider cannot monitor pool %s", want.Key).
				WithFix("turn its health monitor off, or use the amphora provider"))
		}
	}
	return clip.Errors(problems)
}

func whose(l openstack.Listener) string {
	if tags := owner.Tags(l.Tags); len(tags) > 0 {
		return "which belongs to " + tags[0]
	}
	return "which was not made for this Service"
}

func checkSharing(snap *snapshot) error {
	switch {
	case !snap.exists():
		return nil
	case snap.relation.Role.Guest:
		return checkGuest(snap)
	default:
		return checkHost(snap)
	}
}

// checkGuest refuses to share a load balancer that cannot serve the guest as it asks.
func checkGuest(snap *snapshot) error {
	attached := snap.attachedFloatingIP()
	users := len(snap.relation.OtherUsers())

	var cause string
	switch {
	case !snap.features.tags():
		cause = fmt.Sprintf("sharing needs Octavia 2.5, and this is %s", snap.features)
	case snap.want.Address.Internal && attached != nil:
		cause = fmt.Sprintf("the %s is internal, and would be public at the floating IP %s", snap.kind(), attached.Address)
	case snap.wantsFloatingIP() && attached == nil:
		cause = "it has no floating IP, and only its own Service can give it one"
	case !snap.relation.Joined && users >= snap.settings.MaxSharedLB:
		cause = fmt.Sprintf("%d Services use it already, which is all that [LoadBalancer] max-shared-lb allows", users)
	default:
		return nil
	}
	return fault.Errorf("load balancer %s cannot be shared: %s", snap.loadBalancer.ID, cause).
		WithFix("change that, or remove the annotation %s", snap.want.SettingNames.LoadBalancerID)
}

// checkHost refuses a change between internal and public that the load balancer's guests would suffer too.
func checkHost(snap *snapshot) error {
	isPublic := snap.attachedFloatingIP() != nil
	turnsInternal := isPublic && snap.want.Address.Internal
	turnsPublic := !isPublic && snap.wantsFloatingIP() && canGetFloatingIP(snap)

	switch {
	case turnsInternal:
		if others := snap.sharers().mayNeedFloatingIP(); len(others) > 0 {
			return fault.Errorf("the %s cannot turn internal, because %s would lose the floating IP of load balancer %s too",
				snap.kind(), strings.Join(others, ", "), snap.loadBalancer.ID).
				WithFix("move them off it first, or make them internal")
		}
	case turnsPublic:
		if others := wouldBeExposed(snap); len(others) > 0 {
			return fault.Errorf("the %s cannot turn public, because a floating IP on load balancer %s would publish %s too",
				snap.kind(), snap.loadBalancer.ID, strings.Join(others, ", ")).
				WithFix("move them off it first, or make them public")
		}
	}
	return nil
}

// wouldBeExposed returns the other owners that a new floating IP may not be meant for. If the load balancer has only
// lost its floating IP, those whose wish is unknown were public with it, and count as public.
func wouldBeExposed(snap *snapshot) []string {
	sharers := snap.sharers()
	wasPublic := snap.want.Record.HasStatus && snap.isNamedByOwner() && snap.showsOtherAddress()
	if wasPublic {
		return sharers.internal
	}
	return slices.Concat(sharers.internal, sharers.unknown)
}

// checkCanCreate is for an owner that has no load balancer.
func checkCanCreate(snap *snapshot) []error {
	var problems []error
	names := snap.want.SettingNames

	if snap.lost && !canKeepAddress(snap) {
		problems = append(problems, fault.Errorf("load balancer %s does not exist", snap.want.Record.LoadBalancerID).
			WithFix("correct the annotation %s, or remove it to get a new load balancer with a new address",
				names.LoadBalancerID))
	}
	if snap.wanted.usesNodes() && !snap.nodes.anyStays() {
		problems = append(problems, fault.Errorf("there is no Node for the load balancer").
			WithFix("add one, or remove the label %s", names.ExcludeLabel))
	}
	return problems
}

// canKeepAddress reports whether a load balancer that was deleted can be rebuilt without clients losing its address.
func canKeepAddress(snap *snapshot) bool {
	want := snap.want
	if !want.Record.HasStatus || len(snap.vips) == 0 {
		return false
	}
	if !snap.wantsFloatingIP() {
		return snap.wantedVIP(snap.vips[0].family).IsValid()
	}

	return slices.ContainsFunc(snap.floating, func(f openstack.FloatingIP) bool {
		if f.PortID != "" || !want.Record.Shows(f.Address) {
			return false
		}
		return f.Address == want.Address.Requested || snap.identity.WasAllocated(f, false)
	})
}
