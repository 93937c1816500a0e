package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// Spec describes a volume to create.
type Spec struct {
	Name string
	Size Size
	// Type is a volume type's name or ID. Empty leaves it to Cinder.
	Type string
	// Shared says that several servers must be able to attach the volume at once.
	Shared    bool
	Encrypted bool
	// Pinned says that the caller wants to know which nodes the volume serves.
	Pinned    bool
	Placement Placement
	// SnapshotID, which may name a backup, or SourceID gives the content.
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

// creation is a Spec with what was looked up for it.
type creation struct {
	Spec
	naming     naming[Volume]
	volumeType openstack.VolumeType
	zones      zones
}

func (c creation) metadata() map[string]string {
	metadata := c.naming.metadata(c.Metadata)
	var needs []string
	if c.Encrypted {
		needs = append(needs, "encrypted")
	}
	if c.Shared {
		needs = append(needs, "multiattach")
	}
	if len(needs) > 0 {
		metadata[needsKey] = strings.Join(needs, ",")
	}
	return metadata
}

// fallsShort reports whether a volume lacks what it was created for. A restore may show the needs of its origin.
func fallsShort(v Volume) bool {
	needs := strings.Split(v.Metadata[needsKey], ",")
	lacks := slices.Contains(needs, "encrypted") && !v.Encrypted || slices.Contains(needs, "multiattach") && !v.Multiattach
	return lacks && v.Metadata[restoredKey] == ""
}

// Create returns the usable volume of the spec's name, which it makes unless it exists.
func (s *Service) Create(ctx context.Context, spec Spec) (Created, error) {
	if err := checkName(spec.Name); err != nil {
		return Created{}, err
	}
	if _, err := spec.Size.gib(1); err != nil {
		return Created{}, err
	}
	subject := fmt.Sprintf("the volume named %q", spec.Name)
	end, err := s.begin(subject)
	if err != nil {
		return Created{}, err
	}
	defer end()
	c := creation{Spec: spec, naming: naming[Volume]{s, subject, spec.Name, s.volumesNamed, func(v Volume) (string, string) { return v.ID, v.Status }}}
	if c.volumeType, err = s.findType(ctx, spec.Type); err != nil {
		return Created{}, err
	}
	if c.zones, err = s.zonesFor(ctx, spec.Pinned); err != nil {
		return Created{}, err
	}
	found, err := c.naming.find(ctx)
	if err != nil {
		return Created{}, err
	}
	var v Volume
	if len(found) == 0 {
		v, err = s.createNew(ctx, c)
	} else {
		v, err = s.resume(ctx, c, found)
	}
	if err == nil {
		err = s.relabel(ctx, c, v)
	}
	return Created{v, c.zones.pin(v.Zone, spec.Placement)}, err
}

func (s *Service) createNew(ctx context.Context, c creation) (Volume, error) {
	request, err := s.plan(ctx, c)
	if err != nil {
		return Volume{}, err
	}
	v, err := c.naming.create(ctx, func(ctx context.Context) (Volume, error) { return s.cloud.CreateVolume(ctx, request) })
	if err != nil {
		return v, c.refusal(err, request.Zone)
	}
	if v, err = s.finish(ctx, c, v); err != nil {
		return v, err
	}
	if fault := s.brokenPromise(c, v); fault != nil {
		return v, s.withdraw(ctx, v, fault)
	}
	if err := c.naming.yieldToTwin(ctx, v.ID, s.Delete); err != nil {
		return v, err
	}
	s.log.Info("Created a volume", "volume", v.ID, "name", v.Name, "GiB", v.GiB, "zone", v.Zone, "type", v.Type)
	return v, nil
}

// refusal adds the fix to Cinder's refusal to create a volume in a zone.
func (c creation) refusal(err error, zone string) error {
	switch {
	case isGone(err) && says(err, "volume type"): // NotFound would blame the source
		return errorf(ErrInvalid, "%w; set the parameter type to a type of the project", err)
	case says(err, "same availability zone") && c.Placement.Zone == "":
		return errorf(ErrExhausted, "%w; the copy is needed in zone %q: run the pod in the source's zone, or copy through a backup", err, zone)
	case says(err, "same availability zone"):
		return fmt.Errorf("%w; use a StorageClass without the parameter availability, or copy through a backup", err)
	case says(err, "availability zone") && len(c.zones.storage) > 0:
		return fmt.Errorf("%w; set the parameter availability to one of %q", err, c.zones.storage)
	case says(err, "availability zone"):
		return fmt.Errorf("%w; set the parameter availability to a zone of Cinder (openstack availability zone list --volume)", err)
	}
	return sizeRefusal(err)
}

// plan turns the spec into Cinder's request.
func (s *Service) plan(ctx context.Context, c creation) (request openstack.NewVolume, err error) {
	if c.Shared && deniesMultiattach(c.volumeType) {
		return request, notShared(c.volumeType.Name)
	}
	request = openstack.NewVolume{Name: c.Name, Description: description, Type: c.Type, Metadata: c.metadata(), Hints: c.Hints}
	from, err := s.findSource(ctx, c.Spec)
	if err != nil {
		return request, err
	}
	request.SnapshotID, request.BackupID, request.SourceID = from.snapshotID, from.backupID, from.volumeID
	if request.GiB, err = c.Size.gib(max(from.gib, 1)); err != nil {
		return request, err
	}
	request.Zone, err = c.zones.choose(c.Placement, from.zone, s.options.BlockStorage.IgnoreVolumeAZ)
	return request, err
}

// resume continues with a volume that an earlier call made.
func (s *Service) resume(ctx context.Context, c creation, found []Volume) (Volume, error) {
	if len(found) > 1 {
		return Volume{}, errorf(ErrBlocked, "%d volumes are named %q (%s); delete or rename those that no PersistentVolume uses",
			len(found), c.Name, joinIDs(found, func(v Volume) string { return v.ID }))
	}
	v := found[0]
	difference, err := s.difference(ctx, c, v)
	if err != nil {
		return v, err
	}
	if difference != "" {
		return v, errorf(ErrExists, "volume %s is named %q already, but %s; use another name, or delete that volume", v.ID, c.Name, difference)
	}
	if v, err = s.finish(ctx, c, v); err != nil {
		return v, err
	}
	switch fault := s.brokenPromise(c, v); {
	case fault != nil && fallsShort(v):
		return v, s.withdraw(ctx, v, fault)
	case fault != nil: // it may have been handed out for an earlier, more modest request, so it stays
		return v, errorf(ErrExists, "volume %s is named %q already, but %w; delete that volume if nothing uses it", v.ID, c.Name, fault)
	case !isSettled(found[0]): // its creator may be another process, which withdraws it if a twin has come meanwhile
		return v, c.naming.checkAlone(ctx, v.ID)
	}
	return v, nil
}

// difference says how an existing volume departs from the spec, or nothing.
func (s *Service) difference(ctx context.Context, c creation, v Volume) (string, error) {
	restored, err := s.isRestoredFrom(ctx, v, c.SnapshotID)
	cluster := v.Metadata[clusterKey]
	switch {
	case err != nil:
		return "", err
	case !restored && (!strings.EqualFold(v.SnapshotID, c.SnapshotID) || !strings.EqualFold(v.SourceID, c.SourceID)),
		c.SnapshotID+c.SourceID == "" && v.Metadata[restoredKey] != "":
		return "its content has another source", nil
	case !restored && cluster != "" && cluster != s.options.Cluster: // a restore brings the metadata of its origin
		return fmt.Sprintf("it belongs to cluster %q", cluster), nil
	case !c.Size.holds(v.GiB):
		return fmt.Sprintf("it has %d GiB", v.GiB), nil
	case !hasType(v, c.volumeType) && !lacksName(c.volumeType):
		return fmt.Sprintf("its type is %q", v.Type), nil
	}
	return "", nil
}

// finish waits until Cinder has made the volume, and removes it if that failed.
func (s *Service) finish(ctx context.Context, c creation, v Volume) (Volume, error) {
	v, err := s.settled(ctx, v)
	if isGone(err) {
		return v, errorf(ErrUnavailable, "volume %s (%s) was deleted while it was being created; try again", v.ID, c.Name)
	}
	if err != nil || isUsable(v) {
		return v, err
	}
	reason, kind := s.explanation(ctx, v.ID), ErrFailed
	if strings.Contains(reason, "weighted backend") { // the scheduler found no room, which another zone may have
		kind = ErrExhausted
	}
	fault := errorf(kind, "volume %s (%s) ended in status %s in zone %q: %s", v.ID, c.Name, v.Status, v.Zone, reason)
	cluster, marked := v.Metadata[clusterKey]
	if failed := v.Status == statusError || v.Status == "error_restoring"; !failed || !marked || cluster != s.options.Cluster {
		return v, fmt.Errorf("%w; it is left as it is, so delete it if nothing uses it", fault)
	}
	return v, s.withdraw(ctx, v, fault)
}

// brokenPromise checks what a user cannot learn from the volume type beforehand.
func (s *Service) brokenPromise(c creation, v Volume) error {
	switch {
	case c.Shared && !v.Multiattach:
		return notShared(v.Type)
	case c.Encrypted && !v.Encrypted:
		return errorf(ErrInvalid, "the parameter encrypted is true, but volume type %q does not encrypt; set the parameter type to one that does", v.Type)
	case !s.options.BlockStorage.IgnoreVolumeAZ && !c.zones.serves(v.Zone, c.Placement):
		return errorf(ErrExhausted, "Cinder put the volume in zone %q, while it is needed in %q", v.Zone, c.Placement.Requisite)
	}
	return nil
}

func notShared(typeName string) error {
	return errorf(ErrInvalid, "volume type %q does not allow several nodes at once; set the parameter type to a multiattach type, or use ReadWriteOnce", typeName)
}

// withdraw deletes a volume that nobody was given, and returns why.
func (s *Service) withdraw(ctx context.Context, v Volume, why error) error {
	if err := s.Delete(ctx, v.ID); err != nil {
		return errorf(ErrUnavailable, "%w; volume %s could not be removed again: %w", why, v.ID, err)
	}
	return why
}

func joinIDs[T any](items []T, id func(T) string) string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = id(item)
	}
	return strings.Join(ids, ", ")
}
