package holdings

import (
	"context"

	"cleat/internal/fault"
	"cleat/internal/orphan"
	"cleat/internal/route"
)

func routeKinds() []orphan.Kind { return []orphan.Kind{orphan.Route, orphan.AddressPair} }

func (h *Holdings) routeSource() source { return source{kinds: routeKinds(), read: h.readRoutes} }

func (h *Holdings) readRoutes(ctx context.Context) (*part, error) {
	routerID := h.options.Config.Route.RouterID
	off := func(reason string) (*part, error) {
		return &part{gaps: []Gap{{Kinds: routeKinds(), State: Off, Reason: reason}}}, nil
	}
	switch {
	case routerID == "":
		return off("[Route] router-id is not set")
	case h.identity.routesOff != "":
		return off("the controller has " + h.identity.routesOff)
	case h.identity.routesErr != nil:
		return nil, h.identity.routesErr
	case h.identity.clusterCIDR == "":
		return nil, fault.Errorf("[Route] router-id is set, but the range of the pods is not known").
			WithFix("give the controller's --cluster-cidr")
	}

	ranges, err := ParseRanges(h.identity.clusterCIDR)
	if err != nil {
		return nil, err
	}
	table, err := route.NewTable(h.options.Cloud, routerID, ranges)
	if err != nil {
		return nil, err
	}
	survey, err := table.Survey(ctx, func(ctx context.Context) ([]route.Node, error) {
		nodes, err := h.listNodes(ctx)
		return route.NodesOf(nodes), err
	})
	if err != nil {
		return nil, err
	}

	found := &part{resources: routeResources(routerID, survey.Steps)}
	for _, o := range survey.Orphans {
		remove := func(ctx context.Context) error { return table.Prune(ctx, survey, o) }
		found.orphans = append(found.orphans, candidate{Orphan: o, remove: remove})
	}
	return found, nil
}

// routeResources returns the routes and allowed address pairs that the Nodes need and have.
func routeResources(routerID string, steps []route.Step) []Resource {
	var resources []Resource
	for _, step := range steps {
		serves := []string{"Node " + step.Node}
		if step.Route == route.Keep {
			resources = append(resources, Resource{Kind: orphan.Route, ID: routerID, Name: step.Name(), Serves: serves})
		}
		if step.Pair == route.Keep {
			pair := Resource{Kind: orphan.AddressPair, ID: step.PortID, Name: step.Destination.String(), Serves: serves}
			resources = append(resources, pair)
		}
	}
	return resources
}
