package l7test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
)

// Generator makes random tables and requests. It draws on few words, so that entries overlap and requests match. Most
// of the words mean something to HAProxy's parser or in a regular expression.
type Generator struct {
	random   *rand.Rand
	segments []string
	names    []string
	values   []string
}

// NewGenerator returns a generator whose results depend on the seed alone.
func NewGenerator(seed uint64) *Generator {
	g := &Generator{random: rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // tests must be repeatable
	awkward := []string{
		"a#b", "#", "it's", `"`, `"a"`, `a\`, `\x61`, "$HOME", "${a}", "%[src]", "%2F", "a.b", ".*", "a|b", "(a", "a)",
		"[a", "a+", "^a", "a$", "{1}", "-i", "--", "a;b", "é", "a b", "a || b", "a?b", "A",
		"a&b", "<a>",
	}
	g.segments = []string{"a", "ab", pick(g, awkward...), pick(g, awkward...)}
	g.values = []string{"a", "ab", pick(g, awkward...), pick(g, awkward...)}
	g.names = []string{"Version", "version", pick(g, "X-a.b", "x_a", "x!*+", "x^`|~", "-x")}
	return g
}

func pick[T any](g *Generator, choices ...T) T { return choices[g.random.IntN(len(choices))] }

func (g *Generator) oneIn(n int) bool { return g.random.IntN(n) == 0 }

// Entries returns a table whose entries all pass l7.Check, and each have a pool or a redirect of their own. Most tables
// are in the order of l7.Compare.
func (g *Generator) Entries(count int) []l7.Entry {
	entries := make([]l7.Entry, count)
	for i := range entries {
		name := fmt.Sprintf("entry-%d", i)
		entries[i] = l7.Entry{Label: name, Match: g.match()}
		code := pick(g, 301, 302, 303, 307, 308)
		switch g.random.IntN(6) {
		case 0:
			entries[i].Redirect = model.Redirect{Prefix: "https://" + name + ".example:8443", Code: code}
		case 1:
			entries[i].Redirect = model.Redirect{URL: "http://" + name + ".example/._~:@!()*+,;=-?a=b", Code: code}
		default:
			entries[i].PoolKey = name
		}
	}
	if !g.oneIn(4) {
		slices.SortStableFunc(entries, func(a, b l7.Entry) int { return l7.Compare(a.Match, b.Match) })
	}
	return entries
}

func (g *Generator) match() l7.Match {
	m := l7.Match{
		Host: l7.Host{
			Name:     pick(g, "", "", "a.example", "A.example", "b.example", "b.a.example", "*.example", "*.a.example"),
			OneLabel: g.oneIn(2),
		},
		Path: l7.Path{Value: g.path(), Exact: g.oneIn(3)},
	}
	for range pick(g, 0, 0, 0, 1, 1, 2) {
		m.Headers = append(m.Headers, l7.Header{Name: pick(g, g.names...), Value: pick(g, g.values...)})
	}
	return m
}

func (g *Generator) path() string {
	var path string
	for range g.random.IntN(3) {
		path += "/" + pick(g, g.segments...)
	}
	return path + pick(g, "", "", "/")
}

// Request returns a request that HTTP allows. It is made to meet one of the entries, or to miss it narrowly.
func (g *Generator) Request(entries []l7.Entry) Request {
	aim := pick(g, entries...).Match
	r := Request{Host: g.hostNear(aim.Host.Name), Path: g.pathNear(aim.Path.Value), Header: http.Header{}}
	for _, header := range slices.Concat(aim.Headers, g.match().Headers) {
		value := header.Value
		if g.oneIn(3) {
			value = pick(g, value+"b", "b"+value, strings.ToUpper(value), "b, "+value, value+" ,b", value[:1], "")
		}
		r.Header.Add(header.Name, value)
	}
	return r
}

func (g *Generator) hostNear(name string) string {
	if name == "" {
		name = pick(g, "a.example", "b.a.example", "example", "other.test")
	}
	name = strings.Replace(name, "*", pick(g, "a", "b", "c", "c.b"), 1)
	if g.oneIn(4) {
		name = pick(g, strings.ToUpper(name), "x"+name, "x."+name, name+"x", name+".test", strings.Replace(name, ".", "x", 1))
	}
	return name + pick(g, "", "", ":80", ":8443")
}

func (g *Generator) pathNear(path string) string {
	if g.oneIn(2) {
		path = pick(g, path+g.path(), path+"b", path+"?a=/a", "/b"+path, strings.ToUpper(path),
			strings.TrimRight(path, "/"), strings.ReplaceAll(path, ".", "x"))
	}
	// HAProxy refuses a path with any of these. What is left shows a rule whose value was cut there.
	if end := strings.IndexAny(path, "# éÉ"); end >= 0 {
		path = path[:end]
	}
	return "/" + strings.TrimPrefix(path, "/")
}
