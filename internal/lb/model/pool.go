package model

import (
	"net/netip"
	"slices"
)

// Pool is a set of members among which connections are spread.
type Pool struct {
	// Key identifies the pool among those of its owner. Plans and messages show it.
	Key string
	// Dedicated marks a pool that belongs to exactly one listener. It is recognised as that listener's default pool,
	// whatever its name in the cloud, and it is deleted with the listener.
	//
	// Any other pool stands alone. It is recognised by a name that is made from its Key, and any number of listeners
	// may use it, or none.
	Dedicated bool

	// Protocol is a Transport, HTTP, Proxy or ProxyV2.
	Protocol string
	// Algorithm is one of Octavia's. If it is empty, the pool gets the usual one of its provider.
	Algorithm string
	// Affinity keeps each client address on one member.
	Affinity bool
	Monitor  Monitor

	// OnNodes has members chosen from LoadBalancer.Nodes, each with the port NodePort. If that port is zero, the pool
	// has no such members.
	OnNodes  bool
	NodePort int
	// Split takes the place of NodePort in a pool that is not Dedicated. Each Node is a member once for each item.
	Split []WeightedPort
	// Members are fixed ones, beside any on Nodes.
	Members []Member
	// Refuses tells that the pool stands in for a backend that is gone or forbidden. Traffic is turned to it even while
	// the request is faulty, since the backend's node port or address may pass to someone else.
	Refuses bool

	Pods Pods
}

// Transport returns the transport over which the pool's members are reached.
func (p Pool) Transport() Transport { return TransportOf(p.Protocol) }

// NodePorts returns the ports with which each Node is a member.
func (p Pool) NodePorts() []WeightedPort {
	switch {
	case !p.OnNodes:
		return nil
	case p.NodePort != 0:
		return []WeightedPort{{Number: p.NodePort}}
	default:
		return p.Split
	}
}

// HasNodePort reports whether the Nodes are members with a port.
func (p Pool) HasNodePort(number int) bool {
	return slices.ContainsFunc(p.NodePorts(), func(port WeightedPort) bool { return port.Number == number })
}

// MaxWeight is the highest weight of a member. One with the weight zero gets no new connections.
const MaxWeight = 256

// WeightedPort is a node port with the weight that it has on each Node.
type WeightedPort struct {
	Number int
	// Weight is as in Member.
	Weight *int
}

// Member is a fixed address that gets a pool's traffic, such as that of a pod.
type Member struct {
	Name    string
	Address netip.AddrPort
	// Weight is nil to leave the weight as Octavia or a person has set it. The ovn provider ignores weights.
	Weight *int
	// BehindNode tells that packets reach the address through a Node's port, whose security groups must admit them.
	BehindNode bool
}

// Monitor is a pool's health check.
type Monitor struct {
	Enabled bool
	// Explicit tells that the owner's object itself turns the monitor on or off.
	Explicit bool
	// Advised asks for a monitor although Enabled is false. After a takeover such a monitor is only offered.
	Advised bool

	// Delay and Timeout are in seconds.
	Delay          int
	Timeout        int
	MaxRetries     int
	MaxRetriesDown int
}

// Pods says where the pods behind a pool run. Its zero value knows of none.
type Pods struct {
	// AnyReady tells that some pod is ready, so that a pool whose members are all down is a fault.
	AnyReady bool
	// Hosts is filled only if Nodes.Local is set.
	Hosts map[Family]Hosts
}

// Hosts holds the names of the Nodes that can answer a node port from a pod of their own.
type Hosts struct {
	Ready map[string]bool
	// Serving also has the Nodes whose pods are terminating, and still answer.
	Serving map[string]bool
}
