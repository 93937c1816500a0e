package controller_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

func TestProcess(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	t.Run("flags of existing deployments", s.testDeployments)
	t.Run("health and metrics", s.testEndpoints)
	t.Run("leader election", s.testElection)
	t.Run("missing services", s.testMissingServices)
	t.Run("life of a Node", s.testLifeOfANode)
	t.Run("serving certificates", s.testServingCertificates)
	t.Run("100 Nodes", s.testHundredNodes)
	t.Run("routes", s.testRoutes)
	t.Run("50 routes", s.testFiftyRoutes)
	t.Run("a restart", s.testRestart)
	t.Run("life of a Service", s.testLifeOfAService)
	t.Run("load balancers turned off", s.testLoadBalancersTurnedOff)
	t.Run("Ingresses alone", s.testIngressesAlone)
	t.Run("plan", s.testPlan)
	t.Run("no bearer token is logged at any verbosity", s.testNoTokenIsLogged)
}

func (s site) testDeployments(t *testing.T) {
	const manifest = "--cluster-name=kubernetes --cloud-provider=openstack --use-service-account-credentials=false "
	for name, line := range map[string]string{
		"manifest": manifest + "--v=1",
		"chart":    manifest + "--v=2 --controllers=cloud-node,cloud-node-lifecycle,route,service",
		"kops": "--leader-elect=true --node-status-update-frequency=1h0m0s --v=2 --cloud-provider=openstack " +
			"--use-service-account-credentials=true --allocate-node-cidrs=true " +
			"--cluster-cidr=100.64.0.0/10 --configure-cloud-routes=false",
		"others": "-v=2 --feature-gates=InPlacePodVerticalScaling=true,ContextualLogging=true --logging-format=json " +
			"--concurrent-service-syncs=4 --cluster_name=x",
	} {
		t.Run(name, func(t *testing.T) {
			cloud, conf := serve(t, sim.Options{})
			cloud.AddServer(sim.ServerSpec{Name: "web"})
			s.register(t, "web", nil)
			s.start(t, conf, nil, append(strings.Fields(line), "--user-agent=first", "--user-agent=second")...)
			s.awaitNode(t, "web", "is initialised", initialized)
			if got := cloud.Requests()[0].UserAgent; !strings.HasPrefix(got, "second first cleat/") {
				t.Errorf("User-Agent is %q", got)
			}
		})
	}
}

func (s site) testEndpoints(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	cloud.AddServer(sim.ServerSpec{Name: "web"})
	s.register(t, "web", nil)
	t.Run("open", func(t *testing.T) {
		p := s.start(t, conf, nil, "--authorization-always-allow-paths=/healthz,/metrics", "--v=6")
		p.await(t, "/metrics", http.StatusOK,
			`openstack_api_requests_total{request="server_list"}`,
			`openstack_api_request_duration_seconds_bucket{request="port_list"`,
			"cleat_credential_valid 1", `leader_election_master_status{name="cloud-controller-manager"} 1`,
			"workqueue_depth", "rest_client_requests_total", "cleat_build_info{", `git_version="v1.`)
		if p.Logged("v0.0.0-master") || !p.Logged("Built with the libraries of Kubernetes v1.") {
			t.Error("the log must give the true version of Kubernetes' libraries")
		}
		cloud.SetHook(func(sim.Request) sim.Fault { return sim.Fault{Status: http.StatusServiceUnavailable} })
		p.await(t, "/healthz?verbose", http.StatusOK, "leaderElection ok", "cloud-node-controller ok")
		cloud.SetHook(nil)
		if p.Logged(cloud.Seed().Password) || !p.Logged("/servers/detail") {
			t.Error("at --v=6 the log must show requests, and no password")
		}
	})
	t.Run("by default only health is open", func(t *testing.T) {
		p := s.start(t, conf, nil)
		p.await(t, "/healthz", http.StatusOK, "ok")
		p.await(t, "/metrics", http.StatusForbidden)
	})
}

func (s site) holder(t *testing.T, name string) string {
	t.Helper()
	lease, err := s.Client.CoordinationV1().Leases("kube-system").Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return *lease.Spec.HolderIdentity
}

func (s site) testElection(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	cloud.AddServer(sim.ServerSpec{Name: "web"})
	// No lease expires within the test, so only a released one changes hands.
	replica := func(name string) process {
		p := s.start(t, conf, nil, "--user-agent="+name,
			"--leader-elect-resource-name=election", "--leader-elect-lease-duration=1h")
		p.await(t, "/healthz", http.StatusOK)
		return p
	}
	leader := replica("leader")
	leader.await(t, "/healthz?verbose", http.StatusOK, "cloud-node-controller")
	holder := s.holder(t, "election")
	replica("standby")
	err := replica("leaver").Stop(time.Minute)
	if err != nil || s.holder(t, "election") != holder {
		t.Errorf("a standby ended with %v, and left the lease to %q; want %q", err, s.holder(t, "election"), holder)
	}

	s.register(t, "web", nil)
	s.awaitNode(t, "web", "is initialised", initialized)
	standby := cloud.Requests().Where(func(r sim.Request) bool { return strings.HasPrefix(r.UserAgent, "standby") })
	if len(standby.Logins()) != 1 || len(standby.To(sim.Nova)) > 0 {
		t.Errorf("a standby must log in and do no more, but sent:\n%v", standby)
	}

	if err := leader.Stop(time.Minute); err != nil {
		t.Fatal(err)
	}
	cloud.AddServer(sim.ServerSpec{Name: "later"})
	s.register(t, "later", nil)
	s.awaitNode(t, "later", "is initialised by the next leader", initialized)
}

func (s site) testMissingServices(t *testing.T) {
	t.Run("all but Nova", func(t *testing.T) {
		cloud, conf := serve(t, sim.Options{Catalog: sim.Without(sim.Neutron, sim.Octavia, sim.Barbican)})
		cloud.AddServer(sim.ServerSpec{Name: "web"})
		s.register(t, "web", nil)
		s.start(t, conf+"[Route]\nrouter-id="+cloud.Seed().RouterID+"\n", nil,
			"--leader-elect=false", "--cluster-cidr=10.244.0.0/16")
		s.awaitNode(t, "web", "is initialised", initialized)
	})
	t.Run("Nova", func(t *testing.T) {
		cloud, conf := serve(t, sim.Options{Catalog: sim.Without(sim.Nova)})
		p := s.start(t, conf+"[Route]\nrouter-id="+cloud.Seed().RouterID+"\n", nil, "--cluster-cidr=10.244.0.0/16")
		p.await(t, "/healthz?verbose", http.StatusOK, "node-route-controller ok")
		if !p.Logged("no compute service") {
			t.Error("the log does not say that Nova is missing")
		}
	})
	t.Run("Nova and Neutron come later", func(t *testing.T) {
		// The short tokens bring the new catalog sooner than failing calls would.
		cloud, conf := serve(t, sim.Options{Catalog: sim.Without(sim.Nova, sim.Neutron), TokenLife: 4 * time.Second})
		cloud.AddServer(sim.ServerSpec{Name: "web"})
		router := cloud.Seed().RouterID
		p := s.start(t, conf+"[Route]\nrouter-id="+router+"\n", nil, "--cluster-cidr=10.244.0.0/16")
		p.await(t, "/healthz?verbose", http.StatusOK, "node-route-controller ok")

		cloud.Configure(func(o *sim.Options) { o.Catalog = nil })
		s.register(t, "web", func(node *v1.Node) { node.Spec.PodCIDRs = []string{"10.244.1.0/24"} })
		s.awaitNode(t, "web", "is initialised and routed", func(node *v1.Node) bool {
			return initialized(node) && len(cloud.Router(router).Routes) == 1
		})
	})
}

func (s site) testRoutes(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	server, router := cloud.AddServer(sim.ServerSpec{Name: "web"}), cloud.Seed().RouterID
	s.register(t, "web", func(node *v1.Node) { node.Spec.PodCIDRs = []string{"10.244.1.0/24"} })
	s.start(t, conf+"[Route]\nrouter-id="+router+"\n", nil, "--cluster-cidr=10.244.0.0/16")
	kubetest.Eventually(t, "the route exists", func(context.Context) error {
		want := sim.Route{Destination: "10.244.1.0/24", NextHop: server.FixedIPs[0]}
		if routes := cloud.Router(router).Routes; len(routes) != 1 || routes[0] != want {
			return fmt.Errorf("the router has %v", routes)
		}
		return nil
	})
}
