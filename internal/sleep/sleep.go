// Package sleep pauses in a way that a context can end.
package sleep

import (
	"context"
	"time"
)

// For returns nil once the pause has passed, or the context's cause if ctx ends first.
func For(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pause):
		return nil
	}
}
