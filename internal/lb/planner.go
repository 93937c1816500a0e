package lb

import (
	"errors"
	"fmt"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// planner decides in which order the parts of a load balancer are dealt with. Each part has a planner of its own, and
// all add to one Plan. None can reach the cloud.
//
// Two rules keep clients out when things go wrong:
//
//   - What closes or narrows is planned whatever else is wrong with the request, and needs no other write.
//   - Nothing opens in the same round as what must restrict it. It opens once a read shows the restriction.
type planner struct {
	snap *snapshot
	plan *Plan

	holds        *holds
	loadBalancer *loadBalancerPlanner
	listeners    *listenerPlanner
	pools        *poolPlanner
	policies     *policyPlanner
	certificates *certificatePlanner
	address      *addressPlanner
	group        *groupPlanner
	probes       *probePlanner
}

func newPlanner(snap *snapshot) *planner {
	plan := &Plan{LoadBalancerID: snap.loadBalancer.ID}
	holds := &holds{snap: snap, plan: plan}
	probes := &probePlanner{snap: snap, plan: plan, edits: map[string]*poolEdit{}}
	members := &memberPlanner{snap: snap, plan: plan, holds: holds, probes: probes}
	monitors := &monitorPlanner{snap: snap, plan: plan, holds: holds, probes: probes}
	pools := &poolPlanner{snap: snap, plan: plan, holds: holds, probes: probes, members: members, monitors: monitors}
	certificates := &certificatePlanner{snap: snap, plan: plan, holds: holds, chosen: map[string]ref{}}
	listeners := &listenerPlanner{
		snap: snap, plan: plan, holds: holds, pools: pools, certificates: certificates,
		ready: map[model.Port]readyListener{},
	}

	return &planner{
		snap:         snap,
		plan:         plan,
		holds:        holds,
		loadBalancer: &loadBalancerPlanner{snap: snap, plan: plan, holds: holds},
		listeners:    listeners,
		pools:        pools,
		policies:     &policyPlanner{snap: snap, plan: plan, holds: holds, pools: pools, listeners: listeners},
		certificates: certificates,
		address:      &addressPlanner{snap: snap, plan: plan, holds: holds},
		group:        &groupPlanner{snap: snap, plan: plan},
		probes:       probes,
	}
}

// planEnsure is the plan of an owner that wants a load balancer.
func planEnsure(snap *snapshot) *Plan {
	if err := snap.accessRefusal(); err != nil {
		return &Plan{LoadBalancerID: snap.loadBalancer.ID, Err: err}
	}

	p := newPlanner(snap)
	for _, ignored := range snap.want.Ignored {
		p.plan.notice(reasonSettingIgnored, "%v", ignored)
	}
	if snap.loadBalancer.Status == openstack.ProvisioningError {
		p.planInError()
	} else {
		p.planWritable()
		p.probes.protect()
	}

	// A wish to keep an address is recorded before all else, and also while the request is faulty.
	keep := newPlanner(snap)
	keep.address.markAllKept()
	p.plan.Operations = slices.Concat(keep.plan.Operations, p.plan.Operations)
	return p.plan.link()
}

// planFormer is the plan for a load balancer that the owner has failed to move away from. It opens nothing there.
func planFormer(snap *snapshot) *Plan {
	p := newPlanner(snap)
	if snap.accessRefusal() != nil {
		return p.plan
	}

	p.plan.fail(fmt.Errorf("the %s names another load balancer", snap.kind()))
	p.address.withdraw()
	p.planWithoutOpening()
	p.probes.protect()
	return p.plan.link()
}

// planKeepAlone records the wish to keep an address while nothing is known of the load balancer. With no decision on
// ownership, it touches only an address that has the owner's UID, or that an earlier pass has seen as seenID.
func planKeepAlone(snap *snapshot, seenID string) *Plan {
	p := newPlanner(snap)
	want := snap.want.Address
	for _, f := range snap.floating {
		isOwn := f.ID == seenID || snap.identity.HasUID(f)
		isWanted := want.Floating.Keep || f.Address == want.Requested
		if isOwn && isWanted {
			p.address.markKept(f)
		}
	}
	return p.plan.link()
}

// planInError handles a load balancer in ERROR, which Octavia lets a project only delete.
func (p *planner) planInError() {
	p.loadBalancer.deleteIfNeverServed()
	if !p.plan.deletesLoadBalancer() {
		p.address.withdraw() // the floating IP is Neutron's, and can be taken off all the same
	}
}

// planWritable handles a load balancer that takes writes, or that does not exist yet.
func (p *planner) planWritable() {
	snap := p.snap
	unmet := p.findUnmetRequests()
	p.plan.Err = errors.Join(slices.Concat(snap.want.Problems, snap.problems, unmet)...)

	if err := snap.unenforceableRanges(); err != nil {
		if !snap.holdsChanges() {
			p.planClosed(err)
			return
		}
		p.plan.notice(reasonRangesIgnored, "The load balancer is open to everyone, as it was before the takeover: %v", err)
	}

	stillPublic := p.address.withdraw()
	switch {
	case snap.presentsCertificates() && openstack.Is(snap.certificates.err, openstack.Unavailable):
		p.planWithoutBarbican()
	case p.plan.Err != nil:
		p.planWithoutOpening()
	case stillPublic || len(p.group.tooWideRules()) > 0:
		p.planWithoutOpening()
		p.planFirstClaim()
	default:
		p.planEverything()
	}
}

// findUnmetRequests returns what this cloud or this load balancer cannot do, before anything is written.
func (p *planner) findUnmetRequests() []error {
	snap := p.snap
	problems := slices.Concat(checkListeners(snap), checkPools(snap))
	addressProblem := p.address.checkRequested()
	for _, problem := range []error{checkSharing(snap), addressProblem} {
		if problem != nil {
			problems = append(problems, problem)
		}
	}

	lacksFloatingIP := snap.wantsFloatingIP() && snap.attachedFloatingIP() == nil
	if !snap.exists() || lacksFloatingIP {
		problems = slices.Concat(snap.want.PlacementDoubts, problems)
	}
	if !snap.exists() {
		problems = append(problems, checkCanCreate(snap)...)
	}
	return problems
}

// planEverything narrows the source ranges first. Then the security group admits new ports, the listeners are built,
// and the address is published. What is no longer wanted goes last.
func (p *planner) planEverything() {
	snap := p.snap
	noteLimits(snap, p.plan, p.holds)
	p.listeners.narrowAndWiden()

	createdWithChildren := false
	if !snap.exists() {
		createdWithChildren = p.loadBalancer.create()
		if snap.provider.mayBeOVN {
			return // the next round sees which provider Octavia has chosen
		}
	}
	if snap.want.Address.Internal {
		p.address.converge()
	}
	p.group.open()

	var keptIDs map[string]bool
	if !createdWithChildren {
		start := p.plan.position()
		p.pools.removeSpare()
		p.pools.convergeStandalone()
		keptIDs = p.listeners.convergeAll()
		p.policies.convergeAll()
		p.plan.sortByUrgencySince(start)
	}
	if !snap.want.Address.Internal && !p.mustRestrictFirst() {
		p.address.converge()
	}

	p.listeners.removeWhere(func(l openstack.Listener) bool { return !keptIDs[l.ID] })
	p.certificates.removeUnused()
	p.group.cleanUp()
	if snap.exists() {
		p.loadBalancer.claim()
	}
}

// mustRestrictFirst reports whether a new floating IP must wait until all that restricts the owner is seen to be in
// force. It must be asked after the security group is planned.
func (p *planner) mustRestrictFirst() bool {
	snap := p.snap
	if snap.attachedFloatingIP() != nil {
		return false
	}
	if snap.filtersByRules() && !p.group.isInForce() {
		return true
	}

	return slices.ContainsFunc(snap.children.ownListeners, func(l openstack.Listener) bool {
		return p.listeners.isUnwanted(l) || snap.sourceRanges().admitsTooMany(l) || p.listeners.lacksTLS(l)
	})
}

// planWithoutOpening is the plan for a request that is faulty, or that waits for a restriction. It closes what is no
// longer wanted, renews certificates, and has the members follow the Nodes and node ports. All else stays as it is.
func (p *planner) planWithoutOpening() {
	snap := p.snap
	p.listeners.narrowOnly()
	p.group.followWithoutOpening()
	p.certificates.renewAll()

	if len(snap.children.ownListeners) > 0 && !snap.want.Nodes.Selector.Broken {
		p.group.addToMembers()
		p.pools.followMembersOfAll()
	}

	p.policies.turnToRefusals()
	p.policies.removeDropped()
	p.listeners.unsetDroppedPools()
	p.listeners.removeWhere(p.listeners.isUnwanted)
	p.group.removeUnusedRules(p.listeners.isUnwanted)
}

// planWithoutBarbican only narrows the source ranges. Octavia fetches all certificates at each change of a load
// balancer, and closes the listeners for which that fails.
func (p *planner) planWithoutBarbican() {
	p.plan.fail(fmt.Errorf("changes wait, since Octavia would close the ports with TLS: %w", p.snap.certificates.err))
	p.listeners.narrowOnly()
}

// planFirstClaim claims an adopted load balancer in a round that opens nothing. The claim must name every request that
// the takeover holds back, and only a whole plan finds them all.
func (p *planner) planFirstClaim() {
	if !p.snap.exists() || p.snap.relation.Claimed {
		return
	}

	whole := newPlanner(p.snap)
	whole.planEverything()
	p.holds.marks = whole.holds.marks
	p.loadBalancer.claim()
}

// planClosed keeps an owner whose source ranges cannot be enforced from being open to everyone.
func (p *planner) planClosed(cause error) {
	kind := p.snap.kind()
	p.plan.notice(reasonRangesIgnored, "The %s is not published: %v", kind, cause)
	p.plan.fail(fmt.Errorf("the %s is not published: %w", kind, cause))

	start := p.plan.position()
	for _, l := range p.snap.children.ownListeners {
		p.listeners.remove(sequenceOf(l.ID), l, "its source ranges cannot be enforced")
	}
	p.plan.markClosingSince(start)

	p.address.withdraw()
	p.plan.Status = &model.Status{}
}
