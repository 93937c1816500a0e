package metadata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"cleat/internal/config"
	"cleat/internal/metadata/image"
)

func readDrive(t *testing.T, name string) (Identity, error) {
	return read(t.Context(), config.Metadata{SearchOrder: SourceConfigDrive, ConfigDrive: name}, t.TempDir())
}

func readBytes(disk []byte) (Identity, error) {
	return readDisk(io.NewSectionReader(bytes.NewReader(disk), 0, int64(len(disk))), labelOptional)
}

func TestDriveIsReadWithoutMountOrBlkid(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	iso, esp := novaISO(t, "config-2", usual()), fatOf(t, 12, "EFI", files{latest: document(otherID)})
	rockRidge := isoOf(t, iso9660.FinalizeOptions{VolumeIdentifier: "config-2", RockRidge: true}, usual())
	for name, disk := range map[string][]byte{
		"ISO as Nova writes it":   iso,
		"ISO with Rock Ridge":     rockRidge,
		"ISO with another label":  novaISO(t, "cdrom", usual()),
		"FAT12":                   fatOf(t, 12, "config-2", usual()),
		"FAT16":                   fatOf(t, 16, "CONFIG-2", usual()),
		"FAT32":                   fatOf(t, 32, "config-2", usual()),
		"GPT":                     partitioned(t, 512, esp, nil, iso),
		"GPT with large sectors":  partitioned(t, 4096, esp, iso),
		"MBR":                     partitioned(t, 0, esp, fatOf(t, 12, "CONFIG-2", usual())),
		"beside a damaged volume": partitioned(t, 512, novaISO(t, "config-2", files{latest: "{"}), iso),
		"dated folders only": novaISO(t, "config-2", files{
			"openstack/2012-08-10/meta_data.json": document(otherID),
			"openstack/2020-10-14/meta_data.json": document(ownID),
			"openstack/2018-08-27/meta_data.json": document(otherID),
			"openstack/content/0000":              "a file",
		}),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readDrive(t, save(t, t.TempDir(), "drive", disk))
			wantIdentity(t, SourceConfigDrive, got, err)
		})
	}
	t.Run("folder", func(t *testing.T) {
		got, err := readDrive(t, folderOf(t, usual()))
		wantIdentity(t, SourceConfigDrive, got, err)
	})
}

// go-diskfs garbles the Joliet names inside folders, so whole drives with only Joliet are left to the end-to-end tests.
func TestJolietNamesAreRead(t *testing.T) {
	disk := isoOf(t, iso9660.FinalizeOptions{Joliet: true}, files{"a long name.json": "text"})
	volumes, err := image.Volumes(io.NewSectionReader(bytes.NewReader(disk), 0, int64(len(disk))))
	check(t, err)
	got, err := volumes[0].ReadFile("a long name.json", 4)
	if string(got) != "text" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestADamagedDriveGivesOnlyAnError(t *testing.T) {
	iso := novaISO(t, "config-2", files{latest: document(ownID)})
	fat := fatOf(t, 16, "config-2", files{latest: document(ownID)})
	content, slot := bytes.Index(iso, []byte(`{"uuid"`)), bytes.Index(fat, []byte("META_D~1JSO"))
	table := int(binary.LittleEndian.Uint16(fat[14:])) * 512
	link := table + 2*int(binary.LittleEndian.Uint16(fat[slot+26:])) // the table's entry for the file's first cluster
	const primary = 16 * 2048
	for name, disk := range map[string][]byte{
		"ISO cut in the file":        iso[:content+100],
		"ISO cut in a descriptor":    iso[:primary+100],
		"ISO cut before its folders": iso[:primary+2048],
		"ISO with a huge folder":     patched(iso, primary+156+10, 0xFF, 0xFF, 0xFF, 0xF0),
		"ISO with a blank folder":    patched(iso, primary+156+2, 1, 0, 0, 0),
		"ISO with odd blocks":        patched(iso, primary+128, 0, 0),
		"half-written partition":     partitioned(t, 512, iso[:content+100]),
		"disk cut before partition":  partitioned(t, 512, nil, iso)[:slotSize+512],
		"FAT cut in the file":        fat[:bytes.Index(fat, []byte(`{"uuid"`))+100],
		"FAT cut in the table":       fat[:1024],
		"FAT chain that loops":       patched(fat, link, fat[slot+26:slot+28]...),
		"FAT chain that ends early":  patched(fat, link, 0xFF, 0xFF),
		"FAT chain to a free place":  patched(fat, link, 0, 0),
		"FAT with a huge file":       patched(fat, slot+28, 0xFF, 0xFF, 0xFF, 0xFF),
		"no version":                 novaISO(t, "config-2", files{"openstack/content/0000": "a file"}),
		"latest without the file": novaISO(t, "config-2", files{
			"openstack/latest/user_data": "x", "openstack/2012-08-10/meta_data.json": document(ownID),
		}),
	} {
		t.Run(name, func(t *testing.T) {
			file := save(t, t.TempDir(), "drive", disk)
			got, err := readDrive(t, file)
			wantError(t, got, err, file, "the drive is damaged")
		})
	}
}

func TestAPathThatIsNoDriveIsNamedWithItsSetting(t *testing.T) {
	top := t.TempDir()
	check(t, syscall.Mkfifo(filepath.Join(top, "pipe"), 0o600))
	check(t, os.MkdirAll(filepath.Join(top, "odd/openstack/latest"), 0o700))
	check(t, syscall.Mkfifo(filepath.Join(top, "odd", latest), 0o600))
	for name, want := range map[string]string{
		filepath.Join(top, "missing"): "no such file",
		filepath.Join(top, "pipe"):    "no block device, image or folder",
		filepath.Join(top, "odd"):     "is not a file",
		top:                           "no folder named openstack",
		save(t, top, "empty", nil):    "no ISO 9660 or FAT filesystem",
		save(t, top, "text", []byte(document(ownID))):          "no ISO 9660 or FAT filesystem",
		save(t, top, "root", partitioned(t, 0, []byte("ext"))): "no ISO 9660 or FAT filesystem",
	} {
		got, err := readDrive(t, name)
		wantError(t, got, err, name, want, "[Metadata] config-drive")
	}
}

func TestADocumentGivesAWholeIdentityOrAnErrorWithoutSecrets(t *testing.T) {
	for _, text := range []string{"\uFEFF" + document(ownID) + "\r\n", document(strings.ToUpper(ownID))} {
		got, err := readDrive(t, folderOf(t, files{latest: text}))
		wantIdentity(t, SourceConfigDrive, got, err)
	}
	got, err := parse([]byte(`{"uuid": "` + ownID + `", "availability_zone": null}`))
	if err != nil || got.UUID != ownID || got.Devices == nil {
		t.Errorf("a document with only an ID gave %+v, %v", got, err)
	}
	for text, want := range map[string]string{
		`{"admin_pass": "hunter2"}`:                      "has no uuid",
		`{"admin_pass": "hunter2`:                        "stops being JSON",
		`{"admin_pass": "hunter2", "uuid": 7}`:           "wrong kind of value for uuid",
		`["hunter2"]`:                                    "the whole document",
		"{\"name\": \"\xff\"}":                           "not UTF-8",
		document(ownID + `\n`):                           "not the UUID of a server",
		document("00000000-0000-0000-0000-000000000000"): "not the UUID of a server",
	} {
		got, err := parse([]byte(text))
		wantError(t, got, err, want)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes the document: %v", err)
		}
	}
}

func smallDisks(t testing.TB) [][]byte {
	iso, fat := novaISO(t, "config-2", usual()), fatOf(t, 12, "config-2", usual())
	rockRidge := isoOf(t, iso9660.FinalizeOptions{VolumeIdentifier: "config-2", RockRidge: true}, usual())
	fat32Start := fatOf(t, 32, "config-2", usual())[:mib]
	return [][]byte{iso, fat, rockRidge, partitioned(t, 512, iso), partitioned(t, 0, fat), fat32Start}
}

// usedOffsets returns the places in a disk that are neither blank nor padding of the document.
func usedOffsets(disk []byte) (offsets []int) {
	for i, b := range disk {
		if b != 0 && b != ' ' && b != 'A' {
			offsets = append(offsets, i)
		}
	}
	return offsets
}

// readSafely checks that a disk gives a whole identity or an error, for little memory.
func readSafely(t *testing.T, disk []byte) error {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := readBytes(disk)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 64*mib {
		t.Errorf("reading allocated %d MiB", used/mib)
	}
	if (err == nil) != serverID.MatchString(got.UUID) {
		t.Errorf("got %+v and error %v", got, err)
	}
	return err
}

func TestCorruptedDrivesCostLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i, disk := range smallDisks(t) {
		check(t, readSafely(t, disk))
		offsets, damaged := usedOffsets(disk), 0
		for range 400 {
			at := offsets[random.IntN(len(offsets))]
			field := disk[at:min(at+1+random.IntN(4), len(disk))]
			saved := bytes.Clone(field)
			copy(field, bytes.Repeat([]byte{[]byte{0, 1, 0x7F, 0xFF}[random.IntN(4)]}, 4))
			err := readSafely(t, disk)
			if errors.Is(err, image.ErrDamaged) {
				damaged++
			}
			copy(field, saved)
		}
		if damaged == 0 {
			t.Errorf("no corruption of disk %d was noticed", i)
		}
	}
}

// FuzzDrive takes edits of sound disks, since whole disks are too large to mutate well.
// Each four bytes choose a used place, a distance from it and the new value.
func FuzzDrive(f *testing.F) {
	disks := smallDisks(f)
	offsets := make([][]int, len(disks))
	for i, disk := range disks {
		offsets[i] = usedOffsets(disk)
		f.Add(uint8(i), uint16(0), []byte{3, 0, 1, 0xFF})
	}
	f.Fuzz(func(t *testing.T, which uint8, cut uint16, edits []byte) {
		i := int(which) % len(disks)
		disk := bytes.Clone(disks[i])
		for ; len(edits) >= 4; edits = edits[4:] {
			at := offsets[i][int(binary.LittleEndian.Uint16(edits))%len(offsets[i])]
			disk[(at+int(edits[2]%16))%len(disk)] = edits[3]
		}
		_ = readSafely(t, disk[:max(len(disk)-16*int(cut), 0)])
	})
}

func FuzzDocument(f *testing.F) {
	f.Add([]byte(`{"uuid": "` + ownID + `", "name": "a", "devices": [{"tags": ["b"]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got, err := parse(text); (err == nil) != serverID.MatchString(got.UUID) {
			t.Errorf("got %+v and error %v", got, err)
		}
	})
}
