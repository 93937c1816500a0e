package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// planBackups notes in the plan's record where the backups go, and adds the volume if they need one.
func (r *Run) planBackups(ctx context.Context, plan *infra.Plan) {
	layout := &plan.Record.Layout
	store, err := r.chooseBackupStore(ctx, *layout)
	if err != nil {
		plan.Problems.Add(err)
		return
	}
	if store != layout.Backups.Store {
		layout.Backups.Store, layout.Backups.Since = store, time.Now().UTC().Truncate(time.Second)
	}

	const consequence = "so etcd is not backed up, and the cluster would not survive the loss of its control plane"
	switch store {
	case spec.NoStore:
		plan.Warnf("backup.store is none, %s", consequence)
	case "":
		plan.Warnf("this login has neither Swift nor Cinder, %s", consequence)
	case spec.VolumeStore:
		r.planBackupVolume(ctx, plan)
	}
}

// warnOfExpiry warns of the backups that were kept so far, and that a shorter retention will delete.
func (r *Run) warnOfExpiry(ctx context.Context, plan *infra.Plan) {
	store := r.currentBackupStore(r.Cloud)
	if store == nil {
		return
	}
	all, err := store.List(ctx)
	if err != nil {
		plan.Warnf("the backups were not checked against backup.retentionDays: %v", err)
		return
	}

	days, lastPrune := r.cluster.Spec.Backup.RetentionDays, backup.NewestTime(all, time.Now())
	if expired := backup.Expired(all, lastPrune, days); len(expired) > 0 {
		plan.Warnf("with backup.retentionDays at %d, the next backup deletes %d older ones, back to %s",
			days, len(expired), expired[0])
	}
}

// chooseBackupStore returns "" if the spec leaves the choice to cleat, and the cloud has nothing to choose.
func (r *Run) chooseBackupStore(ctx context.Context, layout state.Layout) (spec.Store, error) {
	wanted, current := r.cluster.Spec.Backup.Store, layout.Backups.Store
	hasStore := current == spec.SwiftStore || current == spec.VolumeStore
	switch {
	case wanted == spec.AutoStore && hasStore:
		return current, nil
	case wanted == spec.NoStore, wanted == current:
		return wanted, nil
	case wanted == spec.VolumeStore && !layout.Cinder:
		return "", fault.Errorf("backup.store is volume, but the cloud has no Cinder").WithSetting("backup.store").
			WithFix("use auto")
	case wanted == spec.VolumeStore:
		return wanted, nil
	}

	_, err := r.swiftStore(r.Cloud).List(ctx)
	switch {
	case err == nil:
		return spec.SwiftStore, nil
	case wanted == spec.SwiftStore || !isOutOfReach(err):
		return "", fault.Errorf("Swift cannot take the backups: %w", err).WithSetting("backup.store").
			WithFix("or set backup.store to volume")
	case layout.Cinder:
		return spec.VolumeStore, nil
	default:
		return "", nil
	}
}

// isOutOfReach reports whether an error means that the cloud lacks a service, or keeps this login from it.
func isOutOfReach(err error) bool {
	return errors.Is(err, openstack.ErrNoService) ||
		openstack.Is(err, openstack.Denied) || openstack.Is(err, openstack.Unauthorized)
}

func (r *Run) swiftStore(cloud *openstack.Client) backup.Swift {
	return backup.Swift{Cloud: cloud, Container: backup.ContainerName(r.cluster.Mark())}
}

func (r *Run) planBackupVolume(ctx context.Context, plan *infra.Plan) {
	backups, wantedGB := &plan.Record.Layout.Backups, r.cluster.Spec.Backup.VolumeSizeGB
	volume, found, err := r.infra.BackupVolume(ctx)
	switch {
	case err != nil:
		plan.Warnf("the volume with the backups was not checked: %v", err)
	case !found:
		backups.VolumeID = ""
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Create, Kind: "volume", Name: backup.VolumeName(r.cluster.Mark()),
			Detail: fmt.Sprintf("%d GB, for the backups", wantedGB),
		})
	case volume.ID != backups.VolumeID:
		backups.VolumeID = ""
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Recover, Kind: "volume", Name: volume.Name, ID: volume.ID, Detail: "for the backups",
		})
	case volume.GiB < int64(wantedGB):
		plan.Warnf(`the volume with the backups has %d GB: grow it with "openstack volume set --size %d %s", `+
			"and then delete the pod of %s", volume.GiB, wantedGB, volume.ID, addons.BackupName)
	}
}

// ensureBackupVolume makes the volume that the plan has found missing.
func (r *Run) ensureBackupVolume(ctx context.Context) error {
	backups := r.cluster.Record().Layout.Backups
	if backups.Store != spec.VolumeStore || backups.VolumeID != "" {
		return nil
	}
	return r.step(ctx, "create volume "+backup.VolumeName(r.cluster.Mark()), r.infra.EnsureBackupVolume)
}

// backupAddon returns the settings of the cluster's writer of backups, or nil if it has nowhere to write.
func (r *Run) backupAddon(backups state.Backups) *addons.Backup {
	settings := r.cluster.Spec.Backup
	addon := &addons.Backup{
		Recipient:     r.backupKey().Recipient(),
		Interval:      settings.Every(),
		RetentionDays: settings.RetentionDays,
	}

	switch {
	case backups.Store == spec.SwiftStore:
		addon.Container = backup.ContainerName(r.cluster.Mark())
	case backups.Store == spec.VolumeStore && backups.VolumeID != "":
		addon.VolumeID, addon.VolumeZone, addon.VolumeSizeGB = backups.VolumeID, backups.Zone, backups.VolumeSizeGB
	default:
		return nil
	}
	return addon
}

func (r *Run) backupKey() backup.Key { return backup.NewKey(r.secrets.BackupKey()) }

// currentBackupStore returns the store that the cluster writes to, or nil.
func (r *Run) currentBackupStore(cloud *openstack.Client) backup.Store {
	switch backups := r.cluster.Record().Layout.Backups; {
	case backups.Store == spec.SwiftStore:
		return r.swiftStore(cloud)
	case backups.Store == spec.VolumeStore && backups.VolumeID != "":
		return backup.Volume{Cloud: cloud, ID: backups.VolumeID}
	default:
		return nil
	}
}
