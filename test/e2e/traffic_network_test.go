//go:build e2e

package e2e

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
)

const unreachableMetric = `cleat_service_unreachable{name="web",namespace="default"}`

// The providers take turns, since the world outside has one route for nodeRange6.
func TestTrafficOfBothFamilies(t *testing.T) {
	t.Parallel()
	for provider, families := range map[string][]corev1.IPFamily{
		ovn:     {corev1.IPv6Protocol, corev1.IPv4Protocol},
		amphora: {corev1.IPv4Protocol, corev1.IPv6Protocol},
	} {
		t.Run(provider, func(t *testing.T) {
			s := newSite(t, provider, 2, nodeRange, nodeRange6)
			s.configText = strings.ReplaceAll(s.configText, "subnet-id="+s.subnetID+"\n", "")
			s.start(managedGroups, s.nodes...)
			service := s.podService("web")
			service.Spec.IPFamilyPolicy, service.Spec.IPFamilies = new(corev1.IPFamilyPolicyRequireDualStack), families
			s.publish(service, s.nodes[0])

			clients := s.clients("web")
			if want := len(families) * len(service.Spec.Ports); len(clients) != want {
				t.Errorf("want an address of each family, got %q", s.cluster.addressesOf("web"))
			}
			for _, c := range clients {
				wantEqual(t, "the pods that answer "+c.String(), namesOf(s.nodes[0]), c.awaitServed(t).distinct(nodeOf))
			}
		})
	}
}

func TestTrafficBetweenPodsFollowsTheRoutes(t *testing.T) {
	t.Parallel()
	s := newSite(t, ovn, 2, nodeRange)
	s.start("", s.nodes...)
	from, to := s.nodes[0], s.nodes[1]
	neighbour := client{from: from.pod.netns, scheme: "http", to: netip.AddrPortFrom(to.pod.addresses[0], podPort)}

	t.Log("the default group admits its members, and that does not cover their pods")
	s.cluster.awaitEventOn(to.name, "PodTrafficBlocked", "openstack security group rule create", "10.244.")
	neighbour.wantBarred(t)

	t.Log("with managed groups, cleat admits the pods")
	s.controller.stop()
	s.start(managedGroups)
	for _, neighbour.scheme = range []string{"http", "udp"} {
		wantEqual(t, "the address that the pod sees", []string{from.pod.addresses[0].String()},
			neighbour.awaitServed(t).distinct(peerOf))
	}
}

func TestTrafficThatSecurityGroupsBlockIsReported(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 1, nodeRange)
		s.start("", s.nodes...)
		s.publish(s.podService("web"), s.nodes...)
		web := s.clients("web")[0]
		web.wantBarred(t)
		s.cluster.awaitEventOn("web", "LoadBalancerUnreachable", "openstack security group rule create")
		s.controller.awaitMetric(unreachableMetric, "1")
		s.wantTrafficCheck("failed")

		s.openNodePorts(s.nodes...)
		web.awaitServed(t)
		s.wantTrafficCheck("ok")
		s.causeReconcile("web")
		s.controller.awaitMetric(unreachableMetric, "0")
	})
}

// On ovn only security groups can bar a client, and any group of a port can admit it.
func TestTrafficIsNotPublishedPastItsSourceRanges(t *testing.T) {
	t.Parallel()
	s := newSite(t, ovn, 1, nodeRange)
	s.start(managedGroups, s.nodes...)
	service := annotate(s.podService("web"), "enable-health-monitor", "true")
	service.Spec.LoadBalancerSourceRanges = []string{nearClient + "/32"}
	s.publish(service, s.nodes...)
	web := s.clients("web")[0]
	web.awaitServed(t)
	web.as(farClient).wantBarred(t)

	t.Log("the monitor does not open the node port to the subnet")
	nodePort := web
	nodePort.to = netip.AddrPortFrom(
		netip.MustParseAddr(s.nodes[0].address), uint16(s.cluster.service("web").Spec.Ports[0].NodePort))
	stranger := s.bootServers("stranger")[0]
	closed := ports.UpdateOpts{SecurityGroups: &[]string{s.addGroup()}}
	must(ports.Update(t.Context(), s.neutron, stranger.portID, closed).Extract())(t)
	nodePort.from, nodePort.source = labNetns(t, stranger.id), ""
	s.awaitBarred(nodePort)

	t.Log("another group opens the node ports to all")
	groupID := s.openNodePorts(s.nodes...)
	s.causeReconcile("web")
	s.cluster.awaitEventOn("web", "LoadBalancerSourceRangesIgnored", groupID)
	s.awaitBarred(web.as(farClient))
}

// A monitor of ovn probes a member from the subnet that the member names.
func TestTrafficReachesNodesOnAnotherSubnetThanTheVIP(t *testing.T) {
	t.Parallel()
	s := newSite(t, ovn, 2, nodeRange)
	vips := *s.lab
	vipSubnetID := vips.useOwnNetwork("10.78.0.0/24")[0]
	vips.joinRouter(s.routerID, vipSubnetID)
	s.configText = vips.configText
	s.start(managedGroups, s.nodes...)
	service := s.podService("web")
	setLocal(service)
	s.publish(service, s.nodes[0])
	wantEqual(t, "the VIP's subnet", vipSubnetID, s.onlyLoadBalancer().SubnetID)
	for _, c := range s.clients("web") {
		wantEqual(t, "the pods that answer "+c.String(), namesOf(s.nodes[0]), c.awaitServed(t).distinct(nodeOf))
	}
}

// causeReconcile makes an edit that changes nothing in the cloud, so that the controller looks at the Service again.
func (s *site) causeReconcile(serviceName string) {
	s.t.Helper()
	s.cluster.editService(serviceName, func(service *corev1.Service) { annotate(service, "keep-floatingip", "false") })
}

// addGroup makes a security group that admits nobody. It is removed with the controller's.
func (s *site) addGroup() (id string) {
	s.t.Helper()
	options := groups.CreateOpts{Name: s.name, Description: s.name}
	return must(groups.Create(s.t.Context(), s.neutron, options).Extract())(s.t).ID
}

// openNodePorts gives the Nodes a group that admits everyone to all node ports, as common installers do.
func (s *site) openNodePorts(nodes ...*siteNode) (groupID string) {
	t := s.t
	t.Helper()
	groupID = s.addGroup()
	for _, protocol := range []rules.RuleProtocol{rules.ProtocolTCP, rules.ProtocolUDP} {
		must(rules.Create(t.Context(), s.neutron, rules.CreateOpts{
			SecGroupID: groupID, Direction: rules.DirIngress, EtherType: rules.EtherType4,
			Protocol: protocol, PortRangeMin: 30000, PortRangeMax: 32767,
		}).Extract())(t)
	}
	for _, node := range nodes {
		held := must(ports.Get(t.Context(), s.neutron, node.portID).Extract())(t).SecurityGroups
		options := ports.UpdateOpts{SecurityGroups: new(append(held, groupID))}
		must(ports.Update(t.Context(), s.neutron, node.portID, options).Extract())(t)
	}
	return groupID
}

func (s *site) awaitBarred(c client) {
	s.t.Helper()
	eventually(s.t, c.String()+" to be barred", func(context.Context) error {
		return difference(map[answer]int{}, c.sample().answers)
	})
}

// wantTrafficCheck runs the doctor, and compares the status of its check of the Services' traffic.
func (s *site) wantTrafficCheck(status string) {
	s.t.Helper()
	d := diagnose(s.t, s.config, "--kubeconfig="+s.cluster.admin.Kubeconfig, "--cluster-name="+s.name)
	var found []string
	for _, check := range d.Checks {
		found = append(found, check.ID+" "+check.Status)
	}
	if !slices.Contains(found, "cluster.traffic "+status) {
		s.t.Errorf("want cluster.traffic %s, got:\n%s", status, d.output)
	}
}
