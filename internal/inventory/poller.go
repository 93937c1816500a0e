package inventory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	minPollGap = 500 * time.Millisecond
	maxPollGap = 5 * time.Second
)

// Poller waits for resources of one kind with one loop of reads, however many callers wait.
// A caller is shown only reads that began after its call, and so after its write.
type Poller[T any] struct {
	ctx  context.Context //nolint:containedctx // shared work runs under its owner's context, not a caller's
	read func(ctx context.Context, ids []string) (map[string]T, error)
	// gap is the pause between reads, by the number of waiters and how long the newest has waited.
	gap func(waiters int, waited time.Duration) time.Duration

	mu      sync.Mutex
	running bool
	waiters map[*waiter[T]]bool
	joined  chan struct{}
}

type waiter[T any] struct {
	id    string
	since time.Time
	seen  chan pollResult[T]
}

type pollResult[T any] struct {
	value T
	found bool
	err   error
}

// NewPoller returns a Poller whose reads run under ctx. read leaves out only what it knows to be gone.
func NewPoller[T any](
	ctx context.Context, read func(ctx context.Context, ids []string) (map[string]T, error),
) *Poller[T] {
	return &Poller[T]{
		ctx: ctx, read: read, gap: usualGap, waiters: map[*waiter[T]]bool{}, joined: make(chan struct{}, 1),
	}
}

func usualGap(_ int, waited time.Duration) time.Duration {
	return min(max(waited/4, minPollGap), maxPollGap)
}

// Wait returns the resource once done accepts it; found is false if it is gone.
// It gives up when either context ends or three reads in a row fail, and then returns what it last saw.
func (p *Poller[T]) Wait(
	ctx context.Context, id string, done func(value T, found bool) bool,
) (value T, found bool, err error) {
	const maxFailures = 3
	w := p.add(id)
	defer p.remove(w)
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return value, found, ctx.Err()
		case <-p.ctx.Done():
			return value, found, p.ctx.Err()
		case s := <-w.seen:
			if s.err != nil {
				failures++
				if failures == maxFailures {
					return value, found, s.err
				}
				continue
			}

			value, found, failures = s.value, s.found, 0
			if done(value, found) {
				return value, found, nil
			}
		}
	}
}

func (p *Poller[T]) add(id string) *waiter[T] {
	w := &waiter[T]{id: id, since: time.Now(), seen: make(chan pollResult[T], 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters[w] = true
	if !p.running {
		p.running = true
		go p.loop()
	}
	select {
	case p.joined <- struct{}{}:
	default:
	}
	return w
}

func (p *Poller[T]) remove(w *waiter[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiters, w)
}

// loop reads more slowly the longer even the newest waiter has waited.
func (p *Poller[T]) loop() {
	for last := time.Now(); ; {
		waiters, newest := p.snapshot()
		if len(waiters) == 0 {
			return
		}
		gap := p.gap(len(waiters), last.Sub(newest))
		select {
		case <-p.joined:
			continue
		case <-p.ctx.Done():
			p.mu.Lock()
			p.running = false
			p.mu.Unlock()
			return
		case <-time.After(time.Until(last.Add(gap))):
		}

		waiters, _ = p.snapshot()
		if len(waiters) == 0 {
			return
		}
		p.poll(waiters)
		last = time.Now()
	}
}

// snapshot lists the waiters, and says when the newest came. If there are none, it marks the loop as ended.
func (p *Poller[T]) snapshot() (waiters []*waiter[T], newest time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = len(p.waiters) > 0
	for w := range p.waiters {
		waiters = append(waiters, w)
		if w.since.After(newest) {
			newest = w.since
		}
	}
	return waiters, newest
}

func (p *Poller[T]) poll(waiters []*waiter[T]) {
	ids := map[string]bool{}
	for _, w := range waiters {
		ids[w.id] = true
	}
	values, err := p.read(p.ctx, slices.Sorted(maps.Keys(ids)))
	for _, w := range waiters {
		value, found := values[w.id]
		select {
		case w.seen <- pollResult[T]{value: value, found: found, err: err}:
		default: // it has not taken the last one yet, and will get the next
		}
	}
}
