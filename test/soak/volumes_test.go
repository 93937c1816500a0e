package soak

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"cleat/internal/sim"
)

// volumeLoad is the state of the workers that take volumes through their life.
type volumeLoad struct {
	workers      sync.WaitGroup
	busy, cycles atomic.Int64
}

// loadVolumes starts the workers. After stop, each finishes the volume that it has begun.
func (w *world) loadVolumes() (stop func()) {
	round, stop := context.WithCancel(w.Context())
	w.Cleanup(w.volumes.workers.Wait)
	for i := range volumeWorkers {
		serverID := w.machines[i%steadyMachines].ID
		w.volumes.busy.Add(1)
		w.volumes.workers.Go(func() {
			defer w.volumes.busy.Add(-1)
			for round.Err() == nil {
				name := fmt.Sprint("pvc-", w.volumes.cycles.Add(1))
				err := w.volumeLife(w.Context(), name, serverID)
				if err != nil && w.Context().Err() == nil {
					w.Errorf("volume %s: %v", name, err)
				}
			}
		})
	}
	return stop
}

// volumeLife creates, attaches, detaches and deletes a volume. After each call that succeeds, it checks that Cinder
// has the status that the call promises.
func (w *world) volumeLife(ctx context.Context, name, serverID string) error {
	id, err := w.sidecars.Create(ctx, name)
	if err != nil {
		return err
	}
	w.journal.Println("volume", name, "is", id)

	steps := []struct {
		name     string
		call     func() error
		statuses []string
	}{
		{name: "create", call: func() error { return nil }, statuses: []string{"available"}},
		{name: "attach", call: func() error { return w.sidecars.Attach(ctx, id, serverID) }, statuses: []string{"in-use"}},
		{name: "detach", call: func() error { return w.sidecars.Detach(ctx, id, serverID) }, statuses: []string{"available"}},
		{name: "delete", call: func() error { return w.sidecars.Delete(ctx, id) }, statuses: []string{"deleting", "gone"}},
	}

	for _, step := range steps {
		err := step.call()
		if err != nil {
			return err
		}

		status := w.volumeStatus(id)
		w.journal.Println("volume", name, "after", step.name, "is", status)
		if !slices.Contains(step.statuses, status) {
			return fmt.Errorf("the %s has succeeded, but %s is %s", step.name, id, status)
		}
	}
	return nil
}

func (w *world) volumeStatus(id string) string {
	volumes := w.cloud.Volumes()
	i := slices.IndexFunc(volumes, func(v sim.Volume) bool { return v.ID == id })
	if i < 0 {
		return "gone"
	}
	return volumes[i].Status
}
