package lb

import (
	"context"
	"errors"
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
	case target != nil && p.reservedForOtherNamespace(*target):
		cause = fmt.Sprintf("it is held for a Service of another namespace; have its owner delete that Service, or list %s in its annotation %s",
			p.Namespace, spec.SharedAnnotation)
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

// reservedForOtherNamespace reports whether an address was allocated for a Service that still wants a load balancer,
// and that does not share with this Service's namespace.
func (p *planner) reservedForOtherNamespace(f openstack.FloatingIP) bool {
	uid := allocationOf(f).uid
	for _, holder := range p.services() {
		if uid == "" || string(holder.UID) != uid || holder.Namespace == p.Namespace {
			continue
		}
		wantsLoadBalancer := holder.Spec.Type == corev1.ServiceTypeLoadBalancer && holder.DeletionTimestamp == nil
		return wantsLoadBalancer && !p.cluster.annotationsOf(holder).SharedWith.Has(p.Namespace)
	}
	return false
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
		if p.guest && p.RequestedIP.IsValid() && !p.hasVIP(p.RequestedIP) {
			p.notice(reasonSettingIgnored, "spec.loadBalancerIP %s is not used: the shared load balancer has %s", p.RequestedIP, p.loadBalancer.Address)
		}
	case p.guest:
		if requested := p.requestedFloatingIP(); requested.IsValid() && requested != current.Address {
			p.notice(reasonSettingIgnored, "spec.loadBalancerIP %s is not used: the shared load balancer has %s", requested, current.Address)
		}
	case current == nil:
		if err := p.provideFloatingIP(); err != nil {
			p.Err = errors.Join(p.Err, err)
			return
		}
	case p.requestedFloatingIP().IsValid() && p.requestedFloatingIP() != current.Address && !p.holdsAddress():
		p.moveFloatingIP(*current)
	}
	if len(p.Steps) > before || p.tree == nil {
		return
	}
	p.Status = p.status()
	if p.Status != nil && (current != nil || !p.wantsFloatingIP()) {
		p.releaseSpares()
	}
}

// provideFloatingIP attaches an address that the project has, or else allocates one.
// It fails if the Service would lose its public address only because no external network is listed, or would turn
// public only because an annotation has lost its value.
func (p *planner) provideFloatingIP() error {
	servedHere := p.tree != nil && p.HasStatus && p.loadBalancer.ID == p.Spec.LoadBalancerID
	shown := shownFloatingIP(p.Spec, []openstack.LoadBalancer{p.loadBalancer})
	if isPrivate := servedHere && !shown.IsValid(); isPrivate && p.InternalIsBlank {
		return fmt.Errorf(`the annotation %s has no value, so the Service keeps its private address: set it to "true", or to "false" to publish it`,
			spec.InternalAnnotation)
	}
	if f := p.reusableFloatingIP(); f != nil {
		p.attach(*f)
		return nil
	}

	lostAddress := servedHere && shown.IsValid()
	if p.floatingSource.networkID == "" {
		if lostAddress {
			return fmt.Errorf("the floating IP %s is not on the load balancer, and Neutron lists no external network for another, so the status stays: "+
				"set floating-network-id, or the annotation %s", shown, spec.InternalAnnotation)
		}
		p.notice(reasonSearchFailed, "The project sees no external network with IPv4 addresses")
		p.notice(reasonForcedInternal, "The Service gets only an internal address: set floating-network-id, or the annotation %s", spec.InternalAnnotation)
		return nil
	}

	requested := p.requestedFloatingIP()
	if lostAddress && !requested.IsValid() {
		p.notice(reasonReplaced, "The floating IP %s was taken away outside Kubernetes, so the Service gets a new one", shown)
	}
	p.add(Step{Verb: verbCreate, Kind: kindFloatingIP, Name: "on network " + p.floatingSource.networkID, chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.allocate(ctx, openstack.NewFloatingIP{
			NetworkID: p.floatingSource.networkID, Address: requested, PortID: x.loadBalancer.FloatingPortID(), FixedIP: ipv4VIP(x.loadBalancer),
			Description: p.newAddressDescription(),
		}, p.floatingSource.subnetIDs)
	}})
	return nil
}

// canGetFloatingIP reports whether provideFloatingIP has an address to attach, or a network to allocate one on.
func (p *planner) canGetFloatingIP() bool {
	return p.floatingSource.networkID != "" || p.reusableFloatingIP() != nil
}

// reusableFloatingIP prefers the requested address, then the one that clients know, then any that the Service had.
func (p *planner) reusableFloatingIP() *openstack.FloatingIP {
	if requested := p.requestedFloatingIP(); requested.IsValid() {
		return p.floatingIP(func(f openstack.FloatingIP) bool { return f.Address == requested })
	}

	known := p.floatingIP(func(f openstack.FloatingIP) bool {
		// Anyone can write the address annotation, and without the ID a status may have come from another cluster.
		served := p.HasStatus && p.Spec.LoadBalancerID != "" && p.PointsAt(f.Address)
		usersOwn := !allocationOf(f).byController() && slices.Contains(p.Published, f.Address)
		return f.PortID == "" && served && (usersOwn || p.cluster.allocatedFor(f, p.Spec, false))
	})
	if known != nil {
		return known
	}
	return p.floatingIP(func(f openstack.FloatingIP) bool {
		onWantedNetwork := p.Floating.NetworkID == "" || p.Floating.NetworkID == f.NetworkID
		return f.PortID == "" && allocationOf(f).uid == p.UID && onWantedNetwork
	})
}

// newAddressDescription marks an address as kept from the start, if the Service asks for that.
func (p *planner) newAddressDescription() string {
	if p.Floating.Keep || p.requestedFloatingIP().IsValid() {
		return p.cluster.keptDescription(allocation{}, p.Names)
	}
	return p.cluster.floatingIPDescription(p.Names)
}

// moveFloatingIP lets go of the present address only when the requested one is in the project and free.
func (p *planner) moveFloatingIP(current openstack.FloatingIP) {
	requested := p.requestedFloatingIP()
	target := p.floatingIP(func(f openstack.FloatingIP) bool { return f.Address == requested })
	if target == nil {
		p.add(Step{Verb: verbCreate, Kind: kindFloatingIP, Name: requested.String(), chain: addressChain, do: func(ctx context.Context, x *executor) error {
			return x.allocate(ctx, openstack.NewFloatingIP{NetworkID: current.NetworkID, Address: requested, Description: p.newAddressDescription()}, nil)
		}})
		return
	}

	decision := p.decideRelease(current)
	if !decision.release {
		p.detach(current, decision.reason)
		p.attach(*target)
		return
	}
	p.detach(current, "")
	p.attach(*target)
	p.release(current, decision.reason)
}

// giveUp takes the floating IP off the load balancer of an internal Service, unless a user has put it there.
func (p *planner) giveUp(f openstack.FloatingIP) {
	decision := p.decideRelease(f)
	switch {
	case decision.release:
		p.release(f, decision.reason)
	case p.attachedByController(f):
		p.detach(f, decision.reason)
	default:
		p.notice(reasonStillPublic, "The Service is internal, but can be reached at the floating IP %s, which someone else has put on port %s. "+
			"It stays there; to close it, run \"openstack floating ip unset --port %[1]s\"", f.Address, f.PortID)
	}
}

// attachedByController reports whether an address is on the load balancer because the Service asked for one.
// What is on a port that the user supplied is the user's, even if the Service has published it.
func (p *planner) attachedByController(f openstack.FloatingIP) bool {
	if f.Address == p.RequestedIP || p.cluster.allocatedFor(f, p.Spec, true) {
		return true
	}
	return p.Placement.PortID == "" && p.PointsAt(f.Address)
}

// releaseSpares releases the detached addresses that were allocated for the Service.
func (p *planner) releaseSpares() {
	for _, f := range p.floating {
		if f.PortID != "" || !p.cluster.allocatedFor(f, p.Spec, false) {
			continue
		}
		if decision := p.decideRelease(f); decision.release {
			p.release(f, decision.reason)
		}
	}
}

func (p *planner) attach(f openstack.FloatingIP) {
	p.add(Step{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: "attach", chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.attach(ctx, f)
	}})
}

// detach takes the reason why the address is not released, or "" if it is about to be.
func (p *planner) detach(f openstack.FloatingIP, whyKept string) {
	p.add(Step{Verb: verbUpdate, Kind: kindFloatingIP, Name: f.Address.String(), Detail: "detach", chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.detach(ctx, f, whyKept)
	}})
}

// release must follow from decideRelease, which gives the reason.
func (p *planner) release(f openstack.FloatingIP, reason string) {
	p.add(Step{Verb: verbDelete, Kind: kindFloatingIP, Name: f.Address.String(), chain: addressChain, do: func(ctx context.Context, x *executor) error {
		return x.release(ctx, f, reason)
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
		addresses = append(addresses, p.loadBalancer.Address)
	}
	if i, f := slices.IndexFunc(addresses, netip.Addr.Is4), p.attached(); i >= 0 && f != nil && !p.Internal {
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
