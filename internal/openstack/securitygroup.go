package openstack

import (
	"context"
	"net/http"
	"net/netip"
)

// SecurityGroup is a Neutron security group with its rules.
type SecurityGroup struct {
	ID          string `json:"id"`
	ProjectID   string `json:"project_id"`
	TenantID    string `json:"tenant_id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Rules       []Rule `json:"security_group_rules"`
	CreatedAt   Time   `json:"created_at"`
	// Stateful is nil where Neutron lacks ExtensionStatefulGroups. All groups are stateful there.
	Stateful *bool `json:"stateful"`
}

// ExtensionStatefulGroups lets a security group be stateful or stateless.
const ExtensionStatefulGroups = "stateful-security-group"

// Stateless reports whether replies pass only by a rule of their own.
func (g SecurityGroup) Stateless() bool { return g.Stateful != nil && !*g.Stateful }

// Rule is one rule of a SecurityGroup.
type Rule struct {
	ID          string       `json:"id,omitempty"`
	GroupID     string       `json:"security_group_id"`
	Direction   string       `json:"direction"`
	EtherType   string       `json:"ethertype"`
	Protocol    string       `json:"protocol,omitempty"`
	PortMin     int          `json:"port_range_min,omitempty"`
	PortMax     int          `json:"port_range_max,omitempty"`
	Remote      netip.Prefix `json:"remote_ip_prefix,omitzero"`
	RemoteGroup string       `json:"remote_group_id,omitempty"`
	// RemoteAddressGroup, if set, limits a rule that otherwise seems open to all.
	RemoteAddressGroup string `json:"remote_address_group_id,omitempty"`
	Description        string `json:"description,omitempty"`
}

func securityGroups() resource[SecurityGroup] {
	return resource[SecurityGroup]{
		service: Neutron, path: []string{"security-groups"}, key: "security_group",
		noun: "security group", metric: "security_group",
	}
}

func rules() resource[Rule] {
	return resource[Rule]{
		service: Neutron, path: []string{"security-group-rules"}, key: "security_group_rule",
		noun: "security group rule", metric: "security_group_rule",
	}
}

// SecurityGroups returns the project's security groups.
func (c *Client) SecurityGroups(ctx context.Context) ([]SecurityGroup, error) {
	owned := func(g SecurityGroup) bool { return c.owns(g.ProjectID, g.TenantID) }
	return securityGroups().list(ctx, c, c.inProject(), owned)
}

// NewSecurityGroup is a security group to create.
type NewSecurityGroup struct {
	Name, Description string
	Stateless         bool
}

// CreateSecurityGroup returns the new group, with the rules that Neutron gave it. extensions are those that Neutron
// lists. Where it knows both kinds of group it is told which is wanted, since either may be its default.
func (c *Client) CreateSecurityGroup(
	ctx context.Context, group NewSecurityGroup, extensions map[string]bool,
) (SecurityGroup, error) {
	fields := struct {
		Name        string `json:"name"`
		Description string `json:"description"`
		Stateful    *bool  `json:"stateful,omitempty"`
	}{Name: group.Name, Description: group.Description}
	if extensions[ExtensionStatefulGroups] {
		fields.Stateful = new(!group.Stateless)
	}
	return securityGroups().create(ctx, c, fields)
}

// SetGroupStateful changes the kind of a group that no port has.
func (c *Client) SetGroupStateful(ctx context.Context, id string, stateful bool) error {
	_, err := securityGroups().update(ctx, c, id, wrap("stateful", stateful))
	return err
}

// DeleteSecurityGroup deletes a group that no port has.
func (c *Client) DeleteSecurityGroup(ctx context.Context, id string) error {
	return securityGroups().remove(ctx, c, id)
}

// CreateRules adds rules to one group, all or none.
func (c *Client) CreateRules(ctx context.Context, list []Rule) error {
	req := rules().request(http.MethodPost, "create")
	req.body = wrap("security_group_rules", list)
	return c.do(ctx, req, nil)
}

// DeleteRule deletes one rule.
func (c *Client) DeleteRule(ctx context.Context, id string) error {
	return rules().remove(ctx, c, id)
}

// SecurityGroup reads one group. Its own list of rules is the one that every cloud gets right.
func (c *Client) SecurityGroup(ctx context.Context, id string) (SecurityGroup, error) {
	return securityGroups().get(ctx, c, id)
}
