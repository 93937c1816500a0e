package route

import (
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/firewall"
	"cleat/internal/openstack"
)

// Action is what happens to a route or an address pair.
type Action string

// The actions.
const (
	None   Action = "none" // not there and not needed
	Keep   Action = "keep"
	Add    Action = "add"
	Remove Action = "remove"
	// Leave is for a route inside the cluster CIDR that no Node accounts for and that may be another's.
	Leave Action = "leave"
	// Blocked is for a route that a Node needs and cannot have.
	Blocked Action = "blocked"
)

// Step is the plan for one route and its address pair.
type Step struct {
	// Node is the Node that needs the route, or empty if none does.
	Node        string       `json:"node,omitempty"`
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nextHop,omitzero"`
	// PortID is the port that holds the next hop, if any does.
	PortID string `json:"portID,omitempty"`
	Route  Action `json:"route"`
	Pair   Action `json:"addressPair"`
	// Reason explains Remove, Leave and Blocked.
	Reason string `json:"reason,omitempty"`
	// Obstacle is the Reason of a Blocked step as an error, which carries the fix.
	Obstacle error `json:"-"`
}

// block marks a route that a Node needs and cannot have.
func (s *Step) block(obstacle error) {
	s.Route = Blocked
	s.Reason = obstacle.Error()
	s.Obstacle = obstacle
}

func (s Step) route() openstack.Route {
	return openstack.Route{Destination: s.Destination, NextHop: s.NextHop}
}

// needsRoute reports whether a Node needs the route and can have it.
func (s Step) needsRoute() bool { return s.Route == Keep || s.Route == Add }

// state is all that a plan depends on.
type state struct {
	nodes        []Node
	clusterCIDRs []netip.Prefix
	router       openstack.Router
	// holders has the port of each next hop and InternalIP on the router's subnets.
	holders map[netip.Addr]openstack.Port
	// doubtful is set if Neutron's list of ports is incomplete, so that an address which holders lacks may be in use.
	doubtful bool
	// pairs tells whether the cloud has allowed address pairs.
	pairs bool
	// known has the routes that were this cluster's in the last pass, each with the port it led to.
	known map[openstack.Route]string
}

// plan returns a Step for each pod range of each Node, followed by one for each other route inside the cluster CIDR.
func (s state) plan() []Step {
	var steps []Step
	for _, node := range s.nodes {
		for _, podRange := range node.PodRanges {
			steps = append(steps, s.planRange(node, podRange)...)
		}
	}
	steps = append(steps, s.planStale(steps)...)
	s.blockConflicts(steps)
	s.planPairs(steps)
	return steps
}

func (s state) step(route openstack.Route, action Action) Step {
	return Step{
		Destination: route.Destination,
		NextHop:     route.NextHop,
		PortID:      s.holders[route.NextHop].ID,
		Route:       action,
		Pair:        None,
	}
}

// planRange keeps the routes that lead a pod range to any address of its Node, or else adds one.
func (s state) planRange(node Node, podRange netip.Prefix) []Step {
	var steps []Step
	for _, route := range s.router.Routes {
		if route.Destination == podRange && node.owns(route.NextHop, s.holders[route.NextHop]) {
			steps = append(steps, s.step(route, Keep))
		}
	}

	if len(steps) == 0 {
		hop, obstacle := s.nextHop(node, podRange)
		step := s.step(openstack.Route{Destination: podRange, NextHop: hop}, Add)
		if node.Unmanaged && step.PortID == "" {
			return nil
		}
		if obstacle != nil {
			step.block(obstacle)
		}
		steps = append(steps, step)
	}

	for i := range steps {
		steps[i].Node = node.Name
	}
	return steps
}

// nextHop chooses the Node's first InternalIP of the range's family that the router can reach.
func (s state) nextHop(node Node, podRange netip.Prefix) (hop netip.Addr, obstacle error) {
	candidates := node.candidates(podRange)
	if len(candidates) == 0 {
		return hop, fault.Errorf("the Node has no %s InternalIP", firewall.EtherTypeOf(podRange)).
			WithFix("check its server's ports and the [Networking] settings")
	}

	for _, address := range candidates {
		if holder, held := s.holders[address]; held && node.owns(address, holder) {
			return address, nil
		}
	}

	first := candidates[0]
	if holder, held := s.holders[first]; held {
		return hop, fault.Errorf("the Node's address %s belongs to %s (%s), not to its server %s",
			first, holder.DeviceID, holder.DeviceOwner, node.ServerID).
			WithFix("delete the Node if its server is gone")
	}
	if !s.pairs {
		return first, nil // no address pair needs the port, so it is left to Neutron to refuse the next hop
	}
	return hop, fault.Errorf("no port on a subnet of router %s holds the Node's address %s", s.router.ID, first).
		WithFix("attach the Node's subnet to the router, or correct [Route] router-id")
}

// blockConflicts holds back a new route whose destination goes elsewhere and will go on doing so.
// Neutron would keep both, and the router would split the traffic between them.
func (s state) blockConflicts(steps []Step) {
	taken := map[netip.Prefix]Step{}
	for _, route := range s.router.Routes {
		if !s.inside(route.Destination) {
			taken[route.Destination] = s.step(route, Leave)
		}
	}
	for _, step := range steps {
		if step.Route == Keep || step.Route == Leave {
			taken[step.Destination] = step
		}
	}

	for i := range steps {
		step := &steps[i]
		if step.Route != Add {
			continue
		}
		if other, found := taken[step.Destination]; found {
			step.block(s.conflictWith(other))
			continue
		}
		taken[step.Destination] = *step
	}
}

// conflictWith describes the route that has the destination of a new one.
func (s state) conflictWith(other Step) error {
	if other.Node != "" {
		return fault.Errorf("Node %s has the same pod range", other.Node).
			WithFix("delete one of the two Nodes and let it register again")
	}
	return fault.Errorf("the router already sends this range to %s, which may serve another cluster", other.NextHop).
		WithFix("if it does not, run: openstack router unset --route destination=%s,gateway=%s %s",
			other.Destination, other.NextHop, s.router.ID)
}

// planPairs gives each needed route its address pair, and takes it from each route that goes.
func (s state) planPairs(steps []Step) {
	type pair struct {
		portID   string
		podRange netip.Prefix
	}
	needed := map[pair]bool{}

	// The steps of the Nodes come first, so needed is complete before any removal is looked at.
	for i := range steps {
		step := &steps[i]
		port := s.holders[step.NextHop]
		key := pair{portID: port.ID, podRange: step.Destination}
		if step.needsRoute() {
			needed[key] = true
		}
		step.Pair = s.pairAction(*step, port, needed[key])
	}
}

// pairAction decides on the address pair of one step. needed says that a Node's route leads that range to the port.
func (s state) pairAction(step Step, port openstack.Port, needed bool) Action {
	present := slices.ContainsFunc(port.AddressPairs, isPairFor(step.Destination))
	portTakesPairs := s.pairs && port.ID != "" && port.HasPortSecurity()

	switch {
	case step.needsRoute() && present:
		return Keep
	case step.needsRoute() && portTakesPairs:
		return Add
	case !present:
		return None
	case step.Route == Leave || step.Route == Blocked:
		return Leave
	case needed:
		return None
	}
	return Remove
}

// inside reports whether all of a range lies in a cluster CIDR.
func (s state) inside(destination netip.Prefix) bool {
	return slices.ContainsFunc(s.clusterCIDRs, func(cidr netip.Prefix) bool {
		return cidr.Bits() <= destination.Bits() && cidr.Contains(destination.Addr())
	})
}

// rangeOf reads a pair's address, which is a CIDR or a single address in any spelling.
func rangeOf(pair openstack.AddressPair) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(pair.Address); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(pair.Address)
	return prefix, err == nil
}

func isPairFor(podRange netip.Prefix) func(openstack.AddressPair) bool {
	return func(pair openstack.AddressPair) bool {
		prefix, ok := rangeOf(pair)
		return ok && prefix == podRange
	}
}
