package sim

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	volumeAvailable = "available"
	volumeInUse     = "in-use"
	volumeError     = "error"
	volumeCreating  = "creating"
	volumeDeleting  = "deleting"

	noBackEnd = "schedule allocate volume:Could not find any available weighted backend."
)

// Volume is a Cinder volume.
type Volume struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description string            `json:"description" sim:"null"`
	Status      string            `json:"status" sim:"null"`
	Size        int               `json:"size"` // GiB
	Zone        string            `json:"availability_zone"`
	Type        string            `json:"volume_type"`
	SnapshotID  string            `json:"snapshot_id" sim:"null"`
	SourceID    string            `json:"source_volid" sim:"null"`
	Multiattach bool              `json:"multiattach"`
	Encrypted   bool              `json:"encrypted"`
	Metadata    map[string]string `json:"metadata"`
	Created     time.Time         `json:"created_at"`
	ProjectID   string            `json:"os-vol-tenant-attr:tenant_id"`
	// Attachments are those that are complete.
	Attachments []VolumeAttachment `json:"attachments"`
	// ImageID is set on a volume that Nova made from an image.
	ImageID string
}

// VolumeAttachment is Cinder's record of an attachment.
type VolumeAttachment struct {
	ID       string `json:"attachment_id"`
	ServerID string `json:"server_id"`
	Device   string `json:"device"`
}

// AddVolume adds a volume. By default it is available, of 1 GiB, and in the default zone, type and project.
// Attachments given here are known to Cinder alone; see AttachVolume.
func (c *Cloud) AddVolume(v Volume) Volume {
	defer c.lock()()
	v = clone(v)
	v.Status, v.Size = cmp.Or(v.Status, volumeAvailable), cmp.Or(v.Size, 1)
	v.ProjectID = c.memberToken(v.ProjectID).projectID
	for i, attachment := range v.Attachments {
		v.Attachments[i].ID = c.idOrNew(attachment.ID)
	}

	added := c.newVolume(v, must(c.volumeType(cmp.Or(v.Type, "standard"))))
	return clone(*added)
}

func (c *Cloud) newVolume(v Volume, t *VolumeType) *Volume {
	v.ID = c.idOrNew(v.ID)
	v.Zone, v.Created = cmp.Or(v.Zone, c.cinderZones()[0]), c.timestamp()
	v.Type, v.Multiattach, v.Encrypted = t.Name, t.Multiattach, t.Encrypted
	return c.cinder.volumes.add(v.ID, &v)
}

// Volumes returns the volumes of all projects, oldest first.
func (c *Cloud) Volumes() []Volume {
	defer c.lock()()
	return c.cinder.volumes.snapshot()
}

// SetVolumeStatus sets a status as an administrator would.
func (c *Cloud) SetVolumeStatus(id, status string) {
	defer c.lock()()
	c.cinder.volumes.mustGet(id).Status = status
}

func (c *Cloud) visibleVolume(r *call, id string) (*Volume, error) {
	v := c.cinder.volumes.get(strings.ToLower(id))
	if v == nil || !r.owns(v.ProjectID) {
		return nil, refuse(http.StatusNotFound, "Volume %s could not be found.", id)
	}
	return v, nil
}

func (c *Cloud) showVolume(v *Volume) object {
	shown := c.cinder.dialect.render(v)
	shown["bootable"] = strconv.FormatBool(v.ImageID != "")
	return shown
}

func (c *Cloud) getVolume(r *call) (reply, error) {
	v, err := c.visibleVolume(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}
	return okay(object{"volume": c.showVolume(v)})
}

func briefVolume(v *Volume) object { return object{"id": v.ID, "name": v.Name, "links": []link{}} }

func (c *Cloud) listVolumes(show func(*Volume) object) handler {
	return func(r *call) (reply, error) {
		rows := c.cinder.volumes.where(func(v *Volume) bool { return v.ProjectID == r.project() })
		id := func(v *Volume) string { return v.ID }
		return cinderList(c, r, "volumes", rows, id, show, "name", "status", "availability_zone")
	}
}

type volumeRequest struct {
	Volume
	BackupID string `json:"backup_id"`
}

func inputRefused(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "Invalid input received: "+format, args...)
}

func invalidVolume(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "Invalid volume: "+format, args...)
}

func (c *Cloud) createVolume(r *call) (reply, error) {
	request, _ := unwrap[volumeRequest](r, "volume")
	if c.cinderMinor() < 47 {
		// An older Cinder ignores backup_id as an unknown attribute. A newer one takes it at any microversion.
		request.BackupID = ""
	}

	origin, err := c.volumeOrigin(r, request)
	if err = cmp.Or(checkHints(r), err); err != nil {
		return reply{}, err
	}

	want := Volume{
		Name:        strings.TrimSpace(request.Name),
		Description: request.Description,
		Status:      volumeCreating,
		ProjectID:   r.project(),
		Size:        cmp.Or(request.Size, origin.Size),
		Zone:        cmp.Or(request.Zone, origin.Zone, c.cinderZones()[0]),
		SnapshotID:  request.SnapshotID,
		SourceID:    request.SourceID,
		Metadata:    request.Metadata,
	}

	t, err := c.volumeType(cmp.Or(request.Type, origin.Type, "standard"))
	if err == nil {
		err = cmp.Or(c.checkCopyType(want, origin, t), c.checkNewVolume(want, origin, t))
	}
	if err != nil {
		return reply{}, err
	}

	v := c.newVolume(want, t)
	c.startStorageWork(WorkCreate, func() {
		v.Status = volumeAvailable
		if request.BackupID == "" {
			return
		}
		if len(origin.Metadata) > 0 { // as backup drivers that store data do
			v.Metadata = origin.Metadata
		}
		v.Metadata = merged(v.Metadata, map[string]string{"src_backup_id": request.BackupID})
	}, func() {
		v.Status = volumeError
		c.addUserMessage(v.ProjectID, v.ID, noBackEnd)
	})
	return reply{status: http.StatusAccepted, body: object{"volume": c.showVolume(v)}}, nil
}

// merged returns a new map with the items of both. Those of more win.
func merged(metadata, more map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, metadata)
	maps.Copy(all, more)
	return all
}

func (c *Cloud) deleteVolumeMetadata(r *call) (reply, error) {
	v, err := c.visibleVolume(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}
	key := r.PathValue("key")
	if _, found := v.Metadata[key]; !found {
		return reply{}, refuse(http.StatusNotFound, "Volume %s has no metadata with key %s.", v.ID, key)
	}
	v.Metadata = maps.Clone(v.Metadata)
	delete(v.Metadata, key)
	return reply{status: http.StatusOK}, nil
}

func (c *Cloud) addVolumeMetadata(r *call) (reply, error) {
	v, err := c.visibleVolume(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}
	var request struct{ Metadata map[string]string }
	if json.Unmarshal(r.body, &request) != nil || request.Metadata == nil {
		return reply{}, refuse(http.StatusBadRequest, "Invalid input for field/attribute metadata.")
	}
	v.Metadata = merged(v.Metadata, request.Metadata)
	return okay(object{"metadata": v.Metadata})
}

// checkHints checks the form of the scheduler hints. With one back end for each zone, they have no effect.
func checkHints(r *call) error {
	var request struct {
		Hints map[string][]string `json:"OS-SCH-HNT:scheduler_hints"`
	}
	_ = json.Unmarshal(r.body, &request) // a hint may also be a lone string
	for name, ids := range request.Hints {
		if len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids) {
			return refuse(http.StatusBadRequest, "Invalid input for field/attribute %s. Value: %q.", name, ids)
		}
	}
	return nil
}

// volumeOrigin returns the size, zone and type that a new volume takes from its source.
func (c *Cloud) volumeOrigin(r *call, request volumeRequest) (Volume, error) {
	if request.SourceID != "" {
		v, err := c.visibleVolume(r, request.SourceID)
		if err != nil {
			return Volume{}, err
		}
		if v.Status != volumeAvailable && v.Status != volumeInUse {
			return Volume{}, invalidVolume("Originating volume status must be one of 'available, in-use' values")
		}
		return *v, nil
	}

	kind, id := c.snapshotKind(), request.SnapshotID
	if request.BackupID != "" {
		kind, id = c.backupKind(), request.BackupID
	}
	if id == "" {
		return Volume{}, nil
	}

	source, err := kind.visible(r, id)
	switch {
	case err != nil:
		return Volume{}, err
	case source.Status != volumeAvailable:
		return Volume{}, refuse(http.StatusBadRequest,
			"Invalid %s: Originating %[1]s status must be one of 'available' values", kind.noun)
	case request.BackupID != "":
		return Volume{Size: source.Size, Metadata: source.VolumeMetadata}, nil
	}
	v := c.cinder.volumes.mustGet(source.VolumeID)
	return Volume{Size: source.Size, Zone: v.Zone, Type: source.VolumeType}, nil
}

// checkCopyType lets a copy have another type than its source only if both encrypt alike, and if the cloud has one
// volume service or both types name the same back end. For a snapshot, Cinder compares with its volume's present type.
func (c *Cloud) checkCopyType(want, origin Volume, t *VolumeType) error {
	if origin.Type == "" || origin.Type == t.Name {
		return nil
	}
	advice := "either match source volume, or omit type argument"
	if want.SnapshotID != "" {
		origin = *c.cinder.volumes.mustGet(c.cinder.snapshots.mustGet(want.SnapshotID).VolumeID)
		advice = "recommend omitting the type argument"
	}

	from := must(c.volumeType(origin.Type))
	nameOneBackend := from.Backend != "" && from.Backend == t.Backend
	sameBackend := len(c.cinderZones()) == 1 || nameOneBackend
	if sameBackend && from.Encrypted == t.Encrypted {
		return nil
	}
	return inputRefused("Invalid volume_type provided: %s (requested type is not compatible; %s).", t.ID, advice)
}

func (c *Cloud) checkNewVolume(want, origin Volume, t *VolumeType) error {
	switch {
	case want.Size <= 0:
		return refuse(http.StatusBadRequest, "Invalid input for field/attribute size.")
	case want.Size < origin.Size:
		return inputRefused("Volume size '%d'GB cannot be smaller than the size of its source, %dGB.", want.Size, origin.Size)
	case !slices.Contains(c.cinderZones(), want.Zone):
		return refuse(http.StatusBadRequest, "Availability zone '%s' is invalid.", want.Zone)
	case origin.Zone != "" && origin.Zone != want.Zone && !c.opts.Cinder.CrossZoneClone:
		source := "snapshot"
		if want.SourceID != "" {
			source = "source volume"
		}
		return inputRefused("Volume must be in the same availability zone as the %s", source)
	}

	return cmp.Or(
		c.checkVolumeQuota(want.ProjectID, want.Size, "per_volume_gigabytes", "gigabytes", "gigabytes_"+t.Name),
		c.checkVolumeQuota(want.ProjectID, 1, "volumes", "volumes_"+t.Name),
	)
}

func (c *Cloud) deleteVolume(r *call) (reply, error) {
	v, err := c.visibleVolume(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}
	return reply{status: http.StatusAccepted}, c.removeVolume(v)
}

func (c *Cloud) removeVolume(v *Volume) error {
	deletable := slices.Contains([]string{volumeAvailable, volumeError, "error_restoring", "error_extending"}, v.Status)
	if !deletable || len(v.Attachments) > 0 || len(c.snapshotsOf(v)) > 0 {
		return invalidVolume("Volume status must be available or error or error_restoring or error_extending or " +
			"error_managing and must not be migrating, attached, belong to a group, have snapshots, " +
			"awaiting a transfer, or be disassociated from snapshots after volume transfer.")
	}
	v.Status = volumeDeleting
	c.startStorageWork(WorkDelete, func() { c.cinder.volumes.remove(v.ID) }, func() { v.Status = "error_deleting" })
	return nil
}

func (c *Cloud) volumeAction(r *call) (reply, error) {
	v, err := c.visibleVolume(r, r.PathValue("id"))
	if err != nil {
		return reply{}, err
	}

	var action struct {
		Extend *struct {
			Size int `json:"new_size"`
		} `json:"os-extend"`
		Retype *struct {
			Type string `json:"new_type"`
		} `json:"os-retype"`
	}

	err = json.Unmarshal(r.body, &action)
	switch {
	case err == nil && action.Extend != nil:
		err = c.extendVolume(r, v, action.Extend.Size)
	case err == nil && action.Retype != nil:
		err = c.retypeVolume(v, action.Retype.Type)
	default:
		err = refuse(http.StatusBadRequest, "There is no such action")
	}
	return reply{status: http.StatusAccepted}, err
}

func (c *Cloud) extendVolume(r *call, v *Volume, size int) error {
	before := v.Status
	extendsOnline := before == volumeInUse && r.minor >= 42
	switch {
	case size <= v.Size:
		return inputRefused("New size for extend must be greater than current size. (current: %d, extended: %d).",
			v.Size, size)
	case before != volumeAvailable && !extendsOnline:
		return invalidVolume("Volume %s status must be '{'status': 'available'}' to extend, currently %s.", v.ID, before)
	}

	err := cmp.Or(
		c.checkVolumeQuota(v.ProjectID, size, "per_volume_gigabytes"),
		c.checkVolumeQuota(v.ProjectID, size-v.Size, "gigabytes", "gigabytes_"+v.Type),
	)
	if err != nil {
		return err
	}

	v.Status = "extending"
	c.startStorageWork(WorkExtend, func() { v.Status, v.Size = before, size }, func() {
		v.Status = "error_extending"
		c.addUserMessage(v.ProjectID, v.ID, "extend volume:Volume Driver failed to extend volume.")
	})
	return nil
}

func (c *Cloud) retypeVolume(v *Volume, nameOrID string) error {
	t, err := c.volumeType(nameOrID)
	before := v.Status
	switch {
	case err != nil:
		return err
	case t.Multiattach != v.Multiattach && before != volumeAvailable:
		return inputRefused("Invalid volume_type passed, retypes affecting multiattach are only allowed on "+
			"available volumes, the specified volume however currently has a status of: %s.", before)
	case t.Name == v.Type, before != volumeAvailable && before != volumeInUse:
		return invalidVolume("Retype needs volume to be in available or in-use state, " +
			"not be part of an active migration or a consistency group, " +
			"requested type has to be different that the one from the volume, " +
			"and for in-use volumes front-end qos specs cannot change.")
	}

	v.Status, v.Multiattach = "retyping", t.Multiattach
	succeed := func() { v.Status, v.Type, v.Encrypted = before, t.Name, t.Encrypted }
	c.startStorageWork(WorkRetype, succeed, func() { v.Status = before })
	return nil
}
