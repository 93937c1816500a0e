package lb

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestThePortOfARefusedCreateIsRemovedAfterARestart(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		simulate(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *simCluster) {
			s.refusedByHand()
			time.Sleep(5 * time.Second)
			want := s.vipPorts()

			web := s.service("web")
			web.CreationTimestamp = metav1.Now()
			ctx, stop := context.WithTimeout(s.Context(), 15*time.Second)
			defer stop()
			s.wantError(s.passUnder(ctx, web), "uota")
			if got := s.vipPorts(); len(got) != 2 {
				s.Fatalf("the ports are %q, want the stranger's and the request's", got)
			}

			s.restart()
			if deleted {
				s.remove(web)
			} else {
				s.wantError(s.pass(web), "uota")
			}
			if got := s.vipPorts(); !sameSet(got, want) {
				s.Errorf("the ports are %q, want only the stranger's %q", got, want)
			}
		})
	}
}

func TestTheTagOfARefusedCreateIsReadOnlyForItsService(t *testing.T) {
	port := openstack.Port{ID: "port", Tags: []string{"other", "cleat.v1.refused=4b5e57f6.1700000000.1700000002"}}
	var m memory
	for _, uid := range []string{"mail", "web", "web"} {
		m.recallRefusal(uid, port)
	}

	want := []refusedCreate{{uid: "web", from: 1700000000, until: 1700000002, taggedPortID: "port"}}
	if !slices.Equal(m.refusals.list, want) {
		t.Errorf("got %+v, want %+v", m.refusals.list, want)
	}
}

func TestARefusedCreateIsTimedByTheCloudsClock(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		for _, skew := range []time.Duration{-time.Hour, 0, 5 * time.Second} {
			sent := time.Now()
			date := http.Header{"Date": {sent.Add(skew).UTC().Format(http.TimeFormat)}}
			creates := simtest.Match(sim.Octavia, http.MethodPost, "")
			s.SetHook(simtest.Always(creates, sim.Fault{Status: http.StatusBadRequest, Header: date}))
			_, err := s.manager.clients.api.CreateLoadBalancer(s.Context(), openstack.NewLoadBalancer{})

			refused := newRefusedCreate("web", openstack.NewLoadBalancer{}, sent, err)
			if !refused.covers(sent.Add(skew)) || refused.covers(sent.Add(skew+4*time.Second)) {
				s.Errorf("with the cloud's clock off by %s, a request at %d is put between %d and %d",
					skew, sent.Unix(), refused.from, refused.until)
			}
		}
	})
}

func TestARefusedCreateLeavesNoPort(t *testing.T) {
	simulate(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *simCluster) {
		ports := len(s.Ports())
		web := s.service("web")
		for range 5 {
			if err := s.pass(web); !openstack.Is(err, openstack.Quota) {
				s.Fatalf("want the quota's refusal, got %v", err)
			}
		}
		s.remove(web)
		s.wantCounts(0, 0, 0)
		if len(s.Ports()) > ports {
			s.Errorf("%d ports are left", len(s.Ports())-ports)
		}
	})
}

func (s *simCluster) vipPorts() (names []string) {
	for _, port := range s.Ports() {
		if strings.HasPrefix(port.Name, "octavia-lb-") {
			names = append(names, port.Name)
		}
	}
	return names
}

// refusedByHand leaves a port as another client's refused create does.
func (s *simCluster) refusedByHand() {
	s.Do("", sim.Octavia, http.MethodPost, "/v2/lbaas/loadbalancers",
		s.expand(`{"loadbalancer": {"vip_subnet_id": "<nodes>",
		"listeners": [{"protocol": "TCP", "protocol_port": 1}, {"protocol": "TCP", "protocol_port": 1}]}}`))
}

func TestThePortOfARefusedCreateIsRemoved(t *testing.T) {
	simulate(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *simCluster) {
		s.refusedByHand()
		time.Sleep(5 * time.Second)
		want := s.vipPorts()

		for range 2 {
			s.restart()
			var passes sync.WaitGroup
			for _, name := range []string{"a", "b"} {
				passes.Go(func() {
					_, err := s.manager.Ensure(s.Context(), s.modelOf(s.service(name)))
					s.wantError(err, "uota")
				})
			}
			passes.Wait()
		}
		if got := s.vipPorts(); len(want) != 1 || !sameSet(got, want) {
			s.Errorf("the ports are %q, want only the stranger's %q", got, want)
		}
	})
}

func TestARefusedPortThatShowsLateIsRemovedByALaterPass(t *testing.T) {
	simulate(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *simCluster) {
		s.lagBehind(sim.Neutron, 10*time.Second)
		web, start := s.service("web", internal), time.Now()
		s.wantError(s.pass(web), "uota")
		if took := time.Since(start); took > 5*time.Second || s.last.RecheckIn == 0 {
			s.Errorf("the refusal was reported after %s by the simulated clock, with the next pass in %s",
				took, s.last.RecheckIn)
		}

		time.Sleep(s.last.RecheckIn)
		s.wantError(s.pass(web), "uota")
		if got := s.vipPorts(); len(got) != 1 || got[0] != "octavia-lb-"+s.LoadBalancers()[0].ID {
			s.Errorf("the ports are %q, want only the load balancer's", got)
		}
	})
}

func TestAPortThatMayBeOfAnotherRequestStays(t *testing.T) {
	simulate(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *simCluster) {
		s.refusedByHand()
		web := s.service("web")
		s.wantError(s.pass(web), "uota")
		s.wantNotice(reasonLeftAlone, "nothing shows which")
		if got := s.vipPorts(); len(got) != 2 {
			s.Errorf("the ports are %q, want both", got)
		}
	})
}

func TestOnOVNThePortsOfARefusedCreateAreRemoved(t *testing.T) {
	simulate(t, sim.Options{}, onOVN, func(s *simCluster) {
		ports := len(s.Ports())
		web := s.service("web", "lb-method=SOURCE_IP")
		makeDualStack(web)
		s.wantError(s.pass(web), "does not support SOURCE_IP")
		if len(s.Ports()) != ports {
			s.Errorf("%d ports are left", len(s.Ports())-ports)
		}
	})
}
