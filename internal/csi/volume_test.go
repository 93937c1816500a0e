package csi

import (
	"math"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestControllerOffersAllThatThePeerDoes(t *testing.T) {
	offered := must(NewController(ControllerOptions{}).ControllerGetCapabilities(t.Context(), nil))(t).String()
	for _, name := range []string{
		"CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "LIST_VOLUMES_PUBLISHED_NODES",
		"GET_VOLUME", "CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS", "CLONE_VOLUME", "EXPAND_VOLUME", "GET_CAPACITY",
		"MODIFY_VOLUME", "GET_VOLUME_HEALTH",
	} {
		wantText(t, offered, ":"+name+"}")
	}
}

func TestPublish(t *testing.T) {
	slow := setup{cinder: sim.CinderOptions{Work: 90 * time.Second}}
	runSim(t, "is finished in both services, and can be repeated", slow, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Name: "made by hand"}).ID
		request := &spec.ControllerPublishVolumeRequest{
			VolumeId:         id,
			NodeId:           strings.ToUpper(r.a),
			VolumeCapability: filesystem(oneWriter),
		}
		answer := must(call(r.t, r.ControllerPublishVolume, request))(r.t)
		same(r.t, "status", r.stored(id).Status, "in-use")
		same(r.t, "context", answer.GetPublishContext(), params{"DevicePath": r.stored(id).Attachments[0].Device})
		r.wantNoWrites(func() {
			same(r.t, "the repeated answer", must(call(r.t, r.ControllerPublishVolume, request))(r.t), answer)
			r.want(r.publish(id, r.b), codes.FailedPrecondition, r.a)
			r.want(r.unpublish(id, r.b), codes.OK)
		})

		read := must(call(r.t, r.ControllerGetVolume, &spec.ControllerGetVolumeRequest{VolumeId: id}))(r.t)
		same(r.t, "ControllerGetVolume", read, &spec.ControllerGetVolumeResponse{
			Volume: &spec.Volume{VolumeId: id, CapacityBytes: gib},
			Status: &spec.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: []string{r.a}},
		})
	})
	runSim(t, "of what is missing or broken", setup{}, func(r *rig) {
		r.want(r.publish(unknownID, r.a), codes.NotFound, unknownID)
		r.want(r.publish(r.provision("pvc"), unknownID), codes.NotFound, unknownID)
		r.want(r.publish(r.cloud.AddVolume(sim.Volume{Status: "error"}).ID, r.a), codes.FailedPrecondition, "status is error")
	})
	runSim(t, "an old shared filesystem keeps attaching", setup{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Type: "multiattach"}).ID
		r.want(r.publishAs(id, r.a, filesystem(manyWriters)), codes.OK)
		r.want(r.publishAs(id, r.b, filesystem(manyWriters)), codes.OK)
		r.want(r.unpublish(id, ""), codes.OK)
		same(r.t, "status", r.stored(id).Status, "available")
		same(r.t, "Nova's records", append(r.cloud.ServerVolumes(r.a), r.cloud.ServerVolumes(r.b)...), nil)
	})
	runSim(t, "one operation on a volume at a time", setup{cinder: sim.CinderOptions{Work: time.Minute}}, func(r *rig) {
		id, other := r.provision("pvc"), r.provision("other")
		attached := make(chan error)
		go func() { attached <- r.publish(id, r.a) }()
		time.Sleep(time.Second)
		r.wantNoWrites(func() {
			for _, err := range []error{
				r.publish(id, r.b),
				r.unpublish(id, r.a),
				r.remove(strings.ToUpper(id)),
				errOf(r.expand(id, 2*gib)),
				r.modify(id, nil),
			} {
				r.want(err, codes.Aborted, "another operation")
			}
		})
		r.want(r.remove(other), codes.OK)
		r.want(<-attached, codes.OK)
	})
}

func TestValidateVolumeCapabilities(t *testing.T) {
	runSim(t, "by type and mode", setup{}, func(r *rig) {
		single, shared := r.provision("single"), r.provision("shared", class(params{"type": "multiattach"}))
		for _, c := range []struct {
			id         string
			capability *spec.VolumeCapability
			refusal    string
		}{
			{single, filesystem(oneWriter), ""}, {single, block(manyWriters), "several nodes"},
			{shared, block(manyWriters), ""},
			{shared, filesystem(manyReaders), ""},
			{shared, filesystem(manyWriters), "corrupted"},
		} {
			request := &spec.ValidateVolumeCapabilitiesRequest{
				VolumeId:           c.id,
				VolumeCapabilities: []*spec.VolumeCapability{c.capability},
			}
			answer := must(call(r.t, r.ValidateVolumeCapabilities, request))(r.t)
			same(r.t, c.capability.String()+" is confirmed", answer.GetConfirmed() != nil, c.refusal == "")
			wantText(r.t, answer.GetMessage(), c.refusal)
		}
	})
}

func TestExpand(t *testing.T) {
	slowAndSmall := setup{cinder: sim.CinderOptions{Work: time.Minute, Quotas: map[string]int{"gigabytes": 5}}}
	runSim(t, "detached", slowAndSmall, func(r *rig) {
		id := r.provision("pvc")
		same(r.t, "bytes", must(r.expand(id, 3*gib))(r.t).GetCapacityBytes(), 3*gib)
		same(r.t, "GiB", r.stored(id).Size, 3)
		r.want(errOf(r.expand(id, 6*gib)), codes.ResourceExhausted, "quota")
		r.wantNoWrites(func() {
			same(r.t, "bytes after asking for fewer", must(r.expand(id, gib))(r.t).GetCapacityBytes(), 3*gib)
			r.want(errOf(r.expand(unknownID, gib)), codes.NotFound)
			emptyRange := &spec.CapacityRange{RequiredBytes: 5 * gib, LimitBytes: 4 * gib}
			request := &spec.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: emptyRange}
			r.want(errOf(call(r.t, r.ControllerExpandVolume, request)), codes.OutOfRange)
		})
	})
	runSim(t, "the cloud forbids it while attached", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "POST", "/action"), forbidden))
		r.want(errOf(r.expand(id, 2*gib)), codes.FailedPrecondition, "Policy", "stop the pods")
	})
}

func TestModify(t *testing.T) {
	runSim(t, "retypes once", setup{cinder: sim.CinderOptions{Work: time.Minute}}, func(r *rig) {
		id := r.attached("pvc")
		for _, c := range [][3]string{{"fast", "", "never"}, {"standard", "on-demand", "on-demand"}} {
			parameters := params{"type": c[0], "migration-policy": c[1], "csi.storage.k8s.io/pv/name": "pvc"}
			r.cloud.ResetRequests()
			r.want(r.modify(id, parameters), codes.OK)
			same(r.t, "type and status", []string{r.stored(id).Type, r.stored(id).Status}, []string{c[0], "in-use"})
			wantText(r.t, r.cloud.Requests().Writes()[0].Body, `"migration_policy":"`+c[2]+`"`)
			r.wantNoWrites(func() { r.want(r.modify(id, parameters), codes.OK) })
		}
	})
	runSim(t, "refusals", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.wantNoWrites(func() {
			r.want(r.modify(id, nil), codes.OK)
			r.want(r.modify(id, params{"iops": "9"}), codes.InvalidArgument, `"iops"`)
			r.want(r.modify(id, params{"type": "ssd"}), codes.InvalidArgument, `"fast"`)
			r.want(r.modify(id, params{"type": "fast", "migration-policy": "always"}),
				codes.InvalidArgument, "never or on-demand")
			r.want(r.modify(unknownID, params{"type": "fast"}), codes.NotFound)
		})
		r.want(r.modify(id, params{"type": "multiattach"}), codes.InvalidArgument, "only allowed on available volumes")
		r.setOutcome(sim.WorkRetype, sim.Fails)
		r.want(r.modify(id, params{"type": "fast"}), codes.FailedPrecondition, "migration-policy to on-demand")
	})
	runSim(t, "a retyped volume is not taken for one that lacks what it was created for", setup{}, func(r *rig) {
		id := r.provision("pvc", class(params{"type": "luks", "encrypted": "true"}))
		r.want(r.modify(id, params{"type": "fast", "encrypted": "false"}), codes.OK)
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.AlreadyExists) })
	})
}

func TestCapacity(t *testing.T) {
	for name, c := range map[string]struct {
		quotas             map[string]int
		request            *spec.GetCapacityRequest
		available, largest int64
	}{
		"no quota": {available: math.MaxInt64, largest: math.MaxInt64},
		"gigabytes": {
			quotas:    map[string]int{"gigabytes": 10, "per_volume_gigabytes": 4},
			available: 7 * gib,
			largest:   4 * gib,
		},
		"no volume is left": {quotas: map[string]int{"volumes": 1}},
		"a type's gigabytes": {
			quotas:    map[string]int{"gigabytes": 10, "gigabytes_fast": 5},
			request:   &spec.GetCapacityRequest{Parameters: params{"type": "fast"}},
			available: 2 * gib,
			largest:   2 * gib,
		},
		"a type's volumes": {
			quotas:  map[string]int{"volumes_fast": 1},
			request: &spec.GetCapacityRequest{Parameters: params{"type": "fast"}},
		},
		"an unknown type": {request: &spec.GetCapacityRequest{Parameters: params{"type": "ssd"}}},
		"a zone with storage": {
			quotas: map[string]int{"gigabytes": 10},
			request: &spec.GetCapacityRequest{
				AccessibleTopology: inZones("az1")[0],
				VolumeCapabilities: []*spec.VolumeCapability{filesystem(spec.VolumeCapability_AccessMode_UNKNOWN)},
			},
			available: 7 * gib,
			largest:   7 * gib,
		},
		"a zone without storage": {request: &spec.GetCapacityRequest{AccessibleTopology: inZones("az3")[0]}},
		"a shared filesystem": {
			request: &spec.GetCapacityRequest{VolumeCapabilities: []*spec.VolumeCapability{filesystem(manyWriters)}},
		},
	} {
		runSim(t, name, setup{cinder: sim.CinderOptions{Quotas: c.quotas, Zones: []string{"az1", "az2"}}}, func(r *rig) {
			r.provision("pvc", sized(3*gib, 0), class(params{"type": "fast"}))
			answer := must(call(r.t, r.GetCapacity, c.request))(r.t)
			same(r.t, "available", answer.GetAvailableCapacity(), c.available)
			same(r.t, "largest", answer.GetMaximumVolumeSize().GetValue(), c.largest)
		})
	}
}

func TestHealth(t *testing.T) {
	runSim(t, "follows the status", setup{}, func(r *rig) {
		r.attached("sound")
		want := params{}
		healthByStatus := params{
			"error":           "INACCESSIBLE VolumeError",
			"error_extending": "DEGRADED ExpandFailed",
			"available":       "",
			"backing-up":      "",
		}
		for status, health := range healthByStatus {
			id := r.cloud.AddVolume(sim.Volume{Status: status}).ID
			answer := must(call(r.t, r.ControllerGetVolumeHealth, &spec.ControllerGetVolumeHealthRequest{VolumeId: id}))(r.t)
			same(r.t, status, summary(answer.GetVolumeHealth()), health)
			if health != "" {
				want[id] = health
			}
		}
		listed := params{}
		for request := (&spec.ControllerListVolumeHealthRequest{MaxEntries: 1}); ; {
			page := must(call(r.t, r.ControllerListVolumeHealth, request))(r.t)
			for _, health := range page.GetEntries() {
				listed[health.GetVolumeId()] = summary(health)
			}
			request.StartingToken = page.GetNextToken()
			if request.GetStartingToken() == "" {
				break
			}
		}
		same(r.t, "the list", listed, want)
		ofUnknown := &spec.ControllerGetVolumeHealthRequest{VolumeId: unknownID}
		r.want(errOf(call(r.t, r.ControllerGetVolumeHealth, ofUnknown)), codes.NotFound)
	})
}

func summary(health *spec.VolumeHealth) (text string) {
	for _, entry := range health.GetHealthStatuses() {
		text += entry.GetStatus().String() + " " + entry.GetReason()
	}
	return text
}

func TestTheNodeIsToldToGrowOnlyAfterCinderHas(t *testing.T) {
	runSim(t, "grown", setup{}, func(r *rig) {
		id := r.attached("pvc")
		for range 2 {
			want := &spec.ControllerExpandVolumeResponse{CapacityBytes: 2 * gib, NodeExpansionRequired: true}
			same(r.t, "answer", must(r.expand(id, gib+1))(r.t), want)
			same(r.t, "what the guest can see", r.cloud.AttachedBytes(r.a)[id], 2*gib)
		}
	})
	runSim(t, "not grown", setup{}, func(r *rig) {
		id := r.attached("pvc")
		r.setOutcome(sim.WorkExtend, sim.Fails)
		r.want(errOf(r.expand(id, 2*gib)), codes.Internal, "failed to extend", "cloud administrator")
		r.want(errOf(r.expand(id, 2*gib)), codes.FailedPrecondition, "error_extending")
	})
}
