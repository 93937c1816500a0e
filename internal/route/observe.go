package route

import (
	"context"
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	extensionRoutes = "extraroute"
	extensionAtomic = "extraroute-atomic"
	extensionPairs  = "allowed-address-pairs"
)

const routerSetting = "[Route] router-id"

// readRouter starts every pass. The router is read before the ports, so that the port of any route seen is seen too.
func (t *Table) readRouter(ctx context.Context) (openstack.Router, error) {
	if t.extensions == nil {
		extensions, err := t.cloud.NetworkExtensions(ctx)
		if err != nil {
			return openstack.Router{}, err
		}
		if !extensions[extensionRoutes] && !extensions[extensionAtomic] {
			return openstack.Router{}, fault.Errorf(
				"this cloud's routers take no routes (Neutron lacks the extension extraroute)").
				WithSetting(routerSetting).
				WithFix("remove [Route] router-id and use a pod network that tunnels")
		}
		t.extensions = extensions
	}

	router, err := t.cloud.GetRouter(ctx, t.routerID)
	if openstack.Is(err, openstack.NotFound) {
		return router, fault.Wrap(err).
			WithSetting(routerSetting).
			WithFix("set [Route] router-id to the ID of a router in this project")
	}
	slices.SortFunc(router.Routes, compareRoutes)
	return router, err
}

// observe finds the ports behind the routes and the Nodes.
func (t *Table) observe(ctx context.Context, router openstack.Router, nodes []Node) (state, error) {
	s, err := t.readPorts(ctx, router, nodes)
	if err != nil {
		return s, err
	}
	err = t.confirmUnusedHops(ctx, &s)
	t.holders = s.holders
	return s, err
}

// confirmUnusedHops looks again for the next hops that no port seems to hold, since their routes would be removed and
// may be another cluster's. The routes of this cluster's former Nodes go either way.
func (t *Table) confirmUnusedHops(ctx context.Context, s *state) error {
	var unused []netip.Addr
	for _, step := range s.plan() {
		_, wasOurs := s.known[step.route()]
		if step.Route == Remove && step.PortID == "" && !wasOurs {
			unused = append(unused, step.NextHop)
		}
	}
	if len(unused) == 0 {
		return nil
	}

	anyHeld := func(ctx context.Context) (bool, error) {
		err := t.findHolders(ctx, s, s.addresses())
		return slices.ContainsFunc(unused, func(hop netip.Addr) bool { return s.holders[hop].ID != "" }), err
	}
	_, err := inventory.Absence(ctx, anyHeld, nil) // its verdict is not needed: each look updates s.holders
	return err
}

// readPorts builds the state from the ports of the router, of the Nodes and of the next hops.
func (t *Table) readPorts(ctx context.Context, router openstack.Router, nodes []Node) (state, error) {
	s := state{
		nodes:        nodes,
		clusterCIDRs: t.clusterCIDRs,
		router:       router,
		pairs:        t.extensions[extensionPairs],
		known:        t.known,
	}
	addresses := s.addresses()
	if len(addresses) == 0 {
		return s, nil
	}

	// The router's ports rarely change, so they are read again only to confirm that something is missing.
	if len(t.interfaces) > 0 {
		err := t.findHolders(ctx, &s, addresses)
		if err != nil || s.complete() {
			return s, err
		}
	}

	interfaces, err := t.cloud.PortsOfDevices(ctx, router.ID)
	if err != nil {
		return s, err
	}
	previous := t.interfaces
	t.interfaces = nil
	for _, port := range interfaces {
		t.interfaces = append(t.interfaces, port.FixedIPs...)
	}

	if s.holders != nil && slices.Equal(previous, t.interfaces) {
		return s, nil
	}
	err = t.findHolders(ctx, &s, addresses)
	return s, err
}

// findHolders reads the ports that hold the addresses. It asks for the router's own addresses too, as a check: if the
// list lacks those, it is incomplete, and the state is doubtful.
func (t *Table) findHolders(ctx context.Context, s *state, addresses []netip.Addr) error {
	attached := map[string]bool{}
	addresses = slices.Clone(addresses)
	for _, own := range t.interfaces {
		attached[own.SubnetID] = true
		addresses = append(addresses, own.Address)
	}
	ports, err := t.cloud.PortsWithAddresses(ctx, addresses...)
	if err != nil {
		return err
	}

	s.holders = map[netip.Addr]openstack.Port{}
	for _, port := range ports {
		for _, fixed := range port.FixedIPs {
			// Other networks may use the same addresses. The gateway's port is hidden from the project.
			if attached[fixed.SubnetID] || port.NetworkID == s.router.Gateway.NetworkID {
				s.holders[fixed.Address] = port
			}
		}
	}

	s.doubtful = len(t.interfaces) == 0 || slices.ContainsFunc(t.interfaces, func(own openstack.FixedIP) bool {
		return s.holders[own.Address].ID == ""
	})
	return nil
}

// addresses returns those whose ports the plan needs.
func (s state) addresses() []netip.Addr {
	var all []netip.Addr
	podRanges := map[netip.Prefix]bool{}
	for _, node := range s.nodes {
		for _, podRange := range node.PodRanges {
			podRanges[podRange] = true
			all = append(all, node.candidates(podRange)...)
		}
	}
	for _, route := range s.router.Routes {
		if podRanges[route.Destination] || s.inside(route.Destination) {
			all = append(all, route.NextHop)
		}
	}
	for route := range s.known {
		all = append(all, route.NextHop)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// complete reports whether a port was found for every next hop that is, or would first be chosen, on the router.
func (s state) complete() bool {
	missing := func(address netip.Addr) bool { return s.holders[address].ID == "" }
	for _, node := range s.nodes {
		for _, podRange := range node.PodRanges {
			if candidates := node.candidates(podRange); len(candidates) > 0 && missing(candidates[0]) {
				return false
			}
		}
	}
	return !s.doubtful && !slices.ContainsFunc(s.router.Routes, func(route openstack.Route) bool {
		return s.inside(route.Destination) && missing(route.NextHop)
	})
}
