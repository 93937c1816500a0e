package lb

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/model"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestMembersAreReachedFromTheChosenAddressOfAPort(t *testing.T) {
	for chosen, want := range []string{"", "<nodes>"} {
		simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
			other := s.AddSubnet(sim.SubnetSpec{NetworkID: s.ids["private"], CIDR: "10.9.0.0/24"})
			port := s.AddPort(sim.PortSpec{FixedIPs: []sim.FixedIP{{SubnetID: s.ids["nodes"]}, {SubnetID: other.ID}}})
			web := s.service("web", internal, "port-id="+port.ID)
			web.Spec.LoadBalancerIP = port.FixedIPs[chosen].IPAddress
			s.converge(web)
			s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20")

			b := s.loadBalancerOf(web)
			if got := b.Pools[0].Members[0].SubnetID; b.VIPAddress != web.Spec.LoadBalancerIP || got != s.expand(want) {
				s.Errorf("with the VIP %s, a member names the subnet %q, want the VIP %s and %q",
					b.VIPAddress, got, web.Spec.LoadBalancerIP, want)
			}
		})
	}
}

func TestMembersNameASubnetOnlyWhereOctaviaNeedsIt(t *testing.T) {
	for settings, want := range map[string]string{
		"":                         "",
		"subnet-id=<nodes>":        "",
		"member-subnet-id=<side4>": "<side4>",
		"lb-provider=ovn\nlb-method=SOURCE_IP_PORT": "<nodes>",
	} {
		simulate(t, sim.Options{}, settings+"\n", func(s *simCluster) {
			web := s.service("web")
			s.converge(web)
			s.addNodes(1)
			s.wantWrites(s.converge(web), "POST members")

			for _, m := range s.loadBalancerOf(web).Pools[0].Members {
				if m.SubnetID != s.expand(want) {
					s.Errorf("with %q, member %s names the subnet %q, want %q", settings, m.Name, m.SubnetID, want)
				}
			}
		})
	}
}

func TestNodesWithoutAddressesStayMembers(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		known := slices.Clone(s.nodes)
		for i := range s.nodes {
			s.nodes[i].Addresses = nil
			s.wantWrites(s.converge(web))
		}
		s.nodes = nil
		s.wantWrites(s.converge(web))
		s.wantNotice(reasonNoMembers, "the members stay")

		s.nodes = known
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, http.MethodGet, "/members"), unavailable()))
		s.restart()
		s.wantRefusal(web, "503")
	})
}

func TestReplacingANodeTakesOneWritePerPoolAndStep(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		s.addNodes(98)
		web := s.service("web")
		for port := range int32(9) {
			web.Spec.Ports = append(web.Spec.Ports, tcp(81+port))
		}
		s.converge(web)
		stays := s.loadBalancerOf(web).Pools[0].Members[1].ID
		change := func(write string) {
			s.Helper()
			writes := s.converge(web)
			s.wantWrites(writes, slices.Repeat([]string{write}, 10)...)

			for i := 1; i < len(writes); i++ {
				if gap := writes[i].Time.Sub(writes[i-1].Time); gap > sim.LabDurations().LoadBalancerChange+time.Second {
					s.Errorf("write %d came %s after the last, by the simulated clock", i, gap)
				}
			}
		}
		s.addNodes(1)
		change("POST members")
		s.nodes[0].Leaving = true
		change("PUT members")
		if !strings.Contains(s.view(web), "[node-0:30080*0 ") || s.last.RecheckIn <= 0 || s.last.RecheckIn > drainTime {
			s.Errorf("the Node is not drained, to be removed in %s:\n%s", s.last.RecheckIn, s.view(web))
		}
		s.restart()
		time.Sleep(drainTime)
		change("DELETE members")
		if members := s.loadBalancerOf(web).Pools[0].Members; len(members) != 100 || members[0].ID != stays {
			s.Error("other members were replaced")
		}
	})
}

func TestMembersFollowANodeThatReturnsOrMoves(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		for _, leaving := range []bool{true, false} {
			s.nodes[0].Leaving = leaving
			s.wantWrites(s.converge(web), "PUT members")
		}
		s.nodes[1].Addresses = []netip.Addr{netip.MustParseAddr("10.0.9.9")}
		s.wantWrites(s.converge(web), "PUT members")
		s.wantView(web, "80/TCP members [10.0.9.9:30080 node-0:30080]")
	})
}

func TestANodeBecomesAMemberOnlyOnceItIsReady(t *testing.T) {
	forEachProvider(t, func(s *simCluster, web *corev1.Service) {
		s.nodes[0].NotReady, s.nodes[1].NotReady = true, true
		s.converge(web)
		s.wantBackends(web, "node-0 node-1") // or there would be none

		s.addNodes(1)
		s.nodes[2].NotReady = true
		s.wantWrites(s.converge(web))

		s.nodes[2].NotReady = false
		s.wantWrites(s.converge(web), "POST members", "POST members")
		s.wantBackends(web, "node-0 node-1 node-2")
	})
}

// useNodeWithTwoPorts makes the only Node one with a port on <nodes> and a second on <side4>.
func (s *simCluster) useNodeWithTwoPorts() (portIDs []string) {
	server := s.AddServer(sim.ServerSpec{Name: "twice", Ports: []sim.PortSpec{
		{FixedIPs: []sim.FixedIP{{SubnetID: s.ids["nodes"]}}},
		{NetworkID: s.ids["side"], FixedIPs: []sim.FixedIP{{SubnetID: s.ids["side4"]}}},
	}})
	s.nodes = []model.Node{{Name: server.Name, ServerID: server.ID}}
	for _, id := range server.PortIDs {
		s.nodes[0].Addresses = append(s.nodes[0].Addresses, netip.MustParseAddr(s.Port(id).FixedIPs[0].IPAddress))
	}
	return server.PortIDs
}

func TestATakeoverHoldsTheMoveOfAMemberToItsNodesOtherPort(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		s.useNodeWithTwoPorts()
		web := s.addExisting(existingLB{})
		s.annotate(web, "member-subnet-id=<side4>")
		s.wantWrites(s.converge(web), "PUT loadbalancers")
		s.wantNotice(reasonHeld, s.expand("the Nodes' addresses on subnet <side4>"))

		s.annotate(web, "apply-held-changes=true")
		s.converge(web)
		s.wantNoNotices()

		members := s.loadBalancerOf(web).Pools[0].Members
		if want := s.nodes[0].Addresses[1].String(); len(members) != 1 || members[0].Address != want {
			s.Errorf("the members are %+v, want one with %s", members, want)
		}
	})
}

func TestANodeWithTwoPortsIsAMemberOnTheSubnetThatIsNamed(t *testing.T) {
	for _, settings := range []string{managedGroups, ovnWithGroups} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			portIDs := s.useNodeWithTwoPorts()
			web := s.service("web", "member-subnet-id=<side4>")
			s.converge(web)
			s.wantView(web, "vip on <nodes>", "80/TCP members on [<side4>]")

			member := s.loadBalancerOf(web).Pools[0].Members[0]
			if want := fmt.Sprint(s.nodes[0].Addresses[1]); member.Address != want {
				s.Errorf("the member has %s, want %s", member.Address, want)
			}
			if !slices.Contains(s.Port(portIDs[1]).SecurityGroups, s.SecurityGroups()[0].ID) {
				s.Error("the member's port lacks the Service's security group")
			}
		})
	}
}
