package routing

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/gateway"
	"cleat/internal/routed"
)

// syncGatewayClass gives a class of cleat's its status, and keeps it from being deleted while a Gateway names it.
func (p *pass) syncGatewayClass(ctx context.Context) error {
	class, _ := p.controller.caches.find(p.id).(*gatewayv1.GatewayClass)
	if class == nil || !gateway.IsOurs(class) {
		return nil
	}
	p.owner.Object = class

	err := p.updateOwner(ctx, func(object routed.Object) {
		if class, ok := object.(*gatewayv1.GatewayClass); ok {
			class.Status = gateway.ClassStatus(p.snapshot.Env, class)
		}
	}, statusSubresource)
	if err != nil {
		return err
	}

	isUsed := slices.ContainsFunc(p.snapshot.Gateways.Gateways, func(g *gatewayv1.Gateway) bool {
		return string(g.Spec.GatewayClassName) == class.Name
	})
	return p.updateOwner(ctx, func(object routed.Object) {
		setFinalizer(object, gatewayv1.GatewayClassFinalizerGatewaysExist, isUsed)
	})
}

// publishEarly tells what need not wait for the cloud: that a new Gateway is being worked on, and which routes are
// refused.
func (p *pass) publishEarly(ctx context.Context) error {
	if p.request.Gateway == nil {
		return nil
	}

	var err error
	isNew := p.memory.last == nil && len(routed.Addresses(p.owner.Object)) == 0
	if isNew {
		err = p.writeGatewayStatus(ctx, gateway.Outcome{Pending: true})
	}
	routesErr := p.writeRouteStatuses(ctx, keepUntilServed)
	return errors.Join(ignoreStale(err), routesErr)
}

func (p *pass) publishGateway(ctx context.Context, outcome attempt) error {
	err := p.writeGatewayStatus(ctx, gateway.Outcome{Status: outcome.result.Status, Err: outcome.err})

	treatment := showAccepted
	if outcome.err != nil {
		treatment = showPending
	}
	routesErr := p.writeRouteStatuses(ctx, treatment)
	return errors.Join(ignoreStale(err), routesErr)
}

func (p *pass) writeGatewayStatus(ctx context.Context, outcome gateway.Outcome) error {
	return p.updateOwner(ctx, func(object routed.Object) {
		present, ok := object.(*gatewayv1.Gateway)
		if !ok {
			return
		}

		// A request merges with the status that it was built from, and others may have written since.
		request := p.request.Gateway
		built, _ := p.builtFrom.(*gatewayv1.Gateway)
		if !equality.Semantic.DeepEqual(built.Status, present.Status) {
			request = gateway.Build(p.snapshot.Env, p.snapshot.Gateways, present.DeepCopy())
		}
		present.Status = request.GatewayStatus(outcome)
	}, statusSubresource)
}
