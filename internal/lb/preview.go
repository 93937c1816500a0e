package lb

import (
	"context"
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// Preview returns what Ensure would do in its first round, and writes nothing. The error is that of a failed read.
func (m *Manager) Preview(ctx context.Context, want *model.LoadBalancer) (*Plan, error) {
	s, err := m.subjectOf(want)
	if err != nil {
		return nil, err
	}
	found, err := m.reader.find(ctx, s, "", nil)
	if err != nil {
		return nil, err
	}

	if found.Refusal != nil {
		return &Plan{Err: found.Refusal}, nil
	}
	if found.Relation != nil && found.Relation.LoadBalancer.Status.Pending() {
		b := found.Relation.LoadBalancer
		return &Plan{LoadBalancerID: b.ID, Err: stillPending(kindLoadBalancer, b.OctaviaMeta, time.Now())}, nil
	}

	snap, err := m.observer.observe(ctx, s, found)
	if err != nil {
		return nil, err
	}
	plan := planEnsure(snap)
	if plan.Err != nil {
		return plan, nil
	}
	return plan, m.previewLeaving(ctx, s, found.Unused, plan)
}

// Capabilities says what the owner's load balancer can do or, if it has none, what a new one could. It goes by the
// model's owner, record and placement alone.
func (m *Manager) Capabilities(ctx context.Context, want *model.LoadBalancer) (Capabilities, error) {
	s, err := m.subjectToRemove(want)
	if err != nil {
		return Capabilities{}, err
	}
	found, err := m.reader.find(ctx, s, "", nil)
	if err != nil {
		return Capabilities{}, err
	}

	snap := m.observer.newSnapshot(s)
	if found.Relation != nil {
		snap.setRelation(found.Relation)
	}
	if err := m.observer.observeFeatures(ctx, snap); err != nil {
		return Capabilities{}, err
	}
	return CapabilitiesOf(snap.features.version, snap.provider.name), nil
}

// PreviewDelete returns what Delete would do, and writes nothing.
func (m *Manager) PreviewDelete(ctx context.Context, want *model.LoadBalancer) (*Plan, error) {
	s, err := m.subjectToRemove(want)
	if err != nil {
		return nil, err
	}
	found, err := m.reader.find(ctx, s, "", nil)
	if hadNothing(want, err) {
		return &Plan{}, nil
	}
	if err != nil {
		return nil, err
	}

	plan := &Plan{Notices: leftAlone(want, found.Refusal)}
	if found.Relation != nil {
		plan.LoadBalancerID = found.Relation.LoadBalancer.ID
	}
	if err := m.previewLeaving(ctx, s, loadBalancersOf(found.Finding), plan); err != nil {
		return nil, err
	}

	snap, err := m.observer.observeRemains(ctx, s)
	if err != nil {
		return nil, err
	}
	// Delete would see the results of the earlier operations, and so repeat none of them.
	planned := map[operationKey]bool{}
	for _, op := range plan.Operations {
		planned[op.key()] = true
	}
	for _, op := range planRemains(snap).Operations {
		if !planned[op.key()] {
			plan.Operations = append(plan.Operations, op)
		}
	}
	return plan, nil
}

// previewLeaving adds to a plan what it takes for the owner to leave some load balancers.
func (m *Manager) previewLeaving(ctx context.Context, s subject, list []openstack.LoadBalancer, into *Plan) error {
	for _, b := range list {
		snap, err := m.observer.observeForLeaving(ctx, s, b)
		if err != nil {
			return err
		}
		plan := planLeave(snap)
		into.Operations = append(into.Operations, plan.Operations...)
		into.Notices = append(into.Notices, plan.Notices...)
	}
	return nil
}
