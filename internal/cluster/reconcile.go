package cluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// The record may have been restored from a backup, and the cloud may say that a running server is gone. Either could
// get a server deleted with its pods on it. So infra has the live Nodes consulted before it makes a plan (reconcile),
// and again before it deletes a server (checkHasNoNode).

// awaitsDeletion reports whether a machine is out of the cluster, and its server still exists.
func awaitsDeletion(record *state.Record, m state.Machine) bool {
	return m.Stage == state.Released && infra.ServerID(record, m.Name) != ""
}

// hasVanished reports whether a machine had a server, which the cloud now says is gone.
func hasVanished(record *state.Record, m state.Machine) bool {
	shouldHaveServer := m.Stage != state.Planned && m.Stage != state.Released
	return shouldHaveServer && infra.ServerID(record, m.Name) == ""
}

// needsReconciling reports whether the Nodes could change what is planned from a record.
func needsReconciling(record *state.Record) bool {
	return slices.ContainsFunc(record.Machines, func(m state.Machine) bool {
		if awaitsDeletion(record, m) {
			return true
		}
		// A cluster that is not initialised has let no server in, and may have no API yet.
		inDoubt := !m.Stage.Reached(state.Serving) || m.Inputs.KubernetesVersion == "" || hasVanished(record, m)
		return record.Initialised && inDoubt
	})
}

// reconcile makes the record say that a machine with a Node is in the cluster, so that it leaves only by a drain.
func (r *Run) reconcile(ctx context.Context, record *state.Record) error {
	if !needsReconciling(record) {
		return nil
	}
	client, nodes, err := r.liveNodes(ctx, record)
	if err != nil {
		// The plan may be what repairs the API, so only an interruption stops it. Every removal asks again.
		return context.Cause(ctx)
	}

	for i := range record.Machines {
		m := &record.Machines[i]
		node := nodeOf(nodes, record, m.Name)
		if node == nil {
			continue
		}
		if err := r.reconcileMachine(ctx, client, record, m, node); err != nil {
			return err
		}
	}
	return nil
}

// reconcileMachine corrects a machine that has a Node.
func (r *Run) reconcileMachine(
	ctx context.Context, client *kube.Client, record *state.Record, m *state.Machine, node *corev1.Node,
) error {
	if hasVanished(record, *m) {
		if err := r.checkKubeletIsSilent(ctx, client, node); err != nil {
			return err
		}
		recordNode(m, node)
		return nil
	}
	if infra.ServerID(record, m.Name) == "" {
		return nil
	}

	record.Initialised = true
	recordNode(m, node)

	// A machine that is not recorded as Serving counts as never Ready, and is replaced as soon as its spec changes.
	if m.Stage == state.Joined {
		if err := checkNodeWorks(ctx, client, *m, node); err == nil {
			m.Stage = state.Serving
		}
	}
	return nil
}

// recordNode moves a machine to a stage that it cannot leave without a drain, and fills in a version that is unknown.
func recordNode(m *state.Machine, node *corev1.Node) {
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

// checkKubeletIsSilent refuses to believe that a Node's server is gone while its kubelet reports.
func (r *Run) checkKubeletIsSilent(ctx context.Context, client *kube.Client, node *corev1.Node) error {
	if r.silentKubelets[node.UID] {
		return nil
	}

	isAlive, err := client.KubeletIsAlive(ctx, node)
	if err != nil {
		return err
	}
	if isAlive {
		return fault.Errorf(
			"the cloud says that the server of Node %s is gone, but its kubelet still reports, so the Node stays", node.Name,
		).WithFix("run this command again, and tell the cloud's operator if it stays so")
	}

	r.silentKubelets[node.UID] = true
	return nil
}

// checkHasNoNode lets a server be deleted only if it has no Node. While the API does not answer, that is taken for
// granted only in a cluster that was never initialised.
func (r *Run) checkHasNoNode(ctx context.Context, m state.Machine) error {
	record := r.cluster.Record()
	if infra.ServerID(record, m.Name) == "" {
		return nil
	}

	worthRetrying := record.Initialised && !r.InfrastructureOnly
	var nodes map[string]*corev1.Node
	err := kube.Retry(ctx, func() (err error) {
		_, nodes, err = r.liveNodes(ctx, record)
		if err != nil && !worthRetrying {
			return kube.Permanent(err)
		}
		return err
	})

	mayHaveNode := err != nil && record.Initialised
	if mayHaveNode {
		return errMayHaveNode(m, err)
	}
	if nodeOf(nodes, record, m.Name) != nil {
		return fault.Errorf("server %s is not deleted, since it has a Node", m.Name).
			WithFix("run this command again, which drains it first")
	}
	return nil
}

func errMayHaveNode(m state.Machine, cause error) error {
	return fmt.Errorf("server %s is not deleted, since it may have a Node with pods, and %w", m.Name, cause)
}
