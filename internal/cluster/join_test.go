package cluster_test

import (
	"slices"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
)

// wantNoTokens checks that no server can join with the token in its user-data.
func (s *scene) wantNoTokens() {
	s.t.Helper()
	for _, secret := range must(s.client.CoreV1().Secrets(system).List(s.t.Context(), metav1.ListOptions{}))(s.t).Items {
		if server, isToken := serverOfToken(&secret); isToken {
			s.t.Errorf("the token of %s is still valid", server)
		}
	}
}

// wantKeysOnlyAt checks that no other server has the key of its user-data in its metadata.
func (s *scene) wantKeysOnlyAt(want ...string) {
	s.t.Helper()
	var got []string
	for _, server := range s.cloud.Servers() {
		if server.Metadata[bootstrap.KeyItem] != "" {
			got = append(got, short(server.Name))
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the servers %q have their keys, want %q", got, want)
	}
}

func TestTheControlPlaneJoinsOneByOneAndTheWorkersAtOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBootingCluster(t, 3, 2)
		s.ok(s.update())

		s.events.wantInOrder(t, "kubeadm init on control-plane-1", "control-plane-1 has a Node",
			"create token control-plane-2", "etcd promotes control-plane-2", "delete token control-plane-2",
			"create token control-plane-3", "etcd promotes control-plane-3", "delete token control-plane-3")
		for _, worker := range []string{"nodes-1", "nodes-2"} {
			s.events.wantInOrder(t, "control-plane-1 has a Node",
				"create token "+worker, worker+" has a Node", "delete token "+worker)
			s.events.wantInOrder(t, "create token "+worker, "etcd promotes control-plane-2")
		}
		s.events.wantNone(t, "token control-plane-1", "etcd removes")

		s.wantServers("control-plane-1", "control-plane-2", "control-plane-3", "nodes-1", "nodes-2")
		s.etcd.wantMembers(t, "control-plane-1", "control-plane-2", "control-plane-3")
		s.wantNoTokens()
		s.wantKeysOnlyAt()
		if plan := s.plan(); len(plan.Changes) > 0 {
			t.Errorf("a second update would do %+v", plan.Changes)
		}
	})
}

func TestAWorkerThatNeverJoinsLosesItsTokenAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBootingCluster(t, 1, 2)
		id := s.serverID("dev-nodes-1")
		s.servers.setDefect("dev-nodes-1", neverJoins)
		s.cloud.SetConsoleOutput(id, "E: Unable to locate package kubeadm")

		wantWords(t, s.update(), "server "+id+" has not joined after 1m0s: it has no Node",
			"correct the cause and run this command again", "| E: Unable to locate package kubeadm")
		s.events.wantInOrder(t, "create token nodes-1", "nodes-2 is Ready", "delete token nodes-1")
		s.wantNoTokens()
		s.wantKeysOnlyAt("nodes-1")
		wantWords(t, s.validate().Problems, "server dev-nodes-1 has no Node")

		// A corrected spec replaces the server that has never worked, and no other.
		s.edit(func(c *spec.Cluster) { c.Groups[1].Flavor = "m1.medium" })
		s.ok(s.update())
		s.wantWorkers(2, 3)
	})
}

func TestTheEtcdMemberOfAFailedJoinIsRemovedBeforeTheNextJoin(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBootingCluster(t, 3, 0)
		s.servers.setDefect("dev-control-plane-2", stopsAsLearner)
		wantWords(t, s.update(), "join dev-control-plane-2", "has not joined")
		s.events.wantNone(t, "token control-plane-3")

		s.cloud.DeleteServer(s.serverID("dev-control-plane-2"))
		s.ok(s.update())
		s.events.wantInOrder(t, "etcd adds control-plane-2", "etcd removes control-plane-2",
			"create token control-plane-3", "etcd promotes control-plane-3", "create token control-plane-4")
		s.etcd.wantMembers(t, "control-plane-1", "control-plane-3", "control-plane-4")
	})
}
