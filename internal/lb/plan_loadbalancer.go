package lb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

func (p *planner) ownClaim() string {
	return claim{p.role, p.cluster.IDs[0], p.Key(), shortHash(p.UID)}.mark()
}

// createsInOneRequest is false where a refusal would do harm. Octavia keeps the VIP port of a create whose children
// it refuses, and one that holds a wanted address would block all later tries if it could not be removed.
func (p *planner) createsInOneRequest() bool {
	wantsAddress := slices.ContainsFunc(p.vips, func(v vip) bool { return p.wantedVIP(v).IsValid() })
	return !p.settings.SerialAPICalls && !p.refusedWhole && !p.mayBeOVN && !wantsAddress
}

func (p *planner) planCreate(populated bool) {
	b := openstack.NewLoadBalancer{Name: p.Name(), Description: p.Description(), Provider: p.provider, PortID: p.Placement.PortID}
	if p.features.tags() {
		b.Tags = []string{p.Name(), p.ownClaim()}
	} else {
		b.Description = describeWith(b.Description, []string{p.ownClaim()})
	}
	if p.features.flavors() {
		b.FlavorID = p.Placement.FlavorID
	}
	if p.features.zones() {
		b.Zone = p.Placement.Zone
	}
	p.placeVIPs(&b)
	detail := ""
	if populated {
		b.Listeners = p.populatedListeners()
		detail = fmt.Sprintf("with %d ports on %d Nodes", len(p.Ports), len(p.selected))
	}
	if p.lost {
		p.notice(reasonReplaced, "Load balancer %s was deleted outside Kubernetes; a new one takes its address", p.Spec.LoadBalancerID)
	}
	if p.namesake != "" {
		p.notice(reasonLeftAlone, "Load balancer %s has this Service's name, but nothing shows that it is this cluster's, so a new one is made", p.namesake)
	}
	p.add(Step{Verb: verbCreate, Kind: kindLoadBalancer, Name: b.Name, Detail: detail, do: func(ctx context.Context, x *executor) error {
		err := x.create(ctx, b)
		if p.providerIsGuess && openstack.Is(err, openstack.Invalid) {
			return explainGuessedProvider(b.Provider, err)
		}
		return err
	}})
}

func (p *planner) placeVIPs(b *openstack.NewLoadBalancer) {
	if b.PortID == "" {
		b.SubnetID, b.NetworkID = p.vips[0].SubnetID, p.Placement.NetworkID
	}
	b.Address = p.wantedVIP(p.vips[0])
	for _, v := range p.vips[1:] {
		b.AdditionalVIPs = append(b.AdditionalVIPs, openstack.VIP{SubnetID: v.SubnetID, Address: p.wantedVIP(v)})
	}
}

// canKeepAddress reports whether a load balancer that was deleted can be rebuilt without clients losing its address.
func (p *planner) canKeepAddress() bool {
	if !p.HasStatus || len(p.vips) == 0 {
		return false
	}
	if !p.wantsFloatingIP() {
		return p.wantedVIP(p.vips[0]).IsValid()
	}
	return p.floatingIP(func(f openstack.FloatingIP) bool {
		return f.PortID == "" && p.PointsAt(f.Address) && (f.Address == p.RequestedIP || p.cluster.allocatedFor(f, p.Spec, false))
	}) != nil
}

func (p *planner) populatedListeners() []openstack.NewListener {
	var listeners []openstack.NewListener
	for _, port := range p.Ports {
		pool := p.newPool(port)
		pool.Monitor = p.wantedMonitor(port)
		pool.Members = p.wantedMembers(port, p.monitorPortFor(pool.Monitor))
		listener := p.newListener(port)
		listener.Pool = &pool
		listeners = append(listeners, listener)
	}
	return listeners
}

// planClaim marks an existing load balancer as used by the Service. It must run last, when all holds are known.
// The step goes first, so that nothing is made that a crash would leave unaccounted for; after a change of the
// cluster's name it goes last, because the old tag is what finds the listeners that are not yet renamed.
func (p *planner) planClaim() {
	change, details := p.claimChange()
	if len(details) == 0 {
		return
	}
	step := Step{Verb: verbUpdate, Kind: kindLoadBalancer, Name: p.loadBalancer.ID, Detail: strings.Join(details, ", "), do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdateLoadBalancer(ctx, x.loadBalancer.ID, change))
	}}
	if p.formerName == "" {
		p.Steps = slices.Insert(p.Steps, 0, step)
		return
	}
	p.notice(reasonRename, "The cluster's name has changed: %s becomes %s", p.formerName, p.Name())
	if len(p.Steps) == 0 {
		p.add(step)
	}
}

func (p *planner) claimChange() (change openstack.LoadBalancerChange, details []string) {
	b := p.loadBalancer
	marks := append([]string{p.ownClaim()}, p.held...)
	if p.features.tags() {
		tags := slices.Concat(p.cluster.withoutService(b.Tags, p.standing, p.Spec), []string{p.Name()}, marks)
		if !sameSet(tags, b.Tags) {
			change.Tags, details = &tags, append(details, "ownership tags")
		}
	} else if description := describeWith(b.Description, marks); description != b.Description {
		change.Description, details = &description, append(details, "ownership mark in the description")
	}
	if !p.guest && b.Name != p.Name() && (!p.adopted || b.Name == p.formerName) {
		change.Name, details = new(p.Name()), append(details, "name")
	}
	return change, details
}

// withoutService returns a load balancer's tags less those of one Service.
func (c Cluster) withoutService(tags []string, st *standing, s *spec.Spec) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return tag == "" || st.isOwnTag(s, tag) || c.belongsTo(tag, s.Names) })
}

func sameSet[T comparable](a, b []T) bool {
	within := func(items, set []T) bool {
		return !slices.ContainsFunc(items, func(item T) bool { return !slices.Contains(set, item) })
	}
	return within(a, b) && within(b, a)
}

// renamed returns a child's name under the cluster's present name.
func (p *planner) renamed(kind, name string) string {
	if !spec.IsChildName(name, kind, p.formerName) {
		return name
	}
	index, _, _ := strings.Cut(strings.TrimPrefix(name, kind+"_"), "_")
	return spec.Cut(kind+"_"+index+"_"+p.Name(), spec.MaxText)
}
