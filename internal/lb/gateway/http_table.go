package gateway

import (
	"slices"

	"cleat/internal/lb/l7"
	"cleat/internal/responder"
)

// entry is one line of a listener's table, with its origin.
type entry struct {
	l7.Entry

	// from is nil for a fence.
	from *attachment
	rule int
	// rank is the match by which the entry is sorted. Its host is the one that the route has written.
	rank l7.Match
	// isStandIn marks an entry that answers with an error for a rule that is dropped.
	isStandIn bool
}

// entriesOf turns a route into entries for one listener, and notes the rules that are dropped.
// It leaves out those for the hosts of a more specific listener.
func (b *builder) entriesOf(p *port, a *attachment, matches []match) []*entry {
	var entries []*entry
	for _, host := range a.hosts {
		start := len(entries)
		for _, m := range matches {
			if m.unsupported != nil {
				a.drop(m.rule, m.unsupported)
				continue
			}
			for _, doubt := range doubtsOf(m, matches) {
				entries = append(entries, newEntry(a, host, m).standIn(doubt, b.serverError()))
			}
			entries = append(entries, b.entryOf(a, host, m))
		}
		if p.listenerFor(host.matched) != a.listener {
			entries = entries[:start]
		}
		// The route is refused in any case, and its further hosts would only cost time.
		if len(entries) > l7.MaxPolicies {
			break
		}
	}
	return entries
}

// entryOf gives a rule that cannot be served an entry too, so that its requests do not reach a wider rule.
func (b *builder) entryOf(a *attachment, host routedHost, m match) *entry {
	e := newEntry(a, host, m)
	does, err := b.actionOf(a, m.rule, host.matched)
	if err != nil {
		a.drop(m.rule, err)
		return e.standIn(m.Match, b.serverError())
	}

	a.working++
	e.PoolKey, e.Redirect = does.poolKey, does.redirect
	return e
}

func newEntry(a *attachment, host routedHost, m match) *entry {
	e := &entry{Entry: l7.Entry{Label: a.route.String(), Match: m.Match}, from: a, rule: m.rule, rank: m.Match}
	e.Match.Host, e.rank.Host = host.matched.host(), host.written.host()
	return e
}

// standIn narrows the entry to some of its requests, and has it fail them. The entry keeps its place in the table.
func (e *entry) standIn(requests l7.Match, failure action) *entry {
	e.Match.Path, e.Match.Headers = requests.Path, requests.Headers
	e.PoolKey, e.isStandIn = failure.poolKey, true
	return e
}

func (e *entry) host() hostname { return hostname(e.Match.Host.Name) }

// table holds the entries of all routes for one port, by listener and in the order of their precedence.
type table struct {
	port    *port
	entries map[*listener][]*entry
}

func (b *builder) tableOf(p *port, matches map[*route][]match) *table {
	t := &table{port: p, entries: map[*listener][]*entry{}}
	for _, l := range p.listeners {
		var entries []*entry
		for _, a := range l.attachments {
			entries = append(entries, b.entriesOf(p, a, matches[a.route])...)
		}
		if !l.isServed() {
			continue
		}

		slices.SortStableFunc(entries, func(x, y *entry) int { return l7.Compare(x.rank, y.rank) })
		t.entries[l] = entries
	}
	return t
}

// listenerFor returns the most specific listener that takes all hosts of a hostname, or nil.
func (p *port) listenerFor(host hostname) *listener {
	for _, l := range p.listeners {
		if l.host.covers(host) {
			return l
		}
	}
	return nil
}

// listenerAround returns the listener that would get the hosts of another if that were gone, or nil.
func (p *port) listenerAround(inner *listener) *listener {
	for _, l := range p.listeners {
		if l.host != inner.host && l.host.covers(inner.host) {
			return l
		}
	}
	return nil
}

// linesFor lists the entries of some routes. A listener's entries end with a fence, which answers 404, if a route of
// the listener around it would otherwise get the rest of its requests.
func (b *builder) linesFor(t *table, routes map[*route]bool) []*entry {
	var lines []*entry
	for _, l := range t.port.listeners {
		for _, e := range t.entries[l] {
			if routes[e.from.route] {
				lines = append(lines, e)
			}
		}

		reachesIn := func(e *entry) bool { return routes[e.from.route] && e.host().covers(l.host) }
		if slices.ContainsFunc(t.entries[t.port.listenerAround(l)], reachesIn) {
			lines = append(lines, &entry{Entry: l7.Entry{
				Label:   "Gateway " + b.name().String() + ", listener " + string(l.Name),
				Match:   l7.Match{Host: l.host.host()},
				PoolKey: b.pools.Answer(responder.NotFound),
			}})
		}
	}
	return lines
}
