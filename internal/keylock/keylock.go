// Package keylock has callers take turns for each key. Unlike with a mutex, a wait ends with its context.
package keylock

import (
	"context"
	"sync"
)

// Set holds one lock for each ID. Its zero value is ready for use.
type Set struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed on release
}

// Lock waits for its turn. An empty ID stands for what does not exist yet, and needs none.
func (l *Set) Lock(ctx context.Context, id string) (unlock func(), err error) {
	if id == "" {
		return func() {}, nil
	}

	for {
		l.mu.Lock()
		if l.held == nil {
			l.held = map[string]chan struct{}{}
		}
		released, busy := l.held[id]
		if !busy {
			l.held[id] = make(chan struct{})
		}
		l.mu.Unlock()

		if !busy {
			return func() { l.release(id) }, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Set) release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[id])
	delete(l.held, id)
}
