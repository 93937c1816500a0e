package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

type serverVolume struct {
	VolumeID string `json:"volumeId"`
}

func serverVolumes(serverID string) resource[serverVolume] {
	return resource[serverVolume]{
		service: Nova, path: []string{"servers", serverID, "os-volume_attachments"},
		key: "volumeAttachment", noun: "volume attachment", metric: "volume_attachment",
	}
}

// ServerVolumes returns the IDs of the volumes that Nova has on record for a server, from the start of an attach
// to the end of a detach. NotFound means that the server is missing.
func (c *Client) ServerVolumes(ctx context.Context, serverID string) ([]string, error) {
	found, err := serverVolumes(serverID).list(ctx, c, nil, nil)
	if err != nil {
		return nil, fmt.Errorf("server %s: %w", serverID, err)
	}
	ids := make([]string, len(found))
	for i, attachment := range found {
		ids[i] = attachment.VolumeID
	}
	return ids, nil
}

// AttachVolume asks Nova to attach a volume. Nova answers once it has reserved the volume.
func (c *Client) AttachVolume(ctx context.Context, serverID string, volume Volume) error {
	r := serverVolumes(serverID)
	send := func(header http.Header) error {
		return c.do(ctx, request{
			service: Nova, method: http.MethodPost, path: r.path, header: header,
			body:   wrap(r.key, serverVolume{VolumeID: volume.ID}),
			action: fmt.Sprintf("attach volume %s to server %s", volume.ID, serverID), metric: "volume_attach",
		}, nil)
	}
	if volume.Multiattach {
		return c.sendAt(ctx, novaVersion(60), "attach a multiattach volume", send)
	}
	return send(nil)
}

// DetachVolume asks Nova to detach a volume. NotFound means that the server, the volume or the attachment is missing.
func (c *Client) DetachVolume(ctx context.Context, serverID, volumeID string) error {
	send := func(header http.Header) error {
		req := serverVolumes(serverID).request(http.MethodDelete, "detach", volumeID)
		req.header, req.metric = header, "volume_detach"
		req.action = fmt.Sprintf("detach volume %s from server %s", volumeID, serverID)
		return c.do(ctx, req, nil)
	}
	err := c.sendAt(ctx, novaVersion(20), "detach from a shelved server", send)
	if errors.Is(err, ErrTooOld) {
		return send(nil)
	}
	return err
}

// DeleteVolumeAttachment removes Cinder's record of an attachment behind Nova's back. That is safe only if
// the server no longer exists.
func (c *Client) DeleteVolumeAttachment(ctx context.Context, id string) error {
	return c.sendAt(ctx, cinderVersion(27), "remove the attachment of a deleted server", func(header http.Header) error {
		r := cinderResource[VolumeAttachment]("attachment")
		r.header = header
		return r.remove(ctx, c, id)
	})
}

// ServerDisks is what decides how Nova detaches a server's volumes.
type ServerDisks struct {
	Status  string `json:"status"`
	Volumes []struct {
		ID                  string `json:"id"`
		DeleteOnTermination bool   `json:"delete_on_termination"`
	} `json:"os-extended-volumes:volumes_attached"`
}

// ServerDisks reads a server's status together with its volumes.
func (c *Client) ServerDisks(ctx context.Context, id string) (disks ServerDisks, err error) {
	err = c.sendAt(ctx, novaVersion(3), "show which volumes a server owns", func(header http.Header) error {
		r := resource[ServerDisks](servers())
		r.header = header
		disks, err = r.get(ctx, c, id)
		return err
	})
	return disks, err
}
