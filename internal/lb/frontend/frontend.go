// Package frontend holds what the front ends for Gateways and Ingresses share: the view of the cluster, the parameters
// of a load balancer, the pools behind backends, and certificates from Secrets. It does no I/O.
package frontend

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/config"
	"cleat/internal/lb/model"
)

// The names by which objects choose cleat, and by which cleat marks them.
const (
	// Group is that of cleat's own resources. The domain "internal" is reserved for private use.
	Group = "cleat.internal"
	// GatewayController is the spec.controllerName of a GatewayClass.
	GatewayController = Group + "/gateway"
	// IngressController is the spec.controller of an IngressClass.
	IngressController = Group + "/ingress"
	// Finalizer keeps an owner until its load balancer is removed.
	Finalizer = Group + "/load-balancer"
	// RecordAnnotation holds OWNER-UID/LOAD-BALANCER-ID. A copy of the object has another UID, and so ignores it.
	RecordAnnotation = "cleat.v1/load-balancer"
)

// Cluster finds the objects that routes refer to. A result is nil if there is no such object, and must not be changed.
type Cluster interface {
	Service(name types.NamespacedName) *corev1.Service
	EndpointSlices(service types.NamespacedName) []*discoveryv1.EndpointSlice
	// Secret fails if it is not known whether the Secret exists, as in a namespace whose Secrets may not be read.
	Secret(name types.NamespacedName) (*corev1.Secret, error)
	Parameters(name types.NamespacedName) *Parameters
	Namespace(name string) *corev1.Namespace
	Nodes() []model.Node
}

// Environment is all that a build depends on, beside the owner and its routes.
type Environment struct {
	Cluster     Cluster
	Config      *config.Config
	ClusterName string
	// Responder is the Service of "cleat responder". Its zero value stands for none.
	Responder types.NamespacedName
	// Layer4Only is set for a load balancer of the ovn provider, which has no HTTP, no TLS and no weights.
	Layer4Only bool
}

// Request is what one Gateway, Ingress or shared IngressClass asks for.
type Request struct {
	Model *model.LoadBalancer
	// NodePortServices are the Services that cleat keeps to give backends a node port, as they should be. A pool lacks
	// the members of one that Cluster does not show yet, so the request is built again once they all exist.
	NodePortServices []*corev1.Service
}
