package lb

import (
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// This file holds the changes to listeners that keep clients out.

// closeIfPlainText removes a listener without TLS from a port that is to terminate TLS, and has no certificate yet.
func (p *listenerPlanner) closeIfPlainText(l openstack.Listener) {
	if p.lacksTLS(l) {
		p.remove(sequenceOf(l.ID), l, "its port is to terminate TLS")
	}
}

// unsetDroppedPools takes the default pool from the listeners that are to have none.
func (p *listenerPlanner) unsetDroppedPools() {
	for _, want := range p.snap.wanted.listeners {
		have := p.snap.children.ownByPort[want.Port()]
		if have == nil || have.PoolID == "" || want.PoolKey != "" {
			continue
		}
		unset := setDefaultPool{listener: existing(have.ID), port: want.Port(), formerPoolID: have.PoolID}
		p.plan.add(sequenceOf(have.ID), unset).closes = true
	}
}

// removeWhere closes the owner's listeners that pass a test.
func (p *listenerPlanner) removeWhere(test func(openstack.Listener) bool) {
	start := p.plan.position()
	for _, l := range p.snap.children.ownListeners {
		if test(l) {
			p.remove(sequenceOf(l.ID), l, "no port of the "+p.snap.kind()+" needs it")
		}
	}
	p.plan.markClosingSince(start)
}

// remove deletes a listener, and its pool unless something else needs that. The pool goes first, because without its
// listener nothing might show whose it was.
func (p *listenerPlanner) remove(in sequence, l openstack.Listener, reason string) {
	if pool := p.snap.children.poolOf(l); pool != nil && p.pools.goesWithListener(pool) {
		p.pools.remove(in, listenerLabel(l), pool)
	}
	p.plan.add(in, deleteListener{listener: l, reason: reason})
}

// isUnwanted reports whether a listener serves none of the wanted ports. A model that is faulty and has no
// listeners says nothing about which should go.
func (p *listenerPlanner) isUnwanted(l openstack.Listener) bool {
	wanted := p.snap.wanted
	isSilent := len(wanted.listeners) == 0 && len(p.snap.want.Problems) > 0
	if wanted.byPort[portOf(l)] != nil || isSilent {
		return false
	}

	for _, transport := range []model.Transport{model.UDP, model.SCTP} {
		port := model.Port{Transport: transport, Number: l.Port}
		lacksListener := wanted.byPort[port] != nil && p.snap.children.byPort[port] == nil
		if lacksListener && listenerWithWrongTransport(p.snap, l.Port) != nil {
			return false
		}
	}
	return true
}

// lacksTLS reports whether a listener takes plain text on a port that is to terminate TLS.
func (p *listenerPlanner) lacksTLS(l openstack.Listener) bool {
	want := p.snap.wanted.byPort[portOf(l)]
	return want != nil && want.Protocol == model.TerminatedHTTPS && l.Protocol != model.TerminatedHTTPS
}

// narrowOnly shuts out the clients that are no longer wanted, and admits no new ones.
func (p *listenerPlanner) narrowOnly() {
	for _, l := range p.snap.children.ownListeners {
		p.narrow(l, false)
	}
}

// narrowAndWiden is narrowOnly, but the same request admits the new clients, unless they would get plain text.
func (p *listenerPlanner) narrowAndWiden() {
	for _, l := range p.snap.children.ownListeners {
		p.narrow(l, !p.lacksTLS(l))
	}
}

func (p *listenerPlanner) narrow(l openstack.Listener, mayWiden bool) {
	ranges := p.snap.sourceRanges()
	if !ranges.admitsTooMany(l) || p.isUnwanted(l) || l.Status.Pending() {
		return
	}

	narrowing := narrowListener{id: l.ID, port: portOf(l), allowedBefore: l.AllowedCIDRs, allowed: ranges.allowedCIDRs()}
	if !mayWiden {
		narrowing.allowed = intersection(ranges.admittedBy(l), narrowing.allowed)
	}
	if len(narrowing.allowed) == 0 {
		narrowing.allowed = nobody(p.snap.loadBalancer)
		narrowing.admitsNobody = true
	}
	if sameRanges(narrowing.allowed, l.AllowedCIDRs) {
		return
	}

	op := p.plan.add(sequenceOf("the source ranges of "+l.ID), narrowing)
	op.closes = true
}
