package routing

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// treatment says how a route is shown that the front end newly accepts.
type treatment int

const (
	showAccepted treatment = iota
	// keepUntilServed leaves its status as it is, before the cloud is asked.
	keepUntilServed
	// showPending is for after the cloud has failed.
	showPending
)

// route is what the routes of all kinds have in common. Its fields point into the object.
type route struct {
	kind    string
	object  routed.Object
	parents []gatewayv1.ParentReference
	status  *gatewayv1.RouteStatus
}

// routeOf returns a route without a status for an object that is none.
func routeOf(object routed.Object) route {
	switch o := object.(type) {
	case *gatewayv1.HTTPRoute:
		return route{gateway.KindHTTPRoute, o, o.Spec.ParentRefs, &o.Status.RouteStatus}
	case *gatewayv1.GRPCRoute:
		return route{gateway.KindGRPCRoute, o, o.Spec.ParentRefs, &o.Status.RouteStatus}
	case *gatewayv1.TLSRoute:
		return route{gateway.KindTLSRoute, o, o.Spec.ParentRefs, &o.Status.RouteStatus}
	case *gatewayv1.TCPRoute:
		return route{gateway.KindTCPRoute, o, o.Spec.ParentRefs, &o.Status.RouteStatus}
	case *gatewayv1.UDPRoute:
		return route{gateway.KindUDPRoute, o, o.Spec.ParentRefs, &o.Status.RouteStatus}
	default:
		return route{}
	}
}

func (r route) key() gateway.RouteKey {
	return gateway.RouteKey{Kind: r.kind, NamespacedName: routed.NameOf(r.object)}
}

// nameOf returns the name that one of the route's references to a parent means.
func (r route) nameOf(parent gatewayv1.ParentReference) types.NamespacedName {
	name := types.NamespacedName{Namespace: r.object.GetNamespace(), Name: string(parent.Name)}
	if parent.Namespace != nil {
		name.Namespace = string(*parent.Namespace)
	}
	return name
}

// gatewaysOf returns the parents that a route names, and those for which it has a status of cleat's.
func gatewaysOf(object routed.Object) []types.NamespacedName {
	r := routeOf(object)
	if r.status == nil {
		return nil
	}

	var names []types.NamespacedName
	for _, parent := range r.parents {
		names = append(names, r.nameOf(parent))
	}
	for _, entry := range r.status.Parents {
		if entry.ControllerName == frontend.GatewayController {
			names = append(names, r.nameOf(entry.ParentRef))
		}
	}
	return names
}

func (p *pass) gatewayName() types.NamespacedName {
	return types.NamespacedName{Namespace: p.id.Namespace, Name: p.id.Name}
}

// routes returns those of the snapshot that have to do with the Gateway.
func (p *pass) routes() []route {
	all := p.snapshot.Gateways
	objects := slices.Concat(asObjects(all.HTTPRoutes), asObjects(all.GRPCRoutes), asObjects(all.TLSRoutes),
		asObjects(all.TCPRoutes), asObjects(all.UDPRoutes))

	var routes []route
	for _, object := range objects {
		if slices.Contains(gatewaysOf(object), p.gatewayName()) {
			routes = append(routes, routeOf(object))
		}
	}
	return routes
}

func asObjects[T routed.Object](typed []T) []routed.Object {
	objects := make([]routed.Object, len(typed))
	for i, object := range typed {
		objects[i] = object
	}
	return objects
}

// updateRoutes gives each route of the Gateway the status that next returns.
func (p *pass) updateRoutes(ctx context.Context, next func(route) gatewayv1.RouteStatus) error {
	return forEach(p.routes(), func(r route) error {
		_, err := p.controller.update(ctx, r.kind, r.object, func(object routed.Object) {
			present := routeOf(object)
			*present.status = next(present)
			if present.status.Parents == nil { // the field is required
				present.status.Parents = []gatewayv1.RouteParentStatus{}
			}
		}, statusSubresource)
		return err
	})
}

// leaveRoutes removes cleat's entries for a Gateway that it no longer serves.
func (p *pass) leaveRoutes(ctx context.Context) error {
	if p.id.Kind != model.KindGateway {
		return nil
	}
	return p.updateRoutes(ctx, func(r route) gatewayv1.RouteStatus {
		return gateway.WithoutParent(*r.status, r.object.GetNamespace(), p.gatewayName())
	})
}

func (p *pass) writeRouteStatuses(ctx context.Context, how treatment) error {
	return p.updateRoutes(ctx, func(r route) gatewayv1.RouteStatus {
		proposed := p.request.Gateway.RouteStatus(r.key(), *r.status.DeepCopy())
		if how == showAccepted {
			return proposed
		}

		next := proposed.DeepCopy()
		for _, entry := range next.Parents {
			accepted, before := acceptedIn(entry), r.acceptedBefore(entry)
			if !isNewAcceptance(accepted, before) {
				continue
			}
			if how == keepUntilServed {
				return *r.status
			}
			markPending(accepted, before)
		}
		return *next
	})
}

func acceptedIn(entry gatewayv1.RouteParentStatus) *metav1.Condition {
	return meta.FindStatusCondition(entry.Conditions, string(gatewayv1.RouteConditionAccepted))
}

// acceptedBefore returns the condition Accepted of the present entry that a new one replaces, or nil.
func (r route) acceptedBefore(next gatewayv1.RouteParentStatus) *metav1.Condition {
	for _, entry := range r.status.Parents {
		if entry.ControllerName == next.ControllerName && equality.Semantic.DeepEqual(entry.ParentRef, next.ParentRef) {
			return acceptedIn(entry)
		}
	}
	return nil
}

func isNewAcceptance(accepted, before *metav1.Condition) bool {
	if accepted == nil || accepted.Status != metav1.ConditionTrue {
		return false
	}
	return before == nil || before.Status != accepted.Status || before.ObservedGeneration != accepted.ObservedGeneration
}

func markPending(accepted, before *metav1.Condition) {
	accepted.Status = metav1.ConditionUnknown
	accepted.Reason = string(gatewayv1.RouteReasonPending)
	accepted.Message = "The route is valid, but the load balancer could not be updated. The Gateway's status says why."
	accepted.LastTransitionTime = metav1.Now()
	if before != nil && before.Status == accepted.Status {
		accepted.LastTransitionTime = before.LastTransitionTime
	}
}
