package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/backup/database"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
)

// A restore stops what is left of the control plane, and boots one new server behind the API's address. That server
// waits for etcd's data before it starts its API server, so no kubelet ever sees an empty cluster. The backup is
// decrypted on this machine, since no server has its key. The former servers are deleted once the new one is Ready.

// Restore runs a plan. It returns when the cluster is valid again.
func (r *Run) Restore(ctx context.Context, plan *RestorePlan) (*Health, error) {
	if err := plan.Problems.Err(); err != nil {
		return nil, err
	}
	if plan.phase < firstServerIsReady {
		if err := r.restoreFirstServer(ctx, plan); err != nil {
			return nil, err
		}
	}

	h, err := r.completeRestoredCluster(ctx)
	if err != nil {
		return h, fault.Wrap(err).
			WithNote("The backup is restored and the API is back. The same command does the rest, and so does an update")
	}
	return h, nil
}

func (r *Run) restoreFirstServer(ctx context.Context, plan *RestorePlan) error {
	if err := r.cluster.Hold(ctx); err != nil {
		return err
	}
	data, err := database.NewFile()
	if err != nil {
		return err
	}
	defer data.Close()

	// A backup in Swift is proved to be whole before anything is given up for it.
	if store, inSwift := plan.backup.store.(backup.Swift); inSwift {
		download := func(ctx context.Context, out io.Writer) error { return store.Read(ctx, plan.backup.Backup, out) }
		if err := r.readBackup(ctx, plan.backup.Backup, data, download); err != nil {
			return err
		}
	}
	if plan.backupFirst {
		if err := r.connect(); err != nil {
			return err
		}
		if err := r.takeBackupFirst(ctx, backup.BeforeRestore); err != nil {
			return err
		}
	}

	r.restoring = true
	defer func() { r.restoring = false }()
	if err := r.cluster.Change(ctx, func(record *state.Record) { *record = *plan.Record.Clone() }); err != nil {
		return err
	}
	if err := r.bootFounder(ctx, plan); err != nil {
		return err
	}
	if err := r.deliverBackup(ctx, plan, data); err != nil {
		return err
	}
	if err := r.takeOverCluster(ctx); err != nil {
		return err
	}
	return r.cluster.Change(ctx, endRestore)
}

// bootFounder stops the former servers, so that no two control planes ever act, and creates the new one.
func (r *Run) bootFounder(ctx context.Context, plan *RestorePlan) error {
	former := namesOf(formerServers(plan.Record))
	if len(former) > 0 {
		err := r.step(ctx, "stop the former control plane", func(ctx context.Context) error {
			return errors.Join(inventory.Each(former, func(name string) error { return r.infra.StopServer(ctx, name) })...)
		})
		if err != nil {
			return err
		}
	}
	return r.convergeCloud(ctx)
}

// founder returns the machine that receives the backup.
func (r *Run) founder() state.Machine {
	m, _ := machineset.APIMachine(r.cluster.Record().Machines)
	return m
}

// readBackup fetches a backup, checks it, and makes a database of it.
func (r *Run) readBackup(
	ctx context.Context, b backup.Backup, data *database.File, fetch func(context.Context, io.Writer) error,
) error {
	return r.readOnlyStep(ctx, "read backup "+b.Name, func(ctx context.Context) error {
		err := data.Load(
			func(stored io.Writer) error { return fetch(ctx, stored) },
			func(snapshot io.Writer, stored io.Reader) error { return r.backupKey().Decrypt(snapshot, b, stored) })
		if err != nil {
			return fault.Errorf("backup %s cannot be read: %w", b.Name, err).
				WithFix("run this command again, or name another backup with --backup")
		}
		return nil
	})
}

// deliverBackup returns once the restored API answers.
func (r *Run) deliverBackup(ctx context.Context, plan *RestorePlan, data *database.File) error {
	receiver, err := r.kube.Receiver(r.secrets.PKI)
	if err != nil {
		return err
	}

	founder := r.founder()
	var needsBackup bool
	err = r.readOnlyStep(ctx, "await server "+founder.Name, func(ctx context.Context) error {
		return r.awaitFounder(ctx, func() error {
			needsBackup = plan.phase < backupIsDelivered && receiver.IsWaiting(ctx)
			if needsBackup {
				return nil
			}
			return r.kube.Ping(ctx) // an earlier run may have delivered it
		})
	})
	if err != nil || !needsBackup {
		return err
	}

	if plan.Record.Restore.VolumeID != "" {
		if err := r.readFromVolume(ctx, plan, receiver, data); err != nil {
			return err
		}
	}
	return r.step(ctx, "restore etcd on "+founder.Name, func(ctx context.Context) error {
		return r.awaitFounder(ctx, func() error { return r.offerDatabase(ctx, receiver, data) })
	})
}

// offerDatabase sends the database if the new server waits for it. It succeeds only once the API answers.
func (r *Run) offerDatabase(ctx context.Context, receiver *kube.Receiver, data *database.File) error {
	if !receiver.IsWaiting(ctx) {
		return r.kube.Ping(ctx)
	}
	if err := receiver.Store(ctx, data.Packed()); err != nil {
		return err
	}
	return errors.New("it has just been given the backup")
}

// awaitFounder repeats an attempt that needs the new server. If that does not succeed, it shows the server's console.
func (r *Run) awaitFounder(ctx context.Context, attempt func() error) error {
	err := kube.RetryFor(ctx, r.Wait, attempt)
	if err == nil || ctx.Err() != nil {
		return err
	}

	name := r.founder().Name
	failure := fault.Errorf("after %s %w", r.Wait, errUnreachable(r.kube.Config.Host, err)).WithFix(
		"if instead the server has failed, correct the spec, delete server %s and run this command again", r.serverID(name))
	return fmt.Errorf("%w.%s", failure, r.consoleExcerpt(ctx, name))
}

// readFromVolume lends the volume to the new server, which sends the backup's file.
func (r *Run) readFromVolume(
	ctx context.Context, plan *RestorePlan, receiver *kube.Receiver, data *database.File,
) error {
	move := func(step, machine string) error {
		return r.step(ctx, step, func(ctx context.Context) error {
			return r.infra.MoveBackupVolume(ctx, plan.Record.Restore.VolumeID, machine)
		})
	}
	if err := move("attach the volume with the backups", r.founder().Name); err != nil {
		return err
	}

	fetch := func(ctx context.Context, out io.Writer) error {
		return receiver.Fetch(ctx, backup.FileName(plan.backup.Backup), out)
	}
	if err := r.readBackup(ctx, plan.backup.Backup, data, fetch); err != nil {
		return err
	}
	return move("detach the volume with the backups", "")
}

// takeOverCluster brings the restored objects into line with the servers that exist, and waits for the new server to
// be Ready.
func (r *Run) takeOverCluster(ctx context.Context) error {
	founder := r.founder().Name
	if err := r.advance(ctx, founder, state.Invited); err != nil {
		return err
	}
	if err := r.step(ctx, "remove the Nodes of former servers", r.removeFormerNodes); err != nil {
		return err
	}
	// The backup may hold a cloud credential that has been revoked since, and no Node gets Ready without one.
	if err := r.installAddons(ctx); err != nil {
		return err
	}

	others := r.machines(func(m state.Machine) bool { return m.Name != founder })
	if err := r.joinAll(ctx, namesOf(others)); err != nil {
		return err
	}
	return r.rebootLaterWorkers(ctx)
}

// removeFormerNodes deletes the Nodes that only the backup knows, so that their pods start elsewhere at once. kubeadm
// would also look for etcd on them.
func (r *Run) removeFormerNodes(ctx context.Context) error {
	nodes, err := r.readNodes(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if !r.isFormerNode(ctx, nodes[name]) {
			continue
		}
		if err := kube.Retry(ctx, func() error { return r.kube.DeleteNodeAndPods(ctx, nodes[name]) }); err != nil {
			return err
		}
	}
	return nil
}

// isFormerNode reports whether a Node's server is one that the restore has stopped, or is proved to be gone. In doubt
// the Node is left to the controller.
func (r *Run) isFormerNode(ctx context.Context, node *corev1.Node) bool {
	if m := r.cluster.Record().Machine(node.Name); m != nil {
		return m.IsControlPlane() && m.Stage.Reached(state.Leaving)
	}

	_, _, hasMachinesName := machineset.ParseName(r.cluster.Spec.ShortName(), node.Name)
	if !hasMachinesName || node.Spec.ProviderID == "" {
		return false
	}
	status, _ := unlistedStatus(ctx, r.Cloud, path.Base(node.Spec.ProviderID))
	return status == statusGone
}

// rebootLaterWorkers brings back the workers that have joined since the backup. A kubelet registers its Node only when
// it starts, and the Node then gets another range for its pods, which the server's network would not follow.
func (r *Run) rebootLaterWorkers(ctx context.Context) error {
	nodes, err := r.readNodes(ctx)
	if err != nil {
		return err
	}
	statuses, err := r.serverStatuses(ctx)
	if err != nil {
		return err
	}

	for _, m := range r.machines(isJoinedWorker) {
		if nodes[m.Name] != nil || statuses[m.Name] != machineset.StatusActive {
			continue
		}
		err := r.step(ctx, "reboot "+m.Name, func(ctx context.Context) error { return r.infra.RebootServer(ctx, m.Name) })
		if err != nil {
			return err
		}
	}
	return nil
}

// endRestore lets the former servers be deleted, and every command work again.
func endRestore(record *state.Record) {
	record.Restored, record.Restore = record.Restore.Backup, state.Restore{}
	record.SecretsEncrypted = false // the backup may be from before they were
	for i := range record.Machines {
		if m := &record.Machines[i]; m.IsControlPlane() && m.Stage == state.Leaving {
			m.Stage = state.Released
		}
	}
}

// completeRestoredCluster is an update, which deletes the former servers and adds the rest of the control plane.
func (r *Run) completeRestoredCluster(ctx context.Context) (*Health, error) {
	plan, err := r.Plan(ctx)
	if err != nil {
		return nil, err
	}
	h, err := r.Update(ctx, plan)
	if err != nil {
		return h, err
	}

	// A worker that was rebooted has only now registered, with the labels of its first day.
	if err := r.updateNodes(ctx, nil); err != nil {
		return h, err
	}
	r.warnOfMovedVolumes(ctx, h)
	return h, nil
}
