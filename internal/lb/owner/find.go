package owner

import (
	"cmp"
	"slices"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// Finding is the outcome of looking for an owner's load balancer.
type Finding struct {
	// Relation is nil if the owner has no load balancer.
	Relation *Relation
	// Unused are claimed for the owner but not in use: the twin from a create whose answer was lost, or a load balancer
	// that the owner has moved away from.
	Unused []openstack.LoadBalancer
	// Lost is set if the owner names a load balancer that does not exist.
	Lost bool
	// SameNameID is the ID of an unclaimed load balancer that has the owner's name.
	SameNameID string
	// Refusal says why no load balancer may be used or made.
	Refusal error
}

// candidates are the load balancers that an owner may have, by the strength of the evidence.
type candidates struct {
	// named is the one whose ID the owner names.
	named   *Relation
	claimed []*Relation
	// rebuilt has taken over the address of a shared load balancer that was deleted.
	rebuilt   *Relation
	adoptable []*Relation
}

// Find picks the owner's load balancer from those of the project. A name alone never suffices: an unclaimed one is
// taken only if the owner points at it, by ID or by address, or if its name holds the owner's UID.
// Whether the owner may use what is found is for Relation.Refusal to say.
func (id *Identity) Find(all []openstack.LoadBalancer, floating []openstack.FloatingIP) Finding {
	namesOne := id.want.Record.LoadBalancerID != ""
	found := id.candidatesAmong(all, floating)
	finding := Finding{Lost: namesOne && found.named == nil, SameNameID: id.unclaimedWithSameName(all)}

	unused := found.claimed
	switch {
	case found.named != nil:
		finding.Relation = found.named
	case len(found.claimed) > 0 && !found.claimed[0].Role.Guest:
		finding.Relation, unused = found.claimed[0], found.claimed[1:]
	case namesOne:
		finding.Relation = found.rebuilt
	case len(found.adoptable) == 1:
		finding.Relation = found.adoptable[0]
	case len(found.adoptable) > 1:
		finding.Refusal = fault.Errorf("load balancers %s and %s both fit the %s",
			found.adoptable[0].LoadBalancer.ID, found.adoptable[1].LoadBalancer.ID, id.want.Owner.Kind).
			WithFix("put the right one's ID in the annotation %s", id.want.SettingNames.LoadBalancerID)
	}

	for _, r := range unused {
		finding.Unused = append(finding.Unused, r.LoadBalancer)
	}
	if finding.Relation == nil && finding.Refusal == nil {
		finding.Refusal = id.checkPortIsFree(all)
	}
	return finding
}

func (id *Identity) candidatesAmong(all []openstack.LoadBalancer, floating []openstack.FloatingIP) candidates {
	var found candidates
	mayConcern := id.roughFilter(floating)
	for _, b := range all {
		if !mayConcern(b) {
			continue
		}

		r := id.RelationTo(b, floating)
		switch {
		case b.ID == id.want.Record.LoadBalancerID:
			found.named = r
		case r.OtherCluster != "":
		case r.replacesSharedOne(all):
			found.rebuilt = r
		case r.Claimed:
			found.claimed = append(found.claimed, r)
		case r.isAdoptable():
			found.adoptable = append(found.adoptable, r)
		}
	}

	slices.SortStableFunc(found.claimed, func(a, b *Relation) int { return compareClaimed(a, b, floating) })
	return found
}

// compareClaimed puts the load balancer first that clients are most likely to use, and then the oldest.
func compareClaimed(a, b *Relation, floating []openstack.FloatingIP) int {
	weight := func(r *Relation) int {
		sum := 0
		if !r.Role.Guest {
			sum += 4
		}
		if r.AddressShown {
			sum += 2
		}
		if r.LoadBalancer.FloatingIPAmong(floating) != nil {
			sum++
		}
		return sum
	}
	return cmp.Or(
		cmp.Compare(weight(b), weight(a)),
		a.LoadBalancer.CreatedAt.Compare(b.LoadBalancer.CreatedAt.Time),
		strings.Compare(a.LoadBalancer.ID, b.LoadBalancer.ID),
	)
}

// roughFilter returns a cheap test, which spares each pass from parsing the marks of every load balancer. It lets
// through all that the owner names or shows an address of, and all that have its name or may have a claim for it.
func (id *Identity) roughFilter(floating []openstack.FloatingIP) func(openstack.LoadBalancer) bool {
	record := id.want.Record
	var shownPortIDs []string
	for _, f := range floating {
		if record.Shows(f.Address) {
			shownPortIDs = append(shownPortIDs, f.PortID)
		}
	}

	inTreeName, keyInClaim := id.inTreeName(), "/"+id.key+"/"
	mayBeClaim := func(text string) bool { return strings.Contains(text, keyInClaim) }
	isShown := func(vip openstack.VIP) bool { return record.Shows(vip.Address) }

	return func(b openstack.LoadBalancer) bool {
		return b.ID == record.LoadBalancerID || b.Name == id.Tag || b.Name == inTreeName ||
			mayBeClaim(b.Description) || slices.ContainsFunc(b.Tags, mayBeClaim) ||
			slices.Contains(shownPortIDs, b.FloatingPortID()) ||
			record.Shows(b.Address) || slices.ContainsFunc(b.AdditionalVIPs, isShown)
	}
}

// replacesSharedOne reports whether a guest should follow its address to this load balancer: the one that it names is
// gone, and this cluster has made this one in its place.
func (r *Relation) replacesSharedOne(all []openstack.LoadBalancer) bool {
	record := r.id.want.Record
	wasServedAtAddress := r.AddressShown && record.HasStatus && record.LoadBalancerID != ""
	if !r.Role.Guest || !wasServedAtAddress {
		return false
	}

	namedOneExists := slices.ContainsFunc(all, func(b openstack.LoadBalancer) bool {
		return b.ID == record.LoadBalancerID
	})
	madeByThisCluster := slices.ContainsFunc(claimsOn(r.LoadBalancer), func(found claim) bool {
		return found.role.Created() && r.id.cluster.hasID(found.clusterID)
	})
	return !namedOneExists && madeByThisCluster
}

// isAdoptable reports whether more than its name says that an unclaimed load balancer is the owner's.
func (r *Relation) isAdoptable() bool {
	if r.Role.Guest {
		return false
	}
	b := r.LoadBalancer

	// An earlier object of this name has left the load balancer to guests, all of which are of this cluster.
	claims := claimsOn(b)
	leftToGuests := len(claims) > 0 && r.id.cluster.madeAll(claims) && !slices.Contains(b.Tags, r.id.Tag)
	return r.AddressShown || b.Name == r.id.inTreeName() || leftToGuests
}

func (id *Identity) unclaimedWithSameName(all []openstack.LoadBalancer) string {
	for _, b := range all {
		if b.Name == id.Tag && len(claimsOn(b)) == 0 {
			return b.ID
		}
	}
	return ""
}

// checkPortIsFree refuses a wanted VIP port that a load balancer has, since that would be a way onto its address.
func (id *Identity) checkPortIsFree(all []openstack.LoadBalancer) error {
	portID := id.want.Placement.PortID
	if portID == "" {
		return nil
	}

	isWanted := func(vip openstack.VIP) bool { return strings.EqualFold(vip.PortID, portID) }
	for _, b := range all {
		if slices.ContainsFunc(b.VIPs(), isWanted) {
			settings := id.want.SettingNames
			return fault.Errorf("port %s is the VIP of load balancer %s", portID, b.ID).
				WithFix("name a free port in the annotation %s, or share that load balancer with %s",
					settings.PortID, settings.LoadBalancerID)
		}
	}
	return nil
}
