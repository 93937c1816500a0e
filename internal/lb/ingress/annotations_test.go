package ingress_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/model"
)

// summarize names what differs from a public load balancer that is open to all.
func summarize(want *model.LoadBalancer) string {
	var words []string
	for _, fact := range []struct {
		holds bool
		word  any
	}{
		{want.Address.Internal, "internal"},
		{want.Address.Requested.IsValid(), want.Address.Requested},
		{want.Address.Floating.Keep, "keep"},
		{len(want.Firewall.SourceRanges) > 0, want.Firewall.SourceRanges},
		{len(want.Problems) > 0, "problem"},
		{answer(want.Listeners, "http://shop.test/") == "503", "503"},
	} {
		if fact.holds {
			words = append(words, fmt.Sprint(fact.word))
		}
	}
	return strings.Join(words, " ")
}

func TestAnnotationsAreHonouredOrFailClosed(t *testing.T) {
	const own, ofServices = ingress.Prefix, "service.beta.kubernetes.io/"
	ignored, notServed := []string{ingress.ReasonAnnotationIgnored}, []string{ingress.ReasonNotServed}
	for _, test := range []struct {
		annotations map[string]string
		want        string
		reasons     []string
	}{
		{nil, "", nil},
		{map[string]string{own + "internal": "true"}, "internal", nil},
		{map[string]string{own + "internal": "yes"}, "keep problem", nil},
		{map[string]string{own + "intenal": "true"}, "keep problem", nil},
		{map[string]string{own + "floatingip": "192.0.2.1", own + "keep-floatingip": "true"}, "192.0.2.1 keep", nil},
		{map[string]string{own + "floatingip": "192.0.2.1", own + "internal": "true"}, "internal", ignored},
		{map[string]string{own + "floatingip": "192.0.2.1/32"}, "keep problem", nil},
		{map[string]string{own + "keep-floatingip": "always"}, "keep problem", nil},
		{map[string]string{own + "keep-floating-ip": "true"}, "keep", ignored},
		{map[string]string{own + "whitelist-source-range": "10.1.0.0/16, 10.0.0.0/16"}, "[10.0.0.0/16 10.1.0.0/16]", nil},
		{map[string]string{own + "whitelist-source-range": "10.0.0.0/16,office"}, "problem", nil},
		{map[string]string{own + "whitelist-source-range": ","}, "problem", nil},
		{map[string]string{own + "allowlist-source-range": "10.0.0.0/8"}, "problem", nil},
		{map[string]string{own + "timeout-client-data": "5s"}, "problem", nil},
		{map[string]string{own + "something-else": "1"}, "", ignored},
		{map[string]string{ofServices + "openstack-internal-load-balancer": "true"}, "keep problem", nil},
		{map[string]string{ofServices + "openstack-internal-load-balancer": "false"}, "", nil},
		{map[string]string{ofServices + "openstack-internal-load-balancer": "true", own + "internal": "1"}, "internal", nil},
		{map[string]string{ofServices + "load-balancer-source-ranges": "10.0.0.0/8"}, "problem", nil},
		{map[string]string{"loadbalancer.openstack.org/keep-floatingip": "true"}, "keep", ignored},
		{map[string]string{nginx + "allowlist-source-range": "192.0.2.7"}, "[192.0.2.7/32]", nil},
		{map[string]string{"ingress.kubernetes.io/whitelist-source-range": "10.0.0.0/8"}, "[10.0.0.0/8]", nil},
		{
			map[string]string{nginx + "whitelist-source-range": "10.0.0.0/8", own + "whitelist-source-range": "0.0.0.0/0"},
			"[0.0.0.0/0] problem", nil,
		},
		{map[string]string{nginx + "auth-url": "https://auth.test"}, "problem 503", notServed},
		{map[string]string{nginx + "auth-tls-secret": "a/ca"}, "problem 503", notServed},
		{map[string]string{nginx + "denylist-source-range": "10.0.0.0/8"}, "problem 503", notServed},
		{map[string]string{nginx + "server-snippet": "deny all;"}, "problem 503", notServed},
		{map[string]string{nginx + "ssl-passthrough": "true"}, "problem 503", notServed},
		{map[string]string{nginx + "backend-protocol": "HTTPS"}, "problem 503", notServed},
		{map[string]string{nginx + "backend-protocol": "HTTP"}, "", nil},
		{map[string]string{nginx + "enable-modsecurity": "false"}, "", ignored},
		{map[string]string{nginx + "proxy-body-size": "8m"}, "", ignored},
	} {
		t.Run(fmt.Sprint(test.annotations), func(t *testing.T) {
			f := newFixture(t, frontend.ParametersSpec{Internal: new(false)})
			site := f.add("a", "/ web")
			site.Annotations = test.annotations

			request := f.build(site)
			wantEqual(t, "the model", test.want, summarize(request.Model))
			wantReasons(t, request, site, test.reasons...)
		})
	}
}

func TestARefusalStopsALoadBalancerThatServes(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	site := f.add("a", "shop.test/ web")
	site.Spec.DefaultBackend = backend("api")
	f.secure(site, "shop.test")
	site.Annotations[frontend.RecordAnnotation] = frontend.Record(model.Owner{}, "id")
	site.Annotations[nginx+"auth-type"] = "basic"

	request := f.build(site)
	wantReasons(t, request, site, ingress.ReasonNotServed)
	wantEqual(t, "problems, which would freeze it", 0, len(request.Model.Problems))
	wantAnswers(t, request.Model.Listeners, map[string]string{"https://shop.test/": "503", "http://other.test/": "503"})
}

func TestAnIngressIsInternalUnlessItIsMadePublic(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	site := f.add("a", "/ web")
	wantEqual(t, "by default", "internal", summarize(f.build(site).Model))

	site.Annotations[ingress.Prefix+"internal"] = "false"
	wantEqual(t, "with the annotation", "", summarize(f.build(site).Model))

	f.env.Config.LoadBalancer.Internal = true
	wantEqual(t, "with internal-lb", "internal", summarize(f.build(site).Model))
}

func TestLostParametersReleaseNoAddress(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{Internal: new(false)})
	f.loseParameters()
	site := f.add("a", "/ web")
	wantEqual(t, "a new Ingress", "internal keep problem", summarize(f.build(site).Model))

	site.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: "192.0.2.1"}}
	wantEqual(t, "one with an address", "keep problem", summarize(f.build(site).Model))
}

func TestTimeoutsOfAnnotationsGoOverThoseOfTheClass(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{Timeouts: frontend.Timeouts{ClientData: new(1), MemberData: new(2)}})
	site := f.add("a", "/ web")
	site.Annotations[ingress.Prefix+"timeout-member-data"] = "3"
	site.Annotations[ingress.Prefix+"timeout-tcp-inspect"] = "4"

	want := &model.Timeouts{ClientData: 1, MemberData: 3, MemberConnect: 5000, TCPInspect: 4}
	wantEqual(t, "timeouts", want, f.build(site).Model.Listeners[0].Timeouts)
}

func TestTheReferenceListsEveryAnnotation(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/ingress.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range ingress.AnnotationNames() {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("the page lacks %s", name)
		}
	}
}
