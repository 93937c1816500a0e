package ingress

import (
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/l7"
	"cleat/internal/responder"
)

// block answers a refused site's requests with 503. If its routes were just left out, a wider route of another Ingress
// could lead to the same backend without the restriction.
func (s *site) block(pools *frontend.Pools) {
	for _, match := range s.meant {
		s.routes = append(s.routes, l7.Entry{Label: s.label(), Match: match})
	}
	unavailable := pools.Answer(responder.Unavailable)
	for _, entries := range [][]l7.Entry{s.routes, s.fallbacks} {
		for i := range entries {
			entries[i].PoolKey = unavailable
		}
	}
	s.certificates = nil
}

// closeWiderRoutes has the routes answer 503 that would get the requests of an unblocked one. That takes no policy.
// They are all of its own namespace, since the hosts of two namespaces never overlap.
func (t *table) closeWiderRoutes(sites []*site) {
	byLabel := map[string]*site{}
	for _, s := range sites {
		byLabel[s.label()] = s
	}

	closeFor := func(entry *l7.Entry, isFallback bool) {
		i := slices.IndexFunc(t.unblocked, func(refused l7.Entry) bool {
			return refused.Match.Overlaps(entry.Match) && (isFallback || l7.Compare(refused.Match, entry.Match) <= 0)
		})
		if i < 0 {
			return
		}
		entry.PoolKey = t.pools.Answer(responder.Unavailable)
		byLabel[entry.Label].warnings.add(ReasonRuleIgnored,
			fault.Errorf("a rule for %s answers 503, since it would get the requests of the refused %s",
				entry.Match.Host.Name, t.unblocked[i].Label).WithFix("correct or delete that Ingress"))
	}
	for i := range t.routes {
		closeFor(&t.routes[i], false)
	}
	for i := range t.fallbacks {
		closeFor(&t.fallbacks[i], true)
	}
}
