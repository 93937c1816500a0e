package machineset

import (
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// planner builds one Result.
type planner struct {
	in  Input
	out Result
}

func (p *planner) plan() {
	for i := range p.out.Machines {
		p.updateFromCloud(&p.out.Machines[i])
	}

	if p.in.Restore.IsUnderWay() {
		p.planRestore()
		return
	}

	p.checkVersions()
	p.checkReplaceable()
	if p.hasLostEtcd() {
		p.addProblem(fault.
			Errorf("every control plane server is gone, and etcd's data with them").
			WithFix(`run "cleat restore cluster", which rebuilds the control plane from a backup`))
		return
	}

	for _, m := range p.out.Machines {
		if _, groupExists := p.in.Spec.Group(m.Group); !groupExists {
			p.remove(m.Name)
		}
	}

	controlPlane := p.in.Spec.ControlPlane()
	p.planGroup(controlPlane)
	for _, g := range p.in.Spec.Groups {
		if g.Name != controlPlane.Name {
			p.planGroup(g)
		}
	}
}

func (p *planner) addProblem(err error) {
	p.out.Problems = append(p.out.Problems, err)
}

// machine returns the machine of that name in the result, or nil.
func (p *planner) machine(name string) *state.Machine {
	if i := slices.IndexFunc(p.out.Machines, func(m state.Machine) bool { return m.Name == name }); i >= 0 {
		return &p.out.Machines[i]
	}
	return nil
}

func (p *planner) needsServer(m state.Machine) bool {
	return NeedsServer(m, p.in.Resources[m.Name])
}

// updateFromCloud takes a machine's address from its port, and its stage from the status of its server.
// If the zone was left to Nova, it notes Nova's choice.
func (p *planner) updateFromCloud(m *state.Machine) {
	has := p.in.Resources[m.Name]
	if has.Address.IsValid() || m.Stage == state.Planned {
		m.Address = has.Address
	}
	m.Stage = stageFor(*m, has)
	if m.Zone == "" && m.Stage != state.Planned {
		m.Zone = has.ServerZone
	}

	// The cluster has been initialised since this machine was planned, so its server must join and not run init.
	if p.in.Initialised && !p.in.Restore.IsUnderWay() && p.needsServer(*m) {
		m.First = false
	}
	if m.Stage == state.Leaving {
		p.out.Retire = append(p.out.Retire, m.Name)
	}
}

// stageFor returns the stage that a machine has reached, given what has become of its server.
func stageFor(m state.Machine, has Resources) state.Stage {
	isBooting := m.Stage == state.Planned && has.ServerStatus == StatusBuilding
	serverIsGone := !has.HasServer || has.ServerStatus == StatusSoftDeleted
	mayHaveJoined := m.Stage.Reached(state.Invited)

	switch {
	case NeedsServer(m, has), isBooting, m.Stage == state.Released:
		return m.Stage
	case serverIsGone && mayHaveJoined:
		// Its Node and its member of etcd must be removed before the record may forget it.
		return state.Leaving
	case serverIsGone:
		return state.Released
	case m.Stage == state.Planned:
		return state.Booted
	default:
		return m.Stage
	}
}

// hasLostEtcd reports whether a cluster that has been initialised has no server left that could be a member of etcd.
func (p *planner) hasLostEtcd() bool {
	mayBeMember := func(m state.Machine) bool {
		return m.Role == spec.ControlPlane && m.Stage.Reached(state.Invited) && !m.Stage.Reached(state.Leaving)
	}
	return p.in.Initialised && !slices.ContainsFunc(p.out.Machines, mayBeMember)
}

// checkReplaceable refuses to replace the server whose own address is the API's.
func (p *planner) checkReplaceable() {
	old, found := find(p.out.Machines, func(m state.Machine) bool {
		return m.IsControlPlane() && slices.Contains(p.in.Replace, m.Name)
	})
	if p.in.FixedAddress && found {
		p.addProblem(fault.
			Errorf("server %s cannot be replaced, since every Node calls the API at its fixed address %s",
				old.Name, p.in.APIAddress).
			WithFix("limit the rolling update to the workers with --instance-group, or create another cluster"))
	}
}

// remove takes a machine out of the cluster. One that has had no join token cannot have a Node, pods or a member of
// etcd, so its server can be deleted at once. Any other would lose those, and is drained first.
func (p *planner) remove(name string) {
	m := p.machine(name)
	mayHaveJoined := m.Stage.Reached(state.Invited)
	if !mayHaveJoined {
		m.Stage = state.Released
		return
	}

	alreadyRemoved := m.Stage == state.Released || slices.Contains(p.out.Retire, name)
	if !alreadyRemoved {
		p.out.Retire = append(p.out.Retire, name)
	}
}

// planGroup brings one group to its count, and lists its outdated machines.
func (p *planner) planGroup(g spec.Group) {
	for _, m := range p.out.Staying(g.Name) {
		p.applySpec(g, p.machine(m.Name))
	}
	p.planReplacement(g)
	p.shrink(g, g.Count)

	if g.Role == spec.ControlPlane && !p.in.Initialised {
		p.growUninitialisedControlPlane(g)
	} else {
		p.grow(g)
	}

	for _, m := range p.out.Staying(g.Name) {
		if reasons := p.whyOutdated(g, m); len(reasons) > 0 {
			p.out.Outdated = append(p.out.Outdated, Outdated{
				Name: m.Name, Group: m.Group, Role: m.Role, Reasons: reasons, Diff: p.differencesFromSpec(g, m),
			})
		}
	}
}

// applySpec lets a corrected spec reach a machine that has never been seen to work, without a rolling update.
// A machine that still needs a server is changed in place. One that has a server is removed, and grow adds another.
func (p *planner) applySpec(g spec.Group, m *state.Machine) {
	// Such a machine has pods or etcd's only data, so only a rolling update may replace it.
	ranInit := m.First && m.Stage == state.Joined
	if m.Stage.Reached(state.Serving) || ranInit {
		return
	}

	want := p.inputsForNew(g, m.Replaces != "")
	switch {
	case m.Role != g.Role:
		p.remove(m.Name)
	case p.needsServer(*m):
		p.applySpecBeforeBoot(g, m, want)
	case m.First:
		// It may be running kubeadm init, and the other servers wait to join the cluster that it creates.
	case p.apiAddressMoves():
		p.remove(m.Name)
	default:
		differsFromSpec := len(differences(*m, g, want)) > 0
		hasFailed := p.in.Resources[m.Name].ServerStatus == StatusError
		if differsFromSpec || hasFailed {
			p.remove(m.Name)
		}
	}
}

// applySpecBeforeBoot is applySpec for a machine whose server is yet to be created.
func (p *planner) applySpecBeforeBoot(g spec.Group, m *state.Machine, want state.Inputs) {
	// A rolling update that failed to boot a replacement must not hold up later commands.
	isAbandonedReplacement := m.Replaces != "" && !slices.Contains(p.in.Replace, m.Replaces)
	// A port gets its security groups when it is created.
	groupsChanged := m.Inputs.Settings[securityGroupsSetting] != want.Settings[securityGroupsSetting]
	portIsOutdated := p.in.Resources[m.Name].HasPort && groupsChanged
	if isAbandonedReplacement || portIsOutdated {
		p.remove(m.Name)
		return
	}

	m.Inputs = want
	if !slices.Contains(g.Zones, m.Zone) {
		m.Zone = p.zoneForNew(g, m.Replaces)
	}
}

// apiAddressMoves reports whether the API is about to get another fixed address than the one in the user-data of the
// servers that exist. That happens if the control plane server loses its port before the cluster is initialised.
func (p *planner) apiAddressMoves() bool {
	machine, _ := APIMachine(p.out.Machines)
	return p.in.FixedAddress && !p.in.Initialised && !p.in.Resources[machine.Name].HasPort
}

// planReplacement adds the replacements that a rolling update asks for, and removes each machine that has one.
func (p *planner) planReplacement(g spec.Group) {
	for _, name := range p.in.Replace {
		old := p.machine(name)
		if old == nil || old.Group != g.Name || old.Stage.Reached(state.Leaving) {
			continue
		}
		replacesOld := func(m state.Machine) bool { return m.Replaces == name }
		if !slices.ContainsFunc(p.out.Staying(g.Name), replacesOld) {
			p.add(g, name)
		}
	}

	for _, m := range p.out.Staying(g.Name) {
		if p.machine(m.Replaces) != nil {
			p.remove(m.Replaces)
		}
	}
}

// shrink removes machines until the group has no more than count.
func (p *planner) shrink(g spec.Group, count int) {
	for range len(p.out.Staying(g.Name)) - count {
		p.remove(p.leastNeeded(g).Name)
	}
}

// leastNeeded chooses the machine that a smaller group does without. Of equals, it chooses the newest.
func (p *planner) leastNeeded(g spec.Group) state.Machine {
	staying := p.out.Staying(g.Name)
	least, leastRank := staying[0], p.rank(g, staying[0], staying)
	for _, m := range staying[1:] {
		if rank := p.rank(g, m, staying); slices.Compare(rank, leastRank) <= 0 {
			least, leastRank = m, rank
		}
	}
	return least
}

// rank scores the reasons to keep a machine, the weightiest first. Ranks are compared element by element.
func (p *planner) rank(g spec.Group, m state.Machine, staying []state.Machine) []int {
	score := func(reasonApplies bool) int {
		if reasonApplies {
			return 1
		}
		return 0
	}
	return []int{
		score(m.First && !p.in.Initialised),
		score(m.Stage.Reached(state.Joined)),
		score(p.in.Resources[m.Name].ServerStatus == StatusActive),
		score(!m.Cordoned),
		score(len(p.whyOutdated(g, m)) == 0),
		-countInZone(staying, m.Zone),
	}
}

// grow adds machines until the group has its count.
func (p *planner) grow(g spec.Group) {
	for range g.Count - len(p.out.Staying(g.Name)) {
		p.add(g, "")
	}
}

// growUninitialisedControlPlane is grow, and also sees to it that exactly one machine runs kubeadm init.
// That is written in a server's user-data, so it cannot be given to a server that exists.
func (p *planner) growUninitialisedControlPlane(g spec.Group) {
	p.checkInitMachineIsKnown(g)

	// If all servers only wait to join, one of them has to make room for a new one.
	mayRunInit := func(m state.Machine) bool { return m.First || p.needsServer(m) }
	if !slices.ContainsFunc(p.out.Staying(g.Name), mayRunInit) {
		p.shrink(g, g.Count-1)
	}
	p.grow(g)

	staying := p.out.Staying(g.Name)
	if slices.ContainsFunc(staying, func(m state.Machine) bool { return m.First }) {
		return
	}
	if m, found := find(staying, p.needsServer); found {
		p.machine(m.Name).First = true
	}
}

// checkInitMachineIsKnown refuses to go on beside a server that was recovered from the cloud and may be running
// kubeadm init. A second one would create a second cluster behind the same address.
func (p *planner) checkInitMachineIsKnown(g spec.Group) {
	staying := p.out.Staying(g.Name)
	runsInit := func(m state.Machine) bool { return m.First && !p.needsServer(m) }
	if slices.ContainsFunc(staying, runsInit) {
		return
	}

	if recovered, found := find(staying, func(m state.Machine) bool { return m.Inputs.Unknown }); found {
		p.addProblem(fault.
			Errorf("the state does not say whether server %s founds the cluster, and no server has joined yet",
				recovered.Name).
			WithFix("restore a newer state.json, or delete the servers of group %q and run this command again", g.Name))
	}
}

// add appends a new machine to a group. replaces names the machine whose place it is to take, or is empty.
func (p *planner) add(g spec.Group, replaces string) {
	p.out.Serials[g.Name]++
	p.out.Machines = append(p.out.Machines, state.Machine{
		Name:     formatName(p.in.Spec.ShortName(), g.Name, p.out.Serials[g.Name]),
		Group:    g.Name,
		Role:     g.Role,
		Zone:     p.zoneForNew(g, replaces),
		Inputs:   p.inputsForNew(g, replaces != ""),
		Stage:    state.Planned,
		Replaces: replaces,
	})
}

// zoneForNew chooses the zone of a new machine. A replacement stays in the old machine's zone unless the group has
// given that zone up, because the volumes of the old machine's pods cannot leave it.
func (p *planner) zoneForNew(g spec.Group, replaces string) string {
	if old := p.machine(replaces); old != nil {
		groupAllowsZone := len(g.Zones) == 0 || slices.Contains(g.Zones, old.Zone)
		if groupAllowsZone {
			return old.Zone
		}
	}
	return emptiestZone(g.Zones, p.out.Staying(g.Name))
}
