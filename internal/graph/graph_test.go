package graph

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

var errRefused = errors.New("refused")

func taking(seconds int, task Task) Task {
	task.Run = func(context.Context) error {
		time.Sleep(time.Duration(seconds) * time.Second)
		return nil
	}
	return task
}

func failing(name string, err error) Task {
	return Task{Name: name, Run: func(context.Context) error { return err }}
}

// starts runs a graph, and returns the second at which each task started.
func starts(ctx context.Context, limit int, tasks ...Task) (map[string]int, error) {
	began := time.Now()
	seconds := map[string]int{}
	err := Run(ctx, tasks, limit, func(e Event) {
		if !e.Done {
			seconds[e.Task] = int(time.Since(began).Seconds())
		}
	})
	return seconds, err
}

func TestATaskWaitsOnlyForItsOwnInputs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := starts(t.Context(), 2,
			taking(60, Task{Name: "load balancer", Waits: true}),
			taking(1, Task{Name: "port"}),
			taking(5, Task{Name: "rule 1", Parent: "group"}),
			taking(5, Task{Name: "rule 2", Parent: "group"}),
			taking(1, Task{Name: "server", Needs: []string{"port", "what exists already"}}),
			taking(1, Task{Name: "keypair"}),
			taking(1, Task{Name: "member", Needs: []string{"load balancer", "port"}}))

		want := map[string]int{
			"load balancer": 0, "port": 0, "rule 1": 0, "server": 1, "keypair": 2, "rule 2": 5, "member": 60,
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Error(diff, err)
		}
	})
}

func TestAFailureStopsOnlyWhatNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := starts(t.Context(), 8,
			failing("pool", errRefused),
			taking(1, Task{Name: "member", Needs: []string{"pool"}}),
			taking(9, Task{Name: "port"}),
			taking(1, Task{Name: "server", Needs: []string{"port"}}))

		if diff := cmp.Diff(map[string]int{"pool": 0, "port": 0, "server": 9}, got); diff != "" {
			t.Error(diff)
		}
		const text = "pool: refused\nTasks that could not start for that reason: 1. All others are done."
		if !errors.Is(err, errRefused) || err.Error() != text {
			t.Error(err)
		}
	})
}

func TestAHaltSparesOnlyEssentialTasksAndAnAbortNone(t *testing.T) {
	for name, test := range map[string]struct {
		failure error
		want    map[string]int
	}{
		"halt":  {Halt(errRefused), map[string]int{"pool": 0, "close a port": 0}},
		"abort": {Abort(errRefused), map[string]int{"pool": 0}},
	} {
		synctest.Test(t, func(t *testing.T) {
			got, err := starts(t.Context(), 1,
				failing("pool", test.failure),
				taking(1, Task{Name: "open a port"}),
				taking(1, Task{Name: "close a port", Essential: true}),
				taking(1, Task{Name: "close the pool's port", Essential: true, Needs: []string{"pool"}}))

			if diff := cmp.Diff(test.want, got); diff != "" || !errors.Is(err, errRefused) {
				t.Error(name, diff, err)
			}
		})
	}
}

func TestAnInterruptedGraphStartsNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		got, err := starts(ctx, 8, taking(2, Task{Name: "a"}), taking(1, Task{Name: "b", Needs: []string{"a"}}))
		if len(got) != 1 || !errors.Is(err, context.DeadlineExceeded) {
			t.Error(got, err)
		}
	})
}

func TestTasksThatNeedEachOtherFail(t *testing.T) {
	_, err := starts(t.Context(), 8, Task{Name: "a", Needs: []string{"b"}}, Task{Name: "b", Needs: []string{"a"}})
	if err == nil {
		t.Error("a circle succeeded")
	}
}
