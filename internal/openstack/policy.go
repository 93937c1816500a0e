package openstack

import (
	"context"
	"net/url"
	"slices"
)

// The actions of policies that cleat uses.
const (
	ActionPool   = "REDIRECT_TO_POOL"
	ActionURL    = "REDIRECT_TO_URL"
	ActionPrefix = "REDIRECT_PREFIX"
)

// PolicyAction is what a policy does with the requests that it matches. Each action has its own of the other fields.
type PolicyAction struct {
	Action string `json:"action,omitempty"`
	PoolID string `json:"redirect_pool_id,omitempty"`
	URL    string `json:"redirect_url,omitempty"`
	Prefix string `json:"redirect_prefix,omitempty"`
	Code   int    `json:"redirect_http_code,omitempty"`
}

// Policy is a layer 7 policy of a listener. It is in force once it is enabled and has a rule.
type Policy struct {
	OctaviaMeta
	PolicyAction
	Description string `json:"description"`
	ListenerID  string `json:"listener_id"`
	// Position counts from 1.
	Position int   `json:"position"`
	Enabled  bool  `json:"admin_state_up"`
	Rules    []Ref `json:"rules"`
}

// NewPolicy is a policy to create. Those from its position on move back.
type NewPolicy struct {
	PolicyAction
	ListenerID  string `json:"listener_id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Position    int    `json:"position"`
	Enabled     bool   `json:"admin_state_up"`
}

// PolicyChange holds the fields to set; a zero value leaves one as it is.
type PolicyChange struct {
	PolicyAction
	Description string `json:"description,omitempty"`
	Position    int    `json:"position,omitempty"`
	Enable      bool   `json:"admin_state_up,omitempty"`
}

func policies() resource[Policy] {
	r := octavia[Policy]("l7policy", "policy", "loadbalancer_l7policy", "l7policies")
	r.listKey, r.plural = "l7policies", "policies"
	return r
}

// Policies returns those of a listener, in their order.
func (c *Client) Policies(ctx context.Context, listenerID string) ([]Policy, error) {
	list, err := policies().list(ctx, c, url.Values{"listener_id": {listenerID}}, func(p Policy) bool {
		return p.ListenerID == listenerID && p.Status != ProvisioningDeleted
	})
	slices.SortStableFunc(list, func(a, b Policy) int { return a.Position - b.Position })
	return list, err
}

// CreatePolicy returns the new policy's ID.
func (c *Client) CreatePolicy(ctx context.Context, p NewPolicy) (string, error) {
	created, err := policies().create(ctx, c, p)
	return created.ID, err
}

// UpdatePolicy changes a policy.
func (c *Client) UpdatePolicy(ctx context.Context, id string, change PolicyChange) error {
	_, err := policies().update(ctx, c, id, change)
	return err
}

// DeletePolicy deletes a policy with its rules.
func (c *Client) DeletePolicy(ctx context.Context, id string) error {
	return policies().remove(ctx, c, id)
}

// NewPolicyRule is a condition of a policy, to create.
type NewPolicyRule struct {
	Type       string `json:"type"`
	Comparison string `json:"compare_type"`
	Key        string `json:"key,omitempty"`
	Value      string `json:"value"`
	Invert     bool   `json:"invert"`
}

// PolicyRule is a condition of a policy.
type PolicyRule struct {
	NewPolicyRule
	ID      string       `json:"id"`
	Status  Provisioning `json:"provisioning_status"`
	Enabled bool         `json:"admin_state_up"`
}

func policyRules(policyID string) resource[PolicyRule] {
	return octavia[PolicyRule]("rule", "policy rule", "loadbalancer_l7rule", "l7policies", policyID, "rules")
}

// PolicyRules returns the rules of a policy.
func (c *Client) PolicyRules(ctx context.Context, policyID string) ([]PolicyRule, error) {
	return policyRules(policyID).list(ctx, c, nil, func(r PolicyRule) bool { return r.Status != ProvisioningDeleted })
}

// CreatePolicyRule adds a rule to a policy.
func (c *Client) CreatePolicyRule(ctx context.Context, policyID string, rule NewPolicyRule) error {
	_, err := policyRules(policyID).create(ctx, c, rule)
	return err
}
