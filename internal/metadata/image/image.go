// Package image reads small files from ISO 9660 and FAT filesystems in a disk or an image of one, without mounting.
// It trusts no size, offset or chain that it reads, so any input costs bounded time and memory.
//
// go-diskfs is not used because it does trust them: one wrong field makes it allocate gigabytes.
package image

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// maxDirectory is the size in bytes of FAT's largest directory, of 65536 entries. A config drive's are far smaller.
const maxDirectory = 2 << 20

// ErrDamaged marks a filesystem that contradicts itself or is cut short.
var ErrDamaged = errors.New("the drive is damaged")

func damagedf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, args...))
}

// Volume is one filesystem. Its paths are separated by slashes and match in any case.
type Volume struct {
	Label string
	// Partition counts from 1. It is 0 for a filesystem that fills the disk.
	Partition int
	format    format
	root      entry
}

// format is what differs between the kinds of filesystem.
type format interface {
	list(directory entry) ([]entry, error)
	content(file entry) ([]byte, error)
}

// entry is a file or a directory.
type entry struct {
	name  string
	isDir bool
	start uint32 // the first block in ISO 9660, the first cluster in FAT
	size  uint32
}

// Volumes returns the filesystem that fills the disk, or else those in its partitions. Unknown kinds are left out.
// An error may come with volumes: it tells of a part of the disk that could not be read.
func Volumes(disk *io.SectionReader) ([]Volume, error) {
	whole, err := open(disk)
	if err != nil {
		return nil, err
	}
	if whole != nil {
		return []Volume{*whole}, nil
	}

	parts, err := partitions(disk)
	var volumes []Volume
	for _, part := range parts {
		size := min(part.size, disk.Size()-part.offset)
		volume, openErr := open(io.NewSectionReader(disk, part.offset, size))
		if openErr != nil && err == nil {
			err = fmt.Errorf("partition %d: %w", part.number, openErr)
		}
		if volume != nil {
			volume.Partition = part.number
			volumes = append(volumes, *volume)
		}
	}
	return volumes, err
}

// open returns nil if the disk holds neither kind of filesystem.
func open(disk *io.SectionReader) (*Volume, error) {
	// FAT comes first: formatting as FAT may leave an old ISO's descriptors in place, while an ISO overwrites sector 0.
	volume, err := openFAT(disk)
	if volume != nil || err != nil {
		return volume, err
	}
	return openISO(disk)
}

// Folders returns the names of the folders in a folder.
func (v Volume) Folders(name string) ([]string, error) {
	directory, err := v.find(name, true)
	if err != nil {
		return nil, err
	}
	entries, err := v.format.list(directory)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", name, err)
	}
	var names []string
	for _, e := range entries {
		if e.isDir {
			names = append(names, e.name)
		}
	}
	return names, nil
}

// ReadFile returns all of a file, which may have up to limit bytes.
func (v Volume) ReadFile(name string, limit uint32) ([]byte, error) {
	file, err := v.find(name, false)
	if err != nil {
		return nil, err
	}
	if file.size > limit {
		return nil, damagedf("%s claims to have %d bytes", name, file.size)
	}
	data, err := v.format.content(file)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return data, nil
}

// find walks from the root to a directory or a file.
func (v Volume) find(name string, wantDir bool) (entry, error) {
	current, parts := v.root, strings.Split(name, "/")
	for i, part := range parts {
		entries, err := v.format.list(current)
		if err != nil {
			return entry{}, fmt.Errorf("list /%s: %w", path.Join(parts[:i]...), err)
		}

		mustBeDir := wantDir || i < len(parts)-1
		matches := func(e entry) bool { return strings.EqualFold(e.name, part) && e.isDir == mustBeDir }
		found := slices.IndexFunc(entries, matches)
		if found < 0 {
			return entry{}, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
		}
		current = entries[found]
	}
	return current, nil
}

// readAt returns exactly length bytes. Callers bound the length.
func readAt(disk *io.SectionReader, offset, length int64) ([]byte, error) {
	if offset < 0 || offset > disk.Size()-length {
		return nil, damagedf("it ends at byte %d, but %d bytes are needed at byte %d", disk.Size(), length, offset)
	}
	data := make([]byte, length)
	n, err := disk.ReadAt(data, offset)
	if n < len(data) {
		return nil, fmt.Errorf("read at byte %d: %w", offset, err)
	}
	return data, nil
}

// peek is readAt for a signature, which a disk may rightly be too small to have. It then returns nil.
func peek(disk *io.SectionReader, offset, length int64) ([]byte, error) {
	if offset > disk.Size()-length {
		return nil, nil
	}
	return readAt(disk, offset, length)
}

func trimLabel(field []byte) string { return strings.TrimRight(string(field), " \x00") }
