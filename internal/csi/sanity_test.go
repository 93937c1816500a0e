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
	const parts = 12
	csitest.SanityInParts(t, "../../docs/reference/storage.md", parts, func() csitest.Driver {
		s := newTestbed(t, sim.Options{Cinder: sim.CinderOptions{Work: 20 * time.Millisecond}})
		limit := "--cloud-config=" + simtest.ConfigFile(t, csitest.AttachLimit)
		controller := s.start("--provide-node-service=false", "--cloud-config="+s.conf, limit)
		node := s.start(nodeOnly, limit)
		t.Cleanup(func() { same(t, "volumes and snapshots left", len(s.cloud.Volumes())+len(s.cloud.Snapshots()), 0) })
		return csitest.Driver{Controller: controller.target, Node: node.target, Dir: s.dir, Zone: "az2"}
	})
}
