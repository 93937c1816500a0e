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
	Secrets       []Leftover
	// Departed are the owners that are gone, and whose listeners may still be on a load balancer that others use.
	Departed []DepartedUser
	// Kept are the floating IPs that are marked as kept, and that no object uses or asks for.
	Kept []Leftover
	// Users holds, by ID, the owners of the resources that are no leftovers.
	Users map[string][]model.Owner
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
	ids map[string]bool
	// users holds the owners of those among them that are the cluster's, and are not merely pointed at.
	users       map[string][]model.Owner
	groupOwners map[string]model.Owner
	ownerKeys   map[string]bool
}

// LeftoversIn finds them, given the models of all objects that have a load balancer or want one.
// The project's Listeners and Directory are not needed.
func (c Cluster) LeftoversIn(project Project, wanted []*model.LoadBalancer) Leftovers {
	used := accounts{
		project:     project,
		ids:         map[string]bool{},
		users:       map[string][]model.Owner{},
		groupOwners: map[string]model.Owner{},
		ownerKeys:   map[string]bool{},
	}
	for _, want := range wanted {
		used.addOwner(c.Identify(want))
	}

	left := Leftovers{Users: used.users}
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

	left.FloatingIPs, left.Kept = c.leftoverAddresses(used)
	for _, group := range project.Groups {
		if user, isUsed := used.groupOwners[group.Name]; isUsed {
			used.addUser(group.ID, user)
		} else if c.isNamedInGroup(group) {
			left.Groups = append(left.Groups, Leftover{ID: group.ID, Name: group.Name})
		}
	}
	left.Secrets = c.leftoverSecrets(used)
	return left
}

func (c Cluster) leftoverSecrets(used accounts) []Leftover {
	var left []Leftover
	for _, secret := range c.OwnSecrets(used.project.Secrets) {
		if len(used.users[secret.ID()]) == 0 {
			left = append(left, Leftover{ID: secret.ID(), Name: secret.Name, Certain: true})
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

func (c Cluster) leftoverAddresses(used accounts) (left, kept []Leftover) {
	for _, f := range used.project.FloatingIPs {
		allocation := AllocationOf(f)
		if used.ids[f.ID] || !c.mayHaveAllocated(allocation) {
			continue
		}

		leftover := Leftover{ID: f.ID, Name: f.Address.String(), Certain: c.hasID(allocation.ClusterID)}
		if allocation.Kept {
			kept = append(kept, leftover)
		} else {
			left = append(left, leftover)
		}
	}
	return left, kept
}

// mayHaveAllocated reports whether an address has the cluster's ID, or has no ID and the cluster's name.
func (c Cluster) mayHaveAllocated(a Allocation) bool {
	named := a.ByController() && a.ClusterID == "" && a.ClusterName == c.Name
	return named || c.hasID(a.ClusterID)
}

func (a accounts) addOwner(id *Identity) {
	a.ownerKeys[id.key] = true
	a.groupOwners[id.Names.Group()] = id.want.Owner
	a.addSecrets(id)

	finding := id.Find(a.project.LoadBalancers, a.project.FloatingIPs)
	if finding.Relation != nil {
		a.addRelation(finding.Relation)
	}
	for _, b := range finding.Unused {
		a.addRelation(id.RelationTo(b, a.project.FloatingIPs))
	}
	for _, b := range a.project.LoadBalancers {
		if r := id.RelationTo(b, a.project.FloatingIPs); r.AddressShown && r.OtherCluster == "" {
			a.addRelation(r)
		}
	}

	for _, f := range a.project.FloatingIPs {
		isAskedFor := f.Address == id.want.Address.Requested
		isOwn := id.WasAllocated(f, false) || (isAskedFor && f.PortID == "")
		if isOwn || isAskedFor || id.want.Record.Shows(f.Address) {
			a.ids[f.ID] = true
		}
		if isOwn {
			a.addUser(f.ID, id.want.Owner)
		}
	}
}

func (a accounts) addSecrets(id *Identity) {
	for _, secret := range a.project.Secrets {
		if id.OwnsCertificate(secret.Name) {
			a.addUser(secret.ID(), id.want.Owner)
		}
	}
}

func (a accounts) addRelation(r *Relation) {
	b := r.LoadBalancer
	a.addLoadBalancer(b)
	onlyPointedAt := !r.Joined && len(r.id.cluster.ownClaims(b)) == 0
	if onlyPointedAt {
		return
	}

	a.addUser(b.ID, r.id.want.Owner)
	if f := b.FloatingIPAmong(a.project.FloatingIPs); f != nil {
		a.addUser(f.ID, r.id.want.Owner)
	}
}

func (a accounts) addUser(id string, user model.Owner) {
	if !slices.Contains(a.users[id], user) {
		a.users[id] = append(a.users[id], user)
	}
}

func (a accounts) addLoadBalancer(b openstack.LoadBalancer) {
	a.ids[b.ID] = true
	if f := b.FloatingIPAmong(a.project.FloatingIPs); f != nil {
		a.ids[f.ID] = true
	}
}
