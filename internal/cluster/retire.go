package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/sleep"
)

// connectionTime is what the connections through a drained worker get to end. It is the controller's own default.
const connectionTime = time.Minute

// sortLeavers tells the machines that serve nobody from those that must wait for their successors.
func (r *Run) sortLeavers(ctx context.Context, names []string) (dead, alive []state.Machine, err error) {
	record := r.cluster.Record()
	for _, name := range names {
		m := *record.Machine(name)
		serving, err := r.isServing(ctx, m)
		if err != nil {
			return nil, nil, err
		}
		if serving {
			alive = append(alive, m)
		} else {
			dead = append(dead, m)
		}
	}
	return dead, alive, nil
}

// isServing goes by a machine's Node and etcd member, since it may have come further than the record says.
func (r *Run) isServing(ctx context.Context, m state.Machine) (bool, error) {
	node, err := r.readNode(ctx, m.Name)
	if err != nil {
		return false, err
	}
	if hasVanished(r.cluster.Record(), m) {
		return false, r.checkDead(ctx, m, node)
	}
	hasWorked := m.Stage == state.Serving || m.First
	works := node != nil && kube.Unfit(node) == nil
	if m.Stage == state.Leaving || (!hasWorked && !works) {
		return false, nil
	}
	if !isControlPlane(m) {
		return true, nil
	}

	// etcd takes no new member while an old one is down, so such a one cannot wait for its successor.
	all, complaint := r.members(ctx, func(all kube.Members) error {
		member, found := memberOf(all, m)
		if !found {
			return errors.New("it is no member")
		}
		return member.Fault
	})
	if all == nil {
		return false, complaint
	}
	return complaint == nil, nil
}

// checkDead refuses to believe that a server is gone while its kubelet or its etcd member answers. node may be nil.
func (r *Run) checkDead(ctx context.Context, m state.Machine, node *corev1.Node) error {
	if node != nil {
		if err := r.checkVanished(ctx, r.kube, node); err != nil {
			return err
		}
	}
	if !isControlPlane(m) {
		return nil
	}
	_, err := r.members(ctx, func(all kube.Members) error {
		if member, found := memberOf(all, m); found && member.Fault == nil {
			return fmt.Errorf("the cloud says that server %s is gone, but its etcd member answers, so the member stays: tell the cloud's operator", m.Name)
		}
		return nil
	})
	return err
}

// retireDead first cordons the workers that leave later too, since they would get the pods of the dead.
func (r *Run) retireDead(ctx context.Context, dead, alive []state.Machine) error {
	if len(dead) == 0 {
		return nil
	}
	laterWorkers := slices.DeleteFunc(slices.Clone(alive), isControlPlane)
	if err := r.cordonStep(ctx, slices.Concat(dead, laterWorkers)); err != nil {
		return err
	}
	return r.retire(ctx, dead, false)
}

func (r *Run) retireAlive(ctx context.Context, alive []state.Machine) error {
	if len(alive) == 0 {
		return nil
	}
	if err := r.cordonStep(ctx, alive); err != nil {
		return err
	}
	return r.retire(ctx, alive, true)
}

func (r *Run) cordonStep(ctx context.Context, machines []state.Machine) error {
	return r.step(ctx, "cordon "+strings.Join(namesOf(machines), ", "), func(ctx context.Context) error { return r.cordon(ctx, machines) })
}

// retire drains cordoned machines one by one, takes them out of the cluster, and then deletes the servers of all that are out.
func (r *Run) retire(ctx context.Context, machines []state.Machine, serving bool) (err error) {
	var workers []state.Machine
	for _, m := range machines {
		err = r.empty(ctx, m, serving)
		if err == nil && isControlPlane(m) {
			err = r.release(ctx, m) // before the next, whose drain counts on the quorum
		} else if err == nil {
			workers = append(workers, m)
		}
		if err != nil {
			break
		}
	}
	if len(workers) > 0 && ctx.Err() == nil {
		err = errors.Join(err, r.releaseWorkers(ctx, workers))
	}
	if ctx.Err() == nil && len(r.machines(func(m state.Machine) bool { return m.Stage == state.Released })) > 0 {
		err = errors.Join(err, r.rebuild(ctx))
	}
	return err
}

// empty also drains a machine that the record calls drained, since its Node may have been opened again.
func (r *Run) empty(ctx context.Context, m state.Machine, serving bool) error {
	if m.Stage == state.Leaving && infra.ServerID(r.cluster.Record(), m.Name) == "" {
		return nil
	}
	return r.step(ctx, "drain "+m.Name, func(ctx context.Context) error {
		if err := r.checkDispensable(ctx, m, serving); err != nil {
			return err
		}
		return r.drain(ctx, m)
	})
}

// releaseWorkers first gives the Services' load balancers time to stop using drained workers.
func (r *Run) releaseWorkers(ctx context.Context, workers []state.Machine) error {
	err := r.step(ctx, "leave the Services' load balancers", func(ctx context.Context) error {
		var busy bool
		err := kube.Retry(ctx, func() error {
			nodes, err := r.kube.Nodes(ctx)
			if err != nil {
				return err
			}
			record := r.cluster.Record()
			names := slices.DeleteFunc(namesOf(workers), func(name string) bool { return nodeOf(nodes, record, name) == nil })
			busy, err = r.kube.LeaveLoadBalancers(ctx, nodes, names)
			return err
		})
		if err != nil || !busy {
			return err
		}
		return sleep.For(ctx, min(r.DrainTime, connectionTime))
	})
	for _, m := range workers {
		if err == nil {
			err = r.release(ctx, m)
		}
	}
	return err
}

// release follows the drain, which needs the server's API server, since that ends with its etcd member.
func (r *Run) release(ctx context.Context, m state.Machine) error {
	if isControlPlane(m) {
		if err := r.rebuild(ctx); err != nil { // it leaves the load balancer, or hands over the floating IP
			return err
		}
	}
	return r.step(ctx, "remove "+m.Name+" from the cluster", func(ctx context.Context) error {
		err := kube.Retry(ctx, func() error { return r.kube.Withdraw(ctx, r.secrets.Token(m.Name)) })
		if err == nil && isControlPlane(m) {
			err = r.removeMembers(ctx, func(all kube.Members) (kube.Member, bool) { return memberOf(all, m) })
		}
		if err == nil {
			err = r.deleteNode(ctx, m.Name)
		}
		if err != nil {
			return err
		}
		return r.advance(ctx, m.Name, state.Released)
	})
}

func (r *Run) deleteNode(ctx context.Context, name string) error {
	node, err := r.readNode(ctx, name)
	if err != nil || node == nil {
		return err
	}
	return kube.Retry(ctx, func() error { return r.kube.DeleteNode(ctx, node) })
}

// checkDispensable refuses to start on a control plane server without which etcd or the API would fail.
func (r *Run) checkDispensable(ctx context.Context, m state.Machine, serving bool) error {
	if !isControlPlane(m) {
		return nil
	}
	_, err := r.members(ctx, func(all kube.Members) error {
		if member, found := memberOf(all, m); found {
			return all.CheckRemoval(member)
		}
		return nil
	})
	if err != nil || !serving {
		return err
	}
	heirs := r.machines(func(other state.Machine) bool { return other.Replaces == m.Name })
	if len(heirs) == 0 {
		heirs = r.machines(func(other state.Machine) bool {
			return isControlPlane(other) && other.Name != m.Name && other.Stage == state.Serving
		})
	}
	return r.infra.AwaitMembers(ctx, heirs)
}
