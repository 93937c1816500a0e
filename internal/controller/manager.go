package controller

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/component-base/metrics/legacyregistry"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/routes"
	"cleat/internal/controller/services"
	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/openstack"
)

// stopTimeout keeps a shutdown within the 30 seconds that a pod gets by default.
const stopTimeout = 15 * time.Second

// manager holds what the controllers of one process share.
type manager struct {
	flags      *Flags
	settings   *config.Config
	cloud      *openstack.Client
	network    *inventory.Network
	log        *slog.Logger
	regional   bool
	routeCIDRs []netip.Prefix
	checks     checkup.Start

	// hasCompute and hasNetwork say what the cloud offered at the start.
	hasCompute, hasNetwork bool

	stock *appconfig.CompletedConfig
	// fail ends the process with an error.
	fail context.CancelCauseFunc

	// mu orders the start of a controller and the shutdown.
	mu      sync.Mutex
	running sync.WaitGroup
	lease   *heldLease

	// sharedByLoadBalancers makes what it returns when the first controller of load balancers starts.
	sharedByLoadBalancers func() (*lbmanager.Shared, error)
}

// lead is called when this replica becomes the leader, before any controller starts. It starts the checks of the
// settings and the certificate controller, and returns what the node controllers need, or nil if they are off.
func (m *manager) lead(ctx context.Context) cloudprovider.InstancesV2 {
	lease := m.noteLease(ctx)
	m.mu.Lock()
	m.lease = lease
	if ctx.Err() == nil {
		servesLoadBalancers := m.flags.Enabled(names.ServiceLBController) || m.flags.routingEnabled()
		m.running.Go(func() { m.checks.Controller(ctx, m.cloud, m.network, servesLoadBalancers) })
	}
	m.mu.Unlock()

	if m.flags.ManageCertificates {
		if err := m.startCertificates(ctx); err != nil {
			m.fail(fmt.Errorf("start the certificate controller: %w", err))
			return nil
		}
	}

	if !m.flags.Enabled(names.CloudNodeController) && !m.flags.Enabled(names.CloudNodeLifecycleController) {
		return nil
	}
	instances, err := m.newInstances(ctx)
	if err != nil {
		m.fail(fmt.Errorf("start the node controllers: %w", err))
		return nil
	}
	return instances
}

func (m *manager) newInstances(ctx context.Context) (*node.Instances, error) {
	kube, err := m.client(names.CloudNodeController)
	if err != nil {
		return nil, err
	}

	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	instances := node.NewInstances(ctx, node.Options{
		Cloud:    m.cloud,
		Config:   m.settings,
		Regional: m.regional,
		Log:      m.log,
		Events:   events.NewRecorder(scheme.Scheme, v1.EventSource{Component: names.CloudNodeController}),
	})

	_, err = m.stock.SharedInformers.Core().V1().Nodes().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) {
			if added, ok := object.(*v1.Node); ok {
				instances.Expect(added)
			}
		},
		// A deletion that the watch has missed comes as another type. Instances forgets such a Node by itself.
		DeleteFunc: func(object any) {
			if deleted, ok := object.(*v1.Node); ok {
				instances.Forget(deleted)
			}
		},
	})
	return instances, err
}

// client returns a Kubernetes client with the identity that the library gives its controller of that name.
func (m *manager) client(name string) (kubernetes.Interface, error) {
	return m.stock.ClientBuilder.Client(app.DefaultInitFuncConstructors[name].InitContext.ClientName)
}

// initializers run every controller under ctx: the context that the library passes to a leader never ends.
func (m *manager) initializers(ctx context.Context, cloud *provider) map[string]app.InitFunc {
	all := app.ConstructControllerInitializers(app.DefaultInitFuncConstructors, m.stock, cloud)
	all[names.NodeRouteController] = m.ownController(names.NodeRouteController, m.newRoutes)
	all[names.ServiceLBController] = m.ownController(names.ServiceLBController, m.newServices)
	m.sharedByLoadBalancers = sync.OnceValues(m.newShared)
	m.addRouting(all)
	for name, start := range all {
		all[name] = func(_ context.Context, shared managerapp.ControllerContext) (controller.Interface, bool, error) {
			if ctx.Err() != nil {
				return nil, false, nil
			}
			started, enabled, err := start(ctx, shared)
			if err != nil {
				// The library would answer a returned error by ending the process with a stack dump.
				m.fail(fmt.Errorf("start %s: %w", name, err))
			}
			return started, enabled, nil
		}
	}
	return all
}

// runFunc runs a controller until its context ends.
type runFunc func(context.Context) error

// ownController returns the function with which the library starts one of cleat's controllers in place of its own.
// build returns nil for a controller that is turned off.
func (m *manager) ownController(name string, build func() (runFunc, error)) app.InitFunc {
	return func(ctx context.Context, shared managerapp.ControllerContext) (controller.Interface, bool, error) {
		run, err := build()
		m.mu.Lock()
		defer m.mu.Unlock()
		if run == nil || err != nil || ctx.Err() != nil {
			return nil, false, err
		}

		m.running.Go(func() {
			clientName := cmp.Or(app.DefaultInitFuncConstructors[name].InitContext.ClientName, name)
			label := strings.TrimSuffix(clientName, "-controller")
			shared.ControllerManagerMetrics.ControllerStarted(label)
			defer shared.ControllerManagerMetrics.ControllerStopped(label)
			if err := run(ctx); err != nil {
				m.fail(fmt.Errorf("%s: %w", name, err))
			}
		})
		return nil, true, nil
	}
}

func (m *manager) newRoutes() (runFunc, error) {
	if len(m.routeCIDRs) == 0 {
		return nil, nil
	}
	kube, err := m.client(names.NodeRouteController)
	if err != nil {
		return nil, err
	}

	built, err := routes.New(routes.Options{
		Kube:                 kube,
		Informers:            m.stock.SharedInformers,
		Cloud:                m.cloud,
		RouterID:             m.settings.Route.RouterID,
		ClusterCIDRs:         m.routeCIDRs,
		Period:               m.flags.Stock.KubeCloudShared.RouteReconciliationPeriod.Duration,
		Log:                  m.log,
		Network:              m.network,
		ManageSecurityGroups: m.settings.LoadBalancer.ManageSecurityGroups,
	})
	if err != nil {
		return nil, err
	}
	return built.Run, nil
}

func (m *manager) newServices() (runFunc, error) {
	if !m.settings.LoadBalancer.Enabled {
		return nil, nil
	}
	kube, err := m.client(names.ServiceLBController)
	if err != nil {
		return nil, err
	}

	shared, err := m.sharedByLoadBalancers()
	if err != nil {
		return nil, err
	}

	built, err := services.New(services.Options{
		Kube:         kube,
		Informers:    m.stock.SharedInformers,
		Cloud:        m.cloud,
		Shared:       shared,
		Config:       m.settings,
		ResyncPeriod: m.flags.ResyncPeriod,
		Log:          m.log,
		Registry:     legacyregistry.Registerer(),
	})
	if err != nil {
		return nil, err
	}
	return built.Run, nil
}

// stop waits for the controllers, whose context has ended. Only then may another replica take over early.
func (m *manager) stop(ctx context.Context) {
	m.mu.Lock()
	lease := m.lease
	m.mu.Unlock()

	stopped := make(chan struct{})
	go func() {
		m.running.Wait()
		close(stopped)
	}()

	select {
	case <-time.After(stopTimeout):
		m.log.Warn("A controller did not stop in time; leaving the lease to expire")
	case <-stopped:
		if lease == nil {
			return
		}
		if err := lease.release(ctx); err != nil {
			m.log.Warn("Leaving the lease to expire", "err", err)
		}
	}
}
