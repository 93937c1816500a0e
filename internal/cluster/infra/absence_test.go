package infra

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// hide makes a service leave a resource out of every list, and deny it, for as long as when says.
func hide(service sim.Service, id string, when func() bool) sim.Hook {
	return func(r sim.Request) sim.Fault {
		if r.Service != service || !when() {
			return sim.Fault{}
		}
		return sim.Fault{Omit: []string{id}, Deny: strings.Contains(r.Path, id)}
	}
}

func forever() bool { return true }

func until(pause time.Duration) func() bool {
	end := time.Now().Add(pause)
	return func() bool { return time.Now().Before(end) }
}

func TestAWorkerOutlivesOneOmissionAndOneDenial(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		ids, worker := s.recordedIDs(), s.server("dev-nodes-1").ID
		var lists, reads atomic.Int64
		s.cloud.SetHook(func(r sim.Request) sim.Fault {
			if strings.HasSuffix(r.Path, "/servers/detail") && lists.Add(1) == 1 {
				return sim.Fault{Omit: []string{worker}}
			}
			return sim.Fault{Deny: strings.HasSuffix(r.Path, worker) && reads.Add(1) == 1}
		})

		s.updateOnlyTheState()
		same(t, "the record", s.recordedIDs(), ids)
		same(t, "servers to retire", s.plan().Retire, nil)
	}, small)
}

func TestNothingIsForgottenWhileNeutronContradictsA404(t *testing.T) {
	t.Parallel()
	for key, service := range map[string]sim.Service{
		"server/dev-nodes-1": sim.Nova, kindLoadBalancer: sim.Octavia,
		kindNetwork: sim.Neutron, kindSubnet: sim.Neutron, kindRouter: sim.Neutron, nodeGroup: sim.Neutron,
	} {
		t.Run(key, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				s.join()
				id := s.recordedIDs()[key]
				s.cloud.SetHook(hide(service, id, forever))
				s.cloud.ResetRequests()

				s.fail(id, "Neutron still has")
				_, err := s.tryDelete(t.Context(), false)
				wantWords(t, err, id, "Neutron still has")
				s.wantNoWrites("a run in doubt")
			}, small)
		})
	}
}

func TestNoKindIsReplacedAfterABriefDenial(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		ids := s.recordedIDs()
		for _, id := range ids {
			for _, service := range []sim.Service{sim.Nova, sim.Neutron, sim.Octavia} {
				s.cloud.SetHook(hide(service, id, until(10*time.Second)))
				s.updateOnlyTheState()
			}
		}
		same(t, "the record", s.recordedIDs(), ids)
	}, small, func(c *spec.Cluster) { c.SSH.PublicKey = testKey })
}

func TestListsThatStayEmptyChangeNothing(t *testing.T) {
	t.Parallel()
	for _, path := range []string{
		"/networks", "/ports", "/security-groups", "/floatingips", "/pools", "/members", "/os-server-groups",
	} {
		t.Run(path, func(t *testing.T) {
			play(t, sim.Options{}, func(_ *testing.T, s *scene) {
				s.update()
				s.cloud.SetHook(simtest.Always(simtest.Match("", http.MethodGet, path), sim.Fault{EmptyList: true}))
				s.cloud.ResetRequests()
				s.fail("run this command again")
				s.wantNoWrites("an update with an empty list")
			}, small)
		})
	}
}

func TestABootOutlivesADenial(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Durations: sim.Durations{ServerBoot: time.Minute}}, func(t *testing.T, s *scene) {
		time.AfterFunc(20*time.Second, func() {
			s.cloud.SetHook(hide(sim.Nova, s.server("dev-nodes-1").ID, until(10*time.Second)))
		})
		s.update()
		same(t, "servers", s.serverNames(), []string{"dev-control-plane-1", "dev-nodes-1"})
	}, small)
}

func TestADeniedDeleteDoesNotLeaveAServersKey(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Nova, http.MethodDelete, "/metadata/"), sim.Fault{Deny: true}))
		s.ok(s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
			return p.WithdrawKey(ctx, "dev-nodes-1")
		}))
		same(t, "the key", s.server("dev-nodes-1").Metadata[bootstrap.KeyItem], "")
	}, small)
}

func TestServerGroupsOutliveAHiddenVersion(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodPost, "/ports"),
			sim.Fault{Status: http.StatusForbidden}))
		s.fail("port")
		same(t, "server groups, still without members", s.resourceCounts()["server_group"], 2)

		isVersionList := func(r sim.Request) bool { return r.Service == sim.Nova && r.Path == "/" }
		s.cloud.SetHook(simtest.Always(isVersionList, sim.Fault{Status: http.StatusNotFound}))
		s.update()
		same(t, "server groups", s.resourceCounts()["server_group"], 2)
	})
}
