package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// maxBuildRounds bounds how often a build plans again because a resource vanished while it ran.
const maxBuildRounds = 3

// The milestones that the steps of a build wait for, beside the keys of resources.
const (
	// accessLimited is provided by the steps that change who may reach the API.
	accessLimited      = "access limited"
	loadBalancerActive = "load balancer active"
	listenerCreated    = "listener created"
	poolCreated        = "pool created"
	oldMembersDeleted  = "old members deleted"
	duplicatesDeleted  = "duplicates deleted"
	machinesDeleted    = "machines deleted"
)

// failedOneDeleted is the milestone of deleting a resource in ERROR, so that another can be created under its key.
func failedOneDeleted(key string) string { return key + " deleted" }

// Request is what a build is for.
type Request struct {
	Secrets *state.Secrets
	// Replace names the machines that are to get replacements.
	Replace []string
	// Restoring must be set to build while a restore is under way.
	Restoring bool
	// Reconcile, if set, corrects the record from what the cluster's API shows. It gets the record once that agrees
	// with the cloud, and before anything is decided from it. Its error ends the plan.
	Reconcile func(context.Context, *state.Record) error
	// CheckRelease, if set, is asked just before a released machine's server is deleted. Its error keeps the server.
	CheckRelease func(context.Context, state.Machine) error
}

// buildPlanner makes the plan that brings the cloud to the spec. Its plan methods do no I/O. The steps that they add
// run later, and read the stored record for the IDs that earlier steps have put there.
type buildPlanner struct {
	provisioner  *Provisioner
	request      Request
	spec         *spec.Cluster
	capabilities *capabilities
	observed     *observation

	plan *Plan
	// record is the plan's, and layout is that record's.
	record *state.Record
	layout *state.Layout
	// machines is what package machineset has decided.
	machines machineset.Result
	// quotaNeeded is what the steps will take of each quota.
	quotaNeeded map[string]int64
	// newGroupMembers counts the servers that the steps add to each server group, by its key.
	newGroupMembers map[string]int64
	// portSecurityOff is set if ports must ask for port security. For a new network its step sets this, and every
	// port's step comes after that.
	portSecurityOff bool
}

// PlanBuild reads the cloud and plans. It writes nothing.
func (p *Provisioner) PlanBuild(ctx context.Context, request Request) (*Plan, error) {
	b, err := p.newBuildPlanner(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	if request.Reconcile != nil {
		if err := request.Reconcile(ctx, b.record); err != nil {
			return nil, err
		}
	}

	b.planRecovery()
	if b.record.Deleting {
		b.plan.addProblem(fault.
			Errorf("the deletion of cluster %s has begun", p.cluster.Name).
			WithFix(`finish it with "cleat delete cluster --yes"`))
	}
	if b.record.Restore.IsUnderWay() && !request.Restoring {
		b.plan.addProblem(ErrRestoring(b.record.Restore))
	}
	b.plan.Problems = append(b.plan.Problems, b.record.Conflicts(b.spec)...)
	if len(b.plan.Problems) > 0 {
		return b.plan, nil
	}

	if err := b.chooseLayout(ctx); err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	b.chooseMachines()

	apiIsNew := b.idOf(kindLoadBalancer) == "" && b.idOf(kindFloatingIP) == ""
	if apiIsNew || slices.ContainsFunc(b.record.Machines, b.needsServer) {
		p.readQuotas(ctx, b.capabilities)
	}
	b.planSteps()
	b.plan.Cloud = b.capabilities.describe(p.cloud.Login().ProjectName)
	return b.plan, nil
}

// ErrRestoring says that a restore must be finished first.
func ErrRestoring(restore state.Restore) error {
	return fault.Errorf("the restore of backup %s has begun", restore.Backup).
		WithFix(`finish it with "cleat restore cluster --yes", or give it up with "cleat restore cluster --cancel --yes"`)
}

// newBuildPlanner reads the cluster's resources and what the cloud can do.
func (p *Provisioner) newBuildPlanner(ctx context.Context, request Request) (*buildPlanner, error) {
	b := &buildPlanner{
		provisioner:     p,
		request:         request,
		spec:            p.cluster.Spec,
		quotaNeeded:     map[string]int64{},
		newGroupMembers: map[string]int64{},
	}
	err := inParallel(
		func() (err error) {
			b.observed, err = p.observeForBuild(ctx)
			return err
		},
		func() (err error) {
			b.capabilities, err = p.readCapabilities(ctx)
			return err
		},
	)
	if err != nil {
		return nil, err
	}

	b.plan = newPlan(b.observed)
	b.record, b.layout = b.observed.record, &b.observed.record.Layout
	if err := p.readUnlistedImages(ctx, b.record.Machines, b.capabilities); err != nil {
		return nil, err
	}
	return b, nil
}

// chooseLayout decides which network the cluster is on and what stands in front of its API.
func (b *buildPlanner) chooseLayout(ctx context.Context) error {
	b.record.ProjectID, b.record.Region = b.provisioner.cloud.ProjectID(), b.provisioner.region
	b.layout.Octavia = b.capabilities.loadBalancerService() == openstack.Octavia
	b.layout.Cinder = b.capabilities.hasCinder

	observedNetworkID := b.layout.NetworkID
	b.chooseNetwork()
	if b.layout.NetworkID != observedNetworkID {
		if err := b.observed.list(ctx, kindPort); err != nil {
			return err
		}
	}

	b.chooseExposure()
	b.chooseExternalNetwork()
	b.layout.Network = b.spec.Network
	return b.checkRouteToExternal(ctx)
}

// planSteps adds the steps. Of those that are ready to run, the one that was added first starts first.
func (b *buildPlanner) planSteps() {
	b.planNetwork()
	b.planSecurityGroups()
	b.planLoadBalancer()
	b.planFloatingIP() // The first server waits for it, so it comes before the load balancer's children.
	b.planLoadBalancerChildren()
	b.planRules()
	// The API gets its floating IP only after the changes that limit who reaches it.
	b.plan.addNeed(accessLimited, func(s step) bool { return s.provides == kindFloatingIP })
	b.planMachines()
	b.checkDNSServers()
	b.checkQuotas()
	b.planDuplicates()
}

// planDuplicates deletes the second result of a create that took effect only after it had been repeated.
func (b *buildPlanner) planDuplicates() {
	for _, key := range slices.Sorted(maps.Keys(b.observed.duplicates)) {
		// Of two servers, only the one that gets the port boots. Until one has, the duplicate may be the working one.
		m := b.record.Machine(machineOf(key))
		mayBeTheOneThatBoots := kindOf(key) == kindServer && m != nil && m.Stage == state.Planned
		if mayBeTheOneThatBoots {
			continue
		}

		for _, id := range b.observed.duplicates[key] {
			s := b.provisioner.deleteStep(key, id)
			s.Detail, s.provides = "left by a create that timed out", duplicatesDeleted
			b.plan.add(s)
		}
	}
}

func (b *buildPlanner) idOf(key string) string   { return b.observed.idOf(key) }
func (b *buildPlanner) nameOf(key string) string { return b.provisioner.nameOf(key) }

// change returns the plan's line for the resource with a key.
func (b *buildPlanner) change(action, key, id string) Change {
	return Change{Action: action, Kind: displayKind(key), Name: b.nameOf(key), ID: id}
}

// createStep returns the step that creates the resource with a key.
func (b *buildPlanner) createStep(key, detail string, run func(context.Context) error) step {
	s := step{Change: b.change(Create, key, ""), provides: key, run: run}
	s.Detail = detail
	prepend := func(note string) {
		if s.Detail != "" {
			note += "; "
		}
		s.Detail = note + s.Detail
	}

	if slices.Contains(b.observed.vanished, key) {
		prepend("it has vanished")
	}
	if timeLeftToAppear(b.record.Resources[key]) > 0 {
		prepend(fmt.Sprintf("after up to %s for an earlier create to show", maxTimeToAppear))
	}
	return s
}

// simpleCreateStep is createStep for a resource that takes one request.
func (b *buildPlanner) simpleCreateStep(key string, send func(context.Context) (id string, err error)) step {
	return b.createStep(key, "", func(ctx context.Context) error {
		_, err := b.provisioner.create(ctx, key, func() (string, error) { return send(ctx) })
		return err
	})
}

// Build runs a plan. If that fails and something has vanished meanwhile, it plans again and rebuilds it.
// It returns the plan that ran last.
func (p *Provisioner) Build(ctx context.Context, plan *Plan, request Request) (*Plan, error) {
	for round := 1; ; round++ {
		err := p.run(ctx, plan)
		if !isStepFailure(err) || round == maxBuildRounds {
			return plan, err
		}

		next, planErr := p.PlanBuild(ctx, request)
		switch {
		case planErr != nil:
			return plan, err
		case len(next.Problems) > 0 && openstack.Is(err, openstack.NotFound): // The problems name what is missing.
			return plan, errors.Join(err, next.Problems)
		case len(next.vanished) == 0 || len(next.Problems) > 0:
			return plan, err
		}
		plan = next
	}
}

// Converge plans and builds.
func (p *Provisioner) Converge(ctx context.Context, request Request) (*Plan, error) {
	plan, err := p.PlanBuild(ctx, request)
	if err != nil {
		return nil, err
	}
	return p.Build(ctx, plan, request)
}
