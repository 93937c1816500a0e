package sim

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
)

// ServerSpec describes a server to add. Only the name is needed.
type ServerSpec struct {
	Name string
	ID   string
	// By default a server is ACTIVE, in the seeded project and zone az1, of flavor m1.small.
	ProjectID, Status, Zone, FlavorID string
	Metadata                          map[string]string
	AccessIPv4, AccessIPv6            string
	// Ports is by default one port with an address of the seeded IPv4 subnet.
	Ports []PortSpec
}

// AddServer adds a server that has finished booting.
func (c *Cloud) AddServer(spec ServerSpec) Server {
	defer c.lock()()
	if spec.Ports == nil {
		spec.Ports = []PortSpec{{}}
	}
	server := c.newServer(spec)
	for _, port := range spec.Ports {
		c.plug(server, c.addPort(server.ProjectID, port), port.Status)
	}
	return c.serverSnapshot(server)
}

// AttachPort plugs a new port into a server.
func (c *Cloud) AttachPort(serverID string, spec PortSpec) Port {
	defer c.lock()()
	server := c.nova.servers.need(serverID)
	port := c.addPort(server.ProjectID, spec)
	c.plug(server, port, spec.Status)
	return clone(*port)
}

// SetServerStatus sets a status such as SHUTOFF, PAUSED or SHELVED_OFFLOADED. The ports of a server
// that is off go DOWN, and they come back with ACTIVE.
func (c *Cloud) SetServerStatus(id, status string) {
	defer c.lock()()
	c.setServerStatus(c.nova.servers.need(id), status)
}

// DeleteServer deletes a server with its ports. Their floating IPs stay allocated.
func (c *Cloud) DeleteServer(id string) {
	defer c.lock()()
	c.dropServer(c.nova.servers.need(id))
}

// Servers returns the servers of all projects, oldest first.
func (c *Cloud) Servers() []Server {
	defer c.lock()()
	return each(c.nova.servers.rows, c.serverSnapshot)
}

func (c *Cloud) serverSnapshot(s *Server) Server {
	snapshot := clone(*s)
	snapshot.PortIDs, snapshot.FixedIPs = each(c.serverPorts(s), func(p *Port) string { return p.ID }), c.serverIPs(s)
	return snapshot
}

func (c *Cloud) newServer(spec ServerSpec) *Server {
	server := &Server{
		ID: cmp.Or(spec.ID, c.newID()), Name: spec.Name, ProjectID: c.memberOf(spec.ProjectID).projectID,
		Status: cmp.Or(spec.Status, statusActive), Zone: cmp.Or(spec.Zone, c.nova.zones[0]),
		Flavor: *c.nova.flavors.need(cmp.Or(spec.FlavorID, "2")), Metadata: maps.Clone(spec.Metadata),
		AccessIPv4: spec.AccessIPv4, AccessIPv6: spec.AccessIPv6, Created: c.stamp(), Updated: c.stamp(),
	}
	if !slices.Contains(c.nova.zones, server.Zone) {
		c.nova.zones = append(c.nova.zones, server.Zone)
	}
	return c.nova.servers.add(server.ID, server)
}

func (c *Cloud) plug(server *Server, port *Port, status string) {
	port.DeviceID, port.DeviceOwner, port.Status = server.ID, "compute:"+server.Zone, cmp.Or(status, statusActive)
	server.PortIDs = append(server.PortIDs, port.ID)
}

func (c *Cloud) setServerStatus(server *Server, status string) {
	server.Status, server.Updated = status, c.stamp()
	for _, port := range c.serverPorts(server) {
		switch status {
		case "SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", "SUSPENDED":
			port.Status = statusDown
		case statusActive:
			port.Status = statusActive
		}
	}
}

func (c *Cloud) dropServer(server *Server) {
	for _, port := range c.serverPorts(server) {
		c.dropPort(port)
	}
	c.releaseVolumes(server)
	c.nova.servers.remove(server.ID)
}

// bootRequest is the part of a server create that is simulated.
type bootRequest struct {
	Name     string            `json:"name"`
	Image    string            `json:"imageRef"`
	Flavor   string            `json:"flavorRef"`
	Zone     string            `json:"availability_zone"`
	Metadata map[string]string `json:"metadata"`
	Networks []struct {
		ID string `json:"uuid"`
	} `json:"networks"`
}

func (c *Cloud) checkBoot(r *call, boot bootRequest) error {
	switch {
	case boot.Name == "":
		return refuse(http.StatusBadRequest, "Invalid input for field/attribute server. 'name' is a required property")
	case boot.Image != c.seed.ImageID:
		return refuse(http.StatusBadRequest, "Image %s could not be found.", boot.Image)
	case c.nova.flavors.get(boot.Flavor) == nil:
		return refuse(http.StatusBadRequest, "Flavor %s could not be found.", boot.Flavor)
	case boot.Zone != "" && !slices.Contains(c.nova.zones, boot.Zone):
		return refuse(http.StatusBadRequest, "The requested availability zone is not available")
	}
	for _, network := range boot.Networks {
		if _, err := c.networks().find(r, network.ID); err != nil {
			return refuse(http.StatusBadRequest, "Network %s could not be found.", network.ID)
		}
	}
	return nil
}

func (c *Cloud) createServer(r *call) (reply, error) {
	boot, _ := unwrap[bootRequest](r, "server") // a malformed one has no name
	if err := c.checkBoot(r, boot); err != nil {
		return reply{}, err
	}
	server := c.newServer(ServerSpec{
		Name: boot.Name, ProjectID: r.project(), Status: "BUILD", Zone: boot.Zone, FlavorID: boot.Flavor, Metadata: boot.Metadata,
	})
	c.after(c.opts.Durations.ServerBoot, func() { c.finishBoot(server, boot) })
	return reply{http.StatusAccepted, object{"server": object{"id": server.ID, "links": novaLinks(r, "servers", server.ID)}}}, nil
}

func (c *Cloud) finishBoot(server *Server, boot bootRequest) {
	if c.nova.servers.get(server.ID) == nil {
		return
	}
	for _, network := range boot.Networks {
		port, err := c.createPort(c.callerIn(server.ProjectID), attributesOf(object{"network_id": network.ID}))
		if err != nil {
			c.setServerStatus(server, statusError)
			return
		}
		c.plug(server, port, statusActive)
	}
	c.setServerStatus(server, statusActive)
}

func (c *Cloud) deleteServer(r *call) (reply, error) {
	server, err := c.visibleServer(r)
	if err != nil {
		return reply{}, err
	}
	c.dropServer(server)
	return noContent()
}
