//go:build e2e

package e2e

import (
	"testing"

	"cleat/internal/csi/csitest"
)

func TestVolumeSanity(t *testing.T) {
	t.Parallel()
	csitest.Sanity(t, "../../docs/reference/storage.md", func() csitest.Driver {
		l := newLab(t).inOwnProject() // the suite counts the project's volumes
		machine := l.bootServers("machine")[0]
		limit := configFlag(t, csitest.AttachLimit)
		s := startStorage(l, limit)
		n := startNodePlugin(startGuest(t, machine), limit)
		t.Cleanup(func() { s.wantLeft(0, 0) })
		return csitest.Driver{Controller: "unix://" + s.socket, Node: "unix://" + n.socket, Dir: n.dir, Zone: labZone}
	})
}
