package infra

import (
	"strings"
	"testing"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestAGroupGrowsAndShrinksByJustItsServers(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 5 })
		same(t, "plan", lines(s.plan().Changes), []string{"create server dev-nodes-4", "create server dev-nodes-5"})
		s.ok(s.tryUpdate(t.Context(), ""))
		same(t, "writes", len(s.cloud.Requests().Writes().Where(func(r sim.Request) bool {
			return r.Service != sim.Swift
		})), 4)

		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 4 }) // none has joined, so none needs a drain
		s.update()
		same(t, "workers", s.serverNames()[3:], []string{"dev-nodes-1", "dev-nodes-2", "dev-nodes-3", "dev-nodes-4"})

		s.serve()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count = 3 })
		s.update()
		same(t, "servers that wait for a drain", s.plan().Retire, []string{"dev-nodes-4"})
		same(t, "servers", len(s.serverNames()), 7)
	})
}

func TestOnlyAServersOwnInputsOutdateIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change   func(*spec.Cluster)
		outdated []string
		problem  string
	}{
		"access": {
			change: func(c *spec.Cluster) { c.API.Access, c.CleatImage = []string{"192.0.2.0/24"}, "example.com/cleat:2" },
		},
		"the same flavor": {change: func(c *spec.Cluster) { c.Groups[1].Flavor = "2" }},
		"flavor": {
			change: func(c *spec.Cluster) { c.Groups[1].Flavor = "m1.large" }, outdated: []string{
				"dev-nodes-1: flavor m1.small → m1.large",
			},
		},
		"image": {
			change: func(c *spec.Cluster) { c.Groups[0].Image = "tiny" }, outdated: []string{
				"dev-control-plane-1: image ubuntu-24.04 → tiny",
			},
		},
		"next minor": {change: func(c *spec.Cluster) { c.KubernetesVersion = "1.35.0" },
			outdated: []string{"dev-control-plane-1: Kubernetes 1.34.3 → 1.35.0", "dev-nodes-1: Kubernetes 1.34.3 → 1.35.0"}},
		"skipped minor": {change: func(c *spec.Cluster) { c.KubernetesVersion = "1.36.0" }, problem: "go to 1.35 first"},
		"earlier minor": {change: func(c *spec.Cluster) { c.KubernetesVersion = "1.33.0" }, problem: "cannot go back"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				s.serve()
				s.edit(test.change)
				plan := s.plan()
				if test.problem != "" {
					wantWords(t, plan.Problems, test.problem)
					return
				}
				var got []string
				for _, server := range plan.Outdated {
					got = append(got, server.Name+": "+strings.Join(server.Reasons, ", "))
				}
				same(t, "outdated", got, test.outdated)
				s.update()
				same(t, "servers after an update", s.serverNames(), []string{"dev-control-plane-1", "dev-nodes-1"})
			}, small)
		})
	}
}

func TestWhatIsBuiltOnCannotChange(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.edit(func(c *spec.Cluster) { c.Network.CIDR = "10.50.0.0/24" })
		s.update()
		wantWords(t, s.tryEdit(func(c *spec.Cluster) { c.Network.CIDR, c.API.LoadBalancer = "10.51.0.0/24", spec.Internal }),
			"network.cidr cannot change", "api.loadBalancer cannot change")
	}, small)
}

func TestACorrectedSpecFitsAFullQuota(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Quotas: sim.Quotas{Instances: 2}, Durations: sim.LabDurations()}, func(t *testing.T, s *scene) {
		s.update()
		s.edit(func(c *spec.Cluster) { c.Groups[1].Image = "tiny" })
		s.update()
		same(t, "servers", s.serverNames(), []string{"dev-control-plane-1", "dev-nodes-2"})
	}, small)
}

func TestAFailedLoadBalancerCanGetAnotherProvider(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.cloud.FailNext(sim.CreateLoadBalancer)
		s.fail("choose another api.provider")
		s.edit(func(c *spec.Cluster) { c.API.Provider = "ovn" })
		s.update()
		same(t, "provider", s.cloud.LoadBalancers()[0].Provider, "ovn")
		s.delete()
	}, small)
}

func TestAnAddressNamedAfterAFailedCreateStaysTheUsers(t *testing.T) {
	t.Parallel()
	for _, options := range []sim.Options{sim.NoLoadBalancers(), {}} {
		play(t, options, func(_ *testing.T, s *scene) {
			address := s.cloud.AddFloatingIP(sim.FloatingIPSpec{})
			s.baseline()
			s.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, "POST", "/floatingips"), sim.Fault{Status: 500}))
			s.fail("create floating IP")
			s.edit(func(c *spec.Cluster) { c.API.FloatingIP = address.FloatingIPAddress })
			s.update()
			s.delete()
		}, small)
	}
}
