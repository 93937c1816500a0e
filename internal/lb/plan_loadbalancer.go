package lb

import (
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// loadBalancerPlanner plans the writes to the load balancer itself.
type loadBalancerPlanner struct {
	snap  *snapshot
	plan  *Plan
	holds *holds
}

// create plans a new load balancer. It reports whether the same request makes the listeners and pools too.
func (p *loadBalancerPlanner) create() (withChildren bool) {
	snap := p.snap
	if snap.lost {
		p.plan.notice(reasonReplaced, "Load balancer %s was deleted outside Kubernetes; a new one takes its address",
			snap.want.Record.LoadBalancerID)
	}
	if snap.sameNameID != "" {
		p.plan.notice(reasonLeftAlone, "Load balancer %s has this %s's name, but nothing shows that it is this cluster's, "+
			"so a new one is made", snap.sameNameID, snap.kind())
	}

	request := p.newLoadBalancer()
	withChildren = p.mayCreateWithChildren()
	if withChildren {
		request.Listeners = p.newChildren()
	}
	p.plan.add(prerequisite, createLoadBalancer{
		request:         request,
		nodeCount:       len(snap.nodes.selected),
		providerIsGuess: snap.provider.isGuess,
		settingNames:    snap.want.SettingNames,
	})
	return withChildren
}

// mayCreateWithChildren reports whether one request can make it all, and whether a refusal would be harmless.
// Octavia keeps the VIP port of a create whose children it refuses. If that port holds an address which is asked for,
// and cannot be removed, it blocks all later tries.
func (p *loadBalancerPlanner) mayCreateWithChildren() bool {
	snap := p.snap
	asksForAddress := slices.ContainsFunc(snap.vips, func(v vip) bool { return snap.wantedVIP(v.family).IsValid() })
	hasStandalonePool := slices.ContainsFunc(snap.wanted.pools, func(pool *wantedPool) bool { return !pool.Dedicated })
	isRouted := slices.ContainsFunc(snap.wanted.listeners, func(l *wantedListener) bool {
		return l.PoolKey == "" || len(l.Policies) > 0 || len(l.Certificates) > 0
	})
	mayBeRefused := snap.settings.SerialAPICalls || snap.refusedWithChildren || snap.provider.mayBeOVN
	return !asksForAddress && !hasStandalonePool && !isRouted && !mayBeRefused
}

// newLoadBalancer returns a request that carries the owner's claim, so that no crash can leave it unmarked.
func (p *loadBalancerPlanner) newLoadBalancer() openstack.NewLoadBalancer {
	snap := p.snap
	placement, primary := snap.want.Placement, snap.vips[0]
	b := openstack.NewLoadBalancer{
		Name:        snap.identity.Tag,
		Description: snap.identity.Names.Description(),
		Provider:    snap.provider.name,
		PortID:      placement.PortID,
		Address:     snap.wantedVIP(primary.family),
	}

	if snap.features.tags() {
		b.Tags = []string{snap.identity.Tag, snap.relation.Claim()}
	} else {
		b.Description = owner.DescribeWith(b.Description, []string{snap.relation.Claim()})
	}
	if snap.features.flavors() {
		b.FlavorID = placement.FlavorID
	}
	if snap.features.zones() {
		b.Zone = placement.Zone
	}

	if b.PortID == "" {
		b.SubnetID, b.NetworkID = primary.subnetID, placement.NetworkID
	}
	for _, v := range snap.vips[1:] {
		b.AdditionalVIPs = append(b.AdditionalVIPs, openstack.VIP{SubnetID: v.subnetID, Address: snap.wantedVIP(v.family)})
	}
	return b
}

// newChildren returns the listeners, each with its pool, members and monitor inside.
func (p *loadBalancerPlanner) newChildren() []openstack.NewListener {
	var listeners []openstack.NewListener
	for _, want := range p.snap.wanted.listeners {
		pool := newPool(p.snap, want.pool)
		pool.Monitor = newMonitor(p.snap, want.pool)
		pool.Members = newMembers(p.snap, want.pool, monitorPortFor(p.snap, pool.Monitor))

		listener := newListener(p.snap, want)
		listener.Pool = &pool
		listeners = append(listeners, listener)
	}
	return listeners
}

// claim marks an existing load balancer as used by the owner. It must be planned last, when all holds are known.
func (p *loadBalancerPlanner) claim() {
	snap := p.snap
	change := p.claimChange()
	if change == (openstack.LoadBalancerChange{}) {
		return
	}
	claim := claimLoadBalancer{id: snap.loadBalancer.ID, have: snap.loadBalancer, change: change}
	op := &Operation{action: claim, sequence: prerequisite}

	// The claim runs first, so that nothing is made that a crash would leave unaccounted for.
	if snap.relation.FormerTag == "" {
		p.plan.Operations = slices.Insert(p.plan.Operations, 0, op)
		return
	}

	// After the cluster was renamed it runs in a round of its own, once all else is done. Until then the former tag is
	// what finds the listeners that still have it.
	p.plan.notice(reasonRename, "The cluster's name has changed: %s becomes %s",
		snap.relation.FormerTag, snap.identity.Tag)
	if len(p.plan.Operations) == 0 {
		p.plan.Operations = append(p.plan.Operations, op)
	}
}

func (p *loadBalancerPlanner) claimChange() openstack.LoadBalancerChange {
	b, relation, tag := p.snap.loadBalancer, p.snap.relation, p.snap.identity.Tag
	marks := append([]string{relation.Claim()}, p.holds.marks...)

	var change openstack.LoadBalancerChange
	if p.snap.features.tags() {
		tags := slices.Concat(relation.WithoutOwner(b.Tags), []string{tag}, marks)
		if !sameSet(tags, b.Tags) {
			change.Tags = &tags
		}
	} else if description := owner.DescribeWith(b.Description, marks); description != b.Description {
		change.Description = &description
	}

	// An adopted load balancer keeps its name, by which the other controller would find it again.
	mayRename := !relation.Role.Adopted || b.Name == relation.FormerTag
	if b.Name != tag && mayRename && !relation.Role.Guest {
		change.Name = &tag
	}
	return change
}

// deleteIfNeverServed deals with a load balancer in ERROR, which may still carry traffic. It is deleted, to be built
// again, only if cleat has made it for this owner alone and no client can know its address.
func (p *loadBalancerPlanner) deleteIfNeverServed() {
	snap := p.snap
	id, record := snap.loadBalancer.ID, snap.want.Record

	// An owner that was served may have been so by another load balancer, which it still shows or which was lost.
	mayBeServedHere := snap.isNamedByOwner() || snap.relation.AddressShown || len(record.Published) == 0
	mayHaveClients := record.Served() && !snap.lost && mayBeServedHere
	createdForOwner := snap.relation.Role.Created()
	shared := len(snap.relation.OtherUsers()) > 0

	if mayHaveClients || !createdForOwner || shared {
		p.plan.Err = fault.Errorf("load balancer %s is in ERROR, and is left as it is because "+
			"it may still carry traffic", id).
			WithFix(`ask the cloud's operator for "openstack loadbalancer failover %s", or delete it with --cascade `+
				"to have it rebuilt on the same address", id)
		return
	}

	p.plan.Err = fault.Errorf("load balancer %s went to ERROR before it ever served, "+
		"and is built again after a pause", id).
		WithFix(askForLog)
	p.plan.add(prerequisite, deleteLoadBalancer{id: id, cascade: true, reason: "it is in ERROR and never served"})
}
