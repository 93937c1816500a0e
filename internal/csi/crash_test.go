package csi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// errand prepares a scene, and returns the call to make in it.
type errand func(*rig) func() error

func errands() map[string]errand {
	copyOf := func(parameters params) errand {
		return func(r *rig) func() error {
			id := r.provision("pvc")
			return func() error { return errOf(r.snapshot("copy", id, parameters)) }
		}
	}
	onCopy := func(parameters params, action func(r *rig, id string) error) errand {
		return func(r *rig) func() error {
			id := must(r.snapshot("copy", r.provision("pvc", class(params{claimNameKey: "old"})), parameters))(r.t)
			return func() error { return action(r, id) }
		}
	}
	onVolume := func(prepare func(*rig, string) string, action func(r *rig, id string) error) errand {
		return func(r *rig) func() error {
			id := prepare(r, "pvc")
			return func() error { return action(r, id) }
		}
	}
	failing := func(work sim.Work, e errand) errand {
		return func(r *rig) func() error {
			defer r.doom(work, sim.Fails)
			return e(r)
		}
	}
	create := func(wishes ...wish) errand {
		return func(r *rig) func() error { return func() error { return errOf(r.create("pvc", wishes...)) } }
	}
	detached := func(r *rig, name string) string { return r.provision(name) }
	stranded := func(r *rig, name string) string {
		return r.cloud.AddVolume(sim.Volume{Name: name, Status: "in-use", Attachments: []sim.VolumeAttachment{{ServerID: unknownID}}}).ID
	}
	restore := func(r *rig, id string) error {
		return errOf(r.create("restored", restoreOf(id), class(params{claimNameKey: "new"})))
	}
	return map[string]errand{
		"create":              create(),
		"create that fails":   failing(sim.WorkCreate, create()),
		"create, unencrypted": create(class(params{"encrypted": "true"})),
		"create, shared":      create(class(params{"type": "multiattach"}), usedAs(block(manyWriters))),
		"clone":               onVolume(detached, func(r *rig, id string) error { return errOf(r.create("clone", cloneOf(id))) }),
		"delete":              onVolume(detached, (*rig).remove),
		"publish":             onVolume(detached, func(r *rig, id string) error { return r.publish(id, r.a) }),
		"unpublish":           onVolume((*rig).attached, func(r *rig, id string) error { return r.unpublish(id, r.a) }),
		"unpublish, no node":  onVolume(stranded, func(r *rig, id string) error { return r.unpublish(id, unknownID) }),
		"expand":              onVolume((*rig).attached, func(r *rig, id string) error { return errOf(r.expand(id, 2*gib)) }),
		"retype":              onVolume((*rig).attached, func(r *rig, id string) error { return r.modify(id, params{"type": "fast"}) }),
		"snapshot":            copyOf(nil),
		"snapshot that fails": failing(sim.WorkSnapshot, copyOf(nil)),
		"backup":              copyOf(asBackup),
		"backup that fails":   failing(sim.WorkBackup, copyOf(asBackup)),
		"restore a snapshot":  onCopy(nil, restore),
		"restore a backup":    onCopy(asBackup, restore),
		"delete a snapshot":   onCopy(nil, (*rig).removeSnapshot),
		"delete a backup":     onCopy(asBackup, (*rig).removeSnapshot),
	}
}

// state describes what is in the cloud, without IDs.
func (r *rig) state() string {
	var text strings.Builder
	for _, v := range r.cloud.Volumes() {
		fmt.Fprintln(&text, "volume", v.Name, v.Status, v.Size, v.Type, v.Metadata[claimNameKey], v.Metadata["cleat.v1.needs"], "attachments", len(v.Attachments))
	}
	for _, s := range r.cloud.Snapshots() {
		fmt.Fprintln(&text, "snapshot", s.Name, s.Status)
	}
	for _, b := range r.cloud.Backups() {
		fmt.Fprintln(&text, "backup", b.Name, b.Status)
	}
	fmt.Fprintln(&text, "in Nova", len(r.cloud.ServerVolumes(r.a)))
	return text.String()
}

// A sidecar repeats a call only until it gets a final answer. By then the cloud must be as if nothing had gone wrong.
func TestEveryRequestMayFail(t *testing.T) {
	slow := setting{cinder: sim.CinderOptions{Work: time.Second}}
	for name, prepare := range errands() {
		var wantCode codes.Code
		var wantState string
		var requests sim.Requests
		play(t, name, slow, func(r *rig) {
			attempt := prepare(r)
			r.cloud.ResetRequests()
			wantCode, wantState, requests = status.Code(attempt()), r.state(), r.cloud.Requests()
			if wanted := !strings.Contains(name, "fails") && !strings.Contains(name, "unencrypted"); wanted != (wantCode == codes.OK) || len(requests.Writes()) == 0 {
				r.t.Fatalf("ended with %s after:\n%s", wantCode, requests)
			}
		})
		for n, request := range requests {
			for _, m := range mishapsOf(request) {
				play(t, fmt.Sprintf("%s/%s at request %d", name, m.name, n+1), slow, func(r *rig) {
					err := r.persist(prepare(r), n+1, m)
					r.want(err, wantCode)
					same(r.t, "the cloud", r.state(), wantState)
				})
			}
		}
	}
}

type mishap struct {
	name  string
	fault sim.Fault
	crash bool
}

func mishapsOf(request sim.Request) []mishap {
	all := []mishap{{"crash before", sim.Fault{Drop: true}, true}, {"error", sim.Fault{Status: http.StatusInternalServerError}, false}}
	if request.IsWrite() {
		all = append(all, mishap{"crash after", sim.Fault{LoseReply: true}, true}, mishap{"lost reply", sim.Fault{LoseReply: true}, false},
			mishap{"lost request", sim.Fault{Drop: true}, false})
	}
	return all
}

// persist spoils the nth request of an attempt, and repeats the attempt until it has a final answer.
func (r *rig) persist(attempt func() error, n int, m mishap) error {
	spoil, first := simtest.Nth(n, simtest.Match("", "", ""), m.fault), r.wire
	r.cloud.SetHook(func(request sim.Request) sim.Fault {
		fault := spoil(request)
		if m.crash && (fault.Drop || fault.LoseReply) {
			first.cut.Store(true)
		}
		return fault
	})
	err := attempt()
	if first.cut.Load() {
		r.start()
		err = attempt()
	}
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		err = attempt()
	}
	return err
}
