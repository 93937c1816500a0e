package routed

import (
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/config"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
)

func TestASharedClassWithoutIngressesKeepsItsLoadBalancerUntilItIsDeletedOrNoLongerShared(t *testing.T) {
	parameters := &frontend.Parameters{Spec: frontend.ParametersSpec{Shared: true}}
	parameters.Namespace, parameters.Name = "kube-system", "settings"
	class := &networkingv1.IngressClass{Spec: networkingv1.IngressClassSpec{
		Controller: frontend.IngressController,
		Parameters: &networkingv1.IngressClassParametersReference{
			APIGroup: new(frontend.Group), Kind: frontend.ParametersKind,
			Namespace: &parameters.Namespace, Name: parameters.Name,
		},
	}}
	class.Name = "shared"
	env := frontend.Environment{Cluster: frontendtest.NewCluster(parameters), Config: &config.Config{}}
	snapshot := &Snapshot{Env: env}
	snapshot.Add(class)

	wantWish := func(when string, want Wish) {
		t.Helper()
		if got := snapshot.Decide(class).Wish; got != want {
			t.Errorf("%s: the wish is %d, want %d", when, got, want)
		}
	}
	wantWish("before its first Ingress", Ignore)
	class.Finalizers = []string{frontend.Finalizer}
	wantWish("after its last Ingress", Serve)
	parameters.Spec.Shared = false
	wantWish("no longer shared", Release)
	parameters.Spec.Shared, class.DeletionTimestamp = true, new(metav1.Now())
	wantWish("deleted", Release)
}
