package l7test

import (
	"slices"
	"strings"

	"cleat/internal/lb/l7"
)

// First returns the index of the first entry that matches a request, or -1. It is the meaning of a table, written
// without regular expressions.
func First(entries []l7.Entry, r Request) int {
	return slices.IndexFunc(entries, func(entry l7.Entry) bool { return Matches(entry.Match, r) })
}

// Matches reports whether a request meets a match. A header is met by any item of the list that the request has for it.
func Matches(m l7.Match, r Request) bool {
	for _, header := range m.Headers {
		if !slices.Contains(items(r.Header.Values(header.Name)), header.Value) {
			return false
		}
	}
	return hostMatches(m.Host, r.Host) && pathMatches(m.Path, r.pathWithoutQuery())
}

func hostMatches(host l7.Host, header string) bool {
	if host.Name == "" {
		return true
	}
	name, _, _ := strings.Cut(header, ":")
	have := strings.Split(strings.ToLower(name), ".")
	want := strings.Split(strings.ToLower(host.Name), ".")
	if want[0] != "*" {
		return slices.Equal(have, want)
	}

	starred := len(have) - len(want[1:])
	if starred < 1 || !slices.Equal(have[starred:], want[1:]) {
		return false
	}
	return starred == 1 || !host.OneLabel
}

func pathMatches(path l7.Path, sent string) bool {
	if path.Exact && path.Value != "" {
		return sent == path.Value
	}
	have := strings.Split(sent, "/")
	want := strings.Split(strings.TrimRight(path.Value, "/"), "/")
	return len(have) >= len(want) && slices.Equal(have[:len(want)], want)
}
