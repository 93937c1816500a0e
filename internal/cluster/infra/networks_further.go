package infra

import (
	"fmt"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/openstack"
)

// furtherNetworks are those on which Nova makes a port for each server of a group. It deletes them with the server.
type furtherNetworks struct {
	ids []string
	// takeGroups is set if those ports can have security groups.
	takeGroups bool
}

// resolveFurtherNetworks finds a group's networks, and reports those that its servers cannot have.
func (b *buildPlanner) resolveFurtherNetworks(g spec.Group) furtherNetworks {
	var networks []openstack.Network
	var further furtherNetworks
	for _, name := range g.Networks {
		network, err := resolve(spec.GroupField(g.Name, "networks"), name, b.observed.networks, networkIDAndName)
		switch {
		case err != nil:
			b.plan.addProblem(err)
		case network.ID == b.layout.NetworkID || slices.Contains(further.ids, network.ID):
			b.refuseGroup(g, "its servers would have two ports on network "+name, "remove it from networks")
		case len(network.SubnetIDs) == 0:
			b.refuseGroup(g, "network "+name+" has no subnet", "give it one, since Nova plugs no server into it without")
		default:
			b.checkFurtherSubnets(g, network)
			networks = append(networks, network)
			further.ids = append(further.ids, network.ID)
		}
	}

	// Nova takes one list of security groups for all the ports that it makes, and refuses it for an unsecured port.
	unsecured := filter(networks, openstack.Network.PortSecurityOff)
	further.takeGroups = len(networks) > 0 && len(unsecured) == 0
	switch {
	case further.takeGroups && b.portSecurityOff:
		b.refuseGroup(g, "its networks have port security and the cluster's own has none, which Nova refuses",
			"use networks without port security")
	case len(unsecured) == 0:
	case len(unsecured) < len(networks):
		b.refuseGroup(g, "of its networks, some have port security and some do not", "use networks of one kind")
	default:
		b.plan.Warnf("group %q: network %s has no port security, so every port of the servers is open to it",
			g.Name, unsecured[0].Name)
	}
	return further
}

// checkFurtherSubnets looks for subnets that would draw a server's other traffic to themselves.
func (b *buildPlanner) checkFurtherSubnets(g spec.Group, network openstack.Network) {
	ranges := append(spec.Prefixes([]string{b.spec.Network.PodCIDR, b.spec.Network.ServiceCIDR}), b.layout.Subnet)
	for _, subnet := range b.observed.subnets {
		if subnet.NetworkID != network.ID {
			continue
		}
		if overlapped, overlaps := find(ranges, subnet.CIDR.Overlaps); overlaps {
			problem := fmt.Sprintf("subnet %s of network %s overlaps the cluster's %s", subnet.CIDR, network.Name, overlapped)
			b.refuseGroup(g, problem, "use a network with other addresses")
		} else if subnet.GatewayIP != "" {
			b.plan.Warnf("group %q: subnet %s of network %s has a gateway, so the servers may send all their traffic that way: "+
				"run \"openstack subnet set --gateway none %s\"", g.Name, subnet.CIDR, network.Name, subnet.ID)
		}
	}
}
