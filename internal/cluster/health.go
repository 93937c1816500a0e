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

// runUpdate is the fix for most that a validation finds.
const runUpdate = `run "cleat update cluster --yes"`

// Health is what a validation found. The cluster is valid if it has no problems.
type Health struct {
	Nodes    []NodeHealth  `json:"nodes"`
	Problems spec.Problems `json:"problems"`
	// Warnings are about what could not be checked, or does not keep the cluster from working.
	Warnings []string `json:"warnings"`

	// AwaitsPodNetwork is set by an update that has ended early, since the operator has yet to install a pod network.
	AwaitsPodNetwork bool `json:"awaitsPodNetwork,omitempty"`

	// hasStoppedServer is set if waiting will not make the cluster valid.
	hasStoppedServer bool
}

func newHealth() *Health {
	return &Health{Nodes: []NodeHealth{}, Problems: spec.Problems{}, Warnings: []string{}}
}

func (h *Health) warnf(format string, args ...any) {
	h.Warnings = append(h.Warnings, fmt.Sprintf(format, args...))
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
func Validate(
	ctx context.Context, cluster *state.Cluster, route Route, login func(context.Context) (*openstack.Client, error),
) (check func(context.Context) *Health, err error) {
	r := &Run{Options: Options{Route: route}, cluster: cluster, login: login}
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}

	record := cluster.Record()
	if route.URL(record.Layout) == "" || len(record.Machines) == 0 {
		return nil, errNotBuilt(cluster)
	}
	if err := r.connect(); err != nil {
		return nil, err
	}
	return r.health, nil
}

// awaitHealth returns once the cluster is valid, a server is found not to run, or the time is up.
func (r *Run) awaitHealth(ctx context.Context) (h *Health, err error) {
	check := func() error {
		h = r.health(ctx)
		if h.hasStoppedServer {
			return kube.Permanent(h.Problems)
		}
		return h.Problems.Err()
	}
	if err := check(); err == nil {
		return h, nil // there is no wait to report
	}

	err = r.readOnlyStep(ctx, "await a valid cluster", func(ctx context.Context) error {
		return kube.RetryFor(ctx, r.Wait, check)
	})
	return h, err
}

// health checks the cluster once.
func (r *Run) health(ctx context.Context) *Health {
	h := newHealth()
	if r.cluster.Record().Deleting {
		h.Problems.Addf(`its deletion has begun: finish it with "cleat delete cluster --yes"`)
		return h
	}

	if restore := r.cluster.Record().Restore; restore.IsUnderWay() {
		h.Problems.Add(infra.ErrRestoring(restore))
		return h
	}

	statuses, err := r.serverStatuses(ctx)
	if err != nil {
		h.warnf("the servers were not checked in the cloud: %v", err)
	}
	h.Problems = append(h.Problems, stoppedServers(r.cluster.Record(), statuses)...)
	h.hasStoppedServer = len(h.Problems) > 0

	var nodes map[string]*corev1.Node
	err = r.kube.Ping(ctx)
	if err == nil {
		nodes, err = r.kube.Nodes(ctx)
	}
	if err != nil {
		lost := r.checkQuorumIsLeft(func(machine string) bool { return statuses[machine] == statusGone })
		if lost != nil {
			h.Problems = spec.Problems{lost} // no update could replace the servers
			return h
		}
		h.Problems.Add(errUnreachable(r.kube.Config.Host, err))
		return h
	}

	r.checkNodes(ctx, h, nodes, statuses)
	r.checkAddons(ctx, h)
	r.checkBackups(ctx, h)
	r.checkKeys(h)
	return h
}

// checkNodes adds to h each machine, each Node that is no machine's, and each group that is short of servers.
func (r *Run) checkNodes(ctx context.Context, h *Health, nodes map[string]*corev1.Node, statuses map[string]string) {
	groupSizes := map[string]int{}
	foreign := maps.Clone(nodes)
	for _, m := range r.cluster.Record().Machines {
		groupSizes[m.Group]++
		delete(foreign, m.Name)
		if m.Stage.Reached(state.Leaving) {
			h.Problems.Addf("server %s is half removed: %s", m.Name, runUpdate)
			continue
		}
		node := r.checkMachine(ctx, h, m, nodes[m.Name], statuses[m.Name])
		h.Nodes = append(h.Nodes, node)
	}

	for _, name := range slices.Sorted(maps.Keys(foreign)) {
		node := foreign[name]
		err := kube.CheckUsable(node)
		h.Nodes = append(h.Nodes, NodeHealth{Name: name, Version: node.Status.NodeInfo.KubeletVersion, Ready: err == nil})
		if err != nil {
			h.Problems.Addf("Node %s, which is not of cleat's making: %v: repair it or delete it", name, err)
		}
	}

	for _, g := range r.cluster.Spec.Groups {
		if groupSizes[g.Name] < g.Count {
			h.Problems.Addf("group %q has %d servers of %d: %s", g.Name, groupSizes[g.Name], g.Count, runUpdate)
		}
	}
}

// checkMachine adds a machine's problem or warning to h, and returns its row of the report. node may be nil, and
// status is Nova's, if that is known.
func (r *Run) checkMachine(
	ctx context.Context, h *Health, m state.Machine, node *corev1.Node, status string,
) NodeHealth {
	row := NodeHealth{Name: m.Name, Group: m.Group, Zone: m.Zone}
	serverID := r.serverID(m.Name)
	hasNode := kube.RunsOn(node, serverID)
	if hasNode {
		row.Zone = cmp.Or(m.Zone, node.Labels[corev1.LabelTopologyZone])
		row.Version = node.Status.NodeInfo.KubeletVersion
		r.checkNodeAge(h, node)
	}
	if checkRunning(m.Name, serverID, status) != nil {
		return row // stoppedServers has reported it
	}

	var statusNote string
	if status != "" {
		statusNote = " (" + status + ")"
	}
	if !hasNode {
		h.Problems.Addf("server %s has no Node: %s, which lets the server%s join, or replaces it if it is gone",
			m.Name, runUpdate, statusNote)
		return row
	}

	err := checkNodeWorks(ctx, r.kube, m, node)
	row.Ready = err == nil
	switch {
	case err != nil:
		h.Problems.Addf("Node %s: %v: repair it, or delete server %s%s so that the next update replaces it",
			m.Name, err, serverID, statusNote)
	case !m.Stage.Reached(state.Joined):
		h.Problems.Addf("server %s still has the key of its user-data: %s, which withdraws it", m.Name, runUpdate)
	case status == statusError:
		h.warnf(`server %s is in ERROR, though its Node is Ready: "cleat rolling-update cluster" replaces it`, m.Name)
	case node.Spec.Unschedulable:
		h.warnf("Node %s is cordoned", m.Name)
	}
	return row
}

func (r *Run) checkAddons(ctx context.Context, h *Health) {
	for _, line := range r.unreadyAddons(ctx) {
		h.Problems.Addf("add-on %s", line)
	}

	missing, warnings, err := addons.Inspect(ctx, r.kube.Config, r.addonOptions(r.cluster.Record().Layout))
	h.Problems.Add(err)
	for _, line := range missing {
		h.Problems.Addf("add-on %s", line)
	}
	h.Warnings = append(h.Warnings, warnings...)
}

// unreadyAddons describes each add-on that is not rolled out. A line may quote a pod's log, so the spec's secrets,
// such as the proxy's password, are hidden in it.
func (r *Run) unreadyAddons(ctx context.Context) []string {
	lines, err := addons.Unready(ctx, r.kube, r.addonOptions(r.cluster.Record().Layout))
	if err != nil {
		return []string{fmt.Sprintf("workloads could not be read: %v", err)}
	}

	redactor := bootstrap.Redactor(r.cluster.Spec)
	for i, line := range lines {
		lines[i] = redactor.Replace(line)
	}
	return lines
}

// notReadyHint says where to look when a Node has joined but does not get Ready, for which it needs the add-ons.
func (r *Run) notReadyHint(ctx context.Context) string {
	lines := r.unreadyAddons(ctx)
	if len(lines) == 0 {
		return "export the kubeconfig and look at the Node, and at the log of cleat-controller in kube-system"
	}
	return "the likely cause is that " + strings.Join(lines, "; ") + "; check cleatImage and bootstrap.imageRegistry"
}
