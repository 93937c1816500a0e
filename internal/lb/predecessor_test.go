package lb

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"cleat/internal/lb/model"
	"cleat/internal/sim"
)

const (
	predecessorName   = "kube_ingress_kubernetes_shop_web"
	predecessorPolicy = "Created by kubernetes ingress"
)

func predecessorPool(nodePort int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, nodePort)))
}

// buildAsPredecessor makes a public load balancer with TLS as octavia-ingress-controller does, with the routes in the
// given order. It returns the model of its Ingress, without listeners.
func (s *simCluster) buildAsPredecessor(routes ...route) *model.LoadBalancer {
	bundle, err := s.newCertificate(shopHost).Bundle()
	s.check(err)
	secretRef, err := s.manager.clients.api.CreateSecret(s.Context(), predecessorName+"_tls", bundle)
	s.check(err)

	id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers",
		`{"loadbalancer": {"name": "`+predecessorName+`", "vip_subnet_id": "<nodes>"}}`)
	post := func(path, format string, args ...any) string {
		_, err := s.manager.waiter.await(s.Context(), id)
		s.check(err)
		return s.byHand(sim.Octavia, http.MethodPost, path, fmt.Sprintf(format, args...))
	}
	listener := post("/listeners", `{"listener": {"loadbalancer_id": %q, "name": %q, "protocol": "TERMINATED_HTTPS",
		"protocol_port": 443, "default_tls_container_ref": %[3]q, "sni_container_refs": [%[3]q]}}`,
		id, predecessorName, secretRef)
	for _, r := range routes {
		pool := post("/pools", `{"pool": {"loadbalancer_id": %q, "name": %q, "protocol": "HTTP",
			"lb_algorithm": "ROUND_ROBIN"}}`, id, predecessorPool(r.nodePort))
		for _, node := range s.nodes {
			post("/pools/"+pool+"/members", `{"member": {"name": %q, "address": %q, "protocol_port": %d}}`,
				node.Name, node.Addresses[0], r.nodePort)
		}
		policy := post("/l7policies", `{"l7policy": {"listener_id": %q, "action": "REDIRECT_TO_POOL",
			"redirect_pool_id": %q, "description": %q}}`, listener, pool, predecessorPolicy)
		post("/l7policies/"+policy+"/rules", `{"rule": {"type": "PATH", "compare_type": "STARTS_WITH", "value": %q}}`, r.path)
	}

	s.byHand(sim.Neutron, http.MethodPost, "/security-groups", `{"security_group": {"name": "`+predecessorName+`"}}`)
	s.byHand(sim.Neutron, http.MethodPost, "/floatingips", `{"floatingip": {"floating_network_id": "<public>",
		"port_id": "`+s.LoadBalancer(id).VIPPortID+`",
		"description": "Floating IP for Kubernetes ingress web in namespace shop from cluster kubernetes"}}`)

	want := s.routed()
	want.Owner.Kind = model.KindIngress
	published := netip.MustParseAddr(s.FloatingIPs()[0].FloatingIPAddress)
	want.Record = model.Record{Published: []netip.Addr{published}, HasStatus: true}
	return want
}

// setIngress gives a model its routes in both forms.
func setIngress(want *model.LoadBalancer, certificate model.Certificate, routes ...route) {
	setRoutes(want, routes...)
	terminateTLS(want, certificate)

	secure := want.Listeners[0]
	secure.PoolKey, secure.Policies = "", nil
	want.Predecessor = &model.Predecessor{Name: predecessorName, PolicyDescription: predecessorPolicy, Gains: "gain"}
	for _, r := range routes {
		key := predecessorPool(r.nodePort)
		secure.Policies = append(secure.Policies, model.Policy{Rules: rulesForPath(r.path)[1:], PoolKey: key})
		want.Predecessor.Pools = append(want.Predecessor.Pools,
			model.Pool{Key: key, Protocol: model.HTTP, OnNodes: true, NodePort: r.nodePort})
	}
	plain := model.Listener{Protocol: model.HTTP, PortNumber: 80, Policies: secure.Policies}
	want.Predecessor.Listeners = []model.Listener{plain, secure}
}

func TestAnIngressKeepsItsPredecessorsFormUntilItsUserConsents(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		groups, secrets := len(s.SecurityGroups()), len(s.Secrets())
		want := s.buildAsPredecessor(route{"/a", 30001}, route{"/a/b", 30002}, route{"/stale", 30004})
		routes := []route{{"/a/b", 30002}, {"/a", 30001}}
		setIngress(want, s.newCertificate(shopHost), routes...)
		want.Address.Internal = true

		s.wantWrites(s.convergeModel(want), "PUT loadbalancers", "PUT listeners")
		s.wantDestination(want, "/a/b", 30001)
		s.wantDestination(want, "/stale", 30004)
		s.wantCounts(1, 1, groups+1)

		renewed := s.newCertificate(shopHost)
		routes = append(routes, route{"/c", 30003})
		setIngress(want, renewed, routes...)
		s.convergeModel(want)
		s.wantServed(want, shopHost, renewed)
		s.wantDestination(want, "/c", 30003)

		want.ApplyHeld, want.Address.Internal = true, false
		s.SetHook(s.watchDestinations(want, "/a", "/c"))
		s.convergeModel(want)
		s.SetHook(nil)
		s.wantDestination(want, "/a/b", 30002)
		s.wantDestination(want, "/stale", notFoundPort)
		isInherited := func(pool *sim.Pool) bool { return !strings.HasPrefix(pool.Name, "pool_") }
		if slices.ContainsFunc(s.LoadBalancer(want.Record.LoadBalancerID).Pools, isInherited) {
			s.Error("a pool of the predecessor is left")
		}

		want.ApplyHeld = false
		s.convergeModel(want)
		s.wantDestination(want, "/a/b", 30002)

		s.deleteModel(want)
		s.wantCounts(0, 0, groups)
		if len(s.Secrets()) != secrets {
			s.Errorf("%d secrets are left", len(s.Secrets())-secrets)
		}
	})
}

// watchDestinations checks before each request that some paths still go where they do now.
func (s *simCluster) watchDestinations(want *model.LoadBalancer, paths ...string) sim.Hook {
	before := map[string]string{}
	for _, path := range paths {
		before[path] = s.destinationOf(want, path)
	}
	return func(sim.Request) sim.Fault {
		for _, path := range paths {
			if got := s.destinationOf(want, path); got != before[path] {
				s.Errorf("%s goes to %s, and no longer to %s", path, got, before[path])
			}
		}
		return sim.Fault{}
	}
}

func TestAnotherClustersIngressOfTheSameNameIsNotAdopted(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.buildAsPredecessor(route{"/a", 30001})
		setIngress(want, s.newCertificate(shopHost), route{"/a", 30001})
		other := s.otherCluster()
		want.Nodes.All = other.nodes

		s.wantNoWrites(func() {
			_, err := other.manager.Ensure(s.Context(), want)
			s.wantError(err, "seems to be another cluster's")
			other.deleteModel(want)
		})
	})
}
