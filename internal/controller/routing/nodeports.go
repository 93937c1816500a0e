package routing

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	listersv1 "k8s.io/client-go/listers/core/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// neededByPrefix and the name of a controller make an annotation of a node-port Service. The two controllers may run in
// different processes, so each answers for its own annotation, and the Service goes with the last.
const neededByPrefix = "cleat.v1/needed-by-"

func isNeededBy(service *corev1.Service, controller string) bool {
	return service.Annotations[neededByPrefix+controller] != ""
}

func isNodePortService(service *corev1.Service) bool {
	_, hasLabel := service.Labels[frontend.NodePortLabel]
	return hasLabel
}

// nodePorts keeps the Services that give backends a node port.
type nodePorts struct {
	kube     kubernetes.Interface
	services listersv1.ServiceLister
	log      *slog.Logger

	// mu is held while a Service is deleted, so that no owner claims it in that moment.
	mu sync.Mutex
	// claims has, for each owner, the Services that its load balancer may be using.
	claims map[model.Owner]map[types.NamespacedName]bool
	// settled has the owners whose claims are known to be complete, until that is so for all of a controller's.
	settled    map[string]bool
	allSettled map[string]bool
}

func newNodePorts(kube kubernetes.Interface, services listersv1.ServiceLister, log *slog.Logger) *nodePorts {
	return &nodePorts{
		kube:       kube,
		services:   services,
		log:        log,
		claims:     map[model.Owner]map[types.NamespacedName]bool{},
		settled:    map[string]bool{},
		allSettled: map[string]bool{},
	}
}

// claim adds to the Services that an owner keeps from being deleted.
func (n *nodePorts) claim(owner model.Owner, services []*corev1.Service) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addClaims(owner, services)
}

func (n *nodePorts) addClaims(owner model.Owner, services []*corev1.Service) {
	for _, service := range services {
		if n.claims[owner] == nil {
			n.claims[owner] = map[types.NamespacedName]bool{}
		}
		n.claims[owner][routed.NameOf(service)] = true
	}
}

// ensure returns the Service as it is afterwards. have is nil if the cache lacks it.
func (n *nodePorts) ensure(
	ctx context.Context, controller string, have, want *corev1.Service,
) (*corev1.Service, error) {
	written, err := n.write(ctx, controller, have, want)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) { // the cache is behind
		have, err = n.kube.CoreV1().Services(want.Namespace).Get(ctx, want.Name, metav1.GetOptions{})
		if err == nil {
			written, err = n.write(ctx, controller, have, want)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("keep Service %s, which gives a backend a node port: %w", routed.NameOf(want), err)
	}
	return written, nil
}

func (n *nodePorts) write(
	ctx context.Context, controller string, have, want *corev1.Service,
) (*corev1.Service, error) {
	client := n.kube.CoreV1().Services(want.Namespace)
	switch {
	case have == nil:
		next := want.DeepCopy()
		setAnnotation(next, neededByPrefix+controller, "true")
		return client.Create(ctx, next, metav1.CreateOptions{})
	case !isNodePortService(have) && !isNeededBy(have, controller):
		return nil, fault.Errorf("a Service of that name exists, and is not cleat's").WithFix("rename or delete it")
	case frontend.SameNodePortService(have, want) && isNeededBy(have, controller):
		return have, nil
	default:
		next := frontend.UpdateNodePortService(have, want).DeepCopy()
		setAnnotation(next, neededByPrefix+controller, "true")
		return client.Update(ctx, next, metav1.UpdateOptions{})
	}
}

// settleNodePorts notes that an owner's load balancer uses no other Services than these.
func (c *Controller) settleNodePorts(owner model.Owner, services []*corev1.Service) {
	n, controller := c.nodePorts, controllerOf(owner.Kind)
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.claims, owner)
	n.addClaims(owner, services)
	if !n.allSettled[controller] {
		n.settled[owner.Key()] = true
	}
	c.sweeps.AddAfter(controller, gatherDelay)
}

func (c *Controller) sweepIfMarked(service *corev1.Service) {
	if c.options.Routed.Gateways && isNeededBy(service, GatewayController) {
		c.sweeps.AddAfter(GatewayController, gatherDelay)
	}
	if c.options.Routed.Ingresses && isNeededBy(service, IngressController) {
		c.sweeps.AddAfter(IngressController, gatherDelay)
	}
}

// sweep gives up the Services that none of a controller's owners claims.
func (c *Controller) sweep(ctx context.Context, controller string) (time.Duration, error) {
	if err := c.caches.await(ctx, controller); err != nil {
		return 0, err
	}
	n := c.nodePorts
	if !n.areSettled(controller, func() []string { return c.keysWithLoadBalancer(controller) }) {
		return 0, nil
	}

	all, _ := n.services.List(labels.Everything()) // a lister never fails
	err := forEach(all, func(service *corev1.Service) error {
		if !isNodePortService(service) || !isNeededBy(service, controller) {
			return nil
		}
		return n.giveUpUnlessClaimed(ctx, controller, service)
	})
	if err != nil && ctx.Err() == nil {
		c.log.Error("Could not remove a node-port Service", "err", err)
	}
	return 0, err
}

// keysWithLoadBalancer includes a shared class that is gone while Ingresses still rely on its load balancer.
func (c *Controller) keysWithLoadBalancer(controller string) []string {
	snapshot := c.snapshot(plainView{c.caches}, controller)
	var keys []string
	for _, owner := range snapshot.Owners() {
		if routed.HasFinalizer(owner.Object) {
			keys = append(keys, owner.Key())
		}
	}
	for _, object := range snapshot.Ingresses.Ingresses {
		if class := routed.SharedBy(object); class != "" {
			keys = append(keys, keyOf(model.KindIngressClass, "", class))
		}
	}
	return keys
}

// areSettled reports whether each owner has had a successful pass since the start. Until then, nothing says which
// Services its load balancer uses.
func (n *nodePorts) areSettled(controller string, keys func() []string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.allSettled[controller] {
		return true
	}

	for _, key := range keys() {
		if !n.settled[key] {
			return false
		}
	}
	n.allSettled[controller] = true
	return true
}

func (n *nodePorts) giveUpUnlessClaimed(ctx context.Context, controller string, service *corev1.Service) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	name := routed.NameOf(service)
	for owner, claimed := range n.claims {
		if claimed[name] && controllerOf(owner.Kind) == controller {
			return nil
		}
	}

	client := n.kube.CoreV1().Services(service.Namespace)
	next := service.DeepCopy()
	setAnnotation(next, neededByPrefix+controller, "")
	if isNeededBy(next, GatewayController) || isNeededBy(next, IngressController) {
		if _, err := client.Update(ctx, next, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("update Service %s: %w", name, err)
		}
		return nil
	}

	unchanged := &metav1.Preconditions{UID: &service.UID, ResourceVersion: &service.ResourceVersion}
	if err := client.Delete(ctx, service.Name, metav1.DeleteOptions{Preconditions: unchanged}); err != nil {
		return fmt.Errorf("delete Service %s: %w", name, err)
	}
	n.log.Info("Deleted a node-port Service that no load balancer uses", "service", name.String())
	return nil
}
