package lb

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// check finds the requests that this cloud or this load balancer cannot meet, before anything is written.
func (p *planner) check() []error {
	problems := slices.Concat(p.checkPorts(), p.checkSharing(), p.checkFloatingIP())
	if needsAddress := p.tree == nil || p.wantsFloatingIP() && p.attached() == nil; needsAddress {
		problems = slices.Concat(p.PlacementDoubts, problems)
	}
	if p.tree != nil {
		return problems
	}
	if p.lost && !p.canKeepAddress() {
		problems = append(problems, fmt.Errorf("load balancer %s does not exist: correct the annotation %s, or remove it to get a new load balancer with a new address",
			p.Spec.LoadBalancerID, spec.IDAnnotation))
	}
	if !p.anyEligibleNode() {
		problems = append(problems, fmt.Errorf("there is no Node for the load balancer: add one, or remove the label %s", corev1.LabelNodeExcludeBalancers))
	}
	return problems
}

func (p *planner) anyEligibleNode() bool {
	return slices.ContainsFunc(p.nodes, func(node spec.Node) bool { return !node.Leaving })
}

func (p *planner) checkPorts() []error {
	var problems []error
	for _, port := range p.Ports {
		l := p.holderOf(port)
		var cause string
		switch {
		case l != nil && !p.ownsListener(p.Spec, *l):
			cause = fmt.Sprintf("listener %s of load balancer %s, %s, holds it: choose another port", l.ID, p.loadBalancer.ID, listenerOwner(*l))
		case p.features.ovn && port.PoolProtocol != string(port.Transport):
			cause = "the ovn provider has no HTTP, TLS or PROXY protocol: remove x-forwarded-for, default-tls-container-ref and proxy-protocol"
		case l != nil && p.features.version == (openstack.Version{Major: 2}):
			// The cloud hides its version; what exists evidently works.
		case port.PoolProtocol == spec.ProxyV2 && !p.features.proxyV2():
			cause = fmt.Sprintf("proxy-protocol v2 needs Octavia 2.22, and this is %s: use v1", p.features)
		case port.Transport == corev1.ProtocolSCTP && !p.features.sctp():
			cause = fmt.Sprintf("SCTP needs Octavia 2.23, and this is %s: use TCP or UDP", p.features)
		}
		if cause != "" {
			problems = append(problems, fmt.Errorf("port %d/%s: %s", port.Number, port.Transport, cause))
		}
	}
	return spec.Abridge(problems)
}

func listenerOwner(l openstack.Listener) string {
	if tags := serviceTags(l.Tags); len(tags) > 0 {
		return "which belongs to " + tags[0]
	}
	return "which was not made for this Service"
}

func (p *planner) checkSharing() []error {
	if p.tree == nil {
		return nil
	}
	if !p.guest {
		return p.checkOwnersAddress()
	}

	others := p.otherUsers(p.Spec)
	var cause string
	switch {
	case !p.features.tags():
		cause = fmt.Sprintf("sharing needs Octavia 2.5, and this is %s", p.features)
	case p.Internal && p.attached() != nil:
		cause = fmt.Sprintf("the Service is internal, and would be public at the floating IP %s", p.attached().Address)
	case p.wantsFloatingIP() && p.attached() == nil:
		cause = "it has no floating IP, and only its own Service can give it one"
	case !p.joined && len(others) >= p.settings.MaxSharedLB:
		cause = fmt.Sprintf("%d Services use it already, which is all that [LoadBalancer] max-shared-lb allows", len(others))
	}
	if cause == "" {
		return nil
	}
	return []error{fmt.Errorf("load balancer %s cannot be shared: %s; change that, or remove the annotation %s", p.loadBalancer.ID, cause, spec.IDAnnotation)}
}

// unenforceableRanges says why the source ranges would keep nobody out.
func (p *planner) unenforceableRanges() error {
	switch {
	case !p.restricted():
		return nil
	case p.features.allowedCIDRs() && len(p.allowedCIDRs()) == 0:
		return fmt.Errorf("no source range is %s, as the load balancer is, and Octavia takes an empty list for everyone: add such a range", p.vips[0].family)
	case p.features.allowedCIDRs():
		return nil
	case p.features.userVIPGroups:
		return fmt.Errorf("load balancer %s has vip_sg_ids, so Octavia takes no source ranges: restrict its clients in those security groups, and remove the source ranges", p.loadBalancer.ID)
	case p.filtersByRules():
		return p.rangeCheck.defeat
	case p.features.ovn:
		return fmt.Errorf("the ovn provider cannot filter by source: set [LoadBalancer] manage-security-groups = true, or remove the source ranges")
	default:
		return fmt.Errorf("%s cannot filter by source: use Octavia 2.12, or the ovn provider with [LoadBalancer] manage-security-groups, or remove the source ranges", p.features)
	}
}
