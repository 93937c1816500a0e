package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
)

// The actions of a restore's plan.
const (
	actionRestore = "restore"
	actionStop    = "stop"
	actionStart   = "start"
	actionReboot  = "reboot"
)

// Restoring is what an operator asks of a restore.
type Restoring struct {
	// Backup is a backup's name. Without it, a restore that has begun goes on, and a new one takes the newest.
	Backup string
	// Force allows a restore although control plane servers run.
	Force bool
	// SkipBackup leaves out the backup of a cluster whose API still answers.
	SkipBackup bool
}

// restorePhase says how much of a restore an earlier run has done.
type restorePhase int

const (
	restoreIsNew restorePhase = iota
	// restoreHasBegun has given up the former servers.
	restoreHasBegun
	// backupIsDelivered has had an answer from the restored API, and no longer needs the backup.
	backupIsDelivered
	// firstServerIsReady lacks only the final update.
	firstServerIsReady
)

// RestorePlan is what Restore would do.
type RestorePlan struct {
	*infra.Plan
	// backup has only what its name tells from the phase backupIsDelivered on.
	backup      StoredBackup
	phase       restorePhase
	backupFirst bool
}

// Backup names the backup that is to be restored.
func (p *RestorePlan) Backup() string { return p.backup.Name }

// PlanRestore says what Restore would do. It writes nothing.
func (r *Run) PlanRestore(ctx context.Context, o Restoring) (plan *RestorePlan, err error) {
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}

	record := r.cluster.Record()
	isAskedFor := func(name string) bool { return name != "" && cmp.Or(o.Backup, name) == name }
	switch {
	case isAskedFor(record.Restore.Backup):
		plan, err = r.planRestOfRestore(ctx, record.Restore.Backup)
	case isAskedFor(record.Restored) && r.mayHaveQuorum(ctx):
		return r.planEndOfRestore(ctx, record.Restored)
	default:
		plan, err = r.planNewRestore(ctx, o)
	}
	if err != nil {
		return nil, err
	}

	// The add-ons are installed only after the former servers are stopped.
	_, err = addons.Check(r.addonOptions(plan.Record.Layout))
	plan.Problems.Add(err)
	r.describeRestore(plan)
	r.planLaterResources(ctx, plan)
	return plan, context.Cause(ctx)
}

func (r *Run) planNewRestore(ctx context.Context, o Restoring) (*RestorePlan, error) {
	chosen, err := r.chooseBackup(ctx, o.Backup)
	if err != nil {
		return nil, err
	}

	// The restore begins in the record as the cloud shows it, since the stored one may be an old copy.
	plan, request := &RestorePlan{backup: chosen, phase: restoreIsNew}, restoreRequest(r.secrets)
	request.Reconcile = func(ctx context.Context, record *state.Record) error {
		return r.beginRestore(ctx, record, chosen)
	}
	plan.Plan, err = r.infra.PlanBuild(ctx, request)
	if err != nil {
		return nil, err
	}
	return plan, r.guardFormerServers(ctx, plan, o)
}

// planRestOfRestore goes on where an earlier run has stopped.
func (r *Run) planRestOfRestore(ctx context.Context, name string) (*RestorePlan, error) {
	cloud, err := r.infra.PlanBuild(ctx, restoreRequest(r.secrets))
	if err != nil {
		return nil, err
	}

	plan := &RestorePlan{Plan: cloud, phase: restoreHasBegun}
	if founder, _ := machineset.APIMachine(cloud.Record.Machines); founder.Stage.Reached(state.Invited) {
		plan.phase = backupIsDelivered
		plan.backup.Backup, _ = backup.ParseName(name)
		return plan, nil
	}
	plan.backup, err = r.chooseBackup(ctx, name)
	return plan, err
}

// mayHaveQuorum is false only if Nova says that too much of the control plane is gone.
func (r *Run) mayHaveQuorum(ctx context.Context) bool {
	statuses, _ := r.serverStatuses(ctx) // without them, no server counts as gone
	return r.checkQuorumIsLeft(func(machine string) bool { return statuses[machine] == statusGone }) == nil
}

// planEndOfRestore keeps a command that is repeated from restoring a second time.
func (r *Run) planEndOfRestore(ctx context.Context, name string) (*RestorePlan, error) {
	update, err := r.Plan(ctx)
	if err != nil {
		return nil, err
	}

	plan := &RestorePlan{Plan: update, phase: firstServerIsReady}
	plan.backup.Backup, _ = backup.ParseName(name)
	plan.Warnf("backup %s is restored already, so only the update at the end is left: name another with --backup, "+
		"or to restore this one again, first delete the control plane's servers in Nova", name)
	r.planLaterResources(ctx, plan)
	return plan, nil
}

// restoreRequest consults no Node, since those of the old control plane say nothing about the restored one.
func restoreRequest(secrets *state.Secrets) infra.Request {
	return infra.Request{Secrets: secrets, Restoring: true}
}

// formerServers returns the control plane machines of a record that a restore has given up, and that have a server.
func formerServers(record *state.Record) []state.Machine {
	return slices.DeleteFunc(slices.Clone(record.Machines), func(m state.Machine) bool {
		return !m.IsControlPlane() || m.Stage != state.Leaving || infra.ServerID(record, m.Name) == ""
	})
}

// guardFormerServers lets a restore give up control plane servers only on request, since their etcd may be newer than
// any backup. If the API still answers, it has a backup taken first.
func (r *Run) guardFormerServers(ctx context.Context, plan *RestorePlan, o Restoring) error {
	former := formerServers(plan.Record)
	_, _, apiErr := r.liveNodes(ctx, plan.Record)
	apiAnswers := apiErr == nil
	hasGivenThemUp := r.cluster.Record().Restore.IsUnderWay() && !apiAnswers

	switch {
	case len(former) == 0 && apiAnswers:
		plan.Problems.Add(fault.Errorf("the cloud says that every control plane server is gone, but the API answers").
			WithFix("run this command again, and tell the cloud's operator if it stays so"))
	case len(former) > 0 && !o.Force && !hasGivenThemUp:
		servers, err := r.listServers(ctx, r.Cloud)
		if err != nil {
			return fmt.Errorf("read the servers: %w", err)
		}
		var present []string
		for _, m := range former {
			status := servers[infra.ServerID(plan.Record, m.Name)].Status
			present = append(present, m.Name+" is "+cmp.Or(status, "not shown by Nova"))
		}
		plan.Problems.Add(errControlPlaneExists(present, apiAnswers))
	}

	plan.backupFirst = apiAnswers && !o.SkipBackup && r.currentBackupStore(r.Cloud) != nil
	return nil
}

func errControlPlaneExists(present []string, apiAnswers bool) error {
	exists := fault.Errorf("the control plane still has servers, whose etcd may be newer than the backup (%s)",
		strings.Join(present, ", "))
	if apiAnswers {
		return exists.WithFix("its API answers; add --force if you want to go back to the backup all the same")
	}
	return exists.WithFix("if a majority of the control plane is left, start or repair it, and check that this machine " +
		"may reach the API; otherwise add --force")
}

func (r *Run) describeRestore(plan *RestorePlan) {
	var first []infra.Change
	if plan.backupFirst {
		first = append(first, backupChange("since the API still answers"))
	}
	for _, m := range formerServers(plan.Record) {
		first = append(first, infra.Change{
			Action: actionStop, Kind: "server", Name: m.Name, ID: infra.ServerID(plan.Record, m.Name),
			Detail: "and delete it, with its etcd, once the restored control plane is Ready",
		})
	}
	plan.Changes = slices.Concat(first, plan.Changes)

	b := plan.backup
	line := infra.Change{Action: actionRestore, Kind: "etcd", Name: b.Name, Detail: "the new server has it already"}
	if plan.phase < backupIsDelivered {
		line.Detail = fmt.Sprintf("taken %s ago, from %s, with Kubernetes %s",
			duration.HumanDuration(time.Since(b.Taken)), b.Location, plan.Record.Restore.KubernetesVersion)
	}
	plan.Changes = append(plan.Changes, line)
	if g := r.cluster.Spec.ControlPlane(); g.Count > 1 {
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Create, Kind: "servers", Name: "of group " + g.Name,
			Detail: fmt.Sprintf("%d more, once the API is back", g.Count-1),
		})
	}
	r.describeFinalUpdate(plan)
	plan.Warnf("every object in Kubernetes goes back to %s, and the kubelets end the pods that were started since",
		b.Taken.Format(time.RFC3339))
	plan.Warnf("the add-ons and the Nodes' labels and taints then follow the spec as it is now, as in an update")
}

// describeFinalUpdate names the groups of workers that the update at the end of a restore brings to their counts.
func (r *Run) describeFinalUpdate(plan *RestorePlan) {
	have, want := map[string]int{}, map[string]int{}
	for _, g := range r.cluster.Spec.Groups {
		if g.Role == spec.Worker {
			have[g.Name], want[g.Name] = 0, g.Count
		}
	}
	for _, m := range plan.Record.Machines {
		if !m.IsControlPlane() && !m.Stage.Reached(state.Leaving) {
			have[m.Group]++
		}
	}

	for _, group := range slices.Sorted(maps.Keys(have)) {
		if fields := diff.Of("servers", have[group], want[group]); len(fields) > 0 {
			plan.Changes = append(plan.Changes, infra.Change{
				Action: infra.Update, Kind: "group", Name: group, Detail: "as the spec says, once the API is back", Diff: fields,
			})
		}
	}
}
