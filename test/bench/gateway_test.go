package bench

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"cleat/internal/localkube/kubetest"
	"cleat/test/bench/rig"
)

const (
	gatewayRoutes, gatewayBackends, gatewayNodes = 100, 10, 3
	// mostWritesForARoute allows for a policy to be made, given two rules and enabled, and for the old one to go.
	mostWritesForARoute = 5
)

// BenchmarkGateway builds a Gateway with 100 routes. It fails if a restart or a resync writes to the cloud, or if a
// change of one route takes more writes than one policy does.
func BenchmarkGateway(b *testing.B) {
	c := openCloud(b, gatewayNodes)
	b.Cleanup(func() { c.deleteLeftovers(b) })
	t := newTrial(b, ownProgram(b), openReport(b, "gateway-"+c.name))
	k := newGatewayCluster(b)
	k.register(c.servers[:gatewayNodes], nil)
	start := func(resync string) {
		t.startController(k.cluster, c.config(), noAddressPass, "--controllers=*,gateway", "--resync-period="+resync)
	}
	start("1h")
	t.awaitInitialised(k.cluster, gatewayNodes)
	for i := range gatewayRoutes {
		k.applyRoute(i, "/shop", i%gatewayBackends)
	}
	t.settle(2 * time.Second)

	measure := func(work string, policies, mostWrites int) {
		var done time.Time
		poll(b, "the policies", func() bool {
			done = t.settle(silence)
			return len(c.octavia.list("lbaas/l7policies")) == policies
		})
		if got := t.finish(work, done, ""); got.Writes > mostWrites {
			t.missedGoal(fmt.Sprintf("%s: %d writes, want at most %d: %v", work, got.Writes, mostWrites, got.Calls))
		}
	}
	t.begin()
	k.apply("gateways", "Gateway", "front",
		`{"gatewayClassName": "octavia", "listeners": [{"name": "http", "protocol": "HTTP", "port": 80}]}`)
	measure("Build a Gateway with 100 routes", gatewayRoutes, mostWritesForARoute*gatewayRoutes)

	t.begin()
	k.applyRoute(50, "/store", 0)
	measure("Change one route's path", gatewayRoutes, mostWritesForARoute)

	t.begin()
	k.applyRoute(50, "/store", 1)
	measure("Change one route's backend", gatewayRoutes, mostWritesForARoute)

	t.begin()
	k.applyRoute(gatewayRoutes, "/shop", 0)
	measure("Add a route", gatewayRoutes+1, mostWritesForARoute)

	start("90s")
	measure("Restart the controller", gatewayRoutes+1, 0)

	t.began = t.await("a resync", func() bool { return t.meter.calls("") > 0 })
	measure("A resync that finds no change", gatewayRoutes+1, 0)
}

// gatewayCluster has a GatewayClass and some ClusterIP Services.
type gatewayCluster struct {
	*cluster
	b       *testing.B
	objects dynamic.Interface
}

func newGatewayCluster(b *testing.B) *gatewayCluster {
	k := &gatewayCluster{cluster: newCluster(b), b: b}
	k.objects = rig.Must(dynamic.NewForConfig(k.started.Config))
	kubetest.InstallGatewayAPI(b, k.started)
	all := []string{rbacv1.ResourceAll}
	rights := []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}}
	k.kubeconfig = kubetest.AddUser(b, k.started, "gateway-controller", rights).Kubeconfig

	k.apply("gatewayclasses", "GatewayClass", "octavia", `{"controllerName": "cleat.internal/gateway"}`)
	for i := range gatewayBackends {
		k.apply("services", "Service", fmt.Sprint("app-", i),
			fmt.Sprintf(`{"selector": {"app": "app-%d"}, "ports": [{"port": 80}]}`, i))
	}
	return k
}

// applyRoute gives each route a host of its own.
func (k *gatewayCluster) applyRoute(number int, prefix string, backend int) {
	const spec = `{"parentRefs": [{"name": "front"}], "hostnames": ["site-%03d.example.test"], "rules": [{
		"matches": [{"path": {"type": "PathPrefix", "value": %q}}], "backendRefs": [{"name": "app-%d", "port": 80}]}]}`
	k.apply("httproutes", "HTTPRoute", fmt.Sprintf("site-%03d", number), fmt.Sprintf(spec, number, prefix, backend))
}

// apply creates or changes a Service or an object of Gateway API. spec is JSON.
func (k *gatewayCluster) apply(resource, kind, name, spec string) {
	version, namespace := schema.GroupVersion{Group: "gateway.networking.k8s.io", Version: "v1"}, metav1.NamespaceDefault
	switch kind {
	case "Service":
		version.Group = ""
	case "GatewayClass":
		namespace = ""
	}

	object := rig.Must(json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     json.RawMessage   `json:"spec"`
	}{metav1.TypeMeta{APIVersion: version.String(), Kind: kind}, metav1.ObjectMeta{Name: name}, json.RawMessage(spec)}))
	rig.Must(k.objects.Resource(version.WithResource(resource)).Namespace(namespace).
		Patch(k.b.Context(), name, types.ApplyPatchType, object, metav1.PatchOptions{FieldManager: "bench"}))
}
