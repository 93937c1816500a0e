//go:build drivetools

package metadata

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// TestDrivesFromNovasTools needs the Debian packages genisoimage, dosfstools, mtools and fdisk.
func TestDrivesFromNovasTools(t *testing.T) {
	top := t.TempDir()
	if output, err := exec.Command("testdata/make-drives", top).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, name := range []string{"nova.iso", "vfat-lower.img", "vfat-upper.img", "ironic.img", "no-latest.iso", "joliet.iso", "plain.iso", "logical.img"} {
		dev := t.TempDir()
		check(t, os.Rename(filepath.Join(top, name), filepath.Join(dev, "vdb")))
		got, err := searchDrive(t.Context(), dev)
		if err != nil || got.UUID != ownID || got.AvailabilityZone != "az-2" || got.Name != "Worker 1" || len(got.Devices) != 3 {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	got, err := readDrive(t, filepath.Join(top, "truncated.iso"))
	wantError(t, got, err, "the drive is damaged", latest)
}
