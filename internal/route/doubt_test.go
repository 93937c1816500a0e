package route

import (
	"net/http"
	"slices"
	"testing"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestOneListThatOmitsAPortRemovesNoRouteOfAnotherCluster(t *testing.T) {
	runBothWays(t, sim.Options{}, func(s *rig) {
		own, others := s.boot(0), s.boot(1)
		s.routeByHand(others)
		byAddress := func(r sim.Request) bool { return r.Query.Has("fixed_ips") }
		s.SetHook(simtest.Nth(1, byAddress, sim.Fault{Omit: []string{s.portOf(others).ID}}))

		s.sync(own)
		if routes := s.Router(s.routerID).Routes; !slices.Contains(routes, routesTo(others)[0]) {
			s.Errorf("the other cluster's route is gone: %v", routes)
		}
	})
}

func TestOneDenialLeavesNoAddressPairBehind(t *testing.T) {
	runBothWays(t, sim.Options{}, func(s *rig) {
		stays, leaves := s.boot(0), s.boot(1)
		s.sync(stays, leaves)
		s.SetHook(simtest.Nth(1, simtest.Match(sim.Neutron, http.MethodPut, "/ports/"), sim.Fault{Deny: true}))

		s.sync(stays)
		s.sync(stays)
		if pairs := s.pairsOf(leaves); len(pairs) > 0 {
			s.Errorf("the port still lets %v through", pairs)
		}
	})
}
