package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file compares a volume that has the wanted name with the Spec.

// CheckMatch implements creator.
func (c *volumeCreator) CheckMatch(ctx context.Context, v Volume) error {
	difference, err := c.difference(ctx, v)
	if err != nil || difference == "" {
		return err
	}
	return faultf(ErrExists, "volume %s is named %q already, but %s", v.ID, c.Name, difference).
		WithFix("use another name, or rename that volume")
}

// difference says how an existing volume departs from the spec. It is empty if the volume matches.
func (c *volumeCreator) difference(ctx context.Context, v Volume) (string, error) {
	restored, err := c.service.isRestoredFrom(ctx, v, c.SnapshotID)
	if err != nil {
		return "", err
	}

	sameSource := sameID(v.SnapshotID, c.SnapshotID) && sameID(v.SourceID, c.SourceID)
	hasWantedContent := restored || sameSource
	// A restored backup has the metadata of the volume that was backed up, which may be another cluster's.
	cluster := v.Metadata[clusterKey]
	ofAnotherCluster := !restored && cluster != "" && cluster != c.service.options.Cluster

	switch {
	case c.isCopy(v) || !hasWantedContent:
		return "its content has another source", nil
	case ofAnotherCluster:
		return fmt.Sprintf("it belongs to cluster %q", cluster), nil
	case !c.Size.contains(v.GiB):
		return fmt.Sprintf("it has %d GiB", v.GiB), nil
	case !hasType(v, c.volumeType) && !lacksName(c.volumeType):
		return fmt.Sprintf("its type is %q", v.Type), nil
	}
	return "", nil
}

// Role implements creator.
func (c *volumeCreator) Role(v Volume) role {
	// Cinder makes an empty volume within moments, so a later change means that somebody has used it.
	const longestCreation = 15 * time.Minute
	createdEmpty := c.SnapshotID == "" && c.SourceID == ""
	changedLater := createdEmpty && v.Updated.Sub(v.Created.Time) > longestCreation
	inUse := len(v.Attachments) > 0 || v.Status == statusInUse || isAttachingOrDetaching(v)

	// A restored backup has the mark of the volume that was backed up, in place of this cluster's.
	marked := c.service.hasClusterMark(v) || v.Metadata[restoredKey] != ""

	switch {
	case c.isCopy(v):
		return roleCopy
	case !marked || v.Description != description:
		return roleForeign
	case inUse || changedLater:
		return roleUsed
	}
	return roleUnused
}

// isCopy reports whether a volume's own record shows another source than the one asked for. A backup that is restored
// by hand gets the name, the description and the metadata of the volume that was backed up.
func (c *volumeCreator) isCopy(v Volume) bool {
	backup := v.Metadata[restoredKey]
	restored := backup != "" || v.Status == statusRestoring || v.Status == statusRestoreFailed
	if restored && c.SnapshotID == "" {
		return true
	}
	if restored {
		// While the restore runs, restoredKey may still be that of the volume that was backed up.
		otherBackup := backup != "" && isSettled(v) && !sameID(backup, c.SnapshotID)
		return otherBackup || v.Description != description
	}

	otherSnapshot := v.SnapshotID != "" && !sameID(v.SnapshotID, c.SnapshotID)
	otherVolume := v.SourceID != "" && !sameID(v.SourceID, c.SourceID)
	return otherSnapshot || otherVolume
}

// checkRequirements checks on the finished volume what Cinder does not tell a user beforehand: whether the type allows
// multiattach, whether it encrypts, and in which zone the volume ends up.
func (c *volumeCreator) checkRequirements(v Volume) error {
	needsEncryption := c.Encrypted || listsNeed(v, needEncrypted)
	zoneMatters := !c.service.options.BlockStorage.IgnoreVolumeAZ

	switch {
	case c.Shared && !v.Multiattach:
		return notMultiattach(v.Type)
	case needsEncryption && !v.Encrypted:
		return faultf(ErrInvalid,
			"the parameter encrypted is true or the source is encrypted, but volume type %q does not encrypt", v.Type).
			WithFix("set the parameter type to one that does")
	case zoneMatters && !c.zones.serves(v.Zone, c.Placement):
		return errorf(ErrExhausted,
			"Cinder put the volume in zone %q, while it is needed in %q", v.Zone, c.Placement.Requisite)
	}
	return nil
}

func notMultiattach(typeName string) error {
	return faultf(ErrInvalid, "volume type %q does not allow several nodes at once", typeName).
		WithFix("set the parameter type to a multiattach type, or use ReadWriteOnce")
}

// listsNeed reports whether a volume has a need under needsKey. The list of a restored backup does not count, since it
// may be that of the volume that was backed up.
func listsNeed(v Volume, need string) bool {
	needs := strings.Split(v.Metadata[needsKey], ",")
	return v.Metadata[restoredKey] == "" && slices.Contains(needs, need)
}

// hasUnmetNeed reports whether a volume lacks what it was created for.
func hasUnmetNeed(v Volume) bool {
	lacksEncryption := listsNeed(v, needEncrypted) && !v.Encrypted
	lacksSharing := listsNeed(v, needMultiattach) && !v.Multiattach
	return lacksEncryption || lacksSharing
}
