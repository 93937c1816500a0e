package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/table"
)

// StoredBackup is a backup, with the place that has it.
type StoredBackup struct {
	backup.Backup
	Location string `json:"location"`
	// Problem says why it cannot be restored, if that is known without reading it.
	Problem string `json:"problem,omitempty"`

	store backup.Store
}

// backupStores returns each place that may have backups of the cluster, since backup.store may have been changed.
func (r *Run) backupStores(ctx context.Context) ([]backup.Store, error) {
	stores := []backup.Store{r.swiftStore(r.Cloud)}
	volumes, err := infra.BackupVolumes(ctx, r.Cloud, r.cluster)
	for _, volume := range volumes {
		stores = append(stores, backup.Volume{Cloud: r.Cloud, ID: volume.ID})
	}
	return stores, r.ignoreIfUnused(spec.VolumeStore, err)
}

// ignoreIfUnused drops the error of a service that is out of reach, unless the record says that it has the backups.
func (r *Run) ignoreIfUnused(kind spec.Store, err error) error {
	if isOutOfReach(err) && r.cluster.Record().Layout.Backups.Store != kind {
		return nil
	}
	return err
}

// listBackups returns what their names tell of the cluster's backups, newest first. If one place cannot be read, it
// returns those of the others with the error.
func (r *Run) listBackups(ctx context.Context) (all []StoredBackup, err error) {
	stores, err := r.backupStores(ctx)
	errs := []error{err}
	for _, store := range stores {
		backups, err := store.List(ctx)
		if _, isSwift := store.(backup.Swift); isSwift {
			err = r.ignoreIfUnused(spec.SwiftStore, err)
		}
		errs = append(errs, err)
		for _, b := range backups {
			all = append(all, StoredBackup{Backup: b, Location: store.String(), store: store})
		}
	}

	slices.SortStableFunc(all, func(a, b StoredBackup) int { return strings.Compare(b.Name, a.Name) })
	if err := errors.Join(errs...); err != nil {
		return all, fmt.Errorf("list the backups: %w", err)
	}
	return all, nil
}

// Backups returns the cluster's backups, newest first. It needs neither the cluster's keys nor its API. If one place
// cannot be read, it returns those of the others with the error.
func (r *Run) Backups(ctx context.Context) ([]StoredBackup, error) {
	listed, listErr := r.listBackups(ctx)
	errs := inventory.Each(indexesOf(listed), func(i int) (err error) {
		listed[i].Backup, err = listed[i].store.Describe(ctx, listed[i].Backup)
		return err
	})

	described := []StoredBackup{}
	for i, b := range listed {
		if errors.Is(errs[i], backup.ErrGone) {
			continue // it has expired since the listing
		}
		if errs[i] != nil {
			b.Problem = errs[i].Error()
		}
		described = append(described, b)
	}
	return described, listErr
}

func indexesOf[T any](list []T) (indexes []int) {
	for i := range list {
		indexes = append(indexes, i)
	}
	return indexes
}

// Backup has the cluster take a backup now, and returns its name. It takes no lock, since it changes nothing.
func (r *Run) Backup(ctx context.Context) (name string, err error) {
	if err := r.loadSecrets(ctx); err != nil {
		return "", err
	}
	record := r.cluster.Record()
	if !record.Initialised {
		return "", errNotBuilt(r.cluster)
	}
	if r.currentBackupStore(r.Cloud) == nil {
		return "", fault.Errorf("cluster %s has no place for backups", r.cluster.Name).WithSetting("backup.store").
			WithFix("see that backup.store is not none, and %s", runUpdate)
	}

	if err := r.awaitAPI(ctx); err != nil {
		return "", err
	}
	return r.takeBackup(ctx, backup.Manual)
}

// takeBackup asks the cluster's writer for a backup, and waits for its answer.
func (r *Run) takeBackup(ctx context.Context, reason backup.Reason) (name string, err error) {
	request := rand.Text()
	err = r.readOnlyStep(ctx, "take a backup", func(ctx context.Context) error {
		return kube.RetryFor(ctx, r.Wait, func() (err error) {
			name, err = r.askForBackup(ctx, request, reason)
			return err
		})
	})
	if errors.Is(err, errNoAnswer) {
		return "", fault.Errorf("after %s %w", r.Wait, err).
			WithFix(`"cleat validate cluster" says why its pod does not run`)
	}
	return name, err
}

var errNoAnswer = errors.New("the add-on " + addons.BackupName + " has not answered the request for a backup")

// askForBackup puts a request in the mailbox unless another is open, and returns the backup once it has been answered.
func (r *Run) askForBackup(ctx context.Context, request string, reason backup.Reason) (string, error) {
	var seen backup.Mailbox
	err := backup.ChangeMailbox(ctx, r.kube, func(m *backup.Mailbox) {
		seen = *m
		if m.Answered != request && !m.HasOpenRequest() {
			m.Request, m.Reason = request, reason
		}
	})

	switch {
	case err != nil:
		return "", err
	case seen.Answered != request:
		return "", errNoAnswer
	case seen.Backup == "":
		return "", kube.Permanent(fmt.Errorf("the backup has failed: %s", table.Printable(seen.Failure)))
	default:
		return seen.Backup, nil
	}
}

// takeBackupFirst is takeBackup before a step that is hard to undo.
func (r *Run) takeBackupFirst(ctx context.Context, reason backup.Reason) error {
	if _, err := r.takeBackup(ctx, reason); err != nil {
		return fault.Wrap(err).WithFix("or go on without a backup, with --skip-backup")
	}
	return nil
}

// backupChange is the line of a plan for takeBackupFirst.
func backupChange(detail string) infra.Change {
	return infra.Change{Action: infra.Create, Kind: "backup", Name: "of etcd", Detail: detail}
}
