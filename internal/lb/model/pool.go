package model

import "net/netip"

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

	// OnNodes has the members chosen from LoadBalancer.Nodes, each with the port NodePort. If that port is zero, the
	// pool has no members.
	OnNodes  bool
	NodePort int
	// Members are those of a pool that is not OnNodes.
	Members []Member

	Pods Pods
}

// Transport returns the transport over which the pool's members are reached.
func (p Pool) Transport() Transport { return TransportOf(p.Protocol) }

// Member is a fixed address that gets a pool's traffic, such as that of a pod.
type Member struct {
	Name    string
	Address netip.AddrPort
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
