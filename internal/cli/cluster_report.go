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
	} else if len(plan.Problems) > 0 {
		err = plan.Problems
	}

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
	return spec.Problems{err.Error()}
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

	changes := 0
	for _, change := range r.Changes {
		if change.Action != infra.Keep {
			changes++
		}
	}

	switch {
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

func (r *changeReport) printKept(w io.Writer) {
	if len(r.Kept) > 0 {
		fmt.Fprintln(w, "These stay:")
		printChanges(w, r.Kept)
	}
}
