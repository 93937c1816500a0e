package lb

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

// BenchmarkPlanBySize reads a Service and plans for it, with a tenth of a limit and at the limit.
func BenchmarkPlanBySize(b *testing.B) {
	for _, dimension := range []struct {
		name, provider string
		limit          int
		grow           func(service *corev1.Service, i int)
	}{
		{"ranges", "amphora", 5000, addRange},
		{"ranges-ovn", providerOVN, 5000, addRange},
		{"ports", "amphora", 1000, addPort},
		{"ports-ovn", providerOVN, 1000, addPort},
		{"selector", "amphora", 800, func(service *corev1.Service, i int) {
			service.Annotations[lbservice.Prefix+"node-selector"] += fmt.Sprintf("k%03d,", i)
		}},
		{"unknown-keys", "amphora", 5000, func(service *corev1.Service, i int) {
			service.Annotations[fmt.Sprintf("%sunknown-setting-%04d", lbservice.Prefix, i)] = "x"
		}},
		{"pattern", "amphora", 1000, func(service *corev1.Service, _ int) {
			service.Annotations[lbservice.Prefix+"floating-subnet"] += "x"
		}},
	} {
		for _, size := range []int{dimension.limit / 10, dimension.limit} {
			service := &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Annotations: map[string]string{}},
			}
			addPort(service, 0)
			for i := 1; i < size; i++ {
				dimension.grow(service, i)
			}
			b.Run(fmt.Sprint(dimension.name, "/", size), func(b *testing.B) { benchmarkPlan(b, service, dimension.provider) })
		}
	}
}

func addRange(service *corev1.Service, i int) {
	cidr := fmt.Sprintf("11.%d.%d.0/24", i/256, i%256)
	service.Spec.LoadBalancerSourceRanges = append(service.Spec.LoadBalancerSourceRanges, cidr)
}

func addPort(service *corev1.Service, i int) {
	service.Spec.Ports = append(service.Spec.Ports, tcp(int32(1+i)))
}

// BenchmarkRefusalPastALimit reads Services that ask for too much.
func BenchmarkRefusalPastALimit(b *testing.B) {
	for name, annotations := range map[string]map[string]string{
		"pattern-23KB":   {lbservice.Prefix + "floating-subnet": "~" + strings.Repeat("a{1000}", 3300)},
		"pattern-1KB":    {lbservice.Prefix + "floating-subnet": "~" + strings.Repeat("a{1000}", 146)},
		"selector-200KB": {lbservice.Prefix + "node-selector": strings.Repeat("x", 200_000)},
		"ranges-120KB":   {annotationKey("load-balancer-source-ranges"): strings.Repeat("::/0,", 24_000)},
	} {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}
		addPort(service, 0)

		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if len(lbservice.Read(service, config.Defaults()).Model.Problems) != 1 {
					b.Fatal("it is not refused")
				}
			}
		})
	}
}

func benchmarkPlan(b *testing.B, service *corev1.Service, provider string) {
	settings := config.Defaults()
	settings.LoadBalancer.ManageSecurityGroups = true
	nodes := labelledNodes()
	newSnapshot := func() *snapshot {
		return snapshotOf(lbservice.Builder{Config: settings}.Build(service, nodes).Model, settings, provider)
	}
	tree, groups := serve(newSnapshot())

	b.ReportAllocs()
	for b.Loop() {
		snap := newSnapshot()
		snap.setTree(tree)
		snap.groups = groups
		if plan := planEnsure(snap); plan.Err != nil {
			b.Fatal(plan.Err)
		}
	}
}

// labelledNodes returns three Nodes with all the labels that the largest selector asks for.
func labelledNodes() []model.Node {
	labels := map[string]string{}
	for i := range 800 {
		labels[fmt.Sprintf("k%03d", i)] = ""
	}

	var nodes []model.Node
	for _, text := range []string{"10.0.0.10", "10.0.0.11", "10.0.0.12"} {
		nodes = append(nodes, model.Node{Name: text, Labels: labels, Addresses: []netip.Addr{netip.MustParseAddr(text)}})
	}
	return nodes
}

// snapshotOf returns the snapshot of a claimed load balancer, without its children.
func snapshotOf(want *model.LoadBalancer, settings *config.Config, provider string) *snapshot {
	subnet := openstack.Subnet{ID: "nodes", CIDR: netip.MustParsePrefix("10.0.0.0/24")}
	address := netip.MustParseAddr("10.0.0.9")
	identity := owner.Cluster{Name: "kubernetes", IDs: []string{"a"}}.Identify(want)

	relation := identity.Unrelated()
	relation.Claimed, relation.Joined = true, true
	relation.LoadBalancer = openstack.LoadBalancer{Address: address, SubnetID: subnet.ID}

	o := &observer{config: settings, directory: model.EmptyDirectory{}}
	snap := o.newSnapshot(subject{want: want, identity: identity})
	snap.setRelation(relation)
	snap.features = newFeatures(openstack.Version{Major: 2, Minor: 26}, provider)
	snap.vips = vipList{{family: model.IPv4, subnetID: subnet.ID, address: address}}
	snap.subnets = subnetList{subnet}
	snap.memberSubnets = map[model.Family]openstack.Subnet{model.IPv4: subnet}
	return snap
}

// serve returns the listeners, pools, members and rules that a snapshot's model asks for.
func serve(snap *snapshot) (*inventory.Tree, []openstack.SecurityGroup) {
	tree := &inventory.Tree{}
	for _, want := range snap.wanted.listeners {
		id, request := want.Port().String(), newListener(snap, want)
		tree.Listeners = append(tree.Listeners, openstack.Listener{
			OctaviaMeta:     openstack.OctaviaMeta{ID: id, Tags: request.Tags},
			Timeouts:        openstack.Timeouts(model.DefaultTimeouts()),
			Protocol:        request.Protocol,
			Port:            request.Port,
			PoolID:          id,
			ConnectionLimit: request.ConnectionLimit,
			AllowedCIDRs:    request.AllowedCIDRs,
		})

		var pool inventory.PoolTree
		pool.ID, pool.Protocol, pool.Method = id, want.pool.Protocol, newPool(snap, want.pool).Method
		for _, member := range newMembers(snap, want.pool, 0) {
			pool.Members = append(pool.Members, openstack.Member{NewMember: member})
		}
		tree.Pools = append(tree.Pools, pool)
	}
	return tree, []openstack.SecurityGroup{{ID: "group", Rules: rulesFor(snap, snap.wanted.pools)}}
}
