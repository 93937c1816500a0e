package cluster

import (
	"context"
	"errors"
	"time"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/quorum"
	"cleat/internal/cluster/state"
)

// etcdRecoveryTime is how long an etcd member may be unhealthy before cleat acts on it.
const etcdRecoveryTime = 30 * time.Second

// awaitEtcd reads etcd's membership until it passes a check or the time is up. It returns the last membership together
// with the check's error. If the last read failed or ctx has ended, the membership is nil.
func (r *Run) awaitEtcd(ctx context.Context, check func(quorum.Members) error) (quorum.Members, error) {
	var members quorum.Members
	err := kube.RetryFor(ctx, min(r.Wait, etcdRecoveryTime), func() (err error) {
		members, err = r.kube.EtcdMembers(ctx)
		if err != nil {
			return err
		}
		return check(members)
	})
	if ctx.Err() != nil {
		return nil, err
	}
	return members, err
}

// memberFinder picks a member of etcd, if there is one of the kind that it looks for.
type memberFinder func(quorum.Members) (quorum.Member, bool)

func memberOf(m state.Machine) memberFinder {
	return func(members quorum.Members) (quorum.Member, bool) { return members.OfServer(m.Name, m.Address) }
}

// awaitRemovable is awaitEtcd for a membership that keeps its quorum without the member that find picks, if any.
func (r *Run) awaitRemovable(ctx context.Context, find memberFinder) (quorum.Members, error) {
	return r.awaitEtcd(ctx, func(members quorum.Members) error {
		member, found := find(members)
		if !found {
			return nil
		}
		return members.CheckRemoval(member)
	})
}

// handOverEtcdLeadership fails if etcd cannot spare a machine's member, and otherwise sees that another is the leader.
func (r *Run) handOverEtcdLeadership(ctx context.Context, m state.Machine) error {
	_, err := r.awaitEtcd(ctx, func(members quorum.Members) error {
		leaving, found := memberOf(m)(members)
		if !found {
			return nil
		}
		removal, err := members.PlanRemoval(leaving)
		if err != nil {
			return err
		}
		return r.kube.HandOverEtcdLeadership(ctx, removal)
	})
	return err
}

// errMembershipChanges asks for another read after a removal. The user sees it only if the removals never end.
var errMembershipChanges = errors.New("etcd's membership keeps changing")

// removeEtcdMembers removes members until find picks no more, each only if a fresh read shows that quorum holds.
func (r *Run) removeEtcdMembers(ctx context.Context, find memberFinder) error {
	return kube.Retry(ctx, func() error {
		members, err := r.awaitRemovable(ctx, find)
		wouldLoseQuorum := err != nil && members != nil
		if wouldLoseQuorum {
			return kube.Permanent(err)
		}
		if err != nil {
			return err
		}

		leaving, found := find(members)
		if !found {
			return nil
		}
		if err := r.cluster.Hold(ctx); err != nil {
			return kube.Permanent(err)
		}
		if err := r.kube.RemoveEtcdMember(ctx, members, leaving); err != nil {
			return err
		}
		return errMembershipChanges
	})
}

// prepareControlPlaneJoin makes etcd and kubeadm's stored configuration ready for a new control plane server. No other
// may be joining at this time, since its member would be taken for the remains of a failed join.
func (r *Run) prepareControlPlaneJoin(ctx context.Context, m state.Machine) error {
	// Without its token the server cannot start another attempt while its last one is being cleared.
	if err := r.deleteToken(ctx, m.Name); err != nil {
		return err
	}

	joined, err := r.joinedServers(ctx)
	if err != nil {
		return err
	}
	join := quorum.Join{Name: m.Name, Address: m.Address, Subnet: r.cluster.Record().Layout.Subnet, Joined: joined}
	err = r.removeEtcdMembers(ctx, func(members quorum.Members) (quorum.Member, bool) {
		return members.LeftByFailedJoin(join)
	})
	if err != nil {
		return err
	}
	if _, err := r.awaitEtcd(ctx, quorum.Members.CheckAddition); err != nil {
		return err
	}

	settings := r.controlPlaneSettings(m)
	return kube.Retry(ctx, func() error { return r.kube.PrepareControlPlane(ctx, settings) })
}

// joinedServers names the control plane Nodes, and the machines that have joined according to the record.
func (r *Run) joinedServers(ctx context.Context) ([]string, error) {
	nodes, err := r.readNodes(ctx)
	if err != nil {
		return nil, err
	}

	names := namesOf(r.machines(func(m state.Machine) bool { return m.Stage.Reached(state.Joined) }))
	for name, node := range nodes {
		if kube.IsControlPlane(node) {
			names = append(names, name)
		}
	}
	return names, nil
}

func (r *Run) controlPlaneSettings(m state.Machine) kube.ControlPlane {
	names := r.cluster.Spec.API.ExtraNames
	if address := r.cluster.Record().Layout.PublicAddress; address.IsValid() {
		names = append([]string{address.String()}, names...)
	}
	return kube.ControlPlane{
		Version:    m.Inputs.KubernetesVersion,
		EtcdTag:    bootstrap.EtcdImageTag(m.Inputs.EtcdVersion),
		Names:      names,
		Registry:   r.cluster.Spec.Bootstrap.ImageRegistry,
		Components: bootstrap.ComponentsOf(r.cluster.Spec, infra.ProtectionOf(m)),
	}
}
