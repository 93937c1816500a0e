package lb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// maxRounds is how often one pass observes, plans and applies before it gives up.
const maxRounds = 8

// nextStepDelay is the pause after an Unfinished pass.
const nextStepDelay = 100 * time.Millisecond

// Ensure makes the cloud match a model. Its Result is of use beside an error too.
func (m *Manager) Ensure(ctx context.Context, want *model.LoadBalancer) (Result, error) {
	return m.EnsureInSteps(ctx, want, 0)
}

// EnsureInSteps is Ensure for a model that may take hundreds of writes, during which Nodes and pods change. Once it has
// worked on routes for the length of a step, it returns an Unfinished result, so that the caller can come back with a
// fresh model. A step of zero has no end.
func (m *Manager) EnsureInSteps(ctx context.Context, want *model.LoadBalancer, step time.Duration) (Result, error) {
	s, err := m.subjectOf(want)
	if err != nil {
		return Result{}, err
	}
	m.memory.noteAge(want)

	p := &pass{manager: m, subject: s, began: time.Now(), step: step, applied: map[operationKey]bool{}}
	err = p.converge(ctx)
	if p.result.Unfinished {
		p.result.Status, p.result.RecheckIn = nil, nextStepDelay
		return p.result, err
	}
	if err != nil && !p.planned {
		keepErr := p.markKeptDespiteFailure(ctx)
		err = errors.Join(err, keepErr)
	}

	// A port that cannot be removed now is tried again later. That is no reason to withhold the address.
	portErr := m.refusedPorts.removeDue(ctx, s.uid(), &p.result)

	if err != nil {
		p.withholdStatus()
		narrowErr := p.narrowFormerLoadBalancers(ctx)
		return p.result.finish(errors.Join(err, narrowErr, portErr))
	}

	m.memory.creates.forget(s.uid())
	for _, b := range p.unused {
		if err := m.leave(ctx, s, b.ID, &p.result); err != nil {
			return p.result.finish(fmt.Errorf("give up the unused load balancer %s: %w", b.ID, err))
		}
	}
	return p.result.finish(portErr)
}

// pass is one run of Ensure.
type pass struct {
	manager *Manager
	subject subject
	began   time.Time
	step    time.Duration
	result  Result

	// unused are the load balancers that the owner leaves once the pass has succeeded.
	unused []openstack.LoadBalancer
	// former are the load balancers that go on serving the owner if the pass fails.
	former []openstack.LoadBalancer
	// latest is the load balancer as the last round left it, if that round has read it after its last write.
	latest *openstack.LoadBalancer

	// planned is set once a round has got as far as a plan.
	planned bool
	// applied holds the operations that succeeded. One that is planned again has not taken effect.
	applied   map[operationKey]bool
	appliedAt time.Time
	// lagRounds counts the rounds that have only waited for Neutron's reads to catch up.
	lagRounds int
	// lookedAgain is set once the pass has used its one extra round for what may have been a race with another writer.
	lookedAgain bool
}

func (p *pass) converge(ctx context.Context) error {
	unlock, err := p.manager.locks.Lock(ctx, p.subject.want.Record.LoadBalancerID)
	if err != nil {
		return err
	}
	defer unlock()

	for round := 0; round < maxRounds+p.lagRounds; round++ {
		again, err := p.round(ctx)
		if !again {
			return err
		}
	}
	return fault.Errorf("load balancer %s keeps changing", p.result.LoadBalancerID).
		WithFix("check whether something else writes to it")
}

// round observes, plans and applies once. It reports whether another round should follow.
func (p *pass) round(ctx context.Context) (again bool, err error) {
	m := p.manager
	found, err := p.find(ctx)
	if err != nil {
		return false, err
	}
	if found.Relation != nil && found.Relation.LoadBalancer.Status.Pending() {
		_, err := m.waiter.await(ctx, found.Relation.LoadBalancer.ID)
		return err == nil, err
	}

	snap, err := m.observer.observe(ctx, p.subject, found)
	if err != nil {
		return false, err
	}
	m.memory.remember(snap)
	if snap.exists() && providerIsAtWork(snap.children.tree, snap.now) {
		_, err := m.waiter.awaitChildren(ctx, &snap.loadBalancer)
		return err == nil, err
	}

	plan := planEnsure(snap)
	p.planned = true
	p.result.LoadBalancerID = plan.LoadBalancerID
	p.result.Status = plan.Status
	p.result.RecheckIn = plan.RecheckIn
	p.result.addNotices(plan.Notices)
	if len(plan.Operations) > 0 {
		return p.apply(ctx, plan, snap.loadBalancer)
	}

	// Octavia marks the children as finished a moment after their load balancer.
	if plan.childPending && p.result.Changed && !p.lookedAgain {
		p.lookedAgain = true
		return true, sleep.For(ctx, time.Second)
	}
	if snap.relation.Claimed {
		p.result.Observation = &Observation{snap: snap, began: p.began}
	}
	return false, plan.Err
}

// find looks for the owner's load balancer. Until a round has settled on one, it also notes the owner's others.
func (p *pass) find(ctx context.Context) (search, error) {
	isFirstLook := p.result.LoadBalancerID == ""
	found, err := p.manager.reader.find(ctx, p.subject, p.result.LoadBalancerID, p.latest)
	p.latest = nil

	if isFirstLook {
		p.former = formerLoadBalancers(found.Finding)
	}
	if err != nil {
		return found, err
	}
	if found.Refusal != nil {
		return found, found.Refusal
	}
	if isFirstLook {
		p.unused = found.Unused
	}
	return found, nil
}

func (p *pass) apply(ctx context.Context, plan *Plan, b openstack.LoadBalancer) (again bool, err error) {
	for _, op := range plan.Operations {
		if p.applied[op.key()] {
			return p.awaitEffect(ctx, plan, op)
		}
	}

	x := p.manager.newExecutor(p.subject, b)
	x.step = p.step
	err = x.apply(ctx, plan)
	p.appliedAt = time.Now()
	p.result.Changed = true
	p.result.LoadBalancerID = x.loadBalancer.ID
	p.result.addNotices(x.notices)

	switch {
	case x.stepEnded:
		p.result.Unfinished = true
		return false, errors.Join(plan.Err, err)
	case err == nil:
		for _, op := range plan.Operations {
			p.applied[op.key()] = true
		}
		if x.isCurrent {
			p.latest = &x.loadBalancer
		}
		return plan.Err == nil, plan.Err
	case len(x.pausedMonitors) > 0:
		// Another round would not know of the monitors that were lost, and so would not report them.
		return false, errors.Join(plan.Err, err)
	case errors.Is(err, errWentToError):
		return true, nil
	case openstack.Is(err, openstack.Conflict) && !p.lookedAgain:
		p.lookedAgain = true
		return true, nil
	default:
		return false, errors.Join(plan.Err, err)
	}
}

// awaitEffect handles an operation that has succeeded and is planned again. For security groups and ports, Neutron's
// reads may just be behind. Any other write was awaited until reads showed it, so it has had no effect.
func (p *pass) awaitEffect(ctx context.Context, plan *Plan, op *Operation) (again bool, err error) {
	readsMayLag := slices.Contains([]string{kindGroup, kindRule, kindPort}, op.Summary().Kind)
	if waited := time.Since(p.appliedAt); readsMayLag && waited < inventory.MaxLag {
		p.lagRounds++
		err := sleep.For(ctx, max(waited/2, time.Second))
		return err == nil, err
	}

	noEffect := fault.Errorf("the cloud accepted the request to %s, but it failed or had no effect", op).
		WithFix("if this repeats, ask the cloud's operator about load balancer %s", p.result.LoadBalancerID)
	return false, errors.Join(plan.Err, noEffect)
}

// withholdStatus keeps a failed pass from publishing an address that does not serve in full. An owner that has an
// address already must follow that address regardless.
func (p *pass) withholdStatus() {
	neverPublished := !p.subject.want.Record.HasStatus
	hasNewAddress := p.result.Status != nil && len(p.result.Status.Addresses) > 0
	formerStillServes := len(p.unused) > 0 && hasNewAddress
	if neverPublished || formerStillServes {
		p.result.Status = nil
	}
}

// markKeptDespiteFailure records the wish to keep an address although the load balancer cannot be read or is stuck.
func (p *pass) markKeptDespiteFailure(ctx context.Context) error {
	m, s := p.manager, p.subject
	if !mayKeepAddress(s.want) {
		return nil
	}

	floating, err := m.reader.listFloatingIPs(ctx)
	if err != nil {
		return fmt.Errorf("mark the address as kept: %w", err)
	}
	snap := m.observer.newSnapshot(s)
	snap.floating = floating

	plan := planKeepAlone(snap, m.memory.sightings.of(s.uid()).floatingID)
	return m.applyOnce(ctx, s, openstack.LoadBalancer{}, plan, &p.result)
}

// formerLoadBalancers returns those that go on serving an owner for as long as the one that it names cannot be used.
func formerLoadBalancers(finding owner.Finding) []openstack.LoadBalancer {
	if finding.Refusal != nil && finding.Relation != nil && finding.Relation.Claimed {
		return append([]openstack.LoadBalancer{finding.Relation.LoadBalancer}, finding.Unused...)
	}
	return finding.Unused
}

// narrowFormerLoadBalancers applies what keeps clients out to the load balancers that the owner has failed to move
// away from.
func (p *pass) narrowFormerLoadBalancers(ctx context.Context) error {
	var errs []error
	for _, b := range p.former {
		if err := p.narrow(ctx, b.ID); err != nil {
			errs = append(errs, fmt.Errorf("narrow the former load balancer %s: %w", b.ID, err))
		}
	}
	return errors.Join(errs...)
}

func (p *pass) narrow(ctx context.Context, id string) error {
	m, s := p.manager, p.subject
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()

	b, err := m.clients.loadBalancers.Get(ctx, id)
	if b == nil || b.Status != openstack.ProvisioningActive {
		return err
	}
	floating, err := m.reader.listFloatingIPs(ctx)
	if err != nil {
		return err
	}

	finding := owner.Finding{Relation: s.identity.RelationTo(*b, floating)}
	snap, err := m.observer.observe(ctx, s, search{Finding: finding, floating: floating})
	if err != nil {
		return err
	}
	return m.applyOnce(ctx, s, *b, planFormer(snap), &p.result)
}
