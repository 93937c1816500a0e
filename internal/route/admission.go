package route

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/firewall"
	"cleat/internal/openstack"
)

// A route and an address pair bring a pod's packets to another Node's port. That port's security groups must also
// admit them. This file finds where they do not, without I/O.

// extensionDVR is listed only by a Neutron whose routers are run by agents, and not by OVN. The firewalls of those
// agents take a port's address pairs for members of its groups. OVN takes only its fixed addresses.
const extensionDVR = "dvr"

// Blockage is a pod range that the security groups of some Nodes keep out.
type Blockage struct {
	// Nodes are in the order of the steps.
	Nodes        []string
	Problem, Fix string
	// Limited is set if the operator admits pods to some ports of those Nodes, and so may mean to keep them from
	// the rest.
	Limited bool

	podRange netip.Prefix
	verdict  firewall.Verdict
	portIDs  []string
}

// routedRange is a pod range with the port that its route leads to.
type routedRange struct {
	node string
	pods netip.Prefix
	port openstack.Port
}

// admission is all that the search for blockages depends on.
type admission struct {
	routed       []routedRange
	groups       map[string]openstack.SecurityGroup
	clusterCIDRs []netip.Prefix
	// pairsAreMembers is set if a rule with a remote group covers the address pairs of that group's ports.
	pairsAreMembers bool
}

// refusal is a pod range that one kind of port does not let through.
type refusal struct {
	sender  string
	verdict firewall.Verdict
	// podRange is the cluster's range that holds the sender's, and so the one to admit.
	podRange netip.Prefix
}

// blockages returns one Blockage for all the Nodes that keep out the same range in the same way.
func (a admission) blockages() []Blockage {
	type cause struct {
		podRange netip.Prefix
		verdict  firewall.Verdict
		limited  bool
	}
	var found []Blockage
	var advice []firewall.Advice // for each of found
	positions := map[cause]int{}
	refusalsByPortKind := map[string][]refusal{}

	for _, target := range a.routed {
		portKind := firewall.KeyOf(target.port)
		filter := firewall.FilterOf(target.port, a.groups)
		refusals, judged := refusalsByPortKind[portKind]
		if !judged {
			refusals = a.refusalsBy(filter)
			refusalsByPortKind[portKind] = refusals
		}

		i := slices.IndexFunc(refusals, target.isAffectedBy)
		if i < 0 {
			continue
		}
		r := refusals[i]

		// The pods' group admits both families, so an operator's rule for either family keeps that group off the port.
		limited := r.verdict == firewall.Blocked && slices.ContainsFunc(a.clusterCIDRs, filter.NamesRange)
		key := cause{podRange: r.podRange, verdict: r.verdict, limited: limited}
		at, known := positions[key]
		if !known {
			at = len(found)
			positions[key] = at
			found = append(found, Blockage{podRange: r.podRange, verdict: r.verdict, Limited: limited})
			advice = append(advice, firewall.Advice{})
		}
		found[at].Nodes = append(found[at].Nodes, target.node)
		found[at].portIDs = append(found[at].portIDs, target.port.ID)
		advice[at].Add(filter, r.verdict, firewall.Flow{Source: r.podRange})
	}

	for i := range found {
		found[i].describe(&advice[i])
	}
	return found
}

// isAffectedBy reports whether the refused pods are another Node's, and of this range's family.
func (target routedRange) isAffectedBy(r refusal) bool {
	return r.sender != target.node && r.podRange.Addr().Is4() == target.pods.Addr().Is4()
}

func (b *Blockage) describe(advice *firewall.Advice) {
	groups := fmt.Sprintf("the security groups (%s)", advice.Groups())
	b.Fix = "run: " + advice.Commands()

	switch {
	case b.verdict == firewall.RepliesBlocked:
		b.Problem = fmt.Sprintf("%s are stateless, and let out no replies to the pod range %s", groups, b.podRange)
	case b.Limited:
		b.Problem = fmt.Sprintf("%s admit only a part of the pods' traffic from %s", groups, b.podRange)
		b.Fix = "add rules for the ports that those pods serve or, to open all, " + b.Fix
	default:
		b.Problem = fmt.Sprintf("%s do not admit the pod range %s, "+
			"and on OVN a rule with a remote group does not cover pods", groups, b.podRange)
	}
}

// refusalsBy returns the Nodes' pod ranges that a filter keeps out. Pods may listen on any port, but an operator may
// well close a few, so it tries only DNS and one other port.
func (a admission) refusalsBy(filter firewall.Filter) []refusal {
	var refusals []refusal
	for _, sender := range a.routed {
		for _, flow := range []firewall.Flow{{Protocol: "udp", Port: 53}, {Protocol: "tcp", Port: 8080}} {
			flow.Source = sender.pods
			flow.InGroup = func(id string) bool {
				return a.pairsAreMembers && slices.Contains(sender.port.SecurityGroups, id)
			}
			if verdict := filter.Judge(flow); verdict != firewall.Open {
				podRange := cmp.Or(a.clusterCIDROf(sender.pods), sender.pods)
				refusals = append(refusals, refusal{sender: sender.node, verdict: verdict, podRange: podRange})
				break
			}
		}
	}
	return refusals
}

// clusterCIDROf returns the cluster CIDR that holds a pod range, or the zero value.
func (a admission) clusterCIDROf(pods netip.Prefix) netip.Prefix {
	for _, cidr := range a.clusterCIDRs {
		if cidr.Bits() <= pods.Bits() && cidr.Contains(pods.Addr()) {
			return cidr
		}
	}
	return netip.Prefix{}
}
