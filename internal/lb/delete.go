package lb

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Delete removes all that was made for a Service; what is gone already counts as removed.
// The Result's BalancerID is set only if the Service was a guest, and its annotation therefore the user's.
func (m *Manager) Delete(ctx context.Context, service *corev1.Service, nodes []spec.Node) (Result, error) {
	s := spec.Build(service, m.cluster.Name, m.config)
	var result Result
	ids, err := m.inUseBy(ctx, s, &result)
	if errors.Is(err, openstack.ErrNoService) && !s.Served() {
		return result, nil
	}
	if err != nil {
		return result.finish(err)
	}
	for _, id := range ids {
		if err := m.leave(ctx, s, nodes, id, &result); err != nil {
			return result.finish(err)
		}
	}
	plan, err := m.planSweep(ctx, s)
	if err != nil {
		return result.finish(err)
	}
	result.Changed = result.Changed || len(plan.Steps) > 0
	if err := (&executor{Manager: m, names: s.Names}).apply(ctx, plan); err != nil {
		return result.finish(err)
	}
	if len(ids) > 0 { // then the late one has arrived, and a floating IP can no longer find its port
		m.creates.forget(s.UID)
	}
	if err := m.creates.check(s.UID); err != nil {
		return result.finish(err)
	}
	m.creates.forget(s.UID)
	return result, nil
}

// inUseBy returns the load balancers that a Service may be on. One that it has no right to is passed over.
func (m *Manager) inUseBy(ctx context.Context, s *spec.Spec, result *Result) ([]string, error) {
	loc, _, err := m.find(ctx, s, "", nil)
	if err != nil {
		return nil, err
	}
	result.note(loc.passedOver())
	var ids []string
	if loc.standing != nil {
		ids = append(ids, loc.standing.balancer.ID)
	}
	for _, stray := range loc.strays {
		ids = append(ids, stray.ID)
	}
	return ids, nil
}

// leave takes a Service off one load balancer.
func (m *Manager) leave(ctx context.Context, s *spec.Spec, nodes []spec.Node, id string, result *Result) error {
	unlock, err := m.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	b, err := m.balancers.Get(ctx, id)
	if b != nil && b.Status.Pending() {
		b, err = m.await(ctx, id)
	}
	if b == nil {
		return err
	}
	sit, plan, err := m.planLeave(ctx, s, nodes, *b)
	if err != nil {
		return err
	}
	if sit.guest && id == s.BalancerID && !plan.deletesBalancer() {
		result.BalancerID = id
	}
	result.note(plan.Notices)
	result.Changed = result.Changed || len(plan.Steps) > 0
	return (&executor{Manager: m, names: s.Names, balancer: *b}).apply(ctx, plan)
}

func (p *Plan) deletesBalancer() bool {
	last := len(p.Steps) - 1
	return last >= 0 && p.Steps[last].Verb == verbDelete && p.Steps[last].Kind == kindBalancer
}

func (m *Manager) planLeave(ctx context.Context, s *spec.Spec, nodes []spec.Node, b openstack.Balancer) (*situation, *Plan, error) {
	sit := m.newSituation(s)
	sit.setNodes(nodes)
	var err error
	if sit.floating, err = m.network.FloatingIPs(ctx); err != nil {
		return nil, nil, err
	}
	if sit.standing, err = m.cluster.standingOn(b, s, sit.floating); err != nil {
		return nil, nil, err
	}
	if sit.tree, err = m.balancers.Tree(ctx, b); err != nil {
		return nil, nil, err
	}
	// A list that lacks a child must not make a shared load balancer look unused.
	if len(sit.tree.Listeners) < len(b.Listeners) && sit.guest {
		return nil, nil, fmt.Errorf("load balancer %s has %d listeners, but Octavia listed %d", b.ID, len(b.Listeners), len(sit.tree.Listeners))
	}
	return sit, newLeavePlan(sit, m.exists), nil
}

func (m *Manager) planSweep(ctx context.Context, s *spec.Spec) (*Plan, error) {
	sit := m.newSituation(s)
	var err error
	if sit.floating, err = m.network.FloatingIPs(ctx); err != nil {
		return nil, err
	}
	if sit.groups, err = m.network.SecurityGroupsNamed(ctx, s.GroupName(), 0); err != nil {
		return nil, err
	}
	return newSweepPlan(sit), nil
}
