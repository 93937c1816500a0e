package gateway

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
)

// parent is one item of a route's spec.parentRefs. It has either attachments or a refusal.
type parent struct {
	ref         v1.ParentReference
	attachments []*attachment
	refusal     *problem
}

// attachment is one route on one listener.
type attachment struct {
	route    *route
	listener *listener
	hosts    []routedHost

	// refusal is why the route is not served here at all.
	refusal error
	// dropped holds, by their index, the HTTP rules that are not served as they ask.
	dropped map[int]error
	// working counts the pairs of a host and an HTTP match that are served as they ask.
	working int
}

func (a *attachment) drop(rule int, err error) {
	if a.dropped == nil {
		a.dropped = map[int]error{}
	}
	a.dropped[rule] = cmp.Or(a.dropped[rule], err)
}

func (a *attachment) isAccepted() bool {
	allDropped := len(a.dropped) > 0 && a.working == 0
	return a.refusal == nil && !allDropped
}

// attach puts a route on the listeners that one of its parents selects. If there is none, the refusal is that of the
// listener which came closest.
func (b *builder) attach(r *route, p *parent) {
	var notAllowed, noHostname *problem
	for _, l := range b.listeners {
		if ptr.Deref(p.ref.SectionName, l.Name) != l.Name || ptr.Deref(p.ref.Port, l.Port) != l.Port {
			continue
		}
		if err := b.checkAllowed(l, r); err != nil {
			notAllowed = cmp.Or(notAllowed, newProblem(v1.RouteReasonNotAllowedByListeners, err))
			continue
		}

		hosts := intersect(l.host, r.hostnames)
		if len(hosts) == 0 {
			err := fault.Errorf("the listener %s takes only %s", l.Name, l.host).WithFix("correct spec.hostnames")
			noHostname = cmp.Or(noHostname, newProblem(v1.RouteReasonNoMatchingListenerHostname, err))
			continue
		}
		p.attachments = append(p.attachments, r.attachTo(l, hosts))
	}

	if len(p.attachments) == 0 {
		err := fault.Errorf("Gateway %s has no such listener", b.name()).WithFix("correct the sectionName or the port")
		p.refusal = cmp.Or(noHostname, notAllowed, newProblem(v1.RouteReasonNoMatchingParent, err))
	}
}

func (r *route) attachTo(l *listener, hosts []routedHost) *attachment {
	if i := slices.IndexFunc(r.attachments, func(a *attachment) bool { return a.listener == l }); i >= 0 {
		return r.attachments[i]
	}

	a := &attachment{route: r, listener: l, hosts: hosts}
	r.attachments = append(r.attachments, a)
	l.attachments = append(l.attachments, a)
	return a
}

func (b *builder) checkAllowed(l *listener, r *route) error {
	switch {
	case r.Kind == KindGRPCRoute:
		return fault.Errorf("GRPCRoute is not supported, since Octavia speaks no cleartext HTTP/2 to backends").
			WithFix("use a TCPRoute or a TLSRoute")
	case l.kind == "" && l.refusal != nil:
		return fmt.Errorf("the listener %s is not accepted: %w", l.Name, l.refusal.err)
	case l.kind != r.Kind:
		return fault.Errorf("the listener %s takes no %s", l.Name, r.Kind).WithFix("choose another listener")
	case !b.allowsNamespace(l, r.Namespace):
		return fault.Errorf("the listener %s takes no routes from the namespace %s", l.Name, r.Namespace).
			WithFix("have the owner of the Gateway change its allowedRoutes")
	default:
		return nil
	}
}

func (b *builder) allowsNamespace(l *listener, name string) bool {
	var allowed v1.RouteNamespaces
	if l.AllowedRoutes != nil && l.AllowedRoutes.Namespaces != nil {
		allowed = *l.AllowedRoutes.Namespaces
	}

	switch ptr.Deref(allowed.From, v1.NamespacesFromSame) {
	case v1.NamespacesFromAll:
		return true
	case v1.NamespacesFromSame:
		return name == b.gateway.Namespace
	case v1.NamespacesFromSelector:
		selector, err := metav1.LabelSelectorAsSelector(allowed.Selector)
		namespace := b.env.Cluster.Namespace(name)
		return err == nil && namespace != nil && selector.Matches(labels.Set(namespace.Labels))
	default:
		return false
	}
}
