package lb

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

// existingLB is a load balancer for shop/web that is there before cleat runs. Empty fields are as
// cloud-provider-openstack makes them; "-" stands for none.
type existingLB struct {
	name, tags, listenerName, listenerTags, description, floating string
}

const webName = "kube_service_kubernetes_shop_web"

// addExisting makes such a load balancer, and returns the Service that shows its address.
func (s *simCluster) addExisting(f existingLB) *corev1.Service {
	s.Helper()
	text := func(value, usual string) string {
		return strings.TrimPrefix(cmp.Or(value, usual), "-")
	}
	tags := func(value string) string {
		if value == "-" {
			return ""
		}
		return fmt.Sprintf(`"tags": ["%s"], `, strings.Join(strings.Fields(text(value, webName)), `", "`))
	}
	var members []string
	for _, node := range s.nodes {
		members = append(members, fmt.Sprintf(
			`{"name": %q, "address": "%s", "protocol_port": 30080, "subnet_id": "<nodes>"}`,
			node.Name, node.Addresses[0]))
	}
	listener := text(f.listenerName, "listener_0_"+webName)
	id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers",
		fmt.Sprintf(`{"loadbalancer": {"name": %q, "description": %q, %s"vip_subnet_id": "<nodes>",
		"listeners": [{"name": %q, %s"protocol": "TCP", "protocol_port": 80,
		"default_pool": {"name": %q, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": [%s]}}]}}`,
			text(f.name, webName), f.description, tags(f.tags), listener, tags(f.listenerTags),
			cmp.Or(strings.Replace(listener, "listener", "pool", 1), "TCP_80_pool"), strings.Join(members, ", ")))
	address := s.AddFloatingIP(sim.FloatingIPSpec{
		PortID: s.LoadBalancer(id).VIPPortID,
		Description: text(f.floating,
			"Floating IP for Kubernetes external service shop/web from cluster kubernetes"),
	}).FloatingIPAddress
	web := s.service("web", "load-balancer-id="+id, "load-balancer-address="+address)
	web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{
		{IP: address, IPMode: new(corev1.LoadBalancerIPModeVIP)},
	}
	return web
}

func TestATakeoverWritesOnlyTags(t *testing.T) {
	for name, test := range map[string]struct {
		found  existingLB
		forget []string
		writes []string
	}{
		"by annotation": {writes: []string{"PUT loadbalancers"}},
		"by status": {
			forget: []string{"load-balancer-id", "load-balancer-address"},
			writes: []string{"PUT loadbalancers"},
		},
		"in-tree names": {
			found:  existingLB{name: "aclusteraweb", tags: "-", listenerName: "-", listenerTags: "-"},
			forget: []string{"load-balancer-id"}, writes: []string{"PUT loadbalancers", "PUT listeners"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.addExisting(test.found)
				before, address := s.view(web), addressOf(web)
				s.annotate(web, test.forget...)
				writes := s.converge(web)
				s.wantWrites(writes, test.writes...)

				for _, w := range writes {
					if !strings.Contains(w.Body, `":{"tags":[`) || strings.Count(w.Body, `":`) != 2 {
						s.Errorf("more than tags was written: %s", w.Body)
					}
				}
				s.wantAddress(web, address)
				if s.view(web) != before {
					s.Errorf("the takeover changed:\n%s", s.view(web))
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestANameAloneIsNotAdopted(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		theirs, web := s.addExisting(existingLB{}), s.service("web")
		s.wantNoWrites(func() { s.remove(web) })

		s.converge(web)
		s.wantNotice(reasonLeftAlone, s.loadBalancerOf(theirs).ID)

		s.remove(web)
		s.wantAddress(theirs, addressOf(theirs))
	})
}

func TestATakeoverHoldsWhatWouldChangeTraffic(t *testing.T) {
	for name, test := range map[string]struct {
		ask           func(*simCluster, *corev1.Service)
		offer, effect string
	}{
		"monitor": {
			func(_ *simCluster, web *corev1.Service) { makeLocal(web) },
			"add a health monitor", "80/TCP monitor HTTP/healthz",
		},
		"unnamed monitor": {
			func(s *simCluster, web *corev1.Service) {
				s.byHand(sim.Octavia, http.MethodPost, "/healthmonitors",
					`{"healthmonitor": {"pool_id": "`+s.loadBalancerOf(web).Pools[0].ID+`", `+
						`"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1}}`)
			},
			"remove the health monitor", "80/TCP no monitor",
		},
		"affinity": {
			func(_ *simCluster, web *corev1.Service) { web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP },
			"spec.sessionAffinity", "80/TCP sticky true",
		},
		"address": {
			func(s *simCluster, web *corev1.Service) {
				web.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{SubnetID: s.ids["gold"]}).FloatingIPAddress
			},
			"spec.loadBalancerIP", fromGold,
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.addExisting(existingLB{})
				test.ask(s, web)
				s.wantWrites(s.converge(web), "PUT loadbalancers")

				s.restart()
				s.addNodes(1)
				s.wantWrites(s.converge(web), "POST members")
				s.wantNotice(reasonHeld, test.offer)
				s.wantView(web, "!"+test.effect)

				s.annotate(web, "apply-held-changes=true")
				s.converge(web)
				s.wantView(web, test.effect)
			})
		})
	}
}

func TestAnEditAfterTheTakeoverIsNotHeld(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.addExisting(existingLB{})
		web.Spec.LoadBalancerIP = "198.18.9.9"
		s.converge(web)
		web.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
		web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		s.converge(web)
		s.wantAddress(web, web.Spec.LoadBalancerIP)
		s.wantView(web, "80/TCP sticky true")
	})
}

func TestATakeoverDoesNotCloseWhatCannotBeFiltered(t *testing.T) {
	simulate(t, sim.Options{OctaviaVersion: "2.11"}, "", func(s *simCluster) {
		web := s.addExisting(existingLB{})
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.wantWrites(s.converge(web), "PUT loadbalancers")
		s.wantNotice(reasonRangesIgnored, "open to everyone")
	})
}

func TestARenamedClusterRenamesItsResources(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, guest := s.addSharingPair(monitored)
		before := s.view(owner)
		s.cluster.Name = "new_name"
		s.restart()
		s.converge(guest)
		s.converge(owner)
		s.wantNotice(reasonRename, "kube_service_new_name_shop_owner")

		b := s.loadBalancerOf(owner)
		names := slices.Concat([]string{b.Name, b.Pools[0].Name, b.Pools[0].Monitor.Name, b.Listeners[1].Name},
			b.Tags, b.Listeners[0].Tags, b.Listeners[1].Tags)
		if strings.Contains(fmt.Sprint(names), "_kubernetes_") || s.view(owner) != before {
			s.Errorf("after the rename: %q\n%s", names, s.view(owner))
		}
		s.remove(owner)
		s.remove(guest)
		s.wantCounts(0, 0, 0)
	})
}

func TestARestoredClusterKnowsItsLoadBalancersByTheGivenID(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		web.UID, web.Status = "restored", corev1.ServiceStatus{}
		s.cluster.IDs = []string{"new-uid"}
		s.restart()
		s.wantRefusal(web, "--cluster-id=cluster-a")

		s.cluster.IDs = []string{"cluster-a", "new-uid"}
		s.restart()
		s.wantWrites(s.converge(web), "PUT loadbalancers")

		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAServiceKnowsItsLoadBalancerAfterTheClustersIdentityChanged(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		owner, guest := s.addSharingPair()
		s.cluster.IDs = []string{"new-uid"}
		s.restart()
		s.wantWrites(s.converge(owner), "PUT loadbalancers")

		s.remove(guest)
		s.remove(owner)
		s.wantCounts(0, 0, 0)
	})
}

func TestARequestedAddressIsNotReleasedOnItsDescriptionAlone(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.addExisting(existingLB{})
		web.Spec.LoadBalancerIP = addressOf(web)
		s.converge(web)
		s.remove(web)
		s.wantCounts(0, 1, 0)
	})
}
