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
		// Superblocks, partition tables, LVM, and every place of LUKS2's second header.
		{offset: 0, length: 4*mib + sampleLength},
		// RAID, ZFS, and the copy of a GPT.
		{offset: size - 2*mib, length: 2 * mib},
		// The copy of btrfs's superblock.
		{offset: 64 * mib, length: sampleLength},
		// The first two copies of ext's superblock.
		{offset: 128 * mib, length: sampleLength},
		{offset: 3 * 128 * mib, length: sampleLength},
	}
	for i := int64(1); i < samples; i++ { // these fall on the starts of XFS's allocation groups
		offset := size / samples * i / sectorSize * sectorSize
		regions = append(regions, region{offset: offset, length: sampleLength})
	}

	var inside []region
	for _, r := range regions {
		start, end := max(r.offset, 0), min(r.offset+r.length, size)
		if start < end {
			inside = append(inside, region{offset: start, length: end - start})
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
		return faultf(ErrRefused, "%s has a size of 0, so it was not formatted", dev.path).
			WithFix("check the volume's attachment in Nova")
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
			return faultf(ErrRefused,
				"%s has no filesystem but holds data near byte %d, so it was not formatted", dev.path, r.offset+at).
				WithFix("if it should have one, repair it; " +
					`if it holds nothing of value, wipe it with "blkdiscard --zeroout"; ` +
					`if the back end never wipes new volumes, use a StorageClass with unwiped-backend: "true"`)
		}
	}
	return nil
}

// firstWritten gives the offset of the first sector that a fresh volume could not hold, or -1.
func (f Fresh) firstWritten(data []byte) int64 {
	var offset int64
	for sector := range slices.Chunk(data, sectorSize) {
		if !f.allows(sector) {
			return offset
		}
		offset += sectorSize
	}
	return -1
}

// allows reports whether a sector that was never written could read so.
func (f Fresh) allows(sector []byte) bool {
	if f == FreshLeftovers || slices.Max(sector) == 0 {
		return true
	}
	return f == FreshNoise && isNoise(sector)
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
