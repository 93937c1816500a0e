package openstack

import (
	"context"
	"net/http"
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
	CreatedAt      Time          `json:"created_at"`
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
			holdsOne := slices.ContainsFunc(p.FixedIPs, func(f FixedIP) bool { return slices.Contains(batch, f.Address) })
			keep := holdsOne && !seen[p.ID]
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
//
// The updates of one port are sent one at a time. The controllers of routes and of load balancers both give a new Node
// a security group, and if their writes overlap in Neutron, nothing shows whether both have reached the virtual switch.
func (c *Client) UpdatePort(ctx context.Context, port Port, change PortChange) (Port, error) {
	unlock, err := c.portUpdates.Lock(ctx, port.ID)
	if err != nil {
		return Port{}, err
	}
	defer unlock()
	return ports().ifRevision(port.Revision).update(ctx, c, port.ID, change)
}

// ListsAnyPort reports whether Neutron's list of ports has an entry. It reads only the first page.
func (c *Client) ListsAnyPort(ctx context.Context) (listed bool, err error) {
	err = ports().pages(ctx, c, url.Values{"limit": {"1"}}, func(page []Port) bool {
		listed = len(page) > 0
		return false
	})
	return listed, err
}

// ProjectPorts returns the project's ports on every network.
func (c *Client) ProjectPorts(ctx context.Context) ([]Port, error) {
	return ports().list(ctx, c, c.inProject(), nil)
}

// NewPort is a port with one address.
type NewPort struct {
	Name, NetworkID, SubnetID string
	// Address, if valid, is the one that the port must get.
	Address        netip.Addr
	SecurityGroups []string
	// EnablePortSecurity overrides the network's default. Some clouds refuse a request that has it.
	EnablePortSecurity bool
}

// CreatePort returns the port with its address. It sends no description or tags, which not every Neutron takes.
func (c *Client) CreatePort(ctx context.Context, port NewPort) (Port, error) {
	return ports().create(ctx, c, struct {
		Name           string     `json:"name"`
		NetworkID      string     `json:"network_id"`
		Addresses      []onSubnet `json:"fixed_ips"`
		SecurityGroups []string   `json:"security_groups"`
		PortSecurity   bool       `json:"port_security_enabled,omitempty"`
	}{
		Name:           port.Name,
		NetworkID:      port.NetworkID,
		Addresses:      []onSubnet{{SubnetID: port.SubnetID, Address: port.Address}},
		SecurityGroups: port.SecurityGroups,
		PortSecurity:   port.EnablePortSecurity,
	})
}

// Port reads one port.
func (c *Client) Port(ctx context.Context, id string) (Port, error) { return ports().get(ctx, c, id) }

// PortsOn returns the ports of a network that the project can see.
func (c *Client) PortsOn(ctx context.Context, networkID string) ([]Port, error) {
	return ports().listAny(ctx, c, nil, "network_id", []string{networkID}, func(p Port) string { return p.NetworkID })
}

func portTags(portID string) resource[struct{}] {
	return resource[struct{}]{
		service: Neutron, path: []string{"ports", portID, "tags"}, noun: "port tag", metric: "port_tag",
	}
}

// AddPortTag puts a tag on a port, and leaves its other tags.
func (c *Client) AddPortTag(ctx context.Context, portID, tag string) error {
	return c.do(ctx, portTags(portID).request(http.MethodPut, "add", tag), nil)
}

// DeletePortTag takes a tag off a port.
func (c *Client) DeletePortTag(ctx context.Context, portID, tag string) error {
	return portTags(portID).remove(ctx, c, tag)
}
