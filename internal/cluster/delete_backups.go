package cluster

import (
	"context"
	"errors"
	"fmt"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/infra"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// The ends of the names of the two files that open the backups of a deleted cluster.
const (
	backupKeySuffix  = ".backup-key"
	encryptionSuffix = ".encryption.yaml"
)

// PlanBackupsAtDeletion adds to the plan of a deletion what becomes of the backups. They stay unless discard is set.
func (r *Run) PlanBackupsAtDeletion(ctx context.Context, plan *infra.Plan, discard bool) {
	backups, err := r.backupsAtDeletion(ctx, discard)
	switch {
	case err != nil && discard:
		plan.Problems.Add(fault.Wrap(err).WithFix("or leave out --delete-backups"))
	case err != nil:
		plan.Warnf("any backups stay, though they cannot all be listed: %v", err)
	}

	action, note := infra.Keep, "; it stays without --delete-backups"
	if discard {
		action, note = infra.Delete, ""
	}
	for _, b := range backups {
		change := infra.Change{Action: action, Kind: "backup", Name: b.Name, Detail: "in " + b.Location + note}
		plan.Changes = append(plan.Changes, change)
	}

	mayHaveBackups := len(backups) > 0 || err != nil
	if discard || !mayHaveBackups {
		return
	}
	if _, err := r.cluster.Secrets(ctx); err != nil {
		plan.Warnf("nothing can open the backups that stay: %v", err)
		return
	}
	r.planKeptKeys(plan)
}

func (r *Run) planKeptKeys(plan *infra.Plan) {
	detail := "to open the backups; not encrypted"
	if r.cluster.EncryptsKept() {
		detail = "to open the backups; encrypted with the state's passphrase"
	}
	for _, suffix := range []string{backupKeySuffix, encryptionSuffix} {
		plan.Changes = append(plan.Changes, infra.Change{
			Action: infra.Keep, Kind: "key", Name: r.cluster.KeptLocation() + suffix, Detail: detail,
		})
	}

	if c := r.cluster.Spec; c != nil && c.APIServer.ExtraArgs[bootstrap.EncryptionFlag] != "" {
		plan.Warnf(`the Secrets in the backups need your own %s, which is not kept: save it first, `+
			`for example with "cleat get cluster -o yaml"`, bootstrap.EncryptionFlag)
	}
}

// backupsAtDeletion is listBackups, but does not take a refusal from Swift for an empty container if the last key would
// go. The cluster may have written there before backup.store was changed, or with a credential that has more rights.
func (r *Run) backupsAtDeletion(ctx context.Context, discard bool) ([]StoredBackup, error) {
	backups, err := r.listBackups(ctx)
	if err != nil || len(backups) > 0 || discard || !r.cluster.Record().Initialised {
		return backups, err
	}
	if _, err := r.swiftStore(r.Cloud).List(ctx); !errors.Is(err, openstack.ErrNoService) {
		return nil, err
	}
	return nil, nil
}

// settleBackups runs once the cluster's servers are gone, and before its keys are. It deletes the backups, or saves
// the keys that open them. A container or a volume without a backup goes in either case.
func (r *Run) settleBackups(ctx context.Context, discard bool) error {
	backups, err := r.backupsAtDeletion(ctx, discard)
	mayHaveBackups := len(backups) > 0 || err != nil
	if !discard && mayHaveBackups {
		return r.keepBackupKeys(ctx)
	}
	if err != nil {
		return err
	}

	stores, err := r.backupStores(ctx)
	if err != nil {
		return err
	}
	for _, store := range stores {
		if err := r.deleteBackupStore(ctx, store, discard); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) keepBackupKeys(ctx context.Context) error {
	secrets, err := r.cluster.Secrets(ctx)
	if err != nil {
		return nil // the plan has warned that the keys are lost
	}
	key, err := backup.NewKey(secrets.BackupKey()).PEM()
	if err != nil {
		return err
	}
	return r.cluster.Keep(ctx, map[string][]byte{
		backupKeySuffix:  key,
		encryptionSuffix: []byte(bootstrap.EncryptionConfig(secrets.EncryptionKey(), true)),
	})
}

// deleteBackupStore deletes a container or a volume. Without discard, that must hold no backup.
func (r *Run) deleteBackupStore(ctx context.Context, store backup.Store, discard bool) error {
	switch store := store.(type) {
	case backup.Volume:
		return r.step(ctx, "delete "+store.String(), func(ctx context.Context) error {
			return r.infra.DeleteBackupVolume(ctx, store.ID)
		})
	case backup.Swift:
		if _, err := store.List(ctx); isOutOfReach(err) {
			return nil
		}
		err := store.Remove(ctx, discard)
		if err == nil {
			return nil
		}
		if !discard {
			return r.keepBackupKeys(ctx) // the listing was behind, so there may be a backup after all
		}
		return fmt.Errorf("delete %s: %w", store, err)
	}
	return nil
}
