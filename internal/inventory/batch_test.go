package inventory_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/inventory"
)

var errRead = errors.New("the read failed")

// slowEcho is a Batch whose fetches take a second and return their sorted keys.
func slowEcho(ctx context.Context, fetches *atomic.Int64) *inventory.Batch[int, []int] {
	return inventory.NewBatch(ctx, func(ctx context.Context, keys []int) ([]int, error) {
		fetches.Add(1)
		select {
		case <-time.After(time.Second):
			return slices.Sorted(slices.Values(keys)), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}

func TestBatchLoneCallerFetchesAtOnceAndLaterOnesShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int64
		var callers sync.WaitGroup
		batch, start := slowEcho(t.Context(), &fetches), time.Now()
		get := func(key int, want []int, after time.Duration) {
			got, err := batch.Get(t.Context(), key)
			if diff := cmp.Diff(want, got); diff != "" || err != nil || time.Since(start) != after {
				t.Errorf("Get(%d) gave %v after %s, want %s (-want +got):\n%s", key, err, time.Since(start), after, diff)
			}
		}
		callers.Go(func() { get(0, []int{0}, time.Second) })
		synctest.Wait()
		for i := range 99 { // those who ask for 0 too must not get the fetch that began before their call
			callers.Go(func() { get(i%3, []int{0, 1, 2}, 2*time.Second) })
		}
		callers.Wait()
		if fetches.Load() != 2 {
			t.Errorf("%d fetches, want 2", fetches.Load())
		}
	})
}

func TestBatchCallerThatLeavesFailsNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batch := slowEcho(t.Context(), new(atomic.Int64))
		var callers sync.WaitGroup
		for _, patience := range []time.Duration{time.Millisecond, 1500 * time.Millisecond, time.Hour} {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if _, err := batch.Get(ctx, 1); (err == nil) != (patience == time.Hour) {
					t.Errorf("waiting for %s gave %v", patience, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
	})
}

func TestBatchEndsWithItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := slowEcho(owner, new(atomic.Int64)).Get(t.Context(), 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Get = %v, want the owner's error", err)
		}
	})
}

// slowCounter is a Cached whose fetches take a second and return their number; number failing fails.
func slowCounter(t *testing.T, failing int) *inventory.Cached[int] {
	n := 0
	return inventory.NewCached(t.Context(), func(context.Context) (int, error) {
		time.Sleep(time.Second)
		n++
		if n == failing {
			return 0, errRead
		}
		return n, nil
	})
}

func wantFetch(t *testing.T, cached *inventory.Cached[int], maxAge time.Duration, want int) {
	t.Helper()
	if got, err := cached.Get(t.Context(), maxAge); got != want || err != nil {
		t.Errorf("Get(%s) = fetch %d, %v; want fetch %d", maxAge, got, err, want)
	}
}

func TestCachedAgeCountsFromTheStartOfTheFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cached := slowCounter(t, 0)
		wantFetch(t, cached, time.Minute, 1)
		wantFetch(t, cached, time.Minute, 1)
		wantFetch(t, cached, 900*time.Millisecond, 2)
		wantFetch(t, cached, 0, 3)
		time.Sleep(time.Minute)
		wantFetch(t, cached, time.Minute, 4)
	})
}

func TestCachedSharesAFetchUnderWayOnlyIfItIsYoungEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cached := slowCounter(t, 0)
		var callers sync.WaitGroup
		callers.Go(func() { wantFetch(t, cached, time.Minute, 1) })
		time.Sleep(500 * time.Millisecond)
		for range 20 {
			callers.Go(func() { wantFetch(t, cached, time.Second, 1) })
			callers.Go(func() { wantFetch(t, cached, 0, 2) })
		}
		callers.Wait()
	})
}

func TestCachedFailureIsNeitherKeptNorHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cached := slowCounter(t, 2)
		wantFetch(t, cached, time.Minute, 1)
		time.Sleep(time.Minute)
		if got, err := cached.Get(t.Context(), time.Minute); !errors.Is(err, errRead) {
			t.Errorf("Get = %d, %v; want the failure, not the old value", got, err)
		}
		wantFetch(t, cached, time.Hour, 1)
		wantFetch(t, cached, time.Minute, 3)
	})
}
