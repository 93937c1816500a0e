package ingress

import (
	"cmp"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

const (
	// ClassAnnotation came before spec.ingressClassName, and takes precedence over it.
	ClassAnnotation = "kubernetes.io/ingress.class"
	// PeerClass is the value of ClassAnnotation that octavia-ingress-controller serves. It needs no IngressClass.
	PeerClass = "openstack"
)

// Objects are all IngressClasses and Ingresses of the cluster, in any order.
type Objects struct {
	Classes   []*networkingv1.IngressClass
	Ingresses []*networkingv1.Ingress
}

// OwnerOf returns the owner of the load balancer that serves an Ingress: the Ingress itself, or its shared
// IngressClass. For an Ingress that is not cleat's it returns the Ingress, which may still have a load balancer.
func OwnerOf(env frontend.Environment, objects Objects, ingress *networkingv1.Ingress) (owner model.Owner, ours bool) {
	class, ours := objects.classOf(ingress)
	if IsShared(env, class) {
		return model.Owner{Kind: model.KindIngressClass, Name: class.Name, UID: string(class.UID)}, true
	}
	return model.Owner{
		Kind:      model.KindIngress,
		Namespace: ingress.Namespace,
		Name:      ingress.Name,
		UID:       string(ingress.UID),
	}, ours
}

// IsShared reports whether a class is cleat's, and has one load balancer for all its Ingresses.
func IsShared(env frontend.Environment, class *networkingv1.IngressClass) bool {
	if !isOurs(class) {
		return false
	}
	spec, err := parametersOf(env, class)
	if err != nil {
		// Missing parameters are no request to give up the load balancer that the class has.
		hasFinalizer := slices.Contains(class.Finalizers, frontend.Finalizer)
		return hasFinalizer || metav1.HasAnnotation(class.ObjectMeta, frontend.RecordAnnotation)
	}
	return spec.Shared
}

func isOurs(class *networkingv1.IngressClass) bool {
	return class != nil && class.Spec.Controller == frontend.IngressController
}

// classOf returns a class only if it is cleat's. An Ingress with the peer's annotation is cleat's even without one.
func (o Objects) classOf(ingress *networkingv1.Ingress) (class *networkingv1.IngressClass, ours bool) {
	annotation := ingress.Annotations[ClassAnnotation]
	switch {
	case annotation != "":
		class = o.classNamed(annotation)
	case ingress.Spec.IngressClassName != nil:
		class = o.classNamed(*ingress.Spec.IngressClassName)
	default:
		class = o.defaultClass()
	}

	if !isOurs(class) {
		return nil, annotation == PeerClass
	}
	return class, true
}

func (o Objects) classNamed(name string) *networkingv1.IngressClass {
	for _, class := range o.Classes {
		if class.Name == name {
			return class
		}
	}
	return nil
}

// defaultClass returns nil unless exactly one class is the default, so as to take no other controller's Ingress.
func (o Objects) defaultClass() *networkingv1.IngressClass {
	defaults := slices.DeleteFunc(slices.Clone(o.Classes), func(class *networkingv1.IngressClass) bool {
		return class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] != "true"
	})
	if len(defaults) != 1 {
		return nil
	}
	return defaults[0]
}

// ingressesOf returns those of a class that are not being deleted, oldest first.
func (o Objects) ingressesOf(class *networkingv1.IngressClass) []*networkingv1.Ingress {
	ingresses := slices.DeleteFunc(slices.Clone(o.Ingresses), func(ingress *networkingv1.Ingress) bool {
		own, _ := o.classOf(ingress)
		return own == nil || own.Name != class.Name || ingress.DeletionTimestamp != nil
	})
	slices.SortFunc(ingresses, func(a, b *networkingv1.Ingress) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return ingresses
}

// parametersOf takes a nil class as one without parameters.
func parametersOf(env frontend.Environment, class *networkingv1.IngressClass) (frontend.ParametersSpec, error) {
	if class == nil || class.Spec.Parameters == nil {
		return frontend.ParametersSpec{}, nil
	}

	ref := class.Spec.Parameters
	isOurKind := ref.APIGroup != nil && *ref.APIGroup == frontend.Group && ref.Kind == frontend.ParametersKind
	if !isOurKind || ref.Namespace == nil {
		return frontend.ParametersSpec{}, fault.Errorf("the IngressClass %s has parameters that cleat cannot read",
			class.Name).WithFix("give them the apiGroup %s, the kind %s, the scope Namespace and a namespace",
			frontend.Group, frontend.ParametersKind)
	}

	name := types.NamespacedName{Namespace: *ref.Namespace, Name: ref.Name}
	parameters := env.Cluster.Parameters(name)
	if parameters == nil {
		return frontend.ParametersSpec{}, fault.Errorf("the %s %s of the IngressClass %s do not exist",
			frontend.ParametersKind, name, class.Name).WithFix("create them, or correct spec.parameters")
	}
	return parameters.Spec, nil
}
