package metadata

import (
	"bytes"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/diskfs/go-diskfs/backend"
	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem"
	"github.com/diskfs/go-diskfs/filesystem/fat12"
	"github.com/diskfs/go-diskfs/filesystem/fat16"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"
	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/diskfs/go-diskfs/partition/mbr"
	"github.com/google/go-cmp/cmp"
)

// The drives of these tests are written by go-diskfs, which shares no code with the reader.

const (
	ownID   = "6f1c2a9e-3b47-4d58-9a10-7c5e8d2b4f61"
	otherID = "11111111-2222-4333-8444-555555555555"
	latest  = "openstack/latest/meta_data.json"
	mib     = 1 << 20
)

// document is long enough to need several clusters.
func document(id string) string {
	return `{"uuid": "` + id + `", "random_seed": "` + strings.Repeat("A", 5000) + `",
	"name": "Worker 1", "availability_zone": "az-2",
	"devices": [{"type": "disk", "serial": "b2d7", "bus": "scsi", "address": "0:0:0:1", "tags": ["logs"]}]}`
}

func identityFrom(source string) Identity {
	return Identity{
		UUID: ownID, AvailabilityZone: "az-2", Name: "Worker 1", Source: source,
		Devices: []Device{{Type: "disk", Serial: "b2d7", Bus: "scsi", Address: "0:0:0:1", Tags: []string{"logs"}}},
	}
}

type files map[string]string

// usual has an older version that names another server, so that reading the wrong one shows.
func usual() files {
	return files{latest: document(ownID), "openstack/2012-08-10/meta_data.json": document(otherID)}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIdentity(t *testing.T, source string, got Identity, err error) {
	t.Helper()
	check(t, err)
	if diff := cmp.Diff(identityFrom(source), got); diff != "" {
		t.Errorf("identity (-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, got Identity, err error, parts ...string) {
	t.Helper()
	if err == nil || !cmp.Equal(got, Identity{}) {
		t.Fatalf("got %+v and error %v, want only an error", got, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q:\n%v", part, err)
		}
	}
}

// save writes a file below a folder and returns its path.
func save(t testing.TB, folder, name string, content []byte) string {
	t.Helper()
	full := filepath.Join(folder, name)
	check(t, os.MkdirAll(filepath.Dir(full), 0o755))
	check(t, os.WriteFile(full, content, 0o644))
	return full
}

func folderOf(t testing.TB, content files) string {
	t.Helper()
	top := t.TempDir()
	for name, text := range content {
		save(t, top, name, []byte(text))
	}
	return top
}

// build returns a disk of that size after write has had it.
func build(t testing.TB, size int64, write func(backend.Storage)) []byte {
	t.Helper()
	name := filepath.Join(t.TempDir(), "disk")
	storage, err := file.CreateFromPath(name, size)
	check(t, err)
	write(storage)
	check(t, storage.Close())
	disk, err := os.ReadFile(name)
	check(t, err)
	return disk
}

func isoOf(t testing.TB, options iso9660.FinalizeOptions, content files) []byte {
	t.Helper()
	return build(t, 128<<10, func(storage backend.Storage) {
		fs, err := iso9660.Create(storage, 128<<10, 0, 2048, folderOf(t, content))
		check(t, err)
		check(t, fs.Finalize(options))
	})
}

func novaISO(t testing.TB, label string, content files) []byte {
	t.Helper()
	return isoOf(t, iso9660.FinalizeOptions{VolumeIdentifier: label, Joliet: true, RockRidge: true}, content)
}

func fatOf(t testing.TB, width int, label string, content files) []byte {
	t.Helper()
	size := map[int]int64{12: 128 << 10, 16: 16 * mib, 32: 34 * mib}[width]
	return build(t, size, func(storage backend.Storage) {
		var fs filesystem.FileSystem
		var err error
		switch width {
		case 12:
			fs, err = fat12.Create(storage, size, 0, 512, label, true)
		case 16:
			fs, err = fat16.Create(storage, size, 0, 512, label, true)
		default:
			fs, err = fat32.Create(storage, size, 0, 512, label, true)
		}
		check(t, err)
		for name, text := range content {
			check(t, fs.Mkdir(path.Dir(name)))
			f, err := fs.OpenFile(name, os.O_CREATE|os.O_RDWR)
			check(t, err)
			_, err = f.Write([]byte(text))
			check(t, err)
		}
	})
}

const slotSize = 256 << 10

// partitioned returns a disk with each content in a partition. A sector size of 0 asks for an MBR, any other for a GPT.
func partitioned(t testing.TB, sector int, contents ...[]byte) []byte {
	t.Helper()
	size := int64(len(contents)+2) * slotSize
	disk := build(t, size, func(storage backend.Storage) {
		target, err := storage.Writable()
		check(t, err)
		if sector == 0 {
			table := mbr.Table{LogicalSectorSize: 512, PhysicalSectorSize: 512}
			for i := range contents {
				table.Partitions = append(table.Partitions, &mbr.Partition{
					Index: i + 1, Type: mbr.Linux, Start: uint32((i + 1) * slotSize / 512), Size: slotSize / 512,
				})
			}
			check(t, table.Write(target, size))
			return
		}
		table := gpt.Table{LogicalSectorSize: sector, PhysicalSectorSize: sector, ProtectiveMBR: true}
		for i := range contents {
			table.Partitions = append(table.Partitions, &gpt.Partition{
				Index: i + 1, Type: gpt.LinuxFilesystem,
				Start: uint64((i + 1) * slotSize / sector), End: uint64((i+2)*slotSize/sector - 1),
			})
		}
		check(t, table.Write(target, size))
	})
	for i, content := range contents {
		copy(disk[(i+1)*slotSize:], content)
	}
	return disk
}

// patched returns a copy of a disk with some bytes replaced.
func patched(disk []byte, at int, with ...byte) []byte {
	disk = bytes.Clone(disk)
	copy(disk[at:], with)
	return disk
}
