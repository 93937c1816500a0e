package infra

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// fromFirstDelete gives matching requests a fault once the run has planned and begun to delete.
func fromFirstDelete(match func(sim.Request) bool, fault sim.Fault) sim.Hook {
	var begun atomic.Bool
	return simtest.Always(func(r sim.Request) bool {
		if r.Method == http.MethodDelete && r.Service != sim.Swift {
			begun.Store(true)
		}
		return begun.Load() && match(r)
	}, fault)
}

func TestADeleteFailsWhileAServiceDeniesWhatExists(t *testing.T) {
	t.Parallel()
	deny := sim.Fault{Deny: true}
	forbid := sim.Fault{
		Status: 403, Header: http.Header{
			"Content-Type": {"application/json"},
		}, Body: `{"faultstring": "Policy does not allow this."}`,
	}
	for name, hook := range map[string]sim.Hook{
		"Nova denies the servers":            simtest.Always(simtest.Match(sim.Nova, "", "/servers"), deny),
		"Nova denies everything":             simtest.Always(simtest.Match(sim.Nova, "", ""), deny),
		"Nova denies them after the plan":    fromFirstDelete(simtest.Match(sim.Nova, "", "/servers"), deny),
		"Nova denies the server groups":      fromFirstDelete(simtest.Match(sim.Nova, "", "server-groups"), deny),
		"Nova denies only the DELETE":        simtest.Always(simtest.Match(sim.Nova, http.MethodDelete, "/servers"), deny),
		"Octavia denies everything":          simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas/"), deny),
		"Octavia denies after the plan":      fromFirstDelete(simtest.Match(sim.Octavia, "", "/lbaas/"), deny),
		"Octavia denies only the DELETE":     simtest.Always(simtest.Match(sim.Octavia, http.MethodDelete, ""), deny),
		"Octavia forbids":                    simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas/"), forbid),
		"Neutron denies everything":          simtest.Always(simtest.Match(sim.Neutron, "", "/v2.0/"), deny),
		"Neutron denies after the plan":      fromFirstDelete(simtest.Match(sim.Neutron, "", "/v2.0/"), deny),
		"Neutron denies the security groups": simtest.Always(simtest.Match(sim.Neutron, "", "security-groups"), deny),
		"Neutron denies a group's DELETE": simtest.Always(simtest.Match(sim.Neutron, http.MethodDelete, "security-groups"),
			deny),
		"Neutron denies a network's DELETE": simtest.Always(simtest.Match(sim.Neutron, http.MethodDelete, "networks"), deny),
		"Neutron denies an address's DELETE": simtest.Always(simtest.Match(sim.Neutron, http.MethodDelete, "floatingips"),
			deny),
		"Neutron denies the disconnection": simtest.Always(simtest.Match(sim.Neutron, http.MethodPut,
			"remove_router_interface"), deny),
		"Cinder denies everything": simtest.Always(simtest.Match(sim.Cinder, "", "/volumes"), deny),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				s.addService(s.record().ID, s.cloud.Seed().SubnetID)
				s.cloud.SetHook(hook)
				start := time.Now()
				if _, err := s.tryDelete(t.Context(), false); err == nil {
					t.Errorf("it succeeded, and has left %v", s.resourceCounts())
				}
				if took := time.Since(start); took > 5*time.Minute {
					t.Errorf("it gave up only after %s", took)
				}

				s.cloud.SetHook(nil)
				s.delete()
			}, small, func(c *spec.Cluster) { c.Groups[1].RootVolume.SizeGB = 10 })
		})
	}
}

func TestADeleteFindsTheServicesThatAListLeavesOut(t *testing.T) {
	t.Parallel()
	for name, hook := range map[string]sim.Hook{
		"load balancers, always": simtest.Always(simtest.Match(sim.Octavia, http.MethodGet, "/loadbalancers"),
			sim.Fault{EmptyList: true}),
		"addresses, once": simtest.Nth(1, simtest.Match(sim.Neutron, http.MethodGet, "/floatingips"),
			sim.Fault{EmptyList: true}),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(_ *testing.T, s *scene) {
				s.update()
				s.addService(s.record().ID, s.cloud.Seed().SubnetID)
				s.cloud.SetHook(hook)
				s.delete()
			}, small, func(c *spec.Cluster) { c.API.LoadBalancer = spec.Internal })
		})
	}
}

func TestADeleteFailsIfItMayNotSeeTheServicesLoadBalancers(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.addService(s.record().ID, s.cloud.Seed().SubnetID)
		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas/"), sim.Fault{
			Status: 403, Header: http.Header{
				"Content-Type": {"application/json"},
			}, Body: `{"faultstring": "Policy does not allow this."}`,
		}))
		_, err := s.tryDelete(t.Context(), false)
		wantWords(t, err, "Policy does not allow this")

		s.cloud.SetHook(nil)
		s.delete()
	}, small, func(c *spec.Cluster) { c.API.LoadBalancer = spec.None })
}

func TestADeleteOutwaitsReadsThatLag(t *testing.T) {
	t.Parallel()
	for _, service := range []sim.Service{sim.Nova, sim.Neutron, sim.Octavia, sim.Cinder} {
		t.Run(string(service), func(t *testing.T) {
			play(t, sim.Options{Durations: sim.LabDurations()}, func(_ *testing.T, s *scene) {
				s.update()
				s.serve()
				s.cloud.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{service: 20 * time.Second} })
				mark := testName + "-" + s.record().ID
				simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodPost, "/v2.0/security-groups",
					`{"security_group": {"name": "lb-sg-uid-default-web", `+
						`"description": "Security Group for default/web Service LoadBalancer in cluster `+mark+`"}}`)
				s.addService(s.record().ID, s.cloud.Seed().SubnetID)

				_, _, err := s.tearDown(Teardown{AskAPI: s.askAPI(APIAnswer{})})
				s.ok(err)
				same(t, "what stays", s.resourceCounts(), nil)
			}, small, func(c *spec.Cluster) { c.Groups[1].RootVolume.SizeGB = 10 })
		})
	}
}

func TestOneDenialDoesNotFailADelete(t *testing.T) {
	t.Parallel()
	for _, path := range []string{
		"/servers/", "/loadbalancers/", "/ports/", "/floatingips/", "/security-groups/", "/networks/",
	} {
		t.Run(strings.Trim(path, "/"), func(t *testing.T) {
			play(t, sim.Options{}, func(_ *testing.T, s *scene) {
				s.update()
				s.cloud.SetHook(simtest.Nth(1, simtest.Match("", http.MethodDelete, path), sim.Fault{Deny: true}))
				s.delete()
			}, small)
		})
	}
}
