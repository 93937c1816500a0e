package lb

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"cleat/internal/firewall"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// memberFirewalls judges whether the security groups on the members' ports let the load balancer's traffic through.
type memberFirewalls struct {
	snap *snapshot
	// byAddress lacks the members whose ports are not known. Ports with the same groups and settings share a Filter.
	byAddress map[netip.Addr]*firewall.Filter
	// onNodes holds the IDs of the groups that any of those ports has.
	onNodes map[string]bool
	// cluster is filled in only for the ovn provider.
	cluster clusterRanges
	// remoteGroups are those that the ports' rules name, as far as they can be read. They are read only for amphorae.
	remoteGroups map[string]openstack.SecurityGroup
	// outsidersOnly supposes that no client has a group of the Nodes.
	outsidersOnly bool
}

// readMemberFirewalls reads all that filters the traffic to the members. It takes lists that are up to maxAge old.
func readMemberFirewalls(
	ctx context.Context, network *inventory.Network, snap *snapshot, maxAge time.Duration,
) (*memberFirewalls, error) {
	ports, groups, err := readMemberPorts(ctx, network, snap, maxAge)
	if err != nil {
		return nil, err
	}
	f := newMemberFirewalls(snap, ports, groups)
	if !snap.features.amphora {
		return f, nil
	}

	// Only the projects of these groups matter, and those never change.
	f.remoteGroups, err = network.SecurityGroupsByID(ctx, f.otherRemoteGroupIDs(groups), unmanagedGroupAge)
	if err != nil && !openstack.Is(err, openstack.Denied) {
		return nil, err
	}
	return f, nil
}

// readMemberPorts reads the members' ports and their groups. A credential that may not do so learns nothing of them.
func readMemberPorts(
	ctx context.Context, network *inventory.Network, snap *snapshot, maxAge time.Duration,
) ([]openstack.Port, map[string]openstack.SecurityGroup, error) {
	if snap.settings.ManageSecurityGroups {
		return snap.nodes.ports, snap.nodes.groups, nil
	}

	addresses := addressesOf(snap.children.ownMembers)
	slices.SortFunc(addresses, netip.Addr.Compare)

	var groups map[string]openstack.SecurityGroup
	ports, err := network.RecentPortsWithAddresses(ctx, slices.Compact(addresses), maxAge)
	if err == nil {
		groups, err = network.SecurityGroupsOn(ctx, ports, maxAge)
	}
	if err != nil && !openstack.Is(err, openstack.Denied) {
		return nil, nil, err
	}
	return ports, groups, nil
}

func newMemberFirewalls(
	snap *snapshot, ports []openstack.Port, groups map[string]openstack.SecurityGroup,
) *memberFirewalls {
	f := &memberFirewalls{snap: snap, byAddress: map[netip.Addr]*firewall.Filter{}, onNodes: map[string]bool{}}
	if snap.features.ovn {
		f.cluster = newClusterRanges(snap, ports)
	}

	isMembers := memberPortTest(snap)
	filters := map[string]*firewall.Filter{}
	for _, port := range ports {
		key := firewall.KeyOf(port)
		if filters[key] == nil {
			filters[key] = new(firewall.FilterOf(port, groups))
		}
		for _, fixed := range port.FixedIPs {
			if isMembers(port, fixed) {
				f.byAddress[fixed.Address] = filters[key]
			}
		}
		for _, id := range port.SecurityGroups {
			f.onNodes[id] = true
		}
	}
	return f
}

// memberPortTest returns a test of whether a port's address is the one that a member sends to. Another network may use
// the same addresses, so the port must also be the Node's, or be on the member's subnet.
func memberPortTest(snap *snapshot) func(openstack.Port, openstack.FixedIP) bool {
	serverIDs := map[netip.Addr]string{}
	for _, node := range snap.nodes.selected {
		for _, address := range node.Addresses {
			serverIDs[address] = node.ServerID
		}
	}
	subnetIDs := map[netip.Addr]string{}
	for _, member := range snap.children.ownMembers {
		subnetIDs[member.Address] = snap.loadBalancer.SubnetOf(member)
	}

	return func(port openstack.Port, fixed openstack.FixedIP) bool {
		ofTheNode := port.DeviceID != "" && port.DeviceID == serverIDs[fixed.Address]
		return ofTheNode || fixed.SubnetID == subnetIDs[fixed.Address]
	}
}

// otherRemoteGroupIDs returns the IDs of the groups that a rule admits and no member has.
func (f *memberFirewalls) otherRemoteGroupIDs(groups map[string]openstack.SecurityGroup) []string {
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
func (f *memberFirewalls) doubtsAbout(port model.Port, pool *inventory.PoolTree) []Obstacle {
	if !f.snap.features.ovn {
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
func (f *memberFirewalls) obstaclesOf(port model.Port, pool *inventory.PoolTree) []Obstacle {
	byFamily := map[model.Family][]openstack.Member{}
	for _, member := range servingMembers(f.snap, pool.Members) {
		// A standby member has no pod, and so cannot make up for a blocked member that has one.
		if !owner.IsStandby(member.Name) {
			family := model.FamilyOf(member.Address)
			byFamily[family] = append(byFamily[family], member)
		}
	}

	var obstacles []Obstacle
	for _, family := range []model.Family{model.IPv4, model.IPv6} {
		members := byFamily[family]
		if found := f.findBlocked(members, port.Transport, pool.Monitor != nil); len(found.addresses) > 0 {
			obstacles = append(obstacles, f.describe(found, port, len(members)))
		}
	}
	return obstacles
}

// blockedFlow is a flow that a port does not let through.
type blockedFlow struct {
	flow    firewall.Flow
	verdict firewall.Verdict
}

// blockedMembers are those of a pool whose ports keep its traffic out.
type blockedMembers struct {
	addresses []netip.Addr
	// example is a flow that the first of them blocks.
	example blockedFlow
	advice  firewall.Advice
}

func (f *memberFirewalls) findBlocked(
	members []openstack.Member, transport model.Transport, monitored bool,
) blockedMembers {
	// path is all that a verdict depends on, so that thousands of members take only a few judgements.
	type path struct {
		filter      *firewall.Filter
		subnetID    string
		port        int
		monitorPort int
	}
	judged := map[path][]blockedFlow{}

	var found blockedMembers
	for _, member := range members {
		filter := f.byAddress[member.Address]
		if filter == nil {
			continue
		}

		key := path{
			filter:      filter,
			subnetID:    f.snap.loadBalancer.SubnetOf(member),
			port:        member.Port,
			monitorPort: member.MonitorPort,
		}
		if _, known := judged[key]; !known {
			judged[key] = f.blockedFlows(*filter, member, transport, monitored)
			for _, blocked := range judged[key] {
				found.advice.Add(*filter, blocked.verdict, blocked.flow)
			}
		}
		if len(judged[key]) == 0 {
			continue
		}

		if len(found.addresses) == 0 {
			found.example = judged[key][0]
		}
		found.addresses = append(found.addresses, member.Address)
	}
	return found
}

func (f *memberFirewalls) describe(blocked blockedMembers, port model.Port, memberCount int) Obstacle {
	obstacle := Obstacle{Partial: len(blocked.addresses) < memberCount, Fix: "run: " + blocked.advice.Commands()}

	whose := "the Nodes"
	if obstacle.Partial {
		whose = fmt.Sprintf("some Nodes, such as %s,", slices.MinFunc(blocked.addresses, netip.Addr.Compare))
	}
	failing := "do not admit"
	if blocked.example.verdict == firewall.RepliesBlocked {
		failing = "are stateless, and let out no replies to"
	} else if !f.snap.settings.ManageSecurityGroups {
		obstacle.Fix = "set [LoadBalancer] manage-security-groups = true, or " + obstacle.Fix
	}

	obstacle.Problem = fmt.Sprintf("the security groups (%s) of %s %s %s, which port %s needs",
		blocked.advice.Groups(), whose, failing, blocked.example.flow, port)
	return obstacle
}

// blockedFlows returns what a member's port keeps out of its traffic, and of its monitor's probes.
func (f *memberFirewalls) blockedFlows(
	filter firewall.Filter, member openstack.Member, transport model.Transport, monitored bool,
) []blockedFlow {
	targets := []model.Port{{Transport: transport, Number: member.Port}}
	if monitored && member.MonitorPort != 0 && f.snap.features.amphora {
		targets = append(targets, model.Port{Transport: model.TCP, Number: member.MonitorPort})
	}

	var blocked []blockedFlow
	for _, target := range targets {
		if first := firstIfAllBlocked(filter, f.sendersTo(member), target); first != nil {
			blocked = append(blocked, *first)
		}
	}
	return blocked
}

// firstIfAllBlocked returns the flow of the first sender if none reaches a port, or else nil.
func firstIfAllBlocked(filter firewall.Filter, senders []firewall.Flow, target model.Port) *blockedFlow {
	var first *blockedFlow
	for _, flow := range senders {
		flow.Protocol, flow.Port = string(target.Transport), target.Number
		verdict := filter.Judge(flow)
		if verdict == firewall.Open {
			return nil
		}
		if first == nil {
			first = &blockedFlow{flow: flow, verdict: verdict}
		}
	}
	return first
}

// sendersTo returns from where a member's traffic may come. With a vendor's provider that is not known.
func (f *memberFirewalls) sendersTo(member openstack.Member) []firewall.Flow {
	switch {
	case f.snap.features.ovn:
		return f.clients(model.FamilyOf(member.Address))
	case f.snap.features.amphora:
		return f.amphorae(member)
	default:
		return nil
	}
}

// clients returns the senders for the ovn provider, which keeps the client's address. A public load balancer that only
// the cluster itself reaches is dead. The clients of an internal one may be in any group and on any subnet.
func (f *memberFirewalls) clients(family model.Family) []firewall.Flow {
	snap := f.snap
	v, ok := snap.vips.of(family)
	if !ok {
		return nil
	}
	hasPublicAddress := snap.attachedFloatingIP() != nil
	if family == model.IPv6 {
		hasPublicAddress = !v.address.IsPrivate()
	}
	isPublic := hasPublicAddress && !snap.want.Address.Internal

	var flows []firewall.Flow
	for _, source := range snap.sourceRanges().of(family) {
		flow := firewall.Flow{Source: source}
		if isPublic && source.Bits() == 0 {
			flow.NotFrom = f.cluster.holdsNoClient
		} else {
			flow.InGroup = func(id string) bool { return !f.outsidersOnly || !f.onNodes[id] }
		}
		flows = append(flows, flow)
	}
	return flows
}

// amphorae returns the senders for the amphora provider. An amphora sends from an address on the member's subnet or,
// to a member that is not on that subnet, perhaps from the VIP's.
func (f *memberFirewalls) amphorae(member openstack.Member) []firewall.Flow {
	snap := f.snap
	subnets := []netip.Prefix{snap.subnets.byID(snap.loadBalancer.SubnetOf(member)).CIDR}
	if v, ok := snap.vips.of(model.FamilyOf(member.Address)); ok && !subnets[0].Contains(member.Address) {
		subnets = append(subnets, snap.subnets.byID(v.subnetID).CIDR)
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

// amphoraMayHave reports whether an amphora's port may have a security group. Those ports are hidden from the project.
// They have a group of Octavia's own or those in vip_sg_ids, and never another group of the project.
func (f *memberFirewalls) amphoraMayHave(groupID string) bool {
	b := f.snap.loadBalancer
	group, readable := f.remoteGroups[groupID]
	madeByOctavia := group.Name == "lb-"+b.ID // Octavia may run in this very project
	if madeByOctavia || slices.Contains(b.VIPGroups, groupID) {
		return true
	}

	ofTheProject := readable && cmp.Or(group.ProjectID, group.TenantID) == cmp.Or(b.ProjectID, b.TenantID)
	return !ofTheProject && !f.onNodes[groupID]
}
