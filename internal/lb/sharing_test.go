package lb

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

// addSharingPair returns two Services on one load balancer, with the ports 80 and 81.
func (s *simCluster) addSharingPair(annotations ...string) (owner, guest *corev1.Service) {
	s.Helper()
	owner = s.service("owner", annotations...)
	s.converge(owner)
	guest = s.guest("guest", owner, 81)
	s.converge(guest)
	return owner, guest
}

func TestSharedLoadBalancerGoesWithItsLastService(t *testing.T) {
	for _, ownerFirst := range []bool{false, true} {
		simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
			stays, goes := s.addSharingPair()
			s.wantCounts(1, 1, 2)
			s.wantAddress(goes, addressOf(stays))
			s.wantWrites(s.converge(stays))

			open, closed := "80/TCP limit -1", "!81/"
			if ownerFirst {
				stays, goes, open, closed = goes, stays, "81/TCP limit -1", "!80/"
			}
			address := addressOf(stays)
			s.remove(goes)
			s.wantWrites(s.converge(stays))
			s.wantView(stays, open, closed, "spare pools 0")
			s.wantAddress(stays, address)

			s.remove(stays)
			s.wantCounts(0, 0, 0)
		})
	}
}

func TestMaxSharedLBLimitsOnlyNewGuests(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, guest := s.addSharingPair()
		third := s.guest("third", owner, 82)
		s.wantRefusal(third, "2 Services use it already", "max-shared-lb")

		s.settings = "max-shared-lb = 3\n"
		s.restart()
		s.converge(third)
		s.settings = "max-shared-lb = 1\n" // those that are on it stay
		s.restart()
		s.wantWrites(s.converge(guest))
	})
}

func TestAnAnnotationTakesNoListenerOfAnotherService(t *testing.T) {
	annotations := []string{"x-forwarded-for=false", "x-forwarded-for=true", "default-tls-container-ref=<cert>"}
	for _, annotation := range annotations {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			owner := s.service("owner", annotation)
			s.converge(owner)
			thief := s.guest("thief", owner, 80)
			s.annotate(thief, annotation)
			s.wantRefusal(thief, "port 80/TCP", "belongs to kube_service_kubernetes_shop_owner")
			s.wantNoWrites(func() { s.remove(thief) })
		})
	}
}

func TestSharingRefusesWhatWouldChangeAnothersAddress(t *testing.T) {
	simulate(t, sim.Options{}, "max-shared-lb = 9\n", func(s *simCluster) {
		owner, guest := s.addSharingPair()
		s.annotate(guest, internal)
		s.wantRefusal(guest, "would be public at the floating IP "+addressOf(owner))

		s.annotate(guest, "openstack-internal-load-balancer")
		s.annotate(owner, internal)
		s.wantRefusal(owner, "kube_service_kubernetes_shop_guest would lose the floating IP")

		s.annotate(owner, "openstack-internal-load-balancer")
		owner.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
		s.wantRefusal(owner, "other Services share the address")

		private := s.service("private", internal)
		s.converge(private)
		s.wantRefusal(s.guest("public", private, 81), "it has no floating IP")
	})
	simulate(t, sim.Options{OctaviaVersion: "2.4"}, "", func(s *simCluster) {
		owner := s.service("owner")
		s.converge(owner)
		s.wantRefusal(s.guest("guest", owner, 81), "sharing needs Octavia 2.5")
	})
}

func TestAHandMadeLoadBalancerOutlivesItsGuest(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers",
			`{"loadbalancer": {"name": "mine", "vip_subnet_id": "<nodes>",
			"listeners": [{"protocol": "TCP", "protocol_port": 22}]}}`)
		address := s.AddFloatingIP(sim.FloatingIPSpec{PortID: s.LoadBalancer(id).VIPPortID}).FloatingIPAddress
		web := s.service("web", "load-balancer-id="+id)
		s.converge(web)
		s.wantAddress(web, address)

		web.Spec.Ports = append(web.Spec.Ports, tcp(22))
		s.wantRefusal(web, "was not made for this Service")

		s.remove(web)
		s.wantCounts(1, 1, 0)
		s.wantView(web, "22/TCP limit -1", "!80/") // the annotation is the user's, and stays
		if b := s.LoadBalancer(id); b.Name != "mine" || strings.Join(b.Tags, "") != "" || len(b.Pools) > 0 {
			s.Errorf("the load balancer is not as it was: %+v", b)
		}
	})
}

func TestAServiceMovesToAnotherLoadBalancerAndBack(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		host, web := s.service("host"), s.service("web")
		web.Spec.Ports = []corev1.ServicePort{tcp(81)}
		s.converge(host)
		s.converge(web)
		s.annotate(web, "load-balancer-id="+s.loadBalancerOf(host).ID)
		s.converge(web)
		s.wantAddress(web, addressOf(host))
		s.wantCounts(1, 1, 0)

		s.annotate(web, "load-balancer-id")
		s.converge(web)
		s.wantCounts(2, 2, 0)
		s.wantView(host, "80/TCP limit -1", "!81/")
		s.wantView(web, "81/TCP limit -1", "!80/")
	})
}

func TestAGuestOfAnotherClusterKeepsTheLoadBalancer(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, other := s.service("owner"), s.otherCluster()
		s.converge(owner)
		guest := other.guest("guest", owner, 81)
		other.converge(guest)
		s.wantWrites(s.converge(owner))

		s.remove(owner)
		other.wantWrites(other.converge(guest))
		other.wantView(guest, "81/TCP members [node-2:30081]", "!80/")

		other.remove(guest)
		s.wantCounts(0, 0, 0)
	})
}

func TestASharedLoadBalancerInErrorGoesWithItsLastService(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		owner, guest := s.addSharingPair()
		s.SetProvisioningStatus(s.loadBalancerOf(owner).ID, "ERROR")
		s.remove(owner)
		s.wantNotice(reasonLeftAlone, "shared and in ERROR")
		s.wantCounts(1, 1, 1)

		s.remove(guest)
		s.wantCounts(0, 0, 0)
	})
}

func TestAnOwnerThatIsMadeAgainReturnsToItsGuests(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, guest := s.addSharingPair()
		s.remove(owner)
		again := s.service("owner")
		again.UID = "second"
		s.converge(again)
		s.wantAddress(again, addressOf(guest))

		s.remove(guest)
		s.remove(again)
		s.wantCounts(0, 0, 0)
	})
}

func TestACopiedManifestOwnsNothing(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		duplicate := s.service("copy", "load-balancer-address="+addressOf(web))
		s.converge(duplicate)
		if duplicate.Annotations[lbservice.IDAnnotation] == web.Annotations[lbservice.IDAnnotation] {
			s.Error("an address annotation gave a Service another's load balancer")
		}
		s.remove(duplicate)
		s.wantAddress(web, addressOf(web))
		if !slices.Contains(s.loadBalancerOf(web).Tags, "cleat.v1.created=cluster-a/shop/web/8a452e2e") {
			s.Error(s.loadBalancerOf(web).Tags)
		}
	})
}

func TestASharedLoadBalancerThatWasDeletedIsRebuiltForAll(t *testing.T) {
	for _, pinned := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			owner, guest := s.addSharingPair()
			address := addressOf(owner)
			if pinned { // so that the guest, which comes first, can rebuild it
				guest.Spec.LoadBalancerIP = address
			}
			s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+s.loadBalancerOf(owner).ID+"?cascade=true", "")
			if err := s.pass(guest); (err == nil) != pinned {
				s.Errorf("the guest's first pass ended with %v", err)
			}
			s.converge(owner)
			s.converge(guest)
			s.wantAddress(guest, address)
			s.wantView(owner, "80/TCP limit -1", "81/TCP limit -1")
			s.wantCounts(1, 1, 0)
		})
	}
}

func TestInternalServicesShareAPrivateAddress(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner := s.service("owner", internal)
		s.converge(owner)
		guest := s.guest("guest", owner, 81)
		s.annotate(guest, internal)
		s.converge(guest)
		s.wantAddress(guest, s.loadBalancerOf(owner).VIPAddress)

		s.annotate(owner, "openstack-internal-load-balancer")
		s.wantRefusal(owner, "cannot turn public", "kube_service_kubernetes_shop_guest")

		s.annotate(guest, "openstack-internal-load-balancer")
		s.converge(owner)
		s.converge(guest)
		s.wantAddress(guest, s.FloatingIPs()[0].FloatingIPAddress)

		s.annotate(owner, internal)
		s.annotate(guest, internal)
		s.converge(owner)
		s.converge(guest)
		s.wantAddress(guest, s.loadBalancerOf(owner).VIPAddress)
		s.wantCounts(1, 0, 0)

		s.remove(owner)
		s.remove(guest)
		s.wantCounts(0, 0, 0)
	})
}

func TestWithoutAnExternalNetworkAnOwnerSharesItsPrivateAddress(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		s.SetHook(func(r sim.Request) sim.Fault { return sim.Fault{EmptyList: r.Query.Has("router:external")} })
		owner := s.service("owner")
		s.converge(owner)
		guest := s.guest("guest", owner, 81)
		s.annotate(guest, internal)
		s.converge(guest)
		s.wantWrites(s.converge(owner))
		s.wantAddress(owner, s.loadBalancerOf(owner).VIPAddress)

		owner.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
		s.restart()
		s.wantRefusal(owner, "cannot turn public")

		owner.Spec.LoadBalancerIP = ""
		s.SetHook(nil)
		s.restart()
		s.wantRefusal(owner, "cannot turn public")
	})
}

func TestAnOwnerDoesNotPublishTheInternalGuestOfAnotherCluster(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, other := s.service("owner", internal), s.otherCluster()
		s.converge(owner)
		guest := other.guest("guest", owner, 81)
		other.annotate(guest, internal)
		other.converge(guest)

		s.annotate(owner, "openstack-internal-load-balancer")
		s.wantRefusal(owner, "cannot turn public")
	})
}

func TestALoadBalancerWithSecurityGroupsOfItsOwnIsSentNoSourceRanges(t *testing.T) {
	simulate(t, sim.Options{OctaviaVersion: "2.30"}, "", func(s *simCluster) {
		group := s.byHand(sim.Neutron, http.MethodPost, "/security-groups", `{"security_group": {"name": "mine"}}`)
		id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers",
			`{"loadbalancer": {"name": "mine", "vip_subnet_id": "<nodes>", "vip_sg_ids": ["`+group+`"]}}`)
		web := s.service("web", internal, "load-balancer-id="+id)
		s.converge(web)
		s.annotate(web, forwardedHTTP)
		s.converge(web)
		s.wantBackends(web, "node-0 node-1")

		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.wantError(s.pass(web), "not published", "vip_sg_ids")
		s.wantBackends(web, "")
	})
}
