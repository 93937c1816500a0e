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
	"cleat/internal/lb/spec"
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
			service.Annotations[spec.Prefix+"node-selector"] += fmt.Sprintf("k%03d,", i)
		}},
		{"unknown-keys", "amphora", 5000, func(service *corev1.Service, i int) {
			service.Annotations[fmt.Sprintf("%sunknown-setting-%04d", spec.Prefix, i)] = "x"
		}},
		{"pattern", "amphora", 1000, func(service *corev1.Service, _ int) {
			service.Annotations[spec.Prefix+"floating-subnet"] += "x"
		}},
	} {
		for _, size := range []int{dimension.limit / 10, dimension.limit} {
			service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Annotations: map[string]string{}}}
			addPort(service, 0)
			for i := 1; i < size; i++ {
				dimension.grow(service, i)
			}
			b.Run(fmt.Sprint(dimension.name, "/", size), func(b *testing.B) { benchmarkPlan(b, service, dimension.provider) })
		}
	}
}

func addRange(service *corev1.Service, i int) {
	service.Spec.LoadBalancerSourceRanges = append(service.Spec.LoadBalancerSourceRanges, fmt.Sprintf("11.%d.%d.0/24", i/256, i%256))
}

func addPort(service *corev1.Service, i int) {
	service.Spec.Ports = append(service.Spec.Ports, tcp(int32(1+i)))
}

// BenchmarkRefusalPastALimit reads Services that ask for too much.
func BenchmarkRefusalPastALimit(b *testing.B) {
	for name, annotations := range map[string]map[string]string{
		"pattern-23KB":   {spec.Prefix + "floating-subnet": "~" + strings.Repeat("a{1000}", 3300)},
		"pattern-1KB":    {spec.Prefix + "floating-subnet": "~" + strings.Repeat("a{1000}", 146)},
		"selector-200KB": {spec.Prefix + "node-selector": strings.Repeat("x", 200_000)},
		"ranges-120KB":   {annotationKey("load-balancer-source-ranges"): strings.Repeat("::/0,", 24_000)},
	} {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}
		addPort(service, 0)

		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if len(spec.Build(service, "kubernetes", config.Defaults()).Problems) != 1 {
					b.Fatal("it is not refused")
				}
			}
		})
	}
}

func benchmarkPlan(b *testing.B, service *corev1.Service, provider string) {
	settings := config.Defaults()
	settings.LoadBalancer.ManageSecurityGroups = true
	sit := servedSituation(spec.Build(service, "kubernetes", settings), settings, provider)

	b.ReportAllocs()
	for b.Loop() {
		sit.Spec = spec.Build(service, "kubernetes", settings)
		sit.setNodes(sit.nodes)
		if plan := newPlan(sit); plan.Err != nil {
			b.Fatal(plan.Err)
		}
	}
}

// servedSituation returns a situation with three Nodes, in which the listeners, pools, members and rules exist.
func servedSituation(s *spec.Spec, settings *config.Config, provider string) *situation {
	subnet := openstack.Subnet{ID: "nodes", CIDR: netip.MustParsePrefix("10.0.0.0/24")}
	address := netip.MustParseAddr("10.0.0.9")
	sit := &situation{
		Spec: s, standing: &standing{claimed: true, joined: true}, cluster: Cluster{Name: "kubernetes", IDs: []string{"a"}},
		settings: settings.LoadBalancer, features: newFeatures(openstack.Version{Major: 2, Minor: 26}, provider), tree: &inventory.Tree{},
		vips: []vip{{openstack.VIP{SubnetID: subnet.ID, Address: address}, corev1.IPv4Protocol}}, subnets: subnetList{subnet},
		memberSubnets: map[corev1.IPFamily]openstack.Subnet{corev1.IPv4Protocol: subnet},
	}
	sit.loadBalancer.Address, sit.loadBalancer.SubnetID = address, subnet.ID

	labels := map[string]string{}
	for i := range 800 {
		labels[fmt.Sprintf("k%03d", i)] = ""
	}
	var nodes []spec.Node
	for range 3 {
		address = address.Next()
		nodes = append(nodes, spec.Node{Name: address.String(), Labels: labels, Addresses: []netip.Addr{address}})
	}
	sit.setNodes(nodes)

	p := &planner{situation: sit}
	for _, port := range s.Ports {
		want := p.newListener(port)
		listener := openstack.Listener{Protocol: want.Protocol, Port: want.Port, PoolID: label(port), ConnectionLimit: -1, AllowedCIDRs: want.AllowedCIDRs}
		listener.ID, listener.Tags, listener.Timeouts = label(port), want.Tags, openstack.Timeouts(s.Timeouts)

		var pool inventory.PoolTree
		pool.ID, pool.Protocol, pool.Method = label(port), port.PoolProtocol, p.newPool(port).Method
		for _, member := range p.wantedMembers(port, 0) {
			pool.Members = append(pool.Members, openstack.Member{NewMember: member})
		}
		sit.tree.Listeners, sit.tree.Pools = append(sit.tree.Listeners, listener), append(sit.tree.Pools, pool)
	}
	sit.groups = []openstack.SecurityGroup{{ID: "group", Rules: p.rulesFor(s.Ports)}}
	return sit
}
