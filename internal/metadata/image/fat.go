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
	fatSlot         = 32
	fatFirstCluster = 2
	fat12Clusters   = 4085 // a filesystem with fewer is FAT12
	fatDeleted      = 0xE5
	fatLongName     = 0x0F
	fatLabel        = 0x08
	fatDirectory    = 0x10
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
		volume.Label, volume.root.start = trimLabel(boot[71:82]), binary.LittleEndian.Uint32(boot[44:])
	}
	// As for blkid, a label in the root folder outranks the boot sector's. A damaged root is reported when it is used.
	slots, _ := f.slots(volume.root)
	for _, slot := range slots {
		if slot[0] != fatDeleted && slot[11] != fatLongName && slot[11]&fatLabel != 0 {
			volume.Label = trimLabel(slot[:11])
			break
		}
	}
	return volume, nil
}

// fatLayout reads the BIOS parameter block. FAT has no signature, so being plausible is what identifies it.
func fatLayout(boot []byte) (fat, bool) {
	u16 := func(at int) int64 { return int64(binary.LittleEndian.Uint16(boot[at:])) }
	u32 := func(at int) int64 { return int64(binary.LittleEndian.Uint32(boot[at:])) }
	sector, perCluster, reserved, tables := u16(11), int64(boot[13]), u16(14), int64(boot[16])
	if !slices.Contains([]int64{512, 1024, 2048, 4096}, sector) || bits.OnesCount8(boot[13]) != 1 ||
		reserved == 0 || tables == 0 || boot[21] != 0xF0 && boot[21] < 0xF8 {
		return fat{}, false
	}
	f := fat{width: 16, table: reserved * sector, clusterSize: perCluster * sector}
	total, tableSectors := u16(19), u16(22)
	if total == 0 {
		total = u32(32)
	}
	if tableSectors == 0 {
		f.width, tableSectors = 32, u32(36)
	}
	f.root = f.table + tables*tableSectors*sector
	f.data = f.root + (u16(17)*fatSlot+sector-1)/sector*sector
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
	mask := int64(1)<<min(f.width, 28) - 1
	next = int64(binary.LittleEndian.Uint32(field)) >> (cluster * f.width % 8) & mask
	return next, next < mask-7, nil
}

// chain reads clusters until their chain ends or they hold at least enough bytes.
func (f fat) chain(start uint32, enough int) ([]byte, error) {
	var data []byte
	seen := map[int64]bool{}
	for cluster, more := int64(start), true; more && len(data) < enough; {
		if cluster < fatFirstCluster || cluster >= fatFirstCluster+f.clusters || seen[cluster] {
			return nil, damagedf("the chain from cluster %d leads to cluster %d, which cannot be part of it", start, cluster)
		}
		seen[cluster] = true
		content, err := readAt(f.disk, f.data+(cluster-fatFirstCluster)*f.clusterSize, min(f.clusterSize, int64(enough-len(data))))
		if err != nil {
			return nil, err
		}
		data = append(data, content...)
		if cluster, more, err = f.next(cluster); err != nil {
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
	if directory.name == "" && f.width != 32 {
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
		if slot[0] == fatDeleted || slot[0] == '.' || slot[11]&fatLabel != 0 { // long names have the label's bit too
			continue
		}
		e := entry{
			name: longName(slots[:i], slot), isDir: slot[11]&fatDirectory != 0,
			start: uint32(binary.LittleEndian.Uint16(slot[26:])), size: binary.LittleEndian.Uint32(slot[28:]),
		}
		if f.width == 32 {
			e.start |= uint32(binary.LittleEndian.Uint16(slot[20:])) << 16
		}
		if e.name == "" {
			e.name = strings.TrimSuffix(trimLabel(slot[:8])+"."+trimLabel(slot[8:11]), ".")
		}
		entries = append(entries, e)
	}
	return entries, err
}

// longName joins the parts of a long name, which stand in reverse order before their slot. It is "" if there is none.
func longName(before [][]byte, slot []byte) string {
	const lastPart, maxParts = 0x40, 20
	var checksum byte
	for _, b := range slot[:11] {
		checksum = bits.RotateLeft8(checksum, -1) + b
	}
	var name []uint16
	for number := 1; number <= min(len(before), maxParts); number++ {
		part := before[len(before)-number]
		if part[11] != fatLongName || int(part[0]&^lastPart) != number || part[13] != checksum {
			break
		}
		name = append(name, units(slices.Concat(part[1:11], part[14:26], part[28:32]), binary.LittleEndian)...)
		if part[0]&lastPart != 0 {
			text, _, _ := strings.Cut(string(utf16.Decode(name)), "\x00")
			return text
		}
	}
	return ""
}
