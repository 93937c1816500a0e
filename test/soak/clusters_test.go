package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
)

const (
	recordFile = "state.json"
	specFormat = `apiVersion: cleat/v1
kind: Cluster
name: %s
kubernetesVersion: %s
cleatImage: example.com/cleat:1
image: ubuntu-24.04
zones: [az1, az2, az3]
network: {external: public}
groups:
  - {name: control-plane, role: control-plane, count: %d, flavor: m1.medium}
  - {name: nodes, role: node, count: %d, flavor: m1.small, rootVolume: {sizeGB: %d}}
`
	controlPlaneServers = 3
)

// loadProvisioner has each operator take one cluster after another through its life. finish waits for the clusters
// that are under way. In the short run, there is only one for each operator.
func (w *world) loadProvisioner() (finish func()) {
	more, stop := context.WithCancel(w.Context())
	var working sync.WaitGroup
	w.Cleanup(working.Wait)
	for _, o := range w.operators {
		working.Go(func() { w.operate(more, o) })
	}

	return func() {
		stop()
		working.Wait()
	}
}

// operate has an operator start clusters until the context more ends, or one of them fails.
func (w *world) operate(more context.Context, o *operator) {
	for {
		err := o.clusterLife(w.Context())
		if w.Context().Err() != nil {
			return
		}
		if err != nil {
			w.Errorf("operator %s: %v", o.name, err)
			return
		}
		if !o.disruptive || more.Err() != nil {
			return
		}
	}
}

// clusterLife creates a cluster, scales it down and up, restores an older copy of its state, and deletes it.
func (o *operator) clusterLife(ctx context.Context) error {
	o.workers = 2
	o.rootVolumeGB = 10 * o.random.IntN(2)
	o.built = slices.Clone(o.foreign)

	var backups [][]byte
	backUp := func(context.Context) error {
		backups = append(backups, o.stateFiles()[recordFile])
		return nil
	}
	scaleTo := func(workers int) func(context.Context) error {
		return func(ctx context.Context) error { return o.scale(ctx, workers) }
	}
	restore := func(context.Context) error { return o.restore(recordFile, backups[o.random.IntN(len(backups))]) }

	steps := []func(context.Context) error{o.create, backUp, o.update, scaleTo(1), backUp, scaleTo(3)}
	if o.disruptive {
		steps = append(steps, restore)
	}
	if o.disruptive && o.random.IntN(3) > 0 { // otherwise the delete is the first to meet the old state
		steps = append(steps, o.update)
	}
	steps = append(steps, o.delete)

	for i, step := range steps {
		err := step(ctx)
		if err != nil {
			return fmt.Errorf("cluster %d, step %d: %w", o.clusters+1, i+1, err)
		}
	}
	o.clusters++
	return nil
}

func (o *operator) saveSpec(ctx context.Context, flags string) error {
	text := fmt.Sprintf(specFormat, provisionedName, spec.DefaultKubernetesVersion, controlPlaneServers,
		o.workers, o.rootVolumeGB)
	err := os.WriteFile(filepath.Join(o.home, "spec.yaml"), []byte(text), 0o600)
	if err != nil {
		return err
	}
	return o.runUntilSuccess(ctx, "replace -f spec.yaml "+flags)
}

// create uses the one command that saves a new spec and may be repeated.
func (o *operator) create(ctx context.Context) error { return o.saveSpec(ctx, "--force") }

func (o *operator) scale(ctx context.Context, workers int) error {
	if workers < o.workers { // any of them may go
		o.built = slices.DeleteFunc(o.built, isOfWorker)
	}
	o.workers = workers

	err := o.saveSpec(ctx, "")
	if err != nil {
		return err
	}
	return o.update(ctx)
}

func isOfWorker(r sim.Resource) bool {
	return r.Kind == "volume" || strings.HasPrefix(r.Name, provisionedName+"-nodes-")
}

// update checks the project after a run that succeeds. It must have all that it had, and exactly what the spec asks
// for. The API's address is that of a floating IP, so it is covered too.
func (o *operator) update(ctx context.Context) error {
	err := o.runUntilSuccess(ctx, "update cluster --yes --wait-for infrastructure")
	if err != nil {
		return err
	}

	now := o.resources()
	lost := without(o.built, now)
	o.built = now
	if len(lost) > 0 {
		return fmt.Errorf("the update has deleted %v", lost)
	}
	return o.checkCounts(without(now, o.foreign))
}

func (o *operator) checkCounts(resources []sim.Resource) error {
	const otherPorts = 2 // the router's and the load balancer's
	servers := controlPlaneServers + o.workers
	want := map[string]int{
		"network": 1, "subnet": 1, "router": 1, "floatingip": 1, "security_group": 2, "server_group": 2,
		"loadbalancer": 1, "listener": 1, "pool": 1, "healthmonitor": 1, "member": controlPlaneServers,
		"server": servers, "port": servers + otherPorts, "volume": min(o.rootVolumeGB, 1) * o.workers,
	}

	var failures []error
	for _, kind := range slices.Sorted(maps.Keys(want)) {
		got := slices.DeleteFunc(slices.Clone(resources), func(r sim.Resource) bool { return r.Kind != kind })
		if len(got) != want[kind] {
			failures = append(failures,
				fmt.Errorf("after an update the cluster has %d of the kind %s, not %d: %v", len(got), kind, want[kind], got))
		}
	}
	return errors.Join(failures...)
}

func (o *operator) delete(ctx context.Context) error {
	err := o.runUntilSuccess(ctx, "delete cluster --yes")
	if err != nil {
		return err
	}

	now := o.resources()
	lost, left, files := without(o.foreign, now), without(now, o.foreign), slices.Sorted(maps.Keys(o.stateFiles()))
	if len(lost)+len(left)+len(files) > 0 {
		return fmt.Errorf("the delete has taken %v, and has left %v and the files %v", lost, left, files)
	}
	return nil
}

// resources is what the project holds, but for the state's container and the volumes that Cinder is deleting already.
func (o *operator) resources() []sim.Resource {
	deleting := map[string]bool{}
	for _, volume := range o.cloud.Volumes() {
		deleting[volume.ID] = volume.Status == "deleting"
	}
	return slices.DeleteFunc(o.cloud.Resources(o.projectID), func(r sim.Resource) bool {
		return r.Kind == "container" || deleting[r.ID]
	})
}

// without returns the resources that are not among others.
func without(resources, others []sim.Resource) []sim.Resource {
	return slices.DeleteFunc(slices.Clone(resources), func(r sim.Resource) bool {
		return slices.ContainsFunc(others, func(other sim.Resource) bool { return other.ID == r.ID })
	})
}
