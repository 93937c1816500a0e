package volume

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"syscall"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// lostWriteWait is how long a create or an attach that got no answer is expected to appear.
const lostWriteWait = 30 * time.Second

var errTwin = errors.New("created twice at the same time")

// naming creates a resource at most once, although Cinder accepts any number of one name.
type naming[T any] struct {
	*Service
	subject, name string
	named         *inventory.Watched[[]T]
	identify      func(T) (id, status string)
}

// find returns what has the name, apart from what is being deleted. After a create without an answer
// it first gives that time to appear.
func (n naming[T]) find(ctx context.Context) ([]T, error) {
	found, err := n.named.Get(ctx, n.name)
	if err != nil {
		return nil, errorf(ErrUnavailable, "could not learn whether %s exists: %w", n.subject, err)
	}
	value, _ := n.lostCreates.Load(n.subject)
	if until, lost := value.(time.Time); lost && len(n.live(found)) == 0 && time.Now().Before(until) {
		found, err = await(ctx, maxWait, n.named, n.name, func(found []T) bool {
			return len(n.live(found)) > 0 || time.Now().After(until)
		})
		if err != nil {
			return nil, errorf(ErrUnavailable, "a request to create %s got no answer and may still take effect; try again: %w", n.subject, err)
		}
	}
	n.lostCreates.Delete(n.subject)
	return n.live(found), nil
}

func (n naming[T]) live(all []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool {
		_, status := n.identify(item)
		return status == statusDeleting
	})
}

// create sends the request, and remembers if it may yet take effect unseen.
func (n naming[T]) create(ctx context.Context, send func(context.Context) (T, error)) (created T, err error) {
	err = write(ctx, func(ctx context.Context) error {
		created, err = send(ctx)
		return err
	})
	if mayBeRunning(err) {
		n.lostCreates.Store(n.subject, time.Now().Add(lostWriteWait))
	}
	return created, err
}

// checkAlone fails if anything but id has the name.
func (n naming[T]) checkAlone(ctx context.Context, id string) error {
	found, err := n.find(ctx)
	for _, item := range found {
		if twin, _ := n.identify(item); twin != id {
			return errorf(ErrUnavailable, "%s was %w, as %s and %s; try again", n.subject, errTwin, id, twin)
		}
	}
	return err
}

// yieldToTwin removes what this call created if the name was taken meanwhile, by another process or by a request that
// arrived late. Only its creator knows that something was never handed out, so the twin is never touched.
func (n naming[T]) yieldToTwin(ctx context.Context, id string, remove func(ctx context.Context, id string) error) error {
	err := n.checkAlone(ctx, id)
	if errors.Is(err, errTwin) {
		if cleanup := remove(ctx, id); cleanup != nil {
			return errorf(ErrUnavailable, "%w; %s could not be removed again: %w", err, id, cleanup)
		}
	}
	return err
}

// mayBeRunning tells a write whose answer was lost from one that never arrived or that the service has finished with.
func mayBeRunning(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && failure.Uncertain && !errors.Is(err, syscall.ECONNREFUSED) &&
		failure.Status != http.StatusInternalServerError && failure.Status != http.StatusServiceUnavailable
}
