package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/graph"
	"cleat/internal/openstack"
)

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
}

// Plan is what a run would do. It can run only if it has no problems.
type Plan struct {
	// Cloud says what was detected.
	Cloud    []string      `json:"cloud,omitempty"`
	Changes  []Change      `json:"changes"`
	Outdated []Outdated    `json:"outdated,omitempty"`
	Warnings []string      `json:"warnings"`
	Problems spec.Problems `json:"problems"`

	// Retire names the machines that are in the cluster and must be drained and removed, in order.
	Retire []string `json:"-"`
	// Record is the record as it will be when the run starts.
	Record *state.Record `json:"-"`

	steps []step
	lost  []string
}

func newPlan(v *view) *Plan {
	plan := &Plan{Changes: []Change{}, Warnings: []string{}, Problems: spec.Problems{}, Record: v.record, lost: v.lost}
	for _, err := range v.problems {
		plan.problem(err)
	}
	for _, c := range v.lookalikes {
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

func (plan *Plan) problem(err error) {
	if err != nil {
		plan.Problems.Addf("%v", err)
	}
}

// step is a Change with the means to make it.
type step struct {
	Change
	// gives is what others name in their needs: usually the key of the resource.
	gives  string
	needs  []string
	parent string
	// waits marks a step that mostly waits.
	waits bool
	// unlisted keeps a step that only completes another out of the plan's lines.
	unlisted bool
	// fix is the remedy for a refusal that comes without one.
	fix string
	run func(context.Context) error
}

func (plan *Plan) add(s step) {
	if plan.steps = append(plan.steps, s); !s.unlisted {
		plan.Changes = append(plan.Changes, s.Change)
	}
}

func (plan *Plan) gives(what string) bool {
	return slices.ContainsFunc(plan.steps, func(s step) bool { return s.gives == what })
}

func (p *Provisioner) tasks(plan *Plan) []graph.Task {
	names, givers := make([]string, len(plan.steps)), map[string][]string{}
	taken := map[string]bool{}
	for i, s := range plan.steps {
		if names[i] = s.Action + " " + s.Kind + " " + s.Name; taken[names[i]] {
			names[i] += " (" + s.ID + ")"
		}
		taken[names[i]], givers[s.gives] = true, append(givers[s.gives], names[i])
	}
	tasks := make([]graph.Task, len(plan.steps))
	for i, s := range plan.steps {
		tasks[i] = graph.Task{Name: names[i], Parent: s.parent, Waits: s.waits, Run: func(ctx context.Context) error {
			if err := p.cluster.Hold(ctx); err != nil {
				return err
			}
			return withRemedy(s.run(ctx), s.fix)
		}}
		for _, need := range s.needs {
			tasks[i].Needs = append(tasks[i].Needs, givers[need]...)
		}
	}
	return tasks
}

func withRemedy(err error, fix string) error {
	failure, ok := errors.AsType[*openstack.Error](err)
	switch {
	case !ok || !strings.HasSuffix(err.Error(), failure.Error()):
		return err
	case failure.Kind == openstack.Denied && fix != "":
		return fmt.Errorf("%w, or %s", err, fix)
	case failure.Fix != "":
		return err
	case passing(err):
		fix = "run this command again when the service is back"
	case fix == "":
		fix = "if the spec cannot avoid this, show it to the cloud's operator; then run this command again"
	}
	return fmt.Errorf("%w; %s", err, fix)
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
