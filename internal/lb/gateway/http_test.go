package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/gateway"
	"cleat/internal/lb/l7"
)

const (
	partlyInvalid = "PartiallyInvalid:UnsupportedValue"
	unsupported   = "!Accepted:UnsupportedValue"
)

func TestARuleThatCannotBeServedFailsItsRequests(t *testing.T) {
	for name, rule := range map[string]string{
		"header filter":  `filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [x]}}], ` + to("b"),
		"authentication": `filters: [{type: ExternalAuth}], ` + to("b"),
		"backend filter": `backendRefs: [{name: b, port: 80, filters: [{type: URLRewrite}]}]`,
		"second filter":  `filters: [{type: RequestRedirect, requestRedirect: {hostname: b.test}}, {type: CORS}]`,
		"timeouts":       `timeouts: {request: 1s}, ` + to("b"),
		"retry":          `retry: {attempts: 2}, ` + to("b"),
		"persistence":    `sessionPersistence: {}, ` + to("b"),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, plainHTTP)
			wide := s.httpRoute("wide", `rules: [{`+to("a")+`}]`)
			whole := s.httpRoute("whole", `rules: [{matches: [{path: {value: /x}}], `+rule+`}]`)
			part := s.httpRoute("part", `rules: [{matches: [{path: {value: /fine}}], `+to("c")+`},
				{matches: [{path: {value: /y}}], `+rule+`}]`)
			request := s.build()

			wantAnswers(t, request, 80, map[string]string{
				"h/": "a", "h/x/1": "server-error", "h/y": "server-error", "h/fine": "c",
			})
			wantEqual(t, "the routes",
				[]string{routeRemarks(request, wide), routeRemarks(request, whole), routeRemarks(request, part)},
				[]string{"ok", unsupported, partlyInvalid})
			wantEqual(t, "attachedRoutes", request.GatewayStatus(served()).Listeners[0].AttachedRoutes, 2)

			message := request.RouteStatus(part, v1.RouteStatus{}).Parents[0].Conditions[2].Message
			if !strings.HasPrefix(message, "Dropped Rule spec.rules[1]: ") {
				t.Errorf("the message is %q", message)
			}
		})
	}
}

func TestAnUnsupportedMatchFailsOnlyRequestsOfItsOwnRoute(t *testing.T) {
	for name, match := range map[string]string{
		"method":       `path: {value: /api}, method: POST`,
		"query":        `path: {value: /api}, queryParams: [{name: q, value: "1"}]`,
		"header regex": `path: {value: /api}, headers: [{type: RegularExpression, name: h, value: "a.*"}]`,
		"header comma": `path: {value: /api}, headers: [{name: h, value: "a,b"}]`,
		"path regex":   `path: {type: RegularExpression, value: "^/api/v[0-9]+"}`,
		"long path":    `path: {value: /api/` + strings.Repeat("x", 900) + `}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, plainHTTP)
			own := s.httpRoute("own", `hostnames: [own.test], rules: [{`+to("a")+`}, {matches: [{`+match+`}], `+to("b")+`},
				{matches: [{path: {type: Exact, value: /api/health}}], `+to("c")+`}]`)
			stranger := s.httpRoute("stranger", `hostnames: [shared.test], rules: [{matches: [{`+match+`}], `+to("b")+`}]`)
			s.httpRoute("victim", `hostnames: [shared.test], rules: [{`+to("a")+`}]`)
			request := s.build()

			wantAnswers(t, request, 80, map[string]string{
				"own.test/": "a", "own.test/api/v1": "server-error", "own.test/api/health": "c", "shared.test/api/v1": "a",
			})
			wantEqual(t, "the partly valid route", routeRemarks(request, own), partlyInvalid)
			wantEqual(t, "the invalid route", routeRemarks(request, stranger), unsupported)
		})
	}
}

func TestRedirects(t *testing.T) {
	const fullPath = `path: {type: ReplaceFullPath, replaceFullPath: `
	for _, test := range []struct {
		hostnames, filter string
		port              int
		want              string
	}{
		{"", `hostname: b.test`, 80, "302 http://b.test/x?q"},
		{"", `hostname: b.test, statusCode: 308`, 8080, "308 http://b.test:8080/x?q"},
		{"", `hostname: b.test`, 443, "302 https://b.test/x?q"},
		{"", `hostname: b.test, scheme: http`, 443, "302 http://b.test/x?q"},
		{"", `hostname: b.test, port: 80`, 8080, "302 http://b.test/x?q"},
		{"a.test", `scheme: https`, 8080, "302 https://a.test/x?q"},
		{"a.test", `scheme: https, port: 8443`, 80, "302 https://a.test:8443/x?q"},
		{"a.test", fullPath + `/new}`, 80, "302 http://a.test/new"},
		{"a.test", fullPath + `.evil.test}`, 80, "302 http://a.test/.evil.test"},
		{"", `scheme: https, statusCode: 301`, 80, "to-https-301"},
		{`"*.test"`, `scheme: https`, 80, "to-https-302"},
		{"", `scheme: https, statusCode: 200`, 80, "server-error"},
		{"", `scheme: https, port: 8443`, 80, "server-error"},
		{"", fullPath + `/new}`, 80, "server-error"},
		{"a.test", `scheme: ftp`, 80, "server-error"},
		{"a.test", `path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}`, 80, "server-error"},
	} {
		t.Run(fmt.Sprint(test.hostnames, " ", test.filter), func(t *testing.T) {
			s := newScene(t, plainHTTP+`, {name: alt, port: 8080, protocol: HTTP},
				{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: cert}]}}`)
			key := s.httpRoute("r", fmt.Sprintf(`parentRefs: [{name: edge, port: %d}], hostnames: [%s],
				rules: [{filters: [{type: RequestRedirect, requestRedirect: {%s}}]}]`, test.port, test.hostnames, test.filter))
			request := s.build()

			wantAnswers(t, request, test.port, map[string]string{"a.test/x?q": test.want})
			wantEqual(t, "the route is refused", routeRemarks(request, key) == unsupported, test.want == "server-error")
		})
	}
}

func TestARedirectToTheRequestsHostNeedsTheResponder(t *testing.T) {
	s := newScene(t, plainHTTP)
	s.env.Responder = types.NamespacedName{}
	key := s.httpRoute("r", `rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]`)
	wantEqual(t, "the route", routeRemarks(s.build(), key), unsupported)
}

func TestAListenerIsFencedOnlyAgainstARouteThatReachesIn(t *testing.T) {
	s := newScene(t, plainHTTP+`, {name: own, port: 80, protocol: HTTP, hostname: own.test}`)
	s.httpRoute("elsewhere", `parentRefs: [{name: edge, sectionName: http}], hostnames: [b.test, own.test],
		rules: [{`+to("b")+`}]`)
	wantEqual(t, "policies", len(s.build().Model.Listeners[0].Policies), 1)

	s.httpRoute("wide", `parentRefs: [{name: edge, sectionName: http}], rules: [{`+to("a")+`}]`)
	wantAnswers(t, s.build(), 80, map[string]string{"own.test/": "not-found", "b.test/": "b", "c.test/": "a"})
}

func TestTheLimitRefusesTheNewestRoutesWhole(t *testing.T) {
	s := newScene(t, plainHTTP+`, {name: alt, port: 8080, protocol: HTTP}`)
	add := func(name, parent string, paths int) gateway.RouteKey {
		var matches []string
		for i := range paths {
			matches = append(matches, fmt.Sprintf("{path: {value: /%s/%d}}", name, i))
		}
		return s.httpRoute(name, `parentRefs: [`+parent+`],
			rules: [{matches: [`+strings.Join(matches, ",")+`], `+to("a")+`}]`)
	}
	old := add("old", `{name: edge, port: 80}`, l7.MaxPolicies-2)
	big := add("big", `{name: edge}`, 3)
	small := add("small", `{name: edge}`, 2)
	request := s.build()

	wantEqual(t, "the routes",
		[]string{routeRemarks(request, old), routeRemarks(request, big), routeRemarks(request, small)},
		[]string{"ok", unsupported, "ok"})
	wantAnswers(t, request, 80, map[string]string{"h/old/0": "a", "h/big/0": "not-found", "h/small/1": "a"})
	wantAnswers(t, request, 8080, map[string]string{"h/big/0": "not-found", "h/small/1": "a"})
}

func TestANewRouteDoesNotCostAnOlderOneItsRedirect(t *testing.T) {
	s := newScene(t, plainHTTP)
	old := s.httpRoute("old", `rules: [{filters: [{type: RequestRedirect, requestRedirect: {hostname: b.test}}]}]`)
	var last gateway.RouteKey
	for i := range 40 {
		last = s.httpRoute(fmt.Sprint("r", i), fmt.Sprintf(`rules: [{matches: [{path: {value: /p%d},
			headers: [{name: x%d, value: v}, {name: z%d, value: v}]}], %s}]`, i, i, i, to("a")))
	}
	request := s.build()

	wantEqual(t, "the redirect", routeRemarks(request, old), "ok")
	wantEqual(t, "the newest route", routeRemarks(request, last), unsupported)
	wantAnswers(t, request, 80, map[string]string{"h/": "302 http://b.test/", "h/p0 x0=v z0=v": "a"})
}

func TestBackendReferences(t *testing.T) {
	const (
		foreign  = `{name: a, namespace: other, port: 80}`
		fromShop = `from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: shop}]`
		toAll    = `to: [{group: "", kind: Service}]`
	)
	for _, test := range []struct{ name, ref, grant, wantReason, want string }{
		{"none", ``, ``, "", "server-error"},
		{"weight zero", `{name: a, port: 80, weight: 0}`, ``, "", "server-error"},
		{"no Service", `{name: gone, port: 80}`, ``, "BackendNotFound", "server-error"},
		{"no port", `{name: a}`, ``, "BackendNotFound", "server-error"},
		{"kind", `{name: a, kind: Bucket, port: 80}`, ``, "InvalidKind", "server-error"},
		{"asks for TLS", `{name: c, port: 80}`, ``, "UnsupportedProtocol", "server-error"},
		{"TLS on another port", `{name: b, port: 80}`, ``, "", "b"},
		{"no grant", foreign, ``, "RefNotPermitted", "server-error"},
		{"granted", foreign, fromShop + ", " + toAll, "", "other/a"},
		{"granted by name", foreign, fromShop + `, to: [{group: "", kind: Service, name: a}]`, "", "other/a"},
		{"other name", foreign, fromShop + `, to: [{group: "", kind: Service, name: b}]`, "RefNotPermitted", "server-error"},
		{"other kind", foreign, strings.Replace(fromShop, "HTTP", "TCP", 1) + ", " + toAll,
			"RefNotPermitted", "server-error"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t, plainHTTP)
			s.objects.Grants = []*v1.ReferenceGrant{
				decode[v1.ReferenceGrant](t, `{metadata: {namespace: other}, spec: {`+test.grant+`}}`),
				decode[v1.ReferenceGrant](t, `{metadata: {namespace: shop}, spec: {`+fromShop+", "+toAll+`}}`),
			}
			s.objects.BackendTLSPolicies = []*v1.BackendTLSPolicy{decode[v1.BackendTLSPolicy](t, `{
				metadata: {namespace: shop}, spec: {targetRefs: [
				{kind: Service, name: c, sectionName: main}, {kind: Service, name: b, sectionName: admin}]}}`)}
			key := s.httpRoute("r", `rules: [{backendRefs: [`+test.ref+`]}]`)
			request := s.build()

			want := "ok"
			if test.wantReason != "" {
				want = "!ResolvedRefs:" + test.wantReason
			}
			wantEqual(t, "the route", routeRemarks(request, key), want)
			wantAnswers(t, request, 80, map[string]string{"h/": test.want})
		})
	}
}

func TestWeightsReachTheMembers(t *testing.T) {
	s := newScene(t, `{name: tcp, port: 80, protocol: TCP}`)
	s.route(gateway.KindTCPRoute, "r", `rules: [{backendRefs: [{name: a, port: 80, weight: 3}, {name: b, port: 80}]}]`)
	s.Allocate(s.build().Request)

	split := s.build().Model.Pools[0].NodePorts()
	if len(split) != 2 {
		t.Fatalf("the pool has the node ports %v", split)
	}
	ratio := float64(*split[0].Weight) / float64(*split[1].Weight)
	if ratio < 2.9 || ratio > 3.1 {
		t.Errorf("the weights are %d and %d, want 3 to 1", *split[0].Weight, *split[1].Weight)
	}
}

func TestTheStatusTellsWhenAnInvalidBackendsShareMoves(t *testing.T) {
	for _, test := range []struct {
		hasResponder bool
		weight       int
		want         bool
	}{{false, 1, true}, {false, 0, false}, {true, 1, false}} {
		s := newScene(t, plainHTTP)
		if !test.hasResponder {
			s.env.Responder = types.NamespacedName{}
		}
		key := s.httpRoute("r",
			fmt.Sprintf(`rules: [{backendRefs: [{name: a, port: 80}, {name: gone, port: 80, weight: %d}]}]`, test.weight))

		resolved := s.build().RouteStatus(key, v1.RouteStatus{}).Parents[0].Conditions[1]
		wantEqual(t, "the reason", resolved.Reason, "BackendNotFound")
		wantEqual(t, resolved.Message, strings.Contains(resolved.Message, "goes to the other backends"), test.want)
	}
}

func TestATimeoutOfZeroIsServed(t *testing.T) {
	s := newScene(t, plainHTTP)
	key := s.httpRoute("r", `rules: [{timeouts: {request: 0s, backendRequest: 0ms}, `+to("a")+`}]`)
	request := s.build()

	wantEqual(t, "the route", routeRemarks(request, key), "ok")
	wantAnswers(t, request, 80, map[string]string{"h/": "a"})
}

func TestTheHostsOfAnotherListenerDoNotCountAgainstARoute(t *testing.T) {
	s := newScene(t, plainHTTP+`, {name: own, port: 80, protocol: HTTP, hostname: "*.own.test"}`)
	var matches []string
	for i := range 128 {
		matches = append(matches, fmt.Sprintf("{path: {value: /%d}}", i))
	}
	key := s.httpRoute("r", `parentRefs: [{name: edge, sectionName: http}],
		hostnames: [a.own.test, b.own.test, c.own.test, d.test, e.test],
		rules: [{matches: [`+strings.Join(matches, ",")+`], `+to("a")+`}]`)
	request := s.build()

	wantEqual(t, "the route", routeRemarks(request, key), "ok")
	wantAnswers(t, request, 80, map[string]string{"a.own.test/0": "not-found", "d.test/0": "a", "e.test/0": "a"})
}
