package sim

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

const noValidHost = "No valid host was found. There are not enough hosts available."

// FailNextBoot makes the next server that is created end in ERROR before it has a host, with a fault
// message: by default that no valid host was found. Each call spoils one more.
func (c *Cloud) FailNextBoot(message string) {
	defer c.lock()()
	c.nova.faults = append(c.nova.faults, cmp.Or(message, noValidHost))
}

// startBoot gives a server its host, ports and volumes halfway through the boot. Until then its
// ports look free, as they do on a real cloud.
func (c *Cloud) startBoot(server *Server, boot *bootRequest) {
	var fault string
	if len(c.nova.faults) > 0 {
		fault, c.nova.faults = c.nova.faults[0], c.nova.faults[1:]
	}

	building := func() bool {
		return c.nova.servers.get(server.ID) != nil && server.Status == statusBuild && server.TaskState == ""
	}
	c.after(c.opts.Durations.ServerBoot/2, func() {
		if !building() {
			return
		}
		server.Fault = fault
		if fault == "" {
			server.Fault = c.build(server, boot)
		}
		if server.Fault != "" {
			c.unplug(server)
			server.Host = ""
			c.setServerStatus(server, statusError)
		}
	})

	c.after(c.opts.Durations.ServerBoot, func() {
		if building() {
			server.launched = true
			c.setServerStatus(server, statusActive)
		}
	})
}

// build gives a server its host, ports and volumes. It returns the server's fault, or "" if all went well.
func (c *Cloud) build(server *Server, boot *bootRequest) string {
	foundHost := c.schedule(server, boot.Zone)
	if !foundHost {
		return noValidHost
	}

	server.scheduled = true
	aborted := "Build of instance " + server.ID + " aborted: "
	for _, n := range boot.nics {
		port, err := c.portFor(server, n, boot.groupIDs)
		if err != nil {
			return aborted + "Failed to allocate the network(s), not rescheduling."
		}
		c.plug(server, port, statusDown)
	}

	for _, d := range boot.disks {
		err := c.makeDisk(server, d)
		if refused, ok := errors.AsType[*refusal](err); ok {
			return aborted + refused.message
		}
	}
	return ""
}

func (c *Cloud) portFor(server *Server, n nic, groupIDs []string) (*Port, error) {
	if n.PortID != "" {
		port := c.neutron.ports.get(n.PortID)
		if port == nil || port.DeviceID != "" {
			return nil, refuse(http.StatusConflict, "Port %s is gone or in use.", n.PortID)
		}
		server.broughtPorts = append(server.broughtPorts, port.ID)
		c.bumpRevision(&port.Standard)
		return port, nil
	}

	wanted := object{"network_id": n.NetworkID}
	if n.FixedIP != "" {
		wanted["fixed_ips"] = []FixedIP{{IPAddress: n.FixedIP}}
	}
	if groupIDs != nil {
		wanted["security_groups"] = groupIDs
	}
	return c.createPort(c.callerIn(server.ProjectID), attributesOf(wanted))
}

// unplug deletes the ports that Nova made, and frees those that were made in advance.
func (c *Cloud) unplug(server *Server) {
	for _, port := range c.serverPorts(server) {
		if !slices.Contains(server.broughtPorts, port.ID) {
			c.dropPort(port)
			continue
		}
		port.DeviceID, port.DeviceOwner, port.Status = "", "", statusDown
		c.bumpRevision(&port.Standard)
	}
}

func hostName(zone string, index int) string { return fmt.Sprintf("%s-host%d", zone, index+1) }

// schedule puts a server on the host that suits its group best, in any zone if none is named.
func (c *Cloud) schedule(server *Server, zone string) bool {
	group := cmp.Or(c.nova.groups.get(server.GroupID), &ServerGroup{})
	peers := c.nova.servers.where(func(s *Server) bool { return s.GroupID != "" && s.GroupID == group.ID && s.Host != "" })
	best := 0
	for _, z := range where(c.nova.zones, func(z string) bool { return zone == "" || z == zone }) {
		for i := range cmp.Or(c.opts.Nova.HostsPerZone, len(peers)+1) {
			host := hostName(z, i)
			peersHere := where(peers, func(s *Server) bool { return s.Host == host })
			score, fits := group.scoreHost(len(peersHere), len(peers))
			isBetter := server.Host == "" || score > best
			if fits && isBetter {
				server.Zone, server.Host, best = z, host, score
			}
		}
	}
	return server.Host != ""
}
