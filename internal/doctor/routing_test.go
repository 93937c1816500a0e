package doctor

import (
	"context"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayclient "sigs.k8s.io/gateway-api/pkg/client/clientset/versioned"

	"cleat/internal/checkup"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/ingress"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// installController adds a controller whose account has the usual rights but those to Secrets, and some more.
func (s clusterRig) installController(name string, rules []rbacv1.PolicyRule, flags ...string) {
	isForSecrets := func(r rbacv1.PolicyRule) bool { return r.Resources[0] == "secrets" }
	usual := slices.DeleteFunc(localkube.ChartRules(), isForSecrets)
	kubetest.AddUser(s.t, s.kube, name, append(usual, rules...))
	s.install(name, corev1.Container{
		Name: "main", Image: "cleat:1", Args: append([]string{"controller", "--leader-elect=false"}, flags...),
	})
}

func (s clusterRig) addIngress(name string, change func(*networkingv1.Ingress)) *networkingv1.Ingress {
	object := &networkingv1.Ingress{ObjectMeta: named(name)}
	object.Spec.DefaultBackend = &networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: "web", Port: networkingv1.ServiceBackendPort{Number: 80}},
	}
	change(object)
	return create(s, s.kube.Client.NetworkingV1().Ingresses("default"), object)
}

func withPeersClass(object *networkingv1.Ingress) {
	object.Annotations = map[string]string{ingress.ClassAnnotation: ingress.PeerClass}
}

func (s clusterRig) testRouting() {
	s.run(s.conf).says("cluster.routing", checkup.Skipped, "no installed controller")
	allButSecrets := []rbacv1.PolicyRule{
		rule("", "services", "*"), rule("", "namespaces", "*"), rule("discovery.k8s.io", "*", "*"),
		rule(frontend.Group, "*", "*"), rule(gatewayv1.GroupName, "*", "*"),
		rule(networkingv1.GroupName, "ingresses", "*"), rule(networkingv1.GroupName, "ingressclasses", "*"),
	}
	s.installController("routing", allButSecrets,
		"--controllers=*,gateway,ingress", "--responder-service=default/responder", "--secret-namespaces=shop")
	const rights = "cluster.rbac failed … may not list secrets in shop, patch ingresses/status.networking.k8s.io, " +
		"watch secrets in shop |"
	s.run(s.conf).finds(rights,
		"cluster.routing failed … no CustomResourceDefinition of GatewayClass, Gateway, HTTPRoute",
		"cluster.routing failed Service default/responder … no ready endpoint")

	kubetest.InstallGatewayAPI(s.t, s.kube)
	create(s, s.kube.Client.DiscoveryV1().EndpointSlices("default"), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "a", Labels: map[string]string{discoveryv1.LabelServiceName: "responder"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"10.244.0.5"}}},
	})
	s.run(s.conf).finds(rights).says("cluster.routing", checkup.OK, "serves Gateways and Ingresses")

	s.install("nginx", corev1.Container{Name: "main", Image: "nginx", Args: []string{"/nginx-ingress-controller"}})
	s.install("peer", corev1.Container{Name: "main", Image: "octavia-ingress-controller:v1"})
	s.run(s.conf).finds(rights, "cluster.routing warning DaemonSet kube-system/peer … undoes")
	s.addIngress("contested", withPeersClass)
	s.run(s.conf).finds(rights, "cluster.routing failed DaemonSet kube-system/peer", "cluster.gateways warning")
}

func (s clusterRig) testGateways() {
	if _, err := s.kube.Client.Discovery().ServerResourcesForGroupVersion(gatewayv1.GroupVersion.String()); err != nil {
		kubetest.InstallGatewayAPI(s.t, s.kube)
	}
	s.addLeader()
	api := gatewayclient.NewForConfigOrDie(s.kube.Config).GatewayV1()
	for name, controller := range map[string]string{"cleat": frontend.GatewayController, "other": "example.com/other"} {
		create(s, api.GatewayClasses(), &gatewayv1.GatewayClass{
			ObjectMeta: named(name), Spec: gatewayv1.GatewayClassSpec{ControllerName: gatewayv1.GatewayController(controller)},
		})
	}
	add := func(name, class string, protocol gatewayv1.ProtocolType, status metav1.ConditionStatus, reason string) {
		object := create(s, api.Gateways("default"), &gatewayv1.Gateway{ObjectMeta: named(name), Spec: gatewayv1.GatewaySpec{
			GatewayClassName: gatewayv1.ObjectName(class),
			Listeners:        []gatewayv1.Listener{{Name: "main", Port: 80, Protocol: protocol}},
		}})
		if status == "" {
			return
		}
		object.Status.Conditions = []metav1.Condition{{
			Type: "Programmed", Status: status, Reason: reason, Message: "as the controller says",
			ObservedGeneration: 1, LastTransitionTime: metav1.Now(),
		}}
		_, err := api.Gateways("default").UpdateStatus(context.Background(), object, metav1.UpdateOptions{})
		ok(s.t, err)
	}

	add("a-foreign", "other", "HTTP", "", "")
	s.run(s.conf).finds().says("cluster.gateways", checkup.Skipped, "no Gateway or Ingress")
	add("b-http", "cleat", "HTTP", "True", "Programmed")
	add("c-tcp", "cleat", "TCP", "True", "Programmed")
	s.run(s.conf).finds().says("cluster.gateways", checkup.OK, "2 of 2")
	s.run(s.conf + "lb-provider=ovn").
		finds("cluster.gateways failed Gateway default/b-http … cannot route HTTP … amphora")

	add("d-new", "cleat", "HTTP", "", "")
	add("e-refused", "cleat", "HTTP", "False", "Invalid")
	s.run(s.conf).finds("cluster.gateways warning Gateway default/d-new … only minutes old",
		"cluster.gateways failed Gateway default/e-refused … not programmed: as the controller says")

	s.installController("without-gateways", nil)
	s.run(s.conf).finds(slices.Repeat([]string{"cluster.gateways failed … lacks gateway in --controllers"}, 4)...)
}

func (s clusterRig) testIngresses() {
	s.addLeader()
	s.addIngress("of-the-peer", withPeersClass)
	s.run(s.conf).finds().says("cluster.gateways", checkup.Skipped, "no Gateway or Ingress")

	create(s, s.kube.Client.NetworkingV1().IngressClasses(), &networkingv1.IngressClass{
		ObjectMeta: named("cleat"), Spec: networkingv1.IngressClassSpec{Controller: frontend.IngressController},
	})
	object := s.addIngress("shop", func(object *networkingv1.Ingress) {
		object.Spec.IngressClassName = new("cleat")
		object.Spec.TLS = []networkingv1.IngressTLS{{SecretName: "shop-tls"}}
	})
	s.addWarning(object, "the quota is used up")
	s.run(s.conf).finds("cluster.gateways failed Ingress default/shop … no address … the quota is used up")

	object.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: "198.18.0.9"}}
	_, err := s.kube.Client.NetworkingV1().Ingresses("default").UpdateStatus(s.t.Context(), object, metav1.UpdateOptions{})
	ok(s.t, err)
	s.run(s.conf).finds().says("cluster.gateways", checkup.OK, "1 of 1")

	s.SetHook(simtest.Always(simtest.Match(sim.Barbican, "GET", "/secrets"), sim.Fault{Status: http.StatusForbidden}))
	s.run(s.conf).says("cluster.gateways", checkup.Failed, "only from Barbican")
	s.Configure(func(o *sim.Options) {
		o.Catalog = func(usual []sim.CatalogEntry) []sim.CatalogEntry {
			return slices.DeleteFunc(usual, func(e sim.CatalogEntry) bool { return e.Type == string(sim.Barbican) })
		}
	})
	s.run(s.conf).finds("cluster.gateways failed Ingress default/shop … ask the cloud's operator for Barbican")
}
