package csi

import (
	"fmt"
	"slices"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestWhatIsWrittenOnACopy(t *testing.T) {
	for _, kind := range []string{"snapshot", "backup"} {
		runSim(t, kind, setup{}, func(r *rig) {
			metadata := params{
				"csi.storage.k8s.io/volumesnapshot/name": "nightly", "csi.storage.k8s.io/volumesnapshot/namespace": "shop",
				"csi.storage.k8s.io/volumesnapshotcontent/name": "content",
			}
			parameters := params{"type": kind, "availability": "az3", "unknown": "ignored"}
			for key, value := range metadata {
				parameters[key] = value
			}
			metadata["cinder.csi.openstack.org/cluster"] = "prod"
			id := r.provision("pvc", sized(2*gib, 0))
			request := &spec.CreateSnapshotRequest{Name: "snapshot-1", SourceVolumeId: id, Parameters: parameters}
			made := must(call(r.t, r.CreateSnapshot, request))(r.t).GetSnapshot()

			copies := slices.Concat(r.cloud.Snapshots(), r.cloud.Backups())
			if kind == "backup" {
				metadata["type"] = "backup"
				creates := r.cloud.Requests().Where(simtest.Match(sim.Cinder, "POST", "/backups"))
				wantText(r.t, creates[0].Body, `"availability_zone":"az3"`)
			}
			same(r.t, "copies", len(copies), 1)
			stored := copies[0]
			same(r.t, "the record", []string{stored.Name, stored.Description, stored.Status},
				[]string{"snapshot-1", driverDescription, "available"})
			same(r.t, "metadata", stored.Metadata, metadata)
			same(r.t, "time", made.GetCreationTime().AsTime().Unix(), stored.Created.Unix())
			same(r.t, "the answer", made, &spec.Snapshot{
				SnapshotId:     stored.ID,
				SourceVolumeId: id,
				SizeBytes:      2 * gib,
				ReadyToUse:     true,
				CreationTime:   made.GetCreationTime(),
			})
			r.wantNoWrites(func() {
				same(r.t, "the repeated answer", must(call(r.t, r.CreateSnapshot, request))(r.t).GetSnapshot(), made)
				read := must(call(r.t, r.GetSnapshot, &spec.GetSnapshotRequest{SnapshotId: stored.ID}))(r.t)
				same(r.t, "GetSnapshot", read.GetSnapshot(), made)
				r.want(errOf(r.snapshot("snapshot-1", unknownID, parameters)), codes.AlreadyExists, id)
				r.want(errOf(r.snapshot("snapshot-2", unknownID, parameters)), codes.NotFound, unknownID)
			})
			r.want(r.removeSnapshot(stored.ID), codes.OK)
			r.wantLeft(1, 0, 0)
		})
	}
}

func TestSnapshotClassParameters(t *testing.T) {
	const waitKey = "backup-max-duration-seconds-per-gb"
	runSim(t, "wrong values", setup{}, func(r *rig) {
		id := r.provision("pvc")
		r.wantNoWrites(func() {
			r.want(errOf(r.snapshot("s", id, params{"type": "Backup"})), codes.InvalidArgument, "use snapshot or backup")
			r.want(errOf(r.snapshot("s", id, params{"type": "backup", waitKey: "20s"})), codes.InvalidArgument, waitKey)
		})
		r.want(errOf(r.snapshot("s", id, params{"force-create": "yes", waitKey: "20s"})), codes.OK)
	})
	for _, kind := range []string{"snapshot", "backup"} {
		runSim(t, "force-create of a "+kind, setup{}, func(r *rig) {
			id := r.attached("pvc")
			for _, off := range []string{"", "false", "yes"} {
				r.wantNoWrites(func() {
					parameters := params{"type": kind, "force-create": off}
					r.want(errOf(r.snapshot("s", id, parameters)), codes.FailedPrecondition, `force-create: "true"`)
				})
			}
			r.want(errOf(r.snapshot("s", id, params{"type": kind, "force-create": "1"})), codes.OK)
		})
	}
	waits := map[string]time.Duration{"": 70 * time.Second, "5": 40 * time.Second, "4000000000": 170 * time.Second}
	for seconds, want := range waits {
		runSim(t, "a slow backup at "+seconds, setup{}, func(r *rig) {
			id, parameters := r.provision("pvc", sized(2*gib, 0)), params{"type": "backup", waitKey: seconds}
			r.setOutcome(sim.WorkBackup, sim.Stalls)
			start := time.Now()
			r.want(errOf(r.snapshot("b", id, parameters)), codes.DeadlineExceeded, "still creating")
			same(r.t, "the wait", time.Since(start).Truncate(5*time.Second), want)
			r.resetOutcome()
			r.want(errOf(r.snapshot("b", id, parameters)), codes.OK)
			r.wantLeft(1, 0, 1)
		})
	}
}

func TestBackups(t *testing.T) {
	runSim(t, "outlives its volume", setup{}, func(r *rig) {
		id := r.provision("pvc", class(params{claimNameKey: "old"}))
		backup := must(r.snapshot("b", id, asBackup))(r.t)
		r.want(r.remove(id), codes.OK)
		restored := r.provision("restored", restoreOf(backup), class(params{claimNameKey: "new"}))
		same(r.t, "metadata", r.stored(restored).Metadata, params{
			"cinder.csi.openstack.org/cluster": "prod",
			claimNameKey:                       "new",
			"src_backup_id":                    backup,
			"cleat.v1.original":                restored,
		})
	})
	runSim(t, "a refused one leaves no snapshot", withQuotas(map[string]int{"backups": 0}), func(r *rig) {
		r.want(errOf(r.snapshot("b", r.provision("pvc"), asBackup)), codes.ResourceExhausted, "backups")
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "a failed one has Cinder's reason", setup{}, func(r *rig) {
		r.setOutcome(sim.WorkBackup, sim.Fails)
		r.want(errOf(r.snapshot("b", r.provision("pvc"), asBackup)), codes.Internal, "backup service is down")
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "a zone without a backup service", setup{}, func(r *rig) {
		id := r.provision("pvc", within("az2"))
		r.want(errOf(r.snapshot("b", id, asBackup)), codes.Unavailable, "Service not found", "no backup service", id)
		r.wantNoWrites(func() {
			r.want(errOf(r.snapshot("b", id, asBackup)), codes.Unavailable, "cloud administrator")
			r.want(r.publish(id, r.a), codes.FailedPrecondition, "status is None", "cloud administrator")
		})
		health := must(call(r.t, r.ControllerGetVolumeHealth, &spec.ControllerGetVolumeHealthRequest{VolumeId: id}))(r.t)
		same(r.t, "health", summary(health.GetVolumeHealth()), "DEGRADED StatusLost")
		r.cloud.SetVolumeStatus(id, "available")
		r.cloud.SetSnapshotStatus(r.cloud.Snapshots()[0].ID, "available")
		r.want(errOf(r.snapshot("b", id, asBackup)), codes.Internal, "Service not found")
		r.wantLeft(1, 0, 0)
	})
	runSim(t, "the snapshot behind somebody else's stays", setup{}, func(r *rig) {
		id := r.provision("pvc")
		snapshot := must(r.snapshot("nightly", id, nil))(r.t)
		backup := simtest.ByHand(r.t, r.cloud, sim.Cinder, "POST", "/v3/backups",
			fmt.Sprintf(`{"backup": {"name": "nightly", "volume_id": %q, "snapshot_id": %q}}`, id, snapshot))
		r.want(r.removeSnapshot(backup), codes.OK)
		r.wantLeft(1, 1, 0)
	})
	runSim(t, "one that cannot be read is not gone", setup{}, func(r *rig) {
		backup := must(r.snapshot("b", r.provision("pvc"), asBackup))(r.t)
		gateway403 := sim.Fault{Status: 403, Body: "<h1>Blocked by the gateway</h1>"}
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "", "/backups"), gateway403))
		r.want(r.removeSnapshot(backup), codes.PermissionDenied)
	})
	runSim(t, "a cloud that forbids them still has snapshots", setup{}, func(r *rig) {
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "", "/backups"), forbidden))
		id := r.provision("pvc")
		snapshot := must(r.snapshot("s", id, nil))(r.t)
		same(r.t, "the list", r.listSnapshots(&spec.ListSnapshotsRequest{}), []string{snapshot})
		r.want(errOf(r.snapshot("b", id, asBackup)), codes.PermissionDenied, "Policy")
		for range 2 {
			r.want(r.removeSnapshot(snapshot), codes.OK)
		}
		r.wantLeft(1, 0, 0)
	})
}

// listSnapshots follows the tokens.
func (r *rig) listSnapshots(request *spec.ListSnapshotsRequest) (ids []string) {
	r.t.Helper()
	for {
		page := must(call(r.t, r.ListSnapshots, request))(r.t)
		if most := int(request.GetMaxEntries()); most > 0 && len(page.GetEntries()) > most {
			r.t.Errorf("a page of %d has %d entries", most, len(page.GetEntries()))
		}
		for _, entry := range page.GetEntries() {
			ids = append(ids, entry.GetSnapshot().GetSnapshotId())
		}
		request.StartingToken = page.GetNextToken()
		if request.GetStartingToken() == "" {
			return ids
		}
	}
}

func TestListSnapshots(t *testing.T) {
	runSim(t, "filters and pages", setup{}, func(r *rig) {
		r.cloud.Configure(func(o *sim.Options) { o.PageSize, o.IgnoreFilters = 2, true })
		one, two := r.provision("one"), r.provision("two")
		var all []string
		for i, parameters := range []params{nil, nil, asBackup, nil} {
			all = append(all, must(r.snapshot(fmt.Sprint(i), one, parameters))(r.t))
		}
		ofOne := slices.Sorted(slices.Values(all))
		all = append(all, must(r.snapshot("of two", two, nil))(r.t))
		r.setOutcome(sim.WorkSnapshot, sim.Stalls)
		defer r.resetOutcome()
		r.want(errOf(r.snapshot("unfinished", two, nil)), codes.DeadlineExceeded)

		for _, limit := range []int32{0, 1, 2, 5} {
			same(r.t, "all", r.listSnapshots(&spec.ListSnapshotsRequest{MaxEntries: limit}), slices.Sorted(slices.Values(all)))
			request := &spec.ListSnapshotsRequest{MaxEntries: limit, SourceVolumeId: one}
			same(r.t, "of one volume", r.listSnapshots(request), ofOne)
		}
		same(r.t, "a backup by ID", r.listSnapshots(&spec.ListSnapshotsRequest{SnapshotId: all[2]}), all[2:3])
		ofAnotherSource := &spec.ListSnapshotsRequest{SnapshotId: all[0], SourceVolumeId: two}
		same(r.t, "by ID and another source", r.listSnapshots(ofAnotherSource), nil)
		same(r.t, "a missing one", r.listSnapshots(&spec.ListSnapshotsRequest{SnapshotId: unknownID}), nil)
		unfinished := must(call(r.t, r.ListSnapshots, &spec.ListSnapshotsRequest{SnapshotId: r.cloud.Snapshots()[4].ID}))(r.t)
		same(r.t, "an unfinished one is ready", unfinished.GetEntries()[0].GetSnapshot().GetReadyToUse(), false)
		r.want(errOf(call(r.t, r.ListSnapshots, &spec.ListSnapshotsRequest{StartingToken: "junk"})), codes.Aborted)
		r.want(errOf(call(r.t, r.ListSnapshots, &spec.ListSnapshotsRequest{MaxEntries: -1})), codes.InvalidArgument)
	})
}
