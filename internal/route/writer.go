package route

import (
	"context"
	"fmt"
	"slices"

	"cleat/internal/openstack"
)

// routeWriter changes a router's routes in as few writes as Neutron accepts.
type routeWriter struct {
	cloud  *openstack.Client
	atomic bool
	// router is as last read or written.
	router openstack.Router
	// full is set once the router has refused a single route for lack of room.
	full error
}

// write makes the changes and records each failure in its outcome. Neutron refuses a write as a whole,
// so a refused one is split until the routes at fault stand alone.
func (w *routeWriter) write(ctx context.Context, remove, add []*Outcome) {
	if w.full != nil {
		fail(add, w.full)
		add = nil
	}
	if len(remove)+len(add) == 0 {
		return
	}

	mixed := len(remove) > 0 && len(add) > 0
	if mixed && w.atomic { // the extension has no call that does both
		w.removeThenAdd(ctx, remove, add)
		return
	}

	err := w.send(ctx, routesOf(remove), routesOf(add))
	overQuota := openstack.Is(err, openstack.Quota)
	refused := overQuota || openstack.Is(err, openstack.Invalid)
	splittingMayHelp := refused && len(add) > 0
	switch {
	case err == nil:
	case !splittingMayHelp:
		fail(slices.Concat(remove, add), err)
	case mixed:
		w.removeThenAdd(ctx, remove, add)
	case overQuota:
		w.fill(ctx, add, err)
	case len(add) == 1:
		fail(add, err)
	default:
		w.halve(ctx, add)
	}
}

// removeThenAdd holds back a route whose predecessor could not be removed, so that no range ever has two.
func (w *routeWriter) removeThenAdd(ctx context.Context, remove, add []*Outcome) {
	w.write(ctx, remove, nil)

	var free []*Outcome
	for _, o := range add {
		i := slices.IndexFunc(remove, func(old *Outcome) bool {
			return old.Destination == o.Destination && slices.Contains(w.router.Routes, old.route())
		})
		switch {
		case i < 0:
			free = append(free, o)
		case remove[i].Err != nil:
			o.Err = fmt.Errorf("first remove the route through %s: %w", remove[i].NextHop, remove[i].Err)
		}
	}
	w.write(ctx, nil, free)
}

// halve adds each half of the routes in a write of its own.
func (w *routeWriter) halve(ctx context.Context, add []*Outcome) {
	w.write(ctx, nil, add[:len(add)/2])
	w.write(ctx, nil, add[len(add)/2:])
}

// fill adds as many routes as fit, after all of them together were refused.
func (w *routeWriter) fill(ctx context.Context, add []*Outcome, refusal error) {
	limit, named := openstack.RouteLimit(refusal)
	room := max(limit-len(w.router.Routes), 0)
	quota := "its route quota"
	if named {
		quota = fmt.Sprintf("its quota of %d routes", limit)
	}
	full := fmt.Errorf("router %s has reached %s (Neutron's max_routes): %w", w.router.ID, quota, refusal)

	knownToBeFull := named && room == 0
	switch {
	case len(add) == 1 || knownToBeFull:
		w.full = full
		fail(add, full)
	case named && room < len(add):
		w.write(ctx, nil, add[:room])
		if len(w.router.Routes) >= limit {
			w.full = full
		}
		w.write(ctx, nil, add[room:])
	default:
		w.halve(ctx, add)
	}
}

// send makes one write. With the atomic extension, one of the lists is empty.
func (w *routeWriter) send(ctx context.Context, remove, add []openstack.Route) error {
	var router openstack.Router
	var err error
	switch {
	case !w.atomic:
		router, err = w.replace(ctx, remove, add)
	case len(remove) > 0:
		router, err = w.cloud.RemoveRoutes(ctx, w.router.ID, remove)
	default:
		router, err = w.cloud.AddRoutes(ctx, w.router.ID, add)
	}
	if err == nil {
		w.router.Routes = router.Routes
	}
	return err
}

// replace writes the whole list back. It reads the router just before, because writing the ports takes a while
// and not every cloud honours If-Match.
func (w *routeWriter) replace(ctx context.Context, remove, add []openstack.Route) (openstack.Router, error) {
	for attempt := 1; ; attempt++ {
		router, err := w.cloud.GetRouter(ctx, w.router.ID)
		if err != nil {
			return router, err
		}
		w.router = router

		routes := slices.DeleteFunc(slices.Clone(router.Routes), func(route openstack.Route) bool {
			return slices.Contains(remove, route) || slices.Contains(add, route)
		})
		router, err = w.cloud.ReplaceRoutes(ctx, router, append(routes, add...))
		if !openstack.Is(err, openstack.Conflict) || attempt == conflictAttempts {
			return router, err
		}
	}
}

func routesOf(outcomes []*Outcome) []openstack.Route {
	routes := make([]openstack.Route, len(outcomes))
	for i, o := range outcomes {
		routes[i] = o.route()
	}
	return routes
}
