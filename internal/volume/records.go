package volume

import (
	"context"
	"errors"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// errEmptyList marks an absence that no list could confirm, since an empty one may be a fault.
var errEmptyList = errors.New("the project's list is empty")

// identity is what volumes, snapshots and backups have in common.
type identity struct {
	id, name, status, description string
	created                       time.Time
}

// records reads Cinder's volumes, its snapshots or its backups. It fails with ErrNotFound only on proof: Cinder may
// answer 404 for what exists, and its reads may be behind its writes.
type records[T any] struct {
	noun     string
	identify func(T) identity
	byID     *inventory.Watched[T]
	named    *inventory.Watched[[]T]
	all      *inventory.Batch[struct{}, []T]

	// unlisted has the IDs that a create returned and no list has shown yet.
	unlisted inventory.Recent
	// deleted has the IDs whose delete Cinder has accepted.
	deleted inventory.Recent
	known   knownNames
}

func newVolumeRecords(ctx context.Context, cloud *openstack.Client) *records[Volume] {
	return &records[Volume]{
		noun:     "volume",
		identify: identifyVolume,
		byID:     inventory.VolumesByID(ctx, cloud),
		named:    inventory.VolumesByName(ctx, cloud),
		all: inventory.NewBatch(ctx, func(ctx context.Context, _ []struct{}) ([]Volume, error) {
			all, _, err := cloud.Volumes(ctx, "", 0)
			return all, err
		}),
	}
}

func identifyVolume(v Volume) identity {
	return identity{id: v.ID, name: v.Name, status: v.Status, description: v.Description, created: v.Created.Time}
}

// get reads a resource afresh.
func (r *records[T]) get(ctx context.Context, id string) (T, error) {
	return r.getNamed(ctx, id, "")
}

// getNamed is get for a caller that knows the name, which spares a list of the whole project.
func (r *records[T]) getNamed(ctx context.Context, id, name string) (T, error) {
	item, err := r.byID.Get(ctx, id)
	if isUnconfirmed404(err) {
		return r.check404(ctx, id, name, err)
	}
	return item, err
}

// await waits until done accepts a resource, or that is proved to be gone. It returns what it last saw.
func (r *records[T]) await(ctx context.Context, limit time.Duration, item T, done func(T) bool) (T, error) {
	ctx, cancel := withWaitLimit(ctx, limit)
	defer cancel()

	subject := r.identify(item)
	for {
		seen, err := r.byID.Wait(ctx, subject.id, done)
		if r.identify(seen).id != "" {
			item = seen
		}
		if !isUnconfirmed404(err) {
			return item, notFinal(err)
		}

		seen, err = r.check404(ctx, subject.id, subject.name, err)
		if err != nil {
			return item, err
		}
		item = seen
		if done(item) {
			return item, nil
		}
	}
}

// check404 follows a 404 for a resource. It returns the resource if another read shows it, and ErrNotFound on proof.
func (r *records[T]) check404(ctx context.Context, id, name string, notFound error) (T, error) {
	s := &search[T]{records: r, id: id, name: name}
	_, deleted := r.deleted.Get(id)
	_, justCreated := r.unlisted.Get(id)

	var verdict inventory.Verdict
	var err error
	switch {
	case deleted && errors.Is(notFound, inventory.ErrUnlisted): // the 404 itself comes from a list that lacks it
		verdict.Gone = true
	case deleted: // after an accepted delete, one list that lacks it is proof enough
		var listed bool
		listed, err = s.inList(ctx)
		verdict.Gone = !listed
	case justCreated:
		err = inventory.AwaitCreated(ctx, r.noun+" "+id, s.byIDOrInList)
	default:
		verdict, err = inventory.Absence(ctx, s.byIDOrInList, nil)
	}
	if err != nil || !verdict.Gone {
		return s.found, notFinal(err)
	}

	r.known.forget(id)
	if s.emptyList && !deleted {
		return s.found, errorf(ErrNotFound, "%w, and %w", notFound, errEmptyList)
	}
	return s.found, errorf(ErrNotFound, "%w", notFound)
}

// search looks for one resource for which Cinder has answered 404. Its name may be unknown.
type search[T any] struct {
	records  *records[T]
	id, name string

	found     T
	emptyList bool
}

// byIDOrInList reads the resource by its ID, and failing that from a list.
func (s *search[T]) byIDOrInList(ctx context.Context) (bool, error) {
	item, err := s.records.byID.Get(ctx, s.id)
	if isUnconfirmed404(err) {
		return s.inList(ctx)
	}
	s.found = item
	return err == nil, err
}

func (s *search[T]) inList(ctx context.Context) (bool, error) {
	var items []T
	var err error
	if s.name == "" {
		items, err = s.records.all.Get(ctx)
		s.emptyList = len(items) == 0
	} else {
		items, err = s.records.named.Get(ctx, s.name)
	}
	if err != nil && !isKind(err, ErrDenied) { // a credential that may not list has only its reads by ID
		return false, err
	}

	i := s.records.index(items, s.id)
	if i >= 0 {
		s.found = items[i]
	}
	return i >= 0, nil
}

func (r *records[T]) index(items []T, id string) int {
	return slices.IndexFunc(items, func(item T) bool { return sameID(r.identify(item).id, id) })
}

// delete asks Cinder to delete a resource that a read has just shown.
func (r *records[T]) delete(ctx context.Context, id string, send func(context.Context) error) error {
	err := write(ctx, send)
	if isUnconfirmed404(err) {
		return faultf(ErrUnavailable, "Cinder denies %s %s, but still shows it: %w", r.noun, id, err).WithFix(tryAgain)
	}
	if err == nil {
		r.deleted.Add(id, id)
	}
	return err
}

// deleteUnseen asks Cinder to delete a resource that no read shows. A read may be served from a copy that lags,
// whereas that request reaches Cinder's current records.
func (r *records[T]) deleteUnseen(ctx context.Context, id string, send func(context.Context) error) error {
	err := write(ctx, send)
	if err == nil || isUnconfirmed404(err) {
		r.deleted.Add(id, id)
		return nil
	}
	return faultf(ErrUnavailable, "Cinder does not show %s %s, and does not delete it either: %w", r.noun, id, err).
		WithFix(tryAgain)
}
