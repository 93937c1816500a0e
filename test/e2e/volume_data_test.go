//go:build e2e

package e2e

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// fill writes random data to a file, and returns its checksum once it is on the disk.
func (g *guest) fill(path string) string {
	g.t.Helper()
	g.run(`dd if=/dev/urandom of="$1" bs=1M count=16 iflag=fullblock conv=fsync status=none`, path)
	return g.checksum(path)
}

func (g *guest) checksum(path string) string {
	g.t.Helper()
	return g.run(`test -e "$1"; head -c 16M "$1" | sha256sum`, path)
}

func (g *guest) wantChecksum(when, path, want string) {
	g.t.Helper()
	if got := g.checksum(path); got != want {
		g.t.Errorf("%s, the checksum is %s, want %s", when, got, want)
	}
}

// The larger clone is mounted on the same node as its source, although both have one XFS UUID.
func TestVolumeDataSurvivesExpansionMoveCloneAndRestore(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	servers := l.bootServers("first", "second")
	s := startStorage(l)
	first, second := startNodePlugin(startGuest(t, servers[0])), startNodePlugin(startGuest(t, servers[1]))

	original := s.provision("original", oneGiB, access("xfs"), nil)
	s.attach(original, first.id)
	file := first.mount(original) + "/data"
	sum := first.fill(file)
	first.expand(s, original, 2*oneGiB)
	first.wantChecksum("after growing online", file, sum)

	first.unmount(original)
	s.detach(original, first.id)
	request := &csi.CreateSnapshotRequest{Name: l.name, SourceVolumeId: original.VolumeId}
	snapshot := must(s.CreateSnapshot(t.Context(), request))(t).GetSnapshot()
	clone := s.provision("clone", 3*oneGiB, access("xfs"), &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: original.VolumeId}},
	})
	// The lab copies a snapshot and a clone before it plugs in anything later, so this attach settles both.
	s.attach(original, second.id)
	file = second.mount(original) + "/data"
	second.wantChecksum("on the second server", file, sum)
	second.wantAbout(original, 2*oneGiB)
	changed := second.fill(file)

	s.attach(clone, second.id)
	second.wantChecksum("in the clone", second.mount(clone)+"/data", sum)
	second.wantAbout(clone, 3*oneGiB)

	restored := s.provision("restored", 4*oneGiB, access("xfs"), &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot.GetSnapshotId()},
		},
	})
	s.attach(restored, first.id)
	first.wantChecksum("in the restored snapshot", first.mount(restored)+"/data", sum)
	first.wantAbout(restored, 4*oneGiB)
	second.wantChecksum("in the original", file, changed)

	first.unmount(restored)
	second.unmount(clone)
	second.unmount(original)
}

func TestVolumeKindsOnRealKernel(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	machine := l.bootServers("machine")[0]
	s := startStorage(l)
	n := startNodePlugin(startGuest(t, machine))
	attached := func(name string, capability *csi.VolumeCapability) claim {
		c := s.provision(name, oneGiB, capability, nil)
		s.attach(c, n.id)
		return c
	}
	checkExt4(n, attached("ext4", access("", "noatime")))
	checkBtrfs(n, s, attached("btrfs", access("btrfs")))
	checkRawBlock(n, s, attached("raw", access("block")))
	checkTakeoverAndFailure(n, attached("foreign", access("xfs")))
}

func checkExt4(n *nodePlugin, c claim) {
	t := n.t
	path := n.mount(c)
	sum := n.fill(path + "/data")
	got := n.run(`findmnt -no FSTYPE,OPTIONS "$1"`, path)
	if !strings.HasPrefix(got, "ext4") || !strings.Contains(got, "noatime") {
		t.Errorf("the pod's mount is %q, want ext4 with noatime", got)
	}
	reader := path + " read only"
	for range 2 {
		n.publish(c, reader, true)
	}
	if err := os.WriteFile(n.inside(reader+"/new"), nil, 0o600); !errors.Is(err, syscall.EROFS) {
		t.Errorf("writing through a read-only mount gave %v", err)
	}
	n.wantChecksum("read-only", reader+"/data", sum)
	n.unpublish(c, reader)
	n.unmount(c)

	wantRefusal(n, claim{Volume: c.Volume, capability: access("xfs")}, "ext4")
	device := n.awaitDevice(c)
	n.run(`dd if=/dev/zero of="$1" bs=4k count=1 conv=fsync status=none`, device)
	wantRefusal(n, c, "holds data")
	n.run(`e2fsck -y -b 32768 "$1" >/dev/null 2>&1 || test $? = 1`, device)
	n.wantChecksum("after the superblock was lost and restored", n.mount(c)+"/data", sum)
	n.unmount(c)
}

func wantRefusal(n *nodePlugin, c claim, says string) {
	n.t.Helper()
	if err := n.stage(c); status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), says) {
		n.t.Fatalf("staging gave %v, want a refusal that says %q", err, says)
	}
}

func checkBtrfs(n *nodePlugin, s *storage, c claim) {
	file := n.mount(c) + "/data"
	sum := n.fill(file)
	n.expand(s, c, 2*oneGiB)
	n.unmount(c)
	n.mount(c)
	n.wantChecksum("on btrfs", file, sum)
	n.unmount(c)
}

func checkRawBlock(n *nodePlugin, s *storage, c claim) {
	path := n.mount(c)
	n.run(`yes rows of a database | dd of="$1" bs=1M count=1 iflag=fullblock conv=fsync status=none`, path)
	sum := n.checksum(path)
	n.expand(s, c, 2*oneGiB)
	n.run(`for i in 1 2; do mount --bind "$1" "$2"; done`, n.awaitDevice(c), path) // as cinder-csi-plugin leaves it
	n.unmount(c)
	wantRefusal(n, claim{Volume: c.Volume, capability: access("ext4")}, "holds data")
	n.wantChecksum("on the raw device", n.awaitDevice(c), sum)
}

// checkTakeoverAndFailure starts from the mounts that cinder-csi-plugin makes.
func checkTakeoverAndFailure(n *nodePlugin, c claim) {
	path := n.podPath(c)
	n.run(`mkfs.xfs -q "$1"; mkdir -p "$2" "$3"; mount -t xfs -o nouuid,defaults "$1" "$2"; mount --bind "$2" "$3"`,
		n.awaitDevice(c), n.stagingPath(c), path)
	sum := n.fill(path + "/data")
	n.mount(c)
	n.wantAbout(c, oneGiB)
	wantHealth(n, c, "")

	n.run(`xfs_io -x -c "shutdown -f" "$1"`, path)
	wantHealth(n, c, "FilesystemFailed")
	n.unmount(c)
	n.wantChecksum("after the filesystem had shut down", n.mount(c)+"/data", sum)
	n.unmount(c)
}

func wantHealth(n *nodePlugin, c claim, want string) {
	n.t.Helper()
	request := &csi.NodeGetVolumeHealthRequest{VolumeId: c.VolumeId, VolumePublishPath: n.podPath(c)}
	health := must(n.NodeGetVolumeHealth(n.t.Context(), request))(n.t)
	got := ""
	for _, entry := range health.GetVolumeHealth().GetHealthStatuses() {
		got += entry.GetReason()
	}
	if got != want {
		n.t.Errorf("the volume's health is %v, want %q", health, want)
	}
}
