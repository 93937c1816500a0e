package infra

import (
	"slices"
	"strings"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// listedResource is a resource of any kind in an observation's lists.
type listedResource struct {
	id string
	// matchesKey is set if it looks like the result of creating the key in question.
	matchesKey bool
}

// matchByName describes a list whose resources are told by their names.
func matchByName[T any](list []T, wanted string, idAndName func(T) (string, string)) []listedResource {
	return matchBy(list, func(resource T) (string, bool) {
		id, name := idAndName(resource)
		return id, name == wanted
	})
}

func matchBy[T any](list []T, describe func(T) (id string, matchesKey bool)) []listedResource {
	all := make([]listedResource, len(list))
	for i, resource := range list {
		all[i].id, all[i].matchesKey = describe(resource)
	}
	return all
}

// listed returns the observation's list of the key's kind.
func (o *observation) listed(key string) []listedResource {
	name, layout := o.nameOf(key), o.record.Layout
	switch kindOf(key) {
	case kindNetwork:
		return matchByName(o.networks, name, networkIDAndName)
	case kindSubnet:
		return matchByName(o.subnets, name, subnetIDAndName)
	case kindRouter:
		return matchByName(o.routers, name, routerIDAndName)
	case kindSecurityGroup:
		return matchByName(o.securityGroups, name, securityGroupIDAndName)
	case kindServerGroup:
		return matchBy(o.serverGroups, func(g openstack.ServerGroup) (string, bool) { return g.ID, g.Name == name })
	case kindKeypair:
		return matchBy(o.keypairs, func(keypair string) (string, bool) { return keypair, keypair == name })
	case kindCredential:
		return matchBy(o.credentials, func(c openstack.AppCredential) (string, bool) { return c.ID, c.Name == name })
	case kindLoadBalancer:
		return matchBy(o.loadBalancers, func(b openstack.LoadBalancer) (string, bool) { return b.ID, b.Name == name })
	case kindPort:
		return matchBy(o.ports, func(p openstack.Port) (string, bool) { return p.ID, p.Name == name })
	case kindRouterInterface:
		return matchBy(o.ports, func(p openstack.Port) (string, bool) {
			return p.ID, isInterfaceBetween(p, layout.RouterID, layout.SubnetID)
		})
	case kindServer:
		port, _ := o.machinePort(name)
		return matchBy(o.servers, func(s openstack.Server) (string, bool) {
			isTheMachines := s.Name == name || s.ID == port.DeviceID // A server can be renamed.
			return s.ID, isTheMachines && o.hasClusterID(s)
		})
	case kindFloatingIP:
		return matchBy(o.floatingIPs, func(f openstack.FloatingIP) (string, bool) { return f.ID, o.looksAllocated(f) })
	default:
		return nil
	}
}

func (o *observation) isListed(key, id string) bool {
	return slices.ContainsFunc(o.listed(key), func(r listedResource) bool { return r.id == id })
}

// candidate is a resource that matches a key, and is not the one that the record holds under that key.
type candidate struct {
	id    string
	facts ownershipFacts
}

// candidates returns those of a key, the ones that are attached to the cluster first.
func (o *observation) candidates(key string) []candidate {
	var attached, others []candidate
	for _, r := range o.listed(key) {
		if !r.matchesKey || r.id == o.idOf(key) {
			continue
		}
		c := candidate{id: r.id, facts: o.attachmentFacts(key, r.id)}
		if c.facts.attached && !c.facts.attachedElsewhere {
			attached = append(attached, c)
		} else {
			others = append(others, c)
		}
	}

	byID := func(a, b candidate) int { return strings.Compare(a.id, b.id) }
	slices.SortFunc(attached, byID)
	slices.SortFunc(others, byID)
	for i := range attached {
		attached[i].facts.notUnique = len(attached) > 1
	}
	for i := range others {
		others[i].facts.notUnique = len(attached)+len(others) > 1
	}
	return slices.Concat(attached, others)
}

// attachmentFacts says what a resource is connected to.
func (o *observation) attachmentFacts(key, id string) ownershipFacts {
	switch kindOf(key) {
	case kindServer:
		return o.serverFacts(machineOf(key), id)
	case kindPort:
		return o.portFacts(id)
	case kindFloatingIP:
		address, _ := o.floatingIP(id)
		onAPI := o.isAPIPort(address.PortID)
		return ownershipFacts{mustBeAttached: true, attached: onAPI, attachedElsewhere: address.PortID != "" && !onAPI}
	case kindNetwork:
		return o.attachedIfAnyMachinePort(func(port openstack.Port) bool { return port.NetworkID == id })
	case kindSubnet:
		return o.attachedIfAnyMachinePort(func(port openstack.Port) bool { return isOnSubnet(port, id) })
	case kindSecurityGroup:
		return o.attachedIfAnyMachinePort(func(port openstack.Port) bool { return slices.Contains(port.SecurityGroups, id) })
	case kindRouter:
		return ownershipFacts{attached: o.routesClusterSubnet(id)}
	case kindLoadBalancer:
		return o.loadBalancerFacts(id)
	case kindServerGroup:
		members := o.serverGroup(id).Members
		hasOurs := slices.ContainsFunc(o.keys(kindServer), func(key string) bool {
			return slices.Contains(members, o.idOf(key))
		})
		return ownershipFacts{attached: hasOurs, attachedElsewhere: len(members) > 0 && !hasOurs}
	default:
		// A user has only one keypair or application credential of a name, so there are no copies.
		return ownershipFacts{attached: true}
	}
}

func (o *observation) attachedIfAnyMachinePort(uses func(openstack.Port) bool) ownershipFacts {
	attached := slices.ContainsFunc(o.ports, func(port openstack.Port) bool {
		return uses(port) && isMachinePort(o.record, port.ID)
	})
	return ownershipFacts{attached: attached}
}

func (o *observation) loadBalancerFacts(id string) ownershipFacts {
	subnetID := o.record.Layout.SubnetID
	if subnetID == "" {
		return ownershipFacts{}
	}
	loadBalancer, _ := find(o.loadBalancers, func(b openstack.LoadBalancer) bool { return b.ID == id })
	onClusterSubnet := loadBalancer.SubnetID == subnetID
	return ownershipFacts{attached: onClusterSubnet, attachedElsewhere: !onClusterSubnet}
}

// serverFacts rests on the machine's port, which no copy of a server can have while the original runs.
func (o *observation) serverFacts(machine, id string) ownershipFacts {
	server, _ := o.server(id)
	port, hasPort := o.machinePort(machine)
	isOnPort := port.DeviceID == id

	// Nova binds the port only after it has found a host.
	hasNotBooted := server.Status == machineset.StatusBuilding || server.Status == machineset.StatusError
	hasNoPortYet := hasNotBooted && len(server.Addresses) == 0
	mayGetPort := hasNoPortYet && hasPort && port.DeviceID == ""
	usesPort := isOnPort || mayGetPort

	// Once a machine has booted, cleat makes no other server for it.
	m := o.record.Machine(machine)
	isExpected := m == nil || m.Stage == state.Planned

	return ownershipFacts{
		mustBeAttached:    true,
		attached:          isExpected && usesPort,
		attachedElsewhere: !isOnPort && !hasNoPortYet,
	}
}

func (o *observation) portFacts(id string) ownershipFacts {
	port, _ := o.port(id)
	onClusterSubnet := isOnSubnet(port, o.record.Layout.SubnetID)
	inClusterGroup := slices.ContainsFunc(o.securityGroups, func(g openstack.SecurityGroup) bool {
		return strings.HasPrefix(g.Name, o.provisioner.mark+"-") && slices.Contains(port.SecurityGroups, g.ID)
	})

	server, serverIsListed := o.server(port.DeviceID)
	onForeignServer := serverIsListed && !o.hasClusterID(server)
	onForeignSubnet := o.layoutIsFinal && !onClusterSubnet

	return ownershipFacts{
		attached:          inClusterGroup || onClusterSubnet,
		attachedElsewhere: onForeignServer || onForeignSubnet,
	}
}
