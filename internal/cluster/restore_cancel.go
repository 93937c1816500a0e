package cluster

import (
	"context"
	"time"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// PlanCancelRestore says what CancelRestore would do. It writes nothing.
func (r *Run) PlanCancelRestore(ctx context.Context) (*infra.Plan, error) {
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}
	record := r.cluster.Record()
	if !record.Restore.IsUnderWay() {
		return nil, fault.Errorf("cluster %s has no restore that has begun and not ended", r.cluster.Name).
			WithFix("if an earlier --cancel was cut short, %s", runUpdate)
	}
	statuses, err := r.serverStatuses(ctx)
	if err != nil {
		return nil, err
	}

	plan := &infra.Plan{Changes: []infra.Change{}, Warnings: []string{}, Problems: spec.Problems{}, Record: record}
	canGoBack := false
	for _, m := range r.machines(state.Machine.IsControlPlane) {
		_, isFormer := record.Restore.Former[m.Name]
		line := infra.Change{Action: actionStart, Kind: "server", Name: m.Name, ID: r.serverID(m.Name)}
		if line.ID == "" || statuses[m.Name] == statusGone {
			continue
		}
		if !isFormer {
			line.Action, line.Detail = infra.Delete, "with what was restored on it"
		}
		canGoBack = canGoBack || isFormer
		plan.Changes = append(plan.Changes, line)
	}

	if !canGoBack {
		plan.Problems.Add(fault.Errorf("no server of the former control plane is left to go back to").
			WithFix("finish the restore, or name another backup with --backup"))
	}
	return plan, nil
}

// CancelRestore gives up a restore that has not ended, and goes back to the servers that it has stopped.
func (r *Run) CancelRestore(ctx context.Context, plan *infra.Plan) (*Health, error) {
	for _, action := range []string{infra.Delete, actionStart} { // the new server is silent before the former ones start
		if err := r.switchServers(ctx, plan, action); err != nil {
			return nil, err
		}
	}

	err := r.cluster.Change(ctx, func(record *state.Record) {
		for i := range record.Machines {
			m := &record.Machines[i]
			if stage, isFormer := record.Restore.Former[m.Name]; isFormer {
				m.Stage = stage
			} else if m.IsControlPlane() {
				m.Stage = state.Released
			}
		}
		record.Restore = state.Restore{}
	})
	if err != nil {
		return nil, err
	}

	// The server that is given up has no Node in the former cluster, whose API may take minutes to say so.
	if _, err := r.infra.Converge(ctx, restoreRequest(r.secrets)); err != nil {
		return nil, err
	}
	return r.awaitFormerCluster(ctx)
}

// switchServers stops the servers that a plan deletes, or starts those that it starts.
func (r *Run) switchServers(ctx context.Context, plan *infra.Plan, action string) error {
	verb, power := actionStop, r.infra.StopServer
	if action == actionStart {
		verb, power = actionStart, r.infra.StartServer
	}

	for _, line := range plan.Changes {
		if line.Action != action {
			continue
		}
		err := r.step(ctx, verb+" server "+line.Name, func(ctx context.Context) error { return power(ctx, line.Name) })
		if err != nil {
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

	r.statusesRead = time.Time{} // they were read while the servers were stopped
	return r.awaitHealth(ctx)
}
