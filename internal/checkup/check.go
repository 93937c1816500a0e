// Package checkup examines the settings and the cloud, for "cleat doctor" and for the start of the controller and the
// volume driver. It only reads and logs in, tries a doubtful password once, and puts no secret in a Result.
package checkup

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"cleat/internal/openstack"
)

// Status is the outcome of a check, or the weight of a finding.
type Status string

// The values of Status. A Finding is only ever a Warning or Failed.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Check is one question. Its ID is stable.
type Check struct {
	ID string
	// Needs are other checks. If one of them fails or is skipped, this one is skipped.
	Needs []string
	// After are checks that only have to be finished.
	After []string
	Run   func(context.Context, *Result)
}

// Result is the outcome of a Check.
type Result struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	// Summary is one line: what was seen, the first problem, or why the check was skipped.
	Summary  string    `json:"summary"`
	Details  []string  `json:"details"`
	Findings []Finding `json:"findings"`

	// blockedBy is the ID of the check, this or an earlier one, because of which those that need this one are skipped.
	blockedBy string
}

// Passf says what was seen. A finding takes its place in the summary.
func (r *Result) Passf(format string, args ...any) { r.Summary = fmt.Sprintf(format, args...) }

// Detailf adds a line that is of interest only to some.
func (r *Result) Detailf(format string, args ...any) {
	r.Details = append(r.Details, fmt.Sprintf(format, args...))
}

// Skip says that the check does not apply. Those that need it are skipped too.
func (r *Result) Skip(why string) { r.Status, r.Summary, r.blockedBy = Skipped, why, r.ID }

// Warn adds a finding that stops nothing.
func (r *Result) Warn(f Finding) { r.Add(Warning, f) }

// Fail adds a finding, and has the checks that need this one skipped.
func (r *Result) Fail(f Finding) { r.Add(Failed, f) }

// Add is Warn or Fail.
func (r *Result) Add(severity Status, f Finding) {
	f.Status = severity
	r.Findings = append(r.Findings, f)
	if severity == Failed {
		r.Status, r.blockedBy = Failed, r.ID
	} else if r.Status != Failed {
		r.Status = Warning
	}
}

// summarize makes the first of the worst findings the summary.
func (r *Result) summarize() {
	for _, f := range r.Findings {
		if f.Status == r.Status {
			r.Summary = f.headline()
			break
		}
	}
	if more := len(r.Findings) - 1; more > 0 {
		r.Summary += fmt.Sprintf(" (and %d more)", more)
	}
}

// pending is a check that is running or waiting to. Its result may be read once done is closed.
type pending struct {
	result *Result
	done   chan struct{}
}

// Run runs each check as soon as those before it allow, for at most limit. The results are in the order of the checks.
func Run(ctx context.Context, limit time.Duration, checks []Check) []Result {
	results := make([]Result, len(checks))
	byID := map[string]pending{}
	for i, check := range checks {
		results[i] = Result{ID: check.ID, Status: OK, Details: []string{}, Findings: []Finding{}}
		byID[check.ID] = pending{result: &results[i], done: make(chan struct{})}
	}

	var running sync.WaitGroup
	for _, check := range checks {
		running.Go(func() {
			r := byID[check.ID].result
			defer close(byID[check.ID].done)

			blockedBy := check.awaitEarlier(byID)
			if blockedBy != "" {
				r.skipFor(blockedBy)
				return
			}

			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			check.Run(ctx, r)
			r.summarize()
		})
	}
	running.Wait()
	return results
}

// awaitEarlier waits for the checks that come before this one, and returns the ID of one that blocks it, or "".
// A check that is not part of this run blocks nothing.
func (c Check) awaitEarlier(byID map[string]pending) (blockedBy string) {
	for _, id := range c.After {
		if earlier, ok := byID[id]; ok {
			<-earlier.done
		}
	}
	for _, id := range c.Needs {
		earlier, ok := byID[id]
		if !ok {
			continue
		}
		<-earlier.done
		if earlier.result.blockedBy != "" {
			return earlier.result.blockedBy
		}
	}
	return ""
}

// skipFor skips this check, and those that need it, because another did not pass.
func (r *Result) skipFor(id string) { r.Status, r.Summary, r.blockedBy = Skipped, "needs "+id, id }

func timedOut(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout()
}

// ReadFailed adds the failure of a read, unless err is nil. A denied read is only a warning, since what the caller
// may not see is no fault of the set-up.
func (r *Result) ReadFailed(err error) {
	switch {
	case err == nil:
	case openstack.Is(err, openstack.Denied):
		r.Warn(notChecked(err))
	default:
		r.Fail(notChecked(err))
	}
}
