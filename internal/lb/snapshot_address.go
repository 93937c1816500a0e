package lb

import (
	"net/netip"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// vip is one address of a load balancer. Of a load balancer that does not exist yet, only the subnet may be known.
type vip struct {
	family   model.Family
	subnetID string
	address  netip.Addr
}

// vipList has the primary VIP first.
type vipList []vip

func (l vipList) of(family model.Family) (vip, bool) {
	i := slices.IndexFunc(l, func(v vip) bool { return v.family == family })
	if i < 0 {
		return vip{}, false
	}
	return l[i], true
}

func (l vipList) has(address netip.Addr) bool {
	return slices.ContainsFunc(l, func(v vip) bool { return v.address == address })
}

// floatingSource is where a new floating IP can come from. Without a network there can be none.
type floatingSource struct {
	networkID string
	// subnetIDs is empty if Neutron may choose.
	subnetIDs []string
}

// attachedFloatingIP returns the floating IP on the load balancer, or nil.
func (s *snapshot) attachedFloatingIP() *openstack.FloatingIP {
	return s.loadBalancer.FloatingIPAmong(s.floating)
}

// findFloatingIP returns the first of the project's floating IPs that matches, or nil.
func (s *snapshot) findFloatingIP(match func(openstack.FloatingIP) bool) *openstack.FloatingIP {
	i := slices.IndexFunc(s.floating, match)
	if i < 0 {
		return nil
	}
	return &s.floating[i]
}

// floatingIPAt returns the project's floating IP with an address, or nil.
func (s *snapshot) floatingIPAt(address netip.Addr) *openstack.FloatingIP {
	return s.findFloatingIP(func(f openstack.FloatingIP) bool { return f.Address == address })
}

// wantsFloatingIP reports whether the owner is public and has an IPv4 VIP.
func (s *snapshot) wantsFloatingIP() bool {
	_, hasIPv4 := s.vips.of(model.IPv4)
	return hasIPv4 && !s.want.Address.Internal
}

// requestedFloatingIP returns the requested address if that means a floating IP, and not a VIP.
func (s *snapshot) requestedFloatingIP() netip.Addr {
	want := s.want.Address
	if want.Internal || !want.Requested.Is4() {
		return netip.Addr{}
	}
	return want.Requested
}

// wantedVIP returns the address that a new VIP must have: the requested one or, in place of a load balancer that was
// lost, the one that clients already use. The result is not valid if Octavia may choose.
func (s *snapshot) wantedVIP(family model.Family) netip.Addr {
	candidates := []netip.Addr{s.want.Address.Requested}
	if s.lost {
		candidates = append(candidates, s.want.Record.Addresses()...)
	}

	for _, address := range candidates {
		if !address.IsValid() || model.FamilyOf(address) != family {
			continue
		}
		meansFloatingIP := address.Is4() && !s.want.Address.Internal
		if !meansFloatingIP && s.floatingIPAt(address) == nil {
			return address
		}
	}
	return netip.Addr{}
}

// showsOtherAddress reports whether the owner shows an address that is no VIP of its load balancer.
func (s *snapshot) showsOtherAddress() bool {
	return slices.ContainsFunc(s.want.Record.Addresses(), func(address netip.Addr) bool { return !s.vips.has(address) })
}

// sharers holds the tags of the other owners on a load balancer, by the kind of address that they ask for.
// All on one load balancer must be internal or all public, since a floating IP leads to every listener.
type sharers struct {
	internal []string
	public   []string
	// unknown are those of other clusters, and those whose wish cannot be read.
	unknown []string
}

// mayNeedFloatingIP returns those that are not known to be internal.
func (s sharers) mayNeedFloatingIP() []string { return slices.Concat(s.public, s.unknown) }

func (s *snapshot) sharers() sharers {
	tags := s.relation.OtherUsers()
	if len(tags) == 0 {
		return sharers{}
	}

	byTag := map[string]*model.LoadBalancer{}
	names := s.identity.Names
	for _, user := range s.directory.Find(model.Query{LoadBalancerID: s.loadBalancer.ID}) {
		names.Owner = user.Owner
		byTag[names.LoadBalancer()] = user
	}

	var sorted sharers
	for _, tag := range tags {
		switch user := byTag[tag]; {
		case user == nil:
			sorted.unknown = append(sorted.unknown, tag)
		case user.Address.Internal || s.settings.Internal:
			sorted.internal = append(sorted.internal, tag)
		case user.Address.InternalIsBlank || len(user.Problems) > 0: // it may be meant to be internal
			sorted.unknown = append(sorted.unknown, tag)
		default:
			sorted.public = append(sorted.public, tag)
		}
	}
	return sorted
}
