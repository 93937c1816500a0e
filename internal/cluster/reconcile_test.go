package cluster_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

func TestAServerWithANodeIsNeverDeletedUndrained(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 2)
		restore := s.backUp()
		s.join()
		s.addPod("dev-nodes-2", managed("web"))

		restore()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Labels = map[string]string{"tier": "web"} })
		s.ok(s.update())
		s.wantWorkers(1, 2)
		s.wantUndisturbed()

		// Without the API, a server is either refused or left for a later drain.
		restore()
		s.scale(1)
		if err := s.update(infrastructureOnly); err != nil {
			wantWords(t, err, "dev-nodes-2", "Kubernetes API")
		}
		s.wantWorkers(1, 2)

		restore()
		s.ok(s.update())
		s.wantWorkers(1)
		if s.evictions.Load() == 0 {
			t.Error("the server was deleted with its pod")
		}
	})
}

func TestAReadyWorkerOutlivesABackupFromTheMiddleOfItsJoin(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 3).join()
		s.setNotReady("dev-nodes-3")
		s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
			return stored.Change(ctx, func(r *state.Record) {
				r.Machine("dev-nodes-1").Stage = state.Invited
				r.Machine("dev-nodes-2").Stage = state.Joined
				r.Machine("dev-nodes-3").Stage = state.Joined
			})
		}))
		s.edit(func(c *spec.Cluster) { c.Groups[1].Packages = []string{"nfs-common"} })

		if leaving := s.plan().Retire; !slices.Equal(leaving, []string{"dev-nodes-3"}) {
			t.Errorf("the plan replaces %q, and not only the worker that is not Ready", leaving)
		}
	})
}

func TestAServerStaysWhileTheAPICannotSayThatItHasNoNode(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 1).join()
		s.scale(2)
		s.ok(s.update(infrastructureOnly))
		s.scale(1)

		s.apiDown.Store(true)
		wantWords(t, s.update(), "server dev-nodes-2", "does not answer")
		wantWords(t, s.update(infrastructureOnly), "server dev-nodes-2", "--wait-for infrastructure")
		s.serverID("dev-nodes-2")

		// The server must not hold up the change that lets the operator reach the API.
		s.edit(func(c *spec.Cluster) { c.API.Access = []string{"192.0.2.0/24"} })
		wantWords(t, s.update(infrastructureOnly), "server dev-nodes-2", "--wait-for infrastructure")
		wantWords(t, s.cloud.SecurityGroups(), "192.0.2.0/24")
		s.serverID("dev-nodes-2")

		s.apiDown.Store(false)
		s.ok(s.update())
		s.wantWorkers(1)
	})
}

func TestAClusterThatNobodyHasJoinedShrinksWithoutItsAPI(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 2)
		s.apiDown.Store(true)
		s.scale(1)
		s.ok(s.update(infrastructureOnly))
		if servers := s.cloud.Servers(); len(servers) != 2 {
			t.Errorf("there are %d servers", len(servers))
		}
	})
}

func TestANodeWhoseKubeletReportsOutlivesTheCloudsDenial(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryScene(t, 2).join()
		leases := s.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "dev-nodes-2"}}
		must(leases.Create(t.Context(), lease, metav1.CreateOptions{}))(t)
		ctx, stop := context.WithCancel(t.Context())
		var kubelet sync.WaitGroup
		defer kubelet.Wait()
		defer stop()
		kubelet.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				lease.Spec.RenewTime = new(metav1.NowMicro())
				_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
			}, 10*time.Second)
		})

		// Nova and Neutron agree that the server is gone.
		s.cloud.DeleteServer(s.serverID("dev-nodes-2"))
		s.scale(1)
		wantWords(t, s.update(), "Node dev-nodes-2", "kubelet still reports")
		must(s.client.CoreV1().Nodes().Get(t.Context(), "dev-nodes-2", metav1.GetOptions{}))(t)

		stop()
		kubelet.Wait()
		s.setNotReady("dev-nodes-2")
		s.ok(s.update())
		s.wantWorkers(1)
	})
}

func (s *scene) setNotReady(name string) {
	s.t.Helper()
	node := must(s.client.CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
	node.Status.Conditions[0].Status = corev1.ConditionUnknown
	must(s.client.CoreV1().Nodes().UpdateStatus(s.t.Context(), node, metav1.UpdateOptions{}))(s.t)
}
