package l7

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// Compare orders matches by the precedence of the Gateway API, best first: an exact host, then the longer wildcard,
// then any host; an exact path, then the longer prefix; more headers. Zero is a tie, which the caller breaks by age.
func Compare(a, b Match) int {
	return cmp.Or(
		cmp.Compare(b.Host.rank(), a.Host.rank()),
		cmp.Compare(b.Path.rank(), a.Path.rank()),
		cmp.Compare(len(b.Headers), len(a.Headers)),
	)
}

func (h Host) rank() int {
	_, isWildcard := h.wildcardSuffix()
	switch {
	case h.Name == "":
		return 0
	case !isWildcard:
		return math.MaxInt
	case h.OneLabel:
		return 2*len(h.Name) + 1
	default:
		return 2 * len(h.Name)
	}
}

func (p Path) rank() int {
	p = p.canonical()
	if p.Exact {
		return math.MaxInt
	}
	return len(p.Value)
}

// canonical returns the one spelling of all matches that select the same requests. The other methods of this file
// expect it.
func (m Match) canonical() Match {
	headers := make([]Header, len(m.Headers))
	for i, header := range m.Headers {
		headers[i] = Header{Name: strings.ToLower(header.Name), Value: header.Value}
	}
	slices.SortFunc(headers, func(a, b Header) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Value, b.Value))
	})
	return Match{Host: m.Host.canonical(), Path: m.Path.canonical(), Headers: slices.Compact(headers)}
}

func (h Host) canonical() Host {
	_, isWildcard := h.wildcardSuffix()
	return Host{Name: strings.ToLower(h.Name), OneLabel: h.OneLabel && isWildcard}
}

func (p Path) canonical() Path {
	if p.Exact && p.Value != "" {
		return p
	}
	return Path{Value: strings.TrimRight(p.Value, "/")}
}

// wildcardSuffix returns what follows the star, with its dot.
func (h Host) wildcardSuffix() (suffix string, isWildcard bool) {
	if !strings.HasPrefix(h.Name, "*.") {
		return "", false
	}
	return h.Name[1:], true
}

// Covers reports whether h matches every name that other matches.
func (h Host) Covers(other Host) bool { return h.canonical().covers(other.canonical()) }

func (h Host) covers(other Host) bool {
	if h.Name == "" || h == other {
		return true
	}
	suffix, isWildcard := h.wildcardSuffix()
	labels, hasSuffix := strings.CutSuffix(other.Name, suffix)
	if !isWildcard || !hasSuffix {
		return false
	}
	mayBeSeveralLabels := labels == "*" || strings.Contains(labels, ".")
	return !h.OneLabel || !mayBeSeveralLabels
}

func (p Path) covers(other Path) bool {
	if p.Value == "" || p == other {
		return true
	}
	rest, hasPrefix := strings.CutPrefix(other.Value, p.Value)
	endsAtSegment := rest == "" || rest[0] == '/'
	return !p.Exact && hasPrefix && endsAtSegment
}

// covers reports whether m selects every request that other selects.
func (m Match) covers(other Match) bool {
	if !m.Host.covers(other.Host) || !m.Path.covers(other.Path) {
		return false
	}
	for _, header := range m.Headers {
		if !slices.Contains(other.Headers, header) {
			return false
		}
	}
	return true
}

// Overlaps reports whether some request meets both matches.
func (m Match) Overlaps(other Match) bool { return m.canonical().overlaps(other.canonical()) }

// overlaps reports whether some request meets both matches. Two hosts, or two paths, have a request in common only if
// one covers the other. Headers never exclude each other, because a request may repeat one.
func (m Match) overlaps(other Match) bool {
	hostsOverlap := m.Host.covers(other.Host) || other.Host.covers(m.Host)
	pathsOverlap := m.Path.covers(other.Path) || other.Path.covers(m.Path)
	return hostsOverlap && pathsOverlap
}

// and returns the match of the requests that meet both of two overlapping matches.
func (m Match) and(other Match) Match {
	if m.Host.covers(other.Host) {
		m.Host = other.Host
	}
	if m.Path.covers(other.Path) {
		m.Path = other.Path
	}
	m.Headers = slices.Concat(m.Headers, other.Headers)
	return m.canonical()
}

// parts splits a match into matches of one condition each: the host, the path, and each header.
func (m Match) parts() []Match {
	var parts []Match
	if m.Host.Name != "" {
		parts = append(parts, Match{Host: m.Host})
	}
	if m.Path.Value != "" {
		parts = append(parts, Match{Path: m.Path})
	}
	for _, header := range m.Headers {
		parts = append(parts, Match{Headers: []Header{header}})
	}
	return parts
}
