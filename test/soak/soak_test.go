// Package soak churns Nodes, Services, volumes and whole clusters while the cloud, the API server and cleat's own
// processes fail, and checks that nothing is lost and everything converges.
// `make test` runs it briefly, and `make soak` at length under the race detector.
package soak

import (
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/grpclog"

	"cleat/internal/cli"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/test/bench/rig"
)

const (
	shortRun     = 10 * time.Second
	longestRound = 3 * time.Minute
	ownName      = "cleat"
)

var (
	duration = flag.Duration("soak", shortRun, "how long to go on")
	seed     = flag.Uint64("seed", 1, "decides the changes and the faults, but not how they interleave")
)

// TestMain makes the test binary the real program, so that the race detector covers that too.
func TestMain(m *testing.M) {
	if os.Args[0] == ownName {
		os.Exit(cli.Main(os.Args, os.Stdout, os.Stderr))
	}
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)) // it warns of every redial
	m.Run()
}

// world is the cloud, the cluster and cleat between them. One goroutine changes it.
type world struct {
	*testing.T
	random   *rand.Rand
	cloud    *sim.Cloud
	url      string
	injector *faultInjector
	kube     *apiServer
	sidecars *rig.Sidecars
	// journal has every change, write, fault and output, for whoever looks into a failure.
	journal *log.Logger

	configPath  string
	credentials []sim.ApplicationCredential
	replicas    [2]*pod
	driver      *pod

	foreign    foreign
	machines   []*machine
	booted     int
	changes    int
	volumes    volumeLoad
	addresses  addressBook
	operators  []*operator
	lagChanged time.Time
}

func newWorld(t *testing.T) *world {
	journal := rig.Must(os.Create(filepath.Join(t.ArtifactDir(), "journal.log")))
	t.Cleanup(func() { rig.Check(journal.Close()) })
	w := &world{
		T: t, random: rand.New(rand.NewPCG(*seed, 0)), journal: log.New(journal, "", log.Ltime|log.Lmicroseconds),
		kube: startAPIServer(t), sidecars: rig.NewSidecars(t), addresses: newAddressBook(),
	}
	w.cloud = sim.New(sim.Options{
		RandomSeed:              *seed,
		NoRequestLog:            true,
		TokenLife:               time.Minute,
		PageSize:                10,
		Shuffle:                 true,
		SwiftIgnoresIfNoneMatch: true,
		Latency:                 sim.Latency{Read: 5 * time.Millisecond, Write: 20 * time.Millisecond},
	})
	w.url = simtest.Serve(t, w.cloud)
	w.foreign = addForeign(t, w.cloud)

	w.operators = []*operator{w.newOperator("folder", false)}
	if *duration > shortRun { // each command spends a second on the passphrase
		w.operators = append(w.operators, w.newOperator("swift", true))
	}

	for _, o := range w.operators {
		for _, resource := range o.foreign {
			w.foreign.ids = append(w.foreign.ids, resource.ID)
		}
	}

	w.injector = newFaultInjector(t, w.journal, w.foreign.ids, *duration <= shortRun)
	w.cloud.SetHook(w.injector.fault)
	return w
}

func TestNothingIsLostAndAllConvergesUnderChurnAndFaults(t *testing.T) {
	w := newWorld(t)
	empty := w.cloud.Resources("")
	for range steadyMachines {
		w.addMachine()
	}

	w.addService()
	w.deploy()
	w.converge()

	// Processes are killed only in the first third. Those that are left must then last, without growing.
	before := w.footprints()
	lastingRounds := 0
	finishClusters := w.loadProvisioner()
	for start := time.Now(); time.Since(start) < *duration; {
		crashes := time.Since(start) < *duration/3
		w.churn(min(*duration, longestRound), w.disruptions(crashes))
		faultsEnded := time.Now()
		w.converge()
		converged := time.Since(faultsEnded)

		now := w.footprints()
		w.saveHeap(fmt.Sprintf("heap-%04.0fs", time.Since(start).Seconds()))
		t.Logf("after %s: %d changes, %d volumes, converged in %s; %v", time.Since(start).Round(time.Second),
			w.changes, w.volumes.cycles.Load(), converged.Round(time.Second), now)
		if crashes {
			continue
		}
		lastingRounds++
		if lastingRounds == 1 {
			before = now
		}
	}

	finishClusters()
	t.Log("faults:", w.injector)
	t.Log("operators:", w.operators)
	if lastingRounds > 1 {
		w.injector.wantEveryFault()
	} else {
		t.Log("the run is too short to judge memory")
	}
	w.wantNoGrowth(before, lastingRounds > 0)
	w.wantNothingLeft(empty)
}
