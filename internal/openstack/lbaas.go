package openstack

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
)

// LBaaS is the part of the load balancer API that Octavia and every Neutron LBaaS v2 share: a pool belongs to a
// listener, children are made one at a time, and no filter is trusted.
type LBaaS struct {
	client  *Client
	service Service
}

// LBaaS returns that API as served by Octavia or by Neutron.
func (c *Client) LBaaS(service Service) LBaaS { return LBaaS{client: c, service: service} }

// Octavia reports whether Octavia serves the API, and not Neutron's extension.
func (a LBaaS) Octavia() bool { return a.service == Octavia }

// via addresses one of Octavia's resources to the service that serves the API.
func via[T any](a LBaaS, r resource[T]) resource[T] {
	r.service = a.service
	return r
}

// AllLoadBalancers is a Collection.
func (a LBaaS) AllLoadBalancers() Collection { return collection(via(a, loadBalancers())) }

// AllListeners is a Collection.
func (a LBaaS) AllListeners() Collection { return collection(via(a, listeners())) }

// AllPools is a Collection.
func (a LBaaS) AllPools() Collection { return collection(via(a, pools())) }

// AllMembers is the Collection of one pool.
func (a LBaaS) AllMembers(poolID string) Collection { return collection(via(a, members(poolID))) }

// AllMonitors is a Collection.
func (a LBaaS) AllMonitors() Collection { return collection(via(a, monitors())) }

// LoadBalancers returns the project's load balancers.
func (a LBaaS) LoadBalancers(ctx context.Context) ([]LoadBalancer, error) {
	if a.Octavia() {
		return a.client.LoadBalancers(ctx)
	}
	inProject := func(b LoadBalancer) bool { return a.client.owns(b.ProjectID, b.TenantID) }
	return via(a, loadBalancers()).list(ctx, a.client, nil, inProject)
}

// LoadBalancer returns one load balancer, or nil if the service says that it is gone.
func (a LBaaS) LoadBalancer(ctx context.Context, id string) (*LoadBalancer, error) {
	b, err := via(a, loadBalancers()).get(ctx, a.client, id)
	shownAsDeleted := err == nil && b.Status == ProvisioningDeleted
	if Is(err, NotFound) || shownAsDeleted {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	found := []LoadBalancer{b}
	if err := a.client.findFloatingPorts(ctx, found); err != nil {
		return nil, err
	}
	return &found[0], nil
}

// CreateLoadBalancer returns while the load balancer is still pending, as do all writes.
func (a LBaaS) CreateLoadBalancer(ctx context.Context, b NewLoadBalancer) (LoadBalancer, error) {
	return via(a, loadBalancers()).create(ctx, a.client, b)
}

// ListenerTree is a listener with its pool and members.
type ListenerTree struct {
	Listener Listener
	// Pool is the zero value if there is none.
	Pool    Pool
	Members []Member
}

// ListenerTrees reads the listeners of a load balancer, each with its pool and members.
func (a LBaaS) ListenerTrees(ctx context.Context, b LoadBalancer) ([]ListenerTree, error) {
	if len(b.Listeners) == 0 {
		return nil, nil
	}
	var filter url.Values
	if a.Octavia() {
		filter = a.client.childQuery([]string{b.ID})
	}
	exists := func(p Pool) bool { return p.Status != ProvisioningDeleted }
	allPools, err := via(a, pools()).list(ctx, a.client, filter, exists)
	if err != nil {
		return nil, err
	}

	var trees []ListenerTree
	for _, ref := range b.Listeners {
		listener, err := a.ReadListener(ctx, ref.ID)
		if Is(err, NotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}

		tree := ListenerTree{Listener: listener}
		if i := slices.IndexFunc(allPools, listener.forwardsTo); i >= 0 {
			tree.Pool = allPools[i]
			tree.Members, err = a.Members(ctx, tree.Pool.ID)
			if err != nil {
				return nil, err
			}
		}
		trees = append(trees, tree)
	}
	return trees, nil
}

// forwardsTo reports whether a pool is the listener's. If the listener names none, the pool's own record counts.
func (l Listener) forwardsTo(pool Pool) bool {
	if l.PoolID != "" {
		return pool.ID == l.PoolID
	}
	return slices.Contains(pool.Listeners, Ref{ID: l.ID})
}

// Members returns the members of a pool.
func (a LBaaS) Members(ctx context.Context, poolID string) ([]Member, error) {
	exists := func(m Member) bool { return m.Status != ProvisioningDeleted }
	return via(a, members(poolID)).list(ctx, a.client, nil, exists)
}

// CreateTCPListener adds a listener. Only Octavia takes allowed ranges.
func (a LBaaS) CreateTCPListener(
	ctx context.Context, loadBalancerID, name string, port int, allowed []netip.Prefix,
) error {
	fields := struct {
		LoadBalancerID string         `json:"loadbalancer_id"`
		Name           string         `json:"name"`
		Protocol       string         `json:"protocol"`
		Port           int            `json:"protocol_port"`
		Allowed        []netip.Prefix `json:"allowed_cidrs,omitempty"`
	}{LoadBalancerID: loadBalancerID, Name: name, Protocol: "TCP", Port: port, Allowed: allowed}
	_, err := via(a, listeners()).create(ctx, a.client, fields)
	return err
}

// CreateTCPPool gives a listener its pool.
func (a LBaaS) CreateTCPPool(ctx context.Context, listenerID, name, method string) error {
	pool := NewPool{ListenerID: listenerID, Name: name, Protocol: "TCP", Method: method}
	_, err := via(a, pools()).create(ctx, a.client, pool)
	return err
}

// CreateMember adds a member. It has no name, which not every LBaaS v2 takes.
func (a LBaaS) CreateMember(ctx context.Context, poolID, subnetID string, target netip.AddrPort) error {
	_, err := via(a, members(poolID)).create(ctx, a.client, struct {
		SubnetID string     `json:"subnet_id"`
		Address  netip.Addr `json:"address"`
		Port     uint16     `json:"protocol_port"`
	}{SubnetID: subnetID, Address: target.Addr(), Port: target.Port()})
	return err
}

// CreateTCPMonitor gives a pool a monitor that connects every five seconds.
func (a LBaaS) CreateTCPMonitor(ctx context.Context, poolID string) error {
	_, err := via(a, monitors()).create(ctx, a.client, struct {
		PoolID     string `json:"pool_id"`
		Type       string `json:"type"`
		Delay      int    `json:"delay"`
		Timeout    int    `json:"timeout"`
		MaxRetries int    `json:"max_retries"`
	}{PoolID: poolID, Type: "TCP", Delay: 5, Timeout: 3, MaxRetries: 2})
	return err
}

// ReadListener reads one listener.
func (a LBaaS) ReadListener(ctx context.Context, id string) (Listener, error) {
	return via(a, listeners()).get(ctx, a.client, id)
}
