// Package firewall says what a port's security groups let through. It does no I/O.
//
// It calls traffic blocked only if nothing that it was shown could admit it, so that its callers raise no false alarm.
// firewall.go judges a flow, rule.go compares it with one rule, and advice.go words the commands that would admit it.
package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// firstEphemeralPort is where Linux starts to choose the ports that clients send from.
const firstEphemeralPort = 32768

// Flow is traffic that should reach a port.
type Flow struct {
	// Source is a range that holds all senders, and perhaps other addresses too.
	Source netip.Prefix
	// Protocol is "tcp", "udp" or "sctp", in either case.
	Protocol string
	Port     int

	// InGroup, if set, reports whether a rule with that remote group may cover the senders.
	InGroup func(groupID string) bool
	// NotFrom, if set, reports the ranges that hold no sender although they lie within Source.
	NotFrom func(netip.Prefix) bool
}

func (f Flow) String() string {
	return fmt.Sprintf("%d/%s from %s", f.Port, strings.ToLower(f.Protocol), f.Source)
}

// Verdict is what becomes of a Flow.
type Verdict string

// The verdicts.
const (
	// Open means that some or all of the senders get through, or that this cannot be ruled out.
	Open Verdict = "open"
	// Blocked means that no rule admits any of them.
	Blocked Verdict = "blocked"
	// RepliesBlocked means that the groups are stateless, and no egress rule lets the replies out.
	RepliesBlocked Verdict = "replies blocked"
)

// Filter is all that decides what reaches one port.
type Filter struct {
	// Off is set for a port without port security, which admits everything.
	Off    bool
	Groups []openstack.SecurityGroup
	// Doubt, if set, says why Groups may not be the whole truth.
	Doubt string
}

// FilterOf takes a port's groups from those that could be read, which are given by ID.
func FilterOf(port openstack.Port, groups map[string]openstack.SecurityGroup) Filter {
	filter := Filter{Off: !port.HasPortSecurity()}
	switch {
	case port.SecurityGroups == nil:
		filter.Doubt = "Neutron shows no security groups on ports"
	case port.VNICType != "" && port.VNICType != "normal":
		filter.Doubt = fmt.Sprintf("security groups may have no effect on a port of the type %q", port.VNICType)
	}

	for _, id := range slices.Sorted(slices.Values(port.SecurityGroups)) {
		group, ok := groups[id]
		if !ok {
			filter.Doubt = fmt.Sprintf("the project may not read security group %s", id)
			continue
		}
		filter.Groups = append(filter.Groups, group)
	}
	return filter
}

// KeyOf is the same for ports that have the same Filter. A cluster has many Nodes, and few kinds of port.
func KeyOf(port openstack.Port) string {
	groupIDs := slices.Sorted(slices.Values(port.SecurityGroups))
	return fmt.Sprint(port.HasPortSecurity(), port.VNICType, port.SecurityGroups == nil, groupIDs)
}

// Stateless reports whether the port's groups are stateless. Neutron lets no port have both kinds.
func (f Filter) Stateless() bool {
	return slices.ContainsFunc(f.Groups, openstack.SecurityGroup.Stateless)
}

// Judge says what becomes of a flow.
func (f Filter) Judge(flow Flow) Verdict {
	if f.Off || f.Doubt != "" {
		return Open
	}

	admits := func(rule openstack.Rule) bool { return opensPort(rule, flow) && matchesRemote(rule, flow) }
	if !f.hasRule(admits) {
		return Blocked
	}

	letsRepliesOut := func(rule openstack.Rule) bool {
		toClientPorts := rule.PortMax == 0 || rule.PortMax >= firstEphemeralPort
		return rule.Direction == egress && toClientPorts && matchesProtocol(rule, flow) && matchesRemote(rule, flow)
	}
	if f.Stateless() && !f.hasRule(letsRepliesOut) {
		return RepliesBlocked
	}
	return Open
}

func (f Filter) hasRule(match func(openstack.Rule) bool) bool {
	return slices.ContainsFunc(f.Groups, func(group openstack.SecurityGroup) bool {
		return slices.ContainsFunc(group.Rules, match)
	})
}

// Opening is a rule that opens a port to someone.
type Opening struct {
	Group openstack.SecurityGroup
	Rule  openstack.Rule
	// Source is the range that the rule admits. It is not valid if the rule names a group instead.
	Source netip.Prefix
}

// Breadth names the ports that the rule opens. It is empty if that is just one.
func (o Opening) Breadth() string {
	switch rule := o.Rule; {
	case isForAllProtocols(rule):
		return "every protocol and port, SSH among them"
	case rule.PortMax == 0:
		return "every port of the protocol " + rule.Protocol
	case rule.PortMin < rule.PortMax:
		return fmt.Sprintf("the ports %d to %d", rule.PortMin, rule.PortMax)
	default:
		return ""
	}
}

// Openings returns the rules that open the flow's port and protocol to any sender of its family.
func (f Filter) Openings(flow Flow) []Opening {
	var found []Opening
	for _, group := range f.Groups {
		for _, rule := range group.Rules {
			if opensPort(rule, flow) {
				found = append(found, Opening{Group: group, Rule: rule, Source: RangeOf(rule)})
			}
		}
	}
	return found
}

// NamesRange reports whether the operator has written an ingress rule for a range, or for a part of it.
func (f Filter) NamesRange(addresses netip.Prefix) bool {
	f.Groups = slices.DeleteFunc(slices.Clone(f.Groups), IsManaged)
	return f.hasRule(func(rule openstack.Rule) bool {
		remote := RangeOf(rule)
		return rule.Direction == ingress && remote.Bits() >= addresses.Bits() && remote.Overlaps(addresses)
	})
}

// WantsStateless reports whether a group that is to join the ports must be stateless, as theirs are.
func WantsStateless(ports []openstack.Port, groups map[string]openstack.SecurityGroup) bool {
	stateless := false
	for _, port := range ports {
		for _, id := range port.SecurityGroups {
			group, ok := groups[id]
			if ok && !group.Stateless() {
				return false
			}
			stateless = stateless || ok
		}
	}
	return stateless
}
