package metadata

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// driveTimeout bounds the wait for a disk whose storage has gone away.
	driveTimeout = 10 * time.Second
	maxReasons   = 3
)

// finding is the result of reading one place.
type finding struct {
	place    string
	identity Identity
	err      error
}

func readNamedDrive(ctx context.Context, name string) (Identity, error) {
	identity, err := agree(readAll(ctx, []string{name}, func(name string) (Identity, error) { return readPath(name, false) }))
	if err != nil {
		return Identity{}, fmt.Errorf("%w; check [Metadata] config-drive", err)
	}
	return identity, nil
}

// searchDrive reads the label of each disk. udev's link alone would not do: of two disks with one label it leads to
// the later, which may be a volume with a copy of another server's drive.
func searchDrive(ctx context.Context, deviceFolder string) (Identity, error) {
	names, err := disks(deviceFolder)
	if err != nil {
		return Identity{}, fmt.Errorf("look for disks: %w", err)
	}
	links := filepath.Join(deviceFolder, "disk", "by-label")
	places := append([]string{filepath.Join(links, driveLabel), filepath.Join(links, strings.ToUpper(driveLabel))}, names...)
	found := readAll(ctx, places, func(name string) (Identity, error) { return readPath(name, true) })
	found = slices.DeleteFunc(found, func(f finding) bool { return errors.Is(f.err, errNoDrive) || errors.Is(f.err, fs.ErrNotExist) })
	if len(found) > 0 {
		return agree(found)
	}
	return Identity{}, fmt.Errorf("none of the %d disks in %s is labelled %s; create the server with a config drive and show this process "+
		"the host's %s, or set [Metadata] config-drive", len(names), deviceFolder, driveLabel, deviceFolder)
}

// neverDrive matches floppies, memory and network disks, which can be slow to answer.
var neverDrive = regexp.MustCompile(`^(fd|ram|zram|nbd|rbd|drbd)\d`)

func disks(deviceFolder string) ([]string, error) {
	entries, err := os.ReadDir(deviceFolder)
	var names []string
	for _, entry := range entries {
		if isDisk(entry.Type()) && !neverDrive.MatchString(entry.Name()) {
			names = append(names, filepath.Join(deviceFolder, entry.Name()))
		}
	}
	return names, err
}

// readAll reads the places at once. A read of a disk cannot be interrupted, so one that takes too long is left behind.
func readAll(ctx context.Context, names []string, read func(name string) (Identity, error)) []finding {
	ctx, cancel := context.WithTimeoutCause(ctx, driveTimeout, fmt.Errorf("no answer within %s", driveTimeout))
	defer cancel()
	found := make([]finding, len(names))
	results := make([]chan finding, len(names))
	for i, name := range names {
		results[i] = make(chan finding, 1)
		go func() {
			identity, err := read(name)
			results[i] <- finding{name, identity, err}
		}()
	}
	for i, name := range names {
		result := results[i]
		select {
		case found[i] = <-result:
		case <-ctx.Done():
			if found[i] = (finding{place: name, err: context.Cause(ctx)}); len(result) > 0 {
				found[i] = <-result
			}
		}
	}
	return found
}

// agree returns the identity that all readable drives give. A volume may carry a copy of another server's drive,
// and nothing tells which is the true one.
func agree(found []finding) (Identity, error) {
	var first *finding
	for i, f := range found {
		switch {
		case f.err != nil:
		case first == nil:
			first = &found[i]
		case f.identity.UUID != first.identity.UUID:
			return Identity{}, &rivalsError{*first, f}
		}
		if _, rivals := errors.AsType[*rivalsError](f.err); rivals {
			return Identity{}, fmt.Errorf("%s: %w", f.place, f.err)
		}
	}
	if first != nil {
		return first.identity, nil
	}
	err := fmt.Errorf("%s: %w", found[0].place, found[0].err)
	for _, f := range found[1:min(len(found), maxReasons)] {
		err = fmt.Errorf("%w; %s: %w", err, f.place, f.err)
	}
	if len(found) > maxReasons {
		err = fmt.Errorf("%w; and %d more", err, len(found)-maxReasons)
	}
	return Identity{}, err
}

// rivalsError tells of two config drives that describe different servers.
type rivalsError [2]finding

func (e *rivalsError) Error() string {
	return fmt.Sprintf("%s is the config drive of server %s, but %s is that of server %s: name the device of the right one in [Metadata] config-drive",
		e[0].place, e[0].identity.UUID, e[1].place, e[1].identity.UUID)
}
