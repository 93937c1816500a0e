package gateway_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"cleat/internal/config"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/gateway"
	"cleat/internal/lb/l7/l7test"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

const plainHTTP = `{name: http, port: 80, protocol: HTTP}`

// scene is a cluster with the Gateway shop/edge, its Secrets "cert" and "cert2", and in each of the namespaces "shop"
// and "other" the Services a, b and c on port 80. Each route is newer than the one before.
type scene struct {
	*frontendtest.Cluster

	t       *testing.T
	env     frontend.Environment
	objects gateway.Objects
	gateway *v1.Gateway
	clock   int64
}

func newScene(t *testing.T, listeners string) *scene {
	t.Helper()
	responderName := types.NamespacedName{Namespace: "system", Name: "responder"}
	s := &scene{t: t, Cluster: frontendtest.NewCluster(
		frontendtest.ResponderService(responderName),
		model.Node{Name: "node", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.5")}},
		frontendtest.TLSSecret(t, "shop", "cert", "a.test"), frontendtest.TLSSecret(t, "shop", "cert2", "b.test"),
	)}
	for _, namespace := range []string{"shop", "other"} {
		s.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"team": namespace}}})
		for _, name := range []string{"a", "b", "c"} {
			service := frontendtest.Service(namespace, name, 80)
			service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: "udp", Protocol: "UDP", Port: 80})
			s.Add(service, frontendtest.EndpointSlice(service, "10.1.0.1"))
		}
	}

	s.env = frontend.Environment{Cluster: s.Cluster, Config: config.Defaults(), Responder: responderName}
	s.objects.Classes = []*v1.GatewayClass{
		decode[v1.GatewayClass](t, `{metadata: {name: cleat}, spec: {controllerName: cleat.internal/gateway}}`),
	}
	s.gateway = decode[v1.Gateway](t, `{metadata: {namespace: shop, name: edge, uid: u1, generation: 1},
		spec: {gatewayClassName: cleat, listeners: [`+listeners+`]}}`)
	return s
}

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), &object); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return &object
}

// route adds a route that is named as in "web" or "other/web". Unless the spec has parents, it names the Gateway.
func (s *scene) route(kind, name, spec string) gateway.RouteKey {
	s.t.Helper()
	key := gateway.RouteKey{Kind: kind, NamespacedName: types.NamespacedName{Namespace: "shop", Name: name}}
	if namespace, rest, found := strings.Cut(name, "/"); found {
		key.Namespace, key.Name = namespace, rest
	}
	if !strings.Contains(spec, "parentRefs") {
		spec = "parentRefs: [{namespace: shop, name: edge}], " + spec
	}

	s.clock++
	text := fmt.Sprintf(`{metadata: {namespace: %s, name: %s, generation: 1, creationTimestamp: %q}, spec: {%s}}`,
		key.Namespace, key.Name, time.Unix(s.clock, 0).UTC().Format(time.RFC3339), spec)
	switch o := &s.objects; kind {
	case gateway.KindHTTPRoute:
		o.HTTPRoutes = append(o.HTTPRoutes, decode[v1.HTTPRoute](s.t, text))
	case gateway.KindGRPCRoute:
		o.GRPCRoutes = append(o.GRPCRoutes, decode[v1.GRPCRoute](s.t, text))
	case gateway.KindTLSRoute:
		o.TLSRoutes = append(o.TLSRoutes, decode[v1.TLSRoute](s.t, text))
	case gateway.KindTCPRoute:
		o.TCPRoutes = append(o.TCPRoutes, decode[v1.TCPRoute](s.t, text))
	case gateway.KindUDPRoute:
		o.UDPRoutes = append(o.UDPRoutes, decode[v1.UDPRoute](s.t, text))
	}
	return key
}

func (s *scene) httpRoute(name, spec string) gateway.RouteKey {
	s.t.Helper()
	return s.route(gateway.KindHTTPRoute, name, spec)
}

// to gives the backendRefs of a rule.
func to(service string) string { return "backendRefs: [{name: " + service + ", port: 80}]" }

func (s *scene) build() *gateway.Request {
	s.t.Helper()
	request := gateway.Build(s.env, s.objects, s.gateway)
	if err := request.Model.Validate(); err != nil {
		s.t.Fatalf("the model is invalid: %v", err)
	}
	return request
}

func served() gateway.Outcome {
	return gateway.Outcome{Status: &model.Status{Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}}
}

// poolName shortens the key of a pool to a Service such as "a" or "other/a", or to the responder's answer.
func poolName(key string) string {
	for _, port := range responder.Ports() {
		if strings.HasSuffix(key, fmt.Sprintf(" system/responder:%d", port.Number)) {
			return string(port.Answer)
		}
	}
	_, name, _ := strings.Cut(key, " ")
	return strings.TrimSuffix(strings.TrimPrefix(name, "shop/"), ":80")
}

// answer tells where a request ends: in a pool, as poolName has it, or in a redirect such as "302 http://a.test/x".
func answer(want *model.LoadBalancer, port int, r l7test.Request) string {
	i := slices.IndexFunc(want.Listeners, func(l model.Listener) bool { return l.PortNumber == port })
	if i < 0 {
		return "closed"
	}

	policy := l7test.Decide(want.Listeners[i].Policies, r)
	switch {
	case policy == nil:
		return poolName(want.Listeners[i].PoolKey)
	case policy.PoolKey != "":
		return poolName(policy.PoolKey)
	default:
		return fmt.Sprint(policy.Redirect.Code, " ", cmp.Or(policy.Redirect.URL, policy.Redirect.Prefix+r.Path))
	}
}

// wantAnswers takes requests such as "a.test/path name=value".
func wantAnswers(t *testing.T, request *gateway.Request, port int, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for text := range want {
		words := strings.Fields(text)
		host, path, _ := strings.Cut(words[0], "/")
		r := l7test.Request{Host: host, Path: "/" + path, Header: http.Header{}}
		for _, header := range words[1:] {
			name, value, _ := strings.Cut(header, "=")
			r.Header.Set(name, value)
		}
		got[text] = answer(request.Model, port, r)
	}
	wantEqual(t, "the answers", got, want)
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// remarks lists the conditions other than plain successes, as in "!Accepted:UnsupportedValue".
func remarks(conditions []metav1.Condition) string {
	var words []string
	for _, c := range conditions {
		if c.Status != metav1.ConditionTrue {
			words = append(words, "!"+c.Type+":"+c.Reason)
		} else if c.Reason != c.Type {
			words = append(words, c.Type+":"+c.Reason)
		}
	}
	return cmp.Or(strings.Join(words, " "), "ok")
}

func routeRemarks(request *gateway.Request, key gateway.RouteKey) string {
	var parents []string
	for _, parent := range request.RouteStatus(key, v1.RouteStatus{}).Parents {
		parents = append(parents, remarks(parent.Conditions))
	}
	return strings.Join(parents, " | ")
}
