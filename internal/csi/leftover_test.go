package csi

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// shelved returns a volume of server a as Nova leaves it when it offloads the server: reserved in Cinder,
// which shows no attachment, and still on Nova's record.
func (r *rig) shelved() string {
	id := r.attached("pvc")
	r.setOutcome(sim.WorkForget, sim.Fails)
	r.want(r.unpublish(id, r.a), codes.FailedPrecondition, "Nova still lists")
	r.resetOutcome()
	r.start()
	r.cloud.SetVolumeStatus(id, "reserved")
	r.cloud.SetServerStatus(r.a, "SHELVED_OFFLOADED")
	return id
}

func TestUnpublishFromAShelvedServer(t *testing.T) {
	runSim(t, "frees the volume", setup{}, func(r *rig) {
		id := r.shelved()
		r.cloud.SetHook(func(request sim.Request) sim.Fault {
			if request.IsWrite() { // Nova skips its check of the status for such a server; the simulator does not
				r.cloud.SetVolumeStatus(id, "in-use")
			}
			return sim.Fault{}
		})
		r.want(r.unpublish(id, r.a), codes.OK)
		r.cloud.SetHook(nil)
		same(r.t, "Nova's record", r.cloud.ServerVolumes(r.a), nil)
		r.want(r.publish(id, r.b), codes.OK)
	})
	runSim(t, "not if Nova would delete the volume", setup{}, func(r *rig) {
		id := r.shelved()
		isServer := simtest.Match(sim.Nova, "GET", "/servers/")
		isList := simtest.Match(sim.Nova, "GET", "/os-volume_attachments")
		r.cloud.SetHook(simtest.Always(func(q sim.Request) bool { return isServer(q) && !isList(q) }, sim.Fault{
			Status: http.StatusOK, Body: fmt.Sprintf(`{"server": {"id": %q, "status": "SHELVED_OFFLOADED",
				"os-extended-volumes:volumes_attached": [{"id": %q, "delete_on_termination": true}]}}`, r.a, id),
		}))
		r.wantNoWrites(func() { r.want(r.unpublish(id, r.a), codes.FailedPrecondition, "delete_on_termination") })
	})
	runSim(t, "a running server's reservation is awaited", setup{}, func(r *rig) {
		id := r.shelved()
		r.cloud.SetServerStatus(r.a, "ACTIVE")
		r.wantNoWrites(func() { r.want(r.unpublish(id, r.a), codes.DeadlineExceeded, "still reserved") })
	})
}

func TestUnpublishDoesNotOvertakeAnUnansweredAttach(t *testing.T) {
	for name, arrives := range map[string]bool{"Nova acts later": true, "Nova never acts": false} {
		runSim(t, name, setup{}, func(r *rig) {
			id := r.provision("pvc")
			attaches := simtest.Match(sim.Nova, "POST", "/os-volume_attachments")
			r.cloud.SetHook(simtest.Nth(1, attaches, sim.Fault{Status: http.StatusGatewayTimeout}))
			r.want(r.publish(id, r.a), codes.Unavailable)
			if arrives {
				time.AfterFunc(20*time.Second, func() { r.cloud.AttachVolume(r.a, id) })
			}
			r.want(r.unpublish(id, r.a), codes.OK)
			time.Sleep(time.Minute)
			r.want(r.publish(id, r.b), codes.OK)
		})
	}
}

func TestRestoredVolumeIsNotHandedOutAsEmpty(t *testing.T) {
	runSim(t, "of a backup", setup{}, func(r *rig) {
		r.provision("restored", restoreOf(must(r.snapshot("b", r.provision("pvc"), asBackup))(r.t)))
		r.wantNoWrites(func() { r.want(errOf(r.create("restored")), codes.AlreadyExists, "another source") })
	})
}

func TestAttachThatOnlyNovaRemembers(t *testing.T) {
	runSim(t, "is named as such", setup{}, func(r *rig) {
		id := r.provision("pvc")
		r.setOutcome(sim.WorkAttach, sim.Stalls)
		defer r.resetOutcome()
		time.AfterFunc(5*time.Second, func() { r.cloud.SetVolumeStatus(id, "available") })
		r.cloud.ResetRequests()
		r.want(r.publish(id, r.a), codes.DeadlineExceeded, "Nova still lists", r.a)
		if count := len(r.cloud.Requests()); count > 200 {
			r.t.Errorf("one call made %d requests", count)
		}
	})
}
