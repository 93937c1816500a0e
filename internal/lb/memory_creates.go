package lb

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"cleat/internal/openstack"
)

const (
	// lateArrival is how long a create that got no answer is still expected to take effect.
	lateArrival = time.Minute
	// createsAtOnce is low because Octavia takes a project's creates one at a time, under a lock on its quota, and
	// refuses those that wait too long for the lock.
	createsAtOnce = 3
)

// creates limits the creates of load balancers, and remembers those that went wrong by their owner's UID.
type creates struct {
	// turns holds a token for each create that is under way.
	turns chan struct{}

	mu sync.Mutex
	// unanswered holds the time until which a create may still take effect. Until then no second load balancer is made
	// and the finalizer stays, because a list that shows nothing may just be early.
	unanswered map[string]time.Time
	// refusedWithChildren holds the owners whose load balancer Octavia would not create together with its children.
	refusedWithChildren map[string]bool
}

func newCreates() *creates {
	return &creates{
		turns:               make(chan struct{}, createsAtOnce),
		unanswered:          map[string]time.Time{},
		refusedWithChildren: map[string]bool{},
	}
}

// awaitTurn returns when a create may be sent. The caller must call done once that has its answer.
func (c *creates) awaitTurn(ctx context.Context) (done func(), err error) {
	select {
	case c.turns <- struct{}{}:
		return func() { <-c.turns }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// recordIfUnanswered notes a failed create that the cloud may still be working on.
func (c *creates) recordIfUnanswered(uid string, err error) {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok || !failure.Uncertain {
		return
	}
	if failure.Status != 0 && failure.Status != http.StatusGatewayTimeout {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.unanswered[uid] = time.Now().Add(lateArrival)
}

// checkAnswered fails while an earlier create for the owner may still take effect.
func (c *creates) checkAnswered(uid string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.unanswered[uid]) {
		return waitError{fmt.Errorf("an earlier request got no answer and may still take effect, "+
			"so its result is awaited for up to %s", lateArrival)}
	}
	return nil
}

func (c *creates) recordRefusalWithChildren(uid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusedWithChildren[uid] = true
}

func (c *creates) wasRefusedWithChildren(uid string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusedWithChildren[uid]
}

// forget is for an owner that is gone, or whose load balancer and address have both shown up.
func (c *creates) forget(uid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unanswered, uid)
	delete(c.refusedWithChildren, uid)
}

// isOctaviasAnswer reports whether Octavia itself turned a request down, and not a gateway in front of it.
func isOctaviasAnswer(err error) bool {
	fromGateway := []int{
		0, http.StatusUnauthorized, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && !slices.Contains(fromGateway, failure.Status)
}
