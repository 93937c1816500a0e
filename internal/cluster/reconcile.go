package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
)

// The record may be a backup, and the cloud may deny a server that runs. So the live Nodes are consulted before a
// plan is made, and again before a server is deleted.

var errAPINotAsked = errors.New("--wait-for infrastructure keeps cleat from the Kubernetes API: run this without it")

// request is that of every build. replace names a machine that is to get a successor, or is empty.
func (r *Run) request(replace string) infra.Request {
	return infra.Request{Secrets: r.secrets, Replace: replace, Reconcile: r.reconcile, CheckRelease: r.checkRelease}
}

// planBuild plans the cloud's side, and reports each server that the run would refuse to delete as a problem.
func (r *Run) planBuild(ctx context.Context, replace string) (*infra.Plan, error) {
	plan, err := r.infra.PlanBuild(ctx, r.request(replace))
	if err != nil || !plan.Record.Initialised {
		return plan, err
	}
	released := slices.DeleteFunc(slices.Clone(plan.Record.Machines), func(m state.Machine) bool { return !isReleasedServer(plan.Record, m) })
	if len(released) == 0 || mayRepairAPI(plan) {
		return plan, nil
	}
	_, _, err = r.liveNodes(ctx, plan.Record)
	if err != nil {
		for _, m := range released {
			plan.Problems.Addf("%v", errMayHaveNode(m, err))
		}
	}
	return plan, nil
}

// mayRepairAPI reports whether a plan changes the way to the API, which may then answer only once the plan has run.
// checkRelease still guards each server.
func mayRepairAPI(plan *infra.Plan) bool {
	onTheWay := []string{"floating IP", "load balancer", "listener", "pool", "member", "rules of"}
	return slices.ContainsFunc(plan.Changes, func(c infra.Change) bool {
		return (c.Action == infra.Create || c.Action == infra.Update) && slices.Contains(onTheWay, c.Kind)
	})
}

func isReleasedServer(record *state.Record, m state.Machine) bool {
	return m.Stage == state.Released && infra.ServerID(record, m.Name) != ""
}

func errMayHaveNode(m state.Machine, cause error) error {
	return fmt.Errorf("server %s is not deleted, since it may have a Node with pods, and %w", m.Name, cause)
}

// liveNodes reads the Nodes at the address that a record has, over a connection of its own.
func (r *Run) liveNodes(ctx context.Context, record *state.Record) (*kube.Client, map[string]*corev1.Node, error) {
	if r.InfrastructureOnly {
		return nil, nil, errAPINotAsked
	}
	address := r.URL(record.Layout)
	if address == "" {
		return nil, nil, errors.New("the Kubernetes API has no address")
	}
	client, err := kube.Connect(address, r.secrets.PKI, r.Proxy)
	if err != nil {
		return nil, nil, err
	}
	if err := client.Ping(ctx); err != nil {
		return nil, nil, unreachableAt(address, err)
	}
	nodes, err := client.Nodes(ctx)
	return client, nodes, err
}

// nodeOf returns a machine's Node, or nil. A Node of that name whose provider ID is another server's is not the machine's.
func nodeOf(nodes map[string]*corev1.Node, record *state.Record, name string) *corev1.Node {
	node, serverID := nodes[name], infra.ServerID(record, name)
	if node == nil || serverID == "" || node.Spec.ProviderID == "" || kube.RunsOn(node, serverID) {
		return node
	}
	return nil
}

// hasVanished reports whether a machine had a server, which the cloud now says is gone.
func hasVanished(record *state.Record, m state.Machine) bool {
	return infra.ServerID(record, m.Name) == "" && m.Stage != state.Planned && m.Stage != state.Released
}

// needsReconciling reports whether the Nodes could change what is planned from a record. A cluster that is not
// initialised has let no server in, and may have no API yet.
func needsReconciling(record *state.Record) bool {
	return slices.ContainsFunc(record.Machines, func(m state.Machine) bool {
		inDoubt := !m.Stage.Reached(state.Serving) || m.Inputs.KubernetesVersion == "" || hasVanished(record, m)
		return isReleasedServer(record, m) || (record.Initialised && inDoubt)
	})
}

// reconcile makes the record say that a machine with a Node is in the cluster, so that it leaves only by a drain.
func (r *Run) reconcile(ctx context.Context, record *state.Record) error {
	if !needsReconciling(record) {
		return nil
	}
	client, nodes, err := r.liveNodes(ctx, record)
	if err != nil {
		return context.Cause(ctx) // a build may be what repairs the API; every removal asks again
	}

	for i := range record.Machines {
		m := &record.Machines[i]
		node := nodeOf(nodes, record, m.Name)
		switch {
		case node == nil:
		case hasVanished(record, *m):
			if err := r.checkVanished(ctx, client, node); err != nil {
				return err
			}
			noteNode(m, node)
		case infra.ServerID(record, m.Name) != "":
			record.Initialised = true
			noteNode(m, node)
			if m.Stage == state.Joined && isWorking(ctx, client, *m, node) {
				m.Stage = state.Serving // or a changed spec would replace it as one that has never been Ready
			}
		}
	}
	return nil
}

// isWorking reports whether a machine's Node is Ready, and on the control plane its API server too.
func isWorking(ctx context.Context, client *kube.Client, m state.Machine, node *corev1.Node) bool {
	return kube.Unfit(node) == nil && (!isControlPlane(m) || client.ServesAPI(ctx, m.Name) == nil)
}

// noteNode corrects a machine that has a Node.
func noteNode(m *state.Machine, node *corev1.Node) {
	if m.Stage == state.Released {
		m.Stage = state.Leaving
	} else if !m.Stage.Reached(state.Invited) {
		m.Stage = state.Invited
	}

	running, err := version.ParseSemantic(node.Status.NodeInfo.KubeletVersion)
	if m.Inputs.KubernetesVersion == "" && err == nil {
		m.Inputs.KubernetesVersion = fmt.Sprintf("%d.%d.%d", running.Major(), running.Minor(), running.Patch())
	}
}

// checkVanished refuses to believe that a Node's server is gone while its kubelet reports.
func (r *Run) checkVanished(ctx context.Context, client *kube.Client, node *corev1.Node) error {
	if r.silent[node.UID] {
		return nil
	}
	reports, err := client.KubeletReports(ctx, node)
	if err != nil {
		return err
	}
	if reports {
		return fmt.Errorf("the cloud says that the server of Node %s is gone, but its kubelet still reports, so the Node stays: "+
			"run this command again, and tell the cloud's operator if it stays so", node.Name)
	}
	r.silent[node.UID] = true
	return nil
}

// checkRelease lets a server be deleted only if it has no Node.
func (r *Run) checkRelease(ctx context.Context, m state.Machine) error {
	record := r.cluster.Record()
	if infra.ServerID(record, m.Name) == "" {
		return nil
	}

	var nodes map[string]*corev1.Node
	err := kube.Retry(ctx, func() (err error) {
		_, nodes, err = r.liveNodes(ctx, record)
		if err != nil && (r.InfrastructureOnly || !record.Initialised) {
			return kube.Permanent(err)
		}
		return err
	})
	if err != nil && record.Initialised {
		return errMayHaveNode(m, err)
	}
	if nodeOf(nodes, record, m.Name) != nil {
		return fmt.Errorf("server %s is not deleted, since it has a Node: run this command again, which drains it first", m.Name)
	}
	return nil
}
