package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// Health is what a validation found. The cluster is valid if it has no problems.
type Health struct {
	Nodes    []NodeHealth  `json:"nodes"`
	Problems spec.Problems `json:"problems"`
	// Warnings are about add-ons that do not run. They do not keep a Node from being Ready.
	Warnings []string `json:"warnings"`
}

// NodeHealth is one Node, or a server that should have one.
type NodeHealth struct {
	Name    string `json:"name"`
	Group   string `json:"group"`
	Zone    string `json:"zone"`
	Version string `json:"version"`
	Ready   bool   `json:"ready"`
}

// Validate looks at the cluster through its API alone.
func Validate(ctx context.Context, cluster *state.Cluster, route Route) (check func(context.Context) *Health, err error) {
	r := &Run{Options: Options{Route: route}, cluster: cluster}
	if err := r.unlock(ctx); err != nil {
		return nil, err
	}
	if record := cluster.Record(); route.URL(record.Layout) == "" || len(record.Machines) == 0 {
		return nil, errNotBuilt(cluster)
	}
	return r.health, r.connect()
}

func (r *Run) health(ctx context.Context) *Health {
	h := &Health{Nodes: []NodeHealth{}, Problems: spec.Problems{}, Warnings: []string{}}
	err := r.kube.Ping(ctx)
	var nodes map[string]*corev1.Node
	if err == nil {
		nodes, err = r.kube.Nodes(ctx)
	}
	if err != nil {
		h.Problems.Addf("%v", r.unreachable(err))
		return h
	}
	record, counts := r.cluster.Record(), map[string]int{}
	for _, m := range record.Machines {
		if counts[m.Group]++; m.Stage.Reached(state.Leaving) {
			h.Problems.Addf("server %s is half removed: run \"cleat update cluster --yes\"", m.Name)
		} else {
			h.Nodes = append(h.Nodes, r.nodeHealth(ctx, h, m, nodes[m.Name], infra.ServerID(record, m.Name)))
		}
		delete(nodes, m.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		fault := kube.Unfit(nodes[name])
		if h.Nodes = append(h.Nodes, NodeHealth{Name: name, Version: nodes[name].Status.NodeInfo.KubeletVersion, Ready: fault == nil}); fault != nil {
			h.Problems.Addf("Node %s, which is not of cleat's making: %v: repair it or delete it", name, fault)
		}
	}
	for _, g := range r.cluster.Spec.Groups {
		if counts[g.Name] < g.Count {
			h.Problems.Addf("group %q has %d servers of %d: run \"cleat update cluster --yes\"", g.Name, counts[g.Name], g.Count)
		}
	}
	h.Warnings = append(h.Warnings, r.unreadyAddons(ctx)...)
	return h
}

func (r *Run) nodeHealth(ctx context.Context, h *Health, m state.Machine, node *corev1.Node, serverID string) NodeHealth {
	found := NodeHealth{Name: m.Name, Group: m.Group, Zone: m.Zone}
	if !kube.RunsOn(node, serverID) {
		h.Problems.Addf("server %s has no Node: run \"cleat update cluster --yes\", which lets it join, or replaces it if it is gone", m.Name)
		return found
	}
	found.Zone = cmp.Or(found.Zone, node.Labels[corev1.LabelTopologyZone])
	fault := kube.Unfit(node)
	if fault == nil && isControlPlane(m) {
		fault = r.kube.ServesAPI(ctx, m.Name)
	}
	if found.Version, found.Ready = node.Status.NodeInfo.KubeletVersion, fault == nil; fault != nil {
		h.Problems.Addf("Node %s: %v: repair it, or delete server %s so that the next update replaces it", m.Name, fault, serverID)
	} else if !m.Stage.Reached(state.Joined) {
		h.Problems.Addf("server %s still has the key of its user-data: run \"cleat update cluster --yes\", which withdraws it", m.Name)
	}
	return found
}

func (r *Run) unreadyAddons(ctx context.Context) []string {
	lines, err := addons.Unready(ctx, r.kube, r.addonOptions(r.cluster.Record().Layout))
	if err != nil {
		return []string{fmt.Sprintf("the add-ons could not be read: %v", err)}
	}
	return lines
}

// addonHint is the remedy for a Node that has joined but does not get Ready.
func (r *Run) addonHint(ctx context.Context) string {
	if lines := r.unreadyAddons(ctx); len(lines) > 0 {
		return "the likely cause is that " + strings.Join(lines, "; ") + "; check cleatImage and bootstrap.imageRegistry"
	}
	return "export the kubeconfig and look at the Node, and at the log of cleat-controller in kube-system"
}

// awaitHealth returns once the cluster is valid.
func (r *Run) awaitHealth(ctx context.Context) (h *Health, err error) {
	check := func() error {
		if h = r.health(ctx); len(h.Problems) > 0 {
			return h.Problems
		}
		return nil
	}
	if check() == nil {
		return h, nil
	}
	err = r.watch(ctx, "await a valid cluster", func(ctx context.Context) error { return kube.Until(ctx, r.Wait, check) })
	return h, err
}
