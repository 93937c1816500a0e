package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

const (
	kindService = "Service"
	kindSecret  = "Secret"
)

// referredName completes a reference that may leave out its namespace.
func referredName(ownNamespace string, namespace *v1.Namespace, name v1.ObjectName) types.NamespacedName {
	return types.NamespacedName{Namespace: string(ptr.Deref(namespace, v1.Namespace(ownNamespace))), Name: string(name)}
}

// reference leads from an object of the Gateway API to one of the core group.
type reference struct {
	fromKind      string
	fromNamespace string
	toKind        string
	to            types.NamespacedName
}

// check refuses a reference into another namespace that no grant permits. It does not tell whether the target exists.
func (r reference) check(grants []*v1.ReferenceGrant) error {
	if r.fromNamespace == r.to.Namespace || slices.ContainsFunc(grants, r.isPermittedBy) {
		return nil
	}
	return fault.Errorf("%s %s is in another namespace", r.toKind, r.to).
		WithFix("create a ReferenceGrant there for the kind %s of the namespace %s", r.fromKind, r.fromNamespace)
}

func (r reference) isPermittedBy(grant *v1.ReferenceGrant) bool {
	from := v1.ReferenceGrantFrom{Group: v1.GroupName, Kind: v1.Kind(r.fromKind), Namespace: v1.Namespace(r.fromNamespace)}
	if grant.Namespace != r.to.Namespace || !slices.Contains(grant.Spec.From, from) {
		return false
	}
	return slices.ContainsFunc(grant.Spec.To, func(to v1.ReferenceGrantTo) bool {
		nameFits := to.Name == nil || string(*to.Name) == r.to.Name
		return to.Group == "" && string(to.Kind) == r.toKind && nameFits
	})
}

// resolveBackends reads the backends of one rule, and notes the first that is invalid on the route.
func (b *builder) resolveBackends(r *route, refs []v1.BackendRef) []frontend.Backend {
	backends := make([]frontend.Backend, len(refs))
	for i, ref := range refs {
		backend := frontend.Backend{
			Service: referredName(r.Namespace, ref.Namespace, ref.Name),
			Port:    intstr.FromInt32(ptr.Deref(ref.Port, 0)),
			Weight:  int(ptr.Deref(ref.Weight, 1)),
		}
		p := b.checkBackend(r, ref, backend)
		backend.Invalid = p != nil

		backends[i] = backend
		r.unresolved = cmp.Or(r.unresolved, p)
	}
	r.movesShare = r.movesShare || (splitsWithInvalid(backends) && !b.pools.HasResponder())
	return backends
}

// splitsWithInvalid reports whether both a valid and an invalid backend have a share.
func splitsWithInvalid(backends []frontend.Backend) bool {
	hasValid := slices.ContainsFunc(backends, func(b frontend.Backend) bool { return b.Weight > 0 && !b.Invalid })
	hasInvalid := slices.ContainsFunc(backends, func(b frontend.Backend) bool { return b.Weight > 0 && b.Invalid })
	return hasValid && hasInvalid
}

// whyUnresolved returns the first reference that is invalid, and tells if a share of the traffic does not fail for it.
func (r *route) whyUnresolved() *problem {
	if !r.movesShare {
		return r.unresolved
	}
	return newProblem(r.unresolved.reason, fmt.Errorf("%w (there is no responder, so the share of an invalid backend "+
		"goes to the other backends of its rule)", r.unresolved.err))
}

func (b *builder) checkBackend(r *route, ref v1.BackendRef, backend frontend.Backend) *problem {
	group, kind := ptr.Deref(ref.Group, ""), ptr.Deref(ref.Kind, kindService)
	if group != "" || kind != kindService {
		return newProblem(v1.RouteReasonInvalidKind,
			fault.Errorf("the backend %s is a %s of the group %q", ref.Name, kind, group).WithFix("refer to a Service"))
	}

	ask := reference{fromKind: r.Kind, fromNamespace: r.Namespace, toKind: kindService, to: backend.Service}
	if err := ask.check(b.objects.Grants); err != nil {
		return newProblem(v1.RouteReasonRefNotPermitted, err)
	}

	err := b.pools.Check(backend, r.protocol())
	switch {
	case errors.Is(err, frontend.ErrUnsupportedProtocol):
		return newProblem(v1.RouteReasonUnsupportedProtocol, err)
	case err != nil:
		return newProblem(v1.RouteReasonBackendNotFound, err)
	case r.protocol() == model.HTTP && b.asksForTLS(backend):
		return newProblem(v1.RouteReasonUnsupportedProtocol,
			fault.Errorf("a BackendTLSPolicy asks for TLS to Service %s, which is not supported", backend.Service).
				WithFix("use a TLSRoute, or a port of the Service that takes plain HTTP"))
	default:
		return nil
	}
}

// asksForTLS reports whether a BackendTLSPolicy targets the port of a backend.
func (b *builder) asksForTLS(backend frontend.Backend) bool {
	targetsBackend := func(target v1.LocalPolicyTargetReferenceWithSectionName) bool {
		isService := target.Group == "" && target.Kind == kindService && string(target.Name) == backend.Service.Name
		if !isService {
			return false
		}
		return target.SectionName == nil || string(*target.SectionName) == b.portName(backend)
	}
	return slices.ContainsFunc(b.objects.BackendTLSPolicies, func(policy *v1.BackendTLSPolicy) bool {
		return policy.Namespace == backend.Service.Namespace && slices.ContainsFunc(policy.Spec.TargetRefs, targetsBackend)
	})
}

// portName returns the name that the Service gives to the TCP port of a backend.
func (b *builder) portName(backend frontend.Backend) string {
	service := b.env.Cluster.Service(backend.Service)
	if service == nil {
		return ""
	}
	for _, port := range service.Spec.Ports {
		if port.Port == backend.Port.IntVal && model.TransportOf(string(port.Protocol)) == model.TCP {
			return port.Name
		}
	}
	return ""
}
