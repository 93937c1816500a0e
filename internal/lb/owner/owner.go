// Package owner decides who owns what in the cloud. It does no I/O.
//
//   - names.go, marks.go and allocation.go hold all that is stored on the cloud's resources to show their owner.
//   - find.go finds an owner's load balancer, and relation.go says what on it is the owner's.
//   - access.go is the decision table on whether an owner may use the load balancer that was found.
//   - release.go is the decision table on whether a floating IP goes back to the cloud.
//   - footprint.go and leftovers.go sort the resources of a whole cluster.
//   - orphans*.go gather the evidence on which a leftover may be deleted.
//   - takeover.go recognises what other controllers have made.
//
// A name is never proof of ownership, and neither is what a copy of an object carries along.
package owner

import (
	"slices"

	"cleat/internal/lb/model"
)

// Cluster is the identity of the cluster whose objects are served.
type Cluster struct {
	Name string
	// IDs all count as this cluster's. The first is written on new resources.
	IDs []string
}

func (c Cluster) hasID(id string) bool { return slices.Contains(c.IDs, id) }

// Identity is one owner in its cluster.
type Identity struct {
	Names Names
	// Tag is Names.LoadBalancer.
	Tag string

	cluster Cluster
	want    *model.LoadBalancer
	key     string
}

// Identify returns the Identity of a model's owner.
func (c Cluster) Identify(want *model.LoadBalancer) *Identity {
	names := Names{Cluster: c.Name, Owner: want.Owner}
	return &Identity{Names: names, Tag: names.LoadBalancer(), cluster: c, want: want, key: want.Owner.Key()}
}
