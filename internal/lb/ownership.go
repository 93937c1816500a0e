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

// ownershipFacts is all that decides whether a Service may use the load balancer that locate has found for it.
// A status, an annotation or a name only leads there: a copy of the Service carries them along, and anyone can write them.
type ownershipFacts struct {
	// claimed: it carries this cluster's claim for the Service.
	claimed bool
	// claimedByOtherCluster: it has the Service's name, and another cluster's claim for a Service of that name.
	claimedByOtherCluster bool
	// named: it has the Service's name or tag, as cloud-provider-openstack leaves them.
	named bool
	// foreignMembers: the pools under that name have members, and none is a Node of this cluster.
	foreignMembers bool
	// takeoverForced: the Service has apply-held-changes.
	takeoverForced bool

	// The others matter for a Service that wants to join.
	inOwnersNamespace, admittedByOwner, admittedByTag bool
	// unreserved: it was made by hand, no Service uses it, and no tag says who may.
	unreserved bool
}

// access is the outcome of ownershipRules.
type access int

const (
	granted access = iota
	refusedOtherCluster
	refusedForeignMembers
	refusedNamespace
)

// ownershipRule is a row of ownershipRules.
type ownershipRule struct {
	applies func(ownershipFacts) bool
	access  access
}

// ownershipRules is the one decision on whether a Service may change, join or delete a load balancer.
// The first row that applies decides.
func ownershipRules() []ownershipRule {
	return []ownershipRule{
		{func(f ownershipFacts) bool { return f.claimed }, granted},
		{func(f ownershipFacts) bool { return f.claimedByOtherCluster }, refusedOtherCluster},
		{func(f ownershipFacts) bool { return f.named && f.takeoverForced }, granted},
		{func(f ownershipFacts) bool { return f.named && f.foreignMembers }, refusedForeignMembers},
		{func(f ownershipFacts) bool { return f.named }, granted},
		{func(f ownershipFacts) bool { return f.inOwnersNamespace }, granted},
		{func(f ownershipFacts) bool { return f.admittedByOwner || f.admittedByTag }, granted},
		{func(f ownershipFacts) bool { return f.unreserved }, granted},
		{func(ownershipFacts) bool { return true }, refusedNamespace},
	}
}

func decideOwnership(facts ownershipFacts) access {
	rules := ownershipRules()
	return rules[slices.IndexFunc(rules, func(rule ownershipRule) bool { return rule.applies(facts) })].access
}

// ownershipRefusal says why the Service must leave the load balancer that was found alone, or returns nil.
func (s *situation) ownershipRefusal() error {
	if s.tree == nil {
		return nil
	}

	id := s.loadBalancer.ID
	switch decideOwnership(s.ownershipFacts()) {
	case refusedOtherCluster:
		return fmt.Errorf("load balancer %s belongs to Service %s of another cluster, whose ID is %s: remove the annotation %s, "+
			"or if this cluster was restored from that one, start the controller with --cluster-id=%[3]s", id, s.Key(), s.otherCluster, spec.IDAnnotation)
	case refusedForeignMembers:
		fix := "remove the annotations"
		if s.HasStatus {
			fix = "delete the Service, which leaves that load balancer alone, and create it without its status and the annotations"
		}
		return fmt.Errorf("load balancer %s seems to be another cluster's, for none of its members is a Node of this one: "+
			"to get a new one, %s %s and %s; to take it over, set %s to \"true\"",
			id, fix, spec.IDAnnotation, spec.AddressAnnotation, spec.ApplyHeldAnnotation)
	case refusedNamespace:
		return fmt.Errorf("load balancer %s is not shared with the namespace %s: have its owner list that in the annotation %s of their Service, "+
			"or, if this cluster has no such Service, run \"openstack loadbalancer set --tag %s%[2]s %[1]s\"; or remove the annotation %[5]s",
			id, s.Namespace, spec.SharedAnnotation, sharedPrefix, spec.IDAnnotation)
	default:
		return nil
	}
}

func (s *situation) ownershipFacts() ownershipFacts {
	facts := ownershipFacts{claimed: s.claimed, claimedByOtherCluster: s.otherCluster != "", named: s.joined, takeoverForced: s.ApplyHeld}
	if s.claimed {
		return facts
	}
	facts.foreignMembers = s.hasForeignMembers()

	owners := ownersOf(s.loadBalancer)
	facts.inOwnersNamespace = slices.ContainsFunc(owners, func(key string) bool { return strings.HasPrefix(key, s.Namespace+"/") })
	facts.admittedByOwner = slices.ContainsFunc(s.services(), func(service *corev1.Service) bool {
		// A Service of the owner's name in this cluster is not the owner if the load balancer is another cluster's.
		isOwner := strings.EqualFold(service.Annotations[spec.IDAnnotation], s.loadBalancer.ID) && slices.Contains(owners, service.Namespace+"/"+service.Name)
		return isOwner && s.cluster.annotationsOf(service).SharedWith.Has(s.Namespace)
	})

	marks := marksOn(s.loadBalancer)
	facts.admittedByTag = slices.Contains(marks, sharedPrefix+s.Namespace) || slices.Contains(marks, sharedPrefix+"*")
	restricted := slices.ContainsFunc(marks, func(mark string) bool { return strings.HasPrefix(mark, sharedPrefix) })
	facts.unreserved = len(owners) == 0 && !restricted && !madeByProgram(s.loadBalancer)
	return facts
}

// ownerKeyOf returns the Service that a load balancer was made for, which may be gone.
func ownerKeyOf(b openstack.LoadBalancer) (key string, ok bool) {
	for _, found := range claimsOn(b) {
		if !found.guest {
			return found.key, true
		}
	}
	if names, ok := spec.ParseName(b.Name); ok {
		return names.Key(), true
	}
	return "", false
}

// ownersOf returns the Services that decide who may join. On a load balancer made by hand, those are all that use it.
func ownersOf(b openstack.LoadBalancer) []string {
	if key, ok := ownerKeyOf(b); ok {
		return []string{key}
	}

	var keys []string
	for _, found := range claimsOn(b) {
		keys = append(keys, found.key)
	}
	for _, tag := range serviceTags(b.Tags) {
		if names, ok := spec.ParseName(tag); ok {
			keys = append(keys, names.Key())
		}
	}
	return keys
}

// programName matches the names that Kubernetes' in-tree provider and octavia-ingress-controller give.
var programName = regexp.MustCompile(`^(a[0-9a-f]{31}$|kube_ingress_)`)

// madeByProgram recognises load balancers that are in use although they name no Service, such as that of a cluster's API.
func madeByProgram(b openstack.LoadBalancer) bool {
	return programName.MatchString(b.Name) || strings.HasPrefix(b.Description, "Kubernetes API of ")
}

// hasForeignMembers reports whether the Service's pools have members, of which none is a Node of this cluster.
func (s *situation) hasForeignMembers() bool {
	members := s.ownMembers()
	return len(members) > 0 && !slices.ContainsFunc(members, s.isOurNode)
}

// isOurNode goes by the server behind a member where Neutron shows that, and else by the member's name. An address
// alone is not enough, for two clusters may use the same range on different networks.
func (s *situation) isOurNode(m openstack.Member) bool {
	i := slices.IndexFunc(s.nodes, func(n spec.Node) bool { return slices.Contains(n.Addresses, m.Address) })
	if i < 0 {
		return false
	}
	node := s.nodes[i]

	for _, port := range s.memberHolders {
		isServersPort := strings.HasPrefix(port.DeviceOwner, "compute:") && port.DeviceID != ""
		subnet := port.SubnetOf(m.Address)
		if isServersPort && node.ServerID != "" && subnet != "" && subnet == s.subnetOf(m) {
			return port.DeviceID == node.ServerID
		}
	}
	return m.Name == "" || strings.Contains(m.Name, node.Name)
}
