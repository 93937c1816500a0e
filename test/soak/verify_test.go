package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/localkube"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// convergeTimeout is longer than the longest pause between two tries of a Service.
const convergeTimeout = 6 * time.Minute

// foreign is what others have in the project. It looks as much like the cluster's as it can.
type foreign struct {
	ids   []string
	route string
}

func addForeign(t *testing.T, cloud *sim.Cloud) foreign {
	seed := cloud.Seed()
	server := cloud.AddServer(sim.ServerSpec{Name: "node-0"})
	route := sim.Route{Destination: "10.244.255.0/24", NextHop: server.FixedIPs[0]}
	cloud.AddRoutes(seed.RouterID, route)

	body := fmt.Sprintf(`{"loadbalancer": {"name": %q, "vip_subnet_id": %q}}`, loadBalancerName("web-0"), seed.SubnetID)
	loadBalancerID := simtest.ByHand(t, cloud, sim.Octavia, "POST", "/v2/lbaas/loadbalancers", body)
	vipPortID := cloud.LoadBalancer(loadBalancerID).VIPPortID

	description := "Floating IP for Kubernetes external service default/web-0 from cluster " + clusterName
	usedIP := cloud.AddFloatingIP(sim.FloatingIPSpec{PortID: vipPortID, Description: description})
	freeIP := cloud.AddFloatingIP(sim.FloatingIPSpec{Description: description})
	groupID := simtest.ByHand(t, cloud, sim.Neutron, "POST", "/v2.0/security-groups",
		`{"security_group": {"name": "lb-sg-another-default-web-0"}}`)
	volume := cloud.AddVolume(sim.Volume{Name: "pvc-0"})

	return foreign{
		route: route.Destination + " via " + route.NextHop,
		ids:   []string{server.ID, server.PortIDs[0], loadBalancerID, vipPortID, usedIP.ID, freeIP.ID, groupID, volume.ID},
	}
}

func (f foreign) has(id string) bool { return slices.Contains(f.ids, id) }

func loadBalancerName(service string) string {
	return "kube_service_" + clusterName + "_default_" + service
}

// converge waits, while no fault is injected, until the cloud and the cluster agree.
func (w *world) converge() {
	w.Helper()
	var mismatch error
	err := wait.PollUntilContextTimeout(w.Context(), changeGap, convergeTimeout, true,
		func(context.Context) (bool, error) {
			w.supervise()
			w.wantNothingLost()
			nodesErr := w.checkNodes() // it notes the taints, which checkServices reads
			mismatch = errors.Join(nodesErr, w.checkRoutes(), w.checkServices(), w.checkVolumes())
			return mismatch == nil, nil
		})
	if err != nil {
		w.Fatalf("no convergence in %s:\n%v", convergeTimeout, mismatch)
	}
	w.settleAddresses()
}

// wantNothingLost checks what must hold at every moment, even during faults.
func (w *world) wantNothingLost() {
	nodes, ports := w.nodes(), w.cloud.Ports()
	for _, m := range w.machines {
		if !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.Name == m.Name }) {
			w.Fatalf("Node %s was deleted although its server exists", m.Name)
		}
		if !slices.ContainsFunc(ports, func(port sim.Port) bool { return port.DeviceID == m.ID }) {
			w.Fatalf("the server of Node %s has lost its port", m.Name)
		}
	}
	w.wantAddressesHeld()
}

// isForeign reports whether a resource is not one that the controller or the driver answers for.
func (w *world) isForeign(id, projectID string) bool {
	return w.foreign.has(id) || projectID != w.cloud.Seed().ProjectID
}

// diffLines compares lines in any order.
func diffLines(what string, want, got []string) error {
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

func (w *world) checkNodes() error {
	var want, got []string
	nodes := w.nodes()
	for _, node := range nodes {
		address := localkube.Address(&node, corev1.NodeInternalIP)
		got = append(got, fmt.Sprintln(node.Name, localkube.Initialised(&node), node.Spec.ProviderID, address))
	}

	for _, m := range w.machines {
		i := slices.IndexFunc(nodes, func(node corev1.Node) bool { return node.Name == m.Name })
		if i < 0 {
			w.Fatalf("Node %s was deleted although its server exists", m.Name)
		}
		want = append(want, fmt.Sprintln(m.Name, true, "openstack:///"+m.ID, m.FixedIPs[0]))
		m.tainted = slices.ContainsFunc(nodes[i].Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == cloudapi.TaintNodeShutdown
		})
		lacksTaint, keepsTaint := m.off && !m.tainted, m.ready && m.tainted
		if lacksTaint || keepsTaint {
			return fmt.Errorf("the server of Node %s is off: %t, but the Node has the taints %v",
				m.Name, m.off, nodes[i].Spec.Taints)
		}
	}
	return diffLines("Nodes", want, got)
}

func (w *world) checkRoutes() error {
	var want, routes, pairs []string
	for _, m := range w.machines {
		want = append(want, m.podRange+" via "+m.FixedIPs[0])
		for _, pair := range w.cloud.Port(m.PortIDs[0]).AllowedAddressPairs {
			pairs = append(pairs, pair.IPAddress+" via "+m.FixedIPs[0])
		}
	}
	for _, route := range w.cloud.Router(w.cloud.Seed().RouterID).Routes {
		routes = append(routes, route.Destination+" via "+route.NextHop)
	}
	return errors.Join(diffLines("address pairs", want, pairs), diffLines("routes", append(want, w.foreign.route), routes))
}

// checkServices compares what the Services ask for and show with all load balancers, floating IPs and security
// groups. Both sides are written as lines of text, so that a failure is a readable diff.
func (w *world) checkServices() error {
	var want []string
	got := w.loadBalancerLines()
	for _, s := range w.services() {
		ingress := s.Status.LoadBalancer.Ingress
		if s.DeletionTimestamp != nil || s.Spec.Type != corev1.ServiceTypeLoadBalancer {
			if len(s.Finalizers)+len(ingress) > 0 {
				got = append(got, s.Name+" is not released")
			}
			continue
		}
		if len(ingress) != 1 {
			return fmt.Errorf("the Service %s has the addresses %v", s.Name, ingress)
		}
		address := ingress[0].IP
		if s.Spec.LoadBalancerIP != "" && s.Spec.LoadBalancerIP != address {
			return fmt.Errorf("the Service %s is pinned to %s, but has the address %s", s.Name, s.Spec.LoadBalancerIP, address)
		}
		want = append(want, w.wantedLoadBalancerLines(&s, address, got)...)
		want = append(want, w.wantedGroupLines(&s)...)
	}
	return diffLines("load balancers", want, append(got, w.groupLines()...))
}

// selectedMachines are those that a Service's node selector admits.
func (w *world) selectedMachines(s *corev1.Service) []*machine {
	selector, hasSelector := s.Annotations[selectorAnnotation]
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool {
		return hasSelector && selector != "side="+m.side
	})
}

// wantedLoadBalancerLines describes a Service's load balancer as loadBalancerLines should. got is what that has found.
func (w *world) wantedLoadBalancerLines(s *corev1.Service, address string, got []string) []string {
	name, internal := loadBalancerName(s.Name), s.Annotations[internalAnnotation]
	lines := []string{fmt.Sprintf("%s ACTIVE at %s, internal %s, %d pools", name, address, internal, len(s.Spec.Ports))}
	for _, port := range s.Spec.Ports {
		lines = append(lines, fmt.Sprintln(name, port.Port, "monitored", s.Spec.HealthCheckNodePort != 0))
		for _, m := range running(w.selectedMachines(s)) {
			// A Node that is not Ready stays in its pools, and joins no new one.
			member := fmt.Sprintln(name, port.Port, "to", m.FixedIPs[0], port.NodePort, "weight", 1)
			if m.ready || slices.Contains(got, member) {
				lines = append(lines, member)
			}
		}
	}
	return lines
}

// wantedGroupLines describes a Service's security group as groupLines should.
func (w *world) wantedGroupLines(s *corev1.Service) []string {
	group := fmt.Sprintf("lb-sg-%s-default-%s", s.UID, s.Name)
	lines := []string{group}
	for _, port := range s.Spec.Ports {
		lines = append(lines, fmt.Sprintln(group, "opens", port.NodePort))
	}
	if s.Spec.HealthCheckNodePort != 0 {
		lines = append(lines, fmt.Sprintln(group, "opens", s.Spec.HealthCheckNodePort))
	}
	for _, m := range w.selectedMachines(s) {
		lines = append(lines, fmt.Sprintln(group, "on", m.Name))
	}
	return lines
}

// running leaves out the machines that are shut down. Each side has a steady one, so some remain.
func running(machines []*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return m.tainted })
}

// loadBalancerLines describes the cluster's load balancers and floating IPs as they are, one fact on each line.
func (w *world) loadBalancerLines() (lines []string) {
	floating := slices.DeleteFunc(w.cloud.FloatingIPs(), func(f sim.FloatingIP) bool {
		return w.isForeign(f.ID, f.ProjectID)
	})
	for _, b := range w.cloud.LoadBalancers() {
		if w.isForeign(b.ID, b.ProjectID) {
			continue
		}
		address := b.VIPAddress
		if i := slices.IndexFunc(floating, func(f sim.FloatingIP) bool { return f.PortID == b.VIPPortID }); i >= 0 {
			address = floating[i].FloatingIPAddress
			floating = slices.Delete(floating, i, i+1)
		}
		lines = append(lines, fmt.Sprintf("%s %s at %s, internal %t, %d pools",
			b.Name, b.ProvisioningStatus, address, address == b.VIPAddress, len(b.Pools)))
		lines = append(lines, listenerLines(&b)...)
	}

	for _, f := range floating {
		if w.addresses.retained[f.FloatingIPAddress] == "" || f.PortID != "" {
			lines = append(lines, "unused: "+f.FloatingIPAddress+" "+f.Description)
		}
	}
	return lines
}

func listenerLines(b *sim.LoadBalancer) (lines []string) {
	for _, listener := range b.Listeners {
		pool := b.Pool(listener.DefaultPoolID)
		if pool == nil {
			pool = &sim.Pool{}
		}
		port := listener.ProtocolPort
		lines = append(lines, fmt.Sprintln(b.Name, port, "monitored", pool.Monitor != nil))
		for _, m := range pool.Members {
			lines = append(lines, fmt.Sprintln(b.Name, port, "to", m.Address, m.ProtocolPort, "weight", m.Weight))
		}
	}
	return lines
}

// groupLines describes the Services' security groups as they are, one fact on each line.
func (w *world) groupLines() (lines []string) {
	for _, group := range w.cloud.SecurityGroups() {
		if w.foreign.has(group.ID) || !strings.HasPrefix(group.Name, "lb-sg-") {
			continue
		}
		lines = append(lines, group.Name)
		for _, rule := range group.Rules {
			if rule.Direction == "ingress" {
				lines = append(lines, fmt.Sprintln(group.Name, "opens", rule.PortRangeMin))
			}
		}
		for _, m := range w.machines {
			if slices.Contains(w.cloud.Port(m.PortIDs[0]).SecurityGroups, group.ID) {
				lines = append(lines, fmt.Sprintln(group.Name, "on", m.Name))
			}
		}
	}
	return lines
}

func (w *world) checkVolumes() error {
	var left []string
	if busy := w.volumes.busy.Load(); busy > 0 {
		left = append(left, fmt.Sprint(busy, " calls"))
	}

	for _, v := range w.cloud.Volumes() {
		if !w.isForeign(v.ID, v.ProjectID) {
			left = append(left, fmt.Sprintln(v.Name, v.Status, v.Attachments))
		}
	}

	for _, m := range w.machines {
		left = append(left, w.cloud.ServerVolumes(m.ID)...)
	}
	return diffLines("volumes", nil, left)
}

// wantNothingLeft removes what the test made, and compares the project with what it was.
func (w *world) wantNothingLeft(before []sim.Resource) {
	services := w.kube.CoreV1().Services(metav1.NamespaceDefault)
	for i := range serviceNames {
		err := services.Delete(w.Context(), fmt.Sprint("web-", i), metav1.DeleteOptions{})
		w.count(err)
	}

	w.converge()
	for _, m := range w.machines {
		w.cloud.DeleteServer(m.ID)
	}

	podGroup := w.podGroupIDs()
	after := slices.DeleteFunc(w.cloud.Resources(""), func(r sim.Resource) bool {
		return r.Kind == "application_credential" || slices.Contains(podGroup, r.ID)
	})
	if diff := cmp.Diff(before, after); diff != "" {
		w.Errorf("the project (-before +after):\n%s", diff)
	}
}

// podGroupIDs returns the IDs of the one security group that admits the pods, and of its one rule. Like the routes,
// the group lasts as long as the cluster.
func (w *world) podGroupIDs() []string {
	groups := slices.DeleteFunc(w.cloud.SecurityGroups(), func(g sim.SecurityGroup) bool {
		return !strings.HasPrefix(g.Name, "k8s-pods-")
	})
	if len(groups) != 1 || len(groups[0].Rules) != 1 {
		w.Fatalf("want one group of one rule for the pods, got %+v", groups)
	}
	return []string{groups[0].ID, groups[0].Rules[0].ID}
}
