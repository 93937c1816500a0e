package contract

import (
	"fmt"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
)

// routedNetwork is a network behind a router of its own, which has a gateway.
func (c *cloud) routedNetwork() network {
	c.t.Helper()
	net, client := c.network(), c.neutron.ServiceClient
	net.routerID = must(routers.Create(c.t.Context(), client, routers.CreateOpts{
		Name: net.name, GatewayInfo: &routers.GatewayInfo{NetworkID: c.publicID},
	}).Extract())(c.t).ID
	c.neutron.deleteLater("routers/" + net.routerID)
	opts := routers.AddInterfaceOpts{SubnetID: net.subnetID}
	must(routers.AddInterface(c.t.Context(), client, net.routerID, opts).Extract())(c.t)
	c.t.Cleanup(func() {
		c.neutron.put("routers/"+net.routerID+"/remove_router_interface", `{"subnet_id": %q}`, net.subnetID).is(200)
	})
	return net
}

func (c *cloud) floatingIP(portID string) *floatingips.FloatingIP {
	c.t.Helper()
	opts := floatingips.CreateOpts{FloatingNetworkID: c.publicID, PortID: portID, Description: uniqueName()}
	ip := must(floatingips.Create(c.t.Context(), c.neutron.ServiceClient, opts).Extract())(c.t)
	c.neutron.deleteLater("floatingips/" + ip.ID)
	return ip
}

// interfaceExists is in the refusal of a router's second interface on one subnet.
func interfaceExists() string {
	return byRelease("Router already has a port on subnet", "overlaps with cidr")
}

func TestRoutes(t *testing.T) {
	c := connect(t)
	n, net := c.neutron, c.routedNetwork()
	router := "routers/" + net.routerID
	via := func(hop string) string {
		return fmt.Sprintf(`{"destination": "10.244.1.0/24", "nexthop": %q}`, hop)
	}
	const routes = `{"router": {"routes": [%s]}}`
	n.put(router+"/add_extraroutes", routes, via("10.9.0.11")).is(200)
	n.put(router+"/add_extraroutes", routes, via("10.9.0.11")).is(200).has("router.routes", "[%s]", via("10.9.0.11"))
	same(t, "routes to one destination",
		n.put(router+"/add_extraroutes", routes, via("10.9.0.12")).count("router.routes"), 2)
	n.put(router+"/remove_extraroutes", routes, via("10.9.0.11")+","+via("10.9.0.13")).
		is(200).has("router.routes", "[%s]", via("10.9.0.12"))
	n.put(router+"/add_extraroutes", routes, via("10.8.0.11")).
		is(400, "InvalidRoutes", "the nexthop is not connected with router")
	n.put(router, routes, via("10.9.0.1")).is(400, "InvalidRoutes", "the nexthop is used by router")
	n.put(router, routes, via("10.9.0.11")+","+via("10.9.0.11")).is(400, "Invalid input for routes")
	n.put(router, routes, `{"destination": "10.244.1.1/24", "nexthop": "10.9.0.11"}`).is(400, "Invalid input for routes")
	n.with("If-Match", "revision_number=1").put(router, routes, "").is(412)

	n.put(router+"/remove_router_interface", `{"subnet_id": %q}`, net.subnetID).is(409, "RouterInterfaceInUseByRoute")
	n.put(router+"/add_router_interface", `{"subnet_id": %q}`, net.subnetID).is(400, interfaceExists())
	port := n.get("ports?device_id="+net.routerID).
		has("ports.*.device_owner", `["network:router_interface"]`).text("ports.0.id")
	n.delete("ports/"+port).is(409, "ServicePortInUse")
	n.put(router, routes, "").
		is(200).has("router.routes", "[]").has("router.external_gateway_info.network_id", "%q", c.publicID)
	n.delete(router).is(409, "RouterInUse") // last, since Neutron 26 removes the gateway before it refuses
}

func TestFloatingIPs(t *testing.T) {
	c := connect(t)
	n, net := c.neutron, c.private
	a, b, unrouted := c.port(net, ""), c.port(net, ""), c.port(c.network(), "")
	ip := c.floatingIP(a.ID)
	same(t, "floating IP", []string{ip.PortID, ip.FixedIP, ip.RouterID},
		[]string{a.ID, a.FixedIPs[0].IPAddress, net.routerID})
	path := "floatingips/" + ip.ID
	n.get("floatingips?port_id="+a.ID+"&description="+ip.Description).
		has("floatingips.*.floating_ip_address", "[%q]", ip.FloatingIP)

	const create = `{"floatingip": {"floating_network_id": %q, %q: %q}}`
	n.post("floatingips", create, c.publicID, "port_id", a.ID).is(409, "FloatingIPPortAlreadyAssociated")
	n.post("floatingips", create, c.publicID, "port_id", unrouted.ID).is(404, "ExternalGatewayForFloatingIPNotFound")
	n.post("floatingips", create, c.publicID, "port_id", unknownID).is(404, "PortNotFound")
	n.post("floatingips", create, c.publicID, "floating_ip_address", "198.18.200.200").
		is(403, "PolicyNotAuthorized", "floating_ip_address")
	n.post("floatingips", create, c.publicID, "subnet_id", net.subnetID).is(400, "invalid subnet")
	n.post("floatingips", create, net.id, "description", "").is(400, "is not a valid external network")
	n.post("floatingips", `{"floatingip": {"floating_network_id": %q, "tags": ["a"]}}`, c.publicID).
		is(400, "not allowed in POST")

	n.put(path, `{"floatingip": {"description": "kept"}}`).is(200).has("floatingip.port_id", "%q", a.ID)
	n.put(path, `{"floatingip": {"port_id": %q}}`, unrouted.ID).is(404, "ExternalGatewayForFloatingIPNotFound")
	n.put(path, `{"floatingip": {"port_id": null}}`).is(200).has("floatingip.fixed_ip_address", "null")
	n.put(path, `{"floatingip": {"port_id": %q}}`, a.ID).is(200)
	n.put(path, `{"floatingip": {"port_id": %q}}`, b.ID).
		is(200).has("floatingip.fixed_ip_address", "%q", b.FixedIPs[0].IPAddress)
	n.delete("ports/" + b.ID).is(204)
	n.get(path).is(200).has("floatingip.port_id", "null").has("floatingip.router_id", "null")
	c.other().neutron.get(path).is(404, "FloatingIPNotFound")
}
