package csi

import (
	"fmt"
	"net/http"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/internal/volume"
)

func inCloud(name string) option {
	return func(r *spec.CreateVolumeRequest) { r.Secrets = params{"cloud": name} }
}

// addClouds makes r's controller serve two more clouds, "empty" and "west", and returns the latter.
func (r *rig) addClouds() *rig {
	empty := newRig(r.t, withQuotas(map[string]int{"volumes": 0}), 1)
	west := newRig(r.t, r.setup, 2)
	r.Controller = NewController(ControllerOptions{
		Clouds: map[string]*volume.Service{
			"":      r.options.Clouds[""],
			"empty": empty.options.Clouds[""],
			"west":  west.options.Clouds[""],
		},
	})
	return west
}

func TestSeveralClouds(t *testing.T) {
	runSim(t, "the secret chooses", setup{}, func(r *rig) {
		west, secrets, t := r.addClouds(), params{"cloud": "west"}, r.t
		r.cloud.ResetRequests()
		id, capability := r.provision("pvc", inCloud("west")), filesystem(oneWriter)
		must(call(t, r.ValidateVolumeCapabilities, &spec.ValidateVolumeCapabilitiesRequest{
			VolumeId: id, VolumeCapabilities: []*spec.VolumeCapability{capability}, Secrets: secrets,
		}))(t)
		must(call(t, r.ControllerPublishVolume, &spec.ControllerPublishVolumeRequest{
			VolumeId: id, NodeId: west.a, VolumeCapability: capability, Secrets: secrets,
		}))(t)
		must(call(t, r.ControllerExpandVolume, &spec.ControllerExpandVolumeRequest{
			VolumeId: id, CapacityRange: &spec.CapacityRange{RequiredBytes: 2 * gib}, Secrets: secrets,
		}))(t)
		must(call(t, r.ControllerModifyVolume, &spec.ControllerModifyVolumeRequest{
			VolumeId: id, MutableParameters: params{"type": "fast"}, Secrets: secrets,
		}))(t)
		must(call(t, r.ControllerGetVolumeHealth, &spec.ControllerGetVolumeHealthRequest{VolumeId: id, Secrets: secrets}))(t)
		must(call(t, r.ControllerUnpublishVolume, &spec.ControllerUnpublishVolumeRequest{
			VolumeId: id, NodeId: west.a, Secrets: secrets,
		}))(t)
		snapshotRequest := &spec.CreateSnapshotRequest{Name: "s", SourceVolumeId: id, Secrets: secrets}
		snapshot := must(call(t, r.CreateSnapshot, snapshotRequest))(t).GetSnapshot().GetSnapshotId()
		same(t, "snapshots", r.listSnapshots(&spec.ListSnapshotsRequest{Secrets: secrets}), []string{snapshot})
		must(call(t, r.DeleteSnapshot, &spec.DeleteSnapshotRequest{SnapshotId: snapshot, Secrets: secrets}))(t)
		must(call(t, r.DeleteVolume, &spec.DeleteVolumeRequest{VolumeId: id, Secrets: secrets}))(t)
		west.wantLeft(0, 0, 0)
		r.want(errOf(r.create("pvc", inCloud("north"))), codes.InvalidArgument, `"west"`, "--cloud-name")
		same(t, "requests to the unnamed cloud", r.cloud.Requests().String(), "")
	})
	runSim(t, "lists, look-ups and capacity cover all", withQuotas(map[string]int{"gigabytes": 10}), func(r *rig) {
		west, want := r.addClouds(), map[string][]string{}
		for i := range 3 {
			want[r.provision(fmt.Sprint(i))] = nil
		}
		far := west.attached("far")
		want[far], want[west.provision("second")] = []string{west.a}, nil
		for limit := range int32(7) {
			same(r.t, fmt.Sprint("pages of ", limit), listAll(r.t, r.Controller, limit), want)
		}
		for _, token := range []string{"junk", unknownID, far + ":north"} {
			request := &spec.ListVolumesRequest{StartingToken: token}
			r.want(errOf(call(r.t, r.ListVolumes, request)), codes.Aborted, "from the start")
		}
		r.want(errOf(call(r.t, r.ListVolumes, &spec.ListVolumesRequest{MaxEntries: -1})), codes.InvalidArgument)
		same(r.t, "capacity", must(call(r.t, r.GetCapacity, nil))(r.t).GetAvailableCapacity(), 8*gib)

		get := func(id string) error {
			return errOf(call(r.t, r.ControllerGetVolume, &spec.ControllerGetVolumeRequest{VolumeId: id}))
		}
		r.want(get(unknownID), codes.NotFound)
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "", ""), sim.Fault{Status: http.StatusInternalServerError}))
		r.want(get(far), codes.OK)
		r.want(get(unknownID), codes.Unavailable)
		r.want(errOf(call(r.t, r.ListVolumes, nil)), codes.Unavailable)
	})
}

func TestOldClouds(t *testing.T) {
	cinder := func(minor int) setup {
		return setup{cinder: sim.CinderOptions{Microversion: minor, HideExtraSpecs: true}}
	}
	for name, s := range map[string]setup{
		"Cinder 3.1":                 cinder(1),
		"Cinder 3.41":                cinder(41),
		"ignore-volume-microversion": {blockStorage: "ignore-volume-microversion=true"},
	} {
		runSim(t, name+" does all but expand online", s, func(r *rig) {
			id := r.attached("pvc")
			same(r.t, "the volume", r.provision("pvc"), id)
			r.wantNoWrites(func() {
				r.want(errOf(r.expand(id, 2*gib)), codes.FailedPrecondition, "microversion", "stop the pods")
			})
			r.want(r.unpublish(id, r.a), codes.OK)
			r.want(errOf(r.expand(id, 2*gib)), codes.OK)
			r.provision("restored", restoreOf(must(r.snapshot("s", id, nil))(r.t)))
			r.want(errOf(r.snapshot("b", id, asBackup)), codes.OK)
			r.wantLeft(2, 1, 1)
		})
	}
	runSim(t, "no blank volume stands in for a restored backup", cinder(46), func(r *rig) {
		backup := must(r.snapshot("b", r.provision("pvc"), asBackup))(r.t)
		r.wantNoWrites(func() {
			r.want(errOf(r.create("restored", restoreOf(backup))), codes.FailedPrecondition, "3.47", "offers 3.46")
		})
	})
	runSim(t, "a backup's zone", cinder(50), func(r *rig) {
		id, inZone := r.provision("pvc"), params{"type": "backup", "availability": "az2"}
		r.want(errOf(r.snapshot("b", id, inZone)), codes.FailedPrecondition, "3.51", "offers 3.50")
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "a failure without Cinder's messages", cinder(1), func(r *rig) {
		r.setOutcome(sim.WorkCreate, sim.Fails)
		r.want(errOf(r.create("pvc")), codes.Internal, "gives no reason")
		r.wantLeft(0, 0, 0)
	})
	runSim(t, "Nova 2.19", setup{}, func(r *rig) {
		asksForVersions := func(q sim.Request) bool {
			return q.Service == sim.Nova && q.IsRead() && !isBelowVersion(q.Path)
		}
		r.cloud.SetHook(simtest.Always(asksForVersions, sim.Fault{
			Status: http.StatusOK,
			Body:   `{"versions": [{"id": "v2.1", "status": "CURRENT", "version": "2.19", "min_version": "2.1"}]}`,
		}))
		r.start()
		r.want(r.unpublish(r.attached("pvc"), r.a), codes.OK)
		for _, request := range r.cloud.Requests().To(sim.Nova).Writes() {
			same(r.t, "the microversion of "+request.String(), request.Header.Get("OpenStack-API-Version"), "")
		}
		shared := r.provision("shared", class(params{"type": "multiattach"}))
		r.want(r.publish(shared, r.a), codes.FailedPrecondition, "2.60", "offers 2.19")
	})
}

func isBelowVersion(path string) bool { return len(path) > len("/v2.1/") }
