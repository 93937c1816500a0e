package routed

import (
	"context"
	"errors"
	"fmt"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/model"
)

// KindGatewayClass owns no load balancer, but has a status.
const KindGatewayClass = "GatewayClass"

// ErrNotInstalled says that the cluster has no definition of a resource.
var ErrNotInstalled = errors.New("the CustomResourceDefinition is not installed")

// Object is a typed object of one of the Resources.
type Object interface {
	metav1.Object
	runtime.Object
}

// NameOf returns an object's namespace and name.
func NameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// Resource is a kind of object that is read through the dynamic client.
type Resource struct {
	schema.GroupResource
	Kind string
	// versions all fit the same struct, and are tried in this order.
	versions []string
	newEmpty func() metav1.Object
}

func resourceOf[T any, P interface {
	*T
	metav1.Object
}](group, name, kind string, versions ...string) Resource {
	return Resource{
		GroupResource: schema.GroupResource{Group: group, Resource: name},
		Kind:          kind,
		versions:      versions,
		newEmpty:      func() metav1.Object { return P(new(T)) },
	}
}

// GatewayResources returns those of Gateway API that cleat reads.
func GatewayResources() []Resource {
	const group = gatewayv1.GroupName
	return []Resource{
		resourceOf[gatewayv1.GatewayClass](group, "gatewayclasses", KindGatewayClass, "v1", "v1beta1"),
		resourceOf[gatewayv1.Gateway](group, "gateways", model.KindGateway, "v1", "v1beta1"),
		resourceOf[gatewayv1.HTTPRoute](group, "httproutes", gateway.KindHTTPRoute, "v1", "v1beta1"),
		resourceOf[gatewayv1.GRPCRoute](group, "grpcroutes", gateway.KindGRPCRoute, "v1", "v1alpha2"),
		resourceOf[gatewayv1.TLSRoute](group, "tlsroutes", gateway.KindTLSRoute, "v1", "v1alpha3", "v1alpha2"),
		resourceOf[gatewayv1.TCPRoute](group, "tcproutes", gateway.KindTCPRoute, "v1", "v1alpha2"),
		resourceOf[gatewayv1.UDPRoute](group, "udproutes", gateway.KindUDPRoute, "v1", "v1alpha2"),
		resourceOf[gatewayv1.ReferenceGrant](group, "referencegrants", "ReferenceGrant", "v1", "v1beta1"),
		resourceOf[gatewayv1.BackendTLSPolicy](group, "backendtlspolicies", "BackendTLSPolicy", "v1", "v1alpha3"),
	}
}

// IngressResources returns Ingresses and their classes.
func IngressResources() []Resource {
	const group = networkingv1.GroupName
	return []Resource{
		resourceOf[networkingv1.IngressClass](group, "ingressclasses", model.KindIngressClass, "v1"),
		resourceOf[networkingv1.Ingress](group, "ingresses", model.KindIngress, "v1"),
	}
}

// ParametersResource returns cleat's own.
func ParametersResource() Resource {
	return resourceOf[frontend.Parameters](
		frontend.Group, frontend.ParametersResource, frontend.ParametersKind, frontend.ParametersVersion)
}

// List reads the resource in the newest version that the cluster serves, and returns that version too.
// It fails with ErrNotInstalled if there is none.
func (r Resource) List(
	ctx context.Context, client dynamic.Interface, options metav1.ListOptions,
) (*unstructured.UnstructuredList, string, error) {
	for _, version := range r.versions {
		list, err := client.Resource(r.WithVersion(version)).List(ctx, options)
		if err == nil {
			return list, version, nil
		}
		if !apierrors.IsNotFound(err) {
			return nil, "", fmt.Errorf("list %s: %w", r.GroupResource, err)
		}
	}
	return nil, "", fmt.Errorf("list %s: %w", r.GroupResource, ErrNotInstalled)
}

// Decode returns the typed form of an object, without its managed fields.
func (r Resource) Decode(raw *unstructured.Unstructured) (metav1.Object, error) {
	object := r.newEmpty()
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, object); err != nil {
		return nil, fmt.Errorf("decode %s %s: %w", r.Kind, NameOf(raw), err)
	}
	object.SetManagedFields(nil)
	return object, nil
}
