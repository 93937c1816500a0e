package state

import (
	"net/http"
	"testing"
	"testing/synctest"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

var gatewayPage = sim.Fault{Status: http.StatusOK, Body: "<html><body>Down for maintenance</body></html>"}

func TestAGatewaysPageIsNotTakenForADamagedFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		cloud.SetHook(simtest.Always(readOf(recordFile), gatewayPage))
		wantError(t, errOf(store.Load(t.Context(), "dev")), "any gateway in front of it")
	})
}

func TestAWriteThatAGatewayAnswersIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cloud := storeIgnoringIfNoneMatch(t)
		cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Swift, http.MethodPut, recordFile), gatewayPage))
		ok(t, with(t, store, "dev", func(c *Cluster) error {
			return c.Change(t.Context(), func(r *Record) { r.Initialised = true })
		}))

		stored := must(store.Load(t.Context(), "dev"))(t)
		if !stored.Record().Initialised {
			t.Error("the change was reported as saved, but the store lacks it")
		}
	})
}
