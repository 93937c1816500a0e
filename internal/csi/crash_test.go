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

// scenario prepares the cloud, and returns the call to make then.
type scenario func(*rig) func() error

func scenarios() map[string]scenario {
	copyOf := func(parameters params) scenario {
		return func(r *rig) func() error {
			id := r.provision("pvc")
			return func() error { return errOf(r.snapshot("copy", id, parameters)) }
		}
	}
	onCopy := func(parameters params, action func(r *rig, id string) error) scenario {
		return func(r *rig) func() error {
			id := must(r.snapshot("copy", r.provision("pvc", class(params{claimNameKey: "old"})), parameters))(r.t)
			return func() error { return action(r, id) }
		}
	}
	onVolume := func(prepare func(*rig, string) string, action func(r *rig, id string) error) scenario {
		return func(r *rig) func() error {
			id := prepare(r, "pvc")
			return func() error { return action(r, id) }
		}
	}
	failing := func(work sim.Work, e scenario) scenario {
		return func(r *rig) func() error {
			attempt := e(r)
			r.setOutcome(work, sim.Fails)
			return attempt
		}
	}
	create := func(options ...option) scenario {
		return func(r *rig) func() error { return func() error { return errOf(r.create("pvc", options...)) } }
	}
	detached := func(r *rig, name string) string { return r.provision(name) }
	onDeletedServer := func(r *rig, name string) string {
		attachments := []sim.VolumeAttachment{{ServerID: unknownID}}
		return r.cloud.AddVolume(sim.Volume{Name: name, Status: "in-use", Attachments: attachments}).ID
	}
	restore := func(r *rig, id string) error {
		return errOf(r.create("restored", restoreOf(id), class(params{claimNameKey: "new"})))
	}
	return map[string]scenario{
		"create":              create(),
		"create that fails":   failing(sim.WorkCreate, create()),
		"create, unencrypted": create(class(params{"encrypted": "true"})),
		"create, shared":      create(class(params{"type": "multiattach"}), usedAs(block(manyWriters))),
		"clone": onVolume(detached, func(r *rig, id string) error {
			return errOf(r.create("clone", cloneOf(id)))
		}),
		"delete":             onVolume(detached, (*rig).remove),
		"publish":            onVolume(detached, func(r *rig, id string) error { return r.publish(id, r.a) }),
		"unpublish":          onVolume((*rig).attached, func(r *rig, id string) error { return r.unpublish(id, r.a) }),
		"unpublish, no node": onVolume(onDeletedServer, func(r *rig, id string) error { return r.unpublish(id, unknownID) }),
		"expand":             onVolume((*rig).attached, func(r *rig, id string) error { return errOf(r.expand(id, 2*gib)) }),
		"retype": onVolume((*rig).attached, func(r *rig, id string) error {
			return r.modify(id, params{"type": "fast"})
		}),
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
		fmt.Fprintln(&text, "volume", v.Name, v.Status, v.Size, v.Type,
			v.Metadata[claimNameKey], v.Metadata["cleat.v1.needs"], "attachments", len(v.Attachments))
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
	t.Parallel()
	slow := setup{cinder: sim.CinderOptions{Work: time.Second}}
	for name, prepare := range scenarios() {
		var wantCode codes.Code
		var wantState string
		var requests sim.Requests
		runSim(t, name, slow, func(r *rig) {
			attempt := prepare(r)
			r.cloud.ResetRequests()
			wantCode = status.Code(attempt())
			wantState, requests = r.state(), r.cloud.Requests()

			shouldSucceed := !strings.Contains(name, "fails") && !strings.Contains(name, "unencrypted")
			if shouldSucceed != (wantCode == codes.OK) || len(requests.Writes()) == 0 {
				r.t.Fatalf("ended with %s after:\n%s", wantCode, requests)
			}
		})
		for n, request := range requests {
			for _, m := range failuresOf(request) {
				runSim(t, fmt.Sprintf("%s/%s at request %d", name, m.name, n+1), slow, func(r *rig) {
					err := r.runWithFailure(prepare(r), n+1, m)
					r.want(err, wantCode)
					same(r.t, "the cloud", r.state(), wantState)
				})
			}
		}
	}
}

type failure struct {
	name  string
	fault sim.Fault
	crash bool
}

func failuresOf(request sim.Request) []failure {
	all := []failure{
		{name: "crash before", fault: sim.Fault{Drop: true}, crash: true},
		{name: "error", fault: sim.Fault{Status: http.StatusInternalServerError}},
	}
	if request.IsWrite() {
		all = append(all,
			failure{name: "crash after", fault: sim.Fault{LoseReply: true}, crash: true},
			failure{name: "lost reply", fault: sim.Fault{LoseReply: true}},
			failure{name: "lost request", fault: sim.Fault{Drop: true}})
	}
	return all
}

// runWithFailure makes the nth request of an attempt fail, and repeats the attempt until it has a final answer.
func (r *rig) runWithFailure(attempt func() error, n int, m failure) error {
	inject, first := simtest.Nth(n, simtest.Match("", "", ""), m.fault), r.connection
	r.cloud.SetHook(func(request sim.Request) sim.Fault {
		fault := inject(request)
		injected := fault.Drop || fault.LoseReply
		if m.crash && injected {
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
