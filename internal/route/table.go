package route

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// Table is one cluster's part of a router's routes. It is not safe for concurrent use.
type Table struct {
	cloud        *openstack.Client
	routerID     string
	clusterCIDRs []netip.Prefix

	// extensions are Neutron's, by alias. They are read once.
	extensions map[string]bool
	// interfaces are the router's own addresses.
	interfaces []openstack.FixedIP
	// known has the routes that were this cluster's in the last pass, each with the ID of the port it led to.
	known map[openstack.Route]string
	// holders are the ports of the next hops, as they were last read.
	holders map[netip.Addr]openstack.Port
	// settled is the end of the last pass, unless that left something that another try may fix.
	settled *passResult
}

// passResult is the Nodes that a pass was given, and the routes that it left on the router.
type passResult struct {
	nodes  []Node
	routes []openstack.Route
}

// stillHolds reports whether neither has changed since. It is false for nil.
func (r *passResult) stillHolds(nodes []Node, routes []openstack.Route) bool {
	return r != nil && slices.EqualFunc(r.nodes, nodes, Node.Equal) && slices.Equal(r.routes, routes)
}

// NewTable checks the settings. It does not call the cloud.
func NewTable(cloud *openstack.Client, routerID string, clusterCIDRs []netip.Prefix) (*Table, error) {
	if routerID == "" {
		return nil, fault.Errorf("routes need a router").WithSetting(routerSetting).WithFix("set [Route] router-id")
	}

	isInvalid := func(cidr netip.Prefix) bool { return !cidr.IsValid() }
	if len(clusterCIDRs) == 0 || slices.ContainsFunc(clusterCIDRs, isInvalid) {
		return nil, fault.Errorf("routes need the range of all pods").
			WithFix("set --cluster-cidr, or remove [Route] router-id")
	}
	return &Table{cloud: cloud, routerID: routerID, clusterCIDRs: clusterCIDRs}, nil
}

// Preview returns what Sync would do, and writes nothing.
func (t *Table) Preview(ctx context.Context, nodes []Node) ([]Step, error) {
	router, err := t.readRouter(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the routes: %w", err)
	}
	s, err := t.observe(ctx, router, nodes)
	if err != nil {
		return nil, fmt.Errorf("find the ports of the routes: %w", err)
	}
	return s.plan(), nil
}

// Outcome is a Step after the attempt to carry it out.
type Outcome struct {
	Step
	// Err says why the Step is not complete.
	Err error
	// Present tells whether the router has the route now.
	Present bool
}

// Recheck makes the next Sync look at the ports, even if neither the Nodes nor the routes have changed.
func (t *Table) Recheck() { t.settled = nil }

// Sync brings the routes and address pairs in line with the Nodes. An error means that a read failed and nothing
// was written; failed writes are in the outcomes. If the Nodes and the routes are as the last Sync left them,
// it costs one read and reports unchanged, and the last outcomes still hold.
func (t *Table) Sync(ctx context.Context, nodes []Node) (outcomes []Outcome, unchanged bool, err error) {
	router, err := t.readRouter(ctx)
	if err != nil {
		return nil, false, fmt.Errorf("read the routes: %w", err)
	}
	if t.settled.stillHolds(nodes, router.Routes) {
		return nil, true, nil
	}
	t.settled = nil

	s, err := t.observe(ctx, router, nodes)
	if err != nil {
		return nil, false, fmt.Errorf("find the ports of the routes: %w", err)
	}

	outcomes, routes := t.apply(ctx, s, s.plan())
	t.remember(s, outcomes)
	if !s.doubtful && t.asPlanned(s, outcomes, routes) {
		t.settled = &passResult{nodes: slices.Clone(nodes), routes: routes}
	}
	return outcomes, false, nil
}

// remember notes which routes are this cluster's, so that they can be removed once their Node is gone.
func (t *Table) remember(s state, outcomes []Outcome) {
	// An incomplete list of ports may hide a route of ours, so nothing is forgotten after one.
	if t.known == nil || !s.doubtful {
		t.known = map[openstack.Route]string{}
	}
	for _, o := range outcomes {
		isRemoval := o.Route == Remove || o.Route == None
		removalFailed := isRemoval && o.Err != nil
		stillOurs := o.needsRoute() || removalFailed
		if o.PortID != "" && stillOurs {
			t.known[o.route()] = o.PortID
		}
	}
}

// asPlanned reports whether planning again at once is pointless: nothing failed that may work on another try,
// and no other writer's change came back with the answer to ours.
func (t *Table) asPlanned(s state, outcomes []Outcome, routes []openstack.Route) bool {
	expected := slices.Clone(s.router.Routes)
	for _, o := range outcomes {
		switch {
		case o.Err != nil && o.Route != Blocked && !isPermanent(o.Err):
			return false
		case o.Route == Add && o.Present:
			expected = append(expected, o.route())
		case o.Route == Remove && !o.Present:
			expected = slices.DeleteFunc(expected, func(route openstack.Route) bool { return route == o.route() })
		}
	}
	slices.SortFunc(expected, compareRoutes)
	return slices.Equal(expected, routes)
}

// isPermanent reports whether the cloud will refuse a write again until someone steps in.
func isPermanent(err error) bool {
	return openstack.Is(err, openstack.Quota) ||
		openstack.Is(err, openstack.Invalid) ||
		openstack.Is(err, openstack.Denied)
}
