package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
	"cleat/internal/graph"
	"cleat/internal/openstack"
)

// maxWriters is how many steps may write to the cloud at once.
const maxWriters = 8

// The actions of a Change.
const (
	Create = "create"
	Update = "update"
	Delete = "delete"
	Await  = "await"
	// Recover is for what the cloud shows of the cluster and the state lacks. It changes only the state.
	Recover = "record"
	// Keep is for what a delete leaves although one might expect it to go.
	Keep = "keep"
)

// Change is one line of a plan.
type Change struct {
	Action string `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	ID     string `json:"id,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Diff has the old and the new values of an update or a replacement.
	Diff diff.Fields `json:"diff,omitempty"`
}

// Outdated is a server that a rolling update would replace.
type Outdated = machineset.Outdated

// InError is the reason for which a failed server is outdated.
const InError = machineset.InError

// Plan is what a run would do. It can run only if it has no problems.
type Plan struct {
	// Cloud says what was detected.
	Cloud    []string      `json:"cloud,omitempty"`
	Changes  []Change      `json:"changes"`
	Outdated []Outdated    `json:"outdated,omitempty"`
	Warnings []string      `json:"warnings"`
	Problems spec.Problems `json:"problems"`

	// Uncompared says why a part of the cluster could not be compared with the spec. A warning says so too.
	Uncompared error `json:"-"`
	// Retire names the machines that are in the cluster and must be drained and removed, in order.
	Retire []string `json:"-"`
	// Record is the record as it will be when the run starts.
	Record *state.Record `json:"-"`

	steps []step
	// vanished holds the keys of the recorded resources that were proved gone when the plan was made.
	vanished []string
}

// step is a Change with the means to make it.
type step struct {
	Change
	// provides is the name by which other steps wait for this one: the key of its resource, or a milestone such as
	// accessLimited. Several steps may provide the same name.
	provides string
	// needs lists the names whose steps must all have succeeded first. A name that no step provides counts as done.
	needs []string
	// parent, if set, keeps the step from running beside another with the same one.
	parent string
	// waits marks a step that mostly waits, and so does not count towards maxWriters.
	waits bool
	// hidden keeps a step that only completes another out of the plan's lines.
	hidden bool
	// fix is what to tell the user if the cloud refuses the step and the error has no fix of its own.
	fix string
	run func(context.Context) error
}

// newPlan starts a plan with what an observation has found wrong.
func newPlan(o *observation) *Plan {
	plan := &Plan{
		Changes:  []Change{},
		Warnings: []string{},
		Problems: spec.Problems{},
		Record:   o.record,
		vanished: o.vanished,
	}
	for _, err := range o.problems {
		plan.addProblem(err)
	}
	for _, c := range o.lookalikes {
		plan.Warnf("%s %s (%s) has the cluster's ID, but is left alone: %s", c.Kind, c.Name, c.ID, c.Detail)
	}
	return plan
}

// Warnf adds a warning, once.
func (plan *Plan) Warnf(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(plan.Warnings, text) {
		plan.Warnings = append(plan.Warnings, text)
	}
}

// addProblem keeps the plan from running, unless err is nil.
func (plan *Plan) addProblem(err error) {
	if err != nil {
		plan.Problems.Add(err)
	}
}

func (plan *Plan) add(s step) {
	plan.steps = append(plan.steps, s)
	if !s.hidden {
		plan.Changes = append(plan.Changes, s.Change)
	}
}

// provides reports whether some step provides a name.
func (plan *Plan) provides(name string) bool {
	return slices.ContainsFunc(plan.steps, func(s step) bool { return s.provides == name })
}

// addNeed makes the steps that match wait for one more name.
func (plan *Plan) addNeed(name string, match func(step) bool) {
	for i, s := range plan.steps {
		if match(s) {
			plan.steps[i].needs = append(slices.Clone(s.needs), name)
		}
	}
}

// run stores the plan's record and does its steps.
func (p *Provisioner) run(ctx context.Context, plan *Plan) error {
	if len(plan.Problems) > 0 {
		return plan.Problems
	}
	if err := p.cluster.Change(ctx, func(r *state.Record) { *r = *plan.Record.Clone() }); err != nil {
		return err
	}
	if len(plan.steps) == 0 {
		return nil
	}

	if err := p.cluster.Hold(ctx); err != nil {
		return err
	}
	return graph.Run(ctx, p.tasks(plan), maxWriters, p.report)
}

// tasks turns the steps of a plan into the tasks of a graph, which need each other by their unique names.
func (p *Provisioner) tasks(plan *Plan) []graph.Task {
	tasks := make([]graph.Task, len(plan.steps))
	nameIsUsed := map[string]bool{}
	providers := map[string][]string{}
	for i, s := range plan.steps {
		name := s.Action + " " + s.Kind + " " + s.Name
		if nameIsUsed[name] {
			name += " (" + s.ID + ")"
		}
		nameIsUsed[name] = true
		providers[s.provides] = append(providers[s.provides], name)

		run := func(ctx context.Context) error { return p.runStep(ctx, s) }
		tasks[i] = graph.Task{Name: name, Parent: s.parent, Waits: s.waits, Run: run}
	}

	for i, s := range plan.steps {
		for _, need := range s.needs {
			tasks[i].Needs = append(tasks[i].Needs, providers[need]...)
		}
	}
	return tasks
}

// runStep does a step, if this run still holds the lock of the state.
func (p *Provisioner) runStep(ctx context.Context, s step) error {
	if err := p.cluster.Hold(ctx); err != nil {
		return err
	}
	err := s.run(ctx)
	return withStepFix(err, s.fix)
}

// withStepFix makes sure that a failed request comes with a fix. stepFix is that of the step, and may be empty.
func withStepFix(err error, stepFix string) error {
	failure, isFailedRequest := errors.AsType[*openstack.Error](err)
	if !isFailedRequest {
		return err
	}
	advice, hasFix := errors.AsType[*fault.Error](err)
	hasFixOfOurs := hasFix && advice.Fix != failure.Fix

	switch {
	case failure.Kind == openstack.Denied && stepFix != "" && !hasFixOfOurs:
		// The client advises to check the roles. The step knows how to do without them.
		return fault.Wrap(err).WithFix("or %s", stepFix)
	case hasFix:
		return err
	case isTransient(err):
		return fault.Wrap(err).WithFix("run this command again when the service is back")
	case stepFix != "":
		return fault.Wrap(err).WithFix("%s", stepFix)
	default:
		return fault.Wrap(err).
			WithFix("if the spec cannot avoid this, show it to the cloud's operator; then run this command again")
	}
}

// isStepFailure reports whether a run ended because steps failed, and not for its context or its state store.
func isStepFailure(err error) bool {
	return errors.As(err, new(*graph.Failure))
}
