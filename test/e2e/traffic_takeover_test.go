//go:build e2e

package e2e

import (
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Without CLEAT_PEER_BINARY, the peer's resources are built from the contract, and the test ends before the way back.
func TestTrafficOutlastsTheTakeover(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 2, nodeRange)
		s.config = s.configText + "lb-provider=" + provider + "\n" + managedGroups
		if provider == ovn {
			s.config += "lb-method=SOURCE_IP_PORT\n"
		}
		s.config += "[Metadata]\nsearch-order=configDrive\n" + s.routeSection()
		machines := []server{s.nodes[0].server, s.nodes[1].server}
		k := &takeover{
			contract: contract{lab: s.lab, lbProvider: provider, machines: machines},
			cluster:  s.cluster, config: s.config,
		}

		services := []*corev1.Service{s.podService(ownerService)}
		withPeer := os.Getenv(peerVariable) != ""
		if withPeer {
			k.buildWithPeer(services)
		} else {
			k.buildFromContract(services)
		}
		for _, node := range s.nodes {
			s.bringUp(node)
		}
		s.placePods(ownerService, s.nodes...)
		clients := s.clients(ownerService)
		for _, c := range clients {
			c.awaitServed(t)
		}

		s.wantNoLoss("cleat takes over", func() {
			s.controller = startController(s.lab, s.cluster, s.config, s.flags()...)
			s.cluster.awaitEventOn(ownerService, "EnsuredLoadBalancer")
		}, clients)
		if withPeer {
			s.wantNoLossOnTheWayBack(k, clients)
		}
	})
}

func (s *site) wantNoLossOnTheWayBack(k *takeover, clients []client) {
	wayBack := during(func() {
		s.controller.stop()
		k.swapToPeer()
	}, clients...)
	for i, result := range wayBack {
		if result.lost > 0 {
			s.t.Errorf("the peer takes it back: %s: %s", clients[i], result)
		}
	}
}
