package cluster_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster"
	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// newBackedUpCluster runs with one worker, has the pod "web", and has its first backup.
func newBackedUpCluster(t *testing.T, controlPlanes int, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := newRunningCluster(t, controlPlanes, 1, changes...)
	s.addPod("dev-nodes-1", managed("web"))
	s.startBackups()
	return s
}

func onVolume(c *spec.Cluster) { c.Backup.Store = spec.VolumeStore }

// restore is "restore cluster --yes", which ends when ctx does.
func (s *scene) restore(ctx context.Context, o cluster.Restoring) error {
	return s.run(nil, func(_ context.Context, run *cluster.Run) error {
		plan, err := run.PlanRestore(ctx, o)
		if err == nil {
			_, err = run.Restore(ctx, plan)
		}
		return err
	})
}

func (s *scene) planRestore(o cluster.Restoring) (plan *infra.Plan) {
	s.t.Helper()
	s.ok(s.run(nil, func(ctx context.Context, run *cluster.Run) error {
		plan = must(run.PlanRestore(ctx, o))(s.t).Plan
		return nil
	}))
	return plan
}

func (s *scene) storedBackups() (backups []cluster.StoredBackup) {
	s.t.Helper()
	s.ok(s.run(nil, func(ctx context.Context, run *cluster.Run) (err error) {
		backups, err = run.Backups(ctx)
		return err
	}))
	return backups
}

func (s *scene) record() (record *state.Record) {
	s.ok(s.with(func(_ context.Context, stored *state.Cluster) error {
		record = stored.Record()
		return nil
	}))
	return record
}

func (s *scene) loseControlPlane() {
	s.apiDown.Store(true)
	for _, server := range s.cloud.Servers() {
		if strings.Contains(server.Name, "control-plane") {
			s.cloud.DeleteServer(server.ID)
		}
	}
}

func (s *scene) hasPod(name string) bool {
	_, err := s.client.CoreV1().Pods("default").Get(s.t.Context(), name, metav1.GetOptions{})
	return err == nil
}

func (s *scene) statusOf(name string) string {
	servers := s.cloud.Servers()
	return servers[slices.IndexFunc(servers, func(server sim.Server) bool { return server.Name == name })].Status
}

func TestALostControlPlaneComesBackAtItsAddressWithTheObjectsOfTheBackup(t *testing.T) {
	t.Parallel()
	noLoadBalancer := func(c *spec.Cluster) { c.API.LoadBalancer = spec.None }
	for name, test := range map[string]struct {
		controlPlanes int
		change        func(*spec.Cluster)
		want          []string
	}{
		"three servers, from Swift": {3, func(*spec.Cluster) {}, []string{
			"control-plane-4", "control-plane-5", "control-plane-6",
		}},
		"from a volume":           {1, onVolume, []string{"control-plane-2"}},
		"without a load balancer": {1, noLoadBalancer, []string{"control-plane-2"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := newBackedUpCluster(t, test.controlPlanes, test.change)
				before, worker := s.record().Layout, s.serverID("dev-nodes-1")
				s.addPod("dev-nodes-1", managed("later"))
				s.loseControlPlane()
				wantWords(t, s.plan().Problems, "cleat restore cluster")
				wantWords(t, s.validate().Problems, "cleat restore cluster")

				s.ok(s.restore(t.Context(), cluster.Restoring{}))
				s.wantServers(append(test.want, "nodes-1")...)
				s.etcd.wantMembers(t, test.want...)
				after := s.record().Layout
				if after.VIP != before.VIP || after.PublicAddress != before.PublicAddress || s.serverID("dev-nodes-1") != worker {
					t.Errorf("the API has moved from %v to %v, or the worker was replaced", before, after)
				}
				if !s.hasPod("web") || s.hasPod("later") {
					t.Errorf("the pod of the backup is there: %t; the later one: %t", s.hasPod("web"), s.hasPod("later"))
				}
				if plan := s.plan(); len(plan.Changes)+len(plan.Outdated) > 0 {
					t.Errorf("after the restore, the plan has %v and %v", plan.Changes, plan.Outdated)
				}
			})
		})
	}
}

func TestARestoreReportsWhatWasMadeAfterTheBackupAndKeepsIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		s.scale(2)
		s.ok(s.update())
		volume := s.cloud.AddVolume(sim.Volume{Name: "pvc-later", Metadata: map[string]string{
			"cinder.csi.openstack.org/cluster": s.record().ID,
		}})
		s.loseControlPlane()
		s.scale(1)
		wantWords(t, s.planRestore(cluster.Restoring{}).Changes, "servers: 2 → 1")
		s.scale(2)

		s.cloud.ResetRequests()
		plan := s.planRestore(cluster.Restoring{})
		wantWords(t, plan.Changes, "reboot server dev-nodes-2", "keep volume pvc-later "+volume.ID)
		if writes := s.cloud.Requests().Writes(); len(writes) > 0 {
			t.Errorf("the preview wrote: %v", writes)
		}

		s.ok(s.restore(t.Context(), cluster.Restoring{}))
		s.wantServers("control-plane-2", "nodes-1", "nodes-2")
		if len(s.cloud.Volumes()) != 1 || len(s.events.with("reboot")) != 1 {
			t.Errorf("the volumes are %v, and the reboots %q", s.cloud.Volumes(), s.events.with("reboot"))
		}
	})
}

func TestARestoreWorksWithACopyOfTheStateFromBeforeTheClusterWasUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBootingCluster(t, 1, 1)
		putStateBack := s.backUp()
		s.ok(s.update())
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{Force: true}))
		s.addPod("dev-nodes-2", managed("web"))
		s.startBackups()

		s.loseControlPlane()
		putStateBack()
		s.ok(s.restore(t.Context(), cluster.Restoring{}))
		s.wantServers("control-plane-3", "nodes-2")
		if !s.hasPod("web") {
			t.Error("the pod of the backup is gone")
		}
	})
}

func TestARunningControlPlaneIsGivenUpOnlyByForceAndAfterABackup(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		wantWords(t, s.restore(t.Context(), cluster.Restoring{}), "dev-control-plane-1 is ACTIVE", "--force")
		s.events.wantExactly(t)

		s.ok(s.restore(t.Context(), cluster.Restoring{Force: true}))
		s.events.wantInOrder(t, "take a snapshot", "stop control-plane-1", "restore on control-plane-2",
			"control-plane-2 is Ready", "delete server control-plane-1")
		if newest := s.storedBackups()[0]; newest.Reason != "restore" {
			t.Errorf("the newest backup is %+v", newest)
		}

		// That backup has the data that was given up, so no later restore takes it unasked.
		wantWords(t, s.planRestore(cluster.Restoring{Force: true}).Changes, "restore etcd "+s.storedBackups()[1].Name)
	})
}

func TestAPlanWarnsOfTheBackupsThatAShorterRetentionDeletes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		for day := range 30 {
			taken := time.Now().UTC().AddDate(0, 0, -1-day).Format("20060102T150405Z")
			s.ok(s.options.Cloud.PutObject(t.Context(), openstack.NewObject{
				Container: s.cloud.Containers()[0].Name, Name: taken + "-scheduled/backup.json", Data: []byte("{}"),
			}))
		}
		s.edit(func(c *spec.Cluster) { c.Backup.RetentionDays = 7 })
		wantWords(t, s.plan().Warnings, "retentionDays at 7, the next backup deletes 7 older ones")
	})
}

func TestADamagedBackupIsRefusedBeforeAnyServerIsStopped(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		container, part := s.cloud.Containers()[0], s.storedBackups()[0].Name+"/000001"
		data := slices.Clone(container.Objects[part])
		data[len(data)/2] ^= 1
		s.ok(s.options.Cloud.PutObject(t.Context(), openstack.NewObject{Container: container.Name, Name: part, Data: data}))

		wantWords(t, s.restore(t.Context(), cluster.Restoring{Force: true}), "cannot be read", "--backup")
		s.events.wantExactly(t)
		s.ok(s.validate().Problems.Err())
	})
}

func TestARestoreThatFailsCanBeGivenUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		s.servers.setDefect("dev-control-plane-2", neverJoins)
		wantWords(t, s.restore(t.Context(), cluster.Restoring{Force: true}), "does not answer", "console log")
		wantWords(t, s.update(), "has begun", "--cancel")

		cancel := func(ctx context.Context, run *cluster.Run) error {
			_, err := run.CancelRestore(ctx, must(run.PlanCancelRestore(ctx))(t))
			return err
		}
		s.edit(func(c *spec.Cluster) { c.KubernetesVersion = "1.33.4" })
		s.events.clear()
		wantWords(t, s.run(nil, cancel), "cannot go back a minor version")
		s.events.wantExactly(t)

		s.edit(func(c *spec.Cluster) { c.KubernetesVersion = "1.34.3" })
		s.ok(s.run(nil, cancel))
		s.wantServers("control-plane-1", "nodes-1")
		if status := s.statusOf("dev-control-plane-1"); status != "ACTIVE" || len(s.plan().Changes) > 0 {
			t.Errorf("the former server is %s, and the plan has %v", status, s.plan().Changes)
		}
	})
}

func TestARestoreThatIsInterruptedAtEveryEventGoesOn(t *testing.T) {
	t.Parallel()
	for _, event := range []string{
		"stop control-plane-1", "add a member to the API's load balancer", "restore on control-plane-2",
		"delete Node control-plane-1", "control-plane-2 is Ready", "delete server control-plane-1",
	} {
		t.Run(event, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := newBackedUpCluster(t, 1)
				ctx, interrupt := context.WithCancel(t.Context())
				defer interrupt()
				s.events.listen(func(happened string) {
					if happened == event {
						interrupt()
					}
				})
				if s.restore(ctx, cluster.Restoring{Force: true}) == nil {
					t.Fatal("the restore was not interrupted")
				}

				// The backup that the first run took is now the newest, and must not be the one that is restored.
				s.ok(s.restore(t.Context(), cluster.Restoring{Force: true}))
				s.wantServers("control-plane-2", "nodes-1")
				if restores := s.events.with("restore on"); len(restores) != 1 {
					t.Errorf("the restores are %q", restores)
				}
			})
		})
	}
}

func TestARestoreThatHasDeliveredItsBackupEndsWithoutIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		s.loseControlPlane()
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		s.events.listen(func(event string) {
			if event == "delete Node control-plane-1" {
				interrupt()
			}
		})
		wantWords(t, s.restore(ctx, cluster.Restoring{}), "canceled")

		restored := s.record().Restore.Backup
		time.Sleep(time.Hour)
		other := cluster.Restoring{Backup: s.storedBackups()[0].Name}
		wantWords(t, s.restore(t.Context(), other), "dev-control-plane-2 is ACTIVE", "--force")

		container := backup.Swift{Cloud: s.options.Cloud, Container: s.cloud.Containers()[0].Name}
		s.ok(container.Delete(t.Context(), func(b backup.Backup, _ bool) bool { return b.Name == restored }))
		s.ok(s.restore(t.Context(), cluster.Restoring{}))
		s.wantServers("control-plane-2", "nodes-1")
	})
}

func TestWithoutAQuorumTheCommandsLeadToAForcedRestore(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 3)
		s.apiDown.Store(true)
		s.cloud.DeleteServer(s.serverID("dev-control-plane-1"))
		s.cloud.DeleteServer(s.serverID("dev-control-plane-2"))
		wantWords(t, s.update(), "2 are gone", "restore cluster --force")
		wantWords(t, s.validate().Problems, "restore cluster --force")
		if servers := s.cloud.Servers(); len(servers) != 2 {
			t.Errorf("there are %d servers", len(servers))
		}

		s.ok(s.restore(t.Context(), cluster.Restoring{Force: true}))
		s.wantServers("control-plane-4", "control-plane-5", "control-plane-6", "nodes-1")
	})
}

func TestAStaleBackupFailsTheValidationWithItsCause(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		s.backups.etcdFails.Store(true)
		time.Sleep(2 * time.Hour)
		health := s.validate()
		s.ok(health.Problems.Err())
		wantWords(t, health.Warnings, "etcd has no leader")

		time.Sleep(10 * time.Minute)
		wantWords(t, s.validate().Problems, "is stale", "etcd has no leader", "cleat backup cluster")

		s.backups.etcdFails.Store(false)
		time.Sleep(6 * time.Minute)
		s.ok(s.validate().Problems.Err())
	})
}

func TestAnUpgradeStartsWithABackupAndNotWithout(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBackedUpCluster(t, 1)
		s.edit(upgrade)
		s.backups.etcdFails.Store(true)
		wantWords(t, s.rollingUpdate(t.Context(), cluster.Rolling{}), "etcd has no leader", "--skip-backup")
		s.wantWorkers(1)

		s.backups.etcdFails.Store(false)
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))
		s.events.wantInOrder(t, "take a snapshot", "create token control-plane-2")
		if newest := s.storedBackups()[0]; newest.Reason != "upgrade" || newest.KubernetesVersion != "1.34.3" {
			t.Errorf("the newest backup is %+v", newest)
		}
	})
}

func TestBackupsGoToAVolumeOnlyIfSwiftIsOutOfReach(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 1)
		answer := func(status int) {
			s.cloud.SetHook(simtest.Always(simtest.Match(sim.Swift, http.MethodGet, ""), sim.Fault{Status: status}))
		}

		answer(http.StatusServiceUnavailable)
		wantWords(t, s.plan().Problems, "Swift cannot take the backups", "backup.store")
		answer(http.StatusForbidden)
		wantWords(t, s.plan().Changes, "create volume dev-", "for the backups")
	})
}

func (s *scene) deleteCluster(withBackups bool) (plan *infra.Plan) {
	s.t.Helper()
	s.ok(s.run(nil, func(ctx context.Context, run *cluster.Run) error {
		s.cloud.SetHook(nil)
		teardown := run.Teardown(true)
		plan = must(teardown.Plan(ctx))(s.t)
		run.PlanBackupsAtDeletion(ctx, plan, withBackups)
		_, err := run.Delete(ctx, teardown, plan, withBackups)
		return err
	}))
	return plan
}

func TestDeletingAClusterKeepsItsBackupsAndTheirKeysUnlessAsked(t *testing.T) {
	t.Parallel()
	for _, store := range []spec.Store{spec.SwiftStore, spec.VolumeStore} {
		for _, withBackups := range []bool{false, true} {
			t.Run(fmt.Sprint(store, withBackups), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					s := newBackedUpCluster(t, 1, func(c *spec.Cluster) { c.Backup.Store = store })
					name := s.storedBackups()[0].Name
					plan := s.deleteCluster(withBackups)

					action, wantStores, wantKeys := "keep", 1, 2
					if withBackups {
						action, wantStores, wantKeys = "delete", 0, 0
					}
					wantWords(t, plan.Changes, action+" backup "+name)
					stores := len(s.cloud.Containers()) + len(s.cloud.Volumes())
					if keys := must(os.ReadDir(s.folder))(t); stores != wantStores || len(keys) != wantKeys {
						t.Errorf("%d containers and volumes stay, and in %s the files %v", stores, filepath.Base(s.folder), keys)
					}
				})
			})
		}
	}
}
