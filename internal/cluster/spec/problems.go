package spec

import (
	"fmt"
	"slices"
	"strings"
)

// These limits keep the report on a large and broken spec readable.
const (
	maxProblems      = 100
	maxProblemLength = 600
)

// Problems are findings that are reported together, as by a plan or a validation. Each is one line of text with its
// fix, which is also its form in JSON.
type Problems []string

func (p Problems) Error() string {
	if len(p) == 1 {
		return p[0]
	}
	return fmt.Sprintf("%d problems:\n  - %s", len(p), strings.Join(p, "\n  - "))
}

// Err returns the problems as an error, or nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

// Add adds an error as a problem, unless it is nil.
func (p *Problems) Add(err error) {
	if err != nil {
		p.Addf("%v", err)
	}
}

// Addf adds a problem, unless it is there already or the list is full.
func (p *Problems) Addf(format string, args ...any) {
	if len(*p) > maxProblems {
		return
	}

	text := fmt.Sprintf(format, args...)
	if slices.Contains(*p, text) {
		return
	}
	if len(*p) == maxProblems {
		text = "and more: correct these first"
	}
	*p = append(*p, text)
}

// shortened cuts the middle out of each problem that quotes a long value, which keeps its field and its fix.
func (p Problems) shortened() Problems {
	const half = maxProblemLength / 2
	for i, text := range p {
		if len(text) > maxProblemLength {
			p[i] = strings.ToValidUTF8(text[:half]+"…"+text[len(text)-half:], "")
		}
	}
	return p
}
