package sim

import (
	"fmt"
	"net/http"
	"slices"
)

const providerOVN = "ovn"

func notImplemented(lb *LoadBalancer, cause string) error {
	return refuse(http.StatusNotImplemented, "Provider '%s' does not support a requested action: %s", lb.Provider, cause)
}

func unsupported(lb *LoadBalancer, format string, args ...any) error {
	return refuse(http.StatusNotImplemented,
		"Provider '%s' does not support a requested option: %s", lb.Provider, fmt.Sprintf(format, args...))
}

func (c *Cloud) checkProvider(lb *LoadBalancer) error {
	switch {
	case !slices.Contains(c.opts.Providers, lb.Provider):
		return refuse(http.StatusBadRequest, "Provider '%s' is not enabled.", lb.Provider)
	case lb.Provider != providerOVN:
	case lb.FlavorID != "":
		return refuse(http.StatusBadRequest, "Flavor '%s' is not compatible with provider '%s'", lb.FlavorID, lb.Provider)
	case lb.AvailabilityZone != "":
		return notImplemented(lb, "This provider does not support availability zones.")
	}
	return nil
}

func checkOVNProtocol(lb *LoadBalancer, protocol string) error {
	if lb.Provider == providerOVN && transportOf(protocol) != protocol {
		return unsupported(lb, "OVN provider does not support %s protocol", protocol)
	}
	return nil
}

func (l *Listener) checkProvider() error {
	if l.lb.Provider == providerOVN && len(l.AllowedCIDRs) > 0 {
		return unsupported(l.lb, "OVN provider does not support allowed_cidrs option")
	}
	if len(l.lb.VIPSecurityGroups) > 0 && len(l.AllowedCIDRs) > 0 {
		return validationFailure("Allowed CIDRs are not allowed when using custom VIP Security Groups.")
	}
	return checkOVNProtocol(l.lb, l.Protocol)
}

func (p *Pool) checkProvider() error {
	switch ovn := p.lb.Provider == providerOVN; {
	case !ovn && p.Algorithm == "SOURCE_IP_PORT":
		return unsupported(p.lb, "Amphora provider does not support %s algorithm.", p.Algorithm)
	case ovn && p.Algorithm != "SOURCE_IP_PORT":
		return unsupported(p.lb, "OVN provider does not support %s algorithm", p.Algorithm)
	case ovn && p.SessionPersistence != nil && p.SessionPersistence.Type != "SOURCE_IP":
		return unsupported(p.lb,
			"OVN provider does not support %s session persistence. Only SOURCE_IP type is supported.", p.SessionPersistence.Type)
	}
	return checkOVNProtocol(p.lb, p.Protocol)
}

func (m *Monitor) checkProvider() error {
	if lb := m.pool.lb; lb.Provider == providerOVN && m.Type != protocolTCP && m.Type != monitorUDP {
		return unsupported(lb, "OVN provider does not support %s health monitor type", m.Type)
	}
	return nil
}

// checkProvider refuses a member of a family that no VIP has, wherever packets are forwarded
// rather than proxied.
func (m *Member) checkProvider() error {
	lb, version := m.pool.lb, ipVersion(m.Address)
	reachable := ipVersion(lb.VIPAddress) == version ||
		slices.ContainsFunc(lb.AdditionalVIPs, func(vip AdditionalVIP) bool { return ipVersion(vip.IPAddress) == version })
	monitoredElsewhere := m.MonitorPort != 0 || m.MonitorAddress != ""
	switch ovn := lb.Provider == providerOVN; {
	case ovn && monitoredElsewhere:
		return unsupported(lb, "OVN Load Balancer does not support different member monitor address or port.")
	case ovn && !reachable:
		return unsupported(lb, "OVN provider does not support mixing IPv4/IPv6 configuration within the same Load Balancer.")
	case !reachable && transportOf(m.pool.Protocol) != protocolTCP:
		return unsupported(lb,
			"This provider doesn't support mixing IPv4 and IPv6 addresses for its VIP and members in %s load balancers.",
			m.pool.Protocol)
	}
	return nil
}
