package openstack

import (
	"context"
	"net/netip"
)

// FloatingIP is a public address of the project.
type FloatingIP struct {
	ID          string     `json:"id"`
	ProjectID   string     `json:"project_id"`
	TenantID    string     `json:"tenant_id"`
	Address     netip.Addr `json:"floating_ip_address"`
	NetworkID   string     `json:"floating_network_id"`
	PortID      string     `json:"port_id"`
	FixedIP     netip.Addr `json:"fixed_ip_address"`
	Description string     `json:"description"`
	Revision    int        `json:"revision_number"`
	CreatedAt   Time       `json:"created_at"`
}

// NewFloatingIP is a floating IP to allocate. With PortID it is attached by the same request, or not made at all.
type NewFloatingIP struct {
	NetworkID   string     `json:"floating_network_id"`
	SubnetID    string     `json:"subnet_id,omitempty"`
	Address     netip.Addr `json:"floating_ip_address,omitzero"`
	PortID      string     `json:"port_id,omitempty"`
	FixedIP     netip.Addr `json:"fixed_ip_address,omitzero"`
	Description string     `json:"description,omitempty"`
}

func floatingIPs() resource[FloatingIP] {
	return resource[FloatingIP]{
		service: Neutron, path: []string{"floatingips"}, key: "floatingip", noun: "floating IP", metric: "floating_ip",
	}
}

// FloatingIPs returns the project's floating IPs.
func (c *Client) FloatingIPs(ctx context.Context) ([]FloatingIP, error) {
	return floatingIPs().list(ctx, c, c.inProject(), func(f FloatingIP) bool { return c.owns(f.ProjectID, f.TenantID) })
}

// CreateFloatingIP allocates an address.
func (c *Client) CreateFloatingIP(ctx context.Context, f NewFloatingIP) (FloatingIP, error) {
	return floatingIPs().create(ctx, c, f)
}

// FloatingIP returns one floating IP.
func (c *Client) FloatingIP(ctx context.Context, id string) (FloatingIP, error) {
	return floatingIPs().get(ctx, c, id)
}

// AttachFloatingIP points an address at a port's fixed IP, or with an empty portID at nothing.
// It fails with Conflict if the address has changed since it was read, for Neutron would take it from its user.
func (c *Client) AttachFloatingIP(ctx context.Context, f FloatingIP, portID string, fixedIP netip.Addr) error {
	_, err := c.UpdateFloatingIP(ctx, f, FloatingIPChange{PortID: portID, FixedIP: fixedIP})
	return err
}

// DescribeFloatingIP replaces the description.
func (c *Client) DescribeFloatingIP(ctx context.Context, f FloatingIP, description string) error {
	change := FloatingIPChange{PortID: f.PortID, FixedIP: f.FixedIP, Description: description}
	_, err := c.UpdateFloatingIP(ctx, f, change)
	return err
}

// FloatingIPChange is an update of a floating IP. It always says where the address leads, because an older Neutron
// detaches it otherwise.
type FloatingIPChange struct {
	// PortID is empty to detach the address.
	PortID  string
	FixedIP netip.Addr
	// Description is left as it is if this is empty.
	Description string
}

// UpdateFloatingIP returns the address as it now is. It fails with Conflict if that has changed since it was read.
func (c *Client) UpdateFloatingIP(ctx context.Context, f FloatingIP, change FloatingIPChange) (FloatingIP, error) {
	fields := struct {
		PortID      *string    `json:"port_id"`
		FixedIP     netip.Addr `json:"fixed_ip_address,omitzero"`
		Description string     `json:"description,omitempty"`
	}{Description: change.Description}
	if change.PortID != "" {
		fields.PortID, fields.FixedIP = &change.PortID, change.FixedIP
	}
	return floatingIPs().ifRevision(f.Revision).update(ctx, c, f.ID, fields)
}

// ReleaseFloatingIP gives an address back to the cloud. It fails with Conflict if the address has changed since it
// was read, as when it was marked as kept meanwhile, and with NotFound if Neutron denies it.
func (c *Client) ReleaseFloatingIP(ctx context.Context, f FloatingIP) error {
	return floatingIPs().ifRevision(f.Revision).removeOrFail(ctx, c, f.ID, nil)
}
