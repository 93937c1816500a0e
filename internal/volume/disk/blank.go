package disk

import (
	"fmt"
	"io"
	"os"
	"slices"
)

// Fresh says what a volume reads as before anything was written to it.
type Fresh int

const (
	// FreshZeros is the rule on nearly every back end.
	FreshZeros Fresh = iota
	// FreshNoise is for volumes that Cinder encrypts: unwritten sectors decrypt to random bytes.
	FreshNoise
	// FreshLeftovers is for back ends that hand out used space without wiping it.
	FreshLeftovers
)

const (
	sectorSize = 512
	kib        = int64(1) << 10
	mib        = int64(1) << 20
	gib        = int64(1) << 30
)

type region struct{ offset, length int64 }

// signatureRegions lists the parts of a disk that tell whether it is in use, about 10 MiB in all.
// They reach past the first superblock, so that a filesystem which lost its start is still noticed.
func signatureRegions(size int64) []region {
	const samples, sampleLength = 64, 64 * kib
	regions := []region{
		{0, 4*mib + sampleLength},     // superblocks, partition tables, LVM, every place of LUKS2's second header
		{size - 2*mib, 2 * mib},       // RAID, ZFS, GPT's copy
		{64 * mib, sampleLength},      // btrfs's copy
		{128 * mib, sampleLength},     // ext's first copy
		{3 * 128 * mib, sampleLength}, // and its second
	}
	for i := int64(1); i < samples; i++ { // these fall on the starts of XFS's allocation groups
		regions = append(regions, region{size / samples * i / sectorSize * sectorSize, sampleLength})
	}
	var inside []region
	for _, r := range regions {
		if start, end := max(r.offset, 0), min(r.offset+r.length, size); start < end {
			inside = append(inside, region{start, end - start})
		}
	}
	return inside
}

// proveBlank is the second half of the proof that a disk is blank; the first is a probe that found
// no signature. That alone proves nothing, as blkid answers the same for a disk it cannot read.
func proveBlank(dev device, fresh Fresh) error {
	size, err := dev.size()
	if err != nil {
		return err
	}
	if size == 0 {
		return failf(ErrRefused, "%s has a size of 0, so it was not formatted: check the volume's attachment in Nova", dev.path)
	}
	f, err := os.Open(dev.path)
	if err != nil {
		return fmt.Errorf("check that the disk is blank: %w", err)
	}
	defer f.Close()
	for _, r := range signatureRegions(size) {
		data := make([]byte, r.length)
		if _, err := io.ReadFull(io.NewSectionReader(f, r.offset, r.length), data); err != nil {
			return fmt.Errorf("check that %s is blank, at byte %d: %w", dev.path, r.offset, err)
		}
		if at := fresh.firstWritten(data); at >= 0 {
			return failf(ErrRefused, "%s has no filesystem but holds data near byte %d, so it was not formatted: "+
				"if it should have one, repair it; if it holds nothing of value, wipe it with \"blkdiscard --zeroout\"; "+
				"if the back end never wipes new volumes, use a StorageClass with unwiped-backend: \"true\"", dev.path, r.offset+at)
		}
	}
	return nil
}

// firstWritten gives the offset of the first sector that a fresh volume could not hold, or -1.
func (f Fresh) firstWritten(data []byte) int64 {
	var offset int64
	for sector := range slices.Chunk(data, sectorSize) {
		unwritten := f == FreshLeftovers || slices.Max(sector) == 0 || f == FreshNoise && isNoise(sector)
		if !unwritten {
			return offset
		}
		offset += sectorSize
	}
	return -1
}

// isNoise tells random bytes from any filesystem's metadata. A random sector holds 221 different
// values on average, and the threshold is ten standard deviations below that.
func isNoise(sector []byte) bool {
	const threshold = 176
	var seen [256]bool
	distinct := 0
	for _, b := range sector {
		if !seen[b] {
			seen[b] = true
			distinct++
		}
	}
	return distinct >= threshold
}
