package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cleat/internal/localkube/kubetest"
)

const heapPath = "/debug/pprof/heap"

// footprint is what a process holds at rest.
type footprint struct {
	name                string
	started             time.Time
	goroutines, heapMiB float64
}

func (f footprint) String() string {
	return fmt.Sprintf("%s %.0f goroutines %.1f MiB", f.name, f.goroutines, f.heapMiB)
}

// collectedHeap is what is left after two collections, of which the second empties the pools of buffers.
func (p *pod) collectedHeap() (bytes float64, err error) {
	_, first := p.get(heapPath + "?gc=1")
	page, second := p.get(heapPath + "?gc=1&debug=1")
	_, figure, _ := strings.Cut(string(page), "# HeapAlloc = ")
	_, err = fmt.Sscan(figure, &bytes)
	return bytes, errors.Join(first, second, err)
}

// estimatedHeap is for a process that cannot be asked to collect. The next goal is twice what the last collection left.
func (p *pod) estimatedHeap() (bytes float64, err error) {
	goal, err := p.metric("go_memstats_next_gc_bytes")
	return goal / 2, err
}

func (w *world) footprints() []footprint {
	return []footprint{
		w.footprint("leader", w.leader, (*pod).collectedHeap),
		w.footprint("driver", func() *pod { return w.driver }, (*pod).estimatedHeap),
	}
}

func (w *world) footprint(name string, find func() *pod, heap func(*pod) (float64, error)) (f footprint) {
	kubetest.Eventually(w, "the metrics of the "+name, func(context.Context) error {
		w.supervise()
		p := find()
		bytes, heapErr := heap(p)
		goroutines, err := p.metric("go_goroutines")
		f = footprint{name: name, started: p.started, goroutines: goroutines, heapMiB: bytes / (1 << 20)}
		return errors.Join(err, heapErr)
	})
	return f
}

// saveHeap keeps a profile of the leader. Two of them show what has grown.
func (w *world) saveHeap(name string) {
	kubetest.Eventually(w, "the leader's heap", func(context.Context) error {
		w.supervise()
		profile, err := w.leader().get(heapPath + "?gc=1")
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(w.ArtifactDir(), name+".pprof"), profile, 0o600)
	})
}

// wantNoGrowth checks that the processes have not grown since an earlier rest. If that rest followed a round of work,
// warm is set. Then the heap counts too, and the processes must not have been restarted.
func (w *world) wantNoGrowth(before []footprint, warm bool) {
	const idleConnections = 2 * 16 // two goroutines each
	kubetest.Eventually(w, "the processes to shrink to what they were", func(context.Context) error {
		for i, now := range w.footprints() {
			switch then := before[i]; {
			case warm && !now.started.Equal(then.started):
				w.Fatalf("the %s has changed although nothing killed it", now.name)
			case now.goroutines > then.goroutines+idleConnections, warm && now.heapMiB > 1.25*then.heapMiB+1:
				return fmt.Errorf("%v, after %v", now, then)
			}
		}
		return nil
	})
}
