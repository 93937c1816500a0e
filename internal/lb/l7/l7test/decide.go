// Package l7test tells how requests are routed, for the tests of the package l7 and of the front ends. It has a model
// of HAProxy, a plain matcher of entries that shares no code with l7, and random tables to compare the two on.
package l7test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/lb/model"
)

// Request is what routing looks at. Host is the Host header, and Path may have a query.
type Request struct {
	Host   string
	Path   string
	Header http.Header
}

func (r Request) pathWithoutQuery() string {
	path, _, _ := strings.Cut(r.Path, "?")
	return path
}

// Decide returns the policy that HAProxy applies to a request: the first redirect that matches, or else the first pool.
// It returns nil if the request goes to the listener's default pool.
func Decide(policies []model.Policy, r Request) *model.Policy {
	for _, wantRedirect := range []bool{true, false} {
		for i, policy := range policies {
			isRedirect := policy.PoolKey == ""
			if isRedirect == wantRedirect && allHold(policy.Rules, r) {
				return &policies[i]
			}
		}
	}
	return nil
}

func allHold(rules []model.Rule, r Request) bool {
	for _, rule := range rules {
		matches := slices.ContainsFunc(samples(rule, r), func(sample string) bool { return compare(rule, sample) })
		if matches == rule.Invert {
			return false
		}
	}
	return len(rules) > 0
}

// samples returns the texts of a request that HAProxy compares with a rule. One that matches is enough.
func samples(rule model.Rule, r Request) []string {
	switch rule.Type {
	case model.RuleHost:
		return items([]string{r.Host})
	case model.RuleHeader:
		return items(r.Header.Values(rule.Key))
	default:
		return []string{r.pathWithoutQuery()}
	}
}

// listItem runs to the next comma that is not inside double quotes.
var listItem = regexp.MustCompile(`(?:[^,"]|"(?:[^"\\]|\\.?)*"?)+`)

// items splits the lines of a header into the items of a list.
func items(lines []string) []string {
	var all []string
	for _, line := range lines {
		for _, item := range listItem.FindAllString(line, -1) {
			all = append(all, strings.Trim(item, " \t"))
		}
	}
	return all
}

func compare(rule model.Rule, sample string) bool {
	value, flags := rule.Value, ""
	if rule.Type == model.RuleHost {
		flags = "(?i)"
	}
	switch rule.Comparison {
	case model.EqualTo:
		value = "^" + regexp.QuoteMeta(value) + "$"
	case model.StartsWith:
		value = "^" + regexp.QuoteMeta(value)
	case model.Regex:
	}
	return regexp.MustCompile(flags + bytewise(value)).MatchString(bytewise(sample))
}

// bytewise makes each byte a character of its own, since PCRE matches bytes and Go matches characters.
func bytewise(text string) string {
	characters := make([]rune, len(text))
	for i, b := range []byte(text) {
		characters[i] = rune(b)
	}
	return string(characters)
}
