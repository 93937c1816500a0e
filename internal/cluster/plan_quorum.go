package cluster

import (
	"context"
	"maps"
	"slices"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/quorum"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// warnOfFragileControlPlane names the one server or the one zone whose loss would take the API down.
func warnOfFragileControlPlane(plan *infra.Plan, g spec.Group) {
	if g.Count == 1 {
		plan.Warnf("the control plane has one server: the API is down whenever that is, "+
			"and its loss takes all since the last backup; give group %q a count of 3", g.Name)
		return
	}

	inZone := map[string]int{}
	for _, m := range plan.Record.Machines {
		stays := !m.Stage.Reached(state.Leaving) && !slices.Contains(plan.Retire, m.Name)
		if m.IsControlPlane() && stays {
			inZone[m.Zone]++
		}
	}

	for _, zone := range slices.Sorted(maps.Keys(inZone)) {
		switch {
		case inZone[zone] <= quorum.LossesSurvived(g.Count):
		case zone == "":
			plan.Warnf("group %q has no zones, so Nova may put a quorum of etcd in one: name three", g.Name)
		default:
			plan.Warnf("zone %s has %d of the control plane's %d servers, so etcd loses its quorum with that zone: "+
				"spread group %q over three zones", zone, inZone[zone], g.Count, g.Name)
		}
	}
}

// warnOfSmallerControlPlane says what it costs to go down to the wanted number of control plane servers. The lines of
// the plan look just like those of workers that leave.
func warnOfSmallerControlPlane(plan *infra.Plan, want int) {
	have := 0
	for _, m := range plan.Record.Machines {
		isInEtcd := m.Stage == state.Serving || m.Stage == state.Leaving
		if m.IsControlPlane() && isInEtcd {
			have++
		}
	}

	// One server more than the spec asks for is a replacement under way, and adds nothing to etcd's tolerance.
	if quorum.LossesSurvived(have) <= quorum.LossesSurvived(want) {
		return
	}
	if want == 1 {
		plan.Warnf("the control plane shrinks from %d servers to 1: if that one is lost, only a backup brings it back", have)
		return
	}
	plan.Warnf("the control plane shrinks from %d servers to %d, and then survives the loss of only %d",
		have, want, quorum.LossesSurvived(want))
}

func isEtcdMember(m state.Machine) bool {
	return m.IsControlPlane() && m.Stage.Reached(state.Joined) && !m.Stage.Reached(state.Leaving)
}

// checkQuorumIsLeft fails if more of etcd's members are gone with their servers than it can do without. That holds only
// if the API does not answer, since somebody may have taken them out of etcd by hand.
func (r *Run) checkQuorumIsLeft(isGone func(machine string) bool) error {
	members := r.machines(isEtcdMember)
	gone := slices.DeleteFunc(namesOf(members), func(name string) bool { return !isGone(name) })
	if len(gone) <= max(quorum.LossesSurvived(len(members)), 0) {
		return nil
	}

	lost := fault.Errorf("of the control plane's %d servers, %d are gone, so etcd has no quorum", len(members), len(gone))
	if len(gone) == len(members) {
		return lost.WithFix(`run "cleat restore cluster", which rebuilds the control plane from a backup`)
	}
	return lost.WithFix(`run "cleat restore cluster --force", which gives up the others and goes back to a backup`)
}

// refuseWithoutQuorum keeps a plan from making servers that could never join.
func (r *Run) refuseWithoutQuorum(ctx context.Context, plan *infra.Plan) {
	lost := r.checkQuorumIsLeft(func(machine string) bool { return infra.ServerID(plan.Record, machine) == "" })
	if lost == nil || len(plan.Problems) > 0 {
		return
	}
	if _, _, err := r.liveNodes(ctx, plan.Record); err != nil {
		plan.Problems.Add(lost)
	}
}
