package lb

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

func (s *situation) problem(format string, args ...any) {
	s.problems = append(s.problems, fmt.Errorf(format, args...))
}

type subnetList []openstack.Subnet

func (l subnetList) byID(id string) openstack.Subnet {
	if i := slices.IndexFunc(l, func(s openstack.Subnet) bool { return s.ID == id }); i >= 0 {
		return l[i]
	}
	return openstack.Subnet{}
}

// beside returns the subnet itself if it is of that family, or else the first such one on its network.
func (l subnetList) beside(subnet openstack.Subnet, family corev1.IPFamily) openstack.Subnet {
	for _, other := range append([]openstack.Subnet{subnet}, l...) {
		if other.ID != "" && other.NetworkID == subnet.NetworkID && spec.FamilyOf(other.CIDR.Addr()) == family {
			return other
		}
	}
	return openstack.Subnet{}
}

// lookUpSubnets decides where the VIPs and the members are.
func (m *Manager) lookUpSubnets(ctx context.Context, sit *situation) error {
	memberSubnetID, err := m.memberSubnetID(ctx, sit)
	if err != nil {
		return err
	}
	var subnets subnetList
	if sit.tree == nil { // a subnet of the other family may be new too
		subnets, err = m.network.RecentSubnets(ctx, memberSubnetID, sit.Placement.SubnetID)
	} else {
		subnets, err = m.network.Subnets(ctx, memberSubnetID, sit.loadBalancer.SubnetID)
	}
	if err != nil {
		return err
	}
	sit.subnets = subnets
	members := subnets.byID(memberSubnetID)
	if members.ID == "" && memberSubnetID != "" && memberSubnetID == sit.Placement.MemberSubnetID {
		sit.problem("the project sees no subnet %q: correct subnet-id or member-subnet-id", memberSubnetID)
	}
	if err := m.lookUpVIPs(ctx, sit, subnets, members); err != nil {
		return err
	}
	sit.memberSubnets = map[corev1.IPFamily]openstack.Subnet{}
	for i, family := range sit.Families {
		subnet := subnets.beside(members, family)
		if i == 0 && (sit.cautious() || subnet.ID == "") {
			subnet = members
		}
		if subnet.ID == "" { // members without a subnet are reached from the VIP's, and Octavia picks that
			v, _ := sit.vip(family)
			subnet = subnets.byID(v.SubnetID)
		}
		sit.memberSubnets[family] = subnet
	}
	if sit.settings.ManageSecurityGroups && sit.tree != nil && sit.memberSubnets[sit.Families[0]].ID == "" {
		sit.problem("the members' subnet is not known, so no security group rule can be made: set member-subnet-id")
	}
	return nil
}

// memberSubnetID returns the subnet that is named, or that the members have, or that the Nodes are on.
func (m *Manager) memberSubnetID(ctx context.Context, sit *situation) (string, error) {
	if sit.Placement.MemberSubnetID != "" {
		return sit.Placement.MemberSubnetID, nil
	}
	family := sit.Families[0]
	existing := slices.DeleteFunc(sit.ownMembers(), func(member openstack.Member) bool { return spec.FamilyOf(member.Address) != family })
	if len(existing) > 0 {
		return sit.subnetOf(slices.MinFunc(existing, func(a, b openstack.Member) int { return a.Address.Compare(b.Address) })), nil
	}
	if sit.Placement.NetworkID != "" && !sit.settings.ManageSecurityGroups {
		return "", nil
	}
	return m.subnetOfNodes(ctx, sit)
}

// subnetOfNodes returns the subnet of the Nodes' first addresses, or "".
func (m *Manager) subnetOfNodes(ctx context.Context, sit *situation) (string, error) {
	const sample = 10
	family := sit.Families[0]
	var nodes []spec.Node
	for _, group := range [][]spec.Node{nodesWhere(sit.reportedNodes, sit.Selector.Selects), sit.reportedNodes} {
		for _, n := range group {
			if len(nodes) < sample && !n.Leaving && n.Address(family).IsValid() {
				nodes = append(nodes, n)
			}
		}
	}
	addresses := make([]netip.Addr, len(nodes))
	for i, node := range nodes {
		addresses[i] = node.Address(family)
	}
	ports, err := m.network.PortsWithAddresses(ctx, addresses)
	if err != nil {
		return "", err
	}
	for i, node := range nodes {
		if id := subnetOfNode(node, addresses[i], ports); id != "" {
			return id, nil
		}
	}
	return "", nil
}

func (m *Manager) lookUpVIPs(ctx context.Context, sit *situation, subnets subnetList, members openstack.Subnet) error {
	switch {
	case sit.tree != nil:
		for _, v := range sit.loadBalancer.VIPs() {
			sit.vips = append(sit.vips, vip{v, spec.FamilyOf(v.Address)})
		}
		v, ok := sit.vip(corev1.IPv4Protocol)
		isAdditional := ok && v.Address != sit.loadBalancer.Address
		if isAdditional && sit.features.ovn && v.PortID == "" && sit.loadBalancer.Status == openstack.ProvisioningActive {
			return waitError{fmt.Errorf("load balancer %s has the address %s, but Neutron shows no port with it, so its floating IP is not known: "+
				"if that lasts, tell the cloud's operator", sit.loadBalancer.ID, v.Address)}
		}
	case sit.Placement.PortID != "":
		ports, err := m.cloud.PortsByID(ctx, sit.Placement.PortID)
		if err != nil {
			return err
		}
		if len(ports) == 0 || len(ports[0].FixedIPs) == 0 {
			sit.problem("the project sees no port %q with an address: correct the annotation %sport-id", sit.Placement.PortID, spec.Prefix)
			return nil
		}
		// Of several addresses, Octavia takes the one that is asked for.
		for i, ip := range ports[0].FixedIPs {
			if v := (vip{openstack.VIP{SubnetID: ip.SubnetID}, spec.FamilyOf(ip.Address)}); i == 0 || sit.wantedVIP(v) == ip.Address {
				sit.vips = []vip{v}
			}
		}
	default:
		if sit.Placement.SubnetID == "" && sit.Placement.NetworkID == "" && sit.Placement.MemberSubnetID != "" {
			id, err := m.subnetOfNodes(ctx, sit)
			if err != nil {
				return err
			}
			if found := subnets.byID(id); found.ID != "" {
				members = found
			}
		}
		sit.placeVIPs(subnets, members)
	}
	return nil
}

// placeVIPs chooses a subnet for each family of a new load balancer.
func (s *situation) placeVIPs(subnets subnetList, ofNodes openstack.Subnet) {
	anchor := ofNodes
	if s.Placement.SubnetID != "" {
		anchor = subnets.byID(s.Placement.SubnetID)
	} else if s.Placement.NetworkID != "" {
		anchor = openstack.Subnet{NetworkID: s.Placement.NetworkID}
	}
	family := s.Families[0]
	primary := subnets.beside(anchor, family)
	switch {
	case s.Placement.SubnetID != "" && anchor.ID == "":
		if s.Placement.SubnetID != s.Placement.MemberSubnetID {
			s.problem("the project sees no subnet %q: correct subnet-id", s.Placement.SubnetID)
		}
		return
	case s.Placement.NetworkID != "" && anchor.NetworkID != s.Placement.NetworkID:
		s.problem("subnet-id %s is not on network-id %s: name a subnet of that network, or only one of the two", anchor.ID, s.Placement.NetworkID)
		return
	case anchor.NetworkID == "":
		s.problem("the Nodes' subnet is not known, because no Node has a provider ID and an %s address of its server: wait for one, or set subnet-id", family)
		return
	case primary.ID == "":
		s.problem("the project sees no %s subnet on network %q: correct network-id or subnet-id, or spec.ipFamilies", family, anchor.NetworkID)
		return
	}
	s.vips = []vip{{openstack.VIP{SubnetID: primary.ID}, family}}
	if len(s.Families) > 1 && s.features.additionalVIPs() {
		if second := subnets.beside(primary, s.Families[1]); second.ID != "" {
			s.vips = append(s.vips, vip{openstack.VIP{SubnetID: second.ID}, s.Families[1]})
		}
	}
	if anchor.ID == "" && len(s.vips) == 1 && family == corev1.IPv4Protocol {
		s.vips[0].SubnetID = "" // given only a network, Octavia picks a subnet that has room
	}
}

// lookUpFloatingSource finds where a floating IP can come from, if one may have to be allocated.
func (m *Manager) lookUpFloatingSource(ctx context.Context, sit *situation) error {
	if !sit.wantsFloatingIP() || sit.guest || sit.attached() != nil {
		return nil
	}
	networks, err := m.network.ExternalNetworks(ctx, sit.Floating.NetworkID)
	if err != nil {
		return err
	}
	subnets, err := m.network.RecentSubnets(ctx)
	if err != nil {
		return err
	}
	source := &sit.floatingSource
	if source.networkID = sit.Floating.NetworkID; source.networkID == "" {
		if source.networkID, err = m.detectFloatingNetwork(ctx, sit, networks, subnets); source.networkID == "" {
			return err
		}
	} else if !slices.ContainsFunc(networks, func(n openstack.Network) bool { return n.ID == source.networkID }) {
		var offered []string
		for _, n := range networks {
			offered = append(offered, n.ID+" ("+n.Name+")")
		}
		sit.problem("floating-network-id %q is not an external network: use one of %q", source.networkID, offered)
		return nil
	}
	sit.chooseFloatingSubnets(subnets)
	return nil
}

// detectFloatingNetwork takes the first external network with IPv4, but prefers one that the VIP is routed to.
func (m *Manager) detectFloatingNetwork(ctx context.Context, sit *situation, networks []openstack.Network, subnets subnetList) (string, error) {
	var ids []string
	for _, n := range networks {
		// Most clouds hide external subnets, and a hidden one may well be IPv4.
		usable := slices.ContainsFunc(n.SubnetIDs, func(id string) bool { return !subnets.byID(id).CIDR.Addr().Is6() })
		if usable && (subnets.byID(sit.Floating.SubnetID).ID == "" || slices.Contains(n.SubnetIDs, sit.Floating.SubnetID)) {
			ids = append(ids, n.ID)
		}
	}
	if len(ids) == 0 {
		return "", nil
	}
	if len(ids) > 1 {
		v, _ := sit.vip(corev1.IPv4Protocol)
		routed, err := m.network.GatewayNetworks(ctx, v.SubnetID)
		if err != nil {
			return "", err
		}
		slices.SortStableFunc(ids, func(a, b string) int { return trueFirst(slices.Contains(routed, a), slices.Contains(routed, b)) })
	}
	return ids[0], nil
}

func (s *situation) chooseFloatingSubnets(subnets subnetList) {
	source := &s.floatingSource
	if id := s.Floating.SubnetID; id != "" {
		source.subnetIDs = []string{id}
		if subnet := subnets.byID(id); subnet.ID != "" && subnet.NetworkID != source.networkID {
			s.problem("floating-subnet-id %s is not on the external network %s: correct one of them", id, source.networkID)
		}
		return
	}
	if !s.Floating.Subnets.InUse() || s.RequestedIP.IsValid() {
		return
	}
	var names []string
	for _, subnet := range subnets {
		if subnet.NetworkID != source.networkID || !subnet.CIDR.Addr().Is4() {
			continue
		}
		if names = append(names, subnet.Name); s.Floating.Subnets.Matches(subnet.Name, subnet.Tags) {
			source.subnetIDs = append(source.subnetIDs, subnet.ID)
		}
	}
	if len(source.subnetIDs) == 0 {
		s.problem("no subnet of the external network %s matches %s: the project sees the IPv4 subnets %q there", source.networkID, s.Floating.Subnets, names)
	}
}

// lookUpCertificate checks a certificate before a listener is replaced or changed to use it.
func (m *Manager) lookUpCertificate(ctx context.Context, sit *situation) error {
	i := slices.IndexFunc(sit.Ports, func(port spec.Port) bool {
		if port.TLSRef == "" {
			return false
		}
		l := sit.listenerOn(port)
		return l == nil || l.TLSRef != port.TLSRef
	})
	if i < 0 || sit.settings.ContainerStore != "barbican" {
		return nil
	}
	err := m.cloud.CheckCertificate(ctx, sit.Ports[i].TLSRef)
	if errors.Is(err, context.Canceled) {
		return err
	}
	if err != nil {
		sit.problem("default-tls-container-ref cannot be used: %w; name a Barbican container or secret of this project", err)
	}
	return nil
}
