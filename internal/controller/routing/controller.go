// Package routing is the controller of Gateways and Ingresses.
//
// A change in the cluster first leads to a check of the owners that it concerns (check.go). A check builds the model,
// keeps up node ports and statuses, and makes no request to the cloud. Only if the model has changed does a pass follow
// (sync.go), which hands it to lb. Retries and the periodic search for drift are passes too.
package routing

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// The names in --controllers.
const (
	GatewayController = "gateway"
	IngressController = "ingress"
)

// Options are the parts of a Controller. Log and Registry may be left out.
type Options struct {
	Kube         kubernetes.Interface
	Dynamic      dynamic.Interface
	Informers    informers.SharedInformerFactory
	Shared       *lbmanager.Shared
	Routed       routed.Options
	ResyncPeriod time.Duration
	Log          *slog.Logger
	Registry     prometheus.Registerer
}

// Controller keeps the load balancers of a cluster's Gateways and Ingresses.
type Controller struct {
	options Options
	log     *slog.Logger
	metrics *metrics

	// The keys of checks and passes are those of model.Owner.
	checks *reconcile.Queue
	passes *reconcile.Queue
	// sweeps has the names of controllers as its keys.
	sweeps *reconcile.Queue

	caches     *caches
	secrets    *secretWatches
	references *references
	nodePorts  *nodePorts
	writes     *semaphore.Weighted

	manager *lb.Manager
	events  reconcile.Recorder

	mu     sync.Mutex
	memory map[string]*memory
}

// New must be called before the informers start. It does not call the cloud.
func New(options Options) (*Controller, error) {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	caches, err := newCaches(options)
	if err != nil {
		return nil, err
	}

	c := &Controller{
		options:    options,
		log:        options.Log,
		metrics:    newMetrics(options.Registry),
		checks:     reconcile.NewQueue("routing_check"),
		passes:     reconcile.NewQueue("routing"),
		sweeps:     reconcile.NewQueue("routing_node_ports"),
		caches:     caches,
		references: newReferences(),
		nodePorts:  newNodePorts(options.Kube, caches.services, options.Log),
		writes:     semaphore.NewWeighted(writesAtOnce),
		memory:     map[string]*memory{},
	}
	c.secrets = newSecretWatches(options.Kube, options.Log, c.checkUsersOf)
	if err := c.addHandlers(); err != nil {
		return nil, err
	}

	options.Shared.ExtendDirectory(func(services model.Directory) model.Directory {
		return routed.Directory{Services: services, Snapshot: c.plainSnapshot}
	}, caches.haveAnswers)
	return c, nil
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	defer c.checks.Close()
	defer c.passes.Close()
	defer c.sweeps.Close()
	defer c.secrets.wait()
	var background sync.WaitGroup
	defer background.Wait()

	background.Go(func() { c.caches.run(ctx) })
	c.manager = c.options.Shared.Manager(ctx)
	if c.manager == nil {
		return
	}

	broadcaster := reconcile.StartBroadcaster(ctx, c.options.Kube)
	defer broadcaster.Stop()
	c.events = broadcaster.Recorder("cleat")

	background.Go(func() { c.passes.Resync(ctx, c.options.ResyncPeriod, c.rememberedKeys) })
	background.Go(func() { c.caches.nodes.Follow(ctx, c.nodesChanged) })
	background.Go(func() { c.checks.Run(ctx, c.check) })
	background.Go(func() { c.sweeps.Run(ctx, c.sweep) })
	c.passes.Run(ctx, c.sync)
}

// controllerOf returns the name of the controller that serves a kind.
func controllerOf(kind string) string {
	if kind == model.KindIngress || kind == model.KindIngressClass {
		return IngressController
	}
	return GatewayController
}

func keyOf(kind, namespace, name string) string {
	return model.Owner{Kind: kind, Namespace: namespace, Name: name}.Key()
}

// ignoreStale drops the failure of a write whose object has changed or gone, since that change brings a check.
func ignoreStale(err error) error {
	if reconcile.IsStale(err) {
		return nil
	}
	return err
}

// forEach calls a write for each item, whether or not an earlier one has failed.
func forEach[T any](items []T, write func(T) error) error {
	var errs []error
	for _, item := range items {
		err := write(item)
		errs = append(errs, ignoreStale(err))
	}
	return errors.Join(errs...)
}
