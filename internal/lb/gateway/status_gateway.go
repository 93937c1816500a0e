package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// Outcome is how far the cloud has come to match a request.
type Outcome struct {
	// Pending tells that the work has yet to be done.
	Pending bool
	// Status is nil to keep the addresses.
	Status *model.Status
	Err    error
}

// GatewayStatus returns the Gateway's present status, brought up to date.
func (r *Request) GatewayStatus(o Outcome) v1.GatewayStatus {
	status := *r.gateway.Status.DeepCopy()
	addresses := publishedAddresses(r.gateway)
	if o.Status != nil {
		addresses = o.Status.Addresses
		status.Addresses = statusAddresses(addresses)
	}

	c := editConditions(status.Conditions, r.gateway.Generation)
	// A pass for a changed route or pod starts as pending too. The Gateway serves all the while.
	if o.Pending && c.holds(string(v1.GatewayConditionProgrammed)) {
		o.Pending = false
	}
	notProgrammed := cmp.Or(r.whyInvalid(), r.whyUnfinished(o, addresses))

	r.reportAccepted(c)
	c.report(string(v1.GatewayConditionProgrammed), notProgrammed)
	c.report(string(v1.GatewayConditionResolvedRefs), r.whyUnresolved())
	status.Conditions = c.list

	status.Listeners = make([]v1.ListenerStatus, len(r.listeners))
	for i, l := range r.listeners {
		status.Listeners[i] = r.listenerStatus(l, notProgrammed)
	}
	return status
}

func (r *Request) reportAccepted(c *conditions) {
	const accepted = string(v1.GatewayConditionAccepted)
	refused := r.listenerNames(func(l *listener) bool { return l.refusal != nil })
	if r.refusal != nil || len(refused) == 0 {
		c.report(accepted, r.refusal)
		return
	}

	status := metav1.ConditionTrue
	if len(refused) == len(r.listeners) {
		status = metav1.ConditionFalse
	}
	c.set(accepted, status, string(v1.GatewayReasonListenersNotValid),
		"these listeners are not accepted, as their conditions explain: "+strings.Join(refused, ", "))
}

// whyInvalid returns what the Gateway's user must correct before it can be programmed.
func (r *Request) whyInvalid() *problem {
	switch {
	case r.refusal != nil:
		return newProblem(v1.GatewayReasonInvalid, r.refusal.err)
	case r.unusableAddress != nil:
		return r.unusableAddress
	case len(r.Model.Problems) > 0:
		return newProblem(v1.GatewayReasonInvalid, errors.Join(r.Model.Problems...))
	case !slices.ContainsFunc(r.listeners, (*listener).isUsable):
		return newProblem(v1.GatewayReasonInvalid, errors.New("no listener is valid, as their conditions explain"))
	default:
		return nil
	}
}

// whyUnfinished returns what keeps the cloud from matching a valid Gateway.
func (r *Request) whyUnfinished(o Outcome, addresses []netip.Addr) *problem {
	requested := r.Model.Address.Requested
	lacksRequested := requested.IsValid() && !slices.Contains(addresses, requested)
	switch {
	case o.Err != nil && lacksRequested:
		return newProblem(v1.GatewayReasonAddressNotUsable, o.Err)
	case o.Err != nil:
		return newProblem(v1.GatewayReasonPending, o.Err)
	case o.Pending:
		return newProblem(v1.GatewayReasonPending, errors.New("waiting for the load balancer"))
	case len(addresses) == 0:
		return newProblem(v1.GatewayReasonAddressNotAssigned, errors.New("the load balancer has no address yet"))
	case lacksRequested:
		return newProblem(v1.GatewayReasonAddressNotUsable,
			fault.Errorf("the load balancer has the address %s, and not %s", addresses[0], requested).
				WithFix("correct spec.addresses, or create the Gateway anew"))
	default:
		return nil
	}
}

func (r *Request) whyUnresolved() *problem {
	tls := r.gateway.Spec.TLS
	if tls != nil && tls.Backend != nil && tls.Backend.ClientCertificateRef != nil {
		return newProblem(v1.GatewayReasonInvalidClientCertificateRef,
			fault.Errorf("TLS to backends is not supported").WithFix("remove spec.tls.backend"))
	}

	names := r.listenerNames(func(l *listener) bool { return l.unresolved != nil })
	if len(names) == 0 {
		return nil
	}
	return newProblem(v1.GatewayReasonListenersNotResolved,
		fmt.Errorf("these listeners have invalid references: %s", strings.Join(names, ", ")))
}

func (r *Request) listenerNames(selects func(*listener) bool) []string {
	var names []string
	for _, l := range r.listeners {
		if selects(l) {
			names = append(names, string(l.Name))
		}
	}
	return names
}

func (r *Request) listenerStatus(l *listener, gatewayNotProgrammed *problem) v1.ListenerStatus {
	status := v1.ListenerStatus{Name: l.Name}
	if l.kind != "" {
		status.SupportedKinds = []v1.RouteGroupKind{{Group: new(v1.Group(v1.GroupName)), Kind: v1.Kind(l.kind)}}
	}
	for _, a := range l.attachments {
		if a.isAccepted() {
			status.AttachedRoutes++
		}
	}

	var present []metav1.Condition
	for _, old := range r.gateway.Status.Listeners {
		if old.Name == l.Name {
			present = old.Conditions
		}
	}

	c := editConditions(present, r.gateway.Generation)
	c.report(string(v1.ListenerConditionAccepted), l.refusal)
	c.report(string(v1.ListenerConditionProgrammed), l.whyNotProgrammed(gatewayNotProgrammed))
	c.report(string(v1.ListenerConditionResolvedRefs), l.unresolved)
	c.flag(string(v1.ListenerConditionConflicted), l.conflict)
	c.flag(string(v1.ListenerConditionOverlappingTLSConfig), l.overlap)
	status.Conditions = c.list
	return status
}

func (l *listener) whyNotProgrammed(ofGateway *problem) *problem {
	switch {
	case !l.isUsable():
		return newProblem(v1.ListenerReasonInvalid, cmp.Or(l.refusal, l.unresolved).err)
	case ofGateway != nil:
		return newProblem(v1.ListenerReasonPending, errors.New("the Gateway is not programmed"))
	default:
		return nil
	}
}
