package owner

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// This file gathers the evidence on the leftovers in Neutron: floating IPs, security groups and VIP ports.

// lowestNodePort is below every usual range of node ports. A rule for a lower port, such as that of SSH, is a person's.
const lowestNodePort = 1024

// groupOwner reads the namespace, name and kind from what Names.GroupDescription has written.
var groupOwner = regexp.MustCompile(`^Security Group for ([^/ ]*)/(\S+) (\S+) LoadBalancer`)

// GroupOwner returns the owner that a security group was made for, without its UID.
func GroupOwner(group openstack.SecurityGroup) (model.Owner, bool) {
	match := groupOwner.FindStringSubmatch(group.Description)
	if match == nil {
		return model.Owner{}, false
	}
	return model.Owner{Kind: match[3], Namespace: match[1], Name: match[2]}, true
}

func (f *orphanFinder) addAddress(address openstack.FloatingIP, mark orphan.Proof) {
	o := Orphan{Orphan: orphan.Orphan{
		Kind: orphan.FloatingIP, ID: address.ID, Name: address.Address.String(), Created: address.CreatedAt.Time, Proof: mark,
	}}
	allocation := AllocationOf(address)
	if owner, ok := model.ParseKey(allocation.Key); ok {
		o.Owners = []model.Owner{owner}
	}
	o.Why = f.whyOrphaned(o.Owners)

	carrier, carrierProof := f.orphanCarrying(address)
	if carrier.ID != "" {
		o.Requires = []string{carrier.ID}
		o.Proof = max(o.Proof, carrierProof)
	}

	facts := f.cluster.addressFacts(address, allUsersOf(carrier), f.Project.Directory)
	decision := decideRelease(facts)
	users := f.Project.Directory.Find(model.Query{Address: address.Address})
	switch {
	case facts.place == placeElsewhere:
		o.Obstacle = "it is in use on port " + address.PortID
	case len(users) > 0:
		o.Obstacle = fmt.Sprintf("%s names it", users[0].Owner)
	case !decision.Release:
		o.Caution = decision.Reason
	case len(claimsOn(carrier)) == 0:
		o.Caution = "its Service may have asked to keep it, which cloud-provider-openstack does not record"
	default:
		// The address was allocated for its load balancer, and goes with it on whatever evidence that goes.
		o.Proof = orphan.Proved
	}
	f.orphans = append(f.orphans, o)
}

// orphanCarrying returns the orphaned load balancer that an address is on, or the zero value.
func (f *orphanFinder) orphanCarrying(address openstack.FloatingIP) (openstack.LoadBalancer, orphan.Proof) {
	for _, b := range f.Project.LoadBalancers {
		if !b.Carries(address) {
			continue
		}
		if i := slices.IndexFunc(f.orphans, func(o Orphan) bool { return o.ID == b.ID }); i >= 0 {
			return b, f.orphans[i].Proof
		}
	}
	return openstack.LoadBalancer{}, orphan.ByName
}

// addGroup needs the ports that have the group as proof, since a group carries only the cluster's name.
func (f *orphanFinder) addGroup(group openstack.SecurityGroup) {
	o := Orphan{Orphan: orphan.Orphan{
		Kind: orphan.SecurityGroup, ID: group.ID, Name: group.Name, Created: group.CreatedAt.Time,
	}}
	if owner, ok := GroupOwner(group); ok {
		o.Owners = []model.Owner{owner}
	}
	o.Why = f.whyOrphaned(o.Owners)

	// The group lets in the traffic of its owner's load balancer, and so stays for as long as that does.
	for _, other := range f.orphans {
		sendsTraffic := other.Kind == orphan.LoadBalancer || other.Kind == orphan.Listener
		if sendsTraffic && len(o.Owners) > 0 && slices.Contains(other.Owners, o.Owners[0]) {
			o.Requires = append(o.Requires, other.ID)
		}
	}

	portUse := f.weighPorts(&o)

	// A Service that wants a load balancer has a group with its own UID. An owner of another kind may want its
	// group although it has no model, as when its class is missing.
	otherKinds := slices.DeleteFunc(slices.Clone(o.Owners), isService)
	o.Obstacle = cmp.Or(portUse, f.whyWanted(otherKinds), f.whyReferredTo(group))
	o.Caution = f.whyRulesMatter(group)
	f.orphans = append(f.orphans, o)
}

// weighPorts raises a group's proof if the cluster's Nodes have it. It says why the group cannot be taken off its
// ports, or returns "".
func (f *orphanFinder) weighPorts(group *Orphan) (use string) {
	var serverIDs []string
	for _, port := range PortsWithGroup(f.Ports, group.ID) {
		if !isServersPort(port) {
			use = fmt.Sprintf("port %s has it, and is not that of a Node", port.ID)
			continue
		}
		if len(port.SecurityGroups) == 1 {
			use = fmt.Sprintf("port %s has no other security group", port.ID)
		}
		serverIDs = append(serverIDs, port.DeviceID)
	}

	tie := f.Nodes.TieOf(serverIDs)
	if tie.SuggestsOtherCluster() {
		f.doubts.AddRival(orphan.ByName, fmt.Sprintf("security group %s is on %s", group.ID, tie.Stranger))
	}
	if tie.LiveNode != "" {
		group.Proof = orphan.Proved
	}
	if tie.Stranger != "" {
		return "it is on " + tie.Stranger
	}
	return use
}

// PortsWithGroup returns those of the ports that have a security group.
func PortsWithGroup(ports []openstack.Port, groupID string) []openstack.Port {
	lacksGroup := func(port openstack.Port) bool { return !slices.Contains(port.SecurityGroups, groupID) }
	return slices.DeleteFunc(slices.Clone(ports), lacksGroup)
}

// isOtherClusters looks for another cluster's claim for the owner whose UID is in a group's name.
func (f *orphanFinder) isOtherClusters(group openstack.SecurityGroup) bool {
	for _, b := range f.Project.LoadBalancers {
		for _, found := range claimsOn(b) {
			user, _ := model.ParseKey(found.key)
			uid := strings.TrimSuffix(strings.TrimPrefix(group.Name, groupPrefix), "-"+user.Namespace+"-"+user.Name)
			if found.uidHash == shortHash(uid) && !f.cluster.hasID(found.clusterID) {
				return true
			}
		}
	}
	return false
}

// whyReferredTo looks for the rules of other groups that Neutron would delete together with a group.
func (f *orphanFinder) whyReferredTo(group openstack.SecurityGroup) string {
	refers := func(rule openstack.Rule) bool { return rule.RemoteGroup == group.ID }
	for _, other := range f.Project.Groups {
		if other.ID != group.ID && slices.ContainsFunc(other.Rules, refers) {
			return fmt.Sprintf("a rule of security group %s refers to it", other.ID)
		}
	}
	return ""
}

// whyRulesMatter looks for a rule on which traffic other than that of the group's former owner may depend.
func (f *orphanFinder) whyRulesMatter(group openstack.SecurityGroup) string {
	for _, rule := range group.Rules {
		if rule.Direction != "ingress" {
			continue
		}
		if rule.PortMin != rule.PortMax || rule.PortMin < lowestNodePort {
			return fmt.Sprintf("its rule %s is not for a node port, so a person may have added it", rule.ID)
		}
		if user, taken := f.NodePorts[rule.PortMin]; taken {
			return fmt.Sprintf("it opens the node port %d, which %s has now", rule.PortMin, user)
		}
	}
	return ""
}

// addStrayPorts adds the VIP ports that have no load balancer, and that are tagged for one of the cluster's objects or
// lie on a network of its Nodes.
func (f *orphanFinder) addStrayPorts() {
	nodeNetworks := map[string]bool{}
	for _, port := range f.Ports {
		if _, isNodes := f.Nodes[port.DeviceID]; isNodes {
			nodeNetworks[port.NetworkID] = true
		}
	}

	for _, loadBalancerID := range slices.Sorted(maps.Keys(f.StrayPorts)) {
		port := f.StrayPorts[loadBalancerID]
		o := Orphan{Orphan: orphan.Orphan{
			Kind: orphan.Port, ID: port.ID, Name: port.Name, Created: port.CreatedAt.Time,
			Why:      "Octavia made it for a load balancer that does not exist",
			Obstacle: f.whyPortIsUsed(loadBalancerID, port),
		}}

		requester := slices.IndexFunc(f.Objects, func(object model.Owner) bool { return isTaggedFor(port, object) })
		switch {
		case requester >= 0:
			o.Proof = orphan.Proved
			o.Why = fmt.Sprintf("Octavia kept it from a request for %s that it refused", f.Objects[requester])
		case nodeNetworks[port.NetworkID]:
			o.Caution = "it is on the Nodes' network, but nothing shows who asked for it"
		default:
			continue
		}
		f.orphans = append(f.orphans, o)
	}
}

func isTaggedFor(port openstack.Port, object model.Owner) bool {
	return slices.ContainsFunc(port.Tags, func(tag string) bool {
		_, _, ok := ParseRefusalTag(object.UID, tag)
		return ok
	})
}

// whyPortIsUsed looks for signs that the load balancer of a VIP port exists although Octavia denies it.
func (f *orphanFinder) whyPortIsUsed(loadBalancerID string, port openstack.Port) string {
	users := f.Project.Directory.Find(model.Query{LoadBalancerID: loadBalancerID})
	isOnPort := func(address openstack.FloatingIP) bool { return address.PortID == port.ID }
	hasPort := func(b openstack.LoadBalancer) bool { return b.PortID == port.ID }

	switch {
	case port.Status != "DOWN":
		return "its status is " + port.Status
	case slices.ContainsFunc(f.Project.FloatingIPs, isOnPort):
		return "it has a floating IP"
	case slices.ContainsFunc(f.Project.LoadBalancers, hasPort):
		return "another load balancer has it as its VIP"
	case len(users) > 0:
		return fmt.Sprintf("%s still names its load balancer", users[0].Owner)
	default:
		return ""
	}
}
