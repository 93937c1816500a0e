//go:build e2e

package e2e

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// takeover is a cluster that changes hands between the peer and cleat.
type takeover struct {
	contract
	cluster *cluster
	config  string
}

func takeoverFlags() []string {
	return []string{
		"--controllers=cloud-node,cloud-node-lifecycle,route,service",
		"--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=3s",
	}
}

// Without CLEAT_PEER_BINARY, the peer's resources are built from the contract, and the test ends before the way back.
func TestTakeoverFromThePeerAndBack(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.useOwnRouter(l.useOwnNetwork(nodeRange))
	owners, guest := l.variedServices()
	machines := l.bootServers("first", "second", "third")
	k := &takeover{
		contract: contract{lab: l, lbProvider: amphora, machines: machines[:2]}, cluster: newCluster(t),
		config: l.configText + "manage-security-groups=true\n[Metadata]\nsearch-order=configDrive\n" + l.routeSection(),
	}
	withPeer := os.Getenv(peerVariable) != ""
	if withPeer {
		k.buildWithPeer(owners, guest)
	} else {
		k.buildFromContract(owners, guest)
	}

	cleat := k.swapToCleat()
	k.grow(machines[2])
	if withPeer {
		cleat.stop()
		k.swapToPeer()
		k.letPeerChangeAndDeleteAll()
	} else {
		k.deleteAll()
	}
}

// swapToCleat wants no write but one of tags for each Service, and none at all to Kubernetes' objects.
func (k *takeover) swapToCleat() *controller {
	t := k.t
	t.Log("cleat takes over")
	before, versions := k.footprint(), k.objectVersions()
	k.wantPlan(planSummary{Update: len(k.cluster.services())})
	k.cluster.forgetEvents()
	cleat := startController(k.lab, k.cluster, k.config, append(takeoverFlags(), "--resync-period=15s")...)
	k.awaitFirstPasses(k.cleatAgent())
	k.cluster.awaitEventOn(internalService, "LoadBalancerChangeHeld", "health monitor")

	writes := k.writesBy(k.cleatAgent())
	tagging := regexp.MustCompile(`^PUT /v2(\.0)?/lbaas/loadbalancers/[0-9a-f-]+ 200$`)
	otherWrites := slices.ContainsFunc(writes, func(w string) bool { return !tagging.MatchString(w) })
	if otherWrites || len(writes) != len(k.cluster.services()) {
		t.Errorf("want one update of a load balancer for each Service, got %q", writes)
	}
	wantEqual(t, "the cloud after the takeover", before, k.footprint(), withoutMarks())
	wantEqual(t, "the versions of Nodes and Services after the takeover", versions, k.objectVersions())
	k.wantPlan(planSummary{})
	return cleat
}

func (k *takeover) wantPlan(want planSummary) {
	t := k.t
	t.Helper()
	plan, output, err := k.plan(k.cluster, k.config, takeoverFlags())
	if err != nil || plan.Summary != want || len(plan.Leftovers) > 0 {
		t.Errorf("want a plan of %+v and no leftovers; got %v and:\n%s", want, err, output)
	}
	wantEqual(t, "the plan's writes", []string{}, k.writesBy(k.planAgent()))
}

// grow adds a Node and a Service under cleat, which must come out as the peer would have made them.
func (k *takeover) grow(machine server) {
	t := k.t
	t.Log("a Node joins, and a Service is made")
	before := k.loadBalancerTrees()
	k.cluster.addNode(routedNode(machine, podRangeAt(len(k.machines))))
	k.machines = append(k.machines, machine)
	k.cluster.awaitInitialised(machine.name)
	late := annotate(newService(lateService), "enable-health-monitor", "true")
	late.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	k.cluster.addService(late)
	k.ownService = lateService
	k.cluster.awaitPublished(lateService)
	k.awaitContract("what cleat added", withoutMarks())

	var now []Assigned
	for _, b := range k.loadBalancerTrees() {
		now = append(now, b.parts()...)
	}
	for _, b := range before {
		lost := slices.DeleteFunc(b.parts(), func(part Assigned) bool { return slices.Contains(now, part) })
		if len(lost) > 0 {
			t.Errorf("parts of %s were replaced: %+v", b.Name, lost)
		}
	}
}

func (k *takeover) swapToPeer() {
	t := k.t
	t.Log("the peer takes it all back")
	before, versions, earlier := k.footprint(), k.objectVersions(), k.writesBy(k.peerAgent())
	k.cluster.forgetEvents()
	k.startPeer()
	k.awaitFirstPasses(k.peerAgent())
	k.peerIsBack = true
	k.awaitContract("the way back", withoutMarks())

	writes := k.writesBy(k.peerAgent())[len(earlier):]
	cleatsListeners := 0
	if k.ownService != "" {
		cleatsListeners = 1
	}
	toListener := regexp.MustCompile(`^PUT /v2(\.0)?/lbaas/listeners/`)
	otherWrites := slices.ContainsFunc(writes, func(w string) bool { return !toListener.MatchString(w) })
	if otherWrites || len(writes) != cleatsListeners {
		t.Errorf("want the peer to write only the allowed_cidrs of the %d listeners that cleat made, got %q",
			cleatsListeners, writes)
	}
	wantEqual(t, "the cloud after the way back", before, k.footprint(),
		cmpopts.IgnoreFields(listenerTree{}, "AllowedCIDRs"))
	wantEqual(t, "the versions of Nodes and Services after the way back", versions, k.objectVersions())
}

func (k *takeover) letPeerChangeAndDeleteAll() {
	k.t.Log("the peer changes the load balancer that cleat made")
	k.cluster.editService(lateService, func(s *corev1.Service) {
		annotate(s, "connection-limit", "7").Spec.Ports[0].Port = 8080
	})
	k.ownService = ""
	k.awaitContract("the peer's change", withoutMarks())
	k.deleteAll()
}

// deleteAll wants only the floating IP that the user brought to remain.
func (k *takeover) deleteAll() {
	t := k.t
	t.Log("the Services are deleted")
	reserved := k.cluster.service(ownerService).Spec.LoadBalancerIP
	k.cluster.removeServices(lateService, sharingService, proxiedService, internalService)
	k.cluster.removeServices(ownerService)
	wantEqual(t, "the cloud without Services", k.footprintOf(nil), k.footprint())
	if left := k.floatingIPs(); len(left) != 1 || left[0].FloatingIP != reserved || left[0].PortID != "" {
		t.Errorf("want only the floating IP %s left, detached; got %+v", reserved, left)
	}
}

// awaitContract waits until the cloud, the Nodes and the Services are as the contract says.
func (k *takeover) awaitContract(what string, options ...cmp.Option) {
	k.t.Helper()
	options = append(options, cmpopts.IgnoreTypes(Assigned{}))
	awaitOctavia(k.t, what+" to match the contract", func(context.Context) error {
		services, got := k.cluster.services(), k.footprint()
		if err := difference(k.footprintOf(services), got, options...); err != nil {
			return err
		}
		var differences []error
		for _, service := range services {
			differences = append(differences, difference(k.served(&service, got.LoadBalancers), &service))
		}
		for i, s := range k.machines {
			node := must(k.cluster.CoreV1().Nodes().Get(k.t.Context(), s.name, metav1.GetOptions{}))(k.t)
			differences = append(differences, difference(essentials(k.node(i)), essentials(node)))
		}
		return errors.Join(differences...)
	})
}

type nodeEssentials struct {
	Labels     map[string]string
	ProviderID string
	Taints     []corev1.Taint
	Addresses  []corev1.NodeAddress
	Conditions []string
}

func essentials(node *corev1.Node) nodeEssentials {
	e := nodeEssentials{
		Labels: node.Labels, ProviderID: node.Spec.ProviderID, Taints: node.Spec.Taints, Addresses: node.Status.Addresses,
	}
	for _, c := range node.Status.Conditions {
		fields := []string{string(c.Type), string(c.Status), c.Reason, c.Message}
		e.Conditions = append(e.Conditions, strings.Join(fields, " "))
	}
	return e
}

// withoutMarks passes over cleat's ownership marks: tags, and the end of a floating IP's description.
func withoutMarks() cmp.Option {
	mark := regexp.MustCompile(` \[cleat\.v1 [^]]+]$`)
	return cmpopts.AcyclicTransformer("withoutMarks", func(b loadBalancerTree) loadBalancerTree {
		b.Tags = slices.DeleteFunc(slices.Clone(b.Tags), func(tag string) bool { return strings.HasPrefix(tag, "cleat.v1.") })
		b.FloatingDescription = mark.ReplaceAllString(b.FloatingDescription, "")
		return b
	})
}

// awaitFirstPasses waits until a new leader has dealt with every Service, and has finished a pass over the routes.
func (k *takeover) awaitFirstPasses(agent string) {
	k.t.Helper()
	for _, service := range k.cluster.services() {
		k.cluster.awaitEventOn(service.Name, "EnsuredLoadBalancer")
		events := strings.Join(k.cluster.eventsOn(service.Name), "\n")
		if strings.Contains(events, "SyncLoadBalancerFailed") {
			k.t.Errorf("Service %s did not change hands at the first try:\n%s", service.Name, events)
		}
	}
	k.awaitCalls(2, agent, "neutron", "GET /v2.0/routers/"+k.routerID)
}

func (k *takeover) objectVersions() map[string]string {
	k.t.Helper()
	versions := map[string]string{}
	for _, service := range k.cluster.services() {
		versions["Service "+service.Name] = service.ResourceVersion
	}
	for _, node := range must(k.cluster.CoreV1().Nodes().List(k.t.Context(), metav1.ListOptions{}))(k.t).Items {
		versions["Node "+node.Name] = node.ResourceVersion
	}
	return versions
}
