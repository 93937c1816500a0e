package ingress_test

import (
	"fmt"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/l7"
)

func TestWhichIngressesAreOurs(t *testing.T) {
	for name, test := range map[string]struct {
		className, annotation    string
		weAreDefault, theyAreToo bool
		want                     bool
	}{
		"by name":                  {className: "cleat", want: true},
		"by the legacy annotation": {annotation: "cleat", want: true},
		"by the peer's annotation": {annotation: "openstack", className: "nginx", want: true},
		"by default":               {weAreDefault: true, want: true},
		"two defaults":             {weAreDefault: true, theyAreToo: true},
		"no class":                 {},
		"another class":            {className: "nginx", weAreDefault: true},
		"another annotation":       {annotation: "nginx", className: "cleat", weAreDefault: true},
		"a missing class":          {className: "openstack", weAreDefault: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, frontend.ParametersSpec{})
			isDefault := func(value bool) map[string]string {
				return map[string]string{networkingv1.AnnotationIsDefaultIngressClass: fmt.Sprint(value)}
			}
			f.class.Annotations = isDefault(test.weAreDefault)
			f.objects.Classes = append(f.objects.Classes,
				&networkingv1.IngressClass{ObjectMeta: metav1.ObjectMeta{Name: "nginx", Annotations: isDefault(test.theyAreToo)}})
			site := f.add("a", "/ web")
			site.Annotations[ingress.ClassAnnotation] = test.annotation
			site.Spec.IngressClassName = nil
			if test.className != "" {
				site.Spec.IngressClassName = &test.className
			}

			owner, ours := ingress.OwnerOf(f.env, f.objects, site)
			wantEqual(t, "ours", test.want, ours)
			wantEqual(t, "owner", "Ingress a/site0", owner.String())
			wantEqual(t, "retired", !test.want, f.build(site).Model.Retired)
		})
	}
}

func TestRequestsGoToTheMostSpecificRule(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	site := f.add("a", "/any api", "*.shop.test/ api", "shop.test/ web", "shop.test/api/ api ImplementationSpecific",
		"shop.test/api/docs web Exact", "www.shop.test/ web", "shop.test/lost missing")
	site.Spec.Rules = append(site.Spec.Rules, networkingv1.IngressRule{Host: "bare.test"})

	request := f.build(site)
	wantReasons(t, request, site, ingress.ReasonBackendInvalid)
	wantAnswers(t, request.Model.Listeners, map[string]string{
		"http://shop.test/api": "a/api", "http://shop.test/apix": "a/web",
		"http://shop.test/api/docs": "a/web", "http://shop.test/api/docs/": "a/api",
		"http://www.shop.test/": "a/web", "http://x.shop.test/": "a/api", "http://y.x.shop.test/": "404",
		"http://other.test/any": "a/api", "http://bare.test/": "404",
		"http://shop.test/lost": "500", "https://shop.test/": "closed",
	})
	plain := request.Model.Listeners[0]
	wantEqual(t, "forwarded headers", true, plain.ForwardedFor && plain.ForwardedProto)

	site.Spec.DefaultBackend = backend("web")
	wantAnswers(t, f.build(site).Model.Listeners, map[string]string{"http://other.test/": "a/web"})
}

func TestTLSHostsAreRedirectedExceptForChallenges(t *testing.T) {
	const challenge = "shop.test/.well-known/acme-challenge/token"
	f := newFixture(t, frontend.ParametersSpec{})
	site := f.add("a", "shop.test/ web", "shop.test/api api", challenge+" api Exact", "x.wild.test/ web", "old.test/ web")
	secret := f.secure(site, "shop.test", "*.wild.test")
	want := map[string]string{
		"http://shop.test/api": "308 https://shop.test", "https://shop.test/api": "a/api",
		"http://" + challenge: "a/api", "http://" + challenge + "x": "308 https://shop.test",
		"http://x.wild.test/": "308", "http://old.test/": "a/web",
	}

	listeners := f.build(site).Model.Listeners
	wantAnswers(t, listeners, want)
	wantEqual(t, "policies for the challenge, two TLS hosts and the plain host", 4, len(listeners[0].Policies))
	leadToTLS := 0
	for _, policy := range listeners[0].Policies {
		if policy.LeadsToTLS {
			leadToTLS++
		}
	}
	wantEqual(t, "policies that wait for the port with TLS", 2, leadToTLS)

	f.cluster.Remove(secret)
	request := f.build(site)
	wantReasons(t, request, site, ingress.ReasonCertificateInvalid)
	wantAnswers(t, request.Model.Listeners, want)
	wantEqual(t, "the certificate to keep", []string{"a/site0"}, sources(request.Model.Listeners[1].Certificates))

	for _, key := range []string{ingress.Prefix + "ssl-redirect", nginx + "ssl-redirect"} {
		site.Annotations = map[string]string{key: "false"}
		wantAnswers(t, f.build(site).Model.Listeners, map[string]string{"http://shop.test/api": "a/api"})
	}
}

func TestWithoutTheResponderNoTLSHostIsServedInTheClear(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	f.env.Responder = types.NamespacedName{}
	site := f.add("a", "x.wild.test/ web", "*.wild.test/ api")
	f.secure(site, "*.wild.test")

	request := f.build(site)
	wantReasons(t, request, site, ingress.ReasonRuleIgnored)
	wantAnswers(t, request.Model.Listeners, map[string]string{
		"http://x.wild.test/": "308 https://x.wild.test", "http://y.wild.test/": "503", "https://y.wild.test/": "a/api",
	})
}

func TestWhatCannotBeServedIsAProblem(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	var rules []string
	for i := range l7.MaxPolicies + 1 {
		rules = append(rules, fmt.Sprintf("/%d web", i))
	}
	wantEqual(t, "problems at the limit", 0, len(f.build(f.add("a", rules[1:]...)).Model.Problems))
	wantEqual(t, "problems past the limit", 1, len(f.build(f.add("a", rules...)).Model.Problems))

	f.env.Layer4Only = true
	want := f.build(f.add("a", "/ web")).Model
	wantEqual(t, "problems and listeners on ovn", []int{1, 0}, []int{len(want.Problems), len(want.Listeners)})
}
