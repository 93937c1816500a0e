package inventory

import (
	"context"
	"time"

	"cleat/internal/sleep"
)

const (
	// linger lets callers that were woken together share the first read.
	linger = 20 * time.Millisecond
	// burstSpacing is short beside the work of Octavia or Cinder.
	burstSpacing = 250 * time.Millisecond
	// lull is the pause between callers that ends a stream of them: all workers may be waiting already.
	lull = 100 * time.Millisecond
	// A stream of callers gets one read in dutyCycle times its length, but one in longestSpacing at least.
	dutyCycle      = 4
	longestSpacing = 10 * time.Second
)

// pace keeps reads apart, so that a stream of callers costs few where a read is quick, and does not keep
// the service busy where it is slow, as the list of a large project is. The zero value never waits.
type pace struct {
	// spacing is the least time from the start of one read to the next, and streamSpacing that while callers keep coming.
	spacing, streamSpacing time.Duration

	last time.Time
	took time.Duration
}

// run calls read when it is due. keys counts those that are asked for.
func (p *pace) run(ctx context.Context, keys func() int, read func()) {
	if p.spacing > 0 || p.streamSpacing > 0 {
		p.wait(ctx, keys)
	}
	p.last = time.Now()
	read()
	p.took = time.Since(p.last)
}

func (p *pace) wait(ctx context.Context, keys func() int) {
	due := p.last.Add(max(p.streamSpacing, min(dutyCycle*p.took, longestSpacing)))
	err := sleep.For(ctx, max(linger, time.Until(p.last.Add(p.spacing))))
	for seen := -1; err == nil && time.Now().Before(due) && seen != keys(); {
		seen = keys()
		err = sleep.For(ctx, min(lull, time.Until(due)))
	}
}
