package routing

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/tools/cache"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// gatherDelay lets a burst of changes, such as the objects of one manifest, become one check.
const gatherDelay = 250 * time.Millisecond

func (c *Controller) addHandlers() error {
	informers := []cache.SharedIndexInformer{c.options.Informers.Core().V1().Services().Informer()}
	for _, w := range c.caches.all {
		informers = append(informers, w.informer)
	}

	var errs []error
	for _, informer := range informers {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    c.objectChanged,
			DeleteFunc: c.objectChanged,
			UpdateFunc: func(before, after any) {
				c.objectChanged(before)
				c.objectChanged(after)
			},
		})
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("watch Gateways and Ingresses: %w", err)
	}
	return nil
}

// objectChanged queues a check of each owner that one version of an object concerns.
func (c *Controller) objectChanged(object any) {
	switch object := object.(type) {
	case cache.DeletedFinalStateUnknown:
		c.objectChanged(object.Obj)
	case *corev1.Service:
		c.checkUsersOf(reference{kind: kindService, name: routed.NameOf(object)})
		c.sweepIfMarked(object)
	case *discoveryv1.EndpointSlice:
		c.checkUsersOf(reference{kind: kindSlices, name: routed.ServiceOf(object)})
	case *corev1.Namespace:
		c.checkUsersOf(reference{kind: kindNamespace, name: routed.NameOf(object)})
	case *frontend.Parameters:
		c.checkUsersOf(reference{kind: frontend.ParametersKind, name: routed.NameOf(object)})
		c.checkAll(model.KindIngressClass, model.KindIngress) // the parameters say which of them are owners
	case *networkingv1.IngressClass:
		c.checkSoon(keyOf(model.KindIngressClass, "", object.Name))
		c.checkAll(model.KindIngressClass, model.KindIngress)
	case *networkingv1.Ingress:
		c.ingressChanged(object)
	case *gatewayv1.GatewayClass:
		c.checkSoon(keyOf(routed.KindGatewayClass, "", object.Name))
		c.checkAll(model.KindGateway)
	case *gatewayv1.ReferenceGrant, *gatewayv1.BackendTLSPolicy:
		c.checkAll(model.KindGateway)
	case *gatewayv1.Gateway:
		c.interruptIfDeleted(object)
		c.checkSoon(routed.Identify(object).Key())
		c.checkSoon(keyOf(routed.KindGatewayClass, "", string(object.Spec.GatewayClassName)))
	case routed.Object:
		for _, parent := range gatewaysOf(object) {
			c.checkSoon(keyOf(model.KindGateway, parent.Namespace, parent.Name))
		}
	}
}

func (c *Controller) ingressChanged(object *networkingv1.Ingress) {
	c.interruptIfDeleted(object)
	c.checkSoon(routed.Identify(object).Key())
	if class := routed.SharedBy(object); class != "" {
		c.checkSoon(keyOf(model.KindIngressClass, "", class))
	}
	c.checkAll(model.KindIngressClass)
}

func (c *Controller) checkSoon(key string) { c.checks.AddAfter(key, gatherDelay) }

func (c *Controller) checkUsersOf(ref reference) {
	for _, key := range c.references.usersOf(ref) {
		c.checkSoon(key)
	}
}

func (c *Controller) checkAll(kinds ...string) {
	for _, kind := range kinds {
		for _, object := range c.caches.list(kind) {
			c.checkSoon(routed.Identify(object).Key())
		}
	}
}

// nodesChanged checks the owners that changes of Nodes concern.
func (c *Controller) nodesChanged(changes lbmanager.NodeChanges) {
	for _, key := range c.rememberedKeys() {
		if changes.Concern(c.selectorOf(key), c.passes.IsBackingOff(key)) {
			c.checks.Add(key)
		}
	}
}

// addressFreed queues, without their pauses, the owners that have failed. One of them may be waiting for the address
// that another has just given up.
func (c *Controller) addressFreed(formerHolder string) {
	for _, key := range c.rememberedKeys() {
		if key != formerHolder && c.passes.IsBackingOff(key) {
			c.passes.Add(key)
		}
	}
}
