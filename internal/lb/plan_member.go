package lb

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"cleat/internal/clip"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// memberPlanner makes the members of a pool match the wanted ones. plan_nodes.go chooses those.
type memberPlanner struct {
	snap   *snapshot
	plan   *Plan
	holds  *holds
	probes *probePlanner
}

// newMembers returns the members that a pool should have.
func newMembers(snap *snapshot, want *wantedPool, monitorPort int) []openstack.NewMember {
	var members []openstack.NewMember
	for _, port := range want.NodePorts() {
		members = append(members, nodeMembers(snap, want, port)...)
	}
	for _, m := range want.Members {
		address := m.Address.Addr()
		members = append(members, openstack.NewMember{
			Name:     clip.End(m.Name, owner.MaxText),
			Address:  address,
			Port:     int(m.Address.Port()),
			SubnetID: subnetToName(snap, address, model.FamilyOf(address)),
			Weight:   weightFor(snap, m.Weight),
		})
	}

	// Octavia refuses a second member with the same address and port.
	seen := make(map[netip.AddrPort]bool, len(members))
	distinct := members[:0]
	for _, m := range members {
		if seen[memberAddress(m)] {
			continue
		}
		seen[memberAddress(m)] = true
		m.MonitorPort = monitorPort
		distinct = append(distinct, m)
	}
	return distinct
}

// weightFor returns nil if the provider has no weights.
func weightFor(snap *snapshot, weight *int) *int {
	if !snap.features.weights() {
		return nil
	}
	return weight
}

// nodeMembers returns a member for each chosen Node, in each family.
func nodeMembers(snap *snapshot, want *wantedPool, port model.WeightedPort) []openstack.NewMember {
	var members []openstack.NewMember
	for _, family := range snap.memberFamilies(want.Transport()) {
		chooser := newNodeChooser(snap, want, family)
		memberFor := func(node model.Node) openstack.NewMember {
			address := chooser.addressOf(node)
			return openstack.NewMember{
				Name:     node.Name,
				Address:  address,
				Port:     port.Number,
				SubnetID: subnetToName(snap, address, family),
				Weight:   weightFor(snap, port.Weight),
			}
		}

		chosen := chooser.choose()
		for _, node := range chosen.active {
			m := memberFor(node)
			if snap.settings.SerialAPICalls { // cloud-provider-openstack finds such members by this name
				m.Name = clip.End(fmt.Sprintf("member_%s_%s_%d", node.Name, m.Address, m.Port), owner.MaxText)
			}
			members = append(members, m)
		}
		for _, node := range chosen.standby {
			m := memberFor(node)
			m.Name = owner.StandbyName(node.Name)
			m.Backup = new(true)
			members = append(members, m)
		}
	}
	return members
}

// subnetToName returns the ID of the subnet that a new member names, or "".
func subnetToName(snap *snapshot, address netip.Addr, family model.Family) string {
	if own := snap.nodes.subnetIDs[address]; own != "" {
		return own
	}
	if snap.settings.SerialAPICalls {
		return ""
	}

	// An amphora is always on the VIP's subnet, so its members there need not name it. That saves time: at each change
	// of any member, Octavia asks Neutron for the subnet of every member that names one.
	id := snap.memberSubnets[family].ID
	isVIPSubnet := len(snap.vips) > 0 && snap.vips[0].family == family && snap.vips[0].subnetID == id
	if snap.features.amphora && isVIPSubnet && !snap.holdsChanges() {
		return ""
	}
	return id
}

// memberChanges sorts the members of a pool by what happens to them.
type memberChanges struct {
	keep   []openstack.NewMember
	create []openstack.NewMember
	update []openstack.Member
	// beforeUpdate holds each member of update as it is now.
	beforeUpdate []openstack.NewMember
	remove       []openstack.Member
}

// remaining returns the members that the pool has afterwards.
func (c memberChanges) remaining() []openstack.NewMember {
	members := slices.Concat(c.keep, c.create)
	for _, m := range c.update {
		members = append(members, m.NewMember)
	}
	return members
}

// converge plans the smallest write: one member alone, and several in one batch.
func (p *memberPlanner) converge(want *wantedPool, pool poolRef, have []openstack.Member, monitorPort int) {
	wanted := newMembers(p.snap, want, monitorPort)
	if len(wanted) == 0 && p.nodesAreMissing(want) {
		return // that seldom lasts, and is no reason to stop all traffic
	}

	have = p.rebuildBroken(want, pool, wanted, have)
	changes := p.compare(want, wanted, have)
	remaining := changes.remaining()
	p.probes.noteMembers(pool.ref.id, changes.remove, remaining)

	count := len(changes.create) + len(changes.update) + len(changes.remove)
	if count <= 1 || p.snap.settings.SerialAPICalls {
		p.writeOneByOne(want.sequence(), pool, changes)
		return
	}

	batch := replaceMembers{
		pool: pool, have: have, members: remaining, added: len(changes.create), changed: len(changes.update),
	}
	for _, m := range changes.remove {
		batch.removedIDs = append(batch.removedIDs, m.ID)
	}
	p.plan.add(want.sequence(), batch)
}

// nodesAreMissing tells why a pool would have no members. It is true if all Nodes are gone or have lost their
// addresses, and false if the owner has asked for that, by its selector or by having no node port.
func (p *memberPlanner) nodesAreMissing(want *wantedPool) bool {
	if len(want.NodePorts()) == 0 {
		return false
	}
	return !p.snap.nodes.anyStays() || len(p.snap.nodes.selected) > 0
}

func (p *memberPlanner) writeOneByOne(in sequence, pool poolRef, changes memberChanges) {
	for _, m := range changes.create {
		p.plan.add(in, createMember{pool: pool, member: m})
	}
	for i, m := range changes.update {
		p.plan.add(in, updateMember{pool: pool, have: changes.beforeUpdate[i], member: m})
	}
	for _, m := range changes.remove {
		p.plan.add(in, deleteMember{pool: pool, member: m})
	}
}

// rebuildBroken makes the members again that are in ERROR or name a wrong subnet, which no update can mend. It takes
// one at a time, since they may still serve. It returns the pool's members after that.
func (p *memberPlanner) rebuildBroken(
	want *wantedPool, pool poolRef, wanted []openstack.NewMember, have []openstack.Member,
) []openstack.Member {
	if p.plan.Err != nil {
		return have
	}

	have = slices.Clone(have)
	for i, m := range have {
		rebuild := p.namesWrongSubnet(m)
		if !rebuild && m.Status != openstack.ProvisioningError {
			continue
		}
		j := slices.IndexFunc(wanted, func(w openstack.NewMember) bool {
			return memberAddress(w) == memberAddress(m.NewMember)
		})
		if j < 0 {
			continue
		}

		if !rebuild {
			rebuild = p.holds.decideRebuild(kindMember, m.Meta())
		}
		if rebuild {
			p.plan.add(want.sequence(), deleteMember{pool: pool, member: m, comesBack: true})
			p.plan.add(want.sequence(), createMember{pool: pool, member: wanted[j]})
			have[i] = openstack.Member{NewMember: wanted[j]}
		}
	}
	return have
}

// namesWrongSubnet reports whether a member must be made again on its own subnet.
// After a takeover, one that works stays.
func (p *memberPlanner) namesWrongSubnet(m openstack.Member) bool {
	own := p.snap.nodes.subnetIDs[m.Address]
	mayChange := !p.snap.holdsChanges() || m.Health == healthError
	return own != "" && own != p.snap.loadBalancer.SubnetOf(m) && mayChange
}

// compare matches members by address and port, as Octavia does. Names that a person has set stay, and so do
// weights unless the model has its own.
func (p *memberPlanner) compare(want *wantedPool, wanted []openstack.NewMember, have []openstack.Member) memberChanges {
	missing := make(map[netip.AddrPort]openstack.NewMember, len(wanted))
	for _, m := range wanted {
		missing[memberAddress(m)] = m
	}

	var changes memberChanges
	for _, m := range have {
		next, stays := m, false
		if match, isWanted := missing[memberAddress(m.NewMember)]; isWanted {
			delete(missing, memberAddress(match))
			next.NewMember, stays = p.refresh(m.NewMember, match), true
		} else if want.HasNodePort(m.Port) {
			next.NewMember, stays = p.drain(m.NewMember)
		}

		switch {
		case !stays:
			changes.remove = append(changes.remove, m)
		case next.Name != m.Name || next.MonitorPort != m.MonitorPort || weightOf(next.NewMember) != weightOf(m.NewMember):
			changes.update = append(changes.update, next)
			changes.beforeUpdate = append(changes.beforeUpdate, m.NewMember)
		default:
			changes.keep = append(changes.keep, m.NewMember)
		}
	}

	for _, m := range wanted {
		if _, isMissing := missing[memberAddress(m)]; isMissing {
			changes.create = append(changes.create, m)
		}
	}
	return changes
}

func weightOf(m openstack.NewMember) int { return afterChange(1, m.Weight) }

// refresh returns a wanted member as it should be: it no longer drains, and stands by or not as wanted.
func (p *memberPlanner) refresh(m, want openstack.NewMember) openstack.NewMember {
	wasDraining := isDraining(m)
	mayBeBackup := owner.IsStandby(m.Name)
	if wasDraining {
		m.Weight = new(1)
		mayBeBackup = m.Backup != nil
	}

	switch {
	case owner.IsStandby(want.Name):
		m.Name, m.Backup = want.Name, want.Backup
	case mayBeBackup:
		m.Name, m.Backup = want.Name, new(false)
	case wasDraining:
		m.Name = want.Name
	}

	if want.Weight != nil {
		m.Weight = want.Weight
	}
	if m.MonitorPort != want.MonitorPort {
		m.MonitorPort = p.monitorPortAfterTakeover(m.MonitorPort, want.MonitorPort)
	}
	return m
}

// monitorPortAfterTakeover returns the wanted port unless that change is held. With serial API calls,
// cloud-provider-openstack gives members no monitor port.
func (p *memberPlanner) monitorPortAfterTakeover(have, want int) int {
	if !p.snap.settings.SerialAPICalls {
		return want
	}
	held := p.holds.hold("monitor-port", strconv.Itoa(want), "point the health monitor at the health check node port")
	if held {
		return have
	}
	return want
}

// drain decides on a member that no chosen Node asks for. If its Node is leaving or no longer selected, the member
// first gets no new connections for the drain time. Its name holds the start of that, so a restart loses nothing.
//
// The member goes at once if its Node is deleted, or if the provider has no weights. It stays if its Node is selected
// and has only lost its addresses, since that is seldom true for long.
func (p *memberPlanner) drain(m openstack.NewMember) (next openstack.NewMember, stays bool) {
	snap := p.snap
	canDrain := snap.features.weights() && snap.drainTime > 0

	for _, node := range snap.nodes.all {
		selected := snap.want.Nodes.Selector.Selects(node)
		nodeLostItsAddress := selected && !node.Address(model.FamilyOf(m.Address)).IsValid() && isNamedAfter(m, node)
		if nodeLostItsAddress {
			return m, true
		}
		nodeIsLeaving := !selected && slices.Contains(node.Addresses, m.Address)
		if !nodeIsLeaving || !canDrain {
			continue
		}

		since, draining := owner.DrainingSince(m.Name)
		if !draining {
			since = snap.now.Truncate(time.Second)
			m.Name = owner.DrainingName(node.Name, since)
			m.Weight = new(0)
		}
		if left := since.Add(snap.drainTime).Sub(snap.now); left > 0 {
			p.plan.recheckIn(left)
			return m, true
		}
	}
	return m, false // it is drained, cannot be drained, or belongs to no Node that could still use it
}

func isNamedAfter(m openstack.NewMember, node model.Node) bool {
	return m.Name == node.Name || m.Name == owner.StandbyName(node.Name) || strings.Contains(m.Name, "_"+node.Name+"_")
}
