// Package gateway is the front end for the Gateway API. It builds the model of a load balancer from a Gateway and its
// routes, and words the status of each. What Octavia cannot do is refused there. The package does no I/O.
package gateway

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

// Objects are the cluster's objects of the Gateway API, in any order. They are not changed.
type Objects struct {
	Classes    []*v1.GatewayClass
	Gateways   []*v1.Gateway
	HTTPRoutes []*v1.HTTPRoute
	TCPRoutes  []*v1.TCPRoute
	UDPRoutes  []*v1.UDPRoute
	TLSRoutes  []*v1.TLSRoute
	GRPCRoutes []*v1.GRPCRoute
	Grants     []*v1.ReferenceGrant
	// BackendTLSPolicies are not served. They are read so that a Service that asks for TLS gets no cleartext.
	BackendTLSPolicies []*v1.BackendTLSPolicy
}

// Request is what one Gateway asks for, with all that the status of the Gateway and of its routes must tell.
type Request struct {
	frontend.Request

	gateway *v1.Gateway
	// refusal is why the Gateway is not accepted, whatever its listeners are.
	refusal *problem
	// unusableAddress is why spec.addresses cannot be met, although their types are known.
	unusableAddress *problem
	listeners       []*listener
	// routes has the oldest first.
	routes []*route
}

// builder holds what the steps of Build share.
type builder struct {
	*Request

	env     frontend.Environment
	objects Objects
	pools   *frontend.Pools
}

// Build works out what a Gateway asks for. It also takes one that is being deleted, or whose class is gone.
func Build(env frontend.Environment, objects Objects, gateway *v1.Gateway) *Request {
	b := &builder{Request: &Request{gateway: gateway}, env: env, objects: objects}

	parameters := gatewayParameters(env, objects, gateway)
	spec := parameters.spec
	want := frontend.NewModel(env, model.KindGateway, gateway, publishedAddresses(gateway), spec)
	if parameters.err != nil {
		b.freeze(want, parameters.err)
	} else {
		b.readServiceAnnotations(want)
	}
	b.readAddresses(want)

	b.pools = frontend.NewPools(env, want.Owner, spec, want.Address.Families[0])
	b.readListeners()
	b.readRoutes()

	ports := portsOf(b.listeners)
	b.admitHTTPRoutes(ports)
	for _, p := range ports {
		if slices.ContainsFunc(p.listeners, (*listener).isServed) {
			want.Listeners = append(want.Listeners, b.octaviaListener(p, spec))
		}
	}

	b.Request.Request = b.pools.Finish(want)
	if parameters.membersUnknown {
		b.freezeMembers()
	}
	return b.Request
}

// freeze keeps the load balancer as it is while its parameters are unusable. A problem in the model stops all that
// opens, but not what closes, so the configuration's default must not take the floating IP away.
func (b *builder) freeze(want *model.LoadBalancer, err error) {
	b.refusal = newProblem(v1.GatewayReasonInvalidParameters, err)
	want.Problems = append(want.Problems, err)
	want.Address.Internal = false
}

// freezeMembers keeps the members and the node ports that exist, while it is unknown whether members should be pods.
func (b *builder) freezeMembers() {
	b.Model.Nodes.Selector.Broken = true
	b.NodePortServices = slices.DeleteFunc(b.NodePortServices, func(s *corev1.Service) bool {
		return b.env.Cluster.Service(types.NamespacedName{Namespace: s.Namespace, Name: s.Name}) == nil
	})
}

// NeedsLoadBalancer is false while nothing could be served and no load balancer is on record.
func (r *Request) NeedsLoadBalancer() bool {
	record := r.Model.Record
	if record.LoadBalancerID != "" || record.Served() {
		return true
	}
	return len(r.Model.Problems) == 0 && slices.ContainsFunc(r.listeners, (*listener).isUsable)
}

func (r *Request) name() types.NamespacedName {
	return types.NamespacedName{Namespace: r.gateway.Namespace, Name: r.gateway.Name}
}
