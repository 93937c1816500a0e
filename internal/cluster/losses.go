package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// nodesWithServers returns the Nodes of the named machines. It leaves out those whose servers are gone, since nothing
// more can be lost with them.
func nodesWithServers(nodes map[string]*corev1.Node, record *state.Record, names []string) (found []*corev1.Node) {
	for _, name := range names {
		node := nodeOf(nodes, record, name)
		if node != nil && infra.ServerID(record, name) != "" {
			found = append(found, node)
		}
	}
	return found
}

// planLosses adds to a plan the pods and data that would be lost with the named machines, and a problem for each loss
// that the operator has not allowed.
func (r *Run) planLosses(ctx context.Context, plan *infra.Plan, names []string) {
	if len(names) == 0 || !plan.Record.Initialised {
		return
	}

	var losses []kube.Loss
	client, nodes, err := r.liveNodes(ctx, plan.Record)
	if err == nil {
		losses, err = client.Losses(ctx, nodesWithServers(nodes, plan.Record, names))
	}
	if err != nil {
		plan.Warnf("the pods and data on the servers that are to leave are not listed, "+
			"and none leaves before they can be: %v", err)
		return
	}

	for _, loss := range losses {
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Delete, Kind: string(loss.Kind), Name: loss.Name, Detail: loss.Detail + "; on " + loss.Node,
		})
		plan.Problems.Add(r.Allow.Check(loss))
	}
}

// checkLosses refuses to go on if something would be lost with these machines that the operator has not allowed.
func (r *Run) checkLosses(ctx context.Context, machines []state.Machine) error {
	var losses []kube.Loss
	err := kube.Retry(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		if err != nil {
			return err
		}
		losses, err = r.kube.Losses(ctx, nodesWithServers(nodes, r.cluster.Record(), namesOf(machines)))
		return err
	})
	if err != nil {
		return err
	}

	var refused spec.Problems
	for _, loss := range losses {
		refused.Add(r.Allow.Check(loss))
	}
	return refused.Err()
}
