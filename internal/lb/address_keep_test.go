package lb

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// floatingIP returns the floating IP with an address, which must exist.
func (s *simCluster) floatingIP(address string) sim.FloatingIP {
	s.Helper()
	all := s.FloatingIPs()
	i := slices.IndexFunc(all, func(f sim.FloatingIP) bool { return f.FloatingIPAddress == address })
	if i < 0 {
		s.Fatalf("the floating IP %s was released", address)
	}
	return all[i]
}

func TestAnAddressThatWasEverWantedIsNeverReleased(t *testing.T) {
	pin := func(_ *simCluster, web *corev1.Service) { web.Spec.LoadBalancerIP = addressOf(web) }
	keep := func(s *simCluster, web *corev1.Service) { s.annotate(web, "keep-floatingip=true") }
	pinWhileFaulty := func(s *simCluster, web *corev1.Service) {
		pin(s, web)
		s.annotate(web, "connection-limit=many")
	}
	for name, ask := range map[string]func(*simCluster, *corev1.Service){
		"pinned":              pin,
		"kept":                keep,
		"pinned while faulty": pinWhileFaulty,
	} {
		for _, adopted := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				simulate(t, sim.Options{}, "", func(s *simCluster) {
					web := s.service("web")
					if adopted {
						web = s.addExisting(existingLB{})
					}
					s.converge(web)
					address := addressOf(web)
					ask(s, web)
					_ = s.pass(web) // the faulty one fails
					s.wantNotice("LoadBalancerAddressKept", address)

					web.Spec.LoadBalancerIP = ""
					s.annotate(web, "keep-floatingip=false", "connection-limit")
					s.restart()
					s.wantWrites(s.converge(web))
					s.wantAddress(web, address)

					s.remove(web)
					description := s.floatingIP(address).Description
					if strings.Contains(description, "Floating IP for Kubernetes external service") {
						s.Errorf("cloud-provider-openstack would release an address with the description %q", description)
					}
				})
			})
		}
	}
}

func TestAnAddressIsMarkedAsKeptWhileOctaviaIsDown(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", ""), unavailable()))
		web.Spec.LoadBalancerIP = addressOf(web)
		s.wantError(s.pass(web), "503")

		s.SetHook(nil)
		web.Spec.LoadBalancerIP = ""
		s.remove(web)
		s.wantCounts(0, 1, 0)
	})
}

func TestAnAddressPinnedJustBeforeTheDeletionIsKept(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		address := addressOf(web)
		web.Spec.LoadBalancerIP = address
		s.remove(web)

		const want = "Kept for Kubernetes Service shop/web from cluster kubernetes [cleat.v1.keep cluster-a/cluster-a-web]"
		if got := s.floatingIP(address).Description; got != want {
			s.Errorf("the description is %q, want %q", got, want)
		}
	})
}

func TestAPinnedAddressSurvivesTheMoveToAnother(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		first := addressOf(web)
		web.Spec.LoadBalancerIP = first
		s.converge(web)
		web.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
		s.converge(web)
		s.wantNotice("LoadBalancerAddressKept", first)

		s.remove(web)
		s.wantCounts(0, 2, 0)
	})
}

func TestAGuestKeepsTheSharedAddress(t *testing.T) {
	for _, pinned := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			owner, guest := s.addSharingPair()
			if pinned {
				guest.Spec.LoadBalancerIP = addressOf(owner)
			} else {
				s.annotate(guest, "keep-floatingip=true")
			}
			s.converge(guest)
			s.remove(guest)
			s.remove(owner)
			s.wantCounts(0, 1, 0)
		})
	}
}

func TestAnAddressThatTheNextServiceNamesIsHandedOver(t *testing.T) {
	for _, nextHadPass := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			old, next := s.service("old"), s.service("next")
			s.converge(old)
			next.Spec.LoadBalancerIP = addressOf(old)
			s.live = append(s.live, next)
			if nextHadPass {
				s.wantError(s.pass(next), "in use by port")
			}
			s.remove(old)
			s.converge(next)
			s.wantAddress(next, next.Spec.LoadBalancerIP)
		})
	}
}

func TestEveryReleaseIsNamed(t *testing.T) {
	for name, releaseOrDetach := range map[string]func(*simCluster, *corev1.Service){
		"deleted": (*simCluster).remove,
		"internal": func(s *simCluster, web *corev1.Service) {
			s.annotate(web, internal)
			s.converge(web)
		},
		"moved": func(s *simCluster, web *corev1.Service) {
			web.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
			s.converge(web)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web")
				s.converge(web)
				address := addressOf(web)
				releaseOrDetach(s, web)
				s.wantNotice("LoadBalancerAddressReleased", address)
			})
		})
	}
}

func TestAnAddressMarkedAfterThePlanIsNotReleased(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		id := s.FloatingIPs()[0].ID
		s.SetHook(func(r sim.Request) sim.Fault {
			if simtest.Match(sim.Neutron, http.MethodDelete, id)(r) {
				s.Do("", sim.Neutron, http.MethodPut, r.Path, `{"floatingip": {"description": "mine now"}}`)
			}
			return sim.Fault{}
		})
		s.retryWork(s.removing(web))
		s.wantCounts(0, 1, 0)
	})
}

func TestAnExportedManifestLeavesTheOldAddressUntouched(t *testing.T) {
	for _, withStatus := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			theirs, other := s.addExisting(existingLB{}), s.otherCluster()
			s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+s.loadBalancerOf(theirs).ID+"?cascade=true", "")
			before := s.floatingIP(addressOf(theirs))

			copied := other.service("web")
			copied.Annotations = maps.Clone(theirs.Annotations)
			other.annotate(copied, "load-balancer-id")
			if withStatus {
				copied.Status = theirs.Status
			}
			other.converge(copied)
			other.remove(copied)
			if diff := cmp.Diff(before, s.floatingIP(addressOf(theirs))); diff != "" {
				s.Errorf("(-before +after):\n%s", diff)
			}
		})
	}
}

func TestAnAddressOlderThanItsLoadBalancerStays(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		kept := s.AddFloatingIP(sim.FloatingIPSpec{
			Description: "Floating IP for Kubernetes external service shop/web from cluster kubernetes " +
				"[cleat.v1 cluster-a/earlier]",
		})
		time.Sleep(time.Hour)
		web := s.service("web", internal)
		s.converge(web)
		s.byHand(sim.Neutron, http.MethodPut, "/floatingips/"+kept.ID,
			`{"floatingip": {"port_id": "`+s.loadBalancerOf(web).VIPPortID+`"}}`)
		s.remove(web)
		s.wantCounts(0, 1, 0)
	})
}

func TestAnInternalServiceLeavesTheUsersAddressOnItsPort(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		address := s.AddFloatingIP(sim.FloatingIPSpec{PortID: s.ids["spare"]}).FloatingIPAddress
		web := s.service("web", internal, "port-id=<spare>")
		s.converge(web)
		s.wantNotice("LoadBalancerStillPublic", address)
		s.wantView(web, "status [VIP/VIP]")

		s.remove(web)
		if port := s.floatingIP(address).PortID; port != s.ids["spare"] {
			s.Errorf("the address is on port %q", port)
		}
	})
}
