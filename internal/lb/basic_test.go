package lb

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

func TestLifeOfAService(t *testing.T) {
	for name, options := range map[string]sim.Options{"usual": {}, "awkward lists": {PageSize: 1, IgnoreFilters: true, Shuffle: true}} {
		t.Run(name, func(t *testing.T) {
			play(t, options, "", func(s *scene) {
				ports := len(s.Ports())
				web := s.service("web")
				web.Spec.Ports = append(web.Spec.Ports, udp(80))
				s.wantWrites(s.converge(web), "POST loadbalancers", "POST floatingips")
				s.wantView(web, "80/TCP members [node-0:30080 node-1:30080]", "80/UDP members [node-0:31080 node-1:31080]",
					"80/TCP members on [<nodes>]", "80/TCP from []", "80/TCP no monitor", "status [FLOATING/VIP]")
				s.wantAddress(web, s.FloatingIPs()[0].FloatingIPAddress)
				if len(s.last.Notices) > 0 {
					s.Errorf("a plain Service got the notices %q", s.last.Notices)
				}
				s.wantWrites(s.writesOf(func() { s.remove(web) }), "DELETE floatingips", "DELETE loadbalancers")
				if s.wantCounts(0, 0, 0); len(s.Ports()) != ports || len(web.Annotations) > 0 {
					s.Errorf("left over: %d ports, and the annotations %v", len(s.Ports())-ports, web.Annotations)
				}
			})
		})
	}
}

func TestNamesAreThoseOfCloudProviderOpenStack(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web", monitored)
		s.converge(web)
		b, group := s.loadBalancerOf(web), s.SecurityGroups()[0]
		const name = "kube_service_kubernetes_shop_web"
		want := []string{
			name, "Kubernetes external service shop/web from cluster kubernetes", "cleat.v1.created=cluster-a/shop/web/8a452e2e " + name,
			"listener_0_" + name, name, "pool_0_" + name, "monitor_0_" + name, "node-0",
			"Floating IP for Kubernetes external service shop/web from cluster kubernetes [cleat.v1 cluster-a/cluster-a-web]",
			"lb-sg-cluster-a-web-shop-web", "Security Group for shop/web Service LoadBalancer in cluster kubernetes",
		}
		got := []string{
			b.Name, b.Description, strings.Join(slices.Sorted(slices.Values(b.Tags)), " "),
			b.Listeners[0].Name, strings.Join(b.Listeners[0].Tags, " "), b.Pools[0].Name, b.Pools[0].Monitor.Name, b.Pools[0].Members[0].Name,
			s.FloatingIPs()[0].Description, group.Name, group.Description,
		}
		if diff := cmp.Diff(want, got); diff != "" {
			s.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestLongAndOddNames(t *testing.T) {
	for _, version := range []string{"2.4", "2.26"} {
		play(t, sim.Options{OctaviaVersion: version}, managedGroups, func(s *scene) {
			s.cluster.Name = "pr_öd &name=" + strings.Repeat("é", 100)
			s.restart()
			web := s.service(strings.Repeat("w", 63), monitored)
			s.converge(web)
			web.Spec.Ports = []corev1.ServicePort{tcp(81)}
			s.converge(web)
			s.wantView(web, "81/TCP monitor TCP", "!80/")
			s.remove(web)
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestOptionsApplyOnlyToPortsThatCanCarryThem(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web", "default-tls-container-ref=<cert>", proxied, monitored)
		web.Spec.Ports = append(web.Spec.Ports, udp(80), corev1.ServicePort{Protocol: corev1.ProtocolSCTP, Port: 9, NodePort: 30009})
		s.converge(web)
		s.wantView(web, "80/TERMINATED_HTTPS pool PROXY ROUND_ROBIN", "80/UDP pool UDP ROUND_ROBIN", "80/UDP tls ", "80/UDP monitor UDP-CONNECT", "9/SCTP monitor SCTP")
	})
}

func TestBadRequestsLeaveAWorkingLoadBalancerAsItIs(t *testing.T) {
	for annotations, want := range map[string][]string{
		"connection-limit=many":                                {"connection-limit", `"many"`, "a whole number from -1"},
		"proxy-protocol=yes lb-method=FASTEST":                 {"true, v1, v2 or false", "ROUND_ROBIN, LEAST_CONNECTIONS"},
		"openstack-internal-load-balancer=True":                {"true or false"},
		"proxy-protocol=true x-forwarded-for=true":             {"exclude each other"},
		"load-balancer-source-ranges=10.0.0.0":                 {`"10.0.0.0"`, "192.0.2.0/24"},
		"node-selector=side!=left":                             {"node-selector", "KEY=VALUE"},
		"class=gold":                                           {`"gold"`, "[LoadBalancerClass]"},
		"hostname=Shop_1":                                      {"a DNS name"},
		"member-subnet-id=nonsense":                            {`"nonsense"`, "member-subnet-id"},
		"floating-subnet=~(":                                   {"regular expression"},
		"default-tls-container-ref=cert.pem":                   {"containers/ID or secrets/ID"},
		"default-tls-container-ref=https://x/v1/containers/42": {"404", "Barbican"},
		"load-balancer-id=../listeners":                        {"load-balancer-id", "an ID"},
	} {
		t.Run(annotations, func(t *testing.T) {
			play(t, sim.Options{}, "", func(s *scene) {
				web := s.service("web", "timeout-client-data=7")
				s.converge(web)
				address := addressOf(web)
				s.annotate(web, append(strings.Fields(annotations), "timeout-client-data=8")...)
				s.refuse(web, want...)
				if addressOf(web) != address || len(web.Status.LoadBalancer.Ingress) != 1 {
					s.Errorf("the Service lost its address: %v", web.Status)
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestMembersFollowNodesWhileAServiceIsFaulty(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "connection-limit=many")
		s.join(1)
		s.wantError(s.pass(web), "connection-limit")
		s.wantView(web, "80/TCP members [node-0:30080 node-1:30080 node-2:30080]", "group on [node-0 node-1 node-2]")
	})
}

func TestImpossibleRequestsCreateNothing(t *testing.T) {
	for annotations, want := range map[string][]string{
		"subnet-id=nonsense":                                      {`no subnet "nonsense"`},
		"subnet-id=<nodes> network-id=<side>":                     {"is not on network-id"},
		"port-id=6b3a1c52-0000-4000-8000-000000000000":            {"port-id"},
		"floating-network-id=<private>":                           {"is not an external network", "<public> (public)"},
		"floating-subnet=silver":                                  {"silver", "gold-1"},
		"floating-subnet-id=<gold> floating-network-id=<partner>": {"is not on the external network"},
		"load-balancer-id=6b3a1c52-0000-4000-8000-000000000000":   {"does not exist", "remove it"},
	} {
		t.Run(annotations, func(t *testing.T) {
			play(t, sim.Options{ShowExternalSubnets: true}, "", func(s *scene) { s.refuse(s.service("web", strings.Fields(annotations)...), want...) })
		})
	}
}

func TestWhatCannotChangeIsSaid(t *testing.T) {
	for _, e := range annotationEffects() {
		if !e.fixed {
			continue
		}
		t.Run(e.setting, func(t *testing.T) {
			play(t, sim.Options{ShowExternalSubnets: true}, managedGroups+"[LoadBalancerClass \"side\"]\nsubnet-id=<side4>\n", func(s *scene) {
				web := s.service("web")
				s.converge(web)
				before := s.view(web)
				s.annotate(web, e.setting)
				s.wantWrites(s.converge(web).To(sim.Octavia))
				s.wantView(web, strings.Split(strings.TrimSuffix(before, "\n"), "\n")...)
				s.wantNotice(reasonImmutable, strings.NewReplacer("class", "subnet-id", "-tags", "").Replace(e.name()))
			})
		})
	}
}

func TestUnknownAnnotationGetsTheNearestName(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		s.converge(s.service("web", "proxy-protocoll=true"))
		s.wantNotice(reasonSettingIgnored, `did you mean "proxy-protocol"`)
	})
}

func TestSerialCalls(t *testing.T) {
	play(t, sim.Options{SerialProvider: true}, "provider-requires-serial-api-calls = true\n", func(s *scene) {
		web := s.service("web", monitored)
		s.wantWrites(s.converge(web), "POST loadbalancers", "POST listeners", "POST pools", "POST members", "POST members", "POST healthmonitors", "POST floatingips")
		if m := s.loadBalancerOf(web).Pools[0].Members[0]; m.Name != fmt.Sprintf("member_node-0_%s_30080", m.Address) {
			s.Errorf("the member is named %q", m.Name)
		}
		s.nodes = nil
		s.join(1)
		s.wantWrites(s.converge(web), "POST members", "DELETE members", "DELETE members")
		s.annotate(web, proxied)
		s.converge(web)
		s.wantView(web, "80/TCP pool PROXY ROUND_ROBIN", "80/TCP members [node-2:30080]", "spare pools 0")
	})
}

func TestDeletingWithoutCascade(t *testing.T) {
	play(t, sim.Options{}, "cascade-delete = false\n", func(s *scene) {
		web := s.service("web", monitored, internal)
		s.converge(web)
		writes := s.writesOf(func() { s.remove(web) })
		s.wantWrites(writes, "DELETE healthmonitors", "DELETE pools", "DELETE listeners", "DELETE loadbalancers")
		if s.wantCounts(0, 0, 0); strings.Contains(writes.String(), "cascade") {
			s.Error(writes)
		}
	})
}

func TestExternalContainerStoreNeedsNoBarbican(t *testing.T) {
	play(t, sim.Options{ExternalCertificates: true, Catalog: sim.Without(sim.Barbican)}, "", func(s *scene) {
		web := s.service("web", "default-tls-container-ref=vault:shop")
		s.refuse(web, "default-tls-container-ref")
		s.settings = "container-store = external\n"
		s.restart()
		s.converge(web)
		s.wantView(web, "80/TERMINATED_HTTPS tls vault:shop")
	})
}

func TestEveryOctaviaVersionServes(t *testing.T) {
	for _, minor := range []int{0, 1, 4, 5, 6, 12, 14, 16, 22, 26} {
		t.Run(fmt.Sprint("2.", minor), func(t *testing.T) {
			play(t, sim.Options{OctaviaVersion: fmt.Sprint("2.", minor)}, "flavor-id=<large>\navailability-zone=north\n", func(s *scene) {
				web := s.service("web", "timeout-client-data=7")
				web.Spec.Ports = append(web.Spec.Ports, udp(53))
				makeLocal(web)
				s.converge(web)
				view := s.view(web)
				for line, since := range map[string]int{
					"80/TCP timeouts 7 50000 5000 0": 1, "flavor <large>": 6, "zone north": 14, "53/UDP monitor HTTP/healthz": 16,
				} {
					if shows(view, line) != (minor >= since) {
						s.Errorf("%q belongs to 2.%d and later:\n%s", line, since, view)
					}
				}
				if minor < 14 {
					s.wantNotice(reasonZoneIgnored, "north")
				}
				// 2.0 is also what a cloud that hides its version gets, and there Octavia decides.
				if s.annotate(web, "proxy-protocol=v2"); minor > 0 && minor < 22 {
					s.refuse(web, "needs Octavia 2.22")
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestOVN(t *testing.T) {
	for name, settings := range map[string]string{"named": "lb-provider = ovn\n", "the cloud's default": "lb-provider =\nlb-method = SOURCE_IP_PORT\n"} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{DefaultProvider: "ovn"}, settings+managedGroups, func(s *scene) {
				web := s.service("web")
				makeLocal(web)
				s.recover(web)
				s.wantView(web, "80/TCP pool TCP SOURCE_IP_PORT", "80/TCP monitor TCP", "rule ingress 30080/tcp from 0.0.0.0/0")
				s.nodes[0].Leaving = true
				s.converge(web)
				s.wantView(web, "80/TCP members [node-1:30080]")
				s.annotate(web, proxied)
				s.refuse(web, "the ovn provider has no")
			})
		})
	}
}

func TestSecurityGroups(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		unguarded := s.AddServer(sim.ServerSpec{Name: "unguarded", Ports: []sim.PortSpec{{NoPortSecurity: true}}})
		s.nodes = append(s.nodes, lbservice.NewNode(&corev1.Node{Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: unguarded.FixedIPs[0]}},
		}}))
		web := s.service("web")
		makeLocal(web)
		s.converge(web)
		s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20", "rule ingress 32000/tcp from 10.0.0.0/20", "!rule egress", "group on [node-0 node-1]")

		web.Spec.Ports = []corev1.ServicePort{udp(53)}
		s.converge(web)
		s.wantView(web, "rule ingress 31053/udp from 10.0.0.0/20", "!rule ingress 30080")

		s.byHand(sim.Neutron, http.MethodDelete, "/security-group-rules/"+s.SecurityGroups()[0].Rules[0].ID, "")
		s.wantWrites(s.converge(web), "POST security-group-rules")

		s.settings = ""
		s.restart()
		s.converge(web)
		if s.wantCounts(1, 1, 0); len(s.Port(s.Servers()[0].PortIDs[0]).SecurityGroups) != 1 {
			s.Error("the Node did not keep just its own group")
		}
	})
}

func TestMembersNameASubnetOnlyWhereOctaviaNeedsIt(t *testing.T) {
	for settings, want := range map[string]string{
		"":                         "",
		"subnet-id=<nodes>":        "",
		"member-subnet-id=<side4>": "<side4>",
		"lb-provider=ovn\nlb-method=SOURCE_IP_PORT": "<nodes>",
	} {
		play(t, sim.Options{}, settings+"\n", func(s *scene) {
			web := s.service("web")
			s.converge(web)
			s.join(1)
			s.wantWrites(s.converge(web), "POST members")
			for _, m := range s.loadBalancerOf(web).Pools[0].Members {
				if m.SubnetID != s.expand(want) {
					s.Errorf("with %q, member %s names the subnet %q, want %q", settings, m.Name, m.SubnetID, want)
				}
			}
		})
	}
}

func TestMembersKeepTheirRuleWhenTheSubnetSettingChanges(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "member-subnet-id=<side4>")
		s.converge(web)
		s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20", "rule ingress 30080/tcp from 10.1.0.0/24")
		s.wantNotice(reasonImmutable, "some are on "+s.ids["nodes"])
	})
}

func TestAGroupFollowsTheNodeSelector(t *testing.T) {
	for _, filters := range []bool{true, false} {
		extensions := slices.DeleteFunc(sim.DefaultExtensions(), func(alias string) bool { return alias == "port-security-groups-filtering" && !filters })
		play(t, sim.Options{Extensions: extensions}, managedGroups, func(s *scene) {
			web := s.service("web")
			s.converge(web)
			s.annotate(web, "node-selector=side=left")
			s.converge(web)
			s.wantView(web, "group on [node-0 node-1]") // while it drains
			time.Sleep(drainTime)
			s.converge(web)
			s.wantView(web, "group on [node-0]")

			s.join(2)
			s.ResetRequests()
			s.check(s.pass(web))
			s.wantView(web, "group on [node-0 node-2]")
			reads := s.Requests().Reads().Where(func(r sim.Request) bool { return strings.HasSuffix(r.Path, "/ports") })
			unselected := "ip_address=" + s.nodes[1].Addresses[0].String()
			if slices.ContainsFunc(reads, func(r sim.Request) bool { return len(r.Query) == 0 || r.Status != http.StatusOK }) ||
				filters == slices.ContainsFunc(reads, func(r sim.Request) bool { return slices.Contains(r.Query["fixed_ips"], unselected) }) {
				s.Errorf("where the filter by group is offered: %t, the ports were read by:\n%s", filters, reads)
			}
			s.remove(web)
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestWithoutAnExternalNetworkTheVIPIsPublished(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		s.SetHook(func(r sim.Request) sim.Fault {
			if r.Query.Has("router:external") {
				return sim.Fault{Status: http.StatusOK, Body: `{"networks": []}`}
			}
			return sim.Fault{}
		})
		web := s.service("web")
		s.converge(web)
		s.wantView(web, "status [VIP/VIP]")
		s.wantNotice(reasonForcedInternal, "floating-network-id")
		s.wantNotice(reasonSearchFailed, "no external network")
	})
}

func TestWithoutOctaviaAServiceFailsAndCanBeDeleted(t *testing.T) {
	play(t, sim.Options{Catalog: sim.Without(sim.Octavia)}, "", func(s *scene) {
		web := s.service("web")
		s.refuse(web, "load-balancer")
		s.remove(web)
	})
}
