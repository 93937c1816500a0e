package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/infra"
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

// RestorePlan is what Restore would do.
type RestorePlan struct {
	*infra.Plan
	backup      StoredBackup
	backupFirst bool
}

// Backup names the backup that is to be restored.
func (p *RestorePlan) Backup() string { return p.backup.Name }

// PlanRestore says what Restore would do. It writes nothing.
func (r *Run) PlanRestore(ctx context.Context, o Restoring) (*RestorePlan, error) {
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}
	chosen, err := r.chooseBackup(ctx, cmp.Or(o.Backup, r.cluster.Record().Restore.Backup))
	if err != nil {
		return nil, err
	}

	// The restore begins in the record as the cloud shows it, since the stored one may be an old copy.
	plan, request := &RestorePlan{backup: chosen}, restoreRequest(r.secrets)
	request.Reconcile = func(ctx context.Context, record *state.Record) error { return r.beginRestore(ctx, record, chosen) }
	plan.Plan, err = r.infra.PlanBuild(ctx, request)
	if err != nil {
		return nil, err
	}

	if err := r.planFormerServers(ctx, plan, o); err != nil {
		return nil, err
	}
	r.describeRestore(plan)
	r.planLaterResources(ctx, plan)
	return plan, context.Cause(ctx)
}

// restoreRequest consults no Node, since those of the old control plane say nothing about the restored one.
func restoreRequest(secrets *state.Secrets) infra.Request {
	return infra.Request{Secrets: secrets, Restoring: true}
}

// chooseBackup returns the backup of that name, or without one the newest.
func (r *Run) chooseBackup(ctx context.Context, name string) (StoredBackup, error) {
	all, err := r.listBackups(ctx)
	i := slices.IndexFunc(all, func(b StoredBackup) bool { return name == "" || b.Name == name })
	newestIsUnsure := err != nil && name == ""

	switch {
	case newestIsUnsure && len(all) > 0:
		return StoredBackup{}, fault.Wrap(err).WithFix("or name a backup with --backup, such as %s", all[0].Name)
	case i < 0 && err != nil:
		return StoredBackup{}, err
	case len(all) == 0:
		return StoredBackup{}, fault.Errorf("cluster %s has no backup, neither in %s nor on a volume named %s",
			r.cluster.Name, r.swiftStore(r.Cloud), backup.VolumeName(r.cluster.Mark())).
			WithFix("if you have a copy of the container, put it back; without one, etcd's data cannot be restored")
	case i < 0:
		return StoredBackup{}, fault.Errorf("cluster %s has no backup named %q", r.cluster.Name, name).
			WithSetting("--backup").WithFix(`"cleat get backups" lists them; the newest is %s`, all[0].Name)
	}

	chosen := all[i]
	chosen.Backup, err = chosen.store.Describe(ctx, chosen.Backup)
	if err != nil {
		return chosen, fault.Wrap(err).WithFix("or name another with --backup")
	}
	return chosen, nil
}

// beginRestore changes a record to say that the control plane is given up, and that a new one is to be founded from a
// backup, unless it says that already.
func (r *Run) beginRestore(ctx context.Context, record *state.Record, chosen StoredBackup) error {
	if record.Restore.Backup == chosen.Name {
		return nil
	}
	restore, err := r.newRestore(ctx, record, chosen)
	if err != nil {
		return err
	}

	record.Restore, record.Initialised = restore, true
	for i := range record.Machines {
		if m := &record.Machines[i]; m.IsControlPlane() && m.Stage != state.Released {
			m.Stage = state.Leaving
		}
	}
	return nil
}

func (r *Run) newRestore(ctx context.Context, record *state.Record, chosen StoredBackup) (state.Restore, error) {
	restore := state.Restore{Backup: chosen.Name, Former: record.Restore.Former}
	if !record.Restore.IsUnderWay() {
		restore.Former = map[string]state.Stage{}
		for _, m := range record.Machines {
			if m.IsControlPlane() {
				restore.Former[m.Name] = m.Stage
			}
		}
	}

	var err error
	restore.KubernetesVersion, err = versionToRestore(record.Machines, chosen.Backup, r.cluster.Spec.KubernetesVersion)
	if err != nil {
		return restore, err
	}

	onVolume, isOnVolume := chosen.store.(backup.Volume)
	if !isOnVolume {
		return restore, nil
	}
	restore.VolumeID = onVolume.ID
	volume, err := r.Cloud.Volume(ctx, onVolume.ID)
	inZone := func(m state.Machine) bool { return m.IsControlPlane() && m.Zone == volume.Zone }
	if slices.ContainsFunc(record.Machines, inZone) && !r.cluster.Spec.Storage.IgnoreVolumeZone {
		restore.Zone = volume.Zone
	}
	return restore, err
}

// versionToRestore returns the version of Kubernetes for the new control plane. That is the backup's, so a restore
// also undoes an upgrade that has gone wrong. But no worker may run a later minor version than the control plane.
func versionToRestore(machines []state.Machine, b backup.Backup, ofSpec string) (string, error) {
	ofBackup, ofWorkers := b.KubernetesVersion, ""
	for _, m := range machines {
		version := m.Inputs.KubernetesVersion
		switch {
		case !m.Stage.Reached(state.Joined):
		case m.IsControlPlane() && b.KubernetesVersion == "" && spec.Minor(version) > spec.Minor(ofBackup):
			ofBackup = version
		case !m.IsControlPlane() && spec.Minor(version) > spec.Minor(ofWorkers):
			ofWorkers = version
		}
	}
	ofBackup = cmp.Or(ofBackup, ofSpec)

	switch minor := spec.Minor(ofBackup); {
	case minor > spec.Minor(ofSpec):
		return "", fault.Errorf("backup %s is of Kubernetes %s, but kubernetesVersion is %s", b.Name, ofBackup, ofSpec).
			WithSetting("kubernetesVersion").WithFix("set it to %s, or name an earlier backup with --backup", ofBackup)
	case spec.Minor(ofWorkers) > minor+1:
		return "", fault.Errorf("backup %s is of Kubernetes %s, and workers run %s, more than one minor version later",
			b.Name, ofBackup, ofWorkers).WithFix("name a later backup with --backup")
	case spec.Minor(ofWorkers) > minor:
		return ofWorkers, nil
	case spec.Minor(ofSpec) > minor+1:
		return "", fault.Errorf("backup %s is of Kubernetes %s, but kubernetesVersion is %s, and no minor version may be skipped",
			b.Name, ofBackup, ofSpec).WithSetting("kubernetesVersion").WithFix("set it to %s", ofBackup)
	default:
		return ofBackup, nil
	}
}

// formerServers returns the control plane machines of a record that a restore has given up, and that have a server.
func formerServers(record *state.Record) []state.Machine {
	return slices.DeleteFunc(slices.Clone(record.Machines), func(m state.Machine) bool {
		return !m.IsControlPlane() || m.Stage != state.Leaving || infra.ServerID(record, m.Name) == ""
	})
}

// planFormerServers stops the control plane servers that are left. Their etcd may be newer than any backup, so one that
// runs is given up only on request.
func (r *Run) planFormerServers(ctx context.Context, plan *RestorePlan, o Restoring) error {
	former := formerServers(plan.Record)
	if len(former) == 0 {
		return nil
	}
	servers, err := r.listServers(ctx, r.Cloud)
	if err != nil {
		return fmt.Errorf("read the servers: %w", err)
	}

	var changes []infra.Change
	var present []string
	for _, m := range former {
		line := infra.Change{Action: actionStop, Kind: "server", Name: m.Name, ID: infra.ServerID(plan.Record, m.Name)}
		line.Detail = "and delete it, with its etcd, once the restored control plane is Ready"
		changes = append(changes, line)
		present = append(present, m.Name+" is "+cmp.Or(servers[line.ID].Status, "not shown by Nova"))
	}

	isFirstRun := !r.cluster.Record().Restore.IsUnderWay()
	_, _, apiErr := r.liveNodes(ctx, plan.Record)
	plan.backupFirst = isFirstRun && apiErr == nil && !o.SkipBackup && r.currentBackupStore(r.Cloud) != nil
	if plan.backupFirst {
		changes = slices.Insert(changes, 0, backupChange("since the API still answers"))
	}
	plan.Changes = slices.Concat(changes, plan.Changes)

	if isFirstRun && !o.Force {
		plan.Problems.Add(errControlPlaneExists(present, apiErr))
	}
	return nil
}

func errControlPlaneExists(present []string, apiErr error) error {
	exists := fault.Errorf("the control plane still has servers, whose etcd may be newer than the backup: %v", present)
	if apiErr == nil {
		return exists.WithFix("its API answers; add --force if you want to go back to the backup all the same")
	}
	return exists.WithFix("start or repair them if you can, and check that this machine may reach the API; " +
		"otherwise add --force")
}

func (r *Run) describeRestore(plan *RestorePlan) {
	b := plan.backup
	plan.Changes = append(plan.Changes, infra.Change{
		Action: actionRestore, Kind: "etcd", Name: b.Name,
		Detail: fmt.Sprintf("taken %s ago, from %s, with Kubernetes %s",
			time.Since(b.Taken).Round(time.Minute), b.Location, plan.Record.Restore.KubernetesVersion),
	})
	if g := r.cluster.Spec.ControlPlane(); g.Count > 1 {
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Create, Kind: "servers", Name: "of group " + g.Name,
			Detail: fmt.Sprintf("%d more, once the API is back", g.Count-1),
		})
	}
	r.describeFinalUpdate(plan)
	plan.Warnf("every object in Kubernetes goes back to %s, and the kubelets end the pods that were started since",
		b.Taken.Format(time.RFC3339))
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
