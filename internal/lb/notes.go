package lb

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// noteLimits tells of the requests that are passed over, while the rest is served.
func (p *planner) noteLimits() {
	if p.Placement.Zone != "" && !p.features.zones() {
		p.notice(reasonZoneIgnored, "The availability zone %q is not used: %s has none", p.Placement.Zone, p.features)
	}
	if p.Placement.FlavorID != "" && !p.features.flavors() {
		p.notice(reasonSettingIgnored, "The flavor %q is not used: %s has none", p.Placement.FlavorID, p.features)
	}
	for key := range p.Given {
		if strings.HasPrefix(key, spec.Prefix+"timeout-") && !p.features.timeouts() {
			p.notice(reasonSettingIgnored, "The timeout annotations are not used: %s has no such settings", p.features)
		}
	}
	if len(p.vips) > 1 && p.restricted() && p.features.allowedCIDRs() && !p.features.mixedCIDRs() {
		p.notice(reasonRangesIgnored, "%s takes source ranges of the first family only, so no %s client is admitted", p.features, p.vips[1].family)
	}
	for _, message := range p.rangeCheck.notes {
		p.notice(reasonRangesIgnored, "%s", message)
	}
	p.noteNodes()
	p.noteEndpoints()
	p.notePools()
	p.noteFamilies()
	p.noteMemberSubnets()
	if p.tree != nil && !p.guest {
		p.noteFixedFields()
		p.noteFloatingSource()
	}
}

func (p *planner) notePools() {
	if p.Affinity && p.features.ovn {
		p.notice(reasonSettingIgnored, "spec.sessionAffinity has no effect in the load balancer: the ovn provider accepts it, and still spreads a client's "+
			"connections over the Nodes, each of which chooses a pod of its own. Remove it, or use the amphora provider")
	}
	for _, port := range p.Ports {
		if p.Monitor.Enabled && p.Given[spec.MonitorAnnotation] && !p.features.monitors(port.Transport) {
			p.notice(reasonSettingIgnored, "Port %s is served without a health monitor: the ovn provider has none for %s", label(port), port.Transport)
		}
	}
}

func (p *planner) noteNodes() {
	family := p.Families[0]
	hasAddress := func(node spec.Node) bool { return node.Address(family).IsValid() }

	switch {
	case !p.anyEligibleNode():
		p.notice(reasonNoMembers, "No Node is available for load balancers, so the members stay as they are")
	case len(p.selected) == 0:
		p.notice(reasonNoMembers, "No Node matches the node-selector %q, so the load balancer has no members", p.Selector)
	case !slices.ContainsFunc(p.selected, hasAddress):
		p.notice(reasonNoMembers, "No Node has an %s address, so the members stay as they are", family)
	case !p.anyNodeRuns(family):
		p.notice(reasonNoMembers, "The servers of all Nodes that can be members are shut off: start one")
	case p.cautious() && !p.monitored() && slices.ContainsFunc(p.selected, func(node spec.Node) bool { return node.ShutOff }):
		p.offer("send no connections to Nodes whose servers are shut off")
	}
}

func (p *planner) noteFamilies() {
	for _, family := range p.Families {
		if _, ok := p.vip(family); ok {
			continue
		}
		cause := "its network has no " + string(family) + " subnet, or only a network or port was named; add such a subnet, name the first family's subnet-id, and create the Service again"
		switch {
		case !p.features.additionalVIPs():
			cause = fmt.Sprintf("a second address needs Octavia 2.26, and this is %s", p.features)
		case p.tree != nil:
			cause = "Octavia fixes the addresses at creation; create the Service again, on a network with a subnet of each family"
		}
		p.notice(reasonSingleStack, "The load balancer has no %s address: %s", family, cause)
	}
}

func (p *planner) noteFixedFields() {
	b := p.loadBalancer
	fixed := func(name, asked, actual string) {
		if asked != "" && asked != actual {
			p.notice(reasonImmutable, "%s is %q, but load balancer %s has %q, and Octavia cannot change that. "+
				"It stays as it is; to apply the setting, create the Service again, which gives it a new load balancer", name, asked, b.ID, actual)
		}
	}
	if p.providerIsNamed && p.features.ovn != (p.settings.Provider == providerOVN) { // the others have aliases, and differ in nothing here
		fixed("lb-provider", p.settings.Provider, b.Provider)
	}
	if p.features.flavors() {
		fixed("flavor-id", p.Placement.FlavorID, b.FlavorID)
	}
	if p.features.zones() {
		fixed("availability-zone", p.Placement.Zone, b.Zone)
	}
	if v, ok := p.vip(spec.FamilyOf(p.RequestedIP)); ok && p.RequestedIP.IsValid() && !p.requestedFloatingIP().IsValid() {
		fixed("spec.loadBalancerIP", p.RequestedIP.String(), v.Address.String())
	}
	if p.Placement.PortID != "" {
		fixed("port-id", p.Placement.PortID, b.PortID)
		return
	}
	fixed("network-id", p.Placement.NetworkID, b.NetworkID)
	// The configured subnet-id is usually IPv4, and then only names the network for an IPv6 Service.
	onIt := slices.ContainsFunc(p.vips, func(v vip) bool { return v.SubnetID == p.Placement.SubnetID })
	if !onIt && (p.Given[spec.Prefix+"subnet-id"] || p.vips[0].family == corev1.IPv4Protocol) {
		fixed("subnet-id", p.Placement.SubnetID, b.SubnetID)
	}
}

// noteFloatingSource tells of settings that would give a new Service its address from elsewhere.
func (p *planner) noteFloatingSource() {
	f := p.attached()
	if f == nil || p.Internal || p.RequestedIP.IsValid() || !p.cluster.allocatedFor(*f, p.Spec, true) {
		return
	}
	var setting string
	wanted := p.subnets.byID(p.Floating.SubnetID)
	holder := slices.IndexFunc(p.subnets, func(s openstack.Subnet) bool { return s.NetworkID == f.NetworkID && s.CIDR.Contains(f.Address) })
	switch {
	case p.Floating.NetworkID != "" && p.Floating.NetworkID != f.NetworkID:
		setting = fmt.Sprintf("floating-network-id %q", p.Floating.NetworkID)
	case wanted.ID != "" && !wanted.CIDR.Contains(f.Address):
		setting = fmt.Sprintf("floating-subnet-id %q", wanted.ID)
	case holder >= 0 && !p.Floating.Subnets.Matches(p.subnets[holder].Name, p.subnets[holder].Tags):
		setting = p.Floating.Subnets.String()
	default:
		return
	}
	p.notice(reasonImmutable, "The floating IP %s does not fit %s, and stays because clients know it. "+
		"To get one that does, make the Service internal and then public again", f.Address, setting)
}

func (p *planner) noteMemberSubnets() {
	if p.holdsMemberAddresses {
		p.offer("send traffic to the Nodes' addresses on subnet " + p.Placement.MemberSubnetID)
	}
	if p.Placement.MemberSubnetID == "" || p.settings.SerialAPICalls || p.features.ovn {
		return
	}
	wanted := p.memberSubnets[p.Families[0]].ID
	for _, m := range p.members() {
		if have := p.subnetOf(m); have != "" && have != wanted && spec.FamilyOf(m.Address) == p.Families[0] && !p.movesToOtherAddress(m) {
			p.notice(reasonImmutable, "member-subnet-id or subnet-id asks for members on subnet %s, but some are on %s, and Octavia cannot change that. "+
				"They stay as they are; new members get the new subnet", wanted, have)
		}
	}
}

// movesToOtherAddress reports a member that is replaced by one with another address of its Node.
func (p *planner) movesToOtherAddress(m openstack.Member) bool {
	return slices.ContainsFunc(p.selected, func(node spec.Node) bool {
		return slices.Contains(node.Addresses, m.Address) && p.memberAddress(node, spec.FamilyOf(m.Address)) != m.Address
	})
}
