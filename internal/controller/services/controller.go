// Package services is the Service controller. Edits of Services, changes of Nodes and pods, and the periodic search for
// drift all go through one queue. sync.go has the pass, which builds a model with lb/service and hands it to lb.
package services

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

// writesAtOnce keeps a slow API server from queuing a write for every Service ahead of the renewal of the lease.
const writesAtOnce = 16

// Options are the parts of a Controller. Log and Registry may be left out.
type Options struct {
	Kube         kubernetes.Interface
	Informers    informers.SharedInformerFactory
	Cloud        *openstack.Client
	Shared       *lbmanager.Shared
	Config       *config.Config
	ResyncPeriod time.Duration
	Log          *slog.Logger
	Registry     prometheus.Registerer
}

// Controller keeps the load balancers of a cluster's Services.
type Controller struct {
	options Options
	log     *slog.Logger
	metrics *metrics
	queue   *reconcile.Queue

	services listersv1.ServiceLister
	// latest is the informer's view together with the controller's own writes, which reach the informer a moment later.
	latest    cache.MutationCache
	nodes     *lbmanager.NodeWatch
	endpoints *endpointWatch
	synced    []cache.InformerSynced
	writes    *semaphore.Weighted

	builder lbservice.Builder
	manager *lb.Manager
	// events has the source of Kubernetes' own Service controller, and notices that of the cloud provider.
	events  reconcile.Recorder
	notices reconcile.Recorder

	mu     sync.Mutex
	memory map[string]*memory
}

// New must be called before the informers start. It does not call the cloud.
func New(options Options) (*Controller, error) {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}

	services := options.Informers.Core().V1().Services()
	store := services.Informer().GetStore()
	c := &Controller{
		options:  options,
		log:      options.Log,
		metrics:  newMetrics(options.Registry),
		queue:    reconcile.NewQueue("service"),
		services: services.Lister(),
		latest:   cache.NewIntegerResourceVersionMutationCache(klog.Background(), store, nil, time.Minute, false),
		writes:   semaphore.NewWeighted(writesAtOnce),
		memory:   map[string]*memory{},
	}

	onServices, err := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    c.enqueue,
		UpdateFunc: c.serviceUpdated,
		DeleteFunc: c.enqueue,
	})
	if err != nil {
		return nil, fmt.Errorf("watch Services: %w", err)
	}
	c.nodes, err = options.Shared.WatchNodes()
	if err != nil {
		return nil, err
	}
	c.endpoints, err = newEndpointWatch(options.Kube, c.podsChanged, func() { c.enqueueAll(lbservice.IsLocal) })
	if err != nil {
		return nil, err
	}

	c.builder = lbservice.Builder{Config: options.Config, EndpointSlices: c.endpoints.slicesOf}
	c.synced = []cache.InformerSynced{onServices.HasSynced, c.endpoints.hasAnswer}
	return c, nil
}

// Run works until ctx ends, and then returns nil.
func (c *Controller) Run(ctx context.Context) error {
	defer c.queue.Close()
	var background sync.WaitGroup
	defer background.Wait()

	background.Go(func() { c.endpoints.informer.RunWithContext(ctx) })
	synced := cache.WaitForCacheSync(ctx.Done(), c.synced...)
	if !synced {
		return nil
	}
	c.manager = c.options.Shared.Manager(ctx)
	if c.manager == nil {
		return nil
	}

	broadcaster := reconcile.StartBroadcaster(ctx, c.options.Kube)
	defer broadcaster.Stop()
	c.events = broadcaster.Recorder("service-controller")
	c.notices = broadcaster.Recorder("cloud-provider-openstack")

	if _, err := c.options.Cloud.Endpoint(ctx, openstack.Octavia); err != nil {
		c.log.Warn("Services get no load balancers", "reason", err)
	}

	background.Go(func() { c.queue.Resync(ctx, c.options.ResyncPeriod, c.wantedKeys) })
	background.Go(func() { c.nodes.Follow(ctx, c.nodesChanged) })
	c.queue.Run(ctx, c.sync)
	return nil
}

// nodesChanged queues the Services that changes of Nodes concern.
func (c *Controller) nodesChanged(changes lbmanager.NodeChanges) {
	c.enqueueAll(func(service *corev1.Service) bool {
		selector := lbservice.Read(service, c.options.Config).Model.Nodes.Selector
		return changes.Concern(selector, c.queue.IsBackingOff(keyOf(service)))
	})
}

func (c *Controller) enqueue(object any) {
	if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
		c.queue.Add(key)
	}
}

func (c *Controller) serviceUpdated(before, after any) {
	old, _ := before.(*corev1.Service)
	service, _ := after.(*corev1.Service)
	if old == nil || service == nil || sameState(old, service) {
		return
	}

	isOwnWrite := c.takeExpectedWrite(service)
	switch {
	case isOwnWrite:
	case sameRequest(old, service):
		c.queue.Add(keyOf(service))
	default: // what has failed so far was another request
		c.queue.AddAfresh(keyOf(service))
	}

	if old.Annotations[lbservice.SharedAnnotation] != service.Annotations[lbservice.SharedAnnotation] {
		c.enqueueGuestsOf(service)
	}
}

// enqueueGuestsOf queues, without their pauses, the Services of other namespaces that may be waiting for a Service to
// share its load balancer or its address.
func (c *Controller) enqueueGuestsOf(host *corev1.Service) {
	id := host.Annotations[lbservice.IDAnnotation]
	for _, service := range c.allServices() {
		if !Wanted(service) || service.Namespace == host.Namespace {
			continue
		}
		namesLoadBalancer := id != "" && strings.EqualFold(service.Annotations[lbservice.IDAnnotation], id)
		mayWantAddress := service.Spec.LoadBalancerIP != "" && c.queue.IsBackingOff(keyOf(service))
		if namesLoadBalancer || mayWantAddress {
			c.queue.AddAfresh(keyOf(service))
		}
	}
}

// enqueueWaitingFor queues, without their pauses, the Services that ask for an address which another has just given
// up. Clients of that address get no answer until one of them has it.
func (c *Controller) enqueueWaitingFor(address netip.Addr, formerHolder *corev1.Service) {
	if !address.IsValid() {
		return
	}

	asksForIt := func(service *corev1.Service) bool {
		return service.UID != formerHolder.UID && service.Spec.LoadBalancerIP == address.String()
	}
	for _, key := range c.wantedKeysWhere(asksForIt) {
		c.queue.AddAfresh(key)
	}
}

// enqueueAll queues the Services that want a load balancer and pass a test. All are tested before the first is queued,
// so that their passes start together and share their reads.
func (c *Controller) enqueueAll(affected func(*corev1.Service) bool) {
	for _, key := range c.wantedKeysWhere(affected) {
		c.queue.Add(key)
	}
}

func (c *Controller) wantedKeys() []string {
	return c.wantedKeysWhere(func(*corev1.Service) bool { return true })
}

func (c *Controller) wantedKeysWhere(test func(*corev1.Service) bool) []string {
	var keys []string
	for _, service := range c.allServices() {
		if Wanted(service) && test(service) {
			keys = append(keys, keyOf(service))
		}
	}
	return keys
}

// allServices returns a new list of objects that must not be changed.
func (c *Controller) allServices() []*corev1.Service {
	all, _ := c.services.List(labels.Everything()) // a lister never fails
	return all
}

// lookUp returns a Service, or nil if there is none.
func (c *Controller) lookUp(key string) *corev1.Service {
	object, _, _ := c.latest.GetByKey(key) // an informer's store never fails
	service, _ := object.(*corev1.Service)
	return service
}
