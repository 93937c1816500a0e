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
	Description string     `json:"description"`
	Revision    int        `json:"revision_number"`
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
	return resource[FloatingIP]{service: Network, path: []string{"floatingips"}, key: "floatingip", noun: "floating IP", metric: "floating_ip"}
}

// FloatingIPs returns the project's floating IPs.
func (c *Client) FloatingIPs(ctx context.Context) ([]FloatingIP, error) {
	return floatingIPs().list(ctx, c, c.inProject(), func(f FloatingIP) bool { return c.owns(f.ProjectID, f.TenantID) })
}

// CreateFloatingIP allocates an address.
func (c *Client) CreateFloatingIP(ctx context.Context, f NewFloatingIP) (FloatingIP, error) {
	return floatingIPs().create(ctx, c, f)
}

// AttachFloatingIP points an address at a port's fixed IP, or with an empty portID at nothing.
// It fails with Conflict if the address has changed since it was read, for Neutron would take it from its user.
func (c *Client) AttachFloatingIP(ctx context.Context, f FloatingIP, portID string, fixedIP netip.Addr) error {
	change := struct {
		PortID  *string    `json:"port_id"`
		FixedIP netip.Addr `json:"fixed_ip_address,omitzero"`
	}{FixedIP: fixedIP}
	if portID != "" {
		change.PortID = &portID
	}
	_, err := floatingIPs().ifRevision(f.Revision).update(ctx, c, f.ID, change)
	return err
}

// DescribeFloatingIP replaces the description.
func (c *Client) DescribeFloatingIP(ctx context.Context, f FloatingIP, description string) error {
	_, err := floatingIPs().ifRevision(f.Revision).update(ctx, c, f.ID, struct {
		Description string `json:"description"`
		PortID      string `json:"port_id,omitempty"` // an older Neutron detaches the address if this is missing
	}{description, f.PortID})
	return err
}

// DeleteFloatingIP gives an address back to the cloud.
func (c *Client) DeleteFloatingIP(ctx context.Context, id string) error {
	return floatingIPs().remove(ctx, c, id, nil)
}
