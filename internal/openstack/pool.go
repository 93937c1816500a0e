package openstack

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
)

// Pool is the set of back ends of a listener.
type Pool struct {
	OctaviaMeta
	Protocol      string       `json:"protocol"`
	Method        string       `json:"lb_algorithm"`
	Persistence   *Persistence `json:"session_persistence"`
	MonitorID     string       `json:"healthmonitor_id"`
	Enabled       *bool        `json:"admin_state_up"`
	Members       []Ref        `json:"members"`
	Listeners     []Ref        `json:"listeners"`
	LoadBalancers []Ref        `json:"loadbalancers"`
	// Health is ERROR if all members fail the monitor's probes.
	Health string `json:"operating_status"`
}

// Persistence keeps a client on one member.
type Persistence struct {
	Type string `json:"type"`
}

// NewPool is a pool to create: alone with a listener's or a load balancer's ID, or inside a NewListener.
type NewPool struct {
	ListenerID     string       `json:"listener_id,omitempty"`
	LoadBalancerID string       `json:"loadbalancer_id,omitempty"`
	Name           string       `json:"name"`
	Protocol       string       `json:"protocol"`
	Method         string       `json:"lb_algorithm"`
	Persistence    *Persistence `json:"session_persistence,omitempty"`
	Members        []NewMember  `json:"members,omitempty"`
	Monitor        *NewMonitor  `json:"healthmonitor,omitempty"`
}

// PoolChange holds the fields to set; nil leaves one as it is. Persistence that points at nil is removed.
type PoolChange struct {
	Name        *string       `json:"name,omitempty"`
	Method      *string       `json:"lb_algorithm,omitempty"`
	Persistence **Persistence `json:"session_persistence,omitempty"`
	// Enabled must always be set: without it, the ovn provider leaves the pool in ERROR or its listener pending.
	Enabled *bool `json:"admin_state_up,omitempty"`
}

func pools() resource[Pool] { return octavia[Pool]("pool", "pool", "loadbalancer_pool", "pools") }

// Pools returns the pools of the load balancers.
func (c *Client) Pools(ctx context.Context, loadBalancerIDs []string) ([]Pool, error) {
	return pools().list(ctx, c, c.childQuery(loadBalancerIDs), func(p Pool) bool {
		return refersTo(p.LoadBalancers, loadBalancerIDs) && p.Status != ProvisioningDeleted
	})
}

// CreatePool returns the new pool's ID.
func (c *Client) CreatePool(ctx context.Context, p NewPool) (string, error) {
	created, err := pools().create(ctx, c, p)
	return created.ID, err
}

// UpdatePool changes a pool.
func (c *Client) UpdatePool(ctx context.Context, id string, change PoolChange) error {
	_, err := pools().update(ctx, c, id, change)
	return err
}

// DeletePool deletes a pool with its members and monitor.
func (c *Client) DeletePool(ctx context.Context, id string) error {
	return pools().remove(ctx, c, id)
}

// NewMember holds every writable field of a member, since a batch resets any that it leaves out.
type NewMember struct {
	Name           string     `json:"name"`
	Address        netip.Addr `json:"address"`
	Port           int        `json:"protocol_port"`
	SubnetID       string     `json:"subnet_id,omitempty"`
	MonitorPort    int        `json:"monitor_port,omitempty"`
	MonitorAddress netip.Addr `json:"monitor_address,omitzero"`
	Weight         *int       `json:"weight,omitempty"`
	Enabled        *bool      `json:"admin_state_up,omitempty"`
	Backup         *bool      `json:"backup,omitempty"`
	Tags           []string   `json:"tags,omitempty"`
}

// Member is one back end of a pool.
type Member struct {
	NewMember
	ID     string       `json:"id"`
	Status Provisioning `json:"provisioning_status"`
	// Health is what the monitor has seen, such as ONLINE or ERROR.
	Health    string `json:"operating_status"`
	CreatedAt Time   `json:"created_at"`
	UpdatedAt Time   `json:"updated_at"`
}

// Meta returns what a member has in common with Octavia's other resources.
func (m Member) Meta() OctaviaMeta {
	return OctaviaMeta{
		ID: m.ID, Name: m.Name, Status: m.Status, Tags: m.Tags, CreatedAt: m.CreatedAt, UpdatedAt: m.UpdatedAt,
	}
}

func members(poolID string) resource[Member] {
	return octavia[Member]("member", "member", "loadbalancer_member", "pools", poolID, "members")
}

// Members returns the members of a pool.
func (c *Client) Members(ctx context.Context, poolID string) ([]Member, error) {
	return c.LBaaS(Octavia).Members(ctx, poolID)
}

// CreateMember adds one member.
func (c *Client) CreateMember(ctx context.Context, poolID string, m NewMember) error {
	_, err := members(poolID).create(ctx, c, m)
	return err
}

// UpdateMember sets a member's name, weight, monitor port and whether it is a backup.
func (c *Client) UpdateMember(ctx context.Context, poolID, id string, m NewMember) error {
	change := struct {
		Name        string `json:"name"`
		Weight      *int   `json:"weight,omitempty"`
		MonitorPort *int   `json:"monitor_port"`
		Backup      *bool  `json:"backup,omitempty"`
	}{Name: m.Name, Weight: m.Weight, Backup: m.Backup}
	if m.MonitorPort != 0 {
		change.MonitorPort = &m.MonitorPort
	}
	_, err := members(poolID).update(ctx, c, id, change)
	return err
}

// DeleteMember removes one member.
func (c *Client) DeleteMember(ctx context.Context, poolID, id string) error {
	return members(poolID).remove(ctx, c, id)
}

// ReplaceMembers makes the list the pool's whole membership. Members with the same address and port are kept.
func (c *Client) ReplaceMembers(ctx context.Context, poolID string, list []NewMember) error {
	return c.do(ctx, request{
		service: Octavia, method: http.MethodPut, path: members(poolID).path,
		body:   wrap("members", append([]NewMember{}, list...)),
		action: "set the members of pool " + poolID, metric: "loadbalancer_members_update",
	}, nil)
}

// MonitorSettings are the fields of a health monitor that can change.
type MonitorSettings struct {
	Delay          int    `json:"delay"`
	Timeout        int    `json:"timeout"`
	MaxRetries     int    `json:"max_retries"`
	MaxRetriesDown int    `json:"max_retries_down"`
	HTTPMethod     string `json:"http_method,omitempty"`
	URLPath        string `json:"url_path,omitempty"`
	ExpectedCodes  string `json:"expected_codes,omitempty"`
}

// Monitor is the health check of a pool.
type Monitor struct {
	OctaviaMeta
	MonitorSettings
	Type    string `json:"type"`
	Enabled *bool  `json:"admin_state_up"`
}

// NewMonitor is a health monitor to create: alone with PoolID, or inside a NewPool.
type NewMonitor struct {
	MonitorSettings
	PoolID  string   `json:"pool_id,omitempty"`
	Name    string   `json:"name"`
	Type    string   `json:"type"`
	Tags    []string `json:"tags,omitempty"`
	Enabled *bool    `json:"admin_state_up,omitempty"`
}

func monitors() resource[Monitor] {
	return octavia[Monitor]("healthmonitor", "health monitor", "loadbalancer_healthmonitor", "healthmonitors")
}

// Monitors returns those of the health monitors that exist.
func (c *Client) Monitors(ctx context.Context, ids []string) ([]Monitor, error) {
	return monitors().list(ctx, c, c.inProject(), func(m Monitor) bool {
		return slices.Contains(ids, m.ID) && m.Status != ProvisioningDeleted
	})
}

// CreateMonitor gives a pool its health monitor.
func (c *Client) CreateMonitor(ctx context.Context, m NewMonitor) error {
	_, err := monitors().create(ctx, c, m)
	return err
}

// UpdateMonitor changes a health monitor.
func (c *Client) UpdateMonitor(ctx context.Context, id, name string, settings MonitorSettings) error {
	_, err := monitors().update(ctx, c, id, struct {
		MonitorSettings
		Name string `json:"name"`
	}{MonitorSettings: settings, Name: name})
	return err
}

// DeleteMonitor deletes a health monitor.
func (c *Client) DeleteMonitor(ctx context.Context, id string) error {
	return monitors().remove(ctx, c, id)
}
