// Package holdings is "cleat inventory". It lists what a cluster has in the cloud with the objects that each resource
// serves, and deletes on request the orphans that are proved to be the cluster's and unused.
//
// It decides nothing itself. lb/owner, route and volume find the orphans of their kinds, as they do for "cleat plan"
// and the doctor, and orphan.Decide says which may go. Each group of kinds is a source here, which is read whole or not
// at all: a failed read is a Gap, and never an empty list.
package holdings

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
	"cleat/internal/volume"
)

// DefaultMinAge is no shorter than liveFor. So in a cluster that was restored from a backup of etcd, whatever the
// original has made since is either too young to be pruned, or leads to Nodes that are no longer live.
const DefaultMinAge = liveFor

// Options say which cluster to look at, and what may be pruned.
type Options struct {
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	Cloud   *openstack.Client
	Config  *config.Config
	// Given holds the flags that take the place of the installed controller's.
	Given Flags

	// Named and MinAge are as in orphan.Rules.
	Named  []string
	MinAge time.Duration

	// Wanted, Unwanted and ClusterIDs are the Service controller's own.
	Wanted, Unwanted func(*corev1.Service) bool
	ClusterIDs       func(context.Context, kubernetes.Interface, []*corev1.Service, string) ([]string, error)
	// Driver is the volume driver's name.
	Driver string
}

// Holdings is what one cluster has in the cloud.
type Holdings struct {
	Report *Report

	options       Options
	identity      identity
	loadBalancers *lb.Manager
	volumes       *volume.Service

	// nodes are as last listed.
	nodes []*corev1.Node
	// doubts only ever grow, since a sign of another cluster counts even if a later read lacks it.
	doubts orphan.Doubts
	// decisions are in the order of Report.Orphans.
	decisions []orphan.Decision
	// sources holds where each orphan was found, by its Key.
	sources map[string]source
}

// source reads some kinds of resources that depend on each other.
type source struct {
	kinds []orphan.Kind
	read  func(context.Context) (*part, error)
}

// part is what one source has found.
type part struct {
	resources []Resource
	orphans   []candidate
	doubts    orphan.Doubts
	gaps      []Gap
	warnings  []string
}

// candidate is an orphan with the way to delete it, which is good only right after the read that found it.
type candidate struct {
	orphan.Orphan
	takes amounts
	// unit is the same for the orphans that one call of remove deletes together. It is empty for most.
	unit string
	// confirm, if set, asks Kubernetes by name for the objects that a list has lacked.
	confirm func(context.Context) error
	remove  func(context.Context) error
}

// Take reads the cloud and the cluster, and writes nothing. It fails if the cluster cannot be identified, or is not in
// this project; other failures are in the Report. The shared reads of Prune run under ctx too.
func Take(ctx context.Context, options Options) (*Holdings, error) {
	h := &Holdings{options: options, sources: map[string]source{}}
	if err := h.identify(ctx); err != nil {
		return nil, err
	}
	if err := h.refreshNodes(ctx); err != nil {
		return nil, err
	}
	h.loadBalancers = lb.NewManager(ctx, lb.Options{
		Cloud:   options.Cloud,
		Config:  options.Config,
		Cluster: owner.Cluster{Name: h.identity.name, IDs: h.identity.ids},
	})
	h.volumes = volume.New(ctx, options.Cloud, volume.Options{BlockStorage: options.Config.BlockStorage})

	servers := h.serverSource()
	serverPart, err := servers.read(ctx)
	if errors.Is(err, errOtherProject) {
		return nil, err
	}
	if err != nil {
		serverPart = servers.gap(err)
		serverPart.doubts.All = "without Nova, nothing shows that the cluster and the project belong together"
	}

	others := []source{h.loadBalancerSource(), h.routeSource(), h.storageSource(), h.provisionedSource()}
	parts := inventory.Each(others, func(s source) *part {
		found, err := s.read(ctx)
		if err != nil {
			return s.gap(err)
		}
		return found
	})
	quotas := h.readQuotas(ctx)
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("take the inventory: %w", err)
	}

	h.assemble(slices.Insert(others, 0, servers), slices.Insert(parts, 0, serverPart), quotas)
	return h, nil
}

// gap stands for a source that could not be read. It may hide the signs of another cluster.
func (s source) gap(err error) *part {
	found := &part{}
	found.addGap(err, s.kinds...)
	return found
}

// addGap records that a read has failed, or that the cloud lacks the service.
func (p *part) addGap(err error, kinds ...orphan.Kind) {
	if errors.Is(err, openstack.ErrNoService) || errors.Is(err, volume.ErrNoBackups) {
		p.gaps = append(p.gaps, Gap{Kinds: kinds, State: Absent, Reason: err.Error()})
		return
	}
	p.gaps = append(p.gaps, Gap{Kinds: kinds, State: Unknown, Reason: err.Error()})
	p.doubts.Add(orphan.Doubts{
		ID: "its mark alone is not trusted while a part of the project cannot be read, which may hide another cluster",
	})
}

func (h *Holdings) assemble(sources []source, parts []*part, quotas quotas) {
	report := h.newReport()
	var orphans []orphan.Orphan
	candidates := map[string]candidate{}
	for i, found := range parts {
		report.addResources(found.resources)
		report.Gaps = append(report.Gaps, found.gaps...)
		report.Warnings = append(report.Warnings, found.warnings...)
		h.doubts.Add(found.doubts)
		for _, c := range found.orphans {
			orphans = append(orphans, c.Orphan)
			h.sources[c.Key()], candidates[c.Key()] = sources[i], c
		}
	}

	h.decisions = orphan.Decide(orphans, h.rules())
	for _, d := range h.decisions {
		report.Orphans = append(report.Orphans, newOrphan(d, candidates[d.Key()]))
	}
	report.addTotals(quotas)
	h.Report = report
}

func (h *Holdings) rules() orphan.Rules {
	return orphan.Rules{Doubts: h.doubts, Named: h.options.Named, MinAge: h.options.MinAge, Now: time.Now()}
}
