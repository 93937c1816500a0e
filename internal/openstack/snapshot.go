package openstack

import (
	"context"
	"errors"
	"net/http"
	"net/url"
)

// Snapshot is a Cinder snapshot or backup: the two have the same shape.
type Snapshot struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Status      string `json:"status"`
	GiB         int64  `json:"size"`
	VolumeID    string `json:"volume_id"`
	Created     Time   `json:"created_at"`
	// Metadata is read for a backup only by BackupsWithMetadata.
	Metadata map[string]string `json:"metadata"`

	// Only a backup has these.
	SnapshotID string `json:"snapshot_id"`
	FailReason string `json:"fail_reason"`
}

// SnapshotKind tells Cinder's two kinds of copy apart.
type SnapshotKind string

// A snapshot lies beside its volume; a backup lies in other storage and outlives the volume.
const (
	KindSnapshot SnapshotKind = "snapshot"
	KindBackup   SnapshotKind = "backup"
)

func (k SnapshotKind) resource() resource[Snapshot] { return cinderResource[Snapshot](string(k)) }

// Snapshot reads one snapshot or backup.
func (c *Client) Snapshot(ctx context.Context, kind SnapshotKind, id string) (Snapshot, error) {
	return kind.resource().get(ctx, c, id)
}

// SnapshotsNamed returns the project's snapshots or backups of exactly that name.
func (c *Client) SnapshotsNamed(ctx context.Context, kind SnapshotKind, name string) ([]Snapshot, error) {
	hasName := func(s Snapshot) bool { return s.Name == name }
	return kind.resource().detailed().list(ctx, c, url.Values{"name": {name}}, hasName)
}

// Snapshots returns the snapshots or backups of one volume, or of all if volumeID is empty.
func (c *Client) Snapshots(ctx context.Context, kind SnapshotKind, volumeID string) ([]Snapshot, error) {
	if volumeID == "" {
		return kind.resource().detailed().list(ctx, c, nil, nil)
	}
	ofVolume := func(s Snapshot) bool { return s.VolumeID == volumeID }
	return kind.resource().detailed().list(ctx, c, url.Values{"volume_id": {volumeID}}, ofVolume)
}

// BackupsWithMetadata returns the project's backups. On a Cinder that stores no metadata for them, they have none.
func (c *Client) BackupsWithMetadata(ctx context.Context) (found []Snapshot, err error) {
	err = c.sendAt(ctx, cinderVersion(43), "show a backup's metadata", func(header http.Header) error {
		backups := KindBackup.resource().detailed()
		backups.header = header
		found, err = backups.list(ctx, c, nil, nil)
		return err
	})
	if errors.Is(err, ErrTooOld) {
		return c.Snapshots(ctx, KindBackup, "")
	}
	return found, err
}

// NewSnapshot is a snapshot or backup to create.
type NewSnapshot struct {
	Name        string            `json:"name"`
	Description string            `json:"description"`
	VolumeID    string            `json:"volume_id"`
	Force       bool              `json:"force,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`

	// Only a backup takes these.
	SnapshotID string `json:"snapshot_id,omitempty"`
	Zone       string `json:"availability_zone,omitempty"`
}

// CreateSnapshot starts a snapshot or a full backup. On a Cinder that cannot store a backup's metadata,
// that is left out.
func (c *Client) CreateSnapshot(
	ctx context.Context, kind SnapshotKind, snapshot NewSnapshot,
) (created Snapshot, err error) {
	send := func(header http.Header) error {
		r := kind.resource()
		r.header = header
		created, err = r.create(ctx, c, snapshot)
		return err
	}
	switch {
	case kind == KindSnapshot:
		err = send(nil)
	case snapshot.Zone != "":
		err = c.sendAt(ctx, cinderVersion(51), "put a backup in a chosen zone", send)
	default:
		err = c.sendAt(ctx, cinderVersion(43), "store a backup's metadata", send)
		if errors.Is(err, ErrTooOld) {
			snapshot.Metadata = nil
			err = send(nil)
		}
	}
	return created, err
}

// DeleteSnapshot starts the deletion of a snapshot or backup. Cinder's 404 is NotFound, as in DeleteVolume.
func (c *Client) DeleteSnapshot(ctx context.Context, kind SnapshotKind, id string) error {
	return c.do(ctx, kind.resource().request(http.MethodDelete, "delete", id), nil)
}
