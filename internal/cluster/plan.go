package cluster

import (
	"context"
	"slices"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/state"
)

// The actions that a plan has beyond infra's.
const (
	actionJoin  = "join"
	actionDrain = "drain"
	// ActionReplace is that of a server in a rolling update. Its detail puts its diff into words.
	ActionReplace = "replace"
)

// Plan says what Update would do. It writes nothing.
func (r *Run) Plan(ctx context.Context) (*infra.Plan, error) {
	if err := r.loadSecrets(ctx); err != nil {
		return nil, err
	}
	plan, err := r.planCloud(ctx)
	if err != nil {
		return nil, err
	}
	if len(plan.Outdated) > 0 {
		plan.Warnf(`outdated servers stay until "cleat rolling-update cluster" replaces them`)
	}

	if r.InfrastructureOnly {
		if len(plan.Retire) > 0 {
			plan.Warnf("servers must be drained before they are deleted, which needs the Kubernetes API: " +
				"run this without --wait-for infrastructure")
		}
		return plan, nil
	}

	r.planLosses(ctx, plan, plan.Retire)
	return plan, r.planKubernetes(ctx, plan)
}

// buildRequest asks infra for the cloud's resources, and lets it consult the live Nodes.
func (r *Run) buildRequest() infra.Request {
	if r.restoring {
		return restoreRequest(r.secrets)
	}
	return infra.Request{Secrets: r.secrets, Reconcile: r.reconcile, CheckRelease: r.checkHasNoNode}
}

// replaceRequest is a buildRequest that also asks for the replacement of some machines.
func (r *Run) replaceRequest(machines []string) infra.Request {
	request := r.buildRequest()
	request.Replace = machines
	return request
}

// planCloud plans the cloud's resources. Each server that the run would refuse to delete is a problem of the plan.
func (r *Run) planCloud(ctx context.Context) (*infra.Plan, error) {
	plan, err := r.infra.PlanBuild(ctx, r.buildRequest())
	if err != nil {
		return nil, err
	}
	warnOfFragileControlPlane(plan, r.cluster.Spec.ControlPlane())
	if !plan.Record.Initialised {
		return plan, nil
	}
	r.refuseWithoutQuorum(ctx, plan)
	warnOfSmallerControlPlane(plan, r.cluster.Spec.ControlPlane().Count)

	toDelete := slices.DeleteFunc(slices.Clone(plan.Record.Machines), func(m state.Machine) bool {
		return !awaitsDeletion(plan.Record, m)
	})
	if len(toDelete) == 0 || mayRepairAPI(plan) {
		return plan, nil
	}

	if _, _, err := r.liveNodes(ctx, plan.Record); err != nil {
		for _, m := range toDelete {
			plan.Problems.Add(errMayHaveNode(m, err))
		}
	}
	return plan, nil
}

// mayRepairAPI reports whether a plan changes a resource that traffic to the API passes. The API may then answer only
// once the plan has run, so its silence must not block the plan. checkHasNoNode still guards each server.
func mayRepairAPI(plan *infra.Plan) bool {
	kindsOnTheWay := []string{"floating IP", "load balancer", "listener", "pool", "member", "rules of"}
	return slices.ContainsFunc(plan.Changes, func(c infra.Change) bool {
		writes := c.Action == infra.Create || c.Action == infra.Update
		return writes && slices.Contains(kindsOnTheWay, c.Kind)
	})
}

// planKubernetes adds to a plan what the run does through the Kubernetes API.
func (r *Run) planKubernetes(ctx context.Context, plan *infra.Plan) error {
	planJoinsAndDrains(plan)
	r.planBackups(ctx, plan)
	r.planAddons(ctx, plan)
	r.planInPlace(ctx, plan)
	r.checkGivenCredential(ctx, plan)

	// The steps above turn failures into warnings, which would hide an interruption.
	return context.Cause(ctx)
}

func planJoinsAndDrains(plan *infra.Plan) {
	for _, m := range plan.Record.Machines {
		retires := slices.Contains(plan.Retire, m.Name)

		var change infra.Change
		switch {
		case retires && infra.ServerID(plan.Record, m.Name) == "":
			change = infra.Change{Action: infra.Delete, Kind: "Node", Name: m.Name, Detail: "its server is gone"}
		case retires:
			change = infra.Change{Action: actionDrain, Kind: "server", Name: m.Name, Detail: "and then delete it"}
		case m.Stage.Reached(state.Booted) && !m.Stage.Reached(state.Serving):
			change = infra.Change{Action: actionJoin, Kind: "server", Name: m.Name}
		default:
			continue
		}
		plan.Changes = append(plan.Changes, change)
	}
}
