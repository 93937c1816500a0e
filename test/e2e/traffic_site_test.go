//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"cleat/internal/localkube/child"
)

const (
	ovn     = "ovn"
	amphora = "amphora"
)

// site is a cluster on the wire cloud that carries packets: servers on a network of their own, each with a real
// kube-proxy and one pod. No kubelet or controller manager runs, so the test writes the Nodes' conditions and the
// EndpointSlices.
type site struct {
	*lab
	cluster    *cluster
	provider   string
	outside    netns
	dualStack  bool
	subnetIDs  []string
	config     string
	controller *controller
	nodes      []*siteNode
	// moreFlags are added to those of the controller.
	moreFlags []string
}

// siteNode is a server, with the Node and the pod that it has once it has joined.
type siteNode struct {
	server
	netns     netns
	podRanges []netip.Prefix
	pod       pod
}

// onBothProviders runs a test for each of Octavia's providers, side by side.
func onBothProviders(t *testing.T, test func(t *testing.T, provider string)) {
	t.Parallel()
	for _, provider := range []string{ovn, amphora} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			test(t, provider)
		})
	}
}

// newSite boots servers on a new network with the given ranges. Nothing runs on them yet.
func newSite(t *testing.T, provider string, serverCount int, ranges ...string) *site {
	t.Helper()
	readEndpoints := rbacv1.PolicyRule{
		APIGroups: []string{discoveryv1.GroupName}, Resources: []string{"endpointslices"}, Verbs: []string{"list", "watch"},
	}
	s := newSiteWithoutCluster(t, provider, serverCount, ranges...)
	s.cluster = newCluster(t, readEndpoints)
	return s
}

// newSiteWithoutCluster is for a test that brings a cluster of its own.
func newSiteWithoutCluster(t *testing.T, provider string, serverCount int, ranges ...string) *site {
	t.Helper()
	s := &site{lab: newLab(t), provider: provider, outside: labNetns(t, "outside")}
	s.dualStack = slices.Contains(ranges, nodeRange6)
	s.subnetIDs = s.useOwnNetwork(ranges...)
	s.useOwnRouter(s.subnetIDs)
	if s.dualStack {
		s.routeFromOutside(nodeRange6)
	}

	names := make([]string, serverCount)
	for i := range names {
		names[i] = fmt.Sprint("node", i)
	}
	for i, booted := range s.bootServers(names...) {
		node := &siteNode{
			server: booted, netns: labNetns(t, booted.id), podRanges: []netip.Prefix{netip.MustParsePrefix(podRangeAt(i))},
		}
		if s.dualStack {
			node.podRanges = append(node.podRanges, netip.MustParsePrefix(fmt.Sprintf("fd00:244:0:%d::/64", i)))
		}
		s.nodes = append(s.nodes, node)
	}
	return s
}

// routeFromOutside sends an IPv6 range to the site's router, as a cloud's operator would.
// One test at a time can have a range.
func (s *site) routeFromOutside(cidr string) {
	router := must(routers.Get(s.t.Context(), s.neutron, s.routerID).Extract())(s.t)
	for _, fixed := range router.GatewayInfo.ExternalFixedIPs {
		if netip.MustParseAddr(fixed.IPAddress).Is6() {
			s.outside.run(s.t, "ip route replace %s via %s", cidr, fixed.IPAddress)
		}
	}
}

// flags are the controller's, and those of `cleat plan`.
func (s *site) flags() []string {
	return append([]string{"--cluster-cidr=" + s.clusterCIDR(), "--drain-time=5s"}, s.moreFlags...)
}

func (s *site) clusterCIDR() string {
	if s.dualStack {
		return "10.244.0.0/16,fd00:244::/56"
	}
	return "10.244.0.0/16"
}

// start runs the controller with routes and the given lines of [LoadBalancer], and has the Nodes join.
func (s *site) start(settings string, nodes ...*siteNode) {
	s.t.Helper()
	s.config = s.configText + "lb-provider=" + s.provider + "\n" + settings + s.routeSection()
	s.controller = startController(s.lab, s.cluster, s.config, s.flags()...)
	for _, node := range nodes {
		s.register(node)
	}
	for _, node := range nodes {
		s.bringUp(node)
	}
}

// register does what a kubelet does first: it makes a Node that is not Ready.
func (s *site) register(node *siteNode) {
	s.t.Helper()
	object := routedNode(node.server, node.podRanges[0].String())
	for _, podRange := range node.podRanges {
		object.Spec.PodCIDRs = append(object.Spec.PodCIDRs, podRange.String())
	}
	object.Status.Conditions[0].Status = corev1.ConditionFalse
	s.cluster.addNode(object)
}

// bringUp starts a registered Node's kube-proxy and pod, and makes it Ready.
func (s *site) bringUp(node *siteNode) {
	t := s.t
	t.Helper()
	s.cluster.awaitInitialised(node.name)
	node.pod = startPod(t, node.netns, node.name, node.podRanges)
	s.startKubeProxy(node)
	s.setReady(node, corev1.ConditionTrue)
	eventually(t, "the routes of "+node.name, func(ctx context.Context) error {
		conditions := must(s.cluster.CoreV1().Nodes().Get(ctx, node.name, metav1.GetOptions{}))(t).Status.Conditions
		for _, condition := range conditions {
			if condition.Type == corev1.NodeNetworkUnavailable && condition.Status == corev1.ConditionFalse {
				return nil
			}
		}
		return fmt.Errorf("its conditions are %+v", conditions)
	})
}

func (s *site) startKubeProxy(node *siteNode) {
	t := s.t
	t.Helper()
	node.netns.relay(t, must(url.Parse(s.cluster.admin.Config.Host))(t).Host)
	cmd := node.netns.command(filepath.Join(labEnv(t, "KUBEBUILDER_ASSETS"), "kube-proxy"), "--v=2",
		"--kubeconfig="+s.cluster.admin.Kubeconfig, "--hostname-override="+node.name, "--cluster-cidr="+s.clusterCIDR(),
		"--proxy-mode=nftables", "--conntrack-max-per-core=0")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin"}
	proxy := must(child.Start(cmd, filepath.Join(t.TempDir(), "kube-proxy.log")))(t)
	t.Cleanup(proxy.Kill)
	eventually(t, "kube-proxy to write its rules on "+node.name, func(context.Context) error {
		if err := proxy.Err(); err != nil {
			t.Fatal(err)
		}
		if !proxy.Logged("SyncProxyRules complete") {
			return fmt.Errorf("its log is:\n%s", proxy.Log())
		}
		return nil
	})
}

func (s *site) setReady(node *siteNode, status corev1.ConditionStatus) {
	s.t.Helper()
	patch := fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`,
		status, time.Now().Format(time.RFC3339))
	must(s.cluster.CoreV1().Nodes().PatchStatus(s.t.Context(), node.name, []byte(patch)))(s.t)
}

// exclude asks for a Node to leave all load balancers.
func (s *site) exclude(node *siteNode) {
	s.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: ""}}}`, corev1.LabelNodeExcludeBalancers)
	nodes := s.cluster.CoreV1().Nodes()
	must(nodes.Patch(s.t.Context(), node.name, types.MergePatchType, patch, metav1.PatchOptions{}))(s.t)
}

func (s *site) powerOff(node *siteNode) {
	s.t.Helper()
	if err := servers.Stop(s.t.Context(), s.nova, node.id).ExtractErr(); err != nil {
		s.t.Fatal(err)
	}
	s.awaitServer(node.id, "SHUTOFF")
}

// podService is a Service with a TCP port 80. On ovn it has a UDP port 53 too; the lab's amphorae cannot carry UDP.
func (s *site) podService(name string) *corev1.Service {
	service := newService(name)
	service.Spec.Ports = []corev1.ServicePort{podServicePort(corev1.ProtocolTCP, 80)}
	if s.provider == ovn {
		service.Spec.Ports = append(service.Spec.Ports, podServicePort(corev1.ProtocolUDP, 53))
	}
	return service
}

// podServicePort is named for its protocol and number, and leads to the pods.
func podServicePort(protocol corev1.Protocol, port int32) corev1.ServicePort {
	name := strings.ToLower(fmt.Sprint(protocol, "-", port))
	return corev1.ServicePort{Name: name, Protocol: protocol, Port: port, TargetPort: intstr.FromInt32(podPort)}
}

// placePods makes the pods of these Nodes the endpoints of a Service, for the ports that it has now.
func (s *site) placePods(serviceName string, nodes ...*siteNode) {
	t := s.t
	t.Helper()
	service := s.cluster.service(serviceName)
	endpointSlices := s.cluster.DiscoveryV1().EndpointSlices(service.Namespace)
	for _, family := range service.Spec.IPFamilies {
		slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressType(family)}
		slice.Name = strings.ToLower(fmt.Sprint(serviceName, "-", family))
		slice.Labels = map[string]string{discoveryv1.LabelServiceName: serviceName}
		for _, port := range service.Spec.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
				Name: &port.Name, Protocol: &port.Protocol, Port: new(int32(podPort)),
			})
		}
		for _, node := range nodes {
			ofFamily := slices.IndexFunc(node.pod.addresses, func(a netip.Addr) bool {
				return a.Is6() == (family == corev1.IPv6Protocol)
			})
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{node.pod.addresses[ofFamily].String()}, NodeName: &node.name,
				Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			})
		}
		_, err := endpointSlices.Update(t.Context(), slice, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = endpointSlices.Create(t.Context(), slice, metav1.CreateOptions{})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// publish creates a Service with pods on these Nodes, and waits until the controller has nothing left to do.
func (s *site) publish(service *corev1.Service, nodes ...*siteNode) {
	s.t.Helper()
	s.cluster.addService(service)
	s.placePods(service.Name, nodes...)
	s.cluster.awaitPublished(service.Name)
	s.settle()
}

// clients returns a client outside the cloud for each address and port of a Service.
func (s *site) clients(serviceName string) []client {
	s.t.Helper()
	service := s.cluster.service(serviceName)
	var clients []client
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		address := netip.MustParseAddr(ingress.IP)
		for _, port := range service.Spec.Ports {
			c := client{from: s.outside, source: nearClient, scheme: "http", to: netip.AddrPortFrom(address, uint16(port.Port))}
			if port.Protocol == corev1.ProtocolUDP {
				c.scheme = "udp"
			}
			if address.Is6() {
				c.source = ""
			}
			clients = append(clients, c)
		}
	}
	if len(clients) == 0 {
		s.t.Fatalf("Service %s has no address", serviceName)
	}
	return clients
}

func namesOf(nodes ...*siteNode) []string {
	var names []string
	for _, node := range nodes {
		names = append(names, node.name)
	}
	return names
}
