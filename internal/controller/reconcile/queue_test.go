package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cleat/internal/openstack"
)

var errRefused = errors.New("refused")

// rig runs a Queue in simulated time, and notes when each pass starts.
type rig struct {
	*Queue
	t *testing.T
	// stop ends the Queue, and waits until Run has returned.
	stop func()

	mu     sync.Mutex
	starts map[string][]time.Duration
}

// outcome gives the result of an object's nth pass, counted from 1.
type outcome func(key string, n int) (recheckIn time.Duration, err error)

func always(recheckIn time.Duration, err error) outcome {
	return func(string, int) (time.Duration, error) { return recheckIn, err }
}

func start(t *testing.T, pass outcome) *rig {
	r := &rig{Queue: NewQueue(""), t: t, starts: map[string][]time.Duration{}}
	began := time.Now()
	ctx, cancel := context.WithCancel(t.Context())

	var running sync.WaitGroup
	running.Go(func() {
		r.Run(ctx, func(_ context.Context, key string) (time.Duration, error) {
			r.mu.Lock()
			r.starts[key] = append(r.starts[key], time.Since(began))
			n := len(r.starts[key])
			r.mu.Unlock()
			return pass(key, n)
		})
	})
	r.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stop)
	return r
}

// wantStarts compares the times of all of an object's passes, in seconds since the start.
func (r *rig) wantStarts(key string, want ...float64) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()

	var got []float64
	for _, at := range r.starts[key] {
		got = append(got, at.Seconds())
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the passes of %s started at %v, want %v", key, got, want)
	}
}

func TestTheBackOffDoublesUpToItsCap(t *testing.T) {
	for name, err := range map[string]error{
		"any error":   errRefused,
		"bad request": &openstack.Error{Kind: openstack.Invalid, Status: http.StatusBadRequest},
		"status 500":  &openstack.Error{Kind: openstack.Unavailable, Status: http.StatusInternalServerError},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := start(t, always(0, err))
				r.Add("a")
				time.Sleep(1000 * time.Second)
				r.wantStarts("a", 0, 5, 15, 35, 75, 155, 315, 615, 915)
			})
		})
	}
}

func TestAnOutageCapsTheBackOffAtAMinute(t *testing.T) {
	for name, err := range map[string]error{
		"status 503": &openstack.Error{Kind: openstack.Unavailable, Status: http.StatusServiceUnavailable},
		"throttled":  &openstack.Error{Kind: openstack.Throttled, Status: http.StatusTooManyRequests},
		"no service": openstack.ErrNoService,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := start(t, always(0, fmt.Errorf("list: %w", err)))
				r.Add("a")
				time.Sleep(300 * time.Second)
				r.wantStarts("a", 0, 5, 15, 35, 75, 135, 195, 255)
			})
		})
	}
}

func TestASuccessEndsTheBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, func(_ string, n int) (time.Duration, error) {
			if n == 3 {
				return 0, nil
			}
			return 0, errRefused
		})
		r.Add("a")
		time.Sleep(100 * time.Second)
		if r.IsBackingOff("a") {
			t.Error("it backs off after a success")
		}

		r.Add("a")
		time.Sleep(6 * time.Second)
		r.wantStarts("a", 0, 5, 15, 100, 105)
	})
}

func TestOnlyAddAfreshResetsTheBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, always(0, errRefused))
		r.Add("same")
		r.Add("edited")
		time.Sleep(16 * time.Second)

		r.Add("same")
		r.AddAfresh("edited")
		time.Sleep(6 * time.Second)
		r.wantStarts("same", 0, 5, 15, 16)
		r.wantStarts("edited", 0, 5, 15, 16, 21)
	})
}

func TestAStaleObjectIsRetriedSoonWithoutBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resource := corev1.Resource("services")
		stale := map[string]error{
			"changed": apierrors.NewConflict(resource, "changed", errRefused),
			"deleted": apierrors.NewNotFound(resource, "deleted"),
		}
		r := start(t, func(key string, _ int) (time.Duration, error) {
			return 0, fmt.Errorf("update: %w", stale[key])
		})
		r.Add("changed")
		r.Add("deleted")
		time.Sleep(1700 * time.Millisecond)

		for key := range stale {
			r.wantStarts(key, 0, 0.5, 1, 1.5)
			if r.IsBackingOff(key) {
				t.Errorf("%s backs off", key)
			}
		}
	})
}

func TestARecheckComesAfterASuccessAndShortensTheBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		succeeding := start(t, always(12*time.Second, nil))
		failing := start(t, always(12*time.Second, errRefused))
		succeeding.Add("a")
		failing.Add("a")
		time.Sleep(40 * time.Second)

		succeeding.wantStarts("a", 0, 12, 24, 36)
		failing.wantStarts("a", 0, 5, 15, 27, 39)
	})
}

func TestAResyncSkipsObjectsThatBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := map[string]error{"good": nil, "bad": errRefused}
		r := start(t, func(key string, _ int) (time.Duration, error) { return 0, results[key] })
		go r.Resync(t.Context(), 20*time.Second, func() []string { return []string{"good", "bad"} })
		time.Sleep(70 * time.Second)

		r.wantStarts("good", 20, 40, 60)
		r.wantStarts("bad", 20, 25, 35, 55)
	})
}

func TestAPeriodOfZeroTurnsTheResyncOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, always(0, nil))
		go r.Resync(t.Context(), 0, func() []string { return []string{"a"} })
		time.Sleep(time.Hour)
		r.wantStarts("a")
	})
}

func takeTenSeconds(string, int) (time.Duration, error) {
	time.Sleep(10 * time.Second)
	return 0, nil
}

func TestPassesOfOneObjectNeverOverlapAndDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, takeTenSeconds)
		r.Add("a")
		time.Sleep(time.Second)

		r.Add("a")
		r.Add("a")
		r.Add("b")
		time.Sleep(time.Minute)
		r.wantStarts("a", 0, 10)
		r.wantStarts("b", 1)
	})
}

func TestRunWaitsForItsPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, takeTenSeconds)
		r.Add("a")
		time.Sleep(time.Second)

		stopped := time.Now()
		r.stop()
		if waited := time.Since(stopped); waited != 9*time.Second {
			t.Errorf("Run returned after %s, but the pass had 9s to go", waited)
		}
	})
}
