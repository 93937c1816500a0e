//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/localkube/kubetest"
)

const gatewayManifest = `
apiVersion: cleat.internal/v1
kind: LoadBalancerParameters
metadata: {name: standard}
spec: {members: %s}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: octavia}
spec:
  controllerName: cleat.internal/gateway
  parametersRef: {group: cleat.internal, kind: LoadBalancerParameters, namespace: default, name: standard}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front}
spec:
  gatewayClassName: octavia
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: shop-tls}]}}
`

const routeManifest = `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: %s}
spec:
  parentRefs: [{name: front}]
  hostnames: [` + shopHost + `]
  rules: [{matches: [{path: {type: PathPrefix, value: %s}}], backendRefs: [%s]}]
`

func newGatewaySite(t *testing.T) *routedSite {
	t.Helper()
	return newRoutedSite(t, func(c *cluster) {
		kubetest.InstallGatewayAPI(t, c.started)
		kubetest.InstallCRDs(t, c.started, filepath.Join(chart, "files", "loadbalancerparameters.yaml"))
	}, "--controllers=*,gateway")
}

// route applies an HTTPRoute for a path of shopHost. A backend is SERVICE, or SERVICE=WEIGHT.
func (s *routedSite) route(name, prefix string, backends ...string) {
	s.t.Helper()
	refs := make([]string, len(backends))
	for i, backend := range backends {
		service, weight, hasWeight := strings.Cut(backend, "=")
		if !hasWeight {
			weight = "1"
		}
		refs[i] = fmt.Sprintf("{name: %s, port: 80, weight: %s}", service, weight)
	}
	s.cluster.apply(routeManifest, name, prefix, strings.Join(refs, ", "))
}

func (s *routedSite) openGateway(members string) netip.Addr {
	s.t.Helper()
	s.cluster.apply(gatewayManifest, members)
	return s.cluster.awaitAddress("gateway/front", ".status.addresses[0].value")
}

// The backends are ClusterIP Services, so they are reached through node ports of cleat's own.
func TestTrafficOfAGatewayOutlastsItsChanges(t *testing.T) {
	t.Parallel()
	s := newGatewaySite(t)
	s.deploy("blue", "one", corev1.ServiceTypeClusterIP)
	s.deploy("green", "one", corev1.ServiceTypeClusterIP)
	first := s.issuer.issueInto(s.cluster, "shop-tls", shopHost)
	s.route("shop", "/", "blue=1", "green=1")
	address := s.openGateway("NodePorts")
	plain, secure := s.visitor("http", address, "/"), s.visitor("https", address, "/")
	plain.awaitAnswers(t, appOf, "blue", "green")
	secure.awaitAnswers(t, certificateOf, first.SerialNumber.String())

	// Until the new route is whole, its path belongs to the old one.
	cart := s.visitor("https", address, "/cart/1")
	tallies := s.withoutLoss("a route is added", s.settled(func() { s.route("cart", "/cart", "blue") }),
		plain, secure, cart)
	wantEqual(t, "the apps that answered the old route", []string{"blue", "green"}, tallies[0].distinct(appOf))
	cart.awaitAnswers(t, appOf, "blue")

	s.withoutLoss("the weight moves", s.settled(func() { s.route("shop", "/", "blue=0", "green=1") }), plain, secure)
	plain.awaitAnswers(t, appOf, "green")

	// Even between pods, Kubernetes loses requests unless a pod outlives its endpoint for a moment.
	s.mayStop = lingerFor(5 * time.Second)
	roll := func() { s.deploy("green", "two", corev1.ServiceTypeClusterIP) }
	tallies = s.withoutLoss("a Deployment rolls", roll, plain, secure)
	wantEqual(t, "the releases that answered", []string{"one", "two"}, tallies[1].distinct(releaseOf))

	old, renewed := s.storedSecrets(), first
	renew := func() { renewed = s.issuer.issueInto(s.cluster, "shop-tls", shopHost) }
	s.withoutLoss("the certificate is renewed", s.settled(renew), plain, secure)
	secure.awaitAnswers(t, certificateOf, renewed.SerialNumber.String())
	if now := s.storedSecrets(); len(old) != 1 || len(now) != 1 || now[0] == old[0] {
		t.Errorf("want another secret in Barbican in place of %q, got %q", old, now)
	}

	s.deleteAndWantNothingLeft("gateway/front", "blue", "green")
}

// Octavia takes seconds to learn of a pod's end. The test logs what that costs if the pod does not wait for it.
func TestTrafficOfARolloutWithPodsAsMembers(t *testing.T) {
	t.Parallel()
	s := newGatewaySite(t)
	s.deploy("blue", "one", corev1.ServiceTypeClusterIP)
	s.issuer.issueInto(s.cluster, "shop-tls", shopHost)
	s.route("shop", "/", "blue")
	address := s.openGateway("Pods")
	plain, secure := s.visitor("http", address, "/"), s.visitor("https", address, "/")
	secure.awaitAnswers(t, releaseOf, "one")
	rollTo := func(release string) func() {
		return s.settled(func() { s.deploy("blue", release, corev1.ServiceTypeClusterIP) })
	}

	s.mayStop = func(p *appPod) bool {
		if s.getsRequests(p) {
			return false
		}
		t.Logf("pod %s had to linger for %s", p.address, time.Since(p.deleted).Round(time.Second))
		return true
	}
	s.withoutLoss("old pods linger", rollTo("two"), plain, secure)

	s.mayStop = stopAtOnce
	s.underLoad("old pods stop at once", rollTo("three"), plain, secure)
	plain.awaitAnswers(t, releaseOf, "three")

	toNodePorts := func() { s.cluster.apply(gatewayManifest, "NodePorts") }
	s.withoutLoss("node ports take the place of pods", s.settled(toNodePorts), plain, secure)
	s.underLoad("old pods stop at once behind node ports", rollTo("four"), plain, secure)
	plain.awaitAnswers(t, releaseOf, "four")
}

// getsRequests reports whether HAProxy may still choose a pod.
func (s *routedSite) getsRequests(p *appPod) bool {
	s.t.Helper()
	time.Sleep(time.Second / 2) // spares the lab
	var members []poolMember
	for _, pool := range s.poolIDsOf(s.loadBalancers()[0].ID) {
		found, err := fetch[[]poolMember](s.lab, s.octavia, "members", "lbaas", "pools", pool.ID, "members")
		if err != nil {
			return true // the pool has just gone, so ask again
		}
		members = append(members, found...)
	}
	return slices.ContainsFunc(members, func(m poolMember) bool {
		isDrained := m.Weight == 0 && m.Status == "ACTIVE"
		return m.Address == p.address.String() && !isDrained
	})
}
