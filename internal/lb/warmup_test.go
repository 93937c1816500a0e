package lb

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

// wantTiming compares the timing of the monitor of a Service's only pool.
func (s *simCluster) wantTiming(service *corev1.Service, want string) {
	s.Helper()
	m := s.loadBalancerOf(service).Pools[0].Monitor
	if got := fmt.Sprintf("every %d s, %d s to reply, %d failures", m.Delay, m.Timeout, m.MaxRetriesDown); got != want {
		s.Errorf("the monitor's timing is %q, and should be %q", got, want)
	}
}

func TestOnOVNATCPMonitorWarmsUpEachTimeThatItIsMade(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.service("web", monitored, "health-monitor-delay=2", "health-monitor-timeout=1")
		for _, edit := range []func(){func() {}, func() { web.Spec.Ports[0].NodePort = 30999 }} {
			edit()
			s.converge(web)
			s.wantTiming(web, "every 5 s, 3 s to reply, 10 failures")

			s.restart()
			s.wantWrites(s.converge(web))
			if left := s.last.RecheckIn; left <= 0 || left > warmUpPeriod {
				s.Fatalf("the next pass is due in %s", left)
			}

			time.Sleep(s.last.RecheckIn)
			s.wantWrites(s.converge(web), "PUT healthmonitors", "PUT listeners")
			s.wantTiming(web, "every 2 s, 1 s to reply, 3 failures")
			s.wantBackends(web, "node-0 node-1")
		}
	})
}

func TestOtherMonitorsHaveTheirOwnTimingAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		settings string
		prepare  func(*simCluster, *corev1.Service)
	}{
		"an amphora's": {"", func(*simCluster, *corev1.Service) {}},
		"one for UDP":  {onOVN, func(_ *simCluster, web *corev1.Service) { web.Spec.Ports[0] = udp(53) }},
		"one that must find the pods": {onOVN, func(s *simCluster, web *corev1.Service) {
			makeLocal(web)
			s.podsErr = errors.New("the controller may not read EndpointSlices")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, c.settings, func(s *simCluster) {
				web := s.service("web", monitored)
				c.prepare(s, web)
				s.converge(web)
				s.wantTiming(web, "every 5 s, 3 s to reply, 3 failures")
			})
		})
	}
}

func TestOnOVNAHandMadeMonitorIsMadeAgainWithItsOwnTiming(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		web := s.withHandMadeMonitor()
		s.converge(web)
		s.wantTiming(web, "every 7 s, 3 s to reply, 3 failures")
	})
}
