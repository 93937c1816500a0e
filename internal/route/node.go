package route

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/node"
	"cleat/internal/openstack"
)

// Node is what routing needs to know of a Kubernetes Node.
type Node struct {
	Name string
	// ServerID is empty until the Node has a provider ID.
	ServerID string
	// Unmanaged marks a Node that is not OpenStack's. It gets routes if the router reaches it, but needs none.
	Unmanaged bool
	PodRanges []netip.Prefix
	// Internal holds the InternalIPs, in the Node's order; Other holds its remaining addresses.
	Internal, Other []netip.Addr
}

// NodeOf extracts a Node. What is no IP address, such as a host name, is left out.
func NodeOf(object *v1.Node) Node {
	id, _ := node.ParseProviderID(object.Spec.ProviderID) // without one, the addresses alone identify the Node
	n := Node{Name: object.Name, ServerID: id.ServerID, Unmanaged: node.NotOpenStack(object) != ""}
	for _, text := range object.Spec.PodCIDRs {
		if podRange, err := netip.ParsePrefix(text); err == nil {
			n.PodRanges = append(n.PodRanges, podRange.Masked())
		}
	}

	for _, entry := range object.Status.Addresses {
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
	for i, object := range sorted {
		all[i] = NodeOf(object)
	}
	return all
}

// Equal reports whether the two need the same routes.
func (n Node) Equal(other Node) bool {
	return n.Name == other.Name && n.ServerID == other.ServerID && n.Unmanaged == other.Unmanaged &&
		slices.Equal(n.PodRanges, other.PodRanges) &&
		slices.Equal(n.Internal, other.Internal) &&
		slices.Equal(n.Other, other.Other)
}

// candidates returns the addresses that a new route to a pod range may go through, the preferred one first.
func (n Node) candidates(podRange netip.Prefix) []netip.Addr {
	ofOtherFamily := func(a netip.Addr) bool { return a.Is4() != podRange.Addr().Is4() }
	return slices.DeleteFunc(slices.Clone(n.Internal), ofOtherFamily)
}

// owns reports whether an address, held by the port (which may be the zero Port), leads to this Node.
// If the port names its server, that decides, since the Node's status may still list an address that something else
// has since been given. A trunk's subport does not name its server.
func (n Node) owns(address netip.Addr, holder openstack.Port) bool {
	if n.ServerID != "" && holder.DeviceID != "" && holder.DeviceOwner != "trunk:subport" {
		return strings.EqualFold(holder.DeviceID, n.ServerID)
	}
	return slices.Contains(n.Internal, address) || slices.Contains(n.Other, address)
}
