package controller

import (
	"context"
	"fmt"
	"log/slog"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/cloud-provider/names"

	"cleat/internal/controller/plan"
	"cleat/internal/fault"
)

// Plan starts as Run does, and then says what the controllers would do. It opens no port and takes no lease.
func Plan(
	ctx context.Context, flags *Flags, env Environment, cluster *rest.Config, log *slog.Logger,
) (*plan.Report, error) {
	limits := flags.Stock.Generic.ClientConnection
	cluster = rest.CopyConfig(cluster)
	cluster.QPS, cluster.Burst = limits.QPS, int(limits.Burst)

	kube, err := kubernetes.NewForConfig(cluster)
	if err != nil {
		return nil, fault.Errorf("set up the Kubernetes client: %w", err).WithFix("check --kubeconfig")
	}
	dyn, err := dynamic.NewForConfig(cluster)
	if err != nil {
		return nil, fault.Errorf("set up the Kubernetes client: %w", err).WithFix("check --kubeconfig")
	}
	m, err := connect(ctx, flags, env, log)
	if err != nil {
		return nil, err
	}
	defer m.cloud.Close()
	if !m.hasNetwork {
		m.routeCIDRs = nil
	}

	options := plan.Options{
		Kube:                kube,
		Dynamic:             dyn,
		Cloud:               m.cloud,
		Config:              m.settings,
		Regional:            m.regional,
		RouteCIDRs:          m.routeCIDRs,
		PodRanges:           flags.PodRanges(),
		NodeController:      m.hasCompute && flags.Enabled(names.CloudNodeController),
		LifecycleController: m.hasCompute && flags.Enabled(names.CloudNodeLifecycleController),
		ServiceController:   m.settings.LoadBalancer.Enabled && flags.Enabled(names.ServiceLBController),
		ClusterName:         flags.Stock.KubeCloudShared.ClusterName,
		ClusterID:           flags.ClusterID,
		DrainTime:           flags.DrainTime,
		Routed:              m.routedOptions(),
	}
	report, err := plan.Make(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("cluster at %s: %w", cluster.Host, err)
	}

	report.Cluster.APIServer = cluster.Host
	report.Warnings = append(report.Warnings, m.settings.Warnings...)
	report.Warnings = append(report.Warnings, m.cloud.Login().Warnings...)
	report.Warnings = append(report.Warnings, m.turnedOff(options)...)
	if options.ClusterName == "" { // what a shell makes of a pasted $(CLUSTER_NAME)
		report.Warnings = append(report.Warnings, "--cluster-name is empty: check that the controller runs so too")
	}
	return report, nil
}

// turnedOff returns a warning for each controller that would not run, and whose part the plan therefore lacks.
func (m *manager) turnedOff(options plan.Options) []string {
	var warnings []string
	warn := func(name, reason string) {
		if !m.flags.Enabled(name) {
			reason = "--controllers leaves it out"
		}
		warnings = append(warnings, name+" would not run: "+reason)
	}

	if !options.NodeController {
		warn(names.CloudNodeController, "the cloud has no compute service")
	}
	if !options.LifecycleController {
		warn(names.CloudNodeLifecycleController, "the cloud has no compute service")
	}
	// Most clusters have no routes, so their absence is worth a warning only if a router is set.
	if len(options.RouteCIDRs) == 0 && m.settings.Route.RouterID != "" {
		reason := "--configure-cloud-routes is false"
		if m.flags.Stock.KubeCloudShared.ConfigureCloudRoutes {
			reason = "the cloud has no network service"
		}
		warn(names.NodeRouteController, reason)
	}
	if !options.ServiceController {
		warn(names.ServiceLBController, "[LoadBalancer] enabled is false")
	}
	for _, name := range offByDefault() {
		if m.flags.Enabled(name) && !m.settings.LoadBalancer.Enabled {
			warn(name, "[LoadBalancer] enabled is false")
		}
	}
	return warnings
}
