package openstack

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// Provisioning is the state of an Octavia resource.
type Provisioning string

// The states that are not PENDING_CREATE, PENDING_UPDATE or PENDING_DELETE.
const (
	ProvisioningActive  Provisioning = "ACTIVE"
	ProvisioningError   Provisioning = "ERROR"
	ProvisioningDeleted Provisioning = "DELETED"
)

// ProvisioningUpdating is the state of a resource while it, or one of its children, is being changed.
const ProvisioningUpdating Provisioning = "PENDING_UPDATE"

// Pending reports whether Octavia is at work on the resource, and so refuses writes to it.
func (p Provisioning) Pending() bool { return strings.HasPrefix(string(p), "PENDING_") }

// OctaviaMeta is what all Octavia resources have.
type OctaviaMeta struct {
	ID        string       `json:"id"`
	Name      string       `json:"name"`
	Status    Provisioning `json:"provisioning_status"`
	Tags      []string     `json:"tags"`
	CreatedAt Time         `json:"created_at"`
	UpdatedAt Time         `json:"updated_at"`
}

// ChangedAt is when the resource was last written, by Octavia's clock.
func (m OctaviaMeta) ChangedAt() time.Time {
	if m.UpdatedAt.IsZero() {
		return m.CreatedAt.Time
	}
	return m.UpdatedAt.Time
}

// Ref points at another resource.
type Ref struct {
	ID string `json:"id"`
}

// LoadBalancer is an Octavia load balancer.
type LoadBalancer struct {
	OctaviaMeta
	Description    string     `json:"description"`
	ProjectID      string     `json:"project_id"`
	TenantID       string     `json:"tenant_id"`
	Provider       string     `json:"provider"`
	FlavorID       string     `json:"flavor_id"`
	Zone           string     `json:"availability_zone"`
	Address        netip.Addr `json:"vip_address"`
	PortID         string     `json:"vip_port_id"`
	SubnetID       string     `json:"vip_subnet_id"`
	NetworkID      string     `json:"vip_network_id"`
	AdditionalVIPs []VIP      `json:"additional_vips"`
	Listeners      []Ref      `json:"listeners"`
	Pools          []Ref      `json:"pools"`
	Enabled        *bool      `json:"admin_state_up"`
	// VIPGroups are the security groups that the user has given the VIP in place of Octavia's own.
	VIPGroups []string `json:"vip_sg_ids"`
}

// VIP is an address of a load balancer.
type VIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address,omitzero"`
	// PortID is set for the primary VIP, and for an additional one whose own port takes the floating IP.
	PortID string `json:"-"`
}

// VIPs returns all addresses, the primary one first.
func (b LoadBalancer) VIPs() []VIP {
	primary := VIP{SubnetID: b.SubnetID, Address: b.Address, PortID: b.PortID}
	return append([]VIP{primary}, b.AdditionalVIPs...)
}

// FloatingPortID returns the port that takes the floating IP: that of the first IPv4 address.
// With the ovn provider, each additional VIP has a port of its own.
func (b LoadBalancer) FloatingPortID() string {
	if b.Address.Is4() {
		return b.PortID
	}
	for _, v := range b.AdditionalVIPs {
		if v.Address.Is4() {
			return cmp.Or(v.PortID, b.PortID)
		}
	}
	return b.PortID
}

// NewLoadBalancer is a load balancer to create, with or without its children.
type NewLoadBalancer struct {
	Name           string        `json:"name"`
	Description    string        `json:"description"`
	Tags           []string      `json:"tags,omitempty"`
	Provider       string        `json:"provider,omitempty"`
	FlavorID       string        `json:"flavor_id,omitempty"`
	Zone           string        `json:"availability_zone,omitempty"`
	Address        netip.Addr    `json:"vip_address,omitzero"`
	PortID         string        `json:"vip_port_id,omitempty"`
	SubnetID       string        `json:"vip_subnet_id,omitempty"`
	NetworkID      string        `json:"vip_network_id,omitempty"`
	AdditionalVIPs []VIP         `json:"additional_vips,omitempty"`
	Listeners      []NewListener `json:"listeners,omitempty"`
}

// LoadBalancerChange holds the fields to set; nil leaves one as it is.
type LoadBalancerChange struct {
	Name        *string   `json:"name,omitempty"`
	Description *string   `json:"description,omitempty"`
	Tags        *[]string `json:"tags,omitempty"`
}

func octavia[T any](key, noun, metric string, path ...string) resource[T] {
	return resource[T]{service: Octavia, path: append([]string{"lbaas"}, path...), key: key, noun: noun, metric: metric}
}

func loadBalancers() resource[LoadBalancer] {
	return octavia[LoadBalancer]("loadbalancer", "load balancer", "loadbalancer", "loadbalancers")
}

// inProject is the filter that keeps an administrator's lists to the project.
func (c *Client) inProject() url.Values { return url.Values{"project_id": {c.ProjectID()}} }

// owns reports whether a resource is the project's. An old Neutron gives only the second of the two.
func (c *Client) owns(projectID, tenantID string) bool {
	return cmp.Or(projectID, tenantID) == c.ProjectID()
}

// LoadBalancers returns the project's load balancers.
func (c *Client) LoadBalancers(ctx context.Context) ([]LoadBalancer, error) {
	list, err := loadBalancers().list(ctx, c, c.inProject(), func(b LoadBalancer) bool {
		return b.ProjectID == c.ProjectID() && b.Status != ProvisioningDeleted
	})
	if err != nil {
		return nil, err
	}
	if err := c.findFloatingPorts(ctx, list); err != nil {
		return nil, err
	}
	return list, nil
}

// LoadBalancer returns one load balancer, or nil if Octavia says that it is gone.
func (c *Client) LoadBalancer(ctx context.Context, id string) (*LoadBalancer, error) {
	return c.LBaaS(Octavia).LoadBalancer(ctx, id)
}

// CreateLoadBalancer returns while the load balancer is still pending, as do all writes to Octavia.
func (c *Client) CreateLoadBalancer(ctx context.Context, b NewLoadBalancer) (LoadBalancer, error) {
	return c.LBaaS(Octavia).CreateLoadBalancer(ctx, b)
}

// UpdateLoadBalancer changes a load balancer.
func (c *Client) UpdateLoadBalancer(ctx context.Context, id string, change LoadBalancerChange) error {
	_, err := loadBalancers().update(ctx, c, id, change)
	return err
}

// DeleteLoadBalancer deletes a load balancer that has no children. It fails with NotFound if Octavia denies it.
func (c *Client) DeleteLoadBalancer(ctx context.Context, id string) error {
	return loadBalancers().removeOrFail(ctx, c, id, nil)
}

// DeleteLoadBalancerCascade is DeleteLoadBalancer for a load balancer with its children.
func (c *Client) DeleteLoadBalancerCascade(ctx context.Context, id string) error {
	return loadBalancers().removeOrFail(ctx, c, id, url.Values{"cascade": {"true"}})
}
