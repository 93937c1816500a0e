package openstack

import (
	"context"
	"net/netip"
	"net/url"
	"strconv"
)

// Server is a Nova server, as read without a microversion.
type Server struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	ProjectID string `json:"tenant_id"`
	Status    string `json:"status"`
	Zone      string `json:"OS-EXT-AZ:availability_zone"`
	Flavor    Flavor `json:"flavor"`
	// AccessIPv4 and AccessIPv6 are set by the server's owner, and are usually the zero address.
	AccessIPv4 netip.Addr `json:"accessIPv4"`
	AccessIPv6 netip.Addr `json:"accessIPv6"`
	// Addresses is keyed by the name of the network.
	Addresses map[string][]ServerAddress `json:"addresses"`
	Metadata  map[string]string          `json:"metadata"`
	Created   Time                       `json:"created"`
	// Fault says why a server is in ERROR.
	Fault struct {
		Message string `json:"message"`
	} `json:"fault"`
}

// ServerAddress is one address of a Server.
type ServerAddress struct {
	Address netip.Addr `json:"addr"`
	Type    string     `json:"OS-EXT-IPS:type"`
}

// Floating tells a floating IP from a fixed one.
func (a ServerAddress) Floating() bool { return a.Type == "floating" }

// Flavor says how large a server is. Inside a Server it has only its ID.
type Flavor struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func servers(path ...string) resource[Server] {
	return resource[Server]{
		service: Nova, path: append([]string{"servers"}, path...), key: "server", noun: "server", metric: "server",
	}
}

func flavors[T any]() resource[T] {
	return resource[T]{service: Nova, path: []string{"flavors"}, key: "flavor", noun: "flavor", metric: "flavor"}
}

// Server reads one server.
func (c *Client) Server(ctx context.Context, id string) (Server, error) {
	return servers().get(ctx, c, id)
}

// ServerPages passes the project's servers to visit, up to size at a time, until it returns false.
// Nova leaves out the servers of a cell that it cannot reach, so absence proves nothing.
func (c *Client) ServerPages(ctx context.Context, size int, visit func([]Server) bool) error {
	return servers("detail").pages(ctx, c, url.Values{"limit": {strconv.Itoa(size)}}, visit)
}

// ServersNamed returns the project's servers that keep accepts, among those whose name matches a regular
// expression. Nova's database evaluates it, so it must keep to the syntax that POSIX and Perl share.
func (c *Client) ServersNamed(ctx context.Context, pattern string, keep func(Server) bool) ([]Server, error) {
	return servers("detail").list(ctx, c, url.Values{"name": {pattern}}, keep)
}

// Flavor reads one flavor.
func (c *Client) Flavor(ctx context.Context, id string) (Flavor, error) {
	return flavors[Flavor]().get(ctx, c, id)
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
	return flavors[FlavorDetail]().detailed().list(ctx, c, nil, nil)
}
