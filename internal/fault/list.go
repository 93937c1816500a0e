package fault

import (
	"errors"
	"fmt"
	"strings"
)

// List holds problems that are reported together, each on a line of its own.
//
// It has no Unwrap on purpose: one problem among several must not decide how a caller treats the whole, for example
// whether it tries again. Describe, Parts and Find look inside it.
type List []error

func (l List) Error() string {
	if len(l) == 1 {
		return l[0].Error()
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%d problems:", len(l))
	for _, problem := range l {
		text.WriteString("\n  - " + problem.Error())
	}
	return text.String()
}

// Items returns the problems. Another type of error can have this method too, to be treated as a List.
func (l List) Items() []error { return l }

// Parts returns each problem of the lists and joined errors in err, however deeply they are wrapped.
// It returns err alone if that states a single problem.
func Parts(err error) []error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if !isList(inner) {
			continue
		}

		var parts []error
		for _, item := range wrappedBy(inner) {
			parts = append(parts, Parts(item)...)
		}
		if len(parts) > 1 {
			return parts
		}
	}
	return []error{err}
}

// Find is errors.AsType that also looks inside lists.
func Find[E error](err error) (found E, ok bool) {
	if found, ok = errors.AsType[E](err); ok {
		return found, true
	}
	for _, cause := range wrappedBy(err) {
		if found, ok = Find[E](cause); ok {
			break
		}
	}
	return found, ok
}

// itemized is an error that is a list of problems.
type itemized interface{ Items() []error }

func isList(err error) bool {
	_, hasItems := err.(itemized) //nolint:errorlint // the callers walk the chain themselves
	return hasItems || isJoin(err)
}
