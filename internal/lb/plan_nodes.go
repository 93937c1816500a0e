package lb

import (
	"net/netip"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// nodeChooser chooses the Nodes that get the traffic of one pool, in one family.
type nodeChooser struct {
	snap   *snapshot
	pool   *wantedPool
	family model.Family
	// members are those that the pool has now, by address.
	members map[netip.Addr]openstack.Member
}

// chosenNodes holds the Nodes that should be members.
type chosenNodes struct {
	active []model.Node
	// standby get traffic only if the monitor finds all the active ones dead.
	standby []model.Node
}

func newNodeChooser(snap *snapshot, pool *wantedPool, family model.Family) nodeChooser {
	members := map[netip.Addr]openstack.Member{}
	if have := snap.children.poolsByKey[pool.Key]; have != nil {
		for _, m := range have.Members {
			members[m.Address] = m
		}
	}
	return nodeChooser{snap: snap, pool: pool, family: family, members: members}
}

// choose starts from the selected Nodes, among which none is leaving. It leaves out those that would lose requests,
// unless no other would remain.
func (c nodeChooser) choose() chosenNodes {
	nodes := nodesWhere(c.snap.nodes.selected, func(node model.Node) bool { return c.addressOf(node).IsValid() })

	// A server that is shut off has no connections to drain, so its member goes at once.
	if !c.snap.holdsChanges() {
		nodes = preferNodes(nodes, func(node model.Node) bool { return !node.ShutOff })
	}
	// A Node joins only once it is Ready, since its kube-proxy starts after it has registered. A member that turns
	// NotReady stays, because it may only have lost its way to the API server.
	nodes = preferNodes(nodes, func(node model.Node) bool { return c.isMember(node) || !node.NotReady })

	if !c.snap.want.Nodes.Local {
		return chosenNodes{active: nodes}
	}
	return c.followPods(nodes)
}

// followPods sends traffic only to the Nodes with a pod. A monitor alone would lose requests: it takes a new member for
// healthy, needs several probes to change its mind, and with UDP takes silence for health.
func (c nodeChooser) followPods(nodes []model.Node) chosenNodes {
	// A leaving Node goes on serving while it has the only pods.
	leaving := nodesWhere(c.snap.nodes.all, func(node model.Node) bool {
		return node.Leaving && !node.ShutOff && c.isMember(node) && c.snap.want.Nodes.Selector.Matches(node)
	})
	candidates := slices.Concat(nodes, leaving)

	hasPod := c.bestPodTest(candidates)
	if hasPod == nil {
		return chosenNodes{active: c.withoutPods(nodes, nodesWhere(candidates, c.isMember))}
	}

	// As backups, the other Nodes let the monitor find a pod that moves while the controller or Octavia's API is down.
	hasBackups := c.snap.features.backups(c.pool.Transport()) && !c.snap.settings.SerialAPICalls

	var chosen chosenNodes
	for _, node := range candidates {
		switch {
		case hasPod(node) || c.staysAfterTakeover(node):
			chosen.active = append(chosen.active, node)
		case hasBackups && !node.Leaving:
			chosen.standby = append(chosen.standby, node)
		}
	}
	return chosen
}

// bestPodTest returns the strictest test for a pod that some candidate passes, or nil if none has a pod at all.
func (c nodeChooser) bestPodTest(candidates []model.Node) func(model.Node) bool {
	hosts := c.pool.Pods.Hosts[c.family]
	tests := []func(model.Node) bool{
		func(node model.Node) bool { return hosts.Ready[node.Name] && !node.Leaving },
		func(node model.Node) bool { return hosts.Ready[node.Name] },
		func(node model.Node) bool { return hosts.Serving[node.Name] },
	}

	for _, test := range tests {
		if slices.ContainsFunc(candidates, test) {
			return test
		}
	}
	return nil
}

// withoutPods chooses the Nodes while no pod is known. All are members if a monitor will find the next pod among them.
// Otherwise the present members stay, since each further one would lose its share of that pod's traffic.
func (c nodeChooser) withoutPods(all, present []model.Node) []model.Node {
	// A takeover only holds the monitor back, and goes on adding Nodes as the other controller did.
	monitorIsOff := !isMonitored(c.snap, c.pool) && !c.snap.holdsChanges()
	monitorFindsPods := !monitorIsOff && c.snap.features.monitorFindsPods(c.pool.Transport())
	podsAreUnknown := c.snap.want.Nodes.PodsErr != nil

	if monitorFindsPods || podsAreUnknown || len(present) == 0 {
		return all
	}
	return preferNodes(present, func(node model.Node) bool { return !node.Leaving })
}

// staysAfterTakeover reports whether a Node without a pod stays active, because it was so when it was adopted.
func (c nodeChooser) staysAfterTakeover(node model.Node) bool {
	member, isMember := c.members[c.addressOf(node)]
	return c.snap.holdsChanges() && isMember && !owner.IsStandby(member.Name) && !node.Leaving
}

func (c nodeChooser) isMember(node model.Node) bool {
	_, isMember := c.members[c.addressOf(node)]
	return isMember
}

func (c nodeChooser) addressOf(node model.Node) netip.Addr {
	return nodeMemberAddress(c.snap, node, c.family)
}

// nodeMemberAddress returns the address that a Node's member has in a family. It is not valid if the Node has none.
func nodeMemberAddress(snap *snapshot, node model.Node, family model.Family) netip.Addr {
	// With serial API calls, cloud-provider-openstack takes the first address of any family.
	if snap.settings.SerialAPICalls && snap.holdsChanges() && len(node.Addresses) > 0 {
		return node.Addresses[0]
	}
	return node.Address(family)
}

// preferNodes returns the Nodes that pass a test, or all if none does.
func preferNodes(nodes []model.Node, test func(model.Node) bool) []model.Node {
	if passed := nodesWhere(nodes, test); len(passed) > 0 {
		return passed
	}
	return nodes
}
