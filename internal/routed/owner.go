package routed

import (
	"cmp"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
)

// Wish says what becomes of an object's load balancer.
type Wish int

// The wishes.
const (
	// Ignore is for an object that has no load balancer of cleat's, and asks for none.
	Ignore Wish = iota
	Serve
	// Hold leaves the load balancer as it is, since it is not clear what is wanted of it.
	Hold
	// Release removes it. That takes a clear wish: a missing class or missing parameters are none.
	Release
)

// Owner is an object with the decision on its load balancer.
type Owner struct {
	model.Owner
	Object Object
	Wish   Wish
	// Reason tells the user why the load balancer is held, and how to end that. It is empty if that ends by itself.
	Reason string
}

// Identify returns the identity of a Gateway, Ingress or IngressClass.
func Identify(object Object) model.Owner {
	owner := model.Owner{Namespace: object.GetNamespace(), Name: object.GetName(), UID: string(object.GetUID())}
	switch object.(type) {
	case *gatewayv1.Gateway:
		owner.Kind = model.KindGateway
	case *networkingv1.Ingress:
		owner.Kind = model.KindIngress
	case *networkingv1.IngressClass:
		owner.Kind = model.KindIngressClass
	}
	return owner
}

// Owners returns the objects that have or want a load balancer, ordered by kind, namespace and name.
func (s *Snapshot) Owners() []Owner {
	var owners []Owner
	for _, object := range s.objects() {
		if owner := s.Decide(object); owner.Wish != Ignore {
			owners = append(owners, owner)
		}
	}
	slices.SortFunc(owners, func(a, b Owner) int { return cmp.Compare(a.Key(), b.Key()) })
	return owners
}

// Decide goes by the finalizer to tell whether an object has a load balancer.
func (s *Snapshot) Decide(object Object) Owner {
	owner := s.DecideForServed(object)
	if owner.Wish != Serve && !HasFinalizer(object) {
		owner.Wish = Ignore
	}
	return owner
}

// DecideForServed is Decide for an object that is known to have a load balancer.
func (s *Snapshot) DecideForServed(object Object) Owner {
	owner := Owner{Owner: Identify(object), Object: object}
	switch object := object.(type) {
	case *gatewayv1.Gateway:
		owner.Wish, owner.Reason = s.decideGateway(object)
	case *networkingv1.Ingress:
		owner.Wish, owner.Reason = s.decideIngress(object)
	case *networkingv1.IngressClass:
		owner.Wish = s.decideShared(object)
	}
	return owner
}

func (s *Snapshot) decideGateway(object *gatewayv1.Gateway) (Wish, string) {
	class := named(s.Gateways.Classes, string(object.Spec.GatewayClassName))
	switch {
	case object.DeletionTimestamp != nil:
		return Release, ""
	case class == nil:
		return Hold, fmt.Sprintf("GatewayClass %q does not exist; create it, or delete the Gateway",
			object.Spec.GatewayClassName)
	case gateway.IsOurs(class):
		return Serve, ""
	default:
		return Release, ""
	}
}

func (s *Snapshot) decideIngress(object *networkingv1.Ingress) (Wish, string) {
	if s.hasLeft(object) {
		return Release, ""
	}

	owner, doubt := s.ownerOfIngress(object)
	switch {
	case doubt != "":
		return Hold, doubt
	case owner.Kind == model.KindIngress:
		return Serve, ""
	case SharedBy(object) == owner.Name:
		return Release, ""
	default: // until the shared load balancer serves it
		return Hold, ""
	}
}

// ownerOfIngress returns the Ingress itself or its shared class. If it has no owner here, doubt says why.
func (s *Snapshot) ownerOfIngress(object *networkingv1.Ingress) (owner model.Owner, doubt string) {
	owner, ours := ingress.OwnerOf(s.Env, s.Ingresses, object)
	name := classNameOf(object)
	switch {
	case !ours && name == "":
		return model.Owner{}, "the Ingress names no class; set spec.ingressClassName, or delete the Ingress"
	case !ours:
		return model.Owner{}, fmt.Sprintf("IngressClass %q does not exist; create it, or delete the Ingress", name)
	default:
		return owner, ""
	}
}

// hasLeft reports whether an Ingress is being deleted, or names a class that exists and is another controller's.
func (s *Snapshot) hasLeft(object *networkingv1.Ingress) bool {
	if object.DeletionTimestamp != nil {
		return true
	}
	class := named(s.Ingresses.Classes, classNameOf(object))
	if class == nil || class.Spec.Controller == frontend.IngressController {
		return false
	}
	_, ours := ingress.OwnerOf(s.Env, s.Ingresses, object)
	return !ours
}

func classNameOf(object *networkingv1.Ingress) string {
	name := object.Annotations[ingress.ClassAnnotation]
	if name == "" && object.Spec.IngressClassName != nil {
		return *object.Spec.IngressClassName
	}
	return name
}

// named returns the class with a name, or nil.
func named[T Object](classes []T, name string) (found T) {
	for _, class := range classes {
		if class.GetName() == name {
			return class
		}
	}
	return found
}
