package lb

import (
	"context"
	"errors"
	"fmt"

	"cleat/internal/openstack"
)

// former returns the load balancers that go on serving a Service for as long as the one that it names cannot be used.
func (l location) former() []openstack.LoadBalancer {
	if l.refusal != nil && l.standing != nil && l.standing.claimed {
		return append([]openstack.LoadBalancer{l.standing.loadBalancer}, l.strays...)
	}
	return l.strays
}

// narrowFormer applies what closes or narrows to the load balancers that a Service has failed to move away from.
func (p *pass) narrowFormer(ctx context.Context, former []openstack.LoadBalancer) error {
	var errs []error
	for _, b := range former {
		if err := p.narrow(ctx, b.ID); err != nil {
			errs = append(errs, fmt.Errorf("narrow the former load balancer %s: %w", b.ID, err))
		}
	}
	return errors.Join(errs...)
}

func (p *pass) narrow(ctx context.Context, id string) error {
	unlock, err := p.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()

	b, err := p.loadBalancers.Get(ctx, id)
	if b == nil || b.Status != openstack.ProvisioningActive {
		return err
	}
	floating, err := p.listFloatingIPs(ctx)
	if err != nil {
		return err
	}
	standing := p.cluster.standingOn(*b, p.spec, floating)
	sit, err := p.observe(ctx, p.spec, p.nodes, location{standing: standing}, floating)
	if err != nil {
		return err
	}

	plan := newFormerPlan(sit)
	err = (&executor{Manager: p.Manager, names: p.spec.Names, loadBalancer: *b}).apply(ctx, plan)
	p.note(plan.Notices)
	return err
}

func newFormerPlan(sit *situation) *Plan {
	p := &planner{situation: sit}
	if sit.ownershipRefusal() != nil {
		return &p.Plan
	}

	p.Err = errors.New("the Service names another load balancer") // it is planned for as a faulty one is
	p.planWithdrawal()
	p.planWithoutOpening()
	p.protectProbes()
	return &p.Plan
}
