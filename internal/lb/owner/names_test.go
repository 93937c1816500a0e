package owner

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/lb/model"
)

// A Service and a Gateway of one name, in one cluster.
var (
	testCluster = Cluster{Name: "kubernetes", IDs: []string{"cluster-a"}}
	webService  = model.Owner{Kind: model.KindService, Namespace: "shop", Name: "web", UID: "cluster-a-web"}
	webGateway  = model.Owner{Kind: "Gateway", Namespace: "shop", Name: "web", UID: "gateway-uid"}
)

func identify(owner model.Owner) *Identity {
	return testCluster.Identify(&model.LoadBalancer{Owner: owner})
}

// These texts are in users' clouds, and must never change.
func TestNamesKeepTheirStoredForm(t *testing.T) {
	for owner, want := range map[model.Owner][]string{
		webService: {
			"kube_service_kubernetes_shop_web",
			"listener_0_kube_service_kubernetes_shop_web",
			"pool_k25d64744eafb008c0b3febde500575f5_kube_service_kubernetes_shop_web",
			"monitor_0_kube_service_kubernetes_shop_web",
			"Kubernetes external service shop/web from cluster kubernetes",
			"lb-sg-cluster-a-web-shop-web",
			"Security Group for shop/web Service LoadBalancer in cluster kubernetes",
		},
		webGateway: {
			"cleat_v1_Gateway_kubernetes_shop_web",
			"listener_0_cleat_v1_Gateway_kubernetes_shop_web",
			"pool_k25d64744eafb008c0b3febde500575f5_cleat_v1_Gateway_kubernetes_shop_web",
			"monitor_0_cleat_v1_Gateway_kubernetes_shop_web",
			"Kubernetes Gateway shop/web from cluster kubernetes",
			"lb-sg-gateway-uid-shop-web",
			"Security Group for shop/web Gateway LoadBalancer in cluster kubernetes",
		},
	} {
		names := identify(owner).Names
		got := []string{
			names.LoadBalancer(),
			names.Child(Listener, "0"),
			names.Child(Pool, KeyPart("shop/front:8080")),
			names.Child(Monitor, "0"),
			names.Description(),
			names.Group(),
			names.GroupDescription(),
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", owner, diff)
		}
	}
}

func TestParseNameUndoesLoadBalancer(t *testing.T) {
	for _, kind := range []string{model.KindService, "Gateway"} {
		for _, cluster := range []string{"kubernetes", "my_own_cluster", "_", "", "kube_service_x", "pröd 1"} {
			want := Names{Cluster: cluster, Owner: model.Owner{Kind: kind, Namespace: "shop", Name: "web-1"}}
			got, ok := ParseName(want.LoadBalancer())
			if !ok || got != want {
				t.Errorf("%q is read as %+v (%t), want %+v", want.LoadBalancer(), got, ok, want)
			}
		}
	}
}

func TestParseNameRejectsOtherNames(t *testing.T) {
	for _, name := range []string{
		"", "mine", "my_own_load_balancer_1", "kube_service_shop_web", "cleat_v1_Gateway_shop_web",
		"cleat_v2_Gateway_kubernetes_shop_web", "listener_0_kube_service_kubernetes_shop_web",
	} {
		if got, ok := ParseName(name); ok {
			t.Errorf("%q is read as %+v", name, got)
		}
	}
}

func TestANameThatIsCutStillCountsAsAnOwnersTag(t *testing.T) {
	for _, owner := range []model.Owner{webService, webGateway} {
		name := Names{Cluster: strings.Repeat("c", 300), Owner: owner}.LoadBalancer()
		got := Tags([]string{"mine", name, "cleat.v1.shared-with=*"})
		if len(name) != MaxText || !slices.Equal(got, []string{name}) {
			t.Errorf("%s: the name has %d bytes, and the owners' tags are %q", owner, len(name), got)
		}
	}
}
