package disk

import (
	"errors"
	"fmt"
)

// Usage measures the volume that is staged or published at path.
func (m *Manager) Usage(volumeID, path string) (Usage, error) {
	dev, mounted, err := m.locate(volumeID, path)
	if err != nil {
		return Usage{}, err
	}
	if mounted.FSType == "" {
		size, err := dev.size()
		return Usage{Bytes: Amount{Total: size}}, err
	}
	return m.host.Usage(path)
}

// Fault is something wrong with a volume on this server.
type Fault struct {
	// Reason is one CamelCase word that stays the same between releases.
	Reason  string
	Message string
	// Readable is set when the volume's data can still be read.
	Readable bool
}

// Diagnose returns nil if nothing is wrong with the volume's disk and, given a path, its mount there.
func (m *Manager) Diagnose(volumeID, path string) (*Fault, error) {
	dev, err := m.find(volumeID)
	switch {
	case errors.Is(err, ErrNotFound):
		return &Fault{Reason: "DiskMissing", Message: err.Error()}, nil
	case errors.Is(err, ErrRefused):
		return &Fault{Reason: "DiskAmbiguous", Message: err.Error()}, nil
	case err != nil || path == "":
		return nil, err
	}
	mounted, err := m.host.MountAt(path)
	switch {
	case err != nil:
		return nil, err
	case mounted == nil || mounted.Device != dev.number:
		return &Fault{Reason: "NotMounted", Message: fmt.Sprintf("%s is not mounted at %s: recreate the pod", dev.path, path)}, nil
	case mounted.FSType == "":
		return nil, nil
	case mounted.FilesystemReadOnly && !mounted.ReadOnly:
		return &Fault{Reason: "FilesystemReadOnly", Readable: true,
			Message: fmt.Sprintf("the filesystem on %s has become read-only: see the kernel's log", dev.path)}, nil
	}
	if _, err := m.host.Usage(path); err != nil {
		return &Fault{Reason: "FilesystemFailed", Message: err.Error() + ": see the kernel's log"}, nil
	}
	return nil, nil
}
