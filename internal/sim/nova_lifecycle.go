package sim

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
	server.ImageID, server.Host, server.launched = c.seed.ImageID, hostName(server.Zone, 0), true
	for _, portSpec := range spec.Ports {
		port := c.addPort(server.ProjectID, portSpec)
		c.plug(server, port, portSpec.Status)
	}
	return c.serverSnapshot(server)
}

// AttachPort plugs a new port into a server.
func (c *Cloud) AttachPort(serverID string, spec PortSpec) Port {
	defer c.lock()()
	server := c.nova.servers.mustGet(serverID)
	port := c.addPort(server.ProjectID, spec)
	c.plug(server, port, spec.Status)
	return clone(*port)
}

// SetServerStatus sets a status such as SHUTOFF, PAUSED or SHELVED_OFFLOADED. The ports of a server
// that is off go DOWN, and they come back with ACTIVE.
func (c *Cloud) SetServerStatus(id, status string) {
	defer c.lock()()
	c.setServerStatus(c.nova.servers.mustGet(id), status)
}

// DeleteServer deletes a server at once, with its ports but for those made in advance. Their floating
// IPs stay allocated.
func (c *Cloud) DeleteServer(id string) {
	defer c.lock()()
	c.dropServer(c.nova.servers.mustGet(id))
}

// Servers returns the servers of all projects, oldest first.
func (c *Cloud) Servers() []Server {
	defer c.lock()()
	return each(c.nova.servers.rows, c.serverSnapshot)
}

func (c *Cloud) serverSnapshot(s *Server) Server {
	snapshot := clone(*s)
	snapshot.PortIDs = each(c.serverPorts(s), func(p *Port) string { return p.ID })
	snapshot.FixedIPs = c.serverIPs(s)
	return snapshot
}

func (c *Cloud) newServer(spec ServerSpec) *Server {
	server := &Server{
		ID: c.idOrNew(spec.ID), Name: spec.Name, ProjectID: c.memberToken(spec.ProjectID).projectID,
		Status: cmp.Or(spec.Status, statusActive), Zone: cmp.Or(spec.Zone, c.nova.zones[0]),
		Flavor: *c.nova.flavors.mustGet(cmp.Or(spec.FlavorID, "2")), Metadata: maps.Clone(spec.Metadata),
		AccessIPv4: spec.AccessIPv4, AccessIPv6: spec.AccessIPv6, Created: c.timestamp(), Updated: c.timestamp(),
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
	server.Status, server.Updated = status, c.timestamp()
	for _, port := range c.serverPorts(server) {
		switch status {
		case "SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", "SUSPENDED", statusSoftDeleted:
			port.Status = statusDown
		case statusActive:
			port.Status = statusActive
		}
	}
}

func (c *Cloud) dropServer(server *Server) {
	c.unplug(server)
	c.releaseVolumes(server)
	c.nova.servers.remove(server.ID)
}

// Task states.
const (
	taskDeleting     = "deleting"
	taskSoftDeleting = "soft-deleting"
)

// deleteServer answers at once. The server keeps its status, ports and volumes until it is gone.
func (c *Cloud) deleteServer(_ *call, server *Server) (reply, error) {
	if !c.opts.Nova.SoftDelete || !server.launched || server.TaskState == taskDeleting {
		c.terminate(server)
		return noContent()
	}
	server.TaskState = taskSoftDeleting
	c.after(c.opts.Durations.ServerDelete, func() {
		if server.TaskState == taskSoftDeleting {
			server.TaskState = ""
			c.setServerStatus(server, statusSoftDeleted)
		}
	})
	return noContent()
}

func (c *Cloud) terminate(server *Server) {
	server.TaskState = taskDeleting
	c.after(c.opts.Durations.ServerDelete, func() { c.dropServer(server) })
}

func (c *Cloud) serverAction(r *call, server *Server) (reply, error) {
	var action attributes
	if json.Unmarshal(r.body, &action) != nil || len(action) != 1 {
		return reply{}, refuse(http.StatusBadRequest, "Malformed request body")
	}

	switch {
	case action.has("forceDelete"):
		c.terminate(server)
		return reply{status: http.StatusAccepted}, nil
	case action.has("os-getConsoleOutput"):
		return consoleOutput(r, server)
	case action.has("os-stop"):
		return c.switchPower(server, "stop", statusActive, "SHUTOFF")
	case action.has("reboot"):
		return c.switchPower(server, "reboot", statusActive, statusActive)
	case action.has("os-start"):
		return c.switchPower(server, "start", "SHUTOFF", statusActive)
	}
	return reply{}, refuse(http.StatusBadRequest, "There is no such action: %s", slices.Collect(maps.Keys(action))[0])
}

func (c *Cloud) switchPower(server *Server, action, from, to string) (reply, error) {
	if server.Status != from {
		return reply{}, server.wrongState(action)
	}
	c.setServerStatus(server, to)
	return reply{status: http.StatusAccepted}, nil
}

// SetConsoleOutput sets what a server has written to its console.
func (c *Cloud) SetConsoleOutput(serverID, text string) {
	defer c.lock()()
	c.nova.servers.mustGet(serverID).console = text
}

// controlCharacters are taken out of console output: all but tab and newline.
var controlCharacters = regexp.MustCompile(`[\x00-\x08\x0b-\x1f]`)

func consoleOutput(r *call, server *Server) (reply, error) {
	request, ok := unwrap[struct{ Length json.Number }](r, "os-getConsoleOutput")
	length, err := strconv.Atoi(cmp.Or(request.Length.String(), "-1"))
	switch {
	case !ok || err != nil || length < -1:
		return reply{}, invalidField("os-getConsoleOutput", string(r.body), "It is not valid")
	case server.Host == "":
		return reply{}, refuse(http.StatusConflict, "Instance %s is not ready", server.ID)
	}

	lines := strings.Split(server.console, "\n")
	if length >= 0 {
		lines = lines[max(0, len(lines)-length):]
	}
	return okay(object{"output": controlCharacters.ReplaceAllString(strings.Join(lines, "\n"), "")})
}
