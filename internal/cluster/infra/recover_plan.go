package infra

import (
	"slices"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// planRecovery lists what an old record lacked, and refuses where the rest of the plan would be a guess.
func (b *buildPlanner) planRecovery() {
	list := func(key, detail string) {
		change := b.change(Recover, key, b.idOf(key))
		change.Detail = detail
		b.plan.Changes = append(b.plan.Changes, change)
	}
	for _, key := range b.observed.recovered {
		list(key, "the state lacks it")
	}
	for _, machine := range b.observed.recoveredJoins {
		if key := keyOf(kindServer, machine); !slices.Contains(b.observed.recovered, key) {
			list(key, "it has joined")
		}
	}
	if len(b.observed.recovered) == 0 {
		return
	}

	if b.record.Has(kindServer) && !apiEndpoint(*b.layout).Addr().IsValid() {
		b.plan.addProblem(fault.
			Errorf("the cluster has servers, but neither the state nor the cloud shows the address at which they call the API").
			WithFix("restore a newer state.json, or delete the cluster"))
	}
	b.checkRecoveredCounts()
}

// checkRecoveredCounts keeps a spec that was restored together with the state from scaling the cluster down.
func (b *buildPlanner) checkRecoveredCounts() {
	running, hasRecoveredServer := map[string]int{}, map[string]bool{}
	for _, m := range filter(b.record.Machines, b.countsAsRunning) {
		running[m.Group]++
		if m.Inputs.Unknown && slices.Contains(b.observed.recovered, keyOf(kindServer, m.Name)) {
			hasRecoveredServer[m.Group] = true
		}
	}

	for _, m := range b.record.Machines {
		group, _ := b.spec.Group(m.Group)
		allowed := group.Count
		if group.Role == spec.ControlPlane {
			allowed++ // Its count is odd, so one more comes from a rolling update and not from another spec.
		}
		if count := running[m.Group]; hasRecoveredServer[m.Group] && count > allowed {
			b.plan.addProblem(fault.
				Errorf("group %q has %d servers, some of which the state lacks, but the spec has %d, "+
					"so it may be as old as the state", m.Group, count, group.Count).
				WithFix(`give the group a count of %d with "cleat edit cluster" and run this command again; `+
					"it can be scaled down afterwards", count))
		}
	}
}

// countsAsRunning reports whether a machine has a server that counts towards the size of its group.
// A replacement does not while the server that it replaces is still there.
func (b *buildPlanner) countsAsRunning(m state.Machine) bool {
	server, found := b.observed.machineServer(m.Name)
	exists := found && server.Status != machineset.StatusSoftDeleted
	isSurge := b.record.Machine(m.Replaces) != nil && ServerID(b.record, m.Replaces) != ""
	return exists && !isSurge && !m.Stage.Reached(state.Leaving)
}
