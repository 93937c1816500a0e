package contract

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
)

func TestMembers(t *testing.T) {
	c := connect(t)
	o, lb := c.octavia, c.loadBalancer(populated(c.private))
	c.awaitActive(lb.ID)
	list := "lbaas/pools/" + lb.Pools[0].ID + "/members"
	a := o.get(list+"?name=a").has("members.*.weight", "[5]").text("members.0.id")
	const create = `{"member": {"address": %q, "protocol_port": %d}}`
	o.post(list, create, "10.9.0.11", 30080).
		is(409, "Another member on this pool is already using ip 10.9.0.11 on protocol_port 30080")
	o.post(list, create, "node-1", 30080).is(400, "Value should be IPv4 or IPv6 format")
	o.post(list, create, "10.9.0.13", 0).is(400, "Value should be greater or equal to 1")
	o.put(list+"/"+a, `{"member": {"address": "10.9.0.14"}}`).is(400, "Unknown attribute")
	o.delete(list+"/"+unknownID).is(404, "Member "+unknownID+" not found.")

	o.put(list+"?additive_only=true", `{"members": [{"address": "10.9.0.13", "protocol_port": 30080}]}`).is(202)
	c.awaitActive(lb.ID)
	same(t, "members after an additive batch", o.get("lbaas/pools/"+lb.Pools[0].ID).count("pool.members"), 3)

	batch := []pools.BatchUpdateMemberOpts{{Address: "10.9.0.11", ProtocolPort: 30080}}
	if err := pools.BatchUpdateMembers(t.Context(), o.ServiceClient, lb.Pools[0].ID, batch).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	c.awaitActive(lb.ID)
	o.get(list).has("members.*.id", "[%q]", a).has("members.0.weight", "1").has("members.0.monitor_port", "null").
		has("members.0.name", `"a"`).has("members.0.tags", `["kept"]`).has("members.0.provisioning_status", `"ACTIVE"`)

	o.put(list+"/"+a, `{"member": {"weight": 0}}`).
		is(200).has("member.weight", "0").has("member.provisioning_status", `"PENDING_UPDATE"`)
	c.awaitActive(lb.ID)
	o.delete(list + "/" + a).is(204)
	c.awaitActive(lb.ID)
	o.get(list).has("members", "[]")
}

func TestPoolsAndMonitors(t *testing.T) {
	if onWire() {
		t.Skip("this cloud's amphorae cannot carry UDP")
	}
	c := connect(t)
	o, port := c.octavia, c.port(c.private, "")
	// A port that the user brought outlives the load balancer.
	t.Cleanup(func() { c.neutron.get("ports/" + port.ID).is(200) })
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: port.Name, VipPortID: port.ID, Listeners: []listeners.CreateOpts{{Protocol: "UDP", ProtocolPort: 53}},
	})
	same(t, "VIP", lb.VipAddress, port.FixedIPs[0].IPAddress)
	c.awaitActive(lb.ID)
	listener := lb.Listeners[0].ID
	create := func(protocol, algorithm string) answer {
		return o.post("lbaas/pools", `{"pool": {"listener_id": %q, "protocol": %q, "lb_algorithm": %q}}`,
			listener, protocol, algorithm)
	}
	create("TCP", "ROUND_ROBIN").is(400, "The pool protocol 'TCP' is invalid while the listener protocol is 'UDP'.")
	create("UDP", "SOURCE_IP_PORT").is(501, "does not support SOURCE_IP_PORT algorithm")
	pool := create("UDP", "ROUND_ROBIN").is(201).has("pool.listeners", `[{"id": %q}]`, listener).text("pool.id")
	c.awaitActive(lb.ID)
	create("UDP", "ROUND_ROBIN").is(409, "This listener already has a default pool")
	o.post("lbaas/pools/"+pool+"/members", `{"member": {"address": "fd00::1", "protocol_port": 53}}`).
		is(501, "mixing IPv4 and IPv6")
	o.put("lbaas/pools/"+pool, `{"pool": {"session_persistence": {"type": "HTTP_COOKIE"}}}`).
		is(400, "is not supported for UDP/SCTP")
	monitor := checkMonitors(c, lb.ID, pool)

	o.delete("lbaas/listeners/" + listener).is(204)
	c.awaitActive(lb.ID)
	o.get("lbaas/pools/"+pool).is(200).has("pool.listeners", "[]")
	o.delete("lbaas/pools/" + pool).is(204)
	c.awaitActive(lb.ID)
	o.get(monitor).is(404)
}

// checkMonitors leaves the UDP pool with a monitor, and returns its path.
func checkMonitors(c *cloud, lbID, poolID string) string {
	o := c.octavia
	create := func(kind string, delay int, more string) answer {
		return o.post("lbaas/healthmonitors",
			`{"healthmonitor": {"pool_id": %q, "type": %q, "delay": %d, "timeout": 9, "max_retries": 1 %s}}`,
			poolID, kind, delay, more)
	}
	create("UDP-CONNECT", 2, "").is(400, "The request delay value 2 should be larger than 3")
	create("PING", 5, "").is(400, "The associated pool protocol is UDP")
	create("TCP", 5, `, "url_path": "/"`).is(400, "url_path is not a valid option for health monitors of type TCP")
	create("TCP", 5, `, "max_retries_down": 11`).is(400, "Value should be lower or equal to 10")
	path := "lbaas/healthmonitors/" + create("UDP-CONNECT", 3, "").is(201).has("healthmonitor.max_retries_down", "3").
		has("healthmonitor.url_path", "null").text("healthmonitor.id")
	c.awaitActive(lbID)
	create("TCP", 5, "").is(409, "This pool already has a health monitor")
	o.put(path, `{"healthmonitor": {"type": "TCP"}}`).is(400, "Unknown attribute")
	o.put(path, `{"healthmonitor": {"name": "without a delay"}}`).is(500, "UnsetType")
	return path
}
