package gateway

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/l7"
)

// match is one item of a rule's matches, without a host.
type match struct {
	// Match selects the requests. If unsupported is set, it lacks the conditions that Octavia cannot test, and so
	// selects more than was asked for.
	l7.Match

	rule        int
	unsupported error
	rank        matchRank
}

// matchRank holds what decides the precedence of a match, as the route has written it.
type matchRank struct {
	// pathKind is 2 for an exact path, 1 for a regular expression and 0 for a prefix.
	pathKind   int
	pathLength int
	methods    int
	headers    int
	queries    int
}

// precedes reports whether m decides on a request that also meets another match of the same route.
func (m match) precedes(other match) bool {
	a, b := m.rank, other.rank
	return cmp.Or(
		cmp.Compare(a.pathKind, b.pathKind), cmp.Compare(a.pathLength, b.pathLength), cmp.Compare(a.methods, b.methods),
		cmp.Compare(a.headers, b.headers), cmp.Compare(a.queries, b.queries), cmp.Compare(other.rule, m.rule),
	) > 0
}

// readMatches lists the matches of all rules of a route, in their order.
func readMatches(rules []v1.HTTPRouteRule) []match {
	var matches []match
	for i, rule := range rules {
		if len(rule.Matches) == 0 {
			matches = append(matches, readMatch(i, v1.HTTPRouteMatch{}))
		}
		for _, spec := range rule.Matches {
			matches = append(matches, readMatch(i, spec))
		}
	}
	return matches
}

func readMatch(rule int, spec v1.HTTPRouteMatch) match {
	m := match{rule: rule}
	m.readPath(ptr.Deref(spec.Path, v1.HTTPPathMatch{}))
	m.readHeaders(spec.Headers)

	if spec.Method != nil {
		m.rank.methods = 1
		m.refuse("the method")
	}
	if len(spec.QueryParams) > 0 {
		m.rank.queries = len(spec.QueryParams)
		m.refuse("query parameters")
	}
	return m
}

func (m *match) refuse(condition string) {
	err := fault.Errorf("a match by %s is not supported", condition).
		WithFix("match by exact path, path prefix or exact header value")
	m.unsupported = cmp.Or(m.unsupported, err)
}

func (m *match) readPath(spec v1.HTTPPathMatch) {
	value := ptr.Deref(spec.Value, "/")
	switch pathType := ptr.Deref(spec.Type, v1.PathMatchPathPrefix); pathType {
	case v1.PathMatchExact:
		m.Path = l7.Path{Value: value, Exact: true}
		m.rank.pathKind = 2
	case v1.PathMatchPathPrefix:
		m.Path = l7.Path{Value: value}
		m.rank.pathLength = len(strings.TrimSuffix(value, "/"))
	default:
		m.Path = l7.Path{Value: literalDirectory(value)}
		m.rank.pathKind = 1
		m.refuse("a path of the type " + string(pathType))
	}

	for m.Path.Value != "/" {
		err := l7.Check(l7.Match{Path: m.Path})
		if err == nil {
			return
		}
		m.unsupported = cmp.Or(m.unsupported, err)
		m.Path = l7.Path{Value: path.Dir(path.Clean("/" + m.Path.Value))}
	}
}

// literalDirectory returns the whole segments with which every path starts that a regular expression matches.
func literalDirectory(expression string) string {
	compiled, err := regexp.Compile(strings.TrimPrefix(expression, "^"))
	if err != nil {
		return "/"
	}
	literal, _ := compiled.LiteralPrefix()
	if !strings.HasPrefix(literal, "/") {
		return "/"
	}
	return literal[:strings.LastIndex(literal, "/")+1]
}

// readHeaders takes only the first condition on each name, as the specification asks.
func (m *match) readHeaders(specs []v1.HTTPHeaderMatch) {
	seen := map[string]bool{}
	for _, spec := range specs {
		name := strings.ToLower(string(spec.Name))
		if seen[name] {
			continue
		}
		seen[name] = true
		m.rank.headers++

		if matchType := ptr.Deref(spec.Type, v1.HeaderMatchExact); matchType != v1.HeaderMatchExact {
			m.refuse("a header of the type " + string(matchType))
			continue
		}
		header := l7.Header{Name: name, Value: spec.Value}
		if err := l7.Check(l7.Match{Headers: []l7.Header{header}}); err != nil {
			m.unsupported = cmp.Or(m.unsupported, err)
			continue
		}
		m.Headers = append(m.Headers, header)
	}
}

// doubtsOf returns the parts of a supported match whose requests may be meant for an unsupported match of the same
// route. They get an error instead of a backend that may be the wrong one.
func doubtsOf(supported match, all []match) []l7.Match {
	var doubts []l7.Match
	for _, m := range all {
		if m.unsupported == nil || m.rule == supported.rule || !m.precedes(supported) {
			continue
		}
		if both, ok := overlap(m.Match, supported.Match); ok {
			doubts = append(doubts, both)
		}
	}
	return doubts
}

// overlap returns the match for the requests that meet both a and b, if there are any.
func overlap(a, b l7.Match) (l7.Match, bool) {
	both := l7.Match{Headers: slices.Clone(a.Headers)}
	switch {
	case pathCovers(a.Path, b.Path):
		both.Path = b.Path
	case pathCovers(b.Path, a.Path):
		both.Path = a.Path
	default:
		return l7.Match{}, false
	}

	for _, header := range b.Headers {
		i := slices.IndexFunc(a.Headers, func(other l7.Header) bool { return other.Name == header.Name })
		if i < 0 {
			both.Headers = append(both.Headers, header)
		} else if a.Headers[i].Value != header.Value {
			return l7.Match{}, false
		}
	}
	return both, true
}

func pathCovers(wide, narrow l7.Path) bool {
	if wide.Exact {
		return wide == narrow
	}
	return strings.HasPrefix(narrow.Value+"/", strings.TrimSuffix(wide.Value, "/")+"/")
}
