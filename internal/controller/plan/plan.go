// Package plan says what the controller would do, by asking the code that the controllers run. It only reads.
//
// Routes and load balancers are planned for the Nodes as the node controllers would leave them.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/routed"
)

// Options are the controller's settings, and say which of its controllers would run.
type Options struct {
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	Cloud   *openstack.Client
	Config  *config.Config

	// NodeController and LifecycleController are the two of k8s.io/cloud-provider.
	NodeController, LifecycleController bool
	Regional                            bool
	// RouteCIDRs is empty if routes are off.
	RouteCIDRs []netip.Prefix
	// PodRanges are those of --cluster-cidr, with or without routes.
	PodRanges []netip.Prefix

	ServiceController      bool
	ClusterName, ClusterID string
	DrainTime              time.Duration
	// Routed has the settings of the controllers gateway and ingress, and says which of them would run.
	Routed routed.Options
}

// planner fills in one Report.
type planner struct {
	options Options
	report  *Report
}

// Make returns the plan. It fails only if the Nodes cannot be listed or ctx ends; other failures are in the Report.
func Make(ctx context.Context, options Options) (*Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // ends the shared reads
	list, err := options.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list Nodes: %w", err)
	}

	p := &planner{options: options, report: newReport(options)}
	nodes := p.planNodes(ctx, sorted(list.Items))
	if len(options.RouteCIDRs) > 0 {
		if err := p.planRoutes(ctx, nodes); err != nil {
			p.noteUnknown("Routes", err)
		}
	}
	if options.ServiceController || options.Routed.Gateways || options.Routed.Ingresses {
		if err := p.planLoadBalancers(ctx, nodes); err != nil {
			p.noteUnknown("Load balancers", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("make the plan: %w", err)
	}

	slices.SortFunc(p.report.Leftovers, func(a, b Leftover) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	p.report.summarize()
	return p.report, nil
}

// newReport returns a Report whose lists are empty, and not null in JSON.
func newReport(options Options) *Report {
	return &Report{
		Version: Version,
		Cluster: Cluster{
			Name:      options.ClusterName,
			ProjectID: options.Cloud.ProjectID(),
			Region:    options.Config.Global.Region,
		},
		Warnings:  []string{},
		Nodes:     []Node{},
		Routes:    []Route{},
		Services:  []Service{},
		Gateways:  []Owner{},
		Ingresses: []Owner{},
		Leftovers: []Leftover{},
		Errors:    []string{},
	}
}

// noteUnknown records that a failed read has cost one of the Report's lists.
func (p *planner) noteUnknown(list string, err error) {
	p.report.Errors = append(p.report.Errors, list+" are unknown: "+err.Error())
}

// sorted returns pointers to a list's items, by namespace and name.
func sorted[T v1.Node | v1.Service, P interface {
	*T
	metav1.Object
}](items []T) []P {
	objects := make([]P, len(items))
	for i := range items {
		objects[i] = &items[i]
	}
	slices.SortFunc(objects, func(a, b P) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// was describes the value that a Change replaces.
func was(old string) string {
	if old == "" {
		return ""
	}
	return "was " + old
}
