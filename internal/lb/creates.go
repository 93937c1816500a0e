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

// lateArrival is how long a create that got no answer is still expected to take effect.
const lateArrival = time.Minute

// createsAtOnce is low because Octavia takes a project's creates one at a time, under a lock on its quota, and
// refuses those that wait too long for that.
const createsAtOnce = 3

// creates remembers, by Service UID, the creates that went wrong.
type creates struct {
	turns chan struct{}

	mu sync.Mutex
	// unanswered holds the time until which no second load balancer is made and the finalizer stays,
	// because a list that shows nothing may just be early.
	unanswered map[string]time.Time
	// refused holds those whose load balancer Octavia would not create together with its children.
	refused map[string]bool
}

func newCreates() *creates {
	return &creates{turns: make(chan struct{}, createsAtOnce), unanswered: map[string]time.Time{}, refused: map[string]bool{}}
}

// send creates a load balancer when it is its turn, and tells when that was.
func (c *creates) send(ctx context.Context, cloud *openstack.Client, b openstack.NewLoadBalancer) (created openstack.LoadBalancer, sent time.Time, err error) {
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
		sent = time.Now()
		created, err = cloud.CreateLoadBalancer(ctx, b)
		return created, sent, err
	case <-ctx.Done():
		return created, sent, ctx.Err()
	}
}

func (c *creates) record(uid string, err error) {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok || !failure.Uncertain || failure.Status != 0 && failure.Status != http.StatusGatewayTimeout {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unanswered[uid] = time.Now().Add(lateArrival)
}

// recordRefusal reports whether Octavia itself turned the request down, and not something in front of it.
func (c *creates) recordRefusal(uid string, err error) bool {
	notOctavia := []int{0, http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	if failure, ok := errors.AsType[*openstack.Error](err); !ok || slices.Contains(notOctavia, failure.Status) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refused[uid] = true
	return true
}

func (c *creates) wasRefused(uid string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refused[uid]
}

// forget is for a Service that is gone, or whose load balancer and address have both shown up.
func (c *creates) forget(uid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unanswered, uid)
	delete(c.refused, uid)
}

func (c *creates) check(uid string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.unanswered[uid]) {
		return waitError{fmt.Errorf("an earlier request got no answer and may still take effect, so its result is awaited for up to %s", lateArrival)}
	}
	return nil
}

// waitError is a failure that ends by itself, and so is retried without backing off.
type waitError struct{ error }

func (e waitError) Unwrap() error { return e.error }
