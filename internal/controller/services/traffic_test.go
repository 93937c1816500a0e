package services

import (
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const unreachable = "LoadBalancerUnreachable"

// wantUnreachable compares all series of the metric, by the name of their Service.
func (r rig) wantUnreachable(want map[string]float64) {
	r.Helper()
	registry := prometheus.NewRegistry()
	r.check(registry.Register(r.latest.Load().metrics.unreachable))
	families, err := registry.Gather()
	r.check(err)

	got := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			got[series.GetLabel()[0].GetValue()] = series.GetGauge().GetValue()
		}
	}
	if !maps.Equal(got, want) {
		r.Errorf("the metric is %v, want %v", got, want)
	}
}

func (r rig) openNodePorts() {
	group := r.Port(r.Servers()[0].PortIDs[0]).SecurityGroups[0]
	simtest.ByHand(r, r.Cloud, sim.Neutron, http.MethodPost, "/v2.0/security-group-rules",
		`{"security_group_rule": {"security_group_id": "`+group+`", "direction": "ingress", `+
			`"remote_ip_prefix": "10.0.0.0/20"}}`)
}

func (r rig) setHealth(service, status string) {
	pool := r.LoadBalancer(r.loadBalancerID(service)).Pools[0]
	r.SetOperatingStatus(pool.ID, status)
	for _, member := range pool.Members {
		r.SetOperatingStatus(member.ID, status)
	}
}

func TestAServiceBehindDefaultGroupsGetsAnEventAndAMetric(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		time.Sleep(2 * resync)
		r.wantUnreachable(map[string]float64{"web": 1})
		const rule = "--dst-port 30080 --remote-ip 10.0.0.0/20"
		if r.timesSaid("web", rule) != 1 || r.timesSaid("web", "SyncLoadBalancerFailed") > 0 {
			r.Errorf("the Events are %v", r.events("web"))
		}

		r.openNodePorts()
		r.add("later", nil)
		time.Sleep(resync)
		r.wantUnreachable(map[string]float64{"web": 0, "later": 0})
		if r.timesSaid("later", unreachable) > 0 {
			r.Errorf("with the rule, the Events are %v", r.events("later"))
		}

		r.check(r.kube.CoreV1().Services("shop").Delete(r.Context(), "web", metav1.DeleteOptions{}))
		time.Sleep(time.Minute)
		r.wantUnreachable(map[string]float64{"later": 0})
	})
}

func TestMembersThatAreDownAreToldOfOnlyIfThatLasts(t *testing.T) {
	run(t, func(r rig) {
		r.openNodePorts()
		for _, name := range []string{"dead", "recovers", "no-pod"} {
			r.add(name, map[string]string{lbservice.MonitorAnnotation: "true"})
		}
		r.placePod("dead", "node-0", "10.244.0.5")
		r.placePod("recovers", "node-0", "10.244.0.6")
		time.Sleep(time.Minute)
		for _, name := range []string{"dead", "recovers", "no-pod"} {
			r.setHealth(name, "ERROR")
		}

		time.Sleep(resync - 30*time.Second) // half a minute after the search for drift
		r.wantUnreachable(map[string]float64{"dead": 0, "recovers": 0, "no-pod": 0})
		r.setHealth("recovers", "ONLINE")
		time.Sleep(time.Minute)
		r.wantUnreachable(map[string]float64{"dead": 1, "recovers": 0, "no-pod": 0})
		falseAlarms := r.timesSaid("recovers", unreachable) + r.timesSaid("no-pod", unreachable)
		if r.timesSaid("dead", "operating status ERROR") != 1 || falseAlarms > 0 {
			r.Errorf("the Events are %v, %v and %v", r.events("dead"), r.events("recovers"), r.events("no-pod"))
		}
	})
}

func TestAFailedDiagnosisFailsNoPassAndKeepsTheMetric(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		time.Sleep(time.Minute)
		r.failAll(sim.Neutron, http.MethodGet, "/ports", http.StatusServiceUnavailable)
		time.Sleep(2 * resync)
		r.wantUnreachable(map[string]float64{"web": 1})
		if r.timesSaid("web", "SyncLoadBalancerFailed") > 0 {
			r.Errorf("the Events are %v", r.events("web"))
		}
	})
}

func TestALoadBalancerThatCannotBeMadeAgainSetsTheMetric(t *testing.T) {
	run(t, func(r rig) {
		r.openNodePorts()
		r.add("web", nil)
		time.Sleep(time.Minute)
		r.wantUnreachable(map[string]float64{"web": 0})

		path := "/v2/lbaas/loadbalancers/" + r.loadBalancerID("web") + "?cascade=true"
		simtest.ByHand(r, r.Cloud, sim.Octavia, http.MethodDelete, path, "")
		r.failAll(sim.Octavia, http.MethodPost, "/loadbalancers", http.StatusForbidden)
		time.Sleep(2 * resync)
		r.wantUnreachable(map[string]float64{"web": 1})

		r.SetHook(nil)
		time.Sleep(2 * resync)
		r.wantUnreachable(map[string]float64{"web": 0})
	})
}
