package lb

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/lb/model"
	"cleat/internal/sim"
)

// gateway returns the model of a Gateway shop/web, made without any Kubernetes type. Its two listeners share one of its
// three pools. That pool's members are pods, those of the second are Nodes, and no listener uses the second or third.
func (s *simCluster) gateway() *model.LoadBalancer {
	return &model.LoadBalancer{
		Owner:     model.Owner{Kind: "Gateway", Namespace: "shop", Name: "web", UID: "gateway-uid"},
		Address:   model.Address{Families: []model.Family{model.IPv4}},
		Placement: model.Placement{SubnetID: s.ids["nodes"]},
		Listeners: []model.Listener{
			{Protocol: model.HTTP, PortNumber: 80, PoolKey: "shop/front:8080"},
			{Protocol: model.TerminatedHTTPS, PortNumber: 443, PoolKey: "shop/front:8080", TLSRef: s.ids["cert"]},
		},
		Pools: []model.Pool{
			{Key: "shop/front:8080", Protocol: model.HTTP, Members: pods("10.244.0.5:8080", "10.244.0.5:8081")},
			{Key: "shop/api:9000", Protocol: model.HTTP, OnNodes: true, NodePort: 30900},
			{
				Key: "shop/canary:8080", Protocol: model.HTTP, Members: pods("10.244.1.7:8080"),
				Monitor: model.Monitor{Enabled: true, Delay: 5, Timeout: 3, MaxRetries: 1, MaxRetriesDown: 3},
			},
		},
		Nodes: model.Nodes{All: s.nodes},
	}
}

func pods(addresses ...string) []model.Member {
	var members []model.Member
	for _, address := range addresses {
		members = append(members, model.Member{Name: "pod", Address: netip.MustParseAddrPort(address)})
	}
	return members
}

// convergeModel wants one pass to do all the work, and a further one to write nothing. It records the outcome in the
// model as a front end would, and returns the writes.
func (s *simCluster) convergeModel(want *model.LoadBalancer) sim.Requests {
	s.Helper()
	pass := func() {
		result, err := s.manager.Ensure(s.Context(), want)
		s.check(err)
		want.Record = model.Record{LoadBalancerID: result.LoadBalancerID, Published: result.Status.Addresses, HasStatus: true}
	}

	writes := s.writesOf(pass)
	s.wantNoWrites(pass)
	return writes
}

// wantPools compares the pools of a load balancer, each given as its protocol, its listeners' ports and its members.
func (s *simCluster) wantPools(loadBalancerID string, want ...string) {
	s.Helper()
	b := s.LoadBalancer(loadBalancerID)

	var got []string
	for _, pool := range b.Pools {
		var ports, members []string
		for _, l := range b.Listeners {
			if l.DefaultPoolID == pool.ID {
				ports = append(ports, fmt.Sprint(l.ProtocolPort))
			}
		}
		for _, m := range pool.Members {
			host := m.Address
			if !strings.HasPrefix(host, "10.244.") {
				host = s.holderOf(host)
			}
			members = append(members, fmt.Sprintf("%s:%d", host, m.ProtocolPort))
		}
		slices.Sort(ports)
		slices.Sort(members)

		text := fmt.Sprintf("%s %v %v", pool.Protocol, ports, members)
		if pool.Monitor != nil {
			text += " monitored"
		}
		got = append(got, text)
	}

	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		s.Errorf("the pools differ (-want +got):\n%s", diff)
	}
}

func (s *simCluster) wantGatewayPools(loadBalancerID string, others ...string) {
	s.Helper()
	s.wantPools(loadBalancerID, append(others,
		"HTTP [443 80] [10.244.0.5:8080 10.244.0.5:8081]",
		"HTTP [] [node-0:30900 node-1:30900]",
		"HTTP [] [10.244.1.7:8080] monitored")...)
}

func (s *simCluster) deleteModel(want *model.LoadBalancer) {
	s.Helper()
	_, err := s.manager.Delete(s.Context(), want)
	s.check(err)
}

func TestAnOwnerOfAnotherKindLivesBesideAServiceOfItsName(t *testing.T) {
	for name, gatewayGoesFirst := range map[string]bool{"the Gateway goes first": true, "the Service goes first": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
				groups := len(s.SecurityGroups())
				web, gateway := s.service("web"), s.gateway()
				s.converge(web)
				s.convergeModel(gateway)

				s.restart()
				s.wantWrites(s.converge(web))
				s.wantWrites(s.convergeModel(gateway))
				s.wantCounts(2, 2, groups+2)
				s.wantPools(s.loadBalancerOf(web).ID, "TCP [80] [node-0:30080 node-1:30080]")
				s.wantGatewayPools(gateway.Record.LoadBalancerID)

				if gatewayGoesFirst {
					s.deleteModel(gateway)
					s.wantWrites(s.converge(web))
				} else {
					s.remove(web)
					s.wantWrites(s.convergeModel(gateway))
				}
				s.wantCounts(1, 1, groups+1)
			})
		})
	}
}

func TestAnotherKindsMarksNameTheKind(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		gateway := s.gateway()
		s.convergeModel(gateway)

		b := s.LoadBalancer(gateway.Record.LoadBalancerID)
		tags := slices.Sorted(slices.Values(b.Tags))
		got := slices.Concat([]string{b.Name, b.Pools[0].Name, s.FloatingIPs()[0].Description}, tags)
		want := []string{
			"cleat_v1_Gateway_kubernetes_shop_web",
			"pool_k25d64744eafb008c0b3febde500575f5_cleat_v1_Gateway_kubernetes_shop_web",
			"Floating IP for Kubernetes object Gateway/shop/web from cluster kubernetes [cleat.v1 cluster-a/gateway-uid]",
			"cleat.v1.created=cluster-a/Gateway/shop/web/52bb1b7b",
			"cleat_v1_Gateway_kubernetes_shop_web",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			s.Error(diff)
		}
	})
}

func TestAnotherKindGainsNothingByNamingTheLoadBalancerOfAServiceOfItsName(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web, gateway := s.service("web"), s.gateway()
		s.converge(web)
		gateway.Record.LoadBalancerID = s.loadBalancerOf(web).ID

		s.wantNoWrites(func() {
			_, err := s.manager.Ensure(s.Context(), gateway)
			s.wantError(err, "port 80/TCP", "belongs to kube_service_kubernetes_shop_web")

			s.deleteModel(gateway)
		})
	})
}

func TestAGuestOfAnotherKindTakesAllItsPoolsAlong(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		const servicePool = "TCP [25] [node-0:30025 node-1:30025]"
		web, gateway := s.service("web"), s.gateway()
		web.Spec.Ports[0] = tcp(25)
		s.converge(web)
		id := s.loadBalancerOf(web).ID

		gateway.Record.LoadBalancerID = id
		s.convergeModel(gateway)
		s.wantWrites(s.converge(web))
		s.wantGatewayPools(id, servicePool)

		s.deleteModel(gateway)
		s.wantPools(id, servicePool)
		s.wantWrites(s.converge(web))
	})
}

func TestPoolsAreMatchedByTheirKeys(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		gateway := s.gateway()
		s.convergeModel(gateway)
		id := gateway.Record.LoadBalancerID

		slices.Reverse(gateway.Pools)
		slices.Reverse(gateway.Listeners)
		s.wantWrites(s.convergeModel(gateway))

		slices.Reverse(gateway.Pools)

		gateway.Listeners[0].PoolKey = "shop/canary:8080"
		s.wantWrites(s.convergeModel(gateway), "PUT listeners")

		gateway.Pools[0].Members = pods("10.244.0.5:8080")
		s.wantWrites(s.convergeModel(gateway), "DELETE members")

		// The successor of a pool is full before the listener turns to it, and the old pool goes only after that.
		gateway.Pools[0].Protocol = model.Proxy
		s.wantWrites(s.convergeModel(gateway), "POST pools", "POST members", "PUT listeners", "DELETE pools")

		gateway.Pools = slices.Delete(gateway.Pools, 1, 2)
		s.wantWrites(s.convergeModel(gateway), "DELETE pools")
		s.wantPools(id, "PROXY [80] [10.244.0.5:8080]", "HTTP [443] [10.244.1.7:8080] monitored")
	})
}

func TestAListenerDoesNotTurnToAPoolThatCouldNotBeFilled(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		gateway := s.gateway()
		s.convergeModel(gateway)

		gateway.Pools[0].Protocol = model.Proxy
		s.failRequests(sim.Octavia, http.MethodPut, "/members", http.StatusBadRequest)
		for range 2 {
			_, err := s.manager.Ensure(s.Context(), gateway)
			s.wantError(err, "members")
			s.wantGatewayPools(gateway.Record.LoadBalancerID, "PROXY [] []")
		}
	})
}

func TestAnInconsistentModelIsRefusedBeforeAnyWrite(t *testing.T) {
	for part, edit := range map[string]func(*model.LoadBalancer){
		"the owner's kind":  func(b *model.LoadBalancer) { b.Owner.Kind = "" },
		"no address family": func(b *model.LoadBalancer) { b.Address.Families = nil },
		"two pools":         func(b *model.LoadBalancer) { b.Pools[1].Key = b.Pools[0].Key },
		"two listeners":     func(b *model.LoadBalancer) { b.Listeners[1].PortNumber = 80 },
		"unknown pool":      func(b *model.LoadBalancer) { b.Listeners[0].PoolKey = "none" },
		"has 2 listeners":   func(b *model.LoadBalancer) { b.Pools[0].Dedicated = true },
	} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			gateway := s.gateway()
			edit(gateway)
			s.wantNoWrites(func() {
				_, err := s.manager.Ensure(s.Context(), gateway)
				s.wantError(err, part)
			})
		})
	}
}

func TestAListenerThatGetsADedicatedPoolLeavesTheSharedOneAlone(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		gateway := s.gateway()
		s.convergeModel(gateway)

		own := model.Pool{Key: "own", Dedicated: true, Protocol: model.HTTP, Members: pods("10.244.2.2:80")}
		gateway.Pools = append(gateway.Pools[:1], own)
		gateway.Listeners[0].PoolKey = own.Key
		s.convergeModel(gateway)
		s.wantPools(gateway.Record.LoadBalancerID,
			"HTTP [80] [10.244.2.2:80]", "HTTP [443] [10.244.0.5:8080 10.244.0.5:8081]")
	})
}

func TestPoolsThatAProviderCannotServeAreRefusedBeforeAnyWrite(t *testing.T) {
	for settings, part := range map[string]string{
		"lb-provider = ovn\n":                         "cannot monitor pool shop/canary:8080",
		"provider-requires-serial-api-calls = true\n": "must be made without a listener",
	} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			s.wantNoWrites(func() {
				_, err := s.manager.Ensure(s.Context(), s.gateway())
				s.wantError(err, part)
			})
		})
	}
}

func TestAnInconsistentModelDoesNotHoldUpItsRemoval(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		groups := len(s.SecurityGroups())
		gateway := s.gateway()
		s.convergeModel(gateway)

		gateway.Listeners[0].PoolKey = "none"
		s.deleteModel(gateway)
		s.wantCounts(0, 0, groups)
	})
}
