package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"cleat/internal/cluster/spec"
)

// graceTime is what a write gets after the run was interrupted.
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
	lease   lease
	stored  []byte
}

// Load reads a cluster. The caller must Close it.
func (s *Store) Load(ctx context.Context, name string) (*Cluster, error) {
	if err := spec.CheckName(name); err != nil {
		return nil, err
	}
	c := &Cluster{Name: name, store: s, writing: make(chan struct{}, 1)}
	var err error
	if c.Text, err = c.get(ctx, specFile); errors.Is(err, fs.ErrNotExist) {
		return nil, s.missing(ctx, name)
	} else if err != nil {
		return nil, err
	}
	if c.Spec, err = spec.Parse(c.Text); err == nil && c.Spec.Name != name {
		c.Spec, err = nil, fmt.Errorf("it names the cluster %s", c.Spec.Name)
	}
	if err != nil {
		c.SpecErr = fmt.Errorf("%s is not valid, so correct it with \"cleat edit cluster\": %w", c.where(specFile), err)
	}
	if c.stored, err = c.get(ctx, recordFile); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is missing, and without it cleat cannot tell which resources are the cluster's: restore it from a backup; "+
			"if this is only a spec, move it out of the store and use \"cleat create -f\"", c.where(recordFile))
	} else if err != nil {
		return nil, err
	}
	var record Record
	if err = decode(c.stored, &record); err == nil && record.ID == "" {
		err = errDamaged
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.where(recordFile), err)
	}
	if record.Name != name {
		return nil, fmt.Errorf("%s is the state of cluster %q, and lists that one's resources: if this folder is a copy, remove it, "+
			"and use \"cleat create -f\" with the spec", c.where(recordFile), record.Name)
	}
	c.record = record.Clone()
	return c, nil
}

// Mark is the cluster's name with its ID. It is in the names of the cluster's resources, because names are the only
// label that every cloud keeps.
func (c *Cluster) Mark() string { return c.Name + "-" + c.Record().ID }

func (c *Cluster) where(file string) string { return c.store.location + "/" + c.Name + "/" + file }

func (c *Cluster) get(ctx context.Context, file string) ([]byte, error) {
	data, err := c.store.read(ctx, c.Name+"/"+file)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.where(file), err)
	}
	return data, nil
}

// put finishes even if the run is interrupted, or the ID of what was just created would be lost.
func (c *Cluster) put(ctx context.Context, file string, data []byte) error {
	ctx, cancel := outliving(ctx)
	defer cancel()
	if err := c.store.write(ctx, c.Name+"/"+file, data); err != nil {
		return fmt.Errorf("write %s: %w", c.where(file), err)
	}
	return nil
}

// outliving returns a context that ends graceTime after ctx does.
func outliving(ctx context.Context) (context.Context, func()) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(graceTime):
			cancel()
		case <-later.Done():
		}
	})
	return later, func() { stop(); cancel() }
}

// Secrets reads the cluster's keys.
func (c *Cluster) Secrets(ctx context.Context) (*Secrets, error) {
	stored, err := c.get(ctx, secretsFile)
	if err != nil {
		return nil, err
	}
	secrets, err := parseSecrets(stored, c.store.options.Passphrase)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.where(secretsFile), err)
	}
	return secrets, nil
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
	defer func() { <-c.writing }()
	return c.hold(ctx)
}

func (c *Cluster) hold(ctx context.Context) error {
	if c.lease != nil {
		return c.lease.check()
	}
	lease, err := c.store.acquire(ctx, c.Name)
	if err != nil {
		return err
	}
	for file, loaded := range map[string][]byte{specFile: c.Text, recordFile: c.stored} {
		now, err := c.get(ctx, file)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !bytes.Equal(now, loaded) {
			err = fmt.Errorf("another run changed %s meanwhile: run this command again", c.where(file))
		}
		if err != nil {
			return errors.Join(err, lease.release(context.WithoutCancel(ctx)))
		}
	}
	c.lease = lease
	return nil
}

// Change returns once the change is stored. Changes that arrive during a write share the next one.
func (c *Cluster) Change(ctx context.Context, change func(*Record)) error {
	c.mu.Lock()
	change(c.record)
	c.mu.Unlock()

	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	data, err := encode(c.Record())
	if err != nil || bytes.Equal(data, c.stored) {
		return err
	}
	if err := c.hold(ctx); err != nil {
		return err
	}
	if err := c.put(ctx, recordFile, data); err != nil {
		return err
	}
	c.stored = data
	return nil
}

// Replace saves another spec for the cluster.
func (c *Cluster) Replace(ctx context.Context, text []byte) error {
	parsed, err := spec.Parse(text)
	if err != nil {
		return err
	}
	if parsed.Name != c.Name {
		return fmt.Errorf("the name cannot change from %s to %s: create another cluster", c.Name, parsed.Name)
	}
	if conflicts := c.Record().Conflicts(parsed); len(conflicts) > 0 {
		return conflicts
	}
	if bytes.Equal(text, c.Text) {
		return nil
	}
	if err := c.Hold(ctx); err != nil {
		return err
	}
	if err := c.put(ctx, specFile, text); err != nil {
		return err
	}
	c.Spec, c.SpecErr, c.Text = parsed, nil, text
	return nil
}

// Forget removes the cluster from the store. If that is cut short, it can be repeated, or the name used anew.
func (c *Cluster) Forget(ctx context.Context) error {
	if err := errors.Join(c.Change(ctx, func(r *Record) { r.Deleting = true }), c.Hold(ctx)); err != nil {
		return err
	}
	ctx, cancel := outliving(ctx)
	defer cancel()
	for _, file := range []string{secretsFile, specFile, recordFile} {
		if err := c.store.remove(ctx, c.Name+"/"+file); err != nil {
			return fmt.Errorf("remove %s: %w", c.where(file), err)
		}
	}
	return nil
}

// Close gives up the lock, even after an interruption.
func (c *Cluster) Close(ctx context.Context) error {
	if c.lease == nil {
		return nil
	}
	ctx, cancel := outliving(ctx)
	defer cancel()
	lease := c.lease
	c.lease = nil
	if err := lease.release(ctx); err != nil {
		return fmt.Errorf("give up the lock %s: %w", c.where(lockFile), err)
	}
	return nil
}
