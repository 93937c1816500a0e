package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster"
	"cleat/internal/cluster/spec"
)

// rollingUpdate is "rolling-update cluster --yes", which ends when ctx does.
func (s *scene) rollingUpdate(ctx context.Context, o cluster.Rolling) error {
	return s.run(nil, func(_ context.Context, run *cluster.Run) error {
		plan, err := run.PlanRolling(ctx, o)
		if err == nil {
			_, err = run.RollingUpdate(ctx, plan, o)
		}
		return err
	})
}

func upgrade(c *spec.Cluster) { c.KubernetesVersion = "1.35.1" }

// workerReplacement lists all that happens when a worker with one pod is replaced.
func workerReplacement(old, replacement, pod string) []string {
	return []string{
		"create token " + replacement,
		replacement + " has a Node",
		"delete token " + replacement,
		replacement + " is Ready",
		"cordon " + old,
		"evict " + pod,
		"pod " + pod + " ends",
		"exclude " + old + " from load balancers",
		"delete Node " + old,
		"delete server " + old,
	}
}

func TestARollingUpdateDrainsEachWorkerOnlyOnceItsReplacementIsReady(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 2)
		s.addPod("dev-nodes-1", managed("web"))
		s.addPod("dev-nodes-2", managed("db"))
		s.edit(func(c *spec.Cluster) {
			c.Groups[1].Packages, c.Groups[1].Labels = []string{"nfs-common"}, map[string]string{"tier": "web"}
		})

		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))
		s.events.wantExactly(t, slices.Concat(
			workerReplacement("nodes-1", "nodes-3", "web"), workerReplacement("nodes-2", "nodes-4", "db"))...)
		s.wantWorkers(3, 4)
		s.servers.wantAtMost(4)

		node := must(s.client.CoreV1().Nodes().Get(t.Context(), "dev-nodes-4", metav1.GetOptions{}))(t)
		if node.Labels["tier"] != "web" {
			t.Errorf("the new Node has the labels %v", node.Labels)
		}
	})
}

// memoryEtcd checks the quorum at each change of the membership.
func TestARollingUpdateReplacesTheControlPlaneFirstAndKeepsItsQuorum(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 3, 1)
		s.addPod("dev-nodes-1", managed("web"))
		s.startBackups()
		s.edit(upgrade)

		onlyWorkers := cluster.Rolling{Roles: []spec.Role{spec.Worker}}
		wantWords(t, s.rollingUpdate(t.Context(), onlyWorkers), `update group "control-plane" first`)
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))

		want := []string{"take a snapshot"}
		name := func(number int) string { return fmt.Sprint("control-plane-", number) }
		for number := 1; number <= 3; number++ {
			old, nextLeader, replacement := name(number), name(number+1), name(number+3)
			want = append(want,
				"create token "+replacement,
				"etcd adds "+replacement,
				"etcd promotes "+replacement,
				replacement+" has a Node",
				"delete token "+replacement,
				replacement+" is Ready",
				"add a member to the API's load balancer",
				"cordon "+old,
				"delete a member of the API's load balancer",
				"etcd is led by "+nextLeader,
				"etcd removes "+old,
				"delete Node "+old,
				"delete server "+old)
		}
		s.events.wantExactly(t, slices.Concat(want, workerReplacement("nodes-1", "nodes-2", "web"))...)

		s.wantServers("control-plane-4", "control-plane-5", "control-plane-6", "nodes-2")
		s.etcd.wantMembers(t, "control-plane-4", "control-plane-5", "control-plane-6")
		s.servers.wantAtMost(5)
		stored := must(s.client.CoreV1().ConfigMaps(system).Get(t.Context(), "kubeadm-config", metav1.GetOptions{}))(t)
		wantWords(t, stored.Data, "kubernetesVersion: v1.35.1")
	})
}

func TestARollingUpdateThatIsInterruptedAtEveryEventReplacesEachServerOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 3, 1)
		s.addPod("dev-nodes-1", managed("web"))
		s.startBackups()
		s.edit(upgrade)

		// Each run ends at the first event that no earlier run has ended at.
		errInterrupted := errors.New("interrupted")
		seen := map[string]bool{}
		runs := 0
		for err := errInterrupted; err != nil; runs++ {
			if !errors.Is(err, errInterrupted) && !errors.Is(err, context.Canceled) {
				t.Fatalf("run %d: %v", runs, err)
			}
			ctx, interrupt := context.WithCancelCause(t.Context())
			s.events.listen(func(event string) {
				if !seen[event] && ctx.Err() == nil {
					seen[event] = true
					interrupt(errInterrupted)
				}
			})
			err = s.rollingUpdate(ctx, cluster.Rolling{})
			interrupt(nil)
		}

		if runs < 30 {
			t.Errorf("only %d runs were needed, so the interruptions did not work", runs)
		}
		s.events.wantInOrder(t,
			"control-plane-4 is Ready", "cordon control-plane-1", "etcd removes control-plane-1",
			"control-plane-5 is Ready", "cordon control-plane-2", "etcd removes control-plane-2",
			"control-plane-6 is Ready", "cordon control-plane-3", "etcd removes control-plane-3",
			"nodes-2 is Ready", "evict web", "pod web ends", "delete Node nodes-1")
		s.wantServers("control-plane-4", "control-plane-5", "control-plane-6", "nodes-2")
		s.etcd.wantMembers(t, "control-plane-4", "control-plane-5", "control-plane-6")
		s.servers.wantAtMost(5)
		s.wantNoTokens()
		s.wantKeysOnlyAt()
		if cordoned := s.cordoned(); len(cordoned) > 0 {
			t.Errorf("the Nodes %q stay cordoned", cordoned)
		}
	})
}

func TestARollingUpdateAddsNoMemberWhileEtcdIsUnhealthy(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 3, 0)
		s.startBackups()
		s.edit(upgrade)
		s.etcd.setDown("dev-control-plane-3", true)

		wantWords(t, s.rollingUpdate(t.Context(), cluster.Rolling{}), "would put quorum at risk while dev-control-plane-3")
		s.events.wantExactly(t, "take a snapshot")

		s.etcd.setDown("dev-control-plane-3", false)
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))
		s.wantServers("control-plane-4", "control-plane-5", "control-plane-6")
	})
}

func TestARollingUpdateDrainsNoServerThatEtcdCannotSpare(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 0)
		s.startBackups()
		s.edit(upgrade)

		// With the new member down, two members have no majority.
		s.events.listen(func(event string) {
			if event == "control-plane-2 is Ready" {
				go s.etcd.setDown("dev-control-plane-2", true)
			}
		})
		wantWords(t, s.rollingUpdate(t.Context(), cluster.Rolling{}), "no member of etcd answers with a quorum")
		s.events.wantInOrder(t, "cordon control-plane-1", "uncordon control-plane-1")
		s.events.wantNone(t, "etcd is led by", "etcd removes", "delete a member", "delete Node", "delete server")
	})
}

func TestARollingUpdateStopsAtAReplacementThatIsNeverReady(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 2)
		s.addPod("dev-nodes-1", managed("web"))
		s.servers.setDefect("dev-nodes-3", neverReady)

		err := s.rollingUpdate(t.Context(), cluster.Rolling{Force: true, Groups: []string{"nodes"}})
		wantWords(t, err, "await Node dev-nodes-3", "after 1m0s it is not Ready")
		s.events.wantExactly(t, "create token nodes-3", "nodes-3 has a Node", "delete token nodes-3")
		s.wantWorkers(1, 2, 3)
	})
}
