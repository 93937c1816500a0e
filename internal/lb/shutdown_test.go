package lb

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

// shutOff gives a Node the taint that it gets when its server is SHUTOFF, and returns how to undo that.
func (s *simCluster) shutOff(i int) (start func()) {
	running := s.nodes[i]
	taints := []corev1.Taint{{Key: cloudapi.TaintNodeShutdown}}
	off := lbservice.NewNode(&corev1.Node{Spec: corev1.NodeSpec{Taints: taints}})
	off.Name, off.ServerID, off.Labels, off.Addresses = running.Name, running.ServerID, running.Labels, running.Addresses
	s.nodes[i] = off
	return func() { s.nodes[i] = running }
}

func TestAShutOffServerGetsNoNewConnections(t *testing.T) {
	for _, settings := range []string{managedGroups, ovnWithGroups, "provider-requires-serial-api-calls = true\n"} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			web := s.service("web")
			s.converge(web)

			start := s.shutOff(0)
			s.wantWrites(s.converge(web), "DELETE members")
			s.wantView(web, "80/TCP members [node-1:30080]")

			start()
			s.wantWrites(s.converge(web), "POST members")
			s.wantView(web, "80/TCP members [node-0:30080 node-1:30080]")
		})
	}
}

func TestShutOffServersNeverEmptyAPool(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web, picky := s.service("web"), s.service("picky", "node-selector=side=left")
		s.converge(web)
		s.converge(picky)

		s.shutOff(0)
		s.wantWrites(s.converge(picky))
		s.wantNotice(reasonNoMembers, "shut off")

		s.shutOff(1)
		s.wantWrites(s.converge(web))
	})
}

func TestATakeoverOnlyOffersToRemoveAShutOffServer(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.addExisting(existingLB{})
		s.shutOff(0)
		s.converge(web)
		s.wantView(web, "80/TCP members [node-0:30080 node-1:30080]")
		s.wantNotice(reasonHeld, "shut off")

		s.annotate(web, "apply-held-changes=true")
		s.converge(web)
		s.wantView(web, "80/TCP members [node-1:30080]")
	})
}
