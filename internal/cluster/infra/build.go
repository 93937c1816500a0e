package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/graph"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// Request is what a build is for.
type Request struct {
	Secrets *state.Secrets
	// Replace, if set, names a machine that is to get a successor.
	Replace string
	// Reconcile, if set, corrects the record from what the cluster's API shows. It gets the record once that agrees
	// with the cloud, and before anything is decided from it. Its error ends the plan.
	Reconcile func(context.Context, *state.Record) error
	// CheckRelease, if set, is asked just before a released machine's server is deleted. Its error keeps the server.
	CheckRelease func(context.Context, state.Machine) error
}

// builder makes the plan that brings the cloud to the spec. It does no I/O; its steps do, later.
type builder struct {
	*view
	*Plan
	Request
	spec  *spec.Cluster
	offer *offer
	// layout is the record's.
	layout *state.Layout
	// demand is what the steps will take of each quota.
	demand map[string]int64
	// portSecurityOff is set if ports must ask for port security. For a new network its step sets this, and every
	// port's step comes after that.
	portSecurityOff bool
}

// PlanBuild reads the cloud and plans. It writes nothing.
func (p *Provisioner) PlanBuild(ctx context.Context, request Request) (*Plan, error) {
	b := &builder{Request: request, spec: p.cluster.Spec, demand: map[string]int64{}}
	if err := p.readForBuild(ctx, b); err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	if request.Reconcile != nil {
		if err := request.Reconcile(ctx, b.record); err != nil {
			return nil, err
		}
	}
	b.Plan, b.layout = newPlan(b.view), &b.record.Layout
	b.planRecovery()
	if b.record.Deleting {
		b.Problems.Addf("the deletion of cluster %s has begun: finish it with \"cleat delete cluster --yes\"", p.cluster.Name)
	}
	if b.Problems = append(b.Problems, b.record.Conflicts(b.spec)...); len(b.Problems) > 0 {
		return b.Plan, nil
	}
	b.record.ProjectID, b.record.Region = p.cloud.ProjectID(), p.region
	b.layout.Octavia, b.layout.Cinder = b.offer.loadBalancerService() == openstack.Octavia, b.offer.cinder
	seen := b.layout.NetworkID
	b.chooseNetwork()
	if b.layout.NetworkID != seen {
		if err := b.read(ctx, kindPort); err != nil {
			return nil, fmt.Errorf("read the cloud: %w", err)
		}
	}
	b.chooseExposure()
	b.chooseExternal()
	b.layout.Network = b.spec.Network
	if err := b.checkRouted(ctx); err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	b.arrange()
	noteFixedAddress(b.record)
	if slices.ContainsFunc(b.record.Machines, b.needsServer) || b.idOf(kindLoadBalancer)+b.idOf(kindFloatingIP) == "" {
		p.readQuotas(ctx, b.offer)
	}
	b.plan()
	return b.Plan, nil
}

// readForBuild gives a builder its view and its offer.
func (p *Provisioner) readForBuild(ctx context.Context, b *builder) error {
	err := together(
		func() (err error) { b.view, err = p.observeForBuild(ctx); return err },
		func() (err error) { b.offer, err = p.readOffer(ctx, b.spec); return err },
	)
	if err != nil {
		return err
	}
	return p.readUnlistedImages(ctx, b.spec, b.record.Machines, b.offer)
}

func (b *builder) plan() {
	b.planNetwork()
	b.planGroups()
	b.planLoadBalancer()
	b.planAddress() // before the load balancer's children, since the first server waits for it
	b.planLoadBalancerChildren()
	b.planRules()
	b.narrowBeforeOpening()
	b.planMachines()
	b.checkResolvers()
	b.checkQuotas()
	b.planTwins()
	b.Cloud = []string{
		fmt.Sprintf("project %s, Nova %s", b.cloud.Login().ProjectName, b.offer.nova),
		map[openstack.Service]string{
			openstack.Octavia: "Octavia " + b.offer.octavia.String(), openstack.Neutron: "Neutron LBaaS v2", "": "no load balancer service",
		}[b.offer.loadBalancerService()],
	}
	if !b.offer.cinder {
		b.Cloud = append(b.Cloud, "no Cinder")
	}
}

// planTwins deletes the second result of a create that took effect only after it had been repeated.
func (b *builder) planTwins() {
	for _, key := range slices.Sorted(maps.Keys(b.twins)) {
		// Of two servers, the one that has got the port is the one that boots.
		if kind, which := kindOf(key); kind == kindServer && b.record.Machine(which) != nil && b.record.Machine(which).Stage == state.Planned {
			continue
		}
		for _, id := range b.twins[key] {
			s := b.removal(key, id)
			s.Detail, s.gives = "left by a create that timed out", "twins"
			b.add(s)
		}
	}
}

// creation is the step that creates the resource with a key.
func (b *builder) creation(key, detail string, needs []string, run func(context.Context) error) step {
	kind, _ := kindOf(key)
	if slices.Contains(b.view.lost, key) {
		detail = strings.TrimSuffix("it has vanished; "+detail, "; ")
	}
	if inFlight(b.record.Resources[key]) > 0 {
		detail = strings.TrimSuffix(fmt.Sprintf("after up to %s for an earlier create to show; %s", landingTime+inventory.MaxLag, detail), "; ")
	}
	return step{Change: Change{Action: Create, Kind: noun(kind), Name: b.nameOf(key), Detail: detail}, gives: key, needs: needs, run: run}
}

// Build runs a plan. If that fails and something has vanished meanwhile, it plans again and rebuilds it.
// It returns the plan that ran last.
func (p *Provisioner) Build(ctx context.Context, plan *Plan, request Request) (*Plan, error) {
	for round := 1; ; round++ {
		err := p.run(ctx, plan)
		if !errors.As(err, new(*graph.Failure)) || round == maxRounds {
			return plan, err
		}
		next, planErr := p.PlanBuild(ctx, request)
		switch {
		case planErr != nil:
			return plan, err
		case len(next.Problems) > 0 && openstack.Is(err, openstack.NotFound): // they name what is missing
			return plan, errors.Join(err, next.Problems)
		case len(next.lost) == 0 || len(next.Problems) > 0:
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
