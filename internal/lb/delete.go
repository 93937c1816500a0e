package lb

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Delete removes all that was made for a Service; what is gone already counts as removed.
// The Result's LoadBalancerID is set only if the Service was a guest, and its annotation therefore the user's.
func (m *Manager) Delete(ctx context.Context, service *corev1.Service, nodes []spec.Node) (Result, error) {
	s := m.specOf(service)
	var result Result
	ids, err := m.inUseBy(ctx, s, &result)
	if errors.Is(err, openstack.ErrNoService) && !s.Served() {
		m.seen.forget(s.UID)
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

	plan, err := m.planSweep(ctx, s, nodes)
	if err != nil {
		return result.finish(err)
	}
	if err := (&executor{Manager: m, names: s.Names}).applyFor(ctx, plan, &result); err != nil {
		return result.finish(err)
	}
	if err := m.removeRefusedPorts(ctx, m.refused.pending(s.UID), &result); err != nil {
		return result.finish(err)
	}

	// Once a load balancer was found and removed, an unanswered create has no more to add: that of the load balancer
	// has arrived, and that of a floating IP would fail for lack of the port.
	if len(ids) == 0 {
		if err := m.creates.check(s.UID); err != nil {
			return result.finish(err)
		}
	}
	m.creates.forget(s.UID)
	m.seen.forget(s.UID)
	return result, nil
}

// applyFor applies a plan, and adds its outcome to a result.
func (x *executor) applyFor(ctx context.Context, plan *Plan, result *Result) error {
	err := x.apply(ctx, plan)
	result.note(plan.Notices)
	result.Changed = result.Changed || len(plan.Steps) > 0
	return err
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
		ids = append(ids, loc.standing.loadBalancer.ID)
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

	b, err := m.loadBalancers.Get(ctx, id)
	mayWrite := b != nil && m.cluster.standingOn(*b, s, nil).otherCluster == ""
	if mayWrite && b.Status.Pending() {
		b, err = m.await(ctx, id)
	}
	if mayWrite && err == nil {
		b, err = m.awaitChildren(ctx, b)
	}
	if err != nil {
		return err
	}
	if b == nil {
		return m.confirmLoadBalancerGone(ctx, s.UID, id, m.seen.of(s.UID).vipPortID)
	}
	m.created.Forget(s.UID)

	sit, plan, err := m.planLeave(ctx, s, nodes, *b)
	if err != nil {
		return err
	}
	if sit.guest && id == s.LoadBalancerID && !plan.deletesLoadBalancer() {
		result.LoadBalancerID = id
	}
	return (&executor{Manager: m, names: s.Names, loadBalancer: *b}).applyFor(ctx, plan, result)
}

func (p *Plan) deletesLoadBalancer() bool {
	last := len(p.Steps) - 1
	return last >= 0 && p.Steps[last].Verb == verbDelete && p.Steps[last].Kind == kindLoadBalancer
}

func (m *Manager) planLeave(ctx context.Context, s *spec.Spec, nodes []spec.Node, b openstack.LoadBalancer) (*situation, *Plan, error) {
	sit := m.newSituation(s)
	sit.setNodes(nodes)
	var err error
	sit.floating, err = m.floatingIPsOf(ctx, s, b)
	if err != nil {
		return nil, nil, err
	}
	sit.standing = m.cluster.standingOn(b, s, sit.floating)
	if err := m.observeTree(ctx, sit); err != nil {
		return nil, nil, err
	}
	return sit, newLeavePlan(sit, m.exists), nil
}

func (m *Manager) planSweep(ctx context.Context, s *spec.Spec, nodes []spec.Node) (*Plan, error) {
	sit := m.newSituation(s)
	sit.setNodes(nodes)
	var err error
	sit.floating, err = m.floatingIPsOf(ctx, s)
	if err != nil {
		return nil, err
	}

	sit.groups, err = m.groupsOf(ctx, s)
	// Without the option, the credential need not see security groups.
	mayBeHidden := openstack.Is(err, openstack.Denied) && !sit.settings.ManageSecurityGroups
	if err != nil && !mayBeHidden {
		return nil, err
	}
	if sit.settings.ManageSecurityGroups && len(sit.groups) == 0 {
		if err := m.confirmNoGroup(ctx, sit); err != nil {
			return nil, err
		}
	}
	return newSweepPlan(sit), nil
}
