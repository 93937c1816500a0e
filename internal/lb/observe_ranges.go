package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"cleat/internal/fault"
	"cleat/internal/firewall"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// With the ovn provider, the owner's security group on the Nodes is all that enforces its source ranges. A port admits
// what any of its groups admits, so this file looks for other rules that let more clients in.

// nodeGroupsAge lets the Nodes' groups come from the list in which this round has looked for the owner's own.
const nodeGroupsAge = time.Minute

// rangeCheck says how well the source ranges hold on the Nodes' ports.
type rangeCheck struct {
	// failure says why they cannot be enforced, or is nil.
	failure error
	// gaps tell of Nodes that are left out, and of openings that are too small or uncertain to close the owner for.
	gaps []error
}

// observeNodeGroups reads the other security groups on the Nodes' ports, and checks the source ranges against them.
func (o *observer) observeNodeGroups(ctx context.Context, snap *snapshot) (err error) {
	if !snap.settings.ManageSecurityGroups {
		return nil
	}
	snap.nodes.groups, err = o.clients.network.SecurityGroupsOn(ctx, snap.nodes.ports, nodeGroupsAge)
	if err != nil || !snap.filtersByRules() {
		return err
	}

	groupsOnNodes, err := o.groupsOnNodes(ctx, snap)
	if err != nil {
		return err
	}
	checker := &rangeChecker{
		snap:          snap,
		groupsOnNodes: groupsOnNodes,
		wanted:        newRangeSet(mergedRanges(snap.want.Firewall.SourceRanges)),
		cluster:       newClusterRanges(snap, snap.nodes.ports),
		noted:         map[string]bool{},
	}
	snap.nodes.selected = checker.nodesThatFilter()
	snap.rangeCheck = checker.result
	return nil
}

// groupsOnNodes returns the IDs of the groups that any Node has. For that it also reads the ports of the Nodes that are
// no members, as those of a control plane mostly are.
func (o *observer) groupsOnNodes(ctx context.Context, snap *snapshot) (map[string]bool, error) {
	var addresses []netip.Addr
	serverIDs := map[string]bool{}
	for _, node := range snap.nodes.all {
		if address := node.Address(snap.family()); address.IsValid() && !snap.want.Nodes.Selector.Selects(node) {
			addresses = append(addresses, address)
			serverIDs[node.ServerID] = true
		}
	}
	others, err := o.clients.network.RecentPortsWithAddresses(ctx, addresses, nodeGroupsAge)
	if err != nil {
		return nil, fmt.Errorf("read the ports of the Nodes that are no members: %w", err)
	}
	others = slices.DeleteFunc(others, func(port openstack.Port) bool { return !serverIDs[port.DeviceID] })

	ids := map[string]bool{}
	for _, port := range slices.Concat(snap.nodes.ports, others) {
		for _, id := range port.SecurityGroups {
			ids[id] = true
		}
	}
	return ids, nil
}

// rangeChecker judges the security groups on the members' ports. It does no I/O.
type rangeChecker struct {
	snap          *snapshot
	groupsOnNodes map[string]bool
	wanted        rangeSet
	cluster       clusterRanges

	result rangeCheck
	// noted holds the subjects of the gaps in result, so that each is told once.
	noted map[string]bool
}

// nodesThatFilter checks all ports, and returns the Nodes that may be members. If the ranges fail on only some Nodes
// of a load balancer that exists, those are left out, so that one Node with the wrong groups does not close it all.
func (c *rangeChecker) nodesThatFilter() []model.Node {
	snap := c.snap
	openAddresses, cause := c.findOpenAddresses()
	if cause == nil {
		return snap.nodes.selected
	}

	remaining := nodesWhere(snap.nodes.selected, func(node model.Node) bool {
		return !slices.ContainsFunc(node.Addresses, func(address netip.Addr) bool { return openAddresses[address] })
	})
	anyCanServe := slices.ContainsFunc(remaining, func(node model.Node) bool {
		return !node.ShutOff && node.Address(snap.family()).IsValid()
	})
	if !snap.exists() || snap.holdsChanges() || !anyCanServe {
		c.result.failure = cause
		return snap.nodes.selected
	}

	const consequence = "Some Nodes are no members, since the source ranges would not hold on them"
	c.noteGap("Nodes", fmt.Errorf("%s: %w", consequence, cause))
	return remaining
}

// findOpenAddresses returns the addresses of the ports on which the ranges fail, and the cause on the first of them.
func (c *rangeChecker) findOpenAddresses() (open map[netip.Addr]bool, firstCause error) {
	open = map[netip.Addr]bool{}
	causes := map[string]error{} // ports with the same groups and settings are checked once

	for _, port := range c.snap.memberNodePorts() {
		key := firewall.KeyOf(port)
		if _, checked := causes[key]; !checked {
			causes[key] = c.checkPort(port)
		}
		if causes[key] == nil {
			continue
		}

		if firstCause == nil {
			firstCause = causes[key]
		}
		for _, fixed := range port.FixedIPs {
			open[fixed.Address] = true
		}
	}
	return open, firstCause
}

// checkPort says why a member's port admits clients whom the source ranges keep out, or returns nil.
func (c *rangeChecker) checkPort(port openstack.Port) error {
	filter := firewall.FilterOf(port, c.snap.nodes.groups)
	if filter.Off {
		return fault.Errorf("port %s of a Node has no port security, so the ovn provider lets everyone reach that Node",
			port.ID).WithFix("set port security on the port, or leave the Node out with node-selector")
	}
	if filter.Doubt != "" {
		c.noteDoubt(port, filter.Doubt)
	}

	ownName := c.snap.identity.Names.Group()
	filter.Groups = slices.DeleteFunc(filter.Groups, func(g openstack.SecurityGroup) bool { return g.Name == ownName })
	for _, flow := range c.flowsToNodePorts() {
		for _, opening := range filter.Openings(flow) {
			if err := c.checkOpening(opening, flow); err != nil {
				return err
			}
		}
	}
	return nil
}

// flowsToNodePorts returns the traffic from everyone to each of the owner's node ports.
func (c *rangeChecker) flowsToNodePorts() []firewall.Flow {
	var flows []firewall.Flow
	for _, pool := range c.snap.wanted.pools {
		for _, port := range pool.NodePorts() {
			for _, family := range c.snap.memberFamilies(pool.Transport()) {
				flow := firewall.Flow{Source: family.Everyone(), Protocol: string(pool.Transport()), Port: port.Number}
				flows = append(flows, flow)
			}
		}
	}
	return flows
}

// noteDoubt keeps a new owner from being published. One that serves already is not closed for a doubt.
func (c *rangeChecker) noteDoubt(port openstack.Port, doubt string) {
	problem := fault.Errorf("the source ranges may not hold on port %s of a Node, since %s", port.ID, doubt).
		WithFix("use the amphora provider, or leave the Node out with node-selector")

	serves := c.snap.want.Record.HasStatus || len(c.snap.children.ownListeners) > 0
	switch {
	case serves:
		c.noteGap(port.ID, fmt.Errorf("%s, but %w", "The "+c.snap.kind()+" stays published", problem))
	case c.result.failure == nil:
		c.result.failure = problem
	}
}

// checkOpening judges one rule that opens a node port. It passes the rules by which the cluster's own servers and pods
// reach each other. Nearly every cluster has them, and they admit nobody from outside.
func (c *rangeChecker) checkOpening(opening firewall.Opening, flow firewall.Flow) error {
	const checkSenders = "check that those senders may reach the Service, or keep the rule off its node ports"
	rule := fmt.Sprintf("rule %s of security group %q (%s)", opening.Rule.ID, opening.Group.Name, opening.Group.ID)
	noteGap := func(admitted, fix string) {
		gap := fault.Errorf("Besides the source ranges, %s admits %s", rule, admitted).WithFix("%s", fix)
		c.noteGap(opening.Rule.ID, gap)
	}
	source := opening.Source

	switch {
	case c.groupsOnNodes[opening.Rule.RemoteGroup]:
	case opening.Rule.RemoteGroup != "":
		noteGap("the security group "+opening.Rule.RemoteGroup+", which no Node has", checkSenders)
	case opening.Rule.RemoteAddressGroup != "":
		noteGap("the address group "+opening.Rule.RemoteAddressGroup, checkSenders)
	case c.wanted.covers(source), c.cluster.holdsOnlyPods(source):
	case c.cluster.mayHoldOnlyPods(source):
		noteGap(source.String()+", which may hold more than pods",
			"set the controller's --cluster-cidr to the pod range, and narrow the rule if it is wider")
	case c.cluster.isOnNodeSubnet(source):
		if c.snap.want.Address.Internal { // its clients may well be on that subnet
			noteGap(source.String(), checkSenders)
		}
	default:
		flow.Source = source
		return fault.Errorf("%s admits %s on the Nodes' ports, and the ovn provider filters by security groups alone",
			rule, flow).WithFix("%s", remedyFor(opening))
	}
	return nil
}

func (c *rangeChecker) noteGap(subject string, gap error) {
	if !c.noted[subject] {
		c.noted[subject] = true
		c.result.gaps = append(c.result.gaps, gap)
	}
}

// remedyFor offers to delete a rule last, since more than this load balancer may depend on it.
func remedyFor(opening firewall.Opening) string {
	remedy := fmt.Sprintf(`remove that rule with "openstack security group rule delete %s"`, opening.Rule.ID)
	if breadth := opening.Breadth(); breadth != "" {
		remedy = fmt.Sprintf("add narrower rules for what else needs that one, which opens %s, and then %s", breadth, remedy)
	}
	if opening.Source.Bits() > 0 {
		remedy = fmt.Sprintf("add %s to the source ranges if it may reach the Service; otherwise %s", opening.Source, remedy)
	}
	return remedy
}
