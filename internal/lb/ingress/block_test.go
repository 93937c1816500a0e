package ingress_test

import (
	"fmt"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/ingress"
	"cleat/internal/lb/l7"
)

func manyRules(count int, format string) []string {
	rules := make([]string, count)
	for i := range rules {
		rules[i] = fmt.Sprintf(format, i)
	}
	return rules
}

func TestARefusedIngressWithoutRoomClosesTheWiderRules(t *testing.T) {
	f := newSharedFixture(t)
	other := f.add("b", manyRules(l7.MaxPolicies-5, "other.test/%d web")...)
	wider := f.add("a", "shop.test/ web", "shop.test/admin/logo web", "shop.test/blog web")
	admin := f.add("a", "shop.test/admin api", "shop.test/metrics api", "new.test/admin api")
	admin.Annotations[nginx+"auth-type"] = "basic"
	newer := f.add("a", "new.test/app web")
	newer.Spec.DefaultBackend = backend("api")

	request := f.buildShared()
	wantAnswers(t, request.Model.Listeners, map[string]string{
		"http://shop.test/admin": "503", "http://new.test/admin": "503", "http://new.test/app": "a/web",
		"http://shop.test/admin/logo": "a/web", "http://shop.test/blog": "a/web", "http://other.test/0": "b/web",
	})
	wantReasons(t, request, other)
	wantReasons(t, request, wider, ingress.ReasonRuleIgnored)
	wantReasons(t, request, newer, ingress.ReasonRuleIgnored)
	wantEqual(t, "policies", l7.MaxPolicies, len(request.Model.Listeners[0].Policies))
}

func TestARefusedIngressBlocksWhatAnUnmatchablePathIsMeantFor(t *testing.T) {
	long := "/admin/" + strings.Repeat("x", 300)
	for path, asked := range map[string]string{
		"/admin(/|$)(.*)": "/admin/users", "/admin/*": "/admin/users", "/admin.*": "/admin", long: long,
	} {
		f := newSharedFixture(t)
		f.add("a", "shop.test/ web")
		admin := f.add("a", "shop.test"+path+" api ImplementationSpecific")
		admin.Annotations[nginx+"auth-type"] = "basic"

		wantAnswers(t, f.buildShared().Model.Listeners,
			map[string]string{"http://shop.test" + asked: "503", "http://shop.test/": "a/web"})
	}
}

func TestAPathThatLooksLikeAPatternGetsAWarning(t *testing.T) {
	f := newFixture(t, frontend.ParametersSpec{})
	site := f.add("a", "shop.test/* web ImplementationSpecific")
	wantReasons(t, f.build(site), site, ingress.ReasonRuleIgnored)
}

func TestAHugeIngressIsRefusedAlone(t *testing.T) {
	hosts := manyRules(ingress.MaxItems, "h%d.test")

	f := newSharedFixture(t)
	huge := f.add("a", "h0.test/ web")
	huge.Spec.TLS = []networkingv1.IngressTLS{{Hosts: hosts, SecretName: "unread"}}
	f.add("b", "small.test/ web", "h1.test/ web")
	request := f.buildShared()
	wantReasons(t, request, huge, ingress.ReasonNotServed)
	wantAnswers(t, request.Model.Listeners,
		map[string]string{"http://h0.test/": "503", "http://h1.test/": "404", "http://small.test/": "b/web"})

	own := newFixture(t, frontend.ParametersSpec{}).build(huge)
	wantReasons(t, own, huge, ingress.ReasonNotServed)
	wantEqual(t, "problems", 1, len(own.Model.Problems))
	wantEqual(t, "policies", 0, len(own.Model.Listeners[0].Policies))
}
