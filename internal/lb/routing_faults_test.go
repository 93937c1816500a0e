package lb

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// addTLS gives a model a listener for HTTPS with its routes, and has the plain one redirect there.
func addTLS(want *model.LoadBalancer, certificate model.Certificate) {
	secure := want.Listeners[0]
	secure.Protocol, secure.PortNumber = model.TerminatedHTTPS, 443
	secure.Certificates = []model.Certificate{certificate}

	want.Listeners[0].Policies = []model.Policy{{
		Label:      secure.Policies[0].Label,
		Rules:      rulesForPath("/")[:1],
		Redirect:   model.Redirect{Prefix: "https://" + shopHost, Code: http.StatusPermanentRedirect},
		LeadsToTLS: true,
	}}
	want.Listeners = append(want.Listeners, secure)
}

func TestNoClientIsRedirectedToAPortThatCannotBeOpened(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost, "no Secret"} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			want := s.routed(route{"/", 30001})
			s.convergeModel(want)

			shop := s.newCertificate(shopHost)
			addTLS(want, shop)
			if method == "no Secret" {
				want.Listeners[1].Certificates[0].Chain = nil
			}
			s.failRequests(sim.Barbican, method, "secrets", http.StatusServiceUnavailable)
			_, _ = s.manager.Ensure(s.Context(), want) // only a missing Secret is no error here
			s.wantDestination(want, "/", 30001)

			s.SetHook(nil)
			want.Listeners[1].Certificates[0] = shop
			s.convergeModel(want)
			s.wantDestination(want, "/", http.StatusPermanentRedirect)
		})
	}
}

func TestARouteTakesOverFromTheDefaultPoolAndHandsBackWithoutAGap(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/", 30001})
		byPolicy := *want
		byDefault := func() {
			want.Pools = byPolicy.Pools[1:]
			want.Listeners = []model.Listener{{Protocol: model.HTTP, PortNumber: 80, PoolKey: want.Pools[0].Key}}
		}
		byDefault()
		s.convergeModel(want)

		s.SetHook(s.watchDestinations(want, "/"))
		setRoutes(want, route{"/", 30001})
		s.convergeModel(want)
		byDefault()
		s.convergeModel(want)
	})
}

func TestTheDefaultPoolOfANewListenerGetsNoRequestOfARoute(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a", 30001})
		s.convergeModel(want)

		want.Listeners[0].PortNumber = 8080
		s.SetHook(func(sim.Request) sim.Fault {
			if got := s.destinationOf(want, "/a"); got != "0" && got != "503" && got != "30001" {
				t.Errorf("/a goes to %s", got)
			}
			return sim.Fault{}
		})
		s.convergeModel(want)
		s.wantDestination(want, "/b", notFoundPort)
	})
}

func TestAFaultyRequestStillLeavesABackendThatIsGone(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/a", 30001}, route{"/b", 30002})
		s.convergeModel(want)

		setRoutes(want, route{"/a", 30500}, route{"/b", 30003})
		want.Pools[1].Refuses = true
		want.Listeners[0].PoolKey = want.Pools[1].Key
		want.Problems = []error{http.ErrNotSupported}
		_, err := s.manager.Ensure(s.Context(), want)

		s.wantError(err, http.ErrNotSupported.Error())
		s.wantDestination(want, "/a", 30500)
		s.wantDestination(want, "/other", 30500)
		s.wantDestination(want, "/b", 30002)
		s.wantNoWrites(func() { _, _ = s.manager.Ensure(s.Context(), want) })
	})
}

func TestAFaultyRequestStillGetsItsRenewedCertificate(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/", 30001})
		terminateTLS(want, s.newCertificate(shopHost))
		s.convergeModel(want)

		renewed := s.newCertificate(shopHost)
		terminateTLS(want, renewed)
		want.Problems = []error{http.ErrNotSupported}
		_, err := s.manager.Ensure(s.Context(), want)

		s.wantError(err, http.ErrNotSupported.Error())
		s.wantServed(want, shopHost, renewed)
	})
}

// admitsPort reports whether some security group has a rule for a port.
func (s *simCluster) admitsPort(port int) bool {
	groups, err := s.manager.clients.api.SecurityGroups(s.Context())
	s.check(err)
	for _, rule := range addressRules(groups) {
		if rule.PortMin == port {
			return true
		}
	}
	return false
}

func TestTheNodesAdmitABackendUntilItsRouteHasLeftIt(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		want := s.routed(route{"/", 30001})
		s.convergeModel(want)

		setRoutes(want, route{"/", 30002})
		s.failRequests(sim.Octavia, http.MethodPost, "pools", http.StatusForbidden)
		_, err := s.manager.Ensure(s.Context(), want)
		s.wantError(err, "403")
		if !s.admitsPort(30001) {
			t.Error("the backend that still serves is shut out")
		}

		s.SetHook(nil)
		s.convergeModel(want)
		if s.admitsPort(30001) {
			t.Error("the former backend is still admitted")
		}
	})
}

func TestThePredecessorsKeyGoesEvenIfTheFirstDeletionFails(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		groups, secrets := len(s.SecurityGroups()), len(s.Secrets())
		want := s.buildAsPredecessor(route{"/a", 30001})
		setIngress(want, s.newCertificate(shopHost), route{"/a", 30001})
		s.convergeModel(want)

		s.SetHook(simtest.Nth(1, simtest.Match(sim.Barbican, http.MethodDelete, "secrets"),
			sim.Fault{Status: http.StatusBadRequest}))
		_, err := s.manager.Delete(s.Context(), want)
		s.wantError(err, "400")
		s.restart()
		s.deleteModel(want)

		s.wantCounts(0, 0, groups)
		if len(s.Secrets()) != secrets {
			s.Errorf("%d secrets are left", len(s.Secrets())-secrets)
		}
	})
}

func TestMembersFollowBetweenTheStepsOfALongChange(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		routes := []route{{"/a", 30001}}
		want := s.routed(routes...)
		s.convergeModel(want)

		for i := range 10 {
			routes = append(routes, route{fmt.Sprint("/", i), 30001})
		}
		setRoutes(want, routes...)
		step := func() Result {
			result, err := s.manager.EnsureInSteps(s.Context(), want, time.Nanosecond)
			s.check(err)
			return result
		}
		if result := step(); !result.Unfinished || result.Status != nil || result.RecheckIn == 0 {
			t.Fatalf("the first step gives %+v", result)
		}

		want.Pools[1].NodePort = 30002
		step()
		s.wantDestination(want, "/a", 30002)
		s.wantDestination(want, "/9", notFoundPort)

		for range 8 {
			step()
		}
		s.wantDestination(want, "/9", 30002)
		s.wantWrites(s.convergeModel(want))
	})
}

func TestAListenerInErrorStaysUntilItsSuccessorHasACertificate(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/", 30001})
		terminateTLS(want, s.newCertificate(shopHost))
		s.convergeModel(want)
		id := want.Record.LoadBalancerID
		s.SetProvisioningStatus(s.LoadBalancer(id).Listeners[0].ID, "ERROR")

		terminateTLS(want, s.newCertificate(shopHost))
		s.failRequests(sim.Barbican, http.MethodPost, "secrets", http.StatusForbidden)
		_, err := s.manager.Ensure(s.Context(), want)
		s.wantError(err, "403")
		if len(s.LoadBalancer(id).Listeners) != 1 {
			t.Error("the listener was deleted")
		}
	})
}
