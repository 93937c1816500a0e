package lb

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// situation is all that a plan depends on: what is asked, and what the cloud showed.
type situation struct {
	*spec.Spec
	*standing
	cluster  Cluster
	settings config.LoadBalancer
	features features
	// provider is the load balancer's, or the one that a new one asks for. If that is none, Octavia chooses,
	// and mayBeOVN tells that the features are not known before it has.
	provider                  string
	providerIsNamed, mayBeOVN bool
	// providerIsGuess is set if provider is only the default of lb-provider, and the cloud does not say whether it has that.
	providerIsGuess bool
	// nodes are all, and selected those that should be members. Neither may be changed.
	nodes, selected []spec.Node
	// reportedNodes are nodes with their addresses in Kubernetes' order, where nodes have the members' subnet first.
	reportedNodes []spec.Node
	// holdsMemberAddresses is set if a takeover keeps a member off its Node's address on that subnet.
	holdsMemberAddresses bool
	now                  time.Time
	drainTime            time.Duration
	// services returns all Services of the cluster. It is called only by the few decisions that depend on other Services.
	services func() []*corev1.Service

	// tree is nil if the Service has no load balancer.
	tree *inventory.Tree
	lost bool
	// refusedWhole is set once Octavia has refused to create it together with its children.
	refusedWhole bool
	// namesake is an unclaimed load balancer with the Service's name, which is left alone.
	namesake string
	floating []openstack.FloatingIP
	groups   []openstack.SecurityGroup

	// vips are the load balancer's addresses, or where a new one gets them. The first is the primary one.
	vips           []vip
	subnets        subnetList
	memberSubnets  map[corev1.IPFamily]openstack.Subnet
	floatingSource floatingSource
	// nodeSubnets holds, for the ovn provider, the subnet of each selected Node's address where that is known.
	nodeSubnets map[netip.Addr]string
	// nodePorts include those of the selected Nodes, and of the other Nodes that have the first of groups.
	nodePorts []openstack.Port
	// nodeGroups are the security groups of nodePorts, by ID.
	nodeGroups map[string]openstack.SecurityGroup
	// groupsOnNodes holds the IDs of the groups that any Node has. It is read only for rangeCheck.
	groupsOnNodes map[string]bool
	rangeCheck    rangeCheck
	// memberHolders are the ports with the members' addresses. They are read only for a takeover.
	memberHolders []openstack.Port
	// problems adds those that only the cloud could show to the Spec's.
	problems []error
}

type vip struct {
	openstack.VIP
	family corev1.IPFamily
}

// floatingSource is where a new floating IP can come from. Without a network there can be none.
type floatingSource struct {
	networkID string
	subnetIDs []string
}

// cautious reports whether cleat's better defaults are only offered, because they would change traffic.
func (s *situation) cautious() bool { return s.adopted && !s.ApplyHeld }

func (s *situation) vip(family corev1.IPFamily) (vip, bool) {
	i := slices.IndexFunc(s.vips, func(v vip) bool { return v.family == family })
	if i < 0 {
		return vip{}, false
	}
	return s.vips[i], true
}

func (s *situation) hasVIP(address netip.Addr) bool {
	return slices.ContainsFunc(s.vips, func(v vip) bool { return v.Address == address })
}

// showsOtherAddress reports whether the Service shows an address that is no VIP of its load balancer.
func (s *situation) showsOtherAddress() bool {
	return slices.ContainsFunc(slices.Concat(s.Published, []netip.Addr{s.Recorded}), func(address netip.Addr) bool {
		return address.IsValid() && !s.hasVIP(address)
	})
}

// wantedVIP returns the address that a new VIP must have: the requested one, or the one that clients already use.
func (s *situation) wantedVIP(v vip) netip.Addr {
	candidates := []netip.Addr{s.RequestedIP}
	if s.lost {
		candidates = slices.Concat(candidates, s.Published, []netip.Addr{s.Recorded})
	}
	for _, address := range candidates {
		public := address.Is4() && !s.Internal ||
			s.floatingIP(func(f openstack.FloatingIP) bool { return f.Address == address }) != nil
		if address.IsValid() && spec.FamilyOf(address) == v.family && !public {
			return address
		}
	}
	return netip.Addr{}
}

// attached returns the floating IP on the load balancer, or nil.
func (s *situation) attached() *openstack.FloatingIP { return floatingIPOn(s.loadBalancer, s.floating) }

// wantsFloatingIP reports whether the Service is public and has an IPv4 VIP.
func (s *situation) wantsFloatingIP() bool {
	_, ok := s.vip(corev1.IPv4Protocol)
	return ok && !s.Internal
}

// requestedFloatingIP returns spec.loadBalancerIP if it means a floating IP, and not a VIP.
func (s *situation) requestedFloatingIP() netip.Addr {
	if s.Internal || !s.RequestedIP.Is4() {
		return netip.Addr{}
	}
	return s.RequestedIP
}

func (s *situation) floatingIP(match func(openstack.FloatingIP) bool) *openstack.FloatingIP {
	if i := slices.IndexFunc(s.floating, match); i >= 0 {
		return &s.floating[i]
	}
	return nil
}

// setNodes copies nothing if all are selected, since every Service of a large cluster holds the result at once.
func (s *situation) setNodes(nodes []spec.Node) {
	s.nodes, s.selected = nodes, nodesWhere(nodes, s.Selector.Selects)
}

// memberFamilies returns the families of a port's members.
func (s *situation) memberFamilies(port spec.Port) []corev1.IPFamily {
	if len(s.Families) > 1 && len(s.vips) > 1 && !s.features.translatesFamilies(port.Transport) && !s.cautious() {
		return s.Families
	}
	return s.Families[:1]
}

// ownListeners returns the Service's listeners.
func (s *situation) ownListeners() []openstack.Listener {
	if s.tree == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.tree.Listeners), func(l openstack.Listener) bool { return !s.ownsListener(s.Spec, l) })
}

// listenerOn returns the listener, whoever's it is, that holds a port, or nil.
func (s *situation) listenerOn(port spec.Port) *openstack.Listener {
	if s.tree == nil {
		return nil
	}
	if i := slices.IndexFunc(s.tree.Listeners, func(l openstack.Listener) bool { return occupies(l, port) }); i >= 0 {
		return &s.tree.Listeners[i]
	}
	return nil
}

// ownMembers returns the members of all the Service's pools.
func (s *situation) ownMembers() []openstack.Member {
	var members []openstack.Member
	for _, l := range s.ownListeners() {
		if pool := s.tree.Pool(l.PoolID); pool != nil {
			members = append(members, pool.Members...)
		}
	}
	return members
}

// subnetOf returns the subnet from which a member is reached: the one that it names, or else the VIP's.
func (s *situation) subnetOf(m openstack.Member) string {
	if m.SubnetID == "" && spec.FamilyOf(m.Address) == spec.FamilyOf(s.loadBalancer.Address) {
		return s.loadBalancer.SubnetID
	}
	return m.SubnetID
}

func everyone(family corev1.IPFamily) netip.Prefix {
	if family == corev1.IPv4Protocol {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
}

// rangesOf returns who may connect with one family.
func (s *situation) rangesOf(family corev1.IPFamily) []netip.Prefix {
	if len(s.SourceRanges) == 0 {
		return []netip.Prefix{everyone(family)}
	}
	return slices.DeleteFunc(slices.Clone(s.SourceRanges), func(r netip.Prefix) bool { return spec.FamilyOf(r.Addr()) != family })
}

// restricted reports whether the source ranges keep anyone out.
func (s *situation) restricted() bool {
	return slices.ContainsFunc(s.vips, func(v vip) bool { return !slices.Contains(s.rangesOf(v.family), everyone(v.family)) })
}

// allowedCIDRs returns the listeners' allow list. It is empty unless it restricts, since not every load balancer takes one.
func (s *situation) allowedCIDRs() []netip.Prefix {
	switch {
	case !s.restricted():
		return []netip.Prefix{}
	case len(s.vips) == 1 || !s.features.mixedCIDRs():
		return s.rangesOf(s.vips[0].family)
	default:
		return s.SourceRanges
	}
}
