package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"cleat/internal/fault"
)

// Machine is the Host that the program runs on. Changing anything on it needs root.
type Machine struct {
	mounter func() mount.Interface
}

// NewMachine touches nothing until the Machine is used.
func NewMachine() *Machine {
	// mount.New runs umount to detect its behaviour, which a process that serves no node call can do without.
	return &Machine{mounter: sync.OnceValue(func() mount.Interface { return mount.New("") })}
}

// Root implements Host.
func (*Machine) Root() string { return "/" }

// DeviceNumber implements Host.
func (*Machine) DeviceNumber(device string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(device, &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: device, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, fmt.Errorf("%s is not a block device", device)
	}
	number := uint64(stat.Rdev) //nolint:unconvert // Rdev's type varies by platform.
	return unix.Mkdev(unix.Major(number), unix.Minor(number)), nil
}

// ScanBuses implements Host. Only SCSI needs to be asked.
func (*Machine) ScanBuses() error {
	const folder = "/sys/class/scsi_host"
	hosts, err := listFolder(folder)
	for _, host := range hosts {
		scanErr := os.WriteFile(filepath.Join(folder, host, "scan"), []byte("- - -"), 0)
		err = errors.Join(err, scanErr)
	}
	return err
}

// Rescan implements Host. A virtio disk has neither file, and learns its size unasked.
func (*Machine) Rescan(device string) error {
	for _, name := range []string{"rescan", "rescan_controller"} { // SCSI, NVMe
		path := filepath.Join("/sys/block", filepath.Base(device), "device", name)
		if _, err := os.Stat(path); err == nil {
			return os.WriteFile(path, []byte("1"), 0)
		}
	}
	return nil
}

// MountAt implements Host. It goes by the mount table, as a failed filesystem answers no stat.
func (m *Machine) MountAt(path string) (*Mount, error) {
	path, err := resolve(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for a mount: %w", err)
	}

	stack, err := mountinfo.GetMounts(func(i *mountinfo.Info) (skip, stop bool) { return i.Mountpoint != path, false })
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	if len(stack) > 0 {
		return m.describe(stack[len(stack)-1]), nil
	}

	// Before Linux 5.8 the table can miss a line while other mounts change.
	mounted, err := m.mounter().IsMountPoint(path)
	if err == nil && mounted {
		return nil, fault.Errorf("%s is mounted but missing from the mount table", path).WithFix("try again")
	}
	return nil, nil
}

// resolve gives a path as the mount table spells it.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if mount.IsCorruptedMnt(err) {
		resolved, err = filepath.EvalSymlinks(filepath.Dir(path))
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}

func (m *Machine) describe(info *mountinfo.Info) *Mount {
	readOnly := func(options string) bool { return slices.Contains(strings.Split(options, ","), "ro") }
	if number, err := m.DeviceNumber(info.Mountpoint); err == nil {
		return &Mount{Device: number, ReadOnly: readOnly(info.Options)}
	}

	major, minor := uint32(info.Major), uint32(info.Minor) //nolint:gosec // The kernel's numbers fit.
	mounted := &Mount{
		Device:             unix.Mkdev(major, minor),
		FSType:             info.FSType,
		ReadOnly:           readOnly(info.Options),
		FilesystemReadOnly: readOnly(info.VFSOptions),
	}
	if info.FSType == "btrfs" { // the mount table has a virtual device number for it
		if number, err := m.DeviceNumber(info.Source); err == nil {
			mounted.Device = number
		}
	}
	return mounted
}

// Mount implements Host. It does not use mount-utils, which logs what mount prints, and that may quote a secret
// option.
func (*Machine) Mount(device, path, fsType string, flags []string) error {
	args := []string{"-t", fsType}
	if len(flags) > 0 {
		args = append(args, "-o", strings.Join(flags, ","))
	}
	_, err := run("mount", append(args, device, path)...)
	return err
}

// Bind implements Host.
func (m *Machine) Bind(source, path string, readOnly bool) error {
	access := "rw"
	if readOnly {
		access = "ro"
	}
	// mount-utils passes only the sensitive options to the first of its two steps.
	return m.mounter().MountSensitiveWithoutSystemd(source, path, "", []string{"bind"}, []string{access})
}

// Unmount implements Host.
func (m *Machine) Unmount(path string) error { return m.mounter().Unmount(path) }

// Usage implements Host.
//
//nolint:gosec,unconvert // The fields' types vary by platform, and no disk has 2^63 of anything.
func (*Machine) Usage(path string) (Usage, error) {
	// A filesystem that has shut down still answers statfs, but not stat.
	if _, err := os.Stat(path); err != nil {
		return Usage{}, fmt.Errorf("measure the filesystem: %w", err)
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Usage{}, fmt.Errorf("measure the filesystem at %s: %w", path, err)
	}
	block := int64(stat.Bsize)
	return Usage{
		Bytes: Amount{
			Total:     int64(stat.Blocks) * block,
			Used:      int64(stat.Blocks-stat.Bfree) * block,
			Available: int64(stat.Bavail) * block,
		},
		Inodes: Amount{Total: int64(stat.Files), Used: int64(stat.Files - stat.Ffree), Available: int64(stat.Ffree)},
	}, nil
}
