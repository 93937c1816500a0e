package lb

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cleat/internal/sim"
)

const fromSubnet = allNodePorts + `, "remote_ip_prefix": "10.0.0.0/20"`

// diagnose runs a pass, and wants one obstacle with the parts in its notice, or none if there are no parts.
func (s *simCluster) diagnose(service *corev1.Service, hasEndpoints bool, parts ...string) {
	s.Helper()
	time.Sleep(time.Second)
	endpoint := discoveryv1.Endpoint{Conditions: discoveryv1.EndpointConditions{Ready: &hasEndpoints}}
	s.pods = map[string][]*discoveryv1.EndpointSlice{service.Name: {{Endpoints: []discoveryv1.Endpoint{endpoint}}}}
	s.check(s.pass(service))
	diagnosis, err := s.manager.Diagnose(s.Context(), s.last.Observation)
	s.check(err)

	if len(diagnosis.Obstacles) != min(len(parts), 1) {
		s.Fatalf("want %q, got %+v", parts, diagnosis.Obstacles)
	}
	for _, part := range parts {
		notice := diagnosis.Obstacles[0].Notice()
		if !strings.Contains(notice.Reason+": "+notice.Message, s.expand(part)) {
			s.Errorf("want %q in %q", s.expand(part), notice)
		}
	}
}

func TestDefaultGroupsMakeAServiceUnreachableUntilTheNamedRuleIsAdded(t *testing.T) {
	for settings, source := range map[string]string{"": "10.0.0.0/20", onOVN: "0.0.0.0/0"} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			web, group := s.service("web"), s.nodePort(0).SecurityGroups[0]
			s.diagnose(web, false, reasonUnreachable, `("default")`, "manage-security-groups = true",
				"openstack security group rule create --ingress --ethertype IPv4 --protocol tcp "+
					"--dst-port 30080 --remote-ip "+source+" "+group)

			s.byHand(sim.Neutron, http.MethodPost, "/security-group-rules",
				`{"security_group_rule": {"security_group_id": "`+group+
					`", "direction": "ingress", "protocol": "tcp", `+
					`"port_range_min": 30080, "port_range_max": 30080, "remote_ip_prefix": "`+source+`"}}`)
			s.diagnose(web, true)
		})
	}
}

func TestWhichSetUpsLoseTraffic(t *testing.T) {
	open := func(fields string, nodes ...int) func(*simCluster, *corev1.Service) {
		return func(s *simCluster, _ *corev1.Service) { s.giveGroup("nodes", fields, nodes...) }
	}
	for name, test := range map[string]struct {
		options  sim.Options
		settings string
		arrange  func(*simCluster, *corev1.Service)
		want     []string
	}{
		"managed": {
			settings: managedGroups,
			arrange:  func(_ *simCluster, web *corev1.Service) { makeLocal(web) },
		},
		"managed, ovn": {
			settings: ovnWithGroups,
			arrange:  func(_ *simCluster, web *corev1.Service) { admitOnly(web, "192.0.2.0/24") },
		},
		"the subnet, for amphora": {arrange: open(fromSubnet, 0, 1)},
		"the subnet, for ovn": {
			settings: onOVN,
			arrange:  open(fromSubnet, 0, 1),
			want:     []string{reasonUnreachable, "30080/tcp from 0.0.0.0/0"},
		},
		"chosen clients, for ovn": {settings: onOVN, arrange: open(`"remote_ip_prefix": "192.0.2.0/24"`, 0, 1)},
		"the pods, for ovn": {
			settings: onOVN,
			want:     []string{reasonUnreachable},
			arrange: func(s *simCluster, _ *corev1.Service) {
				s.nodes[0].PodRanges = []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}
				s.giveGroup("nodes", `"remote_ip_prefix": "10.244.0.0/16"`, 0, 1)
			},
		},
		"clients around the pods, for ovn": {settings: onOVN, arrange: func(s *simCluster, _ *corev1.Service) {
			s.nodes[0].PodRanges = []netip.Prefix{netip.MustParsePrefix("172.20.1.0/24")}
			s.giveGroup("nodes", `"remote_ip_prefix": "172.16.0.0/12"`, 0, 1)
		}},
		"a bastion's group, for amphora": {
			want: []string{reasonUnreachable},
			arrange: func(s *simCluster, _ *corev1.Service) {
				s.giveGroup("bastion", `"protocol": "icmp"`)
				s.giveGroup("nodes", `"remote_group_id": "<bastion>"`, 0, 1)
			},
		},
		"internal, ovn": {settings: onOVN, arrange: func(s *simCluster, web *corev1.Service) { s.annotate(web, internal) }},
		"one Node":      {arrange: open(fromSubnet, 0), want: []string{reasonNodesUnreachable, "some Nodes"}},
		"UDP": {
			want: []string{reasonUnreachable, "--protocol udp --dst-port 31053"},
			arrange: func(s *simCluster, web *corev1.Service) {
				s.giveGroup("nodes", fromSubnet, 0, 1)
				web.Spec.Ports = append(web.Spec.Ports, udp(53))
			},
		},
		"the health check node port": {
			want: []string{reasonUnreachable, "--dst-port 32000"},
			arrange: func(s *simCluster, web *corev1.Service) {
				s.giveGroup("nodes", `"protocol": "tcp", "port_range_min": 30080, "port_range_max": 30080`, 0, 1)
				makeLocal(web)
			},
		},
		"no port security": {arrange: func(s *simCluster, _ *corev1.Service) {
			for node := range s.nodes {
				s.disablePortSecurity(s.nodePort(node).ID)
			}
		}},
		"no port-security extension": {
			options: sim.Options{Extensions: sim.ExtensionsWithout("port-security")},
			arrange: open(`"protocol": "udp"`),
			want:    []string{reasonUnreachable},
		},
		"groups that may not be read": {arrange: func(s *simCluster, _ *corev1.Service) {
			s.failRequests(sim.Neutron, http.MethodGet, "/security-groups", http.StatusForbidden)
		}},
		"stateless, without egress": {
			options: sim.Options{StatelessGroups: true}, settings: managedGroups,
			want: []string{reasonUnreachable, "stateless", "--egress"},
			arrange: func(s *simCluster, _ *corev1.Service) {
				groups, err := s.manager.clients.api.SecurityGroups(s.Context())
				s.check(err)
				for _, rule := range groups[0].Rules {
					s.byHand(sim.Neutron, http.MethodDelete, "/security-group-rules/"+rule.ID, "")
				}
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.options, test.settings, func(s *simCluster) {
				web := s.service("web")
				test.arrange(s, web)
				s.diagnose(web, true, test.want...)
			})
		})
	}
}

func TestMembersAreDownOnlyIfAllFailAlthoughAPodIsReady(t *testing.T) {
	for _, test := range []struct {
		statuses     []string
		hasEndpoints bool
		want         []string
	}{
		{[]string{"OFFLINE", "OFFLINE"}, true, nil},
		{[]string{"NO_MONITOR", "NO_MONITOR"}, true, nil},
		{[]string{"ERROR", "ONLINE"}, true, nil},
		{[]string{"ERROR", "ERROR"}, false, nil},
		{[]string{"ERROR", "ERROR"}, true, []string{reasonUnreachable, "operating status ERROR", "port 32000"}},
	} {
		simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
			web := s.service("web")
			makeLocal(web)
			s.converge(web)

			pool := s.loadBalancerOf(web).Pools[0]
			for i, member := range pool.Members {
				s.SetOperatingStatus(member.ID, test.statuses[i])
			}
			if slices.Contains(test.statuses, "ERROR") { // the pool's status may be behind that of its members
				s.SetOperatingStatus(pool.ID, "ERROR")
			}
			s.diagnose(web, test.hasEndpoints, test.want...)
		})
	}
}

// diagnoseLater diagnoses a Service outside a pass.
func (s *simCluster) diagnoseLater(service *corev1.Service) Diagnosis {
	s.Helper()
	time.Sleep(time.Minute)
	observation, err := s.manager.Observe(s.Context(), s.modelOf(service))
	s.check(err)
	diagnosis, err := s.manager.Diagnose(s.Context(), observation)
	s.check(err)
	return diagnosis
}

func (s *simCluster) wantOnly(obstacles []Obstacle, part string) {
	s.Helper()
	if len(obstacles) != 1 || !strings.Contains(obstacles[0].Problem, part) {
		s.Fatalf("want %q, got %+v", part, obstacles)
	}
}

func TestALocalServiceWithItsPodsOnNoMemberIsUnreachable(t *testing.T) {
	for _, settings := range []string{managedGroups, ovnWithGroups} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			web := s.service("web", "node-selector=side=left")
			makeLocal(web)
			s.placePods(web, "node-1")
			s.converge(web)
			s.wantOnly(s.diagnoseLater(web).Obstacles, "no Node with a ready pod is a member")

			s.placePods(web, "node-0~", "node-1")
			if got := s.diagnoseLater(web).Obstacles; len(got) > 0 {
				s.Errorf("while a member's pod still answers: %+v", got)
			}
		})
	}
}

func TestWhatIsDisabledOrDetachedByHandIsAnObstacle(t *testing.T) {
	for want, change := range map[string]func(*simCluster, *sim.LoadBalancer){
		"load balancer <lb> is disabled": func(s *simCluster, b *sim.LoadBalancer) {
			s.byHand(sim.Octavia, http.MethodPut, "/loadbalancers/"+b.ID, `{"loadbalancer": {"admin_state_up": false}}`)
		},
		"of port 80/TCP is disabled": func(s *simCluster, b *sim.LoadBalancer) {
			s.byHand(sim.Octavia, http.MethodPut, "/listeners/"+b.Listeners[0].ID, `{"listener": {"admin_state_up": false}}`)
		},
		"is not attached": func(s *simCluster, _ *sim.LoadBalancer) {
			s.byHand(sim.Neutron, http.MethodPut, "/floatingips/"+s.FloatingIPs()[0].ID, `{"floatingip": {"port_id": null}}`)
		},
	} {
		simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
			web := s.service("web")
			s.converge(web)
			s.ids["lb"] = s.loadBalancerOf(web).ID
			change(s, s.loadBalancerOf(web))
			s.wantOnly(s.diagnoseLater(web).Obstacles, s.expand(want))
		})
	}
}

func TestAnInternalServiceThatOnlyTheNodesGroupReachesIsInDoubt(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web", internal)
		s.converge(web)
		s.wantOnly(s.diagnoseLater(web).Doubts, "only servers that share a security group with the Nodes")

		s.giveGroup("nodes", fromSubnet, 0, 1)
		if got := s.diagnoseLater(web); len(got.Doubts)+len(got.Obstacles) > 0 {
			s.Errorf("with a rule for the subnet: %+v", got)
		}
	})
}
