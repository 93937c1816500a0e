package openstack

import (
	"context"
	"net/netip"
)

// Router is a Neutron router.
type Router struct {
	ID       string  `json:"id"`
	Name     string  `json:"name"`
	Routes   []Route `json:"routes"`
	Revision int     `json:"revision_number"`
	Gateway  struct {
		NetworkID string    `json:"network_id"`
		Addresses []FixedIP `json:"external_fixed_ips"`
	} `json:"external_gateway_info"`
}

// Route is a static route of a Router.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nexthop"`
}

func routers() resource[Router] {
	return resource[Router]{service: Neutron, path: []string{"routers"}, key: "router", noun: "router", metric: "router"}
}

// Routers returns the routers that the project can see.
func (c *Client) Routers(ctx context.Context) ([]Router, error) {
	return routers().list(ctx, c, nil, nil)
}
