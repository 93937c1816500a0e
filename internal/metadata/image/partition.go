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
	sectorAt := func(field []byte) int64 { return int64(min(binary.LittleEndian.Uint64(field), 1<<48)) } //nolint:gosec // bounded
	table, count, stride := sectorAt(header[72:])*sector, binary.LittleEndian.Uint32(header[80:]), binary.LittleEndian.Uint32(header[84:])
	if stride < gptEntry {
		return nil, damagedf("its partition table has entries of %d bytes", stride)
	}
	var all []partition
	var beyond error
	for i := range int(min(count, maxPartitions)) {
		record, err := readAt(disk, table+int64(i)*int64(stride), gptEntry)
		if err != nil {
			return all, err
		}
		switch first, last := sectorAt(record[32:]), sectorAt(record[40:]); {
		case [16]byte(record) == [16]byte{}: // unused
		case first >= sectors || last < first:
			beyond = damagedf("partition %d lies outside the disk", i+1)
		default:
			all = append(all, partition{i + 1, first * sector, (last - first + 1) * sector})
		}
	}
	return all, beyond
}

type mbrSlot struct {
	kind         byte
	offset, size int64
}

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

func mbrPartitions(disk *io.SectionReader) ([]partition, error) {
	var all []partition
	var beyond error
	add := func(number int, base int64, slot mbrSlot) {
		switch {
		case slot.kind == 0 || slot.extended():
		case base+slot.offset >= disk.Size():
			beyond = damagedf("partition %d lies outside the disk", number)
		default:
			all = append(all, partition{number, base + slot.offset, slot.size})
		}
	}
	primary, err := readMBR(disk, 0)
	var container int64
	for i, slot := range primary {
		add(i+1, 0, slot)
		if slot.extended() {
			container = slot.offset
		}
	}
	// Each logical partition has a boot record of its own, which points to the next.
	for number, at := mbrSlots+1, container; at > 0 && number <= maxPartitions; number++ {
		var slots [mbrSlots]mbrSlot
		slots, err = readMBR(disk, at)
		add(number, at, slots[0])
		if at = container + slots[1].offset; !slots[1].extended() {
			break
		}
	}
	if err != nil {
		return all, err
	}
	return all, beyond
}
