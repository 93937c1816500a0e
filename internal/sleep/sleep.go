// Package sleep pauses in a way that a context can end.
package sleep

import (
	"context"
	"time"
)

// For returns after a time, or with the cause if ctx ends first.
func For(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pause):
		return nil
	}
}
