package lb

import (
	"slices"
	"strings"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Footprint is what a cluster's Services have in the cloud, as the marks alone show it.
type Footprint struct {
	// Balancers, FloatingIPs and Groups were made for the cluster and serve nobody else.
	Balancers   []openstack.Balancer
	FloatingIPs []openstack.FloatingIP
	Groups      []openstack.SecurityGroup
	// Shared are load balancers that it uses but did not make, or that another cluster uses too.
	Shared []openstack.Balancer
	// Kept are addresses that it allocated, but that now serve something else or nothing. A Service can ask for that.
	Kept []openstack.FloatingIP
}

// Footprint sorts the project's resources. It takes the cluster's name as proof, so that must be unique.
func (c Cluster) Footprint(balancers []openstack.Balancer, floating []openstack.FloatingIP, groups []openstack.SecurityGroup) Footprint {
	var f Footprint
	for _, b := range balancers {
		claims := claimsOn(b)
		ours := slices.DeleteFunc(slices.Clone(claims), func(found claim) bool { return !c.is(found.clusterID) })
		names, _ := spec.ParseName(b.Name)
		made := names.Cluster == c.Name || slices.ContainsFunc(ours, func(found claim) bool { return found.role == role{} })
		if len(ours) > 0 && len(ours) == len(claims) && made {
			f.Balancers = append(f.Balancers, b)
		} else if len(ours) > 0 {
			f.Shared = append(f.Shared, b)
		}
	}
	for _, address := range floating {
		if !c.is(allocationOf(address).clusterID) {
			continue
		}
		if address.PortID != "" && slices.ContainsFunc(f.Balancers, func(b openstack.Balancer) bool { return b.PortID == address.PortID }) {
			f.FloatingIPs = append(f.FloatingIPs, address)
		} else {
			f.Kept = append(f.Kept, address)
		}
	}
	for _, group := range groups {
		if strings.HasPrefix(group.Name, spec.GroupPrefix) && strings.HasSuffix(group.Description, " in cluster "+c.Name) {
			f.Groups = append(f.Groups, group)
		}
	}
	return f
}
