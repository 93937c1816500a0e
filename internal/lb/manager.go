// Package lb keeps the Octavia load balancers of Services, with their floating IPs and security groups.
//
// A pass observes the cloud, makes a Plan without any I/O, and applies it, until a plan is empty. It keeps
// nothing that it needs after a crash: every resource is marked in the request that creates it.
package lb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

const (
	// patience is how long a pass waits for a pending load balancer before it reports that and starts again.
	patience = 2 * time.Minute
	// retryWait is the pause after a waitError.
	retryWait = 5 * time.Second
	maxRounds = 8
)

// EndpointSlices returns those of a Service, which are not changed. Its error says why they cannot be known.
type EndpointSlices func(*corev1.Service) ([]*discoveryv1.EndpointSlice, error)

// Options configure a Manager.
type Options struct {
	Cloud *openstack.Client
	// Network, if set, shares its reads with others.
	Network *inventory.Network
	Config  *config.Config
	Cluster Cluster
	// DrainTime is how long a leaving Node stays a member without getting new connections.
	DrainTime time.Duration
	// Exists tells whether the Service "namespace/name" exists and wants a load balancer. Nil says yes to all.
	Exists func(key string) bool
	// Services returns all Services of the cluster, which are not changed. They say who may share a load balancer,
	// and which addresses are wanted. Nil stands for none.
	Services func() []*corev1.Service
	// EndpointSlices may be nil, which stands for none.
	EndpointSlices EndpointSlices
	Log            *slog.Logger
}

// Manager serves the Services of one cluster. Passes for different Services may run at once.
type Manager struct {
	cloud          *openstack.Client
	config         *config.Config
	cluster        Cluster
	drainTime      time.Duration
	exists         func(key string) bool
	services       func() []*corev1.Service
	endpointSlices EndpointSlices
	log            *slog.Logger
	started        time.Time

	loadBalancers *inventory.LoadBalancers
	network       *inventory.Network
	portGroups    *inventory.PortGroups
	locks         *locks
	creates       *creates

	// These guard against reads that are behind or incomplete.
	created       inventory.Recent // load balancers that Octavia has not shown yet, by the Service's UID
	createdGroups inventory.Recent // security groups that reads may lack, by the same key; with no ID if the create got no answer
	seen          sightings
	addressWrites addressWrites
	refused       refusedCreates
}

// NewManager returns a Manager whose shared reads run under ctx.
func NewManager(ctx context.Context, options Options) *Manager {
	if options.Exists == nil {
		options.Exists = func(string) bool { return true }
	}
	if options.Services == nil {
		options.Services = func() []*corev1.Service { return nil }
	}
	if options.EndpointSlices == nil {
		options.EndpointSlices = func(*corev1.Service) ([]*discoveryv1.EndpointSlice, error) { return nil, nil }
	}
	return &Manager{
		cloud: options.Cloud, config: options.Config, cluster: options.Cluster, drainTime: options.DrainTime,
		exists: options.Exists, services: options.Services, started: time.Now(), log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		loadBalancers: inventory.NewLoadBalancers(ctx, options.Cloud), network: cmp.Or(options.Network, inventory.NewNetwork(ctx, options.Cloud)),
		portGroups: inventory.NewPortGroups(ctx, options.Cloud), endpointSlices: options.EndpointSlices,
		locks: &locks{held: map[string]chan struct{}{}}, creates: newCreates(),
	}
}

// specOf reads a Service, and notes whether it is older than the Manager.
func (m *Manager) specOf(service *corev1.Service) *spec.Spec {
	created := service.CreationTimestamp
	if !created.IsZero() && created.Time.Before(m.started) {
		m.seen.update(string(service.UID), func(seen *sighting) { seen.predatesManager = true })
	}
	return m.buildSpec(service)
}

// buildSpec reads a Service with its endpoints.
func (m *Manager) buildSpec(service *corev1.Service) *spec.Spec {
	s := spec.Build(service, m.cluster.Name, m.config)
	endpointSlices, err := m.endpointSlices(service)
	s.Endpoints, s.EndpointsErr = spec.NewEndpoints(service, endpointSlices), err
	return s
}

// Ensure converges a Service's load balancer. nodes holds all Nodes, also those that are leaving.
func (m *Manager) Ensure(ctx context.Context, service *corev1.Service, nodes []spec.Node) (Result, error) {
	p := &pass{Manager: m, spec: m.specOf(service), nodes: nodes, done: map[string]bool{}, began: time.Now()}
	err := p.converge(ctx)
	if err != nil && !p.planned {
		err = errors.Join(err, p.keepWithoutPlan(ctx))
	}
	// A port that cannot be removed now is tried again, and is no reason to withhold the address.
	portErr := m.tidyAfterRefusals(ctx, p.spec.UID, &p.Result)
	if err != nil {
		// A Service is first published whole. One that is published already must follow its address regardless.
		// One that moves to another load balancer keeps the address that still serves.
		if !p.spec.HasStatus || len(p.strays) > 0 && p.Status != nil && p.Status.Address != "" {
			p.Status = nil
		}
		formerErr := p.narrowFormer(ctx, p.former)
		return p.finish(errors.Join(err, formerErr, portErr))
	}
	m.creates.forget(p.spec.UID)
	for _, stray := range p.strays {
		if err := m.leave(ctx, p.spec, nodes, stray.ID, &p.Result); err != nil {
			return p.finish(fmt.Errorf("give up the unused load balancer %s: %w", stray.ID, err))
		}
	}
	return p.finish(portErr)
}

// pass is one run of Ensure.
type pass struct {
	*Manager
	Result
	spec   *spec.Spec
	nodes  []spec.Node
	began  time.Time
	strays []openstack.LoadBalancer
	// former are the load balancers that go on serving if the pass fails.
	former []openstack.LoadBalancer
	// done holds the steps that succeeded. One that is planned again did not take effect.
	done        map[string]bool
	lookedAgain bool
	// planned is set once a round has got as far as a plan.
	planned bool
	// wroteAt is when the last plan was applied, and lagRounds how many rounds have only waited for Neutron's reads.
	wroteAt   time.Time
	lagRounds int
	// settled is the load balancer as the last round left it, if that round has read it.
	settled *openstack.LoadBalancer
}

func (p *pass) converge(ctx context.Context) error {
	unlock, err := p.locks.lock(ctx, p.spec.LoadBalancerID)
	if err != nil {
		return err
	}
	defer unlock()
	for round := 0; round < maxRounds+p.lagRounds; round++ {
		if again, err := p.round(ctx); !again {
			return err
		}
	}
	return fmt.Errorf("load balancer %s keeps changing: check whether something else writes to it", p.LoadBalancerID)
}

// round observes, plans and applies once, and reports whether another round should follow.
func (p *pass) round(ctx context.Context) (again bool, err error) {
	loc, floating, err := p.find(ctx, p.spec, p.LoadBalancerID, p.settled)
	p.settled = nil
	if p.LoadBalancerID == "" {
		p.former = loc.former()
	}
	if err = cmp.Or(err, loc.refusal); err != nil {
		return false, err
	}
	if p.LoadBalancerID == "" {
		p.strays = loc.strays
	}
	if st := loc.standing; st != nil && st.loadBalancer.Status.Pending() {
		_, err := p.await(ctx, st.loadBalancer.ID)
		return err == nil, err
	}
	sit, err := p.observe(ctx, p.spec, p.nodes, loc, floating)
	if err != nil {
		return false, err
	}
	p.remember(sit)
	mayBeAtWork := sit.loadBalancer.Status == openstack.ProvisioningActive && reportsEarly(sit.loadBalancer)
	if sit.tree != nil && mayBeAtWork && unfinishedChild(sit.tree, sit.now, nil) != nil {
		_, err := p.awaitChildren(ctx, &sit.loadBalancer)
		return err == nil, err
	}
	plan := planService(sit)
	p.planned = true
	p.LoadBalancerID, p.Status, p.RecheckIn = plan.LoadBalancerID, plan.Status, plan.RecheckIn
	defer func() { p.note(plan.Notices) }()
	if len(plan.Steps) > 0 {
		return p.apply(ctx, plan, sit.loadBalancer)
	}
	if plan.childPending && p.Changed && p.looksAgain() { // Octavia marks the children a moment after their parent
		return true, sleep.For(ctx, time.Second)
	}
	if sit.claimed {
		p.Observation = &Observation{situation: sit, began: p.began}
	}
	return false, plan.Err
}

// keepWithoutPlan records a wish to keep an address although the load balancer cannot be read or is stuck.
// With no decision on ownership, it touches only an address that is known to be the Service's.
func (p *pass) keepWithoutPlan(ctx context.Context) error {
	if !p.spec.Floating.Keep && !p.spec.RequestedIP.IsValid() {
		return nil
	}
	floating, err := p.listFloatingIPs(ctx)
	if err != nil {
		return fmt.Errorf("mark the address as kept: %w", err)
	}

	keeper := &planner{situation: p.newSituation(p.spec)}
	seenID := p.seen.of(p.spec.UID).floatingID
	for _, f := range floating {
		isOwn := f.ID == seenID || allocationOf(f).uid == p.spec.UID
		isWanted := p.spec.Floating.Keep || f.Address == p.spec.RequestedIP
		if isOwn && isWanted {
			keeper.markKept(f)
		}
	}
	return (&executor{Manager: p.Manager, names: p.spec.Names}).applyFor(ctx, &keeper.Plan, &p.Result)
}

// remember notes the load balancer that the Service has claimed, and the floating IP on it.
func (p *pass) remember(sit *situation) {
	if !sit.claimed {
		return
	}
	p.created.Forget(sit.UID)
	p.seen.update(sit.UID, func(seen *sighting) {
		seen.loadBalancerID, seen.vipPortID, seen.floatingID = sit.loadBalancer.ID, sit.loadBalancer.PortID, ""
		if f := sit.attached(); f != nil {
			seen.floatingID = f.ID
		}
	})
}

// repeated handles a step that has succeeded and is planned again. A write to Octavia is awaited until reads show it,
// so it had no effect; Neutron's reads may just be behind.
func (p *pass) repeated(ctx context.Context, plan *Plan, step Step) (again bool, err error) {
	inNeutron := slices.Contains([]string{kindGroup, kindRule, kindPort}, step.Kind)
	if waited := time.Since(p.wroteAt); inNeutron && waited < inventory.MaxLag {
		p.lagRounds++
		err := sleep.For(ctx, max(waited/2, time.Second))
		return err == nil, err
	}
	return false, errors.Join(plan.Err, fmt.Errorf("the cloud accepted the request to %s, but it failed or had no effect: "+
		"if this repeats, ask the cloud's operator about load balancer %s", step, p.LoadBalancerID))
}

func (p *pass) apply(ctx context.Context, plan *Plan, loadBalancer openstack.LoadBalancer) (again bool, err error) {
	if i := slices.IndexFunc(plan.Steps, func(step Step) bool { return p.done[step.String()] }); i >= 0 {
		return p.repeated(ctx, plan, plan.Steps[i])
	}
	x := &executor{Manager: p.Manager, names: p.spec.Names, loadBalancer: loadBalancer}
	err = x.apply(ctx, plan)
	p.Changed, p.LoadBalancerID, p.wroteAt = true, x.loadBalancer.ID, time.Now()
	switch {
	case err == nil:
		for _, step := range plan.Steps {
			p.done[step.String()] = true
		}
		if x.reread {
			p.settled = &x.loadBalancer
		}
		return plan.Err == nil, plan.Err
	case len(x.paused) > 0: // another round would not know of the lost monitors
		return false, errors.Join(plan.Err, err)
	case errors.Is(err, errWentToError), openstack.Is(err, openstack.Conflict) && p.looksAgain():
		return true, nil
	default:
		return false, errors.Join(plan.Err, err)
	}
}

// looksAgain grants one more look per pass, for what may have been a race with another writer.
func (p *pass) looksAgain() bool {
	first := !p.lookedAgain
	p.lookedAgain = true
	return first
}

// await waits until a load balancer is not pending, and returns it, or nil if it is gone.
func (m *Manager) await(ctx context.Context, id string) (*openstack.LoadBalancer, error) {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	b, err := m.loadBalancers.Settled(limited, id)
	if err != nil && b != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, waitError{stuck(kindLoadBalancer, b.OctaviaMeta, time.Now())}
	}
	if err != nil {
		return nil, fmt.Errorf("wait for load balancer %s: %w", id, err)
	}
	return b, nil
}
