package owner

import (
	"slices"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// accessFacts is all that decides whether an owner may use the load balancer that Find has led it to. A status, an
// annotation or a name only leads there: a copy of the object carries them along, and anyone can write them.
type accessFacts struct {
	// claimed tells that the load balancer carries this cluster's claim for the owner.
	claimed bool
	// claimedByOtherCluster tells that it has the owner's name, and another cluster's claim for that name.
	claimedByOtherCluster bool
	// named tells that it has the owner's name or tag, as cloud-provider-openstack leaves them.
	named bool
	// foreignMembers tells that the pools under that name have members, and none is a Node of this cluster.
	foreignMembers bool
	// takeoverForced tells that the owner has apply-held-changes.
	takeoverForced bool

	// The others matter for a guest that wants to join. Its hosts are the owners that decide who may.
	inHostsNamespace bool
	admittedByHost   bool
	admittedByTag    bool
	// unreserved tells that a person made the load balancer, nobody uses it, and no tag says who may.
	unreserved bool
}

// access is the outcome of decideAccess.
type access int

const (
	granted access = iota
	refusedOtherCluster
	refusedForeignMembers
	refusedNamespace
)

// decideAccess is the one decision on whether an owner may change, join or delete a load balancer.
// The first case that applies decides.
func decideAccess(f accessFacts) access {
	switch {
	case f.claimed:
		return granted
	case f.claimedByOtherCluster:
		return refusedOtherCluster
	case f.named && f.takeoverForced:
		return granted
	case f.named && f.foreignMembers:
		return refusedForeignMembers
	case f.named:
		return granted
	case f.inHostsNamespace, f.admittedByHost, f.admittedByTag, f.unreserved:
		return granted
	default:
		return refusedNamespace
	}
}

// Refusal says why the owner must leave the load balancer alone, or returns nil.
func (r *Relation) Refusal(members Members, directory model.Directory) error {
	want, id := r.id.want, r.LoadBalancer.ID
	settings := want.SettingNames

	switch decideAccess(r.accessFacts(members, directory)) {
	case refusedOtherCluster:
		return fault.Errorf("load balancer %s belongs to %s of another cluster, whose ID is %s",
			id, want.Owner, r.OtherCluster).
			WithFix("remove the annotation %s, or if this cluster was restored from that one, "+
				"start the controller with --cluster-id=%s", settings.LoadBalancerID, r.OtherCluster)
	case refusedForeignMembers:
		remedy := "remove the annotations"
		if want.Record.HasStatus {
			remedy = "delete the " + want.Owner.Kind + ", which leaves that load balancer alone, " +
				"and create it without its status and the annotations"
		}
		return fault.Errorf("load balancer %s seems to be another cluster's, for none of its members is a Node of this one",
			id).WithFix(`to get a new one, %s %s and %s; to take it over, set %s to "true"`,
			remedy, settings.LoadBalancerID, settings.Address, settings.ApplyHeld)
	case refusedNamespace:
		namespace := want.Owner.Namespace
		return fault.Errorf("load balancer %s is not shared with the namespace %s", id, namespace).
			WithFix("have its owner list that in the annotation %s of their Service, or, if this cluster has no such "+
				`Service, run "openstack loadbalancer set --tag %s %s"; or remove the annotation %s`,
				settings.SharedWith, sharedPrefix+namespace, id, settings.LoadBalancerID)
	default:
		return nil
	}
}

func (r *Relation) accessFacts(members Members, directory model.Directory) accessFacts {
	if r.Claimed {
		return accessFacts{claimed: true}
	}
	b, namespace := r.LoadBalancer, r.id.want.Owner.Namespace
	hostKeys := hostKeysOf(b)

	inNamespace := func(key string) bool {
		host, _ := model.ParseKey(key)
		return host.Namespace == namespace
	}
	// An object with a host's name is that host only if it also names this load balancer. Otherwise the load balancer
	// may be another cluster's.
	admits := func(user *model.LoadBalancer) bool {
		return slices.Contains(hostKeys, user.Owner.Key()) && user.SharedWith.Has(namespace)
	}
	restricted := slices.ContainsFunc(marksOn(b), func(mark string) bool { return strings.HasPrefix(mark, sharedPrefix) })

	return accessFacts{
		claimedByOtherCluster: r.OtherCluster != "",
		named:                 r.Joined,
		foreignMembers:        r.areForeign(members),
		takeoverForced:        r.id.want.ApplyHeld,
		inHostsNamespace:      slices.ContainsFunc(hostKeys, inNamespace),
		admittedByHost:        slices.ContainsFunc(directory.Find(model.Query{LoadBalancerID: b.ID}), admits),
		admittedByTag:         r.HasMark(sharedPrefix+namespace) || r.HasMark(sharedPrefix+"*"),
		unreserved:            len(hostKeys) == 0 && !restricted && !madeByProgram(b),
	}
}

// hostKeysOf returns the keys of the owners that decide who may join a load balancer. That is the one that it was made
// for or, if a person made it, all that use it.
func hostKeysOf(b openstack.LoadBalancer) []string {
	if key := creatorKey(b); key != "" {
		return []string{key}
	}

	var keys []string
	for _, found := range claimsOn(b) {
		keys = append(keys, found.key)
	}
	for _, tag := range b.Tags {
		if names, ok := ParseName(tag); ok {
			keys = append(keys, names.Owner.Key())
		}
	}
	return keys
}
