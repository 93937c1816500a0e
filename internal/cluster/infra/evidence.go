package infra

import (
	"slices"
	"strconv"
	"strings"

	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// item is a resource of a list.
type item struct {
	id string
	// marked is set if it looks like the result of creating the key in question.
	marked bool
}

func items[T any](list []T, describe func(T) item) []item {
	all := make([]item, len(list))
	for i, value := range list {
		all[i] = describe(value)
	}
	return all
}

// items returns the view's list of the key's kind.
func (v *view) items(key string) []item {
	kind, _ := kindOf(key)
	name, layout := v.nameOf(key), v.record.Layout
	switch kind {
	case kindNetwork:
		return items(v.networks, func(n openstack.Network) item { return item{n.ID, n.Name == name} })
	case kindSubnet:
		return items(v.subnets, func(s openstack.Subnet) item { return item{s.ID, s.Name == name} })
	case kindRouter:
		return items(v.routers, func(r openstack.Router) item { return item{r.ID, r.Name == name} })
	case kindGroup:
		return items(v.groups, func(g openstack.SecurityGroup) item { return item{g.ID, g.Name == name} })
	case kindServerGroup:
		return items(v.serverGroups, func(g openstack.ServerGroup) item { return item{g.ID, g.Name == name} })
	case kindKeypair:
		return items(v.keypairs, func(found string) item { return item{found, found == name} })
	case kindCredential:
		return items(v.credentials, func(c openstack.AppCredential) item { return item{c.ID, c.Name == name} })
	case kindLoadBalancer:
		return items(v.loadBalancers, func(b openstack.LoadBalancer) item { return item{b.ID, b.Name == name} })
	case kindServer:
		holder := v.machinePort(name).DeviceID // a server can be renamed
		return items(v.instances, func(s openstack.Server) item {
			return item{s.ID, (s.Name == name || s.ID == holder) && s.Metadata[clusterItem] == v.id}
		})
	case kindPort:
		return items(v.ports, func(p openstack.Port) item { return item{p.ID, p.Name == name} })
	case kindInterface:
		return items(v.ports, func(p openstack.Port) item { return item{p.ID, connects(p, layout.RouterID, layout.SubnetID)} })
	case kindFloatingIP: // where a description is refused, the port that the create named is the mark
		sentUnmarked := v.record.Resources[key].Before != nil && layout.FrontPortID != ""
		return items(v.floating, func(f openstack.FloatingIP) item {
			markedByPort := sentUnmarked && f.Description == "" && f.PortID == layout.FrontPortID
			return item{f.ID, (f.Description == name || markedByPort) && !v.keepsAddress(f)}
		})
	}
	return nil
}

func (v *view) listed(key, id string) bool {
	return slices.ContainsFunc(v.items(key), func(found item) bool { return found.id == id })
}

func connects(port openstack.Port, routerID, subnetID string) bool {
	return routerID != "" && port.DeviceID == routerID && onSubnet(port, subnetID)
}

func onSubnet(port openstack.Port, subnetID string) bool {
	return slices.ContainsFunc(port.FixedIPs, func(f openstack.FixedIP) bool { return f.SubnetID == subnetID })
}

// machinePort returns the zero value for a machine that has no port.
func (v *view) machinePort(machine string) openstack.Port {
	port, _ := v.port(v.idOf(keyOf(kindPort, machine)))
	return port
}

// candidate is a resource that has a key's mark, and is not the one that the record holds under that key.
type candidate struct {
	id string
	evidence
}

// candidates returns those of a key, the linked ones first.
func (v *view) candidates(key string) []candidate {
	var linked, others []candidate
	for _, found := range v.items(key) {
		if !found.marked || found.id == v.idOf(key) {
			continue
		}
		c := candidate{found.id, v.evidenceFor(key, found.id)}
		if c.linked && !c.foreign {
			linked = append(linked, c)
		} else {
			others = append(others, c)
		}
	}

	byID := func(a, b candidate) int { return strings.Compare(a.id, b.id) }
	slices.SortFunc(linked, byID)
	slices.SortFunc(others, byID)
	for i := range linked {
		linked[i].rivalled = len(linked) > 1
	}
	for i := range others {
		others[i].rivalled = len(linked)+len(others) > 1
	}
	return slices.Concat(linked, others)
}

// evidenceFor says how a resource is connected.
func (v *view) evidenceFor(key, id string) evidence {
	layout := v.record.Layout
	usedByMachine := func(uses func(openstack.Port) bool) bool {
		return slices.ContainsFunc(v.ports, func(port openstack.Port) bool { return uses(port) && ownsPort(v.record, port.ID) })
	}

	switch kind, machine := kindOf(key); kind {
	case kindServer:
		return v.serverEvidence(machine, id)
	case kindPort:
		return v.portEvidence(id)
	case kindFloatingIP:
		address, _ := first(v.floating, func(f openstack.FloatingIP) bool { return f.ID == id })
		onAPI := v.servesAPI(address.PortID)
		return evidence{needsLink: true, linked: onAPI, foreign: address.PortID != "" && !onAPI}
	case kindNetwork:
		return evidence{linked: usedByMachine(func(port openstack.Port) bool { return port.NetworkID == id })}
	case kindSubnet:
		return evidence{linked: usedByMachine(func(port openstack.Port) bool { return onSubnet(port, id) })}
	case kindGroup:
		return evidence{linked: usedByMachine(func(port openstack.Port) bool { return slices.Contains(port.SecurityGroups, id) })}
	case kindRouter:
		return evidence{linked: slices.ContainsFunc(v.ports, func(port openstack.Port) bool { return connects(port, id, layout.SubnetID) })}
	case kindLoadBalancer:
		loadBalancer, _ := first(v.loadBalancers, func(b openstack.LoadBalancer) bool { return b.ID == id })
		known := layout.SubnetID != ""
		return evidence{linked: known && loadBalancer.SubnetID == layout.SubnetID, foreign: known && loadBalancer.SubnetID != layout.SubnetID}
	case kindServerGroup:
		group, _ := first(v.serverGroups, func(g openstack.ServerGroup) bool { return g.ID == id })
		holdsOurs := slices.ContainsFunc(v.keys(kindServer), func(key string) bool { return slices.Contains(group.Members, v.idOf(key)) })
		return evidence{linked: holdsOurs, foreign: len(group.Members) > 0 && !holdsOurs}
	default: // a user has only one keypair or application credential of a name, so there are no copies
		return evidence{linked: true}
	}
}

// serverEvidence rests on the machine's port, which no copy of a server can have while the original runs.
func (v *view) serverEvidence(machine, id string) evidence {
	server, _ := first(v.instances, func(s openstack.Server) bool { return s.ID == id })
	port := v.machinePort(machine)
	holdsPort := port.DeviceID == id
	neverPlugged := len(server.Addresses) == 0 && (server.Status == statusBuilding || server.Status == statusError)
	portIsFree := port.ID != "" && port.DeviceID == ""

	// Once a machine has booted, cleat makes no other server for it.
	m := v.record.Machine(machine)
	awaited := m == nil || m.Stage == state.Planned
	return evidence{
		needsLink: true,
		linked:    awaited && (holdsPort || neverPlugged && portIsFree),
		foreign:   !holdsPort && !neverPlugged,
	}
}

func (v *view) portEvidence(id string) evidence {
	port, _ := v.port(id)
	holder, holderKnown := first(v.instances, func(s openstack.Server) bool { return s.ID == port.DeviceID })
	subnetID := v.record.Layout.SubnetID
	elsewhere := v.built && !onSubnet(port, subnetID)
	inOurGroup := slices.ContainsFunc(v.groups, func(g openstack.SecurityGroup) bool {
		return strings.HasPrefix(g.Name, v.mark+"-") && slices.Contains(port.SecurityGroups, g.ID)
	})
	return evidence{
		linked:  inOurGroup || onSubnet(port, subnetID),
		foreign: elsewhere || holderKnown && holder.Metadata[clusterItem] != v.id,
	}
}

// markedKeys returns the keys of a kind for which the cloud may hold a resource with the cluster's mark.
func (v *view) markedKeys(kind string) (keys []string) {
	user := v.cloud.Login().UserID
	switch kind {
	case kindPort:
		for _, port := range v.ports {
			machine, marked := strings.CutSuffix(port.Name, "-"+v.id)
			if _, _, named := v.parseMachineName(machine); marked && named {
				keys = append(keys, keyOf(kindPort, machine))
			}
		}
	case kindServer:
		for _, key := range v.keys(kindPort) {
			_, machine := kindOf(key)
			keys = append(keys, keyOf(kindServer, machine))
		}
	case kindServerGroup:
		for _, group := range v.serverGroups {
			keys = append(keys, v.serverGroupKeys(group)...)
		}
	case kindKeypair:
		for _, name := range v.keypairs {
			if hash, marked := strings.CutPrefix(name, v.nameOf(kindKeypair)); marked && len(hash) == len(shortHash(nil)) {
				keys = append(keys, keyOf(kindKeypair, user, hash))
			}
		}
	case kindGroup:
		keys = []string{controlPlaneGroup, nodeGroup, loadBalancerGroup}
	case kindCredential:
		keys = []string{keyOf(kindCredential, user)}
	default:
		keys = []string{kind}
	}
	return keys
}

// serverGroupKeys returns the key that a server group's name stands for, if there is one and the group is not recorded.
func (v *view) serverGroupKeys(group openstack.ServerGroup) []string {
	rest, marked := strings.CutPrefix(group.Name, v.mark+"-")
	if !marked || slices.ContainsFunc(v.keys(kindServerGroup), func(key string) bool { return v.idOf(key) == group.ID }) {
		return nil
	}
	for _, policy := range []string{"soft-anti-affinity", "anti-affinity", "soft-affinity", "affinity"} {
		if name, found := strings.CutSuffix(rest, "-"+policy); found {
			return []string{keyOf(kindServerGroup, name, policy)}
		}
	}
	return nil
}

// parseMachineName undoes the naming of addMachine.
func (p *Provisioner) parseMachineName(name string) (group string, serial int, ok bool) {
	short, _, _ := strings.Cut(p.cluster.Name, ".")
	rest, prefixed := strings.CutPrefix(name, short+"-")
	hyphen := strings.LastIndex(rest, "-")
	if !prefixed || hyphen < 1 {
		return "", 0, false
	}
	serial, err := strconv.Atoi(rest[hyphen+1:])
	return rest[:hyphen], serial, err == nil && serial > 0
}
