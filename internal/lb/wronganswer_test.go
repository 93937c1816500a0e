package lb

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (s *simCluster) lagBehind(service sim.Service, lag time.Duration) {
	s.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{service: lag} })
}

// accepted returns the writes that took effect.
func accepted(writes sim.Requests) sim.Requests {
	return writes.Where(func(r sim.Request) bool { return r.Status < http.StatusBadRequest })
}

// wrongAnswers are the ways in which a cloud can hide what a Service has.
func wrongAnswers() map[string]sim.Hook {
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

// forEachWrongAnswer runs a test on a published Service, with the controller that made it and with a new one.
func forEachWrongAnswer(t *testing.T, run func(*simCluster, *corev1.Service)) {
	for name, hook := range wrongAnswers() {
		for _, restarted := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/restarted=", restarted), func(t *testing.T) {
				simulate(t, sim.Options{}, "", func(s *simCluster) {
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

func TestAWrongAnswerChangesNeitherTheCloudNorTheStatus(t *testing.T) {
	forEachWrongAnswer(t, func(s *simCluster, web *corev1.Service) {
		address := addressOf(web)
		s.wantNoWrites(func() { _ = s.pass(web) }) // it may fail
		s.wantAddress(web, address)
	})
}

func TestAWrongAnswerLetsNoServiceGoBeforeItsResources(t *testing.T) {
	forEachWrongAnswer(t, func(s *simCluster, web *corev1.Service) {
		if err := s.tryRemove(s.Context(), web); err != nil {
			s.SetHook(nil)
			s.remove(web)
		}
		s.wantCounts(0, 0, 0)
	})
}

func TestAWrongAnswerOpensNoPortOnTheAddressOfAServiceThatTurnsInternal(t *testing.T) {
	forEachWrongAnswer(t, func(s *simCluster, web *corev1.Service) {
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
		simulate(t, sim.Options{}, "", func(s *simCluster) {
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
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.wantWrites(s.converge(web))

		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAnEmptyListOfGroupsKeepsTheServiceAfterARestart(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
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
		simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
			web := s.service("web")
			updatesPort := simtest.Match(sim.Neutron, http.MethodPut, "/ports/")
			s.SetHook(simtest.Nth(1, updatesPort, sim.Fault{Status: http.StatusInternalServerError}))
			s.wantError(s.pass(web), "add the security group")
			if restarted {
				s.restart()
			}

			s.SetHook(simtest.Nth(1, simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
			s.retryWork(s.removing(web))
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestAGroupThatNeutronDoesNotShowYetIsNeitherMadeAgainNorLeftBehind(t *testing.T) {
	createsGroup := simtest.Match(sim.Neutron, http.MethodPost, "/security-groups")
	for name, hook := range map[string]func() sim.Hook{
		"a later step fails": func() sim.Hook {
			updatesPort := simtest.Match(sim.Neutron, http.MethodPut, "/ports/")
			return simtest.Nth(1, updatesPort, sim.Fault{Status: http.StatusInternalServerError})
		},
		"the reply is lost": func() sim.Hook { return simtest.Nth(1, createsGroup, sim.Fault{LoseReply: true}) },
	} {
		for _, deleted := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, deleted %t", name, deleted), func(t *testing.T) {
				simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
					web := s.service("web")
					time.Sleep(time.Minute)
					s.lagBehind(sim.Neutron, 25*time.Second)
					s.SetHook(hook())
					s.wantError(s.pass(web), "security group")
					if !deleted {
						_ = s.pass(web) // it may have to wait
						s.retryWork(s.ensuring(web))
					}
					s.retryWork(s.removing(web))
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

func TestADuplicateGroupIsDeletedWhileTheListIsEmpty(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.byHand(sim.Neutron, http.MethodPost, "/security-groups",
			fmt.Sprintf(`{"security_group": {"name": %q}}`, s.SecurityGroups()[0].Name))
		s.failRequests(sim.Neutron, http.MethodDelete, "/security-groups/", http.StatusInternalServerError)
		s.wantError(s.pass(web), "delete security group")

		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAServiceIsDeletedWhereSecurityGroupsMayNotBeListed(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "/security-groups"), sim.Fault{
			Status: http.StatusForbidden,
			Body: `{"NeutronError": {"type": "PolicyNotAuthorized", ` +
				`"message": "rule:get_security_group is disallowed by policy"}}`,
		}))
		web := s.service("web")
		s.converge(web)
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAServiceDeletedAtOnceUnderLagLeavesNothing(t *testing.T) {
	for _, service := range []sim.Service{sim.Octavia, sim.Neutron} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			s.lagBehind(service, 3*time.Second)
			web := s.service("web")
			_ = s.pass(web) // it may fail
			s.retryWork(s.removing(web))
			time.Sleep(time.Minute)
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestARestartUnderLagMakesNoDuplicateAndForgetsNothing(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			s.lagBehind(sim.Octavia, 10*time.Second)
			web := s.service("web")
			web.CreationTimestamp = metav1.Now()
			s.failWrite(writeFailure{fault: sim.Fault{LoseReply: true}, crash: true}, 1, s.ensuring(web))
			if deleted {
				s.retryWork(s.removing(web))
				s.wantCounts(0, 0, 0)
				return
			}
			s.convergeEventually(web)
			s.wantWrites(s.Requests().Writes(), "POST loadbalancers", "POST floatingips")
		})
	}
}

func TestReadLagCausesNoExtraWrites(t *testing.T) {
	for name, prepare := range scenarios() {
		t.Run(name, func(t *testing.T) {
			var want int
			for _, lagging := range []sim.Service{"", sim.Octavia, sim.Neutron} {
				simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
					work, _ := prepare(s)
					time.Sleep(time.Minute)
					s.lagBehind(lagging, 7*time.Second)
					writes := accepted(s.writesOf(func() { s.retryWork(work) }))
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
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner := s.service("owner")
		s.converge(owner)
		s.lagBehind(sim.Octavia, 10*time.Second)
		guest := s.guest("guest", owner, 81)
		_ = s.pass(guest) // it may fail
		s.retryWork(s.removing(owner))
		s.wantCounts(1, 1, 0)
	})
}

func TestAGatewaysNotFoundIsNoProof(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		gatewayPage := sim.Fault{Status: http.StatusNotFound, Body: "<html>Not Found</html>"}
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas"), gatewayPage))
		s.wantRefusal(web, "404")
		s.wantNoWrites(func() { s.wantError(s.tryRemove(s.Context(), web), "404") })
	})
}

func TestAnEmptyListOfSecurityGroupsMakesNoDuplicate(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.restart() // so that only the Nodes' ports still know the group
		s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/security-groups"), sim.Fault{EmptyList: true}))
		s.wantRefusal(web, s.SecurityGroups()[0].ID)
	})
}

func TestAListThatOmitsTheAddressAfterARestartNeitherLeaksNorOpensIt(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		t.Run(fmt.Sprint("deleted=", deleted), func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web")
				s.converge(web)
				omit := sim.Fault{Omit: []string{s.FloatingIPs()[0].ID}}
				s.AddFloatingIP(sim.FloatingIPSpec{})
				s.restart()
				s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/floatingips"), omit))

				if deleted {
					s.wantError(s.tryRemove(s.Context(), web), "counts 2 floating IPs")
				} else {
					s.annotate(web, internal)
					web.Spec.Ports = append(web.Spec.Ports, tcp(81))
					s.wantRefusal(web, "counts 2 floating IPs")
				}

				s.SetHook(nil)
				s.remove(web)
				s.wantCounts(0, 1, 0)
			})
		})
	}
}
