package csi

import (
	"context"
	"errors"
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

const driverDescription = "Created by OpenStack Cinder CSI driver"

func TestWhatIsWrittenOnAVolume(t *testing.T) {
	runSim(t, "with the sidecar's metadata", setup{}, func(r *rig) {
		metadata := params{
			"csi.storage.k8s.io/pvc/name":      "data",
			"csi.storage.k8s.io/pvc/namespace": "shop",
			"csi.storage.k8s.io/pv/name":       "pvc-1",
		}
		parameters := params{"unknown": "ignored", "Type": "fast"}
		for key, value := range metadata {
			parameters[key] = value
		}
		metadata["cinder.csi.openstack.org/cluster"] = "prod"
		v := must(r.create("pvc-1", class(parameters)))(r.t)
		stored := r.stored(v.GetVolumeId())
		same(r.t, "the record", []string{stored.Name, stored.Description, stored.Status, stored.Type},
			[]string{"pvc-1", driverDescription, "available", "standard"})
		same(r.t, "metadata", stored.Metadata, metadata)
		same(r.t, "context", v.GetVolumeContext(), nil)
	})
	runSim(t, "with needs", setup{}, func(r *rig) {
		r.cloud.AddVolumeType(sim.VolumeType{Name: "both", Encrypted: true, Multiattach: true})
		id := r.provision("pvc", class(params{"type": "both", "encrypted": "true"}), usedAs(block(manyWriters)))
		wantText(r.t, r.cloud.Requests().Writes()[0].Body, `"cleat.v1.needs":"encrypted,multiattach"`)
		same(r.t, "needs", r.stored(id).Metadata["cleat.v1.needs"], "met")
	})
	runSim(t, "a name stays text", setup{}, func(r *rig) {
		for _, name := range []string{"a&name=b", "a", "100% ü/#?", strings.Repeat("é", 255)} {
			id := r.provision(name)
			same(r.t, "name and ID", []string{r.stored(id).Name, r.provision(name)}, []string{name, id})
		}
		r.want(errOf(r.create(" a")), codes.InvalidArgument, "no blank")
		r.want(errOf(r.create(strings.Repeat("a", 256))), codes.InvalidArgument, "255")
		r.wantLeft(4, 0, 0)
	})
}

func TestSizes(t *testing.T) {
	runSim(t, "whole GiB within the range", setup{}, func(r *rig) {
		for i, c := range [][3]int64{{0, 0, gib}, {1, 0, gib}, {gib, gib, gib}, {gib + 1, 0, 2 * gib}, {0, 5 * gib, gib}} {
			v := must(r.create(fmt.Sprint(i), sized(c[0], c[1])))(r.t)
			storedBytes := int64(r.stored(v.GetVolumeId()).Size) * gib
			same(r.t, fmt.Sprint(c[:2]), []int64{v.GetCapacityBytes(), storedBytes}, []int64{c[2], c[2]})
		}
		r.wantNoWrites(func() {
			r.want(errOf(r.create("pvc", sized(1, gib-1))), codes.OutOfRange, "whole GiB")
			r.want(errOf(r.create("pvc", sized(1<<63-1, 0))), codes.OutOfRange)
			r.want(errOf(r.create("pvc", sized(-1, 0))), codes.InvalidArgument)
		})
	})
}

func TestStorageClassParameters(t *testing.T) {
	runSim(t, "type", setup{}, func(r *rig) {
		r.provision("first", class(params{"type": "fast"}))
		late := r.cloud.AddVolumeType(sim.VolumeType{Name: "late"})
		for _, reference := range []string{"late", late.ID} {
			same(r.t, "type", r.stored(r.provision(reference, class(params{"type": reference}))).Type, "late")
		}
		r.wantNoWrites(func() {
			r.want(errOf(r.create("pvc", class(params{"type": "ssd"}))), codes.InvalidArgument, `"ssd"`, `"fast"`)
		})
	})
	runSim(t, "type, on a cloud that hides its types", setup{}, func(r *rig) {
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, "GET", "/types"), forbidden))
		fast := r.cloud.AddVolumeType(sim.VolumeType{Name: "faster"})
		for _, reference := range []string{fast.Name, fast.ID} {
			id := r.provision(reference, class(params{"type": reference}))
			repeatedID := r.provision(reference, class(params{"type": reference}))
			same(r.t, "type and ID", []string{r.stored(id).Type, repeatedID}, []string{fast.Name, id})
		}
		r.want(errOf(r.create("pvc", class(params{"type": "ssd"}))), codes.InvalidArgument, "ssd", "parameter type")
		r.wantNoWrites(func() {
			r.want(r.modify(r.cloud.Volumes()[0].ID, params{"type": fast.ID}), codes.InvalidArgument, "the type's name")
		})
	})
	runSim(t, "a VolumeAttributesClass wins", setup{}, func(r *rig) {
		mutable := func(p params) option { return func(q *spec.CreateVolumeRequest) { q.MutableParameters = p } }
		id := r.provision("pvc", class(params{"type": "luks"}), mutable(params{"type": "fast"}))
		same(r.t, "type", r.stored(id).Type, "fast")
		r.want(errOf(r.create("other", mutable(params{"iops": "9"}))), codes.InvalidArgument, `"iops"`)
	})
	runSim(t, "what the node should expect", setup{}, func(r *rig) {
		classes := map[string]params{"encrypted": {"type": "luks"}, "unwiped": {"unwiped-backend": "true"}}
		for want, parameters := range classes {
			v := must(r.create(want, class(parameters)))(r.t)
			same(r.t, "context", v.GetVolumeContext(), params{"cinder.csi.openstack.org/initialContent": want})
			clone := must(r.create("clone-"+want, class(parameters), cloneOf(v.GetVolumeId())))(r.t)
			same(r.t, "a copy's context", clone.GetVolumeContext(), params{"cinder.csi.openstack.org/resizeRequired": "true"})
		}
		for _, key := range []string{"encrypted", "unwiped-backend"} {
			r.wantNoWrites(func() {
				r.want(errOf(r.create("pvc", class(params{key: "yes"}))), codes.InvalidArgument, key, `"yes"`)
			})
		}
	})
}

var forbidden = sim.Fault{
	Status: http.StatusForbidden,
	Body:   `{"forbidden": {"code": 403, "message": "Policy doesn't allow this to be performed."}}`,
}

func TestPlacement(t *testing.T) {
	availability := func(zone string) option { return class(params{"availability": zone}) }
	asked := func(requisite, preferred []*spec.Topology) option {
		return func(r *spec.CreateVolumeRequest) {
			r.AccessibilityRequirements = &spec.TopologyRequirement{Requisite: requisite, Preferred: preferred}
		}
	}
	inRegion := func(zone string) *spec.Topology {
		return &spec.Topology{Segments: params{ZoneKey: zone, "region": "east"}}
	}
	anywhere := setup{blockStorage: "ignore-volume-az=true"}
	storageZones := func(zones ...string) setup { return setup{cinder: sim.CinderOptions{Zones: zones}} }
	for name, c := range map[string]struct {
		setup
		options  []option
		zone     string
		topology []*spec.Topology
		code     codes.Code
	}{
		"nothing asked for": {zone: "az1", topology: inZones("az1")},
		"preferred before requisite": {
			options:  []option{asked(inZones("az2", "az3"), inZones("az3"))},
			zone:     "az3",
			topology: inZones("az3"),
		},
		"requisite alone": {
			options:  []option{asked(inZones("az2", "az3"), nil)},
			zone:     "az2",
			topology: inZones("az2"),
		},
		"availability wins": {
			options:  []option{within("az2", "az3"), availability("az3")},
			zone:     "az3",
			topology: inZones("az3"),
		},
		"availability out of reach": {
			options: []option{within("az2"), availability("az3")},
			code:    codes.ResourceExhausted,
		},
		"availability unknown":       {options: []option{availability("nova")}, code: codes.InvalidArgument},
		"topology off":               {setup: setup{noTopology: true}, options: []option{within("az2")}, zone: "az1"},
		"topology off, availability": {setup: setup{noTopology: true}, options: []option{availability("az3")}, zone: "az3"},
		"ignore-volume-az": {
			setup:    anywhere,
			options:  []option{within("az2", "az1"), availability("az3")},
			zone:     "az3",
			topology: inZones("az2", "az1"),
		},
		"ignore-volume-az, other keys": {
			setup:    anywhere,
			options:  []option{asked(nil, []*spec.Topology{inRegion("az2")})},
			zone:     "az2",
			topology: []*spec.Topology{inRegion("az2")},
		},
		"a zone that is no label": {
			setup:    storageZones("az1", "Hall 2/b"),
			options:  []option{within("Hall-2-b")},
			zone:     "Hall 2/b",
			topology: inZones("Hall-2-b"),
		},
		"first zone without storage": {
			setup:    storageZones("az1", "az3"),
			options:  []option{within("az2", "az3")},
			zone:     "az3",
			topology: inZones("az3"),
		},
		"a shared zone before another": {
			setup:   storageZones("az1", "nova"),
			options: []option{within("az2", "az1")},
			zone:    "nova",
		},
		"only zone without storage": {
			setup:   storageZones("az1", "az3"),
			options: []option{within("az2")},
			code:    codes.ResourceExhausted,
		},
		"a shared zone keeps other keys": {
			setup: storageZones("nova"), options: []option{asked([]*spec.Topology{inRegion("az1"), inRegion("az2")}, nil)},
			zone: "nova", topology: []*spec.Topology{{Segments: params{"region": "east"}}},
		},
	} {
		runSim(t, name, c.setup, func(r *rig) {
			v, err := r.create("pvc", c.options...)
			r.want(err, c.code)
			if err != nil {
				r.wantLeft(0, 0, 0)
				return
			}
			same(r.t, "zone", r.stored(v.GetVolumeId()).Zone, c.zone)
			same(r.t, "topology", v.GetAccessibleTopology(), c.topology)
		})
	}
	runSim(t, "the cloud hides its zones", setup{}, func(r *rig) {
		r.cloud.SetHook(simtest.Always(simtest.Match("", "GET", "/os-availability-zone"), forbidden))
		same(r.t, "topology", must(r.create("pvc", within("az3")))(r.t).GetAccessibleTopology(), inZones("az3"))
	})
	for _, across := range []bool{false, true} {
		cloud := setup{cinder: sim.CinderOptions{CrossZoneClone: across, BackupZones: []string{"az2"}}}
		runSim(t, fmt.Sprint("copies across zones: ", across), cloud, func(r *rig) {
			id := r.provision("pvc", within("az2"))
			for name, source := range r.copiesOf(id) {
				same(r.t, "the zone beside the source", r.stored(r.provision(name, source, within("az1", "az2"))).Zone, "az2")
				far, err := r.create("far "+name, source, within("az3"))
				if across {
					same(r.t, "topology", must(far, err)(r.t).GetAccessibleTopology(), inZones("az3"))
				} else {
					r.want(err, codes.ResourceExhausted,
						`is in zone "az2"`, `needed in zone "az3"`, "--strict-topology", "copy through a backup")
				}
			}
			backup := must(r.snapshot("b", id, asBackup))(r.t)
			moved := r.provision("moved", restoreOf(backup), within("az3"))
			same(r.t, "a backup's restore", r.stored(moved).Zone, "az3")
		})
	}
}

func TestNameThatIsTaken(t *testing.T) {
	runSim(t, "by a volume of this driver", setup{}, func(r *rig) {
		other, id := r.provision("other"), r.provision("pvc", sized(2*gib, 0), within("az2"))
		backups := []string{must(r.snapshot("b1", other, asBackup))(r.t), must(r.snapshot("b2", other, asBackup))(r.t)}
		restored := r.provision("restored", restoreOf(backups[0]))
		r.wantNoWrites(func() {
			same(r.t, "the volume", r.provision("pvc", sized(gib, 3*gib), within("az1", "az2")), id)
			for says, w := range map[string]option{
				"2 GiB":          sized(3*gib, 0),
				`"standard"`:     class(params{"type": "fast"}),
				"another source": cloneOf(other),
				`"az2"`:          within("az1"),
			} {
				r.want(errOf(r.create("pvc", w)), codes.AlreadyExists, id, says)
			}
			r.want(errOf(r.create("restored", restoreOf(backups[1]))), codes.AlreadyExists, restored, "another source")
		})
	})
	runSim(t, "by a volume that cinder-csi-plugin began", setup{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{Name: "pvc", Status: "creating", Metadata: clusterMark()}).ID
		time.AfterFunc(time.Minute, func() { r.cloud.SetVolumeStatus(id, "available") })
		r.wantNoWrites(func() { same(r.t, "the volume", r.provision("pvc"), id) })
		same(r.t, "status", r.stored(id).Status, "available")
	})
	runSim(t, "by another cluster's volume", setup{}, func(r *rig) {
		r.cloud.AddVolume(sim.Volume{Name: "pvc", Metadata: params{"cinder.csi.openstack.org/cluster": "test"}})
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.AlreadyExists, `cluster "test"`) })
	})
}

func TestSourceThatCannotBeCopied(t *testing.T) {
	runSim(t, "missing, broken or unfinished", setup{}, func(r *rig) {
		broken, id := r.cloud.AddVolume(sim.Volume{Status: "error"}).ID, r.provision("source")
		r.setOutcome(sim.WorkSnapshot, sim.Stalls)
		r.want(errOf(r.snapshot("s", id, nil)), codes.DeadlineExceeded)
		r.wantNoWrites(func() {
			r.want(errOf(r.create("pvc", cloneOf(unknownID))), codes.NotFound, unknownID)
			r.want(errOf(r.create("pvc", restoreOf(unknownID))), codes.NotFound, "no snapshot or backup")
			r.want(errOf(r.create("pvc", cloneOf(""))), codes.InvalidArgument, "volume_content_source")
			r.want(errOf(r.create("pvc", cloneOf(broken))), codes.FailedPrecondition, "status is error")
			r.want(errOf(r.create("pvc", restoreOf(r.cloud.Snapshots()[0].ID))), codes.Unavailable, "creating")
		})
		r.resetOutcome()
	})
}

func TestSchedulerHints(t *testing.T) {
	runSim(t, "by ID and name", setup{}, func(r *rig) {
		add := func(name string) string { return r.cloud.AddVolume(sim.Volume{Name: name}).ID }
		one, two, namedLikeAnID := add("one"), add("two"), add(unknownID)
		add("twin")
		add("twin")
		var failure error
		create := func(affinity, antiAffinity string) (*spec.Volume, error) {
			r.options.ClaimAnnotations = func(context.Context, string, string) (map[string]string, error) {
				return params{
					"cinder.csi.openstack.org/affinity":      affinity,
					"cinder.csi.openstack.org/anti-affinity": antiAffinity,
				}, failure
			}
			return r.create("pvc", class(params{claimNamespaceKey: "shop", claimNameKey: "data"}))
		}
		r.wantNoWrites(func() {
			r.want(errOf(create("three", "")), codes.InvalidArgument, "affinity of PersistentVolumeClaim shop/data", `"three"`)
			r.want(errOf(create("", "twin")), codes.InvalidArgument, "anti-affinity", "give an ID")
			failure = errors.New("the API server is away")
			r.want(errOf(create("", "")), codes.Unavailable, "is away")
			failure = nil
		})
		v := must(create(one+", two\none", unknownID))(r.t)
		same(r.t, "context", v.GetVolumeContext(), params{"affinity": one + "," + two, "anti-affinity": namedLikeAnID})
		wantText(r.t, r.cloud.Requests().Writes()[0].Body,
			fmt.Sprintf(`"OS-SCH-HNT:scheduler_hints":{"same_host":[%q,%q],"different_host":[%q]}`, one, two, namedLikeAnID))
	})
}

func TestManyClaimsShareTheirReads(t *testing.T) {
	const claims = 50
	runSim(t, "in a small project", setup{cinder: sim.CinderOptions{Work: 20 * time.Second}}, func(r *rig) {
		r.cloud.SetHook(simtest.Always(simtest.Match("", "", ""), sim.Fault{Delay: 50 * time.Millisecond}))
		ends := concurrently(claims, func(i int) error { return errOf(r.create(fmt.Sprint("pvc-", i))) })
		same(r.t, "answers", ends, map[codes.Code]int{codes.OK: claims})
		if reads := len(r.cloud.Requests().Reads()); reads > claims {
			r.t.Errorf("%d claims took %d reads", claims, reads)
		}
	})
}
