package lb

import (
	"net/netip"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// sourceRanges says which clients the owner wants to admit, and compares that with what a listener admits.
type sourceRanges struct {
	// wanted is empty for everyone.
	wanted   []netip.Prefix
	vips     vipList
	features features
}

func (s *snapshot) sourceRanges() sourceRanges {
	return sourceRanges{wanted: s.want.Firewall.SourceRanges, vips: s.vips, features: s.features}
}

// of returns who may connect in one family.
func (r sourceRanges) of(family model.Family) []netip.Prefix {
	if len(r.wanted) == 0 {
		return []netip.Prefix{family.Everyone()}
	}
	return slices.DeleteFunc(slices.Clone(r.wanted), func(addresses netip.Prefix) bool {
		return model.FamilyOf(addresses.Addr()) != family
	})
}

// restrict reports whether the ranges keep anyone out.
func (r sourceRanges) restrict() bool {
	return len(r.wanted) > 0 && !r.admitEveryone(r.wanted)
}

// admitEveryone reports whether a list has the whole range of each family that the load balancer serves.
func (r sourceRanges) admitEveryone(list []netip.Prefix) bool {
	return !slices.ContainsFunc(r.vips, func(v vip) bool { return !slices.Contains(list, v.family.Everyone()) })
}

// allowedCIDRs returns the listeners' allow list. It is empty unless it restricts, since not every provider takes one.
func (r sourceRanges) allowedCIDRs() []netip.Prefix {
	switch {
	case !r.restrict():
		return []netip.Prefix{}
	case len(r.vips) == 1 || !r.features.mixedCIDRs():
		return r.of(r.vips[0].family)
	default:
		return r.wanted
	}
}

// admittedBy returns the clients of a listener. To Octavia, an empty list is everyone.
func (r sourceRanges) admittedBy(l openstack.Listener) []netip.Prefix {
	if len(l.AllowedCIDRs) > 0 {
		return l.AllowedCIDRs
	}

	var everyone []netip.Prefix
	for _, v := range r.vips {
		everyone = append(everyone, v.family.Everyone())
	}
	return everyone
}

// admitsTooMany reports whether a listener lets in clients that the ranges keep out, and could be narrowed.
func (r sourceRanges) admitsTooMany(l openstack.Listener) bool {
	if !r.features.allowedCIDRs() || !r.restrict() {
		return false
	}

	want, have := r.allowedCIDRs(), r.admittedBy(l)
	return len(want) > 0 && len(newRangeSet(want).within(have)) < len(have)
}

// admitsTooFew reports whether a listener's allow list must change, and that change would only let more clients in.
func (r sourceRanges) admitsTooFew(l openstack.Listener) bool {
	want := r.allowedCIDRs()
	rightlyOpen := !r.restrict() && r.admitEveryone(r.admittedBy(l))
	unenforceable := r.restrict() && len(want) == 0
	if !r.features.allowedCIDRs() || rightlyOpen || unenforceable {
		return false
	}
	return !sameRanges(want, l.AllowedCIDRs) && !r.admitsTooMany(l)
}

// nobody is an allow list that admits no client, which an empty one cannot say. It holds only the VIP itself.
func nobody(b openstack.LoadBalancer) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(b.Address, b.Address.BitLen())}
}

// filtersByRules reports whether the Nodes' security group is what enforces the source ranges. That is so with the
// ovn provider, which has no allow lists and keeps the client's address.
func (s *snapshot) filtersByRules() bool {
	return s.features.ovn && s.settings.ManageSecurityGroups && s.sourceRanges().restrict()
}

// unenforceableRanges says why the source ranges would keep nobody out, or returns nil.
func (s *snapshot) unenforceableRanges() error {
	ranges := s.sourceRanges()
	allOnNodes := !slices.ContainsFunc(s.want.Pools, func(pool model.Pool) bool { return len(pool.Members) > 0 })

	switch {
	case !ranges.restrict():
		return nil
	case s.features.allowedCIDRs() && len(ranges.allowedCIDRs()) == 0:
		return fault.Errorf("no source range is %s, as the load balancer is, and Octavia takes an empty list for everyone",
			s.vips[0].family).WithFix("add such a range")
	case s.features.allowedCIDRs():
		return nil
	case s.features.userVIPGroups:
		return fault.Errorf("load balancer %s has vip_sg_ids, so Octavia takes no source ranges", s.loadBalancer.ID).
			WithFix("restrict its clients in those security groups, and remove the source ranges")
	case s.features.ovn && !allOnNodes:
		return fault.Errorf("the ovn provider filters by the Nodes' security groups, and some members are no Nodes").
			WithFix("use the amphora provider, or remove the source ranges")
	case s.filtersByRules():
		return s.rangeCheck.failure
	case s.features.ovn:
		return fault.Errorf("the ovn provider cannot filter by source").
			WithFix("set [LoadBalancer] manage-security-groups = true, or remove the source ranges")
	default:
		return fault.Errorf("%s cannot filter by source", s.features).
			WithFix("use Octavia 2.12, or the ovn provider with [LoadBalancer] manage-security-groups, " +
				"or remove the source ranges")
	}
}
