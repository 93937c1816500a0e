package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"cleat/internal/cluster/spec"
)

// Holder is the content of a lock.
type Holder struct {
	Version int       `json:"version"`
	Command string    `json:"command"`
	User    string    `json:"user"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Since   time.Time `json:"since"`
	// Run tells two runs apart that are alike in the rest.
	Run string `json:"run"`
}

func (h Holder) String() string {
	if h.Run == "" {
		return "another run"
	}
	return fmt.Sprintf("%.200q (process %d of %.200q on %.200q, since %s)",
		h.Command, h.PID, h.User, h.Host, h.Since.Format(time.RFC3339))
}

// parseHolder gives the zero Holder for what it cannot read, which is still a lock.
func parseHolder(data []byte) (h Holder) {
	_ = json.Unmarshal(data, &h)
	return h
}

// lease is a lock that this run has taken.
type lease interface {
	// check fails once another run may have the lock.
	check(ctx context.Context) error
	release(ctx context.Context) error
}

// acquire takes the lock of the named cluster.
func (s *Store) acquire(ctx context.Context, name string) (lease, error) {
	holder := s.options.Holder
	holder.Version = formatVersion
	holder.Since = time.Now().UTC().Truncate(time.Second)
	holder.Run = rand.Text()

	lease, err := s.lock(ctx, name+"/"+lockFile, holder)
	if err != nil {
		return nil, fmt.Errorf("take the lock of cluster %s in %s: %w", name, s, err)
	}
	return lease, nil
}

// Unlock clears the lock of a run that has died, and says whose it was. found is false if there was none.
func (s *Store) Unlock(ctx context.Context, name string) (holder Holder, found bool, err error) {
	if err := spec.CheckName(name); err != nil {
		return holder, false, err
	}
	holder, err = s.breakLock(ctx, name+"/"+lockFile)
	if errors.Is(err, fs.ErrNotExist) {
		return holder, false, nil
	}
	if err != nil {
		return holder, false, fmt.Errorf("clear the lock of cluster %s in %s: %w", name, s, err)
	}
	return holder, true, nil
}
