package csi

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/volume"
)

// statusOf translates an error of package volume. The sidecars take Unavailable, DeadlineExceeded and Aborted to mean
// that work may be going on, and any other code to mean that nothing is left behind.
func statusOf(err error) error {
	if err == nil {
		return nil
	}

	codeOfKind := map[error]codes.Code{
		volume.ErrNotFound:    codes.NotFound,
		volume.ErrInvalid:     codes.InvalidArgument,
		volume.ErrOutOfRange:  codes.OutOfRange,
		volume.ErrExists:      codes.AlreadyExists,
		volume.ErrBlocked:     codes.FailedPrecondition,
		volume.ErrExhausted:   codes.ResourceExhausted,
		volume.ErrBusy:        codes.Aborted,
		volume.ErrBadMarker:   codes.Aborted,
		volume.ErrUnfinished:  codes.DeadlineExceeded,
		volume.ErrUnavailable: codes.Unavailable,
		volume.ErrDenied:      codes.PermissionDenied,
	}
	code, known := codeOfKind[volume.KindOf(err)]
	if !known {
		code = codes.Internal
	}
	return status.Error(code, err.Error())
}

// isNotFound reports whether package volume has proved that something does not exist.
func isNotFound(err error) bool { return errors.Is(volume.KindOf(err), volume.ErrNotFound) }

// invalidArgument gives a fault of the request its code.
func invalidArgument(err error) error { return status.Error(codes.InvalidArgument, err.Error()) }

// field is a part of a request that must be there.
type field struct {
	name    string
	present bool
}

// textField is a field that must not be empty.
func textField(name, value string) field { return field{name: name, present: value != ""} }

// require fails for the first field that is missing.
func require(fields ...field) error {
	for _, f := range fields {
		if !f.present {
			return status.Errorf(codes.InvalidArgument, "%s is required", f.name)
		}
	}
	return nil
}

func checkMaxEntries(limit int) error {
	if limit < 0 {
		return status.Errorf(codes.InvalidArgument, "max_entries is %d, but must not be negative", limit)
	}
	return nil
}
