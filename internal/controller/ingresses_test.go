package controller_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

// testIngressesAlone runs without the Service controller, and with no CRD installed.
func (s site) testIngressesAlone(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	cloud.AddServer(sim.ServerSpec{Name: "web"})
	s.register(t, "web", nil)
	s.account = s.User
	p := s.start(t, conf, nil, "--controllers=cloud-node,ingress", "--authorization-always-allow-paths=/metrics")
	s.awaitNode(t, "web", "is initialised", initialized)
	s.addService(t, "backend", nil)
	s.patchService(t, "backend", `{"spec": {"selector": {"app": "backend"}}}`)

	ingresses := s.Client.NetworkingV1().Ingresses("default")
	backend := &networkingv1.IngressServiceBackend{Name: "backend", Port: networkingv1.ServiceBackendPort{Number: 80}}
	_, err := ingresses.Create(t.Context(), &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{
			Name: "shop", Annotations: map[string]string{"kubernetes.io/ingress.class": "openstack"},
		},
		Spec: networkingv1.IngressSpec{DefaultBackend: &networkingv1.IngressBackend{Service: backend}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	p.await(t, "/metrics", http.StatusOK, `cleat_routing_unreachable{kind="Ingress",name="shop",namespace="default"}`)
	all := cloud.LoadBalancers()
	if len(all) != 1 || all[0].RouteRequest(80, "any", "/", nil).Status != http.StatusOK {
		t.Errorf("want one load balancer that serves after:\n%s", cloud.Requests().Writes())
	}

	if err := ingresses.Delete(t.Context(), "shop", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	kubetest.Eventually(t, "the Ingress and its load balancer to go", func(ctx context.Context) error {
		left, err := ingresses.List(ctx, metav1.ListOptions{})
		if err == nil && len(left.Items)+len(cloud.LoadBalancers()) > 0 {
			return fmt.Errorf("%d and %d are left", len(left.Items), len(cloud.LoadBalancers()))
		}
		return err
	})
	s.awaitService(t, "backend", "is left alone", untouched)
	s.deleteService(t, "backend")
}
