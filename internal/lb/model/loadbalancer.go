// Package model describes a load balancer as its owner wants it. It is the language between the front ends, such as
// lb/service, which build a model from a Kubernetes object, and the package lb, which makes the cloud match it.
//
// The package has no Kubernetes types and does no I/O. A model is not changed once it has been handed over.
package model

import (
	"net/netip"
	"slices"
	"time"
)

// LoadBalancer is all that one owner asks for. Several owners may share one of Octavia's load balancers; each has a
// model of its own, with only its own listeners and pools.
type LoadBalancer struct {
	Owner Owner
	// OwnerCreatedAt tells whether an earlier controller may have worked for the owner. It may be zero.
	OwnerCreatedAt time.Time
	// Retired is set once the owner is being deleted, or no longer asks for a load balancer.
	Retired bool
	Record  Record

	Address   Address
	Placement Placement
	Listeners []Listener
	Pools     []Pool
	Nodes     Nodes
	Firewall  Firewall
	// Predecessor is nil unless another controller may have served the owner with listeners and pools of another form.
	Predecessor *Predecessor

	// SharedWith holds the other namespaces whose objects may use this load balancer too.
	SharedWith Namespaces
	// ApplyHeld asks for the changes that are held back after a takeover, because they would change traffic.
	ApplyHeld bool

	// Problems are requests that the front end could not read. While there is one, nothing more is opened.
	Problems []error
	// PlacementDoubts are misspelt settings that may be meant to choose the networks or Nodes. They count as Problems
	// until the load balancer has its address.
	PlacementDoubts []error
	// Ignored describes the settings that have no effect. Each becomes an Event.
	Ignored []error

	SettingNames SettingNames
}

// Record is what the owner's object says that it already has. It helps to find a load balancer but proves nothing,
// because anyone who may edit the object can write it, and an exported manifest carries it along.
type Record struct {
	// LoadBalancerID is the load balancer that the owner has, or wants to share.
	LoadBalancerID string
	// Address is the one in the object's annotation, and Published are those in its status.
	Address   netip.Addr
	Published []netip.Addr
	// HasStatus tells that this very object has been given an address or a hostname. A copy of it has not.
	HasStatus bool
}

// Served reports whether clients may have been given an address.
func (r Record) Served() bool { return r.HasStatus || r.Address.IsValid() }

// Addresses returns the published addresses, followed by the annotation's if there is one.
func (r Record) Addresses() []netip.Addr {
	if !r.Address.IsValid() {
		return r.Published
	}
	return append(slices.Clone(r.Published), r.Address)
}

// Shows reports whether the object names an address as its own.
func (r Record) Shows(address netip.Addr) bool {
	return address.IsValid() && (address == r.Address || slices.Contains(r.Published, address))
}

// Address says how clients reach the load balancer.
type Address struct {
	// Families has one or two items. The first is the family of the primary VIP.
	Families []Family
	// Internal asks for no floating IP.
	Internal bool
	// InternalIsBlank tells that the setting for Internal is present without a value, as a template may leave it.
	InternalIsBlank bool
	// Requested is the floating IP that the owner asks for or, for an internal or IPv6 load balancer, the VIP.
	Requested netip.Addr
	Floating  Floating
}

// Floating says where a new floating IP comes from, and what becomes of it.
type Floating struct {
	NetworkID string
	SubnetID  string
	Subnets   SubnetFilter
	// Keep leaves the floating IP in the project when the owner no longer needs it.
	Keep bool
}

// Placement holds what Octavia fixes when it creates a load balancer, and the subnet of new members.
// Without a subnet, network or port, the VIP goes on the subnet of the Nodes.
type Placement struct {
	// Provider, if set, takes the place of the cluster's lb-provider.
	Provider string

	SubnetID string
	// SubnetIsOwn tells that the owner's object names a subnet itself, and does not only inherit the cluster's.
	SubnetIsOwn    bool
	NetworkID      string
	PortID         string
	MemberSubnetID string
	FlavorID       string
	Zone           string
}

// Firewall says who may connect.
type Firewall struct {
	// SourceRanges are sorted and have no repeats. An empty list admits everyone.
	SourceRanges []netip.Prefix
}

// Namespaces is a set of namespaces. Its zero value is empty.
type Namespaces struct {
	All bool
	// Listed is sorted, and has no repeats.
	Listed []string
}

// Has reports whether a namespace is in the set.
func (n Namespaces) Has(namespace string) bool {
	return n.All || slices.Contains(n.Listed, namespace)
}

// SettingNames gives messages the names under which a user writes some fields of the model.
type SettingNames struct {
	// These are the keys of annotations.
	LoadBalancerID string
	Address        string
	Internal       string
	PortID         string
	SharedWith     string
	ApplyHeld      string

	// These are fields of the object.
	RequestedAddress string
	Families         string

	// ExcludeLabel is the label that keeps a Node out of all load balancers.
	ExcludeLabel string
}

// Status is what the owner should show to its clients. Its zero value withdraws the address.
type Status struct {
	// Addresses has one item for each family that is served, in the order of Address.Families.
	Addresses []netip.Addr
}
