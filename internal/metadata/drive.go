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

	"cleat/internal/fault"
	"cleat/internal/metadata/image"
)

const driveLabel = "config-2"

// errNoDrive marks a disk that could be read and holds no config drive.
var errNoDrive = errors.New("not a config drive")

// tree is the content of a config drive: a filesystem in an image, or a folder.
type tree interface {
	Folders(name string) ([]string, error)
	ReadFile(name string, limit uint32) ([]byte, error)
}

// labelRule says which filesystems count as a config drive.
type labelRule int

const (
	// labelRequired takes only a filesystem that is labelled config-2.
	labelRequired labelRule = iota
	// labelOptional also takes a filesystem with any label, if it fills the disk.
	labelOptional
)

// readPath reads a folder, a block device or an image.
func readPath(name string, rule labelRule) (Identity, error) {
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
	return readDisk(io.NewSectionReader(file, 0, size), rule)
}

func isDisk(mode fs.FileMode) bool { return mode.IsRegular() || mode.Type() == fs.ModeDevice }

// explainOpen drops the path from an error, since callers add it, and says what to do if access is denied.
func explainOpen(err error) error {
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fault.Wrap(err).WithFix("let this user read it")
	}
	return err
}

// readDisk reads the filesystem that fills a disk, or else each partition that is labelled config-2.
func readDisk(disk *io.SectionReader, rule labelRule) (Identity, error) {
	volumes, diskErr := image.Volumes(disk)
	var partitions []driveResult
	for _, volume := range volumes {
		hasLabel := strings.EqualFold(volume.Label, driveLabel)
		labelSuits := hasLabel || rule == labelOptional
		switch {
		case volume.Partition == 0 && labelSuits:
			return readTree(volume)
		case hasLabel:
			identity, err := readTree(volume)
			place := fmt.Sprintf("partition %d", volume.Partition)
			partitions = append(partitions, driveResult{place: place, identity: identity, err: err})
		}
	}
	if len(partitions) > 0 {
		return commonIdentity(partitions)
	}

	// In a search of all disks, a damaged one without the label is simply not the config drive.
	isUnrelatedDamage := rule == labelRequired && errors.Is(diskErr, image.ErrDamaged)
	if diskErr != nil && !isUnrelatedDamage {
		return Identity{}, diskErr
	}
	return Identity{}, fmt.Errorf("%w: it holds no ISO 9660 or FAT filesystem labelled %s", errNoDrive, driveLabel)
}

// datedFolder also matches the underscores that plain ISO 9660 has in place of hyphens.
var datedFolder = regexp.MustCompile(`^\d{4}[-_]\d\d[-_]\d\d$`)

// newestVersion returns the name of the folder in openstack/ that has the newest version of the metadata.
func newestVersion(drive tree) (string, error) {
	folders, err := drive.Folders("openstack")
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("it has no folder named openstack, so it is damaged or not the top of a config drive")
	}
	if err != nil {
		return "", err
	}

	isNoVersion := func(name string) bool { return !strings.EqualFold(name, "latest") && !datedFolder.MatchString(name) }
	versions := slices.DeleteFunc(folders, isNoVersion)
	if len(versions) == 0 {
		return "", fmt.Errorf("%w: its folder openstack has neither latest nor a dated folder", image.ErrDamaged)
	}
	return slices.Max(versions), nil // "latest" sorts after any date
}

// readTree reads the newest version only. An older one is no stand-in for a damaged one, since it may say less.
func readTree(drive tree) (Identity, error) {
	version, err := newestVersion(drive)
	if err != nil {
		return Identity{}, err
	}

	name := path.Join("openstack", version, "meta_data.json")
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
		info, err := os.Stat(filepath.Join(directory, entry.Name())) // unlike entry.IsDir, this follows links
		if err == nil && info.IsDir() {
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
