package image

import (
	"encoding/binary"
	"io"
)

const (
	mbrSector     = 512
	mbrSlots      = 4
	maxPartitions = 128
	gptEntry      = 128
)

// partition starts inside its disk, but may claim to run past the end.
type partition struct {
	number       int
	offset, size int64
}

// partitions reads a GPT or else an MBR. A disk with neither has none.
func partitions(disk *io.SectionReader) ([]partition, error) {
	for _, sector := range []int64{512, 4096} {
		header, err := peek(disk, sector, 92)
		if err != nil {
			return nil, err
		}
		if header != nil && string(header[:8]) == "EFI PART" {
			return gptPartitions(disk, header, sector)
		}
	}
	return mbrPartitions(disk)
}

// gptPartitions ignores the checksums: what a partition holds is checked when it is read.
func gptPartitions(disk *io.SectionReader, header []byte, sector int64) ([]partition, error) {
	sectors := disk.Size() / sector
	table := sectorNumber(header[72:]) * sector
	count := binary.LittleEndian.Uint32(header[80:])
	stride := binary.LittleEndian.Uint32(header[84:])
	if stride < gptEntry {
		return nil, damagedf("its partition table has entries of %d bytes", stride)
	}

	var all []partition
	var outsideErr error
	for i := range int(min(count, maxPartitions)) {
		record, err := readAt(disk, table+int64(i)*int64(stride), gptEntry)
		if err != nil {
			return all, err
		}
		switch first, last := sectorNumber(record[32:]), sectorNumber(record[40:]); {
		case [16]byte(record) == [16]byte{}: // an entry without a type is unused
		case first >= sectors || last < first:
			outsideErr = damagedf("partition %d lies outside the disk", i+1)
		default:
			all = append(all, partition{number: i + 1, offset: first * sector, size: (last - first + 1) * sector})
		}
	}
	return all, outsideErr
}

// sectorNumber reads a GPT's 64-bit field, capped so that it cannot overflow when multiplied by a sector's size.
func sectorNumber(field []byte) int64 {
	return int64(min(binary.LittleEndian.Uint64(field), 1<<48)) //nolint:gosec // bounded
}

// mbrSlot is one of the four entries of a boot record.
type mbrSlot struct {
	kind         byte
	offset, size int64
}

// extended reports whether the slot holds further partitions in place of a filesystem.
func (s mbrSlot) extended() bool { return s.kind == 0x05 || s.kind == 0x0F || s.kind == 0x85 }

// readMBR returns the slots of a boot record. All are empty if there is none at the offset.
func readMBR(disk *io.SectionReader, offset int64) (slots [mbrSlots]mbrSlot, err error) {
	record, err := peek(disk, offset, mbrSector)
	if record == nil || string(record[510:]) != "\x55\xAA" {
		return slots, err
	}
	for i := range slots {
		field := record[446+16*i:]
		slots[i] = mbrSlot{
			kind:   field[4],
			offset: int64(binary.LittleEndian.Uint32(field[8:])) * mbrSector,
			size:   int64(binary.LittleEndian.Uint32(field[12:])) * mbrSector,
		}
	}
	return slots, nil
}

// mbrPartitions returns the primary partitions, and then the logical ones.
func mbrPartitions(disk *io.SectionReader) ([]partition, error) {
	var all []partition
	var outsideErr error
	add := func(number int, base int64, slot mbrSlot) {
		switch {
		case slot.kind == 0 || slot.extended():
		case base+slot.offset >= disk.Size():
			outsideErr = damagedf("partition %d lies outside the disk", number)
		default:
			all = append(all, partition{number: number, offset: base + slot.offset, size: slot.size})
		}
	}

	primary, err := readMBR(disk, 0)
	var extendedStart int64
	for i, slot := range primary {
		add(i+1, 0, slot)
		if slot.extended() {
			extendedStart = slot.offset
		}
	}

	// Each logical partition has a boot record of its own, which points to the next.
	for number, at := mbrSlots+1, extendedStart; at > 0 && number <= maxPartitions; number++ {
		var slots [mbrSlots]mbrSlot
		slots, err = readMBR(disk, at)
		add(number, at, slots[0])
		if !slots[1].extended() {
			break
		}
		at = extendedStart + slots[1].offset
	}
	if err != nil {
		return all, err
	}
	return all, outsideErr
}
