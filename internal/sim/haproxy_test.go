package sim_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// router is a load balancer with an HTTP listener, and a pool that is not its default.
type router struct {
	t     *testing.T
	cloud *sim.Cloud
	lb    sim.LoadBalancer
}

func newRouter(t *testing.T) router {
	c := newClient(t, sim.Options{})
	lb := c.activeLoadBalancer(`, "listeners": [{"protocol": "HTTP", "protocol_port": 80}],
		"pools": [{"name": "web", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN",
		"members": [{"address": "10.0.0.5", "protocol_port": 30080}]}]`)
	return router{t: t, cloud: c.Cloud, lb: lb}
}

func (r router) post(path, body string) string {
	r.t.Helper()
	return simtest.ByHand(r.t, r.cloud, sim.Octavia, http.MethodPost, "/v2/lbaas/"+path, body)
}

func (r router) toPool() string {
	return fmt.Sprintf(`"action": "REDIRECT_TO_POOL", "redirect_pool_id": %q`, r.lb.Pools[0].ID)
}

func (r router) addPolicy(action string, rules ...string) {
	r.t.Helper()
	id := r.post("l7policies", fmt.Sprintf(`{"l7policy": {"listener_id": %q, %s}}`, r.lb.Listeners[0].ID, action))
	for _, rule := range rules {
		r.post("l7policies/"+id+"/rules", `{"rule": {`+rule+`}}`)
	}
}

func rule(kind, compare, value string) string {
	return fmt.Sprintf(`"type": %q, "compare_type": %q, "value": %q`, kind, compare, value)
}

func (r router) get(path string) sim.Routing {
	return r.cloud.RouteRequest(r.lb.ID, 80, "Shop.example.com:80", path, http.Header{"X-Tier": {"gold, silver"}})
}

func TestRulesMatchAsInHAProxy(t *testing.T) {
	for _, test := range []struct {
		name, rule, path string
		want             int
	}{
		{"a host has its port", rule("HOST_NAME", "EQUAL_TO", "shop.example.com"), "/", 503},
		{"a host has no case", rule("HOST_NAME", "REGEX", `^shop\.example\.com(:80)?$`), "/", 200},
		{"a path has case", rule("PATH", "STARTS_WITH", "/a"), "/A", 503},
		{"a path has no query", rule("PATH", "EQUAL_TO", "/a"), "/a?b", 200},
		{"a path is not decoded", rule("PATH", "EQUAL_TO", "/a"), "/%61", 503},
		{"an expression is not anchored", rule("PATH", "REGEX", "b"), "/abc", 200},
		{"inverted", rule("PATH", "EQUAL_TO", "/a") + `, "invert": true`, "/b", 200},
		{"a header is split", rule("HEADER", "EQUAL_TO", "silver") + `, "key": "x-tier"`, "/", 200},
		{"an absent header, inverted", rule("HEADER", "EQUAL_TO", "a") + `, "key": "b", "invert": true`, "/", 200},
		{"a hash cuts", rule("PATH", "STARTS_WITH", "/a#b"), "/ac", 200},
		{"an ampersand is garbled", rule("PATH", "EQUAL_TO", "/a&b"), "/a&b", 503},
		{"a quote is garbled and cuts", rule("PATH", "EQUAL_TO", "/a'b"), "/a&", 200},
		{"an escape is safe", rule("PATH", "REGEX", `^/a\x27b$`), "/a'b", 200},
		{"a disabled rule", rule("PATH", "EQUAL_TO", "/") + `, "admin_state_up": false`, "/", 503},
	} {
		r := newRouter(t)
		r.addPolicy(r.toPool(), test.rule)
		same(t, test.name, r.get(test.path).Status, test.want)
	}
}

func TestDenialsAndRedirectsComeBeforePools(t *testing.T) {
	r := newRouter(t)
	r.addPolicy(r.toPool(), rule("PATH", "STARTS_WITH", "/"))
	r.addPolicy(`"action": "REDIRECT_PREFIX", "redirect_prefix": "https://example.com"`, rule("PATH", "CONTAINS", "old"))
	r.addPolicy(`"action": "REJECT"`, rule("PATH", "CONTAINS", "old"), rule("PATH", "ENDS_WITH", ".key"))
	r.addPolicy(`"action": "REJECT"`)
	r.addPolicy(`"action": "REJECT", "admin_state_up": false`, rule("PATH", "STARTS_WITH", "/"))

	same(t, "members", strings.Join(r.get("/new.key").Backends, " "), "10.0.0.5:30080")
	same(t, "redirect", r.get("/old?a=b").Location, "https://example.com/old?a=b")
	same(t, "its code", r.get("/old").Status, http.StatusFound)
	same(t, "denial", r.get("/old.key").Status, http.StatusForbidden)
	same(t, "another port", r.cloud.RouteRequest(r.lb.ID, 81, "", "/", nil).Status, 0)

	r.addPolicy(`"action": "REDIRECT_TO_URL", "redirect_url": "https://example.com/#top"`, rule("PATH", "EQUAL_TO", "/a"))
	same(t, "a redirect that has lost its condition", r.get("/b").Location, "https://example.com/")
}

func TestAValueThatHAProxyRefusesFailsTheWrite(t *testing.T) {
	r := newRouter(t)
	r.addPolicy(r.toPool(), rule("HEADER", "EQUAL_TO", "-x")+`, "key": "a"`)
	lb := r.cloud.LoadBalancer(r.lb.ID)
	same(t, "status", lb.Policies()[0].Rules[0].ProvisioningStatus, "ERROR")
}

func TestAListenerWhoseSecretIsGoneClosesAtTheNextChange(t *testing.T) {
	r := newRouter(t)
	secret := r.cloud.AddSecret(sim.Secret{})
	r.post("listeners", fmt.Sprintf(`{"listener": {"loadbalancer_id": %q, "protocol": "TERMINATED_HTTPS",
		"protocol_port": 443, "default_tls_container_ref": %q, "default_pool_id": %q}}`,
		r.lb.ID, secret.Ref(sim.BaseURL), r.lb.Pools[0].ID))
	r.cloud.DeleteSecret(secret.ID)
	same(t, "before", r.cloud.RouteRequest(r.lb.ID, 443, "", "/", nil).Status, http.StatusOK)
	r.addPolicy(r.toPool())
	same(t, "after", r.cloud.RouteRequest(r.lb.ID, 443, "", "/", nil).Status, 0)
}

func TestPoliciesAndRulesHaveQuotas(t *testing.T) {
	r := newRouter(t)
	r.cloud.Configure(func(o *sim.Options) { o.Quotas = sim.Quotas{L7Policies: 1, L7Rules: 1} })
	r.addPolicy(r.toPool(), rule("PATH", "EQUAL_TO", "/"))
	lb := r.cloud.LoadBalancer(r.lb.ID)
	rules := "/" + lb.Policies()[0].ID + "/rules"
	for path, body := range map[string]string{
		"":    fmt.Sprintf(`{"l7policy": {"listener_id": %q, "action": "REJECT"}}`, lb.Listeners[0].ID),
		rules: `{"rule": {` + rule("PATH", "EQUAL_TO", "/") + `}}`,
	} {
		status, _ := r.cloud.Do("", sim.Octavia, http.MethodPost, "/v2/lbaas/l7policies"+path, body)
		same(t, "POST "+path, status, http.StatusForbidden)
	}
}
