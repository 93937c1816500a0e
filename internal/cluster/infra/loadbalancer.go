package infra

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	providerOVN = "ovn"
	// loadBalancerTimeout is how long a load balancer may stay pending.
	loadBalancerTimeout = 15 * time.Minute
)

func (b *buildPlanner) planLoadBalancer() {
	if b.layout.Exposure == spec.None {
		b.checkOctaviaForServices()
		return
	}

	loadBalancer, found := b.observed.apiLoadBalancer()
	// One in ERROR may still forward traffic, so it is deleted only if the API has never answered through it.
	failedBeforeServing := loadBalancer.Status == openstack.ProvisioningError && !b.record.Initialised
	if failedBeforeServing {
		s := b.provisioner.deleteStep(kindLoadBalancer, loadBalancer.ID)
		s.Detail, s.provides = "it is in ERROR", failedOneDeleted(kindLoadBalancer)
		b.plan.add(s)
		loadBalancer, found, b.observed.listeners = openstack.LoadBalancer{}, false, nil
	}

	isNew := !found
	if isNew {
		b.planNewLoadBalancer()
	} else {
		recordLoadBalancer(b.layout, loadBalancer)
	}
	if isNew || loadBalancer.Status.Pending() {
		b.plan.add(step{
			Change:   b.change(Await, kindLoadBalancer, loadBalancer.ID),
			provides: loadBalancerActive,
			needs:    []string{kindLoadBalancer},
			waits:    true,
			hidden:   isNew,
			run:      func(ctx context.Context) error { return b.provisioner.awaitLoadBalancer(ctx, isNew) },
		})
	}
	if b.layout.LoadBalancers == string(openstack.Neutron) {
		b.planVIPPortGroup(loadBalancer.PortID)
	}
}

// checkOctaviaForServices is for a cluster whose API has no load balancer, but whose Services may get some.
func (b *buildPlanner) checkOctaviaForServices() {
	if !b.record.Initialised {
		b.checkProvider()
	}
	if err := b.capabilities.octaviaForbidden; err != nil {
		b.plan.Warnf("Services will get no load balancers unless the cluster's credential has a role that yours lacks: %v",
			err)
	}
}

// planVIPPortGroup limits access to a Neutron LBaaS load balancer, whose listeners cannot do that.
func (b *buildPlanner) planVIPPortGroup(portID string) {
	port, _ := b.observed.port(portID)
	if groupID := b.idOf(loadBalancerGroup); groupID != "" && slices.Contains(port.SecurityGroups, groupID) {
		return
	}

	p, detail := b.provisioner, "security group "+b.nameOf(loadBalancerGroup)
	b.plan.add(step{
		Change:   Change{Action: Update, Kind: "port of", Name: b.nameOf(kindLoadBalancer), ID: port.ID, Detail: detail},
		provides: accessLimited,
		needs:    []string{kindLoadBalancer, loadBalancerActive, loadBalancerGroup},
		run: func(ctx context.Context) error {
			return p.addPortToGroup(ctx, p.cluster.Record().Layout.FrontPortID, loadBalancerGroup, true)
		},
	})
}

// keepsFailedLoadBalancer reports whether the API's load balancer is in ERROR and stays, since it may still serve.
func (b *buildPlanner) keepsFailedLoadBalancer() bool {
	loadBalancer, _ := b.observed.apiLoadBalancer()
	return loadBalancer.Status == openstack.ProvisioningError && b.record.Initialised
}

// planLoadBalancerChildren keeps to the one order that Octavia and both versions of Neutron LBaaS v2 accept:
// the listener, the pool, and then the health monitor and the members.
func (b *buildPlanner) planLoadBalancerChildren() {
	if b.layout.Exposure == spec.None {
		return
	}
	tree := apiListener(b.observed.listeners)
	stepsBefore := len(b.plan.steps)
	b.planListener(tree)
	b.planPool(tree)
	b.planMembers(tree)
	if !b.keepsFailedLoadBalancer() {
		b.planTimeouts(tree.Listener)
		return
	}

	// A load balancer in ERROR takes no change, so that stops the plan only if it needs one.
	err := fault.
		Errorf("load balancer %s is in ERROR", b.idOf(kindLoadBalancer)).
		WithFix("ask the cloud's operator for a failover, or delete it, " +
			"and the next update rebuilds it with the same addresses")
	if len(b.plan.steps) > stepsBefore {
		b.plan.addProblem(err)
	} else {
		b.plan.Warnf("%v", err)
	}
}

// checkProvider trusts a cloud that does not list its providers.
func (b *buildPlanner) checkProvider() {
	if wanted := b.spec.API.Provider; wanted != "" && len(b.capabilities.providers) > 0 {
		byName := func(provider openstack.Offer) (string, string) { return provider.Name, provider.Name }
		_, err := resolve("api.provider (--os-octavia-provider)", wanted, b.capabilities.providers, byName)
		b.plan.addProblem(err)
	}
}

// mayHaveOVNProvider reports whether the API's load balancer has the ovn provider, or may get it as the default.
func (b *buildPlanner) mayHaveOVNProvider() bool {
	if b.layout.Exposure == spec.None {
		return false
	}
	if b.layout.Provider != "" {
		return b.layout.Provider == providerOVN
	}
	providersAreHidden := b.layout.LoadBalancers == string(openstack.Octavia) && len(b.capabilities.providers) == 0
	return providersAreHidden || b.capabilities.hasOVNProvider()
}

func recordLoadBalancer(layout *state.Layout, loadBalancer openstack.LoadBalancer) {
	layout.VIP = cmp.Or(loadBalancer.Address, layout.VIP)
	layout.FrontPortID = loadBalancer.PortID
	layout.Provider = loadBalancer.Provider
}

// serversKnowVIP reports whether the load balancer's address is in the user-data of servers, and so must not change.
func (b *buildPlanner) serversKnowVIP() bool {
	return b.layout.VIP.IsValid() && b.record.Has(kindServer)
}

func (b *buildPlanner) planNewLoadBalancer() {
	request := openstack.NewLoadBalancer{
		Name:        b.nameOf(kindLoadBalancer),
		Description: "Kubernetes API of " + b.spec.Name,
		Provider:    b.spec.API.Provider,
	}
	if b.serversKnowVIP() {
		request.Address = b.layout.VIP
	}

	b.checkProvider()
	if err := b.capabilities.octaviaForbidden; err != nil {
		b.plan.addProblem(fault.Wrap(err).WithFix("or do without by setting api.loadBalancer to none"))
	}

	b.layout.Provider, b.layout.FrontPortID = request.Provider, ""
	b.quotaNeeded["load_balancer"]++
	b.quotaNeeded["port"]++
	s := b.createStep(kindLoadBalancer, request.Provider, func(ctx context.Context) error {
		return b.provisioner.createLoadBalancer(ctx, request)
	})
	s.needs = []string{kindSubnet, failedOneDeleted(kindLoadBalancer)}
	s.fix = "choose another api.provider, or create the cluster anew with api.loadBalancer set to none"
	b.plan.add(s)
}

// createLoadBalancer returns once the address is known. Servers need only that, and it comes long before ACTIVE.
func (p *Provisioner) createLoadBalancer(ctx context.Context, request openstack.NewLoadBalancer) error {
	layout := p.cluster.Record().Layout
	request.SubnetID = layout.SubnetID
	id, err := p.create(ctx, kindLoadBalancer, func() (string, error) {
		created, err := p.lbaas(layout).CreateLoadBalancer(ctx, request)
		return created.ID, err
	})
	if err != nil {
		return err
	}

	return poll(ctx, loadBalancerTimeout, "the address of load balancer "+id, func() (bool, error) {
		loadBalancer, err := p.readLoadBalancer(ctx, layout, id)
		if err != nil || !loadBalancer.Address.IsValid() || loadBalancer.PortID == "" {
			return false, err
		}
		return true, p.cluster.Change(ctx, func(r *state.Record) { recordLoadBalancer(&r.Layout, loadBalancer) })
	})
}

// readLoadBalancer fails for a load balancer that is gone or in ERROR.
func (p *Provisioner) readLoadBalancer(
	ctx context.Context, layout state.Layout, id string,
) (openstack.LoadBalancer, error) {
	var loadBalancer *openstack.LoadBalancer
	err := awaitVisible(ctx, "load balancer "+id, func() (visible bool, err error) {
		loadBalancer, err = p.lbaas(layout).LoadBalancer(ctx, id)
		return loadBalancer != nil, err
	})

	switch {
	case errors.Is(err, inventory.ErrNotShown):
		return openstack.LoadBalancer{}, fault.
			Errorf("the cloud no longer shows load balancer %s", id).
			WithFix("run this command again, which rebuilds it if it is gone")
	case err != nil:
		return openstack.LoadBalancer{}, err
	case loadBalancer.Status == openstack.ProvisioningError:
		return *loadBalancer, fault.
			Errorf("load balancer %s is in ERROR, and only the logs of the cloud's operator say why", id).
			WithFix("ask them, or if it is new choose another api.provider, and run this command again")
	}
	return *loadBalancer, nil
}

// awaitLoadBalancer waits until the API's load balancer is ACTIVE. isNew says that this run has created it.
func (p *Provisioner) awaitLoadBalancer(ctx context.Context, isNew bool) error {
	layout, id := p.cluster.Record().Layout, p.storedID(kindLoadBalancer)
	var loadBalancer openstack.LoadBalancer
	err := poll(ctx, loadBalancerTimeout, "load balancer "+id+" to be ACTIVE", func() (done bool, err error) {
		loadBalancer, err = p.readLoadBalancer(ctx, layout, id)
		return !loadBalancer.Status.Pending(), err
	})

	// A new one has carried no traffic, and while it exists the spec cannot name another provider.
	failedToProvision := isNew && loadBalancer.Status == openstack.ProvisioningError
	if failedToProvision {
		deleteErr := p.deleteAndForget(ctx, kindLoadBalancer, loadBalancer.ID)
		return errors.Join(err, deleteErr)
	}
	return err
}
