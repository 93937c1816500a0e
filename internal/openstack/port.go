package openstack

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Port is a Neutron port.
type Port struct {
	ID             string        `json:"id"`
	Name           string        `json:"name"`
	NetworkID      string        `json:"network_id"`
	DeviceID       string        `json:"device_id"`
	DeviceOwner    string        `json:"device_owner"`
	Status         string        `json:"status"`
	FixedIPs       []FixedIP     `json:"fixed_ips"`
	PortSecurity   *bool         `json:"port_security_enabled"` // nil where Neutron lacks the extension
	VNICType       string        `json:"binding:vnic_type"`
	SecurityGroups []string      `json:"security_groups"`
	AddressPairs   []AddressPair `json:"allowed_address_pairs"`
	Tags           []string      `json:"tags"`
	Revision       int           `json:"revision_number"`
	CreatedAt      utcTime       `json:"created_at"`
	Trunk          struct {
		SubPorts []struct {
			PortID string `json:"port_id"`
		} `json:"sub_ports"`
	} `json:"trunk_details"`
}

// FixedIP is one address of a Port.
type FixedIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address"`
}

// AddressPair is an address or range that a Port may use besides its own.
type AddressPair struct {
	Address string `json:"ip_address"`
	MAC     string `json:"mac_address,omitempty"`
}

// HasPortSecurity reports whether security groups and the check of source addresses apply to the port.
// Where Neutron lacks the port-security extension they always do, since nothing can turn them off.
func (p Port) HasPortSecurity() bool { return p.PortSecurity == nil || *p.PortSecurity }

// SubnetOf returns the subnet on which the port holds an address, or "".
func (p Port) SubnetOf(address netip.Addr) string {
	for _, fixed := range p.FixedIPs {
		if fixed.Address == address {
			return fixed.SubnetID
		}
	}
	return ""
}

func ports() resource[Port] {
	return resource[Port]{service: Neutron, path: []string{"ports"}, key: "port", noun: "port", metric: "port"}
}

// PortsByID returns those of the ports that exist.
func (c *Client) PortsByID(ctx context.Context, ids ...string) ([]Port, error) {
	return ports().listAny(ctx, c, nil, "id", ids, func(p Port) string { return p.ID })
}

// PortsOfDevices returns the ports of servers or routers.
func (c *Client) PortsOfDevices(ctx context.Context, deviceIDs ...string) ([]Port, error) {
	return ports().listAny(ctx, c, nil, "device_id", deviceIDs, func(p Port) string { return p.DeviceID })
}

// PortsWithAddresses returns the ports, on any visible network, that hold one of the addresses.
func (c *Client) PortsWithAddresses(ctx context.Context, addresses ...netip.Addr) ([]Port, error) {
	var all []Port
	seen := map[string]bool{}
	for batch := range slices.Chunk(addresses, filterBatch) {
		query := url.Values{}
		for _, address := range batch {
			query.Add("fixed_ips", "ip_address="+address.String())
		}
		found, err := ports().list(ctx, c, query, func(p Port) bool {
			keep := !seen[p.ID] && slices.ContainsFunc(p.FixedIPs, func(f FixedIP) bool { return slices.Contains(batch, f.Address) })
			seen[p.ID] = seen[p.ID] || keep
			return keep
		})
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// PortsInGroups returns the ports that have one of the security groups.
func (c *Client) PortsInGroups(ctx context.Context, groupIDs ...string) ([]Port, error) {
	keep := func(p Port) bool {
		return slices.ContainsFunc(p.SecurityGroups, func(id string) bool { return slices.Contains(groupIDs, id) })
	}
	var all []Port
	for batch := range slices.Chunk(groupIDs, filterBatch) {
		found, err := ports().list(ctx, c, url.Values{"security_groups": batch}, keep)
		if Is(err, Invalid) { // the filter is an extension
			return ports().list(ctx, c, nil, keep)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return DistinctPorts(all), nil
}

// DistinctPorts orders ports by ID and drops the repeats, in place.
func DistinctPorts(all []Port) []Port {
	slices.SortStableFunc(all, func(a, b Port) int { return strings.Compare(a.ID, b.ID) })
	return slices.CompactFunc(all, func(a, b Port) bool { return a.ID == b.ID })
}

// PortChange holds the lists to replace; nil leaves one as it is.
type PortChange struct {
	SecurityGroups *[]string      `json:"security_groups,omitempty"`
	AddressPairs   *[]AddressPair `json:"allowed_address_pairs,omitempty"`
}

// UpdatePort fails with Conflict if the port has changed since it was read.
func (c *Client) UpdatePort(ctx context.Context, port Port, change PortChange) (Port, error) {
	return ports().ifRevision(port.Revision).update(ctx, c, port.ID, change)
}
