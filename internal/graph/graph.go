// Package graph runs tasks that depend on each other. A task starts as soon as its own inputs are ready, and a
// failure stops only the tasks that need it.
package graph

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Task is one step.
type Task struct {
	// Name is unique, and is shown to people.
	Name string
	// Needs names the tasks that must succeed first. A name that is not in the graph counts as done.
	Needs []string
	// Parent, if set, keeps the task from running beside another with the same one.
	Parent string
	// Waits marks a task that mostly waits, and so does not count towards the limit.
	Waits bool
	Run   func(context.Context) error
}

// Event is the start or the end of a task.
type Event struct {
	Task string
	Done bool
	Took time.Duration
	Err  error
	// Interrupted is set if it failed after the context had ended.
	Interrupted bool
}

// Failure is a run in which some tasks failed.
type Failure struct {
	Failed []Event
	// Skipped are the tasks that needed one of them.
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

type run struct {
	pending []Task
	// unmet holds the tasks that have not succeeded.
	unmet       map[string]bool
	busyParents map[string]bool
	running     int
	freeSlots   int
	ended       chan ending
}

type ending struct {
	task Task
	Event
}

// Run runs at most limit tasks at once; of those that are ready, the first in the list starts first. report is
// never called concurrently. Run returns when nothing runs any more: nil, a *Failure or the context's cause.
func Run(ctx context.Context, tasks []Task, limit int, report func(Event)) error {
	r := &run{pending: slices.Clone(tasks), unmet: map[string]bool{}, busyParents: map[string]bool{}, freeSlots: limit, ended: make(chan ending)}
	for _, task := range tasks {
		if r.unmet[task.Name] {
			return fmt.Errorf("two tasks are named %q", task.Name)
		}
		r.unmet[task.Name] = true
	}
	var failure Failure
	for r.startReady(ctx, report); r.running > 0; r.startReady(ctx, report) {
		end := <-r.ended
		r.account(end.task, -1)
		report(end.Event)
		if end.Err != nil {
			failure.Failed = append(failure.Failed, end.Event)
		} else {
			delete(r.unmet, end.task.Name)
		}
	}
	for _, task := range r.pending {
		failure.Skipped = append(failure.Skipped, task.Name)
	}
	switch {
	case len(r.unmet) == 0:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(failure.Failed) == 0:
		return fmt.Errorf("these tasks wait for each other: %s", strings.Join(failure.Skipped, ", "))
	}
	return &failure
}

func (r *run) startReady(ctx context.Context, report func(Event)) {
	r.pending = slices.DeleteFunc(r.pending, func(task Task) bool {
		if ctx.Err() != nil || !task.Waits && r.freeSlots == 0 || r.busyParents[task.Parent] ||
			slices.ContainsFunc(task.Needs, func(name string) bool { return r.unmet[name] }) {
			return false
		}
		r.account(task, 1)
		report(Event{Task: task.Name})
		go func() {
			start := time.Now()
			err := task.Run(ctx)
			r.ended <- ending{task, Event{Task: task.Name, Done: true, Took: time.Since(start), Err: err, Interrupted: err != nil && ctx.Err() != nil}}
		}()
		return true
	})
}

// account notes that a task starts (1) or has ended (-1).
func (r *run) account(task Task, change int) {
	r.running += change
	if !task.Waits {
		r.freeSlots -= change
	}
	if task.Parent != "" {
		r.busyParents[task.Parent] = change > 0
	}
}
