package csi

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/sim"
)

// misreportAtRandom gives one request in ten a denial or an empty list, and one write in five a lost reply, half of
// those with the end of the process.
func (r *rig) misreportAtRandom(seed uint64) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	r.cloud.SetHook(func(request sim.Request) sim.Fault {
		mu.Lock()
		defer mu.Unlock()
		roll := random.IntN(10)
		switch {
		case request.Service == sim.Keystone:
		case roll == 0 && isList(request):
			return emptyList
		case roll == 0 && request.Method != http.MethodPost:
			return false404
		case roll == 1 && request.IsWrite():
			r.connection.cut.Store(true)
			return sim.Fault{LoseReply: true}
		case roll == 2 && request.IsWrite():
			return sim.Fault{LoseReply: true}
		}
		return sim.Fault{}
	})
}

// retryUntilDone repeats a call until it succeeds, and restarts the driver whenever that has ended.
func (r *rig) retryUntilDone(attempt func() error) {
	r.t.Helper()
	var err error
	for range 20 {
		err = attempt()
		if r.connection.cut.Load() {
			r.start()
			continue
		}
		final := []codes.Code{codes.OK, codes.NotFound, codes.InvalidArgument, codes.AlreadyExists}
		if slices.Contains(final, status.Code(err)) {
			break
		}
		time.Sleep(time.Second)
	}
	r.want(err, codes.OK)
}

func TestALifeAmidLagDenialsAndRestartsLeavesNothing(t *testing.T) {
	for seed := range uint64(20) {
		runSim(t, fmt.Sprint("seed ", seed), bothBehind, func(r *rig) {
			r.misreportAtRandom(seed)
			var id, backup string
			r.retryUntilDone(func() error {
				v, err := r.create("pvc")
				id = v.GetVolumeId()
				return err
			})
			r.wantLeft(1, 0, 0)
			r.retryUntilDone(func() (err error) {
				backup, err = r.snapshot("b", id, asBackup)
				return err
			})
			r.wantLeft(1, 0, 1)

			r.retryUntilDone(func() error { return r.publish(id, r.a) })
			r.retryUntilDone(func() error { return errOf(r.expand(id, 2*gib)) })
			same(r.t, "what the guest can see", r.cloud.AttachedBytes(r.a)[id], 2*gib)
			r.retryUntilDone(func() error { return r.unpublish(id, r.a) })
			same(r.t, "attachments", r.stored(id).Attachments, nil)

			r.retryUntilDone(func() error { return r.remove(id) })
			r.retryUntilDone(func() error { return r.removeSnapshot(backup) })
			r.wantLeft(0, 0, 0)
		})
	}
}
