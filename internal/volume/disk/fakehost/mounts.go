package fakehost

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"cleat/internal/volume/disk"
)

// header is all there is to a filesystem. It is stored at the start of its disk, so it goes along with a copy.
type header struct {
	fsType, uuid string
	size         int64
}

const headerFormat = "fakefs %s %s %d\n"

// readHeader returns the zero value for a disk without one.
func readHeader(device string) (header, error) {
	f, err := os.Open(device) //nolint:gosec // The path is a test's own.
	if err != nil {
		return header{}, err
	}
	defer f.Close()
	var h header
	fields, _ := fmt.Fscanf(bufio.NewReader(io.LimitReader(f, 128)), headerFormat, &h.fsType, &h.uuid, &h.size)
	if fields < 3 {
		return header{}, nil
	}
	return h, nil
}

// writeHeader stores a filesystem that fills the disk.
func writeHeader(device string, h header) error {
	f, err := os.OpenFile(device, os.O_WRONLY, 0) //nolint:gosec // The path is a test's own.
	if err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = f.WriteAt(fmt.Appendf(nil, headerFormat, h.fsType, h.uuid, size), 0)
	}
	closeErr := f.Close()
	return errors.Join(err, closeErr)
}

// Probe implements disk.Host. It knows only the filesystems that Format makes.
func (*Host) Probe(device string) (disk.Signature, error) {
	h, err := readHeader(device)
	return disk.Signature{Type: h.fsType, IsFilesystem: h.fsType != ""}, err
}

// Format implements disk.Host. Like mkfs.ext4, it overwrites whatever is there.
func (*Host) Format(device, fsType string) error {
	return writeHeader(device, header{fsType: fsType, uuid: rand.Text()})
}

// Repair implements disk.Host. A header cannot be damaged.
func (*Host) Repair(string, string) error { return nil }

// Grow implements disk.Host.
func (h *Host) Grow(device, path string) error {
	if m := h.top(path); m == nil || m.ReadOnly {
		return fmt.Errorf("%s is not mounted for writing", path)
	}
	fs, err := readHeader(device)
	if err != nil {
		return err
	}
	return writeHeader(device, fs)
}

// FilesystemSize implements disk.Host.
func (*Host) FilesystemSize(device, _, _ string) (int64, error) {
	h, err := readHeader(device)
	return h.size, err
}

type mounted struct {
	disk.Mount
	device, uuid string
}

func (h *Host) top(path string) *mounted {
	h.mu.Lock()
	defer h.mu.Unlock()
	stack := h.mounts[filepath.Clean(path)]
	if len(stack) == 0 {
		return nil
	}
	return new(stack[len(stack)-1])
}

func (h *Host) push(path string, m mounted) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() != (m.FSType != "") {
		return fmt.Errorf("%s is the wrong kind of mount point", path)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	path = filepath.Clean(path)
	h.mounts[path] = append(h.mounts[path], m)
	return nil
}

// MountAt implements disk.Host.
func (h *Host) MountAt(path string) (*disk.Mount, error) {
	if m := h.top(path); m != nil {
		return &m.Mount, nil
	}
	return nil, nil
}

// Mount implements disk.Host. Like Linux, it refuses a second XFS with one UUID unless told nouuid.
func (h *Host) Mount(device, path, fsType string, flags []string) error {
	fs, err := readHeader(device)
	if err != nil {
		return err
	}

	isOlderExt := fs.fsType == "ext2" || fs.fsType == "ext3"
	readByExt4 := fsType == "ext4" && isOlderExt
	if fs.fsType != fsType && !readByExt4 {
		return fmt.Errorf("%s holds no %s filesystem", device, fsType)
	}
	if fsType == "xfs" && !slices.Contains(flags, "nouuid") && h.isUUIDMountedElsewhere(device, fs.uuid) {
		return fmt.Errorf("the filesystem on %s has a duplicate UUID", device)
	}
	number, err := h.DeviceNumber(device)
	if err != nil {
		return err
	}
	readOnly := slices.Contains(flags, "ro")
	return h.push(path, mounted{
		Mount:  disk.Mount{Device: number, FSType: fsType, ReadOnly: readOnly, FilesystemReadOnly: readOnly},
		device: device,
		uuid:   fs.uuid,
	})
}

func (h *Host) isUUIDMountedElsewhere(device, uuid string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, stack := range h.mounts {
		if slices.ContainsFunc(stack, func(m mounted) bool { return m.uuid == uuid && m.device != device }) {
			return true
		}
	}
	return false
}

// Bind implements disk.Host. The source is a mount or a device.
func (h *Host) Bind(source, path string, readOnly bool) error {
	m := h.top(source)
	if m == nil {
		number, err := h.DeviceNumber(source)
		if err != nil {
			return err
		}
		m = &mounted{Mount: disk.Mount{Device: number}, device: source}
	}
	m.ReadOnly = readOnly
	return h.push(path, *m)
}

// Unmount implements disk.Host.
func (h *Host) Unmount(path string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	path = filepath.Clean(path)
	stack := h.mounts[path]
	if len(stack) == 0 {
		return fmt.Errorf("%s is not mounted", path)
	}
	h.mounts[path] = stack[:len(stack)-1]
	return nil
}

// Usage implements disk.Host. The header counts as one block and one inode.
func (h *Host) Usage(path string) (disk.Usage, error) {
	const block, bytesPerInode = 4096, 16384
	m := h.top(path)
	if m == nil {
		return disk.Usage{}, fmt.Errorf("%s is not mounted", path)
	}
	fs, err := readHeader(m.device)
	inodes := fs.size / bytesPerInode
	return disk.Usage{
		Bytes:  disk.Amount{Total: fs.size, Used: block, Available: fs.size - block},
		Inodes: disk.Amount{Total: inodes, Used: 1, Available: inodes - 1},
	}, err
}
