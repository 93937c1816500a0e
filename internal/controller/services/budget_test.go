package services

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// wantCost checks the requests since the last call.
func (r rig) wantCost(work string, most, writes int) {
	r.Helper()
	requests := r.Requests()
	r.Logf("%s: %d requests", work, len(requests))
	if len(requests) > most || len(requests.Writes()) != writes {
		r.Errorf("%s took %d requests and %d writes, want at most %d and %d:\n%s",
			work, len(requests), len(requests.Writes()), most, writes, requests)
	}
	r.ResetRequests()
}

// With one worker no two load balancers are ready at once, which leaves the least to share.
func TestRequestBudgets(t *testing.T) {
	run(t, func(r rig) {
		r.Configure(func(o *sim.Options) {
			o.Latency = sim.Latency{Read: 20 * time.Millisecond, Write: 500 * time.Millisecond}
			o.Durations = sim.Durations{
				LoadBalancerCreate: 9 * time.Second,
				LoadBalancerChange: 4 * time.Second,
				OneWorker:          true,
			}
		})
		r.join(18)
		time.Sleep(time.Second)
		r.ResetRequests()
		for i := range 10 {
			r.add(fmt.Sprint("web-", i), nil, 81, 82)
			time.Sleep(30 * time.Millisecond)
		}
		time.Sleep(105 * time.Second)
		r.wantCost("10 Services of 3 ports on 20 Nodes", 120, 20)

		r.join(1)
		time.Sleep(135 * time.Second)
		r.wantCost("one more Node", 135, 30) // its initialisation takes up to 5 more

		r.stop()
		r.start()
		time.Sleep(time.Minute)
		r.wantCost("a restart", 40, 0)
	})
}

func TestANodeCostsOnlyTheServicesThatSelectIt(t *testing.T) {
	run(t, func(r rig) {
		r.add("picky", map[string]string{lbservice.Prefix + "node-selector": "edge"})
		r.patchNode("node-0", `{"metadata": {"labels": {"edge": ""}}}`)
		time.Sleep(time.Minute)
		r.ResetRequests()
		r.join(5)
		r.patchNode("node-1", `{"status": {"addresses": [{"type": "InternalIP", "address": "10.0.9.9"}]}}`)
		time.Sleep(time.Minute)
		r.wantCost("other Nodes", 0, 0)
	})
}

func TestFewCreatesWaitInOctavia(t *testing.T) {
	run(t, func(r rig) {
		var sent atomic.Int64
		r.SetHook(simtest.Always(func(request sim.Request) bool {
			isCreate := simtest.Match(sim.Octavia, "POST", "/loadbalancers")(request)
			if isCreate {
				sent.Add(1)
			}
			return isCreate
		}, sim.Fault{Delay: 10 * time.Second}))
		for i := range 10 {
			r.add(fmt.Sprint("web-", i), nil)
		}
		time.Sleep(9 * time.Second)
		if sent.Load() != 3 {
			r.Errorf("%d creates are under way, want 3", sent.Load())
		}
		time.Sleep(time.Minute)
		for i := range 10 {
			r.wantMembers(fmt.Sprint("web-", i), 2)
		}
	})
}
