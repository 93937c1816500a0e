package infra

import (
	"context"
	"errors"
	"maps"
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// These are the reads that come before a delete. None believes a single 404 or a single empty list.

// readOne reads a resource by its ID. found is false only if its service answers 404 twice.
func readOne[T any](
	ctx context.Context, id string, read func(context.Context, string) (T, error),
) (resource T, found bool, err error) {
	lookup := func(ctx context.Context) (bool, error) {
		err := readInto(ctx, &resource, func(ctx context.Context) (T, error) { return read(ctx, id) })
		if openstack.Is(err, openstack.NotFound) {
			return false, nil
		}
		return err == nil, err
	}
	verdict, err := inventory.Absence(ctx, lookup, nil)
	return resource, err == nil && !verdict.Gone, err
}

// readEach reads resources by their IDs, and leaves out those that are gone.
func readEach[T any](ctx context.Context, ids []string, read func(context.Context, string) (T, error)) ([]T, error) {
	type result struct {
		resource T
		found    bool
		err      error
	}
	results := inventory.Each(ids, func(id string) (r result) {
		r.resource, r.found, r.err = readOne(ctx, id, read)
		return r
	})

	var found []T
	var errs []error
	for _, r := range results {
		errs = append(errs, r.err)
		if r.found {
			found = append(found, r.resource)
		}
	}
	return found, errors.Join(errs...)
}

// listAgainIfEmpty believes an empty list only when it is repeated.
func listAgainIfEmpty[T any](ctx context.Context, into *[]T, list func(context.Context) ([]T, error)) error {
	listsSome := func(ctx context.Context) (bool, error) {
		err := readInto(ctx, into, list)
		return len(*into) > 0, err
	}
	_, err := inventory.Absence(ctx, listsSome, nil)
	return err
}

// reader holds the ways to read one kind of resource.
type reader[T any] struct {
	list func(context.Context) ([]T, error)
	get  func(context.Context, string) (T, error)
	id   func(T) string
}

// complete reads a list if it is still empty, and adds the expected resources that it leaves out although they exist.
func (r reader[T]) complete(ctx context.Context, list *[]T, expectedIDs []string) error {
	if len(*list) == 0 {
		if err := listAgainIfEmpty(ctx, list, r.list); err != nil {
			return err
		}
	}

	unlisted := map[string]bool{}
	for _, id := range expectedIDs {
		unlisted[id] = true
	}
	for _, resource := range *list {
		delete(unlisted, r.id(resource))
	}
	found, err := readEach(ctx, slices.Sorted(maps.Keys(unlisted)), r.get)
	*list = append(*list, found...)
	return err
}
