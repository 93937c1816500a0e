package openstack

import (
	"context"
	"net/http"

	"cleat/internal/config"
)

// NewServer is a server to boot on a port that exists.
type NewServer struct {
	Name, FlavorID, ImageID, PortID string
	Zone, Keypair, ServerGroupID    string
	// Networks are the IDs of those on which Nova is to make further ports, with these SecurityGroups.
	Networks, SecurityGroups []string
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
		Groups      []bootGroup       `json:"security_groups,omitempty"`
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
	Port    string `json:"port,omitempty"`
	Network string `json:"uuid,omitempty"`
}

// bootGroup names a security group by its name or its ID.
type bootGroup struct {
	Name string `json:"name"`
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
	b.Networks, b.Metadata, b.UserData, b.ConfigDrive = []bootPort{{Port: s.PortID}}, s.Metadata, s.UserData, true
	for _, id := range s.Networks {
		b.Networks = append(b.Networks, bootPort{Network: id})
	}
	for _, id := range s.SecurityGroups {
		b.Groups = append(b.Groups, bootGroup{Name: id})
	}
	body.Hints.Group = s.ServerGroupID
	if s.RootVolumeGB > 0 {
		b.Image = ""
		b.Disks = []bootDisk{{
			Source: "image", Image: s.ImageID, Destination: "volume",
			SizeGB: s.RootVolumeGB, Type: s.RootVolumeType, Delete: true,
		}}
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
		err = c.sendAt(ctx, novaVersion(67), "choose the type of a root volume", send)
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
	if err := c.serverAction(ctx, id, "force the deletion of", wrap("forceDelete", nil), nil); !Is(err, NotFound) {
		return err
	}
	return nil
}

// ConsoleLog returns the last lines that a server wrote to its console.
func (c *Client) ConsoleLog(ctx context.Context, id string, lines int) (string, error) {
	var answer struct {
		Output string `json:"output"`
	}
	err := c.serverAction(ctx, id, "read the console of", wrap("os-getConsoleOutput", wrap("length", lines)), &answer)
	return answer.Output, err
}

// DeleteServerMetadata removes one item of a server's metadata, if it is there.
func (c *Client) DeleteServerMetadata(ctx context.Context, id, key string) error {
	items := resource[struct{}]{
		service: Nova, path: []string{"servers", id, "metadata"}, noun: "the metadata item", metric: "server_metadata",
	}
	return items.remove(ctx, c, key)
}
