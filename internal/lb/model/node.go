package model

import (
	"net/netip"
	"slices"
)

// Nodes holds the machines from which the members of the pools that are OnNodes are chosen.
type Nodes struct {
	// All are the cluster's Nodes, with those that are leaving. Many models share the list.
	All      []Node
	Selector Selector
	// Local tells that a Node passes traffic only to its own pods, as with externalTrafficPolicy Local.
	Local bool
	// HealthCheckPort is where a Node tells by HTTP whether it has such a pod. It is zero if there is no such port.
	HealthCheckPort int
	// PodsErr says why it is not known where the pods run.
	PodsErr error
}

// Node is what load balancers need to know of one machine.
type Node struct {
	Name     string
	ServerID string
	Labels   map[string]string
	// Addresses holds the internal ones, then the external ones.
	Addresses []netip.Addr
	// PodRanges are those from which the Node's pods get their addresses, if Kubernetes assigns them.
	PodRanges []netip.Prefix
	// Leaving is set for a Node that is being deleted or is excluded from load balancers.
	Leaving bool
	// ShutOff is set from when the Node's server is found SHUTOFF until the Node is Ready again.
	ShutOff bool
	// NotReady is set while the Node reports that it is not Ready, or that it has no pod network.
	NotReady bool
}

// Address returns the Node's first address of a family. The result is not valid if it has none.
func (n Node) Address(family Family) netip.Addr {
	for _, address := range n.Addresses {
		if FamilyOf(address) == family {
			return address
		}
	}
	return netip.Addr{}
}

// HasChoiceOfAddress reports whether the Node has several addresses of one family.
func (n Node) HasChoiceOfAddress() bool {
	return slices.ContainsFunc(n.Addresses, func(address netip.Addr) bool {
		return address != n.Address(FamilyOf(address))
	})
}

// Preferring returns the Node with those of its addresses first that lie in one of the ranges.
func (n Node) Preferring(ranges []netip.Prefix) Node {
	var within, others []netip.Addr
	for _, address := range n.Addresses {
		if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) }) {
			within = append(within, address)
		} else {
			others = append(others, address)
		}
	}
	n.Addresses = slices.Concat(within, others)
	return n
}

// Selector chooses Nodes by their labels. Its zero value chooses all.
type Selector struct {
	// Labels must all be present. It is a list and no map, since every model goes through it for every Node.
	Labels []Label
	// Text is how messages quote the selector.
	Text string
	// Broken is set if the selector could not be read. The members then stay as they are.
	Broken bool
}

// Label is a key with the value that it must have. An empty value accepts any.
type Label struct {
	Key   string
	Value string
}

// Selects reports whether a Node should be a member.
func (s Selector) Selects(node Node) bool { return !node.Leaving && s.Matches(node) }

// Matches reports whether a Node has the labels, even if it is leaving.
func (s Selector) Matches(node Node) bool {
	for _, want := range s.Labels {
		value, present := node.Labels[want.Key]
		valueFits := want.Value == "" || value == want.Value
		if !present || !valueFits {
			return false
		}
	}
	return true
}
