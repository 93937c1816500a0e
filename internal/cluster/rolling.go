package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/rollout"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/sleep"
)

// Rolling says which servers a rolling update is for.
type Rolling struct {
	// Groups and Roles, if set, limit it.
	Groups []string
	Roles  []spec.Role
	// Server, if set, is the name or the ID of the one server to replace, whether it is up to date or not.
	Server string
	// Force replaces servers that are up to date too.
	Force bool
	// SkipBackup leaves out the backup before an upgrade of the control plane.
	SkipBackup bool
	// Pauses are the waits after each server, by role.
	Pauses map[spec.Role]time.Duration
}

// PlanRolling says what RollingUpdate would do: all that Update would, and then the replacements, which the plan's
// Outdated lists in order. It writes nothing.
func (r *Run) PlanRolling(ctx context.Context, o Rolling) (*infra.Plan, error) {
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}
	if !r.cluster.Record().Initialised {
		return nil, errNotBuilt(r.cluster)
	}

	plan, err := r.planCloud(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range o.Groups {
		if _, found := r.cluster.Spec.Group(name); !found {
			plan.Problems.Addf(`--instance-group is %q, which the spec does not have: "cleat get groups" lists them`, name)
		}
	}
	if err := r.planKubernetes(ctx, plan); err != nil {
		return nil, err
	}

	scope, err := r.scopeOf(o)
	if err != nil {
		return nil, err
	}
	if o.Force || o.Server != "" {
		for _, name := range scope.ToForce(plan.Record.Machines, plan.Retire) {
			plan.Record.Machine(name).Forced = true
		}
	}
	plan.Outdated = serversToReplace(plan, scope)
	if err := r.checkReplacements(ctx, plan, scope); err != nil {
		return nil, err
	}

	if r.backsUpFirst(plan, o) {
		plan.Changes = append(plan.Changes, backupChange("before the upgrade"))
	}

	leaving := slices.Clone(plan.Retire)
	for _, server := range plan.Outdated {
		leaving = append(leaving, server.Name)
		plan.Changes = append(plan.Changes, infra.Change{
			Action: ActionReplace,
			Kind:   "server",
			Name:   server.Name,
			ID:     infra.ServerID(plan.Record, server.Name),
			Detail: strings.Join(server.Reasons, ", "),
			Diff:   server.Diff,
		})
	}
	r.planLosses(ctx, plan, leaving)
	return plan, nil
}

// machineByNameOrID looks in the stored record, which also has the ID of a server that has just vanished.
func (r *Run) machineByNameOrID(text string) (state.Machine, error) {
	found := r.machines(func(m state.Machine) bool { return m.Name == text || r.serverID(m.Name) == text })
	if len(found) == 0 {
		return state.Machine{}, fault.Errorf("cluster %s has no server %q", r.cluster.Name, text).
			WithFix(`"cleat get servers" lists them; if an earlier run has replaced it already, %s`, runUpdate)
	}

	m := found[0]
	if !m.Stage.Reached(state.Serving) {
		return m, fault.Errorf("server %s has never been Ready, so it has no pods to move", m.Name).
			WithFix(`delete it with "openstack server delete %s", and %s`, r.serverID(m.Name), runUpdate)
	}
	return m, nil
}

// backsUpFirst reports whether a plan changes the version of the control plane, and can take a backup before that.
func (r *Run) backsUpFirst(plan *infra.Plan, o Rolling) bool {
	upgrades := slices.ContainsFunc(plan.Outdated, func(server infra.Outdated) bool {
		m, wanted := plan.Record.Machine(server.Name), r.cluster.Spec
		isOtherVersion := m.Inputs.KubernetesVersion != wanted.KubernetesVersion || m.Inputs.EtcdVersion != wanted.EtcdVersion
		return m.IsControlPlane() && isOtherVersion
	})
	store := plan.Record.Layout.Backups.Store
	hasStore := store == spec.SwiftStore || store == spec.VolumeStore
	return upgrades && hasStore && !o.SkipBackup
}

// batches divides the servers to replace into those that are replaced together.
func (r *Run) batches(servers []infra.Outdated) [][]string {
	var machines []state.Machine
	for _, server := range servers {
		machines = append(machines, state.Machine{Name: server.Name, Group: server.Group})
	}
	return rollout.Batches(machines, r.cluster.Spec)
}

// serversToReplace returns the outdated and the forced servers in a scope, in the order of their replacement.
func serversToReplace(plan *infra.Plan, scope rollout.Scope) (servers []infra.Outdated) {
	outdated := map[string]infra.Outdated{}
	for _, server := range plan.Outdated {
		outdated[server.Name] = server
	}

	var candidates []rollout.Candidate
	for _, m := range plan.Record.Machines {
		candidates = append(candidates, rollout.Candidate{
			Machine:  m,
			Outdated: len(outdated[m.Name].Reasons) > 0,
			InError:  slices.Contains(outdated[m.Name].Reasons, infra.InError),
			Retiring: slices.Contains(plan.Retire, m.Name),
		})
	}

	forcedReason := "--force"
	if len(scope.Machines) > 0 {
		forcedReason = "it was named"
	}
	for _, name := range scope.Replacements(candidates) {
		server, isOutdated := outdated[name]
		if !isOutdated {
			m := plan.Record.Machine(name)
			server = infra.Outdated{Name: name, Group: m.Group, Role: m.Role, Reasons: []string{forcedReason}}
		}
		servers = append(servers, server)
	}
	return servers
}

// checkReplacements adds to a plan the problems that its replacements would meet later, such as a full quota.
func (r *Run) checkReplacements(ctx context.Context, plan *infra.Plan, scope rollout.Scope) error {
	wanted := r.cluster.Spec
	if len(plan.Outdated) > 0 && scope.LeavesControlPlaneBehind(plan.Record.Machines, wanted.KubernetesVersion) {
		plan.Problems.Addf("no node may run a later minor version than the control plane: update group %q first",
			wanted.ControlPlane().Name)
	}

	// A group's first batch is its largest, so a plan for that stands for all of them.
	planned := map[string]bool{}
	for _, batch := range r.batches(plan.Outdated) {
		group := plan.Record.Machine(batch[0]).Group
		if planned[group] {
			continue
		}
		planned[group] = true

		trial, err := r.infra.PlanBuild(ctx, r.replaceRequest(batch))
		if err != nil {
			return err
		}
		for _, problem := range trial.Problems {
			plan.Problems.Add(problem)
		}
	}
	return nil
}

func (r *Run) scopeOf(o Rolling) (rollout.Scope, error) {
	scope := rollout.Scope{Groups: o.Groups, Roles: o.Roles}
	if o.Server == "" {
		return scope, nil
	}
	m, err := r.machineByNameOrID(o.Server)
	scope.Machines = []string{m.Name}
	return scope, err
}

// RollingUpdate replaces the servers batch by batch. A batch's replacements are Ready before any old server is drained.
func (r *Run) RollingUpdate(ctx context.Context, plan *infra.Plan, o Rolling) (*Health, error) {
	if err := ignoreDeniedSecrets(r.converge(ctx, plan, r.buildRequest())); err != nil {
		return nil, err
	}
	if r.backsUpFirst(plan, o) {
		if err := r.takeBackupFirst(ctx, backup.BeforeUpgrade); err != nil {
			return nil, err
		}
	}

	batches := r.batches(plan.Outdated)
	for i, batch := range batches {
		if err := r.replace(ctx, batch); err != nil {
			return nil, err
		}
		if i == len(batches)-1 {
			break
		}
		if err := sleep.For(ctx, o.Pauses[plan.Record.Machine(batch[0]).Role]); err != nil {
			return nil, err
		}
	}
	return r.finishUpdate(ctx)
}

// replace has new servers join in place of some machines, and retires the machines.
func (r *Run) replace(ctx context.Context, machines []string) error {
	request := r.replaceRequest(machines)
	plan, err := r.infra.PlanBuild(ctx, request)
	if err != nil {
		return err
	}
	return ignoreDeniedSecrets(r.converge(ctx, plan, request))
}
