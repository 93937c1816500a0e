package csi

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
)

func TestAFullServerRefusesMoreVolumes(t *testing.T) {
	for name, s := range map[string]setup{
		"Nova's limit":         {cinder: sim.CinderOptions{ServerDisks: 4}},
		"the configured limit": {blockStorage: "node-volume-attach-limit=3"},
	} {
		runSim(t, name, s, func(r *rig) {
			var ids []string
			for i := range 6 {
				ids = append(ids, r.provision(fmt.Sprint("pvc-", i)))
			}
			ends := concurrently(5, func(i int) error { return r.publish(ids[i], r.a) })
			same(r.t, "answers", ends, map[codes.Code]int{codes.OK: 3, codes.ResourceExhausted: 2})
			r.want(r.publish(ids[5], r.a), codes.ResourceExhausted, "node-volume-attach-limit", "run the pod on another node")
			held := r.cloud.ServerVolumes(r.a)[0]
			r.want(r.publish(held, r.a), codes.OK)
			r.want(r.unpublish(held, r.a), codes.OK)
			r.want(r.publish(ids[5], r.a), codes.OK)
		})
	}
	runSim(t, "the hypervisor's limit", setup{}, func(r *rig) {
		r.setOutcome(sim.WorkAttach, sim.Fails)
		id := r.provision("pvc")
		r.want(r.publish(id, r.a), codes.Internal, "server event list "+r.a)
		for range 25 {
			r.cloud.AttachVolume(r.a, r.cloud.AddVolume(sim.Volume{}).ID)
		}
		r.want(r.publish(id, r.a), codes.ResourceExhausted, "25 volumes")
	})
}

func TestAnAttachAcrossZonesIsRefusedWithItsFix(t *testing.T) {
	runSim(t, "the refusal has the remedy", setup{}, func(r *rig) {
		moved := r.cloud.AddServer(sim.ServerSpec{Name: "moved", Zone: "az2"}).ID
		id := r.provision("pvc", within("az1"))
		r.want(r.publish(id, moved), codes.FailedPrecondition, "Instance is in az2", "run the pod in the volume's zone")
	})
}
