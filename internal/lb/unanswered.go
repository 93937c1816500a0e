package lb

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"cleat/internal/openstack"
)

// lateArrival is how long a create that got no answer is still expected to take effect.
const lateArrival = time.Minute

// unanswered remembers the Services with such a create. Meanwhile no second load balancer is made for one,
// and its finalizer stays, because a list that shows nothing may just be early.
type unanswered struct {
	mu    sync.Mutex
	until map[string]time.Time // by Service UID
}

func (u *unanswered) record(uid string, err error) {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok || !failure.Uncertain || failure.Status != 0 && failure.Status != http.StatusGatewayTimeout {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.until, func(_ string, until time.Time) bool { return time.Now().After(until) })
	u.until[uid] = time.Now().Add(lateArrival)
}

// forget is for a Service whose load balancer and address have both shown up.
func (u *unanswered) forget(uid string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.until, uid)
}

func (u *unanswered) check(uid string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if left := time.Until(u.until[uid]); left > 0 {
		return waitError{fmt.Errorf("an earlier request got no answer and may still take effect, so its result is awaited for up to %s", lateArrival)}
	}
	return nil
}

// waitError is a failure that ends by itself, and so is retried without backing off.
type waitError struct{ error }

func (e waitError) Unwrap() error { return e.error }
