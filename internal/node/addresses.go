package node

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// addresses lists a server's addresses for a Node whose status now has current. The result does not depend on the order
// in which the cloud lists anything. The first InternalIP is the load balancer member and the next hop of routes, so
// the Node's present order is kept, unless address-sort-order says otherwise.
func addresses(
	server openstack.Server, interfaces inventory.Interfaces, settings config.Networking, current []v1.NodeAddress,
) []v1.NodeAddress {
	list := addressList{settings: settings}

	byID := func(a, b openstack.Port) int { return cmp.Compare(a.ID, b.ID) }
	for _, port := range slices.SortedFunc(slices.Values(interfaces.Ports), byID) {
		if port.Status != "ACTIVE" {
			continue
		}
		for _, entry := range sortedEntries(nil, port) {
			list.add(v1.NodeInternalIP, entry.Address)
		}
	}

	list.add(v1.NodeExternalIP, server.AccessIPv4)
	list.add(v1.NodeExternalIP, server.AccessIPv6)
	if hostname := server.Metadata["hostname"]; hostname != "" {
		list.entries = append(list.entries, v1.NodeAddress{Type: v1.NodeHostName, Address: hostname})
	}

	networks := slices.AppendSeq(slices.Collect(maps.Keys(server.Addresses)), maps.Keys(interfaces.Subports))
	slices.Sort(networks)
	for _, network := range slices.Compact(networks) {
		for _, entry := range sortedEntries(server.Addresses[network], interfaces.Subports[network]...) {
			list.addOnNetwork(network, entry)
		}
	}

	unsorted := sortByPrefixes(list.entries, settings.AddressSortOrder)
	keepOrder(unsorted, current)
	return list.entries
}

// sortedEntries joins Nova's entries and the fixed IPs of ports: fixed before floating, IPv4 before IPv6.
func sortedEntries(entries []openstack.ServerAddress, ports ...openstack.Port) []openstack.ServerAddress {
	entries = slices.Clone(entries)
	for _, port := range ports {
		for _, fixed := range port.FixedIPs {
			entries = append(entries, openstack.ServerAddress{Address: fixed.Address, Type: "fixed"})
		}
	}
	slices.SortFunc(entries, func(a, b openstack.ServerAddress) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), a.Address.Compare(b.Address))
	})
	return entries
}

type addressList struct {
	settings config.Networking
	entries  []v1.NodeAddress
}

func (l *addressList) add(kind v1.NodeAddressType, address netip.Addr) {
	entry := v1.NodeAddress{Type: kind, Address: address.String()}
	familyAllowed := address.Is4() || !l.settings.IPv6SupportDisabled
	if address.IsValid() && familyAllowed && !slices.Contains(l.entries, entry) {
		l.entries = append(l.entries, entry)
	}
}

func (l *addressList) remove(address netip.Addr) {
	hasAddress := func(entry v1.NodeAddress) bool { return entry.Address == address.String() }
	l.entries = slices.DeleteFunc(l.entries, hasAddress)
}

// addOnNetwork gives an address the type that the settings give its network, or drops it if they exclude that.
func (l *addressList) addOnNetwork(network string, entry openstack.ServerAddress) {
	switch internal := l.settings.InternalNetworkNames; {
	case entry.Floating():
		l.add(v1.NodeExternalIP, entry.Address)
	case slices.Contains(l.settings.PublicNetworkNames, network):
		l.remove(entry.Address)
		l.add(v1.NodeExternalIP, entry.Address)
	case len(internal) == 0 || slices.Contains(internal, network):
		l.add(v1.NodeInternalIP, entry.Address)
	default:
		l.remove(entry.Address)
	}
}

// keepOrder reorders the entries of each type among themselves: first those in current, as they are there.
func keepOrder(entries, current []v1.NodeAddress) {
	rank := func(entry v1.NodeAddress) int {
		if i := slices.Index(current, entry); i >= 0 {
			return i
		}
		return len(current)
	}

	byType := map[v1.NodeAddressType][]v1.NodeAddress{}
	byRank := func(a, b v1.NodeAddress) int { return cmp.Compare(rank(a), rank(b)) }
	for _, entry := range slices.SortedStableFunc(slices.Values(entries), byRank) {
		byType[entry.Type] = append(byType[entry.Type], entry)
	}

	// Each position keeps its type, and takes the next entry of that type.
	for i, entry := range entries {
		entries[i] = byType[entry.Type][0]
		byType[entry.Type] = byType[entry.Type][1:]
	}
}

// sortByPrefixes moves the addresses inside the prefixes to the front, by prefix and then by number.
// It returns the part of entries that follows them.
func sortByPrefixes(entries []v1.NodeAddress, prefixes []netip.Prefix) []v1.NodeAddress {
	slices.SortStableFunc(entries, func(a, b v1.NodeAddress) int {
		rankA, addressA := prefixRank(a, prefixes)
		rankB, addressB := prefixRank(b, prefixes)
		return cmp.Or(cmp.Compare(rankA, rankB), addressA.Compare(addressB))
	})

	for i, entry := range entries {
		if rank, _ := prefixRank(entry, prefixes); rank == len(prefixes) {
			return entries[i:]
		}
	}
	return nil
}

// prefixRank returns the position of the first prefix that holds an entry, and its address. All other entries get
// len(prefixes) and the zero address, so that sorting leaves them in their order.
func prefixRank(entry v1.NodeAddress, prefixes []netip.Prefix) (int, netip.Addr) {
	address, err := netip.ParseAddr(entry.Address)
	if err != nil || entry.Type == v1.NodeHostName {
		return len(prefixes), netip.Addr{}
	}
	for i, prefix := range prefixes {
		if prefix.Contains(address) {
			return i, address
		}
	}
	return len(prefixes), netip.Addr{}
}
