package lb

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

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

// fail has the cloud answer a kind of request with a status, from now on.
func (s *scene) fail(service sim.Service, method, pathPart string, status int) {
	s.SetHook(simtest.Always(simtest.Match(service, method, pathPart), sim.Fault{Status: status}))
}

func TestSourceRangesNarrowDespiteAFaultyRequest(t *testing.T) {
	for _, fault := range []string{badTimeout, "node-selector=a!=b", "class=none", "default-tls-container-ref=secrets/42"} {
		for settings, want := range map[string][]string{
			"":            {"80/TCP from [192.0.2.0/24]", "!443/"},
			ovnWithGroups: {"rule ingress 30080/tcp from 192.0.2.0/24", "!rule ingress 30080/tcp from 0.0.0.0/0", "!rule ingress 30443", "!443/"},
		} {
			play(t, sim.Options{}, settings, func(s *scene) {
				web := s.service("web")
				s.converge(web)
				s.annotate(web, fault)
				admitOnly(web, "192.0.2.0/24")
				web.Spec.Ports = append(web.Spec.Ports, tcp(443))

				name, _, _ := strings.Cut(fault, "=")
				s.wantError(s.pass(web), name)
				s.wantView(web, want...)
				s.refuse(web, name)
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
				play(t, sim.Options{}, settings, func(s *scene) {
					web := s.service("web")
					admitOnly(web, "192.0.2.0/24")
					s.converge(web)
					s.annotate(web, badTimeout)
					admitOnly(web, test.ranges...)
					s.wantError(s.pass(web), "timeout-client-data")
					s.refuse(web, "timeout-client-data")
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
func (s *scene) admitted(service *corev1.Service) string {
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
	play(t, sim.Options{}, managedGroups, func(s *scene) {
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
		play(t, sim.Options{}, "", func(s *scene) {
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
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.SetProvisioningStatus(s.loadBalancerOf(web).ID, "ERROR")
		s.annotate(web, internal)
		s.wantError(s.pass(web), "ERROR")
		s.wantView(web, "!floating")
	})
}

func TestRangesThatCannotBeEnforcedCloseAFaultyServiceToo(t *testing.T) {
	play(t, sim.Options{}, "lb-provider = ovn\n", func(s *scene) {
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
		"another certificate": "default-tls-container-ref=<cert2>", "another protocol": "default-tls-container-ref=", "a limit": "connection-limit=9",
	} {
		for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError} {
			t.Run(name, func(t *testing.T) {
				play(t, sim.Options{}, "", func(s *scene) {
					web := s.service("web", "default-tls-container-ref=<cert>")
					web.Spec.Ports = append(web.Spec.Ports, tcp(22))
					s.converge(web)

					s.annotate(web, annotation)
					admitOnly(web, "192.0.2.0/24")
					web.Spec.Ports = []corev1.ServicePort{tcp(443), tcp(80)}
					s.SetHook(simtest.Always(func(r sim.Request) bool {
						return r.Method == http.MethodPost || strings.Contains(r.Body, "default_tls") || strings.Contains(r.Body, "connection_limit")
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
			play(t, sim.Options{}, "", func(s *scene) {
				web := s.service("web", "default-tls-container-ref=<cert>")
				admitOnly(web, "192.0.2.0/24")
				s.converge(web)

				s.annotate(web, internal, "default-tls-container-ref")
				admitOnly(web)
				web.Spec.Ports = append(web.Spec.Ports, tcp(22))
				s.join(1)
				s.SetHook(simtest.Always(func(r sim.Request) bool { return r.IsWrite() && strings.Contains(r.Path, "floatingips") }, fault))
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
	for name, edit := range map[string]func(*scene, *corev1.Service){
		"a removed port": func(_ *scene, web *corev1.Service) { web.Spec.Ports = []corev1.ServicePort{tcp(443)} },
		"plain text":     func(s *scene, web *corev1.Service) { s.annotate(web, "default-tls-container-ref=<cert>") },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, "", func(s *scene) {
				web := s.service("web", internal)
				s.converge(web)
				s.annotate(web, "openstack-internal-load-balancer")
				edit(s, web)
				s.fail(sim.Octavia, http.MethodDelete, "", http.StatusForbidden)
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
	play(t, sim.Options{}, ovnWithGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		web.Spec.Ports[0].Port = 81 // on the same node port
		admitOnly(web, "192.0.2.0/24")
		s.fail(sim.Neutron, http.MethodDelete, "security-group-rules", http.StatusForbidden)
		s.wantError(s.pass(web), "403")
		s.wantView(web, "!81/")

		s.SetHook(nil)
		s.converge(web)
		s.wantView(web, "81/TCP limit -1", "!rule ingress 30080/tcp from 0.0.0.0/0")
	})
}

func TestOnOVNTheWiderRuleGoesAlthoughTheNarrowerIsRefused(t *testing.T) {
	play(t, sim.Options{}, ovnWithGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		admitOnly(web, "192.0.2.0/24")
		s.fail(sim.Neutron, http.MethodPost, "security-group-rules", http.StatusForbidden)
		s.wantError(s.pass(web), "403")
		s.wantView(web, "!rule ingress")
	})
}

func TestOnOVNRangesNeedPortSecurity(t *testing.T) {
	play(t, sim.Options{}, ovnWithGroups, func(s *scene) {
		published, fresh := s.service("published"), s.service("fresh")
		admitOnly(published, "192.0.2.0/24")
		admitOnly(fresh, "192.0.2.0/24")
		s.converge(published)

		port := s.Servers()[0].PortIDs[0]
		s.byHand(sim.Neutron, http.MethodPut, "/ports/"+port, `{"port": {"port_security_enabled": false, "security_groups": []}}`)
		s.refuse(fresh, port, "port security")
		s.converge(published)
		s.wantNotice(reasonRangesIgnored, port)
	})
}

func TestTheTrialListenerAdmitsNobody(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "x-forwarded-for=true")
		s.fail(sim.Octavia, http.MethodDelete, "/listeners", http.StatusForbidden)
		s.wantError(s.pass(web), "403")
		s.wantView(web, "65535/HTTP from ["+s.loadBalancerOf(web).VIPAddress+"/32]")
	})
}

func TestRangesNarrowAlthoughAMoveIsRefused(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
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

func TestAnEmptyListOfSecurityGroupsMakesNoTwin(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.restart() // so that only the Nodes' ports still know the group
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.refuse(web, s.SecurityGroups()[0].ID)
	})
}

func TestAStaleReadOfAPortRemovesNoOtherGroup(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		port := s.Port(s.Servers()[0].PortIDs[0])
		theirs := s.byHand(sim.Neutron, http.MethodPost, "/security-groups", `{"security_group": {"name": "theirs"}}`)

		s.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{sim.Neutron: 20 * time.Second} })
		groups := strings.Join(append(port.SecurityGroups, theirs), `", "`)
		s.byHand(sim.Neutron, http.MethodPut, "/ports/"+port.ID, `{"port": {"security_groups": ["`+groups+`"]}}`)
		s.retry(func() error { return s.tryRemove(s.Context(), web) })
		if got := s.Port(port.ID).SecurityGroups; !slices.Contains(got, theirs) || len(got) != 2 {
			s.Errorf("the port has the groups %q, want its own and %s", got, theirs)
		}
	})
}
