// Package soak churns Nodes, Services and volumes while the cloud, the API server and cleat's own processes fail,
// and checks that everything converges. `make test` runs it briefly, and `make soak` at length under the race detector.
package soak

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/grpclog"

	"cleat/internal/cli"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/test/bench/rig"
)

const (
	brief        = 10 * time.Second
	longestRound = 3 * time.Minute
	ownName      = "cleat"
)

var (
	duration = flag.Duration("soak", brief, "how long to go on")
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
	weather  *weather
	kube     *apiServer
	sidecars *rig.Sidecars

	configPath  string
	credentials []sim.ApplicationCredential
	replicas    [2]*pod
	driver      *pod

	foreign  foreign
	machines []*machine
	booted   int
	changes  int
	volumes  volumeLoad
}

func TestSoak(t *testing.T) {
	w := &world{T: t, random: rand.New(rand.NewPCG(*seed, 0)), kube: startAPIServer(t), sidecars: rig.NewSidecars(t)}
	w.cloud = sim.New(sim.Options{
		RandomSeed: *seed, NoRequestLog: true, TokenLife: time.Minute, PageSize: 10, Shuffle: true,
		Latency: sim.Latency{Read: 5 * time.Millisecond, Write: 20 * time.Millisecond},
	})
	w.url, w.foreign = simtest.Serve(t, w.cloud), addForeign(t, w.cloud)
	w.weather = newWeather(t, w.foreign.ids, *duration <= brief)
	w.cloud.SetHook(w.weather.fault)
	empty := w.cloud.Resources("")
	for range steadyMachines {
		w.addMachine()
	}
	w.addService()
	w.deploy()
	w.converge()

	// Processes are killed only in the first third. Those that are left must then last, without growing.
	before, lastingRounds := w.footprints(), 0
	for start := time.Now(); time.Since(start) < *duration; {
		crashes := time.Since(start) < *duration/3
		w.churn(min(*duration, longestRound), w.mishaps(crashes))
		calm := time.Now()
		w.converge()
		converged := time.Since(calm)
		now := w.footprints()
		w.saveHeap(fmt.Sprintf("heap-%04.0fs", time.Since(start).Seconds()))
		t.Logf("after %s: %d changes, %d volumes, converged in %s; %v", time.Since(start).Round(time.Second),
			w.changes, w.volumes.cycles.Load(), converged.Round(time.Second), now)
		if crashes {
			continue
		}
		if lastingRounds++; lastingRounds == 1 {
			before = now
		}
	}
	t.Log("faults:", w.weather)
	if lastingRounds > 1 {
		w.weather.wantEveryFault()
	} else {
		t.Log("the run is too short to judge memory")
	}
	w.wantFlat(before, lastingRounds > 0)
	w.wantNothingLeft(empty)
}
