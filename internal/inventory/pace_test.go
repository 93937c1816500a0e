package inventory_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/inventory"
)

// listed returns a Watched that answers all keys from a list, which takes some time and is counted.
func listed(ctx context.Context, takes time.Duration, lists *int) *inventory.Watched[bool] {
	return inventory.NewWatched(ctx, nil, func(_ context.Context, keys []string) map[string]bool {
		*lists++
		time.Sleep(takes)
		all := map[string]bool{}
		for _, key := range keys {
			all[key] = true
		}
		return all
	})
}

func TestAStreamOfCallersLeavesTheServiceTimeToRest(t *testing.T) {
	for _, test := range []struct {
		takes, longestWait time.Duration
		mostLists          int
	}{
		{time.Millisecond, 300 * time.Millisecond, 242},
		{time.Second, 5 * time.Second, 17},
		{6 * time.Second, 16 * time.Second, 8},
	} {
		synctest.Test(t, func(t *testing.T) {
			var lists int
			var callers sync.WaitGroup
			watched := listed(t.Context(), test.takes, &lists)
			for i := range 2000 { // a minute of them
				callers.Go(func() {
					start := time.Now()
					if found, err := watched.Get(t.Context(), fmt.Sprint(i)); !found || time.Since(start) > test.longestWait {
						t.Errorf("with lists of %s, caller %d got %v and %v after %s", test.takes, i, found, err, time.Since(start))
					}
				})
				time.Sleep(30 * time.Millisecond)
			}
			callers.Wait()
			if lists > test.mostLists {
				t.Errorf("%d lists of %s, want at most %d", lists, test.takes, test.mostLists)
			}
		})
	}
}

func TestALoneCallerHardlyWaitsAfterASlowRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watched := listed(t.Context(), 2*time.Second, new(int))
		for range 3 {
			start := time.Now()
			if _, err := watched.Get(t.Context(), "one"); err != nil || time.Since(start) > 2150*time.Millisecond {
				t.Errorf("got %v after %s", err, time.Since(start))
			}
		}
	})
}
