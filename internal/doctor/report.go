package doctor

import (
	"fmt"
	"io"
	"strings"

	"cleat/internal/checkup"
)

// Version is that of the JSON form of a Report. Fields and checks may be added within a version.
const Version = 1

// Report is the outcome of all checks.
type Report struct {
	Version int `json:"version"`
	// Status is the worst of the checks', and never "skipped".
	Status  checkup.Status   `json:"status"`
	Summary Summary          `json:"summary"`
	Checks  []checkup.Result `json:"checks"`

	notAsked []string
}

// Summary counts the checks by status.
type Summary struct {
	OK      int `json:"ok"`
	Warning int `json:"warning"`
	Failed  int `json:"failed"`
	Skipped int `json:"skipped"`
}

func newReport(results []checkup.Result, options Options) *Report {
	count := map[checkup.Status]int{}
	for _, r := range results {
		count[r.Status]++
	}
	report := &Report{
		Version: Version, Status: checkup.OK, Checks: results,
		Summary: Summary{count[checkup.OK], count[checkup.Warning], count[checkup.Failed], count[checkup.Skipped]},
	}
	for _, status := range []checkup.Status{checkup.Warning, checkup.Failed} {
		if count[status] > 0 {
			report.Status = status
		}
	}
	if options.Cluster == nil {
		report.notAsked = append(report.notAsked, "the cluster (--kubeconfig)")
	}
	if !options.Node {
		report.notAsked = append(report.notAsked, "this server (--node)")
	}
	return report
}

// Style says how a Report is written.
type Style struct {
	Colour bool
	// Verbose adds the details of checks that passed, and cuts no list short.
	Verbose bool
}

const (
	shownItems   = 10
	summaryWidth = 100
)

func (s Style) mark(status checkup.Status) string {
	look := map[checkup.Status][2]string{checkup.OK: {"✓", "32"}, checkup.Warning: {"!", "33"}, checkup.Failed: {"✗", "31"}, checkup.Skipped: {"-", "2"}}[status]
	if s.Colour {
		return "\x1b[" + look[1] + "m" + look[0] + "\x1b[0m"
	}
	return look[0]
}

// shown returns the items to write, and a line about the rest, or "".
func shown[T any](s Style, items []T) (first []T, rest string) {
	if s.Verbose || len(items) <= shownItems {
		return items, ""
	}
	return items[:shownItems], fmt.Sprintf("and %d more; -v 1 shows them all", len(items)-shownItems)
}

// Write gives a line for each check, and then each fault with its fix.
func (r *Report) Write(w io.Writer, style Style) error {
	var out strings.Builder
	width := 0
	for _, c := range r.Checks {
		width = max(width, len(c.ID))
	}
	for _, c := range r.Checks {
		fmt.Fprintf(&out, "%s %-*s  %s\n", style.mark(c.Status), width, c.ID, summaryOf(c))
		if style.Verbose || c.Status == checkup.Failed && len(c.Details) == 1 {
			for _, detail := range c.Details {
				fmt.Fprintf(&out, "  %*s  %s\n", width, "", detail)
			}
		}
	}
	for _, c := range r.Checks {
		findings, rest := shown(style, c.Findings)
		for _, f := range findings {
			style.writeFinding(&out, c.ID, f)
		}
		if rest != "" {
			fmt.Fprintf(&out, "\n%s %s: %s\n", style.mark(c.Status), c.ID, rest)
		}
	}
	s := r.Summary
	fmt.Fprintf(&out, "\n%d passed, %s, %d failed, %d skipped.\n", s.OK, checkup.Count(s.Warning, "warning"), s.Failed, s.Skipped)
	if len(r.notAsked) > 0 {
		fmt.Fprintf(&out, "Not checked: %s.\n", strings.Join(r.notAsked, " and "))
	}
	if _, err := io.WriteString(w, out.String()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// summaryOf cuts a long problem short, since it follows in full.
func summaryOf(c checkup.Result) string {
	switch letters := []rune(c.Summary); {
	case c.Status == checkup.Skipped:
		return "skipped: " + c.Summary
	case len(c.Findings) > 0 && len(letters) > summaryWidth:
		cut := string(letters[:summaryWidth])
		if space := strings.LastIndex(cut, " "); space > 0 {
			cut = cut[:space]
		}
		return strings.TrimRight(cut, ",;:") + " …"
	}
	return c.Summary
}

func (s Style) writeFinding(out *strings.Builder, id string, f checkup.Finding) {
	row := func(label, text string) { fmt.Fprintf(out, "    %-9s%s\n", label, text) }
	fmt.Fprintf(out, "\n%s %s\n", s.mark(f.Status), strings.TrimSuffix(id+": "+f.Object, ": "))
	row("Found:", f.Problem)
	if f.Setting != nil {
		row("Line:", f.Setting.String())
	}
	row("Fix:", f.Fix)
	choices, rest := shown(s, f.Choices)
	label := "Choices:"
	for _, choice := range choices {
		row(label, choice)
		label = ""
	}
	if rest != "" {
		row("", rest)
	}
}
