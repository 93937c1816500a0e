package csi

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// The failures that operators have met. Those of the node alone are tested in nodeservice and metadata.

// together runs count actions at once, and counts the codes that they end with.
func together(count int, action func(i int) error) map[codes.Code]int {
	errs := make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() { errs[i] = action(i) })
	}
	running.Wait()
	ends := map[codes.Code]int{}
	for _, err := range errs {
		ends[status.Code(err)]++
	}
	return ends
}

func TestF12OneClaimOneVolume(t *testing.T) {
	creates, lookUps := simtest.Match(sim.Cinder, "POST", "/volumes"), simtest.Match(sim.Cinder, "GET", "/volumes/detail")
	play(t, "a lost reply, then a failed look-up", setting{}, func(r *rig) {
		r.cloud.SetHook(simtest.Always(creates, sim.Fault{LoseReply: true}))
		r.want(errOf(r.create("pvc")), codes.Unavailable)
		r.cloud.SetHook(simtest.Nth(1, lookUps, sim.Fault{Status: http.StatusInternalServerError}))
		r.want(errOf(r.create("pvc")), codes.Unavailable, "could not learn whether")
		same(r.t, "the volume", r.provision("pvc"), r.cloud.Volumes()[0].ID)
		r.wantLeft(1, 0, 0)
	})
	play(t, "eight calls at once", setting{}, func(r *rig) {
		ends := together(8, func(int) error { return errOf(r.create("pvc")) })
		same(r.t, "answers", ends, map[codes.Code]int{codes.OK: 1, codes.Aborted: 7})
		r.wantLeft(1, 0, 0)
	})
	play(t, "a gateway gives up, and Cinder acts later", setting{}, func(r *rig) {
		r.cloud.SetHook(simtest.Nth(1, creates, sim.Fault{Status: http.StatusGatewayTimeout}))
		r.want(errOf(r.create("pvc")), codes.Unavailable)
		time.AfterFunc(20*time.Second, func() { r.cloud.AddVolume(sim.Volume{ID: unknownID, Name: "pvc"}) })
		r.wantNoWrites(func() { same(r.t, "the volume", r.provision("pvc"), unknownID) })
	})
	play(t, "two processes at once", setting{}, func(r *rig) {
		first := r.Controller
		r.start()
		r.cloud.SetHook(simtest.Always(creates, sim.Fault{Delay: time.Second}))
		together(2, func(i int) error {
			return errOf(call(r.t, []*Controller{first, r.Controller}[i].CreateVolume, claim("pvc")))
		})
		same(r.t, "creates", len(r.cloud.Requests().Where(creates)), 2)
		same(r.t, "the volume", r.provision("pvc"), r.cloud.Volumes()[0].ID)
		r.wantLeft(1, 0, 0)
	})
	play(t, "twins from before are left to a person", setting{}, func(r *rig) {
		one, two := r.cloud.AddVolume(sim.Volume{Name: "pvc"}), r.cloud.AddVolume(sim.Volume{Name: "pvc"})
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.FailedPrecondition, one.ID, two.ID) })
	})
	play(t, "the cloud ignores filters", setting{}, func(r *rig) {
		r.cloud.Configure(func(o *sim.Options) { o.IgnoreFilters, o.PageSize = true, 2 })
		first := r.provision("pvc-1")
		for i := range 5 {
			r.provision(fmt.Sprint("pvc-1", i))
		}
		same(r.t, "the volume", r.provision("pvc-1"), first)
		r.wantLeft(6, 0, 0)
	})
}

func TestF18AlreadyGone(t *testing.T) {
	play(t, "volume, snapshot or attachment", setting{}, func(r *rig) {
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
	play(t, "a server that left its attachment in Cinder", setting{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Status: "in-use", Attachments: []sim.VolumeAttachment{{ServerID: unknownID}}}).ID
		r.want(r.unpublish(id, unknownID), codes.OK)
		r.want(r.publish(id, r.b), codes.OK)
	})
	for _, state := range []sim.Volume{{Status: "reserved"}, {Status: "detaching", Attachments: []sim.VolumeAttachment{{ServerID: unknownID}}}} {
		play(t, "a server that left the volume "+state.Status, setting{}, func(r *rig) {
			id := r.cloud.AddVolume(state).ID
			r.want(r.unpublish(id, unknownID), codes.OK)
			same(r.t, "attachments", r.stored(id).Attachments, nil)
		})
	}
	play(t, "a server that Nova only denies", setting{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Nova, "", "/servers/"), sim.Fault{
			Status: http.StatusNotFound, Body: `{"itemNotFound": {"code": 404, "message": "Instance ` + r.a + ` could not be found."}}`,
		}))
		r.want(r.unpublish(id, r.a), codes.Unavailable, "still bound")
		same(r.t, "writes to Cinder but the create", len(r.cloud.Requests().To(sim.Cinder).Writes()), 1)
	})
	play(t, "a gateway's 404", setting{}, func(r *rig) {
		id := r.attached("pvc")
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "", ""), sim.Fault{Status: http.StatusNotFound, Body: "<h1>Not Found</h1>"}))
		r.want(r.unpublish(id, r.a), codes.Unavailable)
		r.want(r.remove(id), codes.Unavailable)
		r.want(r.removeSnapshot(unknownID), codes.Unavailable)
	})
}

func TestF19CannotBeDeletedYet(t *testing.T) {
	play(t, "attached, and with a snapshot", setting{}, func(r *rig) {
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
	play(t, "the back end fails", setting{}, func(r *rig) {
		id := r.provision("pvc")
		r.doom(sim.WorkDelete, sim.Fails)
		r.want(r.remove(id), codes.Internal, "error_deleting", "cloud administrator")
		r.want(r.remove(id), codes.FailedPrecondition, "error_deleting", "cloud administrator")
	})
}

func TestF20DetachedButNotQuite(t *testing.T) {
	for _, c := range []struct {
		work                   sim.Work
		unpublishing, blocking codes.Code
		says                   string
	}{
		{sim.WorkForget, codes.FailedPrecondition, codes.FailedPrecondition, "Nova still lists"},
		{sim.WorkDetach, codes.DeadlineExceeded, codes.DeadlineExceeded, "still detaching"},
	} {
		play(t, c.says, setting{}, func(r *rig) {
			id := r.attached("pvc")
			r.doom(c.work, sim.Stalls)
			r.want(r.unpublish(id, r.a), c.unpublishing, c.says, "cloud administrator")
			r.wantNoWrites(func() {
				r.want(r.publish(id, r.b), c.blocking, c.says)
				r.want(r.remove(id), codes.FailedPrecondition, r.a)
				r.start()
				r.want(r.unpublish(id, r.a), c.unpublishing, c.says)
			})
			r.heal()
			r.want(r.unpublish(id, r.a), codes.OK)
			same(r.t, "Nova's record", r.cloud.ServerVolumes(r.a), nil)
			r.want(r.publish(id, r.b), codes.OK)
		})
	}
	play(t, "left reserved", setting{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Status: "reserved"}).ID
		r.wantNoWrites(func() {
			r.want(r.unpublish(id, r.a), codes.DeadlineExceeded, "still reserved", "cloud administrator")
			r.want(r.publish(id, r.b), codes.DeadlineExceeded, "still reserved")
			r.want(r.remove(id), codes.FailedPrecondition, "reserved", "cloud administrator")
		})
	})
	play(t, "only Cinder has the attachment", setting{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Status: "in-use", Attachments: []sim.VolumeAttachment{{ServerID: r.a}}}).ID
		r.want(r.publish(id, r.a), codes.FailedPrecondition, "but Nova does not", "cloud administrator")
		r.want(r.unpublish(id, r.a), codes.FailedPrecondition, "but Nova does not", "cloud administrator")
	})
	play(t, "the guest does not let go", setting{}, func(r *rig) {
		id := r.attached("pvc")
		r.doom(sim.WorkDetach, sim.Fails)
		r.want(r.unpublish(id, r.a), codes.Internal, "gave up detaching", "server event list "+r.a)
		r.want(r.publish(id, r.b), codes.FailedPrecondition, r.a)
	})
}

func TestF21NoClaimIsBoundToABrokenVolume(t *testing.T) {
	for _, work := range []time.Duration{10 * time.Second, callLimit + time.Minute} {
		play(t, fmt.Sprint("error after ", work), setting{cinder: sim.CinderOptions{Work: work}}, func(r *rig) {
			r.doom(sim.WorkCreate, sim.Fails)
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
	play(t, "a broken volume of somebody else stays", setting{}, func(r *rig) {
		r.cloud.AddVolume(sim.Volume{Name: "pvc", Status: "error"})
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.Internal, "left as it is") })
	})
	play(t, "quota", setting{cinder: sim.CinderOptions{Quotas: map[string]int{"gigabytes": 5, "per_volume_gigabytes": 4}}}, func(r *rig) {
		id := r.provision("first", sized(3*gib, 0))
		r.want(errOf(r.create("second", sized(3*gib, 0))), codes.ResourceExhausted, "quota is 5G and 3G has been consumed", "larger quota")
		r.want(errOf(r.create("second", sized(5*gib, 0))), codes.OutOfRange, "limit 4G", "within that limit")
		r.want(errOf(r.snapshot("nightly", id, nil)), codes.ResourceExhausted, "quota is 5G")
		r.wantLeft(1, 0, 0)
	})
}

func TestF22NodeIsToldToGrow(t *testing.T) {
	play(t, "grown", setting{}, func(r *rig) {
		id := r.attached("pvc")
		for range 2 {
			same(r.t, "answer", must(r.expand(id, gib+1))(r.t), &spec.ControllerExpandVolumeResponse{CapacityBytes: 2 * gib, NodeExpansionRequired: true})
			same(r.t, "what the guest can see", r.cloud.AttachedBytes(r.a)[id], 2*gib)
		}
	})
	play(t, "not grown", setting{}, func(r *rig) {
		id := r.attached("pvc")
		r.doom(sim.WorkExtend, sim.Fails)
		r.want(errOf(r.expand(id, 2*gib)), codes.Internal, "failed to extend", "cloud administrator")
		r.want(errOf(r.expand(id, 2*gib)), codes.FailedPrecondition, "error_extending")
	})
}

func TestF23CopyIsMarkedForGrowing(t *testing.T) {
	play(t, "clone, snapshot and backup", setting{}, func(r *rig) {
		id := r.provision("pvc", sized(2*gib, 0))
		for name, source := range map[string]wish{
			"clone": cloneOf(id), "snapshot": restoreOf(must(r.snapshot("s", id, nil))(r.t)), "backup": restoreOf(must(r.snapshot("b", id, asBackup))(r.t)),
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

func TestF28PromisesAreKeptOrRefused(t *testing.T) {
	multiattach := class(params{"type": "multiattach"})
	for _, hidden := range []bool{false, true} {
		play(t, fmt.Sprint("extra specs hidden: ", hidden), setting{cinder: sim.CinderOptions{HideExtraSpecs: hidden}}, func(r *rig) {
			r.want(errOf(r.create("pvc", multiattach, usedAs(filesystem(manyWriters)))), codes.InvalidArgument, "corrupted", "volumeMode Block")
			r.want(errOf(r.create("pvc", class(params{"type": "fast"}), usedAs(block(manyWriters)))), codes.InvalidArgument, `"fast"`, "multiattach type")
			r.want(errOf(r.create("pvc", usedAs(filesystem(manyReaders)))), codes.InvalidArgument, `"standard"`)
			r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.InvalidArgument, `"standard" does not encrypt`)
			r.wantLeft(0, 0, 0)

			r.provision("secret", class(params{"type": "luks", "encrypted": "true"}))
			id := r.provision("pvc", multiattach, usedAs(block(manyWriters)))
			r.want(r.publishAs(id, r.a, block(manyWriters)), codes.OK)
			r.want(r.publishAs(id, r.b, block(manyWriters)), codes.OK)
			r.want(r.unpublish(id, r.a), codes.OK)
			same(r.t, "volumes of a and b", [][]string{r.cloud.ServerVolumes(r.a), r.cloud.ServerVolumes(r.b)}, [][]string{nil, {id}})
		})
	}
	play(t, "a refusal that a crash interrupted", setting{}, func(r *rig) {
		r.doom(sim.WorkCreate, sim.Stalls)
		r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.DeadlineExceeded)
		r.heal()
		r.start()
		r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.InvalidArgument, "does not encrypt")
		r.wantLeft(0, 0, 0)
	})
	play(t, "a volume that was handed out stays", setting{}, func(r *rig) {
		r.provision("pvc")
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc", class(params{"encrypted": "true"}))), codes.AlreadyExists) })
	})
	play(t, "ReadWriteOnce on a multiattach type", setting{}, func(r *rig) {
		id := r.provision("pvc", multiattach)
		r.want(r.publish(id, r.a), codes.OK)
		r.want(r.publish(id, r.b), codes.FailedPrecondition, r.a)
	})
}

func TestF30CredentialIsRotatedWhileServing(t *testing.T) {
	play(t, "right, wrong and revoked", setting{}, func(r *rig) {
		use := func(cred sim.ApplicationCredential) {
			if err := os.WriteFile(r.configFile, []byte(r.cloud.CloudConfFor(sim.BaseURL, cred)), 0o600); err != nil {
				r.t.Fatal(err)
			}
			time.Sleep(time.Minute)
		}
		old := r.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: "old"})
		next := r.cloud.AddApplicationCredential(sim.ApplicationCredential{Name: "next"})
		use(old)
		use(sim.ApplicationCredential{ID: next.ID, Secret: "mistyped"})
		id := r.attached("pvc")

		// Keystone answers 404 for a deleted credential, which must not pass for a volume that is gone.
		r.cloud.DeleteApplicationCredential(old.ID)
		r.cloud.ResetRequests()
		for range 20 {
			r.want(r.unpublish(id, r.a), codes.Unavailable)
			r.want(r.remove(id), codes.Unavailable)
		}
		if logins := r.cloud.Requests().Logins(); len(logins) > 3 {
			r.t.Errorf("logins do not back off:\n%s", logins)
		}
		use(next)
		r.want(r.unpublish(id, r.a), codes.OK)
		r.want(r.remove(id), codes.OK)
		r.wantLeft(0, 0, 0)
	})
}

func TestF32ComputeZonesAreNotStorageZones(t *testing.T) {
	for name, c := range map[string]struct {
		storage []string
		pinned  bool
	}{"one zone serves all": {[]string{"nova"}, false}, "the zones correspond": {nil, true}} {
		play(t, name, setting{cinder: sim.CinderOptions{Zones: c.storage, CrossZoneAttach: !c.pinned}}, func(r *rig) {
			for _, zone := range []string{"az1", "az2", "az3"} {
				v := must(r.create("pvc-"+zone, within(zone)))(r.t)
				same(r.t, "topology", v.GetAccessibleTopology(), map[bool][]*spec.Topology{true: inZones(zone)}[c.pinned])
				r.want(r.publish(v.GetVolumeId(), r.cloud.AddServer(sim.ServerSpec{Name: zone, Zone: zone}).ID), codes.OK)
			}
		})
	}
}

func TestF34MoreVolumesThanTheServerTakes(t *testing.T) {
	for name, s := range map[string]setting{
		"Nova's limit":         {cinder: sim.CinderOptions{ServerDisks: 4}},
		"the configured limit": {blockStorage: "node-volume-attach-limit=3"},
	} {
		play(t, name, s, func(r *rig) {
			var ids []string
			for i := range 6 {
				ids = append(ids, r.provision(fmt.Sprint("pvc-", i)))
			}
			ends := together(5, func(i int) error { return r.publish(ids[i], r.a) })
			same(r.t, "answers", ends, map[codes.Code]int{codes.OK: 3, codes.ResourceExhausted: 2})
			r.want(r.publish(ids[5], r.a), codes.ResourceExhausted, "node-volume-attach-limit", "run the pod on another node")
			held := r.cloud.ServerVolumes(r.a)[0]
			r.want(r.publish(held, r.a), codes.OK)
			r.want(r.unpublish(held, r.a), codes.OK)
			r.want(r.publish(ids[5], r.a), codes.OK)
		})
	}
	play(t, "the hypervisor's limit", setting{}, func(r *rig) {
		r.doom(sim.WorkAttach, sim.Fails)
		id := r.provision("pvc")
		r.want(r.publish(id, r.a), codes.Internal, "server event list "+r.a)
		for range 25 {
			r.cloud.AttachVolume(r.a, r.cloud.AddVolume(sim.Volume{}).ID)
		}
		r.want(r.publish(id, r.a), codes.ResourceExhausted, "25 volumes")
	})
}

func TestF35ServerIsInAnotherZoneThanItsVolume(t *testing.T) {
	play(t, "the refusal has the remedy", setting{}, func(r *rig) {
		moved := r.cloud.AddServer(sim.ServerSpec{Name: "moved", Zone: "az2"}).ID
		r.want(r.publish(r.provision("pvc", within("az1")), moved), codes.FailedPrecondition, "Instance is in az2", "run the pod in the volume's zone")
	})
}

func TestF37EveryPageIsListed(t *testing.T) {
	play(t, "2500 volumes", setting{}, func(r *rig) {
		want := map[string][]string{}
		for i := range 2500 {
			id := r.cloud.AddVolume(sim.Volume{}).ID
			if want[id] = nil; i%100 == 0 {
				r.cloud.AttachVolume(r.a, id)
				want[id] = []string{r.a}
			}
		}
		for _, limit := range []int32{0, 500, 999, 1000, 1700, 2500} {
			same(r.t, fmt.Sprint("pages of ", limit), listAll(r.t, r.Controller, limit), want)
		}
	})
}

// listAll follows the tokens, and returns the nodes of each volume.
func listAll(t *testing.T, c *Controller, limit int32) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	for request := (&spec.ListVolumesRequest{MaxEntries: limit}); ; {
		page := must(call(t, c.ListVolumes, request))(t)
		if limit > 0 && len(page.GetEntries()) > int(limit) {
			t.Errorf("a page of %d has %d entries", limit, len(page.GetEntries()))
		}
		for _, entry := range page.GetEntries() {
			id := entry.GetVolume().GetVolumeId()
			if _, seen := found[id]; seen {
				t.Fatalf("volume %s is listed twice", id)
			}
			found[id] = slices.Sorted(slices.Values(entry.GetStatus().GetPublishedNodeIds()))
		}
		if request.StartingToken = page.GetNextToken(); request.GetStartingToken() == "" {
			return found
		}
	}
}
