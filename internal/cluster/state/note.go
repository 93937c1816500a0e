package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"cleat/internal/fault"
)

// sealedNote is how this machine remembers that a cluster is sealed. Whoever can write to the store can replace all
// of a state at once, and nothing in the store could then give that away. It is a stored format, and holds no secret.
type sealedNote struct {
	Version int    `json:"version"`
	Store   string `json:"store"`
	ID      string `json:"id"`
}

// notePath is "" if the store keeps no notes.
func (c *Cluster) notePath(ctx context.Context) (string, error) {
	if c.store.options.Notes == "" {
		return "", nil
	}
	account, err := c.store.account(ctx)
	if err != nil {
		return "", err
	}
	place := digest([]byte(account + "\n" + c.store.location))[:16]
	return filepath.Join(c.store.options.Notes, place, c.Name+".json"), nil
}

// checkNote refuses a state that has replaced the sealed one which this machine knows. It writes the note of a sealed
// state that is new to this machine.
func (c *Cluster) checkNote(ctx context.Context) error {
	if c.key == nil && c.store.options.RequireSealed {
		return fault.Errorf("the state of cluster %s in %s is not sealed, which %s forbids",
			c.Name, c.store, RequireSealedVariable,
		).WithFix("if it once was, someone has replaced it, so restore it from a backup")
	}
	path, err := c.notePath(ctx)
	if err != nil || path == "" {
		return err
	}

	var note sealedNote
	text, err := readBounded(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		c.noteSealed(ctx)
		return nil
	}
	if err == nil {
		err = decode(text, &note)
	}

	switch {
	case err != nil:
		return fmt.Errorf("read %s, the note that cluster %s is sealed: %w", path, c.Name, err)
	case c.key == nil:
		return fault.Errorf("the state of cluster %s in %s was sealed and now is not, so %w", c.Name, c.store, ErrTampered).
			WithFix("restore it from a backup; only if you put this plain copy there yourself, remove %s", path)
	case c.key.id != note.ID:
		return fault.Errorf("cluster %s in %s had the ID %s and now has %s, so it was deleted and created again, or %w",
			c.Name, c.store, note.ID, c.key.id, ErrTampered,
		).WithFix("if it was created again, remove %s; otherwise restore it from a backup", path)
	}
	return nil
}

// noteSealed writes the note of a sealed state. A failure is only a warning, so that a machine with a read-only home
// can still work.
func (c *Cluster) noteSealed(ctx context.Context) {
	if c.key == nil {
		return
	}
	if err := c.writeNote(ctx); err != nil {
		c.warn(fault.Errorf("this machine cannot note that cluster %s is sealed (%w)", c.Name, err).
			WithFix("set %s=true", RequireSealedVariable))
	}
}

func (c *Cluster) writeNote(ctx context.Context) error {
	path, err := c.notePath(ctx)
	if err != nil || path == "" {
		return err
	}
	text, err := encode(sealedNote{Version: formatVersion, Store: c.store.location, ID: c.key.id})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, text, 0o600)
}

// dropNote removes the cluster's note. It ignores a failure, since the next command that meets the note names its path.
func (c *Cluster) dropNote(ctx context.Context) {
	path, err := c.notePath(ctx)
	if err != nil || path == "" {
		return
	}
	_ = os.Remove(path)
	_ = os.Remove(filepath.Dir(path)) // works only if it was the last
}

func (c *Cluster) warn(err error) {
	if c.store.options.Warn != nil {
		c.store.options.Warn(err)
	}
}
