//go:build e2e

package e2e

import (
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"
)

func TestNothingBecomesMorePublicByMistake(t *testing.T) {
	t.Parallel()
	const (
		internal    = "service.beta.kubernetes.io/openstack-internal-load-balancer"
		hyphenShort = "service.beta.kubernetes.io/openstack-internal-loadbalancer"
	)
	l, c := newLab(t), newCluster(t)
	l.useOwnRouter(l.useOwnNetwork(nodeRange))
	machines := l.bootServers("running", "stopped")
	running, stopped := machines[0], machines[1]
	startController(l, c, l.configText, "--node-monitor-period=1s")
	for _, s := range machines {
		c.addNode(routedNode(s, ""))
		c.awaitInitialised(s.name)
	}
	admitted := func() []string { return l.onlyLoadBalancer().listener(80).AllowedCIDRs }
	members := func() []string { return membersOn(l.onlyLoadBalancer(), 80) }

	t.Log("the internal annotation is a hyphen short")
	service := newService("web")
	service.Annotations = map[string]string{hyphenShort: "true"}
	c.addService(service)
	c.awaitEventOn("web", "SyncLoadBalancerFailed", internal)
	l.wantNothingLeft()
	c.editService("web", func(s *corev1.Service) { delete(s.Annotations, hyphenShort) })
	c.awaitPublished("web")

	t.Log("a server is shut off, and returns")
	if err := servers.Stop(t.Context(), l.nova, stopped.id).Err; err != nil {
		t.Fatal(err)
	}
	c.setNodeReady(stopped.name, corev1.ConditionUnknown)
	awaitEqual(t, "its member to go", []string{running.address + " weight 1"}, members)
	c.setNodeReady(stopped.name, corev1.ConditionTrue)
	awaitEqual(t, "its member to return", []string{running.address + " weight 1", stopped.address + " weight 1"}, members)

	t.Log("a faulty Service narrows, but admits nobody new")
	c.editService("web", func(s *corev1.Service) {
		annotate(s, "timeout-client-data", "60s").Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
	})
	awaitEqual(t, "the narrower range", []string{"192.0.2.0/24"}, admitted)
	c.editService("web", func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"198.51.100.0/24"} })
	vip := l.loadBalancers()[0].VipAddress
	awaitEqual(t, "the listener to admit nobody", []string{vip + "/32"}, admitted)

	t.Log("it turns internal all the same")
	c.editService("web", func(s *corev1.Service) { s.Annotations[internal] = "true" })
	awaitEqual(t, "the status to show the VIP", []string{vip}, func() []string { return c.addressesOf("web") })
	wantEqual(t, "the floating IPs", 0, len(l.floatingIPs()))

	c.editService("web", func(s *corev1.Service) { annotate(s, "timeout-client-data", "60000") })
	awaitEqual(t, "the new range", []string{"198.51.100.0/24"}, admitted)
}
