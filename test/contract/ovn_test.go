package contract

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
)

// connectOVN is connect for a test of the ovn provider, which not every cloud has.
func connectOVN(t *testing.T) *cloud {
	t.Helper()
	c := connect(t)
	enabled, _ := c.octavia.get("lbaas/providers").is(200).at("providers.*.name").([]any)
	if !slices.Contains(enabled, "ovn") {
		t.Skip("this cloud has no ovn provider")
	}
	return c
}

// awaitTransient waits for a state that lasts only while the provider is between two children of a load balancer.
func (c *cloud) awaitTransient(what string, seen func() bool) {
	c.t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for !seen() {
		working := true
		if c.sim == nil {
			time.Sleep(50 * time.Millisecond)
		} else {
			working = c.sim.Step()
		}
		if !working || time.Now().After(deadline) {
			c.t.Fatalf("never saw %s", what)
		}
	}
}

func (c *cloud) status(path, kind string) any {
	return c.octavia.get(path).at(kind + ".provisioning_status")
}

// awaitMembers waits until a load balancer is ACTIVE, and its pool has so many members, of which none is pending.
func (c *cloud) awaitMembers(lbID, poolID string, members int) {
	c.t.Helper()
	c.eventually("the members", func() bool {
		list := c.octavia.get("lbaas/pools/" + poolID + "/members")
		return list.count("members") == members && !strings.Contains(list.body, "PENDING")
	})
	c.awaitActive(lbID)
}

func ovnListener(protocol string, members ...pools.CreateMemberOpts) listeners.CreateOpts {
	return listeners.CreateOpts{Protocol: listeners.Protocol(protocol), ProtocolPort: 80, DefaultPool: &pools.CreateOpts{
		Name: protocol, Protocol: pools.Protocol(protocol), LBMethod: "SOURCE_IP_PORT", Members: members,
	}}
}

func TestOVNReportsAfterEachChild(t *testing.T) {
	c := connectOVN(t)
	o, net := c.octavia, c.network()
	var members []pools.CreateMemberOpts
	var moved []string
	for _, address := range []string{"10.9.0.11", "10.9.0.12", "10.9.0.13"} {
		members = append(members, pools.CreateMemberOpts{Address: address, ProtocolPort: 30080, SubnetID: net.subnetID})
		moved = append(moved, fmt.Sprintf(`{"address": %q, "protocol_port": 30999, "subnet_id": %q}`, address, net.subnetID))
	}
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: net.name, Provider: "ovn", VipSubnetID: net.subnetID,
		Listeners: []listeners.CreateOpts{ovnListener("TCP", members...)},
	})
	poolID := lb.Pools[0].ID
	path, pool, list := lbs+"/"+lb.ID, "lbaas/pools/"+poolID, "lbaas/pools/"+poolID+"/members"

	c.awaitTransient("an ACTIVE load balancer with a pending member", func() bool {
		return c.status(path, "loadbalancer") == "ACTIVE" && strings.Contains(o.get(list).body, "PENDING_CREATE")
	})
	c.awaitMembers(lb.ID, poolID, 3)

	o.put(list, `{"members": [%s]}`, strings.Join(moved, ", ")).is(202)
	c.awaitTransient("an ACTIVE member that is yet to be deleted", func() bool {
		old := o.get(list + "?protocol_port=30080")
		return old.count("members") > 0 && !strings.Contains(old.body, "PENDING")
	})
	c.awaitMembers(lb.ID, poolID, 3)
	o.get(list).has("members.*.protocol_port", "[30999, 30999, 30999]")

	o.delete(pool).is(204)
	c.awaitTransient("an ACTIVE pool that is yet to be deleted", func() bool { return c.status(pool, "pool") == "ACTIVE" })
	c.eventually("the pool to go", func() bool { return o.get(pool).status == 404 })
}

func TestOVNUpdates(t *testing.T) {
	c := connectOVN(t)
	o, net := c.octavia, c.network()
	member := pools.CreateMemberOpts{Address: "10.9.0.11", ProtocolPort: 30080, Weight: new(0)}
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: net.name, Provider: "ovn", VipSubnetID: net.subnetID,
		Listeners: []listeners.CreateOpts{ovnListener("TCP", member)},
	})
	pool, listener := "lbaas/pools/"+lb.Pools[0].ID, "lbaas/listeners/"+lb.Listeners[0].ID
	c.awaitMembers(lb.ID, lb.Pools[0].ID, 1)
	checkOVNRefusals(c, lb)

	put := func(path, body string) {
		t.Helper()
		o.put(path, "%s", body).is(200)
		c.awaitActive(lb.ID)
	}
	put(pool, `{"pool": {"name": "only a name"}}`)
	same(t, "the listener after a PUT without admin_state_up", c.status(listener, "listener"), "PENDING_UPDATE")
	put(listener, `{"listener": {}}`)
	same(t, "the listener after its own PUT", c.status(listener, "listener"), "ACTIVE")

	put(pool, `{"pool": {"session_persistence": {"type": "SOURCE_IP"}}}`)
	same(t, "the pool after a PUT without admin_state_up", c.status(pool, "pool"), "ERROR")
	o.put(pool+"/members", `{"members": []}`).is(409, "Pool "+lb.Pools[0].ID+" is immutable")
	put(pool, `{"pool": {"session_persistence": null, "admin_state_up": true}}`)
	same(t, "the pool after a PUT with it", c.status(pool, "pool"), "ACTIVE")

	const udpPool = `{"pool": {"loadbalancer_id": %q, "protocol": "UDP", "lb_algorithm": "SOURCE_IP_PORT"}}`
	spare := o.post("lbaas/pools", udpPool, lb.ID).is(201).text("pool.id")
	c.awaitActive(lb.ID)
	const udp = `{"listener": {"loadbalancer_id": %q, "protocol": "UDP", "protocol_port": 80, "default_pool_id": %s}}`
	withPool := o.post("lbaas/listeners", udp, lb.ID, `"`+spare+`"`)
	if withPool.status == 201 && c.sim == nil {
		t.Log("Octavia took a listener with a pool on a port number in use, as it now and then does")
		return
	}
	withPool.is(500, "'NoneType' object has no attribute 'ip_address'")
	second := o.post("lbaas/listeners", udp, lb.ID, "null").is(201).text("listener.id")
	c.awaitActive(lb.ID)
	put("lbaas/listeners/"+second, `{"listener": {"default_pool_id": "`+spare+`"}}`)
}

func checkOVNRefusals(c *cloud, lb *loadbalancers.LoadBalancer) {
	const unsupported = "Provider 'ovn' does not support a requested option"
	o, pool := c.octavia, lb.Pools[0].ID
	for _, algorithm := range []string{"ROUND_ROBIN", "SOURCE_IP"} {
		o.post("lbaas/pools", `{"pool": {"loadbalancer_id": %q, "protocol": "TCP", "lb_algorithm": %q}}`, lb.ID, algorithm).
			is(501, unsupported, algorithm)
	}

	const listener = `{"listener": {"loadbalancer_id": %q, "protocol_port": 81, %s}}`
	o.post("lbaas/listeners", listener, lb.ID, `"protocol": "HTTP"`).is(501, unsupported, "HTTP protocol")
	o.post("lbaas/listeners", listener, lb.ID, `"protocol": "TCP", "allowed_cidrs": ["10.0.0.0/8"]`).
		is(501, unsupported, "allowed_cidrs")
	o.post("lbaas/pools/"+pool+"/members", `{"member": {"address": "10.9.0.12", "protocol_port": 1, "monitor_port": 2}}`).
		is(501, unsupported, "monitor address or port")
	o.post("lbaas/healthmonitors",
		`{"healthmonitor": {"pool_id": %q, "type": "HTTP", "delay": 5, "timeout": 3, "max_retries": 1}}`, pool).
		is(501, unsupported, "HTTP health monitor")
	o.put("lbaas/pools/"+pool, `{"pool": {"session_persistence": {"type": "SOURCE_IP", "persistence_timeout": 9}}}`).
		is(400, "persistence_timeout")
}

func TestOVNPortsAndMonitors(t *testing.T) {
	c := connectOVN(t)
	o, n, net := c.octavia, c.neutron, c.network()
	v6, taken := c.subnet(net.id, "fd00:9::/64", gophercloud.IPv6), c.port(net, "10.9.0.11")
	o.post(lbs, `{"loadbalancer": {"provider": "ovn", "vip_port_id": %q}}`, taken.ID).
		is(500, "reports error: IP address 10.9.0.11 already allocated")

	address := c.port(net, "10.9.0.12").FixedIPs[0].IPAddress
	listener := ovnListener("TCP",
		pools.CreateMemberOpts{Name: "wrong", Address: "10.9.0.11", ProtocolPort: 30081, SubnetID: c.private.subnetID},
		pools.CreateMemberOpts{Name: "right", Address: address, ProtocolPort: 30080, SubnetID: net.subnetID})
	listener.DefaultPool.Monitor = &monitors.CreateOpts{Type: "TCP", Delay: 5, Timeout: 3, MaxRetries: 1}
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: net.name, Provider: "ovn", VipSubnetID: v6,
		AdditionalVips: []loadbalancers.AdditionalVip{{SubnetID: net.subnetID}},
		Listeners:      []listeners.CreateOpts{listener},
	})
	poolID := lb.Pools[0].ID
	c.awaitMembers(lb.ID, poolID, 2)
	o.get("lbaas/pools/"+poolID+"/members?name=wrong").
		has("members.*.operating_status", `["ERROR"]`).has("members.*.provisioning_status", `["ACTIVE"]`)

	shown := o.get(lbs + "/" + lb.ID)
	same(t, "what is shown of an additional VIP",
		shown.keys("loadbalancer.additional_vips.0"), []string{"ip_address", "subnet_id"})
	n.get("ports?device_owner=Octavia&device_owner=&name=ovn-lb-vip-"+lb.ID).has("ports.*.id", "[%q]", lb.VipPortID).
		has("ports.0.status", `"DOWN"`).has("ports.0.device_id", `""`).has("ports.0.fixed_ips.*.subnet_id", "[%q]", v6)
	n.get("ports?name=ovn-lb-vip-additional-1-"+lb.ID).
		has("ports.*.fixed_ips.*.ip_address", "[[%q]]", shown.text("loadbalancer.additional_vips.0.ip_address"))
	probePorts := "ports?name=ovn-lb-hm-" + net.subnetID
	n.get(probePorts).
		has("ports.*.device_owner", `["ovn-lb-hm:distributed"]`).has("ports.*.device_id", `["ovn-lb-hm-%s"]`, net.subnetID)

	o.delete("lbaas/healthmonitors/" + o.get("lbaas/pools/"+poolID).text("pool.healthmonitor_id")).is(204)
	c.eventually("the monitor's port to go", func() bool { return n.get(probePorts).count("ports") == 0 })
	c.awaitActive(lb.ID)
}
