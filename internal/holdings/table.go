package holdings

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/orphan"
	"cleat/internal/table"
)

// View says how much of a Report a person is shown.
type View int

// The views.
const (
	Everything View = iota
	OnlyOrphans
	// Preview, Pruned and Refused show only the orphans too, and end with what a prune would do or has done.
	Preview
	Pruned
	Refused
)

// WriteTable prints the Report for a person. Warnings are left to the caller.
func (r *Report) WriteTable(w io.Writer, view View) error {
	var text strings.Builder
	c := r.Cluster
	fmt.Fprintf(&text, "Cluster %q at %s\nProject %s", c.Name, c.APIServer, c.ProjectID)
	if c.Region != "" {
		text.WriteString(" in " + c.Region)
	}
	text.WriteString("\n")

	if view == Everything {
		writeSection(&text, r.resourceRows())
		writeSection(&text, r.totalRows())
	}
	writeSection(&text, r.orphanRows())

	text.WriteString("\n")
	for _, gap := range r.Gaps {
		if gap.State != Off || view == Everything {
			text.WriteString(table.Printable(gap.sentence()) + "\n")
		}
	}
	text.WriteString(r.summary(view))

	if _, err := io.WriteString(w, text.String()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// writeSection writes a blank line and a table, or nothing if there is only the heading.
func writeSection(text *strings.Builder, rows [][]string) {
	if len(rows) > 1 {
		text.WriteString("\n")
		_ = table.Write(text, rows) // a strings.Builder takes everything
	}
}

func (r *Report) resourceRows() [][]string {
	rows := [][]string{{"RESOURCE", "ID", "SERVES", "NAME"}}
	for _, resource := range r.Resources {
		name := resource.Name
		if resource.Detail != "" {
			name = strings.TrimSpace(name + " (" + resource.Detail + ")")
		}
		rows = append(rows, []string{string(resource.Kind), resource.ID, resource.Serves[0], name})
		for _, user := range resource.Serves[1:] {
			rows = append(rows, []string{"", "", user, ""})
		}
	}
	return rows
}

func (r *Report) totalRows() [][]string {
	show := func(number *int64) string {
		switch {
		case number == nil:
			return "?"
		case *number < 0:
			return "none"
		default:
			return strconv.FormatInt(*number, 10)
		}
	}

	rows := [][]string{{"QUOTA", "IN USE", "ORPHANED", "WHOLE PROJECT", "LIMIT"}}
	for _, t := range r.Totals {
		rows = append(rows, []string{t.Quota, show(t.InUse), show(t.Orphaned), show(t.Project), show(t.Limit)})
	}
	return rows
}

func (r *Report) orphanRows() [][]string {
	rows := [][]string{{"ORPHAN", "ID", "PRUNE", "NAME AND REASONS"}}
	for _, o := range r.Orphans {
		rows = append(rows, []string{string(o.Kind), o.ID, cmp.Or(string(o.Outcome), string(o.Prune)), o.Name})
		for _, reason := range []struct{ label, text string }{
			{label: "orphan: ", text: o.Why},
			{label: "stays: ", text: o.StaysBecause},
			{label: string(o.Outcome) + ": ", text: o.Problem},
		} {
			if reason.text != "" {
				rows = append(rows, []string{"", "", "", "  " + reason.label + oneLine(reason.text)})
			}
		}
	}
	return rows
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func (g Gap) sentence() string {
	var plurals []string
	for _, kind := range g.Kinds {
		plurals = append(plurals, string(kind)+"s")
	}
	start := map[GapState]string{Absent: "Not offered by the cloud", Off: "Not used", Unknown: "Could not be read"}
	return fmt.Sprintf("%s: %s (%s).", start[g.State], strings.Join(plurals, ", "), oneLine(g.Reason))
}

func (r *Report) summary(view View) string {
	actions, outcomes := map[orphan.Action]int{}, map[Outcome]int{}
	for _, o := range r.Orphans {
		actions[o.Prune]++
		outcomes[o.Outcome]++
	}
	orphans := checkup.Count(len(r.Orphans), "orphan")

	switch {
	case len(r.Orphans) == 0 && r.IsComplete():
		return "There are no orphans.\n"
	case len(r.Orphans) == 0:
		return "What could be read has no orphans.\n"
	case view == Pruned:
		return fmt.Sprintf("Deleted %d of %s.\n", outcomes[Deleted], orphans)
	}

	text := fmt.Sprintf("%s: %d to delete, %d to delete only if named with --include, %d to keep.\n",
		orphans, actions[orphan.Delete], actions[orphan.IfNamed], actions[orphan.Keep])
	switch {
	case view == Refused:
		return text + "Nothing was deleted.\n"
	case actions[orphan.Delete] == 0:
		return text
	case view == Preview:
		return text + "Nothing was deleted. Run the same command with --yes to delete.\n"
	default:
		return text + "Nothing was deleted. Run the same command with --prune --yes to delete.\n"
	}
}
