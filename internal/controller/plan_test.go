package controller_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/controller/plan"
	"cleat/internal/diff"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// planner runs cleat plan with an account that can only list.
type planner struct {
	*testing.T
	cloud *sim.Cloud
	args  []string
}

func (p planner) run(wantStatus int, args ...string) string {
	p.Helper()
	cmd := command(p.T, slices.Concat([]string{"plan"}, p.args, args)...)
	cmd.Args[0] = ownName
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p.cloud.ResetRequests()
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != wantStatus || len(p.cloud.Requests().Writes()) > 0 {
		p.Fatalf("ended with %v, want status %d; wrote %q\n%s%s",
			err, wantStatus, p.cloud.Requests().Writes(), &stdout, &stderr)
	}
	return stdout.String()
}

func (p planner) report(wantStatus int) (report plan.Report) {
	p.Helper()
	output := p.run(wantStatus, "-o", "json")
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		p.Fatal(err)
	}
	return report
}

func (p planner) wantLines(wantStatus int, patterns ...string) {
	p.Helper()
	table := p.run(wantStatus)
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +")).MatchString(table) {
			p.Errorf("no line %q in:\n%s", pattern, table)
		}
	}
}

func (s site) testPlan(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	conf += "[Route]\nrouter-id=" + cloud.Seed().RouterID + "\n"
	reader := kubetest.AddUser(t, s.Cluster, "reader", []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"nodes", "services"}, Verbs: []string{"list"}},
	})
	p := planner{T: t, cloud: cloud, args: []string{
		programName, "--cloud-provider=openstack", "--leader-elect=true", "--cluster-cidr=10.244.0.0/16",
		"--cloud-config=" + simtest.ConfigFile(t, conf), "--kubeconfig=" + reader.Kubeconfig,
	}}
	server := cloud.AddServer(sim.ServerSpec{Name: "web"})
	stranger := cloud.AddServer(sim.ServerSpec{Name: "stranger"})
	cloud.AddRoutes(cloud.Seed().RouterID, sim.Route{Destination: "10.244.9.0/24", NextHop: stranger.FixedIPs[0]})
	s.register(t, "web", func(node *v1.Node) { node.Spec.PodCIDRs = []string{"10.244.1.0/24"} })
	s.addService(t, "planned", nil)
	p.wantLines(0, `web update set provider ID: \(none\) → openstack:///`+server.ID,
		"10.244.1.0/24 "+server.FixedIPs[0]+" web create",
		"10.244.9.0/24 .* ignore",
		"default/planned create create load balancer kube_service_kubernetes_default_planned")
	p.run(3, "--detailed-exitcode")

	controller := s.start(t, conf, nil, "--cluster-cidr=10.244.0.0/16", "--leader-elect=false")
	s.awaitNode(t, "web", "has its route", func(node *v1.Node) bool {
		return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Reason == "RouteCreated"
		})
	})
	s.awaitService(t, "planned", "has an address", published)
	if err := controller.Stop(time.Minute); err != nil {
		t.Fatal(err)
	}
	p.wantLines(0, "web keep", "default/planned keep", "The controller would change nothing")
	p.run(0, "--detailed-exitcode")

	s.patchService(t, "planned", `{"metadata": {"annotations": {"loadbalancer.openstack.org/connection-limit": "50"}}}`)
	p.wantLines(0, "default/planned update update listener", " connection_limit: -1 → 50")
	limited := p.report(0)
	if !limited.Pending || !slices.Equal(limited.Services[0].Changes[0].Diff, diff.Of("connection_limit", -1, 50)) {
		t.Errorf("want a pending change of the limit, got %+v", limited)
	}

	s.patchService(t, "planned",
		`{"metadata": {"annotations": {"loadbalancer.openstack.org/connection-limit": "many"}}}`)
	s.register(t, "nowhere", nil)
	r := p.report(1)
	if r.Summary != (plan.Summary{Blocked: 2}) || !strings.Contains(r.Services[0].Reason, "connection-limit") {
		t.Errorf("want a Node and a Service blocked, got %+v", r)
	}
	if output := p.run(1, "--detailed-exitcode", "-o", "json"); !strings.Contains(output, `"reason": "failed"`) {
		t.Errorf("want a blocked plan to fail, got %s", output)
	}
	if err := s.Client.CoreV1().Nodes().Delete(t.Context(), "nowhere", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	cloud.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas"), sim.Fault{Status: http.StatusForbidden}))
	p.wantLines(1, "web keep", "default/planned unknown .*403", "Leftovers are unknown")
	cloud.SetHook(nil)

	err := s.Client.CoreV1().Services("default").Delete(t.Context(), "planned", metav1.DeleteOptions{})
	if err != nil {
		t.Fatal(err)
	}
	p.wantLines(0, "default/planned delete delete floating IP", "In the cloud: 0 to create, 0 to update, 2 to delete")
	s.patchService(t, "planned", `{"metadata": {"finalizers": null}}`)
	p.wantLines(0, "load balancer "+cloud.LoadBalancers()[0].ID+" yes",
		"floating IP "+cloud.FloatingIPs()[0].ID+" yes", "route .* perhaps 10.244.9.0/24")
	p.run(2, "--cluster-name=$(CLUSTER_NAME)")
}
