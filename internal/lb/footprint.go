package lb

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Project is what a cluster's Footprint is looked for in.
type Project struct {
	LoadBalancers []openstack.LoadBalancer
	// Listeners are those of all the Balancers.
	Listeners   []openstack.Listener
	FloatingIPs []openstack.FloatingIP
	Groups      []openstack.SecurityGroup
	// Services are the cluster's, if its API server can still say. They can only add to what is kept.
	Services []*corev1.Service
}

// Footprint is what a cluster's Services have in the cloud.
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

// KeptAddress is a floating IP of the cluster's Services that is not released.
type KeptAddress struct {
	openstack.FloatingIP
	Reason string
	// Mark is set if only a Service says that the address is kept. It is the description that records that on the
	// address, and must be written before the API server goes.
	Mark string
}

// FootprintIn sorts the project's resources. For security groups it takes the cluster's name as proof, so that must be unique.
func (c Cluster) FootprintIn(project Project) Footprint {
	listeners := map[string]openstack.Listener{}
	for _, l := range project.Listeners {
		listeners[l.ID] = l
	}

	var f Footprint
	for _, b := range project.LoadBalancers {
		if !slices.ContainsFunc(claimsOn(b), func(found claim) bool { return c.is(found.clusterID) }) {
			continue
		}
		if reason := c.whyShared(b, listeners); reason != "" {
			f.Shared = append(f.Shared, SharedLoadBalancer{b, reason})
		} else {
			f.LoadBalancers = append(f.LoadBalancers, b)
		}
	}

	for _, address := range project.FloatingIPs {
		c.sortAddress(&f, address, project.Services)
	}

	for _, group := range project.Groups {
		if strings.HasPrefix(group.Name, spec.GroupPrefix) && strings.HasSuffix(group.Description, " in cluster "+c.Name) {
			f.Groups = append(f.Groups, group)
		}
	}
	return f
}

// whyShared says why a load balancer that carries a claim of the cluster must outlive it, or returns "".
func (c Cluster) whyShared(b openstack.LoadBalancer, listeners map[string]openstack.Listener) string {
	claims := claimsOn(b)
	for _, found := range claims {
		if !c.is(found.clusterID) {
			return fmt.Sprintf("Service %s of the cluster with the ID %s uses it too", found.key, found.clusterID)
		}
	}

	owner, _ := spec.ParseName(b.Name)
	created := slices.ContainsFunc(claims, func(found claim) bool { return found.role == role{} })
	if !created && owner.Cluster != c.Name {
		return "it was not made for this cluster"
	}

	// cloud-provider-openstack leaves no claim, only a tag. A tag is the cluster's if one of its claims goes with it.
	tags := serviceTags(b.Tags)
	for _, ref := range b.Listeners {
		l, listed := listeners[ref.ID]
		switch {
		case !listed:
			return fmt.Sprintf("Octavia did not list its listener %s, which may be someone else's", ref.ID)
		case isHandMade(l):
			return fmt.Sprintf("its listener %s on port %d was not made for a Service", l.ID, l.Port)
		}
		tags = append(tags, serviceTags(l.Tags)...)
	}
	for _, tag := range tags {
		names, _ := spec.ParseName(tag)
		claimed := slices.ContainsFunc(claims, func(found claim) bool { return found.key == names.Key() })
		if !claimed || names.Cluster != c.Name {
			return fmt.Sprintf("it has the tag %s, of a Service that this cluster does not serve", tag)
		}
	}
	return ""
}

// controllersListener matches the names that controllers give listeners, in the tree of Kubernetes and outside it.
var controllersListener = regexp.MustCompile(`^listener_(\d+_)?(kube_service_|a[0-9a-f]{31})`)

// isHandMade reports whether a listener has neither the tag nor the name that controllers give.
func isHandMade(l openstack.Listener) bool {
	return len(serviceTags(l.Tags)) == 0 && !controllersListener.MatchString(l.Name)
}

// sortAddress adds an address to the footprint if the cluster allocated it, or if it is on a load balancer that goes.
func (c Cluster) sortAddress(f *Footprint, address openstack.FloatingIP, services []*corev1.Service) {
	a := allocationOf(address)
	user := addressUser{hasUID: func(string) bool { return false }}
	i := slices.IndexFunc(f.LoadBalancers, func(b openstack.LoadBalancer) bool {
		return address.PortID != "" && b.FloatingPortID() == address.PortID
	})
	if i >= 0 {
		user = clusterOn(f.LoadBalancers[i])
	} else if !c.is(a.clusterID) {
		return
	}

	facts := c.addressFacts(address, user, services)
	decision := decideRelease(facts)
	if decision.release {
		f.FloatingIPs = append(f.FloatingIPs, address)
		return
	}

	kept := KeptAddress{FloatingIP: address, Reason: decision.reason}
	asked := facts.requested || facts.keepAsked
	if asked && a.byController() && !a.kept {
		kept.Mark = c.keptDescription(a, spec.Names{})
	}
	f.Kept = append(f.Kept, kept)
}

// clusterOn stands for all the Services that claim a load balancer.
func clusterOn(b openstack.LoadBalancer) addressUser {
	claims := claimsOn(b)
	user := addressUser{loadBalancer: b, hasUID: func(uid string) bool {
		return slices.ContainsFunc(claims, func(found claim) bool { return found.uidHash == shortHash(uid) })
	}}
	user.ownerKey, _ = ownerKeyOf(b)
	return user
}
