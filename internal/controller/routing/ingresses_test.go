package routing

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	networkingv1 "k8s.io/api/networking/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/routed"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// addIngress makes one that sends the host NAME.example.com to the backend "web".
func (r *rig) addIngress(name, metadata, class string) {
	if class != "" {
		class = "ingressClassName: " + class + ","
	}
	r.create("Ingress", name, `metadata: {%s}, spec: {%s rules: [{host: %s.example.com, http: {paths: [
		{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}`, metadata, class, name)
}

func (r *rig) awaitAddressOf(name, loadBalancerID string) {
	r.Helper()
	want := r.LoadBalancer(loadBalancerID).VIPAddress
	awaitObject(r, "Ingress", name, func(object *networkingv1.Ingress) error {
		got := fmt.Sprint(routed.Addresses(object))
		return expect(got == "["+want+"]", "it shows %s, want %s", got, want)
	})
}

func (r *rig) awaitUntouched(name string) {
	r.Helper()
	awaitObject(r, "Ingress", name, func(object *networkingv1.Ingress) error {
		traces := len(object.Finalizers) + len(object.Annotations) + len(routed.Addresses(object))
		return expect(traces == 0, "it has %v, %v and %v", object.Finalizers, object.Annotations, object.Status)
	})
}

func testLifeOfAnIngress(r *rig) {
	r.routed.Gateways = false
	r.addBackend("web")
	r.create("IngressClass", "foreign", `spec: {controller: example.com/other}`)
	r.addIngress("stranger", "", "foreign")
	r.addIngress("shop", `annotations: {kubernetes.io/ingress.class: openstack}`, "")
	r.start()
	id := r.loadBalancerOf("Ingress", "shop")
	r.awaitAddressOf("shop", id)
	r.check(r.reaches(id, "shop.example.com", "/", "web"))
	r.resync("Ingress", "shop")

	r.takeWrites()
	r.start()
	r.resync("Ingress", "shop")
	r.wantNoWrites("a restart")

	r.patch("Ingress", "shop", `metadata: {annotations: {kubernetes.io/ingress.class: null}}`)
	r.awaitEvent("shop", reasonKept, "names no class")
	r.wantNoWrites("the loss of the class")

	r.patch("Ingress", "shop", `spec: {ingressClassName: foreign}`)
	r.awaitNothingLeft()
	r.awaitUntouched("shop")
	r.awaitUntouched("stranger")
}

// watchForGap fails the test if, at any write to Octavia, no load balancer serves a host.
func (r *rig) watchForGap(host string) (end func()) {
	var gaps atomic.Int64
	r.SetHook(simtest.Always(func(request sim.Request) bool {
		isServed := false
		for _, b := range r.LoadBalancers() {
			isServed = isServed || b.RouteRequest(80, host, "/", nil).Status == http.StatusOK
		}
		if request.Service == sim.Octavia && !isServed {
			gaps.Add(1)
		}
		return false
	}, sim.Fault{}))
	return func() {
		r.SetHook(nil)
		if gaps.Load() > 0 {
			r.Errorf("%s was not served during %d requests of:\n%s", host, gaps.Load(), r.Requests().Writes())
		}
	}
}

func (r *rig) awaitLoadBalancers(want int) {
	r.Helper()
	r.await("the load balancers", func() error {
		return expect(len(r.LoadBalancers()) == want, "there are %d, want %d", len(r.LoadBalancers()), want)
	})
}

func (r *rig) addSharedClass() {
	r.create("IngressClass", "shared", `spec: {controller: %s,
		parameters: {apiGroup: %s, kind: %s, scope: Namespace, namespace: %s, name: settings}}`,
		frontend.IngressController, frontend.Group, frontend.ParametersKind, r.namespace)
}

func testSharedClass(r *rig) {
	r.addBackend("web")
	r.create(frontend.ParametersKind, "settings", `spec: {shared: true}`)
	r.addSharedClass()
	r.create("IngressClass", "own", `spec: {controller: %s}`, frontend.IngressController)
	r.create("IngressClass", "foreign", `spec: {controller: example.com/other}`)
	r.addIngress("blog", "", "shared")
	r.addIngress("shop", "", "own")
	r.start()
	shared := r.loadBalancerOf("IngressClass", "shared")
	r.awaitAddressOf("blog", shared)
	r.awaitAddressOf("shop", r.loadBalancerOf("Ingress", "shop"))

	end := r.watchForGap("shop.example.com")
	r.patch("Ingress", "shop", `spec: {ingressClassName: shared, tls: [{secretName: missing}]}`)
	r.awaitEvent("shop", "IngressCertificateInvalid", "missing")
	r.resync("IngressClass", "shared")
	awaitObject(r, "Ingress", "shop", func(object *networkingv1.Ingress) error {
		return expect(routed.SharedBy(object) == "", "it has moved without its certificate")
	})
	r.patch("Ingress", "shop", `spec: {tls: null}`)
	r.awaitLoadBalancers(1)
	r.awaitAddressOf("shop", shared)
	awaitObject(r, "Ingress", "shop", func(object *networkingv1.Ingress) error {
		return expect(!routed.HasFinalizer(object), "it has its finalizer")
	})

	r.patch("Ingress", "shop", `spec: {ingressClassName: own}`)
	r.awaitAddressOf("shop", r.loadBalancerOf("Ingress", "shop"))
	r.await("the shared load balancer to drop the host", func() error {
		if r.reaches(shared, "shop.example.com", "/", "web") == nil {
			return errors.New("it has not")
		}
		return nil
	})
	end()

	// Neither missing parameters nor a deleted class end the traffic.
	end = r.watchForGap("blog.example.com")
	r.remove(frontend.ParametersKind, "settings")
	r.remove("IngressClass", "shared")
	r.start()
	r.await("a pass without the parameters", func() error {
		return expect(r.controller.passes.IsBackingOff(keyOf("IngressClass", "", "shared")), "none has failed")
	})
	r.create(frontend.ParametersKind, "settings", `spec: {shared: true}`)
	r.addIngress("wiki", "", "shared")
	r.awaitAddressOf("wiki", shared)
	r.patch("Ingress", "wiki", `spec: {ingressClassName: foreign}`)
	r.awaitUntouched("wiki")

	r.patch(frontend.ParametersKind, "settings", `spec: {shared: false}`)
	r.awaitAddressOf("blog", r.loadBalancerOf("Ingress", "blog"))
	r.awaitLoadBalancers(2)
	end()

	r.remove("Ingress", "blog")
	r.remove("Ingress", "shop")
	r.awaitGone("IngressClass", "shared")
	r.awaitNothingLeft()
}

func testRemadeClass(r *rig) {
	r.addBackend("web")
	r.create(frontend.ParametersKind, "settings", `spec: {shared: true}`)
	r.addSharedClass()
	r.addIngress("blog", "", "shared")
	r.start()
	shared := r.loadBalancerOf("IngressClass", "shared")
	r.resync("IngressClass", "shared")

	defer r.watchForGap("blog.example.com")()
	r.remove("IngressClass", "shared")
	r.patch("IngressClass", "shared", `metadata: {finalizers: null}`)
	r.awaitEvent("blog", reasonKept, `IngressClass "shared" does not exist`)
	r.addSharedClass()
	if again := r.loadBalancerOf("IngressClass", "shared"); again != shared {
		r.Errorf("the class has the load balancer %s in place of %s", again, shared)
	}
}
