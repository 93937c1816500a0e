package frontend_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
)

func TestAServicesOwnNodePortIsUsedWhereEveryNodeServesIt(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*scene)
		isUsed bool
	}{
		"Cluster": {func(*scene) {}, true},
		"Local":   {func(s *scene) { s.a.Spec.ExternalTrafficPolicy = "Local" }, false},
		"IPv6":    {func(s *scene) { s.a.Spec.IPFamilies = []corev1.IPFamily{"IPv6"} }, false},
		"ovn":     {func(s *scene) { s.protocol, s.env.Layer4Only = "TCP", true }, false},
	} {
		s := newScene()
		s.a.Spec.Ports[0].NodePort = 30080
		test.change(s)
		if got := s.pool(t, to("a", 1)).NodePorts()[0].Number; (got == 30080) != test.isUsed {
			t.Errorf("%s: the node port is %d", name, got)
		}
	}
}

func TestNodePortServicesHaveValidNamesOfTheirOwn(t *testing.T) {
	s := newScene()
	s.protocol = "TCP"
	long := strings.Repeat("a", 39) + "-" + strings.Repeat("b", 22)
	s.Add(frontendtest.Service("shop", long+"1", 80), frontendtest.Service("shop", long+"2", 80))
	seen := map[string]bool{}
	wantNewName := func(backend string) string {
		t.Helper()
		name := s.request(t, to(backend, 1)).NodePortServices[0].Name
		if problems := validation.IsDNS1035Label(name); len(problems) > 0 || seen[name] {
			t.Errorf("the name %s is taken, or has the problems %q", name, problems)
		}
		seen[name] = true
		return name
	}
	wantNewName(long + "1")
	wantNewName(long + "2")

	foreign := frontendtest.Service("shop", wantNewName("a"), 80)
	foreign.Spec.Ports[0].NodePort = 30080
	s.Add(foreign)
	wantNewName("a")

	s.env.Layer4Only = true
	wantNewName("a")
	s.owner.Name = "other"
	wantNewName("a")
}

func TestAnUpdateFollowsTheBackendAndKeepsTheNodePort(t *testing.T) {
	s := newScene()
	want := s.request(t, to("a", 1)).NodePortServices[0]
	have := want.DeepCopy()
	have.Annotations = map[string]string{"note": "kept"}
	have.Spec.ClusterIP = "10.96.0.9"
	have.Spec.Ports[0].NodePort = 31000
	wantEqual(t, true, frontend.SameNodePortService(have, want))

	s.a.UID = "recreated"
	s.a.Spec.Selector = map[string]string{"app": "green"}
	s.a.Spec.PublishNotReadyAddresses = true
	s.a.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	s.a.Spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{
		ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(60))},
	}
	s.a.Spec.Ports[0].TargetPort = intstr.FromString("http")
	want = s.request(t, to("a", 1)).NodePortServices[0]
	wantEqual(t, false, frontend.SameNodePortService(have, want))

	expected := have.DeepCopy()
	expected.OwnerReferences[0].UID = "recreated"
	expected.Spec.Selector = s.a.Spec.Selector
	expected.Spec.PublishNotReadyAddresses = true
	expected.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	expected.Spec.SessionAffinityConfig = s.a.Spec.SessionAffinityConfig
	expected.Spec.Ports[0].TargetPort = intstr.FromString("http")
	wantEqual(t, expected, frontend.UpdateNodePortService(have, want))
}
