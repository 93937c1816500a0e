package lb

import (
	"context"
	"net/netip"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// This file reads what Neutron knows of the Nodes.

// healthError is the operating status of a member that its monitor finds dead, or cannot probe.
const healthError = "ERROR"

// preferMemberSubnet makes a Node with several ports a member with its address on the subnet that the settings name.
// It must run before anything is read by the Nodes' addresses.
func (o *observer) preferMemberSubnet(ctx context.Context, snap *snapshot) error {
	id := snap.want.Placement.MemberSubnetID
	if id == "" || !slices.ContainsFunc(snap.nodes.all, model.Node.HasChoiceOfAddress) {
		return nil
	}
	listed, err := o.clients.network.Subnets(ctx, id)
	if err != nil {
		return err
	}

	subnets := subnetList(listed)
	var ranges []netip.Prefix
	for _, family := range snap.want.Address.Families {
		ranges = append(ranges, subnets.beside(subnets.byID(id), family).CIDR)
	}

	if snap.holdsChanges() {
		snap.nodes.addressesHeld = slices.ContainsFunc(snap.nodes.selected, func(node model.Node) bool {
			return node.Preferring(ranges).Address(snap.family()) != node.Address(snap.family())
		})
		return nil
	}

	nodes := make([]model.Node, len(snap.nodes.all))
	for i, node := range snap.nodes.all {
		nodes[i] = node.Preferring(ranges)
	}
	snap.setNodes(nodes)
	return nil
}

// observeNodePorts reads the ports of the selected Nodes, and of those others that still have the owner's group.
func (o *observer) observeNodePorts(ctx context.Context, snap *snapshot) error {
	network, nodes := o.clients.network, &snap.nodes
	othersMayHaveGroup := len(snap.groups) > 0 && len(nodes.selected) < len(nodes.all)
	// Asking for the group's ports is cheaper than asking for those of all Nodes, but not every Neutron can.
	askByGroup := false
	if othersMayHaveGroup {
		askByGroup = network.FiltersByGroup(ctx)
	}

	asked := nodes.selected
	if othersMayHaveGroup && !askByGroup {
		asked = nodes.all
	}
	ports, err := network.PortsWithAddresses(ctx, nodeAddresses(asked, snap.family()))
	nodes.ports = ports
	if err != nil || !askByGroup {
		return err
	}

	inGroup, err := network.PortsInGroup(ctx, snap.groups[0].ID)
	if err != nil {
		return err
	}
	byAddress := map[netip.Addr][]openstack.Port{}
	for _, port := range inGroup {
		for _, fixed := range port.FixedIPs {
			byAddress[fixed.Address] = append(byAddress[fixed.Address], port)
		}
	}
	for _, node := range nodes.all {
		ports = append(ports, byAddress[node.Address(snap.family())]...)
	}
	nodes.ports = openstack.DistinctPorts(ports)
	return nil
}

// nodeAddresses returns the first address of a family of each Node that has one.
func nodeAddresses(nodes []model.Node, family model.Family) []netip.Addr {
	var addresses []netip.Addr
	for _, node := range nodes {
		if address := node.Address(family); address.IsValid() {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// observeNodeSubnets finds the subnet that holds each Node's address. The ovn provider looks for a member's port on the
// subnet that the member names, and its monitor sends no traffic to a member that is not found there.
func (o *observer) observeNodeSubnets(ctx context.Context, snap *snapshot) error {
	if !snap.features.ovn {
		return nil
	}

	workingSubnetIDs := map[netip.Addr]string{}
	for _, member := range snap.children.ownMembers {
		if member.Health != healthError {
			workingSubnetIDs[member.Address] = snap.loadBalancer.SubnetOf(member)
		}
	}

	subnetIDs := map[netip.Addr]string{}
	doubtfulNodes := map[netip.Addr]model.Node{}
	var doubtful []netip.Addr
	for _, node := range snap.nodes.selected {
		for _, family := range snap.want.Address.Families {
			address := node.Address(family)
			candidates := snap.subnets.holding(address)
			switch {
			case len(candidates) == 1:
				subnetIDs[address] = candidates[0]
			case slices.Contains(candidates, workingSubnetIDs[address]):
				subnetIDs[address] = workingSubnetIDs[address]
			case address.IsValid(): // several networks use its range, or its subnet is new
				doubtfulNodes[address] = node
				doubtful = append(doubtful, address)
			}
		}
	}

	ports, err := o.clients.network.PortsWithAddresses(ctx, doubtful)
	for address, node := range doubtfulNodes {
		subnetIDs[address] = subnetOfNode(node, address, ports)
	}
	snap.nodes.subnetIDs = subnetIDs
	return err
}

// subnetOfNode returns the subnet on which one of the ports holds an address for a Node's server, or "".
func subnetOfNode(node model.Node, address netip.Addr, ports []openstack.Port) string {
	if node.ServerID == "" {
		return ""
	}

	var holders []openstack.Port
	for _, port := range ports {
		if port.SubnetOf(address) != "" {
			holders = append(holders, port)
		}
	}

	for _, port := range holders {
		// A trunk's subport does not name the server. It counts if no other network has the address.
		isOnlySubport := len(holders) == 1 && port.DeviceOwner == "trunk:subport"
		if port.DeviceID == node.ServerID || isOnlySubport {
			return port.SubnetOf(address)
		}
	}
	return ""
}
