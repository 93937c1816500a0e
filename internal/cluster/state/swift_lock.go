package state

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

const (
	// A lock in Swift expires, so that of a run that was killed clears itself.
	leaseLife  = 2 * time.Minute
	renewEvery = 20 * time.Second
	// leaseMargin is how long before its expiry a lock is no longer relied on.
	leaseMargin = 30 * time.Second
	// competitorTime is how long another run that has found no lock is given to write its own.
	competitorTime = 2 * time.Second
)

// swiftLease is a lock object that this run has written.
type swiftLease struct {
	*swift
	object openstack.NewObject
	// run is the Holder.Run by which this run knows its own lock.
	run string
	// stop ends the renewals, and stopped is closed once they have ended.
	stop    func()
	stopped chan struct{}

	mu      sync.Mutex
	renewed time.Time
	// failure is that of the last renewal, or errLockTaken for good.
	failure error
}

var errLockTaken = errors.New("it was cleared or overwritten")

// lock does not rely on If-None-Match, which Ceph's Swift API ignores. It looks before it writes, and reads back.
func (s *swift) lock(ctx context.Context, name string, by Holder) (lease, error) {
	content, err := encode(by)
	if err != nil {
		return nil, err
	}
	l := &swiftLease{
		swift:   s,
		object:  openstack.NewObject{Name: name, Data: content, Life: leaseLife},
		run:     by.Run,
		stopped: make(chan struct{}),
	}

	// The lock is looked for twice, since Swift may wrongly deny an object once.
	if err := l.checkFree(ctx); err != nil {
		return nil, err
	}
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	l.renewed = time.Now()
	if err := l.checkFree(ctx); err != nil {
		return nil, err
	}

	// An interruption must not leave a lock that this run does not know it has.
	taking, cancel := withGraceTime(ctx)
	defer cancel()
	if err := l.take(taking); err != nil {
		return nil, err
	}

	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go l.renewUntilStopped(ctx)
	return l, nil
}

func (l *swiftLease) checkFree(ctx context.Context) error {
	holder, found, err := l.holder(ctx)
	if found {
		return errHeldBy(holder)
	}
	return err
}

func errHeldBy(holder Holder) error {
	return fault.Errorf("it is held by %s", holder).
		WithFix(`wait for it; if it has died, the lock expires within %s, or "cleat unlock cluster" clears it now`, leaseLife)
}

// take writes the lock, and returns once it is sure that no other run has it.
func (l *swiftLease) take(ctx context.Context) error {
	exclusive := l.object
	exclusive.Exclusive = true
	err := l.put(ctx, exclusive)
	if err == nil {
		err = l.put(ctx, exclusive) // a store that honours the condition refuses this one
	}
	conditionIgnored := err == nil
	if !conditionIgnored && !openstack.Is(err, openstack.Conflict) {
		return err
	}

	// Reading the lock back tells whose write has won, even if a reply was lost, and waits out reads that are behind.
	var holder Holder
	var found bool
	err = inventory.AwaitCreated(ctx, "the lock", func(ctx context.Context) (_ bool, err error) {
		holder, found, err = l.holder(ctx)
		if conditionIgnored {
			return holder.Run == l.run, err // another run's lock may be a stale read of what this write has replaced
		}
		return found, err
	})
	if err != nil && found {
		return errHeldBy(holder)
	}
	if err != nil {
		return err
	}

	// Another run may have found no lock until just now. Its write then replaces this one, and takes as long to show.
	if conditionIgnored {
		if err := sleep.For(ctx, time.Since(l.renewed)+competitorTime); err != nil {
			return err
		}
		holder, err = l.confirmedHolder(ctx)
		if err != nil {
			return err
		}
	}
	if holder.Run != l.run {
		return errHeldBy(holder)
	}
	return nil
}

func (s *swift) breakLock(ctx context.Context, name string) (Holder, error) {
	holder, found, err := s.confirmedLock(ctx, name)
	if err != nil {
		return Holder{}, err
	}
	if !found {
		return Holder{}, fs.ErrNotExist
	}
	return holder, s.remove(ctx, name)
}

// readLock reads a lock once. Whatever is stored under its name counts as a lock, even if it names no holder.
func (s *swift) readLock(ctx context.Context, name string) (holder Holder, found bool, err error) {
	content, err := s.read(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Holder{}, false, nil
	case errors.Is(err, errTooLarge):
		return Holder{}, true, nil
	}
	return parseHolder(content), err == nil, err
}

// confirmedLock is readLock that asks again before it believes that there is no lock.
func (s *swift) confirmedLock(ctx context.Context, name string) (holder Holder, found bool, err error) {
	_, err = inventory.Absence(ctx, func(ctx context.Context) (_ bool, err error) {
		holder, found, err = s.readLock(ctx, name)
		return found, err
	}, nil)
	return holder, found, err
}

func (l *swiftLease) holder(ctx context.Context) (holder Holder, found bool, err error) {
	return l.readLock(ctx, l.object.Name)
}

// confirmedHolder returns who holds the lock, or the zero value if nobody does.
func (l *swiftLease) confirmedHolder(ctx context.Context) (Holder, error) {
	holder, _, err := l.confirmedLock(ctx, l.object.Name)
	return holder, err
}

// verify reads the lock, and fails with errLockTaken if it is no longer this run's.
func (l *swiftLease) verify(ctx context.Context) error {
	holder, err := l.confirmedHolder(ctx)
	if err != nil || holder.Run == l.run {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = errLockTaken
	return errLockTaken
}

// renewUntilStopped keeps the lock from expiring, until ctx ends or the lock is lost.
func (l *swiftLease) renewUntilStopped(ctx context.Context) {
	defer close(l.stopped)
	if l.checkRenewed() != nil {
		return
	}

	const immediate, sliding = false, true
	pause := wait.Backoff{Duration: renewEvery}.DelayFunc()
	_ = pause.Until(ctx, immediate, sliding, func(ctx context.Context) (isLost bool, err error) {
		// A renewal is finished even if the run ends, or it could land after the release.
		l.renew(context.WithoutCancel(ctx))
		return l.checkRenewed() != nil, nil
	})
}

func (l *swiftLease) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, renewEvery)
	defer cancel()
	start := time.Now()
	err := l.verify(ctx)
	if err == nil {
		err = l.put(ctx, l.object)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.failure, errLockTaken) {
		return
	}
	l.failure = err
	if err == nil {
		l.renewed = start
	}
}

// check reads the lock anew. While Swift does not answer, the last renewal stands for as long as it lasts.
func (l *swiftLease) check(ctx context.Context) error {
	if err := l.checkRenewed(); err != nil {
		return err
	}
	_ = l.verify(ctx) // it notes a lock that is lost
	return l.checkRenewed()
}

// checkRenewed fails if the lock was taken away, or is so near its expiry that another run may soon have it.
func (l *swiftLease) checkRenewed() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Round(0) compares wall clocks, which go on while a laptop sleeps.
	isFresh := time.Since(l.renewed.Round(0)) < leaseLife-leaseMargin
	if isFresh && !errors.Is(l.failure, errLockTaken) {
		return nil
	}
	cause := l.failure
	if cause == nil {
		cause = errors.New("it was not renewed in time")
	}
	return fault.Errorf("this run has lost the cluster's lock (%w), so another may be at work", cause).
		WithFix(fixRunAgain)
}

// release waits until reads show the lock gone. They then show all of this run's writes to the next command.
func (l *swiftLease) release(ctx context.Context) error {
	l.stop()
	<-l.stopped
	holder, err := l.confirmedHolder(ctx)
	if err != nil || holder.Run != l.run {
		return err
	}
	if err := l.sendDelete(ctx, l.object.Name); err != nil {
		return err
	}

	// The outcome is ignored, since a lock that stays expires by itself.
	_, _ = inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		holder, _, err := l.holder(ctx)
		if holder.Run == l.run {
			return inventory.Verdict{Doubt: "Swift still serves it"}, err
		}
		return inventory.Verdict{Gone: true}, err
	})
	return nil
}
