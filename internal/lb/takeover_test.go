package lb

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

// found is a load balancer for shop/web that is there before cleat runs. Empty fields are as
// cloud-provider-openstack makes them; "-" stands for none.
type found struct {
	name, tags, listenerName, listenerTags, description, floating string
}

const webName = "kube_service_kubernetes_shop_web"

// plant makes it, and returns the Service that shows its address.
func (s *scene) plant(f found) *corev1.Service {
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
		members = append(members, fmt.Sprintf(`{"name": %q, "address": "%s", "protocol_port": 30080, "subnet_id": "<nodes>"}`, node.Name, node.Addresses[0]))
	}
	listener := text(f.listenerName, "listener_0_"+webName)
	id := s.byHand(sim.Octavia, http.MethodPost, "/loadbalancers", fmt.Sprintf(`{"loadbalancer": {"name": %q, "description": %q, %s"vip_subnet_id": "<nodes>",
		"listeners": [{"name": %q, %s"protocol": "TCP", "protocol_port": 80,
		"default_pool": {"name": %q, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": [%s]}}]}}`,
		text(f.name, webName), f.description, tags(f.tags), listener, tags(f.listenerTags), cmp.Or(strings.Replace(listener, "listener", "pool", 1), "TCP_80_pool"), strings.Join(members, ", ")))
	address := s.AddFloatingIP(sim.FloatingIPSpec{
		PortID: s.LoadBalancer(id).VIPPortID, Description: text(f.floating, "Floating IP for Kubernetes external service shop/web from cluster kubernetes"),
	}).FloatingIPAddress
	web := s.service("web", "load-balancer-id="+id, "load-balancer-address="+address)
	web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address, IPMode: new(corev1.LoadBalancerIPModeVIP)}}
	return web
}

func TestATakeoverWritesOnlyTags(t *testing.T) {
	for name, test := range map[string]struct {
		found  found
		forget []string
		writes []string
	}{
		"by annotation": {writes: []string{"PUT loadbalancers"}},
		"by status":     {forget: []string{"load-balancer-id", "load-balancer-address"}, writes: []string{"PUT loadbalancers"}},
		"in-tree names": {
			found:  found{name: "aclusteraweb", tags: "-", listenerName: "-", listenerTags: "-"},
			forget: []string{"load-balancer-id"}, writes: []string{"PUT loadbalancers", "PUT listeners"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, "", func(s *scene) {
				web := s.plant(test.found)
				before, address := s.view(web), addressOf(web)
				s.annotate(web, test.forget...)
				writes := s.converge(web)
				s.wantWrites(writes, test.writes...)
				for _, w := range writes {
					if !strings.Contains(w.Body, `":{"tags":[`) || strings.Count(w.Body, `":`) != 2 {
						s.Errorf("more than tags was written: %s", w.Body)
					}
				}
				if s.wantAddress(web, address); s.view(web) != before {
					s.Errorf("the takeover changed:\n%s", s.view(web))
				}
				s.remove(web)
				s.wantCounts(0, 0, 0)
			})
		})
	}
}

func TestANameAloneIsNotAdopted(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		theirs, web := s.plant(found{}), s.service("web")
		s.wantNoWrites(func() { s.remove(web) })
		s.converge(web)
		s.wantNotice(reasonLeftAlone, s.loadBalancerOf(theirs).ID)
		s.remove(web)
		s.wantAddress(theirs, addressOf(theirs))
	})
}

func TestATakeoverHoldsWhatWouldChangeTraffic(t *testing.T) {
	for name, test := range map[string]struct {
		ask           func(*scene, *corev1.Service)
		offer, effect string
	}{
		"monitor": {func(_ *scene, web *corev1.Service) { makeLocal(web) }, "add a health monitor", "80/TCP monitor HTTP/healthz"},
		"unnamed monitor": {
			func(s *scene, web *corev1.Service) {
				s.byHand(sim.Octavia, http.MethodPost, "/healthmonitors",
					`{"healthmonitor": {"pool_id": "`+s.loadBalancerOf(web).Pools[0].ID+`", "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1}}`)
			},
			"remove the health monitor", "80/TCP no monitor",
		},
		"affinity": {
			func(_ *scene, web *corev1.Service) { web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP },
			"spec.sessionAffinity", "80/TCP sticky true",
		},
		"address": {
			func(s *scene, web *corev1.Service) {
				web.Spec.LoadBalancerIP = s.AddFloatingIP(sim.FloatingIPSpec{SubnetID: s.ids["gold"]}).FloatingIPAddress
			},
			"spec.loadBalancerIP", fromGold,
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, "", func(s *scene) {
				web := s.plant(found{})
				test.ask(s, web)
				s.wantWrites(s.converge(web), "PUT loadbalancers")
				s.restart()
				s.join(1)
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
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.plant(found{})
		web.Spec.LoadBalancerIP = "198.18.9.9"
		s.converge(web)
		web.Spec.LoadBalancerIP, web.Spec.SessionAffinity = s.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress, corev1.ServiceAffinityClientIP
		s.converge(web)
		s.wantAddress(web, web.Spec.LoadBalancerIP)
		s.wantView(web, "80/TCP sticky true")
	})
}

func TestATakeoverDoesNotCloseWhatCannotBeFiltered(t *testing.T) {
	play(t, sim.Options{OctaviaVersion: "2.11"}, "", func(s *scene) {
		web := s.plant(found{})
		web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
		s.wantWrites(s.converge(web), "PUT loadbalancers")
		s.wantNotice(reasonRangesIgnored, "open to everyone")
	})
}

func TestTheClusterIsRenamed(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		owner, guest := s.shared(monitored)
		before := s.view(owner)
		s.cluster.Name = "new_name"
		s.restart()
		s.converge(guest)
		s.converge(owner)
		s.wantNotice(reasonRename, "kube_service_new_name_shop_owner")
		b := s.loadBalancerOf(owner)
		names := slices.Concat([]string{b.Name, b.Pools[0].Name, b.Pools[0].Monitor.Name, b.Listeners[1].Name}, b.Tags, b.Listeners[0].Tags, b.Listeners[1].Tags)
		if strings.Contains(fmt.Sprint(names), "_kubernetes_") || s.view(owner) != before {
			s.Errorf("after the rename: %q\n%s", names, s.view(owner))
		}
		s.remove(owner)
		s.remove(guest)
		s.wantCounts(0, 0, 0)
	})
}

func TestARestoredClusterKnowsItsLoadBalancersByTheGivenID(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.service("web")
		s.converge(web)
		web.UID, web.Status = "restored", corev1.ServiceStatus{}
		s.cluster.IDs = []string{"new-uid"}
		s.restart()
		s.refuse(web, "--cluster-id=cluster-a")
		s.cluster.IDs = []string{"cluster-a", "new-uid"}
		s.restart()
		s.wantWrites(s.converge(web), "PUT loadbalancers")
		s.remove(web)
		s.wantCounts(0, 0, 0)
	})
}

func TestAServiceKnowsItsLoadBalancerAfterTheClustersIdentityChanged(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		owner, guest := s.shared()
		s.cluster.IDs = []string{"new-uid"}
		s.restart()
		s.wantWrites(s.converge(owner), "PUT loadbalancers")
		s.remove(guest)
		s.remove(owner)
		s.wantCounts(0, 0, 0)
	})
}

func TestAManifestCopiedFromAClusterWithoutCleatTakesNothing(t *testing.T) {
	for _, dropped := range []string{"none", "load-balancer-id"} {
		play(t, sim.Options{}, "", func(s *scene) {
			theirs, other := s.plant(found{}), s.neighbour()
			copied := other.service("web")
			copied.Annotations = maps.Clone(theirs.Annotations)
			other.annotate(copied, dropped)
			other.refuse(copied, "another cluster's", "apply-held-changes")
			other.wantNoWrites(func() { other.remove(copied) })
			other.wantNotice(reasonLeftAlone, "stays")

			theirs.Status = corev1.ServiceStatus{} // its members speak for the cluster that it does serve
			s.wantWrites(s.converge(theirs), "PUT loadbalancers")
		})
	}
}

func TestARequestedAddressIsNotReleasedOnItsDescriptionAlone(t *testing.T) {
	play(t, sim.Options{}, "", func(s *scene) {
		web := s.plant(found{})
		web.Spec.LoadBalancerIP = addressOf(web)
		s.converge(web)
		s.remove(web)
		s.wantCounts(0, 1, 0)
	})
}

// These texts are in users' clouds. Add samples of a new version, and never change these.
func TestVersion1MarksStayReadable(t *testing.T) {
	const floating = "Floating IP for Kubernetes external service shop/web from cluster kubernetes [cleat.v1 cluster-a/cluster-a-web]"
	for name, test := range map[string]struct {
		version string
		found   found
		ask     func(*corev1.Service)
		remains int
	}{
		"created":          {found: found{tags: webName + " cleat.v1.created=cluster-a/shop/web/8a452e2e", floating: floating}},
		"no tags":          {version: "2.4", found: found{tags: "-", listenerTags: "-", description: "Text cleat.v1.created=cluster-a/shop/web/8a452e2e", floating: floating}},
		"adopted":          {found: found{tags: webName + " cleat.v1.adopted=cluster-a/shop/web/8a452e2e"}, ask: makeLocal},
		"guest":            {found: found{name: "mine", tags: webName + " cleat.v1.guest=cluster-a/shop/web/8a452e2e", floating: "-"}, remains: 1},
		"on a foreign one": {found: found{name: "mine", tags: webName + " cleat.v1.adopted-guest=cluster-a/shop/web/8a452e2e", floating: "-"}, ask: makeLocal, remains: 1},
		"held": {
			found: found{tags: webName + " cleat.v1.adopted=cluster-a/shop/web/8a452e2e cleat.v1.held=97375646.affinity.b5bea41b"},
			ask:   func(web *corev1.Service) { web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP },
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{OctaviaVersion: test.version}, "", func(s *scene) {
				web := s.plant(test.found)
				if test.ask != nil {
					test.ask(web)
				}
				if test.remains == 0 { // the mark alone must find it
					web.Annotations, web.Status = nil, corev1.ServiceStatus{}
				}
				s.wantWrites(s.converge(web))
				s.remove(web)
				s.wantCounts(test.remains, test.remains, 0)
			})
		})
	}
	t.Run("draining", func(t *testing.T) {
		play(t, sim.Options{}, "", func(s *scene) {
			web := s.plant(found{tags: webName + " cleat.v1.created=cluster-a/shop/web/8a452e2e"})
			pool := s.LoadBalancer(web.Annotations[lbservice.IDAnnotation]).Pools[0]
			// The simulated clock starts in the year 2000, so this drain began an hour ago.
			s.byHand(sim.Octavia, http.MethodPut, "/pools/"+pool.ID+"/members/"+pool.Members[0].ID, `{"member": {"name": "cleat.v1.draining=946681200/node-0", "weight": 0}}`)
			s.nodes[0].Leaving = true
			s.wantWrites(s.converge(web), "DELETE members")
		})
	})
}
