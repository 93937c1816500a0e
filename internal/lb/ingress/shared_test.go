package ingress_test

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/l7"
	"cleat/internal/lb/model"
)

func newSharedFixture(t *testing.T, ranges ...string) *fixture {
	return newFixture(t, frontend.ParametersSpec{Shared: true, Internal: new(false), SourceRanges: ranges})
}

func TestASharedClassOwnsTheLoadBalancer(t *testing.T) {
	f := newSharedFixture(t)
	wantEqual(t, "needed without an Ingress", false, f.buildShared().NeedsLoadBalancer())

	site := f.add("a", "shop.test/ web")
	owner, _ := ingress.OwnerOf(f.env, f.objects, site)
	wantEqual(t, "the owner", f.buildShared().Model.Owner, owner)
	wantEqual(t, "its own is retired", true, f.build(site).Model.Retired)

	f.class.Finalizers = []string{frontend.Finalizer}
	f.class.Annotations = map[string]string{frontend.RecordAnnotation: frontend.Record(owner, "id")}
	f.loseParameters()
	want := f.buildShared().Model
	wantEqual(t, "retired without parameters", false, want.Retired)
	wantEqual(t, "the model without parameters", "keep problem", summarize(want))
}

func TestAHostBelongsToTheNamespaceOfTheOldestIngress(t *testing.T) {
	f := newSharedFixture(t)
	first := f.add("a", "shop.test/app web", "*.wild.test/ web", "x.apps.test/app web")
	sibling := f.add("a", "shop.test/app api", "shop.test/api api")
	late := f.add("b", "shop.test/app/login web", "x.wild.test/ web", "*.apps.test/ web", "/ web", "own.test/web web")
	late.Spec.DefaultBackend = backend("api")
	f.secure(late, "shop.test")
	onlyDefault := f.add("b")
	onlyDefault.Spec.DefaultBackend = backend("web")

	request := f.buildShared()
	wantAnswers(t, request.Model.Listeners, map[string]string{
		"http://shop.test/app/login": "a/web", "http://shop.test/api": "a/api", "http://shop.test/": "404",
		"http://x.wild.test/": "a/web", "http://x.apps.test/": "404", "http://other.test/": "404",
		"http://own.test/web": "b/web", "http://own.test/": "b/api",
	})
	wantEqual(t, "new certificates", nil, readableSources(request.Model.Listeners[1].Certificates))
	const rule = ingress.ReasonRuleIgnored
	wantReasons(t, request, first)
	wantReasons(t, request, sibling)
	wantReasons(t, request, late, rule, rule, rule, rule, ingress.ReasonCertificateInvalid)
	wantReasons(t, request, onlyDefault, rule)
	wantEqual(t, "served", "[a/site0 a/site1 b/site2]", fmt.Sprint(request.Ingresses))

	first.DeletionTimestamp = new(metav1.Now())
	wantAnswers(t, f.buildShared().Model.Listeners, map[string]string{"http://x.wild.test/": "b/web"})
}

func TestAnEditOfAnOlderIngressTakesNoHostThatIsOnRecord(t *testing.T) {
	f := newSharedFixture(t)
	older := f.add("a", "old.test/ web")
	newer := f.add("b", "new.test/ web")
	const version1 = "a/old.test,b/new.test"
	wantEqual(t, "the record", version1, f.buildShared().Hosts)
	f.class.Annotations = map[string]string{ingress.HostsAnnotation: version1}

	older.Spec.Rules[0].Host = "new.test"
	request := f.buildShared()
	wantAnswers(t, request.Model.Listeners, map[string]string{"http://new.test/": "b/web"})
	wantReasons(t, request, older, ingress.ReasonRuleIgnored)
	wantEqual(t, "the record after the edit", "b/new.test", request.Hosts)

	newer.DeletionTimestamp = new(metav1.Now())
	wantAnswers(t, f.buildShared().Model.Listeners, map[string]string{"http://new.test/": "a/web"})
}

func TestNoCertificateIsPresentedForAnotherNamespace(t *testing.T) {
	for name, test := range map[string]struct {
		older, newer []string
		isCopy       bool
		want         []string
	}{
		"each its own":            {older: []string{"a.x.test"}, newer: []string{"b.x.test"}},
		"a wildcard beside exact": {older: []string{"a.x.test"}, newer: []string{"*.x.test"}},
		"exact beside a wildcard": {older: []string{"*.x.test"}, newer: []string{"b.x.test"}},
		"copies of one":           {older: []string{"a.x.test", "b.x.test"}, isCopy: true},
		"two wildcards":           {older: []string{"*.x.test"}, newer: []string{"*.x.test"}, want: []string{"a/site0"}},
		"the older one's host":    {older: []string{"*.x.test"}, newer: []string{"A.x.test"}, want: []string{"a/site0"}},
		"the newer one's host":    {older: []string{"b.x.test"}, newer: []string{"b.x.test"}, want: []string{"b/site1"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newSharedFixture(t)
			f.secure(f.add("a", "a.x.test/ web"))
			f.secure(f.add("b", "b.x.test/ web"))
			older := frontendtest.TLSSecret(t, "a", "site0", test.older...)
			newer := frontendtest.TLSSecret(t, "b", "site1", test.newer...)
			if test.isCopy {
				newer.Data = older.Data
			}
			f.cluster.Add(older, newer)
			if test.want == nil {
				test.want = []string{"a/site0", "b/site1"}
			}

			listeners := f.buildShared().Model.Listeners
			wantEqual(t, "certificates", test.want, readableSources(listeners[1].Certificates))
			wantAnswers(t, listeners, map[string]string{
				"http://b.x.test/": "308 https://b.x.test", "https://b.x.test/": "b/web", "http://c.x.test/": "404",
			})
		})
	}
}

func readableSources(certificates []model.Certificate) []string {
	isHeld := func(c model.Certificate) bool { return !c.IsReadable() }
	return sources(slices.DeleteFunc(slices.Clone(certificates), isHeld))
}

func TestANewcomerDoesNotEndACertificateThatIsPresented(t *testing.T) {
	f := newSharedFixture(t)
	shop := f.add("a", "shop.test/ web")
	f.secure(shop, "shop.test", "www.shop.test")
	shop.Spec.TLS[0].Hosts = []string{"shop.test"}
	f.add("b", "www.shop.test/ web")

	request := f.buildShared()
	certificates := request.Model.Listeners[1].Certificates
	wantEqual(t, "the sources that stay", []string{"a/site0"}, sources(certificates))
	wantEqual(t, "those that are taken up", nil, readableSources(certificates))
	wantReasons(t, request, shop, ingress.ReasonCertificateInvalid)
}

func TestARestrictionThatCannotBeHonouredBlocksItsPaths(t *testing.T) {
	const ranges = ingress.Prefix + "whitelist-source-range"
	for _, test := range []struct {
		classRanges []string
		key, value  string
		want        string
	}{
		{nil, ranges, "10.0.0.0/8", "503"},
		{nil, nginx + "whitelist-source-range", "0.0.0.0/0,::/0", "a/api"},
		{[]string{"10.1.0.0/16"}, ranges, "10.0.0.0/8", "a/api"},
		{[]string{"10.0.0.0/8"}, ranges, "10.0.0.0/16", "503"},
		{nil, ranges, "office", "503"},
		{nil, ingress.Prefix + "internal", "true", "503"},
		{nil, nginx + "auth-type", "basic", "503"},
		{nil, nginx + "canary", "true", "a/web"},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			f := newSharedFixture(t, test.classRanges...)
			admin := f.add("a", "shop.test/admin api")
			admin.Annotations[test.key] = test.value
			f.add("a", "shop.test/ web")

			request := f.buildShared()
			wantAnswers(t, request.Model.Listeners,
				map[string]string{"http://shop.test/admin": test.want, "http://shop.test/": "a/web"})
			wantEqual(t, "problems", 0, len(request.Model.Problems))
			if test.want != "a/api" {
				wantReasons(t, request, admin, ingress.ReasonNotServed)
				wantEqual(t, "served", "[a/site1]", fmt.Sprint(request.Ingresses))
			}
		})
	}
}

func TestANewIngressEvictsNoneThatIsServed(t *testing.T) {
	f := newSharedFixture(t)
	var rules []string
	for i := range l7.MaxPolicies - 1 {
		rules = append(rules, fmt.Sprintf("shop.test/%d web", i))
	}
	f.add("a", rules...)
	large := f.add("b", "large.test/a web Exact", "large.test/b web Exact")
	f.add("b", "small.test/ web")

	request := f.buildShared()
	wantReasons(t, request, large, ingress.ReasonNotServed)
	wantEqual(t, "served", "[a/site0 b/site2]", fmt.Sprint(request.Ingresses))
	wantEqual(t, "policies", l7.MaxPolicies, len(request.Model.Listeners[0].Policies))
}

func TestCertificatesAreLimited(t *testing.T) {
	f := newSharedFixture(t)
	for i := range ingress.MaxCertificates + 1 {
		f.secure(f.add("a"), fmt.Sprintf("host%d.test", i))
	}

	request := f.buildShared()
	wantReasons(t, request, f.objects.Ingresses[0], ingress.ReasonNotServed)
	wantEqual(t, "certificates", ingress.MaxCertificates, len(request.Model.Listeners[1].Certificates))
}
