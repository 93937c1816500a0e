package owner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// Evidence is all that is known of a cluster's leftovers and of what surrounds them.
type Evidence struct {
	// Project needs its Directory, and the Listeners of the leftover load balancers and of those with departed users.
	// With leftover secrets it needs all Listeners.
	Project   Project
	Leftovers Leftovers
	// Members holds those of the same load balancers, both by the load balancer's ID and by each listener's.
	Members map[string][]openstack.Member
	// Ports are all of the project's.
	Ports []openstack.Port
	// StrayPorts holds the VIP ports whose load balancer is proved to be gone, by that load balancer's ID.
	StrayPorts map[string]openstack.Port

	Nodes orphan.Nodes
	// Objects are all of the cluster's that could have a load balancer, whether or not they want one.
	Objects []model.Owner
	// NodePorts holds the object that has each node port.
	NodePorts map[int]model.Owner
}

// Orphan is a leftover with the evidence on it.
type Orphan struct {
	orphan.Orphan
	// Owners are those that it was made for, as far as its marks tell. They have no UID.
	Owners []model.Owner
	// LoadBalancerID is set for a listener.
	LoadBalancerID string
}

// orphanFinder gathers the evidence on one cluster's leftovers.
type orphanFinder struct {
	Evidence
	cluster Cluster
	orphans []Orphan
	doubts  orphan.Doubts
}

// OrphansIn returns an Orphan for each leftover and each of the cluster's stray ports, and the signs that other
// clusters have its name or ID.
func (c Cluster) OrphansIn(evidence Evidence) ([]Orphan, orphan.Doubts) {
	f := &orphanFinder{Evidence: evidence, cluster: c}
	left := evidence.Leftovers
	for _, b := range evidence.Project.LoadBalancers {
		f.noteOtherCluster(b)
		if leftover, found := leftoverWithID(left.LoadBalancers, b.ID); found {
			f.addLoadBalancer(b, proofOf(leftover.Certain))
		}
	}
	for _, user := range left.Departed {
		f.addListeners(user)
	}

	// These depend on which load balancers and listeners are orphans.
	addresses := slices.Concat(left.FloatingIPs, left.Kept)
	for _, address := range evidence.Project.FloatingIPs {
		f.noteOtherAllocator(address)
		if leftover, found := leftoverWithID(addresses, address.ID); found {
			f.addAddress(address, proofOf(leftover.Certain))
		}
	}
	for _, group := range evidence.Project.Groups {
		if _, found := leftoverWithID(left.Groups, group.ID); found && !f.isOtherClusters(group) {
			f.addGroup(group)
		}
	}

	for _, secret := range evidence.Project.Secrets {
		if _, found := leftoverWithID(left.Secrets, secret.ID()); found {
			f.addSecret(secret)
		}
	}

	f.addStrayPorts()
	f.noteWrongName()
	return f.orphans, f.doubts
}

func leftoverWithID(list []Leftover, id string) (Leftover, bool) {
	if i := slices.IndexFunc(list, func(l Leftover) bool { return l.ID == id }); i >= 0 {
		return list[i], true
	}
	return Leftover{}, false
}

func proofOf(hasClusterID bool) orphan.Proof {
	if hasClusterID {
		return orphan.ByID
	}
	return orphan.ByName
}

// noteOtherCluster looks for this cluster's name beside another cluster's ID.
func (f *orphanFinder) noteOtherCluster(b openstack.LoadBalancer) {
	creator, _ := ParseName(b.Name)
	if creator.Cluster != f.cluster.Name || len(f.Leftovers.Users[b.ID]) > 0 {
		return
	}
	for _, found := range claimsOn(b) {
		if !found.role.Guest && !f.cluster.hasID(found.clusterID) {
			sign := fmt.Sprintf("load balancer %s has that name and the cluster ID %s", b.ID, found.clusterID)
			f.doubts.AddRival(orphan.ByName, sign)
		}
	}
}

// noteOtherAllocator is noteOtherCluster for a floating IP.
func (f *orphanFinder) noteOtherAllocator(address openstack.FloatingIP) {
	a := AllocationOf(address)
	hasOtherID := a.ClusterID != "" && !f.cluster.hasID(a.ClusterID)
	if hasOtherID && a.ClusterName == f.cluster.Name && len(f.Leftovers.Users[address.ID]) == 0 {
		sign := fmt.Sprintf("floating IP %s has that name and the cluster ID %s", address.Address, a.ClusterID)
		f.doubts.AddRival(orphan.ByName, sign)
	}
}

// noteWrongName doubts the cluster's name if the load balancers that its objects use all have other names.
func (f *orphanFinder) noteWrongName() {
	var otherName string
	for _, b := range f.Project.LoadBalancers {
		creator, ok := ParseName(b.Name)
		isCreator := func(user model.Owner) bool { return user.Key() == creator.Owner.Key() }
		if !ok || !slices.ContainsFunc(f.Leftovers.Users[b.ID], isCreator) {
			continue
		}
		if creator.Cluster == f.cluster.Name {
			return
		}
		otherName = creator.Cluster
	}

	if otherName != "" {
		f.doubts.Add(orphan.Doubts{Name: fmt.Sprintf(
			"the name %q may be wrong, since this cluster's load balancers are named for %q", f.cluster.Name, otherName)})
	}
}

func (f *orphanFinder) addLoadBalancer(b openstack.LoadBalancer, mark orphan.Proof) {
	o := Orphan{
		Orphan: orphan.Orphan{Kind: orphan.LoadBalancer, ID: b.ID, Name: b.Name, Created: b.CreatedAt.Time, Proof: mark},
		Owners: ownersOf(b),
	}
	o.Why = f.whyOrphaned(o.Owners)

	listeners := map[string]openstack.Listener{}
	for _, l := range f.Project.Listeners {
		listeners[l.ID] = l
	}
	memberUse := f.weighMembers(&o, b, f.Members[b.ID])
	o.Obstacle = cmp.Or(
		memberUse, f.cluster.whyShared(b, listeners), f.whyWanted(o.Owners), f.whyNamed(b), whyBusy(b))

	address := b.FloatingIPAmong(f.Project.FloatingIPs)
	if address != nil && !f.cluster.mayHaveAllocated(AllocationOf(*address)) {
		o.Caution = fmt.Sprintf("someone has put their own floating IP %s on it, which would be detached", address.Address)
	}
	f.orphans = append(f.orphans, o)
}

// addListeners adds those that a departed owner has left on a shared load balancer. They can only go together, so they
// get one verdict, and none of them can be named.
func (f *orphanFinder) addListeners(user DepartedUser) {
	b := user.LoadBalancer
	var listeners []openstack.Listener
	var members []openstack.Member
	for _, l := range f.Project.Listeners {
		if slices.Contains(l.LoadBalancers, openstack.Ref{ID: b.ID}) && slices.Contains(l.Tags, user.Tag) {
			listeners = append(listeners, l)
			members = append(members, f.Members[l.ID]...)
		}
	}
	if len(listeners) == 0 {
		return
	}

	names, _ := ParseName(user.Tag)
	o := Orphan{
		Orphan:         orphan.Orphan{Kind: orphan.Listener, ID: listeners[0].ID, Proof: proofOf(user.Certain)},
		Owners:         []model.Owner{names.Owner},
		LoadBalancerID: b.ID,
	}
	o.Why = f.whyOrphaned(o.Owners) + "; others use its load balancer " + b.ID
	memberUse := f.weighMembers(&o, b, members)
	o.Obstacle = cmp.Or(memberUse, f.whyWanted(o.Owners), whyBusy(b), whyListenersStay(b, o.Proof))

	byAge := func(a, b openstack.Listener) int { return a.CreatedAt.Compare(b.CreatedAt.Time) }
	o.Created = slices.MaxFunc(listeners, byAge).CreatedAt.Time
	for _, l := range listeners {
		o.ID, o.Name = l.ID, l.Name
		f.orphans = append(f.orphans, o)
	}
}

func whyListenersStay(b openstack.LoadBalancer, proof orphan.Proof) string {
	switch {
	case proof != orphan.Proved:
		return "its load balancer is shared, and none of its members is a Node of this cluster"
	case b.Status == openstack.ProvisioningError:
		return "its load balancer is in ERROR, where Octavia deletes no listener"
	default:
		return ""
	}
}

// weighMembers raises an orphan's proof if its members are the cluster's Nodes. It says how the members show that the
// orphan is in use or another's, or returns "".
func (f *orphanFinder) weighMembers(o *Orphan, b openstack.LoadBalancer, members []openstack.Member) (use string) {
	var serverIDs []string
	for _, m := range members {
		port, found := serverPortOf(b, m, f.Ports)
		if !found {
			continue
		}
		_, isNode := f.Nodes[port.DeviceID]
		if user, taken := f.NodePorts[m.Port]; taken && isNode {
			use = fmt.Sprintf("it sends traffic to the node port %d, which %s has", m.Port, user)
		}

		// A Node that is younger than the member has only inherited the address of a server that may have been anyone's.
		inheritedAddress := !m.CreatedAt.IsZero() && port.CreatedAt.After(m.CreatedAt.Add(time.Second))
		if !isNode || !inheritedAddress {
			serverIDs = append(serverIDs, port.DeviceID)
		}
	}

	tie := f.Nodes.TieOf(serverIDs)
	if tie.SuggestsOtherCluster() {
		f.doubts.AddRival(o.Proof, fmt.Sprintf("%s %s leads to %s", o.Kind, o.ID, tie.Stranger))
	}
	if tie.LiveNode != "" {
		o.Proof = orphan.Proved
	}
	if tie.Stranger != "" {
		return "it sends traffic to " + tie.Stranger
	}

	// The node ports of a Gateway or Ingress are those of its backends, which outlive it.
	if len(o.Owners) > 0 && !slices.ContainsFunc(o.Owners, isService) {
		o.Caution = use
		return ""
	}
	return use
}

func isService(owner model.Owner) bool { return owner.Kind == model.KindService }

// ownersOf returns the owners in a load balancer's claims, name and tags.
func ownersOf(b openstack.LoadBalancer) []model.Owner {
	var owners []model.Owner
	for _, found := range claimsOn(b) {
		if user, ok := model.ParseKey(found.key); ok {
			owners = append(owners, user)
		}
	}
	for _, text := range append([]string{b.Name}, b.Tags...) {
		if names, ok := ParseName(text); ok {
			owners = append(owners, names.Owner)
		}
	}
	slices.SortFunc(owners, func(a, b model.Owner) int { return strings.Compare(a.Key(), b.Key()) })
	return slices.Compact(owners)
}

// whyOrphaned says what has become of the owners that a resource was made for.
func (f *orphanFinder) whyOrphaned(owners []model.Owner) string {
	var clauses []string
	for _, owner := range owners {
		hasName := func(object model.Owner) bool { return object.Key() == owner.Key() }
		if slices.ContainsFunc(f.Objects, hasName) {
			clauses = append(clauses, fmt.Sprintf("%s does not use it", owner))
		} else {
			clauses = append(clauses, fmt.Sprintf("%s does not exist", owner))
		}
	}
	return cmp.Or(strings.Join(clauses, "; "), "no Service uses it")
}

// whyWanted names an owner that may yet take the resource up, or returns "".
func (f *orphanFinder) whyWanted(owners []model.Owner) string {
	if i := slices.IndexFunc(owners, f.Project.Directory.WantsLoadBalancer); i >= 0 {
		return fmt.Sprintf("%s may want it", owners[i])
	}
	return ""
}

// whyNamed names an object that has a load balancer's ID or address, such as one that another controller now serves.
func (f *orphanFinder) whyNamed(b openstack.LoadBalancer) string {
	users := f.Project.Directory.Find(model.Query{LoadBalancerID: b.ID, Address: b.Address})
	if address := b.FloatingIPAmong(f.Project.FloatingIPs); address != nil {
		users = append(users, f.Project.Directory.Find(model.Query{Address: address.Address})...)
	}
	if len(users) > 0 {
		return fmt.Sprintf("%s names it or its address", users[0].Owner)
	}
	return ""
}

func whyBusy(b openstack.LoadBalancer) string {
	if b.Status.Pending() {
		return fmt.Sprintf("load balancer %s is %s, so someone is at work on it", b.ID, b.Status)
	}
	return ""
}
