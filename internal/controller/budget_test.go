package controller_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

// cost returns all that a process has sent, once its checks at the start are over too.
func (p process) cost(t *testing.T, cloud *sim.Cloud) sim.Requests {
	t.Helper()
	kubetest.Eventually(t, "the checks to end", func(context.Context) error {
		if !p.Logged("Checked the settings and the cloud") {
			return errors.New("the log does not say so")
		}
		return nil
	})
	return cloud.Requests()
}

func wantAtMost(t *testing.T, requests sim.Requests, most, writes int) {
	t.Helper()
	t.Logf("%d requests", len(requests))
	if len(requests) > most || len(requests.Writes()) != writes {
		t.Errorf("want at most %d requests, and %d writes:\n%v", most, writes, requests)
	}
}

// addWorkers adds servers, and a Ready Node for each, which change may edit.
func (s site) addWorkers(t *testing.T, cloud *sim.Cloud, count int, change func(int, *v1.Node, sim.Server)) {
	for i := range count {
		server := cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("worker-", i), FlavorID: fmt.Sprint(1 + i%3)})
		s.register(t, server.Name, func(n *v1.Node) {
			n.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
			if change != nil {
				change(i, n, server)
			}
		})
	}
}

func (s site) awaitWorkers(t *testing.T, cloud *sim.Cloud) {
	for _, server := range cloud.Servers() {
		s.awaitNode(t, server.Name, "is initialised", func(n *v1.Node) bool {
			return initialized(n) && n.Spec.ProviderID == "openstack:///"+server.ID
		})
	}
}

// stopAndResetRequests ends a process, so that only the requests of the next one count.
func (p process) stopAndResetRequests(t *testing.T, cloud *sim.Cloud) {
	if err := p.Stop(time.Minute); err != nil {
		t.Fatal(err)
	}
	cloud.ResetRequests()
}

func (s site) testHundredNodes(t *testing.T) {
	for name, identify := range map[string]func(int, *v1.Node, sim.Server){
		"by name":        nil,
		"by system UUID": func(_ int, n *v1.Node, server sim.Server) { n.Status.NodeInfo.SystemUUID = server.ID },
		"by provider ID": func(_ int, n *v1.Node, server sim.Server) { n.Spec.ProviderID = "openstack:///" + server.ID },
	} {
		t.Run(name, func(t *testing.T) {
			cloud, conf := serve(t, sim.Options{})
			s.addWorkers(t, cloud, 100, identify)
			p := s.start(t, conf, nil)
			s.awaitWorkers(t, cloud)
			wantAtMost(t, p.cost(t, cloud), 20, 0)
		})
	}
}

func (s site) testFiftyRoutes(t *testing.T) {
	const count = 50
	cloud, conf := serve(t, sim.Options{})
	s.addWorkers(t, cloud, count, func(i int, n *v1.Node, _ sim.Server) {
		n.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", i)}
	})
	p := s.start(t, conf, nil)
	s.awaitWorkers(t, cloud)
	p.stopAndResetRequests(t, cloud)

	routerID := cloud.Seed().RouterID
	p = s.start(t, conf+"[Route]\nrouter-id="+routerID+"\n", nil, "--cluster-cidr=10.244.0.0/16")
	for _, server := range cloud.Servers() {
		s.awaitNode(t, server.Name, "is routed", func(n *v1.Node) bool { return len(n.Status.Conditions) == 2 })
	}
	if routes := cloud.Router(routerID).Routes; len(routes) != count {
		t.Errorf("the router has %d routes", len(routes))
	}
	wantAtMost(t, p.cost(t, cloud), 90, count+1)
}

func (s site) testRestart(t *testing.T) {
	const count, budget = 10, 46
	cloud, conf := serve(t, sim.Options{})
	s.addWorkers(t, cloud, 21, nil)
	p := s.start(t, conf, nil)
	s.awaitWorkers(t, cloud)
	ports := []v1.ServicePort{{Name: "b", Port: 81}, {Name: "c", Port: 82}}
	for i := range count {
		s.addService(t, fmt.Sprint("web-", i), nil, ports...)
	}
	for i := range count {
		s.awaitEvent(t, fmt.Sprint("web-", i), "EnsuredLoadBalancer", "")
	}

	p.stopAndResetRequests(t, cloud)
	p = s.start(t, conf, nil, "--authorization-always-allow-paths=/metrics")
	p.await(t, "/metrics", http.StatusOK,
		fmt.Sprintln(`cloudprovider_openstack_reconcile_total{operation="loadbalancer_ensure"}`, count))
	wantAtMost(t, withoutRepeatedReads(p.cost(t, cloud)), budget, 0)

	for i := range count {
		s.deleteService(t, fmt.Sprint("web-", i))
	}
}

// withoutRepeatedReads keeps one read of each path. Whether passes share a read depends on when they are scheduled, so
// repeats are counted in simulated time, by TestRequestBudgets of the package services.
func withoutRepeatedReads(requests sim.Requests) sim.Requests {
	type endpoint struct {
		service sim.Service
		path    string
	}
	read := map[endpoint]bool{}

	var kept sim.Requests
	for _, request := range requests {
		key := endpoint{service: request.Service, path: request.Path}
		if request.Method != http.MethodGet || !read[key] {
			kept = append(kept, request)
		}
		read[key] = true
	}
	return kept
}
