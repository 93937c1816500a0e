package csi

import (
	"fmt"
	"slices"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"cleat/internal/sim"
)

func TestEveryPageOfVolumesIsListed(t *testing.T) {
	runSim(t, "2500 volumes", setup{}, func(r *rig) {
		want := map[string][]string{}
		for i := range 2500 {
			id := r.cloud.AddVolume(sim.Volume{}).ID
			want[id] = nil
			if i%100 == 0 {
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
		request.StartingToken = page.GetNextToken()
		if request.GetStartingToken() == "" {
			return found
		}
	}
}
