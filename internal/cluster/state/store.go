// Package state keeps what cleat knows about its clusters, in a folder or in Swift. Each file is replaced whole,
// only the holder of a cluster's lock writes, and with a passphrase every file is encrypted and authenticated.
package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// The files in a cluster's folder.
const (
	specFile     = "cluster.yaml"
	recordFile   = "state.json"
	secretsFile  = "secrets"
	identityFile = "identity"
	lockFile     = "lock"
	kopsFile     = "config"
)

// stateFiles are the files that make up a cluster's state.
func stateFiles() []string { return []string{specFile, recordFile, secretsFile, identityFile} }

// files has the content of those of a cluster's files that exist, by their base names.
type files map[string][]byte

func (f files) has(file string) bool {
	_, found := f[file]
	return found
}

// backend is a place for files. Names are relative and have slashes; a missing file is fs.ErrNotExist.
type backend interface {
	read(ctx context.Context, name string) ([]byte, error)
	// readState reads a cluster's files, and leaves one out only if it is surely missing.
	readState(ctx context.Context, cluster string) (files, error)
	write(ctx context.Context, name string, data []byte) error
	// create is write for a file that must not exist yet.
	create(ctx context.Context, name string, data []byte) error
	remove(ctx context.Context, name string) error
	// list returns the names of the files in the top folders.
	list(ctx context.Context) ([]string, error)
	// lock fails at once, and names the holder, if another run has the lock.
	lock(ctx context.Context, name string, by Holder) (lease, error)
	// breakLock returns the former holder, or fs.ErrNotExist.
	breakLock(ctx context.Context, name string) (Holder, error)
	// checkReplacesInPlace fails if the store would keep a copy of a file that is overwritten.
	checkReplacesInPlace(ctx context.Context) error
	// account tells apart the stores that have the same location.
	account(ctx context.Context) (string, error)
}

// Options are what a Store needs from its surroundings.
type Options struct {
	// Cloud is called only for a store in Swift.
	Cloud func(context.Context) (*openstack.Client, error)
	// Passphrase, if set, seals new clusters and opens those that are sealed.
	Passphrase string
	// WorkFactor, if set, lowers the cost of scrypt for a new key to 2^WorkFactor. It is for tests.
	WorkFactor int
	// RequireSealed refuses every cluster whose state is not sealed.
	RequireSealed bool
	// Notes, if set, is the folder in which this machine remembers which clusters are sealed.
	Notes string
	// Warn, if set, gets what goes wrong without stopping the command.
	Warn func(error)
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
	looksLikeURL := strings.HasPrefix(location, "swift:") || strings.Contains(location, ":/")
	switch {
	case !isURL && looksLikeURL:
		return nil, fault.Errorf("the state store %q is neither a folder nor swift://CONTAINER[/PREFIX]", location).
			WithFix("write two slashes")
	case !isURL:
		return openFolder(location, options)
	case scheme == "file":
		return openFolder(rest, options)
	case scheme == "swift":
		return openSwift(rest, options)
	}
	return nil, fault.Errorf("a state store in %s:// is not supported", url.PathEscape(scheme)).
		WithFix("use a folder or swift://CONTAINER[/PREFIX]")
}

func openFolder(location string, options Options) (*Store, error) {
	root, err := filepath.Abs(location)
	if err != nil || location == "" {
		return nil, fmt.Errorf("the state store %q is not a folder's path", location)
	}
	return &Store{backend: folder{root: root}, options: options, location: root}, nil
}

// openSwift takes the part of the location after swift://.
func openSwift(rest string, options Options) (*Store, error) {
	parts := strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })
	hasContainer := len(parts) > 0 && !strings.HasPrefix(rest, "/")
	hasDots := slices.Contains(parts, ".") || slices.Contains(parts, "..")
	if !hasContainer || hasDots {
		return nil, fmt.Errorf("the state store %q is not of the form swift://CONTAINER[/PREFIX]", "swift://"+rest)
	}

	container := &swift{cloud: options.Cloud, container: parts[0], prefix: path.Join(parts[1:]...)}
	return &Store{backend: container, options: options, location: "swift://" + path.Join(parts...)}, nil
}

// String is the store's location in its one spelling.
func (s *Store) String() string { return s.location }

// Shared reports whether others can read and write the store, as all members of a project can in Swift.
func (s *Store) Shared() bool {
	_, inSwift := s.backend.(*swift)
	return inSwift
}

// HasPassphrase reports whether the store was opened with one.
func (s *Store) HasPassphrase() bool { return s.options.Passphrase != "" }

// Names lists the clusters. In Swift, a listing without any is read again.
func (s *Store) Names(ctx context.Context) (names []string, err error) {
	if !s.Shared() {
		return s.listNames(ctx)
	}
	_, err = inventory.Absence(ctx, func(ctx context.Context) (listed bool, err error) {
		names, err = s.listNames(ctx)
		return len(names) > 0, err
	}, nil)
	return names, err
}

func (s *Store) listNames(ctx context.Context) ([]string, error) {
	files, err := s.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the clusters in %s: %w", s, err)
	}
	var names []string
	for _, file := range files {
		name, base, _ := strings.Cut(file, "/")
		makesACluster := base == specFile || base == secretsFile
		if makesACluster && spec.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// ErrNoCluster marks a name that the store does not have.
var ErrNoCluster = errors.New("no cluster")

// explainMissing returns the error for a name that the store has no cluster of. It is ErrNoCluster unless the name
// is that of a cluster of kops.
func (s *Store) explainMissing(ctx context.Context, name string) error {
	if _, err := s.read(ctx, name+"/"+kopsFile); err == nil {
		return fault.Errorf("%s in %s is a cluster of kops, which cleat does not take over", name, s).
			WithFix("use kops for it, or choose another name")
	}

	names, _ := s.listNames(ctx)
	if len(names) > 0 {
		return fmt.Errorf("%w named %s in %s: it has %s", ErrNoCluster, name, s, strings.Join(names, ", "))
	}
	return fault.Errorf("%w named %s in %s", ErrNoCluster, name, s).
		WithFix(`check --state; if the cluster runs and its state is lost, restore it from a backup; ` +
			`make a new cluster with "cleat create cluster"`)
}

// readPresent adds to found those of a cluster's files that it lacks and that one read shows.
func readPresent(ctx context.Context, from backend, cluster string, found files) error {
	for _, file := range stateFiles() {
		if found.has(file) {
			continue
		}
		data, err := from.read(ctx, cluster+"/"+file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		found[file] = data
	}
	return nil
}
