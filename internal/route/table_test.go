package route

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestWithoutThePortSecurityExtensionPortsGetTheirPairs(t *testing.T) {
	runSim(t, sim.Options{Extensions: without("port-security")}, func(s *rig) {
		nodes := s.bootMany(2)
		s.converge(nodes...)
		s.wantRouted(nodes)
	})
}

func TestOtherRoutesOnASharedRouterStay(t *testing.T) {
	runBothWays(t, sim.Options{Shuffle: true, IgnoreFilters: true, PageSize: 4}, func(s *rig) {
		neighbour, ours := s.boot(100), s.bootMany(4) // the other cluster has the same cluster CIDR
		s.routeByHand(neighbour)
		static := []sim.Route{
			{Destination: "172.16.0.0/12", NextHop: "10.0.9.9"},
			{Destination: "10.0.0.0/8", NextHop: ours[0].Internal[0].String()},
		}
		s.AddRoutes(s.routerID, static...)
		others := append(routesTo(neighbour), static...)
		for _, nodes := range [][]Node{ours[:2], ours, ours[2:], nil, ours[1:2]} {
			s.converge(nodes...)
			s.wantRouted(nodes, others...)
			s.restart()
			s.converge(nodes...)
			s.wantRouted(nodes, others...)
		}

		sameRange := s.boot(100)
		s.wantFailures(s.sync(ours[1], sameRange), 1, "may serve another cluster")
		s.wantRouted([]Node{ours[1], neighbour}, static...)
		s.wantPairs(sameRange)
	})
}

func TestAReplacedNodeLosesNoRouteAndLeavesNone(t *testing.T) {
	runBothWays(t, sim.Options{}, func(s *rig) {
		nodes := s.bootMany(200)
		s.converge(nodes...)
		s.wantRouted(nodes)
		s.wantAtMost(1, s.Requests().Where(routerWrite))
		s.wantAtMost(200, s.Requests().Where(portWrite))

		for i, forget := range []func(){func() {}, s.restart} {
			s.DeleteServer(nodes[i].ServerID)
			nodes[i] = s.boot(i)
			forget()
			s.ResetRequests()
			s.converge(nodes...)
			s.wantRouted(nodes)
			s.wantAtMost(3, s.Requests().Writes())
		}
	})
}

func TestOtherWritersAreNotOverwritten(t *testing.T) {
	runBothWays(t, sim.Options{}, func(s *rig) {
		node, static := s.boot(1), sim.Route{Destination: "172.16.0.0/12", NextHop: "10.0.9.9"}
		var onPort, onRouter sync.Once
		s.SetHook(func(r sim.Request) sim.Fault {
			if portWrite(r) {
				onPort.Do(func() { s.setPairs(node, "10.0.0.250") })
			} else if routerWrite(r) {
				onRouter.Do(func() { s.AddRoutes(s.routerID, static) })
			}
			return sim.Fault{}
		})
		s.converge(node)
		s.wantRouted([]Node{node}, static)
		s.wantPairs(node, "10.0.0.250", "10.244.1.0/24")
	})
}

func TestDualStackLifeCycle(t *testing.T) {
	runBothWays(t, sim.Options{}, func(s *rig) {
		node := s.bootDualStack(1)
		s.setPairs(node, "10.0.0.250")
		for _, nodes := range [][]Node{{node}, nil} {
			s.ResetRequests()
			s.converge(nodes...)
			s.wantRouted(nodes)
			if writes := s.Requests().Writes(); len(writes) != 2 || !portWrite(writes[0]) || !routerWrite(writes[1]) {
				s.Errorf("want a write of the port and then one of the router, got:\n%s", writes)
			}
		}
		s.wantPairs(node, "10.0.0.250")
	})
}

func TestTakeoverAndRepair(t *testing.T) {
	runBothWays(t, sim.Options{}, func(s *rig) {
		nodes := []Node{s.boot(0), s.bootDualStack(1)}
		s.routeByHand(nodes[0])
		s.routeByHand(nodes[1])
		s.converge(nodes...)
		s.wantAtMost(0, s.Requests().Writes())

		s.setPairs(nodes[1], "10.244.1.0/24")
		s.table.Recheck()
		s.converge(nodes...)
		s.wantRouted(nodes)
		s.wantAtMost(1, s.Requests().Writes())

		simtest.ByHand(s, s.Cloud, sim.Neutron, http.MethodPut, "/v2.0/routers/"+s.routerID, `{"router": {"routes": []}}`)
		s.converge(nodes...)
		s.wantRouted(nodes)
	})
}

func TestAPassStaysWithinItsRequestBudget(t *testing.T) {
	runSim(t, sim.Options{}, func(s *rig) {
		nodes := s.bootMany(50)
		s.ResetRequests()
		s.sync(nodes...)
		s.wantAtMost(56, s.Requests())
		s.ResetRequests()
		s.sync(nodes...)
		s.wantAtMost(1, s.Requests())
		s.ResetRequests()
		s.table.Recheck()
		s.sync(nodes...)
		s.wantAtMost(2, s.Requests())
	})
}

// Each request of a pass that adds, replaces, removes and repairs fails in turn, in each way.
func TestFaultAtEachRequest(t *testing.T) {
	for name, fault := range map[string]sim.Fault{
		"refused":       {Status: http.StatusInternalServerError},
		"dropped":       {Drop: true},
		"reply lost":    {LoseReply: true},
		"hung":          {Hang: true},
		"gateway's 404": {Status: http.StatusNotFound, Body: "<html>no route</html>"},
		"empty answer":  {Status: http.StatusOK, Body: "{}"},
	} {
		for n := 1; n <= 8; n++ {
			t.Run(fmt.Sprint(name, " ", n), func(t *testing.T) {
				runBothWays(t, sim.Options{}, func(s *rig) { faultAt(s, n, fault) })
			})
		}
	}
}

func faultAt(s *rig, n int, fault sim.Fault) {
	before, neighbour := s.bootMany(3), s.boot(100)
	s.routeByHand(neighbour)
	s.converge(before...)
	s.DeleteServer(before[0].ServerID) // before[1] leaves the cluster, but its server stays
	s.setPairs(before[2])
	after := []Node{s.boot(0), before[2], s.bootDualStack(3)}

	s.ResetRequests()
	s.SetHook(simtest.Nth(n, simtest.Match(sim.Neutron, "", ""), fault))
	if _, _, err := s.table.Sync(s.Context(), after); err != nil {
		s.wantAtMost(0, s.Requests().Writes())
	}
	routes := s.Router(s.routerID).Routes
	if slices.Contains(routes, routesTo(before[0])[0]) && slices.Contains(routes, routesTo(after[0])[0]) {
		s.Error("a range has two routes")
	}
	for _, node := range []Node{after[0], after[2]} {
		if slices.Contains(routes, routesTo(node)[0]) && len(s.pairsOf(node)) == 0 {
			s.Error("a route came before its pair")
		}
	}
	s.SetHook(nil)
	s.converge(after...)
	s.wantRouted(append(after, neighbour))
	s.wantPairs(before[1])
}

func TestRouteQuota(t *testing.T) {
	runBothWays(t, sim.Options{Quotas: sim.Quotas{Routes: 30}}, func(s *rig) {
		nodes, static := s.bootMany(50), sim.Route{Destination: "172.16.0.0/12", NextHop: "10.0.9.9"}
		s.AddRoutes(s.routerID, static)
		s.wantFailures(s.sync(nodes...), 21, "its quota of 30 routes (Neutron's max_routes)")
		s.wantRouted(nodes[:29], static)
		s.wantAtMost(2, s.Requests().Where(routerWrite))

		s.ResetRequests()
		s.sync(nodes...)
		s.wantAtMost(1, s.Requests())

		s.wantFailures(s.sync(nodes[5:49]...), 15, "its quota of 30 routes")
		s.wantRouted(nodes[5:34], static)
		s.wantPairs(nodes[49])
	})
}

func TestRouteQuotaThatIsNotNamed(t *testing.T) {
	runSim(t, sim.Options{}, func(s *rig) {
		nodes := s.bootMany(20)
		s.SetHook(func(r sim.Request) sim.Fault {
			if routerWrite(r) && len(s.Router(s.routerID).Routes)+strings.Count(r.Body, "nexthop") > 7 {
				return sim.Fault{
					Status: http.StatusConflict,
					Body:   `{"NeutronError": {"type": "OverQuota", "message": "Too many."}}`,
				}
			}
			return sim.Fault{}
		})
		s.wantFailures(s.sync(nodes...), 13, "its route quota")
		s.wantRouted(nodes[:7])
	})
}

func TestBadNodesDoNotBlockOthers(t *testing.T) {
	runBothWays(t, sim.Options{Quotas: sim.Quotas{AddressPairs: 1}}, func(s *rig) {
		good, full := s.bootMany(3), s.boot(10)
		s.setPairs(full, "10.0.0.250")
		lost := nodeWith("lost", "", "10.244.11.0/24", "192.168.0.1")
		withoutAddress := nodeWith("new", "", "10.244.12.0/24", "")
		nodes := append([]Node{full, lost, withoutAddress}, good...)
		failures := s.sync(nodes...)
		s.wantFailures(failures[:1], 1, "AllowedAddressPairExhausted")
		s.wantFailures(failures[1:], 2, "the Node")
		s.wantRouted(good)
	})
}

func TestRefusedNextHopIsSingledOut(t *testing.T) {
	for _, missing := range [][]string{{extensionPairs}, {extensionPairs, extensionAtomic}} {
		runSim(t, sim.Options{Extensions: without(missing...)}, func(s *rig) {
			nodes := slices.Insert(s.bootMany(15), 6, nodeWith("lost", "", "10.244.99.0/24", "192.168.0.1"))
			s.AddRoutes(s.routerID, sim.Route{Destination: "10.244.0.0/24", NextHop: "10.0.9.9"})
			s.wantFailures(s.sync(nodes...), 1, "InvalidRoutes")
			if routes := s.Router(s.routerID).Routes; len(routes) != 15 {
				s.Errorf("want a route for each of the 15 good Nodes, got %v", routes)
			}
			s.wantAtMost(11, s.Requests().Writes())
		})
	}
}

func TestEmptyPortListRemovesNothing(t *testing.T) {
	runSim(t, sim.Options{}, func(s *rig) {
		ours, neighbour := s.boot(1), s.boot(100)
		s.routeByHand(neighbour)
		s.converge(ours)
		s.ResetRequests()
		noPorts := sim.Fault{Status: http.StatusOK, Body: `{"ports": []}`}
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/ports"), noPorts))
		s.sync()
		s.sync()
		s.wantAtMost(0, s.Requests().Writes())
		s.SetHook(nil)
		s.converge()
		s.wantRouted([]Node{neighbour})
	})
}

func TestSubnetsOfTheRouter(t *testing.T) {
	runSim(t, sim.Options{}, func(s *rig) {
		first := s.boot(0)
		bootOn := func(cidr, routerID, address, podRange string) Node {
			subnet := s.AddSubnet(sim.SubnetSpec{NetworkID: s.AddNetwork(sim.NetworkSpec{}).ID, CIDR: cidr, RouterID: routerID})
			ports := []sim.PortSpec{{FixedIPs: []sim.FixedIP{{SubnetID: subnet.ID, IPAddress: address}}}}
			server := s.AddServer(sim.ServerSpec{Name: "server", Ports: ports})
			return nodeWith("node", server.ID, podRange, address)
		}
		twin := bootOn("10.0.0.0/20", "", first.Internal[0].String(), "")
		s.converge(first)
		s.wantPairs(twin)

		late := bootOn("192.168.0.0/24", s.routerID, "192.168.0.10", "10.244.1.0/24")
		s.converge(first, late)
		s.wantRouted([]Node{first, late})
	})
}

func TestPreview(t *testing.T) {
	runSim(t, sim.Options{}, func(s *rig) {
		ours, neighbour := s.boot(1), s.boot(100)
		s.routeByHand(neighbour)
		steps, err := s.table.Preview(s.Context(), []Node{ours})
		s.check(err)
		add := Step{
			Node:        ours.Name,
			Destination: ours.PodRanges[0],
			NextHop:     ours.Internal[0],
			PortID:      s.portOf(ours).ID,
			Route:       Add,
			Pair:        Add,
		}
		if len(steps) != 2 {
			s.Fatalf("got %+v", steps)
		}
		if steps[0] != add || steps[1].Route != Leave || !strings.Contains(steps[1].Reason, neighbour.ServerID) {
			s.Errorf("got %+v", steps)
		}
		s.wantAtMost(0, s.Requests().Writes())
	})
}

func TestWrongSettings(t *testing.T) {
	wantError := func(err error, part string) {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
	_, err := NewTable(nil, "", clusterCIDRs())
	wantError(err, "[Route] router-id")
	_, err = NewTable(nil, "r", nil)
	wantError(err, "--cluster-cidr")
	runSim(t, sim.Options{Extensions: without(extensionRoutes, extensionAtomic)}, func(s *rig) {
		_, _, err := s.table.Sync(s.Context(), nil)
		wantError(err, "lacks the extension extraroute")
	})
	runSim(t, sim.Options{}, func(s *rig) {
		s.routerID = "my-router"
		s.restart()
		_, err := s.table.Preview(s.Context(), nil)
		wantError(err, "set [Route] router-id to the ID")
	})
}
