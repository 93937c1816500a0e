package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cleat/test/bench/rig"
)

// result is what one program took for one piece of work.
type result struct {
	Work    string `json:"work"`
	Program string `json:"program"`
	// Seconds is zero for work of a fixed length, and for work that was not finished.
	Seconds float64 `json:"seconds"`
	traffic
	MiB float64 `json:"peakMiB"`
	// Load is the machine's load average over the last minute.
	Load   float64 `json:"load"`
	Remark string  `json:"remark,omitempty"`
}

// report keeps results in NAME.json, as a table in NAME.md and as a chart in NAME.svg. A run replaces only the
// results of the work that it does.
type report struct {
	path    string
	results []result
}

func openReport(b *testing.B, name string) *report {
	r := &report{path: filepath.Join(cmp.Or(os.Getenv("CLEAT_BENCH_DIR"), b.TempDir()), name)}
	if stored, err := os.ReadFile(r.path + ".json"); err == nil {
		rig.Check(json.Unmarshal(stored, &r.results))
	}
	b.Cleanup(func() { fmt.Printf("\n%s\nAlso in %s.{md,json,svg}\n", r.table(), r.path) })
	return r
}

// find returns the index of a program's result for some work, or -1.
func (r *report) find(work, program string) int {
	return slices.IndexFunc(r.results, func(old result) bool { return old.Work == work && old.Program == program })
}

func (r *report) add(next result) {
	if i := r.find(next.Work, next.Program); i >= 0 {
		r.results[i] = next
	} else {
		r.results = append(r.results, next)
	}

	fmt.Print("| ", next.Work, " ", r.row(next))
	for ending, content := range map[string][]byte{
		".json": rig.Must(json.MarshalIndent(r.results, "", " ")),
		".md":   []byte(r.table()),
		".svg":  []byte(chart(r.byWork())),
	} {
		rig.Check(os.WriteFile(r.path+ending, content, 0o600))
	}
}

func (r *report) byWork() (groups [][]result) {
	for _, next := range r.results {
		if i := slices.IndexFunc(groups, func(group []result) bool { return group[0].Work == next.Work }); i >= 0 {
			groups[i] = append(groups[i], next)
		} else {
			groups = append(groups, []result{next})
		}
	}
	return groups
}

func (r *report) table() string {
	var text strings.Builder
	text.WriteString("| Work | Program | Seconds | Requests | Writes | KiB | Peak MiB | Load | Remark |\n")
	text.WriteString("|---|---|--:|--:|--:|--:|--:|--:|---|\n")
	for _, group := range r.byWork() {
		work := group[0].Work + " "
		for _, next := range group {
			text.WriteString("| " + work + r.row(next))
			work = ""
		}
	}
	return text.String()
}

// row follows each of the peer's figures with its ratio to cleat's.
func (r *report) row(next result) string {
	var own result
	if i := r.find(next.Work, cleat); i >= 0 && next.Program != cleat {
		own = r.results[i]
	}

	figure := func(format string, value, base float64) string {
		switch {
		case value == 0:
			return ""
		case base == 0:
			return fmt.Sprintf(format, value)
		}
		return fmt.Sprintf(format+" (%.3g×)", value, value/base)
	}

	seconds := figure("%.1f", next.Seconds, own.Seconds)
	requests := figure("%.0f", float64(next.Requests), float64(own.Requests))
	memory := figure("%.0f", next.MiB, own.MiB)
	return fmt.Sprintf("| %s | %s | %s | %d | %d | %s | %.1f | %s |\n",
		next.Program, seconds, requests, next.Writes, next.Bytes>>10, memory, next.Load, next.Remark)
}
