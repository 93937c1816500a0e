package volume

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cleat/internal/openstack"
)

// The kinds of failure. KindOf gives the one that an error belongs to.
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

// kindError gives an error a kind without adding to its text.
type kindError struct {
	kind error
	error
}

func (e kindError) Unwrap() error { return e.error }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}

// KindOf returns one of the kinds above for any error of this package, and nil for nil.
func KindOf(err error) error {
	if err == nil {
		return nil
	}
	if sorted, ok := errors.AsType[kindError](err); ok {
		return sorted.kind
	}
	if errors.Is(err, openstack.ErrTooOld) {
		return ErrBlocked
	}
	failure, ok := errors.AsType[*openstack.Error](err)
	switch {
	case !ok && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)):
		return ErrUnfinished
	case !ok:
		return ErrFailed
	case failure.Service == openstack.Keystone: // its 404 is about the credential, not the volume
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

// isDenial reports whether err is a 404 of Nova or Cinder that nothing has judged yet.
func isDenial(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	_, judged := errors.AsType[kindError](err)
	return ok && !judged && failure.Kind == openstack.NotFound && failure.Service != openstack.Keystone
}

// isFinal reports whether a failure tells the sidecars that nothing is left behind.
func isFinal(err error) bool {
	return !isKind(err, ErrUnavailable) && !isKind(err, ErrUnfinished) && !isKind(err, ErrBusy)
}

// notFinal is for a read that failed while the cloud goes on with its work.
func notFinal(err error) error {
	if err != nil && isFinal(err) {
		return errorf(ErrUnavailable, "%w", err)
	}
	return err
}

// says reports whether the cloud's message holds one of the phrases, which are in lower case.
// Nova and Cinder give most refusals the same status.
func says(err error, phrases ...string) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	for _, phrase := range phrases {
		if ok && strings.Contains(strings.ToLower(failure.Message), phrase) {
			return true
		}
	}
	return false
}

// refusesStatus reports whether Cinder refused a write for the status of the volume or snapshot that it names.
func refusesStatus(err error) bool {
	return isKind(err, ErrInvalid) && says(err, "status must be", "to be backed up must be available", "while volume is migrating")
}

// overtaken is for such a refusal of a write that was sent because the status allowed it. Another operation has begun
// since that read, so the request is not at fault: the next call waits for that operation, or names what is in the way.
func overtaken(refusal error) error {
	return errorf(ErrBusy, "%w; another operation came first, so try again when it has ended", refusal)
}

// withFix replaces the general advice that comes with a refusal's status.
func withFix(kind, err error, fix string) error {
	if failure, ok := errors.AsType[*openstack.Error](err); ok {
		refusal := *failure
		refusal.Fix = fix
		err = &refusal
	}
	return kindError{kind, err}
}

// adminFix ends the message about a status that a user cannot change.
const adminFix = "only a cloud administrator can clear that (openstack volume set --state)"

// explanation returns Cinder's reason for a failure in the background, or where to find it.
func (s *Service) explanation(ctx context.Context, id string) string {
	messages, err := s.cloud.CinderMessages(ctx, id)
	if isKind(err, ErrUnavailable) { // what failed may be removed next, and its reason with it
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
