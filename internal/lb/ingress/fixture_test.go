package ingress_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/config"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/l7/l7test"
	"cleat/internal/lb/model"
)

const nginx = "nginx.ingress.kubernetes.io/"

// fixture is a cluster with a responder, the class "cleat", and the Services web and api in the namespaces a and b.
type fixture struct {
	t       *testing.T
	cluster *frontendtest.Cluster
	env     frontend.Environment
	class   *networkingv1.IngressClass
	objects ingress.Objects
}

func newFixture(t *testing.T, spec frontend.ParametersSpec) *fixture {
	responder := types.NamespacedName{Namespace: "system", Name: "responder"}
	cluster := frontendtest.NewCluster(
		model.Node{Name: "node", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.5")}},
		frontendtest.ResponderService(responder),
		&frontend.Parameters{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "settings"}, Spec: spec},
	)
	for _, namespace := range []string{"a", "b"} {
		cluster.Add(frontendtest.Service(namespace, "web", 80), frontendtest.Service(namespace, "api", 80))
	}

	class := &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: "cleat"},
		Spec: networkingv1.IngressClassSpec{
			Controller: frontend.IngressController,
			Parameters: &networkingv1.IngressClassParametersReference{
				APIGroup: new(frontend.Group), Kind: frontend.ParametersKind, Namespace: new("system"), Name: "settings",
			},
		},
	}
	return &fixture{
		t: t, cluster: cluster, class: class,
		env:     frontend.Environment{Cluster: cluster, Config: &config.Config{}, ClusterName: "prod", Responder: responder},
		objects: ingress.Objects{Classes: []*networkingv1.IngressClass{class}},
	}
}

// add makes an Ingress that is newer than all before it. A rule is "HOST/PATH SERVICE [PATHTYPE]".
func (f *fixture) add(namespace string, rules ...string) *networkingv1.Ingress {
	age := len(f.objects.Ingresses)
	added := &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: fmt.Sprintf("site%d", age), Annotations: map[string]string{},
			CreationTimestamp: metav1.NewTime(time.Unix(int64(age), 0)),
		},
		Spec: networkingv1.IngressSpec{IngressClassName: new("cleat")},
	}
	for _, text := range rules {
		words := append(strings.Fields(text), "Prefix")
		host, path, _ := strings.Cut(words[0], "/")
		rule := networkingv1.IngressRule{Host: host}
		rule.HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{
			{Path: "/" + path, PathType: new(networkingv1.PathType(words[2])), Backend: *backend(words[1])},
		}}
		added.Spec.Rules = append(added.Spec.Rules, rule)
	}
	f.objects.Ingresses = slices.Insert(f.objects.Ingresses, 0, added)
	return added
}

func backend(service string) *networkingv1.IngressBackend {
	return &networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: service, Port: networkingv1.ServiceBackendPort{Number: 80}},
	}
}

// secure lists the hosts in spec.tls, with a new Secret for them that is named as the Ingress.
func (f *fixture) secure(target *networkingv1.Ingress, hosts ...string) *corev1.Secret {
	secret := frontendtest.TLSSecret(f.t, target.Namespace, target.Name, hosts...)
	f.cluster.Add(secret)
	target.Spec.TLS = append(target.Spec.TLS, networkingv1.IngressTLS{Hosts: hosts, SecretName: secret.Name})
	return secret
}

func (f *fixture) loseParameters() { f.class.Spec.Parameters.Name = "gone" }

func (f *fixture) build(target *networkingv1.Ingress) *ingress.Request {
	return f.valid(ingress.Build(f.env, f.objects, target))
}

func (f *fixture) buildShared() *ingress.Request {
	return f.valid(ingress.BuildShared(f.env, f.objects, f.class))
}

func (f *fixture) valid(request *ingress.Request) *ingress.Request {
	f.t.Helper()
	if err := request.Model.Validate(); err != nil {
		f.t.Fatal(err)
	}
	return request
}

// wantAnswers maps URLs to a backend such as "a/web", a redirect such as "308 https://host", or a status.
func wantAnswers(t *testing.T, listeners []model.Listener, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for url := range want {
		got[url] = answer(listeners, url)
	}
	wantEqual(t, "answers", want, got)
}

func answer(listeners []model.Listener, url string) string {
	scheme, rest, _ := strings.Cut(url, "://")
	host, path, _ := strings.Cut(rest, "/")
	port := map[string]int{"http": 80, "https": 443}[scheme]
	i := slices.IndexFunc(listeners, func(listener model.Listener) bool { return listener.PortNumber == port })
	if i < 0 {
		return "closed"
	}

	key := listeners[i].PoolKey
	if policy := l7test.Decide(listeners[i].Policies, l7test.Request{Host: host, Path: "/" + path}); policy != nil {
		if policy.PoolKey == "" {
			return fmt.Sprint(policy.Redirect.Code, " ", policy.Redirect.Prefix)
		}
		key = policy.PoolKey
	}
	key = strings.TrimSuffix(strings.TrimPrefix(key, "HTTP "), ":80")
	return strings.NewReplacer("system/responder:8", "", "no backend", "503").Replace(key)
}

func wantEqual[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantReasons(t *testing.T, request *ingress.Request, target *networkingv1.Ingress, want ...string) {
	t.Helper()
	warnings := request.Warnings[types.NamespacedName{Namespace: target.Namespace, Name: target.Name}]
	var got []string
	for _, warning := range warnings {
		got = append(got, warning.Reason)
	}
	if !slices.Equal(want, got) {
		t.Errorf("%s has the warnings %+v, want %v", target.Name, warnings, want)
	}
}

func sources(certificates []model.Certificate) []string {
	var names []string
	for _, certificate := range certificates {
		names = append(names, strings.TrimPrefix(certificate.Source, "Secret "))
	}
	return names
}
