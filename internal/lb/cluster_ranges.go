package lb

import (
	"net/netip"
	"slices"

	"cleat/internal/openstack"
)

// The lengths, in bits, by which a rule's range is judged when the pod range is not known.
const (
	// A rule that is wider than widestPodRange is certainly meant for more than pods.
	widestPodRange = 8
	// A rule that is wider than usualPodRange, such as one for 10.0.0.0/8, is likely meant for clients too.
	usualPodRange = 16
)

// clusterRanges tells the rules for a cluster's own Nodes and pods from those that admit clients.
type clusterRanges struct {
	// nodeSubnets are the ranges of the subnets on which the Nodes' ports are.
	nodeSubnets []netip.Prefix
	// configuredPods are those of --cluster-cidr, if that is given.
	configuredPods []netip.Prefix
	// nodePods are the parts of the pod range that the Nodes have or, with a network plugin that assigns addresses
	// itself, that their ports have as allowed address pairs.
	nodePods []netip.Prefix
}

func newClusterRanges(snap *snapshot, nodePorts []openstack.Port) clusterRanges {
	ranges := clusterRanges{configuredPods: snap.podRanges}
	for _, node := range snap.nodes.all {
		ranges.nodePods = append(ranges.nodePods, node.PodRanges...)
	}

	subnetIDs := map[string]bool{}
	for _, port := range nodePorts {
		for _, fixed := range port.FixedIPs {
			subnetIDs[fixed.SubnetID] = true
		}
		ranges.nodePods = append(ranges.nodePods, podRangesOn(port)...)
	}

	for _, subnet := range snap.subnets {
		if subnetIDs[subnet.ID] {
			ranges.nodeSubnets = append(ranges.nodeSubnets, subnet.CIDR)
		}
	}
	return ranges
}

// podRangesOn returns the allowed address pairs of a port that may be ranges of pods.
func podRangesOn(port openstack.Port) []netip.Prefix {
	var ranges []netip.Prefix
	for _, pair := range port.AddressPairs {
		pods, err := netip.ParsePrefix(pair.Address)
		if err == nil && pods.Bits() >= widestPodRange && !pods.IsSingleIP() {
			ranges = append(ranges, pods)
		}
	}
	return ranges
}

// isOnNodeSubnet reports whether all of a range lies on a subnet of the Nodes.
func (c clusterRanges) isOnNodeSubnet(addresses netip.Prefix) bool {
	return newRangeSet(c.nodeSubnets).covers(addresses)
}

// holdsOnlyPods reports whether a range is known to hold nothing but pods.
func (c clusterRanges) holdsOnlyPods(addresses netip.Prefix) bool {
	if slices.ContainsFunc(c.nodeSubnets, addresses.Overlaps) {
		return false
	}
	covers := func(pods netip.Prefix) bool {
		return pods.Bits() <= addresses.Bits() && pods.Contains(addresses.Addr())
	}
	return slices.ContainsFunc(c.configuredPods, covers) || slices.ContainsFunc(c.nodePods, covers)
}

// mayHoldOnlyPods reports whether a range holds pods and no Node, and --cluster-cidr does not tell where the pods end.
func (c clusterRanges) mayHoldOnlyPods(addresses netip.Prefix) bool {
	if addresses.Bits() < widestPodRange || slices.ContainsFunc(c.nodeSubnets, addresses.Overlaps) {
		return false
	}
	isConfigured := slices.ContainsFunc(c.configuredPods, addresses.Overlaps)
	return !isConfigured && slices.ContainsFunc(c.nodePods, addresses.Overlaps)
}

// holdsNoClient reports whether a rule for a range is meant for Nodes or pods alone.
func (c clusterRanges) holdsNoClient(addresses netip.Prefix) bool {
	likelyPods := addresses.Bits() >= usualPodRange && c.mayHoldOnlyPods(addresses)
	return likelyPods || c.holdsOnlyPods(addresses) || c.isOnNodeSubnet(addresses)
}
