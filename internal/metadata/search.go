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

	"cleat/internal/fault"
)

const (
	// driveTimeout bounds the wait for a disk whose storage has gone away.
	driveTimeout = 10 * time.Second
	// maxReasons is how many unreadable drives an error names.
	maxReasons = 3
)

// driveResult is the result of reading one disk, partition or folder.
type driveResult struct {
	place    string
	identity Identity
	err      error
}

// readNamedDrive reads the drive that [Metadata] config-drive names.
func readNamedDrive(ctx context.Context, name string) (Identity, error) {
	results := readConcurrently(ctx, []string{name}, func(name string) (Identity, error) {
		return readPath(name, labelOptional)
	})
	identity, err := commonIdentity(results)
	if err != nil {
		return Identity{}, fault.Wrap(err).WithSetting(settingConfigDrive).WithFix("check %s", settingConfigDrive)
	}
	return identity, nil
}

// searchDrive finds the config drive by reading the label of each disk. udev's link by label would not be enough: of
// two disks with one label it leads to the later, which may be a volume with a copy of another server's drive.
func searchDrive(ctx context.Context, deviceFolder string) (Identity, error) {
	disks, err := listDisks(deviceFolder)
	if err != nil {
		return Identity{}, fmt.Errorf("look for disks: %w", err)
	}
	byLabel := filepath.Join(deviceFolder, "disk", "by-label")
	links := []string{filepath.Join(byLabel, driveLabel), filepath.Join(byLabel, strings.ToUpper(driveLabel))}

	results := readConcurrently(ctx, slices.Concat(links, disks), func(name string) (Identity, error) {
		return readPath(name, labelRequired)
	})
	isNoDrive := func(r driveResult) bool { return errors.Is(r.err, errNoDrive) || errors.Is(r.err, fs.ErrNotExist) }
	results = slices.DeleteFunc(results, isNoDrive)
	if len(results) == 0 {
		const fix = "create the server with a config drive and show this process the host's %s, or set %s"
		notFound := fault.Errorf("none of the %d disks in %s is labelled %s", len(disks), deviceFolder, driveLabel)
		return Identity{}, notFound.WithSetting(settingConfigDrive).WithFix(fix, deviceFolder, settingConfigDrive)
	}
	return commonIdentity(results)
}

// neverDrive matches floppies, memory and network disks, which can be slow to answer.
var neverDrive = regexp.MustCompile(`^(fd|ram|zram|nbd|rbd|drbd)\d`)

func listDisks(deviceFolder string) ([]string, error) {
	entries, err := os.ReadDir(deviceFolder)
	var names []string
	for _, entry := range entries {
		if isDisk(entry.Type()) && !neverDrive.MatchString(entry.Name()) {
			names = append(names, filepath.Join(deviceFolder, entry.Name()))
		}
	}
	return names, err
}

// readConcurrently reads all the places at the same time. A read of a disk cannot be interrupted, so one that takes too
// long counts as failed, and its goroutine is left behind.
func readConcurrently(ctx context.Context, places []string, read func(string) (Identity, error)) []driveResult {
	ctx, cancel := context.WithTimeoutCause(ctx, driveTimeout, fmt.Errorf("no answer within %s", driveTimeout))
	defer cancel()

	pending := make([]chan driveResult, len(places))
	for i, place := range places {
		pending[i] = make(chan driveResult, 1)
		go func() {
			identity, err := read(place)
			pending[i] <- driveResult{place: place, identity: identity, err: err}
		}()
	}

	results := make([]driveResult, len(places))
	for i, place := range places {
		results[i] = awaitResult(ctx, place, pending[i])
	}
	return results
}

// awaitResult returns a result that has arrived even if ctx has ended, so that one stuck disk does not hide the others.
func awaitResult(ctx context.Context, place string, pending <-chan driveResult) driveResult {
	select {
	case result := <-pending:
		return result
	case <-ctx.Done():
	}
	if len(pending) > 0 {
		return <-pending
	}
	return driveResult{place: place, err: context.Cause(ctx)}
}

// commonIdentity returns the identity that all readable drives give. If two differ it believes neither: a volume may
// carry a copy of another server's drive, and nothing tells which is the true one.
func commonIdentity(results []driveResult) (Identity, error) {
	var first *driveResult
	for i, result := range results {
		switch {
		case errors.As(result.err, new(*conflictError)): // two partitions of one disk differ
			return Identity{}, fmt.Errorf("%s: %w", result.place, result.err)
		case result.err != nil:
		case first == nil:
			first = &results[i]
		case result.identity.UUID != first.identity.UUID:
			return Identity{}, fault.Wrap(&conflictError{first: *first, second: result}).
				WithSetting(settingConfigDrive).
				WithFix("name the device of the right one in %s", settingConfigDrive)
		}
	}
	if first == nil {
		return Identity{}, joinFailures(results)
	}
	return first.identity, nil
}

// joinFailures gives the reasons of the first few of some failed reads, in one line.
func joinFailures(failed []driveResult) error {
	err := fmt.Errorf("%s: %w", failed[0].place, failed[0].err)
	for _, result := range failed[1:min(len(failed), maxReasons)] {
		err = fmt.Errorf("%w; %s: %w", err, result.place, result.err)
	}
	if len(failed) > maxReasons {
		err = fmt.Errorf("%w; and %d more", err, len(failed)-maxReasons)
	}
	return err
}

// conflictError tells of two config drives that describe different servers.
type conflictError struct{ first, second driveResult }

func (e *conflictError) Error() string {
	return fmt.Sprintf("%s is the config drive of server %s, but %s is that of server %s",
		e.first.place, e.first.identity.UUID, e.second.place, e.second.identity.UUID)
}
