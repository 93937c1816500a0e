package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

// view describes what the cloud holds for a Service, a fact to a line. It leaves out the IDs and addresses
// that the cloud chooses, so that two Services which ask for the same have the same view.
func (s *simCluster) view(service *corev1.Service) string {
	b := s.loadBalancerOf(service)
	lines := []string{
		"provider " + b.Provider,
		"flavor " + b.FlavorID,
		"zone " + b.AvailabilityZone,
		"vip on " + b.VIPSubnetID,
	}
	for _, vip := range b.AdditionalVIPs {
		lines = append(lines, "vip on "+vip.SubnetID)
	}
	if b.VIPPortID == s.ids["spare"] {
		lines = append(lines, "vip port "+b.VIPPortID)
	}
	for _, l := range b.Listeners {
		lines = append(lines, s.viewListener(b, l)...)
	}
	lines = append(lines, fmt.Sprint("spare pools ", len(b.Pools)-len(b.Listeners)))
	lines = slices.Concat(lines, s.viewAddresses(service, b), s.viewGroup(service))
	slices.Sort(lines)
	text := strings.Join(lines, "\n") + "\n"
	for name, id := range s.ids {
		text = strings.ReplaceAll(text, id, "<"+name+">")
	}
	return text
}

func (s *simCluster) viewListener(b *sim.LoadBalancer, l *sim.Listener) []string {
	lines := []string{
		fmt.Sprint("limit ", l.ConnectionLimit), fmt.Sprint("headers ", l.InsertHeaders), "tls " + l.DefaultTLSContainerRef,
		fmt.Sprint("timeouts ", l.TimeoutClientData, l.TimeoutMemberData, l.TimeoutMemberConnect, l.TimeoutTCPInspect),
		fmt.Sprint("from ", slices.Sorted(slices.Values(l.AllowedCIDRs))),
	}
	if pool := b.Pool(l.DefaultPoolID); pool != nil {
		lines = append(lines,
			fmt.Sprint("pool ", pool.Protocol, " ", pool.Algorithm),
			fmt.Sprint("sticky ", pool.SessionPersistence != nil))
		lines = append(lines, s.viewMembers(b, pool)...)
		if m := pool.Monitor; m != nil {
			lines = append(lines,
				"monitor "+m.Type+m.URLPath,
				fmt.Sprint("monitor timing ", m.Delay, m.Timeout, m.MaxRetries, m.MaxRetriesDown))
		} else {
			lines = append(lines, "no monitor")
		}
	}
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%d/%s %s", l.ProtocolPort, l.Protocol, line)
	}
	return lines
}

func (s *simCluster) viewMembers(b *sim.LoadBalancer, pool *sim.Pool) []string {
	var members, subnets []string
	for _, m := range pool.Members {
		text := fmt.Sprintf("%s:%d", s.holderOf(m.Address), m.ProtocolPort)
		if m.MonitorPort != 0 {
			text += fmt.Sprint("?", m.MonitorPort)
		}
		if m.Weight != 1 {
			text += fmt.Sprint("*", m.Weight)
		}
		members, subnets = append(members, text), append(subnets, cmp.Or(m.SubnetID, b.VIPSubnetID))
	}
	slices.Sort(members)
	slices.Sort(subnets)
	return []string{fmt.Sprint("members ", members), fmt.Sprint("members on ", slices.Compact(subnets))}
}

// holderOf names the server with an address; ~ marks IPv6.
func (s *simCluster) holderOf(address string) string {
	for _, server := range s.Servers() {
		if slices.Contains(server.FixedIPs, address) {
			return server.Name + strings.Repeat("~", min(strings.Count(address, ":"), 1))
		}
	}
	return address
}

func (s *simCluster) viewAddresses(service *corev1.Service, b *sim.LoadBalancer) (lines []string) {
	roles := []string{b.VIPAddress, "VIP"}
	for _, vip := range b.AdditionalVIPs {
		roles = append(roles, vip.IPAddress, "VIP2")
	}
	for _, f := range s.FloatingIPs() {
		if f.PortID == b.VIPPortID {
			roles = append(roles, f.FloatingIPAddress, "FLOATING")
			network := netip.PrefixFrom(netip.MustParseAddr(f.FloatingIPAddress), 16).Masked().Addr()
			lines = append(lines, fmt.Sprint("floating ", network, " of ", f.FloatingNetworkID))
		}
	}
	var status []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		text := ingress.IP + ingress.Hostname
		if ingress.IPMode != nil {
			text += "/" + string(*ingress.IPMode)
		}
		status = append(status, strings.NewReplacer(roles...).Replace(text))
	}
	return append(lines, fmt.Sprint("status ", status))
}

func (s *simCluster) viewGroup(service *corev1.Service) (lines []string) {
	for _, group := range s.SecurityGroups() {
		if group.Name != "lb-sg-"+string(service.UID)+"-shop-"+service.Name {
			continue
		}
		for _, r := range group.Rules {
			rule := fmt.Sprintf("rule %s %d/%s from %s", r.Direction, r.PortRangeMin, r.Protocol, r.RemoteIPPrefix)
			lines = append(lines, rule)
		}
		var holders []string
		for _, port := range s.Ports() {
			if slices.Contains(port.SecurityGroups, group.ID) {
				holders = append(holders, s.holderOf(port.FixedIPs[0].IPAddress))
			}
		}
		lines = append(lines, fmt.Sprint("group on ", holders))
	}
	return lines
}

func shows(view, line string) bool { return strings.Contains("\n"+view, "\n"+line+"\n") }

// wantView wants whole lines; one that starts with ! must not start any line.
func (s *simCluster) wantView(service *corev1.Service, lines ...string) {
	s.Helper()
	view := s.view(service)
	for _, line := range lines {
		holds := shows(view, line)
		if prefix, negated := strings.CutPrefix(line, "!"); negated {
			holds = !strings.Contains("\n"+view, "\n"+prefix)
		}
		if !holds {
			s.Errorf("want %q in:\n%s", line, view)
		}
	}
}
