package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// RetryTime is how long Retry repeats a request. It covers the outage while an API server is replaced.
	RetryTime = time.Minute
	// retryInterval is the pause between the end of one attempt and the start of the next.
	retryInterval = time.Second
)

// permanentError is an error that another attempt would only repeat.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error, so that Retry and RetryFor give up at once.
func Permanent(err error) error { return permanentError{error: err} }

// IsPermanent reports whether an error was marked by Permanent.
func IsPermanent(err error) bool { return errors.As(err, new(permanentError)) }

// Retry repeats a call of the Kubernetes API through a brief outage.
func Retry(ctx context.Context, attempt func() error) error {
	return RetryFor(ctx, RetryTime, attempt)
}

// RetryFor repeats an attempt until it succeeds, fails for good, or ends after the time limit. It returns the error of
// the last attempt, or the cause of ctx if that ends first. The limit never cuts an attempt short.
func RetryFor(ctx context.Context, limit time.Duration, attempt func() error) error {
	const immediate, sliding = true, true
	deadline := time.Now().Add(limit)

	var lastErr error
	isOver := func(context.Context) (bool, error) {
		lastErr = attempt()
		isHopeless := IsPermanent(lastErr) || apierrors.IsInvalid(lastErr) || apierrors.IsBadRequest(lastErr)
		return lastErr == nil || isHopeless || !time.Now().Before(deadline), nil
	}

	pause := wait.Backoff{Duration: retryInterval}.DelayFunc()
	if err := pause.Until(ctx, immediate, sliding, isOver); err != nil {
		return context.Cause(ctx)
	}
	return lastErr
}
