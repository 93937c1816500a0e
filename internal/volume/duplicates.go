package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
)

// Duplicates are resources that have one name because a create was sent twice: after a lost answer, after a restart,
// or by two processes at once. This file decides which of them stays.

var errDuplicate = errors.New("created twice")

// role is what a resource is among several of one name.
type role int

const (
	// roleUnused was made by this cluster's driver and shows no sign of use. All but one may be deleted.
	roleUnused role = iota
	// roleUsed was made by the driver, and may hold a user's data.
	roleUsed
	// roleCopy has the name of what it was copied from. It is no duplicate, and is left alone.
	roleCopy
	// roleForeign lacks the driver's marks, so nothing is known about it.
	roleForeign
)

// findAndDeduplicate returns the resource of the name, after it has deleted that resource's unused duplicates.
func (n uniqueName[T]) findAndDeduplicate(ctx context.Context) (item T, exists bool, err error) {
	const rounds = 3 // one to wait for duplicates that Cinder is working on, one to delete them, one to see the result
	for range rounds {
		found, err := n.find(ctx)
		if err != nil || len(found) == 0 {
			return item, false, err
		}

		duplicates := n.withoutCopies(found)
		switch len(duplicates) {
		case 0:
			return found[0], true, nil // a copy, which CheckMatch will refuse with the reason
		case 1:
			return duplicates[0], true, nil
		}

		if err := n.removeDuplicates(ctx, duplicates); err != nil {
			return item, false, err
		}
	}
	return item, false, faultf(ErrUnavailable, "%s was %w, and Cinder still lists several", n.subject, errDuplicate).
		WithFix(tryAgain)
}

func (n uniqueName[T]) withoutCopies(items []T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return n.creator.Role(item) == roleCopy })
}

// removeDuplicates deletes all but one. If Cinder is working on any, it only waits and leaves the caller to look again,
// since a restore shows that it is a copy only when it has finished.
func (n uniqueName[T]) removeDuplicates(ctx context.Context, duplicates []T) error {
	keptID, err := n.chooseKept(duplicates)
	if err != nil {
		return err
	}

	changed, err := n.checkAndSettle(ctx, duplicates)
	if err != nil || changed {
		return err
	}

	for _, duplicate := range duplicates {
		id := n.records.identify(duplicate).id
		if id == keptID {
			continue
		}
		n.service.log.Warn("Deleting an unused duplicate",
			"kind", n.records.noun, "id", id, "name", n.name, "kept", keptID)
		if err := n.removeDuplicate(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// checkAndSettle fails if a duplicate is not what was asked for. It waits for Cinder's work on each, and stops with
// changed set at the first that has gone or has another status afterwards.
func (n uniqueName[T]) checkAndSettle(ctx context.Context, duplicates []T) (changed bool, err error) {
	for _, duplicate := range duplicates {
		if err := n.creator.CheckMatch(ctx, duplicate); err != nil {
			return false, err
		}

		settled, err := n.creator.Settle(ctx, duplicate)
		statusChanged := n.records.identify(settled).status != n.records.identify(duplicate).status
		if isGone(err) || statusChanged {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

func (n uniqueName[T]) removeDuplicate(ctx context.Context, id string) error {
	if err := n.creator.Remove(ctx, id); err != nil {
		return errorf(ErrUnavailable,
			"%s was created twice, and the unused %s could not be removed: %w", n.subject, id, err)
	}
	return nil
}

// chooseKept returns the ID of the duplicate that stays: the one in use, or else the oldest, so that every process
// chooses the same. It fails if another one may hold data too.
func (n uniqueName[T]) chooseKept(duplicates []T) (string, error) {
	var all []identity
	var allIDs, usedIDs []string
	anyForeign := false
	for _, duplicate := range duplicates {
		record := n.records.identify(duplicate)
		all = append(all, record)
		allIDs = append(allIDs, record.id)

		role := n.creator.Role(duplicate)
		if role == roleUsed || n.wasReturned(record.id) {
			usedIDs = append(usedIDs, record.id)
		}
		anyForeign = anyForeign || role == roleForeign
	}

	severalMayHoldData := anyForeign || len(usedIDs) > 1
	switch {
	case severalMayHoldData:
		return "", faultf(ErrBlocked, "%d %ss are named %q (%s), and more than one may hold data",
			len(all), n.records.noun, n.name, strings.Join(allIDs, ", ")).
			WithFix("delete or rename those that no PersistentVolume or VolumeSnapshotContent uses")
	case len(usedIDs) == 1:
		return usedIDs[0], nil
	}
	return slices.MinFunc(all, olderFirst).id, nil
}

func olderFirst(a, b identity) int {
	return cmp.Or(a.created.Compare(b.created), strings.Compare(a.id, b.id))
}

// ensureUnique fails if the item has a duplicate, and deletes a new item that must give way to that. The error is
// errDuplicate if findAndDeduplicate can decide between them.
func (n uniqueName[T]) ensureUnique(ctx context.Context, item T, isNew bool) error {
	self := n.records.identify(item)

	// If the driver made this one in a create that this process has no answer to, it may have made a younger one too,
	// which a list that shows this one can still lack.
	fromUnseenCreate := n.records.known.get(n.name).id != self.id && self.description == description
	if fromUnseenCreate {
		if err := n.awaitUnseenCreates(ctx); err != nil {
			return err
		}
	}

	found, err := n.awaitListed(ctx, self.id)
	if err != nil {
		return err
	}
	isSelf := func(other T) bool { return n.records.identify(other).id == self.id }
	duplicates := slices.DeleteFunc(n.withoutCopies(found), isSelf)
	if len(duplicates) == 0 {
		return nil
	}
	duplicateID := n.records.identify(duplicates[0]).id

	// Cinder's times are whole seconds, so age cannot decide between two of the same second. Another process may have
	// returned the duplicate to its caller, whereas nobody has the new item yet. So the new item is deleted.
	sameSecond := func(other T) bool { return n.records.identify(other).created.Equal(self.created) }
	givesWay := isNew && slices.ContainsFunc(duplicates, sameSecond)
	if !givesWay {
		return faultf(ErrUnavailable, "%s was %w, as %s and %s", n.subject, errDuplicate, self.id, duplicateID).
			WithFix(tryAgain)
	}

	if err := n.removeDuplicate(ctx, self.id); err != nil {
		return err
	}
	return faultf(ErrUnavailable, "%s was also created as %s, at the same time", n.subject, duplicateID).
		WithFix(tryAgain)
}
