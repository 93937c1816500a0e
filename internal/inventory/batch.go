// Package inventory shares reads and waits, so that the cost of a pass follows the size of the change and
// not the number of its callers. Results are shared too: callers must not change them.
package inventory

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Batch merges concurrent reads of one kind. A lone caller fetches as soon as the pace allows; callers that arrive
// meanwhile share the next fetch. So every result comes from a read that began after its call.
type Batch[K comparable, R any] struct {
	ctx   context.Context //nolint:containedctx // shared work runs under its owner's context, not a caller's
	fetch func(ctx context.Context, keys []K) (R, error)
	pace  pace

	mu      sync.Mutex
	running bool
	next    *round[K, R]
}

// round is one fetch, with the keys of all callers that share it.
type round[K comparable, R any] struct {
	keys   []K
	asked  map[K]bool
	done   chan struct{}
	result R
	err    error
}

// NewBatch returns a Batch whose fetches run under ctx. fetch gets the distinct keys of all waiting callers.
func NewBatch[K comparable, R any](
	ctx context.Context, fetch func(ctx context.Context, keys []K) (R, error),
) *Batch[K, R] {
	return &Batch[K, R]{ctx: ctx, fetch: fetch}
}

// spaced keeps the fetches apart, for reads that are costly.
func (b *Batch[K, R]) spaced() *Batch[K, R] {
	b.pace.spacing = burstSpacing
	return b
}

// Get returns the result of a fetch that covers keys, and perhaps those of other callers.
func (b *Batch[K, R]) Get(ctx context.Context, keys ...K) (R, error) {
	r := b.join(keys)
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		var none R
		return none, ctx.Err()
	}
}

// join adds keys to the next round, and starts the goroutine that serves rounds unless it is running.
func (b *Batch[K, R]) join(keys []K) *round[K, R] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &round[K, R]{asked: map[K]bool{}, done: make(chan struct{})}
	}
	for _, key := range keys {
		if !b.next.asked[key] {
			b.next.asked[key] = true
			b.next.keys = append(b.next.keys, key)
		}
	}
	if !b.running {
		b.running = true
		go b.drain()
	}
	return b.next
}

func (b *Batch[K, R]) waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.next.keys)
}

func (b *Batch[K, R]) drain() {
	for more := true; more; {
		b.pace.run(b.ctx, b.waiting, b.serveNext)
		b.mu.Lock()
		more = b.next != nil
		b.running = more
		b.mu.Unlock()
	}
}

func (b *Batch[K, R]) serveNext() {
	b.mu.Lock()
	r := b.next
	b.next = nil
	b.mu.Unlock()
	r.result, r.err = b.fetch(b.ctx, r.keys)
	close(r.done)
}

// Cached is one shared value that is fetched again when a caller finds it too old.
type Cached[R any] struct {
	// The keys of batch are the times after which its callers want the fetch to have begun.
	batch *Batch[time.Time, R]

	mu      sync.Mutex
	value   R
	began   time.Time     // of the fetch that gave value
	running chan struct{} // closed when the fetch under way ends
}

// NewCached returns a Cached whose fetches run under ctx.
func NewCached[R any](ctx context.Context, fetch func(ctx context.Context) (R, error)) *Cached[R] {
	c := &Cached[R]{}
	c.batch = NewBatch(ctx, func(ctx context.Context, oldest []time.Time) (R, error) {
		// Callers may have just missed the start of the last fetch, which serves them all the same.
		if value, began, _ := c.peek(); began.After(slices.MaxFunc(oldest, time.Time.Compare)) {
			return value, nil
		}

		began, running := time.Now(), make(chan struct{})
		defer close(running)
		c.mu.Lock()
		c.running = running
		c.mu.Unlock()

		value, err := fetch(ctx)

		c.mu.Lock()
		defer c.mu.Unlock()
		c.running = nil
		if err == nil {
			c.value, c.began = value, began
		}
		return value, err
	})
	return c
}

func (c *Cached[R]) spaced() *Cached[R] {
	c.batch.spaced()
	return c
}

// Get returns a value whose fetch began less than maxAge before the call. With zero it began after the call.
func (c *Cached[R]) Get(ctx context.Context, maxAge time.Duration) (R, error) {
	if maxAge <= 0 {
		return c.batch.Get(ctx, time.Now())
	}
	return c.getIf(ctx, time.Now().Add(-maxAge), func(R) bool { return true })
}

// getIf returns a value whose fetch began after oldest. It returns the one at hand, or that of the fetch under way,
// if good accepts it. Otherwise it waits for a newer one, and does not ask good again.
func (c *Cached[R]) getIf(ctx context.Context, oldest time.Time, good func(R) bool) (R, error) {
	value, began, running := c.peek()
	serves := func() bool { return began.After(oldest) && good(value) }
	if !serves() && running != nil {
		select {
		case <-running:
			value, began, _ = c.peek()
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
	if serves() {
		return value, nil
	}
	if began.After(oldest) {
		oldest = began
	}
	return c.batch.Get(ctx, oldest)
}

func (c *Cached[R]) peek() (R, time.Time, chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value, c.began, c.running
}
