package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// Nova and Cinder each keep a record of an attachment. Nova has its own from the start of an attach to the end of
// a detach. Cinder shows its own only while the attachment is complete, so either can exist without the other.

func (c *Cloud) attachmentRoutes(s *service) {
	s.handle("GET /v2.1/servers/{id}/os-volume_attachments", c.listAttachments)
	s.handle("POST /v2.1/servers/{id}/os-volume_attachments", c.attachVolume)
	s.handle("DELETE /v2.1/servers/{id}/os-volume_attachments/{volume}", c.detachVolume)
}

// AttachVolume attaches a volume at once, in both Nova and Cinder.
func (c *Cloud) AttachVolume(serverID, volumeID string) {
	defer c.lock()()
	server, v := c.nova.servers.mustGet(serverID), c.cinder.volumes.mustGet(volumeID)
	device := c.addMapping(server.ID, v.ID)
	c.completeAttachment(v, server.ID, device)
}

// DeleteOnTermination has Nova delete an attached volume with its server, as a user can ask since microversion 2.79.
func (c *Cloud) DeleteOnTermination(serverID, volumeID string) {
	defer c.lock()()
	server := c.nova.servers.mustGet(serverID)
	server.ownVolumes = append(server.ownVolumes, volumeID)
}

// ServerVolumes returns the IDs of the volumes that Nova has on record for a server.
func (c *Cloud) ServerVolumes(serverID string) []string {
	defer c.lock()()
	return slices.Clone(c.cinder.mappings[serverID])
}

// AttachedBytes returns the size of each volume that a server's guest can see, by ID.
func (c *Cloud) AttachedBytes(serverID string) map[string]int64 {
	defer c.lock()()
	sizes := map[string]int64{}
	for _, v := range c.cinder.volumes.where(func(v *Volume) bool { return attachmentOn(v, serverID) != nil }) {
		sizes[v.ID] = int64(v.Size) << 30
	}
	return sizes
}

func attachmentOn(v *Volume, serverID string) *VolumeAttachment {
	if i := slices.IndexFunc(v.Attachments, func(a VolumeAttachment) bool { return a.ServerID == serverID }); i >= 0 {
		return &v.Attachments[i]
	}
	return nil
}

func (c *Cloud) addMapping(serverID, volumeID string) (device string) {
	c.cinder.mappings[serverID] = append(c.cinder.mappings[serverID], volumeID)
	return "/dev/sd" + string(rune('a'+len(c.cinder.mappings[serverID])%26))
}

func (c *Cloud) dropMapping(serverID, volumeID string) {
	c.cinder.mappings[serverID] = where(c.cinder.mappings[serverID], func(id string) bool { return id != volumeID })
}

func (c *Cloud) completeAttachment(v *Volume, serverID, device string) {
	attachment := VolumeAttachment{ID: c.newID(), ServerID: serverID, Device: device}
	v.Status = volumeInUse
	v.Attachments = append(v.Attachments, attachment)
}

func dropAttachment(v *Volume, serverID string) {
	v.Attachments = where(v.Attachments, func(a VolumeAttachment) bool { return a.ServerID != serverID })
	v.Status = volumeInUse
	if len(v.Attachments) == 0 {
		v.Status = volumeAvailable
	}
}

// releaseVolumes frees the volumes of a server that is being deleted. Cinder is asked to delete those
// with delete_on_termination, and Nova does not mind if it refuses.
func (c *Cloud) releaseVolumes(server *Server) {
	for _, id := range c.cinder.mappings[server.ID] {
		if v := c.cinder.volumes.get(id); v != nil {
			dropAttachment(v, server.ID)
			if slices.Contains(server.ownVolumes, id) {
				_ = c.removeVolume(v)
			}
		}
	}
	delete(c.cinder.mappings, server.ID)
}

func (c *Cloud) attachedVolumes(server *Server) []object {
	return append([]object{}, each(c.cinder.mappings[server.ID], func(id string) object { return object{"id": id} })...)
}

func (c *Cloud) listAttachments(r *call) (reply, error) {
	server, err := c.visibleServer(r)
	if err != nil {
		return reply{}, err
	}
	shown := c.attachedVolumes(server)
	for _, attachment := range shown {
		attachment["volumeId"], attachment["serverId"] = attachment["id"], server.ID
	}
	return okay(object{"volumeAttachments": shown})
}

// attachable returns the server of a request to attach or detach, if its state allows that.
func (c *Cloud) attachable(r *call, action string) (*Server, error) {
	server, err := c.visibleServer(r)
	if err != nil {
		return nil, err
	}
	neverAttaches := slices.Contains([]string{statusBuild, statusError, "SUSPENDED"}, server.Status)
	shelvedOnOldAPI := strings.HasPrefix(server.Status, "SHELVED") && r.minor < 20
	if neverAttaches || shelvedOnOldAPI {
		return nil, server.wrongState(action)
	}
	return server, nil
}

func (c *Cloud) attachVolume(r *call) (reply, error) {
	request, _ := unwrap[struct {
		VolumeID string `json:"volumeId"`
	}](r, "volumeAttachment")
	server, err := c.attachable(r, "attach_volume")
	if err != nil {
		return reply{}, err
	}

	v, err := c.visibleVolume(r, request.VolumeID)
	if err == nil {
		err = c.checkAttach(r, server, v)
	}
	if err != nil {
		return reply{}, err
	}

	device := c.addMapping(server.ID, v.ID)
	v.Status = "reserved"
	giveUp := func() {
		dropAttachment(v, server.ID)
		c.dropMapping(server.ID, v.ID)
	}
	c.startStorageWork(WorkAttach, func() {
		c.completeAttachment(v, server.ID, device)
		if c.nova.servers.get(server.ID) == nil {
			giveUp()
		}
	}, giveUp)
	return okay(object{"volumeAttachment": object{"id": v.ID, "volumeId": v.ID, "serverId": server.ID, "device": device}})
}

func (c *Cloud) checkAttach(r *call, server *Server, v *Volume) error {
	servers := c.nova.servers.where(func(s *Server) bool { return slices.Contains(c.cinder.mappings[s.ID], v.ID) })
	holders := each(servers, func(s *Server) string { return s.ID })
	takesAnother := v.Status == volumeInUse && v.Multiattach
	switch most := c.opts.Cinder.ServerDisks; {
	case len(holders) > 0 && !v.Multiattach:
		return invalidVolume("volume %s is already attached to instances: %s", v.ID, strings.Join(holders, " "))
	case slices.Contains(holders, server.ID):
		return invalidVolume("volume %s already attached", v.ID)
	case exceeds(len(c.cinder.mappings[server.ID])+2, most):
		return refuse(http.StatusForbidden,
			"The maximum allowed number of disk devices (%d) to attach to a single instance has been exceeded.", most)
	case v.Zone != server.Zone && !c.opts.Cinder.CrossZoneAttach:
		return invalidVolume(
			"Instance %s and volume %s are not in the same availability_zone. Instance is in %s. Volume is in %s",
			server.ID, v.ID, server.Zone, v.Zone)
	case v.Multiattach && r.minor < 60:
		return refuse(http.StatusBadRequest, "Multiattach volumes are only supported starting with compute API version 2.60.")
	case v.Status != volumeAvailable && !takesAnother:
		return inputRefused(
			"Invalid volume: Volume %s status must be available or downloading to reserve, but the current status is %s.",
			v.ID, v.Status)
	}
	return nil
}

func (c *Cloud) detachVolume(r *call) (reply, error) {
	server, err := c.attachable(r, "detach_volume")
	v, missing := c.visibleVolume(r, r.PathValue("volume"))
	err = cmp.Or(err, missing)
	switch {
	case err != nil:
		return reply{}, err
	case !slices.Contains(c.cinder.mappings[server.ID], v.ID):
		return reply{}, refuse(http.StatusNotFound, "Instance %s is not attached to volume %s", server.ID, v.ID)
	case v.Status != volumeInUse:
		return reply{}, invalidVolume("Invalid input received: Invalid volume: Unable to detach volume. " +
			"Volume status must be 'in-use' and attach_status must be 'attached' to detach.")
	}

	v.Status = "detaching"
	c.startStorageWork(WorkDetach, func() {
		dropAttachment(v, server.ID)
		c.startStorageWork(WorkForget, func() { c.dropMapping(server.ID, v.ID) }, func() {})
	}, func() { v.Status = volumeInUse })
	return reply{status: http.StatusAccepted}, nil
}

// deleteCinderAttachment lets a user remove only an attachment that Nova does not have.
func (c *Cloud) deleteCinderAttachment(r *call) (reply, error) {
	for _, v := range c.cinder.volumes.where(func(v *Volume) bool { return r.owns(v.ProjectID) }) {
		for _, attachment := range v.Attachments {
			if attachment.ID != r.PathValue("id") {
				continue
			}
			if slices.Contains(c.cinder.mappings[attachment.ServerID], v.ID) {
				return reply{}, refuse(http.StatusConflict,
					"ConflictNovaUsingAttachment: Detach volume from instance %s using the Compute API", attachment.ServerID)
			}
			dropAttachment(v, attachment.ServerID)
			return okay(object{"attachments": []object{}})
		}
	}
	return reply{}, refuse(http.StatusNotFound,
		"Volume attachment could not be found with filter: attachment_id = %s.", r.PathValue("id"))
}
