package routed

import (
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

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
		owner, _ := s.OwnerOfIngress(object)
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

func (s *Snapshot) decideShared(class *networkingv1.IngressClass) (Wish, string) {
	sharers := s.SharersOf(class.Name)
	switch {
	case len(sharers.Members) > 0:
		return Serve, ""
	case len(sharers.Staying) > 0:
		return Hold, s.missingParameters(class)
	default:
		return Release, ""
	}
}

// missingParameters returns a message if a class refers to parameters that do not exist.
func (s *Snapshot) missingParameters(class *networkingv1.IngressClass) string {
	reference := class.Spec.Parameters
	if reference == nil {
		return ""
	}

	name := types.NamespacedName{Name: reference.Name}
	if reference.Namespace != nil {
		name.Namespace = *reference.Namespace
	}
	if s.Env.Cluster.Parameters(name) != nil {
		return ""
	}
	return fmt.Sprintf("the parameters %s of IngressClass %s do not exist; create them", name, class.Name)
}

func (s *Snapshot) buildShared(class *networkingv1.IngressClass, wish Wish) *ingress.Request {
	if wish != Release { // a class that is being deleted serves for as long as it has Ingresses
		class = class.DeepCopy()
		class.DeletionTimestamp = nil
	}
	others := slices.DeleteFunc(slices.Clone(s.Ingresses.Classes), func(other *networkingv1.IngressClass) bool {
		return other.Name == class.Name
	})
	objects := ingress.Objects{Classes: append(others, class)}

	sharers := s.SharersOf(class.Name)
	for _, member := range sharers.Members {
		if SharedBy(member) != class.Name { // the address that it shows is that of another load balancer
			member = withoutAddress(member)
		}
		objects.Ingresses = append(objects.Ingresses, member)
	}
	for _, staying := range sharers.Staying {
		staying = withoutAddress(staying)
		staying.Spec.IngressClassName = &class.Name
		delete(staying.Annotations, classAnnotation)
		objects.Ingresses = append(objects.Ingresses, staying)
	}
	return ingress.BuildShared(s.Env, objects, class)
}

func withoutAddress(object *networkingv1.Ingress) *networkingv1.Ingress {
	object = object.DeepCopy()
	object.Status = networkingv1.IngressStatus{}
	return object
}
