package csi

import (
	"net/http"
	"testing"

	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestRemovingWhatIsAlreadyGoneSucceeds(t *testing.T) {
	runSim(t, "volume, snapshot or attachment", setup{}, func(r *rig) {
		id := r.provision("pvc")
		r.wantNoWrites(func() {
			for _, gone := range []string{unknownID, "no-uuid", "../servers"} {
				r.want(r.remove(gone), codes.OK)
				r.want(r.removeSnapshot(gone), codes.OK)
				r.want(r.unpublish(gone, r.a), codes.OK)
				r.want(r.unpublish(id, gone), codes.OK)
			}
			r.want(r.unpublish(id, r.a), codes.OK)
		})
	})
	runSim(t, "a server that left its attachment in Cinder", setup{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Status: "in-use", Attachments: []sim.VolumeAttachment{{ServerID: unknownID}}}).ID
		r.want(r.unpublish(id, unknownID), codes.OK)
		r.want(r.publish(id, r.b), codes.OK)
	})
	for _, state := range []sim.Volume{
		{Status: "reserved"},
		{Status: "detaching", Attachments: []sim.VolumeAttachment{{ServerID: unknownID}}},
	} {
		runSim(t, "a server that left the volume "+state.Status, setup{}, func(r *rig) {
			id := r.cloud.AddVolume(state).ID
			r.want(r.unpublish(id, unknownID), codes.OK)
			same(r.t, "attachments", r.stored(id).Attachments, nil)
		})
	}
	runSim(t, "a server that Nova only denies", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Nova, "", "/servers/"), sim.Fault{
			Status: http.StatusNotFound,
			Body:   `{"itemNotFound": {"code": 404, "message": "Instance ` + r.a + ` could not be found."}}`,
		}))
		r.want(r.unpublish(id, r.a), codes.Unavailable, "still bound")
		same(r.t, "writes to Cinder but the create", len(r.cloud.Requests().To(sim.Cinder).Writes()), 1)
	})
	runSim(t, "a gateway's 404", setup{}, func(r *rig) {
		id := r.attached("pvc")
		gateway404 := sim.Fault{Status: http.StatusNotFound, Body: "<h1>Not Found</h1>"}
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "", ""), gateway404))
		r.want(r.unpublish(id, r.a), codes.Unavailable)
		r.want(r.remove(id), codes.Unavailable)
		r.want(r.removeSnapshot(unknownID), codes.Unavailable)
	})
}

func TestABlockedDeleteNamesWhatIsInTheWay(t *testing.T) {
	runSim(t, "attached, and with a snapshot", setup{}, func(r *rig) {
		id := r.attached("pvc")
		snapshot := must(r.snapshot("nightly", id, params{"force-create": "true"}))(r.t)
		r.want(r.remove(id), codes.FailedPrecondition, r.a)
		r.want(r.unpublish(id, r.a), codes.OK)
		r.want(r.remove(id), codes.FailedPrecondition, snapshot, "nightly")
		r.wantLeft(1, 1, 0)
		r.want(r.removeSnapshot(snapshot), codes.OK)
		r.want(r.remove(id), codes.OK)
		r.wantLeft(0, 0, 0)
	})
	runSim(t, "the back end fails", setup{}, func(r *rig) {
		id := r.provision("pvc")
		r.setOutcome(sim.WorkDelete, sim.Fails)
		r.want(r.remove(id), codes.Internal, "error_deleting", "cloud administrator")
		r.want(r.remove(id), codes.FailedPrecondition, "error_deleting", "cloud administrator")
	})
}

func TestAnUnfinishedDetachBlocksTheNextCall(t *testing.T) {
	for _, c := range []struct {
		work                   sim.Work
		unpublishing, blocking codes.Code
		says                   string
	}{
		{sim.WorkForget, codes.FailedPrecondition, codes.FailedPrecondition, "Nova still lists"},
		{sim.WorkDetach, codes.DeadlineExceeded, codes.DeadlineExceeded, "still detaching"},
	} {
		runSim(t, c.says, setup{}, func(r *rig) {
			id := r.attached("pvc")
			r.setOutcome(c.work, sim.Stalls)
			r.want(r.unpublish(id, r.a), c.unpublishing, c.says, "cloud administrator")
			r.wantNoWrites(func() {
				r.want(r.publish(id, r.b), c.blocking, c.says)
				r.want(r.remove(id), codes.FailedPrecondition, r.a)
				r.start()
				r.want(r.unpublish(id, r.a), c.unpublishing, c.says)
			})
			r.resetOutcome()
			r.want(r.unpublish(id, r.a), codes.OK)
			same(r.t, "Nova's record", r.cloud.ServerVolumes(r.a), nil)
			r.want(r.publish(id, r.b), codes.OK)
		})
	}
	runSim(t, "left reserved", setup{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Status: "reserved"}).ID
		r.wantNoWrites(func() {
			r.want(r.unpublish(id, r.a), codes.DeadlineExceeded, "still reserved", "cloud administrator")
			r.want(r.publish(id, r.b), codes.DeadlineExceeded, "still reserved")
			r.want(r.remove(id), codes.FailedPrecondition, "reserved", "cloud administrator")
		})
	})
	runSim(t, "only Cinder has the attachment", setup{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Status: "in-use", Attachments: []sim.VolumeAttachment{{ServerID: r.a}}}).ID
		r.want(r.publish(id, r.a), codes.FailedPrecondition, "but Nova does not", "cloud administrator")
		r.want(r.unpublish(id, r.a), codes.FailedPrecondition, "but Nova does not", "cloud administrator")
	})
	runSim(t, "the guest does not let go", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.setOutcome(sim.WorkDetach, sim.Fails)
		r.want(r.unpublish(id, r.a), codes.Internal, "gave up detaching", "server event list "+r.a)
		r.want(r.publish(id, r.b), codes.FailedPrecondition, r.a)
	})
}
