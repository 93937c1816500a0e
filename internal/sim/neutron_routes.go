package sim

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

func withRoutes(have, more []Route) []Route { return slices.Concat(have, withoutRoutes(more, have)) }

func withoutRoutes(have, gone []Route) []Route {
	return where(have, func(route Route) bool { return !slices.Contains(gone, route) })
}

// changeRoutes serves add_extraroutes and remove_extraroutes.
func (c *Cloud) changeRoutes(combine func(have, sent []Route) []Route) func(*call, *Router) (reply, error) {
	return func(r *call, router *Router) (reply, error) {
		sent, ok := unwrap[Router](r, "router")
		if !ok {
			return reply{}, refuse(http.StatusBadRequest, "Unable to find 'router' in request body")
		}
		if err := checkRouteSyntax(sent.Routes); err != nil {
			return reply{}, err
		}
		if err := c.setRoutes(router, combine(router.Routes, sent.Routes)); err != nil {
			return reply{}, err
		}
		c.bumpRevision(&router.Standard)
		return okay(object{"router": c.routers().show(router)})
	}
}

func checkRouteSyntax(routes []Route) error {
	for _, route := range routes {
		if prefix, err := netip.ParsePrefix(route.Destination); err != nil || prefix != prefix.Masked() {
			return invalidFor("routes", route.Destination, "is not a valid CIDR")
		}
		if _, err := netip.ParseAddr(route.NextHop); err != nil {
			return invalidFor("routes", route.NextHop, "is not a valid IP address")
		}
	}
	if route, twice := duplicate(routes); twice {
		return invalidFor("routes", route.Destination, "is a duplicate hostroute")
	}
	return nil
}

// setRoutes replaces the routes, or changes nothing. Two with one destination are both kept.
func (c *Cloud) setRoutes(router *Router, routes []Route) error {
	if err := checkRouteSyntax(routes); err != nil {
		return err
	}
	if limit := c.opts.Quotas.Routes; exceeds(len(routes), limit) {
		return refuseAs(http.StatusBadRequest, "RoutesExhausted",
			"Unable to complete operation for %s. The number of routes exceeds the maximum %d.", router.ID, limit)
	}

	var own []FixedIP
	for _, port := range c.neutron.ports.where(func(p *Port) bool { return p.DeviceID == router.ID }) {
		own = append(own, port.FixedIPs...)
	}

	for _, route := range routes {
		if cause := c.nextHopFault(own, netip.MustParseAddr(route.NextHop)); cause != "" {
			return refuseAs(http.StatusBadRequest, "InvalidRoutes",
				"Invalid format for routes: [{'destination': '%s', 'nexthop': '%s'}], %s", route.Destination, route.NextHop, cause)
		}
	}

	router.Routes = slices.SortedFunc(slices.Values(routes), func(a, b Route) int {
		return cmp.Or(strings.Compare(a.Destination, b.Destination), strings.Compare(a.NextHop, b.NextHop))
	})
	return nil
}

// nextHopFault says why a router with these addresses cannot use a next hop, if it cannot.
func (c *Cloud) nextHopFault(own []FixedIP, hop netip.Addr) string {
	reachesHop := func(ip FixedIP) bool { return c.neutron.subnets.mustGet(ip.SubnetID).prefix.Contains(hop) }
	switch {
	case !slices.ContainsFunc(own, reachesHop):
		return "the nexthop is not connected with router"
	case slices.ContainsFunc(own, func(ip FixedIP) bool { return ip.IPAddress == hop.String() }):
		return "the nexthop is used by router"
	}
	return ""
}
