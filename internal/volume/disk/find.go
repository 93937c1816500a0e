package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// shortSerial is the length to which virtio, ATA and NVMe cut a serial.
const shortSerial = 20

type device struct {
	path   string
	number uint64
}

// size is read from the device on each call, as an expansion changes it.
func (d device) size() (int64, error) {
	f, err := os.Open(d.path)
	if err != nil {
		return 0, fmt.Errorf("read the disk's size: %w", err)
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, fmt.Errorf("read the disk's size: %w", err)
	}
	return size, nil
}

// awaitDevice is find for a volume that was only just attached.
func (m *Manager) awaitDevice(ctx context.Context, volumeID string) (dev device, err error) {
	err = await(ctx, ErrNotFound, func() error {
		dev, err = m.find(volumeID)
		return err
	}, func() {
		if err := m.host.ScanBuses(); err != nil {
			m.log.Debug("Could not scan for new disks", "error", err)
		}
	})
	return dev, err
}

// find returns the one disk that carries the volume's ID. It asks both the kernel, which needs no
// udev and is never out of date, and udev's links, which cover disks the kernel says nothing about.
func (m *Manager) find(volumeID string) (device, error) {
	id := serial(strings.ToLower(volumeID))
	byKernel, err := m.namesInSysfs(id)
	if err != nil {
		return device{}, err
	}
	byLink, err := m.namesInLinks(id)
	if err != nil {
		return device{}, err
	}

	found := map[uint64]string{}
	for _, name := range append(byKernel, byLink...) {
		path := filepath.Join(m.host.Root(), "dev", name)
		number, err := m.host.DeviceNumber(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // not there yet, gone already, or a hidden path to an NVMe namespace
		}
		if err != nil {
			return device{}, fmt.Errorf("inspect the disk with serial %q: %w", id.short(), err)
		}
		found[number] = path
	}

	if len(found) > 1 {
		paths := strings.Join(slices.Sorted(maps.Values(found)), ", ")
		return device{}, faultf(ErrRefused, "the disks %s all have the serial %q, so none was touched", paths, id.short()).
			WithFix("detach those that are not this volume")
	}
	for number, path := range found {
		return device{path: path, number: number}, nil
	}
	return device{}, faultf(ErrNotFound, "no disk has a serial that begins %q", id.short()).
		WithFix("check that Nova has attached the volume to this server, " +
			"and that the driver sees the host's /dev")
}

func (m *Manager) namesInSysfs(id serial) ([]string, error) {
	names, err := listFolder(m.sysfs("block"))
	return slices.DeleteFunc(names, func(name string) bool {
		return !id.is(m.kernelSerial(name)) && !id.isWWID(m.kernelWWID(name))
	}), err
}

// namesInLinks returns the disks that udev's links name. It leaves out those whose identity the kernel reports, since
// after a detach and an attach udev's old link can point at the new disk for a while.
func (m *Manager) namesInLinks(id serial) ([]string, error) {
	folder := filepath.Join(m.host.Root(), "dev/disk/by-id")
	links, err := listFolder(folder)
	if err != nil {
		return nil, err
	}

	var names []string
	for _, link := range links {
		bySerial, byWWID := id.inSerialLink(strings.ToLower(link)), id.inWWIDLink(strings.ToLower(link))
		if !bySerial && !byWWID {
			continue
		}
		target, err := os.Readlink(filepath.Join(folder, link))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("follow a disk's link: %w", err)
		}
		name := filepath.Base(target)
		if m.onlyLinkIdentifies(name, bySerial, byWWID) {
			names = append(names, name)
		}
	}
	return names, nil
}

// onlyLinkIdentifies reports whether a link names a disk by a serial or a WWID of which the kernel says nothing.
func (m *Manager) onlyLinkIdentifies(name string, bySerial, byWWID bool) bool {
	serialUnknown := bySerial && !m.kernelKnowsSerial(name)
	wwidUnknown := byWWID && m.kernelWWID(name) == ""
	return serialUnknown || wwidUnknown
}

// kernelKnowsSerial is also true of a virtio disk that is known to have none, such as the root disk.
func (m *Manager) kernelKnowsSerial(name string) bool {
	_, err := os.ReadFile(m.sysfs("block", name, "serial"))
	return err == nil || m.kernelSerial(name) != ""
}

// kernelSerial is empty when the disk has none.
func (m *Manager) kernelSerial(name string) string {
	const vpdHeader = 4
	page, err := os.ReadFile(m.sysfs("block", name, "device/vpd_pg80"))
	if err == nil && len(page) > vpdHeader {
		return normalize(page[vpdHeader:]) // SCSI
	}
	return m.attribute(name, "serial", "device/serial") // virtio, NVMe
}

func (m *Manager) kernelWWID(name string) string { return m.attribute(name, "wwid", "device/wwid") }

func (m *Manager) attribute(name string, files ...string) string {
	for _, file := range files {
		text, err := os.ReadFile(m.sysfs("block", name, file))
		if err == nil {
			return normalize(text)
		}
	}
	return ""
}

func (m *Manager) sysfs(parts ...string) string {
	return filepath.Join(m.host.Root(), "sys", filepath.Join(parts...))
}

func normalize(text []byte) string { return strings.ToLower(strings.Trim(string(text), " \n\x00")) }

// listFolder takes a missing folder for an empty one: udev makes by-id only with its first link.
func listFolder(path string) ([]string, error) {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list disks: %w", err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, nil
}

// serial is a volume's ID in lower case.
type serial string

func (s serial) short() string { return string(s[:min(len(s), shortSerial)]) }
func (s serial) hex() string   { return strings.ReplaceAll(string(s), "-", "") }

func (s serial) is(text string) bool {
	wholeOrCut := text == string(s) || text == s.short()
	return text != "" && wholeOrCut
}

func (s serial) isWWID(text string) bool {
	return text == "naa."+s.hex() || text == "eui."+s.hex() || text == "uuid."+string(s)
}

func (s serial) inWWIDLink(link string) bool {
	return link == "wwn-0x"+s.hex() || link == "nvme-eui."+s.hex() || link == "nvme-uuid."+string(s)
}

// inSerialLink knows virtio-SERIAL and BUS-MODEL_SERIAL, and so no link to a partition.
func (s serial) inSerialLink(link string) bool {
	bus, rest, _ := strings.Cut(link, "-")
	switch bus {
	case "virtio":
		return s.is(rest)
	case "nvme":
		rest = strings.TrimSuffix(rest, "_1") // the first namespace
		fallthrough
	case "scsi", "ata":
		return s.is(rest[strings.LastIndex(rest, "_")+1:])
	}
	return false
}
