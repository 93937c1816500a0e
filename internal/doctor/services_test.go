package doctor

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

func (s clusterRig) testAnnotationSpelling() {
	const hyphenShort = "service.beta.kubernetes.io/openstack-internal-loadbalancer"

	s.addNode("worker", sim.ServerSpec{}, nil)
	s.addLeader()

	client := s.kube.Client.CoreV1().Services("default")
	for _, given := range []struct {
		name, key string
		published bool
	}{
		{"a-pending", hyphenShort, false},
		{"b-published", hyphenShort, true},
		{"c-kept", lbservice.Prefix + "keep-floating-ip", true},
		{"d-portable", "service.beta.kubernetes.io/aws-load-balancer-internal", true},
	} {
		service := create(s, client, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: given.name, Annotations: map[string]string{given.key: "true"}},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
		})
		if given.published {
			service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
			s.updateStatus(service)
		}
	}

	s.run(s.conf).finds(
		"failed Service default/a-pending … "+hyphenShort+" … | write the annotation "+lbservice.InternalAnnotation,
		"warning Service default/b-published … | write the annotation "+lbservice.InternalAnnotation,
		"warning Service default/c-kept … | write the annotation "+lbservice.Prefix+"keep-floatingip",
		"cluster.traffic warning Service default/b-published … no load balancer of this cluster",
		"cluster.traffic warning Service default/c-kept … no load balancer of this cluster",
		"cluster.traffic warning Service default/d-portable … no load balancer of this cluster",
	)
}
