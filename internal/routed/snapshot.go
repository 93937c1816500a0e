// Package routed finds the Gateways, Ingresses and shared IngressClasses of a cluster, and decides what becomes of the
// load balancer of each. The controller fills a Snapshot from its caches; programs that look once use List.
package routed

import (
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
)

// Snapshot holds the objects of one moment. None of them may be changed.
type Snapshot struct {
	Env       frontend.Environment
	Gateways  gateway.Objects
	Ingresses ingress.Objects
	// KnowsGateways and KnowsIngresses tell an empty list from one that was not read.
	KnowsGateways  bool
	KnowsIngresses bool
}

// Add puts a typed object into its list.
func (s *Snapshot) Add(object any) {
	g := &s.Gateways
	switch object := object.(type) {
	case *gatewayv1.GatewayClass:
		g.Classes = append(g.Classes, object)
	case *gatewayv1.Gateway:
		g.Gateways = append(g.Gateways, object)
	case *gatewayv1.HTTPRoute:
		g.HTTPRoutes = append(g.HTTPRoutes, object)
	case *gatewayv1.GRPCRoute:
		g.GRPCRoutes = append(g.GRPCRoutes, object)
	case *gatewayv1.TLSRoute:
		g.TLSRoutes = append(g.TLSRoutes, object)
	case *gatewayv1.TCPRoute:
		g.TCPRoutes = append(g.TCPRoutes, object)
	case *gatewayv1.UDPRoute:
		g.UDPRoutes = append(g.UDPRoutes, object)
	case *gatewayv1.ReferenceGrant:
		g.Grants = append(g.Grants, object)
	case *gatewayv1.BackendTLSPolicy:
		g.BackendTLSPolicies = append(g.BackendTLSPolicies, object)
	case *networkingv1.IngressClass:
		s.Ingresses.Classes = append(s.Ingresses.Classes, object)
	case *networkingv1.Ingress:
		s.Ingresses.Ingresses = append(s.Ingresses.Ingresses, object)
	}
}

// objects returns all that could own a load balancer.
func (s *Snapshot) objects() []Object {
	var all []Object
	for _, object := range s.Gateways.Gateways {
		all = append(all, object)
	}
	for _, object := range s.Ingresses.Classes {
		all = append(all, object)
	}
	for _, object := range s.Ingresses.Ingresses {
		all = append(all, object)
	}
	return all
}

// Models returns what the Owners ask for.
func (s *Snapshot) Models() []*model.LoadBalancer {
	var models []*model.LoadBalancer
	for _, owner := range s.Owners() {
		models = append(models, s.Build(owner).Model)
	}
	return models
}

// Request is what an owner asks for. Either Gateway or Ingress has the details.
type Request struct {
	frontend.Request
	Gateway *gateway.Request
	Ingress *ingress.Request
}

// NeedsLoadBalancer is false for an owner that has none, and could serve nothing.
func (r Request) NeedsLoadBalancer() bool {
	if r.Gateway != nil {
		return r.Gateway.NeedsLoadBalancer()
	}
	return r.Ingress.NeedsLoadBalancer()
}

// Build asks the owner's front end.
func (s *Snapshot) Build(owner Owner) Request {
	var request *ingress.Request
	switch object := owner.Object.(type) {
	case *gatewayv1.Gateway:
		built := gateway.Build(s.Env, s.Gateways, object)
		return Request{Request: built.Request, Gateway: built}
	case *networkingv1.IngressClass:
		request = s.buildShared(object, owner.Wish)
	case *networkingv1.Ingress:
		if SharedBy(object) != "" { // the address that it shows is not its own
			object = object.DeepCopy()
			object.Status = networkingv1.IngressStatus{}
		}
		request = ingress.Build(s.Env, s.Ingresses, object)
	}
	return Request{Request: request.Request, Ingress: request}
}

// WithLayer4Only returns the Snapshot as a load balancer with or without layer 7 sees it.
func (s *Snapshot) WithLayer4Only(layer4Only bool) *Snapshot {
	changed := *s
	changed.Env.Layer4Only = layer4Only
	return &changed
}

// Addresses returns those in the status of a Gateway or Ingress.
func Addresses(object Object) []netip.Addr {
	var texts []string
	switch object := object.(type) {
	case *gatewayv1.Gateway:
		for _, address := range object.Status.Addresses {
			texts = append(texts, address.Value)
		}
	case *networkingv1.Ingress:
		for _, entry := range object.Status.LoadBalancer.Ingress {
			texts = append(texts, entry.IP)
		}
	}

	var addresses []netip.Addr
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// HasFinalizer reports whether an object is kept until its load balancer is removed.
func HasFinalizer(object Object) bool {
	return slices.Contains(object.GetFinalizers(), frontend.Finalizer)
}
