// Package fakehost is a disk.Host that needs no root, for tests and the demo.
//
// Its disks are sparse files, with serials and links laid out as Linux and udev would. Its
// filesystems are a one-line header and hold no files. Its mounts exist only in memory.
package fakehost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// Host is a server with virtio disks. It is safe for concurrent use.
type Host struct {
	root string

	mu         sync.Mutex
	names      map[string]string // by volume ID
	numbers    map[string]uint64 // by device path
	mounts     map[string][]mounted
	attached   func() map[string]int64
	lastNumber uint64
}

// New returns a server without disks, which keeps its files in an existing folder.
func New(folder string) *Host {
	return &Host{
		root:    folder,
		names:   map[string]string{},
		numbers: map[string]uint64{},
		mounts:  map[string][]mounted{},
	}
}

// Follow makes each scan and rescan bring the disks in line with attached, which gives the size in
// bytes of each volume that is attached to this server, by ID.
func (h *Host) Follow(attached func() map[string]int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attached = attached
}

// Attach plugs a volume in, or changes its size, and returns its device's path.
// A volume that was attached before still has its contents.
func (h *Host) Attach(volumeID string, size int64) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.attach(volumeID, size)
}

// Detach unplugs a volume, mounted or not.
func (h *Host) Detach(volumeID string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.detach(volumeID)
}

func (h *Host) attach(volumeID string, size int64) (string, error) {
	if name, ok := h.names[volumeID]; ok {
		return h.path("dev", name), os.Truncate(h.path("dev", name), size)
	}

	name := h.freeName()
	device := h.path("dev", name)
	for _, folder := range []string{"dev/disk/by-id", "detached", "sys/block/" + name} {
		if err := os.MkdirAll(h.path(folder), 0o750); err != nil {
			return "", err
		}
	}

	err := os.Rename(h.path("detached", volumeID), device)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.WriteFile(device, nil, 0o600)
	}
	h.names[volumeID] = name

	sizeErr := os.Truncate(device, size)
	serialErr := os.WriteFile(h.path("sys/block", name, "serial"), []byte(serial(volumeID)), 0o600)
	linkErr := os.Symlink("../../"+name, h.link(volumeID))
	return device, errors.Join(err, sizeErr, serialErr, linkErr)
}

func (h *Host) detach(volumeID string) error {
	name, ok := h.names[volumeID]
	if !ok {
		return fmt.Errorf("volume %s is not attached", volumeID)
	}
	delete(h.names, volumeID)
	delete(h.numbers, h.path("dev", name))

	linkErr := os.Remove(h.link(volumeID))
	sysfsErr := os.RemoveAll(h.path("sys/block", name))
	deviceErr := os.Rename(h.path("dev", name), h.path("detached", volumeID))
	return errors.Join(linkErr, sysfsErr, deviceErr)
}

// freeName gives the first of vdb to vdz, vdaa and so on that no disk has.
func (h *Host) freeName() string {
	for i := 2; ; i++ {
		letters := ""
		for n := i; n > 0; n = (n - 1) / 26 {
			letters = string(rune('a'+(n-1)%26)) + letters
		}
		if _, err := os.Stat(h.path("dev", "vd"+letters)); err != nil {
			return "vd" + letters
		}
	}
}

func serial(volumeID string) string { return volumeID[:min(len(volumeID), 20)] }

func (h *Host) link(volumeID string) string {
	return h.path("dev/disk/by-id", "virtio-"+serial(volumeID))
}

func (h *Host) path(parts ...string) string { return filepath.Join(h.root, filepath.Join(parts...)) }

// Root implements disk.Host.
func (h *Host) Root() string { return h.root }

// DeviceNumber implements disk.Host. Any file counts as a device, so a test can lay out its own.
func (h *Host) DeviceNumber(device string) (uint64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.number(device)
}

func (h *Host) number(device string) (uint64, error) {
	if _, err := os.Stat(device); err != nil {
		return 0, err
	}
	if h.numbers[device] == 0 {
		h.lastNumber++
		h.numbers[device] = h.lastNumber
	}
	return h.numbers[device], nil
}

// Rescan implements disk.Host.
func (h *Host) Rescan(string) error { return h.ScanBuses() }

// ScanBuses implements disk.Host.
func (h *Host) ScanBuses() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.attached == nil {
		return nil
	}
	sizes := h.attached()
	var errs []error
	for volumeID := range h.names {
		if _, ok := sizes[volumeID]; !ok {
			err := h.detach(volumeID)
			errs = append(errs, err)
		}
	}
	for volumeID, size := range sizes {
		_, err := h.attach(volumeID, size)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
