package openstack

import (
	"context"
	"net/http"
	"net/netip"
)

// The requests here leave out descriptions and tags, which not every Neutron takes.

// CreateNetwork returns the new network's ID.
func (c *Client) CreateNetwork(ctx context.Context, name string) (string, error) {
	created, err := networks().create(ctx, c, wrap("name", name))
	return created.ID, err
}

// NewSubnet is an IPv4 subnet with DHCP.
type NewSubnet struct {
	Name       string       `json:"name"`
	NetworkID  string       `json:"network_id"`
	CIDR       netip.Prefix `json:"cidr"`
	DNSServers []string     `json:"dns_nameservers,omitempty"`
}

// CreateSubnet returns the new subnet's ID.
func (c *Client) CreateSubnet(ctx context.Context, subnet NewSubnet) (string, error) {
	created, err := subnets().create(ctx, c, struct {
		NewSubnet
		Version int `json:"ip_version"`
	}{NewSubnet: subnet, Version: 4})
	return created.ID, err
}

// SetDNSServers replaces a subnet's resolvers.
func (c *Client) SetDNSServers(ctx context.Context, subnetID string, servers []string) error {
	_, err := subnets().update(ctx, c, subnetID, wrap("dns_nameservers", append([]string{}, servers...)))
	return err
}

type onSubnet struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address,omitzero"`
}

// CreateRouter makes a router with a gateway on an external network and, if that is set, on one of its subnets.
func (c *Client) CreateRouter(ctx context.Context, name, externalID, externalSubnetID string) (string, error) {
	var router struct {
		Name    string `json:"name"`
		Gateway struct {
			NetworkID string     `json:"network_id"`
			Addresses []onSubnet `json:"external_fixed_ips,omitempty"`
		} `json:"external_gateway_info"`
	}
	router.Name, router.Gateway.NetworkID = name, externalID
	if externalSubnetID != "" {
		router.Gateway.Addresses = []onSubnet{{SubnetID: externalSubnetID}}
	}
	created, err := routers().create(ctx, c, router)
	return created.ID, err
}

// AddRouterInterface connects a subnet to a router, and returns the ID of the port between them.
func (c *Client) AddRouterInterface(ctx context.Context, routerID, subnetID string) (string, error) {
	req := routers().request(http.MethodPut, "update", routerID, "add_router_interface")
	req.action, req.body = "connect subnet "+subnetID+" to router "+routerID, onSubnet{SubnetID: subnetID}
	var answer struct {
		PortID string `json:"port_id"`
	}
	err := c.do(ctx, req, &answer)
	return answer.PortID, err
}

// RemoveRouterInterface disconnects a subnet from a router. NotFound means that Neutron denies either, or their
// connection.
func (c *Client) RemoveRouterInterface(ctx context.Context, routerID, subnetID string) error {
	req := routers().request(http.MethodPut, "update", routerID, "remove_router_interface")
	req.action, req.body = "disconnect subnet "+subnetID+" from router "+routerID, onSubnet{SubnetID: subnetID}
	return c.do(ctx, req, nil)
}
