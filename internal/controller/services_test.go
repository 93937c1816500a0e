package controller_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

func (s site) addService(t *testing.T, name string, class *string, more ...v1.ServicePort) {
	t.Helper()
	ports := append([]v1.ServicePort{{Name: "a", Port: 80}}, more...)
	_, err := s.Client.CoreV1().Services("default").Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, LoadBalancerClass: class, Ports: ports},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
}

func (s site) patchService(t *testing.T, name, patch string) {
	t.Helper()
	services := s.Client.CoreV1().Services("default")
	_, err := services.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
}

func (s site) awaitService(t *testing.T, name, what string, holds func(*v1.Service) bool) (service *v1.Service) {
	t.Helper()
	kubetest.Eventually(t, "Service "+name+" "+what, func(ctx context.Context) (err error) {
		service, err = s.Client.CoreV1().Services("default").Get(ctx, name, metav1.GetOptions{})
		if err == nil && !holds(service) {
			err = fmt.Errorf("it has %v, %v and %+v", service.Finalizers, service.Annotations, service.Status)
		}
		return err
	})
	return service
}

func (s site) deleteService(t *testing.T, name string) {
	t.Helper()
	kubetest.Eventually(t, "Service "+name+" to go", func(ctx context.Context) error {
		err := s.Client.CoreV1().Services("default").Delete(ctx, name, metav1.DeleteOptions{})
		if !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}

func published(service *v1.Service) bool { return len(service.Status.LoadBalancer.Ingress) > 0 }

func untouched(service *v1.Service) bool {
	return !published(service) && len(service.Finalizers)+len(service.Annotations) == 0
}

func (s site) testLifeOfAService(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	wantInCloud := func(want int) {
		t.Helper()
		if len(cloud.LoadBalancers()) != want || len(cloud.FloatingIPs()) != want {
			t.Fatalf("want %d load balancers and floating IPs after:\n%s", want, cloud.Requests().Writes())
		}
	}
	cloud.AddServer(sim.ServerSpec{Name: "web"})
	s.register(t, "web", nil)
	p := s.start(t, conf, nil, "--authorization-always-allow-paths=/metrics")
	s.awaitNode(t, "web", "is initialised", initialized)
	s.addService(t, "foreign", new("example.com/other"))
	s.addService(t, "shop", nil)
	service := s.awaitService(t, "shop", "has an address", published)
	wantInCloud(1)
	if service.Finalizers[0] != "service.kubernetes.io/load-balancer-cleanup" ||
		service.Status.LoadBalancer.Ingress[0].IP != cloud.FloatingIPs()[0].FloatingIPAddress {
		t.Errorf("the Service has %v and %+v", service.Finalizers, service.Status)
	}
	s.awaitEvent(t, "shop", "EnsuredLoadBalancer", "")

	s.patchService(t, "shop", `{"metadata": {"annotations": {"loadbalancer.openstack.org/proxy-protocol": "yes"}}}`)
	s.awaitEvent(t, "shop", "SyncLoadBalancerFailed", "use true, v1, v2 or false")
	p.await(t, "/metrics", http.StatusOK, "cleat_services_failing 1",
		`cloudprovider_openstack_reconcile_errors_total{operation="loadbalancer_ensure"}`)

	s.patchService(t, "shop", `{"metadata": {"annotations": {"loadbalancer.openstack.org/proxy-protocol": null}},
		"spec": {"type": "NodePort"}}`)
	s.awaitService(t, "shop", "is let go", untouched)
	wantInCloud(0)
	p.await(t, "/metrics", http.StatusOK, "cleat_services_failing 0")
	s.patchService(t, "shop", `{"spec": {"type": "LoadBalancer"}}`)
	s.awaitService(t, "shop", "has an address again", published)
	wantInCloud(1)

	s.deleteService(t, "shop")
	wantInCloud(0)
	s.awaitService(t, "foreign", "is left alone", untouched)
	s.deleteService(t, "foreign")
}

func (s site) testLoadBalancersTurnedOff(t *testing.T) {
	cloud, conf := serve(t, sim.Options{})
	cloud.AddServer(sim.ServerSpec{Name: "web"})
	s.addService(t, "unserved", nil)
	s.register(t, "web", nil)
	p := s.start(t, conf+"[LoadBalancer]\nenabled = false\n", nil)
	s.awaitNode(t, "web", "is initialised", initialized)
	s.awaitService(t, "unserved", "is left alone", untouched)
	if calls := cloud.Requests().To(sim.Octavia); len(calls) > 0 || p.Logged("Serving load balancers") {
		t.Errorf("the Service controller ran:\n%s", calls)
	}
	s.deleteService(t, "unserved")
}
