package sleep_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sleep"
)

func TestAPauseLastsItsTimeOrEndsWithTheContextsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("the lock is lost")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 90*time.Second, cause)
		defer cancel()
		start := time.Now()

		err := sleep.For(ctx, time.Minute)
		if err != nil || time.Since(start) != time.Minute {
			t.Errorf("the first pause ended after %s with %v", time.Since(start), err)
		}

		err = sleep.For(ctx, time.Minute)
		if !errors.Is(err, cause) || time.Since(start) != 90*time.Second {
			t.Errorf("the second pause ended after %s with %v", time.Since(start), err)
		}
	})
}
