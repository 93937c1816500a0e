package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"cleat/internal/fault"
)

// Sealed reports whether all of the state is encrypted and authenticated.
func (c *Cluster) Sealed() bool { return c.key != nil && len(c.pending) == 0 }

// Seal encrypts a plain state under the store's passphrase, if it has one. If it is cut short, the state still
// opens, and the next call finishes it.
func (c *Cluster) Seal(ctx context.Context) error {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	if c.Sealed() || !c.store.HasPassphrase() {
		return nil
	}
	if err := c.seal(ctx); err != nil {
		return fmt.Errorf("seal the state of cluster %s: %w", c.Name, err)
	}
	return nil
}

func (c *Cluster) seal(ctx context.Context) error {
	// If the secrets are encrypted by themselves already, opening them proves that the passphrase is not mistyped.
	if _, err := c.secrets(); err != nil {
		return err
	}
	if err := c.store.checkReplacesInPlace(ctx); err != nil {
		return err
	}
	if err := c.hold(ctx); err != nil {
		return err
	}
	if c.key == nil {
		if err := c.beginSealing(ctx); err != nil {
			return err
		}
	}

	for _, file := range []string{secretsFile, specFile, identityFile} {
		if !c.content.has(file) {
			continue
		}
		if err := c.put(ctx, file, c.content[file]); err != nil {
			return err
		}
	}

	pending := c.pending
	c.pending = nil
	if err := c.put(ctx, recordFile, c.content[recordFile]); err != nil {
		c.pending = pending // the stored record still admits the plain files
		return err
	}
	return c.saveIdentity(ctx, c.Record())
}

// beginSealing seals the record, which then vouches for the other files as they were read.
func (c *Cluster) beginSealing(ctx context.Context) (err error) {
	c.key, err = newSealKey(c.Name, c.Record().ID, c.store.options)
	if err != nil {
		return err
	}

	c.pending = map[string]string{}
	for file, stored := range c.stored {
		if file != recordFile {
			c.pending[file] = digest(stored)
		}
	}
	if err := c.put(ctx, recordFile, c.content[recordFile]); err != nil {
		return err
	}
	c.noteSealed(ctx)
	return nil
}

// unseal fills in c.content from c.stored. Once one file is sealed, all must be, and with the same key.
func (c *Cluster) unseal() error {
	sealed, err := c.openKey()
	if err != nil {
		return err
	}

	for _, file := range stateFiles() {
		if sealed[file] == nil {
			continue
		}
		c.content[file], err = c.key.open(file, sealed[file])
		if err != nil {
			return fmt.Errorf("read %s: %w", c.where(file), err)
		}
		c.specRevision = max(c.specRevision, sealed[file].SpecRevision)
	}
	if record := sealed[recordFile]; record != nil {
		c.pending = record.Pending
	}
	if spec := sealed[specFile]; spec != nil {
		c.specIsOld = spec.SpecRevision < c.specRevision
	}

	for _, file := range stateFiles() {
		if !c.stored.has(file) || sealed[file] != nil {
			continue
		}
		if c.key != nil && c.pending[file] != digest(c.stored[file]) {
			return fmt.Errorf("read %s: %w", c.where(file), errTamperedWith("it is not sealed, though the files beside it are"))
		}
		c.content[file] = c.stored[file]
	}
	return nil
}

// openKey returns the files that are sealed, and sets c.key if there are any.
func (c *Cluster) openKey() (map[string]*sealedFile, error) {
	sealed := map[string]*sealedFile{}
	first := ""
	for _, file := range stateFiles() {
		parsed, err := parseSealed(c.stored[file])
		switch {
		case err != nil:
			return nil, fmt.Errorf("read %s: %w", c.where(file), err)
		case parsed == nil:
			continue
		case first == "":
			first = file
		case parsed.Key != sealed[first].Key:
			return nil, fault.Errorf("%s and %s have different keys, so %w: one is another cluster's, or was changed",
				c.where(first), file, ErrTampered).WithFix(fixRestore)
		}
		sealed[file] = parsed
	}
	if first == "" {
		return nil, nil
	}

	key, err := openSealKey(sealed[first].Key, c.store.options.Passphrase)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.where(first), err)
	}
	if key.name != c.Name {
		return nil, c.errCopyOf(first, key.name)
	}
	c.key = key
	return sealed, nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
