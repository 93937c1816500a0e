package image

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"unicode/utf16"
)

// Offsets and values are those of ECMA-119.
const (
	isoSector          = 2048
	isoFirstDescriptor = 16 // the sector of the first volume descriptor
	isoMaxDescriptors  = 32

	// The types of volume descriptor.
	isoPrimary       = 1
	isoSupplementary = 2
	isoTerminator    = 255

	isoRoot         = 156 // the offset of the root directory's record in a descriptor
	isoNameLength   = 32  // the offset of the name's length in a directory record
	isoRecordHeader = 33  // the size of a directory record up to its name
)

// iso reads Rock Ridge names, or else the Joliet tree, or else plain names. That is also Linux's order.
type iso struct {
	disk   *io.SectionReader
	joliet bool
}

// openISO returns nil if the disk holds no ISO 9660 filesystem.
func openISO(disk *io.SectionReader) (*Volume, error) {
	primary, joliet, err := isoDescriptors(disk)
	if primary == nil {
		return nil, err
	}

	// Rock Ridge is marked by "SP", right after the one-byte name in the root directory's first record.
	rootOffset := int64(isoExtent(primary[isoRoot:]).start) * isoSector
	mark, err := peek(disk, rootOffset+isoRecordHeader+1, 2)
	if err != nil {
		return nil, err
	}
	f, tree := iso{disk: disk}, primary
	if joliet != nil && string(mark) != "SP" {
		f.joliet, tree = true, joliet
	}

	if blockSize := binary.LittleEndian.Uint16(tree[128:]); blockSize != isoSector {
		return nil, damagedf("its ISO 9660 blocks have %d bytes, not %d", blockSize, isoSector)
	}
	return &Volume{Label: trimLabel(primary[40:72]), format: f, root: isoExtent(tree[isoRoot:])}, nil
}

// isoDescriptors returns the primary volume descriptor and that of the Joliet tree. Either is nil if it is missing.
func isoDescriptors(disk *io.SectionReader) (primary, joliet []byte, err error) {
	for i := range int64(isoMaxDescriptors) {
		offset := (isoFirstDescriptor + i) * isoSector
		head, err := peek(disk, offset, 6)
		if head == nil || string(head[1:]) != "CD001" || head[0] == isoTerminator {
			return primary, joliet, err
		}
		descriptor, err := readAt(disk, offset, isoSector)
		switch {
		case err != nil:
			return primary, joliet, err
		case head[0] == isoPrimary && primary == nil:
			primary = descriptor
		case head[0] == isoSupplementary && bytes.HasPrefix(descriptor[88:], []byte("%/")):
			joliet = descriptor
		}
	}
	return primary, joliet, nil
}

// isoExtent reads all of a directory record but its name.
func isoExtent(record []byte) entry {
	const directoryFlag = 2
	return entry{
		start: binary.LittleEndian.Uint32(record[2:]) + uint32(record[1]), // extended attributes come first
		size:  binary.LittleEndian.Uint32(record[10:]),
		isDir: record[25]&directoryFlag != 0,
	}
}

func (f iso) content(file entry) ([]byte, error) {
	return readAt(f.disk, int64(file.start)*isoSector, int64(file.size))
}

func (f iso) list(directory entry) ([]entry, error) {
	if directory.size > maxDirectory {
		return nil, damagedf("a folder claims to have %d bytes", directory.size)
	}
	data, err := f.content(directory)
	if err != nil {
		return nil, err
	}
	if len(data) == 0 || data[0] == 0 {
		return nil, damagedf("the folder at block %d is blank", directory.start)
	}

	var entries []entry
	for at := 0; at < len(data); {
		length := int(data[at])
		if length == 0 { // no record crosses into the next sector
			at += isoSector - at%isoSector
			continue
		}
		recordFits := length > isoRecordHeader && at+length <= len(data)
		if !recordFits || isoRecordHeader+int(data[at+isoNameLength]) > length {
			return nil, damagedf("the folder at block %d has a malformed record", directory.start)
		}
		record := data[at : at+length]
		at += length

		// The names of "." and ".." are the single bytes 0 and 1.
		isDotOrDotDot := record[isoNameLength] <= 1 && record[isoRecordHeader] <= 1
		if !isDotOrDotDot {
			e := isoExtent(record)
			e.name = f.name(record)
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func (f iso) name(record []byte) string {
	end := isoRecordHeader + int(record[isoNameLength])
	name := string(record[isoRecordHeader:end])
	systemUse := record[min(end+end%2, len(record)):] // it starts at an even offset
	if f.joliet {
		name = string(utf16.Decode(utf16Units(record[isoRecordHeader:end], binary.BigEndian)))
	} else if long := rockRidgeName(systemUse); long != "" {
		return long
	}

	name, _, _ = strings.Cut(name, ";") // drops the version, as in "NAME.;1"
	return strings.TrimSuffix(name, ".")
}

// rockRidgeName joins the NM fields of a record's system use area. Names as short as a config drive's
// never spill into a continuation area.
func rockRidgeName(area []byte) string {
	const fieldHeader = 4
	var name []byte
	for len(area) >= fieldHeader {
		length := int(area[2])
		if length < fieldHeader || length > len(area) {
			break
		}
		if string(area[:2]) == "NM" && length > fieldHeader {
			name = append(name, area[fieldHeader+1:length]...)
		}
		area = area[length:]
	}
	return string(name)
}

// utf16Units splits UTF-16 text into its code units.
func utf16Units(text []byte, order binary.ByteOrder) []uint16 {
	all := make([]uint16, len(text)/2)
	for i := range all {
		all[i] = order.Uint16(text[2*i:])
	}
	return all
}
