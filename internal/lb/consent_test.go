package lb

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

// outsider returns a Service of another namespace that names a load balancer.
func (s *simCluster) outsider(namespace, loadBalancerID string, port int32) *corev1.Service {
	service := s.service("outsider", "load-balancer-id="+loadBalancerID)
	service.Namespace, service.UID = namespace, types.UID(namespace+"-outsider")
	service.Spec.Ports = []corev1.ServicePort{tcp(port)}
	return service
}

// loadBalancerByHand makes a public load balancer with further attributes.
func (s *simCluster) loadBalancerByHand(attributes string) string {
	id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers",
		`{"loadbalancer": {"vip_subnet_id": "<nodes>", `+attributes+`}}`)
	s.AddFloatingIP(sim.FloatingIPSpec{PortID: s.LoadBalancer(id).VIPPortID})
	return id
}

func TestAnotherNamespaceJoinsOnlyWithTheOwnersConsent(t *testing.T) {
	simulate(t, sim.Options{}, "max-shared-lb = 9\n", func(s *simCluster) {
		owner := s.service("owner", "shared-with-namespaces=mail")
		s.converge(owner)
		id := s.loadBalancerOf(owner).ID
		blog := s.outsider("blog", id, 81)
		s.annotate(blog, "shared-with-namespaces=*", "apply-held-changes=true", "keep-floatingip=true",
			"load-balancer-address="+addressOf(owner))
		blog.Status = owner.Status
		s.wantRefusal(blog, "not shared with the namespace blog", lbservice.SharedAnnotation)
		s.wantNoWrites(func() { s.remove(blog) })

		mail := s.outsider("mail", id, 25)
		s.annotate(mail, "shared-with-namespaces=blog") // a guest has no say
		s.converge(mail)
		s.wantAddress(mail, addressOf(owner))
		s.wantRefusal(s.outsider("blog", id, 81), "not shared")

		s.remove(owner)
		s.wantRefusal(s.outsider("blog", id, 81), "not shared")

		s.converge(s.guest("neighbour", mail, 82))
	})
}

func TestAnExistingGuestNeedsNoConsent(t *testing.T) {
	const tag = "kube_service_kubernetes_blog_outsider"
	for name, tags := range map[string]string{
		"under cloud-provider-openstack": tag,
		"under cleat":                    tag + " cleat.v1.guest=cluster-a/blog/outsider/00000000",
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				owner := s.addExisting(existingLB{tags: webName + " " + tags})
				blog := s.outsider("blog", s.loadBalancerOf(owner).ID, 81)
				s.converge(blog)
				s.wantAddress(blog, addressOf(owner))
			})
		})
	}
}

func TestWhoMayJoinALoadBalancerWithoutAnOwner(t *testing.T) {
	simulate(t, sim.Options{}, "max-shared-lb = 9\n", func(s *simCluster) {
		open := s.loadBalancerByHand(`"name": "mine"`)
		first := s.outsider("blog", open, 81)
		s.converge(first)
		s.wantRefusal(s.outsider("mail", open, 25), "not shared")

		s.annotate(first, "shared-with-namespaces=mail")
		s.converge(s.outsider("mail", open, 25))

		reserved := s.loadBalancerByHand(`"tags": ["cleat.v1.shared-with=news"]`)
		s.wantRefusal(s.outsider("wiki", reserved, 81), "--tag cleat.v1.shared-with=wiki "+reserved)

		s.converge(s.outsider("news", reserved, 81))

		api := s.loadBalancerByHand(`"description": "Kubernetes API of prod"`)
		s.wantRefusal(s.outsider("wiki", api, 81), "not shared")
	})
}

func TestThereIsNoOtherWayOntoAnotherNamespacesAddress(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner := s.service("owner", "port-id=<spare>", "keep-floatingip=true")
		s.converge(owner)
		address := addressOf(owner)

		const missing = "6b3a1c52-0000-4000-8000-000000000000"
		byStatus := s.outsider("status", missing, 81)
		byStatus.Status = owner.Status
		s.wantRefusal(byStatus, "not shared")

		byPort := s.outsider("port", "", 81)
		s.annotate(byPort, "port-id=<spare>")
		s.wantRefusal(byPort, "is the VIP of load balancer")

		s.annotate(owner, internal)
		s.converge(owner)
		byRequest := s.outsider("request", "", 81)
		byRequest.Spec.LoadBalancerIP = address
		s.wantRefusal(byRequest, "held for a Service of another namespace")

		byAnnotation := s.outsider("annotation", "", 81)
		s.annotate(byAnnotation, internal)
		s.converge(byAnnotation)
		s.annotate(byAnnotation, "openstack-internal-load-balancer", "load-balancer-address="+address)
		s.converge(byAnnotation)
		if s.floatingIP(address).PortID != "" {
			s.Error("an annotation has taken another Service's address")
		}
	})
}

func TestAHandMadeListenerOutlivesTheService(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		id := s.loadBalancerOf(web).ID
		listener := s.byHand(sim.Octavia, http.MethodPost, "/listeners",
			`{"listener": {"loadbalancer_id": "`+id+`", "protocol": "TCP", "protocol_port": 22}}`)
		s.remove(web)
		s.wantNotice(reasonLeftAlone, listener)
		s.wantCounts(1, 1, 0)
		if left := s.LoadBalancer(id).Listeners; len(left) != 1 || left[0].ID != listener {
			s.Errorf("the listeners are %v", left)
		}
	})
}
