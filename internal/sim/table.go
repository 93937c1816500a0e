package sim

import (
	"fmt"
	"slices"
)

// table holds the resources of one kind in order of creation. Its zero value is empty.
type table[T any] struct {
	byID map[string]*T
	rows []*T
}

func (t *table[T]) add(id string, row *T) *T {
	if t.byID == nil {
		t.byID = map[string]*T{}
	}
	t.byID[id] = row
	t.rows = append(t.rows, row)
	return row
}

// get returns nil for an unknown ID.
func (t *table[T]) get(id string) *T { return t.byID[id] }

// mustGet is get for an ID that must exist. It panics otherwise.
func (t *table[T]) mustGet(id string) *T {
	row := t.byID[id]
	if row == nil {
		panic(fmt.Sprintf("sim: no %T has the ID %q", row, id))
	}
	return row
}

func (t *table[T]) remove(id string) {
	gone := t.byID[id]
	delete(t.byID, id)
	t.rows = slices.DeleteFunc(slices.Clone(t.rows), func(row *T) bool { return row == gone })
}

func (t *table[T]) where(keep func(*T) bool) []*T { return where(t.rows, keep) }

// first returns nil if nothing matches.
func (t *table[T]) first(match func(*T) bool) *T { return first(t.rows, match) }

// snapshot copies every row.
func (t *table[T]) snapshot() []T {
	return each(t.rows, func(row *T) T { return clone(*row) })
}

// where returns the items for which keep is true, or nil if there are none.
func where[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// first returns the first item that matches, or nil.
func first[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

// each converts every item. It returns nil for no items.
func each[T, U any](items []T, convert func(T) U) []U {
	var converted []U
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// duplicate returns an item that occurs twice.
func duplicate[T comparable](items []T) (T, bool) {
	seen := map[T]bool{}
	for _, item := range items {
		if seen[item] {
			return item, true
		}
		seen[item] = true
	}
	var none T
	return none, false
}
