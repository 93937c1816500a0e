package l7

import (
	"cmp"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// maxPoliciesOfRedirect bounds the policies into which one redirect is split.
const maxPoliciesOfRedirect = 32

// shield returns at most limit lists of rules, which together select the requests that meet the match of a redirect and
// none of the better ones. HAProxy tries all redirects before any pool, so their position does not protect the pools.
//
// A better match that adds one condition becomes an inverted rule. One that adds several cannot, because all rules of a
// policy must hold. The redirect is then split into the requests that meet the first of them, and the others.
func shield(redirect Match, better []Match, limit int) ([][]model.Rule, error) {
	if limit < 1 {
		return nil, errTooManyExceptions()
	}

	excluded, compound := exceptions(redirect, better)
	if len(compound) == 0 {
		rules := slices.Concat(redirect.rules(), noneOf(excluded))
		if len(rules) > model.MaxRules {
			return nil, errTooManyExceptions()
		}
		return [][]model.Rule{rules}, nil
	}

	pivot := compound[0].partsBeyond(redirect)[0]
	remaining := slices.Concat(excluded, compound)
	inside, err := shield(redirect.and(pivot), remaining, limit-1)
	if err != nil {
		return nil, err
	}
	outside, err := shield(redirect, append(remaining, pivot), limit-len(inside))
	if err != nil {
		return nil, err
	}
	return slices.Concat(inside, outside), nil
}

func errTooManyExceptions() error {
	return fault.Errorf("the redirect has more exceptions than fit in %d policies of %d rules",
		maxPoliciesOfRedirect, model.MaxRules).WithFix("give it a host or path that fewer routes to backends overlap")
}

// exceptions finds the better matches that take requests from a redirect. Of those that add one condition to it, it
// returns that condition. Those that add several are compound. Any that an excluded condition covers is left out.
func exceptions(redirect Match, better []Match) (excluded, compound []Match) {
	for _, match := range better {
		if !match.overlaps(redirect) {
			continue
		}
		parts := match.partsBeyond(redirect)
		switch {
		case len(parts) > 1:
			compound = append(compound, match)
		case !coveredByAny(excluded, parts[0]):
			excluded = slices.DeleteFunc(excluded, parts[0].covers)
			excluded = append(excluded, parts[0])
		}
	}
	return excluded, slices.DeleteFunc(compound, func(match Match) bool { return coveredByAny(excluded, match) })
}

// partsBeyond returns the parts of m that some request of other does not meet. There is one unless m covers other.
func (m Match) partsBeyond(other Match) []Match {
	return slices.DeleteFunc(m.parts(), func(part Match) bool { return part.covers(other) })
}

// noneOf returns inverted rules for matches of one part each. Since each rule is a write, those that look at the same
// part of a request are joined as far as their length allows.
func noneOf(parts []Match) []model.Rule {
	rules := make([]model.Rule, len(parts))
	for i, part := range parts {
		rules[i] = part.rule()
		rules[i].Invert = true
	}
	slices.SortFunc(rules, func(a, b model.Rule) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value))
	})

	var joined []model.Rule
	for _, rule := range rules {
		if len(joined) > 0 {
			last := &joined[len(joined)-1]
			either := expressionOf(*last) + "|" + expressionOf(rule)
			if last.Type == rule.Type && last.Key == rule.Key && len(either) <= model.MaxRuleBytes {
				last.Comparison, last.Value = model.Regex, either
				continue
			}
		}
		joined = append(joined, rule)
	}
	return joined
}
