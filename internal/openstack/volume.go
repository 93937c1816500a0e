package openstack

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
)

// Volume is a Cinder volume.
type Volume struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Status      string            `json:"status"`
	GiB         int64             `json:"size"`
	Zone        string            `json:"availability_zone"`
	Type        string            `json:"volume_type"`
	SnapshotID  string            `json:"snapshot_id"`
	SourceID    string            `json:"source_volid"`
	Multiattach bool              `json:"multiattach"`
	Encrypted   bool              `json:"encrypted"`
	Metadata    map[string]string `json:"metadata"`
	Created     Time              `json:"created_at"`
	Updated     Time              `json:"updated_at"`
	// Attachments holds only finished ones.
	Attachments []VolumeAttachment `json:"attachments"`
}

// VolumeStatusLost stands for the null that Cinder leaves as a volume's status when it finds no backup service.
const VolumeStatusLost = "None"

// UnmarshalJSON spells a missing status as the openstack client does.
func (v *Volume) UnmarshalJSON(data []byte) error {
	type plain Volume
	*v = Volume{Status: VolumeStatusLost}
	return json.Unmarshal(data, (*plain)(v))
}

// VolumeAttachment is Cinder's record that a server has a volume.
type VolumeAttachment struct {
	ID       string `json:"attachment_id"`
	ServerID string `json:"server_id"`
	Device   string `json:"device"`
}

// Servers returns the servers that have the volume, each once: a live migration doubles the record.
func (v Volume) Servers() []string {
	var ids []string
	for _, attachment := range v.Attachments {
		if attachment.ServerID != "" && !slices.Contains(ids, attachment.ServerID) {
			ids = append(ids, attachment.ServerID)
		}
	}
	return ids
}

// cinderResource describes volumes, snapshots or backups.
func cinderResource[T any](noun string) resource[T] {
	return resource[T]{service: Cinder, path: []string{noun + "s"}, key: noun, noun: noun, metric: noun}
}

// detailed lists whole items; Cinder's plain lists give little more than names.
func (r resource[T]) detailed() resource[T] {
	r.path = slices.Concat(r.path, []string{"detail"})
	return r
}

func volumes() resource[Volume] { return cinderResource[Volume]("volume") }

// Volume reads one volume.
func (c *Client) Volume(ctx context.Context, id string) (Volume, error) {
	return volumes().get(ctx, c, id)
}

// VolumesNamed returns the project's volumes of exactly that name.
func (c *Client) VolumesNamed(ctx context.Context, name string) ([]Volume, error) {
	return volumes().detailed().list(ctx, c, url.Values{"name": {name}}, func(v Volume) bool { return v.Name == name })
}

// Volumes returns the project's volumes, newest first: those after the volume marker, if that is set, and
// at most limit, unless that is zero. more says that the limit left some out.
func (c *Client) Volumes(ctx context.Context, marker string, limit int) (found []Volume, more bool, err error) {
	query := url.Values{}
	if marker != "" {
		query.Set("marker", marker)
	}
	if limit > 0 {
		query.Set("limit", strconv.Itoa(limit+1))
	}
	err = volumes().detailed().pages(ctx, c, query, func(page []Volume) bool {
		found = append(found, page...)
		more = limit > 0 && len(found) > limit
		return !more
	})
	if err != nil {
		return nil, false, err
	}
	if more {
		found = found[:limit]
	}
	return found, more, nil
}

// NewVolume is a volume to create. At most one of its three sources is set.
type NewVolume struct {
	Name        string            `json:"name"`
	Description string            `json:"description"`
	GiB         int64             `json:"size"`
	Zone        string            `json:"availability_zone,omitempty"`
	Type        string            `json:"volume_type,omitempty"`
	SnapshotID  string            `json:"snapshot_id,omitempty"`
	SourceID    string            `json:"source_volid,omitempty"`
	BackupID    string            `json:"backup_id,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Hints       VolumeHints       `json:"-"`
}

// VolumeHints names volumes whose back end a new volume should share or avoid.
type VolumeHints struct {
	SameHost      []string `json:"same_host,omitempty"`
	DifferentHost []string `json:"different_host,omitempty"`
}

// CreateVolume starts the creation of a volume. Cinder allows any number of one name.
func (c *Client) CreateVolume(ctx context.Context, volume NewVolume) (created Volume, err error) {
	send := func(header http.Header) error {
		req := volumes().request(http.MethodPost, "create")
		req.action += " " + volume.Name
		req.header, req.body = header, struct {
			Volume NewVolume   `json:"volume"`
			Hints  VolumeHints `json:"OS-SCH-HNT:scheduler_hints,omitzero"`
		}{Volume: volume, Hints: volume.Hints}
		created, err = volumes().one(ctx, c, req)
		return err
	}
	if volume.BackupID == "" {
		err = send(nil)
	} else { // an older Cinder would ignore the backup and make an empty volume
		err = c.sendAt(ctx, cinderVersion(47), "create a volume from a backup", send)
	}
	return created, err
}

// DeleteVolume starts the deletion of a volume, and never of its snapshots. Cinder's 404 is NotFound, since it is no
// proof that the volume is gone.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	return c.do(ctx, volumes().request(http.MethodDelete, "delete", id), nil)
}

// AddVolumeMetadata sets some keys of a volume's metadata, and keeps the others.
func (c *Client) AddVolumeMetadata(ctx context.Context, id string, metadata map[string]string) error {
	req := volumes().request(http.MethodPost, "update", id, "metadata")
	req.body = wrap("metadata", metadata)
	return c.do(ctx, req, nil)
}

// DeleteVolumeMetadata removes one key of a volume's metadata, if it is there.
func (c *Client) DeleteVolumeMetadata(ctx context.Context, id, key string) error {
	items := resource[struct{}]{
		service: Cinder, path: []string{"volumes", id, "metadata"}, noun: "the metadata item", metric: "volume_metadata",
	}
	return items.remove(ctx, c, key)
}

// ExtendVolume starts to grow a volume.
func (c *Client) ExtendVolume(ctx context.Context, volume Volume, gib int64) error {
	send := func(header http.Header) error {
		req := volumes().request(http.MethodPost, "expand", volume.ID, "action")
		req.header, req.body = header, wrap("os-extend", wrap("new_size", gib))
		return c.do(ctx, req, nil)
	}
	if volume.Status == "in-use" {
		return c.sendAt(ctx, cinderVersion(42), "expand an attached volume", send)
	}
	return send(nil)
}

// RetypeVolume starts to change a volume's type. The policy is "never" or "on-demand".
func (c *Client) RetypeVolume(ctx context.Context, id, volumeType, migrationPolicy string) error {
	req := volumes().request(http.MethodPost, "retype", id, "action")
	req.body = wrap("os-retype", struct {
		Type   string `json:"new_type"`
		Policy string `json:"migration_policy"`
	}{Type: volumeType, Policy: migrationPolicy})
	return c.do(ctx, req, nil)
}

// CinderMessage is Cinder's explanation of work that failed after its request was accepted.
type CinderMessage struct {
	ResourceID string `json:"resource_uuid"`
	Text       string `json:"user_message"`
	RequestID  string `json:"request_id"`
	Created    Time   `json:"created_at"`
}

// CinderMessages returns the explanations about a volume, snapshot or backup, newest first.
func (c *Client) CinderMessages(ctx context.Context, id string) (found []CinderMessage, err error) {
	err = c.sendAt(ctx, cinderVersion(5), "explain a failure", func(header http.Header) error {
		messages := cinderResource[CinderMessage]("message")
		messages.header = header
		aboutIt := func(m CinderMessage) bool { return m.ResourceID == id }
		found, err = messages.list(ctx, c, url.Values{"resource_uuid": {id}}, aboutIt)
		return err
	})
	slices.SortStableFunc(found, func(a, b CinderMessage) int { return b.Created.Compare(a.Created.Time) })
	return found, err
}
