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
	csitest.Sanity(t, "../../docs/storage.md", func() csitest.Driver {
		s := newSite(t, sim.Options{Cinder: sim.CinderOptions{Work: 20 * time.Millisecond}})
		limit := "--cloud-config=" + simtest.ConfigFile(t, csitest.AttachLimit)
		controller, node := s.start("--provide-node-service=false", "--cloud-config="+s.conf, limit), s.start(nodeOnly, limit)
		t.Cleanup(func() { same(t, "volumes and snapshots left", len(s.cloud.Volumes())+len(s.cloud.Snapshots()), 0) })
		return csitest.Driver{Controller: controller.target, Node: node.target, Dir: s.dir, Zone: "az2"}
	})
}
