package l7_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/lb/l7"
	"cleat/internal/lb/l7/l7test"
	"cleat/internal/lb/model"
)

func failurePool() string { return "failure" }

func on(host, path string, headers ...l7.Header) l7.Match {
	return l7.Match{Host: l7.Host{Name: host}, Path: l7.Path{Value: path}, Headers: headers}
}

func exactly(host, path string) l7.Match {
	return l7.Match{Host: l7.Host{Name: host}, Path: l7.Path{Value: path, Exact: true}}
}

func pool(m l7.Match) l7.Entry { return l7.Entry{Match: m, PoolKey: "pool"} }

func redirect(m l7.Match) l7.Entry {
	return l7.Entry{Match: m, Redirect: model.Redirect{Prefix: "https://example.com", Code: 308}}
}

func describe(policies []model.Policy) []string {
	var lines []string
	for _, policy := range policies {
		var rules []string
		for _, rule := range policy.Rules {
			rules = append(rules, strings.NewReplacer(`\\`, `\`, `"`, "").Replace(rule.String()))
		}
		lines = append(lines, policy.PoolKey+policy.Redirect.Prefix+" if "+strings.Join(rules, ", "))
	}
	return lines
}

func TestCompileWritesTheFewestRules(t *testing.T) {
	const hostA = `HOST_NAME REGEX ^a\.test(:[0-9]*)?$`
	tests := map[string]struct {
		entries []l7.Entry
		want    []string
	}{
		"every request": {[]l7.Entry{pool(on("", "/"))}, []string{"pool if PATH STARTS_WITH /"}},
		"a whole host":  {[]l7.Entry{pool(on("A.test", "/"))}, []string{"pool if " + hostA}},
		"text stays text": {
			[]l7.Entry{pool(exactly("", "/a#'b")), pool(on("", "", l7.Header{Name: "X-A", Value: "-i"}))},
			[]string{`pool if PATH REGEX ^/a\x23\x27b$`, "pool if HEADER x-a REGEX ^-i$"},
		},
		"covered entries": {
			[]l7.Entry{pool(on("", "/a/")), redirect(on("", "/a")), pool(exactly("a.test", "/a/b"))},
			[]string{"pool if PATH REGEX ^/a(/|$)"},
		},
		"a redirect excludes only the earlier pools that overlap it": {
			[]l7.Entry{pool(exactly("a.test", "/x")), pool(on("", "/y")), redirect(on("a.test", "")), pool(on("", "/z"))},
			[]string{
				"pool if " + hostA + ", PATH EQUAL_TO /x",
				"pool if PATH REGEX ^/y(/|$)",
				"https://example.com if " + hostA + ", not PATH REGEX ^/x$|^/y(/|$)",
				"pool if PATH REGEX ^/z(/|$)",
			},
		},
		"an exception of two conditions splits a redirect": {
			[]l7.Entry{pool(exactly("a.test", "/x")), redirect(on("", ""))},
			[]string{
				"pool if " + hostA + ", PATH EQUAL_TO /x",
				"https://example.com if " + hostA + ", not PATH EQUAL_TO /x",
				"https://example.com if not " + hostA,
			},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			table := l7.Compile(test.entries, failurePool)
			if diff := cmp.Diff(test.want, describe(table.Policies)); diff != "" || len(table.Refused) > 0 {
				t.Errorf("refused %v; policies (-want +got):\n%s", table.Refused, diff)
			}
		})
	}
}

func TestRequestsOfARefusedRedirectFailAndReachNoLaterEntry(t *testing.T) {
	var manyHosts, longPaths []l7.Entry
	for i := range 60 {
		manyHosts = append(manyHosts, pool(on(fmt.Sprintf("h%d.test", i), "/a/x")))
		longPaths = append(longPaths, pool(on("", fmt.Sprintf("/a/%0200d", i))))
	}
	unsafe := l7.Entry{Match: on("", "/a"), Redirect: model.Redirect{URL: "https://example.com/#top", Code: 302}}

	for name, entries := range map[string][]l7.Entry{
		"too many policies": append(manyHosts, redirect(on("", "/a"))),
		"too many rules":    append(longPaths, redirect(on("", "/a"))),
		"an unsafe target":  {unsafe},
	} {
		t.Run(name, func(t *testing.T) {
			table := l7.Compile(slices.Concat(entries, []l7.Entry{pool(on("", ""))}), failurePool)
			if len(table.Refused) != 1 || table.Refused[len(entries)-1] == nil {
				t.Errorf("refused %v, want the redirect alone", table.Refused)
			}
			if got := l7test.Decide(table.Policies, l7test.Request{Host: "h1.test", Path: "/a"}); got.PoolKey != "failure" {
				t.Errorf("the request goes to %+v", got)
			}
		})
	}
}

func TestAnEntryThatFailsTheCheckGivesNoPolicy(t *testing.T) {
	table := l7.Compile([]l7.Entry{pool(on("", "", l7.Header{Name: "a#b", Value: "c"}))}, failurePool)
	if len(table.Policies) > 0 || table.Refused[0] == nil {
		t.Errorf("got %+v", table)
	}
}

func TestPoliciesDecideAsTheFirstMatchingEntry(t *testing.T) {
	var matched, redirected int
	for seed := range uint64(400) {
		generator := l7test.NewGenerator(seed)
		entries := generator.Entries(1 + int(seed%14))
		table := l7.Compile(entries, failurePool)
		checkTable(t, table, l7.Count(entries))

		for range 40 {
			request := generator.Request(entries)
			var want, got string
			if i := l7test.First(entries, request); i >= 0 {
				want = entries[i].Label
				matched++
			}
			if policy := l7test.Decide(table.Policies, request); policy != nil {
				got = policy.Label
				redirected += min(policy.Redirect.Code, 1)
			}
			if got != want {
				t.Fatalf("seed %d: %+v goes to %q, want %q\n%+v", seed, request, got, want, entries)
			}
		}
	}
	if matched < 8000 || redirected < 2000 {
		t.Errorf("only %d requests matched and %d were redirected, so the generator tests little", matched, redirected)
	}
}

// inertValue is visible ASCII without "#", quotes and what HTML escapes, and does not start with a hyphen.
var inertValue = regexp.MustCompile(`^[A-Za-z0-9/^][!$%(-;=?-~]{0,254}$`)

func checkTable(t *testing.T, table l7.Table, counted int) {
	t.Helper()
	if len(table.Refused) > 0 || counted < len(table.Policies) {
		t.Fatalf("refused %v, and counted %d of %d policies", table.Refused, counted, len(table.Policies))
	}
	seen := map[string]bool{}
	for _, policy := range table.Policies {
		condition := model.Condition(policy.Rules)
		if seen[condition] || len(policy.Rules) == 0 || len(policy.Rules) > model.MaxRules {
			t.Fatalf("the rules %q are repeated, missing or too many", condition)
		}
		seen[condition] = true
		for _, rule := range policy.Rules {
			if !inertValue.MatchString(rule.Value) {
				t.Fatalf("HAProxy would not read %s as text", rule)
			}
		}
	}
}

func TestEntriesOfAnotherHostChangeNoPolicy(t *testing.T) {
	for seed := range uint64(100) {
		entries := slices.DeleteFunc(l7test.NewGenerator(seed).Entries(12),
			func(entry l7.Entry) bool { return entry.Match.Host.Name == "" })
		others := []l7.Entry{pool(on("other.test", "/a")), redirect(on("other.test", ""))}

		alone := l7.Compile(entries, failurePool).Policies
		together := l7.Compile(slices.Concat(others, entries), failurePool).Policies
		if diff := cmp.Diff(describe(alone), describe(together[len(others):])); diff != "" {
			t.Fatalf("seed %d (-alone +together):\n%s", seed, diff)
		}
	}
}

func TestCompareGivesThePrecedenceOfTheGatewayAPI(t *testing.T) {
	header := l7.Header{Name: "a", Value: "b"}
	bestFirst := []l7.Match{
		on("a.test", ""), on("*.long.example", ""), {Host: l7.Host{Name: "*.example", OneLabel: true}},
		on("*.example", "/a"), exactly("", "/"), on("", "/a/b"), on("", "/a", header), on("", "/a/"), on("", "/"),
	}
	for i, a := range bestFirst {
		for _, b := range bestFirst[i+1:] {
			if l7.Compare(a, b) >= 0 || l7.Compare(b, a) <= 0 {
				t.Errorf("%+v does not come before %+v", a, b)
			}
		}
	}
	if l7.Compare(on("", "/a"), on("", "/a/")) != 0 {
		t.Error("a trailing slash breaks a tie")
	}
}
