package gateway

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

// The kinds of routes.
const (
	KindHTTPRoute = "HTTPRoute"
	KindGRPCRoute = "GRPCRoute"
	KindTLSRoute  = "TLSRoute"
	KindTCPRoute  = "TCPRoute"
	KindUDPRoute  = "UDPRoute"
)

// RouteKey identifies a route.
type RouteKey struct {
	Kind string
	types.NamespacedName
}

// String gives the route as messages name it, such as "HTTPRoute shop/web".
func (k RouteKey) String() string { return k.Kind + " " + k.NamespacedName.String() }

// route is a route of any kind that concerns the Gateway.
type route struct {
	RouteKey

	createdAt  metav1.Time
	generation int64
	hostnames  []v1.Hostname
	httpRules  []v1.HTTPRouteRule
	// backends has one list for each rule.
	backends [][]frontend.Backend
	// parents are the items of spec.parentRefs that name the Gateway.
	parents []parent
	// attachments has one item for each listener, however many parents select it.
	attachments []*attachment
	unresolved  *problem
	// movesShare tells that valid backends get the share of an invalid one, since nothing could fail it.
	movesShare bool
}

// protocol returns that of the route's pools.
func (r *route) protocol() string {
	switch r.Kind {
	case KindUDPRoute:
		return string(model.UDP)
	case KindTCPRoute, KindTLSRoute:
		return string(model.TCP)
	default:
		return model.HTTP
	}
}

// Routes returns every route that names the Gateway, or still has cleat's status for it.
func (r *Request) Routes() []RouteKey {
	keys := make([]RouteKey, len(r.routes))
	for i, route := range r.routes {
		keys[i] = route.RouteKey
	}
	return keys
}

// readRoutes collects the Gateway's routes, and attaches them to its listeners in the order of their age.
func (b *builder) readRoutes() {
	for _, o := range b.objects.HTTPRoutes {
		if r := b.addRoute(KindHTTPRoute, o, o.Spec.ParentRefs, o.Status.RouteStatus); r != nil {
			r.hostnames, r.httpRules = o.Spec.Hostnames, o.Spec.Rules
			readBackends(b, r, o.Spec.Rules, httpBackendRefs)
		}
	}
	for _, o := range b.objects.GRPCRoutes {
		if r := b.addRoute(KindGRPCRoute, o, o.Spec.ParentRefs, o.Status.RouteStatus); r != nil {
			readBackends(b, r, o.Spec.Rules, grpcBackendRefs)
		}
	}
	b.readLayer4Routes()

	slices.SortFunc(b.routes, func(x, y *route) int {
		if byAge := x.createdAt.Compare(y.createdAt.Time); byAge != 0 {
			return byAge
		}
		return cmp.Compare(x.String(), y.String())
	})
	for _, r := range b.routes {
		for i := range r.parents {
			b.attach(r, &r.parents[i])
		}
	}
}

func (b *builder) readLayer4Routes() {
	for _, o := range b.objects.TLSRoutes {
		if r := b.addRoute(KindTLSRoute, o, o.Spec.ParentRefs, o.Status.RouteStatus); r != nil {
			r.hostnames = o.Spec.Hostnames
			readBackends(b, r, o.Spec.Rules, func(rule v1.TLSRouteRule) []v1.BackendRef { return rule.BackendRefs })
		}
	}
	for _, o := range b.objects.TCPRoutes {
		if r := b.addRoute(KindTCPRoute, o, o.Spec.ParentRefs, o.Status.RouteStatus); r != nil {
			readBackends(b, r, o.Spec.Rules, func(rule v1.TCPRouteRule) []v1.BackendRef { return rule.BackendRefs })
		}
	}
	for _, o := range b.objects.UDPRoutes {
		if r := b.addRoute(KindUDPRoute, o, o.Spec.ParentRefs, o.Status.RouteStatus); r != nil {
			readBackends(b, r, o.Spec.Rules, func(rule v1.UDPRouteRule) []v1.BackendRef { return rule.BackendRefs })
		}
	}
}

// addRoute returns nil for a route that has nothing to do with the Gateway.
func (b *builder) addRoute(kind string, object metav1.Object, refs []v1.ParentReference, status v1.RouteStatus) *route {
	namespace := object.GetNamespace()
	var parents []parent
	for _, ref := range refs {
		if namesGateway(ref, namespace, b.name()) {
			parents = append(parents, parent{ref: ref})
		}
	}

	hasOurStatus := slices.ContainsFunc(status.Parents, func(entry v1.RouteParentStatus) bool {
		return isOurEntry(entry, namespace, b.name())
	})
	if len(parents) == 0 && !hasOurStatus {
		return nil
	}

	r := &route{
		RouteKey:   RouteKey{Kind: kind, NamespacedName: types.NamespacedName{Namespace: namespace, Name: object.GetName()}},
		createdAt:  object.GetCreationTimestamp(),
		generation: object.GetGeneration(),
		parents:    parents,
	}
	b.routes = append(b.routes, r)
	return r
}

func namesGateway(ref v1.ParentReference, routeNamespace string, gateway types.NamespacedName) bool {
	return ptr.Deref(ref.Group, v1.GroupName) == v1.GroupName &&
		ptr.Deref(ref.Kind, model.KindGateway) == model.KindGateway &&
		referredName(routeNamespace, ref.Namespace, ref.Name) == gateway
}

func readBackends[Rule any](b *builder, r *route, rules []Rule, refsOf func(Rule) []v1.BackendRef) {
	for _, rule := range rules {
		r.backends = append(r.backends, b.resolveBackends(r, refsOf(rule)))
	}
}

func httpBackendRefs(rule v1.HTTPRouteRule) []v1.BackendRef {
	refs := make([]v1.BackendRef, len(rule.BackendRefs))
	for i, ref := range rule.BackendRefs {
		refs[i] = ref.BackendRef
	}
	return refs
}

func grpcBackendRefs(rule v1.GRPCRouteRule) []v1.BackendRef {
	refs := make([]v1.BackendRef, len(rule.BackendRefs))
	for i, ref := range rule.BackendRefs {
		refs[i] = ref.BackendRef
	}
	return refs
}
