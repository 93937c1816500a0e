package route

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/openstack"
)

// Node is what routing needs to know of a Kubernetes Node.
type Node struct {
	Name string
	// ServerID is empty until the Node has a provider ID.
	ServerID  string
	PodRanges []netip.Prefix
	// Internal holds the InternalIPs, in the Node's order; Other holds its remaining addresses.
	Internal, Other []netip.Addr
}

// NodeOf extracts a Node. What is no IP address, such as a host name, is left out.
func NodeOf(node *v1.Node) Node {
	id := node.Spec.ProviderID
	n := Node{Name: node.Name, ServerID: id[strings.LastIndexByte(id, '/')+1:]}
	for _, text := range node.Spec.PodCIDRs {
		if podRange, err := netip.ParsePrefix(text); err == nil {
			n.PodRanges = append(n.PodRanges, podRange.Masked())
		}
	}
	for _, entry := range node.Status.Addresses {
		address, err := netip.ParseAddr(entry.Address)
		switch {
		case err != nil:
		case entry.Type == v1.NodeInternalIP:
			n.Internal = append(n.Internal, address.Unmap())
		default:
			n.Other = append(n.Other, address.Unmap())
		}
	}
	return n
}

// NodesOf extracts Nodes, oldest first, which is the order in which they get routes when not all fit.
func NodesOf(nodes []*v1.Node) []Node {
	sorted := slices.SortedFunc(slices.Values(nodes), func(a, b *v1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	all := make([]Node, len(sorted))
	for i, node := range sorted {
		all[i] = NodeOf(node)
	}
	return all
}

// Equal reports whether the two need the same routes.
func (n Node) Equal(other Node) bool {
	return n.Name == other.Name && n.ServerID == other.ServerID && slices.Equal(n.PodRanges, other.PodRanges) &&
		slices.Equal(n.Internal, other.Internal) && slices.Equal(n.Other, other.Other)
}

// candidates returns the addresses that a new route to a pod range may go through, the preferred one first.
func (n Node) candidates(podRange netip.Prefix) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(n.Internal), func(a netip.Addr) bool { return a.Is4() != podRange.Addr().Is4() })
}

// owns reports whether an address, held by the port (which may be the zero Port), leads to this Node.
// The server outranks the Node's status, which may still list an address that another server has since been given.
func (n Node) owns(address netip.Addr, holder openstack.Port) bool {
	if n.ServerID != "" && holder.DeviceID != "" && strings.HasPrefix(holder.DeviceOwner, "compute:") {
		return strings.EqualFold(holder.DeviceID, n.ServerID)
	}
	return slices.Contains(n.Internal, address) || slices.Contains(n.Other, address)
}
