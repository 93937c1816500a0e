//go:build e2e

package boot

import (
	"net/netip"
	"slices"
	"testing"

	"cleat/internal/sim"
)

// hypervisor gives a simulated cloud's servers and load balancers real bodies. It enforces no security group.
type hypervisor struct {
	t         *testing.T
	cloud     *sim.Cloud
	guests    map[string]*guest // by server ID
	listening map[netip.AddrPort]bool
}

// follow brings the guests and listeners up to date with the cloud.
func (h *hypervisor) follow() {
	servers := h.cloud.Servers()
	for id, g := range h.guests {
		if !slices.ContainsFunc(servers, func(s sim.Server) bool { return s.ID == id }) {
			g.powerOff()
			delete(h.guests, id)
		}
	}
	for _, s := range servers {
		if g := h.guests[s.ID]; g != nil {
			g.metadata = s.Metadata
			h.cloud.SetConsoleOutput(s.ID, g.consoleText())
		} else if s.Status == "ACTIVE" {
			if !s.ConfigDrive {
				h.t.Fatalf("server %s has no config drive", s.Name)
			}
			g := &guest{name: s.Name, id: s.ID, image: stockImage, address: netip.MustParseAddr(s.FixedIPs[0]), userData: s.UserData, metadata: s.Metadata}
			h.guests[s.ID] = g.create(h.t)
		}
	}
	for _, lb := range h.cloud.LoadBalancers() {
		addresses := []string{lb.VIPAddress}
		for _, floating := range h.cloud.FloatingIPs() {
			if floating.PortID == lb.VIPPortID {
				addresses = append(addresses, floating.FloatingIPAddress)
			}
		}
		for _, listener := range lb.Listeners {
			for _, text := range addresses {
				if address := netip.AddrPortFrom(netip.MustParseAddr(text), uint16(listener.ProtocolPort)); !h.listening[address] {
					h.listening[address] = true
					balance(h.t, address, func() []netip.AddrPort { return h.members(listener.ID) })
				}
			}
		}
	}
}

func (h *hypervisor) members(listenerID string) (members []netip.AddrPort) {
	for _, lb := range h.cloud.LoadBalancers() {
		for _, listener := range lb.Listeners {
			if listener.ID != listenerID || listener.DefaultPoolID == "" {
				continue
			}
			for _, member := range lb.Pool(listener.DefaultPoolID).Members {
				if member.Weight > 0 {
					members = append(members, netip.AddrPortFrom(netip.MustParseAddr(member.Address), uint16(member.ProtocolPort)))
				}
			}
		}
	}
	return members
}
