package sim

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// bootRequest is the part of a server create that is simulated.
type bootRequest struct {
	Name           string                  `json:"name"`
	Image          string                  `json:"imageRef"`
	Flavor         string                  `json:"flavorRef"`
	Zone           string                  `json:"availability_zone"`
	Metadata       map[string]string       `json:"metadata"`
	KeyName        string                  `json:"key_name"`
	UserData       string                  `json:"user_data"`
	ConfigDrive    json.RawMessage         `json:"config_drive"`
	Description    string                  `json:"description"`
	Hostname       string                  `json:"hostname"`
	Tags           []string                `json:"tags"`
	SecurityGroups []struct{ Name string } `json:"security_groups"`
	Networks       json.RawMessage         `json:"networks"`
	Mappings       []json.RawMessage       `json:"block_device_mapping_v2"`

	// What follows is worked out from the above.
	userData []byte
	nics     []nic
	disks    []disk
	groupIDs []string // security groups
	groupID  string   // server group
}

// nic is one entry of a request's networks.
type nic struct {
	NetworkID string `json:"uuid"`
	PortID    string `json:"port"`
	FixedIP   string `json:"fixed_ip"`
}

func serverSchema(r *call) novaSchema {
	s := novaSchema{name: "server", required: []string{"name", "flavorRef"}, since: map[string]int{
		"name":                    0,
		"imageRef":                0,
		"flavorRef":               0,
		"availability_zone":       0,
		"metadata":                0,
		"key_name":                0,
		"user_data":               0,
		"config_drive":            0,
		"security_groups":         0,
		"networks":                0,
		"block_device_mapping_v2": 0,
		"adminPass":               0,
		"OS-DCF:diskConfig":       0,
		"description":             19,
		"tags":                    52,
		"hostname":                90,
	}}
	if r.minor >= 37 {
		s.required = append(s.required, "networks")
	}
	return s
}

func (c *Cloud) createServer(r *call) (reply, error) {
	boot := &bootRequest{}
	if err := serverSchema(r).readBody(r, boot); err != nil {
		return reply{}, err
	}

	for _, step := range []func(*call, *bootRequest) error{
		checkBootText, c.checkBootNames, c.readDisks, c.readNICs, c.readSecurityGroups, c.checkServerQuota, c.readGroupHint,
	} {
		if err := step(r, boot); err != nil {
			return reply{}, err
		}
	}

	server := c.newServer(ServerSpec{
		Name:      boot.Name,
		ProjectID: r.project(),
		Status:    statusBuild,
		Zone:      boot.Zone,
		FlavorID:  boot.Flavor,
		Metadata:  boot.Metadata,
	})

	server.UserData, server.ImageID = boot.userData, boot.Image
	server.KeyName, server.GroupID = boot.KeyName, boot.groupID
	server.Description, server.Tags, server.hostname = boot.Description, boot.Tags, boot.Hostname
	server.ConfigDrive = strings.EqualFold(strings.Trim(string(boot.ConfigDrive), `"`), "true")
	c.startBoot(server, boot)
	shown := object{"id": server.ID, "links": novaLinks(r, "servers", server.ID)}
	return reply{status: http.StatusAccepted, body: object{"server": shown}}, nil
}

func checkBootText(_ *call, boot *bootRequest) error {
	const longestUserData, longestTag, mostTags = 65535, 60, 50
	for _, tag := range boot.Tags {
		if err := checkLength("tags", tag, 1, longestTag); err != nil {
			return err
		}
		if strings.ContainsAny(tag, ",/") {
			return invalidField("tags", tag, "'"+tag+"' does not match '^[^,/]*$'")
		}
	}

	if len(boot.Tags) > mostTags {
		return invalidField("tags", strings.Join(boot.Tags, ", "), "The list is too long")
	}
	var err error
	boot.userData, err = base64.StdEncoding.DecodeString(boot.UserData)
	if err != nil {
		return invalidField("user_data", boot.UserData, "'"+boot.UserData+"' is not a 'base64'")
	}
	return cmp.Or(checkLength("name", boot.Name, 1, 255), checkLength("description", boot.Description, 0, 255),
		checkLength("user_data", boot.UserData, 0, longestUserData), checkMetadata(boot.Metadata))
}

func (c *Cloud) checkBootNames(r *call, boot *bootRequest) error {
	switch {
	case c.nova.flavors.get(boot.Flavor) == nil:
		return refuse(http.StatusBadRequest, "Flavor %s could not be found.", boot.Flavor)
	case boot.Zone != "" && !slices.Contains(c.nova.zones, boot.Zone):
		return refuse(http.StatusBadRequest, "The requested availability zone is not available")
	case boot.KeyName != "" && c.keyPairNamed(r, boot.KeyName) == nil:
		return refuse(http.StatusBadRequest, "Invalid key_name provided.")
	}
	return nil
}

func (c *Cloud) readNICs(r *call, boot *bootRequest) error {
	switch text := string(boot.Networks); {
	case text == `"none"` && r.minor >= 37:
		return nil
	case text == "", text == `"auto"` && r.minor >= 37:
		usable := c.neutron.networks.where(func(n *Network) bool { return n.ProjectID == r.project() || n.Shared })
		if len(usable) > 1 {
			return refuse(http.StatusConflict, "Multiple possible networks found, use a Network ID to be more specific.")
		}
		boot.nics = each(usable, func(n *Network) nic { return nic{NetworkID: n.ID} })
	default:
		if err := json.Unmarshal(boot.Networks, &boot.nics); err != nil {
			return invalidField("networks", text, "It is not of type 'array'")
		}
	}

	for _, n := range boot.nics {
		if err := c.checkNIC(r, n); err != nil {
			return err
		}
	}

	needed := len(where(boot.nics, func(n nic) bool { return n.PortID == "" }))
	if needed > 0 && c.ports().checkQuota(r.project(), needed) != nil {
		return refuse(http.StatusForbidden, "Maximum number of ports exceeded")
	}
	return nil
}

func (c *Cloud) checkNIC(r *call, n nic) error {
	if n.PortID == "" {
		switch network, err := c.networks().find(r, n.NetworkID); {
		case err != nil:
			return refuse(http.StatusBadRequest, "Network %s could not be found.", n.NetworkID)
		case len(network.SubnetIDs) == 0:
			return refuse(http.StatusBadRequest, "Network %s requires a subnet in order to boot instances on.", network.ID)
		}
		return nil
	}

	switch port, err := c.ports().find(r, n.PortID); {
	case err != nil:
		return refuse(http.StatusBadRequest, "Port id %s could not be found.", n.PortID)
	case port.DeviceID != "":
		return refuse(http.StatusConflict, "Port %s is still in use.", port.ID)
	case len(port.FixedIPs) == 0:
		return refuse(http.StatusBadRequest, "Port %s requires a FixedIP in order to be used.", port.ID)
	}
	return nil
}

// readSecurityGroups finds the groups for the ports that Nova makes. Other ports keep their own.
func (c *Cloud) readSecurityGroups(r *call, boot *bootRequest) error {
	for _, wanted := range boot.SecurityGroups {
		found := c.neutron.groups.where(func(g *SecurityGroup) bool {
			isNamed := g.ID == wanted.Name || g.Name == wanted.Name
			return isNamed && g.ProjectID == r.project()
		})
		switch {
		case len(found) == 0:
			return refuse(http.StatusBadRequest, "Unable to find security_group with name or id '%s'", wanted.Name)
		case len(found) > 1:
			return refuse(http.StatusConflict,
				"Multiple security_group matches found for name '%s', use an ID to be more specific.", wanted.Name)
		}
		boot.groupIDs = append(boot.groupIDs, found[0].ID)
	}
	return nil
}

func (c *Cloud) readGroupHint(r *call, boot *bootRequest) error {
	hints, _ := unwrap[struct{ Group string }](r, "os:scheduler_hints")
	switch group := c.nova.groups.get(hints.Group); {
	case hints.Group == "":
		return nil
	case !isUUID(hints.Group):
		return invalidField("group", hints.Group, "'"+hints.Group+"' is not a 'uuid'")
	case group == nil || !r.owns(group.ProjectID):
		return refuse(http.StatusBadRequest, "Instance group %s could not be found.", hints.Group)
	case exceeds(len(c.groupMembers(group))+1, c.opts.Quotas.ServerGroupMembers):
		return refuse(http.StatusForbidden, "Quota exceeded, too many servers in group")
	}
	boot.groupID = hints.Group
	return nil
}
