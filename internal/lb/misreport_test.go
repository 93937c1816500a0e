package lb

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (s *scene) lagBehind(service sim.Service, lag time.Duration) {
	s.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{service: lag} })
}

// accepted returns the writes that took effect.
func accepted(writes sim.Requests) sim.Requests {
	return writes.Where(func(r sim.Request) bool { return r.Status < http.StatusBadRequest })
}

// misreports are the ways in which a cloud can hide what a Service has.
func misreports() map[string]sim.Hook {
	empty := func(service sim.Service, path string) sim.Hook {
		return simtest.Always(simtest.Match(service, http.MethodGet, path), sim.Fault{EmptyList: true})
	}
	deny := func(service sim.Service, method, path string) sim.Hook {
		return simtest.Always(simtest.Match(service, method, path), sim.Fault{Deny: true})
	}
	return map[string]sim.Hook{
		"Neutron's lists are empty": empty(sim.Neutron, ""),
		"Octavia's lists are empty": empty(sim.Octavia, ""),
		"no floating IP is listed":  empty(sim.Neutron, "/floatingips"),
		"no listener is listed":     empty(sim.Octavia, "/listeners"),
		"no pool is listed":         empty(sim.Octavia, "/pools"),
		"Octavia denies all":        deny(sim.Octavia, "", "/lbaas"),
		"Octavia denies deletes":    deny(sim.Octavia, http.MethodDelete, "/lbaas"),
		"Neutron denies deletes":    deny(sim.Neutron, http.MethodDelete, ""),
	}
}

// eachMisreport runs a test on a published Service, with the controller that made it and with a new one.
func eachMisreport(t *testing.T, run func(*scene, *corev1.Service)) {
	for name, hook := range misreports() {
		for _, restarted := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/restarted=", restarted), func(t *testing.T) {
				play(t, sim.Options{}, "", func(s *scene) {
					web := s.service("web")
					s.converge(web)
					time.Sleep(time.Minute)
					if restarted {
						s.restart()
					}
					s.SetHook(hook)
					run(s, web)
				})
			})
		}
	}
}

func TestAMisreportChangesNeitherTheCloudNorTheStatus(t *testing.T) {
	eachMisreport(t, func(s *scene, web *corev1.Service) {
		address := addressOf(web)
		s.wantNoWrites(func() { _ = s.pass(web) }) // it may fail
		s.wantAddress(web, address)
	})
}

func TestAMisreportLetsNoServiceGoBeforeItsResources(t *testing.T) {
	eachMisreport(t, func(s *scene, web *corev1.Service) {
		if err := s.tryRemove(s.Context(), web); err != nil {
			s.SetHook(nil)
			s.remove(web)
		}
		s.wantCounts(0, 0, 0)
	})
}

func TestAMisreportOpensNoPortOnTheAddressOfAServiceThatTurnsInternal(t *testing.T) {
	eachMisreport(t, func(s *scene, web *corev1.Service) {
		s.annotate(web, internal)
		web.Spec.Ports = append(web.Spec.Ports, tcp(81))
		_ = s.pass(web) // it may fail
		if len(s.FloatingIPs()) > 0 {
			s.wantView(web, "!81/", "status [FLOATING/VIP]")
		}
	})
}

func TestAnUnpublishedLoadBalancerIsFoundBehindAnEmptyList(t *testing.T) {
	for _, restarted := range []bool{false, true} {
		play(t, sim.Options{}, "", func(s *scene) {
			web := s.service("web")
			web.CreationTimestamp = metav1.Now()
			s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodPost, ""), unavailable()))
			s.wantError(s.pass(web), "503")
			if restarted {
				s.restart()
			}
			s.SetHook(simtest.Always(simtest.Match(sim.Octavia, http.MethodGet, "/loadbalancers"), sim.Fault{EmptyList: true}))
			s.converge(web)
			s.wantCounts(1, 1, 0)
		})
	}
}

func TestAnEmptyListOfGroupsNeitherDoublesNorLeaksOne(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.wantWrites(s.converge(web))
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAnEmptyListOfGroupsKeepsTheServiceAfterARestart(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.restart()
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.wantError(s.tryRemove(s.Context(), web), "Neutron's list lacked it")
		s.SetHook(nil)
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAnEmptyListLeaksNoGroupOfAServiceThatWasNeverPublished(t *testing.T) {
	for _, restarted := range []bool{false, true} {
		play(t, sim.Options{}, managedGroups, func(s *scene) {
			web := s.service("web")
			s.SetHook(simtest.Nth(1, simtest.Match(sim.Neutron, http.MethodPut, "/ports/"), sim.Fault{Status: http.StatusInternalServerError}))
			s.wantError(s.pass(web), "add the security group")
			if restarted {
				s.restart()
			}

			s.SetHook(simtest.Nth(1, simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
			s.finish(s.removing(web))
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestAGroupThatNeutronDoesNotShowYetIsNeitherMadeAgainNorLeftBehind(t *testing.T) {
	createsGroup := simtest.Match(sim.Neutron, http.MethodPost, "/security-groups")
	for name, hook := range map[string]func() sim.Hook{
		"a later step fails": func() sim.Hook {
			return simtest.Nth(1, simtest.Match(sim.Neutron, http.MethodPut, "/ports/"), sim.Fault{Status: http.StatusInternalServerError})
		},
		"the reply is lost": func() sim.Hook { return simtest.Nth(1, createsGroup, sim.Fault{LoseReply: true}) },
	} {
		for _, deleted := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, deleted %t", name, deleted), func(t *testing.T) {
				play(t, sim.Options{}, managedGroups, func(s *scene) {
					web := s.service("web")
					time.Sleep(time.Minute)
					s.lagBehind(sim.Neutron, 25*time.Second)
					s.SetHook(hook())
					s.wantError(s.pass(web), "security group")
					if !deleted {
						_ = s.pass(web) // it may have to wait
						s.finish(s.ensuring(web))
					}
					s.finish(s.removing(web))
					time.Sleep(time.Minute)
					s.wantCounts(0, 0, 0)
					if creates := s.Requests().Where(createsGroup); len(creates) != 1 {
						s.Errorf("want one group made, got:\n%s", creates)
					}
				})
			})
		}
	}
}

func TestATwinGroupIsDeletedWhileTheListIsEmpty(t *testing.T) {
	play(t, sim.Options{}, managedGroups, func(s *scene) {
		web := s.service("web")
		s.converge(web)
		s.byHand(sim.Neutron, http.MethodPost, "/security-groups", fmt.Sprintf(`{"security_group": {"name": %q}}`, s.SecurityGroups()[0].Name))
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodDelete, "/security-groups/"), sim.Fault{Status: http.StatusInternalServerError}))
		s.wantError(s.pass(web), "delete security group")

		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAServiceIsDeletedWhereSecurityGroupsMayNotBeListed(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "/security-groups"), sim.Fault{
			Status: http.StatusForbidden, Body: `{"NeutronError": {"type": "PolicyNotAuthorized", "message": "rule:get_security_group is disallowed by policy"}}`,
		}))
		web := s.service("web")
		s.converge(web)
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAServiceDeletedAtOnceUnderLagLeavesNothing(t *testing.T) {
	for _, service := range []sim.Service{sim.Octavia, sim.Neutron} {
		play(t, sim.Options{}, "", func(s *scene) {
			s.lagBehind(service, 3*time.Second)
			web := s.service("web")
			_ = s.pass(web) // it may fail
			s.finish(s.removing(web))
			time.Sleep(time.Minute)
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestARestartUnderLagMakesNoTwinAndForgetsNothing(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		play(t, sim.Options{}, "", func(s *scene) {
			s.lagBehind(sim.Octavia, 10*time.Second)
			web := s.service("web")
			web.CreationTimestamp = metav1.Now()
			s.suffer(mishap{fault: sim.Fault{LoseReply: true}, crash: true}, 1, s.ensuring(web))
			if deleted {
				s.finish(s.removing(web))
				s.wantCounts(0, 0, 0)
				return
			}
			s.recover(web)
			s.wantWrites(s.Requests().Writes(), "POST loadbalancers", "POST floatingips")
		})
	}
}

func TestUnderLagEachStoryWritesWhatItDoesWithout(t *testing.T) {
	for name, tell := range stories() {
		t.Run(name, func(t *testing.T) {
			var want int
			for _, lagging := range []sim.Service{"", sim.Octavia, sim.Neutron} {
				play(t, sim.Options{}, managedGroups, func(s *scene) {
					work, _ := tell(s)
					time.Sleep(time.Minute)
					s.lagBehind(lagging, 7*time.Second)
					writes := accepted(s.writesOf(func() { s.finish(work) }))
					if lagging == "" {
						want = len(writes)
					} else if len(writes) != want {
						s.Errorf("with %s behind, want %d writes, got:\n%s", lagging, want, writes)
					}
				})
			}
		})
	}
}

func TestAnOwnerThatGoesUnderLagSparesTheGuestThatJustJoined(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		owner := s.service("owner")
		s.converge(owner)
		s.lagBehind(sim.Octavia, 10*time.Second)
		guest := s.guest("guest", owner, 81)
		_ = s.pass(guest) // it may fail
		s.finish(s.removing(owner))
		s.wantCounts(1, 1, 0)
	})
}

func (s *scene) vipPorts() (names []string) {
	for _, port := range s.Ports() {
		if strings.HasPrefix(port.Name, "octavia-lb-") {
			names = append(names, port.Name)
		}
	}
	return names
}

// refusedByHand leaves a port as another client's refused create does.
func (s *scene) refusedByHand() {
	s.Do("", sim.Octavia, http.MethodPost, "/v2/lbaas/loadbalancers", s.expand(`{"loadbalancer": {"vip_subnet_id": "<nodes>",
		"listeners": [{"protocol": "TCP", "protocol_port": 1}, {"protocol": "TCP", "protocol_port": 1}]}}`))
}

func TestThePortOfARefusedCreateIsRemoved(t *testing.T) {
	play(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *scene) {
		s.refusedByHand()
		time.Sleep(5 * time.Second)
		want := s.vipPorts()

		for range 2 {
			s.restart()
			var passes sync.WaitGroup
			for _, name := range []string{"a", "b"} {
				passes.Go(func() {
					_, err := s.manager.Ensure(s.Context(), s.modelOf(s.service(name)))
					s.wantError(err, "uota")
				})
			}
			passes.Wait()
		}
		if got := s.vipPorts(); len(want) != 1 || !sameSet(got, want) {
			s.Errorf("the ports are %q, want only the stranger's %q", got, want)
		}
	})
}

func TestARefusedPortThatShowsLateIsRemovedByALaterPass(t *testing.T) {
	play(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *scene) {
		s.lagBehind(sim.Neutron, 10*time.Second)
		web, start := s.service("web", internal), time.Now()
		s.wantError(s.pass(web), "uota")
		if took := time.Since(start); took > 5*time.Second || s.last.RecheckIn == 0 {
			s.Errorf("the refusal was reported after %s by the simulated clock, with the next pass in %s", took, s.last.RecheckIn)
		}

		time.Sleep(s.last.RecheckIn)
		s.wantError(s.pass(web), "uota")
		if got := s.vipPorts(); len(got) != 1 || got[0] != "octavia-lb-"+s.LoadBalancers()[0].ID {
			s.Errorf("the ports are %q, want only the load balancer's", got)
		}
	})
}

func TestAPortThatMayBeOfAnotherRequestStays(t *testing.T) {
	play(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *scene) {
		s.refusedByHand()
		web := s.service("web")
		s.wantError(s.pass(web), "uota")
		s.wantNotice(reasonLeftAlone, "nothing shows which")
		if got := s.vipPorts(); len(got) != 2 {
			s.Errorf("the ports are %q, want both", got)
		}
	})
}
