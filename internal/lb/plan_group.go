package lb

import (
	"net/netip"
	"slices"

	"cleat/internal/firewall"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// groupPlanner plans the owner's security group, which opens the node ports on the Nodes. Unless
// manage-security-groups is set, it only deletes a group that is left from when it was.
type groupPlanner struct {
	snap *snapshot
	plan *Plan
}

// managed returns the group whose rules and ports are kept up, or nil if there is none such yet.
func (p *groupPlanner) managed() *openstack.SecurityGroup {
	if !p.snap.settings.ManageSecurityGroups || len(p.snap.groups) == 0 {
		return nil
	}
	return &p.snap.groups[0]
}

// open makes the group and its rules, and gives it to the members' Nodes.
func (p *groupPlanner) open() {
	snap := p.snap
	if !snap.settings.ManageSecurityGroups {
		return
	}

	var group ref
	var rules []openstack.Rule
	if have := p.managed(); have != nil {
		group, rules = existing(have.ID), have.Rules
		p.matchStatefulness(*have)
	} else {
		group = p.create()
	}

	if group.createdBy != nil || slices.ContainsFunc(rules, isEgress) {
		p.plan.add(groupSequence, deleteEgressRules{rules: rules})
	}
	p.addMissingRules(group, rules, rulesFor(snap, snap.wanted.pools))
	p.addToPorts(group)
}

func (p *groupPlanner) create() ref {
	names := p.snap.identity.Names
	op := p.plan.add(groupSequence, createGroup{
		request: openstack.NewSecurityGroup{
			Name:        names.Group(),
			Description: names.GroupDescription(),
			Stateless:   p.mustBeStateless(),
		},
		idsOnPorts: p.snap.nodes.groupIDsOnPorts(),
	})
	return createdBy(op)
}

// mustBeStateless reports whether the Nodes' other groups are so. A port cannot have groups of both kinds.
func (p *groupPlanner) mustBeStateless() bool {
	return firewall.WantsStateless(p.snap.memberNodePorts(), p.snap.nodes.groups)
}

// matchStatefulness mends a group that no port will take, because it is stateless and the Nodes' own are not, or the
// other way round.
func (p *groupPlanner) matchStatefulness(group openstack.SecurityGroup) {
	nodeGroups := p.snap.nodes.groups
	_, isOnAPort := nodeGroups[group.ID]
	if isOnAPort || group.Stateful == nil || len(nodeGroups) == 0 {
		return
	}

	if stateless := p.mustBeStateless(); stateless != group.Stateless() {
		p.plan.add(groupSequence, setGroupStateful{id: group.ID, name: group.Name, stateful: !stateless})
	}
}

func (p *groupPlanner) addMissingRules(group ref, have, want []openstack.Rule) {
	if missing := missingRules(have, want); len(missing) > 0 {
		p.plan.add(groupSequence, createRules{group: group, rules: missing})
	}
}

// addToMembers gives an existing group to the Nodes that have become members.
func (p *groupPlanner) addToMembers() {
	if group := p.managed(); group != nil {
		p.addToPorts(existing(group.ID))
	}
}

func (p *groupPlanner) addToPorts(group ref) {
	snap := p.snap
	hasServer := func(node model.Node) bool { return node.ServerID != "" && node.Address(snap.family()).IsValid() }
	if len(snap.nodes.ports) == 0 && slices.ContainsFunc(snap.nodes.selected, hasServer) {
		p.plan.notice(reasonNoMembers,
			"Neutron shows no port with a Node's address, so no Node can be given the security group")
	}

	var ids []string
	for _, port := range snap.memberNodePorts() {
		if port.HasPortSecurity() && !slices.Contains(port.SecurityGroups, group.id) {
			ids = append(ids, port.ID)
		}
	}
	if len(ids) > 0 {
		p.plan.add(groupSequence, addGroupToPorts{group: group, portIDs: ids})
	}
}

// isInForce reports whether the group is seen to have exactly the wanted rules, and to be on all members. It must be
// asked after open.
func (p *groupPlanner) isInForce() bool {
	if p.plan.hasSequence(groupSequence) {
		return false
	}
	return len(staleRules(p.snap, *p.managed())) == 0
}

// cleanUp closes what is no longer needed. It must be planned after the members have moved.
func (p *groupPlanner) cleanUp() {
	group := p.managed()
	if group == nil {
		p.remove(p.snap.groups)
		return
	}

	stillUsed := portsOfFormerBackends(p.snap)
	isStillUsed := func(rule openstack.Rule) bool { return rule.PortMin == rule.PortMax && stillUsed[portOfRule(rule)] }
	p.removeRules(groupSequence, slices.DeleteFunc(staleRules(p.snap, *group), isStillUsed))
	p.removeFromFormerMembers(*group)
	twins := p.snap.groups[1:]
	p.remove(twins)
}

// removeFromFormerMembers takes the group from the Nodes that are no longer selected. A Node keeps it for as long as
// its member drains.
func (p *groupPlanner) removeFromFormerMembers(group openstack.SecurityGroup) {
	snap := p.snap
	if snap.holdsChanges() || !snap.nodes.anyStays() {
		return
	}

	inUse := map[netip.Addr]bool{}
	for _, m := range snap.children.ownMembers {
		inUse[m.Address] = true
	}
	for _, node := range snap.nodes.selected {
		inUse[node.Address(snap.family())] = true
	}

	var ids []string
	for _, port := range snap.nodes.ports {
		needsGroup := slices.ContainsFunc(port.FixedIPs, func(fixed openstack.FixedIP) bool { return inUse[fixed.Address] })
		if slices.Contains(port.SecurityGroups, group.ID) && !needsGroup {
			ids = append(ids, port.ID)
		}
	}
	if len(ids) > 0 {
		p.plan.add(groupSequence, removeGroupFromPorts{groupID: group.ID, portIDs: ids})
	}
}

func (p *groupPlanner) remove(groups []openstack.SecurityGroup) {
	for _, group := range groups {
		p.plan.add(groupSequence, deleteGroup{id: group.ID, name: group.Name})
	}
}

func (p *groupPlanner) removeRules(in sequence, rules []openstack.Rule) {
	if len(rules) > 0 {
		p.plan.add(in, deleteRules{rules: rules})
	}
}

// tooWideRules returns the rules that admit clients whom the source ranges keep out.
func (p *groupPlanner) tooWideRules() []openstack.Rule {
	snap := p.snap
	if !snap.filtersByRules() {
		return nil
	}

	wanted := newRangeSet(snap.want.Firewall.SourceRanges)
	return slices.DeleteFunc(addressRules(snap.groups), func(rule openstack.Rule) bool {
		return wanted.covers(firewall.RangeOf(rule)) || opensHealthCheckPort(snap, rule)
	})
}

// followWithoutOpening has the rules follow changed node ports and narrower source ranges. It admits nobody new.
func (p *groupPlanner) followWithoutOpening() {
	snap, group := p.snap, p.managed()
	if group == nil {
		return
	}

	// A proxy's rules admit only the load balancer itself, so they are harmless for the pools that serve already.
	if !snap.features.ovn {
		isUnserved := func(pool *wantedPool) bool { return !isServed(snap, pool) }
		serving := slices.DeleteFunc(slices.Clone(snap.wanted.pools), isUnserved)
		p.addMissingRules(existing(group.ID), group.Rules, rulesFor(snap, serving))
		return
	}

	tooWide := p.tooWideRules()
	if len(tooWide) == 0 {
		p.addMissingRules(existing(group.ID), group.Rules, narrowedRules(snap))
		return
	}

	start := p.plan.position()
	if missing := missingRules(group.Rules, narrowedRules(snap)); len(missing) > 0 {
		p.plan.add(narrowRulesSequence, createRules{group: existing(group.ID), rules: missing, wider: tooWide})
	}
	p.removeRules(narrowRulesSequence, tooWide)
	p.plan.markClosingSince(start)
}

// isServed reports whether the load balancer has the listener of a dedicated pool, or any other pool itself.
func isServed(snap *snapshot, pool *wantedPool) bool {
	if pool.Dedicated {
		return snap.children.ownByPort[pool.listener.Port()] != nil
	}
	return snap.children.poolsByKey[pool.Key] != nil
}

// removeUnusedRules closes the node ports that the owner has given up, since another Service may get them next.
// goes tells the listeners that the plan removes.
func (p *groupPlanner) removeUnusedRules(goes func(openstack.Listener) bool) {
	if p.managed() == nil {
		return
	}

	inUse := nodePortsInUse(p.snap, goes)
	unused := slices.DeleteFunc(addressRules(p.snap.groups), func(rule openstack.Rule) bool {
		forOnePort := rule.PortMin != 0 && rule.PortMin == rule.PortMax
		return !forOnePort || inUse[portOfRule(rule)]
	})

	start := p.plan.position()
	p.removeRules(unusedRulesSequence, unused)
	p.plan.markClosingSince(start)
}
