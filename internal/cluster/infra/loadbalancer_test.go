package infra

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// refusal is the fault of a service that answers in its own words.
func refusal(status int, body string) sim.Fault {
	return sim.Fault{Status: status, Body: body, Header: http.Header{"Content-Type": {"application/json"}}}
}

func TestOnOVNTheAddressIsAttachedOnlyWhileNothingIsPending(t *testing.T) {
	t.Parallel()
	attaching := func(r sim.Request) bool { return r.IsWrite() && simtest.Match(sim.Neutron, "", "/floatingips")(r) }
	play(t, sim.Options{DefaultProvider: "ovn", Durations: sim.LabDurations()}, func(t *testing.T, s *scene) {
		status := "never attached"
		s.cloud.SetHook(once(attaching, func() { status = s.cloud.LoadBalancers()[0].ProvisioningStatus }))
		s.update()
		same(t, "the load balancer when it got its address", status, "ACTIVE")

		s.cloud.SetHook(nil)
		simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodPut, "/v2.0/floatingips/"+s.cloud.FloatingIPs()[0].ID,
			`{"floatingip": {"port_id": null}}`)
		free := s.holdMember(time.Minute)
		s.ok(s.tryUpdate(t.Context(), ""))
		if writes := s.cloud.Requests().Where(attaching); len(writes) != 1 || writes[0].Time.Before(free) {
			t.Errorf("with a member pending until %s, it wrote:\n%s", free, writes)
		}
	}, small)
}

// holdMember keeps a member pending under an ACTIVE load balancer, and returns when that ends.
func (s *scene) holdMember(d time.Duration) time.Time {
	member := s.cloud.LoadBalancers()[0].Pools[0].Members[0]
	s.cloud.SetProvisioningStatus(member.ID, "PENDING_UPDATE")
	time.AfterFunc(d, func() { s.cloud.SetProvisioningStatus(member.ID, "ACTIVE") })
	s.cloud.ResetRequests()
	return time.Now().Add(d)
}

func TestOnOVNADeleteWaitsForPendingChildrenButNotForEver(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{DefaultProvider: "ovn"}, func(t *testing.T, s *scene) {
		s.update()
		free := s.holdMember(pendingChildTimeout / 2)
		s.delete()
		if writes := s.cloud.Requests().To(sim.Octavia).Writes(); len(writes) != 1 || writes[0].Time.Before(free) {
			t.Errorf("with a member pending until %s, it wrote:\n%s", free, writes)
		}
	}, small)
	play(t, sim.Options{DefaultProvider: "ovn"}, func(_ *testing.T, s *scene) {
		s.update()
		s.cloud.SetProvisioningStatus(s.cloud.LoadBalancers()[0].Pools[0].Members[0].ID, "PENDING_UPDATE")
		s.delete()
	}, small)
}

func TestADeleteKnowsThePortOfOVNsMonitors(t *testing.T) {
	t.Parallel()
	addPort := func(s *scene, owner string) {
		layout := s.record().Layout
		simtest.ByHand(s.t, s.cloud, sim.Neutron, http.MethodPost, "/v2.0/ports", fmt.Sprintf(
			`{"port": {"name": "ovn-lb-hm-%s", "network_id": %q, "device_owner": %q, "port_security_enabled": false}}`,
			layout.SubnetID, layout.NetworkID, owner))
	}
	t.Run("one that the provider leaves behind", func(t *testing.T) {
		play(t, sim.Options{DefaultProvider: "ovn"}, func(t *testing.T, s *scene) {
			s.update()
			addPort(s, "ovn-lb-hm:distributed")
			left, err := s.tryDelete(t.Context(), false)
			s.ok(err)
			same(t, "warnings", left.Warnings, nil)
			same(t, "what stays", s.resourceCounts(), nil)
		}, small)
	})
	t.Run("a user's port of that name", func(t *testing.T) {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			s.update()
			addPort(s, "")
			_, err := s.tryDelete(t.Context(), false)
			wantWords(t, err, "ovn-lb-hm-", "is on the cluster's subnet")
		}, small)
	})
}

func TestTheAPIsListenerKeepsIdleWatches(t *testing.T) {
	t.Parallel()
	const hours4, hours8 = 14_400_000, 28_800_000
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		timeouts := func() []int {
			l := s.cloud.LoadBalancers()[0].Listeners[0]
			return []int{l.TimeoutClientData, l.TimeoutMemberData, l.TimeoutMemberConnect}
		}
		s.update()
		same(t, "a new cluster's time-outs", timeouts(), []int{hours4, hours4, 5000})

		s.serve()
		simtest.ByHand(t, s.cloud, sim.Octavia, http.MethodPut,
			"/v2.0/lbaas/listeners/"+s.cloud.LoadBalancers()[0].Listeners[0].ID,
			fmt.Sprintf(`{"listener": {"timeout_client_data": 50000, "timeout_member_data": %d, "timeout_member_connect": 700}}`,
				hours8))
		s.cloud.Settle()
		wantWords(t, lines(s.plan().Changes), "update time-outs of")
		s.update()
		same(t, "an existing cluster's time-outs", timeouts(), []int{hours4, hours8, 700})
	}, small)
}

func TestAProviderWithoutTimeoutsIsAskedAtMostOnce(t *testing.T) {
	t.Parallel()
	setting := func(r sim.Request) bool { return strings.Contains(r.Body, "timeout_client_data") }
	for name, test := range map[string]struct {
		cloud sim.Options
		tries int
	}{
		"one that refuses": {sim.Options{}, 1},
		"ovn":              {sim.Options{DefaultProvider: "ovn"}, 0},
		"Octavia 2.0":      {sim.Options{OctaviaVersion: "2.0"}, 0},
		"LBaaS":            {sim.LBaaS(), 0},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, test.cloud, func(t *testing.T, s *scene) {
				s.cloud.SetHook(simtest.Always(setting, refusal(http.StatusNotImplemented, `{"faultstring": "no such option"}`)))
				s.ok(s.tryUpdate(t.Context(), ""))
				s.ok(s.tryUpdate(t.Context(), ""))
				same(t, "tries", len(s.cloud.Requests().Where(setting)), test.tries)
				same(t, "the next plan", lines(s.plan().Changes), nil)
			}, small)
		})
	}
}

func TestTheServicesProviderIsCheckedWithoutALoadBalancerToo(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		wantWords(t, s.plan().Problems, `api.provider (--os-octavia-provider) is "f5"`)
	}, small, func(c *spec.Cluster) { c.API.LoadBalancer, c.API.Provider = spec.None, "f5" })
}
