package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

// graceTime is how long a write may go on after the run was interrupted.
const graceTime = 20 * time.Second

// Cluster is one cluster's stored state. It takes the lock at its first write, so a run that changes nothing
// writes nothing. It is safe for concurrent use.
type Cluster struct {
	Name string
	// Spec is parsed from Text. If that fails, Spec is nil and SpecErr says why.
	Spec    *spec.Cluster
	SpecErr error
	Text    []byte

	store *Store

	mu     sync.Mutex
	record *Record

	// writing guards the rest, and is a channel so that waiting for it counts as idle under testing/synctest.
	writing chan struct{}
	// lease is nil until this run has taken the cluster's lock.
	lease lease
	// stored is the files as the store has them, and content is the same after unsealing.
	stored, content files
	identity        identity
	// key is nil for a plain state.
	key *sealKey
	// secretsWereEncrypted is set once the passphrase has opened the secrets of a state that is not sealed.
	secretsWereEncrypted bool
	// pending and specRevision are written to the header of each sealed file, which describes them.
	pending      map[string]string
	specRevision int
	// specIsOld is set if the stored spec is older than the one that the record knows.
	specIsOld bool
}

// Mark is the cluster's name with its ID. It is in the names of the cluster's resources, because names are the only
// label that every cloud keeps.
func (c *Cluster) Mark() string { return c.Name + "-" + c.Record().ID }

// where returns the location of one of the cluster's files, for messages.
func (c *Cluster) where(file string) string { return c.store.location + "/" + c.Name + "/" + file }

// put replaces a file. A state.json that was not found at the start is written only if it is still missing, since
// Swift may have wrongly denied that it exists.
func (c *Cluster) put(ctx context.Context, file string, content []byte) error {
	if file == recordFile && !c.stored.has(file) {
		return c.write(ctx, file, content, c.store.create)
	}
	return c.write(ctx, file, content, c.store.write)
}

// writeFunc is a backend's write or create.
type writeFunc func(ctx context.Context, name string, data []byte) error

// write seals and stores a file. It finishes even if the run is interrupted, or the ID of a resource that was just
// created would be lost.
func (c *Cluster) write(ctx context.Context, file string, content []byte, send writeFunc) error {
	ctx, cancel := withGraceTime(ctx)
	defer cancel()

	stored, err := c.storedForm(file, content)
	if err != nil {
		return fmt.Errorf("write %s: %w", c.where(file), err)
	}
	if err := c.lease.check(ctx); err != nil {
		return err
	}
	if err := send(ctx, c.Name+"/"+file, stored); err != nil {
		return fmt.Errorf("write %s: %w", c.where(file), err)
	}
	c.stored[file], c.content[file] = stored, content
	return nil
}

// storedForm returns a file's content as it is stored: sealed, unless the state is plain.
func (c *Cluster) storedForm(file string, content []byte) ([]byte, error) {
	if c.key == nil {
		return content, nil
	}
	h := header{File: file}
	switch file {
	case specFile:
		h.SpecRevision = c.specRevision
	case recordFile:
		h.SpecRevision, h.Pending = c.specRevision, c.pending
	}
	return c.key.seal(h, content)
}

func (c *Cluster) remove(ctx context.Context, file string) error {
	if err := c.lease.check(ctx); err != nil {
		return err
	}
	if err := c.store.remove(ctx, c.Name+"/"+file); err != nil {
		return fmt.Errorf("remove %s: %w", c.where(file), err)
	}
	return nil
}

// withGraceTime returns a context that ends graceTime after ctx does.
func withGraceTime(ctx context.Context) (context.Context, func()) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(graceTime):
			cancel()
		case <-later.Done():
		}
	})
	return later, func() {
		stop()
		cancel()
	}
}

// Record returns a copy of the record as it is now.
func (c *Cluster) Record() *Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record.Clone()
}

// Hold takes the lock, or checks that this run still has it. Call it before any write to the cloud or the cluster.
func (c *Cluster) Hold(ctx context.Context) error {
	c.writing <- struct{}{}
	lease := c.lease
	if lease == nil {
		defer func() { <-c.writing }()
		return c.hold(ctx)
	}
	<-c.writing // tasks that start together need not wait for each other's checks
	return lease.check(ctx)
}

// hold takes the lock unless this run has it, and checks that the state is still the one that was loaded.
func (c *Cluster) hold(ctx context.Context) error {
	if c.lease != nil {
		return nil
	}
	lease, err := c.store.acquire(ctx, c.Name)
	if err != nil {
		return err
	}
	if err := c.checkUnchanged(ctx); err != nil {
		releaseErr := lease.release(context.WithoutCancel(ctx))
		return errors.Join(err, releaseErr)
	}
	c.lease = lease
	return nil
}

func (c *Cluster) checkUnchanged(ctx context.Context) error {
	now, err := c.readState(ctx)
	if err != nil {
		return err
	}
	for _, file := range stateFiles() {
		if now.has(file) != c.stored.has(file) || !bytes.Equal(now[file], c.stored[file]) {
			return fault.Errorf("another run changed %s meanwhile", c.where(file)).WithFix(fixRunAgain)
		}
	}
	return nil
}

// Change returns once the change is stored. Changes that arrive during a write share the next one.
func (c *Cluster) Change(ctx context.Context, change func(*Record)) error {
	c.mu.Lock()
	change(c.record)
	c.record.raiseVersion()
	c.mu.Unlock()

	c.writing <- struct{}{}
	defer func() { <-c.writing }()

	record := c.Record()
	text, err := encode(record)
	if err != nil || bytes.Equal(text, c.content[recordFile]) {
		return err
	}

	if err := c.hold(ctx); err != nil {
		return err
	}
	if err := c.saveIdentity(ctx, record); err != nil {
		return err
	}
	return c.put(ctx, recordFile, text)
}

// CheckReplacement parses a spec, and fails if it cannot take the place of the cluster's.
func (c *Cluster) CheckReplacement(text []byte) (*spec.Cluster, error) {
	parsed, err := spec.Parse(text)
	if err != nil {
		return nil, err
	}
	if parsed.Name != c.Name {
		return nil, fault.Errorf("the name cannot change from %s to %s", c.Name, parsed.Name).
			WithFix("create another cluster")
	}
	return parsed, c.Record().Conflicts(parsed).Err()
}

// Replace saves another spec for the cluster. With a passphrase it seals the state first.
func (c *Cluster) Replace(ctx context.Context, text []byte) error {
	parsed, err := c.CheckReplacement(text)
	if err != nil {
		return err
	}

	if err := c.Seal(ctx); err != nil {
		return err
	}
	if bytes.Equal(text, c.Text) && c.SpecErr == nil {
		return nil
	}

	// A floating IP that the spec names is never released. The record stops listing it as the cluster's own before the
	// spec is saved, so that no failure leaves an address that the spec names and a delete would release.
	if c.Record().pinsAllocatedAddress(parsed) {
		err := c.Change(ctx, func(r *Record) {
			delete(r.Resources, "floating-ip")
			r.Layout.API.FloatingIP = parsed.API.FloatingIP
		})
		if err != nil {
			return err
		}
	}

	if err := c.saveSpec(ctx, text); err != nil {
		return err
	}
	c.Spec, c.SpecErr, c.Text = parsed, nil, text
	return nil
}

func (c *Cluster) saveSpec(ctx context.Context, text []byte) error {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	if err := c.hold(ctx); err != nil {
		return err
	}
	if err := c.saveIdentity(ctx, c.Record()); err != nil {
		return err
	}

	c.specRevision++
	if err := c.put(ctx, specFile, text); err != nil || c.key == nil {
		return err
	}
	return c.put(ctx, recordFile, c.content[recordFile]) // its header has the spec's revision too
}

// Forget removes the cluster from the store. If that is cut short, it can be repeated, or the name used anew.
func (c *Cluster) Forget(ctx context.Context) error {
	if err := c.Change(ctx, func(r *Record) { r.Deleting = true }); err != nil {
		return err
	}

	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	if err := c.hold(ctx); err != nil {
		return err
	}
	for _, file := range []string{secretsFile, specFile, identityFile, recordFile} {
		removing, cancel := withGraceTime(ctx)
		err := c.remove(removing, file)
		cancel()
		if err != nil {
			return err
		}
	}
	c.dropNote(ctx)
	return nil
}

// Close gives up the lock, even after an interruption.
func (c *Cluster) Close(ctx context.Context) error {
	if c.lease == nil {
		return nil
	}
	ctx, cancel := withGraceTime(ctx)
	defer cancel()
	lease := c.lease
	c.lease = nil
	if err := lease.release(ctx); err != nil {
		return fmt.Errorf("give up the lock %s: %w", c.where(lockFile), err)
	}
	return nil
}
