package sim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

const (
	statusOnline    = "ONLINE"
	statusNoMonitor = "NO_MONITOR"
)

// subnetID is the subnet that a member names, or else the VIP's.
func (m *Member) subnetID() string { return cmp.Or(m.SubnetID, m.pool.lb.VIPSubnetID) }

// updateHealth follows finished work on a part, which had this PENDING status. It sets the operating status of the
// members that the work concerns.
// Nothing is probed here, so a member that a monitor can reach is ONLINE.
func (c *Cloud) updateHealth(p part, status string) {
	switch subject := p.(type) {
	case *Monitor:
		if status != pendingUpdate {
			for _, m := range subject.pool.Members {
				c.probe(m)
			}
		}
	case *Member:
		if status == pendingCreate {
			c.probe(subject)
		}
		if status == pendingDelete && subject.pool.lb.Provider == providerOVN {
			subject.setLostProbe(true)
		}
	}

	if status == pendingDelete {
		c.dropProbePorts()
	}
}

func (c *Cloud) probe(m *Member) {
	switch {
	case m.pool.Monitor == nil:
		m.OperatingStatus, m.LostProbe = statusNoMonitor, false
	case m.pool.lb.Provider == providerOVN:
		c.probeOVN(m)
	default:
		m.OperatingStatus = statusOnline
	}
}

// SetOperatingStatus sets what a monitor has seen of a member, or of any other part of a load balancer.
func (c *Cloud) SetOperatingStatus(id, status string) {
	defer c.lock()()
	_, p := c.needPart(id)
	p.provisioned().OperatingStatus = status
}

func (c *Cloud) needPart(id string) (*LoadBalancer, part) {
	for _, lb := range c.octavia.loadBalancers.rows {
		for _, p := range lb.parts() {
			if p.provisioned().ID == id {
				return lb, p
			}
		}
	}
	panic(fmt.Sprintf("sim: Octavia has nothing with the ID %q", id))
}

// Backends returns the members, as ADDRESS:PORT and sorted, that get a listener's new connections.
// The ovn provider takes weights and backups, and disregards them.
func (lb *LoadBalancer) Backends(l *Listener) []string {
	pool := lb.Pool(l.DefaultPoolID)
	if pool == nil || l.ProvisioningStatus == pendingCreate || l.LostCertificate {
		return nil
	}
	return lb.backendsIn(pool)
}

func (lb *LoadBalancer) backendsIn(pool *Pool) []string {
	members := where(pool.Members, func(m *Member) bool {
		return m.AdminStateUp && m.ProvisioningStatus != pendingCreate && m.OperatingStatus != statusError && !m.LostProbe
	})
	if lb.Provider != providerOVN {
		members = where(members, func(m *Member) bool { return m.Weight > 0 })
		primaries := where(members, func(m *Member) bool { return !m.Backup })
		if len(primaries) > 0 && transportOf(pool.Protocol) == protocolTCP {
			members = primaries
		}
	}

	backends := each(members, func(m *Member) string {
		port := uint16(m.ProtocolPort) //nolint:gosec // a port number
		return netip.AddrPortFrom(netip.MustParseAddr(m.Address), port).String()
	})
	slices.Sort(backends)
	return backends
}
