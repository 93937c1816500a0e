package model

import (
	"slices"
	"strconv"
	"strings"
)

// Octavia's limits on the rules of a policy.
const (
	MaxRules     = 50
	MaxRuleBytes = 255
)

// Policy decides on the HTTP requests that meet all its rules. It sends them to a pool, or answers with a redirect.
//
// Among policies of the same action, the first that matches decides. But HAProxy tries every redirect before any pool,
// so a redirect's rules must exclude the requests of the pools that stand before it. The package lb/l7 sees to that.
type Policy struct {
	// Label tells people where the policy comes from, as in "HTTPRoute shop/web". A change of it alone is not written.
	Label string
	// Rules identify the policy among those of its listener. There is at least one.
	Rules []Rule

	// PoolKey is empty for a redirect.
	PoolKey  string
	Redirect Redirect
	// LeadsToTLS tells that the policy sends clients to the owner's TerminatedHTTPS listener. While that cannot be made,
	// a listener that serves goes on with the policies that it has under the same Label.
	LeadsToTLS bool
}

// Redirect is an answer that sends the client elsewhere. Exactly one of URL and Prefix is set.
type Redirect struct {
	// URL is the whole location. The request's path and query are dropped.
	URL string
	// Prefix is a scheme, a host and perhaps a port. The request's path and query follow it.
	Prefix string
	// Code is 301, 302, 303, 307 or 308.
	Code int
}

// RuleType is the part of a request that a rule looks at.
type RuleType string

// The rule types, as Octavia names them.
const (
	RuleHost   RuleType = "HOST_NAME"
	RulePath   RuleType = "PATH"
	RuleHeader RuleType = "HEADER"
)

// Comparison is how a rule compares its value.
type Comparison string

// The comparisons, as Octavia names them.
const (
	EqualTo    Comparison = "EQUAL_TO"
	StartsWith Comparison = "STARTS_WITH"
	Regex      Comparison = "REGEX"
)

// Rule is one condition of a policy. Its Key and Value reach HAProxy's configuration almost as they are, so a user's
// text must pass through the package lb/l7 first.
type Rule struct {
	Type       RuleType
	Comparison Comparison
	// Key is the name of a header.
	Key    string
	Value  string
	Invert bool
}

// String gives a rule as in `not PATH STARTS_WITH "/shop"`.
func (r Rule) String() string {
	var words []string
	if r.Invert {
		words = append(words, "not")
	}
	words = append(words, string(r.Type))
	if r.Key != "" {
		words = append(words, r.Key)
	}
	return strings.Join(append(words, string(r.Comparison), strconv.Quote(r.Value)), " ")
}

// Condition returns a text that is the same for two lists of the same rules, in whatever order.
func Condition(rules []Rule) string {
	texts := make([]string, len(rules))
	for i, rule := range rules {
		texts[i] = rule.String()
	}
	slices.Sort(texts)
	return strings.Join(texts, " and ")
}
