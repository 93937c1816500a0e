package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
)

// recoveryTime is how long an etcd member may be unhealthy before cleat acts on it.
const recoveryTime = 30 * time.Second

func memberOf(all kube.Members, m state.Machine) (kube.Member, bool) {
	i := slices.IndexFunc(all, func(member kube.Member) bool {
		if !m.Address.IsValid() || !member.Address.IsValid() {
			return member.Name == m.Name
		}
		// A member of that name at another address is another server's. One that has not started has no name.
		return member.Address == m.Address && (member.Name == m.Name || member.Name == "")
	})
	if i < 0 {
		return kube.Member{}, false
	}
	return all[i], true
}

// members reads etcd's membership, and gives it time to pass a check.
func (r *Run) members(ctx context.Context, check func(kube.Members) error) (all kube.Members, complaint error) {
	var readErr error
	complaint = kube.RetryFor(ctx, min(r.Wait, recoveryTime), func() error {
		if all, readErr = r.kube.EtcdMembers(ctx); readErr != nil {
			return readErr
		}
		return check(all)
	})
	if readErr != nil || ctx.Err() != nil {
		return nil, complaint
	}
	return all, complaint
}

// removeMembers removes the members that match, one at a time, each only if quorum holds.
func (r *Run) removeMembers(ctx context.Context, match func(kube.Members) (kube.Member, bool)) error {
	errAgain := errors.New("etcd's membership keeps changing")
	return kube.Retry(ctx, func() error {
		all, err := r.members(ctx, func(all kube.Members) error {
			if leaver, found := match(all); found {
				return all.CheckRemoval(leaver)
			}
			return nil
		})
		if all != nil && err != nil {
			return kube.Permanent(err)
		}
		leaver, found := match(all)
		if err != nil || !found {
			return err
		}
		if err := r.cluster.Hold(ctx); err != nil {
			return kube.Permanent(err)
		}
		if err := r.kube.RemoveEtcdMember(ctx, all, leaver); err != nil {
			return err
		}
		return errAgain
	})
}

// prepareControlPlane clears the way for a new control plane server. No other is joining at this time.
func (r *Run) prepareControlPlane(ctx context.Context, newcomer state.Machine) error {
	if err := kube.Retry(ctx, func() error { return r.kube.Withdraw(ctx, r.secrets.Token(newcomer.Name)) }); err != nil {
		return err
	}
	var known []string
	err := kube.Retry(ctx, func() error {
		nodes, err := r.kube.Nodes(ctx)
		for name, node := range nodes {
			if _, marked := node.Labels[kube.ControlPlaneLabel]; marked {
				known = append(known, name)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, m := range r.machines(func(m state.Machine) bool { return m.Stage.Reached(state.Joined) }) {
		known = append(known, m.Name)
	}
	// A failed join leaves a member that is no control plane Node's, and that blocks every later one.
	subnet := r.cluster.Record().Layout.Subnet
	err = r.removeMembers(ctx, func(all kube.Members) (kube.Member, bool) {
		i := slices.IndexFunc(all, func(m kube.Member) bool {
			isStray := subnet.Contains(m.Address) && !slices.Contains(known, m.Name)
			isNewcomers := m.Name == newcomer.Name && m.Address == newcomer.Address
			return isStray && (m.Fault != nil || m.Learner || isNewcomers)
		})
		if i < 0 {
			return kube.Member{}, false
		}
		return all[i], true
	})
	if err != nil {
		return err
	}
	if _, err := r.members(ctx, kube.Members.CheckAddition); err != nil {
		return err
	}
	want := kube.ControlPlane{
		Version: newcomer.Inputs.KubernetesVersion, EtcdTag: bootstrap.EtcdImageTag(newcomer.Inputs.EtcdVersion),
		Names: r.cluster.Spec.API.ExtraNames, Registry: r.cluster.Spec.Bootstrap.ImageRegistry,
	}
	if address := r.cluster.Record().Layout.PublicAddress; address.IsValid() {
		want.Names = append([]string{address.String()}, want.Names...)
	}
	return kube.Retry(ctx, func() error { return r.kube.PrepareControlPlane(ctx, want) })
}
