package plan

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
)

// WriteTable prints the Report for a person. Warnings are left to the caller.
func (r *Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	c := r.Cluster
	fmt.Fprintf(&text, "Cluster %q at %s\nProject %s", c.Name, c.APIServer, c.ProjectID)
	if c.Region != "" {
		text.WriteString(" in " + c.Region)
	}
	if c.RouterID != "" {
		text.WriteString(", router " + c.RouterID)
	}
	text.WriteString("\n")
	writeSection(&text, "NODE\tACTION\tDETAILS", r.Nodes, func(n Node) [][]string { return n.rows(n.Name) })
	writeSection(&text, "ROUTE\tNEXT HOP\tNODE\tACTION\tDETAILS", r.Routes, Route.tableRows)
	writeSection(&text, "SERVICE\tACTION\tDETAILS", r.Services, func(s Service) [][]string { return s.rows(s.Namespace + "/" + s.Name) })
	writeSection(&text, "LEFTOVER\tID\tTHIS CLUSTER'S\tNAME", r.Leftovers, func(l Leftover) [][]string {
		return [][]string{{l.Kind, l.ID, map[bool]string{true: "yes", false: "perhaps"}[l.Certain], l.Name}}
	})
	text.WriteString("\n")
	for _, failure := range r.Errors {
		text.WriteString(printable(failure) + "\n")
	}
	r.writeSummary(&text)
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return fmt.Errorf("write the result: %w", err)
		}
	}
	return nil
}

func writeSection[T any](text *strings.Builder, heading string, items []T, rowsOf func(T) [][]string) {
	if len(items) == 0 {
		return
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", heading)
	for _, item := range items {
		for _, row := range rowsOf(item) {
			for i := range row {
				row[i] = printable(row[i])
			}
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
	}
	_ = table.Flush() // a strings.Builder takes everything
}

// printable keeps names and messages from the cloud from breaking the table or driving the terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return ' '
	}, text)
}

// rows gives each detail a row. The first also has the cells that name the object, and the action.
func (v Verdict) rows(cells ...string) [][]string {
	var details []string
	if v.Reason != "" {
		details = strings.Split(v.Reason, "\n")
	}
	for _, change := range v.Changes {
		details = append(details, change.String())
	}
	for _, event := range v.Events {
		if event.Message != v.Reason {
			details = append(details, "Event "+event.Reason+": "+event.Message)
		}
	}
	if len(details) == 0 {
		details = []string{""}
	}
	cells = append(cells, string(v.Action))
	rows := make([][]string, len(details))
	for i, detail := range details {
		rows[i] = append(slices.Clone(cells), detail)
		clear(cells)
	}
	return rows
}

// tableRows leaves out the change of the route itself, which the other cells describe.
func (r Route) tableRows() [][]string {
	r.Changes = slices.DeleteFunc(slices.Clone(r.Changes), func(c Change) bool { return c.Kind == kindRoute })
	hop := "-"
	if r.NextHop.IsValid() {
		hop = r.NextHop.String()
	}
	return r.rows(r.Destination.String(), hop, cmp.Or(r.Node, "-"))
}

func (r *Report) writeSummary(text *strings.Builder) {
	s := r.Summary
	if s == (Summary{}) {
		text.WriteString("The controller would change nothing.\n")
	} else {
		fmt.Fprintf(text, "In the cloud: %d to create, %d to update, %d to delete. In Kubernetes: %d to set or remove.\n",
			s.Create, s.Update, s.Delete, s.Kubernetes)
	}
	if len(r.Leftovers) > 0 {
		text.WriteString("No Node or Service accounts for the leftovers. The controller does not remove them.\n")
	}
}
