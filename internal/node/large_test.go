package node

import (
	"slices"
	"sync"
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

// expectAll does what the informer does at the start.
func (s *rig) expectAll(nodes []*v1.Node) {
	for _, node := range nodes {
		s.Expect(node)
	}
	time.Sleep(time.Millisecond)
}

// eachNode takes Nodes as the library's controllers do, with the default number of workers.
func (s *rig) eachNode(nodes []*v1.Node, do func(*v1.Node)) {
	workqueue.ParallelizeUntil(s.t.Context(), 128, len(nodes), func(i int) { do(nodes[i]) })
}

func (s *rig) shutDown(node *v1.Node) bool {
	off, err := s.InstanceShutdown(s.t.Context(), node)
	if err != nil {
		s.t.Errorf("Node %s: %v", node.Name, err)
	}
	return off
}

func (s *rig) wantLists(limit int) {
	s.t.Helper()
	if lists := s.wholeLists(); len(lists) == 0 || len(lists) > limit {
		s.t.Errorf("%d lists of the project, want 1 to %d", len(lists), limit)
	}
}

func TestASlowListIsNotReadForEachFewNodes(t *testing.T) {
	runSim(t, "addresses", listsTake(30*time.Second), "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(manyNodes)
		s.expectAll(nodes)
		s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
		s.wantLists(1)
	})
	runSim(t, "shutdowns", listsTake(30*time.Second), "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(manyNodes)
		for _, server := range servers {
			s.sim.SetServerStatus(server.ID, "SHUTOFF")
		}
		s.expectAll(nodes)
		s.eachNode(nodes, func(node *v1.Node) {
			if !s.shutDown(node) {
				t.Errorf("Node %s does not count as shut down", node.Name)
			}
		})
		s.wantLists(1)
	})
	runSim(t, "new Nodes", listsTake(70*time.Second), "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(manyNodes)
		for i, node := range nodes {
			nodes[i] = newNode(node.Name)
		}
		s.expectAll(nodes)
		s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
		s.wantLists(2)
	})
	runSim(t, "addresses of Nodes without a provider ID", listsTake(30*time.Second), "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(manyNodes)
		for _, node := range nodes {
			node.Spec.ProviderID = ""
		}
		s.expectAll(nodes)
		for range 2 {
			s.sim.ResetRequests()
			s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
			s.wantLists(1)
			time.Sleep(5 * time.Minute)
		}
	})
	runSim(t, "a caller who comes while it is read", listsTake(30*time.Second), "", func(t *testing.T, s *rig) {
		nodes, _ := s.addKnown(manyNodes)
		s.expectAll(nodes)
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { s.shutDown(nodes[0]) })
		time.Sleep(20 * time.Second)
		if s.shutDown(nodes[1]) {
			t.Error("a running server counts as shut down")
		}
		s.wantLists(1)
	})
	runSim(t, "a server that is gone", listsTake(30*time.Second), "", func(_ *testing.T, s *rig) {
		nodes, servers := s.addKnown(manyNodes)
		s.sim.DeleteServer(servers[0].ID)
		s.expectAll(nodes)
		s.shutDown(nodes[0])
		s.wantLists(1)
	})
}

func TestASlowListHidesNoChangeForLong(t *testing.T) {
	runSim(t, "a shutdown", listsTake(30*time.Second), "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(manyNodes)
		s.expectAll(nodes)
		s.shutDown(nodes[0])
		s.sim.SetServerStatus(servers[0].ID, "SHUTOFF")
		time.Sleep(maxAge)
		if !s.shutDown(nodes[0]) {
			t.Errorf("the shutdown is not seen %s after the end of the list", maxAge)
		}
	})
	runSim(t, "a start, while the second page hangs", sim.Options{}, "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(1200)
		setAll := func(status string) {
			for _, server := range servers {
				s.sim.SetServerStatus(server.ID, status)
			}
		}
		setAll("SHUTOFF")
		s.sim.SetHook(simtest.Always(func(r sim.Request) bool { return r.Query.Has("marker") }, sim.Fault{Hang: true}))
		time.AfterFunc(time.Second, func() { setAll("ACTIVE") })
		s.expectAll(nodes)
		if s.shutDown(nodes[600]) {
			t.Error("the first page was used after minutes")
		}
		s.wantLists(4)
	})
	runSim(t, "an address, in the next pass", listsTake(100*time.Second), "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(manyNodes)
		s.expectAll(nodes)
		s.metadata(nodes[0])
		added := s.sim.AddFloatingIP(sim.FloatingIPSpec{PortID: servers[0].PortIDs[0]})
		time.Sleep(5 * time.Minute)
		s.expectAll(nodes)
		want := v1.NodeAddress{Type: v1.NodeExternalIP, Address: added.FloatingIPAddress}
		if got := s.metadata(nodes[0]).NodeAddresses; !slices.Contains(got, want) {
			t.Errorf("got %v, which lacks %s", got, added.FloatingIPAddress)
		}
	})
}

func quickReads() sim.Options {
	return sim.Options{Latency: sim.Latency{Read: 50 * time.Millisecond, PerItem: time.Millisecond}}
}

func TestLaterPassesOverAllNodes(t *testing.T) {
	// The demand of the workers alone does not justify a list of this project.
	runSim(t, "share one list", quickReads(), "", func(t *testing.T, s *rig) {
		s.addOtherServers(4000)
		nodes, _ := s.addKnown(400)
		s.expectAll(nodes)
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
	runSim(t, "read singly when the cluster has shrunk", quickReads(), "", func(t *testing.T, s *rig) {
		nodes, _ := s.addKnown(400)
		s.expectAll(nodes)
		s.eachNode(nodes, func(node *v1.Node) { s.metadata(node) })
		for _, node := range nodes[4:] {
			s.Forget(node)
		}
		time.Sleep(5 * time.Minute)
		s.sim.ResetRequests()
		s.eachNode(nodes[:4], func(node *v1.Node) { s.metadata(node) })
		if lists := s.wholeLists(); len(lists) > 0 {
			t.Errorf("a pass over four Nodes made %d requests for lists", len(lists))
		}
	})
}

func TestALaterPassAsksSinglyForServersThatAreGone(t *testing.T) {
	runSim(t, "beside one list", quickReads(), "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(manyNodes)
		s.expectAll(nodes)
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
		s.wantLists(1)
		if missing.Load() != manyNodes/100 {
			t.Errorf("%d servers were missed, want %d", missing.Load(), manyNodes/100)
		}
	})
}
