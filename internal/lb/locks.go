package lb

import (
	"context"
	"sync"
)

// locks lets the owners that share a load balancer take turns, since each write replaces all of its tags.
type locks struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed on release
}

// lock waits for its turn. An empty ID needs none, because nobody can share a load balancer that does not exist yet.
func (l *locks) lock(ctx context.Context, id string) (unlock func(), err error) {
	if id == "" {
		return func() {}, nil
	}

	for {
		l.mu.Lock()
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

func (l *locks) release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[id])
	delete(l.held, id)
}
