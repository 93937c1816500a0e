package gateway

import (
	"maps"

	"cleat/internal/fault"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
)

// admission is a set of HTTPRoutes that fit on all ports together, with what they compile to.
type admission struct {
	routes   map[*route]bool
	policies map[*port][]model.Policy
	refused  map[*entry]error
}

// admitHTTPRoutes gives each HTTP port its policies. Routes are admitted oldest first and whole, so that a new one
// never takes the room of one that serves.
func (b *builder) admitHTTPRoutes(ports []*port) {
	var candidates []*route
	matches := map[*route][]match{}
	for _, r := range b.routes {
		if r.Kind == KindHTTPRoute && len(r.attachments) > 0 {
			candidates = append(candidates, r)
			matches[r] = readMatches(r.httpRules)
		}
	}

	var tables []*table
	for _, p := range ports {
		if isHTTP(p.listeners[0].Protocol) {
			tables = append(tables, b.tableOf(p, matches))
		}
	}

	final := b.admit(tables, admission{routes: map[*route]bool{}}, candidates)
	for _, t := range tables {
		t.port.policies = final.policies[t.port]
		t.noteRefused(final.refused)
	}
}

// admit adds as many of the candidates as fit. It halves a list that does not, so that the usual case of all routes
// fitting is compiled only once.
func (b *builder) admit(tables []*table, before admission, candidates []*route) admission {
	after, err := b.tryAdding(tables, before, candidates)
	if err == nil {
		return after
	}

	if len(candidates) > 1 {
		half := len(candidates) / 2
		withOlder := b.admit(tables, before, candidates[:half])
		return b.admit(tables, withOlder, candidates[half:])
	}
	for _, a := range candidates[0].attachments {
		a.refusal = err
	}
	return before
}

func (b *builder) tryAdding(tables []*table, before admission, added []*route) (admission, error) {
	after := admission{
		routes:   maps.Clone(before.routes),
		policies: map[*port][]model.Policy{},
		refused:  map[*entry]error{},
	}
	for _, r := range added {
		after.routes[r] = true
	}

	linesOf, err := b.linesWithinLimit(tables, after.routes)
	if err != nil {
		return admission{}, err
	}
	for _, t := range tables {
		lines := linesOf[t]
		compiled, err := b.compile(t.port, lines)
		if err != nil {
			return admission{}, err
		}

		after.policies[t.port] = compiled.Policies
		for i, e := range lines {
			refusal := compiled.Refused[i]
			if refusal == nil || e.from == nil {
				continue
			}
			// Only the newest route may lose an entry: any other might have kept it without the newer ones.
			if e.from.route != added[len(added)-1] && before.refused[e] == nil {
				return admission{}, fault.Errorf("Octavia could not serve a rule of the older %s beside this route",
					e.from.route).WithFix("narrow that route's redirect, or use another hostname")
			}
			after.refused[e] = refusal
		}
	}
	return after, nil
}

// linesWithinLimit counts on all ports before any is compiled, so that a route which cannot fit costs little time.
func (b *builder) linesWithinLimit(tables []*table, routes map[*route]bool) (map[*table][]*entry, error) {
	linesOf := map[*table][]*entry{}
	for _, t := range tables {
		linesOf[t] = b.linesFor(t, routes)
		if len(linesOf[t]) > l7.MaxPolicies {
			return nil, errTooManyPolicies(t.port)
		}
	}
	return linesOf, nil
}

func errTooManyPolicies(p *port) error {
	return fault.Errorf("with this route, port %d would need more than the limit of %d policies", p.Number,
		l7.MaxPolicies).WithFix("use fewer hostnames and matches, or another Gateway")
}

func (b *builder) compile(p *port, lines []*entry) (l7.Table, error) {
	entries := make([]l7.Entry, len(lines))
	for i, e := range lines {
		entries[i] = e.Entry
	}
	compiled := l7.Compile(entries, func() string { return b.serverError().poolKey })
	if len(compiled.Policies) > l7.MaxPolicies {
		return l7.Table{}, errTooManyPolicies(p)
	}
	return compiled, nil
}

// noteRefused drops the rules whose entries could not be compiled as they ask.
func (t *table) noteRefused(refused map[*entry]error) {
	for _, l := range t.port.listeners {
		for _, e := range t.entries[l] {
			if err := refused[e]; err != nil && !e.isStandIn {
				e.from.drop(e.rule, err)
				e.from.working--
			}
		}
	}
}
