package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/fault"
)

// These limits keep the report on a large and broken spec readable.
const (
	maxProblems      = 100
	maxProblemLength = 600
)

// Problems are findings that are reported together, as by a plan or a validation. Each reads as one line of text with
// its fix, which is also its form in JSON.
type Problems fault.List

func (p Problems) Error() string { return fault.List(p).Error() }

// Items lets the package fault find the setting and the fix of each problem.
func (p Problems) Items() []error { return p }

// MarshalJSON gives a list of texts, which is never null.
func (p Problems) MarshalJSON() ([]byte, error) {
	texts := make([]string, len(p))
	for i, problem := range p {
		texts[i] = problem.Error()
	}
	return json.Marshal(texts)
}

// Err returns the problems as an error, or nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

// Add adds an error as a problem, unless it is nil or there already, or the list is full.
func (p *Problems) Add(err error) {
	if err == nil || len(*p) > maxProblems {
		return
	}
	if slices.ContainsFunc(*p, func(other error) bool { return other.Error() == err.Error() }) {
		return
	}

	if len(*p) == maxProblems {
		err = errors.New("and more: correct these first")
	}
	*p = append(*p, err)
}

// Addf adds a problem that is formatted as by fmt.Errorf.
func (p *Problems) Addf(format string, args ...any) { p.Add(fmt.Errorf(format, args...)) }

// shortened cuts the middle out of each problem that quotes a long value, which keeps its field and its fix.
func (p Problems) shortened() Problems {
	const half = maxProblemLength / 2
	for i, problem := range p {
		if text := problem.Error(); len(text) > maxProblemLength {
			p[i] = errors.New(strings.ToValidUTF8(text[:half]+"…"+text[len(text)-half:], ""))
		}
	}
	return p
}
