//go:build e2e

package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestLoadBalancerFollowsNodesAndRepairsDrift(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	l.useOwnRouter(l.useOwnNetwork(nodeRange))
	machines := l.bootServers("moving", "leaving")
	moving, leaving := machines[0], machines[1]
	start := func(drainTime string) *controller {
		return startController(l, c, l.configText+"manage-security-groups=true\n"+l.routeSection(),
			"--cluster-cidr=10.244.0.0/16", "--resync-period=10s", "--route-reconciliation-period=3s",
			"--node-status-update-frequency=10s", "--drain-time="+drainTime)
	}
	ctl := start("1h")
	for i, s := range machines {
		c.addNode(routedNode(s, podRangeAt(i)))
		c.awaitInitialised(s.name)
	}
	service := newService("web")
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	c.addService(service)
	healthPort := c.awaitPublished("web").Spec.HealthCheckNodePort
	pool := l.onlyLoadBalancer().listener(80).Pool
	if pool.Monitor.Path != "/healthz" || pool.Members[0].MonitorPort != healthPort {
		t.Errorf("want a monitor of /healthz on port %d without any setting, got %+v", healthPort, pool)
	}
	members := func() []string { return membersOn(l.onlyLoadBalancer(), 80) }
	portsInGroup := func() []string { return l.groupTrees()[0].PortIDs }

	t.Log("a Node leaves")
	exclude := []byte(`{"metadata": {"labels": {"` + corev1.LabelNodeExcludeBalancers + `": ""}}}`)
	must(c.CoreV1().Nodes().Patch(t.Context(), leaving.name, types.MergePatchType, exclude, metav1.PatchOptions{}))(t)
	draining := []string{moving.address + " weight 1", leaving.address + " weight 0"}
	awaitEqual(t, "the leaving Node to drain", draining, members)
	wantEqual(t, "the ports in the security group during the drain",
		[]string{moving.portID, leaving.portID}, portsInGroup())
	ctl.stop()
	start("1s")
	awaitEqual(t, "the drained Node to go", []string{moving.address + " weight 1"}, members)
	awaitEqual(t, "its port to leave the security group", []string{moving.portID}, portsInGroup)

	t.Log("a server gets another address")
	moving.address = l.readdress(moving)
	awaitEqual(t, "the member to follow", []string{moving.address + " weight 1"}, members)
	l.awaitRoutes([]string{podRangeAt(0) + " via " + moving.address, podRangeAt(1) + " via " + leaving.address})

	t.Log("someone changes the cloud by hand")
	want := l.footprint()
	want.LoadBalancers[0].Listeners[0].Description = l.causeDrift(want, moving)
	awaitEqual(t, "the repair", want, l.footprint, cmpopts.IgnoreTypes(Assigned{}))
	wantEqual(t, "the load balancer and its address", want.LoadBalancers[0].Assigned, l.onlyLoadBalancer().Assigned)

	writes := l.writesBy(l.cleatAgent())
	l.awaitCalls(2, l.cleatAgent(), "octavia", "GET /v2.0/lbaas/listeners")
	wantEqual(t, "the writes after a further search for drift", writes, l.writesBy(l.cleatAgent()))
}

// readdress has Neutron give a server's port another fixed IP in place of the one it has, and returns that.
func (l *lab) readdress(s server) string {
	l.t.Helper()
	options := ports.UpdateOpts{
		FixedIPs: []ports.IP{{SubnetID: l.subnetID, IPAddress: s.address}, {SubnetID: l.subnetID}},
	}
	both := must(ports.Update(l.t.Context(), l.neutron, s.portID, options).Extract())(l.t).FixedIPs
	options.FixedIPs = slices.DeleteFunc(both, func(ip ports.IP) bool { return ip.IPAddress == s.address })
	return must(ports.Update(l.t.Context(), l.neutron, s.portID, options).Extract())(l.t).FixedIPs[0].IPAddress
}

// causeDrift damages each kind of resource. It also sets a field that no Service sets, and returns its value.
func (l *lab) causeDrift(f footprint, s server) (description string) {
	t := l.t
	t.Helper()
	listener, description := f.LoadBalancers[0].listener(80), "set by hand"
	l.changeByHand("change a listener", func(ctx context.Context) error {
		options := listeners.UpdateOpts{ConnLimit: new(3), Description: &description}
		return listeners.Update(ctx, l.octavia, listener.ID, options).Err
	})
	l.changeByHand("delete a monitor", func(ctx context.Context) error {
		return monitors.Delete(ctx, l.octavia, listener.Pool.MonitorID).Err
	})

	barePort := ports.UpdateOpts{SecurityGroups: &[]string{}, AllowedAddressPairs: &[]ports.AddressPair{}}
	err := errors.Join(
		rules.Delete(t.Context(), l.neutron, f.Groups[0].Rules[0].ID).Err,
		floatingips.Update(t.Context(), l.neutron, l.floatingIPs()[0].ID, floatingips.UpdateOpts{PortID: new("")}).Err,
		ports.Update(t.Context(), l.neutron, s.portID, barePort).Err,
	)
	return must(description, err)(t)
}
