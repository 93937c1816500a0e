package ingress_test

import (
	"fmt"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/model"
)

func TestThePredecessorHasThePeersLayout(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	web := frontendtest.Service("a", "web", 80)
	web.Spec.Ports[0].NodePort = 30080
	f.cluster.Add(web)
	site := f.add("a", "shop.test/a web Exact", "/b api", "shop.test/a api", "*.shop.test/ web", "shop.test/c#d web")
	site.Spec.DefaultBackend = backend("web")
	site.Spec.DefaultBackend.Service.Port = networkingv1.ServiceBackendPort{Name: "main"}
	f.secure(site, "shop.test")

	got := f.build(site).Model.Predecessor
	wantEqual(t, "the name", "kube_ingress_prod_a_site0", got.Name)

	nodePorts := map[string]int{}
	for _, pool := range got.Pools {
		nodePorts[pool.Key] = pool.NodePort
		wantEqual(t, "a pool", "HTTP ROUND_ROBIN", pool.Protocol+" "+pool.Algorithm)
		wantEqual(t, "its monitor", model.Monitor{}, pool.Monitor)
	}
	wantEqual(t, "pools", 3, len(nodePorts))

	for i, want := range []struct {
		protocol     string
		port         int
		certificates []string
	}{{model.HTTP, 80, nil}, {model.TerminatedHTTPS, 443, []string{"a/site0"}}} {
		listener := got.Listeners[i]
		wantEqual(t, "the protocol", want.protocol, listener.Protocol)
		wantEqual(t, "certificates", want.certificates, sources(listener.Certificates))
		wantEqual(t, "forwarded headers", false, listener.ForwardedFor || listener.ForwardedProto)
		wantEqual(t, "the default backend's node port", 30080, nodePorts[listener.PoolKey])
		wantEqual(t, "the start of the pool's name", "a1515722", listener.Policies[0].PoolKey[:8])

		var policies []string
		for _, policy := range listener.Policies {
			policies = append(policies, fmt.Sprint(model.Condition(policy.Rules), " to ", nodePorts[policy.PoolKey]))
		}
		wantEqual(t, "policies", []string{
			fmt.Sprintf(`HOST_NAME REGEX "^shop\\.test(:%d)?$" and PATH STARTS_WITH "/a" to 30080`, want.port),
			`PATH STARTS_WITH "/b" to 0`,
		}, policies)
	}
}
