package sim

import (
	"encoding/json"
	"net/http"
	"slices"
)

const (
	ownerRouterInterface = "network:router_interface"
	ownerRouterGateway   = "network:router_gateway"
)

// Router is a Neutron router.
type Router struct {
	Standard
	Name         string   `json:"name" sim:"post,put"`
	Status       string   `json:"status"`
	AdminStateUp bool     `json:"admin_state_up" sim:"post,put"`
	Gateway      *Gateway `json:"external_gateway_info" sim:"post,put"`
	Routes       []Route  `json:"routes" sim:"put"`
}

// Gateway is a router's link to an external network.
type Gateway struct {
	NetworkID        string    `json:"network_id"`
	EnableSNAT       bool      `json:"enable_snat"`
	ExternalFixedIPs []FixedIP `json:"external_fixed_ips"`
}

// Route is a static route.
type Route struct {
	Destination string `json:"destination"`
	NextHop     string `json:"nexthop"`
}

// RouterSpec describes a router to add, by default to the seeded project and without a gateway.
type RouterSpec struct{ Name, ProjectID, ExternalNetworkID string }

// AddRouter adds a router. AddSubnet gives it interfaces.
func (c *Cloud) AddRouter(spec RouterSpec) Router {
	defer c.lock()()
	attrs := attributesOf(object{"name": spec.Name, "external_gateway_info": object{"network_id": spec.ExternalNetworkID}})
	router := must(c.createRouter(c.callerIn(spec.ProjectID), attrs))
	return clone(*router)
}

// Router returns a router that must exist.
func (c *Cloud) Router(id string) Router {
	defer c.lock()()
	return clone(*c.neutron.routers.mustGet(id))
}

// AddRoutes adds static routes to a router.
func (c *Cloud) AddRoutes(routerID string, routes ...Route) {
	defer c.lock()()
	router := c.neutron.routers.mustGet(routerID)
	check(c.setRoutes(router, withRoutes(router.Routes, routes)))
	c.bumpRevision(&router.Standard)
}

func (c *Cloud) routers() neutronCollection[Router, *Router] {
	return neutronCollection[Router, *Router]{
		cloud: c, name: "router", table: &c.neutron.routers,
		notFoundType:   "RouterNotFound",
		notFoundFormat: "Router %s could not be found",
		quota:          func() int { return c.opts.Quotas.Routers },
		create:         c.createRouter, update: c.updateRouter, remove: c.removeRouter,
	}
}

func (c *Cloud) routeRouterActions(s *service) {
	action := func(h func(*call, *Router) (reply, error)) handler { return c.routers().writing("update", h) }
	s.handle("PUT /v2.0/routers/{id}/add_router_interface", action(c.addInterface))
	s.handle("PUT /v2.0/routers/{id}/remove_router_interface", action(c.removeInterface))
	atomic := func(combine func(have, sent []Route) []Route) handler {
		return c.ifExtension("extraroute-atomic", action(c.changeRoutes(combine)))
	}
	s.handle("PUT /v2.0/routers/{id}/add_extraroutes", atomic(withRoutes))
	s.handle("PUT /v2.0/routers/{id}/remove_extraroutes", atomic(withoutRoutes))
}

func (c *Cloud) createRouter(r *call, attrs attributes) (*Router, error) {
	router := &Router{Status: statusActive, AdminStateUp: true}
	if err := c.routers().fill(r, router, attrs); err != nil {
		return nil, err
	}
	if err := c.setGateway(r, router, nil, attrs); err != nil {
		return nil, err
	}
	return c.neutron.routers.add(router.ID, router), nil
}

func (c *Cloud) updateRouter(r *call, old, router *Router, attrs attributes) error {
	if attrs.has("routes") {
		if err := c.setRoutes(router, router.Routes); err != nil {
			return err
		}
	}
	return c.setGateway(r, router, old.Gateway, attrs)
}

func (g *Gateway) network() string {
	if g == nil {
		return ""
	}
	return g.NetworkID
}

// gatewayPolicy refuses the parts of a gateway that Neutron's default policy leaves to administrators.
func (c *Cloud) gatewayPolicy(r *call, gateway attributes) error {
	for _, name := range []string{"enable_snat", "external_fixed_ips"} {
		needsAdmin := name == "enable_snat" || !c.opts.AllowGatewayAddress
		if gateway.has(name) && needsAdmin && !r.token.admin {
			verb := map[string]string{http.MethodPost: "create", http.MethodPut: "update"}[r.Method]
			return disallowed("rule:" + verb + "_router:external_gateway_info:" + name)
		}
	}
	return nil
}

// setGateway moves the router's gateway port from old to the network that router.Gateway names.
func (c *Cloud) setGateway(r *call, router *Router, old *Gateway, attrs attributes) error {
	var sent attributes
	_ = json.Unmarshal(attrs["external_gateway_info"], &sent) // it may be absent
	if err := c.gatewayPolicy(r, sent); err != nil {
		return err
	}

	id, wanted := router.Gateway.network(), router.Gateway
	keepsAddresses := func() bool {
		return !sent.has("external_fixed_ips") || id == "" || slices.Equal(wanted.ExternalFixedIPs, old.ExternalFixedIPs)
	}
	if id == old.network() && keepsAddresses() {
		router.Gateway = old
		return nil
	}
	if c.neutron.floatingIPs.first(func(f *FloatingIP) bool { return f.RouterID == router.ID }) != nil {
		return refuseAs(http.StatusConflict, "RouterExternalGatewayInUseByFloatingIp",
			"Gateway cannot be updated for router %s, "+
				"since a gateway to external network %s is required by one or more floating IPs.", router.ID, old.network())
	}

	replaced := c.portsOf(router.ID, ownerRouterGateway)
	router.Gateway = nil
	if id != "" {
		network, err := c.externalNetwork(r, "router", id)
		if err != nil {
			return err
		}
		if len(wanted.ExternalFixedIPs) == 0 {
			wanted.ExternalFixedIPs = c.defaultAddresses(network, 4, 6)
		}
		port, err := c.servicePort("", id, ownerRouterGateway, router.ID, wanted.ExternalFixedIPs)
		if err != nil {
			return err
		}
		router.Gateway = &Gateway{
			NetworkID:        id,
			EnableSNAT:       wanted.EnableSNAT || !sent.has("enable_snat"),
			ExternalFixedIPs: port.FixedIPs,
		}
	}

	for _, port := range replaced {
		c.dropPort(port)
	}
	return nil
}

func (c *Cloud) externalNetwork(r *call, resource, id string) (*Network, error) {
	network, err := c.networks().find(r, id)
	if err == nil && !network.External {
		return nil, badRequest(resource, "Network %s is not a valid external network", id)
	}
	return network, err
}

func (c *Cloud) removeRouter(router *Router) error {
	if len(c.portsOf(router.ID, ownerRouterInterface)) > 0 {
		return refuseAs(http.StatusConflict, "RouterInUse", "Router %s still has ports", router.ID)
	}
	for _, port := range c.portsOf(router.ID, ownerRouterGateway) {
		c.dropPort(port)
	}
	c.neutron.routers.remove(router.ID)
	return nil
}
