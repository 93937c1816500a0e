package disk_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/volume/disk"
)

const byID = "dev/disk/by-id/"

func vpdPage(serial string) string { return "\x00\x80\x00\x24" + serial }

// layOut makes two blank disks, "one" and "two", and the files given.
func layOut(t *testing.T, files map[string]string) *rig {
	t.Helper()
	r := newRig(t)
	for _, name := range []string{"dev/one", "dev/two"} {
		r.write(name, "")
		check(t, os.Truncate(r.path(name), 8*mib))
	}
	for name, content := range files {
		r.write(name, content)
	}
	return r
}

func TestFindsDiskBySerial(t *testing.T) {
	short, hex, two := volumeA[:20], strings.ReplaceAll(volumeA, "-", ""), "->../../two"
	for name, files := range map[string]map[string]string{
		"virtio link, cut":   {byID + "virtio-" + short: two},
		"virtio link, whole": {byID + "virtio-" + volumeA: two},
		"SCSI link, cut":     {byID + "scsi-0QEMU_QEMU_HARDDISK_" + short: two},
		"SCSI links, whole": {
			byID + "scsi-0QEMU_QEMU_HARDDISK_" + volumeA: two,
			byID + "scsi-SQEMU_QEMU_HARDDISK_" + volumeA: two,
		},
		"SATA link":             {byID + "ata-QEMU_HARDDISK_" + short: two},
		"WWN link":              {byID + "wwn-0x" + hex: two},
		"NVMe link":             {byID + "nvme-QEMU_NVMe_Ctrl_" + short: two},
		"NVMe namespace link":   {byID + "nvme-QEMU_NVMe_Ctrl_" + short + "_1": two},
		"NVMe UUID link":        {byID + "nvme-uuid." + volumeA: two},
		"virtio without udev":   {"sys/block/two/serial": short, "sys/block/one/serial": ""},
		"SCSI without udev":     {"sys/block/two/device/vpd_pg80": vpdPage(volumeA)},
		"WWN without udev":      {"sys/block/two/device/wwid": "naa." + hex + "\n"},
		"NVMe without udev":     {"sys/block/two/device/serial": strings.ToUpper(short) + "  \n"},
		"NVMe with hidden path": {"sys/block/two/device/serial": short, "sys/block/nvme0c0n1/device/serial": short},
		"link to a partition":   {byID + "virtio-" + short: two, byID + "virtio-" + short + "-part1": "->../../one"},
		"stale link": {
			byID + "virtio-" + short: "->../../one", "sys/block/one/serial": volumeB[:20], "sys/block/two/serial": short,
		},
		"twin in the first 20 characters": {
			"sys/block/one/device/vpd_pg80": vpdPage(short + "6c5-ffffffffffff"),
			"sys/block/two/device/vpd_pg80": vpdPage(volumeA),
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := layOut(t, files)
			check(t, r.Stage(t.Context(), r.staging(volumeA)))
			want, err := r.DeviceNumber(r.path("dev/two"))
			check(t, err)
			if got := r.mount(r.staging(volumeA).Path).Device; got != want {
				t.Errorf("mounted device %d, want %d", got, want)
			}
		})
	}
}

func TestDoubtfulMatchTouchesNothing(t *testing.T) {
	short := volumeA[:20]
	for name, c := range map[string]struct {
		files map[string]string
		kind  error
	}{
		"no disk":        {nil, disk.ErrNotFound},
		"shorter serial": {map[string]string{byID + "virtio-" + short[:19]: "->../../one"}, disk.ErrNotFound},
		"dangling link":  {map[string]string{byID + "virtio-" + short: "->../../gone"}, disk.ErrNotFound},
		"only a partition": {
			map[string]string{byID + "scsi-0QEMU_QEMU_HARDDISK_" + volumeA + "-part1": "->../../one"}, disk.ErrNotFound,
		},
		"stale link": {
			map[string]string{byID + "virtio-" + short: "->../../one", "sys/block/one/serial": volumeB[:20]}, disk.ErrNotFound,
		},
		"stale link to a disk without a serial": {
			map[string]string{byID + "virtio-" + short: "->../../one", "sys/block/one/serial": ""}, disk.ErrNotFound,
		},
		"two links": {
			map[string]string{byID + "virtio-" + short: "->../../one", byID + "virtio-" + volumeA: "->../../two"},
			disk.ErrRefused,
		},
		"two disks behind one link": {
			map[string]string{
				byID + "virtio-" + short: "->../../one", "sys/block/one/serial": short, "sys/block/two/serial": short,
			},
			disk.ErrRefused,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := layOut(t, c.files)
				wantError(t, r.Stage(t.Context(), r.staging(volumeA)), c.kind, short)
				r.wantUntouched(r.staging(volumeA).Path)
			})
		})
	}
}

func TestWaitsForDiskAndScansForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, scans := newRig(t), 0
		r.Follow(func() map[string]int64 {
			scans++
			if scans < 5 {
				return nil
			}
			return map[string]int64{volumeA: gib}
		})
		check(t, r.StageBlock(t.Context(), volumeA))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, r.StageBlock(ctx, volumeB), context.DeadlineExceeded, "no disk has a serial")
	})
}
