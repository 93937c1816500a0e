package gateway_test

import (
	"fmt"
	"testing"

	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/model"
)

const (
	plainHTTPS  = `{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: cert}]}}`
	passthrough = `protocol: TLS, tls: {mode: Passthrough}`
)

func portsOf(want *model.LoadBalancer) string {
	var ports []string
	for _, l := range want.Listeners {
		ports = append(ports, fmt.Sprint(l.Protocol, ":", l.PortNumber))
	}
	return fmt.Sprint(ports)
}

func TestListenerValidation(t *testing.T) {
	const (
		invalid    = " !Programmed:Invalid"
		noProtocol = "[] !Accepted:UnsupportedProtocol" + invalid
		clash      = "[] !Accepted:ProtocolConflict" + invalid + " Conflicted:ProtocolConflict"
		twin       = "[HTTPRoute] !Accepted:HostnameConflict" + invalid + " Conflicted:HostnameConflict"
		overlap    = "[HTTPRoute] OverlappingTLSConfig:OverlappingHostnames"
		partly     = "Accepted:ListenersNotValid"
		refused    = "!Accepted:ListenersNotValid" + invalid
		unresolved = "!ResolvedRefs:ListenersNotResolved"
	)
	for _, test := range []struct {
		name, listeners, tls string
		layer4Only           bool
		wantGateway          string
		wantListeners        []string
		wantPorts            string
	}{
		{
			name: "TCP and UDP on one port", listeners: `{name: t, port: 53, protocol: TCP}, {name: u, port: 53, protocol: UDP}`,
			wantGateway: "ok", wantListeners: []string{"[TCPRoute] ok", "[UDPRoute] ok"}, wantPorts: "[TCP:53 UDP:53]",
		},
		{
			name: "unknown protocol", listeners: plainHTTP + `, {name: x, port: 80, protocol: QUIC}`,
			wantGateway: partly, wantListeners: []string{"[HTTPRoute] ok", noProtocol}, wantPorts: "[HTTP:80]",
		},
		{
			name: "no layer 7", listeners: plainHTTP + `, {name: t, port: 443, ` + passthrough + `}`, layer4Only: true,
			wantGateway: partly, wantListeners: []string{noProtocol, "[TLSRoute] ok"}, wantPorts: "[TCP:443]",
		},
		{
			name: "two protocols", listeners: plainHTTP + `, {name: t, port: 80, protocol: TCP}`,
			wantGateway: refused, wantListeners: []string{clash, clash}, wantPorts: "[]",
		},
		{
			name: "two TLS modes",
			listeners: `{name: p, port: 443, hostname: a.test, ` + passthrough + `},
				{name: t, port: 443, protocol: TLS, tls: {}}`,
			wantGateway: refused, wantListeners: []string{clash, clash}, wantPorts: "[]",
		},
		{
			name: "one hostname twice", listeners: plainHTTP + `, {name: twin, port: 80, protocol: HTTP}`,
			wantGateway: refused, wantListeners: []string{twin, twin}, wantPorts: "[]",
		},
		{
			name: "TLS termination", listeners: `{name: t, port: 443, protocol: TLS, tls: {mode: Terminate}}`,
			wantGateway: refused, wantListeners: []string{"[] " + unsupported + invalid}, wantPorts: "[]",
		},
		{
			name:        "TLS options",
			listeners:   `{name: h, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: cert}], options: {a/b: c}}}`,
			wantGateway: refused, wantListeners: []string{"[HTTPRoute] " + unsupported + invalid}, wantPorts: "[]",
		},
		{
			name:        "client certificates on all ports but one",
			listeners:   plainHTTPS + `, {name: open, port: 8443, protocol: HTTPS, tls: {certificateRefs: [{name: cert}]}}`,
			tls:         `frontend: {default: {validation: {}}, perPort: [{port: 8443, tls: {}}]}`,
			wantGateway: partly, wantListeners: []string{"[HTTPRoute] " + unsupported + invalid, "[HTTPRoute] ok"},
			wantPorts: "[TERMINATED_HTTPS:8443]",
		},
		{
			name: "certificate for backends", listeners: plainHTTP, tls: `backend: {clientCertificateRef: {name: cert}}`,
			wantGateway:   "!ResolvedRefs:InvalidClientCertificateRef",
			wantListeners: []string{"[HTTPRoute] ok"}, wantPorts: "[HTTP:80]",
		},
		{
			name: "overlapping hostnames", listeners: plainHTTPS +
				`, {name: b, port: 443, hostname: b.test, protocol: HTTPS, tls: {certificateRefs: [{name: cert2}]}}`,
			wantGateway: "ok", wantListeners: []string{overlap, overlap}, wantPorts: "[TERMINATED_HTTPS:443]",
		},
		{
			name: "kinds", listeners: `{name: a, port: 80, protocol: HTTP, allowedRoutes: {kinds: [{kind: TCPRoute}]}},
				{name: b, port: 81, protocol: HTTP, allowedRoutes: {kinds: [{kind: GRPCRoute}, {kind: HTTPRoute}]}}`,
			wantGateway: unresolved, wantPorts: "[HTTP:81]", wantListeners: []string{
				"[]" + invalid + " !ResolvedRefs:InvalidRouteKinds", "[HTTPRoute] !ResolvedRefs:InvalidRouteKinds",
			},
		},
		{
			name:        "certificate of another kind",
			listeners:   `{name: h, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: cert, kind: Vault}]}}`,
			wantGateway: "!Programmed:Invalid " + unresolved, wantPorts: "[]",
			wantListeners: []string{"[HTTPRoute]" + invalid + " !ResolvedRefs:InvalidCertificateRef"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t, test.listeners)
			s.env.Layer4Only = test.layer4Only
			s.gateway.Spec.TLS = decode[v1.GatewayTLSConfig](t, "{"+test.tls+"}")
			request := s.build()
			status := request.GatewayStatus(served())

			var listeners []string
			for _, l := range status.Listeners {
				var kinds []v1.Kind
				for _, kind := range l.SupportedKinds {
					kinds = append(kinds, kind.Kind)
				}
				listeners = append(listeners, fmt.Sprint(kinds, " ", remarks(l.Conditions)))
			}
			wantEqual(t, "the Gateway", remarks(status.Conditions), test.wantGateway)
			wantEqual(t, "the listeners", listeners, test.wantListeners)
			wantEqual(t, "the ports", portsOf(request.Model), test.wantPorts)
			wantEqual(t, "NeedsLoadBalancer", request.NeedsLoadBalancer(), test.wantPorts != "[]")
		})
	}
}

func TestAnUnreadableSecretKeepsItsCertificateButARevokedGrantDoesNot(t *testing.T) {
	s := newScene(t, `{name: b, port: 443, hostname: b.test, protocol: HTTPS,
		tls: {certificateRefs: [{name: far, namespace: other}]}}, `+plainHTTPS)
	s.httpRoute("r", `rules: [{`+to("a")+`}]`)
	secret := frontendtest.TLSSecret(t, "other", "far", "b.test")
	s.Add(secret)
	s.objects.Grants = []*v1.ReferenceGrant{decode[v1.ReferenceGrant](t, `{metadata: {namespace: other}, spec: {
		from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: shop}], to: [{group: "", kind: Secret}]}}`)}

	check := func(wantAnswer string, want ...string) {
		t.Helper()
		request := s.build()
		var got []string
		for _, certificate := range request.Model.Listeners[0].Certificates {
			got = append(got, fmt.Sprint(certificate.Source, " ", certificate.IsReadable()))
		}
		wantEqual(t, "the certificates", got, want)
		wantAnswers(t, request, 443, map[string]string{"a.test/": "a", "b.test/": wantAnswer})
	}

	check("a", "Secret shop/cert true", "Secret other/far true")
	s.Remove(secret)
	check("a", "Secret shop/cert true", "Secret other/far false")
	s.objects.Grants = nil
	check("not-found", "Secret shop/cert true")
}

func TestAttachment(t *testing.T) {
	const notAllowed = "!Accepted:NotAllowedByListeners"
	for _, test := range []struct{ name, kind, route, spec, want, wantCounts string }{
		{"all listeners", "HTTPRoute", "r", `parentRefs: [{name: edge}]`, "ok", "[1 0 1]"},
		{"one listener twice", "HTTPRoute", "r", `parentRefs: [{name: edge, port: 80}, {name: edge, sectionName: same}]`,
			"ok | ok", "[1 0 0]"},
		{"selected namespace", "HTTPRoute", "other/r", `hostnames: []`, "ok", "[0 1 1]"},
		{"foreign namespace", "HTTPRoute", "other/r", `parentRefs: [{name: edge, namespace: shop, port: 80}]`,
			notAllowed, "[0 0 0]"},
		{"section and port disagree", "HTTPRoute", "r", `parentRefs: [{name: edge, sectionName: same, port: 82}]`,
			"!Accepted:NoMatchingParent", "[0 0 0]"},
		{"bare domain", "HTTPRoute", "r", `parentRefs: [{name: edge, port: 82}], hostnames: [a.test]`,
			"!Accepted:NoMatchingListenerHostname", "[0 0 0]"},
		{"a Gateway of its own namespace", "HTTPRoute", "other/r", `parentRefs: [{name: edge}]`, "", "[0 0 0]"},
		{"a Service as parent", "HTTPRoute", "r", `parentRefs: [{name: edge, group: "", kind: Service}]`, "", "[0 0 0]"},
		{"wrong kind", "TCPRoute", "r", `rules: []`, notAllowed, "[0 0 0]"},
		{"gRPC", "GRPCRoute", "r", `rules: [{` + to("a") + `}]`, notAllowed, "[0 0 0]"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t, `{name: same, port: 80, protocol: HTTP},
				{name: selected, port: 81, protocol: HTTP,
					allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: other}}}}},
				{name: all, port: 82, protocol: HTTP, hostname: "*.a.test", allowedRoutes: {namespaces: {from: All}}}`)
			key := s.route(test.kind, test.route, test.spec)
			request := s.build()

			var counts []int32
			for _, l := range request.GatewayStatus(served()).Listeners {
				counts = append(counts, l.AttachedRoutes)
			}
			wantEqual(t, "the route", routeRemarks(request, key), test.want)
			wantEqual(t, "attachedRoutes", fmt.Sprint(counts), test.wantCounts)
			wantEqual(t, "the route is listed", len(request.Routes()) == 1, test.want != "")
		})
	}
}

func TestTheOldestRouteHasALayer4Port(t *testing.T) {
	for _, test := range []struct{ kind, protocol, wantNewer string }{
		{gateway.KindTCPRoute, "protocol: TCP", "ok"},
		{gateway.KindUDPRoute, "protocol: UDP", "ok"},
		{gateway.KindTLSRoute, passthrough, unsupported},
	} {
		t.Run(test.kind, func(t *testing.T) {
			s := newScene(t, `{name: l, port: 443, `+test.protocol+`}`)
			wantEqual(t, "the pool without a route", s.build().Model.Listeners[0].PoolKey, "")

			older := s.route(test.kind, "z", `rules: [{`+to("a")+`}]`)
			newer := s.route(test.kind, "a", `rules: [{`+to("b")+`}]`)
			request := s.build()
			wantEqual(t, "the pool", poolName(request.Model.Listeners[0].PoolKey), "a")
			wantEqual(t, "the older route", routeRemarks(request, older), "ok")
			wantEqual(t, "the newer route", routeRemarks(request, newer), test.wantNewer)
		})
	}
}

func TestATLSRouteDoesNotGetTheConnectionsOfAnotherListener(t *testing.T) {
	s := newScene(t, `{name: a, port: 443, hostname: a.test, `+passthrough+`},
		{name: b, port: 443, hostname: b.test, `+passthrough+`}`)
	one := s.route(gateway.KindTLSRoute, "one", `hostnames: [a.test], rules: [{`+to("a")+`}]`)
	s.route(gateway.KindTLSRoute, "both", `hostnames: [a.test, b.test], rules: [{`+to("b")+`}]`)
	request := s.build()

	wantEqual(t, "the route on one listener", routeRemarks(request, one), unsupported)
	wantEqual(t, "the pool", poolName(request.Model.Listeners[0].PoolKey), "b")
}
