package owner

import (
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// Leftover is a resource that bears this cluster's ID or name, but that none of its objects accounts for.
type Leftover struct {
	ID   string
	Name string
	// Certain is false if only the cluster's name speaks for it. Another cluster of the same name may then own it.
	Certain bool
}

// Leftovers holds those of each kind.
type Leftovers struct {
	LoadBalancers []Leftover
	FloatingIPs   []Leftover
	Groups        []Leftover
	// Departed are the owners that are gone, and whose listeners may still be on a load balancer that others use.
	Departed []DepartedUser
}

// DepartedUser is the tag of an owner that is gone, on a load balancer that stays.
type DepartedUser struct {
	LoadBalancer openstack.LoadBalancer
	Tag          string
	Certain      bool
}

// accounts holds what the objects of a cluster use, would take along when they go, or merely point at.
type accounts struct {
	project Project
	// ids holds those of load balancers and floating IPs.
	ids        map[string]bool
	groupNames map[string]bool
	ownerKeys  map[string]bool
}

// LeftoversIn finds them, given the models of all objects that have a load balancer or want one.
// The project's Listeners and Directory are not needed.
func (c Cluster) LeftoversIn(project Project, wanted []*model.LoadBalancer) Leftovers {
	used := accounts{project: project, ids: map[string]bool{}, groupNames: map[string]bool{}, ownerKeys: map[string]bool{}}
	for _, want := range wanted {
		used.addOwner(c.Identify(want))
	}

	var left Leftovers
	for _, b := range project.LoadBalancers {
		if c.mayBeOthers(b) {
			used.addLoadBalancer(b)
		}
		if used.ids[b.ID] {
			left.Departed = append(left.Departed, c.departedUsersOf(b, used)...)
			continue
		}

		creator, _ := ParseName(b.Name)
		certain := len(c.ownClaims(b)) > 0
		if certain || creator.Cluster == c.Name {
			left.LoadBalancers = append(left.LoadBalancers, Leftover{ID: b.ID, Name: b.Name, Certain: certain})
		}
	}

	left.FloatingIPs = c.leftoverAddresses(used)
	for _, group := range project.Groups {
		if c.isNamedInGroup(group) && !used.groupNames[group.Name] {
			left.Groups = append(left.Groups, Leftover{ID: group.ID, Name: group.Name})
		}
	}
	return left
}

// mayBeOthers reports whether another cluster uses a load balancer too, or a person made it.
func (c Cluster) mayBeOthers(b openstack.LoadBalancer) bool {
	claims := claimsOn(b)
	madeForOwner := IsName(b.Name) || slices.ContainsFunc(claims, func(found claim) bool { return !found.role.Guest })
	return !c.madeAll(claims) || !madeForOwner
}

func (c Cluster) departedUsersOf(b openstack.LoadBalancer, used accounts) []DepartedUser {
	var departed []DepartedUser
	for _, tag := range Tags(b.Tags) {
		names, _ := ParseName(tag)
		certain := hasClaimFor(c.ownClaims(b), names.Owner)
		ofOtherCluster := !certain && hasClaimFor(claimsOn(b), names.Owner)
		if names.Cluster == c.Name && !ofOtherCluster && !used.ownerKeys[names.Owner.Key()] {
			departed = append(departed, DepartedUser{LoadBalancer: b, Tag: tag, Certain: certain})
		}
	}
	return departed
}

func (c Cluster) leftoverAddresses(used accounts) []Leftover {
	var left []Leftover
	for _, f := range used.project.FloatingIPs {
		allocation := AllocationOf(f)
		if allocation.Kept || used.ids[f.ID] {
			continue
		}

		certain := c.hasID(allocation.ClusterID)
		named := allocation.ClusterID == "" && allocation.ClusterName == c.Name
		if certain || named {
			left = append(left, Leftover{ID: f.ID, Name: f.Address.String(), Certain: certain})
		}
	}
	return left
}

func (a accounts) addOwner(id *Identity) {
	a.ownerKeys[id.key] = true
	a.groupNames[id.Names.Group()] = true

	finding := id.Find(a.project.LoadBalancers, a.project.FloatingIPs)
	if finding.Relation != nil {
		a.addLoadBalancer(finding.Relation.LoadBalancer)
	}
	for _, b := range finding.Unused {
		a.addLoadBalancer(b)
	}
	for _, b := range a.project.LoadBalancers {
		if r := id.RelationTo(b, a.project.FloatingIPs); r.AddressShown && r.OtherCluster == "" {
			a.addLoadBalancer(b)
		}
	}

	for _, f := range a.project.FloatingIPs {
		if f.Address == id.want.Address.Requested || id.want.Record.Shows(f.Address) || id.WasAllocated(f, false) {
			a.ids[f.ID] = true
		}
	}
}

func (a accounts) addLoadBalancer(b openstack.LoadBalancer) {
	a.ids[b.ID] = true
	if f := b.FloatingIPAmong(a.project.FloatingIPs); f != nil {
		a.ids[f.ID] = true
	}
}
