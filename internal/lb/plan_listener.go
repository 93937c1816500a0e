package lb

import (
	"fmt"
	"math"
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// listenerPlanner plans the owner's listeners. It has the pool planner deal with a dedicated pool at the right moment.
type listenerPlanner struct {
	snap         *snapshot
	plan         *Plan
	holds        *holds
	pools        *poolPlanner
	certificates *certificatePlanner

	// ready holds the listeners that exist after convergeAll, and take writes.
	ready map[model.Port]readyListener
}

// readyListener is a listener that can be given policies.
type readyListener struct {
	ref ref
	// poolID is that of its default pool before the plan. It is empty for a new listener.
	poolID string
}

// convergeAll plans each wanted listener. It returns the IDs of the existing ones that it has dealt with.
func (p *listenerPlanner) convergeAll() (keptIDs map[string]bool) {
	keptIDs = map[string]bool{}
	for _, want := range p.snap.wanted.listeners {
		if want.pool.Dedicated && want.pool.OnNodes && want.pool.NodePort == 0 {
			p.plan.notice(reasonNoMembers, "Port %s has no node port, and so no members: "+
				"set spec.allocateLoadBalancerNodePorts or its nodePort", want.Port())
		}

		if have := p.snap.children.byPort[want.Port()]; have != nil {
			keptIDs[have.ID] = true
			p.converge(want, *have)
			continue
		}

		held := p.holdWrongTransport(want)
		if held != nil {
			keptIDs[held.ID] = true
		} else if p.canBeMade(want) {
			p.add(want)
		}
	}
	return keptIDs
}

// canBeMade reports whether a listener needs no certificate or has one, which the plan then stores if it must.
func (p *listenerPlanner) canBeMade(want *wantedListener) bool {
	if want.Protocol != model.TerminatedHTTPS || want.TLSRef != "" {
		return true
	}
	return len(p.certificates.secretsFor(want)) > 0
}

// holdWrongTransport returns the adopted listener that stays in place of a wanted one, or nil.
func (p *listenerPlanner) holdWrongTransport(want *wantedListener) *openstack.Listener {
	l := listenerWithWrongTransport(p.snap, want.PortNumber)
	if l == nil {
		return nil
	}

	change := fmt.Sprintf("replace the %s listener of port %s with one of the port's protocol", l.Protocol, want.Port())
	held := p.holds.hold("protocol", l.Protocol, change)
	if !held {
		return nil
	}
	return l
}

func (p *listenerPlanner) converge(want *wantedListener, have openstack.Listener) {
	pool := p.snap.children.poolsByKey[want.pool.Key]
	dedicated := want.pool.Dedicated

	affinityHeld := false
	if dedicated {
		affinityHeld = p.pools.holdAffinity(want.pool, pool)
	}
	if busy := busyChild(p.snap, &have, pool); busy != nil {
		passOver(p.snap, p.plan, *busy)
		return
	}

	if have.Protocol != want.Protocol {
		if !p.canBeMade(want) {
			p.closeIfPlainText(have)
			return
		}
		if dedicated && pool != nil { // the old listener serves on if Octavia refuses the new one
			p.pools.followMembers(want.pool, pool)
		}
		p.try(want)
		p.replace(want, have, "its protocol becomes "+want.Protocol)
		return
	}
	rebuild := p.holds.decideRebuild(kindListener, have.OctaviaMeta)
	if rebuild {
		if p.canBeMade(want) {
			p.replace(want, have, "it is in ERROR")
		}
		return
	}

	if change := listenerChange(p.snap, newListener(p.snap, want), have); change != (openstack.ListenerChange{}) {
		p.plan.add(sequenceOf(have.ID), updateListener{id: have.ID, port: want.Port(), have: have, change: change})
	}
	p.ready[want.Port()] = readyListener{ref: existing(have.ID), poolID: have.PoolID}
	p.certificates.converge(want, have)
	if dedicated {
		p.pools.convergeDedicated(want.pool, have, affinityHeld)
	} else if !want.setsPoolAfterPolicies() {
		p.useStandalonePool(want)
	}
}

// add plans a listener for a port that has none.
func (p *listenerPlanner) add(want *wantedListener) {
	if !want.pool.Dedicated {
		p.createWithPool(want, p.pools.standalone[want.pool.Key])
		return
	}
	listener := p.create(want, ref{})
	p.pools.addUnder(want.pool, listener)
}

// create plans a listener with a default pool, which may be the zero value.
func (p *listenerPlanner) create(want *wantedListener, pool ref) ref {
	secrets := p.certificates.secretsFor(want)
	op := p.plan.add(sequenceOfPort(want.Port()), createListener{
		request: newListener(p.snap, want), pool: pool, secrets: secrets,
	})
	op.needCreators(secrets...)
	p.ready[want.Port()] = readyListener{ref: createdBy(op)}
	return createdBy(op)
}

// createWithPool plans a listener for a pool that exists, or that earlier operations fill.
func (p *listenerPlanner) createWithPool(want *wantedListener, pool readyPool) {
	var listener ref
	switch {
	case want.setsPoolAfterPolicies():
		listener = p.create(want, ref{})
	case p.sharesPortNumber(want.Port()) && pool.ref != (ref{}):
		// Octavia answers 500 to a new listener that names its pool, if another transport has the same port number.
		listener = p.create(want, ref{})
		p.plan.add(sequenceOfPort(want.Port()), setDefaultPool{listener: listener, port: want.Port(), pool: pool.ref})
	default:
		listener = p.create(want, pool.ref)
	}
	pool.neededBy(listener.createdBy)
}

// useStandalonePool turns a listener that is ready to its default pool, unless it has that already.
func (p *listenerPlanner) useStandalonePool(want *wantedListener) {
	listener, pool := p.ready[want.Port()], p.pools.standalone[want.pool.Key]
	if pool.ref == existing(listener.poolID) {
		return
	}
	change := setDefaultPool{listener: listener.ref, port: want.Port(), pool: pool.ref, formerPoolID: listener.poolID}
	op := p.plan.add(sequenceOfPort(want.Port()), change)
	pool.neededBy(op)
}

// sharesPortNumber reports whether the load balancer has, or is to get, a port's number with another transport too.
func (p *listenerPlanner) sharesPortNumber(port model.Port) bool {
	return slices.ContainsFunc([]model.Transport{model.TCP, model.UDP, model.SCTP}, func(transport model.Transport) bool {
		other := model.Port{Transport: transport, Number: port.Number}
		return other != port && p.isTaken(other)
	})
}

// isTaken reports whether some listener holds a port, or is to get it.
func (p *listenerPlanner) isTaken(port model.Port) bool {
	return p.snap.children.byPort[port] != nil || p.snap.wanted.byPort[port] != nil
}

// replace has the pool ready before the old listener makes way, so that the port is closed for one write only.
func (p *listenerPlanner) replace(want *wantedListener, old openstack.Listener, reason string) {
	in := sequenceOfPort(want.Port())
	swapListeners := func(pool readyPool) {
		secrets := p.certificates.secretsFor(want)
		op := p.plan.add(in, deleteListener{listener: old, reason: reason})
		op.needCreators(secrets...)
		pool.neededBy(op)
		p.createWithPool(want, pool)
	}

	if !want.pool.Dedicated {
		swapListeners(p.pools.standalone[want.pool.Key])
		return
	}
	if p.snap.settings.SerialAPICalls { // such a provider has no pool without a listener
		p.remove(in, old, reason)
		p.add(want)
		return
	}

	pool := p.snap.children.poolsByKey[want.pool.Key]
	p.pools.giveOwnName(want.pool, pool)
	if canServe(pool, want.pool) {
		swapListeners(readyPool{ref: existing(pool.ID)})
	} else {
		p.pools.swap(want.pool, pool, swapListeners)
	}
}

// canServe reports whether an existing pool, which may be nil, can be given to a new listener as it is.
func canServe(have *inventory.PoolTree, want *wantedPool) bool {
	return have != nil && have.Protocol == want.Protocol && have.Status == openstack.ProvisioningActive
}

// try makes and deletes a listener without a pool on a spare port, where it admits nobody. Only that shows whether
// Octavia takes its protocol and certificate, which must be known before the listener that serves makes way.
func (p *listenerPlanner) try(want *wantedListener) {
	spare := model.Port{Transport: want.Port().Transport, Number: math.MaxUint16}
	for p.isTaken(spare) {
		spare.Number--
	}

	trial := createListener{
		request: newListener(p.snap, want), secrets: p.certificates.secretsFor(want), trialFor: want.Port(),
	}
	trial.request.Port = spare.Number
	if p.snap.features.allowedCIDRs() {
		trial.request.AllowedCIDRs = nobody(p.snap.loadBalancer)
	}

	in := sequenceOfPort(want.Port())
	created := p.plan.add(in, trial)
	created.needCreators(trial.secrets...)
	p.plan.add(in, deleteTrialListener{trial: trial, listener: createdBy(created)})
}
