package cluster

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/spec"
	"cleat/internal/expiry"
	"cleat/internal/fault"
	"cleat/internal/table"
)

// This file checks for what does no harm today, and would on another day.

const runRollingUpdate = `run "cleat rolling-update cluster"`

// checkBackups fails a cluster whose newest backup is stale. It goes by the store itself.
func (r *Run) checkBackups(ctx context.Context, h *Health) {
	backups := r.cluster.Record().Layout.Backups
	if backups.Store == "" && r.cluster.Spec.Backup.Store != spec.NoStore {
		h.warnf("etcd is not backed up: %s, which sets that up if the cloud has Swift or Cinder", runUpdate)
	}
	if backups.Store == "" || backups.Store == spec.NoStore {
		return
	}

	newest, err := r.newestBackup(ctx)
	if err != nil {
		h.warnf("the backups were not checked: %v", err)
		return
	}
	mailbox, _ := backup.ReadMailbox(ctx, r.kube) // it only explains
	var cause string
	if mailbox.Failure != "" {
		cause = "; the last try has failed: " + table.Printable(mailbox.Failure)
	}

	limit := backup.StaleAfter(r.cluster.Spec.Backup.Every())
	fix := fmt.Sprintf(`read "kubectl -n %s logs deployment/%s", and run "cleat backup cluster"`,
		addons.Namespace, addons.BackupName)
	switch {
	case newest.IsZero() && (time.Since(backups.Since) > limit || cause != ""):
		h.Problems.Add(fault.Errorf("there is no backup of etcd%s", cause).WithFix("%s", fix))
	case !newest.IsZero() && time.Since(newest) > limit:
		h.Problems.Add(fault.Errorf("the newest backup of etcd is stale: it is from %s, and one is due every %s%s",
			newest.Format(time.RFC3339), r.cluster.Spec.Backup.Interval, cause).WithFix("%s", fix))
	case cause != "":
		h.warnf("the newest backup of etcd is not stale yet%s", cause)
	}
}

// newestBackup returns when the newest backup in the cluster's store was taken, or the zero time.
func (r *Run) newestBackup(ctx context.Context) (time.Time, error) {
	if time.Since(r.backupsRead) < statusMaxAge {
		return r.newestBackupTaken, nil
	}

	cloud, err := r.loginToOwnProject(ctx)
	if err != nil {
		return time.Time{}, err
	}
	var backups []backup.Backup
	if store := r.currentBackupStore(cloud); store != nil {
		backups, err = store.List(ctx)
	}
	if err != nil {
		return time.Time{}, err
	}
	r.newestBackupTaken, r.backupsRead = backup.NewestTime(backups, time.Now()), time.Now()
	return r.newestBackupTaken, nil
}

// checkNodeAge warns of a kubelet that is older than the spec, and of certificates that are near their end.
func (r *Run) checkNodeAge(h *Health, node *corev1.Node) {
	wanted := r.cluster.Spec.KubernetesVersion
	running, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion)
	if err == nil && running.LessThan(version.MustParseGeneric(wanted)) {
		h.warnf("Node %s runs kubelet %s, and the spec has %s: %s, or use a newer image if this one brings its kubelet",
			node.Name, running, wanted, runRollingUpdate)
	}

	expires, known := expiry.Of(node)
	switch left := time.Until(expires); {
	case !known || left > expiry.WarnAhead:
	case left <= 0:
		h.Problems.Addf("the certificate of the API server on %s expired on %s: %s",
			node.Name, expires.Format(time.DateOnly), expiry.Fix)
	default:
		h.warnf("the certificate of the API server on %s expires on %s: %s",
			node.Name, expires.Format(time.DateOnly), expiry.Fix)
	}
}

// checkKeys warns of Secrets that lie in etcd as plain text, and of an authority that is near its end.
func (r *Run) checkKeys(h *Health) {
	if record := r.cluster.Record(); mustEncryptSecrets(record) {
		h.warnf("some Secrets are not encrypted at rest yet: %s", runUpdate)
	} else if !record.SecretsEncrypted {
		h.warnf("Secrets are not encrypted at rest yet: %s until it has no changes", runRollingUpdate)
	}

	expires, err := r.secrets.PKI.CA.Expiry()
	if err == nil && time.Until(expires) < expiry.WarnAhead {
		h.warnf("the cluster's certificate authority expires on %s, and cleat cannot renew it: move to a new cluster",
			expires.Format(time.DateOnly))
	}
}
