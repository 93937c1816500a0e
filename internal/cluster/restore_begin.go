package cluster

import (
	"cmp"
	"context"
	"slices"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// This file settles what a new restore is made from: the backup, the version of Kubernetes and the zone.

// chooseBackup returns the backup of that name, or without one the newest. A backup from just before a restore must be
// named, since it has the data that somebody wanted to give up.
func (r *Run) chooseBackup(ctx context.Context, name string) (StoredBackup, error) {
	all, err := r.listBackups(ctx)
	i := slices.IndexFunc(all, func(b StoredBackup) bool {
		return b.Name == name || (name == "" && b.Reason != backup.BeforeRestore)
	})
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
	case i < 0 && name == "":
		return StoredBackup{}, fault.Errorf("cluster %s has only backups from just before a restore", r.cluster.Name).
			WithSetting("--backup").WithFix("name one with --backup, such as %s", all[0].Name)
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
// backup.
func (r *Run) beginRestore(ctx context.Context, record *state.Record, chosen StoredBackup) error {
	restore, err := r.newRestore(ctx, record, chosen)
	if err != nil {
		return err
	}

	record.Restore, record.Restored, record.Initialised = restore, "", true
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
		return "", fault.Errorf("backup %s is of Kubernetes %s, but kubernetesVersion is %s, which skips a minor version",
			b.Name, ofBackup, ofSpec).WithSetting("kubernetesVersion").WithFix("set it to %s", ofBackup)
	default:
		return ofBackup, nil
	}
}
