package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cleat/internal/fault"
)

const (
	defaultFSType = "ext4"
	folderMode    = 0o750
)

// Staging asks for a volume's filesystem at a path.
type Staging struct {
	VolumeID string
	Path     string
	// FSType may be empty: then any filesystem that Stage could have made will do, and a new one is ext4.
	FSType   string
	Flags    []string
	ReadOnly bool
	// Grow is for a copy, whose filesystem may be smaller than its disk.
	Grow  bool
	Fresh Fresh
}

// StageBlock waits for a raw block volume's disk, which needs no preparing.
func (m *Manager) StageBlock(ctx context.Context, volumeID string) error {
	_, err := m.awaitDevice(ctx, volumeID)
	return err
}

// Stage mounts a volume's filesystem, and first makes one if the disk is blank.
func (m *Manager) Stage(ctx context.Context, s Staging) error {
	dev, err := m.awaitDevice(ctx, s.VolumeID)
	if err != nil {
		return err
	}

	writeProtected := m.attribute(filepath.Base(dev.path), "ro") == "1" // Cinder's readonly flag
	s.ReadOnly = s.ReadOnly || writeProtected || asksReadOnly(s.Flags)

	mounted, err := m.host.MountAt(s.Path)
	if err != nil {
		return err
	}
	if mounted != nil {
		return m.finishStaging(dev, s)
	}

	if err := m.mountFilesystem(dev, s); err != nil {
		return err
	}
	if err := m.finishStaging(dev, s); err != nil {
		// The kubelet does not unstage after a failure, so the disk would be detached while mounted.
		unmountErr := m.host.Unmount(s.Path)
		return errors.Join(err, unmountErr)
	}
	m.log.Info("Staged a volume", "volume", s.VolumeID, "device", dev.path, "path", s.Path)
	return nil
}

func (m *Manager) mountFilesystem(dev device, s Staging) error {
	if err := os.MkdirAll(s.Path, folderMode); err != nil {
		return fmt.Errorf("make the staging folder: %w", err)
	}
	fsType, err := m.ensureFilesystem(dev, s)
	if err != nil {
		return err
	}

	flags := slices.Clone(s.Flags)
	if fsType == "xfs" {
		flags = append(flags, "nouuid") // a copy shares its source's UUID
	}
	if s.ReadOnly {
		flags = append(flags, "ro")
	}
	if err := m.host.Mount(dev.path, s.Path, fsType, flags); err != nil {
		return fault.Errorf("mount the %s filesystem on %s: %w", fsType, dev.path, withoutOptionValues(err, s.Flags)).
			WithFix("check the volume's mountOptions and the kernel's log")
	}
	return nil
}

// ensureFilesystem returns the type to mount the disk as.
func (m *Manager) ensureFilesystem(dev device, s Staging) (string, error) {
	found, err := m.host.Probe(dev.path)
	if err != nil {
		return "", fmt.Errorf("cannot tell what %s holds, so it was left alone: %w", dev.path, err)
	}
	if found == (Signature{}) {
		fsType := cmp.Or(s.FSType, defaultFSType)
		return fsType, m.formatBlank(dev, s, fsType)
	}

	if !found.IsFilesystem {
		return "", faultf(ErrRefused,
			"%s holds %s and no filesystem of its own, so it was left alone", dev.path, found.describe()).
			WithFix("use it with volumeMode Block")
	}
	if !fits(found.Type, s.FSType) {
		wanted := cmp.Or(s.FSType, defaultFSType)
		return "", faultf(ErrRefused, "%s holds %s and not %s, so it was left alone", dev.path, found.describe(), wanted).
			WithFix("set the PersistentVolume's fsType to %q", found.Type)
	}

	if !s.ReadOnly {
		if err := m.host.Repair(dev.path, found.Type); err != nil {
			return "", fault.Errorf("check the filesystem on %s: %w", dev.path, err).
				WithFix("take a snapshot, then repair it by hand")
		}
	}
	return cmp.Or(s.FSType, found.Type), nil
}

func (m *Manager) formatBlank(dev device, s Staging, fsType string) error {
	if err := proveBlank(dev, s.Fresh); err != nil {
		return err
	}
	if !canFormat(fsType) {
		return faultf(ErrUnsupported, "cannot make a %q filesystem", fsType).
			WithFix("set fsType to ext4, xfs, btrfs, ext3 or ext2")
	}
	if s.ReadOnly {
		return faultf(ErrRefused, "%s is blank and read-only", dev.path).
			WithFix("mount it for writing once, to give it a filesystem")
	}

	// Probing takes time, in which the device's name can pass to another disk.
	again, err := m.find(s.VolumeID)
	if err != nil {
		return err
	}
	if again != dev {
		return fault.Errorf("the disk moved from %s to %s while it was examined", dev.path, again.path).
			WithFix("try again")
	}

	if err := m.host.Format(dev.path, fsType); err != nil {
		return fmt.Errorf("format %s as %s: %w", dev.path, fsType, err)
	}
	m.log.Info("Formatted a blank volume", "volume", s.VolumeID, "device", dev.path, "fsType", fsType)
	return nil
}

// finishStaging checks the mount at the staging path, whoever made it, and grows a copy.
// A writable mount may stand in for a read-only one, since Publish restricts each pod's view.
func (m *Manager) finishStaging(dev device, s Staging) error {
	mounted, err := m.host.MountAt(s.Path)
	switch {
	case err != nil:
		return err
	case mounted == nil:
		return fault.Errorf("%s is not mounted although mount succeeded", s.Path).
			WithFix("check the volume's mountOptions")
	case mounted.Device != dev.number:
		return faultf(ErrConflict, "%s is a mount of another disk than %s", s.Path, dev.path).
			WithFix("stop the pods that use it and unmount it")
	case s.FSType != "" && !fits(mounted.FSType, s.FSType):
		return faultf(ErrConflict, "%s is mounted as %s and not %s", s.Path, mounted.FSType, s.FSType).
			WithFix("unstage it first")
	case mounted.ReadOnly && !s.ReadOnly:
		return faultf(ErrConflict, "%s is mounted read-only but was asked for writing", s.Path).
			WithFix("unstage it first")
	case s.Grow && !s.ReadOnly:
		return m.growFilesystem(s.VolumeID, dev, s.Path, mounted)
	}
	return nil
}

func (s Signature) describe() string {
	switch {
	case s.IsFilesystem:
		return "a filesystem of type " + s.Type
	case s.Type != "":
		return "data of type " + s.Type
	}
	return "a partition table of type " + s.PartitionTable
}

func isExt(fsType string) bool     { return fsType == "ext2" || fsType == "ext3" || fsType == "ext4" }
func canFormat(fsType string) bool { return isExt(fsType) || fsType == "xfs" || fsType == "btrfs" }

// fits says whether a filesystem can be mounted as the wanted type. The ext4 driver also reads ext2 and ext3.
func fits(have, want string) bool {
	switch want {
	case have:
		return true
	case "":
		return canFormat(have)
	case "ext4":
		return isExt(have)
	}
	return false
}

// asksReadOnly reads flags as mount does: each may be a list, and the last word wins.
func asksReadOnly(flags []string) bool {
	readOnly := false
	for flag := range strings.SplitSeq(strings.Join(flags, ","), ",") {
		if flag == "ro" || flag == "rw" {
			readOnly = flag == "ro"
		}
	}
	return readOnly
}
