package owner

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

const webName = "kube_service_kubernetes_shop_web"

// projectWithWeb holds one Service's load balancer and address, as every version of cleat has made them.
func projectWithWeb() Project {
	meta := func(id string, tags ...string) openstack.OctaviaMeta {
		return openstack.OctaviaMeta{ID: id, Name: webName, Tags: tags}
	}
	return Project{
		LoadBalancers: []openstack.LoadBalancer{{
			OctaviaMeta: meta("balancer", webName, "cleat.v1.created=cluster-a/shop/web/8a452e2e"),
			PortID:      "vip",
			Listeners:   []openstack.Ref{{ID: "listener"}},
		}},
		Listeners: []openstack.Listener{{OctaviaMeta: meta("listener", webName)}},
		FloatingIPs: []openstack.FloatingIP{{
			Address: netip.MustParseAddr("192.0.2.7"), PortID: "vip",
			Description: "Floating IP for Kubernetes external service shop/web from cluster kubernetes " +
				"[cleat.v1 cluster-a/cluster-a-web]",
		}},
	}
}

func TestAClustersFootprintSparesWhatIsWantedOrShared(t *testing.T) {
	describe := func(text string) func(*Project) { return func(p *Project) { p.FloatingIPs[0].Description = text } }
	tag := func(tag string) func(*Project) {
		return func(p *Project) { p.LoadBalancers[0].Tags = append(p.LoadBalancers[0].Tags, tag) }
	}
	live := func(service corev1.Service) func(*Project) {
		return func(p *Project) {
			p.Directory = lbservice.DirectoryOf([]*corev1.Service{&service}, nil)
		}
	}
	keeping := metav1.ObjectMeta{
		UID:         "cluster-a-web",
		Annotations: map[string]string{lbservice.Prefix + "keep-floatingip": "true"},
	}
	const mark = "Kept for Kubernetes Service shop/web from cluster kubernetes [cleat.v1.keep cluster-a/cluster-a-web]"

	for name, test := range map[string]struct {
		edit               func(*Project)
		shared, kept, mark string
	}{
		"ordinary": {edit: func(*Project) {}},
		"adopted": {
			edit: describe("Floating IP for Kubernetes external service shop/web from cluster kubernetes"),
		},
		"marked":     {edit: describe(mark), kept: "marked as kept"},
		"the user's": {edit: describe("mine"), kept: "not allocated"},
		"of another cluster": {
			edit: describe("Floating IP for Kubernetes external service shop/web from cluster other"),
			kept: "another object",
		},
		"detached":          {edit: func(p *Project) { p.FloatingIPs[0].PortID = "" }, kept: "detached"},
		"kept by a Service": {edit: live(corev1.Service{ObjectMeta: keeping}), kept: "keep-floatingip", mark: mark},
		"named by a Service": {
			edit: live(corev1.Service{Spec: corev1.ServiceSpec{LoadBalancerIP: "192.0.2.7"}}),
			kept: "loadBalancerIP",
			mark: mark,
		},
		"another's claim": {
			edit:   tag("cleat.v1.guest=cluster-b/shop/mail/00000000"),
			shared: "cluster-b",
			kept:   "another port",
		},
		"another's tag": {
			edit:   tag("kube_service_other_shop_web"),
			shared: "kube_service_other_shop_web",
			kept:   "another port",
		},
		"an unlisted port": {edit: func(p *Project) { p.Listeners = nil }, shared: "did not list", kept: "another port"},
		"a hand-made port": {
			edit:   func(p *Project) { p.Listeners[0].Tags, p.Listeners[0].Name = nil, "listener_ssh" },
			shared: "not made for a Service", kept: "another port",
		},
	} {
		t.Run(name, func(t *testing.T) {
			project := projectWithWeb()
			test.edit(&project)
			got := Cluster{Name: "kubernetes", IDs: []string{"cluster-a"}}.FootprintIn(project)

			wantLoadBalancer(t, got, test.shared)
			wantAddress(t, got, test.kept, test.mark)
		})
	}
}

// wantLoadBalancer wants the load balancer to stay for a reason, or to be deleted if the reason is empty.
func wantLoadBalancer(t *testing.T, got Footprint, reason string) {
	t.Helper()
	ok := len(got.LoadBalancers) == 1 && len(got.Shared) == 0
	if reason != "" {
		ok = len(got.LoadBalancers) == 0 && len(got.Shared) == 1 && strings.Contains(got.Shared[0].Reason, reason)
	}
	if !ok {
		t.Errorf("%d load balancers go and these stay, want the reason %q: %+v",
			len(got.LoadBalancers), reason, got.Shared)
	}
}

// wantAddress wants the floating IP to stay for a reason and get a mark, or to be released if the reason is empty.
func wantAddress(t *testing.T, got Footprint, reason, mark string) {
	t.Helper()
	ok := len(got.FloatingIPs) == 1 && len(got.Kept) == 0
	if reason != "" {
		stays := len(got.FloatingIPs) == 0 && len(got.Kept) == 1
		ok = stays && strings.Contains(got.Kept[0].Reason, reason) && got.Kept[0].Mark == mark
	}
	if !ok {
		t.Errorf("%d addresses go and these stay, want the reason %q and the mark %q: %+v",
			len(got.FloatingIPs), reason, mark, got.Kept)
	}
}
