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
	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// Health is what a validation found. The cluster is valid if it has no problems.
type Health struct {
	Nodes    []NodeHealth  `json:"nodes"`
	Problems spec.Problems `json:"problems"`
	// Warnings are about what could not be checked, or does not keep the cluster from working.
	Warnings []string `json:"warnings"`

	// hasStoppedServer is set if waiting will not make the cluster valid.
	hasStoppedServer bool
}

// NodeHealth is one Node, or a server that should have one.
type NodeHealth struct {
	Name    string `json:"name"`
	Group   string `json:"group"`
	Zone    string `json:"zone"`
	Version string `json:"version"`
	Ready   bool   `json:"ready"`
}

// Validate returns a check of the cluster's servers, Nodes and add-ons. If login fails, the check goes by the
// Kubernetes API alone, and says so.
func Validate(ctx context.Context, cluster *state.Cluster, route Route, login func(context.Context) (*openstack.Client, error)) (check func(context.Context) *Health, err error) {
	r := &Run{Options: Options{Route: route}, cluster: cluster, login: login}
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
	if r.cluster.Record().Deleting {
		h.Problems.Addf("its deletion has begun: finish it with \"cleat delete cluster --yes\"")
		return h
	}
	statuses, err := r.serverStatuses(ctx)
	if err != nil {
		h.Warnings = append(h.Warnings, fmt.Sprintf("the servers were not checked in the cloud: %v", err))
	}
	h.Problems = append(h.Problems, stoppedServers(r.cluster.Record(), statuses)...)
	h.hasStoppedServer = len(h.Problems) > 0

	var nodes map[string]*corev1.Node
	err = r.kube.Ping(ctx)
	if err == nil {
		nodes, err = r.kube.Nodes(ctx)
	}
	if err != nil {
		h.Problems.Addf("%v", r.unreachable(err))
		return h
	}
	r.checkNodes(ctx, h, nodes, statuses)
	r.checkAddons(ctx, h)
	return h
}

func (r *Run) checkNodes(ctx context.Context, h *Health, nodes map[string]*corev1.Node, statuses map[string]string) {
	counts := map[string]int{}
	for _, m := range r.cluster.Record().Machines {
		counts[m.Group]++
		if m.Stage.Reached(state.Leaving) {
			h.Problems.Addf("server %s is half removed: run \"cleat update cluster --yes\"", m.Name)
		} else {
			h.Nodes = append(h.Nodes, r.nodeHealth(ctx, h, m, nodes[m.Name], statuses[m.Name]))
		}
		delete(nodes, m.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		fault := kube.Unfit(nodes[name])
		h.Nodes = append(h.Nodes, NodeHealth{Name: name, Version: nodes[name].Status.NodeInfo.KubeletVersion, Ready: fault == nil})
		if fault != nil {
			h.Problems.Addf("Node %s, which is not of cleat's making: %v: repair it or delete it", name, fault)
		}
	}
	for _, g := range r.cluster.Spec.Groups {
		if counts[g.Name] < g.Count {
			h.Problems.Addf("group %q has %d servers of %d: run \"cleat update cluster --yes\"", g.Name, counts[g.Name], g.Count)
		}
	}
}

// nodeHealth adds no problem for a server that does not run, since h has that already.
func (r *Run) nodeHealth(ctx context.Context, h *Health, m state.Machine, node *corev1.Node, status string) NodeHealth {
	found, serverID := NodeHealth{Name: m.Name, Group: m.Group, Zone: m.Zone}, infra.ServerID(r.cluster.Record(), m.Name)
	hasNode := kube.RunsOn(node, serverID)
	if hasNode {
		found.Zone, found.Version = cmp.Or(found.Zone, node.Labels[corev1.LabelTopologyZone]), node.Status.NodeInfo.KubeletVersion
	}
	if notRunning(m.Name, serverID, status) != nil {
		return found
	}
	var statusNote string
	if status != "" {
		statusNote = " (" + status + ")"
	}
	if !hasNode {
		h.Problems.Addf("server %s has no Node: run \"cleat update cluster --yes\", which lets the server%s join, or replaces it if it is gone", m.Name, statusNote)
		return found
	}

	fault := kube.Unfit(node)
	if fault == nil && isControlPlane(m) {
		fault = r.kube.ServesAPI(ctx, m.Name)
	}
	found.Ready = fault == nil
	switch {
	case fault != nil:
		h.Problems.Addf("Node %s: %v: repair it, or delete server %s%s so that the next update replaces it", m.Name, fault, serverID, statusNote)
	case !m.Stage.Reached(state.Joined):
		h.Problems.Addf("server %s still has the key of its user-data: run \"cleat update cluster --yes\", which withdraws it", m.Name)
	case status == statusError:
		h.Warnings = append(h.Warnings, fmt.Sprintf("server %s is in ERROR, though its Node is Ready: \"cleat rolling-update cluster\" replaces it", m.Name))
	case node.Spec.Unschedulable:
		h.Warnings = append(h.Warnings, fmt.Sprintf("Node %s is cordoned", m.Name))
	}
	return found
}

func (r *Run) checkAddons(ctx context.Context, h *Health) {
	for _, line := range r.unreadyAddons(ctx) {
		h.Problems.Addf("add-on %s", line)
	}
	problems, warnings, err := addons.Inspect(ctx, r.kube.Config, r.addonOptions(r.cluster.Record().Layout))
	if err != nil {
		h.Problems.Addf("%v", err)
	}
	for _, line := range problems {
		h.Problems.Addf("add-on %s", line)
	}
	h.Warnings = append(h.Warnings, warnings...)
}

// unreadyAddons may quote a pod's log, so it hides the proxy's password.
func (r *Run) unreadyAddons(ctx context.Context) []string {
	lines, err := addons.Unready(ctx, r.kube, r.addonOptions(r.cluster.Record().Layout))
	if err != nil {
		return []string{fmt.Sprintf("workloads could not be read: %v", err)}
	}
	redactor := bootstrap.Redactor(r.cluster.Spec.Bootstrap)
	for i, line := range lines {
		lines[i] = redactor.Replace(line)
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

// awaitHealth returns once the cluster is valid, or a server is found not to run.
func (r *Run) awaitHealth(ctx context.Context) (h *Health, err error) {
	check := func() error {
		h = r.health(ctx)
		switch {
		case h.hasStoppedServer:
			return kube.Permanent(h.Problems)
		case len(h.Problems) > 0:
			return h.Problems
		}
		return nil
	}
	if check() == nil {
		return h, nil
	}
	err = r.watch(ctx, "await a valid cluster", func(ctx context.Context) error { return kube.RetryFor(ctx, r.Wait, check) })
	return h, err
}
