package openstack

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"

	"cleat/internal/sleep"
)

const (
	maxPause = 5 * time.Minute
	// distrustPeriod is how long a 401 from a service that refused a fresh token causes no further login.
	distrustPeriod = 30 * time.Second
)

// gate limits the requests to one service, and holds them all back while it has asked for a pause.
type gate struct {
	slots chan struct{}

	mu            sync.Mutex
	pausedUntil   time.Time
	distrustUntil time.Time
}

func newGate() *gate { return &gate{slots: make(chan struct{}, maxInFlight)} }

// enter waits for a free slot and for the end of any pause. If it succeeds, the caller must leave.
func (g *gate) enter(ctx context.Context) error {
	select {
	case g.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		g.mu.Lock()
		pause := time.Until(g.pausedUntil)
		g.mu.Unlock()
		if pause <= 0 {
			return nil
		}
		if err := sleep.For(ctx, pause); err != nil {
			g.leave()
			return ctx.Err()
		}
	}
}

func (g *gate) leave() { <-g.slots }

// obey starts the pause that an answer asks for, and reports whether the request was throttled.
func (g *gate) obey(answer *response, attempt int) bool {
	throttled := answer.status == http.StatusTooManyRequests
	if !throttled && answer.status != http.StatusServiceUnavailable {
		return false
	}
	var pause time.Duration
	value := answer.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		pause = time.Duration(seconds) * time.Second //nolint:gosec // 32 bits of seconds fit
	} else if date, err := http.ParseTime(value); err == nil {
		pause = time.Until(date)
	} else if throttled {
		pause = time.Duration(attempt) * time.Second
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if until := time.Now().Add(min(pause, maxPause)); until.After(g.pausedUntil) {
		g.pausedUntil = until
	}
	return throttled
}

func (g *gate) refusedFreshToken() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.distrustUntil = time.Now().Add(distrustPeriod)
}

func (g *gate) refusesFreshTokens() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Now().Before(g.distrustUntil)
}
