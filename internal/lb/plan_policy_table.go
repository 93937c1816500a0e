package lb

import (
	"cmp"
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// policyTable compares the policies of one listener with the wanted ones.
type policyTable struct {
	want *wantedListener
	// have holds all policies of the listener, in their order.
	have []inventory.PolicyTree
	// matches holds the index in have for each wanted policy, or -1.
	matches []int
	// waiting holds the labels whose redirects to TLS are not written yet, and whose policies therefore all stay.
	waiting map[string]bool
}

// withoutRedirectsToTLS returns the table of a listener that must not send its clients to a closed port.
func (t policyTable) withoutRedirectsToTLS() policyTable {
	t.waiting = map[string]bool{}
	for _, policy := range t.want.Policies {
		if policy.LeadsToTLS {
			t.waiting[labelOf(policy)] = true
		}
	}
	return t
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
