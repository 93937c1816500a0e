package backup

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"cleat/internal/openstack"
)

const (
	// ClusterItem is the item of a volume's metadata that holds the ID of the cluster whose backups it has.
	ClusterItem = "cleat.v1.backups"
	// descriptionPrefix starts the item that holds the description of one backup.
	descriptionPrefix = "cleat.v1.backup."
	fileSuffix        = ".age"
)

// VolumeName returns the name of a cluster's volume. mark is the cluster's name with its ID.
func VolumeName(mark string) string { return mark + "-backups" }

// FileName returns the name of a backup's file on a volume.
func FileName(b Backup) string { return b.Name + fileSuffix }

// Volume is a Cinder volume with a file for each backup. The descriptions are in the volume's metadata, so the backups
// can be listed while no server has it.
type Volume struct {
	Cloud *openstack.Client
	ID    string
	// Folder is where it is mounted. Only Write and Delete need it.
	Folder string
}

func (v Volume) String() string { return "Cinder volume " + v.ID }

// List implements Store.
func (v Volume) List(ctx context.Context) (backups []Backup, err error) {
	volume, err := v.Cloud.Volume(ctx, v.ID)
	for item := range volume.Metadata {
		name, isDescription := strings.CutPrefix(item, descriptionPrefix)
		if b, ok := ParseName(name); ok && isDescription {
			backups = append(backups, b)
		}
	}
	sortNewestFirst(backups)
	return backups, err
}

// Describe implements Store.
func (v Volume) Describe(ctx context.Context, b Backup) (Backup, error) {
	volume, err := v.Cloud.Volume(ctx, v.ID)
	if err != nil {
		return b, err
	}
	text, found := volume.Metadata[descriptionPrefix+b.Name]
	if !found {
		return b, fmt.Errorf("backup %s: %w", b.Name, ErrGone)
	}
	return b.described([]byte(text))
}

// Write implements Store.
func (v Volume) Write(ctx context.Context, b Backup, data io.Reader) (err error) {
	path := filepath.Join(v.Folder, FileName(b))
	b.Size, err = writeFile(path, data)
	if err != nil {
		_ = os.Remove(path) // or it would fill the volume at each try
		return fmt.Errorf("write to %s: %w", v, err)
	}
	return v.Cloud.AddVolumeMetadata(ctx, v.ID, map[string]string{descriptionPrefix + b.Name: string(b.description())})
}

// writeFile returns once the file would survive the loss of the server.
func writeFile(path string, data io.Reader) (size int64, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) //nolint:gosec // ours
	if err != nil {
		return 0, err
	}
	defer file.Close()

	size, err = io.Copy(file, data)
	if err != nil {
		return 0, err
	}
	return size, file.Sync()
}

// Delete implements Store.
func (v Volume) Delete(ctx context.Context, match func(b Backup, isWhole bool) bool) error {
	whole, err := v.List(ctx)
	if err != nil {
		return err
	}

	stays := map[string]bool{}
	for _, b := range whole {
		stays[b.Name] = !match(b, true)
		if stays[b.Name] {
			continue
		}
		if err := v.Cloud.DeleteVolumeMetadata(ctx, v.ID, descriptionPrefix+b.Name); err != nil {
			return err
		}
	}
	return v.deleteFiles(func(b Backup) bool {
		isStaying, isWhole := stays[b.Name]
		if isWhole {
			return !isStaying
		}
		return match(b, false)
	})
}

func (v Volume) deleteFiles(match func(Backup) bool) error {
	files, err := os.ReadDir(v.Folder)
	if err != nil {
		return err
	}
	for _, file := range files {
		name, hasSuffix := strings.CutSuffix(file.Name(), fileSuffix)
		b, ok := ParseName(name)
		if !hasSuffix || !ok || !match(b) {
			continue
		}
		if err := os.Remove(filepath.Join(v.Folder, file.Name())); err != nil {
			return err
		}
	}
	return nil
}
