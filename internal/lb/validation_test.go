package lb

import (
	"strings"
	"testing"

	"cleat/internal/sim"
)

func TestBadRequestsLeaveAWorkingLoadBalancerAsItIs(t *testing.T) {
	for annotations, want := range map[string][]string{
		"connection-limit=many":                                {"connection-limit", `"many"`, "a whole number from -1"},
		"proxy-protocol=yes lb-method=FASTEST":                 {"true, v1, v2 or false", "ROUND_ROBIN, LEAST_CONNECTIONS"},
		"openstack-internal-load-balancer=True":                {"true or false"},
		"proxy-protocol=true x-forwarded-for=true":             {"exclude each other"},
		"load-balancer-source-ranges=10.0.0.0":                 {`"10.0.0.0"`, "192.0.2.0/24"},
		"node-selector=side!=left":                             {"node-selector", "KEY=VALUE"},
		"class=gold":                                           {`"gold"`, "[LoadBalancerClass]"},
		"hostname=Shop_1":                                      {"a DNS name"},
		"member-subnet-id=nonsense":                            {`"nonsense"`, "member-subnet-id"},
		"floating-subnet=~(":                                   {"regular expression"},
		"default-tls-container-ref=cert.pem":                   {"containers/ID or secrets/ID"},
		"default-tls-container-ref=https://x/v1/containers/42": {"404", "Barbican"},
		"load-balancer-id=../listeners":                        {"load-balancer-id", "an ID"},
	} {
		t.Run(annotations, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web", "timeout-client-data=7")
				s.converge(web)
				address := addressOf(web)
				s.annotate(web, append(strings.Fields(annotations), "timeout-client-data=8")...)
				s.wantRefusal(web, want...)
				if addressOf(web) != address || len(web.Status.LoadBalancer.Ingress) != 1 {
					s.Errorf("the Service lost its address: %v", web.Status)
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestMembersFollowNodesWhileAServiceIsFaulty(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "connection-limit=many")
		s.addNodes(1)
		s.wantError(s.pass(web), "connection-limit")
		s.wantView(web, "80/TCP members [node-0:30080 node-1:30080 node-2:30080]", "group on [node-0 node-1 node-2]")
	})
}

func TestImpossibleRequestsCreateNothing(t *testing.T) {
	for annotations, want := range map[string][]string{
		"subnet-id=nonsense":                                      {`no subnet "nonsense"`},
		"subnet-id=<nodes> network-id=<side>":                     {"is not on network-id"},
		"port-id=6b3a1c52-0000-4000-8000-000000000000":            {"port-id"},
		"floating-network-id=<private>":                           {"is not an external network", "<public> (public)"},
		"floating-subnet=silver":                                  {"silver", "gold-1"},
		"floating-subnet-id=<gold> floating-network-id=<partner>": {"is not on the external network"},
		"load-balancer-id=6b3a1c52-0000-4000-8000-000000000000":   {"does not exist", "remove it"},
	} {
		t.Run(annotations, func(t *testing.T) {
			simulate(t, sim.Options{ShowExternalSubnets: true}, "", func(s *simCluster) {
				s.wantRefusal(s.service("web", strings.Fields(annotations)...), want...)
			})
		})
	}
}

func TestAnEditOfAnImmutableSettingOnlyGetsANotice(t *testing.T) {
	for _, e := range annotationEffects() {
		if !e.fixed {
			continue
		}
		t.Run(e.setting, func(t *testing.T) {
			simulate(t, sim.Options{ShowExternalSubnets: true}, managedGroups+sideClass, func(s *simCluster) {
				web := s.service("web")
				s.converge(web)
				before := s.view(web)
				s.annotate(web, e.setting)
				s.wantWrites(s.converge(web).To(sim.Octavia))
				s.wantView(web, strings.Split(strings.TrimSuffix(before, "\n"), "\n")...)
				s.wantNotice(reasonImmutable, strings.NewReplacer("class", "subnet-id", "-tags", "").Replace(e.name()))
			})
		})
	}
}

func TestUnknownAnnotationGetsTheNearestName(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		s.converge(s.service("web", "proxy-protocoll=true"))
		s.wantNotice(reasonSettingIgnored, `did you mean "proxy-protocol"`)
	})
}

func TestAFaultyServiceFollowsItsNodePorts(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		makeLocal(web)
		s.converge(web)
		s.annotate(web, "keep-floatingip=True")
		web.Spec.Ports[0].NodePort, web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = 30999, "", 0
		s.wantError(s.pass(web), "keep-floatingip")
		s.wantView(web, "80/TCP members [node-0:30999 node-1:30999]",
			"rule ingress 30999/tcp from 10.0.0.0/20", "80/TCP no monitor")
	})
	simulate(t, sim.Options{}, "lb-provider = ovn\n"+managedGroups, func(s *simCluster) {
		web := s.service("web", "load-balancer-source-ranges=192.0.2.0/24")
		s.converge(web)
		s.annotate(web, "load-balancer-source-ranges=mistyped")
		s.wantRefusal(web, "mistyped")
	})
}
