package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/cluster"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/graph"
	"cleat/internal/table"
)

// reportVersion is that of the cluster commands' JSON. Fields may be added within it.
const reportVersion = 1

// changeReport is the JSON that update, rolling-update and delete print.
type changeReport struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	*infra.Plan
	// Pending is set if the cluster differs from what the command is to make of it, and was not brought there.
	Pending bool `json:"pending"`
	// Applied is set if the changes were asked for and all made.
	Applied bool `json:"applied"`
	// Done and Failed name the tasks of the run. One that failed may have had an effect.
	Done   []string        `json:"done,omitempty"`
	Failed []string        `json:"failed,omitempty"`
	API    string          `json:"api,omitempty"`
	Health *cluster.Health `json:"health,omitempty"`
	// Kept is what a delete has left.
	Kept []infra.Change `json:"kept,omitempty"`

	// summary is the last line of the text of a run that has succeeded.
	summary string
}

// showAndApply shows a plan, applies it if --yes is given and it has no problems, and shows the result. With -o json,
// all that is one document, which is printed at the end.
func (c *changeCommand) showAndApply(
	stored *state.Cluster, plan *infra.Plan, apply func(*changeReport) error,
) (err error) {
	shown := *plan
	report := &changeReport{Version: reportVersion, Cluster: stored.Name, Plan: &shown}
	out, asJSON := c.cmd.OutOrStdout(), *c.format == outputJSON
	if !asJSON {
		report.printPlan(out, c.yes)
	}

	runs := c.yes && len(plan.Problems) == 0
	if runs {
		err = apply(report)
		report.noteOutcome(c.events, err)
	} else {
		err = c.endOfPreview(plan)
	}
	mayDiffer := describePending(plan) != "" || plan.Uncompared != nil
	report.Pending = mayDiffer && !report.Applied

	switch {
	case asJSON:
		printErr := printJSON(out, report)
		return errors.Join(err, printErr)
	case report.Applied:
		report.printResult(out)
	case runs:
		report.printFailure(out)
	}
	return err
}

// endOfPreview returns the error with which a command ends whose plan has not run.
func (c *changeCommand) endOfPreview(plan *infra.Plan) error {
	if len(plan.Problems) > 0 || !c.isSet(detailedExitFlag) {
		return plan.Problems.Err()
	}
	if plan.Uncompared != nil {
		return fmt.Errorf("the plan is incomplete: %w", plan.Uncompared)
	}
	if pending := describePending(plan); pending != "" {
		return pendingf("%s", pending)
	}
	return nil
}

// describePending says what a plan has to do, or "" if that is nothing. Outdated servers count even for "update",
// which leaves them: a pipeline must not take a cluster for current that lacks the spec's image or version.
func describePending(plan *infra.Plan) string {
	var parts []string
	if changes := countChanges(plan); changes > 0 {
		parts = append(parts, checkup.Count(changes, "change"))
	}
	if len(plan.Retire) > 0 {
		parts = append(parts, checkup.Count(len(plan.Retire), "server")+" to drain")
	}
	if len(plan.Outdated) > 0 {
		parts = append(parts, checkup.Count(len(plan.Outdated), "server")+` for "cleat rolling-update cluster" to replace`)
	}
	return strings.Join(parts, ", ")
}

func countChanges(plan *infra.Plan) (count int) {
	for _, change := range plan.Changes {
		if change.Action != infra.Keep {
			count++
		}
	}
	return count
}

// reportUnplanned returns the error of a run that could not make a plan. With -o json, it first prints a report
// that has the error as its problem.
func (c *changeCommand) reportUnplanned(stored *state.Cluster, err error) error {
	if *c.format != outputJSON {
		return err
	}
	plan := &infra.Plan{Changes: []infra.Change{}, Warnings: []string{}, Problems: problemsOf(err)}
	printErr := printJSON(c.cmd.OutOrStdout(), changeReport{Version: reportVersion, Cluster: stored.Name, Plan: plan})
	return errors.Join(err, printErr)
}

// problemsOf lists the problems of a failed run. An error that wraps a list of problems counts as one problem,
// since its own words, such as the name of the task that failed, would otherwise be lost.
func problemsOf(err error) spec.Problems {
	if problems, isList := err.(spec.Problems); isList { //nolint:errorlint // a wrapped list must not match
		return problems
	}
	return spec.Problems{err}
}

// noteOutcome records how a run has ended. Of a task that was tried again, the last outcome counts.
func (r *changeReport) noteOutcome(events []graph.Event, err error) {
	for _, event := range events {
		if !event.Done {
			continue
		}
		r.Failed = slices.DeleteFunc(r.Failed, func(task string) bool { return task == event.Task })
		if event.Err == nil {
			r.Done = append(r.Done, event.Task)
		} else {
			r.Failed = append(r.Failed, event.Task)
		}
	}

	r.Applied = err == nil
	if r.Applied {
		r.Failed = nil // a later plan has made up for them
	} else {
		r.Problems = problemsOf(err)
	}
}

func (r *changeReport) printPlan(w io.Writer, yes bool) {
	fmt.Fprintln(w, strings.Join(append([]string{"Cluster " + r.Cluster}, r.Cloud...), ", "))
	printChanges(w, r.Changes)
	for _, server := range r.Outdated {
		if !slices.ContainsFunc(r.Changes, func(c infra.Change) bool { return c.Name == server.Name }) {
			fmt.Fprintf(w, "outdated: %s: %s\n", server.Name, table.Printable(strings.Join(server.Reasons, ", ")))
		}
	}
	printWarnings(w, r.Warnings)

	switch changes := countChanges(r.Plan); {
	case len(r.Problems) > 0:
		fmt.Fprintln(w, "This plan cannot run, and nothing was changed.")
	case changes == 0:
		fmt.Fprintln(w, "No changes.")
	case !yes:
		fmt.Fprintf(w, "%s. Add --yes to go ahead.\n", checkup.Count(changes, "change"))
	}
}

func printChanges(w io.Writer, changes []infra.Change) {
	if len(changes) == 0 {
		return
	}

	signs := map[string]string{infra.Create: "+", infra.Delete: "-", infra.Keep: "="}
	var rows [][]string
	for _, c := range changes {
		sign := cmp.Or(signs[c.Action], "~")
		showsID := c.Action == infra.Delete || c.Action == infra.Keep
		if showsID && c.ID != c.Name {
			c.Detail = strings.TrimSpace(c.ID + "  " + c.Detail)
		}
		rows = append(rows, []string{"  " + sign + " " + c.Action, c.Kind, c.Name, c.Detail})
		if c.Action == cluster.ActionReplace {
			continue
		}
		for _, line := range c.Diff.Lines() {
			rows = append(rows, []string{"", "", "", "  " + line})
		}
	}

	fmt.Fprintln(w)
	_ = table.Write(w, rows) // a reader who has gone does not stop a run
	fmt.Fprintln(w)
}

func printWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(w, "warning: %s\n", table.Printable(warning))
	}
}

func (r *changeReport) printResult(w io.Writer) {
	if r.Health != nil {
		printWarnings(w, r.Health.Warnings)
	}
	fmt.Fprintln(w, r.summary)
	r.printKept(w)
}

// printFailure says how far a run has come. Its error goes to the standard error.
func (r *changeReport) printFailure(w io.Writer) {
	fmt.Fprintf(w, "The run has failed, with %s done.\n", checkup.Count(len(r.Done), "task"))
	for _, task := range r.Done {
		fmt.Fprintf(w, "  done    %s\n", table.Printable(task))
	}
	for _, task := range r.Failed {
		fmt.Fprintf(w, "  FAILED  %s\n", table.Printable(task))
	}
	r.printKept(w)
}

// addKept notes those of the changes that leave something in place.
func (r *changeReport) addKept(changes []infra.Change) {
	for _, change := range changes {
		if change.Action == infra.Keep {
			r.Kept = append(r.Kept, change)
		}
	}
}

func (r *changeReport) printKept(w io.Writer) {
	if len(r.Kept) > 0 {
		fmt.Fprintln(w, "These stay:")
		printChanges(w, r.Kept)
	}
}
