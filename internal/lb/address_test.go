package lb

import (
	"net/http"
	"testing"

	"cleat/internal/sim"
)

func TestKeepFloatingIP(t *testing.T) {
	for _, value := range []string{"true", "yes"} { // in doubt, it stays
		play(t, sim.Options{}, "", func(s *scene) {
			web := s.service("web")
			s.converge(web)
			address := addressOf(web)
			s.annotate(web, "keep-floatingip="+value)
			s.remove(web)
			s.wantCounts(0, 1, 0)

			heir := s.service("web")
			heir.UID, heir.Spec.LoadBalancerIP = "second", address
			s.converge(heir)
			s.wantAddress(heir, address)
			s.remove(heir)
			s.wantCounts(0, 1, 0) // by now it is one that the user brought
		})
	}
}

func TestAKeptAddressOutlivesTheLastGuest(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		owner, guest := s.shared("keep-floatingip=true")
		s.remove(owner)
		s.remove(guest)
		s.wantCounts(0, 1, 0)
	})
}

func TestAKeptAddressReturnsWhenTheServiceIsPublicAgain(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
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

func TestTheRequestedAddressChanges(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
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
	play(t, sim.Options{}, "", func(s *scene) {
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

func TestTheRequestedAddressOfAnInternalService(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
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

func TestAFloatingIPThatIsTakenAway(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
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
	for name, quotas := range map[string]sim.Quotas{"member": {Members: 1}, "listener": {Listeners: 1}, "floatingip": {FloatingIPs: 1}} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{Quotas: quotas}, "", func(s *scene) {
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
				if s.wantCounts(0, 1, 0); len(s.Ports()) > ports {
					s.Errorf("%d ports are left over", len(s.Ports())-ports)
				}
			})
		})
	}
}

func TestMembersAreReachedFromTheChosenAddressOfAPort(t *testing.T) {
	for chosen, want := range []string{"", "<nodes>"} {
		play(t, sim.Options{}, managedGroups, func(s *scene) {
			other := s.AddSubnet(sim.SubnetSpec{NetworkID: s.ids["private"], CIDR: "10.9.0.0/24"})
			port := s.AddPort(sim.PortSpec{FixedIPs: []sim.FixedIP{{SubnetID: s.ids["nodes"]}, {SubnetID: other.ID}}})
			web := s.service("web", internal, "port-id="+port.ID)
			web.Spec.LoadBalancerIP = port.FixedIPs[chosen].IPAddress
			s.converge(web)
			s.wantView(web, "rule ingress 30080/tcp from 10.0.0.0/20")
			b := s.loadBalancerOf(web)
			if got := b.Pools[0].Members[0].SubnetID; b.VIPAddress != web.Spec.LoadBalancerIP || got != s.expand(want) {
				s.Errorf("with the VIP %s, a member names the subnet %q, want the VIP %s and %q", b.VIPAddress, got, web.Spec.LoadBalancerIP, want)
			}
		})
	}
}
