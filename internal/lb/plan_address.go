package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

const addressChain = "address"

// checkFloatingIP refuses a requested address that cannot be had, before the present one is touched.
func (p *planner) checkFloatingIP() []error {
	requested, current := p.requestedFloatingIP(), p.attached()
	if !requested.IsValid() || !p.wantsFloatingIP() || p.guest || current != nil && (current.Address == requested || p.holdsAddress()) {
		return nil
	}
	target := p.floatingIP(func(f openstack.FloatingIP) bool { return f.Address == requested })
	var cause string
	switch {
	case target != nil && target.PortID != "":
		cause = fmt.Sprintf("it is in use by port %s; detach it there, or choose another", target.PortID)
	case target == nil && current == nil && p.floatingSource.networkID == "":
		cause = "the project has no such floating IP, and no external network is known; allocate it, or set floating-network-id"
	case current == nil:
	case len(p.otherUsers(p.Spec)) > 0:
		cause = fmt.Sprintf("other Services share the address %s; move them off the load balancer first", current.Address)
	case target != nil && target.NetworkID != current.NetworkID:
		cause = fmt.Sprintf("it is on another external network than the present address %s; choose one on network %s", current.Address, current.NetworkID)
	}
	if cause == "" {
		return nil
	}
	return []error{fmt.Errorf("spec.loadBalancerIP %s cannot be used: %s", requested, cause)}
}

func (p *planner) holdsAddress() bool {
	return p.hold("address", p.RequestedIP.String(), fmt.Sprintf("move from %s to spec.loadBalancerIP %s", p.attached().Address, p.RequestedIP))
}

// planAddress converges the floating IP, and sets the status once that needs no further step.
func (p *planner) planAddress() {
	before := len(p.Steps)
	current := p.attached()
	switch {
	case !p.wantsFloatingIP():
		if !p.Internal {
			p.notice(reasonFloatingSkipped, "The load balancer's address is IPv6, which has no floating IPs")
		}
		if current != nil && p.Internal {
			p.giveUp(*current)
		}
	case p.guest:
		if requested := p.requestedFloatingIP(); requested.IsValid() && requested != current.Address {
			p.notice(reasonSettingIgnored, "spec.loadBalancerIP %s is not used: the shared load balancer has %s", requested, current.Address)
		}
	case current == nil:
		p.provideFloatingIP()
	case p.requestedFloatingIP().IsValid() && p.requestedFloatingIP() != current.Address && !p.holdsAddress():
		p.moveFloatingIP(*current)
	}
	if len(p.Steps) > before || p.tree == nil {
		return
	}
	p.Status = p.status()
	if p.Status != nil && (current != nil || !p.wantsFloatingIP()) {
		p.releaseSpares(func(f openstack.FloatingIP) bool { return f.Address == p.requestedFloatingIP() })
	}
}

// provideFloatingIP prefers the requested address, then the one that clients know, then any left from an earlier try.
func (p *planner) provideFloatingIP() {
	requested := p.requestedFloatingIP()
	choices := []func(openstack.FloatingIP) bool{
		func(f openstack.FloatingIP) bool { return f.PortID == "" && p.HasStatus && p.PointsAt(f.Address) },
		func(f openstack.FloatingIP) bool { return f.PortID == "" && allocationOf(f).uid == p.UID },
	}
	if requested.IsValid() {
		choices = []func(openstack.FloatingIP) bool{func(f openstack.FloatingIP) bool { return f.Address == requested }}
	}
	for _, choice := range choices {
		if f := p.floatingIP(choice); f != nil {
			p.attach(f)
			return
		}
	}
	if p.floatingSource.networkID == "" {
		p.notice(reasonSearchFailed, "The project sees no external network with IPv4 addresses")
		p.notice(reasonForcedInternal, "The Service gets only an internal address: set floating-network-id, or the annotation %s", spec.InternalAnnotation)
		return
	}
	if p.tree != nil && p.HasStatus && !p.pointed && !requested.IsValid() && p.Recorded.Is4() && p.balancer.ID == p.Spec.BalancerID {
		p.notice(reasonReplaced, "The floating IP %s was taken away outside Kubernetes, so the Service gets a new one", p.Recorded)
	}
	p.add(Step{Verb: verbCreate, Kind: kindFloatingIP, Name: "on network " + p.floatingSource.networkID, chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.allocate(ctx, openstack.NewFloatingIP{
			NetworkID: p.floatingSource.networkID, Address: requested, PortID: x.balancer.PortID, FixedIP: ipv4VIP(x.balancer),
			Description: p.cluster.floatingIPDescription(p.Names),
		}, p.floatingSource.subnetIDs)
	}})
}

// moveFloatingIP lets go of the present address only when the requested one is in the project and free.
func (p *planner) moveFloatingIP(current openstack.FloatingIP) {
	requested := p.requestedFloatingIP()
	target := p.floatingIP(func(f openstack.FloatingIP) bool { return f.Address == requested })
	if target == nil {
		p.add(Step{Verb: verbCreate, Kind: kindFloatingIP, Name: requested.String(), chain: addressChain, do: func(ctx context.Context, x *executor) error {
			return x.allocate(ctx, openstack.NewFloatingIP{
				NetworkID: current.NetworkID, Address: requested, Description: p.cluster.floatingIPDescription(p.Names),
			}, nil)
		}})
		return
	}
	p.detach(current)
	p.attach(target)
	if p.mayRelease(current, true) {
		p.release(current)
	}
}

func ipv4VIP(b openstack.Balancer) netip.Addr {
	for _, v := range b.VIPs() {
		if v.Address.Is4() {
			return v.Address
		}
	}
	return netip.Addr{}
}

func (p *planner) mayRelease(f openstack.FloatingIP, onItsBalancer bool) bool {
	return !p.Floating.Keep && p.cluster.allocatedFor(f, p.Spec, onItsBalancer)
}

// giveUp takes a floating IP off the load balancer; one that was allocated for the Service goes back to the cloud.
func (p *planner) giveUp(f openstack.FloatingIP) {
	// An address that the Service still asks for stays in the project, for the day it is public again.
	if p.mayRelease(f, true) && f.Address != p.RequestedIP {
		p.release(f)
	} else {
		p.detach(f)
	}
}

// releaseSpares releases the unattached addresses that were allocated for the Service, but for those to spare.
func (p *planner) releaseSpares(spare func(openstack.FloatingIP) bool) {
	for _, f := range p.floating {
		if f.PortID == "" && p.mayRelease(f, false) && (spare == nil || !spare(f) && f.Address != p.RequestedIP) {
			p.release(f)
		}
	}
}

func (p *planner) attach(f *openstack.FloatingIP) {
	p.add(Step{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: "attach", chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return explainAttach(x.cloud.AttachFloatingIP(ctx, *f, x.balancer.PortID, ipv4VIP(x.balancer)))
	}})
}

func (p *planner) detach(f openstack.FloatingIP) {
	p.add(Step{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: "detach", chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.cloud.AttachFloatingIP(ctx, f, "", netip.Addr{})
	}})
}

func (p *planner) release(f openstack.FloatingIP) {
	p.add(Step{Verb: verbDelete, Kind: kindFloatingIP, Name: f.Address.String(), chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.cloud.DeleteFloatingIP(ctx, f.ID)
	}})
}

// status returns what clients should connect to, or nil if the load balancer shows no address.
func (p *planner) status() *Status {
	var addresses []netip.Addr
	for _, family := range p.Families {
		if v, ok := p.vip(family); ok {
			addresses = append(addresses, v.Address)
		}
	}
	if len(addresses) == 0 {
		addresses = append(addresses, p.balancer.Address)
	}
	if i, f := slices.IndexFunc(addresses, netip.Addr.Is4), p.attached(); i >= 0 && f != nil {
		addresses[i] = f.Address
	}
	if slices.Contains(addresses, netip.Addr{}) {
		return nil
	}
	status := &Status{Address: addresses[0].String()}
	if p.Hostname != "" {
		status.Ingress = []corev1.LoadBalancerIngress{{Hostname: p.Hostname}}
		return status
	}
	for _, address := range addresses {
		status.Ingress = append(status.Ingress, p.ingress(address))
	}
	return status
}

// ingress keeps kube-proxy from short-cutting a load balancer that adds a PROXY header.
func (p *planner) ingress(address netip.Addr) corev1.LoadBalancerIngress {
	switch {
	case !p.UsesProxyProtocol():
		return corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}
	case p.settings.EnableIngressHostname:
		return corev1.LoadBalancerIngress{Hostname: strings.ReplaceAll(address.StringExpanded(), ":", "-") + "." + p.settings.IngressHostnameSuffix}
	default:
		return corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeProxy)}
	}
}
