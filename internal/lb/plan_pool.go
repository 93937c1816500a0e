package lb

import (
	"slices"
	"strconv"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

const sourceIP = "SOURCE_IP"

// poolPlanner plans the owner's pools, and orders the changes to their members and monitors.
type poolPlanner struct {
	snap     *snapshot
	plan     *Plan
	holds    *holds
	probes   *probePlanner
	members  *memberPlanner
	monitors *monitorPlanner

	// standalone holds, by key, the pools that convergeStandalone has made ready for the listeners.
	standalone map[string]readyPool
}

// readyPool is a pool that a listener can be turned to.
type readyPool struct {
	ref ref
	// filledBy is the last operation that gives a standalone pool its members. It is nil if none is needed.
	filledBy *Operation
}

// neededBy keeps an operation from running unless the pool has its members.
func (r readyPool) neededBy(op *Operation) {
	if r.filledBy != nil {
		op.Needs = append(op.Needs, r.filledBy)
	}
}

// newPool returns the request that creates an empty pool.
func newPool(snap *snapshot, want *wantedPool) openstack.NewPool {
	pool := openstack.NewPool{Name: want.name, Protocol: want.Protocol, Method: want.Algorithm}
	if pool.Method == "" {
		pool.Method = "ROUND_ROBIN"
		if snap.features.ovn {
			pool.Method = "SOURCE_IP_PORT" // the only one that every release of the ovn provider has
		}
	}
	if want.Affinity {
		pool.Persistence = &openstack.Persistence{Type: sourceIP}
	}
	return pool
}

// convergeStandalone plans the pools that are not dedicated. One that cannot stay gets a successor beside it, and is
// removed as spare in a later round, once no listener uses it.
func (p *poolPlanner) convergeStandalone() {
	p.standalone = map[string]readyPool{}
	for _, want := range p.snap.wanted.pools {
		if !want.Dedicated {
			p.standalone[want.Key] = p.readyStandalone(want)
		}
	}
}

func (p *poolPlanner) readyStandalone(want *wantedPool) readyPool {
	have := p.snap.children.poolsByKey[want.Key]
	if busy := busyChild(p.snap, nil, have); busy != nil { // its listeners are passed over for the same reason
		passOver(p.snap, p.plan, *busy)
		return readyPool{ref: existing(have.ID)}
	}

	stays := p.mayStay(want, have)
	if stays {
		affinityHeld := p.holdAffinity(want, have)
		p.update(want, have, affinityHeld)
		return readyPool{ref: existing(have.ID), filledBy: p.lastToFill(want)}
	}

	pool := p.create(want, ref{})
	p.monitors.add(want, pool, deferrable) // after the listeners: ovn's monitor watches the ports that a pool has by then
	return readyPool{ref: pool.ref, filledBy: p.lastToFill(want)}
}

// ensureExists makes a standalone pool ready without changing one that is there.
func (p *poolPlanner) ensureExists(want *wantedPool) {
	if _, isReady := p.standalone[want.Key]; isReady {
		return
	}
	if have := p.snap.children.poolsByKey[want.Key]; have != nil {
		p.standalone[want.Key] = readyPool{ref: existing(have.ID)}
		return
	}
	pool := p.create(want, ref{})
	p.standalone[want.Key] = readyPool{ref: pool.ref, filledBy: pool.ref.createdBy}
}

// lastToFill returns the last operation that creates a standalone pool or writes its members, or nil if there is none.
func (p *poolPlanner) lastToFill(want *wantedPool) *Operation {
	for _, op := range slices.Backward(p.plan.Operations) {
		if op.sequence == want.sequence() && op.urgency == usual {
			return op
		}
	}
	return nil
}

// convergeDedicated plans the pool of a listener that stays.
func (p *poolPlanner) convergeDedicated(want *wantedPool, listener openstack.Listener, affinityHeld bool) {
	if p.snap.children.poolOf(listener) == nil {
		p.addUnder(want, existing(listener.ID))
		return
	}

	have := p.snap.children.poolsByKey[want.Key] // nil if the listener has a standalone pool so far
	stays := p.mayStay(want, have)
	switch {
	case stays:
		p.update(want, have, affinityHeld)
	case have != nil && p.snap.settings.SerialAPICalls: // such a provider has no pool without a listener
		p.remove(want.sequence(), want.Key, have)
		p.addUnder(want, existing(listener.ID))
	default:
		p.swap(want, have, func(pool readyPool) {
			p.plan.add(want.sequence(), setDefaultPool{
				listener: existing(listener.ID), port: portOf(listener), pool: pool.ref, formerPoolID: listener.PoolID,
			})
		})
	}
}

// mayStay reports whether an existing pool, which may be nil, can be made to match by updates alone.
func (p *poolPlanner) mayStay(want *wantedPool, have *inventory.PoolTree) bool {
	if have == nil || have.Protocol != want.Protocol {
		return false
	}
	rebuild := p.holds.decideRebuild(kindPool, have.OctaviaMeta)
	return !rebuild
}

// addUnder plans the default pool of a listener that has none, with its members and monitor.
func (p *poolPlanner) addUnder(want *wantedPool, listener ref) {
	pool := p.create(want, listener)
	p.monitors.add(want, pool, usual)
}

// create plans a pool with its members. If listener is the zero value, the pool stands beside the listeners.
func (p *poolPlanner) create(want *wantedPool, listener ref) poolRef {
	op := p.plan.add(want.sequence(), createPool{key: want.Key, request: newPool(p.snap, want), listener: listener})
	pool := poolRef{ref: createdBy(op), key: want.Key}

	p.members.converge(want, pool, nil, monitorPortFor(p.snap, newMonitor(p.snap, want)))
	return pool
}

// swap replaces a dedicated pool without a gap. It fills a new pool, has turnListener plan the operations that give it
// the port, and then removes the old pool, which may be nil.
func (p *poolPlanner) swap(want *wantedPool, old *inventory.PoolTree, turnListener func(readyPool)) {
	pool := p.create(want, ref{})

	// The ovn provider's monitor watches only the port that the pool had when the monitor was made.
	monitorComesLast := p.snap.features.ovn
	if !monitorComesLast {
		p.monitors.add(want, pool, usual)
	}

	turnListener(readyPool{ref: pool.ref})
	if old != nil && p.goesWithListener(old) {
		p.remove(want.sequence(), want.Key, old)
	}

	if monitorComesLast {
		p.monitors.add(want, pool, usual)
	}
}

// giveOwnName gives a pool, which may be nil, a name that shows whose it is while it has no listener.
func (p *poolPlanner) giveOwnName(want *wantedPool, have *inventory.PoolTree) {
	if have == nil || !p.goesWithListener(have) || p.snap.relation.OwnsName(owner.Pool, have.Name) {
		return
	}
	change := openstack.PoolChange{Name: &want.name, Enabled: have.Enabled}
	p.plan.add(want.sequence(), updatePool{id: have.ID, key: want.Key, have: have.Pool, change: change})
}

// affinityDiffers passes over the other kinds of persistence, which only a person can have set, unless the model asks
// for affinity.
func affinityDiffers(want *wantedPool, have *inventory.PoolTree) bool {
	hasAffinity := have.Persistence != nil && have.Persistence.Type == sourceIP
	return want.Affinity != hasAffinity
}

// holdAffinity reports whether a takeover holds back a change of affinity on a pool, which may be nil.
func (p *poolPlanner) holdAffinity(want *wantedPool, have *inventory.PoolTree) bool {
	if have == nil || !affinityDiffers(want, have) {
		return false
	}
	return p.holds.hold("affinity", strconv.FormatBool(want.Affinity), "apply spec.sessionAffinity to the existing pools")
}

// update plans a pool that stays: its own fields, its members and its monitor. The order sees to it that no monitor
// ever probes a port that cannot answer it.
func (p *poolPlanner) update(want *wantedPool, have *inventory.PoolTree, affinityHeld bool) {
	p.updateFields(want, have, affinityHeld)

	pool := poolRef{ref: existing(have.ID), key: want.Key}
	monitorPort, monitorStays := p.monitors.keepOrRemove(want, have)
	p.members.converge(want, pool, have.Members, monitorPort)
	if !monitorStays {
		p.monitors.add(want, pool, deferrable)
	}
}

func (p *poolPlanner) updateFields(want *wantedPool, have *inventory.PoolTree, affinityHeld bool) {
	request := newPool(p.snap, want)
	var change openstack.PoolChange
	if name := p.snap.relation.CurrentName(owner.Pool, have.Name); name != have.Name {
		change.Name = &name
	}
	if request.Method != have.Method {
		change.Method = &request.Method
	}
	if affinityDiffers(want, have) && !affinityHeld {
		change.Persistence = &request.Persistence
	}
	if change == (openstack.PoolChange{}) {
		return
	}

	change.Enabled = have.Enabled
	p.plan.add(sequenceOf(have.ID), updatePool{id: have.ID, key: want.Key, have: have.Pool, change: change})
}

// followMembersOfAll is followMembers for each of the owner's pools that takes writes.
func (p *poolPlanner) followMembersOfAll() {
	for _, want := range p.snap.wanted.pools {
		have := p.snap.children.poolsByKey[want.Key]
		if have == nil {
			continue
		}

		var listener *openstack.Listener
		if want.Dedicated {
			listener = p.snap.children.ownByPort[want.listener.Port()]
		}
		if busy := busyChild(p.snap, listener, have); busy != nil {
			passOver(p.snap, p.plan, *busy)
			continue
		}
		p.followMembers(want, have)
	}
}

// followMembers keeps a pool serving that is otherwise left as it is: its members follow the Nodes and the node port.
func (p *poolPlanner) followMembers(want *wantedPool, have *inventory.PoolTree) {
	monitorPort := p.monitors.followHealthCheckPort(want, have)
	p.members.converge(want, poolRef{ref: existing(have.ID), key: want.Key}, have.Members, monitorPort)
}

// goesWithListener reports whether nothing but one listener needs a pool.
func (p *poolPlanner) goesWithListener(pool *inventory.PoolTree) bool {
	children := p.snap.children
	return len(pool.Listeners) <= 1 && !children.standalone[pool.ID] && !children.routed[pool.ID]
}

// removeSpare deletes the owner's pools that nothing uses or asks for. An interrupted replacement leaves one, and so
// does deleting a listener by hand.
func (p *poolPlanner) removeSpare() {
	if !p.snap.exists() {
		return
	}
	children := p.snap.children
	for i, pool := range children.tree.Pools {
		unused := len(pool.Listeners) == 0 && !children.standalone[pool.ID] && !children.routed[pool.ID]
		if unused && p.isRemovableByName(pool) {
			p.remove(sequenceOf(pool.ID), pool.Name, &children.tree.Pools[i])
		}
	}
}

// isRemovableByName reports whether a pool's name shows that it is the owner's, and Octavia would take its deletion.
func (p *poolPlanner) isRemovableByName(pool inventory.PoolTree) bool {
	relation := p.snap.relation
	isOwn := relation.OwnsName(owner.Pool, pool.Name) || relation.IsPredecessorsPool(pool.Name)
	return relation.Joined && isOwn && !pool.Status.Pending()
}

// remove deletes a pool with its members and monitor. label names it to people.
func (p *poolPlanner) remove(in sequence, label string, pool *inventory.PoolTree) {
	p.probes.noteMembers(pool.ID, pool.Members, nil)
	p.probes.noteMonitorRemoved(pool.ID)
	p.plan.add(in, deletePool{id: pool.ID, label: label})
}

// busyChild returns the pool or the listener if it refuses writes although its load balancer is ACTIVE, or else nil.
// Either may be nil.
func busyChild(snap *snapshot, listener *openstack.Listener, pool *inventory.PoolTree) *child {
	var candidates []child
	if pool != nil {
		candidates = append(candidates, child{kind: kindPool, meta: pool.OctaviaMeta})
	}
	if listener != nil {
		candidates = append(candidates, child{kind: kindListener, meta: listener.OctaviaMeta})
	}

	for _, c := range candidates {
		if c.isBusy(snap.loadBalancer.Provider) {
			return &c
		}
	}
	return nil
}

// passOver reports a busy child, and asks for another pass. The longer it has been busy, the later that comes.
func passOver(snap *snapshot, plan *Plan, busy child) {
	plan.childPending = true
	plan.fail(stillPending(busy.kind, busy.meta, snap.now))

	busyFor := snap.now.Sub(busy.meta.ChangedAt())
	plan.recheckIn(min(max(busyFor/4, 2*time.Second), 30*time.Second))
}
