package volume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// The kinds of failure. KindOf gives the one that an error belongs to, and package csi gives each its gRPC code.
var (
	ErrNotFound    = errors.New("not found")
	ErrInvalid     = errors.New("the request is wrong")
	ErrOutOfRange  = errors.New("no such size is possible")
	ErrExists      = errors.New("the name belongs to something else")
	ErrBlocked     = errors.New("something must change first")
	ErrExhausted   = errors.New("there is no room")
	ErrBusy        = errors.New("another operation is running")
	ErrBadMarker   = errors.New("the place in the list is lost")
	ErrUnfinished  = errors.New("the cloud is still at work")
	ErrUnavailable = errors.New("the outcome is unknown")
	ErrDenied      = errors.New("the cloud denies it")
	ErrFailed      = errors.New("the cloud failed at it")
)

// The fixes that many errors share.
const (
	tryAgain = "try again"
	// adminFix is for a status in Cinder that a user cannot change.
	adminFix = "only a cloud administrator can clear that (openstack volume set --state)"
	// novaFix is for an attachment that only Nova has.
	novaFix = "only a cloud administrator can clear that (nova-manage volume_attachment)"
)

// kindError gives an error a kind without adding to its text.
type kindError struct {
	kind error
	err  error
}

func (e kindError) Error() string { return e.err.Error() }
func (e kindError) Unwrap() error { return e.err }

// errorf returns an error of a kind, which overrides the kind of any error that it wraps.
func errorf(kind error, format string, args ...any) error {
	return kindError{kind: kind, err: fmt.Errorf(format, args...)}
}

// faultf is errorf for a problem that has a fix, which the caller adds with WithFix.
func faultf(kind error, format string, args ...any) *fault.Error {
	return fault.Wrap(errorf(kind, format, args...))
}

// KindOf returns one of the kinds above for any error of this package, and nil for nil.
func KindOf(err error) error {
	if err == nil {
		return nil
	}
	if classified, ok := errors.AsType[kindError](err); ok {
		return classified.kind
	}
	if errors.Is(err, openstack.ErrTooOld) {
		return ErrBlocked
	}
	if failure, ok := errors.AsType[*openstack.Error](err); ok {
		return kindOfRequest(failure)
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return ErrUnfinished
	}
	return ErrFailed
}

func kindOfRequest(failure *openstack.Error) error {
	if failure.Service == openstack.Keystone { // its answer is about the credential, not the volume
		return ErrUnavailable
	}

	switch failure.Kind {
	case openstack.Invalid:
		return ErrInvalid
	case openstack.Conflict:
		return ErrBlocked
	case openstack.Quota:
		return ErrExhausted
	case openstack.Denied:
		return ErrDenied
	default: // also a 404, which is ErrNotFound only once it is proved
		return ErrUnavailable
	}
}

func isKind(err, kind error) bool { return errors.Is(KindOf(err), kind) }

// isGone reports whether something is proved not to exist.
func isGone(err error) bool { return isKind(err, ErrNotFound) }

// isUnconfirmed404 reports whether err is a 404 of Nova or Cinder that has not been checked yet. Both services may
// answer so for what exists.
func isUnconfirmed404(err error) bool {
	failure, fromCloud := errors.AsType[*openstack.Error](err)
	_, classified := errors.AsType[kindError](err)
	return fromCloud && !classified && failure.Kind == openstack.NotFound && failure.Service != openstack.Keystone
}

// isFinal reports whether the sidecars take a failure to mean that no work is going on and nothing is left behind.
func isFinal(err error) bool {
	return !isKind(err, ErrUnavailable) && !isKind(err, ErrUnfinished) && !isKind(err, ErrBusy)
}

// notFinal turns a final failure into ErrUnavailable. It is for a read that failed while the cloud goes on working.
func notFinal(err error) error {
	if err != nil && isFinal(err) {
		return errorf(ErrUnavailable, "%w", err)
	}
	return err
}

// cloudSays reports whether the cloud's own message holds one of the phrases, which are in lower case.
// Nova and Cinder give most refusals the same status, so only the text tells them apart.
func cloudSays(err error, phrases ...string) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return false
	}
	message := strings.ToLower(failure.Message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// isRefusedForStatus reports whether Cinder refused a write because of the status of a volume or snapshot.
func isRefusedForStatus(err error) bool {
	return isKind(err, ErrInvalid) &&
		cloudSays(err, "status must be", "to be backed up must be available", "while volume is migrating")
}

// concurrentOperation turns a refusal because of a status into ErrBusy. The write was sent after a read had shown a
// status that allows it, so another operation has begun since. The next call waits for that operation.
func concurrentOperation(refusal error) error {
	return faultf(ErrBusy, "%w; another operation came first", refusal).WithFix("try again when it has ended")
}

// replaceFix gives the cloud's refusal a kind, and a fix in place of the general one that comes with its HTTP status.
func replaceFix(kind, err error, fix string) error {
	if failure, ok := errors.AsType[*openstack.Error](err); ok {
		refusal := *failure
		refusal.Fix = ""
		err = &refusal
	}
	return faultf(kind, "%w", err).WithFix("%s", fix)
}

// cinderReason returns Cinder's reason for the failure of background work on a resource, or where to find it.
func (s *Service) cinderReason(ctx context.Context, id string) string {
	messages, err := s.cloud.CinderMessages(ctx, id)
	if isKind(err, ErrUnavailable) {
		// The caller may delete the resource next, after which no later call can read the reason. So ask once more.
		messages, err = s.cloud.CinderMessages(ctx, id)
	}

	if isKind(err, ErrUnavailable) {
		return fmt.Sprintf("Cinder's reason could not be read (%v)", err)
	}
	if len(messages) == 0 {
		return "Cinder gives no reason, so ask the cloud's operator to look in its log"
	}
	return fmt.Sprintf("Cinder says %q (request %s)", messages[0].Text, messages[0].RequestID)
}
