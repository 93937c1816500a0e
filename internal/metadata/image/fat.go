package image

import (
	"encoding/binary"
	"io"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf16"
)

// Offsets and values are those of Microsoft's FAT specification.
const (
	fatBootSector   = 512
	fatFirstCluster = 2
	fat12Clusters   = 4085 // a filesystem with fewer is FAT12
)

// A directory is a list of slots. Each describes a file or a directory, or holds a label or a part of a long name.
const (
	fatSlot       = 32   // the size of a slot
	fatShortName  = 11   // the length of the name with which a slot starts
	fatAttributes = 11   // the offset of the attributes
	fatDeleted    = 0xE5 // the first byte of a slot that is no longer used
)

// The attributes of a slot.
const (
	fatLabel     = 0x08
	fatDirectory = 0x10
	fatLongName  = 0x0F // includes the bit of fatLabel
)

// fat is FAT12, FAT16 or FAT32.
type fat struct {
	disk *io.SectionReader
	// width is the number of bits in an entry of the table.
	width int64
	// table, root and data are the offsets of the three regions. FAT32 has its root among the data.
	table, root, data int64
	clusterSize       int64
	clusters          int64
}

// openFAT returns nil if the disk holds no FAT filesystem.
func openFAT(disk *io.SectionReader) (*Volume, error) {
	boot, err := peek(disk, 0, fatBootSector)
	if boot == nil {
		return nil, err
	}
	f, ok := fatLayout(boot)
	if !ok {
		return nil, nil
	}
	f.disk = disk

	volume := &Volume{Label: trimLabel(boot[43:54]), format: f, root: entry{isDir: true}}
	if f.width == 32 {
		volume.Label = trimLabel(boot[71:82])
		volume.root.start = binary.LittleEndian.Uint32(boot[44:])
	}

	// As in blkid, a label in the root directory wins over the boot sector's. A damaged root is reported on its use.
	slots, _ := f.slots(volume.root)
	for _, slot := range slots {
		if slot[0] != fatDeleted && slot[fatAttributes] != fatLongName && slot[fatAttributes]&fatLabel != 0 {
			volume.Label = trimLabel(slot[:fatShortName])
			break
		}
	}
	return volume, nil
}

// fatLayout reads the BIOS parameter block. FAT has no signature, so being plausible is what identifies it.
func fatLayout(boot []byte) (fat, bool) {
	u16 := func(at int) int64 { return int64(binary.LittleEndian.Uint16(boot[at:])) }
	u32 := func(at int) int64 { return int64(binary.LittleEndian.Uint32(boot[at:])) }
	sector := u16(11)
	sectorsPerCluster := boot[13]
	reservedSectors := u16(14)
	tables := int64(boot[16])
	rootSlots := u16(17)
	media := boot[21]

	validSizes := slices.Contains([]int64{512, 1024, 2048, 4096}, sector) && bits.OnesCount8(sectorsPerCluster) == 1
	validMedia := media == 0xF0 || media >= 0xF8
	if !validSizes || !validMedia || reservedSectors == 0 || tables == 0 {
		return fat{}, false
	}

	// A 16-bit count of zero means that a 32-bit one holds the number. For the table's size, that marks FAT32.
	f := fat{width: 16, table: reservedSectors * sector, clusterSize: int64(sectorsPerCluster) * sector}
	total, tableSectors := u16(19), u16(22)
	if total == 0 {
		total = u32(32)
	}
	if tableSectors == 0 {
		f.width, tableSectors = 32, u32(36)
	}

	rootSectors := (rootSlots*fatSlot + sector - 1) / sector
	f.root = f.table + tables*tableSectors*sector
	f.data = f.root + rootSectors*sector
	f.clusters = (total*sector - f.data) / f.clusterSize
	if f.width == 16 && f.clusters < fat12Clusters {
		f.width = 12
	}
	return f, tableSectors > 0 && f.clusters > 0
}

// next returns the cluster that follows one, and whether any does.
func (f fat) next(cluster int64) (next int64, more bool, err error) {
	field, err := readAt(f.disk, f.table+cluster*f.width/8, 4)
	if err != nil {
		return 0, false, err
	}
	// FAT32 uses only 28 bits of an entry, and every second entry of FAT12 starts in the middle of a byte.
	mask := int64(1)<<min(f.width, 28) - 1
	next = int64(binary.LittleEndian.Uint32(field)) >> (cluster * f.width % 8) & mask
	return next, next < mask-7, nil // the eight highest values end a chain
}

// chain reads clusters until their chain ends or they hold at least enough bytes.
func (f fat) chain(start uint32, enough int) ([]byte, error) {
	var data []byte
	seen := map[int64]bool{}
	for cluster, more := int64(start), true; more && len(data) < enough; {
		exists := cluster >= fatFirstCluster && cluster < fatFirstCluster+f.clusters
		if !exists || seen[cluster] {
			const problem = "the chain from cluster %d leads to cluster %d, which cannot be part of it"
			return nil, damagedf(problem, start, cluster)
		}
		seen[cluster] = true

		offset := f.data + (cluster-fatFirstCluster)*f.clusterSize
		content, err := readAt(f.disk, offset, min(f.clusterSize, int64(enough-len(data))))
		if err != nil {
			return nil, err
		}
		data = append(data, content...)

		cluster, more, err = f.next(cluster)
		if err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (f fat) content(file entry) ([]byte, error) {
	data, err := f.chain(file.start, int(file.size))
	if err == nil && len(data) < int(file.size) {
		return nil, damagedf("only %d of the file's %d bytes are there", len(data), file.size)
	}
	return data, err
}

// slots returns the records of a directory, up to its end mark.
func (f fat) slots(directory entry) ([][]byte, error) {
	var data []byte
	var err error
	isRoot := directory.name == ""
	if isRoot && f.width != 32 {
		data, err = readAt(f.disk, f.root, f.data-f.root)
	} else {
		data, err = f.chain(directory.start, maxDirectory)
	}

	var slots [][]byte
	for ; len(data) >= fatSlot && data[0] != 0; data = data[fatSlot:] {
		slots = append(slots, data[:fatSlot])
	}
	return slots, err
}

func (f fat) list(directory entry) ([]entry, error) {
	slots, err := f.slots(directory)
	var entries []entry
	for i, slot := range slots {
		isLabelOrLongName := slot[fatAttributes]&fatLabel != 0
		if slot[0] == fatDeleted || slot[0] == '.' || isLabelOrLongName {
			continue
		}
		e := entry{
			name:  longName(slots[:i], slot),
			isDir: slot[fatAttributes]&fatDirectory != 0,
			start: uint32(binary.LittleEndian.Uint16(slot[26:])),
			size:  binary.LittleEndian.Uint32(slot[28:]),
		}
		if f.width == 32 {
			e.start |= uint32(binary.LittleEndian.Uint16(slot[20:])) << 16
		}
		if e.name == "" {
			e.name = strings.TrimSuffix(trimLabel(slot[:8])+"."+trimLabel(slot[8:fatShortName]), ".")
		}
		entries = append(entries, e)
	}
	return entries, err
}

// longName joins the parts of a long name, which stand in reverse order before their slot. Each part has its number and
// the checksum of the slot's short name. The result is "" if there is no intact long name.
func longName(before [][]byte, slot []byte) string {
	const lastPart, maxParts = 0x40, 20
	var checksum byte
	for _, b := range slot[:fatShortName] {
		checksum = bits.RotateLeft8(checksum, -1) + b
	}

	var name []uint16
	for number := 1; number <= min(len(before), maxParts); number++ {
		part := before[len(before)-number]
		if part[fatAttributes] != fatLongName || int(part[0]&^lastPart) != number || part[13] != checksum {
			break
		}
		name = append(name, utf16Units(slices.Concat(part[1:11], part[14:26], part[28:32]), binary.LittleEndian)...)
		if part[0]&lastPart != 0 {
			text, _, _ := strings.Cut(string(utf16.Decode(name)), "\x00")
			return text
		}
	}
	return ""
}
