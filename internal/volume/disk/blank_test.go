package disk_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"cleat/internal/volume/disk"
)

// newProbingRig uses the real blkid, which reads image files without root.
func newProbingRig(t *testing.T) *rig {
	t.Helper()
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	r := newRig(t)
	r.probe = disk.NewMachine().Probe
	return r
}

func tool(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

func noise(length int64) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func partition(t *testing.T, device string) {
	t.Helper()
	writeAt(t, device, 446, []byte("\x00\x20\x21\x00\x83\x00\x00\x10\x00\x08\x00\x00\x00\x10\x00\x00"))
	writeAt(t, device, 510, []byte("\x55\xaa"))
}

func TestNeverFormatsDiskThatHoldsAnything(t *testing.T) {
	data := func(offset int64, text string) func(*testing.T, string) {
		return func(t *testing.T, device string) { writeAt(t, device, offset, []byte(text)) }
	}
	for name, c := range map[string]struct {
		fill func(t *testing.T, device string)
		says string
		// recognised is set if the disk is refused even where the back end does not wipe.
		recognised bool
	}{
		"another filesystem": {func(t *testing.T, d string) { tool(t, "mkfs.ext4", "-q", d) }, `fsType to "ext4"`, true},
		"swap":               {func(t *testing.T, d string) { tool(t, "mkswap", d) }, "swap", true},
		"partition table":    {partition, "partition table of type dos", true},
		"LUKS":               {data(0, "LUKS\xba\xbe\x00\x01aes"), "crypto_LUKS", true},
		"LVM with a bad sum": {
			data(512, "LABELONE\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x20\x00\x00\x00LVM2 001"),
			"byte 512",
			false,
		},
		"first byte":        {data(0, "x"), "byte 0", false},
		"last byte":         {data(gib-1, "x"), "holds data", false},
		"middle":            {data(gib/2, "XFSB"), "byte 536870912", false},
		"headerless cipher": {data(0, string(noise(mib))), "holds data", false},
		"ext4 that lost its start": {func(t *testing.T, d string) {
			tool(t, "mkfs.ext4", "-q", d)
			writeAt(t, d, 0, make([]byte, 8*mib))
		}, "holds data", false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newProbingRig(t)
			c.fill(t, r.attach(volumeA, gib))
			s := r.staging(volumeA)
			s.FSType = "xfs"
			wantError(t, r.Stage(t.Context(), s), disk.ErrRefused, c.says)
			if c.recognised {
				s.Fresh = disk.FreshLeftovers
				wantError(t, r.Stage(t.Context(), s), disk.ErrRefused, c.says)
			}
			r.wantUntouched(s.Path)
		})
	}
}

func TestNeverFormatsOnDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(r *rig, device string, s *disk.Staging)
		says    string
	}{
		"probe fails": {func(r *rig, _ string, _ *disk.Staging) {
			r.probe = func(string) (disk.Signature, error) { return disk.Signature{}, errors.New("I/O error") }
		}, "I/O error"},
		"blkid is missing": {func(r *rig, _ string, _ *disk.Staging) { r.t.Setenv("PATH", "") }, "blkid"},
		"unreadable, though the probe is content": {func(r *rig, device string, s *disk.Staging) {
			check(r.t, os.Remove(device))
			check(r.t, os.Mkdir(device, 0o750))
			r.probe = func(string) (disk.Signature, error) { return disk.Signature{}, nil }
			s.Fresh = disk.FreshLeftovers
		}, "vdb"},
		"no size":         {func(r *rig, device string, _ *disk.Staging) { check(r.t, os.Truncate(device, 0)) }, "size of 0"},
		"read-only":       {func(_ *rig, _ string, s *disk.Staging) { s.ReadOnly = true }, "read-only"},
		"read-only flag":  {func(_ *rig, _ string, s *disk.Staging) { s.Flags = []string{"noatime,ro"} }, "read-only"},
		"write-protected": {func(r *rig, _ string, _ *disk.Staging) { r.write("sys/block/vdb/ro", "1\n") }, "read-only"},
		"unknown type":    {func(_ *rig, _ string, s *disk.Staging) { s.FSType = "ext5" }, "set fsType"},
		"replaced while probed": {func(r *rig, _ string, _ *disk.Staging) {
			r.probe = func(string) (disk.Signature, error) {
				check(r.t, r.Detach(volumeA))
				r.attach(volumeB, gib)
				return disk.Signature{}, nil
			}
		}, "no disk has a serial"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newProbingRig(t)
			s := r.staging(volumeA)
			c.arrange(r, r.attach(volumeA, gib), &s)
			wantError(t, r.Stage(t.Context(), s), nil, c.says)
			r.wantUntouched(s.Path)
		})
	}
}

func TestFreshVolumesThatAreNotZero(t *testing.T) {
	const size = 16 * mib
	text := []byte(strings.Repeat("left by an earlier tenant ", 100))
	encrypted := func(t *testing.T, device string) { writeAt(t, device, 0, noise(size)) }
	leftovers := func(t *testing.T, device string) { writeAt(t, device, mib, text) }
	damaged := func(t *testing.T, device string) {
		encrypted(t, device)
		tool(t, "mkfs.ext4", "-q", "-E", "nodiscard", device)
		writeAt(t, device, 0, noise(4096))
	}
	for name, c := range map[string]struct {
		fill    func(*testing.T, string)
		fresh   disk.Fresh
		formats int
	}{
		"zeros":                            {func(*testing.T, string) {}, disk.FreshZeros, 1},
		"noise on a plain volume":          {encrypted, disk.FreshZeros, 0},
		"noise on an encrypted volume":     {encrypted, disk.FreshNoise, 1},
		"text on an encrypted volume":      {leftovers, disk.FreshNoise, 0},
		"damaged ext4 on an encrypted one": {damaged, disk.FreshNoise, 0},
		"leftovers, unannounced":           {leftovers, disk.FreshZeros, 0},
		"leftovers, announced":             {leftovers, disk.FreshLeftovers, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newProbingRig(t)
			c.fill(t, r.attach(volumeA, size))
			s := r.staging(volumeA)
			s.Fresh = c.fresh
			err := r.Stage(t.Context(), s)
			if r.formats != c.formats || errors.Is(err, disk.ErrRefused) != (c.formats == 0) {
				t.Errorf("got %d formats and error %v, want %d formats", r.formats, err, c.formats)
			}
		})
	}
}

func TestMachineToolsOnImage(t *testing.T) {
	r, machine := newProbingRig(t), disk.NewMachine()
	device := r.attach(volumeA, 64*mib)
	check(t, machine.Format(device, "ext4"))
	if got, err := machine.Probe(device); err != nil || got != (disk.Signature{Type: "ext4", IsFilesystem: true}) {
		t.Errorf("probe: got %+v, %v", got, err)
	}
	check(t, machine.Repair(device, "ext4"))
	check(t, os.Truncate(device, 128*mib))
	if size, err := machine.FilesystemSize(device, "", "ext4"); size != 64*mib {
		t.Errorf("size: got %d, %v, want 64 MiB", size, err)
	}
	if _, err := machine.Probe(r.path("dev/none")); err == nil {
		t.Error("probing a missing device reported it blank")
	}
	tool(t, "debugfs", "-w", "-R", "clri <2>", device) // the root folder
	tool(t, "debugfs", "-w", "-R", "ssv state 2", device)
	wantError(t, machine.Repair(device, "ext4"), nil, "e2fsck ended with status 4")
}
