package lb

import (
	"cmp"
	"net/netip"
	"slices"
)

// rangeSet tells whether a range lies within one of its own, in a time that does not depend on their number.
type rangeSet struct {
	ranges map[netip.Prefix]bool
	// lengths are the prefix lengths that occur.
	lengths []int
}

func newRangeSet(ranges []netip.Prefix) rangeSet {
	set := rangeSet{ranges: make(map[netip.Prefix]bool, len(ranges))}
	for _, r := range ranges {
		set.ranges[r.Masked()] = true
		if !slices.Contains(set.lengths, r.Bits()) {
			set.lengths = append(set.lengths, r.Bits())
		}
	}
	return set
}

func (s rangeSet) covers(r netip.Prefix) bool {
	return slices.ContainsFunc(s.lengths, func(bits int) bool {
		return bits <= r.Bits() && s.ranges[netip.PrefixFrom(r.Addr(), bits).Masked()]
	})
}

// within returns those of the ranges that the set covers.
func (s rangeSet) within(ranges []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(ranges), func(r netip.Prefix) bool { return !s.covers(r) })
}

// intersection returns the addresses that are in both lists. Two ranges either are disjoint or one holds the other.
func intersection(a, b []netip.Prefix) []netip.Prefix {
	return sortedRanges(slices.Concat(newRangeSet(b).within(a), newRangeSet(a).within(b)))
}

func sameRanges(a, b []netip.Prefix) bool { return slices.Equal(sortedRanges(a), sortedRanges(b)) }

func sortedRanges(ranges []netip.Prefix) []netip.Prefix {
	return slices.Compact(slices.SortedFunc(slices.Values(ranges), netip.Prefix.Compare))
}

// mergedRanges returns the same addresses in as few ranges as can hold them.
func mergedRanges(ranges []netip.Prefix) []netip.Prefix {
	parent := func(r netip.Prefix) netip.Prefix { return netip.PrefixFrom(r.Addr(), r.Bits()-1).Masked() }
	byAddress := func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) }

	var merged []netip.Prefix
	for _, r := range slices.SortedFunc(slices.Values(ranges), byAddress) {
		if len(merged) > 0 && merged[len(merged)-1].Contains(r.Addr()) {
			continue
		}
		// Two halves make a whole, which may be the half of another.
		for len(merged) > 0 && r.Bits() > 0 && parent(merged[len(merged)-1]) == parent(r) {
			merged = merged[:len(merged)-1]
			r = parent(r)
		}
		merged = append(merged, r)
	}
	return merged
}
