package cli

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"cleat/internal/cluster"
)

func TestValidateChecksUntilEnoughPassInARowOrTheWaitIsOver(t *testing.T) {
	const interval = 10 * time.Second
	for name, test := range map[string]struct {
		timeout time.Duration
		count   int
		// results has a + for each check that passes and a - for each that fails. The last one decides.
		results string
	}{
		"one pass is enough":                 {count: 1, results: "+"},
		"without --wait, a failure is final": {count: 1, results: "-"},
		"it waits for a pass":                {timeout: time.Minute, count: 1, results: "--+"},
		"it gives up after the wait":         {timeout: 2 * interval, count: 1, results: "---"},
		"a failure starts the count anew":    {timeout: time.Minute, count: 2, results: "+-++"},
		"passes may go on after the wait":    {count: 3, results: "+++"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cmd := &cobra.Command{}
				cmd.SetErr(io.Discard)
				v := &validateCommand{target: &target{cmd: cmd}, timeout: test.timeout, interval: interval, count: test.count}
				script := &scriptedChecks{results: test.results}
				start := time.Now()

				health, err := v.awaitVerdict(t.Context(), script.check)
				if err != nil || health != script.last || script.made != len(test.results) {
					t.Errorf("got %v, %v after %d checks, want the last of %q", health, err, script.made, test.results)
				}
				if want := time.Duration(len(test.results)-1) * interval; time.Since(start) != want {
					t.Errorf("it paused for %s, want %s", time.Since(start), want)
				}
			})
		})
	}
}

type scriptedChecks struct {
	results string
	made    int
	last    *cluster.Health
}

func (s *scriptedChecks) check(context.Context) *cluster.Health {
	s.last = &cluster.Health{}
	if s.results[s.made] == '-' {
		s.last.Problems.Addf("a Node is not Ready")
	}
	s.made++
	return s.last
}
