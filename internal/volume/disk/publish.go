package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cleat/internal/fault"
)

// Publication asks for a staged volume at a pod's path.
type Publication struct {
	VolumeID    string
	StagingPath string
	Path        string
	// Block asks for the device node in place of the filesystem.
	Block bool
	// ReadOnly is what the pod asked for.
	ReadOnly bool
	// ReaderOnly is the volume's access mode. It makes a new mount read-only too, but accepts a
	// writable one that is already there, as other drivers make them.
	ReaderOnly bool
}

// Publish binds a volume to a pod's path.
func (m *Manager) Publish(ctx context.Context, p Publication) error {
	dev, err := m.awaitDevice(ctx, p.VolumeID)
	if err != nil {
		return err
	}

	source, readOnly := dev.path, p.ReadOnly || p.ReaderOnly
	if !p.Block {
		staged, err := m.stagedMount(dev, p.StagingPath)
		if err != nil {
			return err
		}
		source = p.StagingPath
		readOnly = readOnly || staged.ReadOnly || staged.FilesystemReadOnly
	}

	mounted, err := m.host.MountAt(p.Path)
	if err != nil {
		return err
	}
	if mounted == nil {
		return m.bind(source, p, readOnly)
	}

	// The path is mounted already, which is fine if it is what was asked for.
	isBlockMount := mounted.FSType == ""
	if mounted.Device != dev.number || p.Block != isBlockMount {
		return faultf(ErrConflict, "%s is a mount of something other than %s", p.Path, source).
			WithFix("recreate the pod")
	}
	wronglyWritable := p.ReadOnly && !mounted.ReadOnly
	wronglyReadOnly := !readOnly && mounted.ReadOnly
	if wronglyWritable || wronglyReadOnly {
		return faultf(ErrConflict, "%s is already published with the opposite read-only setting", p.Path).
			WithFix("recreate the pod")
	}
	return nil
}

// stagedMount returns the disk's mount at the staging path. Without one, binding the bare folder would send the pod's
// data to the root disk.
func (m *Manager) stagedMount(dev device, stagingPath string) (*Mount, error) {
	staged, err := m.host.MountAt(stagingPath)
	if err != nil {
		return nil, err
	}
	if staged == nil || staged.Device != dev.number {
		return nil, faultf(ErrRefused, "%s is not mounted at %s", dev.path, stagingPath).
			WithFix("the volume must be staged first; if it was, restart the kubelet")
	}
	return staged, nil
}

func (m *Manager) bind(source string, p Publication, readOnly bool) error {
	if err := makeMountPoint(p); err != nil {
		return fmt.Errorf("make the mount point: %w", err)
	}
	if err := m.host.Bind(source, p.Path, readOnly); err != nil {
		// Binding takes two steps, and the first alone may leave the path writable.
		releaseErr := m.Release(p.VolumeID, p.Path)
		return errors.Join(fmt.Errorf("bind %s to %s: %w", source, p.Path, err), releaseErr)
	}
	m.log.Info("Published a volume", "volume", p.VolumeID, "path", p.Path, "readOnly", readOnly)
	return nil
}

func makeMountPoint(p Publication) error {
	if !p.Block {
		return os.MkdirAll(p.Path, folderMode)
	}
	if err := os.MkdirAll(filepath.Dir(p.Path), folderMode); err != nil {
		return err
	}
	f, err := os.OpenFile(p.Path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// Release undoes Stage or Publish: it unmounts the path and removes it, if it is empty.
// It works when the disk is gone.
func (m *Manager) Release(volumeID, path string) error {
	// cinder-csi-plugin stacks one more mount on a raw block volume's path with every repeated call.
	const deepestStack = 1000
	for range deepestStack {
		mounted, err := m.host.MountAt(path)
		if err != nil {
			return err
		}
		if mounted == nil {
			return removeMountPoint(path)
		}
		if err := m.host.Unmount(path); err != nil {
			return fault.Errorf("unmount %s: %w", path, err).WithFix("end the processes that still use it")
		}
		m.log.Info("Unmounted a volume", "volume", volumeID, "path", path)
	}
	return fmt.Errorf("%s is still mounted after %d unmounts", path, deepestStack)
}

func removeMountPoint(path string) error {
	info, err := os.Lstat(path)
	isFileWithData := err == nil && info.Mode().IsRegular() && info.Size() > 0
	if isFileWithData {
		return faultf(ErrRefused, "%s is a file with data and not a mount point, so it was kept", path).
			WithFix("move it away")
	}

	err = os.Remove(path)
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrExist):
		return faultf(ErrRefused,
			"%s holds files that are on the node's own disk and not on the volume, so it was kept", path).
			WithFix("move them away")
	}
	return fmt.Errorf("remove the mount point: %w", err)
}
