// Package disk turns the volumes attached to this server into mounts.
//
// It finds a disk by its serial alone, formats it only when it is blank, and keeps no state besides
// the mounts, so it can take over from another driver. Every operation can be repeated. The caller
// must run only one operation that changes a volume at a time.
//
// find.go finds the disk. stage.go formats and mounts it, after blank.go has proved it blank. publish.go binds it to
// a pod's path and unmounts. expand.go grows it, and inspect.go measures it. They act through the Host of host.go,
// which machine.go and tools.go implement for a real server.
package disk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"cleat/internal/fault"
	"cleat/internal/sleep"
)

// The kinds of failure that a caller can act on. Test for them with errors.Is.
var (
	// ErrNotFound means that no disk has the volume's serial, or that the volume is not at the path.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the path holds another volume, or this one with other settings.
	ErrConflict = errors.New("path in use")
	// ErrRefused means that going on could harm data, and that a person must look.
	ErrRefused = errors.New("refused")
	// ErrUnsupported means that the request cannot be met on any disk.
	ErrUnsupported = errors.New("unsupported")
	// ErrTooSmall means that the space Cinder added has not arrived yet.
	ErrTooSmall = errors.New("too small")
)

// kindError is an error of one of the kinds above, whose text does not repeat the kind.
type kindError struct {
	kind error
	text string
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind: kind, text: fmt.Sprintf(format, args...)}
}

// faultf is errorf for a problem that has a fix, which the caller adds with WithFix.
func faultf(kind error, format string, args ...any) *fault.Error {
	return fault.Wrap(errorf(kind, format, args...))
}

// Manager works on the disks of one host.
type Manager struct {
	host Host
	log  *slog.Logger
}

// NewManager returns a Manager that logs each change it makes.
func NewManager(host Host, log *slog.Logger) *Manager {
	return &Manager{host: host, log: log}
}

const (
	// arrivalWait is how long a disk, or a disk's new size, may take to show in the guest.
	arrivalWait = 30 * time.Second
	arrivalPoll = 500 * time.Millisecond
)

// await repeats try, for up to arrivalWait, while it fails with the error pending. It calls rescan before each repeat.
func await(ctx context.Context, pending error, try func() error, rescan func()) error {
	err := try()
	deadline := time.Now().Add(arrivalWait)

	var pause time.Duration // the first rescan comes at once
	for errors.Is(err, pending) && time.Now().Before(deadline) {
		if cause := sleep.For(ctx, pause); cause != nil {
			return fmt.Errorf("%w: %w", cause, err)
		}
		rescan()
		err = try()
		pause = arrivalPoll
	}
	return err
}
