//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

// removeMonitor is wantNoLoss for a change that removes health monitors. The ovn provider does that in two steps,
// between which the members get no traffic. TCP must bridge that moment by sending again. Datagrams may be lost, but
// within one second.
func (s *site) removeMonitor(what string, change func(), clients []client) {
	s.t.Helper()
	for i, result := range s.measure(what, change, clients...) {
		isTheProvidersGap := s.provider == ovn && clients[i].scheme == "udp" &&
			result.lastLoss.Sub(result.firstLoss) < time.Second
		if result.lost > 0 && !isTheProvidersGap {
			s.t.Errorf("%s: %s: %s", what, clients[i], result)
		}
	}
	s.wantWarnings(what)
}

// misleadAboutProbes does to every Node what OVN does by chance when a monitor starts: it gives it the MAC address of
// the probes' port, at which no reply is taken. The Node's kernel corrects the entry when it has grown old.
func (s *site) misleadAboutProbes() {
	t := s.t
	t.Helper()
	pages := must(ports.List(s.neutron, ports.ListOpts{Name: "ovn-lb-hm-" + s.subnetIDs[0]}).AllPages(t.Context()))(t)
	found := must(ports.ExtractPorts(pages))(t)
	if len(found) != 1 {
		t.Fatalf("the subnet has %d ports for probes", len(found))
	}
	address, mac := found[0].FixedIPs[0].IPAddress, found[0].MACAddress
	for _, node := range s.nodes {
		node.netns.run(t, "ip neighbour replace %s lladdr %s nud reachable dev eth0", address, mac)
	}
}

// awaitWarmMonitor waits until the monitor of port 80 has the default timing in place of the one that it starts with.
func (s *site) awaitWarmMonitor() {
	s.t.Helper()
	awaitOctavia(s.t, "the monitor to get its own timing", func(context.Context) error {
		if retries := s.onlyLoadBalancer().listener(80).Pool.Monitor.RetriesDown; retries != 3 {
			return fmt.Errorf("max_retries_down is %d", retries)
		}
		return nil
	})
}
