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

func TestReleaseTable(t *testing.T) {
	const own = placeOwnLoadBalancer
	for name, test := range map[string]struct {
		facts   addressFacts
		release bool
		reason  string
	}{
		"marked":              {addressFacts{markedKept: true, origin: originUID, place: own}, false, "marked as kept"},
		"requested":           {addressFacts{requested: true, origin: originUID, place: own}, false, "spec.loadBalancerIP"},
		"asked to keep":       {addressFacts{keepAsked: true, origin: originUID, place: placeDetached}, false, "keep-floatingip"},
		"the user's":          {addressFacts{origin: originUser, place: own}, false, "not allocated"},
		"moved away":          {addressFacts{origin: originUID, place: placeElsewhere}, false, "another port"},
		"ours":                {addressFacts{origin: originUID, place: own}, true, "for the Service"},
		"ours, spare":         {addressFacts{origin: originUID, place: placeDetached}, true, "for the Service"},
		"ours, after rebuild": {addressFacts{origin: originUID, place: own, olderThanLoadBalancer: true}, true, "for the Service"},
		"a name, detached":    {addressFacts{origin: originName, place: placeDetached}, false, "detached"},
		"another Service's":   {addressFacts{origin: originOther, place: own}, false, "another Service"},
		"a name, brought":     {addressFacts{origin: originName, place: own, olderThanLoadBalancer: true}, false, "older"},
		"a name, in place":    {addressFacts{origin: originName, place: own}, true, "for the load balancer"},
	} {
		if got := decideRelease(test.facts); got.Release != test.release || !strings.Contains(got.Reason, test.reason) {
			t.Errorf("%s: release is %t because %q, want %t and %q", name, got.Release, got.Reason, test.release, test.reason)
		}
	}
}

func TestOwnershipTable(t *testing.T) {
	for name, test := range map[string]struct {
		facts accessFacts
		want  access
	}{
		"claimed":                   {accessFacts{claimed: true, foreignMembers: true}, granted},
		"another cluster's":         {accessFacts{claimedByOtherCluster: true, inHostsNamespace: true}, refusedOtherCluster},
		"another cluster's, forced": {accessFacts{claimedByOtherCluster: true, named: true, takeoverForced: true}, refusedOtherCluster},
		"the peer's":                {accessFacts{named: true}, granted},
		"a restored copy":           {accessFacts{named: true, foreignMembers: true, inHostsNamespace: true}, refusedForeignMembers},
		"a restored copy, forced":   {accessFacts{named: true, foreignMembers: true, takeoverForced: true}, granted},
		"a neighbour":               {accessFacts{inHostsNamespace: true}, granted},
		"admitted by the owner":     {accessFacts{admittedByHost: true}, granted},
		"admitted by a tag":         {accessFacts{admittedByTag: true}, granted},
		"the first on an open one":  {accessFacts{unreserved: true}, granted},
		"a stranger":                {accessFacts{}, refusedNamespace},
		"a stranger, forced":        {accessFacts{takeoverForced: true}, refusedNamespace},
	} {
		if got := decideAccess(test.facts); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

const webName = "kube_service_kubernetes_shop_web"

// projectWithWeb holds one Service's load balancer and address, as every version of cleat has made them.
func projectWithWeb() Project {
	meta := func(id string, tags ...string) openstack.OctaviaMeta {
		return openstack.OctaviaMeta{ID: id, Name: webName, Tags: tags}
	}
	return Project{
		LoadBalancers: []openstack.LoadBalancer{{
			OctaviaMeta: meta("balancer", webName, "cleat.v1.created=cluster-a/shop/web/8a452e2e"), PortID: "vip", Listeners: []openstack.Ref{{ID: "listener"}},
		}},
		Listeners: []openstack.Listener{{OctaviaMeta: meta("listener", webName)}},
		FloatingIPs: []openstack.FloatingIP{{
			Address: netip.MustParseAddr("192.0.2.7"), PortID: "vip",
			Description: "Floating IP for Kubernetes external service shop/web from cluster kubernetes [cleat.v1 cluster-a/cluster-a-web]",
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
	keeping := metav1.ObjectMeta{UID: "cluster-a-web", Annotations: map[string]string{lbservice.Prefix + "keep-floatingip": "true"}}
	const mark = "Kept for Kubernetes Service shop/web from cluster kubernetes [cleat.v1.keep cluster-a/cluster-a-web]"

	for name, test := range map[string]struct {
		edit               func(*Project)
		shared, kept, mark string
	}{
		"ordinary":           {edit: func(*Project) {}},
		"adopted":            {edit: describe("Floating IP for Kubernetes external service shop/web from cluster kubernetes")},
		"marked":             {edit: describe(mark), kept: "marked as kept"},
		"the user's":         {edit: describe("mine"), kept: "not allocated"},
		"of another cluster": {edit: describe("Floating IP for Kubernetes external service shop/web from cluster other"), kept: "another Service"},
		"detached":           {edit: func(p *Project) { p.FloatingIPs[0].PortID = "" }, kept: "detached"},
		"kept by a Service":  {edit: live(corev1.Service{ObjectMeta: keeping}), kept: "keep-floatingip", mark: mark},
		"named by a Service": {edit: live(corev1.Service{Spec: corev1.ServiceSpec{LoadBalancerIP: "192.0.2.7"}}), kept: "loadBalancerIP", mark: mark},
		"another's claim":    {edit: tag("cleat.v1.guest=cluster-b/shop/mail/00000000"), shared: "cluster-b", kept: "another port"},
		"the peer's tag":     {edit: tag("kube_service_other_shop_web"), shared: "kube_service_other_shop_web", kept: "another port"},
		"an unlisted port":   {edit: func(p *Project) { p.Listeners = nil }, shared: "did not list", kept: "another port"},
		"a hand-made port": {
			edit: func(p *Project) { p.Listeners[0].Tags, p.Listeners[0].Name = nil, "listener_ssh" }, shared: "not made for a Service", kept: "another port",
		},
	} {
		t.Run(name, func(t *testing.T) {
			project := projectWithWeb()
			test.edit(&project)
			got := Cluster{Name: "kubernetes", IDs: []string{"cluster-a"}}.FootprintIn(project)

			loadBalancerGoes := len(got.LoadBalancers) == 1 && len(got.Shared) == 0
			loadBalancerStays := len(got.LoadBalancers) == 0 && len(got.Shared) == 1 && strings.Contains(got.Shared[0].Reason, test.shared)
			if test.shared == "" && !loadBalancerGoes || test.shared != "" && !loadBalancerStays {
				t.Errorf("%d load balancers go and these stay, want the reason %q: %+v", len(got.LoadBalancers), test.shared, got.Shared)
			}

			addressGoes := len(got.FloatingIPs) == 1 && len(got.Kept) == 0
			addressStays := len(got.FloatingIPs) == 0 && len(got.Kept) == 1 && strings.Contains(got.Kept[0].Reason, test.kept) && got.Kept[0].Mark == test.mark
			if test.kept == "" && !addressGoes || test.kept != "" && !addressStays {
				t.Errorf("%d addresses go and these stay, want the reason %q and the mark %q: %+v", len(got.FloatingIPs), test.kept, test.mark, got.Kept)
			}
		})
	}
}
