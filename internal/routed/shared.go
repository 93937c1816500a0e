package routed

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
)

// SharedByAnnotation names the IngressClass whose load balancer serves an Ingress at present. An Ingress that moves
// keeps it until its next load balancer is ready, so that the old one goes on serving it, across restarts too.
const SharedByAnnotation = "cleat.v1/shared-by"

// SharedBy returns the value of SharedByAnnotation.
func SharedBy(object *networkingv1.Ingress) string { return object.Annotations[SharedByAnnotation] }

// Sharers are the Ingresses that the load balancer of a class has to do with.
type Sharers struct {
	// Members ask for it.
	Members []*networkingv1.Ingress
	// Staying no longer ask for it, but have nothing else yet. They are still served.
	Staying []*networkingv1.Ingress
	// Left were served by it, and are now being deleted or belong to another controller.
	Left []*networkingv1.Ingress
}

// SharersOf sorts the Ingresses of the class with a name, which need not exist.
func (s *Snapshot) SharersOf(class string) Sharers {
	var sharers Sharers
	for _, object := range s.Ingresses.Ingresses {
		owner, _ := s.ownerOfIngress(object)
		asksForIt := owner.Kind == model.KindIngressClass && owner.Name == class
		hasLeft := s.hasLeft(object)
		switch {
		case asksForIt && !hasLeft:
			sharers.Members = append(sharers.Members, object)
		case SharedBy(object) != class:
		case hasLeft:
			sharers.Left = append(sharers.Left, object)
		default:
			sharers.Staying = append(sharers.Staying, object)
		}
	}
	return sharers
}

func (s *Snapshot) decideShared(class *networkingv1.IngressClass) Wish {
	sharers := s.SharersOf(class.Name)
	isUsed := len(sharers.Members)+len(sharers.Staying) > 0
	isShared := ingress.IsShared(s.Env, class)
	// A class keeps its load balancer between its last Ingress and its next, since names in DNS lead to the address.
	keepsAddress := isShared && HasFinalizer(class) && class.DeletionTimestamp == nil

	switch {
	case !isUsed && !keepsAddress:
		return Release
	case isShared:
		return Serve
	default: // until each Ingress has a load balancer of its own
		return Hold
	}
}

func (s *Snapshot) buildShared(class *networkingv1.IngressClass, wish Wish) *ingress.Request {
	if wish != Release { // a class that is being deleted serves for as long as it has Ingresses
		class = class.DeepCopy()
		class.DeletionTimestamp = nil
	}
	others := slices.DeleteFunc(slices.Clone(s.Ingresses.Classes), func(other *networkingv1.IngressClass) bool {
		return other.Name == class.Name
	})

	sharers := s.SharersOf(class.Name)
	objects := ingress.Objects{Classes: append(others, class), Ingresses: sharers.Members}
	for _, staying := range sharers.Staying {
		staying = staying.DeepCopy()
		staying.Spec.IngressClassName = &class.Name
		delete(staying.Annotations, ingress.ClassAnnotation)
		objects.Ingresses = append(objects.Ingresses, staying)
	}
	return ingress.BuildShared(s.Env, objects, class)
}
