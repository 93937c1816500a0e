package frontend_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cleat/internal/config"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/model"
)

const nodeCount = 3

// scene is a cluster with Nodes, a responder, and the Services a and b in the namespace shop.
type scene struct {
	*frontendtest.Cluster
	env      frontend.Environment
	owner    model.Owner
	spec     frontend.ParametersSpec
	protocol string
	a, b     *corev1.Service
}

func newScene() *scene {
	s := &scene{
		owner:    model.Owner{Kind: model.KindGateway, Namespace: "shop", Name: "web", UID: "1"},
		protocol: model.HTTP,
		a:        frontendtest.Service("shop", "a", 80),
		b:        frontendtest.Service("shop", "b", 80),
	}
	responder := types.NamespacedName{Namespace: "kube-system", Name: "responder"}
	s.Cluster = frontendtest.NewCluster(s.a, s.b, frontendtest.ResponderService(responder))
	for i := range nodeCount {
		s.Add(model.Node{
			Name:      fmt.Sprint("node-", i),
			Addresses: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})},
			PodRanges: []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", i))},
		})
	}
	s.env = frontend.Environment{Cluster: s.Cluster, Config: &config.Config{}, Responder: responder}
	return s
}

func to(name string, weight int) frontend.Backend {
	service := types.NamespacedName{Namespace: "shop", Name: name}
	return frontend.Backend{Service: service, Port: intstr.FromInt32(80), Weight: weight}
}

func (s *scene) pools() *frontend.Pools { return frontend.NewPools(s.env, s.owner, s.spec, model.IPv4) }

func (s *scene) request(t *testing.T, backends ...frontend.Backend) frontend.Request {
	t.Helper()
	pools := s.pools()
	key, err := pools.For("HTTPRoute shop/web", s.protocol, backends)
	if err != nil {
		t.Fatal(err)
	}
	return pools.Finish(&model.LoadBalancer{Listeners: []model.Listener{{PoolKey: key}}})
}

// pool builds twice, as the controller does, and returns the pool of a rule.
func (s *scene) pool(t *testing.T, backends ...frontend.Backend) model.Pool {
	t.Helper()
	s.Allocate(s.request(t, backends...))
	return s.request(t, backends...).Model.Pools[0]
}

// weights returns a pool's weights by address or, for a node port, by the backend or answer that it leads to.
// Members without a weight count as one.
func (s *scene) weights(t *testing.T, backends ...frontend.Backend) map[string]int {
	t.Helper()
	pool := s.pool(t, backends...)
	names := map[int]string{}
	for _, want := range s.request(t, backends...).NodePortServices {
		port := s.Service(types.NamespacedName{Namespace: want.Namespace, Name: want.Name}).Spec.Ports[0]
		names[int(port.NodePort)] = strings.Replace(port.Name, "main", want.Spec.Selector["app"], 1)
	}

	weights := map[string]int{}
	add := func(name string, weight *int) {
		if weight == nil {
			weight = new(1)
		}
		weights[name] += *weight
	}
	for _, port := range pool.NodePorts() {
		add(names[port.Number], port.Weight)
	}
	for _, member := range pool.Members {
		add(member.Address.Addr().String(), member.Weight)
	}
	return weights
}

func wantEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func sliceWith(service *corev1.Service, conditions ...discoveryv1.EndpointConditions) *discoveryv1.EndpointSlice {
	slice := frontendtest.EndpointSlice(service)
	for i, condition := range conditions {
		address := fmt.Sprint("10.244.0.", i+1)
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}, Conditions: condition})
	}
	return slice
}

func TestEachBackendGetsItsShare(t *testing.T) {
	type backends = []frontend.Backend
	type weights = map[string]int
	var (
		ready    = discoveryv1.EndpointConditions{}
		starting = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false)}
		draining = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	)
	withPods := func(conditions ...discoveryv1.EndpointConditions) func(*scene) {
		return func(s *scene) {
			s.spec.Members = frontend.Pods
			s.Add(sliceWith(s.a, conditions...), frontendtest.EndpointSlice(s.b, "10.244.0.1"))
		}
	}
	scaleToZero := func(s *scene) { s.Add(sliceWith(s.a)) }
	overTCP := func(s *scene) { s.protocol = "TCP" }
	onOVN := func(s *scene) { s.protocol, s.env.Layer4Only = "TCP", true }
	refused := to("b", 1)
	refused.Invalid = true

	for name, test := range map[string]struct {
		change   func(*scene)
		backends backends
		want     weights
	}{
		"an exact ratio":      {nil, backends{to("a", 90), to("b", 10)}, weights{"a": 9, "b": 1}},
		"a tiny weight":       {nil, backends{to("a", 1_000_000), to("b", 1)}, weights{"a": 256, "b": 1}},
		"the weight zero":     {nil, backends{to("a", 5), to("b", 0)}, weights{"a": 1, "b": 0}},
		"a backend twice":     {nil, backends{to("a", 1), to("a", 1), to("b", 1)}, weights{"a": 2, "b": 1}},
		"a missing backend":   {nil, backends{to("a", 3), to("gone", 1)}, weights{"a": 3, "server-error": 1}},
		"a refused backend":   {nil, backends{to("a", 1), refused}, weights{"a": 1, "server-error": 1}},
		"no backend":          {nil, nil, weights{"server-error": 1}},
		"no weight at all":    {nil, backends{to("a", 0)}, weights{"server-error": 1}},
		"no backend over TCP": {overTCP, backends{refused}, weights{}},
		"a bad share of TCP":  {overTCP, backends{to("a", 1), refused}, weights{"a": 1, "refuse": 1}},
		"no responder": {
			func(s *scene) { s.env.Responder.Name = "" }, backends{to("a", 1), refused}, weights{"a": 1},
		},

		"scaled to zero, alone": {scaleToZero, backends{to("a", 1)}, weights{"a": 0}},
		"scaled to zero": {
			scaleToZero, backends{to("a", 1), to("b", 2)}, weights{"a": 0, "b": 2, "unavailable": 1},
		},
		"a restart keeps node ports": {
			func(s *scene) { s.Add(sliceWith(s.a, starting)) }, backends{to("a", 1), to("b", 2)}, weights{"a": 1, "b": 2},
		},

		"pods roll": {
			withPods(ready, draining, starting), backends{to("a", 1)}, weights{"10.244.0.1": 1, "10.244.0.2": 0},
		},
		"only terminating pods": {withPods(draining, starting), backends{to("a", 1)}, weights{"10.244.0.1": 1}},
		"a pod of two Services": {
			withPods(ready, ready), backends{to("a", 1), to("b", 1)}, weights{"10.244.0.1": 3, "10.244.0.2": 1},
		},
		"an address beside node ports": {
			func(s *scene) {
				s.b.Spec.Selector = nil
				s.Add(frontendtest.EndpointSlice(s.b, "198.51.100.1"))
			},
			backends{to("a", 1), to("b", 1)}, weights{"a": 1, "198.51.100.1": nodeCount},
		},

		"ovn with a ratio":    {onOVN, backends{to("a", 70), to("b", 30)}, weights{"a": 7, "b": 3}},
		"ovn with zero":       {onOVN, backends{to("a", 70), to("b", 0)}, weights{"a": 1}},
		"ovn with a bad part": {onOVN, backends{to("a", 2), refused}, weights{"a": 2, "refuse": 1}},
		"ovn with no backend": {onOVN, backends{refused}, weights{"refuse": 1}},
		"ovn cannot drain": {
			func(s *scene) { onOVN(s); withPods(ready, draining)(s) }, backends{to("a", 1)}, weights{"10.244.0.1": 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			if test.change != nil {
				test.change(s)
			}
			wantEqual(t, test.want, s.weights(t, test.backends...))
		})
	}
}

// addRandomBackends adds some Services. The third byte of a pod's address is the index of its backend.
func (s *scene) addRandomBackends(random *rand.Rand) (backends []frontend.Backend, totalWeight float64) {
	for i := range 2 + random.IntN(3) {
		service := frontendtest.Service("shop", fmt.Sprint("s", i), 80)
		var addresses []string
		for pod := range 1 + random.IntN(10) {
			addresses = append(addresses, fmt.Sprintf("10.244.%d.%d", i, pod+1))
		}
		s.Add(service, frontendtest.EndpointSlice(service, addresses...))
		backends = append(backends, to(service.Name, 5+random.IntN(96)))
		totalWeight += float64(backends[i].Weight)
	}
	return backends, totalWeight
}

func TestRandomSplitsComeWithinOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		s := newScene()
		s.spec.Members = frontend.Pods
		backends, total := s.addRandomBackends(random)

		got, sum := make([]float64, len(backends)), 0.0
		for _, member := range s.pool(t, backends...).Members {
			if *member.Weight < 1 || *member.Weight > model.MaxWeight {
				t.Fatalf("%v: a member has the weight %d", backends, *member.Weight)
			}
			got[member.Address.Addr().As4()[2]] += float64(*member.Weight)
			sum += float64(*member.Weight)
		}
		for i, backend := range backends {
			if math.Abs(got[i]/sum-float64(backend.Weight)/total) > 0.01 {
				t.Fatalf("%v get the weights %v", backends, got)
			}
		}
	}
}

func TestOnlyPlainAddressesBecomeMembers(t *testing.T) {
	s := newScene()
	s.a.Spec.Selector = nil
	names := frontendtest.EndpointSlice(s.a, "198.51.100.9")
	names.Name, names.AddressType = "names", discoveryv1.AddressTypeFQDN
	s.Add(names, frontendtest.EndpointSlice(s.a, "127.0.0.1", "169.254.0.7", "0.0.0.0", "224.0.0.1", "::ffff:127.0.0.1",
		"2001:db8::1", "db.test", "198.51.100.1", "10.244.1.5"))

	pool := s.pool(t, to("a", 1))
	behindNode := map[string]bool{}
	for _, member := range pool.Members {
		behindNode[member.Address.String()] = member.BehindNode
	}
	wantEqual(t, map[string]bool{"10.244.1.5:8080": true, "198.51.100.1:8080": false}, behindNode)
	wantEqual(t, true, pool.Pods.AnyReady)
}

func TestKeysOutlastAChangeOfWeights(t *testing.T) {
	s := newScene()
	pools := s.pools()
	key := func(route string, backends ...frontend.Backend) string {
		key, err := pools.For(route, model.HTTP, backends)
		if err != nil {
			t.Fatal(err)
		}
		return key
	}
	byName := to("a", 7)
	byName.Port = intstr.FromString("main")
	wantEqual(t, key("one", to("a", 1)), key("two", byName))

	split := key("one", to("a", 9), to("b", 1))
	wantEqual(t, split, key("one", to("b", 1), to("a", 9)))
	if split == key("one", to("a", 1), to("b", 1)) || split == key("two", to("a", 9), to("b", 1)) {
		t.Errorf("another ratio or route has the key %q too", split)
	}

	pools = s.pools()
	wantEqual(t, split, key("one", to("a", 0), to("b", 100)))
}

func TestFinishLeavesOutUnusedPoolsAndTheirNodePorts(t *testing.T) {
	pools := newScene().pools()
	used, _ := pools.For("one", model.HTTP, []frontend.Backend{to("a", 1)})
	_, _ = pools.For("two", model.HTTP, []frontend.Backend{to("b", 1)})
	listener := model.Listener{Policies: []model.Policy{{PoolKey: used}}}
	request := pools.Finish(&model.LoadBalancer{Listeners: []model.Listener{listener}})
	wantEqual(t, []int{1, 1}, []int{len(request.Model.Pools), len(request.NodePortServices)})
	wantEqual(t, "a", request.NodePortServices[0].Labels[frontend.NodePortLabel])
}

func TestCheckNamesTheFault(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*corev1.Service)
		want   error
	}{
		"WebSocket":    {func(s *corev1.Service) { s.Spec.Ports[0].AppProtocol = new("kubernetes.io/ws") }, nil},
		"another name": {func(s *corev1.Service) { s.Name = "other" }, frontend.ErrNoService},
		"another port": {func(s *corev1.Service) { s.Spec.Ports[0].Port = 81 }, frontend.ErrNoPort},
		"UDP":          {func(s *corev1.Service) { s.Spec.Ports[0].Protocol = "UDP" }, frontend.ErrUnsupportedProtocol},
		"ExternalName": {func(s *corev1.Service) { s.Spec.Type = "ExternalName" }, frontend.ErrUnsupportedProtocol},
		"h2c": {
			func(s *corev1.Service) { s.Spec.Ports[0].AppProtocol = new("kubernetes.io/h2c") },
			frontend.ErrUnsupportedProtocol,
		},
	} {
		s := newScene()
		test.change(s.a)
		if err := s.pools().Check(to("a", 1), model.HTTP); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestOVNRefusesWhatItCannotServe(t *testing.T) {
	s := newScene()
	s.env.Layer4Only = true
	wantRefusal := func(words, protocol string, backends ...frontend.Backend) {
		t.Helper()
		if _, err := s.pools().For("route", protocol, backends); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
	wantRefusal("no HTTP", model.HTTP, to("a", 1))
	wantRefusal("11 node ports", "TCP", to("a", 10), to("b", 1))
	s.b.Spec.Selector = nil
	wantRefusal("shop/b has no selector", "TCP", to("a", 1), to("b", 1))
}

func TestPoolsFollowTheSettingsThatTheProviderHas(t *testing.T) {
	s := newScene()
	s.protocol = "TCP"
	s.env.Config.LoadBalancer = config.LoadBalancer{Method: "LEAST_CONNECTIONS", CreateMonitor: true}
	if pool := s.pool(t, to("a", 1)); pool.Algorithm != "LEAST_CONNECTIONS" || !pool.Monitor.Enabled {
		t.Errorf("on amphora: %+v", pool)
	}
	s.env.Layer4Only = true
	if pool := s.pool(t, to("a", 1)); pool.Algorithm != "" || pool.Monitor.Enabled || pool.Split[0].Weight != nil {
		t.Errorf("on ovn: %+v", pool)
	}
}

func TestOnlyThePoolOfAMissingBackendRefuses(t *testing.T) {
	s := newScene()
	wantEqual(t, false, s.pool(t, to("a", 1)).Refuses)
	wantEqual(t, true, s.pool(t, to("gone", 1)).Refuses)
	s.protocol, s.env.Layer4Only = "TCP", true
	wantEqual(t, true, s.pool(t, to("gone", 1)).Refuses)
}
