package lb

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/config"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// addressOrigin is whom a floating IP was allocated for, seen from the Service that no longer needs it.
type addressOrigin int

const (
	// originUser: no controller's description is on it.
	originUser addressOrigin = iota
	// originOther: it was allocated for another Service, or in another cluster.
	originOther
	// originName: its description has the name of the Service that the load balancer was made for, but not the UID.
	originName
	// originUID: its mark holds the UID of the Service.
	originUID
)

// addressPlace is where a floating IP leads.
type addressPlace int

const (
	placeElsewhere addressPlace = iota
	placeDetached
	placeOwnLoadBalancer
)

// addressFacts is all that the release of a floating IP depends on.
type addressFacts struct {
	markedKept bool
	// requested: a Service names it in spec.loadBalancerIP. keepAsked: one that uses it has keep-floatingip.
	requested, keepAsked bool
	origin               addressOrigin
	place                addressPlace
	// olderThanLoadBalancer: it existed before the load balancer that it is on, so somebody brought it there.
	olderThanLoadBalancer bool
}

// releaseRule is a row of releaseRules.
type releaseRule struct {
	applies func(addressFacts) bool
	release bool
	reason  string
}

// releaseRules is the one decision on whether a floating IP that is no longer needed goes back to the cloud, from
// where it cannot be had again. The first row that applies decides.
func releaseRules() []releaseRule {
	const keep, release = false, true
	return []releaseRule{
		{func(f addressFacts) bool { return f.markedKept }, keep, "it is marked as kept"},
		{func(f addressFacts) bool { return f.requested }, keep, "a Service names it in spec.loadBalancerIP"},
		{func(f addressFacts) bool { return f.keepAsked }, keep, "a Service has the annotation keep-floatingip"},
		{func(f addressFacts) bool { return f.origin == originUser }, keep, "it was not allocated for a Service"},
		{func(f addressFacts) bool { return f.place == placeElsewhere }, keep, "it is in use on another port"},
		{func(f addressFacts) bool { return f.origin == originUID }, release, "it was allocated for the Service"},
		{func(f addressFacts) bool { return f.place == placeDetached }, keep, "it is detached, and may have been kept on purpose"},
		{func(f addressFacts) bool { return f.origin == originOther }, keep, "it was allocated for another Service"},
		{func(f addressFacts) bool { return f.olderThanLoadBalancer }, keep, "it is older than the load balancer, so it was brought there"},
		{func(addressFacts) bool { return true }, release, "it was allocated for the load balancer"},
	}
}

func decideRelease(facts addressFacts) releaseRule {
	rules := releaseRules()
	return rules[slices.IndexFunc(rules, func(rule releaseRule) bool { return rule.applies(facts) })]
}

// addressUser is who gives up an address: one Service, or all of a cluster's Services on a load balancer.
type addressUser struct {
	// loadBalancer is the zero value if there is none.
	loadBalancer openstack.LoadBalancer
	// ownerKey is the Service that the load balancer was made for.
	ownerKey string
	// guest is set if that is another Service, whose address goes with the last guest.
	guest  bool
	hasUID func(uid string) bool
}

// addressFacts gathers them from the cloud's marks, and from what the given Services ask.
func (c Cluster) addressFacts(f openstack.FloatingIP, user addressUser, services []*corev1.Service) addressFacts {
	a := allocationOf(f)
	facts := addressFacts{markedKept: a.kept, origin: c.originOf(a, user)}

	switch f.PortID {
	case "":
		facts.place = placeDetached
	case user.loadBalancer.FloatingPortID():
		facts.place = placeOwnLoadBalancer
		// Neutron and Octavia both count whole seconds.
		facts.olderThanLoadBalancer = !f.CreatedAt.IsZero() && f.CreatedAt.Add(time.Second).Before(user.loadBalancer.CreatedAt.Time)
	}

	for _, s := range c.specsConcerning(f, user.loadBalancer, services) {
		facts.requested = facts.requested || s.RequestedIP == f.Address
		facts.keepAsked = facts.keepAsked || s.Floating.Keep
	}
	return facts
}

func (c Cluster) originOf(a allocation, user addressUser) addressOrigin {
	if !a.byController() {
		return originUser
	}
	if a.uid != "" && user.hasUID(a.uid) {
		return originUID
	}

	// A description outlives a change of the cluster's name, on the address and on the load balancer alike.
	owner, _ := spec.ParseName(user.loadBalancer.Name)
	sameClusterName := slices.Contains([]string{"", c.Name, owner.Cluster}, a.clusterName) ||
		strings.Contains(user.loadBalancer.Description+" ", " from cluster "+a.clusterName+" ")
	// The peer writes no cluster ID, and the owner of a shared load balancer may be in any cluster.
	onlyNameCounts := a.clusterID == "" || user.guest
	sameCluster := c.is(a.clusterID) || onlyNameCounts && sameClusterName

	if a.key != "" && a.key == user.ownerKey && sameCluster {
		return originName
	}
	return originOther
}

// specsConcerning reads those Services that name an address, show it, were allocated it, or use its load balancer.
func (c Cluster) specsConcerning(f openstack.FloatingIP, b openstack.LoadBalancer, services []*corev1.Service) []*spec.Spec {
	address, uid := f.Address.String(), allocationOf(f).uid
	onLoadBalancer := f.PortID != "" && f.PortID == b.FloatingPortID()

	var specs []*spec.Spec
	for _, service := range services {
		names := service.Spec.LoadBalancerIP == address || service.Annotations[spec.AddressAnnotation] == address
		shows := slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool { return i.IP == address })
		holds := uid != "" && string(service.UID) == uid
		shares := onLoadBalancer && strings.EqualFold(service.Annotations[spec.IDAnnotation], b.ID)
		if names || shows || holds || shares {
			specs = append(specs, c.annotationsOf(service))
		}
	}
	return specs
}

// annotationsOf reads what a Service itself asks, without the cloud's settings.
func (c Cluster) annotationsOf(service *corev1.Service) *spec.Spec {
	return spec.Build(service, c.Name, &config.Config{})
}
