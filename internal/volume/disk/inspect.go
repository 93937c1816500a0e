package disk

import (
	"errors"

	"cleat/internal/fault"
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

// HealthProblem is something wrong with a volume on this server.
type HealthProblem struct {
	// Reason is one CamelCase word that stays the same between releases.
	Reason string
	// Err describes the problem and carries its fix.
	Err error
	// Readable is set when the volume's data can still be read.
	Readable bool
}

const seeKernelLog = "see the kernel's log"

// Diagnose returns nil if nothing is wrong with the volume's disk and, given a path, its mount there.
func (m *Manager) Diagnose(volumeID, path string) (*HealthProblem, error) {
	dev, err := m.find(volumeID)
	switch {
	case errors.Is(err, ErrNotFound):
		return &HealthProblem{Reason: "DiskMissing", Err: err}, nil
	case errors.Is(err, ErrRefused):
		return &HealthProblem{Reason: "DiskAmbiguous", Err: err}, nil
	case err != nil || path == "":
		return nil, err
	}

	mounted, err := m.host.MountAt(path)
	switch {
	case err != nil:
		return nil, err
	case mounted == nil || mounted.Device != dev.number:
		problem := fault.Errorf("%s is not mounted at %s", dev.path, path).WithFix("recreate the pod")
		return &HealthProblem{Reason: "NotMounted", Err: problem}, nil
	case mounted.FSType == "":
		return nil, nil
	case mounted.FilesystemReadOnly && !mounted.ReadOnly:
		problem := fault.Errorf("the filesystem on %s has become read-only", dev.path).WithFix(seeKernelLog)
		return &HealthProblem{Reason: "FilesystemReadOnly", Err: problem, Readable: true}, nil
	}

	if _, err := m.host.Usage(path); err != nil {
		return &HealthProblem{Reason: "FilesystemFailed", Err: fault.Wrap(err).WithFix(seeKernelLog)}, nil
	}
	return nil, nil
}
