package plan

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"cleat/internal/table"
)

// WriteTable prints the Report for a person. Warnings are left to the caller.
func (r *Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	r.Cluster.writeHeading(&text)
	writeSection(&text, []string{"NODE", "ACTION", "DETAILS"}, r.Nodes, Node.tableRows)
	writeSection(&text, []string{"ROUTE", "NEXT HOP", "NODE", "ACTION", "DETAILS"}, r.Routes, Route.tableRows)
	writeSection(&text, []string{"SERVICE", "ACTION", "DETAILS"}, r.Services, Service.tableRows)
	writeSection(&text, []string{"GATEWAY", "ACTION", "DETAILS"}, r.Gateways, Owner.tableRows)
	writeSection(&text, []string{"INGRESS", "ACTION", "DETAILS"}, r.Ingresses, Owner.tableRows)
	writeSection(&text, []string{"LEFTOVER", "ID", "THIS CLUSTER'S", "NAME"}, r.Leftovers, Leftover.tableRows)

	text.WriteString("\n")
	for _, failure := range r.Errors {
		text.WriteString(strings.TrimRight(oneLine(failure), " ") + "\n")
	}
	r.writeSummary(&text)

	if _, err := io.WriteString(w, text.String()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

func (c Cluster) writeHeading(text *strings.Builder) {
	fmt.Fprintf(text, "Cluster %q at %s\nProject %s", c.Name, c.APIServer, c.ProjectID)
	if c.Region != "" {
		text.WriteString(" in " + c.Region)
	}
	if c.RouterID != "" {
		text.WriteString(", router " + c.RouterID)
	}
	text.WriteString("\n")
}

// writeSection writes a blank line and a table, or nothing if there are no items.
func writeSection[T any](text *strings.Builder, heading []string, items []T, rowsOf func(T) [][]string) {
	if len(items) == 0 {
		return
	}

	rows := [][]string{heading}
	for _, item := range items {
		rows = append(rows, rowsOf(item)...)
	}
	for _, row := range rows {
		for i, cell := range row {
			row[i] = oneLine(cell)
		}
	}

	text.WriteString("\n")
	_ = table.Write(text, rows) // a strings.Builder takes everything
}

// oneLine turns line breaks and all else that cannot be printed into spaces. Errors and Events may have several lines,
// between which table.Write would put question marks.
func oneLine(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return ' '
	}, text)
}

func (n Node) tableRows() [][]string { return n.rows(n.Name) }

func (s Service) tableRows() [][]string { return s.rows(s.Namespace + "/" + s.Name) }

func (o Owner) tableRows() [][]string {
	name := o.Namespace + "/" + o.Name
	if o.Namespace == "" {
		name = o.Kind + " " + o.Name
	}

	rows := o.rows(name)
	for _, refusal := range o.Refusals {
		rows = append(rows, []string{"", "", "Refused: " + refusal})
	}
	return rows
}

func (l Leftover) tableRows() [][]string {
	isOurs := "perhaps"
	if l.Certain {
		isOurs = "yes"
	}
	return [][]string{{l.Kind, l.ID, isOurs, l.Name}}
}

// rows gives each detail a row. The first also has the cells that name the object, and the action.
func (v Verdict) rows(cells ...string) [][]string {
	var details []string
	if v.Reason != "" {
		details = strings.Split(v.Reason, "\n")
	}
	for _, change := range v.Changes {
		details = append(details, change.lines()...)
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

// tableRows leaves out the change of the route itself, which the other cells describe, unless it replaces another.
func (r Route) tableRows() [][]string {
	isDescribed := func(c Change) bool { return c.Kind == kindRoute && len(c.Diff) == 0 }
	r.Changes = slices.DeleteFunc(slices.Clone(r.Changes), isDescribed)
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
		text.WriteString("No object of the cluster accounts for the leftovers. The controller does not remove them.\n" +
			"\"cleat inventory --prune\" says which of them can be deleted.\n")
	}
}
