package graph

import (
	"fmt"
	"strings"
)

// Failure is a run in which some tasks failed.
type Failure struct {
	Failed []Event
	// Skipped names the tasks that could not start for that reason.
	Skipped []string
}

func (f *Failure) Error() string {
	var lines []string
	for _, event := range f.Failed {
		lines = append(lines, event.Task+": "+event.Err.Error())
	}

	text := lines[0]
	if len(lines) > 1 {
		text = fmt.Sprintf("%d tasks failed:\n  - %s", len(lines), strings.Join(lines, "\n  - "))
	}
	if len(f.Skipped) > 0 {
		text += fmt.Sprintf("\nTasks that could not start for that reason: %d. All others are done.", len(f.Skipped))
	}
	return text
}

func (f *Failure) Unwrap() []error {
	errs := make([]error, len(f.Failed))
	for i, event := range f.Failed {
		errs[i] = event.Err
	}
	return errs
}

// Halt wraps a task's error so that only Essential tasks start afterwards. Tasks that are running go on.
func Halt(err error) error { return stopError{error: err, reach: allButEssential} }

// Abort wraps a task's error so that no task starts afterwards. Tasks that are running go on.
func Abort(err error) error { return stopError{error: err, reach: allTasks} }

type stopError struct {
	error
	reach reach
}

func (e stopError) Unwrap() error { return e.error }

// reach says which tasks a failure keeps from starting.
type reach int

const (
	onlyDependents reach = iota
	allButEssential
	allTasks
)

// stops reports whether a task may not start even if all that it needs has succeeded.
func (r reach) stops(task Task) bool {
	switch r {
	case onlyDependents:
		return false
	case allButEssential:
		return !task.Essential
	default:
		return true
	}
}
