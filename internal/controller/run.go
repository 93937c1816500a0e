// Package controller is the cloud controller manager process. It keeps the shell of k8s.io/cloud-provider, with its
// flags, leader election, endpoints and two node controllers, and puts its own in place of the other two.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"

	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	"k8s.io/component-base/logs"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // metrics of clients, queues and leader election

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/release"
)

// Environment is what the process takes from its surroundings.
type Environment struct {
	Getenv  func(string) string
	Proxy   func(*http.Request) (*url.URL, error)
	Version string
}

// Run logs in and runs the controllers until ctx ends, which is no error. The process must end after it, since
// the library registers global state, keeps competing for the lease, and exits if it loses that.
func Run(ctx context.Context, flags *Flags, env Environment, log *slog.Logger) error {
	defer logs.FlushLogs()
	log.Info("Starting the cloud controller", "version", env.Version)
	legacyregistry.RawMustRegister(release.Metric(env.Version), libraryMetric())
	m, err := connect(ctx, flags, env, log)
	if err == nil {
		defer m.cloud.Close()
		err = m.run(ctx)
	}
	if ctx.Err() != nil {
		log.Info("Stopped")
		return nil
	}
	return err
}

// connect does everything that can show a fault in the settings, so that a standby replica shows it too.
func connect(ctx context.Context, flags *Flags, env Environment, log *slog.Logger) (*manager, error) {
	load := func() (*config.Config, error) { return config.Load(flags.Source(env.Getenv)) }
	settings, err := load()
	if err != nil {
		return nil, err
	}
	for _, warning := range settings.Warnings {
		log.Warn("Check the cloud configuration", "warning", warning)
	}

	m := &manager{flags: flags, settings: settings, log: log, regional: env.Getenv("OS_CCM_REGIONAL") == "true"}
	m.routeCIDRs, err = flags.RouteCIDRs(settings)
	if err != nil {
		return nil, err
	}

	options := openstack.Options{
		UserAgent: flags.UserAgent("cleat/" + env.Version),
		Log:       log,
		Proxy:     env.Proxy,
		Reload:    load,
		Metrics:   openstack.NewMetrics(legacyregistry.Registerer()),
	}
	m.checks = checkup.Start{Config: settings, Log: log, Options: options}
	m.cloud, err = openstack.Connect(ctx, settings, options)
	if err != nil {
		m.checks.Failure(ctx, err)
		return nil, checkup.RespellError(settings, err)
	}
	if err := m.checkServices(ctx); err != nil {
		m.cloud.Close()
		return nil, checkup.RespellError(settings, err)
	}

	log.Info("Logged in", "project", m.cloud.ProjectID(), "region", settings.Global.Region)
	return m, nil
}

// checkServices warns of a service that the cloud does not offer. The controllers that need it run all the same,
// and begin to work when it enters the catalog.
func (m *manager) checkServices(ctx context.Context) error {
	_, computeErr := m.cloud.Endpoint(ctx, openstack.Nova)
	_, networkErr := m.cloud.Endpoint(ctx, openstack.Neutron)
	for _, err := range []error{computeErr, networkErr} {
		if err != nil && !errors.Is(err, openstack.ErrNoService) {
			return err
		}
	}

	m.hasCompute, m.hasNetwork = computeErr == nil, networkErr == nil
	if !m.hasCompute {
		m.log.Warn("Nodes are neither initialised nor removed", "reason", computeErr)
	}
	if !m.hasNetwork {
		m.log.Warn("Routes are off, and the addresses of Nodes come from Nova alone", "reason", networkErr)
	}
	return nil
}

// run serves until ctx ends or something fails, then stops the controllers and gives up the lease.
func (m *manager) run(ctx context.Context) error {
	ctx, m.fail = context.WithCancelCause(ctx)
	defer m.fail(nil)
	m.network = inventory.NewNetwork(ctx, m.cloud)

	go func() {
		err := m.serve(ctx)
		m.fail(err)
	}()
	<-ctx.Done()
	m.stop(context.WithoutCancel(ctx))
	return context.Cause(ctx)
}

// serve runs the library's controller manager. Nothing waits for it to return, since
// parts of the library's start cannot be interrupted.
func (m *manager) serve(ctx context.Context) error {
	stock, err := m.flags.Stock.Config(controllerNames(), offByDefault(), names.CCMControllerAliases(), nil, nil)
	if err != nil {
		return fault.Errorf("set up the Kubernetes client and the HTTPS port: %w", err).
			WithFix("check --kubeconfig and --secure-port")
	}
	m.stock = stock.Complete()

	cloud := &provider{}
	cloud.initialize = sync.OnceFunc(func() { cloud.instances = m.lead(ctx) })
	if err := app.Run(m.stock, cloud, m.initializers(ctx, cloud), nil, ctx.Done()); err != nil {
		return fmt.Errorf("run the controller manager: %w", err)
	}
	return nil
}
