package csi

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestOneClaimGetsOneVolume(t *testing.T) {
	creates, lookUps := simtest.Match(sim.Cinder, "POST", "/volumes"), simtest.Match(sim.Cinder, "GET", "/volumes/detail")
	runSim(t, "a lost reply, then a failed look-up", setup{}, func(r *rig) {
		r.cloud.SetHook(simtest.Always(creates, sim.Fault{LoseReply: true}))
		r.want(errOf(r.create("pvc")), codes.Unavailable)
		r.cloud.SetHook(simtest.Nth(1, lookUps, sim.Fault{Status: http.StatusInternalServerError}))
		r.want(errOf(r.create("pvc")), codes.Unavailable, "could not learn whether")
		same(r.t, "the volume", r.provision("pvc"), r.cloud.Volumes()[0].ID)
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "eight calls at once", setup{}, func(r *rig) {
		ends := concurrently(8, func(int) error { return errOf(r.create("pvc")) })
		same(r.t, "answers", ends, map[codes.Code]int{codes.OK: 1, codes.Aborted: 7})
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "a gateway gives up, and Cinder acts later", setup{}, func(r *rig) {
		r.cloud.SetHook(simtest.Nth(1, creates, sim.Fault{Status: http.StatusGatewayTimeout}))
		r.want(errOf(r.create("pvc")), codes.Unavailable)
		time.AfterFunc(20*time.Second, func() { r.cloud.AddVolume(sim.Volume{ID: unknownID, Name: "pvc"}) })
		r.wantNoWrites(func() { same(r.t, "the volume", r.provision("pvc"), unknownID) })
	})
	runSim(t, "two processes at once", setup{}, func(r *rig) {
		first := r.Controller
		r.start()
		r.cloud.SetHook(simtest.Always(creates, sim.Fault{Delay: time.Second}))
		concurrently(2, func(i int) error {
			return errOf(call(r.t, []*Controller{first, r.Controller}[i].CreateVolume, claim("pvc")))
		})
		same(r.t, "creates", len(r.cloud.Requests().Where(creates)), 2)
		same(r.t, "the volume", r.provision("pvc"), r.cloud.Volumes()[0].ID)
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "duplicates from before are left to a person", setup{}, func(r *rig) {
		one, two := r.cloud.AddVolume(sim.Volume{Name: "pvc"}), r.cloud.AddVolume(sim.Volume{Name: "pvc"})
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.FailedPrecondition, one.ID, two.ID) })
	})
	runSim(t, "the cloud ignores filters", setup{}, func(r *rig) {
		r.cloud.Configure(func(o *sim.Options) { o.IgnoreFilters, o.PageSize = true, 2 })
		first := r.provision("pvc-1")
		for i := range 5 {
			r.provision(fmt.Sprint("pvc-1", i))
		}
		same(r.t, "the volume", r.provision("pvc-1"), first)
		r.wantLeft(6, 0, 0)
	})
}

func TestNoClaimIsBoundToABrokenVolume(t *testing.T) {
	for _, work := range []time.Duration{10 * time.Second, callLimit + time.Minute} {
		runSim(t, fmt.Sprint("error after ", work), setup{cinder: sim.CinderOptions{Work: work}}, func(r *rig) {
			r.setOutcome(sim.WorkCreate, sim.Fails)
			for range 3 {
				if work > callLimit {
					r.want(errOf(r.create("pvc")), codes.DeadlineExceeded, "still creating")
					r.cloud.Configure(func(o *sim.Options) { o.Cinder.Work = time.Second })
				}
				r.want(errOf(r.create("pvc")), codes.ResourceExhausted, "weighted backend", "request req-")
				r.wantLeft(0, 0, 0)
				r.cloud.Configure(func(o *sim.Options) { o.Cinder.Work = work })
			}
		})
	}
	runSim(t, "a broken volume of somebody else stays", setup{}, func(r *rig) {
		r.cloud.AddVolume(sim.Volume{Name: "pvc", Status: "error"})
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.Internal, "left as it is") })
	})
	small := withQuotas(map[string]int{"gigabytes": 5, "per_volume_gigabytes": 4})
	runSim(t, "quota", small, func(r *rig) {
		id := r.provision("first", sized(3*gib, 0))
		r.want(errOf(r.create("second", sized(3*gib, 0))),
			codes.ResourceExhausted, "quota is 5G and 3G has been consumed", "larger quota")
		r.want(errOf(r.create("second", sized(5*gib, 0))), codes.OutOfRange, "limit 4G", "within that limit")
		r.want(errOf(r.snapshot("nightly", id, nil)), codes.ResourceExhausted, "quota is 5G")
		r.wantLeft(1, 0, 0)
	})
}

func TestACopyIsMarkedForGrowing(t *testing.T) {
	runSim(t, "clone, snapshot and backup", setup{}, func(r *rig) {
		id := r.provision("pvc", sized(2*gib, 0))
		for name, source := range map[string]option{
			"clone":    cloneOf(id),
			"snapshot": restoreOf(must(r.snapshot("s", id, nil))(r.t)),
			"backup":   restoreOf(must(r.snapshot("b", id, asBackup))(r.t)),
		} {
			for range 2 {
				v := must(r.create(name, source, sized(3*gib, 0)))(r.t)
				same(r.t, name, v, &spec.Volume{
					VolumeId: v.GetVolumeId(), CapacityBytes: 3 * gib, ContentSource: claim("", source).GetVolumeContentSource(),
					VolumeContext: params{"cinder.csi.openstack.org/resizeRequired": "true"}, AccessibleTopology: inZones("az1"),
				})
			}
			r.want(errOf(r.create("smaller", source, sized(gib, gib))), codes.OutOfRange, "no smaller than its source")
		}
		r.wantLeft(4, 1, 1)
	})
}

func TestSharingAndEncryptionAreProvidedOrRefused(t *testing.T) {
	multiattach := class(params{"type": "multiattach"})
	for _, hidden := range []bool{false, true} {
		cloud := setup{cinder: sim.CinderOptions{HideExtraSpecs: hidden}}
		runSim(t, fmt.Sprint("extra specs hidden: ", hidden), cloud, func(r *rig) {
			r.want(errOf(r.create("pvc", multiattach, usedAs(filesystem(manyWriters)))),
				codes.InvalidArgument, "corrupted", "volumeMode Block")
			r.want(errOf(r.create("pvc", class(params{"type": "fast"}), usedAs(block(manyWriters)))),
				codes.InvalidArgument, `"fast"`, "multiattach type")
			r.want(errOf(r.create("pvc", usedAs(filesystem(manyReaders)))), codes.InvalidArgument, `"standard"`)
			r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))),
				codes.InvalidArgument, `"standard" does not encrypt`)
			r.wantLeft(0, 0, 0)

			r.provision("secret", class(params{"type": "luks", "encrypted": "true"}))
			id := r.provision("pvc", multiattach, usedAs(block(manyWriters)))
			r.want(r.publishAs(id, r.a, block(manyWriters)), codes.OK)
			r.want(r.publishAs(id, r.b, block(manyWriters)), codes.OK)
			r.want(r.unpublish(id, r.a), codes.OK)
			listed := [][]string{r.cloud.ServerVolumes(r.a), r.cloud.ServerVolumes(r.b)}
			same(r.t, "volumes of a and b", listed, [][]string{nil, {id}})
		})
	}
	runSim(t, "a refusal that a crash interrupted", setup{}, func(r *rig) {
		r.setOutcome(sim.WorkCreate, sim.Stalls)
		r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.DeadlineExceeded)
		r.resetOutcome()
		r.start()
		r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.InvalidArgument, "does not encrypt")
		r.wantLeft(0, 0, 0)
	})
	runSim(t, "a volume that was handed out stays", setup{}, func(r *rig) {
		r.provision("pvc")
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.AlreadyExists) })
	})
	runSim(t, "ReadWriteOnce on a multiattach type", setup{}, func(r *rig) {
		id := r.provision("pvc", multiattach)
		r.want(r.publish(id, r.a), codes.OK)
		r.want(r.publish(id, r.b), codes.FailedPrecondition, r.a)
	})
}

func TestComputeZonesNeedNotBeStorageZones(t *testing.T) {
	for name, c := range map[string]struct {
		storage []string
		pinned  bool
	}{"one zone serves all": {[]string{"nova"}, false}, "the zones correspond": {nil, true}} {
		runSim(t, name, setup{cinder: sim.CinderOptions{Zones: c.storage, CrossZoneAttach: !c.pinned}}, func(r *rig) {
			for _, zone := range []string{"az1", "az2", "az3"} {
				v := must(r.create("pvc-"+zone, within(zone)))(r.t)
				same(r.t, "topology", v.GetAccessibleTopology(), map[bool][]*spec.Topology{true: inZones(zone)}[c.pinned])
				r.want(r.publish(v.GetVolumeId(), r.cloud.AddServer(sim.ServerSpec{Name: zone, Zone: zone}).ID), codes.OK)
			}
		})
	}
}
