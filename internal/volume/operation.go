package volume

import (
	"context"
	"strings"
	"time"

	"cleat/internal/inventory"
)

const (
	// maxWait is below the three minutes that the sidecars are usually given. The next call waits again.
	maxWait = 170 * time.Second
	// agreementWait is how long Nova may lag behind Cinder before that counts as a fault.
	agreementWait = 30 * time.Second
)

// begin admits one operation per subject, such as "volume 1234", until end is called. Others fail with ErrBusy.
func (s *Service) begin(subject string) (end func(), err error) {
	key := strings.ToLower(subject)
	_, running := s.busy.LoadOrStore(key, true)
	if running {
		return nil, faultf(ErrBusy, "another operation on %s is running", subject).
			WithFix("try again when it has ended")
	}
	return func() { s.busy.Delete(key) }, nil
}

// write sends a request and awaits its answer even if ctx ends meanwhile. The subject thus stays busy for as long as
// the cloud may act on the request, and no later operation can begin before it.
func write(ctx context.Context, send func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return send(context.WithoutCancel(ctx))
}

// withWaitLimit returns a context that ends after limit, or a little before the deadline of ctx if that is sooner.
// The sidecar then gets an error that says what was awaited, in place of its own time-out.
func withWaitLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		margin := min(left/5, 2*time.Second)
		limit = min(limit, left-margin)
	}
	return context.WithTimeout(ctx, limit)
}

// await waits until done accepts a resource, and returns what it last saw. If time runs out, it is with ErrUnfinished.
func await[T any](
	ctx context.Context, limit time.Duration, watched *inventory.Watched[T], key string, done func(T) bool,
) (T, error) {
	ctx, cancel := withWaitLimit(ctx, limit)
	defer cancel()

	last, err := watched.Wait(ctx, key, done)
	return last, notFinal(err)
}

// awaitVolume waits until done accepts the volume.
func (s *Service) awaitVolume(ctx context.Context, v Volume, done func(Volume) bool) (Volume, error) {
	v, err := s.volumes.await(ctx, maxWait, v, done)
	if !isKind(err, ErrUnfinished) {
		return v, err
	}

	if isSettled(v) {
		return v, faultf(ErrUnfinished,
			"Cinder does not yet show the change to volume %s, which is %s", v.ID, v.Status).
			WithFix(tryAgain)
	}
	return v, faultf(ErrUnfinished, "volume %s is still %s", v.ID, v.Status).
		WithFix("try again, and if it stays so, %s", adminFix)
}

// awaitEffect waits for the end of the work that a write has just begun on a volume, whether that succeeded or not.
func (s *Service) awaitEffect(ctx context.Context, before Volume, succeeded func(Volume) bool) (Volume, error) {
	lag := newReadLag(before.Status)
	return s.awaitVolume(ctx, before, func(v Volume) bool {
		lag.observe(v.Status)
		showsOutcome := lag.isOver() || succeeded(v)
		return isSettled(v) && showsOutcome
	})
}

// readLag tells whether Cinder's reads have caught up with a write. Until they have, a resource that looks unchanged
// is no sign that the write failed.
type readLag struct {
	statusBefore  string
	statusChanged bool
	deadline      time.Time
}

// newReadLag is called just after the write.
func newReadLag(statusBefore string) *readLag {
	return &readLag{statusBefore: statusBefore, deadline: time.Now().Add(inventory.MaxLag)}
}

// observe takes the status from one read.
func (l *readLag) observe(status string) {
	if status != l.statusBefore {
		l.statusChanged = true
	}
}

// isOver reports whether a read has shown another status, or the longest lag has passed.
func (l *readLag) isOver() bool { return l.statusChanged || time.Now().After(l.deadline) }

// awaitSettled waits for whatever Cinder is doing with the volume.
func (s *Service) awaitSettled(ctx context.Context, v Volume) (Volume, error) {
	if isSettled(v) {
		return v, nil
	}
	return s.awaitVolume(ctx, v, isSettled)
}

// awaitUsable returns a volume once it is settled, and fails if its status then rules out the action.
func (s *Service) awaitUsable(ctx context.Context, v Volume, action string) (Volume, error) {
	v, err := s.awaitSettled(ctx, v)
	if err != nil || isUsable(v) {
		return v, err
	}
	return v, faultf(ErrBlocked, "cannot %s volume %s, because its status is %s", action, v.ID, v.Status).
		WithFix(adminFix)
}

// getUsable reads a volume, waits until it is settled, and fails if its status then rules out the action.
func (s *Service) getUsable(ctx context.Context, id, action string) (Volume, error) {
	v, err := s.Get(ctx, id)
	if err != nil {
		return v, err
	}
	return s.awaitUsable(ctx, v, action)
}
