package cluster

import (
	"context"
	"slices"
	"time"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/quorum"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// PlanCancelRestore says what CancelRestore would do. It writes nothing.
func (r *Run) PlanCancelRestore(ctx context.Context) (*infra.Plan, error) {
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}
	restore := r.cluster.Record().Restore
	if !restore.IsUnderWay() {
		return nil, fault.Errorf("cluster %s has no restore that has begun and not ended", r.cluster.Name).
			WithFix("if an earlier --cancel was cut short, %s", runUpdate)
	}

	request := r.cancelRequest(restore)
	request.Reconcile = func(_ context.Context, record *state.Record) error { return giveUpRestore(record) }
	plan, err := r.infra.PlanBuild(ctx, request)
	if err != nil {
		return nil, err
	}

	var starts []infra.Change
	for _, name := range serversToStart(plan.Record) {
		id := infra.ServerID(plan.Record, name)
		starts = append(starts, infra.Change{Action: actionStart, Kind: "server", Name: name, ID: id})
	}
	plan.Changes = slices.Concat(starts, plan.Changes)

	if founder := r.founder(); isOfRestore(restore, founder) && founder.Stage.Reached(state.Invited) {
		plan.Warnf("the restored API has been up, and what was written to it is lost with %s", founder.Name)
	}
	return plan, nil
}

// cancelRequest lets the restore's own server be deleted while no API answers. It has no Node in the former cluster.
func (r *Run) cancelRequest(restore state.Restore) infra.Request {
	return infra.Request{Secrets: r.secrets, CheckRelease: func(ctx context.Context, m state.Machine) error {
		if isOfRestore(restore, m) {
			return nil
		}
		return r.checkHasNoNode(ctx, m)
	}}
}

// isOfRestore reports whether a machine was made by a restore.
func isOfRestore(restore state.Restore, m state.Machine) bool {
	_, isFormer := restore.Former[m.Name]
	return m.IsControlPlane() && !isFormer
}

// giveUpRestore puts the former machines back in a record. It fails if too few of them are left for a quorum.
func giveUpRestore(record *state.Record) error {
	members, left := 0, 0
	for i := range record.Machines {
		m := &record.Machines[i]
		switch {
		case isOfRestore(record.Restore, *m):
			m.Stage = state.Released
		case m.IsControlPlane():
			m.Stage = record.Restore.Former[m.Name]
		}
		if !isEtcdMember(*m) {
			continue
		}
		members++
		if infra.ServerID(record, m.Name) != "" {
			left++
		}
	}
	record.Restore = state.Restore{}

	if left == 0 || members-left > quorum.LossesSurvived(members) {
		return fault.Errorf("of the former control plane's %d servers, %d are left, which is no quorum to go back to",
			members, left).WithFix("finish the restore, or name another backup with --backup")
	}
	return nil
}

func serversToStart(record *state.Record) (names []string) {
	for _, m := range record.Machines {
		if m.IsControlPlane() && m.Stage != state.Released && infra.ServerID(record, m.Name) != "" {
			names = append(names, m.Name)
		}
	}
	return names
}

// CancelRestore gives up a restore that has not ended, and goes back to the servers that it has stopped.
func (r *Run) CancelRestore(ctx context.Context, plan *infra.Plan) (*Health, error) {
	if err := plan.Problems.Err(); err != nil {
		return nil, err
	}

	// The new server is silent before the former ones start.
	restore := r.cluster.Record().Restore
	ofRestore := namesOf(r.machines(func(m state.Machine) bool { return isOfRestore(restore, m) }))
	if err := r.switchServers(ctx, actionStop, ofRestore, r.infra.StopServer); err != nil {
		return nil, err
	}
	if err := r.switchServers(ctx, actionStart, serversToStart(plan.Record), r.infra.StartServer); err != nil {
		return nil, err
	}

	if _, err := r.infra.Build(ctx, plan, r.cancelRequest(restore)); err != nil {
		return nil, err
	}
	return r.awaitFormerCluster(ctx)
}

func (r *Run) switchServers(
	ctx context.Context, verb string, names []string, power func(context.Context, string) error,
) error {
	for _, name := range names {
		if err := r.step(ctx, verb+" server "+name, func(ctx context.Context) error { return power(ctx, name) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) awaitFormerCluster(ctx context.Context) (*Health, error) {
	if err := r.connect(); err != nil {
		return nil, err
	}
	err := r.readOnlyStep(ctx, stepAwaitAPI, func(ctx context.Context) error {
		return kube.RetryFor(ctx, r.Wait, func() error { return r.kube.Ping(ctx) })
	})
	if err != nil {
		return nil, fault.Wrap(errUnreachable(r.kube.Config.Host, err)).
			WithNote("The restore is given up, and the former servers have been started")
	}

	// The restore may have replaced the cloud credential that this cluster has.
	secret, err := r.planSecret(ctx, r.cluster.Record())
	if err == nil && secret.issue {
		err = r.step(ctx, stepGiveCredential, func(ctx context.Context) error { return r.writeSecret(ctx, secret) })
	}
	if err != nil {
		return nil, err
	}

	r.statusesRead = time.Time{} // they may have been read while the servers were stopped
	return r.awaitHealth(ctx)
}
