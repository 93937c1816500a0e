package routing

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/lb"
	"cleat/internal/lb/frontend"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/openstack"
	"cleat/internal/routed"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// TestAgainstAnAPIServer has all tests share one, since it is costly to start. The first installs the CRDs.
func TestAgainstAnAPIServer(t *testing.T) {
	cluster := kubetest.Start(t)
	account := kubetest.AddUser(t, cluster, "controller", rules())
	install := sync.OnceFunc(func() {
		kubetest.InstallGatewayAPI(t, cluster)
		kubetest.InstallCRDs(t, cluster, "../../../deploy/chart/files/loadbalancerparameters.yaml")
	})

	t.Run("CRDs that come later", func(t *testing.T) { testLateCRDs(newRig(t, cluster, account, "late"), install) })
	install()
	for i, test := range []struct {
		name string
		run  func(*rig)
	}{
		{"life of a Gateway", testLifeOfAGateway},
		{"100 routes", testHundredRoutes},
		{"pods as members", testPodsAsMembers},
		{"certificates", testCertificates},
		{"a failing cloud", testFailingCloud},
		{"a deletion during the build", testDeletionDuringBuild},
		{"node ports", testNodePorts},
		{"classes of Gateways", testGatewayClasses},
		{"routes that may not be listed", testForbiddenRoutes},
		{"layer 4 on ovn", testOVN},
		{"life of an Ingress", testLifeOfAnIngress},
		{"a shared IngressClass", testSharedClass},
		{"a shared IngressClass that is made again", testRemadeClass},
		{"plan", testPlan},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(newRig(t, cluster, account, fmt.Sprint("test-", i))) })
	}
}

func rule(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs),
	}
}

// rules are the rights that docs/reference/controller.md lists, without those for Secrets.
func rules() []rbacv1.PolicyRule {
	const routes = "httproutes grpcroutes tlsroutes tcproutes udproutes "
	return []rbacv1.PolicyRule{
		rule(gatewayv1.GroupName, routes+"referencegrants backendtlspolicies", "get list watch"),
		rule(gatewayv1.GroupName, "gatewayclasses gateways", "get list watch patch"),
		rule(gatewayv1.GroupName, strings.ReplaceAll(routes+"gatewayclasses gateways ", " ", "/status "), "patch"),
		rule("networking.k8s.io", "ingressclasses ingresses", "get list watch patch"),
		rule("networking.k8s.io", "ingresses/status", "patch"),
		rule(frontend.Group, frontend.ParametersResource, "list watch"),
		rule("discovery.k8s.io", "endpointslices", "list watch"),
		rule("", "nodes namespaces", "get list watch"),
		rule("", "services", "get list watch create update delete"),
		rule("", "events", "create patch"),
	}
}

// rig is a namespace with two Nodes and a cloud of its own. Its classes are named as the namespace is.
type rig struct {
	*testing.T
	*sim.Cloud
	cluster   *localkube.Cluster
	account   localkube.User
	dynamic   dynamic.Interface
	namespace string
	routed    routed.Options
	// empty is what the cloud held before the controller started.
	empty []sim.Resource

	controller *Controller
	stop       func()

	mu         sync.Mutex
	kubeWrites []string
	logText    strings.Builder
}

func newRig(t *testing.T, cluster *localkube.Cluster, account localkube.User, namespace string) *rig {
	admin := rest.CopyConfig(cluster.Config)
	admin.QPS = -1
	r := &rig{
		T:         t,
		Cloud:     sim.New(sim.Options{}),
		cluster:   cluster,
		account:   account,
		dynamic:   dynamic.NewForConfigOrDie(admin),
		namespace: namespace,
		routed:    routed.Options{ClusterName: "kubernetes", Gateways: true, Ingresses: true},
		stop:      func() {},
	}
	conf := r.CloudConf(sim.BaseURL) + "\n[LoadBalancer]\nmanage-security-groups = true\n"
	var err error
	r.routed.Config, err = config.Load(config.Source{Path: simtest.ConfigFile(r, conf)})
	r.check(err)

	r.create("Namespace", namespace, "")
	for i := range 2 {
		r.addNode(fmt.Sprint("node-", i))
	}
	r.empty = r.Resources("")
	t.Cleanup(r.clear)
	return r
}

func (r *rig) addNode(name string) sim.Server {
	server := r.AddServer(sim.ServerSpec{Name: name})
	r.create("Node", name, `spec: {providerID: "openstack:///%s"},
		status: {addresses: [{type: InternalIP, address: %s}]}`, server.ID, server.FixedIPs[0])
	return server
}

// clear removes what the next test's controller would act on.
func (r *rig) clear() {
	r.stop()
	if r.Failed() {
		r.Logf("the controller's log:\n%s", r.logged())
	}

	ctx := context.WithoutCancel(r.Context())
	for _, kind := range strings.Fields("HTTPRoute TCPRoute Gateway GatewayClass Ingress IngressClass Service Node") {
		list, err := r.client(kind).List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for _, item := range list.Items {
			patch := []byte(`{"metadata": {"finalizers": null}}`)
			_, _ = r.client(kind).Patch(ctx, item.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
			_ = r.client(kind).Delete(ctx, item.GetName(), metav1.DeleteOptions{})
		}
	}
}

// start runs a controller that remembers nothing, in place of any earlier one. It makes no resync by itself.
func (r *rig) start() {
	r.stop()
	ctx, cancel := context.WithCancel(r.Context())
	cloud := r.connect(ctx)

	access := rest.CopyConfig(r.account.Config)
	access.QPS = -1
	access.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeCounter{r, next} })
	kube := kubernetes.NewForConfigOrDie(access)
	factory := informers.NewSharedInformerFactory(kube, 0)
	log := slog.New(slog.NewTextHandler(r, nil))

	controller, err := New(Options{
		Kube:      kube,
		Dynamic:   dynamic.NewForConfigOrDie(access),
		Informers: factory,
		Shared: lbmanager.New(lbmanager.Options{
			Kube:        kube,
			Informers:   factory,
			ClusterName: r.routed.ClusterName,
			Wanted:      services.Wanted,
			Manager:     lb.Options{Cloud: cloud, Config: r.routed.Config, Log: log},
		}),
		Routed: r.routed,
		Log:    log,
	})
	r.check(err)

	factory.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { controller.Run(ctx) })
	r.controller = controller
	r.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		factory.Shutdown()
		cloud.Close()
	})
}

func (r *rig) connect(ctx context.Context) *openstack.Client {
	cloud, err := openstack.Connect(ctx, r.routed.Config, openstack.Options{Transport: r.Cloud})
	r.check(err)
	return cloud
}

// Write takes the controller's log.
func (r *rig) Write(text []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logText.Write(text)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logText.String()
}

// writeCounter notes the controller's writes to Kubernetes, but for Events, which are sent a while after their pass.
type writeCounter struct {
	rig  *rig
	next http.RoundTripper
}

func (c writeCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && !strings.Contains(request.URL.Path, "/events") {
		c.rig.mu.Lock()
		c.rig.kubeWrites = append(c.rig.kubeWrites, request.Method+" "+request.URL.Path)
		c.rig.mu.Unlock()
	}
	return c.next.RoundTrip(request)
}

// takeWrites returns those to the cloud and to Kubernetes since the last call.
func (r *rig) takeWrites() (sim.Requests, []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cloud, kube := r.Requests().Writes(), r.kubeWrites
	r.ResetRequests()
	r.kubeWrites = nil
	return cloud, kube
}

// resync runs a pass for an owner of the namespace, after any that is under way, and returns when it has ended.
func (r *rig) resync(kind, name string) {
	r.Helper()
	key := keyOf(kind, r.namespace, name)
	if strings.HasSuffix(kind, "Class") {
		key = keyOf(kind, "", name)
	}
	r.await("the controller to know "+key, func() error {
		return expect(slices.Contains(r.controller.rememberedKeys(), key), "it does not")
	})
	_, err := r.controller.sync(r.Context(), key)
	r.check(err)
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (r *rig) await(what string, check func() error) {
	r.Helper()
	kubetest.Eventually(r.T, what, func(context.Context) error { return check() })
}
