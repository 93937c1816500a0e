package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/rollout"
	"cleat/internal/cluster/spec"
	"cleat/internal/sleep"
)

// Rolling says which servers a rolling update is for.
type Rolling struct {
	// Groups and Roles, if set, limit it.
	Groups []string
	Roles  []spec.Role
	// Force replaces servers that are up to date too.
	Force bool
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

	scope := rollout.Scope{Groups: o.Groups, Roles: o.Roles}
	if o.Force {
		for _, name := range scope.ToForce(plan.Record.Machines, plan.Retire) {
			plan.Record.Machine(name).Forced = true
		}
	}
	plan.Outdated = serversToReplace(plan, scope)
	if err := r.checkReplacements(ctx, plan, scope); err != nil {
		return nil, err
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

	for _, name := range scope.Replacements(candidates) {
		server, isOutdated := outdated[name]
		if !isOutdated {
			m := plan.Record.Machine(name)
			server = infra.Outdated{Name: name, Group: m.Group, Role: m.Role, Reasons: []string{"--force"}}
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

	// A group has at most one extra server at a time, so a plan for its first replacement stands for all of them.
	planned := map[string]bool{}
	for _, server := range plan.Outdated {
		if planned[server.Group] {
			continue
		}
		planned[server.Group] = true

		trial, err := r.infra.PlanBuild(ctx, r.replaceRequest(server.Name))
		if err != nil {
			return err
		}
		for _, problem := range trial.Problems {
			plan.Problems.Add(problem)
		}
	}
	return nil
}

// RollingUpdate replaces one server at a time. Each replacement is Ready before the old server is drained.
func (r *Run) RollingUpdate(ctx context.Context, plan *infra.Plan, o Rolling) (*Health, error) {
	if err := r.converge(ctx, plan, r.buildRequest()); err != nil {
		return nil, err
	}

	for i, server := range plan.Outdated {
		if err := r.replace(ctx, server.Name); err != nil {
			return nil, err
		}
		if i == len(plan.Outdated)-1 {
			break
		}
		if err := sleep.For(ctx, o.Pauses[server.Role]); err != nil {
			return nil, err
		}
	}
	return r.awaitHealth(ctx)
}

// replace has a new server join in place of a machine, and retires the machine.
func (r *Run) replace(ctx context.Context, machine string) error {
	request := r.replaceRequest(machine)
	plan, err := r.infra.PlanBuild(ctx, request)
	if err != nil {
		return err
	}
	return r.converge(ctx, plan, request)
}
