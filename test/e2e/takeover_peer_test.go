//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube/child"
)

// peerVariable names the openstack-cloud-controller-manager of cloud-provider-openstack, "the peer".
const peerVariable = "CLEAT_PEER_BINARY"

// startPeer runs the peer with the flags of its chart, under the same account and cloud.conf as cleat.
func (k *takeover) startPeer() *controller {
	t := k.t
	t.Helper()
	peer := &controller{t: t, configPath: filepath.Join(t.TempDir(), "cloud.conf")}
	peer.setConfig(k.config)
	cmd := exec.Command(os.Getenv(peerVariable), append([]string{
		"--v=2", "--cloud-provider=openstack", "--use-service-account-credentials=false", "--secure-port=0",
		"--cloud-config=" + peer.configPath, "--cluster-name=" + k.name,
		"--kubeconfig=" + k.cluster.kubeconfig, "--user-agent=" + k.peerAgent(),
	}, takeoverFlags()...)...)
	cmd.Env = []string{}
	peer.Process = must(child.Start(cmd, filepath.Join(t.TempDir(), "peer.log")))(t)
	peer.stop = sync.OnceFunc(func() {
		if err := peer.Err(); err != nil {
			t.Errorf("the peer ended early: %v", err)
		}
		_ = peer.Stop(30 * time.Second) // the peer's exit status is not under test
	})
	t.Cleanup(func() {
		peer.stop()
		if t.Failed() {
			peer.showLog()
		}
	})
	return peer
}

func (k *takeover) peerAgent() string { return "peer-of-" + k.name }

func (k *takeover) buildWithPeer(services []*corev1.Service, guests ...*corev1.Service) {
	peer := k.startPeer()
	for i, s := range k.machines {
		k.cluster.addNode(routedNode(s, podRangeAt(i)))
		k.cluster.awaitInitialised(s.name)
	}
	for _, service := range services {
		k.cluster.addService(service)
		k.cluster.awaitPublished(service.Name)
	}
	for _, guest := range guests {
		k.cluster.addService(annotate(guest, "load-balancer-id", k.cluster.service(ownerService).Annotations[idAnnotation]))
		k.cluster.awaitPublished(guest.Name)
	}
	k.awaitContract("what the peer built")
	peer.stop()
}

// buildFromContract makes what the peer would, by plain API calls.
func (k *takeover) buildFromContract(services []*corev1.Service, guests ...*corev1.Service) {
	t := k.t
	for i := range k.machines {
		k.cluster.addNode(k.node(i))
	}
	for _, service := range slices.Concat(services, guests) {
		k.cluster.addService(service)
	}
	want := k.footprintOf(k.cluster.services())
	for _, b := range want.LoadBalancers {
		made := post[loadBalancerTree](k.lab, k.octavia, "loadbalancer", b, "lbaas", "loadbalancers")
		k.attachFloatingIP(b, made.VIPPortID)
	}
	var groupIDs []string
	for _, group := range want.Groups {
		groupIDs = append(groupIDs, k.createGroup(group))
	}
	k.connectMachines(groupIDs)
	loadBalancers := k.loadBalancerTrees()
	for _, service := range k.cluster.services() {
		served := k.served(&service, loadBalancers)
		must(k.cluster.CoreV1().Services(service.Namespace).UpdateStatus(t.Context(), served, metav1.UpdateOptions{}))(t)
	}
	k.awaitContract("what was built from the contract")
}

func (k *takeover) attachFloatingIP(b loadBalancerTree, portID string) {
	t := k.t
	switch {
	case b.Floating != "":
		options := floatingips.ListOpts{FloatingIP: b.Floating}
		reserved := listAll(t, floatingips.List(k.neutron, options), floatingips.ExtractFloatingIPs)[0]
		must(floatingips.Update(t.Context(), k.neutron, reserved.ID, floatingips.UpdateOpts{PortID: &portID}).Extract())(t)
	case b.FloatingDescription != "":
		options := floatingips.CreateOpts{
			FloatingNetworkID: k.publicNetworkID, PortID: portID, Description: b.FloatingDescription,
		}
		must(floatingips.Create(t.Context(), k.neutron, options).Extract())(t)
	}
}

func (k *takeover) createGroup(want groupTree) (id string) {
	empty := groupTree{Name: want.Name, Description: want.Description}
	made := post[groupTree](k.lab, k.neutron, "security_group", empty, "security-groups")
	type ruleIn struct {
		groupRule
		GroupID string `json:"security_group_id"`
	}
	for _, rule := range want.Rules {
		post[groupRule](k.lab, k.neutron, "security_group_rule", ruleIn{rule, made.ID}, "security-group-rules")
	}
	for _, egress := range made.Rules {
		if err := rules.Delete(k.t.Context(), k.neutron, egress.ID).ExtractErr(); err != nil {
			k.t.Fatal(err)
		}
	}
	return made.ID
}

// connectMachines gives each its security groups, its address pair and its route.
func (k *takeover) connectMachines(groupIDs []string) {
	t := k.t
	var routes []routers.Route
	for i, s := range k.machines {
		port := must(ports.Get(t.Context(), k.neutron, s.portID).Extract())(t)
		must(ports.Update(t.Context(), k.neutron, s.portID, ports.UpdateOpts{
			SecurityGroups:      new(slices.Concat(port.SecurityGroups, groupIDs)),
			AllowedAddressPairs: &[]ports.AddressPair{{IPAddress: podRangeAt(i)}},
		}).Extract())(t)
		routes = append(routes, routers.Route{DestinationCIDR: podRangeAt(i), NextHop: s.address})
	}
	must(routers.Update(t.Context(), k.neutron, k.routerID, routers.UpdateOpts{Routes: &routes}).Extract())(t)
}
