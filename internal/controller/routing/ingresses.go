package routing

import (
	"context"
	"errors"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/controller/reconcile"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// publishIngress gives an Ingress the address of its own load balancer. One that comes from a shared load balancer
// stays there until its own serves in full.
func (p *pass) publishIngress(ctx context.Context, outcome attempt) error {
	object, _ := p.owner.Object.(*networkingv1.Ingress)
	isMoving := routed.SharedBy(object) != ""
	status := outcome.result.Status
	if status == nil || (isMoving && !p.canWelcome(object, outcome)) {
		return nil
	}

	written, err := p.showAddress(ctx, object, *status, "")
	if err != nil {
		return err
	}
	p.owner.Object = written
	return nil
}

// publishShared gives the Ingresses of a class its address. One that is new to the class keeps the load balancer that
// it has until the shared one serves it.
func (p *pass) publishShared(ctx context.Context, outcome attempt) error {
	if err := p.recordHosts(ctx); err != nil {
		return err
	}
	sharers := p.snapshot.SharersOf(p.id.Name)
	status := outcome.result.Status

	err := forEach(sharers.Members, func(member *networkingv1.Ingress) error {
		isServed := slices.Contains(p.request.Ingress.Ingresses, routed.NameOf(member))
		isArriving := routed.SharedBy(member) != p.id.Name
		mustWait := isArriving && !p.canWelcome(member, outcome)
		if status == nil || !isServed || mustWait {
			return nil
		}
		_, err := p.showAddress(ctx, member, *status, p.id.Name)
		return err
	})
	if outcome.err != nil {
		return err
	}
	leftErr := p.dismiss(ctx, sharers.Left)
	return errors.Join(err, leftErr)
}

// recordHosts notes on a shared class which namespace has each host.
func (p *pass) recordHosts(ctx context.Context) error {
	if p.id.Kind != model.KindIngressClass {
		return nil
	}
	return p.updateOwner(ctx, func(object routed.Object) {
		setAnnotation(object, ingress.HostsAnnotation, p.request.Ingress.Hosts)
	})
}

// canWelcome reports whether an Ingress that is new to this load balancer may be given its address. One that has
// another load balancer loses that in return, so it also waits for its certificates and for all node ports.
func (p *pass) canWelcome(object *networkingv1.Ingress, outcome attempt) bool {
	hasAddress := outcome.result.Status != nil && len(outcome.result.Status.Addresses) > 0
	hasAnother := routed.HasFinalizer(object) || routed.SharedBy(object) != ""
	lacksCertificate := slices.ContainsFunc(p.request.Ingress.Warnings[routed.NameOf(object)],
		func(warning ingress.Warning) bool { return warning.Reason == ingress.ReasonCertificateInvalid })

	wouldLoseTraffic := hasAnother && (outcome.lacksNodePorts || lacksCertificate)
	return outcome.err == nil && hasAddress && !wouldLoseTraffic
}

// showAddress writes the status first, since the annotation lets the Ingress's former load balancer go.
func (p *pass) showAddress(
	ctx context.Context, object *networkingv1.Ingress, status model.Status, sharedBy string,
) (routed.Object, error) {
	var entries []networkingv1.IngressLoadBalancerIngress
	for _, address := range status.Addresses {
		entries = append(entries, networkingv1.IngressLoadBalancerIngress{IP: address.String()})
	}

	written, err := p.controller.update(ctx, model.KindIngress, object, func(object routed.Object) {
		if object, ok := object.(*networkingv1.Ingress); ok {
			object.Status.LoadBalancer.Ingress = entries
		}
	}, statusSubresource)
	if err != nil {
		return nil, err
	}
	return p.markShared(ctx, written, sharedBy)
}

func (p *pass) markShared(ctx context.Context, object routed.Object, class string) (routed.Object, error) {
	return p.controller.update(ctx, model.KindIngress, object, func(object routed.Object) {
		setAnnotation(object, routed.SharedByAnnotation, class)
	})
}

// dismiss takes the traces of a shared load balancer off the Ingresses that it no longer serves.
func (p *pass) dismiss(ctx context.Context, left []*networkingv1.Ingress) error {
	return forEach(left, func(object *networkingv1.Ingress) error {
		if err := p.withdrawAddress(ctx, model.KindIngress, object); err != nil {
			return err
		}
		_, err := p.markShared(ctx, object, "")
		return err
	})
}

// withdrawAddress clears a status that is known to show this load balancer. Any other may be the next controller's.
func (p *pass) withdrawAddress(ctx context.Context, kind string, object routed.Object) error {
	shown := p.memory.shown
	if shown == nil || object.GetDeletionTimestamp() != nil {
		return nil
	}

	_, err := p.controller.update(ctx, kind, object, func(object routed.Object) {
		if !slices.Equal(routed.Addresses(object), shown.Addresses) {
			return
		}
		switch object := object.(type) {
		case *networkingv1.Ingress:
			object.Status = networkingv1.IngressStatus{}
		case *gatewayv1.Gateway:
			object.Status.Addresses, object.Status.Listeners = nil, nil
		}
	}, statusSubresource)
	return err
}

// warnIngresses records those of the front end's warnings that are due, each on its Ingress.
func (p *pass) warnIngresses() {
	if p.request.Ingress == nil {
		return
	}

	histories := map[types.NamespacedName]*reconcile.History{}
	for name, warnings := range p.request.Ingress.Warnings {
		object := p.controller.caches.find(model.Owner{Kind: model.KindIngress, Namespace: name.Namespace, Name: name.Name})
		if object == nil {
			continue
		}
		histories[name] = p.memory.ingressHistories[name]
		if histories[name] == nil {
			histories[name] = reconcile.NewHistory()
		}

		var events []reconcile.Event
		for _, warning := range warnings {
			events = append(events, reconcile.Event{Warning: true, Reason: warning.Reason, Message: warning.Message})
		}
		for _, event := range histories[name].TakeDue(events, false) {
			p.controller.events.Record(object, event)
		}
	}
	p.memory.ingressHistories = histories
}
