package routing

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/lb"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/routed"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const httpListener = `{name: http, protocol: HTTP, port: 80}`

// addGateway makes the Gateway "edge", with a class whose parameters have the fields that are given.
func (r *rig) addGateway(parameters, listeners string) {
	r.create(frontend.ParametersKind, "settings", `spec: {%s}`, parameters)
	r.addGatewayClass()
	r.create("Gateway", "edge", `spec: {gatewayClassName: %s, listeners: [%s]}`, r.namespace, listeners)
}

func (r *rig) addGatewayClass() {
	r.create("GatewayClass", r.namespace, `spec: {controllerName: %s,
		parametersRef: {group: %s, kind: %s, namespace: %s, name: settings}}`,
		frontend.GatewayController, frontend.Group, frontend.ParametersKind, r.namespace)
}

const routeRules = `rules: [{matches: [{path: {value: %q}}], backendRefs: [{name: %s, port: 80}]}]`

func (r *rig) addRoute(name, path, backend string) {
	r.create("HTTPRoute", name, `spec: {parentRefs: [{name: edge}], `+routeRules+`}`, path, backend)
}

// addRefusedRoute makes one that names a listener which does not exist.
func (r *rig) addRefusedRoute(name string) {
	r.create("HTTPRoute", name, `spec: {parentRefs: [{name: edge, sectionName: absent}]}`)
}

func hasCondition(conditions []metav1.Condition, generation int64, kind string, status metav1.ConditionStatus) error {
	found := meta.FindStatusCondition(conditions, kind)
	holds := found != nil && found.Status == status && found.ObservedGeneration == generation
	return expect(holds, "want %s=%s for generation %d in %+v", kind, status, generation, conditions)
}

func (r *rig) awaitProgrammed(status metav1.ConditionStatus) *gatewayv1.Gateway {
	r.Helper()
	return awaitObject(r, "Gateway", "edge", func(g *gatewayv1.Gateway) error {
		return hasCondition(g.Status.Conditions, g.Generation, "Programmed", status)
	})
}

func (r *rig) awaitAccepted(name string, status metav1.ConditionStatus) *gatewayv1.HTTPRoute {
	r.Helper()
	return awaitObject(r, "HTTPRoute", name, func(route *gatewayv1.HTTPRoute) error {
		var conditions []metav1.Condition
		for _, parent := range route.Status.Parents {
			if parent.ControllerName == frontend.GatewayController {
				conditions = parent.Conditions
			}
		}
		return hasCondition(conditions, route.Generation, "Accepted", status)
	})
}

func (r *rig) wantNoWrites(work string) {
	r.Helper()
	if cloud, kube := r.takeWrites(); len(cloud)+len(kube) > 0 {
		r.Errorf("%s wrote %q to Kubernetes, and to the cloud:\n%s", work, kube, cloud)
	}
}

func testLateCRDs(r *rig, install func()) {
	r.addBackend("web")
	r.addIngress("shop", `annotations: {kubernetes.io/ingress.class: openstack}`, "")
	r.start()
	r.awaitTraffic(r.loadBalancerOf("Ingress", "shop"), "shop.example.com", "/", "web")

	install()
	r.addGateway("", httpListener)
	r.addRoute("web", "/", "web")
	r.awaitAccepted("web", metav1.ConditionTrue)
	r.awaitTraffic(r.loadBalancerOf("Gateway", "edge"), "any", "/", "web")
	if count := strings.Count(r.logged(), `when it comes" resource=httproutes.`); count != 1 {
		r.Errorf("the absent CRD was logged %d times", count)
	}
}

const foreignCondition = `{type: example.com/Audited, status: "True", reason: Done, message: "",
	lastTransitionTime: "2026-01-01T00:00:00Z"}`

func testLifeOfAGateway(r *rig) {
	r.addBackend("web")
	r.addGateway("", httpListener)
	r.addRoute("web", "/shop", "web")

	// Another controller writes both statuses while the load balancer is being made.
	reached, proceed := make(chan struct{}), make(chan struct{})
	r.SetHook(simtest.Nth(1, func(request sim.Request) bool {
		if simtest.Match(sim.Octavia, http.MethodPost, "/loadbalancers")(request) {
			close(reached)
			<-proceed
		}
		return false
	}, sim.Fault{}))
	r.start()
	<-reached
	pending := awaitObject[gatewayv1.Gateway](r, "Gateway", "edge", nil)
	if err := hasCondition(pending.Status.Conditions, 1, "Accepted", metav1.ConditionTrue); err != nil {
		r.Error(err)
	}
	if early := awaitObject[gatewayv1.HTTPRoute](r, "HTTPRoute", "web", nil); len(early.Status.Parents) > 0 {
		r.Errorf("before it is served, the route shows %+v", early.Status)
	}
	r.patch("Gateway", "edge", `status: {conditions: [%s]}`, foreignCondition)
	r.patch("HTTPRoute", "web", `status: {parents: [{parentRef: {name: other}, controllerName: example.com/other,
		conditions: [%s]}]}`, foreignCondition)
	close(proceed)

	edge := r.awaitProgrammed(metav1.ConditionTrue)
	route := r.awaitAccepted("web", metav1.ConditionTrue)
	r.check(r.reaches(r.loadBalancerOf("Gateway", "edge"), "any", "/shop/cart", "web"))
	if len(route.Status.Parents) != 2 || !meta.IsStatusConditionTrue(edge.Status.Conditions, "example.com/Audited") {
		r.Errorf("another controller's entry is lost from %+v or %+v", route.Status, edge.Status)
	}
	address := netip.MustParseAddr(r.FloatingIPs()[0].FloatingIPAddress)
	directory := routed.Directory{Services: lbservice.DirectoryOf(nil, nil), Snapshot: r.controller.plainSnapshot}
	r.await("the directory to know the address", func() error {
		found := directory.Find(model.Query{Address: address})
		return expect(len(found) == 1 && found[0].Owner.UID == string(edge.UID), "it has %v", found)
	})
	r.awaitEvent("edge", reasonEnsured, "")

	late := r.addNode("late")
	r.awaitTraffic(r.loadBalancerOf("Gateway", "edge"), "any", "/shop", "web")
	r.remove("Node", "late")
	r.DeleteServer(late.ID)

	r.remove("GatewayClass", r.namespace)
	r.remove("Gateway", "edge")
	r.awaitGone("Gateway", "edge")
	r.awaitGone("GatewayClass", r.namespace)
	r.awaitNothingLeft()
	awaitObject(r, "HTTPRoute", "web", func(route *gatewayv1.HTTPRoute) error {
		parents := route.Status.Parents
		return expect(len(parents) == 1 && parents[0].ControllerName == "example.com/other", "it has %+v", parents)
	})
}

// fillCloud does what the controller would for the routes that exist, but on a simulated clock: each write to Octavia
// is followed by a pause, and hundreds would take minutes.
func (r *rig) fillCloud() {
	snapshot, err := routed.List(r.Context(), r.cluster.Client, r.dynamic, r.routed)
	r.check(err)
	ids, err := lbmanager.ClusterIDs(r.Context(), r.cluster.Client, nil, "")
	r.check(err)

	r.Settle()
	synctest.Test(r.T, func(t *testing.T) {
		time.Sleep(time.Until(snapshot.Gateways.Gateways[0].CreationTimestamp.Time))
		cloud := r.connect(t.Context())
		defer cloud.Close()
		manager := lb.NewManager(t.Context(), lb.Options{
			Cloud: cloud, Config: r.routed.Config, Cluster: owner.Cluster{Name: r.routed.ClusterName, IDs: ids},
		})
		if _, err := manager.Ensure(t.Context(), snapshot.Models()[0]); err != nil {
			t.Fatal(err)
		}
	})
}

func testHundredRoutes(r *rig) {
	addRoutes := func(from, to int) {
		for i := from; i < to; i++ {
			r.addRoute(fmt.Sprint("route-", i), fmt.Sprint("/", i), []string{"web", "next"}[i%2])
		}
	}
	r.addBackend("web", "next")
	r.addGateway("", httpListener)
	addRoutes(0, 2)
	r.start()
	id := r.loadBalancerOf("Gateway", "edge")
	r.stop()
	addRoutes(2, 100)
	r.fillCloud()

	r.start()
	for i := range 100 {
		r.awaitAccepted(fmt.Sprint("route-", i), metav1.ConditionTrue)
	}
	r.check(r.reaches(id, "any", "/99", "next"))
	r.resync("Gateway", "edge")
	r.takeWrites()

	r.resync("Gateway", "edge")
	requests := r.Requests()
	r.Logf("a quiet resync took %d requests", len(requests))
	if len(requests) > 25 {
		r.Errorf("a quiet resync took:\n%s", requests)
	}
	r.wantNoWrites("a quiet resync")

	for _, change := range []struct {
		what, path, backend string
		mostWrites          int
	}{{"another backend", "/42", "next", 1}, {"another path", "/new", "next", 4}} {
		r.patch("HTTPRoute", "route-42", `spec: {`+routeRules+`}`, change.path, change.backend)
		r.awaitAccepted("route-42", metav1.ConditionTrue)
		r.check(r.reaches(id, "any", change.path, change.backend))
		r.resync("Gateway", "edge")
		cloud, kube := r.takeWrites()
		r.Logf("%s took %d writes to the cloud and %d to Kubernetes", change.what, len(cloud), len(kube))
		isOther := func(write string) bool { return !strings.HasSuffix(write, "/route-42/status") }
		if len(cloud) > change.mostWrites || slices.ContainsFunc(kube, isOther) {
			r.Errorf("%s for one route wrote %q, and:\n%s", change.what, kube, cloud)
		}
	}

	r.start()
	r.resync("Gateway", "edge")
	r.wantNoWrites("a restart")
}

func testPodsAsMembers(r *rig) {
	const pods = `endpoints: [{addresses: [10.0.3.1]}, {addresses: [10.0.3.2], conditions: {ready: %t, serving: %[1]t}}]`
	r.addBackend("web")
	r.create("EndpointSlice", "web", `metadata: {labels: {kubernetes.io/service-name: web}}, addressType: IPv4,
		ports: [{name: main, port: 8080}], endpoints: [{addresses: [10.0.3.1]}]`)
	r.addGateway("members: Pods", httpListener)
	r.addRoute("web", "/", "web")
	r.start()
	r.awaitAccepted("web", metav1.ConditionTrue)
	r.resync("Gateway", "edge")

	// The status of the refused route shows that a check has run since the pod came.
	r.ResetRequests()
	r.patch("EndpointSlice", "web", pods, false)
	r.addRefusedRoute("stray")
	r.awaitAccepted("stray", metav1.ConditionFalse)
	if requests := r.Requests(); len(requests) > 0 {
		r.Errorf("a pod that is not ready and a refused route cost:\n%s", requests)
	}

	r.patch("EndpointSlice", "web", pods, true)
	id := r.loadBalancerOf("Gateway", "edge")
	r.await("both pods", func() error {
		got := r.RouteRequest(id, 80, "any", "/", nil).Backends
		return expect(slices.Equal(got, []string{"10.0.3.1:8080", "10.0.3.2:8080"}), "the members are %v", got)
	})
}

func (r *rig) awaitCertificate(loadBalancerID string, secret *corev1.Secret) {
	r.Helper()
	block, _ := pem.Decode(secret.Data[corev1.TLSCertKey])
	r.await("the certificate, and no other", func() error {
		chain := r.ServedChain(loadBalancerID, 443, "shop.example.com")
		isServed := len(chain) > 0 && bytes.Equal(chain[0].Raw, block.Bytes)
		return expect(isServed && len(r.Secrets()) == 1, "served: %t; Barbican has %d", isServed, len(r.Secrets()))
	})
}

func testCertificates(r *rig) {
	r.allowSecrets()
	first := r.issue("tls", "shop.example.com")
	r.issue("unused", "other.example.com")
	r.addGateway("", `{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls}]}}`)
	r.start()
	id := r.loadBalancerOf("Gateway", "edge")
	r.awaitCertificate(id, first)

	renewed := r.issue("tls", "shop.example.com")
	r.awaitCertificate(id, renewed)
	r.wantSecretWatches(1)

	// Secrets that may not be read are no reason to stop serving, and hold up nothing else.
	r.remove("RoleBinding", "secrets")
	r.start()
	r.patch("Gateway", "edge", `spec: {listeners: [%s,
		{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls}]}}]}`, httpListener)
	r.addBackend("web")
	r.addRoute("web", "/", "web")
	r.awaitTraffic(id, "any", "/", "web")
	r.awaitCertificate(id, renewed)
	awaitObject(r, "Gateway", "edge", func(g *gatewayv1.Gateway) error {
		return expect(strings.Contains(fmt.Sprint(g.Status), "may not read Secret"), "it has %+v", g.Status)
	})

	r.remove("Gateway", "edge")
	r.awaitNothingLeft()
	r.wantSecretWatches(0)
}

func (r *rig) wantSecretWatches(want int) {
	r.Helper()
	secrets := r.controller.secrets
	r.await("the watches of Secrets", func() error {
		secrets.mu.Lock()
		defer secrets.mu.Unlock()
		return expect(len(secrets.watches) == want, "there are %d, want %d", len(secrets.watches), want)
	})
}

func (r *rig) refuseWrites() {
	isWrite := func(request sim.Request) bool {
		return request.Service == sim.Octavia && request.Method != http.MethodGet
	}
	r.SetHook(simtest.Always(isWrite, sim.Fault{Status: http.StatusForbidden}))
}

func testFailingCloud(r *rig) {
	r.addBackend("web")
	r.addGateway("", httpListener)
	r.addRoute("web", "/", "web")
	r.addRefusedRoute("stray")
	r.refuseWrites()
	r.start()
	r.awaitEvent("edge", reasonFailed, "403")
	r.awaitProgrammed(metav1.ConditionFalse)
	r.awaitAccepted("stray", metav1.ConditionFalse)
	r.awaitAccepted("web", metav1.ConditionUnknown)

	r.SetHook(nil)
	r.resync("Gateway", "edge")
	r.awaitProgrammed(metav1.ConditionTrue)
	r.awaitAccepted("web", metav1.ConditionTrue)

	// A Gateway that goes without its finalizer.
	r.refuseWrites()
	r.remove("Gateway", "edge")
	r.patch("Gateway", "edge", `metadata: {finalizers: null}`)
	r.awaitGone("Gateway", "edge")
	r.SetHook(nil)
	r.awaitNothingLeft()
}

func testDeletionDuringBuild(r *rig) {
	const routes = 40
	r.addBackend("web")
	r.addGateway("", httpListener)
	for i := range routes {
		r.addRoute(fmt.Sprint("route-", i), fmt.Sprint("/", i), "web")
	}
	r.start()
	r.awaitLoadBalancers(1)

	r.remove("Gateway", "edge")
	r.awaitGone("Gateway", "edge")
	r.awaitNothingLeft()
	if writes := r.Requests().Writes(); len(writes) >= routes {
		r.Errorf("the load balancer was built to the end:\n%s", writes)
	}
}

func testNodePorts(r *rig) {
	r.addBackend("web", "next")
	r.addGateway("", httpListener)
	r.addRoute("web", "/", "web")
	r.start()
	id := r.loadBalancerOf("Gateway", "edge")
	r.awaitTraffic(id, "any", "/", "web")

	name := r.nodePortServices()["web"].Name
	r.patch("Service", name, `spec: {selector: {app: wrong}}`)
	awaitObject(r, "Service", name, func(s *corev1.Service) error {
		return expect(s.Spec.Selector["app"] == "web", "it selects %v", s.Spec.Selector)
	})
	r.remove("Service", name)
	r.awaitTraffic(id, "any", "/", "web")

	// After a restart only the load balancer knows of the old node port, and it cannot be changed.
	r.stop()
	r.patch("HTTPRoute", "web", `spec: {`+routeRules+`}`, "/", "next")
	r.refuseWrites()
	r.start()
	r.awaitEvent("edge", reasonFailed, "403")
	_, err := r.controller.sweep(r.Context(), GatewayController)
	r.check(err)
	r.check(r.reaches(id, "any", "/", "web"))

	// One that another process needs for its Ingresses stays.
	r.routed.Ingresses = false
	r.start()
	r.patch("Service", r.nodePortServices()["next"].Name, `metadata: {annotations: {%singress: "true"}}`, neededByPrefix)
	r.SetHook(nil)
	r.resync("Gateway", "edge")
	r.awaitGone("Service", name)
	r.check(r.reaches(id, "any", "/", "next"))
	r.remove("HTTPRoute", "web")
	awaitObject(r, "Service", r.nodePortServices()["next"].Name, func(s *corev1.Service) error {
		return expect(!isNeededBy(s, GatewayController), "it has %v", s.Annotations)
	})
}

func testGatewayClasses(r *rig) {
	r.addBackend("web")
	r.addGateway("", httpListener)
	r.addRoute("web", "/", "web")
	r.start()
	id := r.loadBalancerOf("Gateway", "edge")
	awaitObject(r, "GatewayClass", r.namespace, func(class *gatewayv1.GatewayClass) error {
		if !slices.Contains(class.Finalizers, gatewayv1.GatewayClassFinalizerGatewaysExist) {
			return fmt.Errorf("it has the finalizers %v", class.Finalizers)
		}
		return hasCondition(class.Status.Conditions, 1, "Accepted", metav1.ConditionTrue)
	})
	r.resync("Gateway", "edge")

	r.ResetRequests()
	r.remove(frontend.ParametersKind, "settings")
	r.awaitEvent("edge", reasonFailed, "settings")
	r.remove("GatewayClass", r.namespace)
	r.patch("GatewayClass", r.namespace, `metadata: {finalizers: null}`)
	r.awaitEvent("edge", reasonKept, "does not exist")
	r.start()
	r.resync("Gateway", "edge")
	_, err := r.controller.sweep(r.Context(), GatewayController)
	r.check(err)
	r.check(r.reaches(id, "any", "/", "web"))
	if len(r.FloatingIPs()) != 1 || r.FloatingIPs()[0].PortID == "" {
		r.Errorf("without its class, the Gateway has lost its address:\n%s", r.Requests().Writes())
	}

	r.create("GatewayClass", "foreign", `spec: {controllerName: example.com/other}`)
	r.patch("Gateway", "edge", `spec: {gatewayClassName: foreign}`)
	r.awaitNothingLeft()
	awaitObject(r, "Gateway", "edge", func(g *gatewayv1.Gateway) error {
		return expect(len(g.Finalizers)+len(g.Annotations) == 0, "it has %v and %v", g.Finalizers, g.Annotations)
	})
	awaitObject(r, "HTTPRoute", "web", func(route *gatewayv1.HTTPRoute) error {
		return expect(len(route.Status.Parents) == 0, "it has %+v", route.Status)
	})
}

func testForbiddenRoutes(r *rig) {
	r.addBackend("web")
	r.addGateway("", httpListener)
	r.addRoute("web", "/", "web")
	r.start()
	id := r.loadBalancerOf("Gateway", "edge")
	r.awaitTraffic(id, "any", "/", "web")

	r.account = kubetest.AddUser(r, r.cluster, "no-routes", rules()[1:])
	r.start()
	r.addIngress("shop", `annotations: {kubernetes.io/ingress.class: openstack}`, "")
	r.awaitTraffic(r.loadBalancerOf("Ingress", "shop"), "shop.example.com", "/", "web")
	r.remove("Ingress", "shop")
	r.awaitGone("Ingress", "shop")
	r.check(r.reaches(id, "any", "/", "web"))
	if count := strings.Count(r.logged(), `stays as it is" resource=httproutes.`); count != 1 {
		r.Errorf("the refusal was logged %d times", count)
	}
}

func testOVN(r *rig) {
	r.addBackend("web")
	r.addGateway("provider: ovn", httpListener+`, {name: db, protocol: TCP, port: 5432}`)
	r.addRoute("web", "/", "web")
	r.create("TCPRoute", "db", `spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web, port: 80}]}]}`)
	r.start()
	b := r.LoadBalancer(r.loadBalancerOf("Gateway", "edge"))
	r.awaitAccepted("web", metav1.ConditionFalse)
	if b.Provider != "ovn" || len(b.Listeners) != 1 || len(b.Pools) != 1 || len(b.Pools[0].Members) != 2 {
		r.Errorf("want one TCP listener with two members on ovn after:\n%s", r.Requests().Writes())
	}

	r.remove("Gateway", "edge")
	r.awaitNothingLeft()
}
