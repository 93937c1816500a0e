package owner

import (
	"fmt"
	"slices"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// Project holds the resources among which those of a cluster are looked for.
type Project struct {
	LoadBalancers []openstack.LoadBalancer
	// Listeners are those of all the LoadBalancers.
	Listeners   []openstack.Listener
	FloatingIPs []openstack.FloatingIP
	Groups      []openstack.SecurityGroup
	// Secrets are those whose names start with CertificatePrefix.
	Secrets []openstack.Secret
	// Directory has the cluster's objects, or is nil if its API server no longer answers.
	// They can only add to what is kept.
	Directory model.Directory
}

// Footprint is what a cluster's objects have in the cloud, sorted by what happens to it when the cluster is deleted.
type Footprint struct {
	// LoadBalancers, FloatingIPs and Groups were made for the cluster, serve nobody else, and go with it.
	LoadBalancers []openstack.LoadBalancer
	FloatingIPs   []openstack.FloatingIP
	Groups        []openstack.SecurityGroup
	// Shared and Kept stay.
	Shared []SharedLoadBalancer
	Kept   []KeptAddress
}

// SharedLoadBalancer is a load balancer that the cluster uses but did not make, or that someone else uses too.
type SharedLoadBalancer struct {
	openstack.LoadBalancer
	Reason string
}

// KeptAddress is a floating IP of the cluster's objects that is not released.
type KeptAddress struct {
	openstack.FloatingIP
	Reason string
	// Mark is set if only an object says that the address is kept. It is the description that records that on the
	// address, and must be written before the API server goes.
	Mark string
}

// FootprintIn sorts the project's resources. For security groups it takes the cluster's name as proof, so that name
// must be unique.
func (c Cluster) FootprintIn(project Project) Footprint {
	listeners := map[string]openstack.Listener{}
	for _, l := range project.Listeners {
		listeners[l.ID] = l
	}
	if project.Directory == nil {
		project.Directory = model.EmptyDirectory{}
	}

	var footprint Footprint
	for _, b := range project.LoadBalancers {
		if len(c.ownClaims(b)) == 0 {
			continue
		}
		if reason := c.whyShared(b, listeners); reason != "" {
			footprint.Shared = append(footprint.Shared, SharedLoadBalancer{LoadBalancer: b, Reason: reason})
		} else {
			footprint.LoadBalancers = append(footprint.LoadBalancers, b)
		}
	}

	for _, address := range project.FloatingIPs {
		c.sortAddress(&footprint, address, project.Directory)
	}

	for _, group := range project.Groups {
		if c.isNamedInGroup(group) {
			footprint.Groups = append(footprint.Groups, group)
		}
	}
	return footprint
}

// ownClaims returns the claims of this cluster on a load balancer.
func (c Cluster) ownClaims(b openstack.LoadBalancer) []claim {
	return slices.DeleteFunc(claimsOn(b), func(found claim) bool { return !c.hasID(found.clusterID) })
}

// isNamedInGroup reports whether a security group was made for an owner in a cluster of this name.
func (c Cluster) isNamedInGroup(group openstack.SecurityGroup) bool {
	return strings.HasPrefix(group.Name, groupPrefix) && strings.HasSuffix(group.Description, inCluster+c.Name)
}

// whyShared says why a load balancer with the cluster's claim or name must outlive the cluster, or returns "".
func (c Cluster) whyShared(b openstack.LoadBalancer, listeners map[string]openstack.Listener) string {
	claims := claimsOn(b)
	for _, found := range claims {
		if !c.hasID(found.clusterID) {
			user, _ := model.ParseKey(found.key)
			return fmt.Sprintf("%s of the cluster with the ID %s uses it too", user, found.clusterID)
		}
	}

	creator, _ := ParseName(b.Name)
	created := slices.ContainsFunc(claims, func(found claim) bool { return found.role.Created() })
	if !created && creator.Cluster != c.Name {
		return "it was not made for this cluster"
	}

	tags := Tags(b.Tags)
	for _, ref := range b.Listeners {
		l, listed := listeners[ref.ID]
		switch {
		case !listed:
			return fmt.Sprintf("Octavia did not list its listener %s, which may be someone else's", ref.ID)
		case isHandMade(l):
			return fmt.Sprintf("its listener %s on port %d was not made for a Service", l.ID, l.Port)
		}
		tags = append(tags, Tags(l.Tags)...)
	}

	// cloud-provider-openstack leaves no claim, only a tag. A tag is the cluster's if one of its claims goes with it. On
	// a load balancer that cleat has never served, only the tag of the owner that it was made for can be.
	for _, tag := range tags {
		names, _ := ParseName(tag)
		isCreators := len(claims) == 0 && tag == b.Name
		isClusters := isCreators || hasClaimFor(claims, names.Owner)
		if !isClusters || names.Cluster != c.Name {
			return fmt.Sprintf("it has the tag %s, of a Service that this cluster does not serve", tag)
		}
	}
	return ""
}

func hasClaimFor(claims []claim, owner model.Owner) bool {
	return slices.ContainsFunc(claims, func(found claim) bool { return found.key == owner.Key() })
}

// sortAddress adds an address to the footprint if the cluster allocated it, or if it is on a load balancer that goes.
func (c Cluster) sortAddress(footprint *Footprint, address openstack.FloatingIP, directory model.Directory) {
	allocation := AllocationOf(address)
	carrier := slices.IndexFunc(footprint.LoadBalancers, func(b openstack.LoadBalancer) bool { return b.Carries(address) })
	if carrier < 0 && !c.hasID(allocation.ClusterID) {
		return
	}

	var loadBalancer openstack.LoadBalancer
	if carrier >= 0 {
		loadBalancer = footprint.LoadBalancers[carrier]
	}
	facts := c.addressFacts(address, allUsersOf(loadBalancer), directory)
	decision := decideRelease(facts)
	if decision.Release {
		footprint.FloatingIPs = append(footprint.FloatingIPs, address)
		return
	}

	kept := KeptAddress{FloatingIP: address, Reason: decision.Reason}
	askedFor := facts.requested || facts.keepAsked
	if askedFor && allocation.ByController() && !allocation.Kept {
		kept.Mark = c.keptDescription(allocation, model.Owner{Kind: model.KindService})
	}
	footprint.Kept = append(footprint.Kept, kept)
}

// allUsersOf stands for all the owners that claim a load balancer. For the zero value, those are none.
func allUsersOf(b openstack.LoadBalancer) addressUser {
	claims := claimsOn(b)
	hasUID := func(uid string) bool {
		return slices.ContainsFunc(claims, func(found claim) bool { return found.uidHash == shortHash(uid) })
	}
	return addressUser{loadBalancer: b, creatorKey: creatorKey(b), hasUID: hasUID}
}
