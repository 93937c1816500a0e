package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// reopenTime is what a run that has failed, or was interrupted, gets to open the Nodes that it has cordoned.
const reopenTime = 20 * time.Second

// lossesOf returns what would end with these machines. What was on a server that is gone has ended already.
func lossesOf(ctx context.Context, client *kube.Client, nodes map[string]*corev1.Node, record *state.Record, names []string) ([]kube.Loss, error) {
	var leaving []*corev1.Node
	for _, name := range names {
		if node := nodeOf(nodes, record, name); node != nil && infra.ServerID(record, name) != "" {
			leaving = append(leaving, node)
		}
	}
	return client.Losses(ctx, leaving)
}

// planLosses adds to a plan what would end with these machines, and a problem for each loss that needs consent.
func (r *Run) planLosses(ctx context.Context, plan *infra.Plan, names []string) {
	if len(names) == 0 || !plan.Record.Initialised {
		return
	}
	var losses []kube.Loss
	client, nodes, err := r.liveNodes(ctx, plan.Record)
	if err == nil {
		losses, err = lossesOf(ctx, client, nodes, plan.Record, names)
	}
	if err != nil {
		plan.Warnf("the pods and data on the servers that are to leave are not listed, and none leaves before they can be: %v", err)
		return
	}

	for _, loss := range losses {
		plan.Changes = append(plan.Changes, infra.Change{Action: infra.Delete, Kind: string(loss.Kind), Name: loss.Name, Detail: loss.Detail + "; on " + loss.Node})
		if err := r.Allow.Check(loss); err != nil {
			plan.Problems.Addf("%v", err)
		}
	}
}

// checkLosses refuses to go on if something would end with these machines that the operator has not accepted.
func (r *Run) checkLosses(ctx context.Context, machines []state.Machine) error {
	var losses []kube.Loss
	err := kube.Retry(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		if err == nil {
			losses, err = lossesOf(ctx, r.kube, nodes, r.cluster.Record(), namesOf(machines))
		}
		return err
	})
	if err != nil {
		return err
	}

	var refused spec.Problems
	for _, loss := range losses {
		if err := r.Allow.Check(loss); err != nil {
			refused.Addf("%v", err)
		}
	}
	if len(refused) > 0 {
		return refused
	}
	return nil
}

// cordon closes the Nodes of all these machines, so that no evicted pod starts on one that leaves next. It then looks
// at what is on them, which can no longer grow.
func (r *Run) cordon(ctx context.Context, machines []state.Machine) error {
	err := kube.Retry(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		if err != nil {
			return err
		}
		record := r.cluster.Record()
		for _, m := range machines {
			if node := nodeOf(nodes, record, m.Name); node == nil || node.Spec.Unschedulable {
				continue // one that somebody else has closed is not cleat's to open
			}
			if err := r.change(ctx, m.Name, func(m *state.Machine) { m.Cordoned = true }); err != nil {
				return kube.Permanent(err)
			}
			if err := r.kube.Cordon(ctx, m.Name, true); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.checkLosses(ctx, machines)
}

// uncordon opens the Nodes that cleat has closed, except those of the named machines and those that are drained.
func (r *Run) uncordon(ctx context.Context, except []string) error {
	closed := r.machines(func(m state.Machine) bool {
		return m.Cordoned && !m.Stage.Reached(state.Leaving) && !slices.Contains(except, m.Name)
	})
	for _, m := range closed {
		err := r.step(ctx, "uncordon "+m.Name, func(ctx context.Context) error {
			if err := kube.Retry(ctx, func() error { return r.kube.Cordon(ctx, m.Name, false) }); err != nil {
				return err
			}
			return r.change(ctx, m.Name, func(m *state.Machine) { m.Cordoned = false })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// uncordonAfterFailure works even if ctx has ended.
func (r *Run) uncordonAfterFailure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reopenTime)
	defer cancel()
	return r.uncordon(ctx, nil)
}

// drain evicts the pods of a machine's Node, which is cordoned, and marks the machine as leaving.
func (r *Run) drain(ctx context.Context, m state.Machine) error {
	node, err := r.readNode(ctx, m.Name)
	if err != nil {
		return err
	}
	if node != nil {
		err = r.kube.Drain(ctx, m.Name, r.DrainTime, r.Allow)
	}
	if kube.IsPermanent(err) {
		return err
	}
	if err != nil {
		return fmt.Errorf("after %s %w. The server stays: make room for the pod, relax its budget or raise --drain-timeout, and run this command again", r.DrainTime, err)
	}
	return r.advance(ctx, m.Name, state.Leaving)
}

// readNode returns a machine's Node as it is now, or nil.
func (r *Run) readNode(ctx context.Context, name string) (node *corev1.Node, err error) {
	err = kube.Retry(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		node = nodeOf(nodes, r.cluster.Record(), name)
		return err
	})
	return node, err
}

func namesOf(machines []state.Machine) (names []string) {
	for _, m := range machines {
		names = append(names, m.Name)
	}
	return names
}
