package openstack

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"cleat/internal/config"
)

// NewServer is a server to boot on a port that exists.
type NewServer struct {
	Name, FlavorID, ImageID, PortID string
	Zone, Keypair, ServerGroupID    string
	// RootVolumeGB, if set, has Nova copy the image to a new volume, which it deletes with the server.
	RootVolumeGB   int
	RootVolumeType string
	Metadata       map[string]string
	UserData       []byte
	// Secret is a value among the metadata that an error must not repeat.
	Secret config.Secret
}

type bootBody struct {
	Server struct {
		Name        string            `json:"name"`
		Flavor      string            `json:"flavorRef"`
		Image       string            `json:"imageRef"`
		Zone        string            `json:"availability_zone,omitempty"`
		Keypair     string            `json:"key_name,omitempty"`
		Networks    []bootPort        `json:"networks"`
		Disks       []bootDisk        `json:"block_device_mapping_v2,omitempty"`
		Metadata    map[string]string `json:"metadata,omitempty"`
		UserData    []byte            `json:"user_data,omitempty"`
		ConfigDrive bool              `json:"config_drive"`
	} `json:"server"`
	Hints struct {
		Group string `json:"group"`
	} `json:"os:scheduler_hints,omitzero"`
}

type bootPort struct {
	Port string `json:"port"`
}

type bootDisk struct {
	Index       int    `json:"boot_index"`
	Source      string `json:"source_type"`
	Image       string `json:"uuid"`
	Destination string `json:"destination_type"`
	SizeGB      int    `json:"volume_size"`
	Type        string `json:"volume_type,omitempty"`
	Delete      bool   `json:"delete_on_termination"`
}

// CreateServer starts a boot, always with a config drive, and returns the server's ID.
func (c *Client) CreateServer(ctx context.Context, s NewServer) (id string, err error) {
	var body bootBody
	b := &body.Server
	b.Name, b.Flavor, b.Image, b.Zone, b.Keypair = s.Name, s.FlavorID, s.ImageID, s.Zone, s.Keypair
	b.Networks, b.Metadata, b.UserData, b.ConfigDrive = []bootPort{{s.PortID}}, s.Metadata, s.UserData, true
	body.Hints.Group = s.ServerGroupID
	if s.RootVolumeGB > 0 {
		b.Image = ""
		b.Disks = []bootDisk{{Source: "image", Image: s.ImageID, Destination: "volume", SizeGB: s.RootVolumeGB, Type: s.RootVolumeType, Delete: true}}
	}
	send := func(header http.Header) error {
		req := servers().request(http.MethodPost, "create")
		req.body, req.header, req.secret = body, header, s.Secret
		created, err := servers().one(ctx, c, req)
		id = created.ID
		return err
	}
	if s.RootVolumeType == "" {
		err = send(nil)
	} else {
		err = c.sendAt(ctx, microversion{Nova, Version{2, 67}}, "choose the type of a root volume", send)
	}
	return id, err
}

func (c *Client) serverAction(ctx context.Context, id, verb string, body envelope, out any) error {
	req := servers().request(http.MethodPost, "action", id, "action")
	req.action, req.body = verb+" server "+id, body
	return c.do(ctx, req, out)
}

// ForceDeleteServer ends a server that Nova has only soft-deleted.
func (c *Client) ForceDeleteServer(ctx context.Context, id string) error {
	if err := c.serverAction(ctx, id, "force the deletion of", envelope{"forceDelete", nil}, nil); !Is(err, NotFound) {
		return err
	}
	return nil
}

// ConsoleLog returns the last lines that a server wrote to its console.
func (c *Client) ConsoleLog(ctx context.Context, id string, lines int) (string, error) {
	var answer struct {
		Output string `json:"output"`
	}
	err := c.serverAction(ctx, id, "read the console of", envelope{"os-getConsoleOutput", envelope{"length", lines}}, &answer)
	return answer.Output, err
}

// DeleteServerMetadata removes one item of a server's metadata, if it is there.
func (c *Client) DeleteServerMetadata(ctx context.Context, id, key string) error {
	items := resource[struct{}]{service: Nova, path: []string{"servers", id, "metadata"}, noun: "the metadata item", metric: "server_metadata"}
	return items.remove(ctx, c, key, nil)
}

// FlavorDetail is a flavor with its dimensions.
type FlavorDetail struct {
	Flavor
	VCPUs  int `json:"vcpus"`
	RAMMB  int `json:"ram"`
	DiskGB int `json:"disk"`
}

// Flavors returns the flavors that the project may use.
func (c *Client) Flavors(ctx context.Context) ([]FlavorDetail, error) {
	return resource[FlavorDetail]{service: Nova, path: []string{"flavors", "detail"}, key: "flavor", noun: "flavor", metric: "flavor"}.list(ctx, c, nil, nil)
}

// ComputeUsage returns Nova's quotas "instances", "cores", "ram" and "server_groups", and the limit of
// "server_group_members". One that Nova does not show is left out.
func (c *Client) ComputeUsage(ctx context.Context) (map[string]Usage, error) {
	limits := resource[struct {
		Absolute map[string]int64 `json:"absolute"`
	}]{service: Nova, path: []string{"limits"}, key: "limits", noun: "the project's limits", metric: "compute_quota"}
	answer, err := limits.one(ctx, c, limits.request(http.MethodGet, "get"))
	if err != nil {
		return nil, err
	}
	usage := map[string]Usage{}
	for name, keys := range map[string][2]string{
		"instances": {"maxTotalInstances", "totalInstancesUsed"}, "cores": {"maxTotalCores", "totalCoresUsed"},
		"ram": {"maxTotalRAMSize", "totalRAMUsed"}, "server_groups": {"maxServerGroups", "totalServerGroupsUsed"},
		"server_group_members": {"maxServerGroupMembers"},
	} {
		if limit, ok := answer.Absolute[keys[0]]; ok {
			usage[name] = Usage{Limit: limit, Used: answer.Absolute[keys[1]]}
		}
	}
	return usage, nil
}

// ServerGroup is a Nova server group.
type ServerGroup struct {
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Members []string `json:"members"`
}

func serverGroups() resource[ServerGroup] {
	return resource[ServerGroup]{service: Nova, path: []string{"os-server-groups"}, key: "server_group", noun: "server group", metric: "server_group"}
}

// ServerGroups returns the project's server groups. Nova pages them by offset, and gives no link.
func (c *Client) ServerGroups(ctx context.Context) ([]ServerGroup, error) {
	var all []ServerGroup
	seen := map[string]bool{}
	for {
		page, err := serverGroups().list(ctx, c, url.Values{"offset": {strconv.Itoa(len(all))}}, func(g ServerGroup) bool {
			repeated := seen[g.ID]
			seen[g.ID] = true
			return !repeated
		})
		if err != nil || len(page) == 0 {
			return all, err
		}
		all = append(all, page...)
	}
}

// CreateServerGroup returns the new group's ID.
func (c *Client) CreateServerGroup(ctx context.Context, name, policy string) (id string, err error) {
	send := func(header http.Header) error {
		r := serverGroups()
		r.header = header
		created, err := r.create(ctx, c, struct {
			Name     string   `json:"name"`
			Policies []string `json:"policies"`
		}{name, []string{policy}})
		id = created.ID
		return err
	}
	if policy == "affinity" || policy == "anti-affinity" {
		err = send(nil)
	} else {
		err = c.sendAt(ctx, microversion{Nova, Version{2, 15}}, "use the policy "+policy, send)
	}
	return id, err
}

func keypairs() resource[struct{}] {
	return resource[struct{}]{service: Nova, path: []string{"os-keypairs"}, key: "keypair", noun: "keypair", metric: "keypair"}
}

// CreateKeypair imports a public key. A keypair belongs to the user, not the project, and its name is its ID.
func (c *Client) CreateKeypair(ctx context.Context, name, publicKey string) error {
	_, err := keypairs().create(ctx, c, struct {
		Name      string `json:"name"`
		PublicKey string `json:"public_key"`
	}{name, publicKey})
	return err
}
