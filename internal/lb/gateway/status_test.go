package gateway_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/gateway"
)

const parametersRef = `group: cleat.internal, kind: LoadBalancerParameters`

// setParameters has the class and the Gateway refer to parameters. An empty spec leaves the object missing.
func (s *scene) setParameters(ofClass, ofGateway string) {
	s.t.Helper()
	s.objects.Classes[0].Spec.ParametersRef = decode[v1.ParametersReference](s.t,
		`{`+parametersRef+`, namespace: shop, name: class}`)
	s.gateway.Spec.Infrastructure = decode[v1.GatewayInfrastructure](s.t,
		`{parametersRef: {`+parametersRef+`, name: own}}`)
	for name, spec := range map[string]string{"class": ofClass, "own": ofGateway} {
		if spec != "" {
			s.Add(decode[frontend.Parameters](s.t, `{metadata: {namespace: shop, name: `+name+`}, spec: `+spec+`}`))
		}
	}
}

func TestAGatewaysParametersGoOverThoseOfItsClass(t *testing.T) {
	for listeners, provider := range map[string]string{plainHTTP: "amphora", `{name: t, port: 22, protocol: TCP}`: "ovn"} {
		s := newScene(t, listeners)
		s.setParameters(`{provider: amphora, layer4Provider: ovn, internal: false}`, `{internal: true}`)
		want := s.build().Model

		wantEqual(t, "the provider", want.Placement.Provider, provider)
		wantEqual(t, "internal", want.Address.Internal, true)
	}
}

func TestUnusableParametersFreezeTheLoadBalancer(t *testing.T) {
	const badRange = `{internal: true, sourceRanges: [10.0.0.0/8, nonsense]}`
	for _, test := range []struct {
		name, ofClass, ofGateway, wantClass string
		wantMembersKept                     bool
	}{
		{"the Gateway's are missing", `{internal: true, sourceRanges: [10.0.0.0/8]}`, "", "ok", true},
		{"the Gateway's are invalid", `{}`, badRange, "ok", false},
		{"the members are misspelt", `{}`, `{members: pod}`, "ok", true},
		{"the class's are missing", "", `{}`, "!Accepted:InvalidParameters", true},
		{"the class's are invalid", badRange, `{}`, "!Accepted:InvalidParameters", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t, plainHTTP)
			s.httpRoute("r", `rules: [{`+to("a")+`}]`)
			s.setParameters(test.ofClass, test.ofGateway)
			wantEqual(t, "a new load balancer is needed", s.build().NeedsLoadBalancer(), false)

			s.gateway.Status.Addresses = []v1.GatewayStatusAddress{{Value: "192.0.2.1"}}
			request := s.build()
			want := request.Model
			wantEqual(t, "the old one is needed", request.NeedsLoadBalancer(), true)
			wantEqual(t, "problems", len(want.Problems), 1)
			wantEqual(t, "something narrows", want.Address.Internal || len(want.Firewall.SourceRanges) > 0, false)
			wantEqual(t, "the members stay", want.Nodes.Selector.Broken, test.wantMembersKept)
			wantEqual(t, "no node port opens", len(request.NodePortServices) == 0, test.wantMembersKept)
			wantAnswers(t, request, 80, map[string]string{"h/": "a"})
			wantEqual(t, "the Gateway", remarks(request.GatewayStatus(gateway.Outcome{}).Conditions),
				"!Accepted:InvalidParameters !Programmed:Invalid")
			wantEqual(t, "the class", remarks(gateway.ClassStatus(s.env, s.objects.Classes[0]).Conditions), test.wantClass)
		})
	}
}

func TestAServicesAnnotationNeitherOpensAGatewayNorLosesItsAddress(t *testing.T) {
	const (
		internal = `service.beta.kubernetes.io/openstack-internal-load-balancer`
		ranges   = `service.beta.kubernetes.io/load-balancer-source-ranges`
	)
	for _, test := range []struct {
		key, value, parameters string
		wantMade, wantKept     bool
	}{
		{internal, "true", `{}`, false, false},
		{internal, "false", `{}`, true, false},
		{internal, "true", `{internal: true}`, true, false},
		{ranges, "10.0.0.0/8", `{}`, false, false},
		{ranges, "10.0.0.0/8", `{sourceRanges: [10.0.0.0/8]}`, true, false},
		{"loadbalancer.openstack.org/keep-floatingip", "true", `{}`, true, true},
	} {
		for _, place := range []string{"metadata", "infrastructure"} {
			t.Run(place+" "+test.key+"="+test.value+" "+test.parameters, func(t *testing.T) {
				s := newScene(t, plainHTTP)
				s.setParameters(`{}`, test.parameters)
				if place == "metadata" {
					s.gateway.Annotations = map[string]string{test.key: test.value}
				} else {
					s.gateway.Spec.Infrastructure.Annotations = map[v1.AnnotationKey]v1.AnnotationValue{
						v1.AnnotationKey(test.key): v1.AnnotationValue(test.value),
					}
				}

				request := s.build()
				wantEqual(t, "a load balancer is made", request.NeedsLoadBalancer(), test.wantMade)
				wantEqual(t, "the address is kept", request.Model.Address.Floating.Keep, test.wantKept)
			})
		}
	}
}

func TestAGatewayWithoutItsClassKeepsItsListeners(t *testing.T) {
	s := newScene(t, plainHTTP)
	s.objects.Classes = nil
	want := s.build().Model
	wantEqual(t, "the ports", portsOf(want), "[HTTP:80]")
	wantEqual(t, "problems", len(want.Problems), 1)
}

func TestSupportedFeaturesAreSortedAndFollowTheProvider(t *testing.T) {
	s := newScene(t, plainHTTP)
	for _, s.env.Layer4Only = range []bool{false, true} {
		var names []v1.FeatureName
		for _, feature := range gateway.ClassStatus(s.env, s.objects.Classes[0]).SupportedFeatures {
			names = append(names, feature.Name)
		}
		wantEqual(t, "sorted", slices.IsSorted(names), true)
		wantEqual(t, "has HTTPRoute", slices.Contains(names, "HTTPRoute"), !s.env.Layer4Only)
	}
}

func TestAddresses(t *testing.T) {
	const notUsable = "!Programmed:AddressNotUsable"
	for _, test := range []struct{ addresses, wantModel, wantStatus string }{
		{`{type: IPAddress}`, "invalid IP [IPv4] 0", "ok"},
		{`{value: 192.0.2.1}`, "192.0.2.1 [IPv4] 0", "ok"},
		{`{value: "2001:db8::1"}`, "2001:db8::1 [IPv6] 0", notUsable},
		{`{value: 0.0.0.0}`, "invalid IP [IPv4] 1", notUsable},
		{`{value: 192.0.2.1}, {value: 192.0.2.2}`, "invalid IP [IPv4] 1", notUsable},
		{`{type: Hostname, value: a.test}`, "invalid IP [IPv4] 1", "!Accepted:UnsupportedAddress !Programmed:Invalid"},
	} {
		t.Run(test.addresses, func(t *testing.T) {
			s := newScene(t, plainHTTP)
			s.gateway.Spec.Addresses = *decode[[]v1.GatewaySpecAddress](t, "["+test.addresses+"]")
			request := s.build()

			address := request.Model.Address
			wantEqual(t, "the address, families and problems",
				fmt.Sprint(address.Requested, address.Families, len(request.Model.Problems)), test.wantModel)
			wantEqual(t, "the status", remarks(request.GatewayStatus(served()).Conditions), test.wantStatus)
		})
	}
}

func TestProgrammedFollowsTheOutcome(t *testing.T) {
	s := newScene(t, plainHTTP)
	step := func(o gateway.Outcome, want string, wantAddresses int) {
		t.Helper()
		s.gateway.Status = s.build().GatewayStatus(o)
		wantEqual(t, "the conditions", remarks(s.gateway.Status.Conditions), want)
		wantEqual(t, "the addresses", len(s.gateway.Status.Addresses), wantAddresses)
		for _, c := range slices.Concat(s.gateway.Status.Conditions, s.gateway.Status.Listeners[0].Conditions) {
			wantEqual(t, "the generation of "+c.Type, c.ObservedGeneration, s.gateway.Generation)
		}
	}

	step(gateway.Outcome{Pending: true}, "!Programmed:Pending", 0)
	step(served(), "ok", 1)
	step(gateway.Outcome{Pending: true}, "ok", 1)
	s.gateway.Generation++
	step(gateway.Outcome{Pending: true}, "!Programmed:Pending", 1)
	step(gateway.Outcome{Err: errors.New("quota")}, "!Programmed:Pending", 1)
	step(served(), "ok", 1)
}

func TestAnUnchangedGatewayKeepsItsStatus(t *testing.T) {
	s := newScene(t, plainHTTP)
	foreign := []metav1.Condition{{Type: "example.com/Audited", Status: metav1.ConditionTrue}}
	s.gateway.Status = v1.GatewayStatus{
		Conditions: foreign,
		Listeners:  []v1.ListenerStatus{{Name: "http", Conditions: foreign}},
	}
	s.gateway.Status = s.build().GatewayStatus(served())
	s.gateway.Status.Conditions[1].LastTransitionTime = metav1.NewTime(time.Unix(1, 0))
	before := *s.gateway.Status.DeepCopy()

	after := s.build().GatewayStatus(served())
	wantEqual(t, "the status", after, before)
	wantEqual(t, "the foreign conditions",
		[]metav1.Condition{after.Conditions[0], after.Listeners[0].Conditions[0]}, slices.Repeat(foreign, 2))
}

func TestARoutesStatusChangesOnlyInOurEntriesForTheGateway(t *testing.T) {
	s := newScene(t, plainHTTP)
	key := s.httpRoute("r", `parentRefs: [{name: edge}], rules: [{`+to("a")+`}]`)
	present := *decode[v1.RouteStatus](t, `{parents: [
		{controllerName: example.com/other, parentRef: {name: edge}},
		{controllerName: cleat.internal/gateway, parentRef: {name: second}},
		{controllerName: cleat.internal/gateway, parentRef: {name: edge, sectionName: gone}},
		{controllerName: cleat.internal/gateway, parentRef: {name: edge},
			conditions: [{type: PartiallyInvalid, status: "True", reason: UnsupportedValue}]}]}`)
	others := present.DeepCopy().Parents[:2]

	status := s.build().RouteStatus(key, present)
	wantEqual(t, "the entries", len(status.Parents), 3)
	wantEqual(t, "those of others", status.Parents[:2], others)
	wantEqual(t, "ours", remarks(status.Parents[2].Conditions), "ok")
	wantEqual(t, "a second pass", s.build().RouteStatus(key, status), status)

	edge := types.NamespacedName{Namespace: "shop", Name: "edge"}
	wantEqual(t, "without the Gateway", gateway.WithoutParent(status, "shop", edge).Parents, others)

	route := s.objects.HTTPRoutes[0]
	route.Spec.ParentRefs, route.Status.RouteStatus = nil, status
	wantEqual(t, "the routes to update", s.build().Routes(), []gateway.RouteKey{key})
	wantEqual(t, "after the route has left", s.build().RouteStatus(key, status).Parents, others)
}
