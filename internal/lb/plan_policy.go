package lb

import (
	"cmp"
	"slices"

	"cleat/internal/clip"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// policyPlanner plans the policies of the owner's listeners. A policy is known by its rules, which are never edited.
//
// Between any two writes, each request goes where either the old or the new table sends it:
//
//   - A policy comes into force only with its last rule, since fewer rules match more.
//   - Policies are added and moved from the first to the last, so none gets the requests of one that is yet to come.
//   - Policies are removed after that, from the last to the first, so no request falls to one that is about to go.
//
// Policies that a person has added stay where they are.
type policyPlanner struct {
	snap  *snapshot
	plan  *Plan
	holds *holds
	pools *poolPlanner
}

// policyTable compares the policies of one listener with the wanted ones.
type policyTable struct {
	want *wantedListener
	// have holds all policies of the listener, in their order.
	have []inventory.PolicyTree
	// matches holds the index in have for each wanted policy, or -1.
	matches []int
}

// convergeAll takes the listeners that exist by then and take writes. Those with TLS come first, because the others
// may redirect their clients there.
func (p *policyPlanner) convergeAll(listeners map[model.Port]ref) {
	for _, withTLS := range []bool{true, false} {
		for _, want := range p.snap.wanted.listeners {
			listener, isReady := listeners[want.Port()]
			if isReady && withTLS == (want.Protocol == model.TerminatedHTTPS) {
				p.converge(want, listener)
			}
		}
	}
}

func (p *policyPlanner) converge(want *wantedListener, listener ref) {
	table := p.compare(want, listener.id)
	places := table.places(p.snap.wanted.inherited)

	var writes []*Operation
	for i, policy := range want.Policies {
		start := p.plan.position()
		if j := table.matches[i]; j >= 0 {
			p.update(want, policy, table.have[j].Policy, places[i])
		} else {
			p.create(want, policy, listener, *places[i])
		}
		writes = append(writes, p.plan.Operations[start:]...)
	}

	// A policy that is replaced goes on serving if Octavia refuses its successor. One that is only dropped goes anyway.
	for _, removal := range p.removeUnwanted(table) {
		for _, write := range writes {
			if isSuccessor(write, removal) {
				removal.Needs = append(removal.Needs, write)
			}
		}
	}
}

// isSuccessor reports whether an operation puts a policy in force that comes from the same object as one that goes.
func isSuccessor(write, removal *Operation) bool {
	removed, _ := removal.action.(deletePolicy)
	if removed.condition == "" { // it is not in force, and may be what uses up the quota
		return false
	}

	switch a := write.action.(type) {
	case createPolicyRule:
		return a.label == removed.label
	case updatePolicy:
		return a.label == removed.label
	default:
		return false
	}
}

func (p *policyPlanner) compare(want *wantedListener, listenerID string) policyTable {
	table := policyTable{want: want, have: p.snap.children.policies[listenerID]}

	// Of several policies with the same rules, the first that is enabled counts.
	byCondition := map[string]int{}
	for i, have := range table.have {
		condition := conditionOf(have)
		earlier, isRepeat := byCondition[condition]
		isBetter := !isRepeat || (have.Enabled && !table.have[earlier].Enabled)
		if isBetter && p.snap.relation.OwnsPolicy(have.Policy) && isIntact(have) {
			byCondition[condition] = i
		}
	}

	for _, policy := range want.Policies {
		i, found := byCondition[model.Condition(policy.Rules)]
		if !found {
			i = -1
		}
		table.matches = append(table.matches, i)
	}
	return table
}

func conditionOf(policy inventory.PolicyTree) string {
	rules := make([]model.Rule, len(policy.Rules))
	for i, rule := range policy.Rules {
		rules[i] = model.Rule{
			Type:       model.RuleType(rule.Type),
			Comparison: model.Comparison(rule.Comparison),
			Key:        rule.Key,
			Value:      rule.Value,
			Invert:     rule.Invert,
		}
	}
	return model.Condition(rules)
}

// isIntact reports whether a policy matches what its rules say. HAProxy does not get a rule that is disabled.
func isIntact(policy inventory.PolicyTree) bool {
	isBroken := func(rule openstack.PolicyRule) bool {
		return !rule.Enabled || rule.Status == openstack.ProvisioningError
	}
	return policy.Status != openstack.ProvisioningError && !slices.ContainsFunc(policy.Rules, isBroken)
}

// places returns where each wanted policy must be put, or nil for one that stays where it is. As many as possible stay.
// With keepOrder all do, and new ones go last.
func (t policyTable) places(keepOrder bool) []*place {
	order := make([]string, len(t.have))
	for i, have := range t.have {
		order[i] = have.ID
	}
	inOrder := longestIncreasing(t.matches)

	places := make([]*place, len(t.matches))
	next := ""
	for i, match := range slices.Backward(t.matches) {
		switch {
		case keepOrder && match >= 0:
		case inOrder[i]:
			next = order[match]
		default:
			places[i] = &place{order: order, before: next}
		}
	}
	return places
}

// longestIncreasing marks the items of a longest increasing subsequence. It passes over the negative ones.
func longestIncreasing(items []int) []bool {
	// ends holds, for each length, the index of the least item with which a subsequence of that length ends.
	var ends []int
	previous := make([]int, len(items))
	for i, item := range items {
		if item < 0 {
			continue
		}
		length, _ := slices.BinarySearchFunc(ends, item, func(end, item int) int { return cmp.Compare(items[end], item) })
		previous[i] = -1
		if length > 0 {
			previous[i] = ends[length-1]
		}

		if length == len(ends) {
			ends = append(ends, i)
		} else {
			ends[length] = i
		}
	}

	marked := make([]bool, len(items))
	if len(ends) > 0 {
		for i := ends[len(ends)-1]; i >= 0; i = previous[i] {
			marked[i] = true
		}
	}
	return marked
}

func (p *policyPlanner) create(want *wantedListener, policy model.Policy, listener ref, at place) {
	name := nameOfPolicy(want, policy)
	in := sequenceOf(name.target())

	// Octavia ignores a policy without rules, so one with a single rule need not start disabled.
	request := openstack.NewPolicy{Name: owner.PolicyName, Description: name.label, Enabled: len(policy.Rules) == 1}
	if p.snap.wanted.inherited {
		request.Name, request.Description = "", p.snap.want.Predecessor.PolicyDescription
	}

	created := p.plan.add(in, createPolicy{
		policyName: name, request: request, listener: listener, action: p.actionOf(policy), place: at,
	})
	created.needCreators(listener)
	p.pools.standalone[policy.PoolKey].neededBy(created)

	for _, rule := range policy.Rules {
		p.plan.add(in, createPolicyRule{policyName: name, policy: createdBy(created), rule: rule})
	}
	if !request.Enabled {
		p.plan.add(in, updatePolicy{policyName: name, policy: createdBy(created), enable: true})
	}
}

func (p *policyPlanner) update(want *wantedListener, policy model.Policy, have openstack.Policy, at *place) {
	name := nameOfPolicy(want, policy)
	change := updatePolicy{policyName: name, policy: existing(have.ID), have: have, enable: !have.Enabled, place: at}
	if action := p.actionOf(policy); !action.isThatOf(have) {
		change.action = &action
		if have.Name == owner.PolicyName {
			change.description = name.label
		}
	}
	if change.changes() == "" {
		return
	}

	op := p.plan.add(sequenceOf(name.target()), change)
	p.pools.standalone[policy.PoolKey].neededBy(op)
}

func (p *policyPlanner) actionOf(policy model.Policy) policyAction {
	pool := poolRef{ref: p.pools.standalone[policy.PoolKey].ref, key: policy.PoolKey}
	return policyAction{pool: pool, redirect: policy.Redirect}
}

func nameOfPolicy(want *wantedListener, policy model.Policy) policyName {
	label := clip.End(policy.Label, owner.MaxText)
	return policyName{port: want.Port(), label: label, condition: model.Condition(policy.Rules)}
}

// removeUnwanted deletes the owner's policies that match no wanted one, and returns those operations.
func (p *policyPlanner) removeUnwanted(table policyTable) []*Operation {
	var removals []*Operation
	for i, have := range slices.Backward(table.have) {
		if slices.Contains(table.matches, i) || !p.snap.relation.OwnsPolicy(have.Policy) {
			continue
		}
		held := p.holdRemoval(have)
		if !held {
			removals = append(removals, p.remove(sequenceOf(have.ID), table.want.Port(), have))
		}
	}
	return removals
}

// holdRemoval reports whether a policy stays because it was there at the takeover, although nothing asked for it.
func (p *policyPlanner) holdRemoval(have inventory.PolicyTree) bool {
	if !p.snap.wanted.inherited {
		return false
	}
	return p.holds.hold("policy", have.ID, "remove policy "+have.ID+", which the "+p.snap.kind()+" does not ask for")
}

func (p *policyPlanner) remove(in sequence, port model.Port, have inventory.PolicyTree) *Operation {
	name := policyName{port: port, label: cmp.Or(have.Description, "no known object")}
	if have.Enabled {
		name.condition = conditionOf(have)
	}
	return p.plan.add(in, deletePolicy{policyName: name, id: have.ID})
}

// removeDropped is for a request that is faulty, and so may open nothing. It closes the routes of the objects that no
// longer have any on a listener. An object that was only edited keeps its policies, as their successors must wait.
func (p *policyPlanner) removeDropped() {
	for _, want := range p.snap.wanted.listeners {
		listener := p.snap.children.ownByPort[want.Port()]
		if listener == nil {
			continue
		}

		table := p.compare(want, listener.ID)
		for i, have := range slices.Backward(table.have) {
			hasSameSource := func(policy model.Policy) bool { return nameOfPolicy(want, policy).label == have.Description }
			isWanted := slices.Contains(table.matches, i) || slices.ContainsFunc(want.Policies, hasSameSource)
			if !isWanted && have.Name == owner.PolicyName {
				p.remove(sequenceOf(have.ID), want.Port(), have).closes = true
			}
		}
	}
}
