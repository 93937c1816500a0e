package disk

import (
	"os"
	"slices"
	"strings"
)

const (
	// virtioSlots is the number of disks that fit beside the usual devices on a PCI bus.
	virtioSlots = 26
	// scsiSlots is the number of disks that Nova puts on a virtio-scsi controller.
	scsiSlots = 256
)

// AttachLimit estimates how many volumes this server can take in all. The answer does not depend on how
// many it has now, as Kubernetes counts those itself.
func (m *Manager) AttachLimit() (int, error) {
	names, err := listFolder(m.sysfs("block"))
	if err != nil {
		return 0, err
	}

	slots, prefix := virtioSlots, "vd"
	if !slices.Contains(names, "vda") && m.hasVirtioSCSI() {
		slots, prefix = scsiSlots, "sd"
	}

	slots-- // the root disk, which may be a volume
	for _, name := range names {
		// Swap, ephemeral disks and a FAT config drive have no serial.
		if strings.HasPrefix(name, prefix) && name != prefix+"a" && m.kernelSerial(name) == "" {
			slots--
		}
	}
	return max(slots, 1), nil // 0 would mean no limit
}

func (m *Manager) hasVirtioSCSI() bool {
	hosts, _ := listFolder(m.sysfs("class/scsi_host")) // if unreadable, the lower estimate stands
	return slices.ContainsFunc(hosts, func(host string) bool {
		driver, err := os.ReadFile(m.sysfs("class/scsi_host", host, "proc_name"))
		return err == nil && normalize(driver) == "virtio_scsi"
	})
}
