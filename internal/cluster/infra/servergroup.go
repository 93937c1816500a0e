package infra

import (
	"context"
	"slices"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// serverGroupOf returns the key and the policy of a group's server group. Both are empty if it has none.
func (b *buildPlanner) serverGroupOf(g spec.Group) (key, policy string) {
	// A server group that exists proves that Nova has its policy, whatever version Nova shows.
	defaultExists := b.idOf(keyOf(kindServerGroup, g.Name, machineset.DefaultPolicy)) != ""
	policy = machineset.ServerGroupPolicy(g, defaultExists || b.capabilities.hasSoftPolicies())
	if policy == "" {
		return "", ""
	}
	return keyOf(kindServerGroup, g.Name, policy), policy
}

// planServerGroup returns the key of the server group that one more server is to be in, or "".
func (b *buildPlanner) planServerGroup(g spec.Group) string {
	key, policy := b.serverGroupOf(g)
	if key == "" {
		return ""
	}

	members := int64(len(b.observed.serverGroup(b.idOf(key)).Members)) + b.newGroupMembers[key]
	quota, known := b.capabilities.quotas["server_group_members"]
	isFull := known && quota.Limit >= 0 && members >= quota.Limit
	if isFull && g.Placement == "" {
		b.plan.Warnf("group %q: a server group may have %d members here, so further servers are not spread over hosts",
			g.Name, quota.Limit)
		return ""
	}
	if isFull {
		b.plan.addProblem(fault.
			Errorf("group %q: a server group may have only %d members here", g.Name, quota.Limit).
			WithFix("split the group, remove its placement, or ask for a larger quota"))
	}
	b.newGroupMembers[key]++

	if b.idOf(key) == "" && !b.plan.provides(key) {
		b.quotaNeeded["server_groups"]++
		s := b.simpleCreateStep(key, func(ctx context.Context) (string, error) {
			return b.provisioner.cloud.CreateServerGroup(ctx, b.nameOf(key), policy)
		})
		s.fix = "set the group's placement to none"
		b.plan.add(s)
	}
	return key
}

// planOldServerGroups deletes those that the spec no longer has, after their last servers.
func (b *buildPlanner) planOldServerGroups() {
	stays := func(serverID string) bool {
		return !slices.ContainsFunc(b.record.Machines, func(m state.Machine) bool {
			return m.Stage == state.Released && ServerID(b.record, m.Name) == serverID
		})
	}
	for _, key := range b.observed.keys(kindServerGroup) {
		group := b.observed.serverGroup(b.idOf(key))
		// Nova cannot put a server into a group later, so a member that stays would lose its placement for good.
		keepsMembers := slices.ContainsFunc(group.Members, stays)
		isInSpec := slices.ContainsFunc(b.spec.Groups, func(g spec.Group) bool {
			wanted, _ := b.serverGroupOf(g)
			return wanted == key
		})
		if group.ID == "" || keepsMembers || isInSpec {
			continue
		}

		s := b.provisioner.deleteStep(key, group.ID)
		s.needs = []string{machinesDeleted}
		b.plan.add(s)
	}
}
