package contract

import (
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
)

const policies = "lbaas/l7policies"

// router is a load balancer with an HTTP listener, and a pool that the listener does not use yet.
type router struct {
	*cloud
	id, listener, pool string
}

func newRouter(c *cloud) router {
	c.t.Helper()
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: c.private.name, VipSubnetID: c.private.subnetID,
		Listeners: []listeners.CreateOpts{{Protocol: "HTTP", ProtocolPort: 80}},
		Pools:     []pools.CreateOpts{{Name: "web", Protocol: "HTTP", LBMethod: "ROUND_ROBIN"}},
	})
	c.awaitActive(lb.ID)
	return router{cloud: c, id: lb.ID, listener: lb.Listeners[0].ID, pool: lb.Pools[0].ID}
}

func (r router) postPolicy(attributes string) answer {
	return r.octavia.post(policies, `{"l7policy": {"listener_id": %q, %s}}`, r.listener, attributes)
}

func (r router) toPool() string {
	return `"action": "REDIRECT_TO_POOL", "redirect_pool_id": "` + r.pool + `"`
}

// addPolicy returns the path of a new policy.
func (r router) addPolicy(attributes string) string {
	r.t.Helper()
	id := r.postPolicy(attributes).is(201).text("l7policy.id")
	r.awaitActive(r.id)
	return policies + "/" + id
}

// done waits for the work of a write that must have been accepted.
func (r router) done(write answer, status int) answer {
	r.t.Helper()
	write.is(status)
	r.awaitActive(r.id)
	return write
}

// touches reports for each resource whether a write changes its updated_at, which counts in seconds.
func (r router) touches(write func(), paths map[string]string) map[string]bool {
	before := map[string]any{}
	for kind, path := range paths {
		before[kind] = r.octavia.get(path).at(kind + ".updated_at")
	}
	time.Sleep(1100 * time.Millisecond)
	write()

	touched := map[string]bool{}
	for kind, path := range paths {
		touched[kind] = r.octavia.get(path).at(kind+".updated_at") != before[kind]
	}
	return touched
}

func TestPolicyPositions(t *testing.T) {
	r := newRouter(connect(t))
	o := r.octavia
	first := r.addPolicy(`"name": "a", "action": "REJECT", "position": 7`)
	second := r.addPolicy(`"name": "b", "action": "REJECT"`)
	time.Sleep(1100 * time.Millisecond) // lists go by the second of creation
	third := r.addPolicy(`"name": "c", "action": "REJECT", "position": 1, "tags": ["kept"]`)
	wantPositions := func(paths ...string) {
		t.Helper()
		for i, path := range paths {
			o.get(path).has("l7policy.position", "%d", i+1)
		}
	}
	wantPositions(third, first, second)
	o.get(policies+"?listener_id="+r.listener+"&project_id="+r.projectID()).
		has("l7policies.2.name", `"c"`).has("l7policies.2.tags", `["kept"]`).has("l7policies.*.rules", "[[], [], []]")
	o.get(policies+"?listener_id="+unknownID).is(200).has("l7policies", "[]")
	o.get("lbaas/listeners/"+r.listener).has("listener.l7policies.0.id", "%q", o.get(third).text("l7policy.id"))

	move := func() { r.done(o.put(third, `{"l7policy": {"position": 2}}`), 200).has("l7policy.position", "2") }
	same(t, "a move touches the policy that makes way",
		r.touches(move, map[string]string{"l7policy": first}), map[string]bool{"l7policy": true})
	wantPositions(first, third, second)
	r.done(o.put(first, `{"l7policy": {"position": 99}}`), 200)
	wantPositions(third, second, first)
	r.done(o.delete(third), 204)
	wantPositions(second, first)
	o.get(third).is(404, "L7 Policy", "not found.")

	r.done(o.delete("lbaas/listeners/"+r.listener), 204)
	o.get(first).is(404)
}

func TestPolicyActions(t *testing.T) {
	r := newRouter(connect(t))
	o := r.octavia
	r.postPolicy(`"action": "REDIRECT_TO_POOL"`).is(400, "redirect_pool_id or redirect_pool must not be None")
	r.postPolicy(`"action": "REDIRECT_TO_POOL", "redirect_pool_id": "`+unknownID+`"`).is(404, "Pool "+unknownID)
	r.postPolicy(`"action": "REDIRECT_TO_URL", "redirect_url": "/there"`).is(400, "valid URL")
	r.postPolicy(`"action": "REDIRECT_TO_URL", "redirect_url": "ftp://example.com"`).is(400, "valid URL")
	r.postPolicy(`"action": "REDIRECT_TO_URL", "redirect_url": "http://example.com", "redirect_http_code": 304`).
		is(400, "Value should be one of")
	r.postPolicy(`"action": "REJECT", "position": 0`).is(400, "Value should be greater or equal to 1")
	r.postPolicy(`"action": "REJECT", "rules": [{"type": "PATH", "compare_type": "EQUAL_TO", "value": "/"}]`).is(500)

	policy := r.addPolicy(`"action": "REDIRECT_PREFIX", "redirect_prefix": "https://example.com", ` +
		`"redirect_http_code": 308`)
	r.done(o.put(policy, `{"l7policy": {"admin_state_up": false}}`), 200).has("l7policy.redirect_http_code", "308")
	o.put(policy, `{"l7policy": {"action": "REDIRECT_PREFIX"}}`).is(400, "redirect_prefix must not be None")
	r.done(o.put(policy, `{"l7policy": {"redirect_url": "https://example.com/a"}}`), 200).
		has("l7policy.action", `"REDIRECT_TO_URL"`).has("l7policy.redirect_http_code", "302").
		has("l7policy.redirect_prefix", "null")
	r.done(o.put(policy, `{"l7policy": {%s}}`, r.toPool()), 200).
		has("l7policy.redirect_url", "null").has("l7policy.redirect_http_code", "null")

	o.delete("lbaas/pools/"+r.pool).is(409, "Pool "+r.pool+" is in use by L7 policy")
	r.other().octavia.get(policy).is(403)
	r.done(o.delete(policy), 204)
	r.done(o.delete("lbaas/pools/"+r.pool), 204)
}

func TestPolicyRules(t *testing.T) {
	r := newRouter(connect(t))
	o, policy := r.octavia, r.addPolicy(r.toPool())
	rules, pool, listener := policy+"/rules", "lbaas/pools/"+r.pool, "lbaas/listeners/"+r.listener
	post := func(kind, compare, more string) answer {
		return o.post(rules, `{"rule": {"type": %q, "compare_type": %q, %s}}`, kind, compare, more)
	}
	post("HEADER", "EQUAL_TO", `"value": "a"`).is(400, "L7 rule type requires a key")
	post("HEADER", "EQUAL_TO", `"key": "a b", "value": "a"`).is(400, "Invalid characters in key")
	post("HEADER", "EQUAL_TO", `"key": "a", "value": "a b"`).is(400, "Invalid characters in header value")
	post("PATH", "STARTS_WITH", `"value": "/é"`).is(400, "Invalid characters in comparison value")
	post("PATH", "REGEX", `"value": "("`).is(400, "Unable to parse regular expression")
	post("PATH", "REGEX", `"value": "\\pL"`).is(400, "bad escape")
	post("PATH", "REGEX", `"value": ""`).is(400, "requires a value")
	post("PATH", "EQUAL_TO", `"value": "/", "name": "a"`).is(400, "Unknown attribute")
	o.get(policies+"/"+unknownID+"/rules").is(404, "L7Policy "+unknownID+" not found.")
	o.get(pool).has("pool.listeners", "[]")

	var rule string
	add := func() {
		rule = rules + "/" + r.done(post("PATH", "REGEX", `"value": "^/a(/|$)"`), 201).text("rule.id")
	}
	all := map[string]string{"loadbalancer": lbs + "/" + r.id, "listener": listener, "l7policy": policy, "pool": pool}
	same(t, "what a new rule touches", r.touches(add, all),
		map[string]bool{"loadbalancer": true, "listener": true, "l7policy": true, "pool": false})
	o.get(rules).has("rules.*.value", `["^/a(/|$)"]`).has("rules.0.key", "null").has("rules.0.invert", "false")
	o.get(policy).has("l7policy.rules", `[{"id": %q}]`, o.get(rule).text("rule.id"))
	o.get(pool).has("pool.listeners", `[{"id": %q}]`, r.listener)
	r.done(o.put(rule, `{"rule": {"invert": true}}`), 200).has("rule.invert", "true")

	r.done(o.put(listener, `{"listener": {"default_pool_id": %q}}`, r.pool), 200)
	r.done(o.put(listener, `{"listener": {"default_pool_id": null}}`), 200)
	o.get(listener).has("listener.default_pool_id", "null")
	r.done(o.put(policy, `{"l7policy": {"admin_state_up": false}}`), 200)
	o.get(pool).has("pool.listeners", "[]")
	r.done(o.delete(rule), 204)
	o.get(rule).is(404, "L7 Rule", "not found.")
	o.get(policy).has("l7policy.rules", "[]")
}

func TestOVNHasNoPolicies(t *testing.T) {
	c := connectOVN(t)
	lb := c.loadBalancer(loadbalancers.CreateOpts{
		Name: c.private.name, Provider: "ovn", VipSubnetID: c.private.subnetID,
		Listeners: []listeners.CreateOpts{{Protocol: "TCP", ProtocolPort: 80}},
	})
	c.awaitActive(lb.ID)
	r := router{cloud: c, id: lb.ID, listener: lb.Listeners[0].ID}
	r.postPolicy(`"action": "REJECT"`).is(501, "does not support creating l7policies")
}
