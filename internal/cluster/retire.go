package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/quorum"
	"cleat/internal/cluster/rollout"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/sleep"
)

// A server is retired in this order: its Node is cordoned and drained, it leaves the load balancers, a control plane
// server stops its API server and leaves etcd, the Node is deleted, and only then the server.

// connectionDrainTime is how long the connections through a drained worker get to end. It is the controller's default.
const connectionDrainTime = time.Minute

// planRetirement sorts the named machines by whether anything depends on them.
func (r *Run) planRetirement(ctx context.Context, names []string) (rollout.Retirement, error) {
	var retirement rollout.Retirement
	record := r.cluster.Record()
	for _, name := range names {
		m := *record.Machine(name)
		inService, err := r.isInService(ctx, m)
		switch {
		case err != nil:
			return rollout.Retirement{}, err
		case inService:
			retirement.InService = append(retirement.InService, m)
		default:
			retirement.OutOfService = append(retirement.OutOfService, m)
		}
	}
	return retirement, nil
}

// isInService goes by a machine's Node and etcd member, since it may have come further than the record says.
func (r *Run) isInService(ctx context.Context, m state.Machine) (bool, error) {
	node, err := r.readNode(ctx, m.Name)
	if err != nil {
		return false, err
	}

	if hasVanished(r.cluster.Record(), m) {
		if node != nil {
			if err := r.checkKubeletIsSilent(ctx, r.kube, node); err != nil {
				return false, err
			}
		}
		return false, r.checkEtcdMemberIsSilent(ctx, m)
	}

	nodeIsReady := node != nil && kube.CheckUsable(node) == nil
	if !rollout.MayBeInService(m, nodeIsReady) {
		return false, nil
	}
	if !m.IsControlPlane() {
		return true, nil
	}

	// etcd takes no new member while an old one is down, so a server whose member is down must leave first.
	return r.hasHealthyEtcdMember(ctx, m)
}

func (r *Run) hasHealthyEtcdMember(ctx context.Context, m state.Machine) (bool, error) {
	members, err := r.awaitEtcd(ctx, func(members quorum.Members) error {
		member, found := members.OfServer(m.Name, m.Address)
		if !found {
			return errors.New("it is no member")
		}
		return member.Err
	})
	if members == nil {
		return false, err
	}
	return err == nil, nil
}

// checkEtcdMemberIsSilent refuses to believe that a server is gone while its etcd member answers.
func (r *Run) checkEtcdMemberIsSilent(ctx context.Context, m state.Machine) error {
	if !m.IsControlPlane() {
		return nil
	}
	_, err := r.awaitEtcd(ctx, func(members quorum.Members) error {
		member, found := members.OfServer(m.Name, m.Address)
		if found && member.Healthy() {
			return fault.Errorf(
				"the cloud says that server %s is gone, but its etcd member answers, so the member stays", m.Name,
			).WithFix("tell the cloud's operator")
		}
		return nil
	})
	return err
}

// retireOutOfService retires the machines on which nothing depends.
func (r *Run) retireOutOfService(ctx context.Context, retirement rollout.Retirement) error {
	if len(retirement.OutOfService) == 0 {
		return nil
	}
	if err := r.cordon(ctx, retirement.CordonFirst()); err != nil {
		return err
	}
	return r.retire(ctx, retirement.OutOfService, r.checkEtcdCanSpare)
}

// retireInService retires the machines that had to wait until the new ones were Ready.
func (r *Run) retireInService(ctx context.Context, retirement rollout.Retirement) error {
	if len(retirement.InService) == 0 {
		return nil
	}
	if err := r.cordon(ctx, retirement.InService); err != nil {
		return err
	}
	return r.retire(ctx, retirement.InService, r.checkEtcdAndAPICanSpare)
}

// controlPlaneGuard fails if the cluster cannot do without a control plane machine. It runs before the drain.
type controlPlaneGuard func(context.Context, state.Machine) error

func (r *Run) checkEtcdCanSpare(ctx context.Context, m state.Machine) error {
	_, err := r.awaitRemovable(ctx, memberOf(m))
	return err
}

func (r *Run) checkEtcdAndAPICanSpare(ctx context.Context, m state.Machine) error {
	if err := r.checkEtcdCanSpare(ctx, m); err != nil {
		return err
	}
	return r.infra.AwaitMembers(ctx, rollout.TakeOverAPI(r.cluster.Record().Machines, m.Name))
}

// retire takes cordoned machines out of the cluster, and deletes their servers. After a failure it drains no more
// machines, but finishes with those that are drained, since they have no way back.
func (r *Run) retire(ctx context.Context, machines []state.Machine, guard controlPlaneGuard) error {
	drainedWorkers, drainErr := r.drainInTurn(ctx, machines, guard)

	var removeErr, deleteErr error
	if len(drainedWorkers) > 0 && ctx.Err() == nil {
		removeErr = r.removeWorkers(ctx, drainedWorkers)
	}

	released := r.machines(func(m state.Machine) bool { return m.Stage == state.Released })
	if len(released) > 0 && ctx.Err() == nil {
		deleteErr = r.convergeCloud(ctx)
	}
	return errors.Join(drainErr, removeErr, deleteErr)
}

// drainInTurn drains machines one by one, and returns the workers that are drained, even with an error. A control
// plane machine is also removed at once, since the guard of the next one must see etcd without it.
func (r *Run) drainInTurn(
	ctx context.Context, machines []state.Machine, guard controlPlaneGuard,
) (workers []state.Machine, err error) {
	for _, m := range machines {
		if err := r.drainStep(ctx, m, guard); err != nil {
			return workers, err
		}
		if !m.IsControlPlane() {
			workers = append(workers, m)
			continue
		}

		// This takes the server out of the API's load balancer, or moves the floating IP to its replacement.
		if err := r.convergeCloud(ctx); err != nil {
			return workers, err
		}
		if err := r.stopAPIServer(ctx, m); err != nil {
			return workers, err
		}
		if err := r.removeFromCluster(ctx, m); err != nil {
			return workers, err
		}
	}
	return workers, nil
}

// stopAPIServer lets the clients of a leaving server move to another without losing a request. If the API server does
// not stop, the removal goes on all the same, and those clients have to try again.
func (r *Run) stopAPIServer(ctx context.Context, m state.Machine) error {
	node, err := r.readNode(ctx, m.Name)
	if err != nil || node == nil || kube.NotReady(node) != nil {
		return err
	}
	var canStop bool
	err = kube.Retry(ctx, func() (err error) {
		canStop, err = r.kube.CanStopAPIServer(ctx, m.Address)
		return err
	})
	if err != nil || !canStop {
		return err
	}

	err = r.step(ctx, "stop the API server of "+m.Name, func(ctx context.Context) error {
		// The way to an etcd member leads through its kubelet, which may depend on its own API server.
		if err := r.handOverEtcdLeadership(ctx, m); err != nil {
			return err
		}
		return r.kube.StopAPIServer(ctx, node, m.Address, r.cluster.Spec.CleatImage)
	})
	if errors.Is(err, kube.ErrNotStopped) {
		return nil
	}
	return err
}

// drainStep also drains a machine that the record calls drained, since its Node may have been uncordoned since.
func (r *Run) drainStep(ctx context.Context, m state.Machine, guard controlPlaneGuard) error {
	serverIsGone := m.Stage == state.Leaving && r.serverID(m.Name) == ""
	if serverIsGone {
		return nil
	}

	return r.step(ctx, "drain "+m.Name, func(ctx context.Context) error {
		if m.IsControlPlane() {
			if err := guard(ctx, m); err != nil {
				return err
			}
		}
		return r.drain(ctx, m)
	})
}

// removeWorkers takes drained workers out of the Services' load balancers, and then out of the cluster.
func (r *Run) removeWorkers(ctx context.Context, workers []state.Machine) error {
	err := r.step(ctx, "leave the Services' load balancers", func(ctx context.Context) error {
		return r.leaveLoadBalancers(ctx, workers)
	})
	if err != nil {
		return err
	}

	for _, m := range workers {
		if err := r.removeFromCluster(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// leaveLoadBalancers stops new connections through these workers, and gives the open ones time to end.
func (r *Run) leaveLoadBalancers(ctx context.Context, workers []state.Machine) error {
	var mayHaveConnections bool
	err := kube.Retry(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		if err != nil {
			return err
		}

		record := r.cluster.Record()
		names := slices.DeleteFunc(namesOf(workers), func(name string) bool { return nodeOf(nodes, record, name) == nil })
		mayHaveConnections, err = r.kube.LeaveLoadBalancers(ctx, nodes, names)
		return err
	})
	if err != nil || !mayHaveConnections {
		return err
	}
	return sleep.For(ctx, min(r.DrainTime, connectionDrainTime))
}

// removeFromCluster deletes a machine's token, etcd member and Node, and records that its server may be deleted. The
// machine must be drained first, since its API server stops working with its etcd member.
func (r *Run) removeFromCluster(ctx context.Context, m state.Machine) error {
	return r.step(ctx, "remove "+m.Name+" from the cluster", func(ctx context.Context) error {
		if err := r.deleteToken(ctx, m.Name); err != nil {
			return err
		}
		if m.IsControlPlane() {
			if err := r.removeEtcdMembers(ctx, memberOf(m)); err != nil {
				return err
			}
		}
		if err := r.deleteNode(ctx, m.Name); err != nil {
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
