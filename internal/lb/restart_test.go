package lb

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestThePortOfARefusedCreateIsRemovedAfterARestart(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		play(t, sim.Options{Quotas: sim.Quotas{Members: 1}}, "", func(s *scene) {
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
	play(t, sim.Options{}, "", func(s *scene) {
		for _, skew := range []time.Duration{-time.Hour, 0, 5 * time.Second} {
			sent := time.Now()
			date := http.Header{"Date": {sent.Add(skew).UTC().Format(http.TimeFormat)}}
			s.SetHook(simtest.Always(simtest.Match(sim.Octavia, http.MethodPost, ""), sim.Fault{Status: http.StatusBadRequest, Header: date}))
			_, err := s.manager.clients.api.CreateLoadBalancer(s.Context(), openstack.NewLoadBalancer{})

			refused := newRefusedCreate("web", openstack.NewLoadBalancer{}, sent, err)
			if !refused.covers(sent.Add(skew)) || refused.covers(sent.Add(skew+4*time.Second)) {
				s.Errorf("with the cloud's clock off by %s, a request at %d is put between %d and %d", skew, sent.Unix(), refused.from, refused.until)
			}
		}
	})
}

func TestAListThatOmitsTheAddressAfterARestartNeitherLeaksNorOpensIt(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		t.Run(fmt.Sprint("deleted=", deleted), func(t *testing.T) {
			play(t, sim.Options{}, "", func(s *scene) {
				web := s.service("web")
				s.converge(web)
				omit := sim.Fault{Omit: []string{s.FloatingIPs()[0].ID}}
				s.AddFloatingIP(sim.FloatingIPSpec{})
				s.restart()
				s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodGet, "/floatingips"), omit))

				if deleted {
					s.wantError(s.tryRemove(s.Context(), web), "counts 2 floating IPs")
				} else {
					s.annotate(web, internal)
					web.Spec.Ports = append(web.Spec.Ports, tcp(81))
					s.refuse(web, "counts 2 floating IPs")
				}

				s.SetHook(nil)
				s.remove(web)
				s.wantCounts(0, 1, 0)
			})
		})
	}
}
