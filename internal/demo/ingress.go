package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/lb/frontend"
	lbingress "cleat/internal/lb/ingress"
	"cleat/internal/sim"
)

const (
	ingressName = "site"
	className   = "cleat"
)

// The backends of the Ingress, which are Services of type ClusterIP.
const (
	pages  = "pages"
	orders = "orders"
)

// ingressRules are the rights that the controller needs for Ingresses.
func ingressRules() []rbacv1.PolicyRule {
	rule := func(group string, resources []string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: verbs}
	}
	return []rbacv1.PolicyRule{
		rule(networkingv1.GroupName, []string{"ingressclasses", "ingresses", "ingresses/status"},
			"get", "list", "watch", "update", "patch"),
		rule(frontend.Group, []string{frontend.ParametersResource}, "get", "list", "watch"),
		rule("", []string{"services"}, "get", "create", "update", "delete"),
		rule("", []string{"secrets"}, "list", "watch"),
	}
}

// routeRequests creates an Ingress, and asks the simulated load balancer where requests would go.
func (e *environment) routeRequests(ctx context.Context) error {
	if err := e.createIngress(ctx); err != nil {
		return err
	}
	var address string
	err := e.await(ctx, "the address of Ingress "+ingressName, func() (bool, error) {
		ingresses := e.kube.Client.NetworkingV1().Ingresses(metav1.NamespaceDefault)
		ingress, err := ingresses.Get(ctx, ingressName, metav1.GetOptions{})
		if err != nil || len(ingress.Status.LoadBalancer.Ingress) == 0 {
			return false, err
		}
		address = ingress.Status.LoadBalancer.Ingress[0].IP
		return true, nil
	})
	if err != nil {
		return err
	}
	e.sayf("Ingress %s is at %s", ingressName, address)

	for _, request := range []struct{ host, path, want string }{
		{host: "www.example.com", path: "/orders/7", want: "goes to Service " + orders},
		{host: "www.example.com", path: "/orders-faq", want: "goes to Service " + pages},
		{host: "eu.api.example.com", path: "/", want: "goes to Service " + orders},
		{host: "other.example.com", path: "/", want: "matches no rule"},
	} {
		err := e.await(ctx, "the route of "+request.host+request.path, func() (bool, error) {
			fate, err := e.fateOf(ctx, request.host, request.path)
			return fate == request.want, err
		})
		if err != nil {
			return err
		}
		e.sayf("%s%s %s", request.host, request.path, request.want)
	}
	return e.deleteIngress(ctx)
}

func (e *environment) deleteIngress(ctx context.Context) error {
	ingresses := e.kube.Client.NetworkingV1().Ingresses(metav1.NamespaceDefault)
	if err := ingresses.Delete(ctx, ingressName, metav1.DeleteOptions{}); err != nil {
		return fmt.Errorf("delete Ingress %s: %w", ingressName, err)
	}
	err := e.await(ctx, "Ingress "+ingressName+" to go", func() (bool, error) {
		_, err := ingresses.Get(ctx, ingressName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return false, err
	})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(e.cloud.LoadBalancers(), isOfIngress) {
		return errors.New("the Ingress is gone, but its load balancer is not")
	}
	e.sayf("the Ingress is deleted, and its load balancer with it")
	return nil
}

func isOfIngress(b sim.LoadBalancer) bool {
	return b.Name == "cleat_v1_Ingress_demo_default_"+ingressName
}

func (e *environment) createIngress(ctx context.Context) error {
	core, networking, create := e.kube.Client.CoreV1(), e.kube.Client.NetworkingV1(), metav1.CreateOptions{}
	for _, name := range []string{pages, orders} {
		_, err := core.Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}},
		}, create)
		if err != nil {
			return fmt.Errorf("create Service %s: %w", name, err)
		}
	}

	_, err := networking.IngressClasses().Create(ctx, &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: className},
		Spec:       networkingv1.IngressClassSpec{Controller: frontend.IngressController},
	}, create)
	if err != nil {
		return fmt.Errorf("create IngressClass %s: %w", className, err)
	}

	public := map[string]string{lbingress.Prefix + "internal": "false"}
	_, err = networking.Ingresses(metav1.NamespaceDefault).Create(ctx, &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Name: ingressName, Annotations: public},
		Spec: networkingv1.IngressSpec{IngressClassName: new(className), Rules: []networkingv1.IngressRule{
			prefixRule("www.example.com", "/", pages),
			prefixRule("www.example.com", "/orders", orders),
			prefixRule("*.api.example.com", "/", orders),
		}},
	}, create)
	if err != nil {
		return fmt.Errorf("create Ingress %s: %w", ingressName, err)
	}
	return nil
}

func prefixRule(host, path, service string) networkingv1.IngressRule {
	backend := &networkingv1.IngressServiceBackend{Name: service, Port: networkingv1.ServiceBackendPort{Number: 80}}
	rule := networkingv1.IngressRule{Host: host}
	rule.HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{
		{Path: path, PathType: new(networkingv1.PathTypePrefix), Backend: networkingv1.IngressBackend{Service: backend}},
	}}
	return rule
}

// fateOf follows a request through the load balancer to a node port, and from there to the Service whose pods get it.
// It returns "" while the request leads to neither.
func (e *environment) fateOf(ctx context.Context, host, path string) (string, error) {
	loadBalancers := e.cloud.LoadBalancers()
	i := slices.IndexFunc(loadBalancers, isOfIngress)
	if i < 0 {
		return "", errors.New("the Ingress has an address, but no load balancer")
	}

	routing := loadBalancers[i].RouteRequest(80, host, path, nil)
	if len(routing.Backends) == 0 {
		if routing.Status != 0 && routing.Policy == nil {
			return "matches no rule", nil
		}
		return "", nil
	}

	services, err := e.kube.Client.CoreV1().Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", fmt.Errorf("list Services: %w", err)
	}
	for _, service := range services.Items {
		if int(service.Spec.Ports[0].NodePort) == routing.Pool.Members[0].ProtocolPort {
			return "goes to Service " + service.Spec.Selector["app"], nil
		}
	}
	return "", nil
}
