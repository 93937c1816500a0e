package routed

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/config"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// apiServer serves one TCPRoute in an old version, and answers all else with a status.
func apiServer(t *testing.T, status int) dynamic.Interface {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/v1alpha2/tcproutes") {
			w.WriteHeader(status)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"apiVersion": "gateway.networking.k8s.io/v1alpha2", "kind": "TCPRouteList",
			"items": [{"metadata": {"name": "db"}, "spec": {"parentRefs": [{"name": "edge"}]}}]}`))
	}))
	t.Cleanup(server.Close)
	return dynamic.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
}

func TestListTakesOlderVersionsAndAbsentResources(t *testing.T) {
	s, err := List(t.Context(), nil, apiServer(t, http.StatusNotFound), Options{Gateways: true})
	if err != nil {
		t.Fatal(err)
	}
	if routes := s.Gateways.TCPRoutes; len(routes) != 1 || routes[0].Spec.ParentRefs[0].Name != "edge" {
		t.Errorf("the TCPRoutes are %v", routes)
	}
}

func TestAForbiddenListIsNotAnEmptyOne(t *testing.T) {
	_, err := List(t.Context(), nil, apiServer(t, http.StatusForbidden), Options{Gateways: true})
	if !apierrors.IsForbidden(err) || errors.Is(err, ErrNotInstalled) {
		t.Errorf("got %v", err)
	}
}

func TestSecretsOutsideTheNamespacesAreNotRead(t *testing.T) {
	options := Options{ReadSecrets: true, SecretNamespaces: []string{"shop"}}
	_, err := getSecret(t.Context(), nil, options, types.NamespacedName{Namespace: "blog", Name: "tls"})
	if err == nil || !strings.Contains(err.Error(), "--secret-namespaces") {
		t.Errorf("got %v", err)
	}
	if err := options.CheckSecret(types.NamespacedName{Namespace: "shop", Name: "tls"}); err != nil {
		t.Error(err)
	}
}

// withClasses returns a Snapshot with the classes "ours" and "foreign" of both kinds.
func withClasses() *Snapshot {
	s := &Snapshot{Env: Options{Config: &config.Config{}}.Environment(frontendtest.NewCluster()), KnowsGateways: true}
	for name, controllers := range map[string][2]string{
		"ours":    {frontend.GatewayController, frontend.IngressController},
		"foreign": {"example.com/other", "example.com/other"},
	} {
		meta := metav1.ObjectMeta{Name: name}
		s.Add(&gatewayv1.GatewayClass{
			ObjectMeta: meta,
			Spec:       gatewayv1.GatewayClassSpec{ControllerName: gatewayv1.GatewayController(controllers[0])},
		})
		s.Add(&networkingv1.IngressClass{ObjectMeta: meta, Spec: networkingv1.IngressClassSpec{Controller: controllers[1]}})
	}
	return s
}

func TestOnlyAClearWishReleasesALoadBalancer(t *testing.T) {
	served := metav1.ObjectMeta{Finalizers: []string{frontend.Finalizer}}
	deleted := metav1.ObjectMeta{Finalizers: served.Finalizers, DeletionTimestamp: new(metav1.Now())}
	for _, test := range []struct {
		class string
		meta  metav1.ObjectMeta
		want  Wish
	}{
		{"ours", metav1.ObjectMeta{}, Serve},
		{"foreign", metav1.ObjectMeta{}, Ignore},
		{"absent", metav1.ObjectMeta{}, Ignore},
		{"foreign", served, Release},
		{"absent", served, Hold},
		{"", served, Hold},
		{"ours", deleted, Release},
		{"absent", deleted, Release},
	} {
		for _, object := range []Object{
			&gatewayv1.Gateway{
				ObjectMeta: test.meta,
				Spec:       gatewayv1.GatewaySpec{GatewayClassName: gatewayv1.ObjectName(test.class)},
			},
			&networkingv1.Ingress{ObjectMeta: test.meta, Spec: networkingv1.IngressSpec{IngressClassName: &test.class}},
		} {
			if got := withClasses().Decide(object); got.Wish != test.want {
				t.Errorf("%T of class %q with %v: got %d, want %d", object, test.class, test.meta, got.Wish, test.want)
			}
		}
	}
}

func TestTheDirectoryKnowsWhatAGatewayAsksFor(t *testing.T) {
	s := withClasses()
	for _, class := range []string{"ours", "foreign"} {
		s.Add(&gatewayv1.Gateway{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: class},
			Spec: gatewayv1.GatewaySpec{
				GatewayClassName: gatewayv1.ObjectName(class),
				Addresses:        []gatewayv1.GatewaySpecAddress{{Value: "203.0.113.7"}},
			},
		})
	}
	directory := Directory{Services: lbservice.DirectoryOf(nil, nil), Snapshot: func() *Snapshot { return s }}

	found := directory.Find(model.Query{Address: netip.MustParseAddr("203.0.113.7")})
	if len(found) != 1 || found[0].Owner.Name != "ours" {
		t.Errorf("the address is asked for by %v", found)
	}
	for key, want := range map[string]bool{
		"Gateway/shop/ours": true, "Gateway/shop/foreign": false, "Gateway/shop/gone": false, "Ingress/shop/unread": true,
	} {
		owner, _ := model.ParseKey(key)
		if got := directory.WantsLoadBalancer(owner); got != want {
			t.Errorf("%s wants a load balancer: %t", key, got)
		}
	}
}
