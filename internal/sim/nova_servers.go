package sim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Server is a Nova server. Its addresses are those of its ports.
type Server struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	ProjectID  string            `json:"tenant_id"`
	Status     string            `json:"status"`
	Zone       string            `json:"OS-EXT-AZ:availability_zone"`
	Metadata   map[string]string `json:"metadata"`
	AccessIPv4 string            `json:"accessIPv4"`
	AccessIPv6 string            `json:"accessIPv6"`
	Created    time.Time         `json:"created"`
	Updated    time.Time         `json:"updated"`
	Flavor     Flavor            `json:"flavor"`
	// PortIDs and FixedIPs are in the order in which the ports were plugged in.
	PortIDs  []string `json:"ports" sim:"hide"`
	FixedIPs []string `json:"fixed_ips" sim:"hide"`

	// UserData is decoded from base64.
	UserData []byte
	// ImageID is empty for a server that boots from a volume.
	ImageID, KeyName, GroupID, Description string
	ConfigDrive                            bool
	Tags                                   []string
	// Host is empty until a server made through the API has been scheduled.
	Host string
	// TaskState is "deleting" or "soft-deleting" while that is under way. Fault says why it is in ERROR.
	TaskState, Fault string

	scheduled, launched bool
	console, hostname   string
	// broughtPorts were made before the server and outlive it. ownVolumes are deleted with it.
	broughtPorts, ownVolumes []string
}

const (
	statusBuild       = "BUILD"
	statusSoftDeleted = "SOFT_DELETED"
)

// onServer finds the server that a request is aimed at.
func (c *Cloud) onServer(h func(*call, *Server) (reply, error)) handler {
	return func(r *call) (reply, error) {
		server, err := c.visibleServer(r)
		if err != nil {
			return reply{}, err
		}
		return h(r, server)
	}
}

// wrongState refuses an action that the server's state rules out.
func (s *Server) wrongState(action string) error {
	state, _ := serverStates(s.Status)
	return refuse(http.StatusConflict, "Cannot '%s' instance %s while it is in vm_state %s", action, s.ID, state)
}

func (c *Cloud) visibleServer(r *call) (*Server, error) {
	server := c.nova.servers.get(r.PathValue("id"))
	if server == nil || !r.owns(server.ProjectID) {
		return nil, refuse(http.StatusNotFound, "Instance %s could not be found.", r.PathValue("id"))
	}
	return server, nil
}

func (c *Cloud) getServer(r *call) (reply, error) {
	server, err := c.visibleServer(r)
	if err != nil {
		return reply{}, err
	}

	shown := c.showServer(r, server)
	if r.minor >= 71 { // lists leave this out
		groupIDs := []string{}
		if c.nova.groups.get(server.GroupID) != nil {
			groupIDs = append(groupIDs, server.GroupID)
		}
		shown["server_groups"] = groupIDs
	}
	return okay(object{"server": shown})
}

// listServers lists the newest first.
func (c *Cloud) listServers(show func(*call, *Server) object) handler {
	return func(r *call) (reply, error) {
		all := r.token.admin && r.URL.Query().Has("all_tenants")
		rows := c.nova.servers.where(func(s *Server) bool {
			visible := all || s.ProjectID == r.project()
			return visible && s.Status != statusSoftDeleted
		})
		slices.Reverse(rows)
		return listing[Server]{
			plural: "servers", badMarker: novaBadMarker,
			filter: func(key string, values []string) (func(*Server) bool, error) {
				keep := tagFilter(key, values, func(s *Server) []string { return s.Tags })
				if keep != nil && r.minor >= 26 {
					return keep, nil
				}
				return c.serverFilter(key, values)
			},
			id:   func(s *Server) string { return s.ID },
			show: func(s *Server) object { return show(r, s) },
		}.serve(c, r, rows)
	}
}

// serverFilter knows the filters that members may use. Nova drops the others without a word.
func (c *Cloud) serverFilter(key string, values []string) (func(*Server) bool, error) {
	last := values[len(values)-1]
	switch key {
	case "status":
		return attributeFilter[Server](&c.nova.dialect, key, values), nil
	case "flavor":
		return func(s *Server) bool { return s.Flavor.ID == last }, nil
	case "name", "ip":
		pattern, err := regexp.Compile("(?i)" + last)
		if err != nil {
			return nil, refuse(http.StatusBadRequest,
				"Invalid input for query parameters %s. Value: %s. '%s' is not a 'regex'", key, last, last)
		}
		if key == "ip" {
			return func(s *Server) bool { return slices.ContainsFunc(c.serverIPs(s), pattern.MatchString) }, nil
		}
		return func(s *Server) bool { return pattern.MatchString(s.Name) }, nil
	}
	return everything, nil
}

func briefServer(r *call, s *Server) object {
	return object{"id": s.ID, "name": s.Name, "links": novaLinks(r, "servers", s.ID)}
}

func (c *Cloud) showServer(r *call, s *Server) object {
	shown := c.nova.dialect.render(s)
	shown["links"] = novaLinks(r, "servers", s.ID)
	shown["user_id"], shown["key_name"] = c.seed.UserID, orNull(s.KeyName)
	shown["image"], shown["config_drive"] = "", ""
	if s.ImageID != "" {
		shown["image"] = object{"id": s.ImageID, "links": novaLinks(r, "images", s.ImageID)[1:]}
	}
	if s.ConfigDrive {
		shown["config_drive"] = "True"
	}

	// A list has no fault for a server that never reached a host: Nova looks for it in the wrong database.
	findsFault := s.scheduled || r.PathValue("id") != ""
	if s.Status == statusError && s.Fault != "" && findsFault {
		shown["fault"] = object{"code": http.StatusInternalServerError, "message": s.Fault, "created": shown["updated"]}
	}

	shown["addresses"] = c.serverAddresses(s)
	volumes := c.attachedVolumes(s)
	for _, v := range volumes {
		if r.minor >= 3 {
			v["delete_on_termination"] = slices.ContainsFunc(s.ownVolumes, func(id string) bool { return id == v["id"] })
		}
	}

	shown["os-extended-volumes:volumes_attached"] = volumes
	shown["OS-EXT-STS:vm_state"], shown["OS-EXT-STS:power_state"] = serverStates(s.Status)
	shown["OS-EXT-STS:task_state"] = orNull(s.TaskState)
	shown["flavor"] = object{"id": s.Flavor.ID, "links": novaLinks(r, "flavors", s.Flavor.ID)[1:]}
	if s.Status == "SHELVED_OFFLOADED" {
		shown["OS-EXT-AZ:availability_zone"] = ""
	}
	s.showByMicroversion(r, shown)
	return shown
}

func (s *Server) showByMicroversion(r *call, shown object) {
	if r.minor >= 19 {
		shown["description"] = orNull(s.Description)
	}
	if r.minor >= 26 {
		shown["tags"] = append([]string{}, s.Tags...)
	}

	if f := s.Flavor; r.minor >= 47 {
		shown["flavor"] = object{
			"original_name": f.Name,
			"vcpus":         f.VCPUs,
			"ram":           f.RAM,
			"disk":          f.Disk,
			"ephemeral":     0,
			"swap":          0,
			"extra_specs":   object{},
		}
	}
	if r.minor >= 90 {
		shown["OS-EXT-SRV-ATTR:hostname"] = cmp.Or(s.hostname, hostname(s.Name))
	}
}

// serverStates gives the vm_state and power_state that go with a status.
func serverStates(status string) (string, int) {
	const none, running, paused, off, suspended = 0, 1, 3, 4, 7
	switch state := strings.ToLower(status); status {
	case statusBuild:
		return "building", none
	case "SHUTOFF":
		return "stopped", off
	case "SHELVED", "SHELVED_OFFLOADED":
		return state, off
	case statusSoftDeleted:
		return "soft-delete", off
	case "PAUSED":
		return state, paused
	case "SUSPENDED":
		return state, suspended
	case "ERROR":
		return state, none
	case "VERIFY_RESIZE":
		return "resized", running
	}
	return "active", running
}

var hostnameSeparators, hostnameForbidden = regexp.MustCompile(`[ _.]`), regexp.MustCompile(`[^\w-]`)

// hostname derives a host name from a server's name, as Nova does.
func hostname(name string) string {
	name = hostnameSeparators.ReplaceAllString(name[:min(len(name), 63)], "-")
	return strings.Trim(strings.ToLower(hostnameForbidden.ReplaceAllString(name, "")), "-")
}

func (c *Cloud) serverPorts(s *Server) []*Port {
	return where(each(s.PortIDs, c.neutron.ports.get), func(p *Port) bool { return p != nil && p.DeviceID == s.ID })
}

func (c *Cloud) serverIPs(s *Server) []string {
	var addresses []string
	for _, port := range c.serverPorts(s) {
		addresses = append(addresses, each(port.FixedIPs, func(ip FixedIP) string { return ip.IPAddress })...)
	}
	return addresses
}

// serverAddresses encodes its JSON object itself. A map would sort the networks by name, which Nova does not do.
func (c *Cloud) serverAddresses(s *Server) json.RawMessage {
	var names []string
	entries := map[string][]object{}
	for _, port := range c.serverPorts(s) {
		network := c.neutron.networks.mustGet(port.NetworkID)
		name := cmp.Or(network.Name, network.ID)
		if _, seen := entries[name]; !seen {
			names = append(names, name)
		}
		entries[name] = append(entries[name], c.portAddresses(port)...)
	}

	if c.opts.Shuffle {
		c.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	}
	members := each(names, func(name string) []byte {
		return slices.Concat(must(json.Marshal(name)), []byte(":"), must(json.Marshal(entries[name])))
	})
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}

func (c *Cloud) portAddresses(port *Port) []object {
	var entries []object
	add := func(kind, address string) {
		entries = append(entries, object{
			"addr": address, "version": ipVersion(address), "OS-EXT-IPS:type": kind, "OS-EXT-IPS-MAC:mac_addr": port.MACAddress,
		})
	}

	for _, ip := range port.FixedIPs {
		add("fixed", ip.IPAddress)
		for _, floating := range c.floatingIPsOn(port.ID) {
			if floating.FixedIPAddress == ip.IPAddress {
				add("floating", floating.FloatingIPAddress)
			}
		}
	}
	return entries
}
