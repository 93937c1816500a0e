package csi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

var (
	false404  = sim.Fault{Deny: true}
	emptyList = sim.Fault{EmptyList: true}
)

func isList(request sim.Request) bool {
	for _, suffix := range []string{"/detail", "/os-volume_attachments", "/ports", "/types", "/os-availability-zone"} {
		if request.Method == http.MethodGet && strings.HasSuffix(request.Path, suffix) {
			return true
		}
	}
	return false
}

func isCinderGet(request sim.Request) bool {
	return request.Service == sim.Cinder && request.Method == http.MethodGet && !isList(request)
}

func TestOneDenialOrEmptyListChangesNoOutcome(t *testing.T) {
	t.Parallel()
	for name, prepare := range scenarios() {
		want := outcomeOf(t, name, setup{}, prepare)
		for n, request := range want.requests {
			fault := false404
			if isList(request) {
				fault = emptyList
			}
			if request.Method == http.MethodPost {
				continue
			}
			runSim(t, fmt.Sprintf("%s/request %d", name, n+1), setup{}, func(r *rig) {
				attempt := r.prepared(prepare)
				r.cloud.SetHook(simtest.Nth(n+1, everything, fault))
				r.retry(attempt, attempt(), want.code)
				same(r.t, "the cloud", r.state(), want.state)
			})
		}
	}
}

func TestDeleteDoesNotBelieveADenial(t *testing.T) {
	runSim(t, "of every read by ID", setup{}, func(r *rig) {
		id := r.provision("pvc")
		copies := []string{must(r.snapshot("s", id, nil))(r.t), must(r.snapshot("b", id, asBackup))(r.t)}
		r.start()
		r.cloud.SetHook(simtest.Always(isCinderGet, false404))
		for _, snapshot := range copies {
			r.want(r.removeSnapshot(snapshot), codes.OK)
		}
		r.want(r.remove(id), codes.OK)
		r.wantLeft(0, 0, 0)
	})
	runSim(t, "of every read, with empty lists", setup{}, func(r *rig) {
		id := r.provision("pvc")
		r.start()
		r.cloud.SetHook(func(request sim.Request) sim.Fault {
			return sim.Fault{Deny: isCinderGet(request), EmptyList: isList(request)}
		})
		r.want(r.remove(id), codes.OK)
		time.Sleep(time.Second)
		r.wantLeft(0, 0, 0)
	})
	runSim(t, "of a volume that it handed out, which the lists omit", setup{}, func(r *rig) {
		id := r.provision("pvc")
		r.provision("other")
		r.cloud.SetHook(func(request sim.Request) sim.Fault {
			return sim.Fault{Deny: isCinderGet(request), Omit: []string{id}}
		})
		r.want(r.remove(id), codes.OK)
		time.Sleep(time.Second)
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "of the delete itself", setup{}, func(r *rig) {
		id := r.provision("pvc")
		snapshot := must(r.snapshot("s", r.provision("other"), nil))(r.t)
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "DELETE", ""), false404))
		r.want(r.remove(id), codes.Unavailable, id, "still shows")
		r.want(r.removeSnapshot(snapshot), codes.Unavailable, snapshot, "still shows")
	})
	runSim(t, "while the back end fails at it", setup{cinder: sim.CinderOptions{Work: 5 * time.Second}}, func(r *rig) {
		id := r.provision("pvc")
		r.setOutcome(sim.WorkDelete, sim.Fails)
		r.cloud.SetHook(simtest.Nth(2, isCinderGet, false404))
		r.want(r.remove(id), codes.Internal, "error_deleting")
	})
}

func TestUnpublishDoesNotBelieveADenial(t *testing.T) {
	runSim(t, "of the volume, while all lists are empty", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(func(request sim.Request) sim.Fault {
			return sim.Fault{Deny: isCinderGet(request), EmptyList: isList(request)}
		})
		r.want(r.unpublish(id, r.a), codes.Unavailable, "Nova still lists")
	})
	runSim(t, "of the server, while Neutron's lists are empty", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(func(request sim.Request) sim.Fault {
			return sim.Fault{Deny: request.Service == sim.Nova, EmptyList: request.Service == sim.Neutron}
		})
		r.cloud.ResetRequests()
		r.want(r.unpublish(id, r.a), codes.Unavailable, "stays attached")
		same(r.t, "writes to Cinder", len(r.cloud.Requests().To(sim.Cinder).Writes()), 0)
	})
}

func TestOneDenialIsNotPassedOnAsNotFound(t *testing.T) {
	runSim(t, "by any call", setup{}, func(r *rig) {
		id := r.provision("pvc")
		snapshot := must(r.snapshot("s", id, nil))(r.t)
		denyOnce := func() { r.cloud.SetHook(simtest.Nth(1, isCinderGet, false404)) }

		denyOnce()
		must(call(r.t, r.ControllerGetVolume, &spec.ControllerGetVolumeRequest{VolumeId: id}))(r.t)
		denyOnce()
		must(call(r.t, r.ControllerGetVolumeHealth, &spec.ControllerGetVolumeHealthRequest{VolumeId: id}))(r.t)
		denyOnce()
		same(r.t, "the snapshot", r.listSnapshots(&spec.ListSnapshotsRequest{SnapshotId: snapshot}), []string{snapshot})

		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Nova, "", "/servers/"), false404))
		r.want(r.publish(id, r.a), codes.Unavailable)
	})
}

func TestEmptyListsAreNotPassedOn(t *testing.T) {
	runSim(t, "volumes and snapshots", setup{}, func(r *rig) {
		id := r.attached("pvc")
		snapshot := must(r.snapshot("s", id, params{"force-create": "true"}))(r.t)

		r.cloud.SetHook(simtest.Nth(1, isList, emptyList))
		same(r.t, "volumes", listAll(r.t, r.Controller, 0), map[string][]string{id: {r.a}})
		r.cloud.SetHook(simtest.Nth(1, isList, emptyList))
		same(r.t, "snapshots", r.listSnapshots(&spec.ListSnapshotsRequest{}), []string{snapshot})

		r.cloud.SetHook(simtest.Always(isList, emptyList))
		r.want(errOf(call(r.t, r.ListVolumes, &spec.ListVolumesRequest{})), codes.Unavailable, id)
	})
	runSim(t, "a repeated create makes no duplicate", setup{}, func(r *rig) {
		id := r.provision("pvc")
		time.Sleep(5 * time.Minute)
		r.cloud.SetHook(simtest.Always(isList, emptyList))
		r.wantNoWrites(func() { same(r.t, "the volume", r.provision("pvc"), id) })
	})
	runSim(t, "a repeated publish advises nobody to clear the attachment", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Nova, "GET", "/os-volume_attachments"), emptyList))
		r.want(r.publish(id, r.a), codes.OK)
	})
	storageOnlyZone := setup{cinder: sim.CinderOptions{Zones: []string{"nova"}}}
	runSim(t, "a volume is not pinned to a zone without nodes", storageOnlyZone, func(r *rig) {
		r.cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Nova, "GET", "/os-availability-zone"), emptyList))
		same(r.t, "topology", must(r.create("pvc"))(r.t).GetAccessibleTopology(), nil)
	})
}
