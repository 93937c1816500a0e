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
	// streamGap without a new key ends a stream of callers. All workers may be waiting by then, so no more would come.
	streamGap = 100 * time.Millisecond
	// While callers keep coming, reads start dutyCycle times a read's duration apart, but longestSpacing at most.
	dutyCycle      = 4
	longestSpacing = 10 * time.Second
)

// pace keeps reads apart, so that a stream of callers costs few where a read is quick, and does not keep
// the service busy where it is slow, as the list of a large project is. The zero value never waits.
type pace struct {
	// spacing is the least time from the start of one read to the next.
	// streamSpacing takes its place while callers keep coming.
	spacing, streamSpacing time.Duration

	last time.Time
	took time.Duration
}

// run calls read when it is due. keys returns how many keys are waiting for it.
func (p *pace) run(ctx context.Context, keys func() int, read func()) {
	if p.spacing > 0 || p.streamSpacing > 0 {
		p.wait(ctx, keys)
	}
	p.last = time.Now()
	read()
	p.took = time.Since(p.last)
}

// wait sleeps for the spacing, and then for as long as new keys keep arriving and the read is not due.
func (p *pace) wait(ctx context.Context, keys func() int) {
	due := p.last.Add(max(p.streamSpacing, min(dutyCycle*p.took, longestSpacing)))
	err := sleep.For(ctx, max(linger, time.Until(p.last.Add(p.spacing))))

	previous := -1
	for err == nil && time.Now().Before(due) {
		waiting := keys()
		if waiting == previous {
			return
		}
		previous = waiting
		err = sleep.For(ctx, min(streamGap, time.Until(due)))
	}
}
