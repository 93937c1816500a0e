package infra

import (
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
			networks = append(networks, network)
			further.ids = append(further.ids, network.ID)
		}
	}

	// Nova takes one list of security groups for all the ports that it makes, and refuses it for a port that can have none.
	unsecured := filter(networks, openstack.Network.PortSecurityOff)
	further.takeGroups = len(networks) > 0 && len(unsecured) == 0
	switch {
	case len(unsecured) == 0:
	case len(unsecured) < len(networks):
		b.refuseGroup(g, "of its networks, some have port security and some do not", "use networks of one kind")
	default:
		b.plan.Warnf("group %q: network %s has no port security, so every port of the servers is open to it",
			g.Name, unsecured[0].Name)
	}
	return further
}
