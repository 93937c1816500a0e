// Package graph runs tasks that depend on each other. A task starts as soon as all that it needs has succeeded, and a
// failure stops only the tasks that need the failed one. It serves the provisioner and the load balancers.
package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Task is one step.
type Task struct {
	// Name is unique in its graph. A Failure shows it to people.
	Name string
	// Needs names the tasks that must succeed first. A name that is not in the graph counts as done.
	Needs []string
	// Parent, if set, keeps the task from running beside another with the same one.
	Parent string
	// Waits marks a task that mostly waits, and so does not count towards the limit.
	Waits bool
	// Essential marks a task that starts even after another has returned an error from Halt.
	Essential bool
	Run       func(context.Context) error
}

// Event is the start or the end of a task.
type Event struct {
	Task string
	Done bool
	Took time.Duration
	Err  error
	// Interrupted is set if the task failed after the context had ended.
	Interrupted bool
}

// Run runs at most limit tasks at once. Of those that are ready, the first in the list starts first. report is never
// called concurrently. Run returns when nothing runs any more, with nil, a *Failure or the context's cause.
func Run(ctx context.Context, tasks []Task, limit int, report func(Event)) error {
	r := &run{
		report:      report,
		pending:     slices.Clone(tasks),
		unmet:       map[string]bool{},
		busyParents: map[string]bool{},
		freeSlots:   limit,
		ended:       make(chan ending),
	}
	for _, task := range tasks {
		if r.unmet[task.Name] {
			return fmt.Errorf("two tasks are named %q", task.Name)
		}
		r.unmet[task.Name] = true
	}

	r.startReady(ctx)
	for r.running > 0 {
		r.finish(<-r.ended)
		r.startReady(ctx)
	}
	return r.outcome(ctx)
}

// run is the state of one call of Run. Only that call's goroutine touches it.
type run struct {
	report  func(Event)
	pending []Task
	// unmet holds the names of the tasks that have not succeeded.
	unmet       map[string]bool
	busyParents map[string]bool
	running     int
	freeSlots   int
	ended       chan ending

	failed []Event
	// reach is the widest of the failures so far.
	reach reach
}

type ending struct {
	task  Task
	event Event
}

func (r *run) startReady(ctx context.Context) {
	stillPending := r.pending[:0]
	for _, task := range r.pending {
		if ctx.Err() == nil && r.isReady(task) {
			r.start(ctx, task)
		} else {
			stillPending = append(stillPending, task)
		}
	}
	r.pending = stillPending
}

func (r *run) isReady(task Task) bool {
	hasSlot := task.Waits || r.freeSlots > 0
	if !hasSlot || r.busyParents[task.Parent] || r.reach.stops(task) {
		return false
	}
	return !slices.ContainsFunc(task.Needs, func(name string) bool { return r.unmet[name] })
}

func (r *run) start(ctx context.Context, task Task) {
	r.running++
	if !task.Waits {
		r.freeSlots--
	}
	if task.Parent != "" {
		r.busyParents[task.Parent] = true
	}
	r.report(Event{Task: task.Name})

	go func() {
		began := time.Now()
		err := task.Run(ctx)
		r.ended <- ending{task: task, event: Event{
			Task:        task.Name,
			Done:        true,
			Took:        time.Since(began),
			Err:         err,
			Interrupted: err != nil && ctx.Err() != nil,
		}}
	}()
}

func (r *run) finish(end ending) {
	r.running--
	if !end.task.Waits {
		r.freeSlots++
	}
	delete(r.busyParents, end.task.Parent)
	r.report(end.event)

	if end.event.Err == nil {
		delete(r.unmet, end.task.Name)
		return
	}
	r.failed = append(r.failed, end.event)
	if stop, ok := errors.AsType[stopError](end.event.Err); ok {
		r.reach = max(r.reach, stop.reach)
	}
}

func (r *run) outcome(ctx context.Context) error {
	var skipped []string
	for _, task := range r.pending {
		skipped = append(skipped, task.Name)
	}

	switch {
	case len(r.unmet) == 0:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(r.failed) == 0:
		return fmt.Errorf("these tasks wait for each other: %s", strings.Join(skipped, ", "))
	default:
		return &Failure{Failed: r.failed, Skipped: skipped}
	}
}
