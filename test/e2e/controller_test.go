//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"

	"cleat/internal/localkube"
)

func TestNodeNamedUnlikeItsServerIsInitialised(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	// The second server has the Node's name in its own, and must not be taken for it.
	s := l.bootServers("machine", "worker-1")[0]
	ctl := startController(l, c, l.configText, "--controllers=cloud-node,cloud-node-lifecycle,route,service")

	wantNodeOf(t, c.join("worker-1", s), s)

	// The binary also links the demo's libraries, which could displace these metrics of the controller.
	for _, series := range []string{
		"rest_client_requests_total", "workqueue_adds_total", "leader_election_master_status",
		"openstack_api_requests_total",
	} {
		ctl.awaitMetric(series, "")
	}
}

func wantNodeOf(t *testing.T, node *corev1.Node, s server) {
	t.Helper()
	want := []string{"openstack:///" + s.id, s.address, labFlavor, labZone, labEnv(t, "OS_REGION_NAME")}
	got := []string{
		node.Spec.ProviderID, localkube.Address(node, corev1.NodeInternalIP),
		node.Labels[corev1.LabelInstanceTypeStable],
		node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelTopologyRegion],
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("provider ID, address and labels of Node %s (-want +got):\n%s", node.Name, diff)
	}
}

func TestServiceGetsLoadBalancerAndFloatingIPAndBothGo(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	s := l.bootServers("machine")[0]
	startController(l, c, l.configText)
	c.join("worker-1", s)

	service := newService("web")
	dns := corev1.ServicePort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP}
	service.Spec.Ports = append(service.Spec.Ports, dns)
	service = c.expose(service)
	loadBalancer, ip := l.wantExposed(service, s)

	certificate := l.storeCertificate()
	c.editService("web", func(s *corev1.Service) { annotate(s, "default-tls-container-ref", certificate) })
	awaitEqual(t, "TLS on the TCP port alone", map[string][]string{
		"TERMINATED_HTTPS/80": {fmt.Sprint(s.address, ":", service.Spec.Ports[0].NodePort, " ACTIVE")},
		"UDP/53":              {fmt.Sprint(s.address, ":", service.Spec.Ports[1].NodePort, " ACTIVE")},
	}, func() map[string][]string {
		found := map[string][]string{}
		for _, listener := range l.onlyLoadBalancer().Listeners {
			for _, m := range listener.Pool.Members {
				key := fmt.Sprint(listener.Protocol, "/", listener.Port)
				found[key] = append(found[key], fmt.Sprint(m.Address, ":", m.Port, " ", m.Status))
			}
		}
		return found
	})

	c.deleteService(service)
	l.wantGone(loadBalancer, ip)
}

// wantExposed checks the path from the Service's address to its node ports on one server.
func (l *lab) wantExposed(service *corev1.Service, s server) (loadbalancers.LoadBalancer, floatingips.FloatingIP) {
	t := l.t
	t.Helper()
	loadBalancers, ips := l.loadBalancers(), l.floatingIPs()
	if len(loadBalancers) != 1 || len(ips) != 1 {
		t.Fatalf("want one load balancer and one floating IP, got %+v and %+v", loadBalancers, ips)
	}
	loadBalancer, ip := loadBalancers[0], ips[0]
	ingress := service.Status.LoadBalancer.Ingress
	if ip.FloatingIP != ingress[0].IP || ip.PortID != loadBalancer.VipPortID || ip.FloatingNetworkID != l.publicNetworkID {
		t.Errorf("floating IP %+v does not join %+v to port %s", ip, ingress, loadBalancer.VipPortID)
	}

	want := map[string][]string{}
	for _, port := range service.Spec.Ports {
		want[fmt.Sprint(port.Protocol, "/", port.Port)] = []string{fmt.Sprint(s.address, ":", port.NodePort, " ACTIVE")}
	}
	eventually(t, "listeners and members", func(context.Context) error {
		if diff := cmp.Diff(want, l.membersByListener(loadBalancer.ID)); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
	return loadBalancer, ip
}

// membersByListener maps "TCP/80" to members such as "10.0.0.5:30080 ACTIVE".
func (l *lab) membersByListener(loadBalancerID string) map[string][]string {
	l.t.Helper()
	found := map[string][]string{}
	options := listeners.ListOpts{LoadbalancerID: loadBalancerID}
	for _, listener := range listAll(l.t, listeners.List(l.octavia, options), listeners.ExtractListeners) {
		var members []string
		if listener.DefaultPoolID != "" {
			for _, m := range listAll(l.t, pools.ListMembers(l.octavia, listener.DefaultPoolID, nil), pools.ExtractMembers) {
				members = append(members, fmt.Sprint(m.Address, ":", m.ProtocolPort, " ", m.ProvisioningStatus))
			}
		}
		found[strings.ToUpper(fmt.Sprint(listener.Protocol, "/", listener.ProtocolPort))] = members
	}
	return found
}

// wantGone does not wait: a Service must stay until the cloud has nothing left of it.
func (l *lab) wantGone(loadBalancer loadbalancers.LoadBalancer, ip floatingips.FloatingIP) {
	l.t.Helper()
	ctx := l.t.Context()
	for what, err := range map[string]error{
		"load balancer": loadbalancers.Get(ctx, l.octavia, loadBalancer.ID).Err,
		"VIP port":      ports.Get(ctx, l.neutron, loadBalancer.VipPortID).Err,
		"floating IP":   floatingips.Get(ctx, l.neutron, ip.ID).Err,
	} {
		if !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			l.t.Errorf("reading the %s gave %v, want 404", what, err)
		}
	}
	if loadBalancers, ips := l.loadBalancers(), l.floatingIPs(); len(loadBalancers)+len(ips) > 0 {
		l.t.Errorf("left behind: %+v %+v", loadBalancers, ips)
	}
}
