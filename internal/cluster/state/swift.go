package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

const (
	// A lock in Swift expires, so that of a run that was killed clears itself.
	leaseLife  = 2 * time.Minute
	renewEvery = 20 * time.Second
	// leaseMargin is how long before its expiry a lock is no longer relied on.
	leaseMargin = 30 * time.Second
)

// swift is a store in an object container. Swift has no compare-and-swap, so its lock is advisory.
type swift struct {
	cloud             func(context.Context) (*openstack.Client, error)
	container, prefix string
}

func (s *swift) object(name string) string { return path.Join(s.prefix, name) }

func (s *swift) read(ctx context.Context, name string) ([]byte, error) {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return nil, err
	}
	data, err := cloud.Object(ctx, s.container, s.object(name))
	if openstack.Is(err, openstack.NotFound) {
		return nil, fs.ErrNotExist
	}
	return data, err
}

func (s *swift) write(ctx context.Context, name string, data []byte) error {
	return s.put(ctx, openstack.NewObject{Name: name, Data: data})
}

func (s *swift) put(ctx context.Context, object openstack.NewObject) error {
	object.Container, object.Name = s.container, s.object(object.Name)
	return s.repeat(ctx, func(cloud *openstack.Client) error { return cloud.PutObject(ctx, object) })
}

func (s *swift) remove(ctx context.Context, name string) error {
	return s.repeat(ctx, func(cloud *openstack.Client) error { return cloud.DeleteObject(ctx, s.container, s.object(name)) })
}

// repeat sends a write again if its outcome is unknown. Each of them is safe to repeat.
func (s *swift) repeat(ctx context.Context, write func(*openstack.Client) error) error {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return err
	}
	for pause := time.Second; ; pause *= 2 {
		if err = write(cloud); !openstack.IsUncertain(err) || pause > 4*time.Second || sleep.For(ctx, pause) != nil {
			return err
		}
	}
}

func (s *swift) list(ctx context.Context) ([]string, error) {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimPrefix(s.prefix+"/", "/")
	names, err := cloud.ObjectNames(ctx, s.container, prefix)
	if openstack.Is(err, openstack.NotFound) {
		return nil, nil
	}
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], prefix)
	}
	return names, err
}

// prepare makes the container, or checks that the one that exists is not public.
func (s *swift) prepare(ctx context.Context) error {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return err
	}
	readers, err := cloud.ContainerReaders(ctx, s.container)
	if openstack.Is(err, openstack.NotFound) {
		return s.repeat(ctx, func(cloud *openstack.Client) error { return cloud.CreateContainer(ctx, s.container) })
	}
	for reader := range strings.SplitSeq(readers, ",") {
		reader = strings.TrimSpace(reader)
		if reader == "*:*" || strings.HasPrefix(reader, ".r:") && !strings.HasPrefix(reader, ".r:-") {
			return fmt.Errorf("anyone can read container %s (its read ACL is %q), and it would hold the cluster's keys: "+
				"use another, or make it private with \"swift post --read-acl ''\"", s.container, readers)
		}
	}
	return err
}

func (s *swift) lock(ctx context.Context, name string, by Holder) (lease, error) {
	content, err := encode(by)
	if err == nil {
		err = s.prepare(ctx)
	}
	if err != nil {
		return nil, err
	}
	l := &swiftLease{swift: s, object: openstack.NewObject{Name: name, Data: content, Life: leaseLife}, run: by.Run, renewed: time.Now(), stopped: make(chan struct{})}
	first := l.object
	first.Exclusive = true
	// An interruption must not leave a lock that this run does not know it has.
	taking, cancel := outliving(ctx)
	defer cancel()
	if err := s.put(taking, first); err != nil && !openstack.Is(err, openstack.Conflict) {
		return nil, err
	}
	// Reading it back settles both a lost reply and most races.
	holder, err := l.holder(taking)
	if err != nil {
		return nil, err
	}
	if holder.Run != by.Run {
		return nil, &lockedError{holder, fmt.Sprintf("wait for it; if it has died, the lock expires within %s, or \"cleat unlock cluster\" clears it now", leaseLife)}
	}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go l.keep(ctx)
	return l, nil
}

func (s *swift) breakLock(ctx context.Context, name string) (Holder, error) {
	content, err := s.read(ctx, name)
	if err != nil {
		return Holder{}, err
	}
	return parseHolder(content), s.remove(ctx, name)
}

type swiftLease struct {
	*swift
	object  openstack.NewObject
	run     string
	stop    func()
	stopped chan struct{}

	mu      sync.Mutex
	renewed time.Time
	// failure is that of the last renewal.
	failure error
}

var errLockTaken = errors.New("it was cleared")

// holder is the zero value if there is no lock.
func (l *swiftLease) holder(ctx context.Context) (Holder, error) {
	content, err := l.read(ctx, l.object.Name)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return parseHolder(content), err
}

func (l *swiftLease) keep(ctx context.Context) {
	defer close(l.stopped)
	for l.check() == nil && sleep.For(ctx, renewEvery) == nil {
		// A renewal is finished even if the run ends, or it could land after the release.
		renewal, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewEvery)
		start := time.Now()
		holder, err := l.holder(renewal)
		if err == nil && holder.Run != l.run {
			err = errLockTaken
		}
		if err == nil {
			err = l.put(renewal, l.object)
		}
		cancel()
		l.mu.Lock()
		if l.failure = err; err == nil {
			l.renewed = start
		}
		l.mu.Unlock()
	}
}

func (l *swiftLease) check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Round(0) compares wall clocks, which go on while a laptop sleeps.
	if !errors.Is(l.failure, errLockTaken) && time.Since(l.renewed.Round(0)) < leaseLife-leaseMargin {
		return nil
	}
	cause := l.failure
	if cause == nil {
		cause = errors.New("it was not renewed in time")
	}
	return fmt.Errorf("this run has lost the cluster's lock (%w), so another may be at work: run this command again", cause)
}

func (l *swiftLease) release(ctx context.Context) error {
	l.stop()
	<-l.stopped
	if holder, err := l.holder(ctx); err != nil || holder.Run != l.run {
		return err
	}
	return l.remove(ctx, l.object.Name)
}
