package owner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// Decision says whether a floating IP that is no longer needed goes back to the cloud, and why or why not.
type Decision struct {
	Release bool
	Reason  string
}

// decideRelease is the one decision on whether a floating IP is released. A released address cannot be had again, so
// every doubt keeps it. The first case that applies decides.
//
// The question is asked when a load balancer is deleted (lb/plan_removal.go), when its owner turns internal, moves to
// another address or has a spare one (lb/plan_address.go), and when a whole cluster is deleted (footprint.go).
func decideRelease(f addressFacts) Decision {
	keep := func(reason string) Decision { return Decision{Reason: reason} }
	release := func(reason string) Decision { return Decision{Release: true, Reason: reason} }

	switch {
	case f.markedKept:
		return keep("it is marked as kept")
	case f.requested:
		return keep("an object asks for it, as by spec.loadBalancerIP")
	case f.keepAsked:
		return keep("an object has the annotation keep-floatingip, or the parameter keepFloatingIP")
	case f.origin == originUser:
		return keep("it was not allocated for a Service")
	case f.place == placeElsewhere:
		return keep("it is in use on another port")
	case f.origin == originUID:
		return release("it was allocated for the " + cmp.Or(f.ownerKind, model.KindService))
	case f.place == placeDetached:
		return keep("it is detached, and may have been kept on purpose")
	case f.origin == originOther:
		return keep("it was allocated for another object")
	case f.olderThanLoadBalancer:
		return keep("it is older than the load balancer, so it was brought there")
	default:
		return release("it was allocated for the load balancer")
	}
}

// addressFacts is all that the release of a floating IP depends on.
type addressFacts struct {
	// ownerKind is for the reason alone. It is empty if several owners give the address up.
	ownerKind  string
	markedKept bool
	// requested tells that some object asks for this very address.
	requested bool
	// keepAsked tells that some object which uses the address asks to keep it.
	keepAsked bool
	origin    addressOrigin
	place     addressPlace
	// olderThanLoadBalancer tells that the address existed before the load balancer that it is on.
	olderThanLoadBalancer bool
}

// addressOrigin is whom a floating IP was allocated for, as seen by the owner that no longer needs it.
type addressOrigin int

const (
	// originUser is an address without a controller's description.
	originUser addressOrigin = iota
	// originOther is one that was allocated for another owner, or in another cluster.
	originOther
	// originName is one whose description names the owner that the load balancer was made for, but lacks its UID.
	originName
	// originUID is one whose mark holds the owner's UID.
	originUID
)

// addressPlace is where a floating IP leads.
type addressPlace int

const (
	placeElsewhere addressPlace = iota
	placeDetached
	placeOwnLoadBalancer
)

// DecideRelease decides on a floating IP that the owner no longer needs.
func (r *Relation) DecideRelease(f openstack.FloatingIP, directory model.Directory) Decision {
	want := r.id.want
	user := addressUser{
		loadBalancer: r.LoadBalancer,
		creatorKey:   r.id.key,
		guest:        r.Role.Guest,
		hasUID:       func(uid string) bool { return uid == want.Owner.UID },
	}
	if r.Role.Guest {
		user.creatorKey = creatorKey(r.LoadBalancer)
	}

	facts := r.id.cluster.addressFacts(f, user, directory)
	facts.ownerKind = want.Owner.Kind
	facts.addKeepRequests(f, want) // the directory may lack the owner, which can be gone from the API server by now
	return decideRelease(facts)
}

// addressUser is who gives up an address: one owner, or all of a cluster's owners on a load balancer.
type addressUser struct {
	// loadBalancer is the zero value if there is none.
	loadBalancer openstack.LoadBalancer
	// creatorKey is the key of the owner that the load balancer was made for.
	creatorKey string
	// guest is set if that is another owner, whose address goes with the last guest.
	guest  bool
	hasUID func(uid string) bool
}

// addressFacts gathers the facts from the cloud's marks, and from what the cluster's objects ask for.
func (c Cluster) addressFacts(f openstack.FloatingIP, user addressUser, directory model.Directory) addressFacts {
	allocation, isOfIngress := ingressAllocation(f.Description)
	if !isOfIngress {
		allocation = AllocationOf(f)
	}
	facts := addressFacts{markedKept: allocation.Kept, origin: c.originOf(allocation, user)}
	concerned := model.Query{Address: f.Address, UID: allocation.UID}

	switch {
	case f.PortID == "":
		facts.place = placeDetached
	case user.loadBalancer.Carries(f):
		facts.place = placeOwnLoadBalancer
		concerned.LoadBalancerID = user.loadBalancer.ID

		// Neutron and Octavia both count whole seconds, so one second of difference says nothing.
		latest := f.CreatedAt.Add(time.Second)
		facts.olderThanLoadBalancer = !f.CreatedAt.IsZero() && latest.Before(user.loadBalancer.CreatedAt.Time)
	}

	for _, want := range directory.Find(concerned) {
		facts.addKeepRequests(f, want)
	}
	return facts
}

func (facts *addressFacts) addKeepRequests(f openstack.FloatingIP, want *model.LoadBalancer) {
	if want.Address.Requested == f.Address {
		facts.requested = true
	}
	if want.Address.Floating.Keep {
		facts.keepAsked = true
	}
}

func (c Cluster) originOf(a Allocation, user addressUser) addressOrigin {
	switch {
	case !a.ByController():
		return originUser
	case a.UID != "" && user.hasUID(a.UID):
		return originUID
	case a.Key != "" && a.Key == user.creatorKey && c.isClusterOf(a, user):
		return originName
	default:
		return originOther
	}
}

// isClusterOf reports whether an address was allocated in the cluster of the owner that its load balancer was made for.
func (c Cluster) isClusterOf(a Allocation, user addressUser) bool {
	if c.hasID(a.ClusterID) {
		return true
	}
	// cloud-provider-openstack writes no cluster ID, and the creator of a shared load balancer may be in any cluster.
	onlyNameCounts := a.ClusterID == "" || user.guest

	// After a cluster is renamed, the descriptions of the address and of the load balancer still have the old name.
	creator, _ := ParseName(user.loadBalancer.Name)
	sameName := slices.Contains([]string{"", c.Name, creator.Cluster}, a.ClusterName) ||
		strings.Contains(user.loadBalancer.Description+" ", fromCluster+a.ClusterName+" ")
	return onlyNameCounts && sameName
}
