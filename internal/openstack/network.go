package openstack

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
)

// Network is a Neutron network.
type Network struct {
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	External  bool     `json:"router:external"`
	SubnetIDs []string `json:"subnets"`
	// PortSecurity is the default of its ports. It is nil where Neutron lacks the extension.
	PortSecurity *bool `json:"port_security_enabled"`
}

// PortSecurityOff reports whether the network's ports take security groups only if they ask for port security.
// Without the extension, every port takes them.
func (n Network) PortSecurityOff() bool { return n.PortSecurity != nil && !*n.PortSecurity }

// Subnet is a Neutron subnet.
type Subnet struct {
	ID         string       `json:"id"`
	Name       string       `json:"name"`
	NetworkID  string       `json:"network_id"`
	CIDR       netip.Prefix `json:"cidr"`
	GatewayIP  string       `json:"gateway_ip"`
	Tags       []string     `json:"tags"`
	DNSServers []string     `json:"dns_nameservers"`
}

func networks() resource[Network] {
	return resource[Network]{
		service: Neutron, path: []string{"networks"}, key: "network", noun: "network", metric: "network",
	}
}

func subnets() resource[Subnet] {
	return resource[Subnet]{service: Neutron, path: []string{"subnets"}, key: "subnet", noun: "subnet", metric: "subnet"}
}

// NetworksByID returns those of the networks that the project can see.
func (c *Client) NetworksByID(ctx context.Context, ids ...string) ([]Network, error) {
	return networks().listAny(ctx, c, nil, "id", ids, func(n Network) string { return n.ID })
}

// EnablePortSecurity makes port security the default of a network's new ports.
func (c *Client) EnablePortSecurity(ctx context.Context, networkID string) error {
	_, err := networks().update(ctx, c, networkID, wrap("port_security_enabled", true))
	return err
}

// ExternalNetworks returns the networks that floating IPs can come from.
func (c *Client) ExternalNetworks(ctx context.Context) ([]Network, error) {
	return networks().list(ctx, c, url.Values{"router:external": {"true"}}, func(n Network) bool { return n.External })
}

// Subnets returns every subnet that the project can see, in Neutron's order.
func (c *Client) Subnets(ctx context.Context) ([]Subnet, error) {
	return subnets().list(ctx, c, nil, nil)
}

// NetworkExtensions returns the aliases of Neutron's extensions, such as "extraroute-atomic".
func (c *Client) NetworkExtensions(ctx context.Context) (map[string]bool, error) {
	type extension struct {
		Alias string `json:"alias"`
	}
	all, err := resource[extension]{
		service: Neutron, path: []string{"extensions"}, key: "extension",
		noun: "network extension", metric: "network_extension",
	}.list(ctx, c, nil, nil)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 { // every Neutron has extensions, and believing the list would change what cleat builds
		return nil, &Error{
			Kind: Unavailable, Action: "list network extensions", Service: Neutron, Status: http.StatusOK,
			Message: "the list is empty", Fix: "try again, and tell the cloud's operator if it stays so",
		}
	}

	aliases := make(map[string]bool, len(all))
	for _, e := range all {
		aliases[e.Alias] = true
	}
	return aliases, nil
}

// Networks returns every network that the project can see.
func (c *Client) Networks(ctx context.Context) ([]Network, error) {
	return networks().list(ctx, c, nil, nil)
}

// MayHaveHiddenRouter reports whether a router of another project may serve a subnet: the subnet is not the
// project's own, or a port holds its gateway address.
func (c *Client) MayHaveHiddenRouter(ctx context.Context, subnetID string) (bool, error) {
	type ownerAndGateway struct {
		ProjectID string     `json:"project_id"`
		Gateway   netip.Addr `json:"gateway_ip"`
	}
	subnet, err := resource[ownerAndGateway](subnets()).get(ctx, c, subnetID)
	switch {
	case err != nil:
		return false, err
	case subnet.ProjectID != c.ProjectID():
		return true, nil
	case !subnet.Gateway.IsValid():
		return false, nil
	}

	holders, err := c.PortsWithAddresses(ctx, subnet.Gateway)
	return slices.ContainsFunc(holders, func(p Port) bool { return p.SubnetOf(subnet.Gateway) == subnetID }), err
}
