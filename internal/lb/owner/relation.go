package owner

import (
	"slices"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// Relation is how one owner stands to one load balancer.
type Relation struct {
	// LoadBalancer is the zero value if the owner has none.
	LoadBalancer openstack.LoadBalancer
	Role         Role
	// Claimed tells that the load balancer carries this cluster's claim for the owner.
	Claimed bool
	// Joined tells that the owner uses the load balancer already, with a claim or under its name alone.
	Joined bool
	// AddressShown tells that the owner shows a VIP or the floating IP of the load balancer.
	AddressShown bool
	// FormerTag is the owner's tag from before the cluster was renamed, if the load balancer still has that.
	FormerTag string
	// OtherCluster is the ID of another cluster that claims the load balancer for an object of the same name.
	OtherCluster string

	id *Identity
}

// Unrelated returns the Relation of an owner that has no load balancer.
func (id *Identity) Unrelated() *Relation { return &Relation{id: id} }

// RelationTo reads the marks and names on a load balancer. floating holds the project's floating IPs.
func (id *Identity) RelationTo(b openstack.LoadBalancer, floating []openstack.FloatingIP) *Relation {
	r := &Relation{LoadBalancer: b, AddressShown: id.showsAddressOf(b, floating), id: id}

	var rivalCluster string
	for _, found := range claimsOn(b) {
		switch {
		case id.made(found):
			r.Role, r.Claimed, r.Joined = found.role, true, true
		case found.key == id.key:
			rivalCluster = found.clusterID
		}
	}

	named := b.Name == id.Tag || slices.Contains(b.Tags, id.Tag)
	if rivalCluster != "" && named && !r.Claimed {
		r.OtherCluster = rivalCluster
		return r
	}

	servedHere := r.AddressShown && id.want.Record.HasStatus
	mayBeRenamed := !named && rivalCluster == ""
	if mayBeRenamed && (r.Claimed || servedHere) {
		r.FormerTag = id.formerTag(b)
	}

	if !r.Claimed {
		r.inferFromNames(named)
	}
	return r
}

func (id *Identity) showsAddressOf(b openstack.LoadBalancer, floating []openstack.FloatingIP) bool {
	record := id.want.Record
	if f := b.FloatingIPAmong(floating); f != nil && record.Shows(f.Address) {
		return true
	}
	return slices.ContainsFunc(b.VIPs(), func(vip openstack.VIP) bool { return record.Shows(vip.Address) })
}

// formerTag returns the name or tag on a load balancer that differs from the owner's only in the cluster's name.
// It returns "" unless there is exactly one.
func (id *Identity) formerTag(b openstack.LoadBalancer) string {
	var found []string
	for _, name := range append([]string{b.Name}, b.Tags...) {
		parsed, ok := ParseName(name)
		if ok && parsed.Owner.Key() == id.key && !slices.Contains(found, name) {
			found = append(found, name)
		}
	}

	if len(found) != 1 {
		return ""
	}
	return found[0]
}

// Claim returns the mark which says that the owner uses the load balancer.
func (r *Relation) Claim() string {
	id := r.id
	return claim{role: r.Role, clusterID: id.cluster.IDs[0], key: id.key, uidHash: shortHash(id.want.Owner.UID)}.String()
}

// HasMark reports whether the load balancer carries a mark.
func (r *Relation) HasMark(mark string) bool { return slices.Contains(marksOn(r.LoadBalancer), mark) }

func (r *Relation) isOwnTag(tag string) bool {
	if tag == "" {
		return false
	}
	return tag == r.id.Tag || tag == r.FormerTag
}

// WithoutOwner returns a resource's tags less the owner's tag and marks. It also drops the empty tag, which stands in
// for an empty list.
func (r *Relation) WithoutOwner(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool {
		return tag == "" || r.isOwnTag(tag) || r.id.ownsMark(tag)
	})
}

// OtherUsers returns the tags of the other owners on the load balancer.
func (r *Relation) OtherUsers() []string {
	return slices.DeleteFunc(Tags(r.LoadBalancer.Tags), r.isOwnTag)
}

// OwnsName reports whether the name of a Listener, Pool or Monitor is one that the owner would give.
func (r *Relation) OwnsName(kind, name string) bool {
	return isChildOf(r.id.Tag, kind, name) || isChildOf(r.FormerTag, kind, name)
}

// IsNamedByKey reports whether a pool has the name that the owner gives one which stands alone.
func (r *Relation) IsNamedByKey(poolName string) bool {
	return r.OwnsName(Pool, poolName) && strings.HasPrefix(partOf(Pool, poolName), keyPartPrefix)
}

// CurrentName returns the name that a child should have after the cluster was renamed. Any other name stays.
func (r *Relation) CurrentName(kind, name string) string {
	if !isChildOf(r.FormerTag, kind, name) {
		return name
	}
	return childName(kind, partOf(kind, name), r.id.Tag)
}

// OwnsListener decides by the listener's tag or, if it has none, by its name.
func (r *Relation) OwnsListener(l openstack.Listener) bool {
	if tags := Tags(l.Tags); len(tags) > 0 {
		return r.Joined && slices.ContainsFunc(tags, r.isOwnTag)
	}
	if r.OwnsName(Listener, l.Name) {
		return r.Joined
	}
	return r.adoptsUnmarked(l)
}

// OwnsPolicy reports whether a policy on one of the owner's listeners was made for the owner, and not by a person.
func (r *Relation) OwnsPolicy(policy openstack.Policy) bool {
	return policy.Name == PolicyName || r.isPredecessorsPolicy(policy)
}

// HandMadeListener returns one of the listeners that a person has added to the load balancer, or nil.
func (r *Relation) HandMadeListener(listeners []openstack.Listener) *openstack.Listener {
	for _, l := range listeners {
		if isHandMade(l) && !r.OwnsListener(l) {
			return &l
		}
	}
	return nil
}

// IsLastUser reports whether no other owner needs the load balancer once this one has left.
func (r *Relation) IsLastUser(listeners []openstack.Listener, directory model.Directory) bool {
	b := r.LoadBalancer
	isGuestOfPerson := r.Role.Guest && !IsName(b.Name)
	if isGuestOfPerson || r.hasOtherUser(b.Tags, directory) {
		return false
	}

	for _, l := range listeners {
		// A guest cannot tell whose an untagged listener is. It may be that of the owner that the load balancer has.
		mayBeHosts := r.Role.Guest && len(Tags(l.Tags)) == 0 && !r.OwnsListener(l)
		if mayBeHosts || r.hasOtherUser(l.Tags, directory) {
			return false
		}
	}
	return true
}

// hasOtherUser reports whether some of the tags stand for another owner that is still there.
func (r *Relation) hasOtherUser(tags []string, directory model.Directory) bool {
	// Octavia takes no write to a load balancer in ERROR, so an owner that left meanwhile could not remove its tags.
	mayHaveStaleTags := r.LoadBalancer.Status == openstack.ProvisioningError

	return slices.ContainsFunc(Tags(tags), func(tag string) bool {
		isStale := mayHaveStaleTags && r.hasDeparted(tag, directory)
		return !r.isOwnTag(tag) && !isStale
	})
}

// hasDeparted reports whether a tag is proved to stand for an object of this cluster that no longer wants a load
// balancer. The cluster's name in the tag is no proof, so the claims that go with it must all be this cluster's.
func (r *Relation) hasDeparted(tag string, directory model.Directory) bool {
	cluster := r.id.cluster
	names, _ := ParseName(tag)
	if names.Cluster != cluster.Name || directory.WantsLoadBalancer(names.Owner) {
		return false
	}

	claims := slices.DeleteFunc(claimsOn(r.LoadBalancer), func(c claim) bool { return c.key != names.Owner.Key() })
	return len(claims) > 0 && cluster.madeAll(claims)
}

// madeAll reports whether none of the claims is another cluster's.
func (c Cluster) madeAll(claims []claim) bool {
	return !slices.ContainsFunc(claims, func(found claim) bool { return !c.hasID(found.clusterID) })
}

// creatorKey returns the key of the owner that a load balancer was made for, which may be gone. It is empty for a load
// balancer that a person made.
func creatorKey(b openstack.LoadBalancer) string {
	for _, found := range claimsOn(b) {
		if !found.role.Guest {
			return found.key
		}
	}
	if names, ok := ParseName(b.Name); ok {
		return names.Owner.Key()
	}
	return ""
}
