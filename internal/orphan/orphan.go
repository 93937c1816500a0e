// Package orphan describes the cloud resources that bear a cluster's mark but serve none of its objects, and decides
// which of them may be deleted. It does no I/O.
//
// The packages that know a kind of resource find its orphans and state the evidence: lb/owner, volume and route.
// decide.go weighs that evidence in the same way for all kinds.
package orphan

import (
	"slices"
	"strings"
	"time"
)

// Kind is a kind of cloud resource, as people call it.
type Kind string

// The kinds that can be orphans.
const (
	FloatingIP    Kind = "floating IP"
	Listener      Kind = "listener"
	LoadBalancer  Kind = "load balancer"
	SecurityGroup Kind = "security group"
	Secret        Kind = "secret"
	Port          Kind = "port"
	Route         Kind = "route"
	AddressPair   Kind = "allowed address pair"
	Snapshot      Kind = "snapshot"
	Backup        Kind = "backup"
	Volume        Kind = "volume"
	Server        Kind = "server"
)

// deletionRank orders the kinds. A floating IP goes while its place on a load balancer still proves whose it is, a
// security group or secret after the load balancer that needs it, and a snapshot before its backup and its volume.
func deletionRank(kind Kind) int {
	return slices.Index([]Kind{
		FloatingIP, Listener, LoadBalancer, SecurityGroup, Secret, Port,
		Route, AddressPair, Snapshot, Backup, Volume, Server,
	}, kind)
}

// Proof is how much shows that a resource is this cluster's.
type Proof int

const (
	// ByName is the cluster's name, or a place where the cluster has things. Another cluster may have both.
	ByName Proof = iota
	// ByID is the cluster's ID, which a cluster that was restored from this one's backup has too.
	ByID
	// Proved is a mark together with a tie to something that only this cluster has, such as a live Node.
	Proved
)

// Orphan is one resource, with the evidence on it. Its texts are clauses for people.
type Orphan struct {
	Kind Kind
	// ID is that of the router for a route, and that of the port for an allowed address pair.
	ID   string
	Name string
	// Created is zero if the cloud does not say.
	Created time.Time
	// Why says why it is an orphan.
	Why   string
	Proof Proof
	// Obstacle says why it must stay whatever the operator asks: it is in use, or may be someone else's.
	Obstacle string
	// Caution says why it is deleted only if the operator names it, even when it is Proved.
	Caution string
	// Requires holds the IDs of the orphans without which it is not deleted.
	Requires []string
}

// Key tells an orphan from all others, since routes and allowed address pairs have no IDs of their own.
func (o Orphan) Key() string { return string(o.Kind) + "/" + o.ID + "/" + o.Name }

// IsCalled reports whether a text is the orphan's ID or, for a floating IP, its address.
func (o Orphan) IsCalled(text string) bool {
	return strings.EqualFold(o.ID, text) || (o.Kind == FloatingIP && o.Name == text)
}

// Node is a Node of the cluster that has a server.
type Node struct {
	Name string
	// Live is set if its kubelet has lately reported to this very API server that it is Ready. A cluster that was
	// restored from a backup of etcd has the original's Nodes too, but those are not live.
	Live bool
}

// Nodes holds the cluster's Nodes by the IDs of their servers.
type Nodes map[string]Node

// Tie is how the servers that a resource leads to, or is attached to, stand to the cluster.
type Tie struct {
	// LiveNode is the name of a live Node among them.
	LiveNode string
	// Stranger describes one of them that the cluster cannot answer for.
	Stranger string
}

// SuggestsOtherCluster reports whether there are servers, and none of them is a live Node.
func (t Tie) SuggestsOtherCluster() bool { return t.Stranger != "" && t.LiveNode == "" }

// TieOf judges some servers. A Node that is not live counts as a stranger unless a live one is among them.
func (n Nodes) TieOf(serverIDs []string) Tie {
	var tie Tie
	var silentNode string
	for _, id := range slices.Sorted(slices.Values(serverIDs)) {
		node, isNode := n[strings.ToLower(id)]
		switch {
		case !isNode:
			tie.Stranger = "server " + id + ", which is no Node of this cluster"
		case node.Live:
			tie.LiveNode = node.Name
		default:
			silentNode = node.Name
		}
	}

	if silentNode != "" && tie == (Tie{}) {
		tie.Stranger = "Node " + silentNode + ", which has not lately reported to this cluster that it is Ready"
	}
	return tie
}
