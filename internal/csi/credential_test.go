package csi

import (
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
)

func TestTheCredentialIsRotatedWhileServing(t *testing.T) {
	runSim(t, "right, wrong and revoked", setup{reloadsConfig: true}, func(r *rig) {
		use := func(cred sim.ApplicationCredential) {
			if err := os.WriteFile(r.configFile, []byte(r.cloud.CloudConfFor(sim.BaseURL, cred)), 0o600); err != nil {
				r.t.Fatal(err)
			}
			time.Sleep(time.Minute)
		}
		old := r.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: "old"})
		next := r.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: "next"})
		use(old)
		use(sim.ApplicationCredential{ID: next.ID, Secret: "mistyped"})
		id := r.attached("pvc")

		// Keystone answers 404 for a deleted credential, which must not pass for a volume that is gone.
		r.cloud.DeleteApplicationCredential(old.ID)
		r.cloud.ResetRequests()
		for range 20 {
			r.want(r.unpublish(id, r.a), codes.Unavailable)
			r.want(r.remove(id), codes.Unavailable)
		}
		if logins := r.cloud.Requests().Logins(); len(logins) > 3 {
			r.t.Errorf("logins do not back off:\n%s", logins)
		}
		use(next)
		r.want(r.unpublish(id, r.a), codes.OK)
		r.want(r.remove(id), codes.OK)
		r.wantLeft(0, 0, 0)
	})
}
