package inventory_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/inventory"
)

// clockPoller shows every resource but "gone" as the time at which its read began. A read takes a
// second, and fails if fails says so of its number.
func clockPoller(ctx context.Context, fails func(n int64) bool) (*inventory.Poller[time.Time], *atomic.Int64) {
	reads := new(atomic.Int64)
	return inventory.NewPoller(ctx, func(ctx context.Context, ids []string) (map[string]time.Time, error) {
		seen := map[string]time.Time{}
		for _, id := range ids {
			seen[id] = time.Now()
		}
		delete(seen, "gone")
		n := reads.Add(1)
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if fails != nil && fails(n) {
			return nil, errRead
		}
		return seen, nil
	}), reads
}

func seenAfter(wait time.Duration) func(time.Time, bool) bool {
	due := time.Now().Add(wait)
	return func(seen time.Time, _ bool) bool { return seen.After(due) }
}

func TestPollerServesAllWaitersWithOneLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, reads := clockPoller(t.Context(), nil)
		var waiters sync.WaitGroup
		for i := range 100 {
			waiters.Go(func() {
				if _, found, err := poller.Wait(t.Context(), strconv.Itoa(i%60), seenAfter(10*time.Second)); !found || err != nil {
					t.Errorf("Wait = %t, %v", found, err)
				}
			})
		}
		waiters.Wait()
		time.Sleep(time.Hour) // with nobody waiting, nothing is read
		if reads.Load() > 8 {
			t.Errorf("%d reads, want at most 8", reads.Load())
		}
		_, found, err := poller.Wait(t.Context(), "gone", func(_ time.Time, found bool) bool { return !found })
		if found || err != nil {
			t.Errorf("after a rest, Wait = %t, %v; want it gone", found, err)
		}
	})
}

func TestPollerShowsOnlyReadsThatBeganAfterTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, _ := clockPoller(t.Context(), nil)
		var waiters sync.WaitGroup
		for range 200 { // a steady stream of newcomers must not put the reads off either
			time.Sleep(70 * time.Millisecond)
			waiters.Go(func() {
				called := time.Now()
				seen, _, err := poller.Wait(t.Context(), "same", func(time.Time, bool) bool { return true })
				if err != nil || seen.Before(called) || seen.Sub(called) > 2*time.Second {
					t.Errorf("the read began %s after the call (%v)", seen.Sub(called), err)
				}
			})
		}
		waiters.Wait()
	})
}

func TestPollerSlowsDownButNotForANewcomer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, reads := clockPoller(t.Context(), nil)
		go poller.Wait(t.Context(), "slow", seenAfter(time.Hour)) //nolint:errcheck // It ends with the test.
		time.Sleep(10 * time.Minute)
		if reads.Load() > 110 {
			t.Errorf("%d reads in ten minutes, want about one in six seconds", reads.Load())
		}
		for range 6 {
			called := time.Now()
			seen, _, err := poller.Wait(t.Context(), "new", seenAfter(-1))
			if err != nil || seen.Sub(called) > 1500*time.Millisecond {
				t.Errorf("a newcomer waited %s for a read (%v)", seen.Sub(called), err)
			}
			time.Sleep(61 * time.Second)
		}
	})
}

func TestPollerGivesUpOnlyAfterThreeFailuresInARow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, reads := clockPoller(t.Context(), func(n int64) bool { return n != 3 && n != 6 })
		seen, found, err := poller.Wait(t.Context(), "a", func(_ time.Time, found bool) bool { return !found })
		if !errors.Is(err, errRead) || !found || seen.IsZero() || reads.Load() != 9 {
			t.Errorf("Wait = %v, %t, %v after %d reads; want the last sighting and the failure after 9", seen, found, err,
				reads.Load())
		}
	})
}

func TestPollerWaitEndsWithItsCallerOrItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner, stop := context.WithCancel(t.Context())
		poller, _ := clockPoller(owner, nil)
		caller, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, found, err := poller.Wait(caller, "a", seenAfter(time.Hour))
		if !found || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait = %t, %v; want the last sighting and the caller's error", found, err)
		}

		time.AfterFunc(10*time.Second, stop)
		caller, cancel = context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, _, err := poller.Wait(caller, "a", seenAfter(time.Hour)); !errors.Is(err, context.Canceled) {
			t.Errorf("Wait = %v, want the owner's error", err)
		}
	})
}
