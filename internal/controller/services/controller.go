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
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"cleat/internal/config"
	"cleat/internal/controller/reconcile"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

// writesAtOnce keeps a slow API server from queuing a write for every Service ahead of the renewal of the lease.
const writesAtOnce = 16

// Options are the parts of a Controller. Network, ClusterID, PodRanges, Log and Registry may be left out.
type Options struct {
	Kube         kubernetes.Interface
	Informers    informers.SharedInformerFactory
	Cloud        *openstack.Client
	Network      *inventory.Network
	Config       *config.Config
	ClusterName  string
	ClusterID    string
	PodRanges    []netip.Prefix
	ResyncPeriod time.Duration
	DrainTime    time.Duration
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
	nodes     *nodeWatch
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
	if err := CheckClusterID(options.ClusterID); err != nil {
		return nil, err
	}
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}

	services := options.Informers.Core().V1().Services()
	nodes := options.Informers.Core().V1().Nodes()
	store := services.Informer().GetStore()
	c := &Controller{
		options:  options,
		log:      options.Log,
		metrics:  newMetrics(options.Registry),
		queue:    reconcile.NewQueue("service"),
		services: services.Lister(),
		latest:   cache.NewIntegerResourceVersionMutationCache(klog.Background(), store, nil, time.Minute, false),
		nodes:    newNodeWatch(nodes.Lister()),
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
	onNodes, err := nodes.Informer().AddEventHandler(c.nodes)
	if err != nil {
		return nil, fmt.Errorf("watch Nodes: %w", err)
	}
	c.endpoints, err = newEndpointWatch(options.Kube, c.podsChanged, func() { c.enqueueAll(lbservice.IsLocal) })
	if err != nil {
		return nil, err
	}

	c.builder = lbservice.Builder{Config: options.Config, EndpointSlices: c.endpoints.slicesOf}
	c.synced = []cache.InformerSynced{onServices.HasSynced, onNodes.HasSynced, c.endpoints.hasAnswer}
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
	cluster, identified := c.identify(ctx)
	if !identified {
		return nil
	}

	broadcaster := reconcile.StartBroadcaster(ctx, c.options.Kube)
	defer broadcaster.Stop()
	c.events = broadcaster.Recorder("service-controller")
	c.notices = broadcaster.Recorder("cloud-provider-openstack")

	c.manager = lb.NewManager(ctx, lb.Options{
		Cloud:     c.options.Cloud,
		Network:   c.options.Network,
		Config:    c.options.Config,
		Cluster:   cluster,
		PodRanges: c.options.PodRanges,
		DrainTime: c.options.DrainTime,
		Directory: lbservice.Directory{
			All:   c.allServices,
			Wants: func(key string) bool { return Wanted(c.lookUp(key)) },
		},
		Log: c.log,
	})
	if _, err := c.options.Cloud.Endpoint(ctx, openstack.Octavia); err != nil {
		c.log.Warn("Services get no load balancers", "reason", err)
	}

	background.Go(func() { c.queue.Resync(ctx, c.options.ResyncPeriod, c.wantedKeys) })
	background.Go(func() { c.followNodes(ctx) })
	c.queue.Run(ctx, c.sync)
	return nil
}

// identify waits for a definite answer, since under a wrong identity the cluster would not know its own resources.
// It fails only if ctx ends.
func (c *Controller) identify(ctx context.Context) (owner.Cluster, bool) {
	cluster := owner.Cluster{Name: c.options.ClusterName}
	err := wait.PollUntilContextCancel(ctx, reconcile.FirstRetry, true, func(ctx context.Context) (bool, error) {
		ids, err := ClusterIDs(ctx, c.options.Kube, c.allServices(), c.options.ClusterID)
		if err != nil {
			c.log.Error("Load balancers wait for the cluster's identity", "err", err)
			return false, nil
		}
		cluster.IDs = ids
		return true, nil
	})
	if err != nil {
		return owner.Cluster{}, false
	}

	c.log.Info("Serving load balancers", "clusterName", cluster.Name, "clusterID", cluster.IDs[0])
	return cluster, true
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
