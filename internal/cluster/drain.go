package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// uncordonTime is how long a run that has failed, or was interrupted, gets to uncordon its Nodes.
const uncordonTime = 20 * time.Second

// cordon closes the Nodes of all these machines to new pods, so that no evicted pod starts on one that leaves next.
// It then checks what would be lost with them, which the scheduler can no longer add to.
func (r *Run) cordon(ctx context.Context, machines []state.Machine) error {
	return r.step(ctx, "cordon "+strings.Join(namesOf(machines), ", "), func(ctx context.Context) error {
		if err := kube.Retry(ctx, func() error { return r.cordonNodes(ctx, machines) }); err != nil {
			return err
		}
		return r.checkLosses(ctx, machines)
	})
}

func (r *Run) cordonNodes(ctx context.Context, machines []state.Machine) error {
	nodes, err := r.kube.Nodes(ctx)
	if err != nil {
		return err
	}

	record := r.cluster.Record()
	for _, m := range machines {
		node := nodeOf(nodes, record, m.Name)
		if node == nil || node.Spec.Unschedulable {
			continue // a Node that somebody else has cordoned is not recorded, so that cleat never uncordons it
		}
		if err := r.changeMachine(ctx, m.Name, func(m *state.Machine) { m.Cordoned = true }); err != nil {
			return kube.Permanent(err)
		}
		if err := r.kube.Cordon(ctx, m.Name); err != nil {
			return err
		}
	}
	return nil
}

// uncordonExcept uncordons the Nodes that cleat has cordoned and not drained, except those of the named machines.
func (r *Run) uncordonExcept(ctx context.Context, except []string) error {
	cordoned := r.machines(func(m state.Machine) bool {
		return m.Cordoned && !m.Stage.Reached(state.Leaving) && !slices.Contains(except, m.Name)
	})
	for _, m := range cordoned {
		err := r.step(ctx, "uncordon "+m.Name, func(ctx context.Context) error {
			if err := kube.Retry(ctx, func() error { return r.kube.Uncordon(ctx, m.Name) }); err != nil {
				return err
			}
			return r.changeMachine(ctx, m.Name, func(m *state.Machine) { m.Cordoned = false })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// uncordonAfterFailure gives the cluster back the capacity of the Nodes that are not drained, even if ctx has ended.
func (r *Run) uncordonAfterFailure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), uncordonTime)
	defer cancel()
	return r.uncordonExcept(ctx, nil)
}

// drain evicts the pods of a machine's Node, which is cordoned, and records the machine as leaving.
func (r *Run) drain(ctx context.Context, m state.Machine) error {
	node, err := r.readNode(ctx, m.Name)
	if err != nil {
		return err
	}

	if node != nil {
		err := r.kube.Drain(ctx, m.Name, r.DrainTime, r.Allow)
		if kube.IsPermanent(err) {
			return err
		}
		if err != nil {
			return fault.Errorf("after %s %w. The server stays", r.DrainTime, err).WithFix(
				"make room for the pod, relax its budget or raise --drain-timeout, and run this command again")
		}
	}
	return r.advance(ctx, m.Name, state.Leaving)
}
