package lb

import (
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// planLeave takes an owner off one load balancer, which goes too if nobody else needs it.
func planLeave(snap *snapshot) *Plan {
	p := newPlanner(snap)
	if !snap.relation.Joined && snap.relation.OtherCluster == "" {
		return p.plan // an owner that has only named the load balancer has nothing on it
	}
	if err := snap.accessRefusal(); err != nil {
		p.plan.Notices = leftAlone(snap.want, err)
		return p.plan
	}

	p.address.markAllKept()
	newRemovalPlanner(p).leave()

	// Each operation needs all before it, so that after any failure the tags are still there to find the rest.
	for _, op := range p.plan.Operations {
		op.sequence = prerequisite
	}
	if !p.plan.deletesLoadBalancer() {
		p.probes.protect()
	}
	return p.plan.link()
}

// planRemains removes what an owner has besides load balancers: detached addresses, security groups and certificates.
func planRemains(snap *snapshot) *Plan {
	p := newPlanner(snap)

	// An address that is in use elsewhere may be that of the object from which this one was copied.
	p.address.markKeptWhere(func(f openstack.FloatingIP) bool { return f.PortID == "" || snap.identity.HasUID(f) })
	p.address.releaseSpares()
	p.group.remove(snap.groups)
	p.certificates.removeUnused()
	return p.plan.link()
}

// removalPlanner plans how an owner leaves a load balancer that it has a right to.
type removalPlanner struct {
	snap      *snapshot
	plan      *Plan
	listeners *listenerPlanner
	pools     *poolPlanner
	policies  *policyPlanner
	address   *addressPlanner
}

func newRemovalPlanner(p *planner) *removalPlanner {
	return &removalPlanner{
		snap: p.snap, plan: p.plan, listeners: p.listeners, pools: p.pools, policies: p.policies, address: p.address,
	}
}

func (p *removalPlanner) leave() {
	snap := p.snap
	id, listeners := snap.loadBalancer.ID, snap.children.tree.Listeners
	isLastUser := snap.relation.IsLastUser(listeners, snap.directory)
	handMade := snap.relation.HandMadeListener(listeners)

	switch {
	case isLastUser && handMade == nil:
		p.deleteLoadBalancer()
	case snap.loadBalancer.Status == openstack.ProvisioningError:
		p.plan.notice(reasonLeftAlone, "Load balancer %s is shared and in ERROR, so this %s's listeners stay on it "+
			"until its last Service goes", id, snap.kind())
	default:
		p.removeOwnChildren()
		p.address.markBeforeLeavingToGuests()
		p.unclaim()
	}

	if isLastUser && handMade != nil {
		p.plan.notice(reasonLeftAlone, "Load balancer %s stays with its address, because its listener %s on port %d "+
			"was not made for a Service: delete it yourself when that is no longer needed", id, handMade.ID, handMade.Port)
	}
}

func (p *removalPlanner) deleteLoadBalancer() {
	p.address.releaseBeforeDeletion()
	p.deleteWithChildren()
}

func (p *removalPlanner) deleteWithChildren() {
	b := p.snap.loadBalancer

	// In ERROR, Octavia refuses to delete the children one by one.
	cascade := p.snap.settings.CascadeDelete || b.Status == openstack.ProvisioningError
	if !cascade {
		p.deleteAllChildren()
	}
	p.plan.add(prerequisite, deleteLoadBalancer{id: b.ID, cascade: cascade})
}

func (p *removalPlanner) deleteAllChildren() {
	tree := p.snap.children.tree
	for _, l := range tree.Listeners { // Octavia refuses to delete a pool that a policy names
		for _, policy := range slices.Backward(tree.Policies[l.ID]) {
			p.policies.remove(prerequisite, portOf(l), policy)
		}
	}
	for i, pool := range tree.Pools {
		if pool.MonitorID != "" {
			p.plan.add(prerequisite, deleteMonitor{id: pool.MonitorID, label: pool.MonitorID})
		}
		p.pools.remove(prerequisite, pool.Name, &tree.Pools[i])
	}
	for _, l := range tree.Listeners {
		p.plan.add(prerequisite, deleteListener{listener: l})
	}
}

// removeOwnChildren deletes the owner's listeners, and all its pools that no other owner's listener uses.
func (p *removalPlanner) removeOwnChildren() {
	children := p.snap.children
	for _, l := range children.ownListeners {
		p.listeners.remove(prerequisite, l, "the "+p.snap.kind()+" leaves")
	}

	for i := range children.tree.Pools {
		pool := &children.tree.Pools[i]
		wentWithListener := len(pool.Listeners) > 0 && p.pools.goesWithListener(pool)
		if !wentWithListener && !p.servesOthers(pool) && p.pools.isRemovableByName(*pool) {
			p.pools.remove(prerequisite, pool.Name, pool)
		}
	}
}

// servesOthers reports whether a listener that is not the owner's uses a pool.
func (p *removalPlanner) servesOthers(pool *inventory.PoolTree) bool {
	return slices.ContainsFunc(pool.Listeners, func(user openstack.Ref) bool {
		isOwn := func(l openstack.Listener) bool { return l.ID == user.ID }
		return !slices.ContainsFunc(p.snap.children.ownListeners, isOwn)
	})
}

// unclaim takes the owner's tags off the load balancer.
func (p *removalPlanner) unclaim() {
	b := p.snap.loadBalancer
	remaining := p.snap.relation.WithoutOwner(b.Tags)
	if len(remaining) == 0 {
		remaining = []string{""} // Octavia ignores an empty list
	}
	if len(b.Tags) == 0 || sameSet(remaining, b.Tags) {
		return
	}

	unclaim := unclaimLoadBalancer{id: b.ID, tags: b.Tags, remainingTags: remaining}
	for _, l := range p.snap.children.ownListeners {
		unclaim.listenerIDs = append(unclaim.listenerIDs, l.ID)
	}
	p.plan.add(prerequisite, unclaim)
}
