package kube

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestARetryEndsWithTheLastErrorOrTheCauseOfAnInterruption(t *testing.T) {
	errDown, errInterrupted := errors.New("down"), errors.New("interrupted")
	errInvalid := apierrors.NewBadRequest("invalid")

	// Each attempt takes a second, and so does each pause.
	for name, test := range map[string]struct {
		result, want   error
		interruptAfter time.Duration
		attempts       int
	}{
		"success":         {attempts: 1},
		"the time is up":  {result: errDown, want: errDown, attempts: 6},
		"permanent":       {result: Permanent(errDown), want: errDown, attempts: 1},
		"a bad request":   {result: errInvalid, want: errInvalid, attempts: 1},
		"an interruption": {result: errDown, want: errInterrupted, attempts: 2, interruptAfter: 3500 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, interrupt := context.WithCancelCause(t.Context())
			defer interrupt(nil)
			if test.interruptAfter > 0 {
				time.AfterFunc(test.interruptAfter, func() { interrupt(errInterrupted) })
			}

			attempts := 0
			err := RetryFor(ctx, 10*time.Second, func() error {
				attempts++
				time.Sleep(time.Second)
				return test.result
			})
			if !errors.Is(err, test.want) || attempts != test.attempts {
				t.Errorf("%s: got %v after %d attempts", name, err, attempts)
			}
		})
	}
}
