package volume

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// Spec describes a volume to create.
type Spec struct {
	Name string
	Size SizeRange
	// Type is a volume type's name or ID. Empty leaves it to Cinder.
	Type string
	// Shared says that several servers must be able to attach the volume at once.
	Shared    bool
	Encrypted bool
	// WithTopology says that the caller wants to know which nodes can attach the volume.
	WithTopology bool
	Placement    Placement
	// SnapshotID names the snapshot or backup to restore, and SourceID the volume to clone. At most one is set.
	SnapshotID, SourceID string
	Metadata             map[string]string
	Hints                Hints
}

// Hints names volumes whose back end a new volume should share or avoid.
type Hints = openstack.VolumeHints

// Created is a volume that is ready for use.
type Created struct {
	Volume
	// NodeZone is the zone of the nodes that can attach the volume. Empty means any.
	NodeZone string
}

// Create returns the usable volume of the spec's name, which it makes unless it exists.
func (s *Service) Create(ctx context.Context, spec Spec) (Created, error) {
	if err := checkName(spec.Name); err != nil {
		return Created{}, err
	}
	if _, err := spec.Size.smallestGiB(1); err != nil {
		return Created{}, err
	}

	subject := fmt.Sprintf("the volume named %q", spec.Name)
	end, err := s.begin(subject)
	if err != nil {
		return Created{}, err
	}
	defer end()

	c := &volumeCreator{Spec: spec, service: s}
	c.volumeType, err = s.findType(ctx, spec.Type)
	if err != nil {
		return Created{}, err
	}
	c.zones, err = s.readZones(ctx, spec.WithTopology)
	if err != nil {
		return Created{}, err
	}

	unique := uniqueName[Volume]{service: s, records: s.volumes, creator: c, subject: subject, name: spec.Name}
	v, err := unique.ensure(ctx)
	if err != nil {
		return Created{}, err
	}
	s.recentlyHandled.Add(v.ID, v.ID)

	err = c.updateMetadata(ctx, v)
	return Created{Volume: v, NodeZone: c.zones.nodeZone(v.Zone, spec.Placement)}, err
}

// volumeCreator is the creator of one volume: its Spec, with what was looked up for that.
type volumeCreator struct {
	Spec
	service    *Service
	volumeType openstack.VolumeType
	zones      zones
	// from is set by Prepare, so it stays empty if the volume exists already.
	from source
}

// Prepare implements creator.
func (c *volumeCreator) Prepare(ctx context.Context) (func(context.Context) (Volume, error), error) {
	if c.Shared && lacksMultiattach(c.volumeType) {
		return nil, notMultiattach(c.volumeType.Name)
	}

	from, err := c.service.findSource(ctx, c.Spec)
	if err != nil {
		return nil, err
	}
	c.from = from
	c.Encrypted = c.Encrypted || from.encrypted

	request, err := c.request()
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (Volume, error) {
		v, err := c.service.cloud.CreateVolume(ctx, request)
		return v, c.explainRefusal(err, request.Zone)
	}, nil
}

// request turns the spec into Cinder's request.
func (c *volumeCreator) request() (openstack.NewVolume, error) {
	gib, err := c.Size.smallestGiB(max(c.from.gib, 1))
	if err != nil {
		return openstack.NewVolume{}, err
	}

	zone, err := c.zones.choose(c.Placement, c.from.zone, c.service.options.BlockStorage.IgnoreVolumeAZ)
	if err != nil && c.from.zone != "" {
		err = fmt.Errorf("%s, and %w", c.from.location(), err)
	}
	if err != nil {
		return openstack.NewVolume{}, err
	}

	return openstack.NewVolume{
		Name:        c.Name,
		Description: description,
		GiB:         gib,
		Type:        c.Type,
		Zone:        zone,
		SnapshotID:  c.from.snapshotID,
		BackupID:    c.from.backupID,
		SourceID:    c.from.volumeID,
		Metadata:    c.metadata(),
		Hints:       c.Hints,
	}, nil
}

// metadata is what a new volume is created with.
func (c *volumeCreator) metadata() map[string]string {
	var needs []string
	if c.Encrypted {
		needs = append(needs, needEncrypted)
	}
	if c.Shared {
		needs = append(needs, needMultiattach)
	}

	metadata := c.service.metadata(c.Metadata)
	if len(needs) > 0 {
		metadata[needsKey] = strings.Join(needs, ",")
	}
	return metadata
}

const sourceZoneFix = "let the class and the pod use the source's zone, " +
	"and run the provisioner without --strict-topology; or copy through a backup"

// explainRefusal adds the fix to Cinder's refusal to create the volume in a zone. It returns nil for nil.
func (c *volumeCreator) explainRefusal(err error, zone string) error {
	switch {
	case isUnconfirmed404(err) && cloudSays(err, "volume type"):
		return faultf(ErrInvalid, "%w", err).WithFix("set the parameter type to a type of the project")
	case cloudSays(err, "requested type is not compatible"):
		return c.from.explainTypeMismatch(err, c.volumeType)
	case isRefusedForStatus(err):
		return concurrentOperation(err)
	case cloudSays(err, "same availability zone") && c.Placement.Zone == "":
		return faultf(ErrExhausted, "%w; %s, but the copy is needed in zone %q", err, c.from.location(), zone).
			WithFix(sourceZoneFix)
	case cloudSays(err, "same availability zone"):
		return fault.Errorf("%w; %s", err, c.from.location()).
			WithFix("use a StorageClass without the parameter availability, or copy through a backup")
	case cloudSays(err, "availability zone") && len(c.zones.storage) > 0:
		return fault.Wrap(err).WithFix("set the parameter availability to one of %q", c.zones.storage)
	case cloudSays(err, "availability zone"):
		return fault.Wrap(err).
			WithFix("set the parameter availability to a zone of Cinder (openstack availability zone list --volume)")
	}
	return explainRefusedSize(err)
}

// Finish implements creator.
func (c *volumeCreator) Finish(ctx context.Context, v Volume, isNew bool) (Volume, error) {
	v, err := c.awaitOrDiscard(ctx, v)
	if err != nil {
		return v, err
	}

	unmet := c.checkRequirements(v)
	neverReturned := isNew || hasUnmetNeed(v)
	switch {
	case unmet != nil && neverReturned:
		return v, c.discard(ctx, v, unmet)
	case unmet != nil:
		// An earlier call that asked for less may have returned this volume, so it may hold data and stays.
		return v, faultf(ErrExists, "volume %s is named %q already, but %w", v.ID, c.Name, unmet).
			WithFix("delete that volume if nothing uses it")
	case isNew:
		c.service.log.Info("Created a volume",
			"volume", v.ID, "name", v.Name, "GiB", v.GiB, "zone", v.Zone, "type", v.Type)
	}
	return v, nil
}

// awaitOrDiscard waits until Cinder has made the volume, and deletes it if that failed.
func (c *volumeCreator) awaitOrDiscard(ctx context.Context, v Volume) (Volume, error) {
	v, err := c.service.awaitSettled(ctx, v)
	if isGone(err) {
		return v, faultf(ErrUnavailable, "volume %s (%s) was deleted while it was being created", v.ID, c.Name).
			WithFix(tryAgain)
	}
	if err != nil {
		return v, err
	}

	// Cinder notes a restore's backup only at the end, so only now may the volume turn out to be somebody's copy.
	if c.isCopy(v) {
		return v, c.CheckMatch(ctx, v)
	}
	if isUsable(v) {
		return v, nil
	}

	failure := c.explainFailure(ctx, v)
	creationFailed := v.Status == statusError || v.Status == statusRestoreFailed
	ofThisCluster := c.service.hasClusterMark(v)
	if creationFailed && ofThisCluster {
		return v, c.discard(ctx, v, failure)
	}
	return v, fault.Errorf("%w; it is left as it is", failure).WithFix("delete it if nothing uses it")
}

// explainFailure says why Cinder's work ended in a volume that cannot be used.
func (c *volumeCreator) explainFailure(ctx context.Context, v Volume) error {
	reason := c.service.cinderReason(ctx, v.ID)
	kind := ErrFailed
	if strings.Contains(reason, "weighted backend") { // Cinder's scheduler found no space, which another zone may have
		kind = ErrExhausted
	}
	failure := errorf(kind, "volume %s (%s) ended in status %s in zone %q: %s", v.ID, c.Name, v.Status, v.Zone, reason)

	copiedAcrossZones := c.from.zone != "" && c.from.zone != v.Zone
	if copiedAcrossZones {
		return fault.Errorf("%w; %s, and few back ends copy across zones", failure, c.from.location()).
			WithFix(sourceZoneFix)
	}
	return failure
}

// discard deletes a volume that no caller was given, and returns why.
func (c *volumeCreator) discard(ctx context.Context, v Volume, why error) error {
	if err := c.service.Delete(ctx, v.ID); err != nil {
		return errorf(ErrUnavailable, "%w; volume %s could not be removed again: %w", why, v.ID, err)
	}
	return why
}

// Settle implements creator.
func (c *volumeCreator) Settle(ctx context.Context, v Volume) (Volume, error) {
	return c.service.awaitSettled(ctx, v)
}

// Remove implements creator.
func (c *volumeCreator) Remove(ctx context.Context, id string) error {
	return c.service.Delete(ctx, id)
}

// updateMetadata marks a finished volume's needs as met. The restore of a backup replaces a volume's metadata with that
// of the volume that was backed up, so a restored volume gets its own back, and its own ID under originalKey.
// The volume works without any of this, so the call fails only if a retry may succeed.
func (c *volumeCreator) updateMetadata(ctx context.Context, v Volume) error {
	s := c.service
	changes := map[string]string{}
	restoredFromBackup := c.SnapshotID != "" && v.SnapshotID == ""
	if restoredFromBackup {
		changes = s.metadata(c.Metadata)
		changes[originalKey] = v.ID
	}
	if v.Metadata[needsKey] != "" {
		changes[needsKey] = needsMet
	}

	maps.DeleteFunc(changes, func(key, value string) bool {
		stored, present := v.Metadata[key]
		return present && stored == value
	})
	if len(changes) == 0 {
		return nil
	}

	err := write(ctx, func(ctx context.Context) error { return s.cloud.AddVolumeMetadata(ctx, v.ID, changes) })
	if isKind(err, ErrDenied) || isKind(err, ErrInvalid) || isKind(err, ErrExhausted) {
		s.log.Warn("Could not bring a new volume's metadata up to date", "volume", v.ID, "err", err)
		return nil
	}
	if err != nil {
		return errorf(ErrUnavailable, "volume %s is ready, but its metadata is not yet up to date: %w", v.ID, err)
	}
	return nil
}
