package service

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"cleat/internal/clip"
	"cleat/internal/fault"
)

const (
	maxRanges = 5000
	// maxPortRanges bounds ports times source ranges, since each pair may become a rule in Neutron.
	maxPortRanges = 20_000
)

// readSourceRanges takes all ranges or none: with only the readable ones, the clients of the others would be cut off.
func (r *reader) readSourceRanges() {
	source := "spec.loadBalancerSourceRanges"
	items := r.service.Spec.LoadBalancerSourceRanges
	if len(items) == 0 {
		source = "annotation " + rangesAnnotation
		items = SplitRanges(r.values.sourceRanges)
	}

	ranges, err := ParseRanges(items, len(r.service.Spec.Ports))
	if err != nil {
		r.refuse(fmt.Errorf("%s %w", source, err))
	}
	r.want.Firewall.SourceRanges = ranges
}

// SplitRanges returns a text of separators alone as one malformed item, since it is no wish to admit everyone.
func SplitRanges(annotation string) []string {
	items := strings.FieldsFunc(annotation, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(items) == 0 && strings.Contains(annotation, ",") {
		return []string{annotation}
	}
	return items
}

// ParseRanges returns an error that continues a sentence whose subject is the setting.
func ParseRanges(items []string, ports int) ([]netip.Prefix, error) {
	if len(items) > maxRanges {
		return nil, fault.Errorf("has %d ranges, and the limit is %d", len(items), maxRanges).
			WithFix("use fewer and wider ones")
	}
	if pairs := len(items) * ports; pairs > maxPortRanges {
		return nil, fault.Errorf("has %d ranges for %d ports, which makes %d rules, and the limit is %d",
			len(items), ports, pairs, maxPortRanges).WithFix("use fewer of either")
	}

	var ranges []netip.Prefix
	var malformed []string
	for _, item := range items {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(item))
		if err != nil {
			malformed = append(malformed, item)
			continue
		}
		ranges = append(ranges, prefix.Masked())
	}

	const fix = "use CIDRs such as 192.0.2.0/24"
	switch len(malformed) {
	case 0:
		slices.SortFunc(ranges, netip.Prefix.Compare)
		return slices.Compact(ranges), nil
	case 1:
		return nil, fault.Errorf("holds %q", clip.Quote(malformed[0])).WithFix(fix)
	default:
		return nil, fault.Errorf("holds %q and %d more like it", clip.Quote(malformed[0]), len(malformed)-1).WithFix(fix)
	}
}
