package lb

import (
	"context"
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// This file finds out on which subnets the VIPs and the members are, or will be.

type subnetList []openstack.Subnet

// byID returns the zero value for a subnet that the project does not see.
func (l subnetList) byID(id string) openstack.Subnet {
	i := slices.IndexFunc(l, func(subnet openstack.Subnet) bool { return subnet.ID == id })
	if i < 0 {
		return openstack.Subnet{}
	}
	return l[i]
}

// beside returns the subnet itself if it is of a family, or else the first such subnet on its network.
func (l subnetList) beside(subnet openstack.Subnet, family model.Family) openstack.Subnet {
	for _, other := range append([]openstack.Subnet{subnet}, l...) {
		if other.ID != "" && other.NetworkID == subnet.NetworkID && model.FamilyOf(other.CIDR.Addr()) == family {
			return other
		}
	}
	return openstack.Subnet{}
}

// holding returns the IDs of the subnets in whose range an address lies.
func (l subnetList) holding(address netip.Addr) []string {
	var ids []string
	for _, subnet := range l {
		if subnet.CIDR.Contains(address) {
			ids = append(ids, subnet.ID)
		}
	}
	return ids
}

func (o *observer) observeSubnets(ctx context.Context, snap *snapshot) error {
	placement := snap.want.Placement
	memberSubnetID, err := o.memberSubnetID(ctx, snap)
	if err != nil {
		return err
	}

	if snap.exists() {
		snap.subnets, err = o.clients.network.Subnets(ctx, memberSubnetID, snap.loadBalancer.SubnetID)
	} else { // a subnet of the other family may be new too, and nothing names that
		snap.subnets, err = o.clients.network.RecentSubnets(ctx, memberSubnetID, placement.SubnetID)
	}
	if err != nil {
		return err
	}

	memberSubnet := snap.subnets.byID(memberSubnetID)
	if memberSubnet.ID == "" && placement.MemberSubnetID != "" {
		snap.addProblem(fault.Errorf("the project sees no subnet %q", memberSubnetID).
			WithFix("correct subnet-id or member-subnet-id"))
	}
	if err := o.observeVIPs(ctx, snap, memberSubnet); err != nil {
		return err
	}

	snap.memberSubnets = memberSubnetsByFamily(snap, memberSubnet)
	if snap.settings.ManageSecurityGroups && snap.exists() && snap.memberSubnets[snap.family()].ID == "" {
		snap.addProblem(fault.Errorf("the members' subnet is not known, so no security group rule can be made").
			WithFix("set member-subnet-id"))
	}
	return nil
}

// memberSubnetsByFamily returns, for each family, the subnet on the same network as the given one.
func memberSubnetsByFamily(snap *snapshot, memberSubnet openstack.Subnet) map[model.Family]openstack.Subnet {
	byFamily := map[model.Family]openstack.Subnet{}
	for _, family := range snap.want.Address.Families {
		subnet := snap.subnets.beside(memberSubnet, family)

		staysAsGiven := subnet.ID == "" || snap.holdsChanges()
		if family == snap.family() && staysAsGiven {
			subnet = memberSubnet
		}
		if subnet.ID == "" { // Octavia reaches a member without a subnet from the VIP's
			v, _ := snap.vips.of(family)
			subnet = snap.subnets.byID(v.subnetID)
		}
		byFamily[family] = subnet
	}
	return byFamily
}

// memberSubnetID returns the subnet that is named, or else that the members have, or else that the Nodes are on.
func (o *observer) memberSubnetID(ctx context.Context, snap *snapshot) (string, error) {
	placement := snap.want.Placement
	if placement.MemberSubnetID != "" {
		return placement.MemberSubnetID, nil
	}

	existing := slices.DeleteFunc(slices.Clone(snap.children.ownMembers), func(m openstack.Member) bool {
		return model.FamilyOf(m.Address) != snap.family()
	})
	if len(existing) > 0 {
		first := slices.MinFunc(existing, func(a, b openstack.Member) int { return a.Address.Compare(b.Address) })
		return snap.loadBalancer.SubnetOf(first), nil
	}

	if placement.NetworkID != "" && !snap.settings.ManageSecurityGroups {
		return "", nil
	}
	return o.subnetOfNodes(ctx, snap)
}

// subnetOfNodes returns the subnet of the first address that Nodes report, or "". It asks about a few Nodes only, and
// prefers selected ones.
func (o *observer) subnetOfNodes(ctx context.Context, snap *snapshot) (string, error) {
	const sampleSize = 10
	nodes := snap.want.Nodes

	var sample []model.Node
	var addresses []netip.Addr
	for _, list := range [][]model.Node{nodesWhere(nodes.All, nodes.Selector.Selects), nodes.All} {
		for _, node := range list {
			address := node.Address(snap.family())
			if len(sample) < sampleSize && !node.Leaving && address.IsValid() {
				sample = append(sample, node)
				addresses = append(addresses, address)
			}
		}
	}

	ports, err := o.clients.network.PortsWithAddresses(ctx, addresses)
	if err != nil {
		return "", err
	}
	for i, node := range sample {
		if id := subnetOfNode(node, addresses[i], ports); id != "" {
			return id, nil
		}
	}
	return "", nil
}

func (o *observer) observeVIPs(ctx context.Context, snap *snapshot, memberSubnet openstack.Subnet) error {
	placement := snap.want.Placement
	switch {
	case snap.exists():
		return readVIPs(snap)
	case placement.PortID != "":
		return o.placeVIPOnPort(ctx, snap)
	}

	// member-subnet-id says where the members are, and not where the VIP goes.
	fallback := memberSubnet
	if placement.SubnetID == "" && placement.NetworkID == "" && placement.MemberSubnetID != "" {
		id, err := o.subnetOfNodes(ctx, snap)
		if err != nil {
			return err
		}
		if ofNodes := snap.subnets.byID(id); ofNodes.ID != "" {
			fallback = ofNodes
		}
	}

	vips, problem := placeVIPs(snap, fallback)
	snap.vips = vips
	if problem != nil {
		snap.addProblem(problem)
	}
	return nil
}

// readVIPs takes them from the load balancer that exists.
func readVIPs(snap *snapshot) error {
	b := snap.loadBalancer
	for _, v := range b.VIPs() {
		snap.vips = append(snap.vips, vip{family: model.FamilyOf(v.Address), subnetID: v.SubnetID, address: v.Address})
	}

	// With the ovn provider an additional VIP has a port of its own, and the floating IP is on that.
	for _, v := range b.AdditionalVIPs {
		takesFloatingIP := v.Address.Is4() && v.Address == b.IPv4Address()
		if takesFloatingIP && v.PortID == "" && snap.features.ovn && b.Status == openstack.ProvisioningActive {
			return waitError{fault.Errorf("load balancer %s has the address %s, but Neutron shows no port with it, "+
				"so its floating IP is not known", b.ID, v.Address).WithFix("if that lasts, tell the cloud's operator")}
		}
	}
	return nil
}

// placeVIPOnPort takes the VIP of a new load balancer from the port that the owner supplies.
func (o *observer) placeVIPOnPort(ctx context.Context, snap *snapshot) error {
	portID := snap.want.Placement.PortID
	ports, err := o.clients.api.PortsByID(ctx, portID)
	if err != nil {
		return err
	}
	if len(ports) == 0 || len(ports[0].FixedIPs) == 0 {
		snap.addProblem(fault.Errorf("the project sees no port %q with an address", portID).
			WithFix("correct the annotation %s", snap.want.SettingNames.PortID))
		return nil
	}

	// Of several addresses, Octavia takes the one that is asked for, or else the first.
	for i, ip := range ports[0].FixedIPs {
		family := model.FamilyOf(ip.Address)
		if i == 0 || snap.wantedVIP(family) == ip.Address {
			snap.vips = vipList{{family: family, subnetID: ip.SubnetID}}
		}
	}
	return nil
}

// placeVIPs chooses a subnet for each family of a new load balancer. fallback is used if the owner names no place.
func placeVIPs(snap *snapshot, fallback openstack.Subnet) (vipList, error) {
	placement, families := snap.want.Placement, snap.want.Address.Families

	chosen := fallback
	switch {
	case placement.SubnetID != "":
		chosen = snap.subnets.byID(placement.SubnetID)
	case placement.NetworkID != "":
		chosen = openstack.Subnet{NetworkID: placement.NetworkID}
	}
	primary := snap.subnets.beside(chosen, families[0])

	subnetIsUnknown := placement.SubnetID != "" && chosen.ID == ""
	switch {
	case subnetIsUnknown && placement.SubnetID == placement.MemberSubnetID:
		return nil, nil // observeSubnets has reported it as the members' subnet
	case subnetIsUnknown:
		return nil, fault.Errorf("the project sees no subnet %q", placement.SubnetID).WithFix("correct subnet-id")
	case placement.NetworkID != "" && chosen.NetworkID != placement.NetworkID:
		return nil, fault.Errorf("subnet-id %s is not on network-id %s", chosen.ID, placement.NetworkID).
			WithFix("name a subnet of that network, or only one of the two")
	case chosen.NetworkID == "":
		return nil, fault.Errorf("the Nodes' subnet is not known, because no Node has a provider ID and an %s address "+
			"of its server", families[0]).WithFix("wait for one, or set subnet-id")
	case primary.ID == "":
		return nil, fault.Errorf("the project sees no %s subnet on network %q", families[0], chosen.NetworkID).
			WithFix("correct network-id or subnet-id, or %s", snap.want.SettingNames.Families)
	}

	vips := vipList{{family: families[0], subnetID: primary.ID}}
	if len(families) > 1 && snap.features.additionalVIPs() {
		if second := snap.subnets.beside(primary, families[1]); second.ID != "" {
			vips = append(vips, vip{family: families[1], subnetID: second.ID})
		}
	}
	if chosen.ID == "" && len(vips) == 1 && families[0] == model.IPv4 {
		vips[0].subnetID = "" // given only a network, Octavia picks an IPv4 subnet that has room
	}
	return vips, nil
}
