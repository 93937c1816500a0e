package l7

import (
	"slices"

	"cleat/internal/lb/model"
)

// Compile returns the policies with which HAProxy decides as the first matching entry does.
//
// An entry that an earlier one covers gives no policy, and neither does one that fails Check. The requests of a
// redirect that cannot be served go to the pool that failurePoolKey names, so that no later entry gets them. An entry's
// policies depend on no other entry, except that a redirect's depend on the earlier pools that overlap it.
func Compile(entries []Entry, failurePoolKey func() string) Table {
	c := compiler{failurePoolKey: failurePoolKey, conditions: map[string]bool{}}
	var refused map[int]error
	for i, entry := range entries {
		err := c.add(entry)
		if err == nil {
			continue
		}
		if refused == nil {
			refused = map[int]error{}
		}
		refused[i] = err
	}
	return Table{Policies: c.policies, Refused: refused}
}

// Count returns at least the number of policies that Compile gives. Without redirects it takes no time.
func Count(entries []Entry) int {
	if !slices.ContainsFunc(entries, func(entry Entry) bool { return entry.PoolKey == "" }) {
		return len(entries)
	}
	return len(Compile(entries, func() string { return "failure" }).Policies)
}

type compiler struct {
	failurePoolKey func() string

	policies []model.Policy
	// decided holds the matches of all entries so far, and pooled those whose requests go to a pool.
	decided []Match
	pooled  []Match
	// conditions holds those of the redirects so far.
	conditions map[string]bool
}

func (c *compiler) add(entry Entry) error {
	if err := Check(entry.Match); err != nil {
		return err
	}
	entry.Match = entry.Match.canonical()
	if coveredByAny(c.decided, entry.Match) {
		return nil
	}
	c.decided = append(c.decided, entry.Match)

	if entry.PoolKey != "" {
		c.addPool(entry)
		return nil
	}
	err := c.addRedirect(entry)
	if err != nil {
		entry.PoolKey = c.failurePoolKey()
		c.addPool(entry)
	}
	return err
}

func (c *compiler) addPool(entry Entry) {
	c.pooled = append(c.pooled, entry.Match)
	c.policies = append(c.policies,
		model.Policy{Label: entry.Label, Rules: atLeastOne(entry.Match.rules()), PoolKey: entry.PoolKey})
}

func (c *compiler) addRedirect(entry Entry) error {
	if err := CheckRedirect(entry.Redirect); err != nil {
		return err
	}
	alternatives, err := shield(entry.Match, c.pooled, maxPoliciesOfRedirect)
	if err != nil {
		return err
	}

	for _, rules := range alternatives {
		rules = atLeastOne(rules)
		condition := model.Condition(rules)
		if c.conditions[condition] {
			continue // an earlier redirect takes these very requests
		}
		c.conditions[condition] = true
		c.policies = append(c.policies, model.Policy{Label: entry.Label, Rules: rules, Redirect: entry.Redirect})
	}
	return nil
}

func atLeastOne(rules []model.Rule) []model.Rule {
	if len(rules) == 0 {
		return []model.Rule{everyRequest()}
	}
	return rules
}

func coveredByAny(matches []Match, m Match) bool {
	return slices.ContainsFunc(matches, func(other Match) bool { return other.covers(m) })
}
