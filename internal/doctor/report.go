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
		Summary: Summary{
			OK:      count[checkup.OK],
			Warning: count[checkup.Warning],
			Failed:  count[checkup.Failed],
			Skipped: count[checkup.Skipped],
		},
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

// mark returns the symbol of a status.
func (s Style) mark(status checkup.Status) string {
	const green, yellow, red, faint = "32", "33", "31", "2"
	look := map[checkup.Status]struct{ symbol, colour string }{
		checkup.OK:      {symbol: "✓", colour: green},
		checkup.Warning: {symbol: "!", colour: yellow},
		checkup.Failed:  {symbol: "✗", colour: red},
		checkup.Skipped: {symbol: "-", colour: faint},
	}[status]

	if s.Colour {
		return "\x1b[" + look.colour + "m" + look.symbol + "\x1b[0m"
	}
	return look.symbol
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
	style.writeChecks(&out, r.Checks)
	for _, c := range r.Checks {
		findings, rest := shown(style, c.Findings)
		for _, f := range findings {
			style.writeFinding(&out, c.ID, f)
		}
		if rest != "" {
			fmt.Fprintf(&out, "\n%s %s: %s\n", style.mark(c.Status), c.ID, rest)
		}
	}

	count := r.Summary
	warnings := checkup.Count(count.Warning, "warning")
	fmt.Fprintf(&out, "\n%d passed, %s, %d failed, %d skipped.\n", count.OK, warnings, count.Failed, count.Skipped)
	if len(r.notAsked) > 0 {
		fmt.Fprintf(&out, "Not checked: %s.\n", strings.Join(r.notAsked, " and "))
	}

	if _, err := io.WriteString(w, out.String()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// writeChecks gives a line for each check. It aligns them itself, since package table lets no colour through.
func (s Style) writeChecks(out *strings.Builder, checks []checkup.Result) {
	width := 0
	for _, c := range checks {
		width = max(width, len(c.ID))
	}

	for _, c := range checks {
		fmt.Fprintf(out, "%s %-*s  %s\n", s.mark(c.Status), width, c.ID, summaryOf(c))
		// The only detail of a failure is always shown, such as the region that the later checks assume.
		explainsFailure := c.Status == checkup.Failed && len(c.Details) == 1
		if s.Verbose || explainsFailure {
			for _, detail := range c.Details {
				fmt.Fprintf(out, "  %*s  %s\n", width, "", detail)
			}
		}
	}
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
