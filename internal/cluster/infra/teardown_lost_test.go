package infra

import (
	"context"
	"net/http"
	"testing"

	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// loseRecord leaves what stands in for a lost state.json.
func (s *scene) loseRecord() {
	s.t.Helper()
	r := s.record()
	s.restore(&state.Record{
		Version: r.Version, Name: r.Name, ID: r.ID, ProjectID: r.ProjectID, Region: r.Region, Lost: true,
	})
}

func TestTheAPIIsAskedAtTheAddressThatALostStateLacks(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]sim.Options{"Octavia": {}, "no load balancers": sim.NoLoadBalancers()} {
		t.Run(name, func(t *testing.T) {
			play(t, options, func(t *testing.T, s *scene) {
				s.update()
				s.join()
				address, retained := s.record().Layout.PublicAddress, s.addClaimsVolume("orders").ID
				s.loseRecord()

				ask := func(_ context.Context, layout state.Layout) (APIAnswer, error) {
					if layout.PublicAddress != address {
						return APIAnswer{}, errAPISilent
					}
					return APIAnswer{Retained: map[string]string{retained: "PersistentVolume pvc-orders says Retain"}}, nil
				}
				_, _, err := s.tearDown(Teardown{Volumes: true, AskAPI: ask})
				s.ok(err)
				same(t, "what stays", s.resourceCounts(), map[string]int{"volume": 1})
			}, small)
		})
	}
}

func TestALostStateIsNotDeletedWhileNeutronListsNothing(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		s.loseRecord()

		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/v2.0/"), sim.Fault{EmptyList: true}))
		_, err := s.tryDelete(t.Context(), false)
		wantWords(t, err, s.server("dev-nodes-1").ID, "Neutron lists no port of it")

		s.cloud.SetHook(nil)
		s.delete()
	}, small)
}

func TestAnUnmarkedAddressOutlivesALostStateWithoutServers(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		_, address := s.addPublishedService("web")
		for _, server := range s.cloud.Servers() {
			s.cloud.DeleteServer(server.ID)
		}
		s.loseRecord()

		left, err := s.tryDelete(t.Context(), false)
		s.ok(err)
		s.wantKept(left, address.ID)
		same(t, "what stays", s.resourceCounts(), map[string]int{"floatingip": 1})
	}, small)
}
