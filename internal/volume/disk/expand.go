package disk

import (
	"context"
	"fmt"
)

const (
	// headerSlack is what a back end may keep of an encrypted volume for its LUKS header.
	headerSlack = 32 * mib
	// tailSlack is what a filesystem may leave unused because it is less than one group of blocks.
	// Both are far below Cinder's step of 1 GiB, so neither can hide a missed expansion.
	tailSlack = 128 * mib
)

// Expansion asks for a volume that Cinder has extended to be usable at its new size.
type Expansion struct {
	VolumeID string
	// Path is where the volume is staged or published.
	Path string
	// StagingPath is optional. It allows growing a volume that is published read-only.
	StagingPath string
	// Block is set when the volume is known to be raw; Path then need not be mounted yet.
	Block bool
	Bytes int64
}

// Expand waits for the disk to reach the size, grows its filesystem, and returns the disk's size.
func (m *Manager) Expand(ctx context.Context, e Expansion) (int64, error) {
	if e.Block {
		dev, err := m.find(e.VolumeID)
		if err != nil {
			return 0, err
		}
		return m.awaitSize(ctx, dev, e.Bytes)
	}

	path := e.Path
	dev, mounted, err := m.locate(e.VolumeID, path)
	if err != nil {
		return 0, err
	}

	// A filesystem can be grown only through a writable mount.
	if mounted.ReadOnly && mounted.FSType != "" && e.StagingPath != "" {
		path = e.StagingPath
		dev, mounted, err = m.locate(e.VolumeID, path)
		if err != nil {
			return 0, err
		}
	}

	size, err := m.awaitSize(ctx, dev, e.Bytes)
	if err != nil || mounted.FSType == "" {
		return size, err
	}
	return size, m.growFilesystem(e.VolumeID, dev, path, mounted)
}

// locate returns the volume's disk and its mount at path.
func (m *Manager) locate(volumeID, path string) (device, *Mount, error) {
	mounted, err := m.host.MountAt(path)
	if err != nil {
		return device{}, nil, err
	}
	if mounted == nil {
		return device{}, nil, errorf(ErrNotFound, "nothing is mounted at %s", path)
	}
	dev, err := m.find(volumeID)
	if err != nil {
		return device{}, nil, err
	}
	if mounted.Device != dev.number {
		return device{}, nil, faultf(ErrNotFound, "%s is a mount of another disk than %s", path, dev.path).
			WithFix("recreate the pods that use it")
	}
	return dev, mounted, nil
}

// awaitSize waits until the guest sees that the disk has grown to bytes, and returns its size.
func (m *Manager) awaitSize(ctx context.Context, dev device, bytes int64) (size int64, err error) {
	rescan := func() {
		if err := m.host.Rescan(dev.path); err != nil {
			m.log.Debug("Could not rescan a disk", "device", dev.path, "error", err)
		}
	}
	rescan() // if the caller names no size, await below has no reason to rescan

	wholeGiB := (bytes-1)/gib + 1
	err = await(ctx, ErrTooSmall, func() error {
		size, err = dev.size()
		if err != nil {
			return err
		}
		lacksOnlyHeader := (size+headerSlack)/gib >= wholeGiB
		if size >= bytes || lacksOnlyHeader {
			return nil
		}
		return faultf(ErrTooSmall, "%s still has %d bytes and not %d", dev.path, size, bytes).
			WithFix("if this lasts, Nova did not pass the new size on; " +
				"stop the volume's pods so that it is detached, then start them again")
	}, rescan)
	return size, err
}

// growFilesystem grows a mounted filesystem to the size of its disk, and measures it again to see that this worked.
func (m *Manager) growFilesystem(volumeID string, dev device, path string, mounted *Mount) error {
	unused, err := m.unusedBytes(dev, path, mounted.FSType)
	if err != nil || unused <= tailSlack {
		return err
	}
	if mounted.ReadOnly || mounted.FilesystemReadOnly {
		return faultf(ErrRefused, "the filesystem at %s is read-only and cannot grow", path).
			WithFix("mount it for writing")
	}

	if err := m.host.Grow(dev.path, path); err != nil {
		return fmt.Errorf("grow the filesystem on %s: %w", dev.path, err)
	}
	unused, err = m.unusedBytes(dev, path, mounted.FSType)
	if err != nil {
		return err
	}
	if unused > tailSlack {
		return faultf(ErrTooSmall, "the filesystem on %s was grown but leaves %d bytes unused", dev.path, unused).
			WithFix(seeKernelLog)
	}
	m.log.Info("Grew a filesystem", "volume", volumeID, "device", dev.path)
	return nil
}

func (m *Manager) unusedBytes(dev device, path, fsType string) (int64, error) {
	if !canFormat(fsType) {
		return 0, faultf(ErrUnsupported, "cannot grow the %s filesystem on %s", fsType, dev.path).
			WithFix("grow it by hand")
	}
	size, err := dev.size()
	if err != nil {
		return 0, err
	}
	covered, err := m.host.FilesystemSize(dev.path, path, fsType)
	if err != nil {
		return 0, fmt.Errorf("read the size of the filesystem on %s: %w", dev.path, err)
	}
	return size - covered, nil
}
