// Package reconcile holds what the controllers of all kinds of objects share: a work queue with its back-off, and the
// rules by which Events are recorded.
package reconcile

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"cleat/internal/openstack"
)

const (
	// FirstRetry is the pause after an object's first failure. It doubles with each further one.
	FirstRetry = 5 * time.Second
	// LastRetry is the longest pause.
	LastRetry = 5 * time.Minute
	// OutageRetry is the longest pause after a failure that says nothing against the request itself.
	OutageRetry = time.Minute
	// staleRetry gives an informer the time to deliver the newer version of an object.
	staleRetry = 500 * time.Millisecond
)

// Func runs one pass for the object with a key. recheckIn, if not zero, is the latest time for the next pass.
type Func func(ctx context.Context, key string) (recheckIn time.Duration, err error)

// Queue schedules the passes of one controller. No two passes for one object overlap, and each pass has a goroutine of
// its own, so that no object waits for another.
type Queue struct {
	keys workqueue.TypedRateLimitingInterface[string]
}

// NewQueue returns an empty Queue. name labels its metrics.
func NewQueue(name string) *Queue {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](FirstRetry, LastRetry)
	config := workqueue.TypedRateLimitingQueueConfig[string]{Name: name}
	return &Queue{keys: workqueue.NewTypedRateLimitingQueueWithConfig(backOff, config)}
}

// Add asks for a pass now. If that fails too, the back-off goes on from where it was.
func (q *Queue) Add(key string) { q.keys.Add(key) }

// AddAfter asks for a pass after a delay, unless one is due sooner.
func (q *Queue) AddAfter(key string, delay time.Duration) { q.keys.AddAfter(key, delay) }

// AddAfresh is Add for an object whose earlier failures no longer count, because their cause may be gone.
func (q *Queue) AddAfresh(key string) {
	q.keys.Forget(key)
	q.keys.Add(key)
}

// IsBackingOff reports whether an object's last pass has failed, so that a retry is scheduled.
func (q *Queue) IsBackingOff(key string) bool { return q.keys.NumRequeues(key) > 0 }

// Close releases the Queue. Run does that too.
func (q *Queue) Close() { q.keys.ShutDown() }

// Run runs the passes until ctx ends, and returns when the last has ended.
func (q *Queue) Run(ctx context.Context, pass Func) {
	context.AfterFunc(ctx, q.Close)

	var running sync.WaitGroup
	defer running.Wait()
	for {
		key, closed := q.keys.Get()
		if closed {
			return
		}
		running.Go(func() {
			defer q.keys.Done(key)
			recheckIn, err := pass(ctx, key)
			if ctx.Err() == nil {
				q.scheduleNext(key, recheckIn, err)
			}
		})
	}
}

func (q *Queue) scheduleNext(key string, recheckIn time.Duration, err error) {
	switch {
	case IsStale(err):
		q.keys.AddAfter(key, staleRetry)
		return
	case err == nil:
		q.keys.Forget(key)
	default:
		q.keys.AddRateLimited(key)
	}

	// Of several times for one key, the queue keeps the earliest.
	if isOutage(err) {
		q.keys.AddAfter(key, OutageRetry)
	}
	if recheckIn > 0 {
		q.keys.AddAfter(key, recheckIn)
	}
}

// Resync asks for a pass of each listed object once in a period, until ctx ends, to find what has drifted in the
// cloud. The passes start together, and so share their reads. An object that is backing off keeps its own schedule.
// A period of zero turns this off.
func (q *Queue) Resync(ctx context.Context, period time.Duration, list func() []string) {
	ticks := time.Tick(period)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}

		for _, key := range list() {
			if !q.IsBackingOff(key) {
				q.Add(key)
			}
		}
	}
}

// IsStale reports whether a pass has failed because its object was changed or deleted meanwhile. That is no failure to
// report or to back off from: the newer version decides.
func IsStale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

// isOutage reports whether a failure lies with the cloud, and may end at any time.
func isOutage(err error) bool {
	if errors.Is(err, openstack.ErrNoService) { // the service may enter the catalog at any time
		return true
	}
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return false
	}

	// Octavia answers some bad requests with the status 500 too.
	isDown := failure.Kind == openstack.Unavailable && failure.Status != http.StatusInternalServerError
	return isDown || failure.Kind == openstack.Throttled
}
