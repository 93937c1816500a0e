package lb

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestAKeptAddressOutlivesItsServiceAndCanBeRequested(t *testing.T) {
	for _, value := range []string{"true", "yes"} { // in doubt, it stays
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			web := s.service("web")
			s.converge(web)
			address := addressOf(web)
			s.annotate(web, "keep-floatingip="+value)
			s.remove(web)
			s.wantCounts(0, 1, 0)

			successor := s.service("web")
			successor.UID, successor.Spec.LoadBalancerIP = "second", address
			s.converge(successor)
			s.wantAddress(successor, address)

			s.remove(successor)
			s.wantCounts(0, 1, 0) // by now it is one that the user brought
		})
	}
}

func TestAKeptAddressOutlivesTheLastGuest(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, guest := s.addSharingPair("keep-floatingip=true")
		s.remove(owner)
		s.remove(guest)
		s.wantCounts(0, 1, 0)
	})
}

func TestAKeptAddressReturnsWhenTheServiceIsPublicAgain(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", "keep-floatingip=true")
		s.converge(web)
		address := addressOf(web)
		s.annotate(web, internal)
		s.wantWrites(s.converge(web), "PUT floatingips")
		s.wantView(web, "status [VIP/VIP]", "!floating")

		s.annotate(web, "openstack-internal-load-balancer")
		s.converge(web)
		s.wantAddress(web, address)
	})
}

func TestAServiceFollowsItsRequestedAddress(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		for i := range 2 {
			web.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
			s.converge(web)
			s.wantAddress(web, web.Spec.LoadBalancerIP)
			s.wantCounts(1, 1+i, 0) // the allocated one is released, and the user's stay
		}
		address := addressOf(web)
		web.Spec.LoadBalancerIP = ""
		s.wantWrites(s.converge(web))
		s.wantAddress(web, address)
	})
}

func TestAnAddressThatCannotBeHadCostsNothing(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		address := addressOf(web)
		for requested, want := range map[string]string{
			s.AddFloatingIP(sim.FloatingIPSpec{PortID: s.ids["spare"]}).FloatingIPAddress:      "in use by port <spare>",
			s.AddFloatingIP(sim.FloatingIPSpec{NetworkID: s.ids["partner"]}).FloatingIPAddress: "another external network",
			"198.18.9.9": "only administrators choose an address",
			"fd00::1":    "spec.ipFamilies",
			"shop":       "use one IP address",
		} {
			web.Spec.LoadBalancerIP = requested
			s.wantError(s.pass(web), want)
			s.wantAddress(web, address)
		}
		s.Configure(func(o *sim.Options) { o.AllowFloatingIPAddress = true })
		web.Spec.LoadBalancerIP = "198.18.9.9"
		s.converge(web)
		s.wantAddress(web, "198.18.9.9")
		s.wantCounts(1, 3, 0)
	})
}

func TestAnInternalServiceGetsItsRequestedAddressOnlyAtCreation(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", internal)
		web.Spec.LoadBalancerIP = "10.0.9.9"
		s.converge(web)
		s.wantAddress(web, "10.0.9.9")

		web.Spec.LoadBalancerIP = "10.0.9.10"
		s.wantWrites(s.converge(web))
		s.wantNotice(reasonImmutable, "spec.loadBalancerIP")
		s.wantAddress(web, "10.0.9.9")
	})
}

func TestAFloatingIPThatIsTakenAwayIsReattachedOrReplaced(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		address, path := addressOf(web), "/floatingips/"+s.FloatingIPs()[0].ID
		s.byHand(sim.Neutron, http.MethodPut, path, `{"floatingip": {"port_id": null}}`)
		s.wantWrites(s.converge(web), "PUT floatingips")
		s.wantAddress(web, address)

		s.byHand(sim.Neutron, http.MethodPut, path, `{"floatingip": {"port_id": "<spare>"}}`)
		s.wantWrites(s.converge(web), "POST floatingips")
		s.wantNotice(reasonReplaced, address)

		s.remove(web)
		s.wantCounts(0, 1, 0)
	})
}

func TestAFullQuotaIsNamedAndLeaksNothing(t *testing.T) {
	for name, quotas := range map[string]sim.Quotas{
		"member":     {Members: 1},
		"listener":   {Listeners: 1},
		"floatingip": {FloatingIPs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{Quotas: quotas}, "", func(s *simCluster) {
				s.AddFloatingIP(sim.FloatingIPSpec{})
				ports := len(s.Ports())
				web := s.service("web")
				web.Spec.Ports = append(web.Spec.Ports, tcp(81))
				for range 5 {
					s.wantError(s.pass(web), "uota")
				}
				s.Configure(func(o *sim.Options) { o.Quotas = sim.Quotas{} })
				s.converge(web)
				s.remove(web)
				s.wantCounts(0, 1, 0)
				if len(s.Ports()) > ports {
					s.Errorf("%d ports are left over", len(s.Ports())-ports)
				}
			})
		})
	}
}

func TestWithoutAnExternalNetworkTheVIPIsPublished(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		s.SetHook(func(r sim.Request) sim.Fault {
			if r.Query.Has("router:external") {
				return sim.Fault{Status: http.StatusOK, Body: `{"networks": []}`}
			}
			return sim.Fault{}
		})
		web := s.service("web")
		s.converge(web)
		s.wantView(web, "status [VIP/VIP]")
		s.wantNotice(reasonForcedInternal, "floating-network-id")
		s.wantNotice(reasonSearchFailed, "no external network")
	})
}

func TestTheUsersFloatingIPIsDetachedAndNotReleased(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		own := s.AddFloatingIP(sim.FloatingIPSpec{Description: "mine"})
		brought, automatic := s.service("brought"), s.service("automatic")
		brought.Spec.LoadBalancerIP = own.FloatingIPAddress
		s.converge(brought)
		s.converge(automatic)
		s.wantAddress(brought, own.FloatingIPAddress)

		s.remove(brought)
		s.remove(automatic)
		left := s.FloatingIPs()
		if len(left) != 1 || left[0].ID != own.ID || left[0].PortID != "" || left[0].Description != "mine" {
			s.Errorf("want only the user's address, detached; got %+v", left)
		}
	})
}

func TestFloatingIPsDoNotPileUp(t *testing.T) {
	for name, test := range map[string]struct {
		subnet, want string
		fault        sim.Fault
	}{
		"no router":  {subnet: "<island4>", want: "connect the load balancer's subnet to a router"},
		"lost reply": {subnet: "<nodes>", fault: sim.Fault{LoseReply: true}, want: "no answer"},
		"time-out":   {subnet: "<nodes>", fault: sim.Fault{DelayReply: time.Hour}, want: "no answer"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				s.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodPost, "/floatingips"), test.fault))
				web := s.service("web", "subnet-id="+test.subnet)
				s.wantError(s.pass(web), test.want)

				for try := range 20 {
					if try == 10 {
						s.restart()
					}
					if err := s.pass(web); len(s.FloatingIPs()) > 1 {
						s.Fatalf("try %d ended with %v and holds %d addresses", try, err, len(s.FloatingIPs()))
					}
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestAServiceGetsAnAddressOfEachFamily(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web, six := s.service("web"), s.service("six")
		web.Spec.Ports = append(web.Spec.Ports, udp(53))
		makeDualStack(web)
		s.converge(web)
		s.wantView(web, "status [FLOATING/VIP VIP2/VIP]", "vip on <nodes6>", "80/TCP members [node-0:30080 node-1:30080]",
			"53/UDP members [node-0:31053 node-0~:31053 node-1:31053 node-1~:31053]", "rule ingress 31053/udp from fd00:10::/64")

		six.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol}
		s.converge(six)
		s.wantView(six, "status [VIP/VIP]", "80/TCP members [node-0~:30080 node-1~:30080]", "80/TCP from []")
		s.wantNotice(reasonFloatingSkipped, "IPv6")
		s.wantCounts(2, 1, 2)

		six.Spec.IPFamilies = append(six.Spec.IPFamilies, corev1.IPv4Protocol)
		s.converge(six)
		s.wantNotice(reasonSingleStack, "fixes the addresses at creation")
	})
	simulate(t, sim.Options{OctaviaVersion: "2.25"}, "", func(s *simCluster) {
		web := s.service("web")
		makeDualStack(web)
		s.converge(web)
		s.wantView(web, "status [FLOATING/VIP]")
		s.wantNotice(reasonSingleStack, "needs Octavia 2.26")
	})
}

func TestAServiceThatPrefersIPv6GetsAFloatingIPToo(t *testing.T) {
	forEachProvider(t, func(s *simCluster, web *corev1.Service) {
		ports := len(s.Ports())
		web.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}
		s.converge(web)
		s.restart()
		s.wantWrites(s.converge(web))

		floating, ingress := s.FloatingIPs(), web.Status.LoadBalancer.Ingress
		ipv4PortID := s.loadBalancerOf(web).AdditionalVIPs[0].PortID
		if len(floating) != 1 || floating[0].PortID != ipv4PortID || ingress[1].IP != floating[0].FloatingIPAddress {
			s.Fatalf("the status is %v, and the floating IPs are %+v", ingress, floating)
		}

		s.annotate(web, internal)
		s.wantWrites(s.converge(web), "DELETE floatingips")

		s.annotate(web, "openstack-internal-load-balancer")
		s.converge(web)
		s.remove(web)
		s.wantCounts(0, 0, 0)
		if len(s.Ports()) != ports {
			s.Errorf("%d ports are left", len(s.Ports())-ports)
		}
	})
}
