package inventory

import (
	"context"
	"sync"
	"time"

	"cleat/internal/openstack"
)

// Watched shares the reads of, and the waits for, resources of one kind. Each key has its own outcome,
// so one that cannot be read does not fail the others.
type Watched[T any] struct {
	batch  *Batch[string, map[string]keyResult[T]]
	poller *Poller[keyResult[T]]
}

type keyResult[T any] struct {
	value T
	err   error
}

// NewWatched returns a Watched whose reads run under ctx. many, which may be nil, answers for as many keys as
// it cheaply can; one is then called for each of the rest.
func NewWatched[T any](
	ctx context.Context, one func(context.Context, string) (T, error), many func(context.Context, []string) map[string]T,
) *Watched[T] {
	w := &Watched[T]{}
	w.batch = NewBatch(ctx, func(ctx context.Context, keys []string) (map[string]keyResult[T], error) {
		var known map[string]T
		if many != nil {
			known = many(ctx, keys)
		}
		outcomes := make([]keyResult[T], len(keys))
		var readers sync.WaitGroup
		for i, key := range keys {
			if value, ok := known[key]; ok {
				outcomes[i].value = value
				continue
			}
			readers.Go(func() { outcomes[i].value, outcomes[i].err = one(ctx, key) })
		}
		readers.Wait()
		byKey := make(map[string]keyResult[T], len(keys))
		for i, key := range keys {
			byKey[key] = outcomes[i]
		}
		return byKey, nil
	})

	w.poller = NewPoller(ctx, func(ctx context.Context, keys []string) (map[string]keyResult[T], error) {
		return w.batch.Get(ctx, keys...)
	})

	if many != nil {
		w.batch.spaced()
	} else { // each poll costs a request for every key
		w.poller.gap = func(waiters int, waited time.Duration) time.Duration {
			return max(usualGap(waiters, waited), time.Second)
		}
	}
	return w
}

// Get returns the outcome of a read that began after the call.
func (w *Watched[T]) Get(ctx context.Context, key string) (T, error) {
	outcomes, err := w.batch.Get(ctx, key)
	if err != nil {
		var none T
		return none, err
	}
	return outcomes[key].value, outcomes[key].err
}

// GetAll is Get for several keys. It leaves out what is gone.
func (w *Watched[T]) GetAll(ctx context.Context, keys []string) ([]T, error) {
	outcomes, err := w.batch.Get(ctx, keys...)
	if err != nil {
		return nil, err
	}
	var values []T
	for _, key := range keys {
		if o := outcomes[key]; o.err == nil {
			values = append(values, o.value)
		} else if !openstack.Is(o.err, openstack.NotFound) {
			return nil, o.err
		}
	}
	return values, nil
}

// Wait returns the resource once done accepts it. It fails when the resource is gone, when ctx ends or when
// three reads in a row fail, and then returns what it last saw.
func (w *Watched[T]) Wait(ctx context.Context, key string, done func(T) bool) (last T, err error) {
	const maxFailures = 3
	failures := 0
	final, _, err := w.poller.Wait(ctx, key, func(o keyResult[T], _ bool) bool {
		if o.err != nil {
			failures++
			return failures == maxFailures || openstack.Is(o.err, openstack.NotFound)
		}
		last, failures = o.value, 0
		return done(last)
	})
	if err != nil {
		return last, err
	}
	return last, final.err
}
