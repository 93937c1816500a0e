package node

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// manyNodes fit on one page of servers.
const manyNodes = 900

// listsTake makes a list of manyNodes servers, and likewise all their ports, take some time.
func listsTake(d time.Duration) sim.Options {
	return sim.Options{Latency: sim.Latency{PerItem: d / manyNodes}}
}

// announce does what the informer does at the start.
func (s *scene) announce(nodes []*v1.Node) {
	for _, node := range nodes {
		s.Expect(node)
	}
	time.Sleep(time.Millisecond)
}

// eachNode takes Nodes as the library's controllers do, with the default number of workers.
func (s *scene) eachNode(nodes []*v1.Node, do func(*v1.Node)) {
	workqueue.ParallelizeUntil(s.t.Context(), 128, len(nodes), func(i int) { do(nodes[i]) })
}

func (s *scene) wantLists(limit int) {
	s.t.Helper()
	if lists := s.wholeLists(); len(lists) == 0 || len(lists) > limit {
		s.t.Errorf("%d lists of the project, want 1 to %d", len(lists), limit)
	}
}

func TestASlowListIsNotReadForEachFewNodes(t *testing.T) {
	play(t, "addresses", listsTake(30*time.Second), "", func(_ *testing.T, s *scene) {
		nodes, _ := s.addKnown(manyNodes)
		s.announce(nodes)
		s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
		s.wantLists(1)
	})
	play(t, "shutdowns", listsTake(30*time.Second), "", func(t *testing.T, s *scene) {
		nodes, servers := s.addKnown(manyNodes)
		for _, server := range servers {
			s.sim.SetServerStatus(server.ID, "SHUTOFF")
		}
		s.announce(nodes)
		s.eachNode(nodes, func(node *v1.Node) {
			if off, err := s.InstanceShutdown(t.Context(), node); !off || err != nil {
				t.Errorf("Node %s: shut down %t, %v", node.Name, off, err)
			}
		})
		s.wantLists(1)
	})
	play(t, "new Nodes", listsTake(70*time.Second), "", func(_ *testing.T, s *scene) {
		nodes, _ := s.addKnown(manyNodes)
		for i, node := range nodes {
			nodes[i] = newNode(node.Name)
		}
		s.announce(nodes)
		s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
		s.wantLists(2)
	})
}

func TestASlowListHidesNoChangeForLong(t *testing.T) {
	play(t, "a shutdown", listsTake(30*time.Second), "", func(t *testing.T, s *scene) {
		nodes, servers := s.addKnown(manyNodes)
		s.announce(nodes)
		s.wantKept(time.Second, nodes...)
		s.sim.SetServerStatus(servers[0].ID, "SHUTOFF")
		time.Sleep(maxAge)
		if off, err := s.InstanceShutdown(t.Context(), nodes[0]); !off || err != nil {
			t.Errorf("shut down %t, %v; want it seen %s after the end of the list", off, err, maxAge)
		}
	})
	play(t, "an address, in the next pass", listsTake(100*time.Second), "", func(t *testing.T, s *scene) {
		nodes, servers := s.addKnown(manyNodes)
		s.announce(nodes)
		s.metadata(nodes[0])
		added := s.sim.AddFloatingIP(sim.FloatingIPSpec{PortID: servers[0].PortIDs[0]})
		time.Sleep(5 * time.Minute)
		s.announce(nodes)
		if got := s.metadata(nodes[0]).NodeAddresses; !slices.Contains(got, v1.NodeAddress{Type: v1.NodeExternalIP, Address: added.FloatingIPAddress}) {
			t.Errorf("got %v, which lacks %s", got, added.FloatingIPAddress)
		}
	})
}

func TestLaterPassesOverAllNodes(t *testing.T) {
	quick := sim.Options{Latency: sim.Latency{Read: 50 * time.Millisecond, PerItem: time.Millisecond}}
	// The demand of the workers alone does not justify a list of this project.
	play(t, "share one list", quick, "", func(t *testing.T, s *scene) {
		s.addStrangers(4000)
		nodes, _ := s.addKnown(400)
		s.announce(nodes)
		for pass := range 2 {
			s.sim.ResetRequests()
			s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
			if reads := s.sim.Requests().Where(simtest.Match(sim.Nova, "", "/servers")); len(reads) != 5 {
				t.Errorf("pass %d read servers in %d requests, want the 5 pages of one list", pass, len(reads))
			}
			time.Sleep(5 * time.Minute)
		}
		s.sim.ResetRequests()
		s.wantKept(time.Minute, nodes[0])
		if lists := s.wholeLists(); len(lists) > 0 {
			t.Errorf("one Node between the passes made %d requests for lists", len(lists))
		}
	})
	play(t, "ask singly for the servers that are gone", quick, "", func(t *testing.T, s *scene) {
		nodes, servers := s.addKnown(manyNodes)
		s.announce(nodes)
		s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
		for i := 0; i < manyNodes; i += 100 {
			s.sim.DeleteServer(servers[i].ID)
		}
		time.Sleep(5 * time.Minute)
		s.sim.ResetRequests()
		var missing atomic.Int32
		s.eachNode(nodes, func(node *v1.Node) {
			if _, err := s.InstanceMetadata(t.Context(), node); openstack.Is(err, openstack.NotFound) {
				missing.Add(1)
			}
		})
		if s.wantLists(1); missing.Load() != manyNodes/100 {
			t.Errorf("%d servers were missed, want %d", missing.Load(), manyNodes/100)
		}
	})
}
