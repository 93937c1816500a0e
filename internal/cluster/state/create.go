package state

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

// Create saves a new cluster's spec as it is written, with new keys and a new ID. It never replaces a spec or keys.
func (s *Store) Create(ctx context.Context, text []byte) (err error) {
	parsed, err := spec.Parse(text)
	if err != nil {
		return err
	}
	if err := s.checkPassphrase(); err != nil {
		return err
	}

	// The lock comes first: once a read shows it, the reads also show what earlier runs have written.
	c := s.newCluster(parsed.Name)
	c.lease, err = s.acquire(ctx, c.Name)
	if err != nil {
		return err
	}
	defer func() {
		closeErr := c.Close(ctx)
		err = errors.Join(err, closeErr)
	}()

	if err := c.clearLeftovers(ctx); err != nil {
		return err
	}
	return c.writeNew(ctx, text)
}

// checkPassphrase fails if a new state in this store must be sealed, and there is no passphrase.
func (s *Store) checkPassphrase() error {
	switch {
	case s.HasPassphrase():
		return nil
	case s.Shared():
		return fault.Errorf(
			"a new state in %s needs a passphrase, since every member and credential of the project can read and write it", s,
		).WithFix("set %s to a long random one, and keep that safe", PassphraseVariable)
	case s.options.RequireSealed:
		return fault.Errorf("%s is set, so a new state needs a passphrase", RequireSealedVariable).
			WithFix("set %s", PassphraseVariable)
	}
	return nil
}

// clearLeftovers fails unless the name is free, and removes the files that an interrupted create or delete has left.
func (c *Cluster) clearLeftovers(ctx context.Context) error {
	old := c.store.newCluster(c.Name)
	err := old.read(ctx)
	switch {
	case old.stored.has(specFile):
		return fault.Errorf("cluster %s exists in %s", c.Name, c.store).
			WithFix(`change it with "cleat edit cluster" or "cleat replace -f"`)
	case err != nil:
		return err
	case !old.hasOnlyLeftovers():
		path := c.where(specFile)
		return fault.Errorf("%s is missing, but the files beside it hold keys or may list cloud resources", path).
			WithFix(`put the spec back with "cleat replace -f", use "cleat delete cluster", or choose another name`)
	}

	// The folder may still be that of a cluster of kops.
	if err := c.store.explainMissing(ctx, c.Name); !errors.Is(err, ErrNoCluster) {
		return err
	}

	for _, file := range []string{identityFile, recordFile} {
		if !old.stored.has(file) {
			continue
		}
		if err := c.remove(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

// writeNew makes a cluster's ID and keys, and writes all of its files.
func (c *Cluster) writeNew(ctx context.Context, text []byte) error {
	random := make([]byte, 6)
	_, _ = rand.Read(random) // never fails
	id := hex.EncodeToString(random)

	secrets, err := newSecrets()
	if err == nil && c.store.HasPassphrase() {
		c.key, err = newSealKey(c.Name, id, c.store.options)
	}
	if err != nil {
		return fmt.Errorf("make the keys of %s: %w", c.Name, err)
	}

	record, recordErr := encode(Record{Version: formatVersion, Name: c.Name, ID: id, MarksKeptAddresses: true})
	known, identityErr := encode(identity{Version: formatVersion, Name: c.Name, ID: id})
	if err := errors.Join(recordErr, identityErr); err != nil {
		return err
	}

	// The keys and the spec come last, since either makes the cluster exist.
	content := files{recordFile: record, identityFile: known, secretsFile: secrets, specFile: text}
	for _, file := range []string{recordFile, identityFile, secretsFile, specFile} {
		if err := c.write(ctx, file, content[file], c.store.create); err != nil {
			return err
		}
		if file == recordFile {
			c.dropNote(ctx) // this machine may have a note about an earlier cluster of this name
		}
	}
	c.noteSealed(ctx)
	return nil
}
