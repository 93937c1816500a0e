package inventory

import (
	"context"
	"errors"
	"maps"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// MaxLag is how far a service's reads may be behind its writes, as when they go to a replica of its database.
const MaxLag = 30 * time.Second

// The pauses between reads that wait out the lag double, from the first to the longest.
const (
	firstLagPause   = 250 * time.Millisecond
	longestLagPause = 2 * time.Second
)

// ErrNotShown means that a service accepted a create, but that its reads still lack the result after MaxLag.
var ErrNotShown = errors.New("the cloud accepted it, but does not show it")

// AwaitCreated is the one wait for what was just created. It returns once a read shows the resource, so that the
// caller's next look does not make a duplicate. A NotFound from shows counts as "not yet"; any other error ends the
// wait.
func AwaitCreated(ctx context.Context, what string, shows func(context.Context) (bool, error)) error {
	shown, err := pollWithinLag(ctx, func(ctx context.Context) (bool, error) {
		shown, err := shows(ctx)
		if openstack.Is(err, openstack.NotFound) {
			return false, nil
		}
		return shown, err
	})
	if shown || err != nil {
		return err
	}
	return fault.Errorf("wait for %s: %w after %s", what, ErrNotShown, MaxLag).
		WithFix("if that lasts, tell the cloud's operator")
}

// pollWithinLag repeats a check until it is done, fails, or was begun after MaxLag had passed.
func pollWithinLag(ctx context.Context, check func(context.Context) (bool, error)) (done bool, err error) {
	deadline := time.Now().Add(MaxLag)
	pauses := wait.Backoff{Duration: firstLagPause, Factor: 2, Cap: longestLagPause, Steps: math.MaxInt}
	interrupted := pauses.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		isLast := !time.Now().Before(deadline)
		done, err = check(ctx)
		return done || err != nil || isLast, nil
	})

	if interrupted != nil {
		return false, context.Cause(ctx)
	}
	return done && err == nil, err
}

// Recent remembers for MaxLag what was created, under a key of the caller's choice. While it holds an ID, a read
// that lacks the resource is behind, and is no reason to create it again or to call it gone. The zero value is empty,
// and it is safe for concurrent use.
type Recent struct {
	mu      sync.Mutex
	created map[string]creation
}

type creation struct {
	id string
	at time.Time
}

func (c creation) expired() bool { return time.Since(c.at) >= MaxLag }

// Add notes the ID that a create has returned.
func (r *Recent) Add(key, id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.created == nil {
		r.created = map[string]creation{}
	}
	maps.DeleteFunc(r.created, func(_ string, c creation) bool { return c.expired() })
	r.created[key] = creation{id: id, at: time.Now()}
}

// Get returns the ID of what was created under the key within MaxLag.
func (r *Recent) Get(key string) (id string, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, ok := r.created[key]
	if !ok || c.expired() {
		return "", false
	}
	return c.id, true
}

// Forget drops a key, as after the caller has deleted its resource.
func (r *Recent) Forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.created, key)
}
