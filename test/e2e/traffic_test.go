//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const managedGroups = "manage-security-groups=true\n"

// The tests named TestTraffic* need the wire cloud. A Service works when a client outside gets an answer from a pod.

func TestTrafficThroughTheLifeOfAService(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 3, nodeRange)
		withPod, withoutPod, late := s.nodes[0], s.nodes[1], s.nodes[2]
		s.start(managedGroups, withPod, withoutPod)
		s.publish(s.podService("web"), withPod)
		clients := s.clients("web")
		for _, c := range clients {
			wantEqual(t, "the pods that answer "+c.String(), namesOf(withPod), c.awaitServed(t).distinct(nodeOf))
			c.as(farClient).awaitServed(t)
		}
		s.wantWarnings("the creation")
		s.wantEachWriteOnce("the creation", 0)

		s.wantNoLoss("source ranges are set", s.edit("web", func(service *corev1.Service) {
			service.Spec.LoadBalancerSourceRanges = []string{nearClient + "/32"}
		}), clients)
		for _, c := range clients {
			c.as(farClient).wantBarred(t)
		}

		writes := len(s.octaviaWrites())
		s.wantNoLoss("a Node joins", func() { s.joinSlowly(late) }, clients)
		s.wantEachWriteOnce("a Node joins", writes)
		s.wantMembers(withPod, withoutPod, late)

		s.wantNoLoss("a Node is drained and stopped", func() { s.drain(withoutPod) }, clients)
		s.wantMembers(withPod, late)

		// The kube-proxy of a Node without a pod drops its share from the moment of the edit.
		s.measure("Cluster becomes Local", s.edit("web", setLocal), clients...)
		s.wantWarnings("Cluster becomes Local")
		for _, c := range clients {
			served := c.sample()
			if served.lost > 0 {
				t.Errorf("once the controller has finished, %s: %s", c, served)
			}
			if provider == ovn { // an amphora is a proxy, and shows its own address
				wantEqual(t, "the address that the pod sees of "+c.String(), []string{nearClient}, served.distinct(peerOf))
			}
		}

		writes = len(s.octaviaWrites())
		s.cluster.removeServices("web")
		s.wantWarnings("the deletion")
		s.wantEachWriteOnce("the deletion", writes)
		s.wantNothingLeft()
		clients[0].wantBarred(t)
	})
}

func TestTrafficAvoidsANodeThatDies(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 2, nodeRange)
		survivor, victim := s.nodes[0], s.nodes[1]
		s.start(managedGroups, s.nodes...)
		s.publish(s.podService("web"), survivor)
		clients := s.clients("web")
		clients[0].awaitServed(t)

		// Kubernetes would take 50 seconds to notice. The test skips them, to measure only cleat's share of the gap.
		s.measure("a Node dies", func() {
			s.powerOff(victim)
			s.setReady(victim, corev1.ConditionUnknown)
			s.awaitMembers(survivor)
		}, clients...)
		for _, c := range clients {
			if result := c.sample(); result.lost > 0 {
				t.Errorf("after the Node's removal, %s: %s", c, result)
			}
		}
	})
}

func TestTrafficFollowsThePodsOfALocalService(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 3, nodeRange)
		first, second, late := s.nodes[0], s.nodes[1], s.nodes[2]
		s.start(managedGroups, first, second)
		service := s.podService("web")
		setLocal(service)
		s.publish(service, first)
		clients := s.clients("web")
		for _, c := range clients {
			wantEqual(t, "the pods that answer "+c.String(), namesOf(first), c.awaitServed(t).distinct(nodeOf))
		}

		s.wantNoLoss("a Node without a pod joins", func() { s.joinSlowly(late) }, clients)
		s.wantNoLoss("a second pod starts", func() { s.placePods("web", first, second) }, clients)
		for _, c := range clients {
			awaitEqual(t, "both pods to answer "+c.String(), namesOf(first, second), func() []string {
				return c.sample().distinct(nodeOf)
			})
		}

		s.measure("the first pod vanishes without notice", func() { s.placePods("web", second) }, clients...)
		for _, c := range clients {
			wantEqual(t, "the pods that answer "+c.String(), namesOf(second), c.awaitServed(t).distinct(nodeOf))
		}

		s.removeMonitor("Local becomes Cluster", s.edit("web", func(service *corev1.Service) {
			service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster
		}), clients)
	})
}

func setLocal(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

// joinSlowly has a Node join as real ones do, whose kube-proxy starts well after the kubelet has registered.
func (s *site) joinSlowly(node *siteNode) {
	s.t.Helper()
	s.register(node)
	s.cluster.awaitInitialised(node.name)
	time.Sleep(10 * time.Second)
	s.bringUp(node)
}

// drain takes a Node out of the load balancer, and stops its server as soon as it is no member.
func (s *site) drain(node *siteNode) {
	s.t.Helper()
	staying := slices.DeleteFunc(s.memberAddresses(), func(address string) bool { return address == node.address })
	s.exclude(node)
	awaitEqual(s.t, "the members", staying, s.memberAddresses)
	s.powerOff(node)
}

// memberAddresses are those behind port 80 of the site's one load balancer.
func (s *site) memberAddresses() []string {
	s.t.Helper()
	var addresses []string
	for _, member := range s.onlyLoadBalancer().listener(80).Pool.Members {
		addresses = append(addresses, member.Address)
	}
	return addresses
}

func (s *site) wantMembers(nodes ...*siteNode) {
	s.t.Helper()
	wantEqual(s.t, "the members", addressesOf(nodes), s.memberAddresses())
}

func (s *site) awaitMembers(nodes ...*siteNode) {
	s.t.Helper()
	awaitEqual(s.t, "the members", addressesOf(nodes), s.memberAddresses)
}

func addressesOf(nodes []*siteNode) []string {
	var addresses []string
	for _, node := range nodes {
		addresses = append(addresses, node.address)
	}
	return addresses
}
