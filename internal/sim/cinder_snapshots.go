package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Snapshot is a Cinder snapshot or backup.
type Snapshot struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description string            `json:"description" sim:"null"`
	Status      string            `json:"status"`
	Size        int               `json:"size"` // GiB
	VolumeID    string            `json:"volume_id"`
	Metadata    map[string]string `json:"metadata"`
	Created     time.Time         `json:"created_at"`
	ProjectID   string            `json:"project" sim:"hide"`
	// Only a backup has these.
	SnapshotID string `json:"snapshot_id" sim:"omit"`
	Zone       string `json:"availability_zone" sim:"omit"`
	FailReason string `json:"fail_reason" sim:"omit"`

	// These are what a restore gives back.
	VolumeType        string            `json:"volume_type" sim:"hide"`
	VolumeName        string            `json:"volume_name" sim:"hide"`
	VolumeDescription string            `json:"volume_description" sim:"hide"`
	VolumeMetadata    map[string]string `json:"volume_metadata" sim:"hide"`
}

// copyKind holds the differences between the two kinds of copy of a volume, snapshots and backups.
type copyKind struct {
	noun, title string
	rows        *table[Snapshot]
	deletion    Work
}

func (c *Cloud) snapshotKind() copyKind {
	return copyKind{noun: "snapshot", title: "Snapshot", rows: &c.cinder.snapshots, deletion: WorkDeleteSnapshot}
}

func (c *Cloud) backupKind() copyKind {
	return copyKind{noun: "backup", title: "Backup", rows: &c.cinder.backups, deletion: WorkDeleteBackup}
}

// Snapshots returns the volume snapshots of all projects, oldest first.
func (c *Cloud) Snapshots() []Snapshot {
	defer c.lock()()
	return c.cinder.snapshots.snapshot()
}

// Backups returns the volume backups of all projects, oldest first.
func (c *Cloud) Backups() []Snapshot {
	defer c.lock()()
	return c.cinder.backups.snapshot()
}

func (c *Cloud) snapshotsOf(v *Volume) []*Snapshot {
	return c.cinder.snapshots.where(func(s *Snapshot) bool { return s.VolumeID == v.ID })
}

func (k copyKind) visible(r *call, id string) (*Snapshot, error) {
	s := k.rows.get(id)
	if s == nil || !r.owns(s.ProjectID) {
		return nil, refuse(http.StatusNotFound, "%s %s could not be found.", k.title, id)
	}
	return s, nil
}

func (c *Cloud) showCopy(r *call, kind copyKind, s *Snapshot) object {
	shown := c.cinder.dialect.render(s)
	if kind.noun == "backup" && r.minor < 43 {
		delete(shown, "metadata")
	}
	return shown
}

func (c *Cloud) getCopy(kind copyKind) handler {
	return func(r *call) (reply, error) {
		s, err := kind.visible(r, r.PathValue("id"))
		if err != nil {
			return reply{}, err
		}
		return okay(object{kind.noun: c.showCopy(r, kind, s)})
	}
}

func (c *Cloud) listCopies(kind copyKind) handler {
	return func(r *call) (reply, error) {
		rows := kind.rows.where(func(s *Snapshot) bool { return s.ProjectID == r.project() })
		return cinderList(c, r, kind.noun+"s", rows, func(s *Snapshot) string { return s.ID },
			func(s *Snapshot) object { return c.showCopy(r, kind, s) }, "name", "status", "volume_id")
	}
}

func (c *Cloud) deleteCopy(kind copyKind) handler {
	return func(r *call) (reply, error) {
		s, err := kind.visible(r, r.PathValue("id"))
		if err != nil {
			return reply{}, err
		}
		if s.Status != volumeAvailable && s.Status != volumeError {
			return reply{}, refuse(http.StatusBadRequest,
				"Invalid %s: %s status must be available or error", kind.noun, kind.title)
		}
		s.Status = volumeDeleting
		c.startStorageWork(kind.deletion, func() { kind.rows.remove(s.ID) }, func() { s.Status = "error_deleting" })
		return reply{status: http.StatusAccepted}, nil
	}
}

type copyRequest struct {
	Snapshot
	Force bool `json:"force"`
}

func (c *Cloud) newCopy(r *call, kind copyKind, request copyRequest, v *Volume) *Snapshot {
	s := &Snapshot{
		ID:          c.newID(),
		Name:        strings.TrimSpace(request.Name),
		Description: request.Description,
		Status:      volumeCreating,
		Size:        v.Size,
		VolumeID:    v.ID,
		Metadata:    request.Metadata,
		Created:     c.timestamp(),
		ProjectID:   r.project(),
		VolumeType:  v.Type,
	}
	return kind.rows.add(s.ID, s)
}

func (c *Cloud) createSnapshot(r *call) (reply, error) {
	request, _ := unwrap[copyRequest](r, "snapshot")
	v, err := c.visibleVolume(r, request.VolumeID)
	if err != nil {
		return reply{}, err
	}

	allowsInUse := request.Force || r.minor >= 66
	usable := v.Status == volumeAvailable || (v.Status == volumeInUse && allowsInUse)
	if !usable {
		return reply{}, invalidVolume("Volume %s status must be available, but current status is: %s.", v.ID, v.Status)
	}

	err = cmp.Or(
		c.checkVolumeQuota(v.ProjectID, 1, "snapshots"),
		c.checkVolumeQuota(v.ProjectID, v.Size, "gigabytes", "gigabytes_"+v.Type),
	)
	if err != nil {
		return reply{}, err
	}

	s := c.newCopy(r, c.snapshotKind(), request, v)
	c.startStorageWork(WorkSnapshot, func() { s.Status = volumeAvailable }, func() {
		s.Status = volumeError
		c.addUserMessage(s.ProjectID, s.ID, "create snapshot:Snapshot failed to create.")
	})
	return reply{status: http.StatusAccepted, body: object{"snapshot": c.showCopy(r, c.snapshotKind(), s)}}, nil
}

// createBackup backs up a snapshot. A backup straight from a volume is not simulated.
func (c *Cloud) createBackup(r *call) (reply, error) {
	request, _ := unwrap[copyRequest](r, "backup")
	metadataTooNew := request.Metadata != nil && r.minor < 43
	zoneTooNew := request.Zone != "" && r.minor < 51
	if metadataTooNew || zoneTooNew {
		return reply{}, refuse(http.StatusBadRequest,
			"Invalid input for field/attribute backup. Additional properties are not allowed")
	}

	v, err := c.visibleVolume(r, request.VolumeID)
	if err != nil {
		return reply{}, err
	}

	source, err := c.snapshotKind().visible(r, request.SnapshotID)
	if err != nil {
		return reply{}, err
	}
	if source.Status != volumeAvailable {
		return reply{}, refuse(http.StatusBadRequest,
			"Invalid snapshot: Snapshot to be backed up must be available, but the current status is %q.", source.Status)
	}
	if err := c.checkVolumeQuota(v.ProjectID, 1, "backups"); err != nil {
		return reply{}, err
	}

	b := c.newCopy(r, c.backupKind(), request, v)
	b.SnapshotID, b.Zone = source.ID, v.Zone
	b.VolumeName, b.VolumeDescription, b.VolumeMetadata = v.Name, v.Description, v.Metadata
	source.Status = "backing-up"

	if !c.hasBackupService(v.Zone) {
		// Zed looks for a backup service in the volume's zone, whatever was asked for. If there is none, it leaves
		// the snapshot in backing-up, and resets the volume to a previous status that it never recorded.
		fail := func() {
			b.Status, b.FailReason = volumeError, "Service not found for creating backup."
			v.Status = ""
		}
		c.startStorageWork(WorkBackup, fail, fail)
		return acceptedBackup(b), nil
	}

	succeed := func() { b.Status, source.Status = volumeAvailable, volumeAvailable }
	fail := func() {
		b.Status, b.FailReason = volumeError, "Create backup aborted due to backup service is down."
		source.Status = volumeAvailable
	}
	c.startStorageWork(WorkBackup, succeed, fail)
	return acceptedBackup(b), nil
}

func acceptedBackup(b *Snapshot) reply {
	return reply{
		status: http.StatusAccepted,
		body:   object{"backup": object{"id": b.ID, "name": b.Name, "links": []link{}}},
	}
}

func (c *Cloud) hasBackupService(zone string) bool {
	if c.opts.Cinder.BackupZones == nil {
		return zone == c.cinderZones()[0]
	}
	return slices.Contains(c.opts.Cinder.BackupZones, zone)
}

// SetSnapshotStatus sets a status as an administrator would.
func (c *Cloud) SetSnapshotStatus(id, status string) {
	defer c.lock()()
	c.cinder.snapshots.mustGet(id).Status = status
}
