package disk_test

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cleat/internal/volume/disk"
	"cleat/internal/volume/disk/fakehost"
)

const (
	volumeA = "3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab"
	volumeB = "91d0e7aa-52c3-4b18-8f6e-ba9876543210"

	mib = int64(1) << 20
	gib = int64(1) << 30
)

// rig is a fake host that counts formats, and whose tools a test can replace.
type rig struct {
	*fakehost.Host
	*disk.Manager

	t       *testing.T
	formats int
	repairs int
	probe   func(device string) (disk.Signature, error)
	grow    func(device, path string) error
	bind    func(source, path string, readOnly bool) error
	repair  error
}

// tools is the rig as a disk.Host.
type tools struct {
	*fakehost.Host
	rig *rig
}

func (h tools) Probe(device string) (disk.Signature, error) { return h.rig.probe(device) }
func (h tools) Grow(device, path string) error              { return h.rig.grow(device, path) }
func (h tools) Bind(source, path string, ro bool) error     { return h.rig.bind(source, path, ro) }

func (h tools) Repair(string, string) error {
	h.rig.repairs++
	return h.rig.repair
}

func (h tools) Format(device, fsType string) error {
	h.rig.formats++
	return h.Host.Format(device, fsType)
}

func newRig(t *testing.T) *rig {
	t.Helper()
	host := fakehost.New(t.TempDir())
	r := &rig{Host: host, t: t, probe: host.Probe, grow: host.Grow, bind: host.Bind}
	r.Manager = disk.NewManager(tools{host, r}, slog.New(slog.DiscardHandler))
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.Root(), name) }

func (r *rig) attach(volumeID string, size int64) string {
	r.t.Helper()
	device, err := r.Attach(volumeID, size)
	check(r.t, err)
	return device
}

// write makes a file below the host's root; content that starts with "->" makes a link.
func (r *rig) write(name, content string) {
	r.t.Helper()
	check(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o750))
	if target, ok := strings.CutPrefix(content, "->"); ok {
		check(r.t, os.Symlink(target, r.path(name)))
		return
	}
	check(r.t, os.WriteFile(r.path(name), []byte(content), 0o600))
}

func (r *rig) staging(volumeID string) disk.Staging {
	return disk.Staging{VolumeID: volumeID, Path: r.path("staging/" + volumeID)}
}

func (r *rig) publication(volumeID string) disk.Publication {
	return disk.Publication{VolumeID: volumeID, StagingPath: r.staging(volumeID).Path, Path: r.path("pod/" + volumeID)}
}

// stage attaches and stages a volume of 1 GiB, and returns its device.
func (r *rig) stage(volumeID string) string {
	r.t.Helper()
	device := r.attach(volumeID, gib)
	check(r.t, r.Stage(r.t.Context(), r.staging(volumeID)))
	return device
}

func (r *rig) mount(path string) *disk.Mount {
	r.t.Helper()
	mounted, err := r.MountAt(path)
	check(r.t, err)
	return mounted
}

func (r *rig) wantUntouched(path string) {
	r.t.Helper()
	if mounted := r.mount(path); r.formats != 0 || mounted != nil {
		r.t.Errorf("got %d formats and the mount %+v, want neither", r.formats, mounted)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError accepts any kind of error if kind is nil.
func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	wrongKind := kind != nil && !errors.Is(err, kind)
	if err == nil || wrongKind || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one of the kind %v that says %q", err, kind, text)
	}
}

func writeAt(t *testing.T, device string, offset int64, data []byte) {
	t.Helper()
	f, err := os.OpenFile(device, os.O_WRONLY, 0)
	check(t, err)
	_, err = f.WriteAt(data, offset)
	check(t, err)
	check(t, f.Close())
}
