package csi

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
)

func TestRequestBudget(t *testing.T) {
	const count = 20
	runSim(t, "the life of 20 volumes", setup{cinder: sim.CinderOptions{Work: 2 * time.Second}}, func(r *rig) {
		r.cloud.Configure(func(o *sim.Options) {
			o.Latency = sim.Latency{Read: 20 * time.Millisecond, Write: 200 * time.Millisecond}
		})
		ends := concurrently(count, func(i int) error {
			time.Sleep(time.Duration(i) * 200 * time.Millisecond) // real services answer one after the other
			server := r.cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", i)}).ID
			v, err := r.create(fmt.Sprint("pvc-", i))
			id := v.GetVolumeId()
			publishErr := r.publish(id, server)
			unpublishErr := r.unpublish(id, server)
			removeErr := r.remove(id)
			return cmp.Or(err, publishErr, unpublishErr, removeErr)
		})
		same(r.t, "answers", ends, map[codes.Code]int{codes.OK: count})
		r.wantLeft(0, 0, 0)
		requests := r.cloud.Requests()
		r.t.Log("requests:", len(requests))
		if len(requests) > 250 || len(requests.Writes()) != 4*count {
			r.t.Errorf("%d requests, want at most 250, with 4 writes for each volume:\n%s", len(requests), requests)
		}
	})
}
