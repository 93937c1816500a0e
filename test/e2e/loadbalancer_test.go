//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
)

// serveNode gives a cluster one Node and a controller for Services alone, which needs no server.
func serveNode(l *lab, c *cluster, config string, flags ...string) (server, *controller) {
	l.t.Helper()
	s := l.addPorts("node", 1)[0]
	c.addNode(initialisedNode(s, ""))
	return s, startController(l, c, config, append(flags, "--controllers=service")...)
}

func TestTwoClustersOfOneNameKeepTheirOwnLoadBalancers(t *testing.T) {
	t.Parallel()
	l, staying, leaving := newLab(t), newCluster(t), newCluster(t)
	agents := map[*cluster]string{staying: "staying-" + l.name, leaving: "leaving-" + l.name}
	own := map[*cluster]loadBalancerTree{}
	// One after the other, so that the second finds a load balancer of the name that it wants.
	for i, c := range []*cluster{staying, leaving} {
		node, _ := serveNode(l, c, l.configText, "--user-agent="+agents[c])
		c.addService(newService("web"))
		id, all := c.awaitPublished("web").Annotations[idAnnotation], l.loadBalancerTrees()
		if len(all) != i+1 {
			t.Fatalf("want %d load balancers, got %+v", i+1, all)
		}
		own[c] = all[slices.IndexFunc(all, func(b loadBalancerTree) bool { return b.ID == id })]
		wantEqual(t, "the Service's address", []string{own[c].Floating}, c.addressesOf("web"))
		wantEqual(t, "the members", []string{node.address + " weight 1"}, membersOn(own[c], 80))
	}
	if a, b := own[staying], own[leaving]; a.Name != b.Name || a.ID == b.ID || a.Floating == b.Floating {
		t.Fatalf("want two load balancers of one name, got %+v and %+v", a, b)
	}

	// A manifest that was copied from the other cluster brings its annotation along.
	leaving.editService("web", func(s *corev1.Service) { s.Annotations[idAnnotation] = own[staying].ID })
	leaving.awaitEventOn("web", "SyncLoadBalancerFailed", own[staying].ID, "another cluster")
	leaving.removeServices("web")

	wantEqual(t, "the surviving load balancer", own[staying], l.onlyLoadBalancer())
	wantEqual(t, "the number of floating IPs", 1, len(l.floatingIPs()))
	for c, other := range map[*cluster]*cluster{staying: leaving, leaving: staying} {
		writes := strings.Join(l.writesBy(agents[c]), "\n")
		wroteToOther := slices.ContainsFunc(own[other].parts(), func(part Assigned) bool {
			return strings.Contains(writes, part.ID)
		})
		if writes == "" || wroteToOther {
			t.Errorf("want %s to write to its own load balancer only, and not to %s:\n%s", agents[c], own[other].ID, writes)
		}
	}
}

func membersOn(b loadBalancerTree, port int32) []string {
	var members []string
	for _, m := range b.listener(port).Pool.Members {
		members = append(members, fmt.Sprint(m.Address, " weight ", m.Weight))
	}
	return members
}

func TestFloatingIPsDoNotPileUpOnASubnetWithoutRouter(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	l.useOwnNetwork(nodeRange)
	_, ctl := serveNode(l, c, l.configText)
	c.addService(newService("web"))
	c.awaitEventOn("web", "SyncLoadBalancerFailed",
		"is not reachable from subnet", "connect the load balancer's subnet to a router")

	for try := 2; try <= 20; try++ {
		if try == 11 {
			ctl.stop()
			startController(l, c, l.configText, "--controllers=service")
		}
		// An edit ends the pause between two tries.
		c.editService("web", func(s *corev1.Service) {
			s.Annotations = map[string]string{"example.test/try": strconv.Itoa(try)}
		})
		awaitEqual(t, fmt.Sprint("try ", try), true, func() bool {
			return l.countCalls(l.cleatAgent(), "neutron", "POST /v2.0/floatingips") >= try
		})
		if held := l.floatingIPs(); len(held) > 1 {
			t.Fatalf("after %d tries the project holds %+v", try, held)
		}
	}
	wantEqual(t, "the number of load balancers", 1, len(l.loadBalancers()))
	wantEqual(t, "the published addresses", []string{}, c.addressesOf("web"))

	c.removeServices("web")
	l.wantNothingLeft()
}

// portSettings are the settings of a Service's port that the test of edits changes.
type portSettings struct {
	Port, NodePort int32
	ClientTimeout  int
	Algorithm      string
}

func (l *lab) portSettings() []portSettings {
	var found []portSettings
	for _, listener := range l.onlyLoadBalancer().Listeners {
		settings := portSettings{
			Port: listener.Port, ClientTimeout: listener.ClientTimeout, Algorithm: listener.Pool.Algorithm,
		}
		if members := listener.Pool.Members; len(members) == 1 {
			settings.NodePort = members[0].Port
		}
		found = append(found, settings)
	}
	return found
}

// openNodePorts returns the ports that the cluster's security groups admit.
func (l *lab) openNodePorts() []int32 {
	var open []int32
	for _, group := range l.groupTrees() {
		for _, rule := range group.Rules {
			open = append(open, rule.PortMin)
		}
	}
	return open
}

func TestEditsAndADeletedPoolConvergeWithoutRestart(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	serveNode(l, c, l.configText+"manage-security-groups=true\n", "--resync-period=10s")
	service := newService("web")
	service.Spec.Ports = []corev1.ServicePort{
		{Name: "http", Port: 80, NodePort: 30080},
		{Name: "old", Port: 81, NodePort: 30081},
	}
	c.addService(service)
	c.awaitPublished("web")
	first := l.onlyLoadBalancer()

	c.editService("web", func(s *corev1.Service) {
		annotate(s, "timeout-client-data", "1234", "lb-method", "LEAST_CONNECTIONS")
		s.Spec.Ports[1] = corev1.ServicePort{Name: "new", Port: 82, NodePort: 30082}
	})
	want := []portSettings{
		{Port: 80, NodePort: 30080, ClientTimeout: 1234, Algorithm: "LEAST_CONNECTIONS"},
		{Port: 82, NodePort: 30082, ClientTimeout: 1234, Algorithm: "LEAST_CONNECTIONS"},
	}
	awaitEqual(t, "the old port to close and the new one to open", []int32{30080, 30082}, l.openNodePorts)
	awaitEqual(t, "the edited ports", want, l.portSettings)
	edited := l.onlyLoadBalancer()
	wantEqual(t, "the load balancer and its address", first.Assigned, edited.Assigned)
	wantEqual(t, "the listener and pool of the port that stayed",
		first.listener(80).Assigned, edited.listener(80).Assigned)

	l.changeByHand("delete a pool", func(ctx context.Context) error {
		return pools.Delete(ctx, l.octavia, first.listener(80).PoolID).ExtractErr()
	})
	awaitEqual(t, "the pool to come back", want, l.portSettings)

	c.editService("web", func(s *corev1.Service) { s.Annotations[internalAnnotation] = "true" })
	awaitEqual(t, "the internal address", []string{first.VIP}, func() []string { return c.addressesOf("web") })
	wantEqual(t, "the number of floating IPs", 0, len(l.floatingIPs()))
}

func dualStackService(name string) *corev1.Service {
	service := newService(name)
	service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	return service
}

func TestDualStackGetsBothAddressesOrAnEvent(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	withoutIPv6 := l.subnetID
	l.useOwnRouter(l.useOwnNetwork(nodeRange, nodeRange6))
	serveNode(l, c, l.configText)
	c.addService(dualStackService("both"))
	c.awaitPublished("both")

	b := l.onlyLoadBalancer()
	ipv6Range := netip.MustParsePrefix(nodeRange6)
	if len(b.AdditionalVIPs) != 1 || !ipv6Range.Contains(netip.MustParseAddr(b.AdditionalVIPs[0].Address)) {
		t.Fatalf("want a second VIP in %s, got %+v", nodeRange6, b)
	}
	wantEqual(t, "the Service's addresses", []string{b.Floating, b.AdditionalVIPs[0].Address}, c.addressesOf("both"))
	wantEqual(t, "the requests for floating IPs", 1, l.countCalls(l.cleatAgent(), "neutron", "POST /v2.0/floatingips"))
	wantEqual(t, "the allowed ranges, where only an empty list admits both families",
		[]string{}, b.listener(80).AllowedCIDRs)

	c.addService(annotate(dualStackService("half"), "subnet-id", withoutIPv6, "member-subnet-id", withoutIPv6))
	c.awaitEventOn("half", "LoadBalancerSingleStack", "no IPv6 address")
	c.awaitPublished("half")
	wantEqual(t, "the number of addresses on a network without IPv6", 1, len(c.addressesOf("half")))
}

func TestMembersAreReachedFromTheChosenAddressOfAPort(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), newCluster(t)
	ids := l.useOwnNetwork(nodeRange, "10.78.0.0/24")
	const chosen = "10.78.0.50"
	options := ports.CreateOpts{
		NetworkID: l.networkID,
		FixedIPs:  []ports.IP{{SubnetID: ids[0]}, {SubnetID: ids[1], IPAddress: chosen}},
	}
	portID := must(ports.Create(t.Context(), l.neutron, options).Extract())(t).ID
	l.removeLater("port "+portID, func(ctx context.Context) error {
		return ports.Delete(ctx, l.neutron, portID).ExtractErr()
	})
	serveNode(l, c, l.configText+"internal-lb=true\n")
	web := annotate(newService("web"), "port-id", portID)
	web.Spec.LoadBalancerIP = chosen
	c.addService(web)
	c.awaitPublished("web")

	b := l.onlyLoadBalancer()
	wantEqual(t, "the VIP's subnet", ids[1], b.SubnetID)
	wantEqual(t, "the member's subnet", ids[0], b.listener(80).Pool.Members[0].SubnetID)
	c.removeServices("web")
}
