package lb

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"cleat/internal/sim"
)

func TestASerialProviderGetsOneResourcePerRequest(t *testing.T) {
	simulate(t, sim.Options{SerialProvider: true}, "provider-requires-serial-api-calls = true\n", func(s *simCluster) {
		web := s.service("web", monitored)
		s.wantWrites(s.converge(web), "POST loadbalancers", "POST listeners", "POST pools",
			"POST members", "POST members", "POST healthmonitors", "POST floatingips")
		if m := s.loadBalancerOf(web).Pools[0].Members[0]; m.Name != fmt.Sprintf("member_node-0_%s_30080", m.Address) {
			s.Errorf("the member is named %q", m.Name)
		}
		s.nodes = nil
		s.addNodes(1)
		s.wantWrites(s.converge(web), "POST members", "DELETE members", "DELETE members")

		s.annotate(web, proxied)
		s.converge(web)
		s.wantView(web, "80/TCP pool PROXY ROUND_ROBIN", "80/TCP members [node-2:30080]", "spare pools 0")
	})
}

func TestWithoutCascadeChildrenAreDeletedFirst(t *testing.T) {
	simulate(t, sim.Options{}, "cascade-delete = false\n", func(s *simCluster) {
		web := s.service("web", monitored, internal)
		s.converge(web)
		writes := s.writesOf(func() { s.remove(web) })
		s.wantWrites(writes, "DELETE healthmonitors", "DELETE pools", "DELETE listeners", "DELETE loadbalancers")
		s.wantCounts(0, 0, 0)
		if strings.Contains(writes.String(), "cascade") {
			s.Error(writes)
		}
	})
}

func TestExternalContainerStoreNeedsNoBarbican(t *testing.T) {
	simulate(t, sim.Options{ExternalCertificates: true, Catalog: sim.Without(sim.Barbican)}, "", func(s *simCluster) {
		web := s.service("web", "default-tls-container-ref=vault:shop")
		s.wantRefusal(web, "default-tls-container-ref")

		s.settings = "container-store = external\n"
		s.restart()
		s.converge(web)
		s.wantView(web, "80/TERMINATED_HTTPS tls vault:shop")
	})
}

func TestEveryOctaviaVersionServes(t *testing.T) {
	const settings = "flavor-id=<large>\navailability-zone=north\n"
	for _, minor := range []int{0, 1, 4, 5, 6, 12, 14, 16, 22, 26} {
		version := fmt.Sprint("2.", minor)
		t.Run(version, func(t *testing.T) {
			simulate(t, sim.Options{OctaviaVersion: version}, settings, func(s *simCluster) { s.wantFeaturesOf(minor) })
		})
	}
}

// wantFeaturesOf wants a Service to get exactly those of its requests that Octavia 2.minor can meet.
func (s *simCluster) wantFeaturesOf(minor int) {
	web := s.service("web", "timeout-client-data=7")
	web.Spec.Ports = append(web.Spec.Ports, udp(53))
	makeLocal(web)
	s.converge(web)

	view := s.view(web)
	for line, since := range map[string]int{
		"80/TCP timeouts 7 50000 5000 0": 1, "flavor <large>": 6, "zone north": 14, "53/UDP monitor HTTP/healthz": 16,
	} {
		if shows(view, line) != (minor >= since) {
			s.Errorf("%q belongs to 2.%d and later:\n%s", line, since, view)
		}
	}
	if minor < 14 {
		s.wantNotice(reasonZoneIgnored, "north")
	}

	// A cloud that hides its version also counts as 2.0, so at 2.0 cleat leaves the refusal to Octavia.
	s.annotate(web, "proxy-protocol=v2")
	if minor > 0 && minor < 22 {
		s.wantRefusal(web, "needs Octavia 2.22")
	}

	s.remove(web)
	s.wantCounts(0, 0, 0)
}

func TestOVNIsUsedWhetherNamedOrTheCloudsDefault(t *testing.T) {
	for name, settings := range map[string]string{
		"named":               "lb-provider = ovn\n",
		"the cloud's default": "lb-provider =\nlb-method = SOURCE_IP_PORT\n",
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{DefaultProvider: "ovn"}, settings+managedGroups, func(s *simCluster) {
				web := s.service("web")
				makeLocal(web)
				s.convergeEventually(web)
				s.wantView(web, "80/TCP pool TCP SOURCE_IP_PORT", "80/TCP monitor TCP", "rule ingress 30080/tcp from 0.0.0.0/0")

				s.nodes[0].Leaving = true
				s.converge(web)
				s.wantView(web, "80/TCP members [node-1:30080]")

				s.annotate(web, proxied)
				s.wantRefusal(web, "the ovn provider has no")
			})
		})
	}
}

func TestWithoutOctaviaAServiceFailsAndCanBeDeleted(t *testing.T) {
	simulate(t, sim.Options{Catalog: sim.Without(sim.Octavia)}, "", func(s *simCluster) {
		web := s.service("web")
		s.wantRefusal(web, "load-balancer")

		s.remove(web)
	})
}

func TestWithoutLBProviderACloudWithoutAmphoraUsesItsOwnDefault(t *testing.T) {
	for _, test := range []struct {
		enabled []string
		want    string
	}{
		{[]string{"ovn"}, "ovn"},
		{[]string{"f5", "ovn"}, "ovn"},
		{[]string{"amphora", "ovn"}, "amphora"},
	} {
		simulate(t, sim.Options{Providers: test.enabled, DefaultProvider: "ovn"}, "", func(s *simCluster) {
			web := s.service("web")
			makeLocal(web)
			s.wantCleanWrites(fmt.Sprint(test.enabled), func() { s.converge(web) })
			s.wantView(web, "provider "+test.want)
			s.wantBackends(web, "node-0 node-1")
		})
	}

	onlyOVN := sim.Options{Providers: []string{"ovn"}, DefaultProvider: "ovn"}
	simulate(t, onlyOVN, "lb-provider = amphora\n", func(s *simCluster) {
		s.wantError(s.pass(s.service("web")), "Provider 'amphora' is not enabled")
	})
}

func TestACloudThatHidesItsProvidersAndLacksAmphoraIsToldToSetLBProvider(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
		simulate(t, sim.Options{Providers: []string{"ovn"}, DefaultProvider: "ovn"}, "", func(s *simCluster) {
			s.failRequests(sim.Octavia, http.MethodGet, "/providers", status)
			s.wantError(s.pass(s.service("web")), "does not list its providers", "set [LoadBalancer] lb-provider")
		})
	}
}

func TestAnotherProviderInTheSettingsChangesNoExistingLoadBalancer(t *testing.T) {
	for _, settings := range []string{"", managedGroups} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			web := s.service("web", "load-balancer-source-ranges=192.0.2.0/24")
			s.converge(web)
			s.settings += "lb-provider = ovn\n"
			s.restart()
			s.wantWrites(s.converge(web))
			s.wantNotice(reasonImmutable, "lb-provider")
		})
	}
}
