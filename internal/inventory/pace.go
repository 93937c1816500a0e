package inventory

import (
	"context"
	"time"
)

const (
	// linger lets callers that were woken together share the first read.
	linger = 20 * time.Millisecond
	// burstSpacing is short beside the work of Octavia or Cinder.
	burstSpacing = 250 * time.Millisecond
)

// pace keeps reads apart, so that a stream of callers costs few even where a read is quick. The zero value never waits.
type pace struct {
	// spacing is the time from the start of one read to the next.
	spacing time.Duration
	// lull, if set, ends the wait early once no caller has come for so long: all workers may be waiting already.
	lull time.Duration
	last time.Time
}

// wait returns when the next read may begin. keys counts those that are asked for.
func (p *pace) wait(ctx context.Context, keys func() int) {
	if p.spacing == 0 {
		return
	}
	due := time.Now().Add(max(linger, time.Until(p.last.Add(p.spacing))))
	for seen := -1; time.Now().Before(due) && seen != keys() && ctx.Err() == nil; {
		pause := time.Until(due)
		if seen = keys(); p.lull > 0 {
			pause = min(pause, p.lull)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	p.last = time.Now()
}
