package lb

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const (
	ovnWithGroups = "lb-provider = ovn\n" + managedGroups
	badTimeout    = "timeout-client-data=60s"
)

func admitOnly(service *corev1.Service, ranges ...string) {
	service.Spec.LoadBalancerSourceRanges = ranges
}

func TestSourceRangesNarrowDespiteAFaultyRequest(t *testing.T) {
	faults := []string{badTimeout, "node-selector=a!=b", "class=none", "default-tls-container-ref=secrets/42"}
	for _, fault := range faults {
		for settings, want := range map[string][]string{
			"": {"80/TCP from [192.0.2.0/24]", "!443/"},
			ovnWithGroups: {
				"rule ingress 30080/tcp from 192.0.2.0/24", "!rule ingress 30080/tcp from 0.0.0.0/0",
				"!rule ingress 30443", "!443/",
			},
		} {
			simulate(t, sim.Options{}, settings, func(s *simCluster) {
				web := s.service("web")
				s.converge(web)
				s.annotate(web, fault)
				admitOnly(web, "192.0.2.0/24")
				web.Spec.Ports = append(web.Spec.Ports, tcp(443))

				name, _, _ := strings.Cut(fault, "=")
				s.wantError(s.pass(web), name)
				s.wantView(web, want...)
				s.wantRefusal(web, name)
			})
		}
	}
}

func TestSourceRangesDoNotWidenWhileARequestIsFaulty(t *testing.T) {
	for name, test := range map[string]struct {
		ranges []string
		want   string // empty if nobody is admitted
	}{
		"removed":     {nil, "192.0.2.0/24"},
		"wider":       {[]string{"192.0.0.0/8"}, "192.0.2.0/24"},
		"overlapping": {[]string{"192.0.2.0/25", "198.51.100.0/24"}, "192.0.2.0/25"},
		"disjoint":    {[]string{"198.51.100.0/24"}, ""},
	} {
		for _, settings := range []string{"", ovnWithGroups} {
			t.Run(name, func(t *testing.T) {
				simulate(t, sim.Options{}, settings, func(s *simCluster) {
					web := s.service("web")
					admitOnly(web, "192.0.2.0/24")
					s.converge(web)
					s.annotate(web, badTimeout)
					admitOnly(web, test.ranges...)
					s.wantError(s.pass(web), "timeout-client-data")
					s.wantRefusal(web, "timeout-client-data")
					if got := s.admitted(web); got != test.want {
						s.Errorf("with %q, %q is admitted, want %q", settings, got, test.want)
					}

					s.annotate(web, "timeout-client-data")
					s.converge(web)
					if got := s.admitted(web); test.ranges != nil && got != strings.Join(test.ranges, " ") {
						s.Errorf("with %q, %q is admitted after the correction", settings, got)
					}
				})
			})
		}
	}
}

// admitted returns the clients of a Service with one port. The VIP itself is no client.
func (s *simCluster) admitted(service *corev1.Service) string {
	b := s.loadBalancerOf(service)
	ranges := slices.Clone(b.Listeners[0].AllowedCIDRs)
	if b.Provider == providerOVN {
		for _, rule := range s.SecurityGroups()[0].Rules {
			ranges = append(ranges, string(rule.RemoteIPPrefix))
		}
	} else if len(ranges) == 0 {
		return "everyone"
	}

	slices.Sort(ranges)
	return strings.Join(slices.DeleteFunc(ranges, func(r string) bool { return r == b.VIPAddress+"/32" }), " ")
}

func TestARemovedPortClosesDespiteAFaultyRequest(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, tcp(22))
		s.converge(web)
		s.annotate(web, badTimeout)
		web.Spec.Ports = []corev1.ServicePort{tcp(80), tcp(443)}
		s.wantError(s.pass(web), "timeout-client-data")
		s.wantView(web, "80/TCP limit -1", "!22/", "!443/", "!rule ingress 30443")
		s.wantError(s.pass(web), "timeout-client-data")
		s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20", "!rule ingress 30022")
	})
}

func TestAServiceTurnsInternalDespiteAFaultyRequest(t *testing.T) {
	for fault, remains := range map[string]int{badTimeout: 0, "keep-floatingip=True": 1} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			web := s.service("web")
			s.converge(web)
			s.annotate(web, internal, fault)
			for range 2 {
				s.wantError(s.pass(web), "annotation")
			}
			s.wantView(web, "!floating", "status [VIP/VIP]")
			s.wantCounts(1, remains, 0)
		})
	}
}

func TestAServiceTurnsInternalAlthoughItsLoadBalancerIsInError(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.SetProvisioningStatus(s.loadBalancerOf(web).ID, "ERROR")
		s.annotate(web, internal)
		s.wantError(s.pass(web), "ERROR")
		s.wantView(web, "!floating")
	})
}

func TestRangesThatCannotBeEnforcedCloseAFaultyServiceToo(t *testing.T) {
	simulate(t, sim.Options{}, "lb-provider = ovn\n", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, badTimeout)
		admitOnly(web, "192.0.2.0/24")
		s.wantError(s.pass(web), "not published", "timeout-client-data")
		s.wantView(web, "!80/")
	})
}

func TestNarrowingAppliesAlthoughTheCloudRefusesTheRest(t *testing.T) {
	for name, annotation := range map[string]string{
		"another certificate": "default-tls-container-ref=<cert2>",
		"another protocol":    "default-tls-container-ref=",
		"a limit":             "connection-limit=9",
	} {
		for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError} {
			t.Run(name, func(t *testing.T) {
				simulate(t, sim.Options{}, "", func(s *simCluster) {
					web := s.service("web", "default-tls-container-ref=<cert>")
					web.Spec.Ports = append(web.Spec.Ports, tcp(22))
					s.converge(web)

					s.annotate(web, annotation)
					admitOnly(web, "192.0.2.0/24")
					web.Spec.Ports = []corev1.ServicePort{tcp(443), tcp(80)}
					s.SetHook(simtest.Always(func(r sim.Request) bool {
						setsRefusedField := strings.Contains(r.Body, "default_tls") || strings.Contains(r.Body, "connection_limit")
						return r.Method == http.MethodPost || setsRefusedField
					}, sim.Fault{Status: status}))
					s.wantError(s.pass(web), "listener")
					s.wantView(web, "80/TERMINATED_HTTPS from [192.0.2.0/24]", "!22/")
				})
			})
		}
	}
}

func TestNothingOpensOnAPublicAddressThatCannotBeReleased(t *testing.T) {
	for name, fault := range map[string]sim.Fault{
		"refused": {Status: http.StatusForbidden}, "failed": {Status: http.StatusInternalServerError}, "denied": {Deny: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web", "default-tls-container-ref=<cert>")
				admitOnly(web, "192.0.2.0/24")
				s.converge(web)

				s.annotate(web, internal, "default-tls-container-ref")
				admitOnly(web)
				web.Spec.Ports = append(web.Spec.Ports, tcp(22))
				s.addNodes(1)
				writesAddress := func(r sim.Request) bool { return r.IsWrite() && strings.Contains(r.Path, "floatingips") }
				s.SetHook(simtest.Always(writesAddress, fault))
				s.wantError(s.pass(web), "floating IP")
				s.wantView(web, "!22/", "80/TERMINATED_HTTPS from [192.0.2.0/24]",
					"80/TERMINATED_HTTPS members [node-0:30080 node-1:30080 node-2:30080]")

				s.SetHook(nil)
				s.converge(web)
				s.wantView(web, "!floating", "22/TCP from []", "80/TCP from []")
			})
		})
	}
}

func TestAServiceTurnsPublicOnlyOnceItsOldPortsAreClosed(t *testing.T) {
	for name, edit := range map[string]func(*simCluster, *corev1.Service){
		"a removed port": func(_ *simCluster, web *corev1.Service) { web.Spec.Ports = []corev1.ServicePort{tcp(443)} },
		"plain text":     func(s *simCluster, web *corev1.Service) { s.annotate(web, "default-tls-container-ref=<cert>") },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web", internal)
				s.converge(web)
				s.annotate(web, "openstack-internal-load-balancer")
				edit(s, web)
				s.failRequests(sim.Octavia, http.MethodDelete, "", http.StatusForbidden)
				s.wantError(s.pass(web), "403")
				s.wantView(web, "!floating")

				s.SetHook(nil)
				s.converge(web)
				s.wantView(web, "status [FLOATING/VIP]", "!80/TCP")
			})
		})
	}
}

func TestOnOVNAPortOpensOnlyOnceTheWiderRuleIsGone(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		web.Spec.Ports[0].Port = 81 // on the same node port
		admitOnly(web, "192.0.2.0/24")
		s.failRequests(sim.Neutron, http.MethodDelete, "security-group-rules", http.StatusForbidden)
		s.wantError(s.pass(web), "403")
		s.wantView(web, "!81/")

		s.SetHook(nil)
		s.converge(web)
		s.wantView(web, "81/TCP limit -1", "!rule ingress 30080/tcp from 0.0.0.0/0")
	})
}

func TestOnOVNTheWiderRuleGoesAlthoughTheNarrowerIsRefused(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		admitOnly(web, "192.0.2.0/24")
		s.failRequests(sim.Neutron, http.MethodPost, "security-group-rules", http.StatusForbidden)
		s.wantError(s.pass(web), "403")
		s.wantView(web, "!rule ingress")
	})
}

func TestOnOVNRangesNeedPortSecurity(t *testing.T) {
	simulate(t, sim.Options{}, ovnWithGroups, func(s *simCluster) {
		published, fresh := s.service("published"), s.service("fresh")
		admitOnly(published, "192.0.2.0/24")
		admitOnly(fresh, "192.0.2.0/24")
		s.converge(published)

		port := s.Servers()[0].PortIDs[0]
		s.disablePortSecurity(port)
		s.wantRefusal(fresh, port, "port security")

		s.converge(published)
		s.wantNotice(reasonRangesIgnored, port)
	})
}

func TestTheTrialListenerAdmitsNobody(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "x-forwarded-for=true")
		s.failRequests(sim.Octavia, http.MethodDelete, "/listeners", http.StatusForbidden)
		s.wantError(s.pass(web), "403")
		s.wantView(web, "65535/HTTP from ["+s.loadBalancerOf(web).VIPAddress+"/32]")
	})
}

func TestRangesNarrowAlthoughAMoveIsRefused(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		host, web := s.service("host"), s.service("web")
		s.converge(host)
		s.converge(web)
		own := s.loadBalancerOf(web).ID

		s.annotate(web, "load-balancer-id="+s.loadBalancerOf(host).ID)
		admitOnly(web, "192.0.2.0/24")
		s.wantError(s.pass(web), "choose another port")
		if got := s.LoadBalancer(own).Listeners[0].AllowedCIDRs; !slices.Equal(got, []string{"192.0.2.0/24"}) {
			s.Errorf("the load balancer that still serves admits %q", got)
		}
	})
}
