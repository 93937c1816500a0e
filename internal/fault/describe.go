package fault

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// Description is an error taken apart, for output that shows the problem and the fix separately.
type Description struct {
	// Problem is the message without the choices and the fixes.
	Problem string
	// Setting and Choices are those of the first Error that has any, from the outside in.
	Setting string
	Choices []string
	// Fixes holds each distinct fix and note, in the order of the message.
	Fixes []string
}

// Fix returns all fixes in one line, or "" if there is none.
func (d Description) Fix() string { return strings.Join(d.Fixes, "; ") }

// Describe collects the data of every Error in err, however they are wrapped or joined.
// The problems of lists and joined errors are put on one line.
func Describe(err error) Description {
	var d Description
	d.Problem = d.collect(err)
	return d
}

// collect adds the data of the Errors in err to d, and returns the problem that err states.
func (d *Description) collect(err error) string {
	if e, ok := err.(*Error); ok { //nolint:errorlint // this walks the chain itself
		d.Setting = cmp.Or(d.Setting, e.Setting)
		if len(d.Choices) == 0 {
			d.Choices = e.Choices
		}
		problem := d.collect(e.Err)
		for _, fix := range []string{e.Advice(), e.Note} {
			d.addFix(fix)
		}
		return problem
	}

	if r, ok := err.(Reworded); ok { //nolint:errorlint // as above
		return d.collectReworded(r)
	}

	if isList(err) {
		var problems []string
		for _, part := range wrappedBy(err) {
			problems = append(problems, d.collect(part))
		}
		return strings.Join(problems, "; ")
	}

	// A wrapper has put its own words around the messages of its causes, and offers no way to ask for them alone.
	message := err.Error()
	for _, cause := range wrappedBy(err) {
		problem := d.collect(cause)
		message = strings.Replace(message, cause.Error(), problem, 1)
	}
	return message
}

func (d *Description) addFix(fix string) {
	if fix != "" && !slices.Contains(d.Fixes, fix) {
		d.Fixes = append(d.Fixes, fix)
	}
}

// Split returns the errors that errors.Join has put together in err, or else err alone. It returns none for nil.
func Split(err error) []error {
	if err == nil {
		return nil
	}
	if !isJoin(err) {
		return []error{err}
	}

	var parts []error
	for _, part := range wrappedBy(err) {
		parts = append(parts, Split(part)...)
	}
	return parts
}

// isJoin tells errors.Join from fmt.Errorf with several %w. Both unwrap to a list, but the second is one sentence.
func isJoin(err error) bool {
	return reflect.TypeOf(err) == reflect.TypeOf(errors.Join(errors.ErrUnsupported))
}

// wrappedBy returns the direct causes of err.
func wrappedBy(err error) []error {
	if list, ok := err.(itemized); ok { //nolint:errorlint // the callers walk the chain themselves
		return list.Items()
	}
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		return several.Unwrap()
	}
	if cause := errors.Unwrap(err); cause != nil {
		return []error{cause}
	}
	return nil
}
