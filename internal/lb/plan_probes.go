package lb

import (
	"net/netip"
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// probePlanner keeps the removal of some members from cutting off others, with the ovn provider.
//
// That provider keeps one probe entry for each address and protocol of a load balancer, however many members have the
// address. It drops the entry with any of them, and a monitored member without an entry gets no traffic, for good. So
// a changed node port, a removed port or an owner that leaves would cut off the members that stay.
//
// Their monitors are therefore paused: deleted before such a removal, and made again after it, which restores the
// entries.
type probePlanner struct {
	snap *snapshot
	plan *Plan
	// edits holds what the other planners do to each existing pool, by its ID.
	edits map[string]*poolEdit
}

type poolEdit struct {
	// dropped are the addresses of the members that go.
	dropped []netip.Addr
	// remaining are those that the pool has afterwards. They are known only if membersPlanned is set.
	remaining      []netip.Addr
	membersPlanned bool
	losesMonitor   bool
	// needsWarmUp is set only for a monitor to which this owner's passes give its own timing again.
	needsWarmUp bool
}

func (p *probePlanner) editOf(poolID string) *poolEdit {
	if p.edits[poolID] == nil {
		p.edits[poolID] = &poolEdit{}
	}
	return p.edits[poolID]
}

func (p *probePlanner) noteMembers(poolID string, dropped []openstack.Member, remaining []openstack.NewMember) {
	edit := p.editOf(poolID)
	edit.dropped = append(edit.dropped, addressesOf(dropped)...)
	edit.membersPlanned = true
	edit.remaining = nil
	for _, m := range remaining {
		edit.remaining = append(edit.remaining, m.Address)
	}
}

func (p *probePlanner) noteMonitorRemoved(poolID string) { p.editOf(poolID).losesMonitor = true }

func (p *probePlanner) noteNeedsWarmUp(poolID string) { p.editOf(poolID).needsWarmUp = true }

// protect must run when all operations are planned. It pauses the monitors at risk before the first operation that
// drops members, and starts these and all new monitors only after the last.
func (p *probePlanner) protect() {
	ops := p.plan.Operations
	first := slices.IndexFunc(ops, (*Operation).dropsMembers)
	if p.snap.loadBalancer.Provider != providerOVN || first < 0 {
		return
	}
	end := len(ops)
	for !ops[end-1].dropsMembers() {
		end--
	}

	// If members are dropped in order to close a port, the pauses must run whenever that does.
	closes := slices.ContainsFunc(ops, func(op *Operation) bool { return op.dropsMembers() && op.closes })
	var pauses, resumes []*Operation
	pausedSequences := map[sequence]bool{}
	for _, pool := range p.poolsAtRisk() {
		pause, resume := p.pauseAndResume(pool, closes)
		pauses = append(pauses, pause)
		resumes = append(resumes, resume)
		pausedSequences[sequenceOf(pool.Monitor.ID)] = true
	}

	before, earlyMonitors := splitOffNewMonitors(ops[:first])
	during, laterMonitors := splitOffNewMonitors(ops[first:end])
	ordered := slices.Concat(before, pauses, during, resumes, earlyMonitors, laterMonitors, ops[end:])

	// An update of a paused monitor would name one that is gone. The next round applies it to the new one.
	p.plan.Operations = slices.DeleteFunc(ordered, func(op *Operation) bool { return pausedSequences[op.sequence] })
}

func splitOffNewMonitors(ops []*Operation) (others, newMonitors []*Operation) {
	for _, op := range ops {
		if _, isNewMonitor := op.action.(createMonitor); isNewMonitor {
			newMonitors = append(newMonitors, op)
		} else {
			others = append(others, op)
		}
	}
	return others, newMonitors
}

// pauseAndResume returns the two operations for a pool's monitor. The second needs nothing, so that it is tried
// whatever has failed in between.
func (p *probePlanner) pauseAndResume(pool inventory.PoolTree, closes bool) (pause, resume *Operation) {
	id, settings := pool.Monitor.ID, pool.Monitor.MonitorSettings
	if p.editOf(pool.ID).needsWarmUp {
		settings = warmUpTiming(settings)
	}

	pause = &Operation{
		action:   pauseMonitor{poolID: pool.ID, monitor: *pool.Monitor},
		sequence: sequenceOf("the pause of " + id),
		closes:   closes,
	}
	resume = &Operation{
		action:   resumeMonitor{poolID: pool.ID, monitorID: id, settings: settings},
		sequence: sequenceOf("the resumption of " + id),
		closes:   true,
	}
	return pause, resume
}

// poolsAtRisk returns the monitored pools, of any owner, that go on using an address which the plan drops somewhere.
func (p *probePlanner) poolsAtRisk() []inventory.PoolTree {
	type probeEntry struct {
		protocol string
		address  netip.Addr
	}
	pools := p.snap.children.tree.Pools

	dropped := map[probeEntry]bool{}
	for _, pool := range pools {
		for _, address := range p.editOf(pool.ID).dropped {
			dropped[probeEntry{protocol: pool.Protocol, address: address}] = true
		}
	}

	var atRisk []inventory.PoolTree
	leaving := p.addressesThatLeave()
	for _, pool := range pools {
		keepsMonitor := pool.Monitor != nil && !p.editOf(pool.ID).losesMonitor
		if !keepsMonitor || pool.Status != openstack.ProvisioningActive {
			continue
		}
		losesEntry := func(address netip.Addr) bool { return dropped[probeEntry{protocol: pool.Protocol, address: address}] }
		if slices.ContainsFunc(p.remainingAddresses(pool, leaving), losesEntry) {
			atRisk = append(atRisk, pool)
		}
	}
	return atRisk
}

// remainingAddresses returns those that a pool goes on using. Of a pool that this plan leaves alone, it expects that
// its own owner's pass will remove the members of the Nodes that leave or are gone.
func (p *probePlanner) remainingAddresses(pool inventory.PoolTree, leaving func(netip.Addr) bool) []netip.Addr {
	if edit := p.editOf(pool.ID); edit.membersPlanned {
		return edit.remaining
	}
	return slices.DeleteFunc(addressesOf(pool.Members), leaving)
}

// addressesThatLeave returns a test for the addresses that no monitored pool of the load balancer is going to keep.
// With the ovn provider, the members of such a pool are always Nodes.
func (p *probePlanner) addressesThatLeave() func(netip.Addr) bool {
	// A Local Service keeps a leaving Node that has its only pods.
	users := p.snap.directory.Find(model.Query{LoadBalancerID: p.snap.loadBalancer.ID})
	leavingNodesMayStay := slices.ContainsFunc(users, func(user *model.LoadBalancer) bool { return user.Nodes.Local })

	stays := map[netip.Addr]bool{}
	for _, node := range p.snap.nodes.all {
		leaves := node.Leaving && !leavingNodesMayStay
		for _, address := range node.Addresses {
			stays[address] = !leaves && !node.ShutOff
		}
	}
	return func(address netip.Addr) bool { return !stays[address] }
}
