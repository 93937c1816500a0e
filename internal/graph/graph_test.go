package graph

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func taking(seconds int, task Task) Task {
	task.Run = func(context.Context) error { time.Sleep(time.Duration(seconds) * time.Second); return nil }
	return task
}

// starts runs a graph, and returns the second at which each task started.
func starts(ctx context.Context, limit int, tasks ...Task) (map[string]int, error) {
	begin, seconds := time.Now(), map[string]int{}
	err := Run(ctx, tasks, limit, func(e Event) {
		if !e.Done {
			seconds[e.Task] = int(time.Since(begin).Seconds())
		}
	})
	return seconds, err
}

func TestATaskWaitsOnlyForItsOwnInputs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := starts(t.Context(), 2,
			taking(60, Task{Name: "balancer", Waits: true}), taking(1, Task{Name: "port"}),
			taking(5, Task{Name: "rule 1", Parent: "group"}), taking(5, Task{Name: "rule 2", Parent: "group"}),
			taking(1, Task{Name: "server", Needs: []string{"port", "what exists already"}}), taking(1, Task{Name: "keypair"}),
			taking(1, Task{Name: "member", Needs: []string{"balancer", "port"}}))
		want := map[string]int{"balancer": 0, "port": 0, "rule 1": 0, "server": 1, "keypair": 2, "rule 2": 5, "member": 60}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Error(diff, err)
		}
	})
}

func TestAFailureStopsOnlyWhatNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("refused")
		got, err := starts(t.Context(), 8, Task{Name: "pool", Run: func(context.Context) error { return refused }},
			taking(1, Task{Name: "member", Needs: []string{"pool"}}), taking(9, Task{Name: "port"}), taking(1, Task{Name: "server", Needs: []string{"port"}}))
		const text = "pool: refused\nTasks that could not start for that reason: 1. All others are done."
		if diff := cmp.Diff(map[string]int{"pool": 0, "port": 0, "server": 9}, got); diff != "" || !errors.Is(err, refused) || err.Error() != text {
			t.Error(diff, err)
		}
	})
}

func TestAnInterruptedOrCircularGraphEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if got, err := starts(ctx, 8, taking(2, Task{Name: "a"}), taking(1, Task{Name: "b", Needs: []string{"a"}})); len(got) != 1 || !errors.Is(err, context.DeadlineExceeded) {
			t.Error(got, err)
		}
		if _, err := starts(t.Context(), 8, Task{Name: "a", Needs: []string{"b"}}, Task{Name: "b", Needs: []string{"a"}}); err == nil {
			t.Error("a circle succeeded")
		}
	})
}
