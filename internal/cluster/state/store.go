// Package state keeps what cleat knows about its clusters, in a folder or in Swift. Each file is replaced whole,
// only its owner can read it, and only the holder of a cluster's lock writes.
package state

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/openstack"
)

// The files in a cluster's folder.
const (
	specFile    = "cluster.yaml"
	recordFile  = "state.json"
	secretsFile = "secrets"
	lockFile    = "lock"
	kopsFile    = "config"
)

// backend is a place for files. Names are relative and have slashes; a missing file is fs.ErrNotExist.
type backend interface {
	read(ctx context.Context, name string) ([]byte, error)
	write(ctx context.Context, name string, data []byte) error
	remove(ctx context.Context, name string) error
	// list returns the names of the files in the top folders.
	list(ctx context.Context) ([]string, error)
	// lock fails with *lockedError if another has it.
	lock(ctx context.Context, name string, by Holder) (lease, error)
	// breakLock returns the former holder, or fs.ErrNotExist.
	breakLock(ctx context.Context, name string) (Holder, error)
}

// Options are what a Store needs from its surroundings.
type Options struct {
	// Cloud is called only for a store in Swift.
	Cloud func(context.Context) (*openstack.Client, error)
	// Passphrase, if set, encrypts the secrets of new clusters, and opens those that are encrypted.
	Passphrase string
	// Holder describes this run to another that finds a cluster locked.
	Holder Holder
}

// Store is where clusters are kept.
type Store struct {
	backend
	options  Options
	location string
}

// Open takes a folder's path, file://PATH or swift://CONTAINER[/PREFIX]. It reads and creates nothing.
func Open(location string, options Options) (*Store, error) {
	scheme, rest, isURL := strings.Cut(location, "://")
	switch {
	case !isURL && (strings.HasPrefix(location, "swift:") || strings.Contains(location, ":/")):
		return nil, fmt.Errorf("the state store %q is neither a folder nor swift://CONTAINER[/PREFIX]: write two slashes", location)
	case !isURL || scheme == "file":
		if isURL {
			location = rest
		}
		root, err := filepath.Abs(location)
		if err != nil || location == "" {
			return nil, fmt.Errorf("the state store %q is not a folder's path", location)
		}
		return &Store{folder{root}, options, root}, nil
	case scheme == "swift":
		parts := strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })
		if len(parts) == 0 || strings.HasPrefix(rest, "/") || slices.Contains(parts, ".") || slices.Contains(parts, "..") {
			return nil, fmt.Errorf("the state store %q is not of the form swift://CONTAINER[/PREFIX]", location)
		}
		return &Store{&swift{cloud: options.Cloud, container: parts[0], prefix: path.Join(parts[1:]...)}, options, "swift://" + path.Join(parts...)}, nil
	}
	return nil, fmt.Errorf("a state store in %s:// is not supported: use a folder or swift://CONTAINER[/PREFIX]", url.PathEscape(scheme))
}

// String is the store's location in its one spelling.
func (s *Store) String() string { return s.location }

// Encrypts reports whether the secrets of new clusters get a passphrase.
func (s *Store) Encrypts() bool { return s.options.Passphrase != "" }

// Names lists the clusters.
func (s *Store) Names(ctx context.Context) ([]string, error) {
	files, err := s.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the clusters in %s: %w", s, err)
	}
	var names []string
	for _, file := range files {
		if name, base, _ := strings.Cut(file, "/"); base == specFile && spec.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// ErrNoCluster marks a name that the store does not have.
var ErrNoCluster = errors.New("no cluster")

func (s *Store) missing(ctx context.Context, name string) error {
	if _, err := s.read(ctx, name+"/"+kopsFile); err == nil {
		return fmt.Errorf("%s in %s is a cluster of kops, which cleat does not take over: use kops for it, or choose another name", name, s)
	}
	hint := "create it with \"cleat create cluster\""
	if names, _ := s.Names(ctx); len(names) > 0 {
		hint = "it has " + strings.Join(names, ", ")
	}
	return fmt.Errorf("%w named %s in %s: %s", ErrNoCluster, name, s, hint)
}

// Create saves a new cluster's spec as it is written, with new keys and a new ID.
func (s *Store) Create(ctx context.Context, text []byte) (err error) {
	parsed, err := spec.Parse(text)
	if err != nil {
		return err
	}
	c := &Cluster{store: s, Name: parsed.Name}
	if c.lease, err = s.acquire(ctx, c.Name); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close(ctx)) }()
	if err := c.checkVacant(ctx); err != nil {
		return err
	}
	secrets, err := newSecrets(s.options.Passphrase)
	if err != nil {
		return fmt.Errorf("make the secrets of %s: %w", c.Name, err)
	}
	id := make([]byte, 6)
	_, _ = rand.Read(id) // never fails
	record, err := encode(Record{Version: formatVersion, Name: c.Name, ID: hex.EncodeToString(id)})
	if err == nil {
		err = c.put(ctx, secretsFile, secrets)
	}
	if err == nil {
		err = c.put(ctx, recordFile, record)
	}
	if err == nil {
		err = c.put(ctx, specFile, text) // last, since this makes the cluster exist
	}
	return err
}

// checkVacant allows only the remains of a create or a delete that was cut short.
func (c *Cluster) checkVacant(ctx context.Context) error {
	if _, err := c.get(ctx, specFile); err == nil {
		return fmt.Errorf("cluster %s exists in %s: change it with \"cleat edit cluster\" or \"cleat replace -f\"", c.Name, c.store)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := c.store.missing(ctx, c.Name); !errors.Is(err, ErrNoCluster) {
		return err
	}
	stored, err := c.get(ctx, recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var record Record
	if err == nil && (decode(stored, &record) != nil || len(record.Resources) > 0 && !record.Deleting) {
		return fmt.Errorf("%s is missing, but the %s beside it may list cloud resources: put the spec back, or choose another name", c.where(specFile), recordFile)
	}
	return err
}
