package machineset

import (
	"cmp"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// DefaultPolicy is the policy of the server group of a group that names no placement.
const DefaultPolicy = "soft-anti-affinity"

// ServerGroupPolicy returns the policy of the Nova server group that a group's servers belong in, or "" for none.
// On a Nova without the default policy, a group that names no placement does without a server group.
func ServerGroupPolicy(g spec.Group, novaHasDefaultPolicy bool) string {
	switch {
	case g.Placement == spec.NoServerGroup:
		return ""
	case g.Placement != "":
		return g.Placement
	case novaHasDefaultPolicy:
		return DefaultPolicy
	default:
		return ""
	}
}

// emptiestZone returns the first of the zones that have the fewest machines. Without zones it returns "", which
// leaves the choice to Nova.
func emptiestZone(zones []string, machines []state.Machine) string {
	if len(zones) == 0 {
		return ""
	}
	return slices.MinFunc(zones, func(a, b string) int {
		return cmp.Compare(countInZone(machines, a), countInZone(machines, b))
	})
}

func countInZone(machines []state.Machine, zone string) int {
	count := 0
	for _, m := range machines {
		if m.Zone == zone {
			count++
		}
	}
	return count
}
