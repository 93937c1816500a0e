package csi

import (
	"net/http"
	"sync"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
)

// copiesOf returns a clone of a volume and a restore of a new snapshot of it, by a name for each.
func (r *rig) copiesOf(id string) map[string]option {
	return map[string]option{"clone": cloneOf(id), "restore": restoreOf(must(r.snapshot("s", id, nil))(r.t))}
}

func TestARefusedCopyNamesItsSourcesZone(t *testing.T) {
	runSim(t, "", setup{cinder: sim.CinderOptions{Zones: []string{"az1", "az2"}}}, func(r *rig) {
		const named = `is in zone "az2"`
		for name, source := range r.copiesOf(r.provision("pvc", within("az2"))) {
			r.want(errOf(r.create(name, source, within("az1"))), codes.ResourceExhausted, named)
			r.want(errOf(r.create(name, source, within("az3"))), codes.ResourceExhausted, named)
			r.want(errOf(r.create(name, source, class(params{"availability": "az1"}))), codes.InvalidArgument, named)
		}
	})
	runSim(t, "by the back end", setup{cinder: sim.CinderOptions{CrossZoneClone: true}}, func(r *rig) {
		id := r.provision("pvc", within("az2"))
		r.setOutcome(sim.WorkCreate, sim.Fails)
		r.want(errOf(r.create("clone", cloneOf(id), within("az1"))), codes.ResourceExhausted, `is in zone "az2"`)
	})
}

func TestACopyOfARetypedClaimIsToldWhichClassToAdd(t *testing.T) {
	ownClass := class(params{"type": "standard"})
	fast := func(r *spec.CreateVolumeRequest) { r.MutableParameters = params{"type": "fast"} }
	runSim(t, "copied after the retype", setup{}, func(r *rig) {
		id := r.provision("pvc", ownClass)
		r.want(r.modify(id, params{"type": "fast"}), codes.OK)
		for name, source := range r.copiesOf(id) {
			r.want(errOf(r.create(name, ownClass, source)), codes.InvalidArgument,
				"Invalid volume_type", `VolumeAttributesClass with the parameter type: "fast"`, "volumeAttributesClassName")
			same(r.t, "the type with that class", r.stored(r.provision(name, ownClass, source, fast)).Type, "fast")
		}
	})
	runSim(t, "a snapshot from before the retype", setup{}, func(r *rig) {
		id := r.provision("pvc", ownClass)
		source := restoreOf(must(r.snapshot("s", id, nil))(r.t))
		r.want(r.modify(id, params{"type": "fast"}), codes.OK)
		r.want(errOf(r.create("restore", ownClass, source, fast)), codes.InvalidArgument, "without the parameter type")
		same(r.t, "the type in its own class", r.stored(r.provision("restore", ownClass, source)).Type, "standard")
	})
}

func TestACallThatAnExpansionOvertakesIsAborted(t *testing.T) {
	for name, attempt := range map[string]func(r *rig, id string) error{
		"snapshot": func(r *rig, id string) error { return errOf(r.snapshot("s", id, nil)) },
		"backup":   func(r *rig, id string) error { return errOf(r.snapshot("b", id, asBackup)) },
		"clone":    func(r *rig, id string) error { return errOf(r.create("clone", cloneOf(id))) },
		"attach":   func(r *rig, id string) error { return r.publish(id, r.a) },
		"expand":   func(r *rig, id string) error { return errOf(r.expand(id, 3*gib)) },
		"retype":   func(r *rig, id string) error { return r.modify(id, params{"type": "fast"}) },
	} {
		runSim(t, name, setup{}, func(r *rig) {
			id := r.provision("pvc")
			overtake := sync.OnceFunc(func() {
				r.cloud.SetHook(nil)
				const extend = `{"os-extend": {"new_size": 2}}`
				status, answer := r.cloud.Do("", sim.Cinder, http.MethodPost, "/v3/volumes/"+id+"/action", extend)
				if status != http.StatusAccepted {
					r.t.Errorf("the expansion got %d %s", status, answer)
				}
			})
			r.cloud.SetHook(func(request sim.Request) sim.Fault {
				if request.Method == http.MethodPost {
					overtake()
				}
				return sim.Fault{}
			})
			r.want(attempt(r, id), codes.Aborted, "another operation came first")
			r.want(attempt(r, id), codes.OK)
		})
	}
}

func TestAFailedAttachNamesTheLackOfPCISlots(t *testing.T) {
	runSim(t, "", setup{}, func(r *rig) {
		r.attached("first")
		id := r.provision("second")
		r.setOutcome(sim.WorkAttach, sim.Fails)
		r.want(r.publish(id, r.a), codes.Internal,
			"count of volumes is 1", "PCI slot", "q35", "num_pcie_ports", "node-volume-attach-limit")
	})
}
