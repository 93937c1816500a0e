package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
		useless := m.Stage == state.Leaving || !m.Stage.Reached(state.Joined) && !m.First
		if m.Stage == state.Joined && !m.First { // it may have come to work since the last run
			if err := patiently(ctx, func() error {
				nodes, err := r.kube.Nodes(ctx)
				useless = nodes[name] == nil || kube.Unfit(nodes[name]) != nil
				return err
			}); err != nil {
				return nil, nil, err
			}
		}
		if !useless && isControlPlane(m) { // etcd takes no new member while an old one is down
			all, complaint := r.members(ctx, func(all kube.Members) error {
				member, found := memberOf(all, m)
				if !found {
					return errors.New("it is no member")
				}
				return member.Fault
			})
			if all == nil {
				return nil, nil, complaint
			}
			useless = complaint != nil
		}
		if useless {
			dead = append(dead, m)
		} else {
			alive = append(alive, m)
		}
	}
	return dead, alive, nil
}

// uncordon opens the Nodes that an interrupted run closed, and that are now to stay.
func (r *Run) uncordon(ctx context.Context, leaving []string) error {
	for _, m := range r.machines(func(m state.Machine) bool { return m.Cordoned && !slices.Contains(leaving, m.Name) }) {
		if err := r.step(ctx, "uncordon "+m.Name, func(ctx context.Context) error { return r.reopen(ctx, m.Name) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) reopen(ctx context.Context, name string) error {
	if err := patiently(ctx, func() error { return r.kube.Cordon(ctx, name, false) }); err != nil {
		return err
	}
	return r.change(ctx, name, func(m *state.Machine) { m.Cordoned = false })
}

// retire drains machines one by one, takes them out of the cluster, and then deletes the servers of all that are out.
func (r *Run) retire(ctx context.Context, machines []state.Machine, serving bool) (err error) {
	var workers []state.Machine
	for _, m := range machines {
		if err = r.empty(ctx, m, serving); err == nil && isControlPlane(m) {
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

func (r *Run) empty(ctx context.Context, m state.Machine, serving bool) error {
	if m.Stage == state.Leaving {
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
	var names []string
	for _, m := range workers {
		names = append(names, m.Name)
	}
	err := r.step(ctx, "leave the Services' load balancers", func(ctx context.Context) error {
		var busy bool
		if err := patiently(ctx, func() (err error) { busy, err = r.kube.LeaveBalancers(ctx, names); return err }); err != nil || !busy {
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
		err := patiently(ctx, func() error { return r.kube.Withdraw(ctx, r.secrets.Token(m.Name)) })
		if err == nil && isControlPlane(m) {
			err = r.removeMembers(ctx, func(all kube.Members) (kube.Member, bool) { return memberOf(all, m) })
		}
		if err == nil {
			err = patiently(ctx, func() error { return r.kube.DeleteNode(ctx, m.Name) })
		}
		if err != nil {
			return err
		}
		return r.advance(ctx, m.Name, state.Released)
	})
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

// drain opens the Node again if a pod cannot leave, unless somebody else had closed it.
func (r *Run) drain(ctx context.Context, m state.Machine) error {
	err := patiently(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		if node := nodes[m.Name]; err != nil || node == nil || node.Spec.Unschedulable {
			return err
		}
		if err := r.change(ctx, m.Name, func(m *state.Machine) { m.Cordoned = true }); err != nil {
			return kube.Refuse(err)
		}
		return r.kube.Cordon(ctx, m.Name, true)
	})
	if err != nil {
		return err
	}
	if err = r.kube.Drain(ctx, m.Name, r.DrainTime); err == nil {
		return r.advance(ctx, m.Name, state.Leaving)
	}
	err = fmt.Errorf("after %s %w. The server stays: make room for the pod, relax its budget or raise --drain-timeout, and run this command again", r.DrainTime, err)
	if ctx.Err() == nil && r.cluster.Record().Machine(m.Name).Cordoned {
		err = errors.Join(err, r.reopen(ctx, m.Name))
	}
	return err
}
