package openstack_test

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestUpdatesOfOnePortDoNotOverlap(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		t.Helper()
		r.start(r.passwordConf())
		port := r.cloud.AddPort(sim.PortSpec{})
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodPut, "ports"), sim.Fault{Delay: time.Second}))

		began := time.Now()
		var writes sync.WaitGroup
		for range 2 {
			writes.Go(func() {
				if err := r.writeErr(port.ID); err != nil {
					t.Error(err)
				}
			})
		}
		writes.Wait()
		if took := time.Since(began); took < 2*time.Second { // by the simulated clock
			t.Errorf("two updates of a second each ended after %s", took)
		}
	})
}
