package lb

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"cleat/internal/diff"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// policyName tells people and rounds which policy an operation belongs to.
type policyName struct {
	port model.Port
	// label says where the policy comes from, and condition what it matches.
	label     string
	condition string
}

func (n policyName) target() string { return n.port.String() + " " + n.condition }

func (n policyName) summarise(verb, kind, detail string) Summary {
	return Summary{Verb: verb, Kind: kind, Name: "of " + n.label + " on port " + n.port.String(), Detail: detail}
}

// policyAction is a policy's action, whose pool the plan may be yet to create.
type policyAction struct {
	pool     poolRef
	redirect model.Redirect
}

func (a policyAction) request(poolID string) openstack.PolicyAction {
	switch {
	case a.redirect.URL != "":
		return openstack.PolicyAction{Action: openstack.ActionURL, URL: a.redirect.URL, Code: a.redirect.Code}
	case a.redirect.Prefix != "":
		return openstack.PolicyAction{Action: openstack.ActionPrefix, Prefix: a.redirect.Prefix, Code: a.redirect.Code}
	default:
		return openstack.PolicyAction{Action: openstack.ActionPool, PoolID: poolID}
	}
}

// isThatOf reports whether a policy does this already. Octavia may keep the fields of a policy's former action.
func (a policyAction) isThatOf(have openstack.Policy) bool {
	want := a.request(a.pool.ref.id)
	switch {
	case want.Action != have.Action:
		return false
	case want.Action == openstack.ActionURL:
		return want.URL == have.URL && want.Code == have.Code
	case want.Action == openstack.ActionPrefix:
		return want.Prefix == have.Prefix && want.Code == have.Code
	default:
		return want.PoolID == have.PoolID
	}
}

func (a policyAction) String() string {
	if location := cmp.Or(a.redirect.URL, a.redirect.Prefix); location != "" {
		return "redirect to " + location
	}
	return "pool " + a.pool.key
}

// place says where on its listener a policy goes. Octavia takes a number for that, which is worked out only when the
// write is due, since it depends on which of the earlier writes have succeeded.
type place struct {
	// order holds the IDs of the listener's policies before the plan.
	order []string
	// before is the ID of a policy that the plan does not move. It is empty for the end.
	before string
}

// others returns the policies of a listener but one, in their present order, and the index at which that one belongs.
func (p place) others(x *executor, port model.Port, id string) (order []string, index int) {
	order, changed := x.policyOrders[port]
	if !changed {
		order = p.order
	}
	order = slices.DeleteFunc(slices.Clone(order), func(other string) bool { return other == id })

	if p.before == "" {
		return order, len(order)
	}
	return order, slices.Index(order, p.before)
}

// createPolicy makes a policy without rules, which has no effect yet.
type createPolicy struct {
	policyName
	request  openstack.NewPolicy
	listener ref
	action   policyAction
	place    place
}

func (a createPolicy) summary() Summary {
	return a.summarise(verbCreate, kindPolicy, a.action.String())
}

func (a createPolicy) apply(ctx context.Context, x *executor) error {
	order, index := a.place.others(x, a.port, "")
	a.request.Position = index + 1
	a.request.ListenerID = x.idOf(a.listener)
	a.request.PolicyAction = a.action.request(x.idOf(a.action.pool.ref))

	id, err := x.clients.api.CreatePolicy(ctx, a.request)
	if err != nil {
		return err
	}
	x.recordID(id)
	x.policyOrders[a.port] = slices.Insert(order, index, id)
	return x.awaitWrite(ctx)
}

// createPolicyRule adds one rule to a policy.
type createPolicyRule struct {
	policyName
	policy ref
	rule   model.Rule
}

func (a createPolicyRule) target() string { return a.policyName.target() + ": " + a.rule.String() }

func (a createPolicyRule) summary() Summary {
	return a.summarise(verbCreate, kindPolicyRule, a.rule.String())
}

func (a createPolicyRule) apply(ctx context.Context, x *executor) error {
	err := x.clients.api.CreatePolicyRule(ctx, x.idOf(a.policy), openstack.NewPolicyRule{
		Type:       string(a.rule.Type),
		Comparison: string(a.rule.Comparison),
		Key:        a.rule.Key,
		Value:      a.rule.Value,
		Invert:     a.rule.Invert,
	})
	if err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// updatePolicy changes, in one write, whatever differs in a policy that has all its rules.
type updatePolicy struct {
	policyName
	policy ref
	// have is the zero value for a policy that the plan has created.
	have openstack.Policy

	enable bool
	// action and place are nil if they stay. description goes with a new action.
	action      *policyAction
	description string
	place       *place
}

func (a updatePolicy) changes() string {
	var changes []string
	if a.enable {
		changes = append(changes, "enable")
	}
	if a.action != nil {
		changes = append(changes, a.action.String())
	}
	if a.place != nil {
		changes = append(changes, "position")
	}
	return strings.Join(changes, ", ")
}

func (a updatePolicy) target() string { return a.policyName.target() + ": " + a.changes() }

func (a updatePolicy) summary() Summary { return a.summarise(verbUpdate, kindPolicy, a.changes()) }

func (a updatePolicy) diff() (fields diff.Fields) {
	fields.Add("admin_state_up", a.have.Enabled, a.have.Enabled || a.enable)
	if a.action != nil {
		after := a.action.request(cmp.Or(a.action.pool.ref.id, "the new pool"))
		fields.Add("action", a.have.Action, after.Action)
		fields.Add("redirect_pool_id", a.have.PoolID, after.PoolID)
		fields.Add("redirect_url", a.have.URL, after.URL)
		fields.Add("redirect_prefix", a.have.Prefix, after.Prefix)
		fields.Add("redirect_http_code", a.have.Code, after.Code)
	}
	return fields
}

func (a updatePolicy) apply(ctx context.Context, x *executor) error {
	id := x.idOf(a.policy)
	change := openstack.PolicyChange{Enable: a.enable, Description: a.description}
	if a.action != nil {
		change.PolicyAction = a.action.request(x.idOf(a.action.pool.ref))
	}

	var newOrder []string
	if a.place != nil {
		order, index := a.place.others(x, a.port, id)
		change.Position = index + 1
		newOrder = slices.Insert(order, index, id)
	}

	if err := x.clients.api.UpdatePolicy(ctx, id, change); err != nil {
		return err
	}
	if newOrder != nil {
		x.policyOrders[a.port] = newOrder
	}
	return x.awaitWrite(ctx)
}

// deletePolicy deletes a policy with its rules.
type deletePolicy struct {
	policyName
	id string
}

func (a deletePolicy) target() string { return a.id }

func (a deletePolicy) summary() Summary { return a.summarise(verbDelete, kindPolicy, a.condition) }

func (a deletePolicy) apply(ctx context.Context, x *executor) error {
	if err := x.clients.api.DeletePolicy(ctx, a.id); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}
