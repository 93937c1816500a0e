// Package services is the Service controller. One queue takes edits, changes of Nodes and pods, and the periodic search for
// drift, so that no two passes for a Service overlap; each Service has its own goroutine, so that none waits for another.
package services

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

const (
	firstRetry, lastRetry = 5 * time.Second, 5 * time.Minute
	// outageRetry is the longest pause after a failure that says nothing against the request itself.
	outageRetry = time.Minute
	// gatherDelay lets a burst of Node changes become one write to each pool.
	gatherDelay = 500 * time.Millisecond
	// writesAtOnce keeps a slow API server from queuing a write for every Service ahead of the lease's renewal.
	writesAtOnce = 16
	// recentEvents are kept to count their repeats. The library's 4,096 would mostly be of Services that are long gone.
	recentEvents = 256
)

// Options are the parts of a Controller. Network, ClusterID, PodRanges, Log and Registry may be left out.
type Options struct {
	Kube                    kubernetes.Interface
	Informers               informers.SharedInformerFactory
	Cloud                   *openstack.Client
	Network                 *inventory.Network
	Config                  *config.Config
	ClusterName, ClusterID  string
	PodRanges               []netip.Prefix
	ResyncPeriod, DrainTime time.Duration
	Log                     *slog.Logger
	Registry                prometheus.Registerer
}

// Controller keeps the load balancers of a cluster's Services.
type Controller struct {
	options   Options
	log       *slog.Logger
	metrics   *metrics
	services  listersv1.ServiceLister
	nodes     listersv1.NodeLister
	watch     nodeWatch
	endpoints *endpointWatch
	// latest is the informer's view with our own writes, which reach the informer a moment later.
	latest cache.MutationCache
	synced []cache.InformerSynced
	writes *semaphore.Weighted
	queue  workqueue.TypedRateLimitingInterface[string]

	manager *lb.Manager
	// The Events of Kubernetes' own controller and those of the cloud provider have different sources.
	events, notices record.EventRecorder

	mu     sync.Mutex
	memory map[string]*memory
}

// New must be called before the informers start. It does not call the cloud.
func New(options Options) (*Controller, error) {
	if err := CheckClusterID(options.ClusterID); err != nil {
		return nil, err
	}
	services, nodes := options.Informers.Core().V1().Services(), options.Informers.Core().V1().Nodes()
	c := &Controller{
		options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), metrics: newMetrics(options.Registry),
		services: services.Lister(), nodes: nodes.Lister(), memory: map[string]*memory{}, watch: nodeWatch{wake: make(chan struct{}, 1)},
		writes: semaphore.NewWeighted(writesAtOnce),
		latest: cache.NewIntegerResourceVersionMutationCache(klog.Background(), services.Informer().GetStore(), nil, time.Minute, false),
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry),
			workqueue.TypedRateLimitingQueueConfig[string]{Name: "service"}),
	}
	onServices, err := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: c.enqueue, DeleteFunc: c.enqueue, UpdateFunc: c.serviceUpdated,
	})
	if err != nil {
		return nil, fmt.Errorf("watch Services: %w", err)
	}
	onNodes, err := nodes.Informer().AddEventHandler(&c.watch)
	if err != nil {
		return nil, fmt.Errorf("watch Nodes: %w", err)
	}
	c.endpoints, err = newEndpointWatch(options.Kube, c.podsChanged, func() { c.enqueueAll(spec.IsLocal) })
	if err != nil {
		return nil, err
	}
	c.synced = []cache.InformerSynced{onServices.HasSynced, onNodes.HasSynced, c.endpoints.answered}
	return c, nil
}

func (c *Controller) enqueue(object any) {
	if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
		c.queue.Add(key)
	}
}

func (c *Controller) serviceUpdated(before, after any) {
	old, _ := before.(*corev1.Service)
	service, _ := after.(*corev1.Service)
	if !sameState(old, service) && !c.isOwnWrite(service) {
		if !sameRequest(old, service) {
			c.queue.Forget(keyOf(service)) // what failed was another request
		}
		c.enqueue(service)
	}
	if old != nil && service != nil && old.Annotations[spec.SharedAnnotation] != service.Annotations[spec.SharedAnnotation] {
		c.enqueueWaitingFor(service)
	}
}

// enqueueWaitingFor queues the Services that name an owner's load balancer or address, without their pauses.
func (c *Controller) enqueueWaitingFor(owner *corev1.Service) {
	id := owner.Annotations[spec.IDAnnotation]
	for _, service := range c.allServices() {
		namesLoadBalancer := id != "" && strings.EqualFold(service.Annotations[spec.IDAnnotation], id)
		mayWantAddress := service.Spec.LoadBalancerIP != "" && c.queue.NumRequeues(keyOf(service)) > 0
		if Wanted(service) && service.Namespace != owner.Namespace && (namesLoadBalancer || mayWantAddress) {
			c.queue.Forget(keyOf(service))
			c.queue.Add(keyOf(service))
		}
	}
}

// allServices returns a new list of objects that must not be changed.
func (c *Controller) allServices() []*corev1.Service {
	all, _ := c.services.List(labels.Everything()) // a lister never fails
	return all
}

// enqueueAll queues the Services that want a load balancer and pass a test.
// They start together, and so share their reads.
func (c *Controller) enqueueAll(affected func(*corev1.Service) bool) {
	for _, service := range slices.DeleteFunc(c.allServices(), func(s *corev1.Service) bool { return !Wanted(s) || !affected(s) }) {
		c.queue.Add(keyOf(service))
	}
}

// Run works until ctx ends, and then returns nil.
func (c *Controller) Run(ctx context.Context) error {
	defer c.queue.ShutDown()
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { c.endpoints.informer.RunWithContext(ctx) })
	if !cache.WaitForCacheSync(ctx.Done(), c.synced...) {
		return nil
	}
	cluster, ok := c.identify(ctx)
	if !ok {
		return nil
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: recentEvents}))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: c.options.Kube.CoreV1().Events("")})
	c.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "service-controller"})
	c.notices = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "cloud-provider-openstack"})
	c.manager = lb.NewManager(ctx, lb.Options{
		Cloud: c.options.Cloud, Network: c.options.Network, Config: c.options.Config, Cluster: cluster,
		DrainTime: c.options.DrainTime, Log: c.log, Exists: func(key string) bool { return Wanted(c.lookUp(key)) },
		Services: c.allServices, EndpointSlices: c.endpoints.slicesOf,
	})
	if _, err := c.options.Cloud.Endpoint(ctx, openstack.Octavia); err != nil {
		c.log.Warn("Services get no load balancers", "reason", err)
	}

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.resync(ctx) })
	running.Go(func() { c.followNodes(ctx) })
	for {
		key, closed := c.queue.Get()
		if closed {
			return nil
		}
		running.Go(func() {
			defer c.queue.Done(key)
			c.process(ctx, key)
		})
	}
}

// identify waits for a definite answer, since under a wrong identity the cluster would not know its own resources.
func (c *Controller) identify(ctx context.Context) (lb.Cluster, bool) {
	for {
		ids, err := ClusterIDs(ctx, c.options.Kube, c.allServices(), c.options.ClusterID)
		if err == nil {
			c.log.Info("Serving load balancers", "clusterName", c.options.ClusterName, "clusterID", ids[0])
			return lb.Cluster{Name: c.options.ClusterName, IDs: ids, PodRanges: c.options.PodRanges}, true
		}
		c.log.Error("Load balancers wait for the cluster's identity", "err", err)
		if sleep.For(ctx, firstRetry) != nil {
			return lb.Cluster{}, false
		}
	}
}

// resync looks for drift until ctx ends, and then closes the queue.
func (c *Controller) resync(ctx context.Context) {
	defer c.queue.ShutDown()
	for tick := time.Tick(c.options.ResyncPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			// One that fails is retried on its own schedule, which backs off.
			c.enqueueAll(func(service *corev1.Service) bool { return c.queue.NumRequeues(keyOf(service)) == 0 })
		}
	}
}

// lookUp returns a Service, or nil if there is none.
func (c *Controller) lookUp(key string) *corev1.Service {
	object, _, _ := c.latest.GetByKey(key) // an informer's store never fails
	service, _ := object.(*corev1.Service)
	return service
}
