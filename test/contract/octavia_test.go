package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
)

const lbs = "lbaas/loadbalancers"

func (c *cloud) loadBalancer(opts loadbalancers.CreateOpts) *loadbalancers.LoadBalancer {
	c.t.Helper()
	lb := must(loadbalancers.Create(c.t.Context(), c.octavia.ServiceClient, opts).Extract())(c.t)
	c.t.Cleanup(func() {
		c.eventually("the load balancer to go", func() bool {
			if c.octavia.delete(lbs+"/"+lb.ID+"?cascade=true").status == 204 && c.sim != nil {
				c.sim.Settle()
			}
			return c.octavia.get(lbs+"/"+lb.ID).status == 404
		})
	})
	return lb
}

func (c *cloud) awaitActive(lbID string) {
	c.t.Helper()
	c.eventually("ACTIVE", func() bool {
		return c.octavia.get(lbs+"/"+lbID).at("loadbalancer.provisioning_status") == "ACTIVE"
	})
}

// populated describes a load balancer with one listener, pool and monitor, and two members.
func populated(net network) loadbalancers.CreateOpts {
	return loadbalancers.CreateOpts{
		Name: net.name, VipSubnetID: net.subnetID, Tags: []string{net.name},
		Listeners: []listeners.CreateOpts{{Protocol: "TCP", ProtocolPort: 80, DefaultPool: &pools.CreateOpts{
			Name: "web", Protocol: "TCP", LBMethod: "ROUND_ROBIN",
			Monitor: &monitors.CreateOpts{Type: "HTTP", Delay: 5, Timeout: 3, MaxRetries: 1},
			Members: []pools.CreateMemberOpts{
				{
					Name: "a", Address: "10.9.0.11", ProtocolPort: 30080,
					Weight: new(5), MonitorPort: new(30099), Tags: []string{"kept"},
				},
				{Name: "b", Address: "10.9.0.12", ProtocolPort: 30080},
			},
		}}},
	}
}

func TestLoadBalancerLifeCycle(t *testing.T) {
	c := connect(t)
	o, net := c.octavia, c.private
	lb := c.loadBalancer(populated(net))
	path, pool := lbs+"/"+lb.ID, lb.Pools[0]
	same(t, "the answer to a create",
		[]any{lb.ProvisioningStatus, lb.VipNetworkID, lb.Listeners[0].DefaultPoolID, len(pool.Members)},
		[]any{"PENDING_CREATE", net.id, pool.ID, 2})
	same(t, "whether that answer names the monitor", pool.Monitor.ID+pool.MonitorID != "", byRelease(false, true))
	o.put(path, `{"loadbalancer": {"name": "x"}}`).is(409, "Invalid state PENDING_CREATE of loadbalancer resource "+lb.ID)
	o.delete(path+"?cascade=true").is(409, "Invalid state PENDING_CREATE")
	o.post("lbaas/listeners", `{"listener": {"loadbalancer_id": %q, "protocol": "TCP", "protocol_port": 81}}`, lb.ID).
		is(409, "Load Balancer "+lb.ID+" is immutable and cannot be updated.")
	o.put("lbaas/pools/"+pool.ID+"/members", `{"members": []}`).is(409, "Pool "+pool.ID+" is immutable")
	c.neutron.get("ports/"+lb.VipPortID).has("port.status", `"DOWN"`).has("port.device_owner", `"Octavia"`).
		has("port.name", `"octavia-lb-%s"`, lb.ID).has("port.fixed_ips.*.ip_address", "[%q]", lb.VipAddress)
	floating := c.floatingIP(lb.VipPortID)

	c.awaitActive(lb.ID)
	o.get(path).
		has("loadbalancer.listeners", `[{"id": %q}]`, lb.Listeners[0].ID).has("loadbalancer.pools", `[{"id": %q}]`, pool.ID)
	o.get("lbaas/listeners/"+lb.Listeners[0].ID).
		has("listener.allowed_cidrs", "null").has("listener.timeout_client_data", "50000").
		has("listener.connection_limit", "-1").has("listener.loadbalancers", `[{"id": %q}]`, lb.ID)
	checkOctaviaLists(c, lb)

	o.delete(path).is(400, "Cannot delete Load Balancer "+lb.ID+" - it has children")
	o.delete(path + "?cascade=true").is(204)
	o.get(path).has("loadbalancer.provisioning_status", `"PENDING_DELETE"`)
	c.eventually("the deletion", func() bool { return o.get(path).status == 404 })
	o.get("lbaas/pools/"+pool.ID).is(404, "Pool "+pool.ID+" not found.")
	c.neutron.get("ports/" + lb.VipPortID).is(404)
	c.neutron.get("floatingips/"+floating.ID).is(200).has("floatingip.port_id", "null")
}

func checkOctaviaLists(c *cloud, lb *loadbalancers.LoadBalancer) {
	o, pool := c.octavia, lb.Pools[0]
	for _, filter := range []string{
		"name=" + strings.ToUpper(lb.Name), "tags=" + lb.Name, "tags-any=x," + lb.Name, "vip_port_id=" + lb.VipPortID,
	} {
		o.get(lbs+"?fields=id&"+filter).has("", `{"loadbalancers": [{"id": %q}], "loadbalancers_links": []}`, lb.ID)
	}
	o.get(lbs+"?tags=x,"+lb.Name).has("loadbalancers", "[]")
	o.get(lbs + "?colour=red").is(400)
	o.get(lbs+"?id="+lb.ID+"&id="+unknownID).is(500, "Illegal parameter data types")
	o.get(lbs + "?marker=" + unknownID).is(400)
	o.get(lbs + "?limit=None").is(400)
	o.get("lbaas/listeners?loadbalancer_id="+lb.ID).has("listeners.*.protocol_port", "[80]")
	monitor := o.get("lbaas/healthmonitors?pool_id="+pool.ID).has("healthmonitors.*.pools", `[[{"id": %q}]]`, pool.ID).
		has("healthmonitors.*.url_path", `["/"]`).text("healthmonitors.0.id")
	o.get("lbaas/pools?loadbalancer_id="+lb.ID).has("pools.*.healthmonitor_id", "[%q]", monitor)

	next := o.get(lbs + "?limit=1&name=" + lb.Name).text("loadbalancers_links.0.href")
	_, query, _ := strings.Cut(next, "?")
	same(c.t, "the query of a next link, which loses the filter", query, "limit=1&marker="+lb.ID)
	onePerPage := pools.ListMembersOpts{Limit: 1}
	pages := must(pools.ListMembers(o.ServiceClient, pool.ID, onePerPage).AllPages(c.t.Context()))(c.t)
	same(c.t, "members on all pages", len(must(pools.ExtractMembers(pages))(c.t)), 2)

	other := c.other().octavia
	other.get(lbs + "/" + lb.ID).is(403)
	other.get("lbaas/pools/" + pool.ID + "/members").is(403)
	other.get(lbs+"?name="+lb.Name).has("loadbalancers", "[]")
}

func TestLoadBalancerRefusals(t *testing.T) {
	c := connect(t)
	o, net := c.octavia, c.network()
	c.port(net, "10.9.0.11")
	o.post(lbs, `{"loadbalancer": {}}`).is(400, "VIP must contain one of")
	o.post(lbs, `{"loadbalancer": {"vip_subnet_id": %q}}`, unknownID).is(400, "Subnet "+unknownID+" not found.")
	o.post(lbs, `{"loadbalancer": {"vip_port_id": %q}}`, unknownID).is(400, "Port "+unknownID+" not found.")
	o.post(lbs, `{"loadbalancer": {"vip_network_id": %q, "vip_address": "10.8.0.1"}}`, net.id).
		is(400, "does not contain a subnet for VIP address")
	withPool := func(protocol, pool string) string {
		return fmt.Sprintf(`"listeners": [{"protocol": %q, "protocol_port": 80, "default_pool": {%s}}]`, protocol, pool)
	}
	for _, tc := range []struct {
		attributes string
		status     int
		phrase     string
	}{
		{`"colour": "red"`, 400, "Unknown attribute for argument"},
		{`"provider": "nope"`, 400, "Provider 'nope' is not enabled."},
		{`"flavor_id": "` + unknownID + `"`, 400, "Invalid flavor_id."},
		{`"flavor_id": ""`, 400, "Value should be UUID format"},
		{`"availability_zone": "az1"`, 400, "Invalid availability zone."},
		{`"description": "` + strings.Repeat("x", 256) + `"`, 400, "maximum character requirement of 255"},
		{
			`"vip_address": "10.9.0.11"`, 500,
			"reports error: " + byRelease("IP address 10.9.0.11 already allocated", "ConflictException: 409"),
		},
		{`"additional_vips": [{"subnet_id": "` + net.subnetID + `"}]`, 400, "Duplicate VIP subnet(s) specified."},
		{
			withPool("TCP", `"name": "p", "protocol": "TCP", "lb_algorithm": "DICE"`), 400,
			"Invalid input for field/attribute lb_algorithm",
		},
		{withPool("TCP", `"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"`), 400, "Pools must be named"},
		{
			withPool("UDP", `"name": "p", "protocol": "PROXY", "lb_algorithm": "ROUND_ROBIN"`), 400,
			"The pool protocol 'PROXY' is invalid",
		},
	} {
		o.post(lbs, `{"loadbalancer": {"name": %q, "vip_subnet_id": %q, %s}}`, net.name, net.subnetID, tc.attributes).
			is(tc.status, tc.phrase)
	}
	o.get(lbs+"?name="+net.name).has("loadbalancers", "[]")
	// The last two were well formed, so they came as far as making a VIP port, which stays.
	leaked := c.neutron.get("ports?device_owner=Octavia&network_id=" + net.id)
	same(t, "VIP ports after the refusals", leaked.count("ports"), 2)
	for i := range leaked.count("ports") {
		c.neutron.deleteLater("ports/" + leaked.text(fmt.Sprintf("ports.%d.id", i)))
	}
}

func TestDualStackListeners(t *testing.T) {
	c := connect(t)
	o, net := c.octavia, c.network()
	v6 := c.subnet(net.id, "fd00:9::/64", gophercloud.IPv6)
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: net.name, VipNetworkID: net.id,
		AdditionalVips: []loadbalancers.AdditionalVip{{SubnetID: v6, IPAddress: "fd00:9::9"}},
	})
	c.awaitActive(lb.ID)
	o.get(lbs+"/"+lb.ID).has("loadbalancer.vip_subnet_id", "%q", net.subnetID).
		has("loadbalancer.additional_vips.*.ip_address", `["fd00:9::9"]`)

	create := func(protocol, more string) answer {
		return o.post("lbaas/listeners", `{"listener": {"loadbalancer_id": %q, "protocol": %q, "protocol_port": 80 %s}}`,
			lb.ID, protocol, more)
	}
	if !strings.Contains(o.root().get("").body, `"v2.27"`) { // later versions take the family of any VIP
		create("TCP", `, "allowed_cidrs": ["fd00::/8"]`).is(400, "IP version incompatible with VIP")
	}
	create("TCP", `, "insert_headers": {"X-Forwarded-For": "true"}`).
		is(400, "insert-headers is not a valid option for a TCP protocol listener.")
	create("TERMINATED_HTTPS", "").is(400, "An SNI or default certificate container reference must be provided")
	create("QUIC", "").is(400, "Invalid input for field/attribute protocol")
	path := "lbaas/listeners/" + create("TCP", `, "allowed_cidrs": ["10.1.2.3/8"], "connection_limit": 7`).is(201).
		has("listener.allowed_cidrs", `["10.0.0.0/8"]`).
		has("listener.provisioning_status", `"PENDING_CREATE"`).text("listener.id")
	c.awaitActive(lb.ID)
	create("HTTP", "").is(409, "already using protocol TCP and protocol_port 80")
	o.put(path, `{"listener": {"protocol_port": 81}}`).is(400, "Unknown attribute for argument")
	o.put(path, `{"listener": {"allowed_cidrs": [], "connection_limit": null}}`).
		is(200).has("listener.provisioning_status", `"PENDING_UPDATE"`)
	c.awaitActive(lb.ID)
	o.get(path).has("listener.allowed_cidrs", "null").has("listener.connection_limit", "-1")
	create("UDP", "").is(201)
}
