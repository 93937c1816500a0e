package disk_test

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"

	"cleat/internal/volume/disk"
)

func TestEveryStepCanBeRepeated(t *testing.T) {
	t.Run("filesystem", func(t *testing.T) { repeatEveryStep(t, false) })
	t.Run("block", func(t *testing.T) { repeatEveryStep(t, true) })
}

func repeatEveryStep(t *testing.T, block bool) {
	r := newRig(t)
	r.attach(volumeA, gib)
	s, p := r.staging(volumeA), r.publication(volumeA)
	p.Block = block

	wantFormats := 0
	for range 3 {
		if !block {
			wantFormats = 1
			check(t, r.Stage(t.Context(), s))
		}
		check(t, r.Publish(t.Context(), p))
	}
	check(t, r.Unmount(p.Path))
	if r.formats != wantFormats || r.mount(p.Path) != nil {
		t.Errorf("got %d formats and a second mount %+v", r.formats, r.mount(p.Path))
	}

	for _, path := range []string{p.Path, p.Path, s.Path, s.Path} {
		check(t, r.Release(volumeA, path))
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) || r.mount(path) != nil {
			t.Errorf("%s is still there", path)
		}
	}
}

func TestExistingFilesystemIsMountedAsItIs(t *testing.T) {
	for _, c := range []struct {
		have, ask, want string
		readOnly        bool
		repairs         int
	}{
		{"ext4", "", "ext4", false, 1},
		{"xfs", "", "xfs", false, 1},
		{"ext3", "ext4", "ext4", false, 1},
		{"vfat", "vfat", "vfat", false, 1},
		{"ext4", "ext4", "ext4", true, 0},
	} {
		r := newRig(t)
		check(t, r.Format(r.attach(volumeA, gib), c.have))
		s := r.staging(volumeA)
		s.FSType, s.ReadOnly = c.ask, c.readOnly
		check(t, r.Stage(t.Context(), s))
		got := r.mount(s.Path)
		if got.FSType != c.want || got.ReadOnly != c.readOnly || r.formats != 0 || r.repairs != c.repairs {
			t.Errorf("%+v: got %+v after %d formats and %d repairs", c, got, r.formats, r.repairs)
		}
	}
}

func TestDamagedFilesystemIsNotMounted(t *testing.T) {
	r := newRig(t)
	check(t, r.Format(r.attach(volumeA, gib), "ext4"))
	r.repair = errors.New("unexpected inconsistency")
	wantError(t, r.Stage(t.Context(), r.staging(volumeA)), r.repair, "take a snapshot")
	r.wantUntouched(r.staging(volumeA).Path)
}

func TestPathThatHoldsSomethingElse(t *testing.T) {
	r := newRig(t)
	r.stage(volumeA)
	r.stage(volumeB)
	s, p := r.staging(volumeA), r.publication(volumeA)
	check(t, r.Publish(t.Context(), p))

	wantError(t, r.Stage(t.Context(), disk.Staging{VolumeID: volumeB, Path: s.Path}), disk.ErrConflict, "another disk")
	asXFS := disk.Staging{VolumeID: volumeA, Path: s.Path, FSType: "xfs"}
	wantError(t, r.Stage(t.Context(), asXFS), disk.ErrConflict, "as ext4")
	other, readOnly, block := r.publication(volumeB), p, p
	other.Path, readOnly.ReadOnly, block.Block = p.Path, true, true
	for _, request := range []disk.Publication{other, readOnly, block} {
		wantError(t, r.Publish(t.Context(), request), disk.ErrConflict, p.Path)
	}
	if got, want := r.mount(p.Path), r.mount(s.Path); *got != *want {
		t.Errorf("the pod's mount became %+v, want %+v", got, want)
	}
}

func TestPublishNeedsThisVolumeStaged(t *testing.T) {
	r := newRig(t)
	r.attach(volumeA, gib)
	r.stage(volumeB)
	p := r.publication(volumeA)
	check(t, os.MkdirAll(p.StagingPath, 0o750))
	wantError(t, r.Publish(t.Context(), p), disk.ErrRefused, "staged first")
	p.StagingPath = r.staging(volumeB).Path
	wantError(t, r.Publish(t.Context(), p), disk.ErrRefused, "staged first")
	if got := r.mount(p.Path); got != nil {
		t.Errorf("published %+v", got)
	}
}

func TestHalfMadeReadOnlyMountIsRemoved(t *testing.T) {
	r := newRig(t)
	r.stage(volumeA)
	r.bind = func(source, path string, _ bool) error {
		err := r.Bind(source, path, false)
		return errors.Join(err, errors.New("remount failed"))
	}
	p := r.publication(volumeA)
	p.ReadOnly = true
	wantError(t, r.Publish(t.Context(), p), nil, "remount failed")
	r.bind = r.Bind
	check(t, r.Publish(t.Context(), p))
	if !r.mount(p.Path).ReadOnly {
		t.Error("the mount is writable")
	}
}

func TestTakesOverMountsOfAnotherDriver(t *testing.T) {
	r := newRig(t)
	files, raw := r.attach(volumeA, gib), r.attach(volumeB, gib)
	s, p, block := r.staging(volumeA), r.publication(volumeA), r.publication(volumeB)
	check(t, os.MkdirAll(s.Path, 0o750))
	check(t, os.MkdirAll(p.Path, 0o750))
	check(t, os.WriteFile(block.Path, nil, 0o600))
	check(t, r.Format(files, "ext4"))
	check(t, r.Mount(files, s.Path, "ext4", nil))
	check(t, r.Bind(s.Path, p.Path, false))
	for range 3 {
		check(t, r.Bind(raw, block.Path, false))
	}

	s.ReadOnly, p.ReaderOnly, block.Block = true, true, true // the other driver ignores the access mode
	check(t, r.Stage(t.Context(), s))
	check(t, r.Publish(t.Context(), p))
	check(t, r.Publish(t.Context(), block))
	check(t, r.Release(volumeA, p.Path))
	check(t, r.Release(volumeA, s.Path))
	check(t, r.Release(volumeB, block.Path))
	for _, path := range []string{s.Path, p.Path, block.Path} {
		r.wantUntouched(path)
	}
}

func TestReleaseWorksWithoutDiskAndKeepsStrayData(t *testing.T) {
	r := newRig(t)
	r.stage(volumeA)
	check(t, r.Detach(volumeA))
	check(t, r.Release(volumeA, r.staging(volumeA).Path))

	r.write("stray/data", "precious")
	wantError(t, r.Release(volumeA, r.path("stray")), disk.ErrRefused, "kept")
	wantError(t, r.Release(volumeA, r.path("stray/data")), disk.ErrRefused, "kept")
	if data, err := os.ReadFile(r.path("stray/data")); string(data) != "precious" {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestExpandBelievesOnlyMeasuredSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.stage(volumeA)
		p := r.publication(volumeA)
		p.ReadOnly = true
		check(t, r.Publish(t.Context(), p))
		e := disk.Expansion{VolumeID: volumeA, Path: p.Path, StagingPath: p.StagingPath, Bytes: 2 * gib}
		const encrypted = 2*gib - 16*mib // less a LUKS header
		r.attach(volumeA, encrypted)

		r.grow = func(string, string) error { return nil }
		_, err := r.Expand(t.Context(), e)
		wantError(t, err, disk.ErrTooSmall, "unused")

		r.grow = r.Grow
		size, err := r.Expand(t.Context(), e)
		check(t, err)
		if usage, err := r.Manager.Usage(volumeA, p.Path); size != encrypted || usage.Bytes.Total != encrypted {
			t.Errorf("got size %d and usage %+v, %v", size, usage, err)
		}

		e.Bytes = 2*gib + 1
		_, err = r.Expand(t.Context(), e)
		wantError(t, err, disk.ErrTooSmall, "still has")
	})
}

func TestFailedStageLeavesNothingMounted(t *testing.T) {
	r := newRig(t)
	check(t, r.Format(r.attach(volumeA, gib), "ext4"))
	r.attach(volumeA, 2*gib)
	r.grow = func(string, string) error { return errors.New("permission denied") }
	s := r.staging(volumeA)
	s.Grow = true
	wantError(t, r.Stage(t.Context(), s), nil, "permission denied")
	r.wantUntouched(s.Path)
}

func TestMachineReadsMountTable(t *testing.T) {
	machine, folder := disk.NewMachine(), t.TempDir()
	check(t, os.Symlink("/proc", folder+"/link"))
	isMounted := map[string]bool{
		"/proc": true, "/proc/": true, folder + "/link": true, folder: false, folder + "/no/such": false,
	}
	for path, want := range isMounted {
		got, err := machine.MountAt(path)
		wrongType := got != nil && got.FSType != "proc"
		if err != nil || (got != nil) != want || wrongType {
			t.Errorf("%s: got %+v, %v", path, got, err)
		}
	}
}
