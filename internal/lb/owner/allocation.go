package owner

import (
	"cmp"
	"regexp"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// Neutron takes no tags when it creates a floating IP, so the description says whose it is:
//
//	PHRASE KEY from cluster CLUSTER-NAME [cleat.v1 CLUSTER-ID/OWNER-UID]
//
// A kept address has another phrase, because cloud-provider-openstack releases whatever has the usual one, and its
// mark starts with cleat.v1.keep.
const (
	allocatedForService = "Floating IP for Kubernetes external service "
	allocatedForOther   = "Floating IP for Kubernetes object "
	keptForService      = "Kept for Kubernetes Service "
	keptForOther        = "Kept for Kubernetes object "

	allocatedMark = " [cleat.v1 "
	keptMark      = " [cleat.v1.keep "

	// keptWithoutMark starts the other released form of a kept address. It has no mark, and is only read.
	keptWithoutMark = "Kept from Kubernetes Service "
)

var floatingIPMark = regexp.MustCompile(` \[cleat\.v1(?:\.keep)? ([^/\s]+)/(\S*)\]$`)

// Allocation is what a floating IP's description says of its origin. It is empty for an address that a user made.
type Allocation struct {
	// Key and ClusterName are those of the owner that the address was allocated for.
	Key         string
	ClusterName string
	// ClusterID and UID are empty unless cleat allocated the address, or marked it as kept.
	ClusterID string
	UID       string
	Kept      bool
}

// AllocationOf reads a floating IP's description.
func AllocationOf(f openstack.FloatingIP) Allocation {
	text := f.Description
	a := Allocation{Kept: strings.Contains(text, keptMark) || strings.HasPrefix(text, keptWithoutMark)}

	if mark := floatingIPMark.FindStringSubmatch(text); mark != nil {
		a.ClusterID, a.UID = mark[1], mark[2]
		text = strings.TrimSuffix(text, mark[0])
	}
	for _, phrase := range []string{allocatedForService, allocatedForOther, keptForService, keptForOther} {
		if rest, ok := strings.CutPrefix(text, phrase); ok {
			a.Key, a.ClusterName, _ = strings.Cut(rest, fromCluster)
		}
	}
	return a
}

// ByController reports whether a controller allocated the address, and not a user.
func (a Allocation) ByController() bool { return a.Key != "" || a.ClusterID != "" }

// description undoes AllocationOf. The text is shortened to make room for the mark.
func (a Allocation) description() string {
	phrase, otherPhrase, mark := allocatedForService, allocatedForOther, allocatedMark
	if a.Kept {
		phrase, otherPhrase, mark = keptForService, keptForOther, keptMark
	}
	if owner, ok := model.ParseKey(a.Key); ok && owner.Kind != model.KindService {
		phrase = otherPhrase
	}

	mark += a.ClusterID + "/" + a.UID + "]"
	return clip.End(phrase+a.Key+fromCluster+a.ClusterName, MaxText-len(mark)) + mark
}

// keptDescription goes on naming the owner that an address was allocated for. It names the one that asks to keep the
// address only where the present description is silent.
func (c Cluster) keptDescription(present Allocation, asker model.Owner) string {
	return Allocation{
		Key:         cmp.Or(present.Key, asker.Key()),
		ClusterName: cmp.Or(present.ClusterName, c.Name),
		ClusterID:   cmp.Or(present.ClusterID, c.IDs[0]),
		UID:         cmp.Or(present.UID, asker.UID),
		Kept:        true,
	}.description()
}

// KeptDescription returns the description that marks a floating IP as kept, at this owner's wish.
func (id *Identity) KeptDescription(f openstack.FloatingIP) string {
	return id.cluster.keptDescription(AllocationOf(f), id.want.Owner)
}

// NewDescription returns the description of a floating IP that is allocated for this owner.
func (id *Identity) NewDescription(kept bool) string {
	return Allocation{
		Key:         id.key,
		ClusterName: id.cluster.Name,
		ClusterID:   id.cluster.IDs[0],
		UID:         id.want.Owner.UID,
		Kept:        kept,
	}.description()
}

// HasUID reports whether a floating IP's mark holds the owner's UID.
func (id *Identity) HasUID(f openstack.FloatingIP) bool {
	return AllocationOf(f).UID == id.want.Owner.UID
}

// WasAllocated reports whether a floating IP is the owner's to use. It gives no right to release it: see release.go.
//
// Without the owner's UID a description is only a name. The address must then also be on the owner's load balancer,
// or be one that the owner shows.
func (id *Identity) WasAllocated(f openstack.FloatingIP, onItsLoadBalancer bool) bool {
	a := AllocationOf(f)
	switch {
	case a.UID != "" && a.UID == id.want.Owner.UID:
		return true
	case a.UID != "" && !id.cluster.hasID(a.ClusterID):
		return false
	default:
		inUse := onItsLoadBalancer || id.want.Record.Shows(f.Address)
		return a.Key == id.key && inUse
	}
}
