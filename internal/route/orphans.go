package route

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// Survey is a cluster's routes and allowed address pairs: those of its Nodes, and the orphans.
type Survey struct {
	// Steps are as Preview gives them.
	Steps   []Step
	Orphans []orphan.Orphan

	state state
}

// Name gives a route as people read it.
func (s Step) Name() string { return s.Destination.String() + " via " + s.NextHop.String() }

// Survey reads the router first and calls listNodes only then. A Node has its pod range before it gets its route, so a
// route that was just added does not look orphaned.
func (t *Table) Survey(ctx context.Context, listNodes func(context.Context) ([]Node, error)) (*Survey, error) {
	router, err := t.readRouter(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the routes: %w", err)
	}
	nodes, err := listNodes(ctx)
	if err != nil {
		return nil, err
	}
	s, err := t.observe(ctx, router, nodes)
	if err != nil {
		return nil, fmt.Errorf("find the ports of the routes: %w", err)
	}

	steps := s.plan()
	return &Survey{Steps: steps, Orphans: slices.Concat(s.orphanedRoutes(steps), s.orphanedPairs(steps)), state: s}, nil
}

// orphanedRoutes follows judgeStale, but only on a router that is seen to serve this cluster.
func (s state) orphanedRoutes(steps []Step) []orphan.Orphan {
	servesCluster := slices.ContainsFunc(steps, func(step Step) bool { return step.Route == Keep })

	var orphans []orphan.Orphan
	for _, step := range steps {
		o := orphan.Orphan{Kind: orphan.Route, ID: s.router.ID, Name: step.Name(), Why: "no Node needs it"}
		switch {
		case step.Route == Leave:
			o.Obstacle = step.Reason
		case step.Route != Remove:
			continue
		case !servesCluster:
			o.Obstacle = "its router has no route to a Node of this cluster, and so may be another cluster's"
		default:
			o.Proof, o.Why = orphan.Proved, step.Reason
		}
		orphans = append(orphans, o)
	}
	return orphans
}

// orphanedPairs returns the pairs on the Nodes' ports that look like pod ranges and go with no route. A pair for the
// whole cluster CIDR is a pod network's own.
func (s state) orphanedPairs(steps []Step) []orphan.Orphan {
	nodePorts := map[string]openstack.Port{}
	explained := map[string][]netip.Prefix{}
	for _, step := range steps {
		explained[step.PortID] = append(explained[step.PortID], step.Destination)
		if step.needsRoute() && step.PortID != "" {
			nodePorts[step.PortID] = s.holders[step.NextHop]
		}
	}

	var orphans []orphan.Orphan
	for _, id := range slices.Sorted(maps.Keys(nodePorts)) {
		for _, pair := range nodePorts[id].AddressPairs {
			podRange, ok := rangeOf(pair)
			isPodRange := ok && s.inside(podRange) && !slices.Contains(s.clusterCIDRs, podRange)
			if !isPodRange || slices.Contains(explained[id], podRange) {
				continue
			}
			orphans = append(orphans, orphan.Orphan{
				Kind: orphan.AddressPair, ID: id, Name: podRange.String(),
				Why:      "it is on a Node's port and inside the cluster CIDR, but no route leads that range there",
				Obstacle: "an allowed address pair carries no mark, so a person may have added it",
			})
		}
	}
	return orphans
}

// Prune removes one orphaned route of a fresh Survey, with its allowed address pair.
func (t *Table) Prune(ctx context.Context, survey *Survey, o orphan.Orphan) error {
	i := slices.IndexFunc(survey.Steps, func(step Step) bool { return step.Route == Remove && step.Name() == o.Name })
	if i < 0 {
		return fmt.Errorf("route %s is not this cluster's to remove", o.Name)
	}

	outcomes, _ := t.apply(ctx, survey.state, survey.Steps[i:i+1])
	if outcomes[0].Err == nil && outcomes[0].Present {
		return fmt.Errorf("router %s still has the route, although Neutron accepted its removal", o.ID)
	}
	return outcomes[0].Err
}
