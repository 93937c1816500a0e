package volume

import (
	"context"
	"fmt"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// source is what a new volume is copied from. A backup has no zone, since it can be restored in any.
type source struct {
	snapshotID, backupID, volumeID string
	gib                            int64
	zone, volumeType               string
	encrypted                      bool
}

func (from source) String() string {
	if from.volumeID != "" {
		return "volume " + from.volumeID
	}
	return "snapshot " + from.snapshotID
}

// location names the source's zone, for a message. That is unknown if a snapshot's volume was given to another project.
func (from source) location() string {
	if from.zone == "" {
		return from.String() + " is in another zone"
	}
	return fmt.Sprintf("%s is in zone %q", from, from.zone)
}

// explainTypeMismatch adds the fix to Cinder's refusal to make a copy in another type than its source's. The usual
// cause is a claim that was retyped, and whose StorageClass still names the former type.
func (from source) explainTypeMismatch(refusal error, asked openstack.VolumeType) error {
	const withoutType = "use a StorageClass without the parameter type"

	// A snapshot keeps the type that its volume had when it was taken, and Cinder does not show which that was.
	sourceTypeUnknown := from.volumeType == "" || from.volumeType == asked.Name
	if sourceTypeUnknown {
		return fault.Errorf("%w; %s has another type than %q, to which Cinder does not copy it",
			refusal, from, asked.Name).
			WithFix(withoutType)
	}

	sourceType := fmt.Sprintf("type %q", from.volumeType)
	if from.encrypted {
		sourceType = "the encrypted " + sourceType
	}
	return fault.Errorf("%w; %s has %s, and Cinder does not copy it to type %q", refusal, from, sourceType, asked.Name).
		WithFix("add a VolumeAttributesClass with the parameter type: %q, "+
			"and create the claim again with that class in volumeAttributesClassName; or %s",
			from.volumeType, withoutType)
}

// findSource reads what the spec's volume is to be copied from. It returns the zero value for an empty volume.
func (s *Service) findSource(ctx context.Context, spec Spec) (source, error) {
	switch {
	case spec.SourceID != "":
		v, err := s.getUsable(ctx, spec.SourceID, "clone")
		return source{volumeID: v.ID, gib: v.GiB, zone: v.Zone, volumeType: v.Type, encrypted: v.Encrypted}, err
	case spec.SnapshotID != "":
		return s.findSnapshotSource(ctx, spec.SnapshotID)
	}
	return source{}, nil
}

func (s *Service) findSnapshotSource(ctx context.Context, id string) (source, error) {
	snapshot, err := s.GetSnapshot(ctx, id)
	if err != nil {
		return source{}, err
	}
	if snapshot.Status != statusAvailable {
		return source{}, errorf(ErrUnavailable, "%s %s is %s, and can be restored only once it is available",
			snapshot.Kind, snapshot.ID, snapshot.Status)
	}
	if snapshot.Kind == openstack.KindBackup {
		return source{backupID: snapshot.ID, gib: snapshot.GiB}, nil
	}

	// The snapshot's volume is not found if it was given to another project. The snapshot can still be restored.
	v, err := s.Get(ctx, snapshot.VolumeID)
	if err != nil && !isGone(err) {
		return source{}, err
	}
	return source{
		snapshotID: snapshot.ID,
		gib:        snapshot.GiB,
		zone:       v.Zone,
		volumeType: v.Type,
		encrypted:  v.Encrypted,
	}, nil
}

// isRestoredFrom reports whether a volume is a restore of the backup id. Cinder notes the backup only at the end of the
// restore, and old releases not at all. Without that note, it is enough that id names a backup.
func (s *Service) isRestoredFrom(ctx context.Context, v Volume, id string) (bool, error) {
	if id == "" || v.SnapshotID != "" || v.SourceID != "" {
		return false, nil
	}
	if noted := v.Metadata[restoredKey]; noted != "" && isSettled(v) {
		return sameID(noted, id), nil
	}

	snapshot, err := s.GetSnapshot(ctx, id)
	if isGone(err) {
		return false, nil
	}
	if err != nil {
		return false, errorf(ErrUnavailable, "could not check the source of volume %s: %w", v.ID, err)
	}
	return snapshot.Kind == openstack.KindBackup, nil
}
