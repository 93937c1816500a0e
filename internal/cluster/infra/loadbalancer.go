package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	providerOVN = "ovn"
	// loadBalancerTime is how long a load balancer may stay pending.
	loadBalancerTime = 15 * time.Minute

	loadBalancerActive = kindLoadBalancer + " active"
	loadBalancerGone   = kindLoadBalancer + " gone"
)

func (b *builder) planLoadBalancer() {
	if b.layout.Exposure == spec.None {
		if !b.record.Initialised { // the Services are to get it
			b.checkProvider()
		}
		if b.offer.octaviaDenial != nil {
			b.Warnf("Services will get no load balancers unless the cluster's credential has a role that yours lacks: %v", b.offer.octaviaDenial)
		}
		return
	}
	loadBalancer, found := b.loadBalancer()
	if loadBalancer.Status == openstack.ProvisioningError && !b.record.Initialised { // it has never served
		s := b.removal(kindLoadBalancer, loadBalancer.ID)
		s.Detail, s.gives = "it is in ERROR", loadBalancerGone
		b.add(s)
		loadBalancer, found, b.branches = openstack.LoadBalancer{}, false, nil
	}
	if found {
		noteLoadBalancer(b.layout, loadBalancer)
	} else {
		b.planNewLoadBalancer()
	}
	if !found || loadBalancer.Status.Pending() {
		b.add(step{
			Change: Change{Await, noun(kindLoadBalancer), b.nameOf(kindLoadBalancer), loadBalancer.ID, ""}, gives: loadBalancerActive,
			needs: []string{kindLoadBalancer}, waits: true, unlisted: !found,
			run: func(ctx context.Context) error {
				loadBalancer, err := b.awaitLoadBalancer(ctx, b.cluster.Record().Resources[kindLoadBalancer].ID)
				if loadBalancer.Status == openstack.ProvisioningError && !found { // so that another provider can be chosen
					err = errors.Join(err, b.remove(ctx, kindLoadBalancer, loadBalancer.ID))
				}
				return err
			},
		})
	}
	if port, _ := b.port(loadBalancer.PortID); b.layout.LoadBalancers == string(openstack.Neutron) && !slices.Contains(port.SecurityGroups, cmp.Or(b.idOf(loadBalancerGroup), "none")) {
		b.add(step{
			Change: Change{Update, "port of", b.nameOf(kindLoadBalancer), port.ID, "security group " + b.nameOf(loadBalancerGroup)},
			gives:  accessLimited, needs: []string{kindLoadBalancer, loadBalancerActive, loadBalancerGroup},
			run: func(ctx context.Context) error {
				return b.joinGroup(ctx, b.cluster.Record().Layout.FrontPortID, loadBalancerGroup, true)
			},
		})
	}
}

// keepsFailedLoadBalancer reports whether the API's load balancer is in ERROR and stays, since it may still serve.
func (b *builder) keepsFailedLoadBalancer() bool {
	loadBalancer, _ := b.loadBalancer()
	return loadBalancer.Status == openstack.ProvisioningError && b.record.Initialised
}

func (b *builder) planLoadBalancerChildren() {
	if b.layout.Exposure == spec.None {
		return
	}
	before := len(b.steps)
	b.planBranch()
	if !b.keepsFailedLoadBalancer() {
		b.planTimeouts()
		return
	}

	text := fmt.Sprintf("load balancer %s is in ERROR: ask the cloud's operator for a failover, or delete it, and the next update rebuilds it with the same addresses",
		b.idOf(kindLoadBalancer))
	if len(b.steps) > before {
		b.Problems.Addf("%s", text)
	} else {
		b.Warnf("%s", text)
	}
}

// checkProvider trusts a cloud that does not list its providers.
func (b *builder) checkProvider() {
	if wanted := b.spec.API.Provider; wanted != "" && len(b.offer.providers) > 0 {
		_, err := resolve("api.provider (--os-octavia-provider)", wanted, b.offer.providers, func(o openstack.Offer) (string, string) { return o.Name, o.Name })
		b.problem(err)
	}
}

// mayBeOVN reports whether the API's load balancer has the ovn provider, or may get it as the cloud's default.
func (b *builder) mayBeOVN() bool {
	unlisted := b.layout.LoadBalancers == string(openstack.Octavia) && len(b.offer.providers) == 0
	mayBeDefault := b.layout.Provider == "" && (unlisted || b.offer.hasProvider(providerOVN))
	return b.layout.Exposure != spec.None && (b.layout.Provider == providerOVN || mayBeDefault)
}

func noteLoadBalancer(layout *state.Layout, loadBalancer openstack.LoadBalancer) {
	layout.VIP, layout.FrontPortID, layout.Provider = cmp.Or(loadBalancer.Address, layout.VIP), loadBalancer.PortID, loadBalancer.Provider
}

// pinned reports whether servers have the load balancer's address already.
func (b *builder) pinned() bool { return b.layout.VIP.IsValid() && b.record.Has(kindServer) }

func (b *builder) planNewLoadBalancer() {
	request := openstack.NewLoadBalancer{Name: b.nameOf(kindLoadBalancer), Description: "Kubernetes API of " + b.spec.Name, Provider: b.spec.API.Provider}
	if b.pinned() {
		request.Address = b.layout.VIP
	}
	b.checkProvider()
	if b.offer.octaviaDenial != nil {
		b.Problems.Addf("%v, or do without by setting api.loadBalancer to none", b.offer.octaviaDenial)
	}
	b.layout.Provider, b.layout.FrontPortID = request.Provider, ""
	b.demand["load_balancer"]++
	b.demand["port"]++
	s := b.creation(kindLoadBalancer, request.Provider, []string{kindSubnet, loadBalancerGone}, func(ctx context.Context) error {
		layout := b.cluster.Record().Layout
		request.SubnetID = layout.SubnetID
		id, err := b.create(ctx, kindLoadBalancer, func() (string, error) {
			created, err := b.lbaas(layout).CreateLoadBalancer(ctx, request)
			return created.ID, err
		})
		if err != nil {
			return err
		}
		// Servers need only its address, which is known long before it works.
		return await(ctx, loadBalancerTime, "the address of load balancer "+id, func() (bool, error) {
			loadBalancer, err := b.readLoadBalancer(ctx, layout, id)
			if err != nil || !loadBalancer.Address.IsValid() || loadBalancer.PortID == "" {
				return false, err
			}
			return true, b.cluster.Change(ctx, func(r *state.Record) { noteLoadBalancer(&r.Layout, loadBalancer) })
		})
	})
	s.fix = "choose another api.provider, or create the cluster anew with api.loadBalancer set to none"
	b.add(s)
}

// readLoadBalancer fails for a load balancer that is gone or has failed.
func (p *Provisioner) readLoadBalancer(ctx context.Context, layout state.Layout, id string) (openstack.LoadBalancer, error) {
	var loadBalancer *openstack.LoadBalancer
	err := awaitShown(ctx, "load balancer "+id, func() (shown bool, err error) {
		loadBalancer, err = p.lbaas(layout).LoadBalancer(ctx, id)
		return loadBalancer != nil, err
	})
	switch {
	case errors.Is(err, inventory.ErrNotShown):
		return openstack.LoadBalancer{}, fmt.Errorf("the cloud no longer shows load balancer %s: run this command again, which rebuilds it if it is gone", id)
	case err != nil:
		return openstack.LoadBalancer{}, err
	case loadBalancer.Status == openstack.ProvisioningError:
		return *loadBalancer, fmt.Errorf("load balancer %s is in ERROR, and only the logs of the cloud's operator say why: "+
			"ask them, or if it is new choose another api.provider, and run this command again", id)
	}
	return *loadBalancer, nil
}

func (p *Provisioner) awaitLoadBalancer(ctx context.Context, id string) (loadBalancer openstack.LoadBalancer, err error) {
	layout := p.cluster.Record().Layout
	err = await(ctx, loadBalancerTime, "load balancer "+id+" to be ACTIVE", func() (done bool, err error) {
		loadBalancer, err = p.readLoadBalancer(ctx, layout, id)
		return !loadBalancer.Status.Pending(), err
	})
	return loadBalancer, err
}
