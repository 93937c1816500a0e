package firewall

import (
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

const (
	ingress = "ingress"
	egress  = "egress"
)

// opensPort reports whether a rule opens the flow's port to anyone.
func opensPort(rule openstack.Rule, flow Flow) bool {
	inRange := rule.PortMin <= flow.Port && flow.Port <= rule.PortMax
	hasPort := rule.PortMax == 0 || inRange
	return hasPort && rule.Direction == ingress && matchesProtocol(rule, flow)
}

// matchesProtocol reports whether a rule is for the flow's family and protocol.
func matchesProtocol(rule openstack.Rule, flow Flow) bool {
	if !strings.EqualFold(rule.EtherType, EtherTypeOf(flow.Source)) {
		return false
	}

	if isForAllProtocols(rule) {
		return true
	}

	// Neutron keeps a protocol's number if it was given one.
	protocol := strings.ToLower(rule.Protocol)
	switch protocol {
	case "6":
		protocol = "tcp"
	case "17":
		protocol = "udp"
	case "132":
		protocol = "sctp"
	}
	return strings.EqualFold(protocol, flow.Protocol)
}

// isForAllProtocols knows that Contrail writes "any" where Neutron writes nothing.
func isForAllProtocols(rule openstack.Rule) bool {
	return slices.Contains([]string{"", "0", "any", "ip"}, strings.ToLower(rule.Protocol))
}

// matchesRemote reports whether the far end that a rule names may be one of the flow's senders.
func matchesRemote(rule openstack.Rule, flow Flow) bool {
	switch {
	case rule.RemoteAddressGroup != "": // its addresses are not read
		return true
	case rule.RemoteGroup != "":
		return flow.InGroup != nil && flow.InGroup(rule.RemoteGroup)
	}

	remote := RangeOf(rule)
	holdsNoSender := flow.NotFrom != nil && flow.NotFrom(remote)
	return remote.Overlaps(flow.Source) && !holdsNoSender
}

// RangeOf returns the addresses at a rule's far end. To Neutron, a rule without a range is for every address.
// The result is not valid for a rule that names a security group or an address group.
func RangeOf(rule openstack.Rule) netip.Prefix {
	switch {
	case rule.RemoteGroup != "" || rule.RemoteAddressGroup != "":
		return netip.Prefix{}
	case rule.Remote.IsValid():
		return rule.Remote.Masked()
	case strings.EqualFold(rule.EtherType, "IPv6"):
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	default:
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
}

// EtherTypeOf returns Neutron's name for the family of a range.
func EtherTypeOf(addresses netip.Prefix) string {
	if addresses.Addr().Is4() {
		return "IPv4"
	}
	return "IPv6"
}
