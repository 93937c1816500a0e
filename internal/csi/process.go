package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/csi/nodeservice"
	"cleat/internal/fault"
	"cleat/internal/metadata"
	"cleat/internal/openstack"
	"cleat/internal/release"
	"cleat/internal/volume"
	"cleat/internal/volume/disk"
)

// Environment is what the driver takes from its surroundings.
type Environment struct {
	Getenv  func(string) string
	Proxy   func(*http.Request) (*url.URL, error)
	Version string
	// Host, if set, replaces this machine's disks and mounts.
	Host disk.Host
}

// process holds what Run sets up.
type process struct {
	*Flags
	env      Environment
	log      *slog.Logger
	registry *prometheus.Registry
	clients  []*openstack.Client
	// checks are the start-up checks, which run beside the first calls.
	checks sync.WaitGroup
}

// Run serves the driver until ctx ends.
func Run(ctx context.Context, flags *Flags, env Environment, log *slog.Logger) error {
	log.Info("Starting the CSI driver", "version", env.Version)
	address, err := parseEndpoint(flags.endpoint)
	if err != nil {
		return err
	}
	p := &process{Flags: flags, env: env, log: log, registry: prometheus.NewRegistry()}

	// The shared reads run under a context that outlives ctx, so that running calls can finish.
	reads, stopReads := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		stopReads()
		p.checks.Wait()
		for _, client := range p.clients {
			client.Close()
		}
	}()

	d, err := p.newDriver(ctx, reads, address)
	if err != nil {
		return err
	}
	stopMetrics, err := p.serveMetrics()
	if err != nil {
		return err
	}
	defer stopMetrics()

	listener, err := address.listen()
	if err != nil {
		return fmt.Errorf("--endpoint: %w", err)
	}
	log.Info("Serving the CSI driver",
		"version", env.Version, "address", listener.Addr().String(), "controller", flags.controller, "node", flags.node)
	return d.serve(ctx, listener)
}

// newDriver sets up the services that the flags ask for.
func (p *process) newDriver(ctx, reads context.Context, address endpoint) (driver, error) {
	d := driver{version: p.env.Version, withTopology: p.withTopology, log: p.log}

	var settings *config.Config
	var err error
	if p.controller {
		d.controller, settings, err = p.newController(ctx, reads)
	} else {
		settings, err = p.loadNodeSettings()
	}
	if err != nil {
		return d, err
	}

	if p.node {
		d.node = p.newNodeService(settings, address)
	}
	return d, nil
}

// loadNodeSettings reads the configuration of a process that has only the node service, and so needs no credential.
func (p *process) loadNodeSettings() (*config.Config, error) {
	settings, err := config.LoadWithoutCredential(p.cloudConfigs)
	if err != nil {
		return nil, err
	}
	p.logWarnings(settings)
	return settings, nil
}

func (p *process) newNodeService(settings *config.Config, address endpoint) *nodeservice.Service {
	options := nodeservice.Options{
		Identity: func(ctx context.Context) (nodeservice.Identity, error) {
			found, err := metadata.Read(ctx, settings.Metadata)
			return nodeservice.Identity{ServerID: found.UUID, Zone: found.AvailabilityZone}, err
		},
		BlockStorage:       settings.BlockStorage,
		WithTopology:       p.withTopology,
		AdditionalTopology: p.additionalTopology,
		Log:                p.log,
		Host:               p.env.Host,
	}
	if address.network == "unix" { // the socket's folder is on the host, so it outlives the pod
		options.StateDir = path.Dir(address.address)
	}
	return nodeservice.New(options)
}

func (p *process) logWarnings(settings *config.Config) {
	for _, warning := range settings.Warnings {
		p.log.Warn("Check the cloud configuration", "warning", warning)
	}
}

// newController logs in to each cloud. It also returns the settings, which apart from [Global] all clouds share.
func (p *process) newController(ctx, reads context.Context) (_ *Controller, settings *config.Config, err error) {
	names := slices.Compact(slices.Sorted(slices.Values(p.cloudNames)))
	if len(names) == 0 {
		names = []string{""}
	}

	options := ControllerOptions{Clouds: map[string]*volume.Service{}, WithTopology: p.withTopology, Log: p.log}
	for _, name := range names {
		log, registry := p.log, prometheus.Registerer(p.registry)
		if len(names) > 1 {
			log = log.With("cloud", name)
			registry = prometheus.WrapRegistererWith(prometheus.Labels{"cloud": name}, registry)
		}

		var client *openstack.Client
		client, settings, err = p.connect(ctx, reads, name, log, registry)
		if err != nil && name != "" {
			err = fmt.Errorf("cloud %q: %w", name, err)
		}
		if err != nil {
			return nil, nil, err
		}

		volumeOptions := volume.Options{Cluster: p.cluster, BlockStorage: settings.BlockStorage, Log: log}
		options.Clouds[name] = volume.New(reads, client, volumeOptions)
		options.IgnoreVolumeAZ = settings.BlockStorage.IgnoreVolumeAZ
	}

	if p.claimAnnotations {
		options.ClaimAnnotations, err = p.claimReader()
		if err != nil {
			return nil, nil, fault.Errorf("--pvc-annotations needs the Kubernetes API: %w", err).
				WithFix("outside a pod, pass --kubeconfig")
		}
	}
	return NewController(options), settings, nil
}

// connect logs in to one cloud, and starts the checks of it.
func (p *process) connect(
	ctx, reads context.Context, name string, log *slog.Logger, registry prometheus.Registerer,
) (*openstack.Client, *config.Config, error) {
	load := func() (*config.Config, error) { return config.LoadFiles(p.cloudConfigs, name, p.env.Getenv) }
	settings, err := load()
	if err != nil {
		return nil, nil, err
	}
	if len(p.clients) == 0 { // every cloud reads the same files
		p.logWarnings(settings)
	}

	options := openstack.Options{
		UserAgent: p.userAgent(),
		Log:       log,
		Metrics:   openstack.NewMetrics(registry),
		Proxy:     p.env.Proxy,
		Reload:    load,
	}
	checks := checkup.Start{Config: settings, Log: log, Options: options}
	client, err := openstack.Connect(ctx, settings, options)
	if err != nil {
		checks.Failure(ctx, err)
		return nil, nil, checkup.RespellError(settings, err)
	}
	p.clients = append(p.clients, client)

	// A service that is missing from the catalog ends the process. One that is only down may come back.
	for _, service := range []openstack.Service{openstack.Cinder, openstack.Nova} {
		_, err := client.Endpoint(ctx, service)
		if errors.Is(err, openstack.ErrNoService) {
			return nil, nil, err
		}
	}

	p.checks.Go(func() { checks.Driver(reads, client) })
	return client, settings, nil
}

// userAgent puts each --user-agent before those that precede it, as cinder-csi-plugin does.
func (p *process) userAgent() string {
	parts := append([]string{"cleat-csi/" + cmp.Or(p.env.Version, "devel")}, p.userAgents...)
	slices.Reverse(parts)
	return strings.Join(parts, " ")
}

func (p *process) serveMetrics() (stop func(), err error) {
	if p.httpEndpoint == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", p.httpEndpoint)
	if err != nil {
		return nil, fmt.Errorf("--http-endpoint: %w", err)
	}

	p.registry.MustRegister(release.Metric(p.env.Version), collectors.NewGoCollector())
	p.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(p.registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.log.Error("Stopped serving metrics", "err", err)
		}
	}()
	p.log.Info("Serving metrics", "address", listener.Addr().String())

	return func() {
		_ = server.Close()
		<-stopped
	}, nil
}
