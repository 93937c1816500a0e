package model

import (
	"net/netip"
	"strings"
)

// The kinds of owners.
const (
	// KindService is the kind of an owner whose stored key names no kind.
	KindService = "Service"
	KindGateway = "Gateway"
	KindIngress = "Ingress"
	// KindIngressClass owns the load balancer that the Ingresses of a class share. It has no namespace.
	KindIngressClass = "IngressClass"
)

// Owner is the Kubernetes object that a load balancer is made for.
type Owner struct {
	Kind      string
	Namespace string
	Name      string
	UID       string
}

// Key identifies the owner in its cluster, and is stored in the cloud. It is "namespace/name" for a Service, and
// "Kind/namespace/name" for all others, so that an Ingress and a Service of one name are never confused.
func (o Owner) Key() string {
	if o.Kind == KindService {
		return o.Namespace + "/" + o.Name
	}
	return o.Kind + "/" + o.Namespace + "/" + o.Name
}

// String gives the owner as messages name it, such as "Service shop/web".
func (o Owner) String() string {
	if o.Namespace == "" {
		return o.Kind + " " + o.Name
	}
	return o.Kind + " " + o.Namespace + "/" + o.Name
}

// KindWithArticle gives the kind as in "a Service" or "an Ingress".
func (o Owner) KindWithArticle() string {
	if o.Kind == KindIngress || o.Kind == KindIngressClass {
		return "an " + o.Kind
	}
	return "a " + o.Kind
}

// ParseKey undoes Key. The result has no UID.
func ParseKey(key string) (Owner, bool) {
	parts := strings.Split(key, "/")
	switch len(parts) {
	case 2:
		return Owner{Kind: KindService, Namespace: parts[0], Name: parts[1]}, true
	case 3:
		return Owner{Kind: parts[0], Namespace: parts[1], Name: parts[2]}, true
	default:
		return Owner{}, false
	}
}

// Directory tells what the other owners in the cluster ask for. That decides who may share a load balancer, and which
// addresses are still wanted. It answers from memory, so a plan may consult it.
type Directory interface {
	// Find returns the models of the objects that match any field of the query. They hold only what the objects say
	// themselves, without the cluster's settings, Nodes or pods.
	Find(Query) []*LoadBalancer
	// WantsLoadBalancer reports whether an object exists and asks for a load balancer. In doubt it says yes.
	WantsLoadBalancer(Owner) bool
}

// Query selects objects in a Directory. A field that is not set matches nothing.
type Query struct {
	UID string
	// LoadBalancerID matches the objects whose Record names that load balancer.
	LoadBalancerID string
	// Address matches the objects that show it or ask for it.
	Address netip.Addr
}

// EmptyDirectory knows of no objects, and so cannot say that any is gone.
type EmptyDirectory struct{}

func (EmptyDirectory) Find(Query) []*LoadBalancer { return nil }

func (EmptyDirectory) WantsLoadBalancer(Owner) bool { return true }
