package csi

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

type lags = map[sim.Service]time.Duration

var (
	volumeCreates = simtest.Match(sim.Cinder, "POST", "/volumes")
	everything    = simtest.Match("", "", "")
	bothBehind    = setup{lag: lags{sim.Cinder: 2 * time.Second, sim.Nova: 3 * time.Second}}
)

// outcome is how a scenario ends when nothing goes wrong.
type outcome struct {
	code     codes.Code
	state    string
	requests sim.Requests
}

// prepared sets a scenario up, and lets the reads catch up with it.
func (r *rig) prepared(prepare scenario) (attempt func() error) {
	attempt = prepare(r)
	time.Sleep(time.Minute)
	r.cloud.ResetRequests()
	return attempt
}

func outcomeOf(t *testing.T, name string, s setup, prepare scenario) (o outcome) {
	runSim(t, name, s, func(r *rig) {
		o.code = status.Code(r.prepared(prepare)())
		o.state, o.requests = r.state(), r.cloud.Requests()
	})
	return o
}

// retry repeats a call as a sidecar does, until it ends with the code.
func (r *rig) retry(attempt func() error, err error, code codes.Code) {
	r.t.Helper()
	for pause := time.Second; status.Code(err) != code && pause < 10*time.Second; pause *= 2 {
		if got := status.Code(err); got == codes.OK || got == codes.NotFound || got == codes.InvalidArgument {
			break // a sidecar takes these at their word
		}
		time.Sleep(pause)
		err = attempt()
	}
	r.want(err, code)
}

func TestReadsThatAreBehindChangeNoOutcome(t *testing.T) {
	t.Parallel()
	for name, prepare := range scenarios() {
		want := outcomeOf(t, name, setup{}, prepare)
		for _, lag := range []lags{
			{sim.Cinder: 2 * time.Second},
			{sim.Nova: 2 * time.Second},
			{sim.Cinder: 20 * time.Second, sim.Nova: 5 * time.Second},
		} {
			runSim(t, fmt.Sprint(name, lag), setup{lag: lag}, func(r *rig) {
				r.want(r.prepared(prepare)(), want.code)
				same(r.t, "the cloud", r.state(), want.state)
				same(r.t, "writes", len(r.cloud.Requests().Writes()), len(want.requests.Writes()))
			})
		}
	}
}

func TestOneClaimGetsOneVolumeWhileCinderIsBehind(t *testing.T) {
	runSim(t, "through its whole life, without a pause", bothBehind, func(r *rig) {
		id := r.provision("pvc")
		same(r.t, "the repeated answer", r.provision("pvc"), id)
		same(r.t, "creates", len(r.cloud.Requests().Where(volumeCreates)), 1)
		for _, server := range []string{r.a, r.b} {
			r.want(r.publish(id, server), codes.OK)
			r.want(r.publish(id, server), codes.OK)
			r.want(r.unpublish(id, server), codes.OK)
			same(r.t, "attachments", r.stored(id).Attachments, nil)
		}
		r.want(r.remove(id), codes.OK)
		r.wantLeft(0, 0, 0)
	})
	runSim(t, "although the driver is killed after each of two creates", bothBehind, func(r *rig) {
		for range 2 {
			r.killAt(volumeCreates)
			r.want(errOf(r.create("pvc")), codes.Unavailable)
			r.start()
			time.Sleep(1500 * time.Millisecond)
		}
		r.cloud.SetHook(nil)
		id := r.provision("pvc")
		r.wantLeft(1, 0, 0)
		same(r.t, "status", r.stored(id).Status, "available")
	})
}

// killAt ends the present process once the cloud has acted on a request.
func (r *rig) killAt(match func(sim.Request) bool) {
	current := r.connection
	r.cloud.SetHook(func(request sim.Request) sim.Fault {
		if !match(request) {
			return sim.Fault{}
		}
		current.cut.Store(true)
		return sim.Fault{LoseReply: true}
	})
}

// loseReply loses the reply to the nth write. With crash, the present process ends there too.
func (r *rig) loseReply(n int, crash bool) {
	current := r.connection
	lose := simtest.Nth(n, sim.Request.IsWrite, sim.Fault{LoseReply: true})
	r.cloud.SetHook(func(request sim.Request) sim.Fault {
		fault := lose(request)
		if crash && fault.LoseReply {
			current.cut.Store(true)
		}
		return fault
	})
}

func TestLostRepliesAndRestartsUnderLagDoubleNothing(t *testing.T) {
	t.Parallel()
	for name, prepare := range scenarios() {
		want := outcomeOf(t, name, bothBehind, prepare)
		for n := range want.requests.Writes() {
			for _, crash := range []bool{false, true} {
				runSim(t, fmt.Sprintf("%s/write %d/crash %t", name, n+1, crash), bothBehind, func(r *rig) {
					attempt := r.prepared(prepare)
					r.loseReply(n+1, crash)
					err := attempt()
					if crash {
						r.start()
						err = attempt()
					}
					r.retry(attempt, err, want.code)
					time.Sleep(time.Minute)
					same(r.t, "the cloud", r.state(), want.state)
				})
			}
		}
	}
}

func TestUnpublishDoesNotOvertakeAnAttachThatNoReadShows(t *testing.T) {
	runSim(t, "after a restart", bothBehind, func(r *rig) {
		id := r.provision("pvc")
		r.killAt(simtest.Match(sim.Nova, "POST", "/os-volume_attachments"))
		r.want(r.publish(id, r.a), codes.Unavailable)
		r.cloud.SetHook(nil)
		r.start()

		attempt := func() error { return r.unpublish(id, r.a) }
		r.retry(attempt, attempt(), codes.OK)
		time.Sleep(time.Minute)
		same(r.t, "attachments", r.stored(id).Attachments, nil)
	})
}

func TestOneWriterDoesNotJoinAnAttachThatNoReadShows(t *testing.T) {
	runSim(t, "on a multiattach type", bothBehind, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Type: "multiattach"}).ID
		time.Sleep(time.Minute)
		r.cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Nova, "POST", "/os-volume_attachments"), sim.Fault{LoseReply: true}))
		r.want(r.publish(id, r.a), codes.Unavailable)

		r.want(r.publish(id, r.b), codes.FailedPrecondition, r.a)
		same(r.t, "attachments", len(r.stored(id).Attachments), 1)
	})
}

func TestDuplicatesResolveToOneVolume(t *testing.T) {
	duplicate := func(r *rig) string {
		time.Sleep(2 * time.Second)
		return r.cloud.AddVolume(sim.Volume{Name: "pvc", Description: driverDescription, Metadata: clusterMark()}).ID
	}
	runSim(t, "the oldest stays", setup{}, func(r *rig) {
		ids := []string{duplicate(r), duplicate(r), duplicate(r)}
		same(r.t, "the volume", r.provision("pvc"), ids[0])
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "one in use stays", setup{}, func(r *rig) {
		ids := []string{duplicate(r), duplicate(r)}
		r.cloud.AttachVolume(r.a, ids[1])
		same(r.t, "the volume", r.provision("pvc"), ids[1])
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "two in use are left to a person", setup{}, func(r *rig) {
		ids := []string{duplicate(r), duplicate(r)}
		r.cloud.AttachVolume(r.a, ids[0])
		r.cloud.AttachVolume(r.b, ids[1])
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.FailedPrecondition, ids...) })
	})
	runSim(t, "a request that fits neither deletes neither", setup{}, func(r *rig) {
		duplicate(r)
		duplicate(r)
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc", sized(2*gib, 0))), codes.AlreadyExists) })
	})
	runSim(t, "snapshots", setup{}, func(r *rig) {
		id := r.provision("pvc")
		body := fmt.Sprintf(`{"snapshot": {"name": "s", "description": %q, "volume_id": %q}}`, driverDescription, id)
		oldest := simtest.ByHand(r.t, r.cloud, sim.Cinder, "POST", "/v3/snapshots", body)
		time.Sleep(2 * time.Second)
		simtest.ByHand(r.t, r.cloud, sim.Cinder, "POST", "/v3/snapshots", body)
		same(r.t, "the snapshot", must(r.snapshot("s", id, nil))(r.t), oldest)
		r.wantLeft(1, 1, 0)
	})
}

func TestADuplicateFromAnUnansweredCreateIsNotLeftBehind(t *testing.T) {
	runSim(t, "although the list shows only the older one", bothBehind, func(r *rig) {
		time.Sleep(time.Minute)
		older := r.cloud.AddVolume(sim.Volume{Name: "pvc", Description: driverDescription, Metadata: clusterMark()}).ID
		time.Sleep(time.Minute)
		r.cloud.SetHook(func(request sim.Request) sim.Fault {
			return sim.Fault{EmptyList: strings.HasSuffix(request.Path, "/detail"), LoseReply: request.IsWrite()}
		})
		r.want(errOf(r.create("pvc")), codes.Unavailable)

		r.cloud.SetHook(nil)
		same(r.t, "the volume", r.provision("pvc"), older)
		r.wantLeft(1, 0, 0)
	})
}
