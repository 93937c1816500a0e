// Package rollout decides the order in which servers join a cluster, are replaced and are retired. It does no I/O.
package rollout

import (
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// JoinsAfter returns, for each of the joining machines, the names of those that must have joined before it may start.
// All wait for the machine that runs kubeadm init. Workers then join at once, and the control plane one by one, since
// etcd takes one new member at a time.
func JoinsAfter(joining []state.Machine) map[string][]string {
	var first, previousControlPlane []string
	for _, m := range joining {
		if m.First {
			first = []string{m.Name}
		}
	}

	after := map[string][]string{}
	for _, m := range joining {
		if m.First || m.Stage.Reached(state.Joined) {
			continue
		}
		after[m.Name] = first
		if m.IsControlPlane() {
			after[m.Name] = slices.Concat(first, previousControlPlane)
			previousControlPlane = []string{m.Name}
		}
	}
	return after
}

// Scope limits a rolling update to some groups, roles and machines. An empty list sets no limit.
type Scope struct {
	Groups   []string
	Roles    []spec.Role
	Machines []string
}

func (s Scope) covers(m state.Machine) bool {
	coversGroup := len(s.Groups) == 0 || slices.Contains(s.Groups, m.Group)
	coversRole := len(s.Roles) == 0 || slices.Contains(s.Roles, m.Role)
	coversName := len(s.Machines) == 0 || slices.Contains(s.Machines, m.Name)
	return coversGroup && coversRole && coversName
}

// ToForce names the machines that --force marks for replacement: those that serve and are not retiring anyway. It
// names none while an interrupted run has left some marked, or each repetition would replace the new servers again.
func (s Scope) ToForce(machines []state.Machine, retiring []string) (names []string) {
	if slices.ContainsFunc(machines, func(m state.Machine) bool { return m.Forced && s.covers(m) }) {
		return nil
	}
	for _, m := range machines {
		if s.covers(m) && m.Stage == state.Serving && !slices.Contains(retiring, m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}

// LeavesControlPlaneBehind reports whether the scope leaves out a control plane server that runs an earlier minor
// version than this one. Kubernetes lets no node run ahead of the control plane.
func (s Scope) LeavesControlPlaneBehind(machines []state.Machine, kubernetesVersion string) bool {
	return slices.ContainsFunc(machines, func(m state.Machine) bool {
		isBehind := spec.Minor(m.Inputs.KubernetesVersion) < spec.Minor(kubernetesVersion)
		return m.IsControlPlane() && isBehind && !s.covers(m)
	})
}

// Candidate is a machine, with what the plan has found out about it.
type Candidate struct {
	state.Machine
	// Outdated is set if its server differs from the spec, or has failed.
	Outdated bool
	// InError is set if Nova reports its server in ERROR.
	InError bool
	// Retiring is set if the plan takes it out of the cluster anyway.
	Retiring bool
}

// Replacements names the machines that a rolling update replaces, in order: the control plane before the workers,
// which may not run ahead of it. Failed control plane servers come first of all, since etcd takes no new member while
// one is down.
func (s Scope) Replacements(candidates []Candidate) []string {
	var failed, controlPlane, workers []string
	for _, c := range candidates {
		leavesAnyway := c.Retiring || c.Stage.Reached(state.Leaving)
		isDue := c.Outdated || c.Forced
		if !isDue || leavesAnyway || !s.covers(c.Machine) {
			continue
		}

		switch {
		case !c.IsControlPlane():
			workers = append(workers, c.Name)
		case c.InError:
			failed = append(failed, c.Name)
		default:
			controlPlane = append(controlPlane, c.Name)
		}
	}
	return slices.Concat(failed, controlPlane, workers)
}

// Batches divides machines into those that are replaced together: up to a group's maxSurge, and of that group alone.
// Each batch comes where its first machine did.
func Batches(machines []state.Machine, cluster *spec.Cluster) (batches [][]string) {
	lastBatch := map[string]int{}
	for _, m := range machines {
		group, _ := cluster.Group(m.Group)
		i, hasBatch := lastBatch[m.Group]
		if hasBatch && len(batches[i]) < group.Surge() {
			batches[i] = append(batches[i], m.Name)
			continue
		}
		lastBatch[m.Group] = len(batches)
		batches = append(batches, []string{m.Name})
	}
	return batches
}

// MayBeInService reports whether pods or clients may depend on a machine. Its Node counts as well as its stage, since
// a record from a backup may be behind.
func MayBeInService(m state.Machine, nodeIsReady bool) bool {
	if m.Stage == state.Leaving {
		return false // it has been drained
	}
	return m.Stage == state.Serving || m.First || nodeIsReady
}

// Retirement holds the machines that leave the cluster in one run, by when they do.
type Retirement struct {
	// OutOfService leave before any server joins. Nothing depends on them, and a dead etcd member blocks every join.
	OutOfService []state.Machine
	// InService leave once the new servers are Ready, so that the cluster never has less capacity than it needs.
	InService []state.Machine
}

// CordonFirst returns the machines to cordon before those out of service are drained. It includes the workers that
// leave later, which would otherwise get the evicted pods and have to evict them again.
func (r Retirement) CordonFirst() []state.Machine {
	if len(r.OutOfService) == 0 {
		return nil
	}
	laterWorkers := slices.DeleteFunc(slices.Clone(r.InService), state.Machine.IsControlPlane)
	return slices.Concat(r.OutOfService, laterWorkers)
}

// TakeOverAPI returns the machines that must be serving the API before a control plane machine may leave: its
// replacement, or without one all others that are in service.
func TakeOverAPI(machines []state.Machine, leaving string) []state.Machine {
	var replacements, others []state.Machine
	for _, m := range machines {
		switch {
		case m.Replaces == leaving:
			replacements = append(replacements, m)
		case m.IsControlPlane() && m.Name != leaving && m.Stage == state.Serving:
			others = append(others, m)
		}
	}
	if len(replacements) > 0 {
		return replacements
	}
	return others
}
