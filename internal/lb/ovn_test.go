package lb

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/model"
	"cleat/internal/sim"
)

func TestOnOVNOrdinaryWorkRaisesNoWarningAndSendsNoWriteTwice(t *testing.T) {
	for _, settings := range []string{onOVN, onOVN + "create-monitor = true\ncascade-delete = false\n"} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			ports := len(s.Ports())
			web := s.service("web")
			web.Spec.Ports = []corev1.ServicePort{tcp(80), tcp(443), udp(80)}
			addTwoNodes := func() {
				s.addNodes(2)
				ports += 2
			}
			turnLocal := func() {
				makeLocal(web)
				s.placePods(web, "node-2")
			}
			turnCluster := func() { web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = "", 0 }

			for _, edit := range []struct {
				what     string
				do       func()
				backends string
			}{
				{"a new Service", func() {}, "node-0 node-1"},
				{"a changed node port", func() { web.Spec.Ports[0].NodePort = 30999 }, "node-0 node-1"},
				{"two more Nodes", addTwoNodes, "node-0 node-1 node-2 node-3"},
				{"two leaving Nodes", func() { s.nodes[0].Leaving, s.nodes[1].Leaving = true, true }, "node-2 node-3"},
				{"a removed port", func() { web.Spec.Ports = slices.Delete(web.Spec.Ports, 1, 2) }, "node-2 node-3"},
				{"a changed port", func() { web.Spec.Ports[0].Port = 8080 }, "node-2 node-3"},
				{"Local", turnLocal, "node-2"},
				{"a pod that moves", func() { s.placePods(web, "node-3") }, "node-3"},
				{"the monitor's delay", func() { s.annotate(web, "health-monitor-delay=9") }, "node-3"},
				{"Cluster", turnCluster, "node-2 node-3"},
			} {
				edit.do()
				s.wantCleanWrites(edit.what, func() { s.converge(web) })
				s.wantBackends(web, edit.backends)
			}

			s.wantCleanWrites("the deletion", func() { s.remove(web) })
			s.wantCounts(0, 0, 0)
			if len(s.Ports()) != ports {
				s.Errorf("%d ports are left", len(s.Ports())-ports)
			}
		})
	}
}

func TestOnOVNAPassThatFindsChildrenAtWorkWaitsForThem(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
			web := s.service("web", internal)
			web.Spec.Ports = append(web.Spec.Ports, tcp(443))
			s.failWrite(writeFailure{fault: sim.Fault{LoseReply: true}, crash: true}, 1, s.ensuring(web))
			time.Sleep(sim.LabDurations().LoadBalancerCreate)

			if deleted {
				s.wantWrites(s.writesOf(func() { s.remove(web) }), "DELETE loadbalancers")
				s.wantCounts(0, 0, 0)
				return
			}
			s.wantWrites(s.converge(web))
			s.wantBackends(web, "node-0 node-1")
		})
	}
}

func TestOnOVNAMemberThatStaysPendingDelaysOnlyOnce(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		member := s.loadBalancerOf(web).Pools[0].Members[0].ID
		s.SetProvisioningStatus(member, "PENDING_UPDATE")
		s.restart()
		s.addNodes(1)
		s.wantError(s.pass(web), "member "+member+" has been PENDING_UPDATE")
		s.wantWrites(s.converge(web), "POST members")
	})
}

func TestOnOVNAServiceThatLeavesCutsOffNoOther(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		owner, guest := s.addSharingPair(monitored, "health-monitor-delay=9")
		s.wantCleanWrites("the guest leaves", func() { s.remove(guest) })
		s.wantBackends(owner, "node-0 node-1")
		s.wantWrites(s.converge(owner))
	})
}

func TestOnOVNALeavingNodeOrAMovingPodCostsNoMonitor(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		owner, guest := s.addSharingPair(monitored)
		s.nodes[0].Leaving = true
		s.wantWrites(s.converge(guest), "DELETE members")
		s.wantWrites(s.converge(owner), "DELETE members")

		s.addNodes(1)
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		makeLocal(web)
		s.placePods(web, "node-1")
		s.converge(web)
		s.placePods(web, "node-2")
		s.wantWrites(s.converge(web), "PUT members", "PUT members")
		s.wantBackends(web, "node-2")
	})
}

func TestOnOVNAMonitorThatCannotBePausedKeepsItsMembersWhileAnotherPortCloses(t *testing.T) {
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
			web := s.service("web", monitored)
			web.Spec.Ports = append(web.Spec.Ports, tcp(443))
			s.converge(web)

			web.Spec.Ports = web.Spec.Ports[:1]
			s.failRequests(sim.Octavia, http.MethodDelete, "/healthmonitors/", status)
			s.wantError(s.pass(web), fmt.Sprint(status))
			s.wantBackends(web, "node-0 node-1")
			if len(s.loadBalancerOf(web).Listeners) != 1 {
				s.Errorf("the removed port is still open:\n%s", s.view(web))
			}

			s.SetHook(nil)
			s.converge(web)
			s.wantBackends(web, "node-0 node-1")
			s.wantView(web, "80/TCP monitor TCP", "spare pools 0")
		})
	}
}

// withHandMadeMonitor returns a Service whose next pass must pause the monitor "mine".
func (s *simCluster) withHandMadeMonitor() *corev1.Service {
	web := s.service("web")
	s.converge(web)
	s.byHand(sim.Octavia, http.MethodPost, "/healthmonitors", fmt.Sprintf(
		`{"healthmonitor": {"name": "mine", "pool_id": %q, "type": "TCP", "delay": 7, "timeout": 3, "max_retries": 1}}`,
		s.loadBalancerOf(web).Pools[0].ID))
	time.Sleep(time.Minute)
	web.Spec.Ports[0].NodePort = 30999
	return web
}

func TestOnOVNAPausedMonitorIsMadeAgainAlthoughReadsFail(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.withHandMadeMonitor()
		var paused atomic.Bool
		s.SetHook(func(r sim.Request) sim.Fault {
			if r.Method != http.MethodGet && strings.Contains(r.Path, "/healthmonitors") {
				paused.Store(r.Method == http.MethodDelete)
			}
			if paused.Load() && r.Method == http.MethodGet && strings.Contains(r.Path, "/listeners") {
				return sim.Fault{Status: http.StatusInternalServerError}
			}
			return sim.Fault{}
		})
		s.wantError(s.pass(web), "500")

		s.SetHook(nil)
		s.converge(web)
		s.wantView(web, "80/TCP monitor TCP")
		s.wantBackends(web, "node-0 node-1")
	})
}

func TestOnOVNAMonitorThatCannotBeMadeAgainIsNamed(t *testing.T) {
	for _, status := range []int{http.StatusInternalServerError, http.StatusConflict} {
		simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
			web := s.withHandMadeMonitor()
			s.failRequests(sim.Octavia, http.MethodPost, "/healthmonitors", status)
			s.wantError(s.pass(web), `name "mine", type TCP, delay 7`, "create it again")
		})
	}
}

func TestOnOVNALeavingNodeGoesOnServingTheLocalServiceThatShares(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		owner, guest := s.addSharingPair()
		makeLocal(guest)
		s.placePods(guest, "node-0")
		s.converge(guest)

		s.nodes[0].Leaving = true
		s.converge(owner)
		s.converge(guest)
		s.wantBackends(owner, "node-1")
		s.wantBackends(guest, "node-0")
	})
}

func TestOnOVNALoadBalancerInErrorIsReportedAlthoughAChildIsPending(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		b := s.loadBalancerOf(web)
		s.SetProvisioningStatus(b.Pools[0].ID, "PENDING_UPDATE")
		s.SetProvisioningStatus(b.ID, "ERROR")
		s.restart()
		s.wantRefusal(web, "is in ERROR", "failover")
	})
}

func TestOnOVNMembersNameTheirOwnSubnet(t *testing.T) {
	for _, rangeIsUsedTwice := range []bool{false, true} {
		simulate(t, sim.Options{}, onOVN+"subnet-id = <side4>\n", func(s *simCluster) {
			if rangeIsUsedTwice {
				s.AddSubnet(sim.SubnetSpec{NetworkID: s.AddNetwork(sim.NetworkSpec{}).ID, CIDR: "10.0.0.0/20"})
			}
			server := s.AddServer(sim.ServerSpec{Name: "afar", Ports: []sim.PortSpec{
				{NetworkID: s.ids["side"], FixedIPs: []sim.FixedIP{{SubnetID: s.ids["side4"]}}},
			}})
			s.nodes = append(s.nodes, model.Node{
				Name:      server.Name,
				ServerID:  server.ID,
				Addresses: []netip.Addr{netip.MustParseAddr(server.FixedIPs[0])},
			})

			web := s.service("web")
			makeLocal(web)
			s.converge(web)
			s.wantView(web, "vip on <side4>")
			s.wantBackends(web, "afar node-0 node-1")
			s.wantNoNotices()
		})
	}
}

// addExistingOVN makes, as cloud-provider-openstack does, a load balancer whose members name the VIP's subnet
// and are on another.
func (s *simCluster) addExistingOVN(tags, monitor string) *corev1.Service {
	var members []string
	for _, node := range s.nodes {
		members = append(members, fmt.Sprintf(
			`{"name": %q, "address": "%s", "protocol_port": 30080, "subnet_id": "<side4>"}`,
			node.Name, node.Addresses[0]))
	}
	id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers",
		fmt.Sprintf(`{"loadbalancer": {"name": %[1]q, "tags": [%[1]q %[2]s], "provider": "ovn",
		"vip_subnet_id": "<side4>", "listeners": [{"name": "listener_0_%[1]s", "tags": [%[1]q],
		"protocol": "TCP", "protocol_port": 80,
		"default_pool":
		{"name": "pool_0_%[1]s", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": [%[3]s] %[4]s}}]}}`,
			webName, tags, strings.Join(members, ", "), monitor))
	return s.service("web", internal, "load-balancer-id="+id, fmt.Sprint("enable-health-monitor=", monitor != ""))
}

func TestOnOVNMembersOnAWrongSubnetAreReplaced(t *testing.T) {
	const (
		claim   = `, "cleat.v1.created=cluster-a/shop/web/8a452e2e"`
		monitor = `, "healthmonitor": {"name": "monitor_0_` + webName + `", ` +
			`"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1}`
	)
	for name, test := range map[string]struct{ tags, monitor, want string }{
		"own and dead":        {claim, monitor, "<nodes>"},
		"own and serving":     {claim, "", "<nodes>"},
		"adopted and dead":    {"", monitor, "<nodes>"},
		"adopted and serving": {"", "", "<side4>"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, onOVN+"subnet-id = <side4>\n", func(s *simCluster) {
				web := s.addExistingOVN(test.tags, test.monitor)
				seen := s.watchBackends(web, tcp(80), func() { s.converge(web) })
				s.wantView(web, "80/TCP members on ["+test.want+"]")
				s.wantBackends(web, "node-0 node-1")
				if test.monitor == "" && slices.Contains(seen, "") {
					s.Errorf("a port that served was closed meanwhile: %q", seen)
				}
			})
		})
	}
}

func TestOnOVNAffinityIsChangedInPlaceAndSaidToHaveNoEffect(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		s.wantWrites(s.converge(web), "PUT pools")
		s.wantNotice(reasonSettingIgnored, "spec.sessionAffinity has no effect")

		web.Spec.SessionAffinity = corev1.ServiceAffinityNone
		s.wantCleanWrites("no affinity", func() { s.wantWrites(s.converge(web), "PUT pools") })
	})
}

func TestOnOVNARebuiltPoolGetsItsMonitorOnceItHasThePort(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web", monitored)
		s.converge(web)
		s.SetProvisioningStatus(s.loadBalancerOf(web).Pools[0].ID, "ERROR")
		s.wantWrites(s.converge(web), "POST pools", "PUT members", "PUT listeners", "DELETE pools", "POST healthmonitors")
		s.wantBackends(web, "node-0 node-1")
	})
}

func TestOnOVNSCTPIsServedWithoutAMonitor(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, corev1.ServicePort{Protocol: corev1.ProtocolSCTP, Port: 9, NodePort: 30009})
		makeLocal(web)
		s.placePods(web, "node-1")
		s.converge(web)
		s.wantView(web, "80/TCP monitor TCP", "9/SCTP no monitor", "9/SCTP members [node-1:30009]")
		s.wantNoNotices()

		s.annotate(web, monitored)
		s.wantWrites(s.converge(web))
		s.wantNotice(reasonSettingIgnored, "9/SCTP is served without a health monitor")
	})
}

func TestOnOVNAPortOfTheUsersIsRefusedWithTheCause(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		s.wantError(s.pass(s.service("web", "port-id=<spare>")), "already allocated",
			"the ovn provider cannot use port <spare>", "remove the annotation")
	})
}
