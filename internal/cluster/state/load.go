package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

var (
	// ErrRecordLost marks a cluster that can only be deleted until its state.json is restored.
	ErrRecordLost = errors.New("without it cleat cannot change the cluster")
	// ErrIDUnknown marks a cluster whose ID was lost with its state.json.
	ErrIDUnknown = errors.New("no other file has the cluster's ID")
	// ErrSpecLost is in Cluster.SpecErr if Text is not the spec that was saved last.
	ErrSpecLost = errors.New("the spec that was saved last is gone")
)

// Load reads a cluster. The caller must Close it.
func (s *Store) Load(ctx context.Context, name string) (*Cluster, error) {
	c, err := s.load(ctx, name, (*Cluster).hasOnlyLeftovers)
	if err != nil {
		return nil, err
	}
	if c.record == nil || c.record.Lost {
		return nil, fault.Errorf("%s is missing or was lost, and %w", c.where(recordFile), ErrRecordLost).
			WithFix(`restore it from a backup, even an old one, or use "cleat delete cluster"; ` +
				`if this is only a spec, move it out of the store and use "cleat create -f"`)
	}
	return c, nil
}

// LoadToDelete is Load that also opens a cluster whose state.json is lost, with a record that has Lost set.
// It opens what is left of a Forget that was cut short too, so that it can be finished.
// id is used only if the state no longer has the cluster's ID, and may be empty.
func (s *Store) LoadToDelete(ctx context.Context, name, id string) (*Cluster, error) {
	c, err := s.load(ctx, name, func(c *Cluster) bool { return c.hasOnlyLeftovers() && !c.HalfForgotten() })
	if err != nil {
		return nil, err
	}
	if c.record == nil {
		known := c.identity
		standIn := Record{
			Version:   formatVersion,
			Name:      name,
			ID:        cmp.Or(known.ID, id),
			ProjectID: known.ProjectID,
			Region:    known.Region,
			Lost:      true,
		}
		c.record = standIn.Clone() // a clone has maps that can be written to
	}
	if c.record.ID == "" {
		return nil, fmt.Errorf("%s is missing, and %w", c.where(recordFile), ErrIDUnknown)
	}
	return c, nil
}

// Secrets reads the keys of a cluster that may have lost its other files.
func (s *Store) Secrets(ctx context.Context, name string) (*Secrets, error) {
	c, err := s.load(ctx, name, (*Cluster).hasOnlyLeftovers)
	if err != nil {
		return nil, err
	}
	return c.Secrets(ctx)
}

// load leaves c.record nil if state.json is missing. isAbsent says which files do not count as a cluster.
func (s *Store) load(ctx context.Context, name string, isAbsent func(*Cluster) bool) (*Cluster, error) {
	if err := spec.CheckName(name); err != nil {
		return nil, err
	}
	c := s.newCluster(name)
	if err := c.read(ctx); err != nil {
		return nil, err
	}
	if isAbsent(c) {
		return nil, s.explainMissing(ctx, name)
	}
	if err := c.checkNote(ctx); err != nil {
		return nil, err
	}
	c.parseSpec()
	return c, nil
}

func (s *Store) newCluster(name string) *Cluster {
	return &Cluster{Name: name, store: s, writing: make(chan struct{}, 1), stored: files{}, content: files{}}
}

// read fetches and opens whichever files the cluster has.
func (c *Cluster) read(ctx context.Context) (err error) {
	c.stored, err = c.readState(ctx)
	if err != nil {
		return err
	}
	if err := c.unseal(); err != nil {
		return err
	}
	if err := c.readIdentity(); err != nil {
		return err
	}
	return c.readRecord()
}

func (c *Cluster) readState(ctx context.Context) (files, error) {
	stored, err := c.store.readState(ctx, c.Name)
	if err != nil {
		return nil, fmt.Errorf("read the state of cluster %s in %s: %w", c.Name, c.store, err)
	}
	return stored, nil
}

func (c *Cluster) readRecord() error {
	if !c.content.has(recordFile) {
		return nil
	}

	var record Record
	err := decode(c.content[recordFile], &record)
	if err == nil && record.ID == "" {
		err = errDamaged
	}
	switch {
	case errors.Is(err, errDamaged):
		return fault.Errorf("read %s: %w", c.where(recordFile), err).
			WithFix(`if there is none, remove the file, and "cleat delete cluster" still works`)
	case err != nil:
		return fmt.Errorf("read %s: %w", c.where(recordFile), err)
	case record.Name != c.Name:
		return c.errCopyOf(recordFile, record.Name)
	case c.identity.ID != "" && c.identity.ID != record.ID:
		return fault.Errorf("%s has the ID %q, and the file %s beside it %q, so one is of an earlier cluster of this name",
			c.where(recordFile), record.ID, identityFile, c.identity.ID).WithFix("restore or remove that one")
	}
	c.record = record.Clone()
	return nil
}

func (c *Cluster) errCopyOf(file, original string) error {
	return fault.Errorf("%s is the state of cluster %.100q, and lists that one's resources", c.where(file), original).
		WithFix(`if this folder is a copy, remove it, and use "cleat create -f" with the spec`)
}

// hasOnlyLeftovers reports whether the store has nothing of the cluster, or only what an interrupted create or
// delete has left.
func (c *Cluster) hasOnlyLeftovers() bool {
	if c.stored.has(specFile) || c.stored.has(secretsFile) {
		return false
	}
	if c.HalfForgotten() {
		return true
	}
	listsResources := c.record != nil && len(c.record.Resources) > 0
	return !listsResources && c.identity.ProjectID == ""
}

// HalfForgotten reports whether the state is that of an interrupted Forget, which had removed the spec and the keys.
func (c *Cluster) HalfForgotten() bool {
	return !c.stored.has(specFile) && !c.stored.has(secretsFile) && c.record != nil && c.record.Deleting
}

func (c *Cluster) parseSpec() {
	c.Text = c.content[specFile]
	switch {
	case !c.content.has(specFile):
		c.SpecErr = fault.Errorf("%w, since %s is missing", ErrSpecLost, c.where(specFile)).
			WithFix(`restore it, or save one with "cleat replace -f"`)
		return
	case c.specIsOld:
		c.SpecErr = fault.Errorf("%w, since someone has put back an older %s", ErrSpecLost, c.where(specFile)).
			WithFix(`check and save it with "cleat edit cluster", or save another with "cleat replace -f"`)
		return
	}

	parsed, err := spec.ParseStored(c.Text)
	if err == nil && parsed.Name != c.Name {
		err = fmt.Errorf("it names the cluster %s", parsed.Name)
	}
	if err != nil {
		// The cause may be a list of many lines, so the advice gets a line of its own.
		c.SpecErr = fault.Errorf("%s is not valid: %w", c.where(specFile), err).
			WithNote(`Correct it with "cleat edit cluster"`)
		return
	}
	c.Spec = parsed
}
