package config

import (
	"maps"
	"slices"
)

// values holds settings by their folded names, before they are parsed and checked.
type values map[string]value

// has reports whether any of the named settings has a text.
func (v values) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return v[name].text != "" })
}

func (v values) hasSecret() bool {
	return v.has("password", "token", "application-credential-secret")
}

func (v values) usesClouds() bool { return v["use-clouds"].isTrue() }

// fill takes from other what v lacks.
func (v values) fill(other values) {
	for name, item := range other {
		if !v.has(name) && item.text != "" {
			v[name] = item
		}
	}
}

// inheritDomain gives the user and the project the domain-id and domain-name of from, unless they name a domain of
// their own.
func (v values) inheritDomain(from values) {
	if !v.has("user-domain-id", "user-domain-name") {
		v.fill(values{"user-domain-id": from["domain-id"], "user-domain-name": from["domain-name"]})
	}
	if v.has("tenant-id", "tenant-name") && !v.has("tenant-domain-id", "tenant-domain-name") {
		v.fill(values{"tenant-domain-id": from["domain-id"], "tenant-domain-name": from["domain-name"]})
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
