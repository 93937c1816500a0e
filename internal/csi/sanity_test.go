package csi

import (
	"testing"
	"time"

	"cleat/internal/csi/csitest"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestSanity(t *testing.T) {
	t.Parallel()
	s := newSite(t, sim.Options{Cinder: sim.CinderOptions{Work: 20 * time.Millisecond}})
	limit := "--cloud-config=" + simtest.ConfigFile(t, csitest.AttachLimit)
	controller, node := s.start("--provide-node-service=false", "--cloud-config="+s.conf, limit), s.start("--provide-controller-service=false", limit)
	csitest.Sanity(t, csitest.Driver{Controller: controller.target, Node: node.target, Dir: s.dir, Zone: "az2"}, "../../docs/storage.md")
	same(t, "volumes and snapshots left", []int{len(s.cloud.Volumes()), len(s.cloud.Snapshots())}, []int{0, 0})
}
