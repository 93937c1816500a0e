package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/firewall"
	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// usualPodRange is in bits. A wider rule, such as one for 10.0.0.0/8, is likely meant for clients too.
const usualPodRange = 16

// memberFirewalls holds what filters the traffic to each member of a Service.
type memberFirewalls struct {
	// situation has the members' ports as its nodePorts.
	situation *situation
	// byAddress lacks the members whose ports are not known. Ports of one kind share a Filter.
	byAddress map[netip.Addr]*firewall.Filter
	// onNodes holds the IDs of the groups that any of those ports has.
	onNodes map[string]bool
	// remoteGroups are those that the ports' rules name, as far as they can be read. They are read only for amphorae.
	remoteGroups map[string]openstack.SecurityGroup
	// outsidersOnly supposes that no client has a group of the Nodes.
	outsidersOnly bool
}

func (p *planner) newMemberFirewalls(ports []openstack.Port, groups map[string]openstack.SecurityGroup) *memberFirewalls {
	sit := *p.situation
	sit.nodePorts = ports
	f := &memberFirewalls{situation: &sit, byAddress: map[netip.Addr]*firewall.Filter{}, onNodes: map[string]bool{}}

	// Another network may use the same addresses, so a port must also be the Node's, or on the member's subnet.
	servers, subnets := map[netip.Addr]string{}, map[netip.Addr]string{}
	for _, node := range p.selected {
		for _, address := range node.Addresses {
			servers[address] = node.ServerID
		}
	}
	for _, member := range p.members() {
		subnets[member.Address] = p.subnetOf(member)
	}

	filters := map[string]*firewall.Filter{}
	for _, port := range ports {
		key := firewall.KeyOf(port)
		if filters[key] == nil {
			filters[key] = new(firewall.FilterOf(port, groups))
		}
		for _, fixed := range port.FixedIPs {
			ofTheNode := port.DeviceID != "" && port.DeviceID == servers[fixed.Address]
			if ofTheNode || fixed.SubnetID == subnets[fixed.Address] {
				f.byAddress[fixed.Address] = filters[key]
			}
		}
		for _, id := range port.SecurityGroups {
			f.onNodes[id] = true
		}
	}
	return f
}

// otherRemoteGroups returns the IDs of the groups that a rule admits and no member has.
func (f *memberFirewalls) otherRemoteGroups(groups map[string]openstack.SecurityGroup) []string {
	var ids []string
	for _, group := range groups {
		for _, rule := range group.Rules {
			if rule.RemoteGroup != "" && !isEgress(rule) && !f.onNodes[rule.RemoteGroup] {
				ids = append(ids, rule.RemoteGroup)
			}
		}
	}
	return ids
}

// doubtsAbout returns what would keep out every client that shares no security group with the Nodes.
func (f *memberFirewalls) doubtsAbout(port spec.Port, pool *inventory.PoolTree) []Obstacle {
	if !f.situation.features.ovn {
		return nil
	}
	strict := *f
	strict.outsidersOnly = true

	doubts := slices.DeleteFunc(strict.obstaclesOf(port, pool), func(o Obstacle) bool { return o.Partial })
	for i := range doubts {
		doubts[i].Problem = "only servers that share a security group with the Nodes can reach it: " + doubts[i].Problem
	}
	return doubts
}

// obstaclesOf judges each family by itself, since without a proxy a client reaches only the members of its own.
func (f *memberFirewalls) obstaclesOf(port spec.Port, pool *inventory.PoolTree) []Obstacle {
	byFamily := map[corev1.IPFamily][]openstack.Member{}
	for _, member := range f.situation.servingMembers(pool.Members) {
		family := spec.FamilyOf(member.Address)
		if !isStandby(member.NewMember) { // it has no pod, and so cannot make up for a blocked one that has
			byFamily[family] = append(byFamily[family], member)
		}
	}

	var obstacles []Obstacle
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		if obstacle, found := f.obstacleAmong(byFamily[family], port, pool.Monitor != nil); found {
			obstacles = append(obstacles, obstacle)
		}
	}
	return obstacles
}

// blockedFlow is a flow that a port does not let through.
type blockedFlow struct {
	firewall.Flow
	verdict firewall.Verdict
}

func (f *memberFirewalls) obstacleAmong(members []openstack.Member, port spec.Port, monitored bool) (Obstacle, bool) {
	// path is all that a verdict depends on, so that thousands of members take a few judgements.
	type path struct {
		filter            *firewall.Filter
		subnetID          string
		port, monitorPort int
	}
	judged := map[path][]blockedFlow{}

	var advice firewall.Advice
	var first blockedFlow
	var blocked []netip.Addr
	for _, member := range members {
		key := path{f.byAddress[member.Address], f.situation.subnetOf(member), member.Port, member.MonitorPort}
		if key.filter == nil {
			continue
		}
		if _, ok := judged[key]; !ok {
			judged[key] = f.blockedFlows(*key.filter, member, port, monitored)
			for _, flow := range judged[key] {
				advice.Add(*key.filter, flow.verdict, flow.Flow)
			}
		}
		if len(judged[key]) == 0 {
			continue
		}
		if len(blocked) == 0 {
			first = judged[key][0]
		}
		blocked = append(blocked, member.Address)
	}
	if len(blocked) == 0 {
		return Obstacle{}, false
	}

	obstacle := Obstacle{Partial: len(blocked) < len(members), Fix: "run: " + advice.Commands()}
	whose := "the Nodes"
	if obstacle.Partial {
		whose = fmt.Sprintf("some Nodes, such as %s,", slices.MinFunc(blocked, netip.Addr.Compare))
	}
	fault := "do not admit"
	if first.verdict == firewall.RepliesBlocked {
		fault = "are stateless, and let out no replies to"
	} else if !f.situation.settings.ManageSecurityGroups {
		obstacle.Fix = "set [LoadBalancer] manage-security-groups = true, or " + obstacle.Fix
	}
	obstacle.Problem = fmt.Sprintf("the security groups (%s) of %s %s %s, which port %s needs", advice.Groups(), whose, fault, first.Flow, label(port))
	return obstacle, true
}

// blockedFlows returns what a member's port keeps out of its traffic, and of its monitor's probes.
func (f *memberFirewalls) blockedFlows(filter firewall.Filter, member openstack.Member, port spec.Port, monitored bool) []blockedFlow {
	targets := []portKey{{port.Transport, member.Port}}
	if monitored && member.MonitorPort != 0 && f.situation.features.amphora {
		targets = append(targets, portKey{corev1.ProtocolTCP, member.MonitorPort})
	}

	var blocked []blockedFlow
	for _, target := range targets {
		var refused []blockedFlow
		senders := f.sendersTo(member)
		for _, flow := range senders {
			flow.Protocol, flow.Port = string(target.transport), target.number
			verdict := filter.Judge(flow)
			if verdict == firewall.Open {
				break
			}
			refused = append(refused, blockedFlow{flow, verdict})
		}
		if len(senders) > 0 && len(refused) == len(senders) {
			blocked = append(blocked, refused[0])
		}
	}
	return blocked
}

// sendersTo returns from where a member's traffic may come, or nothing if that is not known, as with a vendor's provider.
func (f *memberFirewalls) sendersTo(member openstack.Member) []firewall.Flow {
	switch {
	case f.situation.features.ovn:
		return f.clients(spec.FamilyOf(member.Address))
	case f.situation.features.amphora:
		return f.amphorae(member)
	default:
		return nil
	}
}

// clients is for ovn, which keeps the client's address. A public Service that only the cluster itself reaches is dead.
// The clients of an internal one may be in any group and on any subnet.
func (f *memberFirewalls) clients(family corev1.IPFamily) []firewall.Flow {
	sit := f.situation
	v, ok := sit.vip(family)
	if !ok {
		return nil
	}
	public := sit.attached() != nil
	if family == corev1.IPv6Protocol {
		public = !v.Address.IsPrivate()
	}

	var flows []firewall.Flow
	for _, source := range sit.rangesOf(family) {
		flow := firewall.Flow{Source: source}
		if public && !sit.Internal && source.Bits() == 0 {
			flow.NotFrom = sit.holdsOnlyTheCluster
		} else {
			flow.InGroup = func(id string) bool { return !f.outsidersOnly || !f.onNodes[id] }
		}
		flows = append(flows, flow)
	}
	return flows
}

// holdsOnlyTheCluster reports whether a rule for that range is meant for Nodes or pods, and for no client.
func (s *situation) holdsOnlyTheCluster(addresses netip.Prefix) bool {
	likelyPods := addresses.Bits() >= usualPodRange && s.mayBePodRange(addresses)
	return likelyPods || s.isPodRange(addresses) || s.isOnMemberSubnet(addresses)
}

// amphoraMayHave is false for the project's own groups, unless the user has given them to the VIP.
func (f *memberFirewalls) amphoraMayHave(groupID string) bool {
	loadBalancer := f.situation.loadBalancer
	group, readable := f.remoteGroups[groupID]
	ofTheProject := readable && cmp.Or(group.ProjectID, group.TenantID) == cmp.Or(loadBalancer.ProjectID, loadBalancer.TenantID)
	madeByOctavia := group.Name == "lb-"+loadBalancer.ID // it may run in this very project
	if madeByOctavia || slices.Contains(loadBalancer.VIPGroups, groupID) {
		return true
	}
	return !ofTheProject && !f.onNodes[groupID]
}

// amphorae send from an address on the member's subnet or, to a member that is not on it, perhaps from the VIP's.
// Their ports are hidden from the project, and have groups of their own, or those in vip_sg_ids.
func (f *memberFirewalls) amphorae(member openstack.Member) []firewall.Flow {
	sit := f.situation
	subnets := []netip.Prefix{sit.subnets.byID(sit.subnetOf(member)).CIDR}
	if v, ok := sit.vip(spec.FamilyOf(member.Address)); ok && !subnets[0].Contains(member.Address) {
		subnets = append(subnets, sit.subnets.byID(v.SubnetID).CIDR)
	}

	var flows []firewall.Flow
	for _, subnet := range subnets {
		if !subnet.IsValid() || subnet.Addr().Is4() != member.Address.Is4() {
			return nil
		}
		flows = append(flows, firewall.Flow{Source: subnet, InGroup: f.amphoraMayHave})
	}
	return flows
}
