package contract

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2"
)

func TestNameservers(t *testing.T) {
	c := connect(t)
	path := "subnets/" + c.network().subnetID
	const change = `{"subnet": {"dns_nameservers": [%s]}}`
	c.neutron.put(path, change, `"192.0.2.2", "192.0.2.1"`).
		is(200).has("subnet.dns_nameservers", `["192.0.2.2", "192.0.2.1"]`)
	c.neutron.put(path, change, `"dns.invalid"`).is(400, "is not a valid nameserver")
	c.neutron.put(path, change, `"192.0.2.1", "192.0.2.1"`).is(400, "Duplicate nameserver")
	c.neutron.put(path, change, `"192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.5", "192.0.2.6"`).
		is(400, "DNSNameServersExhausted")
}

func TestGatewaysAndInterfaces(t *testing.T) {
	c := connect(t)
	n, net := c.neutron, c.routedNetwork()
	router := "routers/" + net.routerID
	gateway := n.get(router).has("router.external_gateway_info.enable_snat", "true")
	const create = `{"router": {"external_gateway_info": {"network_id": %q, %s}}}`
	n.post("routers", create, c.publicID, `"enable_snat": true`).is(403, "create_router:external_gateway_info:enable_snat")
	publicSubnet := gateway.text("router.external_gateway_info.external_fixed_ips.0.subnet_id")
	n.post("routers", create, c.publicID, `"external_fixed_ips": [{"subnet_id": "`+publicSubnet+`"}]`).
		is(403, "create_router:external_gateway_info:external_fixed_ips")

	add, remove, second := router+"/add_router_interface", router+"/remove_router_interface", c.network()
	n.put(add, `{"subnet_id": %q}`, unknownID).is(404, "SubnetNotFound")
	n.put(add, `{"subnet_id": %q}`, net.subnetID).is(400, interfaceExists())
	n.put(add, `{"subnet_id": %q}`, second.subnetID).is(400, "overlaps with cidr 10.9.0.0/24 of subnet "+net.subnetID)

	second.subnetID = c.subnet(second.id, "10.9.1.0/24", gophercloud.IPv4)
	port := c.port(second, "10.9.1.9").ID
	n.put(add, `{"subnet_id": %q, "port_id": %q}`, second.subnetID, port).
		is(400, "Cannot specify both subnet-id and port-id")
	n.put(remove, `{"port_id": %q}`, port).is(404, "RouterInterfaceNotFound")
	n.put(add, `{"port_id": %q}`, port).is(200).has("subnet_id", "%q", second.subnetID)
	n.put(add, `{"port_id": %q}`, port).is(409, "PortInUse")
	n.get("ports/"+port).has("port.device_owner", `"network:router_interface"`)
	n.delete("subnets/"+second.subnetID).is(409, "SubnetInUse")
	n.put(remove, `{"port_id": %q}`, port).is(200)
	n.get("ports/" + port).is(404)
}
