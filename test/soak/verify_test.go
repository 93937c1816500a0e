package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/localkube"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/test/bench/rig"
)

// patience is longer than the longest pause between two tries of a Service.
const patience = 6 * time.Minute

// foreign is what others have in the project. It looks as much like the cluster's as it can.
type foreign struct {
	ids   []string
	route string
}

func addForeign(t *testing.T, cloud *sim.Cloud) foreign {
	seed, server := cloud.Seed(), cloud.AddServer(sim.ServerSpec{Name: "node-0"})
	route := sim.Route{Destination: "10.244.255.0/24", NextHop: server.FixedIPs[0]}
	cloud.AddRoutes(seed.RouterID, route)
	loadBalancer := cloud.LoadBalancer(simtest.ByHand(t, cloud, sim.Octavia, "POST", "/v2/lbaas/loadbalancers",
		fmt.Sprintf(`{"loadbalancer": {"name": %q, "vip_subnet_id": %q}}`, loadBalancerName("web-0"), seed.SubnetID)))
	description := "Floating IP for Kubernetes external service default/web-0 from cluster " + clusterName
	return foreign{route: route.Destination + " via " + route.NextHop, ids: []string{
		server.ID, server.PortIDs[0], loadBalancer.ID, loadBalancer.VIPPortID,
		cloud.AddFloatingIP(sim.FloatingIPSpec{PortID: loadBalancer.VIPPortID, Description: description}).ID,
		cloud.AddFloatingIP(sim.FloatingIPSpec{Description: description}).ID,
		simtest.ByHand(t, cloud, sim.Neutron, "POST", "/v2.0/security-groups", `{"security_group": {"name": "lb-sg-another-default-web-0"}}`),
		cloud.AddVolume(sim.Volume{Name: "pvc-0"}).ID,
	}}
}

func (f foreign) has(id string) bool { return slices.Contains(f.ids, id) }

func loadBalancerName(service string) string {
	return "kube_service_" + clusterName + "_default_" + service
}

// converge waits, in fair weather, until the cloud and the cluster agree.
func (w *world) converge() {
	w.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(changeGap) {
		w.supervise()
		w.wantNothingLost()
		err := errors.Join(w.checkNodes(), w.checkRoutes(), w.checkServices(), w.checkVolumes())
		if err == nil {
			w.settleAddresses()
			return
		}
		if time.Now().After(deadline) {
			w.Fatalf("no convergence in %s:\n%v", patience, err)
		}
	}
}

// wantNothingLost checks what must hold at every moment, whatever the weather.
func (w *world) wantNothingLost() {
	nodes, ports := rig.Must(w.kube.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items, w.cloud.Ports()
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

// isOthers reports whether a resource is not one that the controller or the driver answers for.
func (w *world) isOthers(id, projectID string) bool {
	return w.foreign.has(id) || projectID != w.cloud.Seed().ProjectID
}

// differ compares lines in any order.
func differ(what string, want, got []string) error {
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

func (w *world) checkNodes() error {
	var want, got []string
	nodes := rig.Must(w.kube.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
	for _, node := range nodes {
		got = append(got, fmt.Sprintln(node.Name, localkube.Initialised(&node), node.Spec.ProviderID, localkube.Address(&node, corev1.NodeInternalIP)))
	}
	for _, m := range w.machines {
		i := slices.IndexFunc(nodes, func(node corev1.Node) bool { return node.Name == m.Name })
		if i < 0 {
			w.Fatalf("Node %s was deleted although its server exists", m.Name)
		}
		want = append(want, fmt.Sprintln(m.Name, true, "openstack:///"+m.ID, m.FixedIPs[0]))
		m.tainted = slices.ContainsFunc(nodes[i].Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudapi.TaintNodeShutdown })
		if m.off && !m.tainted || m.ready && m.tainted {
			return fmt.Errorf("the server of Node %s is off: %t, but the Node has the taints %v", m.Name, m.off, nodes[i].Spec.Taints)
		}
	}
	return differ("Nodes", want, got)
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
	return errors.Join(differ("address pairs", want, pairs), differ("routes", append(want, w.foreign.route), routes))
}

// checkServices compares what the Services ask for and show with all load balancers, floating IPs and security groups.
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
		name, address := loadBalancerName(s.Name), ingress[0].IP
		if s.Spec.LoadBalancerIP != "" && s.Spec.LoadBalancerIP != address {
			return fmt.Errorf("the Service %s is pinned to %s, but has the address %s", s.Name, s.Spec.LoadBalancerIP, address)
		}
		want = append(want, fmt.Sprintf("%s ACTIVE at %s, internal %s, %d pools", name, address, s.Annotations[internalAnnotation], len(s.Spec.Ports)))
		group := fmt.Sprintf("lb-sg-%s-default-%s", s.UID, s.Name)
		want = append(want, group)
		selector, picky := s.Annotations[selectorAnnotation]
		members := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return picky && selector != "side="+m.side })
		for _, port := range s.Spec.Ports {
			want = append(want, fmt.Sprintln(name, port.Port, "monitored", s.Spec.HealthCheckNodePort != 0), fmt.Sprintln(group, "opens", port.NodePort))
			for _, m := range running(members) {
				// A Node that is not Ready stays in its pools, and joins no new one.
				if member := fmt.Sprintln(name, port.Port, "to", m.FixedIPs[0], port.NodePort, "weight", 1); m.ready || slices.Contains(got, member) {
					want = append(want, member)
				}
			}
		}
		if s.Spec.HealthCheckNodePort != 0 {
			want = append(want, fmt.Sprintln(group, "opens", s.Spec.HealthCheckNodePort))
		}
		for _, m := range members {
			want = append(want, fmt.Sprintln(group, "on", m.Name))
		}
	}
	return differ("load balancers", want, append(got, w.groupLines()...))
}

// running leaves out the machines that are shut down. Each side has a steady one, so some remain.
func running(machines []*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return m.tainted })
}

func (w *world) loadBalancerLines() (lines []string) {
	floating := slices.DeleteFunc(w.cloud.FloatingIPs(), func(f sim.FloatingIP) bool { return w.isOthers(f.ID, f.ProjectID) })
	for _, b := range w.cloud.LoadBalancers() {
		if w.isOthers(b.ID, b.ProjectID) {
			continue
		}
		address := b.VIPAddress
		if i := slices.IndexFunc(floating, func(f sim.FloatingIP) bool { return f.PortID == b.VIPPortID }); i >= 0 {
			address = floating[i].FloatingIPAddress
			floating = slices.Delete(floating, i, i+1)
		}
		lines = append(lines, fmt.Sprintf("%s %s at %s, internal %t, %d pools", b.Name, b.ProvisioningStatus, address, address == b.VIPAddress, len(b.Pools)))
		for _, listener := range b.Listeners {
			pool := b.Pool(listener.DefaultPoolID)
			if pool == nil {
				pool = &sim.Pool{}
			}
			lines = append(lines, fmt.Sprintln(b.Name, listener.ProtocolPort, "monitored", pool.Monitor != nil))
			for _, m := range pool.Members {
				lines = append(lines, fmt.Sprintln(b.Name, listener.ProtocolPort, "to", m.Address, m.ProtocolPort, "weight", m.Weight))
			}
		}
	}
	for _, f := range floating {
		if w.addresses.retained[f.FloatingIPAddress] == "" || f.PortID != "" {
			lines = append(lines, "unused: "+f.FloatingIPAddress+" "+f.Description)
		}
	}
	return lines
}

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
		if !w.isOthers(v.ID, v.ProjectID) {
			left = append(left, fmt.Sprintln(v.Name, v.Status, v.Attachments))
		}
	}
	for _, m := range w.machines {
		left = append(left, w.cloud.ServerVolumes(m.ID)...)
	}
	return differ("volumes", nil, left)
}

// wantNothingLeft removes what the test made, and compares the project with what it was.
func (w *world) wantNothingLeft(before []sim.Resource) {
	for i := range serviceNames {
		w.count(w.kube.CoreV1().Services(metav1.NamespaceDefault).Delete(w.Context(), fmt.Sprint("web-", i), metav1.DeleteOptions{}))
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

// podGroupIDs are those of the one group that admits the pods, and of its one rule. Like the routes, it lasts as long as the cluster.
func (w *world) podGroupIDs() []string {
	groups := slices.DeleteFunc(w.cloud.SecurityGroups(), func(g sim.SecurityGroup) bool { return !strings.HasPrefix(g.Name, "k8s-pods-") })
	if len(groups) != 1 || len(groups[0].Rules) != 1 {
		w.Fatalf("want one group of one rule for the pods, got %+v", groups)
	}
	return []string{groups[0].ID, groups[0].Rules[0].ID}
}
