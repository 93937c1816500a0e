package node

import (
	"fmt"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (s *rig) addOtherServers(count int) {
	for i := range count {
		s.sim.AddServer(sim.ServerSpec{Name: fmt.Sprint("other-", i)})
	}
}

// wholeLists are the lists of servers that have no filter.
func (s *rig) wholeLists() sim.Requests {
	lists := s.sim.Requests().Where(simtest.Match(sim.Nova, "", "/servers/detail"))
	return lists.Where(func(r sim.Request) bool { return !r.Query.Has("name") })
}

func TestRequestBudgets(t *testing.T) {
	runSim(t, "20 of 100 Nodes NotReady for a minute", sim.Options{}, "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(100)
		time.AfterFunc(21*time.Second, func() { s.sim.SetServerStatus(servers[7].ID, "SHUTOFF") })
		got := s.monitor(time.Minute, nodes[:20]...)
		s.wantRequests(25)
		after, found := got.shutDown[nodes[7].Name]
		if !found || after > 51*time.Second || len(got.shutDown) != 1 {
			t.Errorf("shut down: %v, want only %s, within 30 s of second 21", got.shutDown, nodes[7].Name)
		}
	})
	runSim(t, "4 Nodes in a project of thousands", sim.Options{}, "", func(t *testing.T, s *rig) {
		s.addOtherServers(2000)
		known, _ := s.addKnown(4)
		for _, node := range known {
			s.metadata(newNode(node.Name))
		}
		s.wantKept(time.Minute, known...)
		s.wantRequests(4*2 + 1 + 4*4)
		if lists := s.wholeLists(); len(lists) > 0 {
			t.Errorf("listed the project:\n%v", lists)
		}
	})
	runSim(t, "6 Nodes in a large project try one short list", sim.Options{}, "", func(t *testing.T, s *rig) {
		nodes, _ := s.addKnown(6)
		s.addOtherServers(600)
		s.wantKept(30*time.Minute, nodes...)
		if lists := s.wholeLists(); len(lists) != 1 || lists[0].Query.Get("limit") != "250" {
			t.Errorf("want one list of 250, got:\n%v", lists)
		}
	})
}

func TestManyNodesShareTheirReads(t *testing.T) {
	runSim(t, "servers newer than the last list", sim.Options{}, "", func(_ *testing.T, s *rig) {
		old, _ := s.addKnown(10)
		s.wantKept(time.Second, old...)
		added, _ := s.addKnown(50)
		s.sim.ResetRequests()
		for _, node := range added {
			s.Expect(node)
		}
		time.Sleep(time.Millisecond)
		s.wantKept(time.Second, added...)
		s.wantRequests(2)
	})
	runSim(t, "20 Nodes that match nothing", sim.Options{}, "", func(_ *testing.T, s *rig) {
		s.addKnown(100)
		var nodes []*v1.Node
		for i := range 20 {
			nodes = append(nodes, newNode(fmt.Sprint("physical-", i)))
			s.Expect(nodes[i])
		}
		// Without latency no two reads would overlap, so there would be nothing to share.
		s.sim.SetHook(func(sim.Request) sim.Fault { return sim.Fault{Delay: 50 * time.Millisecond} })
		s.wantKept(10*time.Minute, nodes...)
		s.wantRequests(20)
	})
}

func TestNodesThatComeOneByOneShareTheirReads(t *testing.T) {
	runSim(t, "a trickle of Nodes shares its reads of ports", sim.Options{}, "", func(_ *testing.T, s *rig) {
		nodes, _ := s.addKnown(300)
		var workers sync.WaitGroup
		for _, node := range nodes {
			s.Expect(node)
		}
		for _, node := range nodes {
			workers.Go(func() { s.metadata(node) })
			time.Sleep(30 * time.Millisecond)
		}
		workers.Wait()
		s.wantRequests(15)
	})
	runSim(t, "Nodes that wait for a worker share the first list", sim.Options{}, "", func(t *testing.T, s *rig) {
		var nodes []*v1.Node
		_, servers := s.addKnown(100)
		for _, server := range servers {
			nodes = append(nodes, newNode(server.Name))
			s.Expect(nodes[len(nodes)-1])
		}
		for i, node := range nodes {
			time.Sleep(100 * time.Millisecond)
			if id := s.metadata(node).ProviderID; id != "openstack:///"+servers[i].ID {
				t.Errorf("Node %s got %s", node.Name, id)
			}
		}
		if lists := s.wholeLists(); len(lists) != 1 {
			t.Errorf("want one list, got:\n%v", lists)
		}
	})
}

func TestNoNodeIsMatchedFromAListOlderThanItself(t *testing.T) {
	runSim(t, "a server replaced under its name", sim.Options{}, "", func(t *testing.T, s *rig) {
		s.expectManyNodes()
		for _, uid := range []types.UID{"first", "second", "third"} {
			server, node := s.sim.AddServer(sim.ServerSpec{Name: "worker"}), newNode("worker")
			node.UID = uid
			s.Expect(node)
			time.Sleep(time.Second)
			if id := s.metadata(node).ProviderID; id != "openstack:///"+server.ID {
				t.Errorf("the %s Node got %s, but its server is %s", uid, id, server.ID)
			}
			s.sim.DeleteServer(server.ID)
		}
	})
}

func TestServersAreReadSinglyWhenTheListFails(t *testing.T) {
	runSim(t, "list down", sim.Options{}, "", func(t *testing.T, s *rig) {
		nodes, servers := s.addKnown(10)
		s.sim.SetServerStatus(servers[9].ID, "SHUTOFF")
		s.sim.SetHook(down(sim.Nova, "/servers/detail"))
		if got := s.monitor(time.Minute, nodes...); len(got.removed) > 0 || len(got.shutDown) != 1 {
			t.Errorf("got %v, want one Node shut down", got)
		}
	})
}
