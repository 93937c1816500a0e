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
	"cleat/internal/sleep"
)

const (
	// uncertainWriteWait is how long a create or an attach that got no answer may take to appear.
	uncertainWriteWait = 30 * time.Second
	// duplicateWait is how long Cinder's lists may take to show what an earlier process or a failed create has made.
	duplicateWait = 5 * time.Second
)

// uncertainCreate is a create that failed, but may have taken effect.
type uncertainCreate struct {
	at time.Time
	// mayBeRunning says that Cinder may still act on it.
	mayBeRunning bool
}

// errLookup marks the failure to find out whether a name is taken.
var errLookup = errors.New("could not learn")

// creator is what differs between the creation of a volume, a snapshot and a backup.
type creator[T any] interface {
	// Prepare checks the request, and returns the function that sends it to Cinder.
	Prepare(ctx context.Context) (send func(context.Context) (T, error), err error)
	// CheckMatch fails if something of the wanted name is not what was asked for.
	CheckMatch(ctx context.Context, item T) error
	// Finish waits until Cinder has made the item, and deletes it if that failed. isNew says that this call created it.
	Finish(ctx context.Context, item T, isNew bool) (T, error)
	// Settle waits for whatever Cinder is doing with the item.
	Settle(ctx context.Context, item T) (T, error)
	// Role says what an item is among others of its name.
	Role(item T) role
	// Remove deletes an item, and returns when it is gone.
	Remove(ctx context.Context, id string) error
}

// uniqueName makes sure that exactly one resource has a name. CSI identifies a request by its name alone, but Cinder
// accepts any number of resources of one name, and its lists may lack those that were just created.
type uniqueName[T any] struct {
	service *Service
	records *records[T]
	creator creator[T]
	name    string
	// subject stands for the resource in messages, as in `the volume named "pvc-1"`.
	subject string
}

// ensure returns the finished resource of the name, which it creates unless it exists.
func (n uniqueName[T]) ensure(ctx context.Context) (T, error) {
	item, exists, err := n.findAndDeduplicate(ctx)
	if err != nil {
		return item, err
	}

	isNew := !exists
	if isNew {
		item, err = n.create(ctx)
		// Just after a restart, the quota may be used up by the earlier process's create of this very name.
		if isKind(err, ErrExhausted) && n.service.startedWithin(duplicateWait) {
			if err := n.awaitUnseenCreates(ctx); err != nil {
				return item, err
			}
			return n.lookAgain(ctx, err)
		}
		if err != nil {
			return item, err
		}
	}

	item, err = n.complete(ctx, item, isNew)

	// A final failure tells the sidecar that nothing of the name exists, so that is checked before it is reported.
	newOneFailed := err != nil && isNew && isFinal(err)
	if newOneFailed || errors.Is(err, errDuplicate) {
		return n.lookAgain(ctx, err)
	}
	return item, err
}

// lookAgain goes on with a resource of the name that the first look missed. If there is none, it returns the failure.
func (n uniqueName[T]) lookAgain(ctx context.Context, failure error) (T, error) {
	item, exists, err := n.findAndDeduplicate(ctx)
	if err != nil {
		return item, err
	}
	if !exists {
		return item, failure
	}
	return n.complete(ctx, item, false)
}

// complete makes an item fit to be returned to the caller: finished, and the only one of its name.
func (n uniqueName[T]) complete(ctx context.Context, item T, isNew bool) (T, error) {
	if !isNew {
		if err := n.creator.CheckMatch(ctx, item); err != nil {
			return item, err
		}
	}
	item, err := n.creator.Finish(ctx, item, isNew)
	if err != nil {
		return item, err
	}

	id := n.records.identify(item).id
	if n.wasReturned(id) {
		return item, nil
	}
	if err := n.ensureUnique(ctx, item, isNew); err != nil {
		return item, err
	}

	n.records.known.add(n.name, knownResource{id: id, returned: true})
	n.service.uncertainCreates.Delete(n.subject)
	return item, nil
}

// wasReturned reports whether this process has already given a caller that ID for the name.
func (n uniqueName[T]) wasReturned(id string) bool {
	known := n.records.known.get(n.name)
	return known.returned && known.id == id
}

// find returns what has the name, apart from what is being deleted.
func (n uniqueName[T]) find(ctx context.Context) ([]T, error) {
	found, err := n.records.named.Get(ctx, n.name)
	if err == nil {
		found, err = n.withKnown(ctx, found)
	}
	if err != nil {
		return nil, errorf(ErrUnavailable, "%w whether %s exists: %w", errLookup, n.subject, err)
	}

	uncertain := n.uncertainCreate()
	until := uncertain.at.Add(uncertainWriteWait)
	mayStillAppear := uncertain.mayBeRunning && time.Now().Before(until)
	if mayStillAppear && len(n.withoutDeleting(found)) == 0 {
		found, err = await(ctx, maxWait, n.records.named, n.name, func(found []T) bool {
			return len(n.withoutDeleting(found)) > 0 || time.Now().After(until)
		})
		if err != nil {
			return nil, faultf(ErrUnavailable,
				"a request to create %s got no answer and may still take effect: %w", n.subject, err).
				WithFix(tryAgain)
		}
	}

	if time.Now().After(until) {
		n.service.uncertainCreates.Delete(n.subject)
	}
	return n.withoutDeleting(found), nil
}

// uncertainCreate returns the last one of the name, or the zero value if there is none.
func (n uniqueName[T]) uncertainCreate() uncertainCreate {
	value, _ := n.service.uncertainCreates.Load(n.subject)
	uncertain, _ := value.(uncertainCreate)
	return uncertain
}

// withKnown adds the resource that this process knows to have the name, if the list has omitted it.
func (n uniqueName[T]) withKnown(ctx context.Context, listed []T) ([]T, error) {
	id := n.records.known.get(n.name).id
	if id == "" || n.records.index(listed, id) >= 0 {
		return listed, nil
	}

	item, err := n.records.getNamed(ctx, id, n.name)
	switch {
	case isGone(err):
		return listed, nil
	case err != nil:
		return nil, err
	case n.records.identify(item).name != n.name:
		return listed, nil
	}
	return append(slices.Clone(listed), item), nil
}

func (n uniqueName[T]) withoutDeleting(all []T) []T {
	isDeleting := func(item T) bool { return n.records.identify(item).status == statusDeleting }
	return slices.DeleteFunc(slices.Clone(all), isDeleting)
}

// create sends the request. It remembers the new ID or, if the outcome is unknown, that the create may take effect.
func (n uniqueName[T]) create(ctx context.Context) (created T, err error) {
	send, err := n.creator.Prepare(ctx)
	if err != nil {
		return created, err
	}

	err = write(ctx, func(ctx context.Context) error {
		created, err = send(ctx)
		return err
	})
	if openstack.IsUncertain(err) {
		n.service.uncertainCreates.Store(n.subject, uncertainCreate{at: time.Now(), mayBeRunning: mayBeRunning(err)})
	}
	if err != nil {
		return created, err
	}

	id := n.records.identify(created).id
	n.records.unlisted.Add(id, id)
	n.records.known.add(n.name, knownResource{id: id})
	return created, nil
}

// awaitListed returns what has the name, from a list that shows id. Such a list is not wrongly empty, and is recent
// enough to show every older duplicate too.
func (n uniqueName[T]) awaitListed(ctx context.Context, id string) (found []T, err error) {
	ctx, cancel := withWaitLimit(ctx, maxWait)
	defer cancel()

	err = inventory.AwaitCreated(ctx, n.subject+" in Cinder's list", func(ctx context.Context) (bool, error) {
		found, err = n.records.named.Get(ctx, n.name)
		return n.records.index(n.withoutDeleting(found), id) >= 0, err
	})
	if err != nil {
		return nil, errorf(ErrUnavailable,
			"could not learn whether %s %s is the only one of its name: %w", n.records.noun, id, err)
	}

	n.records.unlisted.Forget(id)
	return n.withoutDeleting(found), nil
}

// awaitUnseenCreates gives the lists time to show what an earlier process, or a create that failed, may have made.
func (n uniqueName[T]) awaitUnseenCreates(ctx context.Context) error {
	afterStart := time.Until(n.service.started.Add(duplicateWait))
	afterFailure := time.Until(n.uncertainCreate().at.Add(duplicateWait))
	return sleep.For(ctx, max(afterStart, afterFailure))
}

// mayBeRunning reports whether the service may still be working on a write that failed.
func mayBeRunning(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok || !failure.Uncertain {
		return false
	}

	neverArrived := errors.Is(err, syscall.ECONNREFUSED)
	finishedWith := failure.Status == http.StatusInternalServerError || failure.Status == http.StatusServiceUnavailable
	return !neverArrived && !finishedWith
}
