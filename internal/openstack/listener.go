package openstack

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
)

// Listener is a port of a load balancer.
type Listener struct {
	OctaviaMeta
	Timeouts
	Protocol        string            `json:"protocol"`
	Port            int               `json:"protocol_port"`
	PoolID          string            `json:"default_pool_id"`
	ConnectionLimit int               `json:"connection_limit"`
	Headers         map[string]string `json:"insert_headers"`
	TLSRef          string            `json:"default_tls_container_ref"`
	SNIRefs         []string          `json:"sni_container_refs"`
	Policies        []Ref             `json:"l7policies"`
	AllowedCIDRs    []netip.Prefix    `json:"allowed_cidrs"`
	LoadBalancers   []Ref             `json:"loadbalancers"`
	Enabled         *bool             `json:"admin_state_up"`
}

// SecretIDs returns the IDs of the secrets that hold the listener's certificates. It may have repeats.
func (l Listener) SecretIDs() []string {
	var ids []string
	for _, ref := range append([]string{l.TLSRef}, l.SNIRefs...) {
		if ref != "" {
			ids = append(ids, SecretID(ref))
		}
	}
	return ids
}

// Timeouts are a listener's time limits, in milliseconds.
type Timeouts struct {
	ClientData    int `json:"timeout_client_data"`
	MemberData    int `json:"timeout_member_data"`
	MemberConnect int `json:"timeout_member_connect"`
	TCPInspect    int `json:"timeout_tcp_inspect"`
}

// NewListener is a listener to create: alone with LoadBalancerID and perhaps PoolID, or inside a NewLoadBalancer with
// Pool.
type NewListener struct {
	*Timeouts
	LoadBalancerID  string            `json:"loadbalancer_id,omitempty"`
	Name            string            `json:"name"`
	Tags            []string          `json:"tags,omitempty"`
	Protocol        string            `json:"protocol"`
	Port            int               `json:"protocol_port"`
	ConnectionLimit int               `json:"connection_limit"`
	Headers         map[string]string `json:"insert_headers,omitempty"`
	TLSRef          string            `json:"default_tls_container_ref,omitempty"`
	SNIRefs         []string          `json:"sni_container_refs,omitempty"`
	AllowedCIDRs    []netip.Prefix    `json:"allowed_cidrs,omitempty"`
	PoolID          string            `json:"default_pool_id,omitempty"`
	Pool            *NewPool          `json:"default_pool,omitempty"`
}

// ListenerChange holds the fields to set; nil leaves one as it is.
type ListenerChange struct {
	*Timeouts
	Name            *string            `json:"name,omitempty"`
	Tags            *[]string          `json:"tags,omitempty"`
	PoolID          *string            `json:"default_pool_id,omitempty"`
	ConnectionLimit *int               `json:"connection_limit,omitempty"`
	Headers         *map[string]string `json:"insert_headers,omitempty"`
	TLSRef          *string            `json:"default_tls_container_ref,omitempty"`
	SNIRefs         *[]string          `json:"sni_container_refs,omitempty"`
	AllowedCIDRs    *[]netip.Prefix    `json:"allowed_cidrs,omitempty"`
}

func listeners() resource[Listener] {
	return octavia[Listener]("listener", "listener", "loadbalancer_listener", "listeners")
}

// childQuery asks for the children of one load balancer, or for those of the project if there are several.
func (c *Client) childQuery(loadBalancerIDs []string) url.Values {
	if len(loadBalancerIDs) == 1 {
		return url.Values{"loadbalancer_id": loadBalancerIDs}
	}
	return c.inProject()
}

func refersTo(refs []Ref, ids []string) bool {
	return slices.ContainsFunc(refs, func(ref Ref) bool { return slices.Contains(ids, ref.ID) })
}

// Listeners returns the listeners of the load balancers.
func (c *Client) Listeners(ctx context.Context, loadBalancerIDs []string) ([]Listener, error) {
	return listeners().list(ctx, c, c.childQuery(loadBalancerIDs), func(l Listener) bool {
		return refersTo(l.LoadBalancers, loadBalancerIDs) && l.Status != ProvisioningDeleted
	})
}

// ProjectListeners returns the listeners of all the project's load balancers.
func (c *Client) ProjectListeners(ctx context.Context) ([]Listener, error) {
	return listeners().list(ctx, c, c.inProject(), func(l Listener) bool { return l.Status != ProvisioningDeleted })
}

// CreateListener returns the new listener's ID.
func (c *Client) CreateListener(ctx context.Context, l NewListener) (string, error) {
	created, err := listeners().create(ctx, c, l)
	return created.ID, err
}

// UpdateListener changes a listener.
func (c *Client) UpdateListener(ctx context.Context, id string, change ListenerChange) error {
	_, err := listeners().update(ctx, c, id, change)
	return err
}

// UnsetDefaultPool leaves a listener without a default pool.
func (c *Client) UnsetDefaultPool(ctx context.Context, id string) error {
	_, err := listeners().update(ctx, c, id, struct {
		PoolID *string `json:"default_pool_id"`
	}{})
	return err
}

// DeleteListener deletes a listener but not its pool.
func (c *Client) DeleteListener(ctx context.Context, id string) error {
	return listeners().remove(ctx, c, id)
}
