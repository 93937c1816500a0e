package lb

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestACertificateThatOctaviaRefusesClosesNoPort(t *testing.T) {
	simulate(t, sim.Options{}, "container-store = external\n", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "default-tls-container-ref=vault:mistyped")
		s.addNodes(1)
		s.wantError(s.pass(web), "TERMINATED_HTTPS for port 80/TCP", "400")
		s.wantView(web, "80/TCP members [node-0:30080 node-1:30080 node-2:30080]", "!65535")
	})
}

func TestAServiceTurnsPublicOnlyOnceItsSourceRangesHold(t *testing.T) {
	for _, settings := range []string{"", "lb-provider = ovn\n" + managedGroups} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			web := s.service("web", internal)
			s.converge(web)
			s.annotate(web, "openstack-internal-load-balancer", "load-balancer-source-ranges=192.0.2.0/24")
			s.SetHook(simtest.Always(func(r sim.Request) bool {
				return r.IsWrite() && !strings.Contains(r.Path, "floatingips")
			}, sim.Fault{Status: http.StatusBadRequest}))
			s.wantError(s.pass(web), "400")
			s.wantView(web, "!floating")

			s.SetHook(nil)
			s.converge(web)
			s.wantView(web, "status [FLOATING/VIP]")
		})
	}
}

func TestAMoveThatFailsKeepsTheAddressThatServes(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		host, web := s.service("host"), s.service("web")
		web.Spec.Ports = []corev1.ServicePort{tcp(81)}
		s.converge(host)
		s.converge(web)
		address := addressOf(web)
		s.annotate(web, "load-balancer-id="+s.loadBalancerOf(host).ID)
		s.failRequests(sim.Octavia, http.MethodPost, "/listeners", http.StatusBadRequest)
		s.wantError(s.pass(web), "400")
		s.wantCounts(2, 2, 0)
		if web.Status.LoadBalancer.Ingress[0].IP != address {
			s.Errorf("the status is %v, want %s", web.Status, address)
		}
	})
}

func TestAReplacementThatGoesToErrorIsBuiltAgain(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		address := addressOf(web)
		s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+s.loadBalancerOf(web).ID+"?cascade=true", "")
		s.FailNext(sim.CreateLoadBalancer)
		s.wantError(s.pass(web), "before it ever served")

		s.converge(web)
		s.wantAddress(web, address)
	})
}

func TestMembersInErrorAreRebuiltOneAtATime(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		for _, m := range s.loadBalancerOf(web).Pools[0].Members {
			s.SetProvisioningStatus(m.ID, "ERROR")
		}
		s.restart()
		s.wantWrites(s.converge(web), "DELETE members", "POST members", "DELETE members", "POST members")
	})
}
