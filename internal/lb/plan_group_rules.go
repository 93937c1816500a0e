package lb

import (
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/firewall"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// This file works out which rules the owner's security group should have.

// rulesFor returns the rules that open the node ports of some pools. They admit the load balancer's subnet or, with
// the ovn provider, which keeps the client's address, the clients themselves. The result may hold a rule twice.
func rulesFor(snap *snapshot, pools []*wantedPool) []openstack.Rule {
	// The ovn provider's probes pass without a rule, and never go to the health check port. An adopted group has a rule
	// for that port all the same.
	needsHealthCheckRule := !snap.features.ovn || snap.holdsChanges()

	var rules []openstack.Rule
	for _, pool := range pools {
		for _, family := range snap.memberFamilies(pool.Transport()) {
			subnet := snap.memberSubnets[family].CIDR
			senders := []netip.Prefix{subnet}
			if snap.features.ovn {
				senders = snap.sourceRanges().of(family)
			}

			for _, port := range portsOnNodes(pool) {
				rules = append(rules, ingressRules(port, senders...)...)
			}
			if needsHealthCheckRule && pool.OnNodes {
				rules = append(rules, ingressRules(healthCheckPortOf(snap), subnet)...)
			}
		}
	}
	return rules
}

// narrowedRules is for the ovn provider. It returns the rules that admit to each node port the clients who reach the
// pool now, and are still wanted.
func narrowedRules(snap *snapshot) []openstack.Rule {
	admitted := map[model.Port][]netip.Prefix{}
	for _, rule := range addressRules(snap.groups) {
		admitted[portOfRule(rule)] = append(admitted[portOfRule(rule)], firewall.RangeOf(rule))
	}

	var rules []openstack.Rule
	for _, pool := range snap.wanted.pools {
		present := model.Port{Transport: pool.Transport()}
		if have := snap.children.poolsByKey[pool.Key]; have != nil && len(have.Members) > 0 {
			present.Number = have.Members[0].Port
		}

		for _, wanted := range portsOnNodes(pool) {
			senders := admitted[wanted]
			if present.Number != 0 {
				senders = slices.Concat(senders, admitted[present])
			}
			if snap.sourceRanges().restrict() {
				senders = intersection(senders, snap.want.Firewall.SourceRanges)
			}
			rules = append(rules, ingressRules(wanted, sortedRanges(senders)...)...)
		}
	}
	return rules
}

// staleRules returns the ingress rules of a group that nothing asks for.
func staleRules(snap *snapshot, group openstack.SecurityGroup) []openstack.Rule {
	// A member keeps the subnet that it was made with, and the load balancer reaches it from there. So a rule for the
	// present members' subnet is wanted for each such subnet too.
	subnetsInUse := subnetsOfMembers(snap)

	wanted := map[openstack.Rule]bool{}
	for _, rule := range rulesFor(snap, snap.wanted.pools) {
		wanted[rule] = true
		admitsClients := snap.features.ovn && !opensHealthCheckPort(snap, rule)
		if admitsClients {
			continue
		}

		for _, subnet := range subnetsInUse {
			if rule.Remote == snap.memberSubnets[model.FamilyOf(subnet.Addr())].CIDR {
				variant := rule
				variant.Remote = subnet
				wanted[variant] = true
			}
		}
	}

	return slices.DeleteFunc(slices.Clone(group.Rules), func(rule openstack.Rule) bool {
		return isEgress(rule) || wanted[comparableRule(rule)]
	})
}

// subnetsOfMembers returns the ranges of the subnets from which the existing members are reached.
func subnetsOfMembers(snap *snapshot) []netip.Prefix {
	ids := map[string]bool{}
	for _, m := range snap.children.ownMembers {
		ids[snap.loadBalancer.SubnetOf(m)] = true
	}

	var ranges []netip.Prefix
	for id := range ids {
		if subnet := snap.subnets.byID(id); subnet.CIDR.IsValid() {
			ranges = append(ranges, subnet.CIDR)
		}
	}
	return ranges
}

// portsOfFormerBackends returns those that no wanted pool has, but to which a policy still leads. They stay open
// until a read shows that the policy has changed, which Octavia may refuse.
func portsOfFormerBackends(snap *snapshot) map[model.Port]bool {
	ports := map[model.Port]bool{}
	for _, l := range snap.children.ownListeners {
		if len(snap.children.policies[l.ID]) == 0 {
			continue
		}
		for _, m := range snap.children.membersBehind(l) {
			ports[model.PortOf(l.Protocol, m.Port)] = true
		}
	}

	for _, pool := range snap.wanted.pools {
		for _, port := range portsOnNodes(pool) {
			delete(ports, port)
		}
	}
	return ports
}

// nodePortsInUse returns those that the model names, and those to which the listeners that stay still send or probe.
func nodePortsInUse(snap *snapshot, goes func(openstack.Listener) bool) map[model.Port]bool {
	inUse := map[model.Port]bool{healthCheckPortOf(snap): true}
	for _, pool := range snap.wanted.pools {
		for _, port := range portsOnNodes(pool) {
			inUse[port] = true
		}
	}

	for _, l := range slices.DeleteFunc(slices.Clone(snap.children.ownListeners), goes) {
		for _, m := range snap.children.membersBehind(l) {
			inUse[model.PortOf(l.Protocol, m.Port)] = true
			inUse[model.Port{Transport: model.TCP, Number: m.MonitorPort}] = true
		}
	}
	return inUse
}

// missingRules returns each wanted rule that is not among those of a group, once.
func missingRules(have, want []openstack.Rule) []openstack.Rule {
	present := make(map[openstack.Rule]bool, len(have))
	for _, rule := range have {
		present[comparableRule(rule)] = true
	}

	var missing []openstack.Rule
	for _, rule := range want {
		if !present[rule] {
			present[rule] = true
			missing = append(missing, rule)
		}
	}
	return missing
}

// ingressRules returns a rule for each sender that is known, and none for the port zero.
func ingressRules(port model.Port, senders ...netip.Prefix) []openstack.Rule {
	var rules []openstack.Rule
	for _, sender := range senders {
		if port.Number == 0 || !sender.IsValid() {
			continue
		}
		rules = append(rules, openstack.Rule{
			Direction: "ingress",
			EtherType: string(model.FamilyOf(sender.Addr())),
			Protocol:  strings.ToLower(string(port.Transport)),
			PortMin:   port.Number,
			PortMax:   port.Number,
			Remote:    sender,
		})
	}
	return rules
}

// addressRules returns the ingress rules of some groups that admit addresses, and not another group.
func addressRules(groups []openstack.SecurityGroup) []openstack.Rule {
	var rules []openstack.Rule
	for _, group := range groups {
		rules = append(rules, group.Rules...)
	}
	return slices.DeleteFunc(rules, func(rule openstack.Rule) bool { return isEgress(rule) || rule.RemoteGroup != "" })
}

// comparableRule leaves only the fields that say what a rule admits. To Neutron, no prefix is the same as everyone.
func comparableRule(rule openstack.Rule) openstack.Rule {
	rule.ID, rule.GroupID, rule.Description = "", "", ""
	rule.Protocol = strings.ToLower(rule.Protocol)
	rule.Remote = firewall.RangeOf(rule)
	return rule
}

func isEgress(rule openstack.Rule) bool { return rule.Direction == "egress" }

// opensHealthCheckPort reports whether a rule is for the health check port alone, which carries no client's traffic.
func opensHealthCheckPort(snap *snapshot, rule openstack.Rule) bool {
	port := healthCheckPortOf(snap)
	return port.Number != 0 && rule.PortMin == rule.PortMax && portOfRule(rule) == port
}

// portOfRule returns the first port that a rule opens.
func portOfRule(rule openstack.Rule) model.Port {
	return model.Port{Transport: model.Transport(strings.ToUpper(rule.Protocol)), Number: rule.PortMin}
}

// portsOnNodes returns those on which a pool's traffic enters the Nodes: its node ports, and the ports of its pods.
func portsOnNodes(pool *wantedPool) []model.Port {
	var ports []model.Port
	for _, nodePort := range pool.NodePorts() {
		ports = append(ports, model.Port{Transport: pool.Transport(), Number: nodePort.Number})
	}
	for _, m := range pool.Members {
		port := model.Port{Transport: pool.Transport(), Number: int(m.Address.Port())}
		if m.BehindNode && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	return ports
}

func healthCheckPortOf(snap *snapshot) model.Port {
	return model.Port{Transport: model.TCP, Number: snap.want.Nodes.HealthCheckPort}
}
