package gateway_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/gateway"
	"cleat/internal/lb/l7/l7test"
)

func TestRandomRoutesAnswerAsTheSpecificationSays(t *testing.T) {
	s := newScene(t, plainHTTP)
	seen := map[string]int{}
	for seed := range uint64(400) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		s.gateway.Spec.Listeners = d.listeners()
		s.objects.HTTPRoutes = nil
		for i := range 1 + d.IntN(5) {
			s.objects.HTTPRoutes = append(s.objects.HTTPRoutes, d.route(i, s.gateway.Spec.Listeners))
		}
		request := s.build()
		if anyIsRefused(request) {
			seen["skipped"]++
			continue
		}

		for range 40 {
			r := d.request()
			got, want := answer(request.Model, 80, r), specified(s.gateway, s.objects.HTTPRoutes, r)
			if got != want {
				t.Fatalf("seed %d: %+v gets %q, want %q", seed, r, got, want)
			}
			seen[strings.Fields(want)[0]]++
		}
	}

	for _, outcome := range []string{"a", "other/b", "302", "not-found", "server-error"} {
		if seen[outcome] < 100 {
			t.Errorf("only %d requests ended in %q: %v", seen[outcome], outcome, seen)
		}
	}
	if seen["skipped"] > 20 {
		t.Errorf("%d seeds passed a limit of Octavia's redirects", seen["skipped"])
	}
}

// anyIsRefused finds the few tables with a redirect that Octavia cannot put behind the better matches.
func anyIsRefused(request *gateway.Request) bool {
	return slices.ContainsFunc(request.Routes(), func(key gateway.RouteKey) bool {
		return strings.Contains(routeRemarks(request, key), "UnsupportedValue")
	})
}

type dice struct{ *rand.Rand }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) hostnames(count int) []v1.Hostname {
	all := []v1.Hostname{"x.test", "a.x.test", "b.a.x.test", "*.test", "*.x.test", "*.a.x.test", "y.test"}
	d.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:count]
}

func (d dice) listeners() []v1.Listener {
	var listeners []v1.Listener
	for i, name := range d.hostnames(1 + d.IntN(4)) {
		from := v1.FromNamespaces(d.pick("All", "All", "Same"))
		listeners = append(listeners, v1.Listener{
			Name: v1.SectionName(fmt.Sprint("l", i)), Port: 80, Protocol: v1.HTTPProtocolType, Hostname: &name,
			AllowedRoutes: &v1.AllowedRoutes{Namespaces: &v1.RouteNamespaces{From: &from}},
		})
	}
	if d.IntN(2) == 0 {
		listeners[0].Hostname = nil
	}
	return listeners
}

func (d dice) route(index int, listeners []v1.Listener) *v1.HTTPRoute {
	route := &v1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{
		Namespace:         d.pick("shop", "other"),
		Name:              fmt.Sprint(d.pick("m", "n"), index),
		CreationTimestamp: metav1.NewTime(time.Unix(d.Int64N(3), 0)),
	}}
	parent := v1.ParentReference{Namespace: new(v1.Namespace("shop")), Name: "edge"}
	if d.IntN(2) == 0 {
		parent.SectionName = &listeners[d.IntN(len(listeners))].Name
	}
	route.Spec.ParentRefs = []v1.ParentReference{parent}
	route.Spec.Hostnames = d.hostnames(d.IntN(3))
	for range 1 + d.IntN(3) {
		route.Spec.Rules = append(route.Spec.Rules, d.rule())
	}
	return route
}

func (d dice) rule() v1.HTTPRouteRule {
	var rule v1.HTTPRouteRule
	for range 1 + d.IntN(2) {
		match := v1.HTTPRouteMatch{Path: &v1.HTTPPathMatch{
			Type:  new(v1.PathMatchType(d.pick("Exact", "PathPrefix", "PathPrefix"))),
			Value: new(d.pick("/", "/", "/p", "/p/", "/p/q", "/pq", "/p.q")),
		}}
		for range max(0, d.IntN(5)-2) {
			match.Headers = append(match.Headers,
				v1.HTTPHeaderMatch{Name: v1.HTTPHeaderName(d.pick("one", "One", "two")), Value: d.pick("v", "v#w")})
		}
		rule.Matches = append(rule.Matches, match)
	}

	if d.IntN(6) == 0 {
		redirect := &v1.HTTPRequestRedirectFilter{Hostname: new(v1.PreciseHostname(d.pick("r.test", "s.test")))}
		rule.Filters = []v1.HTTPRouteFilter{{Type: v1.HTTPRouteFilterRequestRedirect, RequestRedirect: redirect}}
		return rule
	}
	rule.BackendRefs = make([]v1.HTTPBackendRef, 1)
	rule.BackendRefs[0].Name, rule.BackendRefs[0].Port = v1.ObjectName(d.pick("a", "b", "c", "gone")), new(int32(80))
	return rule
}

func (d dice) request() l7test.Request {
	r := l7test.Request{
		Host: d.pick("x.test", "a.x.test", "A.X.test", "b.a.x.test", "c.a.x.test", "ax.test", "y.test", "test") +
			d.pick("", ":80"),
		Path:   d.pick("/", "/p", "/P", "/p/", "/p/q", "/p/q/r", "/pq", "/p.q", "/z") + d.pick("", "?p"),
		Header: http.Header{},
	}
	for range d.IntN(3) {
		r.Header.Set(d.pick("one", "two"), d.pick("v", "v#w"))
	}
	return r
}

// specified routes one request by the words of the specification. It shares no code with the package.
func specified(g *v1.Gateway, routes []*v1.HTTPRoute, r l7test.Request) string {
	host, _, _ := strings.Cut(strings.ToLower(r.Host), ":")
	listener := bestListener(g, host)
	if listener == nil {
		return "not-found"
	}

	routes = slices.Clone(routes)
	slices.SortFunc(routes, func(a, b *v1.HTTPRoute) int {
		return slices.Compare(
			[]string{a.CreationTimestamp.String(), a.Namespace + "/" + a.Name},
			[]string{b.CreationTimestamp.String(), b.Namespace + "/" + b.Name})
	})

	best, result := []int{0}, "not-found"
	for _, route := range routes {
		byHost := routeScore(listener, route, host)
		for _, rule := range route.Spec.Rules {
			for _, match := range rule.Matches {
				byMatch := matchScore(match, r)
				score := append([]int{byHost}, byMatch...)
				if byHost > 0 && byMatch != nil && slices.Compare(score, best) > 0 {
					best, result = score, resultOf(route, rule, r)
				}
			}
		}
	}
	return result
}

func bestListener(g *v1.Gateway, host string) (best *v1.Listener) {
	bestScore := 0
	for _, l := range g.Spec.Listeners {
		if score := hostScore(ptr.Deref(l.Hostname, ""), host); score > bestScore {
			best, bestScore = &l, score
		}
	}
	return best
}

// hostScore is zero for no match, and the higher the more specific the name is.
func hostScore(name v1.Hostname, host string) int {
	switch {
	case name == "":
		return 1
	case string(name) == host:
		return 1000
	case name[0] == '*' && strings.HasSuffix(host, string(name[1:])):
		return len(name)
	default:
		return 0
	}
}

func routeScore(l *v1.Listener, route *v1.HTTPRoute, host string) (score int) {
	selected := ptr.Deref(route.Spec.ParentRefs[0].SectionName, l.Name) == l.Name
	allowed := *l.AllowedRoutes.Namespaces.From == v1.NamespacesFromAll || route.Namespace == "shop"
	if !selected || !allowed {
		return 0
	}
	if len(route.Spec.Hostnames) == 0 {
		return hostScore(ptr.Deref(l.Hostname, ""), host)
	}
	for _, name := range route.Spec.Hostnames {
		score = max(score, hostScore(name, host))
	}
	return score
}

// matchScore is nil for no match.
func matchScore(match v1.HTTPRouteMatch, r l7test.Request) []int {
	names := map[string]bool{}
	for _, header := range match.Headers {
		name := strings.ToLower(string(header.Name))
		if !names[name] && r.Header.Get(name) != header.Value {
			return nil
		}
		names[name] = true
	}

	path, _, _ := strings.Cut(r.Path, "?")
	prefix := strings.TrimSuffix(*match.Path.Value, "/")
	isExact := *match.Path.Type == v1.PathMatchExact
	switch {
	case isExact && path == *match.Path.Value:
		return []int{1000, len(names)}
	case !isExact && strings.HasPrefix(path+"/", prefix+"/"):
		return []int{len(prefix), len(names)}
	default:
		return nil
	}
}

func resultOf(route *v1.HTTPRoute, rule v1.HTTPRouteRule, r l7test.Request) string {
	if len(rule.Filters) > 0 {
		return "302 http://" + string(*rule.Filters[0].RequestRedirect.Hostname) + r.Path
	}
	if rule.BackendRefs[0].Name == "gone" {
		return "server-error"
	}
	return strings.TrimPrefix(route.Namespace+"/"+string(rule.BackendRefs[0].Name), "shop/")
}
