package csi

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// restoreByHand restores a backup to a new volume, as "openstack volume backup restore" does, and returns that.
func (r *rig) restoreByHand(backup string) sim.Volume {
	time.Sleep(time.Minute)
	simtest.ByHand(r.t, r.cloud, sim.Cinder, "POST", "/v3/backups/"+backup+"/restore", `{"restore": {}}`)
	volumes := r.cloud.Volumes()
	return volumes[len(volumes)-1]
}

func TestACopyIsNeverTakenForAClaimsVolume(t *testing.T) {
	runSim(t, "beside the original", setup{}, func(r *rig) {
		id := r.provision("pvc")
		restored := r.restoreByHand(must(r.snapshot("b", id, asBackup))(r.t))
		same(r.t, "what the copy carries", []string{restored.Name, restored.Description}, []string{"pvc", driverDescription})
		r.start()
		r.wantNoWrites(func() { same(r.t, "the volume", r.provision("pvc"), id) })
	})
	runSim(t, "beside an original that is itself restored", setup{}, func(r *rig) {
		source := restoreOf(must(r.snapshot("b1", r.provision("first"), asBackup))(r.t))
		id := r.provision("pvc", source)
		r.restoreByHand(must(r.snapshot("b2", id, asBackup))(r.t))
		r.start()
		r.wantNoWrites(func() { same(r.t, "the volume", r.provision("pvc", source), id) })
	})
	for _, status := range []string{"available", "error", "error_restoring"} {
		runSim(t, "alone, and "+status, setup{}, func(r *rig) {
			id := r.provision("pvc")
			restored := r.restoreByHand(must(r.snapshot("b", id, asBackup))(r.t))
			r.want(r.remove(id), codes.OK)
			r.cloud.SetVolumeStatus(restored.ID, status)
			r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.AlreadyExists, restored.ID) })
		})
	}
	runSim(t, "before Cinder has noted the backup", setup{}, func(r *rig) {
		id := r.cloud.AddVolume(sim.Volume{
			Name:        "pvc",
			Description: driverDescription,
			Status:      "restoring-backup",
			Metadata:    clusterMark(),
		}).ID
		time.AfterFunc(time.Minute, func() { r.cloud.SetVolumeStatus(id, "available") })
		r.wantNoWrites(func() { r.want(errOf(r.create("pvc")), codes.AlreadyExists, id) })
	})
}
