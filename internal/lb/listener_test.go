package lb

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

func TestOptionsApplyOnlyToPortsThatCanCarryThem(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", "default-tls-container-ref=<cert>", proxied, monitored)
		sctp := corev1.ServicePort{Protocol: corev1.ProtocolSCTP, Port: 9, NodePort: 30009}
		web.Spec.Ports = append(web.Spec.Ports, udp(80), sctp)
		s.converge(web)
		s.wantView(web, "80/TERMINATED_HTTPS pool PROXY ROUND_ROBIN", "80/UDP pool UDP ROUND_ROBIN",
			"80/UDP tls ", "80/UDP monitor UDP-CONNECT", "9/SCTP monitor SCTP")
	})
}

func TestAReplacedListenerClosesItsPortForOneWrite(t *testing.T) {
	const oneWrite = 3 // in seconds, with the wait for it
	for name, edit := range map[string]struct{ from, to string }{
		"PROXY to X-Forwarded-For": {proxied, forwardedHTTP},
		"TLS on":                   {monitored, "default-tls-container-ref=<cert>"},
		"TLS on, same pool":        {forwardedHTTP, "default-tls-container-ref=<cert>"},
		"TLS off":                  {"default-tls-container-ref=<cert>", monitored},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web", edit.from)
				s.converge(web)
				old, _, _ := strings.Cut(edit.from, "=")
				s.annotate(web, old, edit.to)

				seen := s.watchBackends(web, tcp(80), func() { s.converge(web) })
				closed := slices.DeleteFunc(slices.Clone(seen), func(backends string) bool { return backends == "node-0 node-1" })
				if len(closed) > oneWrite {
					s.Errorf("the port reached, each second: %q", seen)
				}
				s.wantView(web, "spare pools 0")
			})
		})
	}
}

func TestAListenerIsReplacedOnAPortNumberThatUDPHasToo(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, udp(80))
		s.converge(web)
		s.annotate(web, forwardedHTTP)
		s.converge(web)
		s.wantView(web, "80/HTTP pool HTTP ROUND_ROBIN", "spare pools 0")
		s.wantBackends(web, "node-0 node-1")
	})
}

func TestAnInterruptedReplacementLeavesNoPoolOfAnOlderName(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.addExisting(existingLB{listenerName: "-"})
		s.converge(web)
		s.annotate(web, forwardedHTTP)
		s.failRequests(sim.Octavia, http.MethodDelete, "/pools/", http.StatusInternalServerError)
		s.wantError(s.pass(web), "500")

		s.SetHook(nil)
		s.converge(web)
		s.wantView(web, "80/HTTP pool HTTP ROUND_ROBIN", "spare pools 0")
	})
}
