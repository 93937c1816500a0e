package lb

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Preview returns what Ensure would do first, and writes nothing. The error is a read that failed.
func (m *Manager) Preview(ctx context.Context, service *corev1.Service, nodes []spec.Node) (*Plan, error) {
	s := m.buildSpec(service)
	loc, floating, err := m.find(ctx, s, "", nil)
	if err != nil {
		return nil, err
	}
	if loc.refusal != nil {
		return &Plan{Err: loc.refusal}, nil
	}
	if st := loc.standing; st != nil && st.loadBalancer.Status.Pending() {
		return &Plan{LoadBalancerID: st.loadBalancer.ID, Err: stuck(kindLoadBalancer, st.loadBalancer.OctaviaMeta, time.Now())}, nil
	}
	sit, err := m.observe(ctx, s, nodes, loc, floating)
	if err != nil {
		return nil, err
	}
	plan := planService(sit)
	if plan.Err != nil {
		return plan, nil
	}
	return plan, m.previewLeave(ctx, s, nodes, loc.strays, plan)
}

// PreviewDelete returns what Delete would do, and writes nothing.
func (m *Manager) PreviewDelete(ctx context.Context, service *corev1.Service, nodes []spec.Node) (*Plan, error) {
	s := spec.Build(service, m.cluster.Name, m.config)
	loc, _, err := m.find(ctx, s, "", nil)
	if errors.Is(err, openstack.ErrNoService) && !s.Served() {
		return &Plan{}, nil
	}
	if err != nil {
		return nil, err
	}
	plan := &Plan{Notices: loc.passedOver()}
	if loc.standing != nil {
		plan.LoadBalancerID, loc.strays = loc.standing.loadBalancer.ID, append(loc.strays, loc.standing.loadBalancer)
	}
	if err := m.previewLeave(ctx, s, nodes, loc.strays, plan); err != nil {
		return nil, err
	}
	sweep, err := m.planSweep(ctx, s, nodes)
	if err != nil {
		return nil, err
	}
	for _, step := range sweep.Steps {
		// Delete would see the result of the earlier steps, and not repeat one.
		if !slices.ContainsFunc(plan.Steps, func(earlier Step) bool { return earlier.String() == step.String() }) {
			plan.Steps = append(plan.Steps, step)
		}
	}
	return plan, nil
}

func (m *Manager) previewLeave(ctx context.Context, s *spec.Spec, nodes []spec.Node, loadBalancers []openstack.LoadBalancer, into *Plan) error {
	for _, b := range loadBalancers {
		_, plan, err := m.planLeave(ctx, s, nodes, b)
		if err != nil {
			return err
		}
		into.Steps, into.Notices = append(into.Steps, plan.Steps...), append(into.Notices, plan.Notices...)
	}
	return nil
}
