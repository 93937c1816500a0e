package lb

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func unavailable() sim.Fault { return sim.Fault{Status: http.StatusServiceUnavailable} }

func TestAFailedLateStepDeletesNothing(t *testing.T) {
	for name, match := range map[string]func(sim.Request) bool{
		"reads": simtest.Match(sim.Neutron, "", ""), "writes": simtest.Match(sim.Neutron, http.MethodPost, ""),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
				web := s.service("web")
				s.converge(web)
				address := addressOf(web)
				s.SetHook(simtest.Always(match, unavailable()))
				web.Spec.Ports = append(web.Spec.Ports, tcp(443))
				s.wantError(s.pass(web), "503")
				s.wantAddress(web, address)
				s.wantView(web, "80/TCP members [node-0:30080 node-1:30080]")

				s.SetHook(nil)
				s.converge(web)
				s.wantView(web, "443/TCP members [node-0:30443 node-1:30443]")
				if strings.Count(s.Requests().Writes().String(), "DELETE") != 2 { // the group's two egress rules
					s.Errorf("something was deleted:\n%s", s.Requests().Writes())
				}
			})
		})
	}
}

func TestAWriteThatTimesOutIsNotSentTwice(t *testing.T) {
	simulate(t, sim.Options{}, "[Metadata]\nrequest-timeout = 10s\n", func(s *simCluster) {
		isOctaviaWrite := func(r sim.Request) bool { return r.Service == sim.Octavia && r.IsWrite() }
		s.SetHook(simtest.Always(isOctaviaWrite, sim.Fault{DelayReply: 11 * time.Second}))
		web := s.service("web")
		s.wantError(s.pass(web), "request-timeout")

		s.convergeEventually(web)
		s.addNodes(158)
		s.wantError(s.pass(web), "request-timeout")

		s.convergeEventually(web)
		s.wantWrites(s.Requests().Writes().To(sim.Octavia), "POST loadbalancers", "PUT members")
		s.wantCounts(1, 1, 0)
		if len(s.loadBalancerOf(web).Pools[0].Members) != 160 {
			s.Error(s.view(web))
		}
	})
}

// A gateway gives up on the request, and Octavia carries it out half a minute later.
func TestACreateThatShowsUpLateLeavesNoDuplicate(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			creates := simtest.Match(sim.Octavia, http.MethodPost, "")
			s.SetHook(simtest.Nth(1, creates, sim.Fault{Status: http.StatusGatewayTimeout}))
			web := s.service("web")
			s.wantError(s.pass(web), "504")

			late := s.Requests().Writes()[0]
			time.AfterFunc(30*time.Second, func() { s.Do("", late.Service, late.Method, late.Path, late.Body) })
			if deleted {
				s.retry(func() error { return s.tryRemove(s.Context(), web) })
				time.Sleep(time.Minute)
				s.wantCounts(0, 0, 0)
				return
			}
			s.convergeEventually(web)
			s.wantWrites(s.Requests().Writes(), "POST loadbalancers", "POST floatingips")

			s.byHand(sim.Octavia, late.Method, "/loadbalancers", late.Body) // a duplicate that arrives after all waits
			address := addressOf(web)
			s.converge(web)
			s.wantCounts(1, 1, 0)
			s.wantAddress(web, address)
		})
	}
}

func TestALoadBalancerInErrorThatNeverServedIsRebuilt(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		s.FailNext(sim.CreateLoadBalancer)
		web := s.service("web")
		s.wantError(s.pass(web), "went to ERROR before it ever served")
		s.wantCounts(0, 0, 0)
		if s.last.RecheckIn != 0 {
			s.Error("the next try does not back off")
		}
		s.converge(web)
		s.wantCounts(1, 1, 1)
	})
}

func TestALoadBalancerInErrorThatHasServedIsLeftToTheOperator(t *testing.T) {
	simulate(t, sim.Options{}, "cascade-delete = false\n"+managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		address, id := addressOf(web), s.loadBalancerOf(web).ID
		s.SetProvisioningStatus(id, "ERROR")
		s.wantRefusal(web, id+" is in ERROR", "failover")
		s.wantAddress(web, address)

		s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+id+"?cascade=true", "")
		s.converge(web)
		s.wantAddress(web, address)
		s.wantNotice(reasonReplaced, id)

		s.SetProvisioningStatus(s.loadBalancerOf(web).ID, "ERROR")
		s.FailNext(sim.DeleteLoadBalancer)
		s.wantError(s.tryRemove(s.Context(), web), "is ERROR and not gone")

		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestChildrenInErrorAreRebuilt(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", monitored)
		s.converge(web)
		want := s.view(web)
		for _, child := range []func(*sim.LoadBalancer) string{
			func(b *sim.LoadBalancer) string { return b.Listeners[0].ID },
			func(b *sim.LoadBalancer) string { return b.Pools[0].ID },
			func(b *sim.LoadBalancer) string { return b.Pools[0].Monitor.ID },
			func(b *sim.LoadBalancer) string { return b.Pools[0].Members[0].ID },
		} {
			broken := child(s.loadBalancerOf(web))
			s.SetProvisioningStatus(broken, "ERROR")
			s.restart()
			s.converge(web)
			if got := s.view(web); got != want || !strings.Contains(s.Requests().Writes().String(), broken) {
				s.Errorf("%s was not rebuilt:\n%s", broken, got)
			}
		}
	})
}

func TestAPendingPoolBlocksNoOtherPool(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		web.Spec.Ports = append(web.Spec.Ports, tcp(443))
		s.converge(web)
		pool := s.loadBalancerOf(web).Listener("TCP", 80).DefaultPoolID
		s.SetProvisioningStatus(pool, "PENDING_UPDATE")
		time.Sleep(10 * time.Minute)
		s.addNodes(1)
		s.wantError(s.pass(web), "pool "+pool+" has been PENDING_UPDATE for 10m")
		s.wantView(web, "443/TCP members [node-0:30443 node-1:30443 node-2:30443]")

		s.SetProvisioningStatus(pool, "ACTIVE")
		s.wantWrites(s.converge(web), "POST members")
	})
}
