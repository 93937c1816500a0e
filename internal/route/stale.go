package route

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"cleat/internal/openstack"
)

// reasonFormerNode is why the route or the address pair of a Node that has left is removed.
const reasonFormerNode = "it served a Node of this cluster, and no longer does"

// planStale decides on what lies inside the cluster CIDR and is not among the Nodes' steps.
func (s state) planStale(wanted []Step) []Step {
	seen := map[openstack.Route]bool{}
	claimed := map[netip.Prefix]string{}
	for _, step := range wanted {
		if step.Route != Blocked {
			seen[step.route()] = true
			claimed[step.Destination] = step.Node
		}
	}

	var steps []Step
	for _, route := range s.router.Routes {
		if !seen[route] && s.inside(route.Destination) {
			step := s.step(route, Leave)
			step.Route, step.Reason = s.judgeStale(route, claimed[route.Destination])
			steps = append(steps, step)
		}
		seen[route] = true
	}

	// A pair outlives its route if the route never fitted on the router, or had to make way for another.
	for _, route := range slices.SortedFunc(maps.Keys(s.known), compareRoutes) {
		if !seen[route] && s.inside(route.Destination) && s.remembers(route) {
			step := s.step(route, None)
			step.Reason = reasonFormerNode
			steps = append(steps, step)
		}
	}
	return steps
}

// judgeStale says whether a route that no Node needs is this cluster's to remove, and why.
// claimant is the Node that has the destination as its pod range, if any.
func (s state) judgeStale(route openstack.Route, claimant string) (Action, string) {
	holder, held := s.holders[route.NextHop]
	if !held && s.doubtful {
		return Leave, "Neutron's port list lacks the router's own ports, so it cannot show who holds the next hop"
	}
	if i := slices.IndexFunc(s.nodes, func(n Node) bool { return n.owns(route.NextHop, holder) }); i >= 0 {
		return Remove, fmt.Sprintf("it leads to Node %s, which does not have this pod range", s.nodes[i].Name)
	}

	portIsUnused := holder.DeviceID == "" && holder.DeviceOwner == "" // a trunk's subport may have only an owner
	blocksAnotherNode := claimant != "" && s.pairs && drops(holder, route.Destination)
	switch {
	case !held:
		return Remove, "no port holds its next hop"
	case portIsUnused:
		return Remove, fmt.Sprintf("its next hop is on port %s, which is attached to nothing", holder.ID)
	case s.remembers(route):
		return Remove, reasonFormerNode
	case blocksAnotherNode:
		return Remove, fmt.Sprintf("the range is now Node %s's, and port %s does not let it through",
			claimant, holder.ID)
	default:
		return Leave, fmt.Sprintf("its next hop is on port %s of %s, which is no Node of this cluster",
			holder.ID, cmp.Or(holder.DeviceID, holder.DeviceOwner))
	}
}

// remembers reports whether the route was this cluster's and still leads to the same port.
func (s state) remembers(route openstack.Route) bool {
	holder, held := s.holders[route.NextHop]
	return held && s.known[route] == holder.ID
}

// drops reports whether port security stops all traffic of a range on the port.
func drops(port openstack.Port, podRange netip.Prefix) bool {
	return port.HasPortSecurity() && !slices.ContainsFunc(port.AddressPairs, func(pair openstack.AddressPair) bool {
		prefix, ok := rangeOf(pair)
		return !ok || prefix.Overlaps(podRange)
	})
}

func compareRoutes(a, b openstack.Route) int {
	return cmp.Or(a.Destination.Compare(b.Destination), a.NextHop.Compare(b.NextHop))
}
