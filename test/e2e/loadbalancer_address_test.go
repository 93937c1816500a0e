//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// floatingIPAt fails the test if the address has been released.
func (l *lab) floatingIPAt(address string) floatingips.FloatingIP {
	l.t.Helper()
	all := l.floatingIPs()
	i := slices.IndexFunc(all, func(f floatingips.FloatingIP) bool { return f.FloatingIP == address })
	if i < 0 {
		l.t.Fatalf("the floating IP %s was released", address)
	}
	return all[i]
}

func TestAnAddressThatWasPinnedOrKeptOutlivesItsService(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	serveNode(l, c, l.configText)
	c.addService(newService("pinned"))
	c.addService(annotate(newService("kept"), "keep-floatingip", "true"))
	c.addService(newService("plain"))
	address := map[string]string{}
	for _, name := range []string{"pinned", "kept", "plain"} {
		address[name] = c.awaitPublished(name).Status.LoadBalancer.Ingress[0].IP
	}

	c.editService("pinned", func(s *corev1.Service) { s.Spec.LoadBalancerIP = address["pinned"] })
	c.awaitEventOn("pinned", "LoadBalancerAddressKept", address["pinned"])
	if l.floatingIPAt(address["pinned"]).PortID == "" {
		t.Error("marking the address has detached it")
	}

	// From here on no Service asks to keep its address. Only the marks on the floating IPs say so.
	c.editService("pinned", func(s *corev1.Service) { s.Spec.LoadBalancerIP = "" })
	c.editService("kept", func(s *corev1.Service) { annotate(s, "keep-floatingip", "false") })
	c.removeServices("pinned", "kept", "plain")
	c.awaitEventOn("plain", "LoadBalancerAddressReleased", address["plain"])

	var left []string
	for _, f := range l.floatingIPs() {
		left = append(left, f.FloatingIP)
	}
	wantEqual(t, "the addresses that are left", []string{address["pinned"], address["kept"]}, left)
}

func TestAnExportedManifestLeavesThePeersAddressUntouched(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	options := floatingips.CreateOpts{
		FloatingNetworkID: l.publicNetworkID,
		Description:       "Floating IP for Kubernetes external service default/web from cluster " + l.name,
	}
	old := must(floatingips.Create(t.Context(), l.neutron, options).Extract())(t).FloatingIP
	before := l.floatingIPAt(old)

	serveNode(l, c, l.configText)
	c.addService(annotate(newService("web"), "load-balancer-address", old))
	c.awaitPublished("web")
	c.removeServices("web")
	wantEqual(t, "the floating IPs", []floatingips.FloatingIP{before}, l.floatingIPs())
}

func TestAnInternalServiceLeavesTheUsersAddressOnItsPort(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	portOptions := ports.CreateOpts{NetworkID: l.networkID, FixedIPs: []ports.IP{{SubnetID: l.subnetID}}}
	port := must(ports.Create(t.Context(), l.neutron, portOptions).Extract())(t)
	l.removeLater("port "+port.ID, func(ctx context.Context) error {
		return ports.Delete(ctx, l.neutron, port.ID).ExtractErr()
	})
	options := floatingips.CreateOpts{FloatingNetworkID: l.publicNetworkID, PortID: port.ID, Description: l.reservation()}
	address := must(floatingips.Create(t.Context(), l.neutron, options).Extract())(t).FloatingIP

	serveNode(l, c, l.configText)
	web := annotate(newService("web"), "port-id", port.ID)
	web.Annotations[internalAnnotation] = "true"
	c.addService(web)
	c.awaitPublished("web")
	c.awaitEventOn("web", "LoadBalancerStillPublic", address)
	wantEqual(t, "the status", []string{port.FixedIPs[0].IPAddress}, c.addressesOf("web"))

	c.removeServices("web")
	wantEqual(t, "the port of the user's address", port.ID, l.floatingIPAt(address).PortID)
}

func TestAServiceOutlastsEmptyListsAndDeniedDeletes(t *testing.T) {
	t.Parallel()
	l, c, proxy := newLab(t), newCluster(t), newFaultProxy(t)
	serveNode(l, c, proxy.divert(l.configText))
	c.addService(newService("web"))
	c.awaitPublished("web")
	addresses := c.addressesOf("web")

	proxy.setRule(func(r *http.Request) proxyFault {
		inNeutron := strings.HasPrefix(r.URL.Path, "/v2.0/") && !strings.Contains(r.URL.Path, "/lbaas")
		return proxyFault{emptyList: inNeutron}
	})
	c.editService("web", func(s *corev1.Service) { annotate(s, "connection-limit", "9") })
	awaitEqual(t, "the connection limit", 9, func() int { return l.onlyLoadBalancer().listener(80).ConnectionLimit })
	wantEqual(t, "the status", addresses, c.addressesOf("web"))

	proxy.setRule(func(r *http.Request) proxyFault { return proxyFault{deny: r.Method == http.MethodDelete} })
	if err := c.CoreV1().Services("default").Delete(t.Context(), "web", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	c.awaitEventOn("web", "SyncLoadBalancerFailed", "Neutron still shows it")
	proxy.setRule(nil)
	c.awaitEventOn("web", "DeletedLoadBalancer")
	l.wantNothingLeft()
}

func TestThePortOfARefusedLoadBalancerIsRemoved(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	l.useOwnNetwork(nodeRange)
	serveNode(l, c, l.configText+"internal-lb=true\ncontainer-store=external\n")
	vipPorts := func() []ports.Port {
		options := ports.ListOpts{NetworkID: l.networkID, DeviceOwner: "Octavia"}
		return listAll(t, ports.List(l.neutron, options), ports.ExtractPorts)
	}

	const absentCertificate = "http://127.0.0.1:9311/v1/containers/6b3a1c52-0000-4000-8000-000000000000"
	c.addService(annotate(newService("web"), "default-tls-container-ref", absentCertificate))
	awaitOctavia(t, "the port that Octavia keeps", func(context.Context) error {
		if count := len(vipPorts()); count != 1 {
			return fmt.Errorf("there are %d", count)
		}
		return nil
	})
	c.awaitEventOn("web", "SyncLoadBalancerFailed", "one by one")
	c.removeServices("web")
	wantEqual(t, "the ports", []ports.Port{}, vipPorts())
}
