package frontend_test

import (
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/config"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
)

func TestOverInheritsEveryFieldAndKeepsAnExplicitFalse(t *testing.T) {
	class := frontend.ParametersSpec{
		Provider: "a", Layer4Provider: "b", FlavorID: "c", AvailabilityZone: "d", SubnetID: "e", MemberSubnetID: "f",
		Internal: new(true), FloatingNetworkID: "g", FloatingSubnetID: "h", KeepFloatingIP: new(true),
		SourceRanges: []string{"192.0.2.0/24"}, Members: frontend.Pods, Shared: true,
		Timeouts: frontend.Timeouts{ClientData: new(1), MemberData: new(2), MemberConnect: new(3)},
	}
	for field, value := range reflect.ValueOf(class).Fields() {
		if value.IsZero() {
			t.Errorf("this test does not set %s", field.Name)
		}
	}
	wantEqual(t, class, frontend.ParametersSpec{SourceRanges: []string{}}.Over(class))

	own := frontend.ParametersSpec{Internal: new(false), Timeouts: frontend.Timeouts{MemberData: new(0)}}.Over(class)
	wantEqual(t, false, *own.Internal)
	wantEqual(t, &model.Timeouts{ClientData: 1, MemberConnect: 3}, own.ListenerTimeouts())
}

func TestBadParametersAreAllReportedAndFreezeTheModel(t *testing.T) {
	spec := frontend.ParametersSpec{
		FlavorID: strings.Repeat("x", 256), Members: "pods", SourceRanges: []string{"192.0.2.0/24", "office"},
		Timeouts: frontend.Timeouts{ClientData: new(-1)},
	}
	for _, name := range []string{"flavorID", "members", "sourceRanges", "timeouts.clientData"} {
		if err := spec.Validate(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s is not in %v", name, err)
		}
	}
	wantEqual(t, 4, len(frontend.NewModel(newScene().env, model.KindGateway, &metav1.ObjectMeta{}, nil, spec).Problems))
}

func TestParametersOverrideTheConfiguration(t *testing.T) {
	s := newScene()
	s.env.Config.LoadBalancer = config.LoadBalancer{
		LoadBalancerClass: config.LoadBalancerClass{
			SubnetID: "nodes", NetworkID: "cluster", FloatingNetworkID: "public", FloatingSubnetID: "public-1",
		},
		FlavorID: "small", Internal: true, NodeSelector: "pool=edge",
	}
	spec := frontend.ParametersSpec{SubnetID: "front", FloatingNetworkID: "office", Internal: new(false)}
	got := frontend.NewModel(s.env, model.KindGateway, &metav1.ObjectMeta{}, nil, spec)

	placement := model.Placement{SubnetID: "front", SubnetIsOwn: true, MemberSubnetID: "nodes", FlavorID: "small"}
	wantEqual(t, placement, got.Placement)
	wantEqual(t, []string{"office", ""}, []string{got.Address.Floating.NetworkID, got.Address.Floating.SubnetID})
	wantEqual(t, true, got.Address.Internal)
	wantEqual(t, []model.Label{{Key: "pool", Value: "edge"}}, got.Nodes.Selector.Labels)
}

func TestACopyOfAnObjectIgnoresItsRecord(t *testing.T) {
	s := newScene()
	object := &metav1.ObjectMeta{UID: "1"}
	object.Annotations = map[string]string{frontend.RecordAnnotation: frontend.Record(s.owner, "lb-1")}
	wantEqual(t, "lb-1", frontend.NewModel(s.env, model.KindGateway, object, nil, s.spec).Record.LoadBalancerID)
	object.UID = "2"
	wantEqual(t, "", frontend.NewModel(s.env, model.KindGateway, object, nil, s.spec).Record.LoadBalancerID)
}
