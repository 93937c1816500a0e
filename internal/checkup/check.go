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

	// obstacle is the check that keeps those which need this one from running, if any does.
	obstacle string
}

// Passf says what was seen. A finding takes its place in the summary.
func (r *Result) Passf(format string, args ...any) { r.Summary = fmt.Sprintf(format, args...) }

// Detailf adds a line that is of interest only to some.
func (r *Result) Detailf(format string, args ...any) {
	r.Details = append(r.Details, fmt.Sprintf(format, args...))
}

// Skip says that the check does not apply. Those that need it are skipped too.
func (r *Result) Skip(why string) { r.Status, r.Summary, r.obstacle = Skipped, why, r.ID }

// Warn adds a finding that stops nothing.
func (r *Result) Warn(f Finding) { r.Add(Warning, f) }

// Fail adds a finding, and has the checks that need this one skipped.
func (r *Result) Fail(f Finding) { r.Add(Failed, f) }

// Add is Warn or Fail.
func (r *Result) Add(weight Status, f Finding) {
	f.Status = weight
	r.Findings = append(r.Findings, f)
	if weight == Failed {
		r.Status, r.obstacle = Failed, r.ID
	} else if r.Status != Failed {
		r.Status = Warning
	}
}

// Unread adds the failure of a read, if there is one. What the caller may not see is no fault of the set-up.
func (r *Result) Unread(err error) (failed bool) {
	if err == nil {
		return false
	}
	f := FromError(err)
	f.Problem = "could not be checked: " + f.Problem
	if openstack.Is(err, openstack.Denied) {
		r.Warn(f)
	} else {
		r.Fail(f)
	}
	return true
}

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

// Run runs each check as soon as those before it allow, for at most limit. The results are in the order of the checks.
func Run(ctx context.Context, limit time.Duration, checks []Check) []Result {
	results := make([]Result, len(checks))
	done, byID := map[string]chan struct{}{}, map[string]*Result{}
	for i, c := range checks {
		results[i] = Result{ID: c.ID, Status: OK, Details: []string{}, Findings: []Finding{}}
		done[c.ID], byID[c.ID] = make(chan struct{}), &results[i]
	}
	await := func(id string) (obstacle string) {
		if done[id] == nil { // a check that this run leaves out
			return ""
		}
		<-done[id]
		return byID[id].obstacle
	}
	var running sync.WaitGroup
	for _, c := range checks {
		running.Go(func() {
			r := byID[c.ID]
			defer close(done[c.ID])
			for _, id := range c.After {
				await(id)
			}
			for _, id := range c.Needs {
				if obstacle := await(id); obstacle != "" {
					r.Status, r.Summary, r.obstacle = Skipped, "needs "+obstacle, obstacle
					return
				}
			}
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			c.Run(ctx, r)
			r.summarize()
		})
	}
	running.Wait()
	return results
}

func timedOut(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout()
}
