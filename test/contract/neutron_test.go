package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
)

// network is a network, and a name for what one test puts on it.
type network struct{ id, name, subnetID, routerID string }

// network makes a network of the test's own, with the subnet 10.9.0.0/24.
func (c *cloud) network() network {
	c.t.Helper()
	net := network{name: uniqueName()}
	opts := networks.CreateOpts{Name: net.name}
	net.id = must(networks.Create(c.t.Context(), c.neutron.ServiceClient, opts).Extract())(c.t).ID
	c.neutron.deleteLater("networks/" + net.id)
	net.subnetID = c.subnet(net.id, "10.9.0.0/24", gophercloud.IPv4)
	return net
}

func (c *cloud) subnet(networkID, cidr string, version gophercloud.IPVersion) string {
	c.t.Helper()
	opts := subnets.CreateOpts{NetworkID: networkID, CIDR: cidr, IPVersion: version}
	return must(subnets.Create(c.t.Context(), c.neutron.ServiceClient, opts).Extract())(c.t).ID
}

func (c *cloud) port(net network, address string) *ports.Port {
	c.t.Helper()
	port := must(ports.Create(c.t.Context(), c.neutron.ServiceClient, ports.CreateOpts{
		NetworkID: net.id, Name: net.name, FixedIPs: []ports.IP{{SubnetID: net.subnetID, IPAddress: address}},
	}).Extract())(c.t)
	c.neutron.deleteLater("ports/" + port.ID)
	return port
}

func TestNetworksAndSubnets(t *testing.T) {
	c := connect(t)
	n, net := c.neutron, c.network()
	v6 := c.subnet(net.id, "fd00:9::/64", gophercloud.IPv6)
	n.get("extensions").
		is(200, byRelease(`"extraroute-atomic"`, `"extraroute"`), `"allowed-address-pairs"`, `"standard-attr-tag"`)
	n.get("extensions/nope").is(404)
	n.get("subnets/"+net.subnetID).has("subnet.gateway_ip", `"10.9.0.1"`).
		has("subnet.allocation_pools", `[{"start": "10.9.0.2", "end": "10.9.0.254"}]`)
	n.get("subnets/"+v6).has("subnet.gateway_ip", `"fd00:9::"`).has("subnet.allocation_pools.0.start", `"fd00:9::1"`)
	n.post("subnets", `{"subnet": {"network_id": %q, "cidr": "10.9.0.0/25", "ip_version": 4}}`, net.id).
		is(400, "overlaps with another subnet")
	n.post("networks", `{"network": {"tags": ["a"]}}`).is(400, "Attribute 'tags' not allowed in POST")
	n.post("networks", `{"network": {"colour": "red"}}`).is(400, "Unrecognized attribute(s) 'colour'")
	n.put("networks/"+net.id, `{"network": {"status": "DOWN"}}`).is(400, "Cannot update read-only attribute status")
	n.put("networks/"+net.id, `{"network": {"name": %q}}`, strings.Repeat("x", 256)).is(400, "Invalid input for name")

	n.put("subnets/"+net.subnetID+"/tags", `{"tags": ["a", "b"]}`).is(200)
	n.put("subnets/"+v6+"/tags/b", "").is(201)
	n.delete("subnets/"+v6+"/tags/a").is(404, "TagNotFound")
	for filter, want := range map[string]string{
		"tags=a,b": "[4]", "tags-any=a,c": "[4]", "not-tags=a,b": "[6]", "not-tags-any=a,b": "[]", "ip_version=6": "[6]",
	} {
		n.get("subnets?network_id="+net.id+"&"+filter).has("subnets.*.ip_version", "%s", want)
	}
	n.get("networks?fields=id&name="+strings.ToUpper(net.name)).has("", `{"networks": [{"id": %q}]}`, net.id)
	n.get("networks?name="+net.name[:12]).has("networks", "[]")
	n.get("networks?colour=red").is(400, "is invalid attribute for filtering")
}

func TestWhatMembersSee(t *testing.T) {
	c := connect(t)
	n, net, other := c.neutron, c.private, c.other().neutron
	n.get("networks?router:external=true&id="+c.publicID).has("networks.*.name", `["public"]`)
	same(t, "subnet IDs of the external network", n.get("networks/"+c.publicID).count("network.subnets"), 2)
	same(t, "visible subnets of the external network",
		n.get("subnets?network_id="+c.publicID).is(200).count("subnets"), byRelease(0, 2))
	other.get("networks/"+net.id).is(404, "NetworkNotFound")
	other.get("subnets?network_id="+net.id).has("subnets", "[]")
	other.delete("ports/"+c.port(net, "").ID).is(404, "PortNotFound")
	project := n.get("networks/" + net.id).text("network.project_id")
	n.get("quotas/"+project).is(200, `"floatingip"`, `"security_group_rule"`)
	other.get("quotas/" + project).is(403)
}

func TestPortLists(t *testing.T) {
	c := connect(t)
	n, net := c.neutron, c.network()
	a, b := c.port(net, "10.9.0.11"), c.port(net, "10.9.0.12")
	c.port(net, "10.9.0.13")
	list := "ports?network_id=" + net.id
	same(t, "ports with either ID", n.get("ports?id="+a.ID+"&id="+b.ID).count("ports"), 2)
	n.get(list+"&fixed_ips=ip_address=10.9.0.12").has("ports.*.id", "[%q]", b.ID)
	same(t, "ports with either address",
		n.get(list+"&fixed_ips=ip_address=10.9.0.11&fixed_ips=ip_address=10.9.0.12").count("ports"), 2)
	same(t, "ports in the group", n.get(list+"&security_groups="+a.SecurityGroups[0]).count("ports"), 3)
	n.get(list+"&limit=2").has("ports_links.*.rel", `["next", "previous"]`)
	n.get(list+"&limit=3").has("ports_links.*.rel", `["next", "previous"]`)
	n.get(list+"&limit=4").has("ports_links.*.rel", `["previous"]`)
	n.get(list+"&limit=2&marker="+unknownID).is(404, "PortNotFound")
	pages := must(ports.List(n.ServiceClient, ports.ListOpts{NetworkID: net.id, Limit: 2}).AllPages(t.Context()))(t)
	same(t, "ports on all pages", len(must(ports.ExtractPorts(pages))(t)), 3)

	const create = `{"port": {"network_id": %q, "fixed_ips": [{"ip_address": %q}]}}`
	n.post("ports", create, net.id, "10.9.0.11").is(409, "IpAddressAlreadyAllocated")
	n.post("ports", create, net.id, "10.8.0.11").is(400, "InvalidIpForNetwork")
	n.delete("networks/"+net.id).is(409, "NetworkInUse")
	n.delete("subnets/"+net.subnetID).is(409, "SubnetInUse")
}

func TestPortUpdates(t *testing.T) {
	c := connect(t)
	n, port := c.neutron, c.port(c.private, "")
	path, revision := "ports/"+port.ID, fmt.Sprint("revision_number=", port.RevisionNumber)
	const pairs = `{"port": {"allowed_address_pairs": [%s]}}`
	n.with("If-Match", revision).put(path, pairs, `{"ip_address": "10.244.1.0/24"}`).is(200).
		has("port.allowed_address_pairs", `[{"ip_address": "10.244.1.0/24", "mac_address": %q}]`, port.MACAddress)
	n.with("If-Match", revision).put(path, pairs, "").is(412, "RevisionNumberConstraintFailed")
	n.put(path, pairs, `{"ip_address": "10.1.0.1"}, {"ip_address": "10.1.0.1"}`).is(400, "DuplicateAddressPairInRequest")
	n.put(path, pairs, `{"ip_address": "nonsense"}`).is(400)
	var eleven []string
	for i := range 11 {
		eleven = append(eleven, fmt.Sprintf(`{"ip_address": "10.1.0.%d"}`, i+1))
	}
	n.put(path, pairs, strings.Join(eleven, ",")).is(400, "AllowedAddressPairExhausted")

	n.put(path, `{"port": {"security_groups": [%q]}}`, unknownID).is(404, "SecurityGroupNotFound")
	n.put(path, `{"port": {"port_security_enabled": false, "security_groups": []}}`).
		is(409, "AddressPairAndPortSecurityRequired")
	n.put(path, `{"port": {"port_security_enabled": false, "allowed_address_pairs": []}}`).
		is(409, "PortSecurityPortHasSecurityGroup")
	n.put(path, `{"port": {"port_security_enabled": false, "allowed_address_pairs": [], "security_groups": []}}`).is(200)
	n.put(path, pairs, `{"ip_address": "10.1.0.1"}`).is(409, "AddressPairAndPortSecurityRequired")
	n.put(path, `{"port": {"security_groups": [%q]}}`, port.SecurityGroups[0]).
		is(400, "PortSecurityAndIPRequiredForSecurityGroups")
}
