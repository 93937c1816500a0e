package metadata

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"cleat/internal/metadata/image"
)

const driveLabel = "config-2"

// errNoDrive marks a disk that could be read and holds no config drive.
var errNoDrive = errors.New("not a config drive")

// tree is the content of a config drive.
type tree interface {
	Folders(name string) ([]string, error)
	ReadFile(name string, limit uint32) ([]byte, error)
}

// readPath reads a folder, a block device or an image. With byLabel, only a filesystem labelled config-2 counts;
// without, the label matters only for choosing among partitions.
func readPath(name string, byLabel bool) (Identity, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Identity{}, explainOpen(err)
	}
	if info.IsDir() {
		return readTree(folder(name))
	}
	if !isDisk(info.Mode()) {
		return Identity{}, fmt.Errorf("%w: it is no block device, image or folder", errNoDrive)
	}
	// Without O_NONBLOCK, opening a CD drive may close its tray and wait.
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) //nolint:gosec // reading it is the point
	if err != nil {
		return Identity{}, explainOpen(err)
	}
	defer func() { _ = file.Close() }()
	size, err := file.Seek(0, io.SeekEnd) // a device's size is not in its status
	if err != nil {
		return Identity{}, err
	}
	return readDisk(io.NewSectionReader(file, 0, size), byLabel)
}

func isDisk(mode fs.FileMode) bool { return mode.IsRegular() || mode.Type() == fs.ModeDevice }

// explainOpen drops the path, which callers give.
func explainOpen(err error) error {
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: let this user read it", err)
	}
	return err
}

func readDisk(disk *io.SectionReader, byLabel bool) (Identity, error) {
	volumes, err := image.Volumes(disk)
	var found []finding
	for _, volume := range volumes {
		if strings.EqualFold(volume.Label, driveLabel) || !byLabel && volume.Partition == 0 {
			f := finding{place: fmt.Sprintf("partition %d", volume.Partition)}
			if f.identity, f.err = readTree(volume); volume.Partition == 0 {
				return f.identity, f.err
			}
			found = append(found, f)
		}
	}
	switch {
	case len(found) > 0:
		return agree(found)
	case err != nil && (!byLabel || !errors.Is(err, image.ErrDamaged)): // other disks' faults are not our concern
		return Identity{}, err
	default:
		return Identity{}, fmt.Errorf("%w: it holds no ISO 9660 or FAT filesystem labelled %s", errNoDrive, driveLabel)
	}
}

// datedFolder also matches the underscores that plain ISO 9660 has in place of hyphens.
var datedFolder = regexp.MustCompile(`^\d{4}[-_]\d\d[-_]\d\d$`)

// readTree reads the newest version only. An older one is no stand-in for a damaged one, since it may say less.
func readTree(drive tree) (Identity, error) {
	versions, err := drive.Folders("openstack")
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, errors.New("it has no folder named openstack, so it is damaged or not the top of a config drive")
	}
	if err != nil {
		return Identity{}, err
	}
	versions = slices.DeleteFunc(versions, func(v string) bool { return !strings.EqualFold(v, "latest") && !datedFolder.MatchString(v) })
	if len(versions) == 0 {
		return Identity{}, fmt.Errorf("%w: its folder openstack has neither latest nor a dated folder", image.ErrDamaged)
	}
	name := path.Join("openstack", slices.Max(versions), "meta_data.json") // letters sort after digits
	document, err := drive.ReadFile(name, maxDocument)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, fmt.Errorf("%w: %s is missing", image.ErrDamaged, name)
	}
	if err != nil {
		return Identity{}, err
	}
	identity, err := parse(document)
	if err != nil {
		return Identity{}, fmt.Errorf("%w: %s %w", image.ErrDamaged, name, err)
	}
	return identity, nil
}

// folder is a config drive that is mounted or unpacked.
type folder string

func (f folder) Folders(name string) ([]string, error) {
	directory := filepath.Join(string(f), name)
	entries, err := os.ReadDir(directory)
	var names []string
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(directory, entry.Name())); err == nil && info.IsDir() { // follows links
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (f folder) ReadFile(name string, limit uint32) ([]byte, error) {
	full := filepath.Join(string(f), name)
	info, err := os.Stat(full)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > int64(limit) {
		return nil, fmt.Errorf("%w: %s is not a file of at most %d bytes", image.ErrDamaged, name, limit)
	}
	return os.ReadFile(full) //nolint:gosec // the operator names the folder
}
