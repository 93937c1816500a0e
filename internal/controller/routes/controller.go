// Package routes is the route controller. It runs a route.Table whenever a Node changes and once per period,
// and reports the result in the Node condition NetworkUnavailable and in Events, as Kubernetes' own controller does.
package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"cleat/internal/controller/reconcile"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/route"
)

const (
	defaultPeriod = 10 * time.Second
	// recheckPeriods is how often the ports are read although nothing seems to have changed.
	recheckPeriods = 6
	// A Node's changes come in bursts, and so do Nodes. A pass starts gatherDelay after the first change,
	// and no sooner than restDelay after the last pass.
	gatherDelay = 200 * time.Millisecond
	restDelay   = 2 * time.Second
)

// Options are the parts of a Controller. Network, Period and Log may be left out.
type Options struct {
	Kube         kubernetes.Interface
	Informers    informers.SharedInformerFactory
	Cloud        *openstack.Client
	Network      *inventory.Network
	RouterID     string
	ClusterCIDRs []netip.Prefix
	Period       time.Duration
	Log          *slog.Logger
	// ManageSecurityGroups allows giving the Nodes a security group that admits the pods.
	ManageSecurityGroups bool
}

// Controller keeps the routes of one router.
type Controller struct {
	options Options
	kube    kubernetes.Interface
	nodes   listersv1.NodeLister
	synced  cache.InformerSynced
	table   *route.Table
	period  time.Duration
	log     *slog.Logger
	changed chan struct{}

	groups *route.Groups
	events record.EventRecorder
	// warned holds, by the name of each Node that has warnings, when they were last recorded.
	warned map[string]*reconcile.History
	// routed tells, for each Node with a pod range, whether it has all its routes.
	routed map[string]bool
	// left holds the routes that no Node accounts for and that have been logged, so that each is logged once.
	left map[route.Step]bool
}

// New must be called before the informers start. It does not call the cloud.
func New(options Options) (*Controller, error) {
	table, err := route.NewTable(options.Cloud, options.RouterID, options.ClusterCIDRs)
	if err != nil {
		return nil, err
	}
	if options.Period < 0 {
		return nil, fault.Errorf("--route-reconciliation-period is %s", options.Period).
			WithSetting("--route-reconciliation-period").
			WithFix("give a positive duration")
	}

	nodes := options.Informers.Core().V1().Nodes()
	c := &Controller{
		options: options,
		kube:    options.Kube,
		nodes:   nodes.Lister(),
		table:   table,
		period:  cmp.Or(options.Period, defaultPeriod),
		log:     cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		changed: make(chan struct{}, 1),
	}
	handler, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { c.wake() },
		UpdateFunc: c.nodeUpdated,
		DeleteFunc: func(any) { c.wake() },
	})
	if err != nil {
		return nil, fmt.Errorf("watch Nodes: %w", err)
	}
	c.synced = handler.HasSynced
	return c, nil
}

func (c *Controller) nodeUpdated(before, after any) {
	old, _ := before.(*v1.Node)
	node, _ := after.(*v1.Node)
	if old == nil || node == nil || !route.NodeOf(old).Equal(route.NodeOf(node)) {
		c.wake()
	}
}

func (c *Controller) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Run works until ctx ends, and then returns nil. A pass that fails is logged and tried again.
func (c *Controller) Run(ctx context.Context) error {
	// reconcile.Broadcaster remembers too few Events to count the repeats of a failure that hundreds of Nodes share.
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	defer broadcaster.Shutdown()
	broadcaster.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: c.kube.CoreV1().Events("")})
	c.events = broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "route_controller"})

	network := c.options.Network
	if network == nil {
		network = inventory.NewNetwork(ctx, c.options.Cloud)
	}
	c.groups = route.NewGroups(c.table, network, c.options.ManageSecurityGroups)

	synced := cache.WaitForCacheSync(ctx.Done(), c.synced)
	if !synced {
		return nil
	}

	var rechecked time.Time
	for ctx.Err() == nil {
		if time.Since(rechecked) >= recheckPeriods*c.period {
			rechecked = time.Now()
			c.table.Recheck()
		}
		if err := c.pass(ctx); err != nil && ctx.Err() == nil {
			c.log.Error("Could not reconcile routes", "error", err)
		}
		c.wait(ctx)
	}
	return nil
}

// wait returns when the next pass is due.
func (c *Controller) wait(ctx context.Context) {
	start := time.Now()
	period := time.After(c.period)
	select {
	case <-ctx.Done():
	case <-period:
	case <-c.changed:
		select {
		case <-ctx.Done():
		case <-period:
		case <-time.After(max(gatherDelay, restDelay-time.Since(start))):
		}
	}
}

// pass corrects the routes, then the security groups, and then the conditions of the Nodes.
func (c *Controller) pass(ctx context.Context) error {
	select {
	case <-c.changed: // the list below includes that change
	default:
	}
	nodes, err := c.nodes.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("list Nodes: %w", err)
	}

	outcomes, unchanged, err := c.table.Sync(ctx, route.NodesOf(nodes))
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err() // writes that a shutdown cut short say nothing about the Nodes
	}
	if unchanged {
		return c.setConditions(ctx, nodes)
	}

	c.report(nodes, outcomes)
	groupErr := c.admitPods(ctx, nodes, outcomes)
	conditionErr := c.setConditions(ctx, nodes)
	return errors.Join(groupErr, conditionErr)
}
