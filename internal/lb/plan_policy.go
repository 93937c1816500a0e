package lb

import (
	"cmp"
	"slices"

	"cleat/internal/clip"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// policyPlanner plans the policies of the owner's listeners. A policy is known by its rules, which are never edited.
//
// Between any two writes, each request goes where either the old or the new table sends it:
//
//   - A policy comes into force only with its last rule, since fewer rules match more.
//   - Policies are added and moved from the first to the last, so none gets the requests of one that is yet to come.
//   - The default pool changes next, as if it were the last policy.
//   - Policies are removed after that, from the last to the first, so no request falls to one that is about to go.
//
// Policies that a person has added stay where they are.
type policyPlanner struct {
	snap      *snapshot
	plan      *Plan
	holds     *holds
	pools     *poolPlanner
	listeners *listenerPlanner
}

// convergeAll must follow the listeners. Those with TLS come first, because the others may redirect clients there.
func (p *policyPlanner) convergeAll() {
	for _, withTLS := range []bool{true, false} {
		for _, want := range p.snap.wanted.listeners {
			listener, isReady := p.listeners.ready[want.Port()]
			if isReady && withTLS == (want.Protocol == model.TerminatedHTTPS) {
				p.converge(want, listener)
			}
		}
	}
}

func (p *policyPlanner) converge(want *wantedListener, listener readyListener) {
	table := p.compare(want, listener.ref.id)
	if listener.poolID != "" && !p.hasTLSListener() {
		table = table.withoutRedirectsToTLS()
	}

	writes := p.putInForce(table, listener.ref)
	if want.setsPoolAfterPolicies() {
		p.listeners.useStandalonePool(want)
	}

	// A policy that is replaced goes on serving if Octavia refuses its successor. One that is only dropped goes anyway.
	for _, removal := range p.removeUnwanted(table) {
		for _, write := range writes {
			if isSuccessor(write, removal) {
				removal.Needs = append(removal.Needs, write)
			}
		}
	}
}

// hasTLSListener reports whether the owner had one before the plan. Redirects to a new one follow in the next round.
func (p *policyPlanner) hasTLSListener() bool {
	return slices.ContainsFunc(p.snap.children.ownListeners, func(l openstack.Listener) bool {
		return l.Protocol == model.TerminatedHTTPS
	})
}

// putInForce creates, updates and moves the wanted policies, and returns those operations.
func (p *policyPlanner) putInForce(table policyTable, listener ref) []*Operation {
	start := p.plan.position()
	places := table.places(p.snap.wanted.inherited)
	for i, policy := range table.want.Policies {
		switch j := table.matches[i]; {
		case policy.LeadsToTLS && table.waiting[labelOf(policy)]:
		case j >= 0:
			p.update(table.want, policy, table.have[j].Policy, places[i])
		default:
			p.create(table.want, policy, listener, *places[i])
		}
	}
	return slices.Clone(p.plan.Operations[start:])
}

// isSuccessor reports whether an operation puts a policy in force that comes from the same object as one that goes.
func isSuccessor(write, removal *Operation) bool {
	removed, _ := removal.action.(deletePolicy)
	if removed.condition == "" { // it is not in force, and may be what uses up the quota
		return false
	}

	switch a := write.action.(type) {
	case createPolicyRule:
		return a.label == removed.label
	case updatePolicy:
		return a.label == removed.label
	default:
		return false
	}
}

func (p *policyPlanner) create(want *wantedListener, policy model.Policy, listener ref, at place) {
	name := nameOfPolicy(want, policy)
	in := sequenceOf(name.target())

	// Octavia ignores a policy without rules, so one with a single rule need not start disabled.
	request := openstack.NewPolicy{Name: owner.PolicyName, Description: name.label, Enabled: len(policy.Rules) == 1}
	if p.snap.wanted.inherited {
		request.Name, request.Description = "", p.snap.want.Predecessor.PolicyDescription
	}

	created := p.plan.add(in, createPolicy{
		policyName: name, request: request, listener: listener, action: p.actionOf(policy), place: at,
	})
	created.needCreators(listener)
	p.pools.standalone[policy.PoolKey].neededBy(created)

	for _, rule := range policy.Rules {
		p.plan.add(in, createPolicyRule{policyName: name, policy: createdBy(created), rule: rule})
	}
	if !request.Enabled {
		p.plan.add(in, updatePolicy{policyName: name, policy: createdBy(created), enable: true})
	}
}

func (p *policyPlanner) update(want *wantedListener, policy model.Policy, have openstack.Policy, at *place) {
	name := nameOfPolicy(want, policy)
	change := updatePolicy{policyName: name, policy: existing(have.ID), have: have, enable: !have.Enabled, place: at}
	if action := p.actionOf(policy); !action.isThatOf(have) {
		change.action = &action
		if have.Name == owner.PolicyName {
			change.description = name.label
		}
	}
	if change.changes() == "" {
		return
	}

	op := p.plan.add(sequenceOf(name.target()), change)
	p.pools.standalone[policy.PoolKey].neededBy(op)
}

func (p *policyPlanner) actionOf(policy model.Policy) policyAction {
	pool := poolRef{ref: p.pools.standalone[policy.PoolKey].ref, key: policy.PoolKey}
	return policyAction{pool: pool, redirect: policy.Redirect}
}

func nameOfPolicy(want *wantedListener, policy model.Policy) policyName {
	return policyName{port: want.Port(), label: labelOf(policy), condition: model.Condition(policy.Rules)}
}

// labelOf returns a policy's description in the cloud.
func labelOf(policy model.Policy) string { return clip.End(policy.Label, owner.MaxText) }

// removeUnwanted deletes the owner's policies that match no wanted one, and returns those operations.
func (p *policyPlanner) removeUnwanted(table policyTable) []*Operation {
	var removals []*Operation
	for i, have := range slices.Backward(table.have) {
		stays := slices.Contains(table.matches, i) || table.waiting[have.Description]
		if stays || !p.snap.relation.OwnsPolicy(have.Policy) {
			continue
		}
		held := p.holdRemoval(have)
		if !held {
			removals = append(removals, p.remove(sequenceOf(have.ID), table.want.Port(), have))
		}
	}
	return removals
}

// holdRemoval reports whether a policy stays because it was there at the takeover, although nothing asked for it.
func (p *policyPlanner) holdRemoval(have inventory.PolicyTree) bool {
	if !p.snap.wanted.inherited {
		return false
	}
	return p.holds.hold("policy", have.ID, "remove policy "+have.ID+", which the "+p.snap.kind()+" does not ask for")
}

func (p *policyPlanner) remove(in sequence, port model.Port, have inventory.PolicyTree) *Operation {
	name := policyName{port: port, label: cmp.Or(have.Description, "no known object")}
	if have.Enabled {
		name.condition = conditionOf(have)
	}
	return p.plan.add(in, deletePolicy{policyName: name, id: have.ID})
}

// removeDropped is for a request that is faulty, and so may open nothing. It closes the routes of the objects that no
// longer have any on a listener. An object that was only edited keeps its policies, as their successors must wait.
func (p *policyPlanner) removeDropped() {
	for _, want := range p.snap.wanted.listeners {
		listener := p.snap.children.ownByPort[want.Port()]
		if listener == nil {
			continue
		}

		table := p.compare(want, listener.ID)
		for i, have := range slices.Backward(table.have) {
			hasSameSource := func(policy model.Policy) bool { return labelOf(policy) == have.Description }
			isWanted := slices.Contains(table.matches, i) || slices.ContainsFunc(want.Policies, hasSameSource)
			if !isWanted && have.Name == owner.PolicyName {
				p.remove(sequenceOf(have.ID), want.Port(), have).closes = true
			}
		}
	}
}

// turnToRefusals is for a request that is faulty too. It takes traffic away from the backends that are gone or
// forbidden. It must follow the members of the existing pools.
func (p *policyPlanner) turnToRefusals() {
	p.pools.standalone = map[string]readyPool{}
	for _, want := range p.snap.wanted.listeners {
		listener := p.snap.children.ownByPort[want.Port()]
		if listener == nil || listener.Protocol != want.Protocol {
			continue
		}

		table := p.compare(want, listener.ID)
		for i, policy := range want.Policies {
			j := table.matches[i]
			servesPool := j >= 0 && table.have[j].Enabled && table.have[j].Action == openstack.ActionPool
			if servesPool && !policy.LeadsToTLS && p.refuses(policy.PoolKey) {
				p.pools.ensureExists(p.snap.wanted.poolsByKey[policy.PoolKey])
				p.update(want, policy, table.have[j].Policy, nil)
			}
		}

		if listener.PoolID != "" && p.refuses(want.PoolKey) {
			p.pools.ensureExists(want.pool)
			p.listeners.ready[want.Port()] = readyListener{ref: existing(listener.ID), poolID: listener.PoolID}
			p.listeners.useStandalonePool(want)
		}
	}
}

func (p *policyPlanner) refuses(poolKey string) bool {
	pool := p.snap.wanted.poolsByKey[poolKey]
	return pool != nil && pool.Refuses
}
