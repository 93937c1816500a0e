package infra

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// A request is tried five times. The pauses in between double, and add up to 15 seconds.
const (
	maxTries        = 5
	firstRetryPause = time.Second
	lastRetryPause  = 8 * time.Second
)

// A poll pauses for a tenth of the time that it has waited so far, within these bounds.
const (
	shortestPollPause = 500 * time.Millisecond
	longestPollPause  = 5 * time.Second
)

// isTransient reports whether the same request could succeed soon.
func isTransient(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return false
	}

	switch failure.Kind {
	case openstack.Unavailable, openstack.Throttled:
		return true
	case openstack.Quota:
		return false
	default:
		// Contrail answers 400 when it times out on one of its locks, and only its text shows that.
		return strings.Contains(strings.ToLower(failure.Message), "try again")
	}
}

// isTransientOrConflict is for writes to a resource that may still be busy with another change.
func isTransientOrConflict(err error) bool {
	return isTransient(err) || openstack.Is(err, openstack.Conflict)
}

// retryPauses returns the pauses between the tries of one request.
func retryPauses() wait.DelayFunc {
	return wait.Backoff{Duration: firstRetryPause, Factor: 2, Steps: maxTries}.DelayFunc()
}

// repeat calls try at once, and again after each pause, until it is done. It returns the error of the last try, which
// tells the user more than that ctx has ended. If ctx ends after a try without an error, it returns ctx's cause.
func repeat(ctx context.Context, pauses wait.DelayFunc, try func() (done bool, err error)) error {
	const immediate, sliding = true, true

	var lastErr error
	interruption := pauses.Until(ctx, immediate, sliding, func(context.Context) (bool, error) {
		var done bool
		done, lastErr = try()
		return done, nil
	})
	if interruption != nil && lastErr == nil {
		return context.Cause(ctx)
	}
	return lastErr
}

// retry makes a call that is safe to repeat, up to maxTries times, for as long as its error is retryable.
func retry(ctx context.Context, retryable func(error) bool, call func() error) error {
	tries := 0
	return repeat(ctx, retryPauses(), func() (bool, error) {
		tries++
		err := call()
		return err == nil || !retryable(err) || tries == maxTries, err
	})
}

// retryWrite is retry for a write that is safe to repeat.
func retryWrite(ctx context.Context, write func() error) error {
	return retry(ctx, isTransientOrConflict, write)
}

// retryRead is retry for a read.
func retryRead[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	var result T
	err := readInto(ctx, &result, read)
	return result, err
}

// readInto is retryRead that stores the result in a variable, which suits the reads that run in parallel.
func readInto[T any](ctx context.Context, result *T, read func(context.Context) (T, error)) error {
	return retry(ctx, isTransient, func() (err error) {
		*result, err = read(ctx)
		return err
	})
}

// awaitVisible waits, for up to inventory.MaxLag, until a read shows what a write has done. Each step ends with this,
// so that the next step, the next plan and the next run do not decide on a stale read.
func awaitVisible(ctx context.Context, what string, isVisible func() (bool, error)) error {
	return inventory.AwaitCreated(ctx, what, func(ctx context.Context) (bool, error) {
		return retryRead(ctx, func(context.Context) (bool, error) { return isVisible() })
	})
}

// poll repeats a check, ever more slowly, until it is done, fails for good, or has taken longer than limit.
func poll(ctx context.Context, limit time.Duration, what string, check func() (done bool, err error)) error {
	start := time.Now()
	pauses := func() time.Duration {
		return min(max(time.Since(start)/10, shortestPollPause), longestPollPause)
	}

	return repeat(ctx, pauses, func() (bool, error) {
		done, err := retryRead(ctx, func(context.Context) (bool, error) { return check() })
		if done || err != nil {
			return true, err
		}
		if time.Since(start) > limit {
			return true, fault.Errorf("waited %s for %s", limit, what).WithFix(fixAskOperator)
		}
		return false, nil
	})
}
