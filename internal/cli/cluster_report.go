package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/cluster"
	"cleat/internal/cluster/infra"
)

// reportVersion is that of the cluster commands' JSON. Fields may be added within it.
const reportVersion = 1

// changeReport is the JSON that update, rolling-update and delete print.
type changeReport struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	*infra.Plan
	// Applied is set if the changes were asked for and all made.
	Applied bool            `json:"applied"`
	API     string          `json:"api,omitempty"`
	Health  *cluster.Health `json:"health,omitempty"`
	// Kept is what a delete has left.
	Kept []infra.Change `json:"kept,omitempty"`

	end string
}

func (r *changeReport) printPlan(w io.Writer, yes bool) {
	fmt.Fprintln(w, strings.Join(append([]string{"Cluster " + r.Cluster}, r.Cloud...), ", "))
	printChanges(w, r.Changes)
	for _, server := range r.Outdated {
		if !slices.ContainsFunc(r.Changes, func(c infra.Change) bool { return c.Name == server.Name }) {
			fmt.Fprintf(w, "outdated: %s: %s\n", server.Name, plain(strings.Join(server.Reasons, ", ")))
		}
	}
	printWarnings(w, r.Warnings)
	changes := len(slices.DeleteFunc(slices.Clone(r.Changes), func(c infra.Change) bool { return c.Action == infra.Keep }))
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
	var rows [][]string
	for _, c := range changes {
		sign := map[string]string{infra.Create: "+", infra.Delete: "-", infra.Keep: "="}[c.Action]
		if sign == "" {
			sign = "~"
		}
		if c.ID != c.Name && (c.Action == infra.Delete || c.Action == infra.Keep) {
			c.Detail = strings.TrimSpace(c.ID + "  " + c.Detail)
		}
		rows = append(rows, []string{"  " + sign + " " + c.Action, c.Kind, c.Name, c.Detail})
	}
	fmt.Fprintln(w)
	_ = printTable(w, rows) // a reader who has gone does not stop a run
	fmt.Fprintln(w)
}

func printWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(w, "warning: %s\n", plain(warning))
	}
}

func (r *changeReport) printResult(w io.Writer) {
	if r.Health != nil {
		printWarnings(w, r.Health.Warnings)
	}
	if fmt.Fprintln(w, r.end); len(r.Kept) > 0 {
		fmt.Fprintln(w, "These stay:")
		printChanges(w, r.Kept)
	}
}

// printHealth fails for a cluster that is not valid.
func printHealth(w io.Writer, name string, health *cluster.Health, format outputFormat) (err error) {
	if format == outputJSON {
		err = printJSON(w, struct {
			Version int `json:"version"`
			*cluster.Health
		}{reportVersion, health})
	} else if len(health.Nodes) > 0 {
		rows := [][]string{{"NODE", "GROUP", "ZONE", "KUBERNETES", "READY"}}
		for _, node := range health.Nodes {
			rows = append(rows, []string{node.Name, node.Group, node.Zone, node.Version, map[bool]string{true: "yes", false: "no"}[node.Ready]})
		}
		err = printTable(w, rows)
		if printWarnings(w, health.Warnings); len(health.Problems) == 0 {
			fmt.Fprintf(w, "Cluster %s is ready.\n", name)
		}
	}
	if len(health.Problems) > 0 {
		return fmt.Errorf("cluster %s is not ready: %w", name, health.Problems)
	}
	return err
}
