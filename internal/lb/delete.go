package lb

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// Delete removes all that was made for a model's owner. What is gone already counts as removed.
func (m *Manager) Delete(ctx context.Context, want *model.LoadBalancer) (Result, error) {
	s, err := m.subjectToRemove(want)
	if err != nil {
		return Result{}, err
	}
	m.memory.noteAge(want)

	var result Result
	err = m.delete(ctx, s, &result)
	return result.finish(err)
}

func (m *Manager) delete(ctx context.Context, s subject, result *Result) error {
	found, err := m.reader.find(ctx, s, "", nil)
	if hadNothing(s.want, err) {
		m.memory.sightings.forget(s.uid())
		return nil
	}
	if err != nil {
		return err
	}
	result.addNotices(leftAlone(s.want, found.Refusal))

	loadBalancers := loadBalancersOf(found.Finding)
	for _, b := range loadBalancers {
		if err := m.leave(ctx, s, b.ID, result); err != nil {
			return err
		}
	}

	if !result.LeftBehind() {
		s.predecessorName, err = m.predecessorNameOf(ctx, s.want, found.Finding)
		if err != nil {
			return err
		}
	}
	s.hadCertificates = result.hadCertificates
	snap, err := m.observer.observeRemains(ctx, s)
	if err != nil {
		return err
	}
	if err := m.applyOnce(ctx, s, openstack.LoadBalancer{}, planRemains(snap), result); err != nil {
		return err
	}
	if err := m.refusedPorts.removeAll(ctx, s.uid(), result); err != nil {
		return err
	}

	// A create that got no answer may still take effect, and would leave a load balancer that nobody removes. That
	// cannot be once a load balancer was found: its create has arrived, and a late create of its floating IP fails,
	// because the port that it names is gone.
	if len(loadBalancers) == 0 {
		if err := m.memory.creates.checkAnswered(s.uid()); err != nil {
			return err
		}
	}
	m.memory.creates.forget(s.uid())
	m.memory.sightings.forget(s.uid())
	return nil
}

// hadNothing reports whether a read has failed only because the cloud has no Octavia, and the owner was never served.
func hadNothing(want *model.LoadBalancer, readErr error) bool {
	return errors.Is(readErr, openstack.ErrNoService) && !want.Record.Served()
}

// predecessorNameOf returns the name under which another controller may have left resources for the owner, or "".
func (m *Manager) predecessorNameOf(
	ctx context.Context, want *model.LoadBalancer, finding owner.Finding,
) (string, error) {
	switch {
	case finding.Relation != nil && finding.Relation.Predecessor() != nil:
		return want.Predecessor.Name, nil
	case finding.Relation != nil || want.Predecessor == nil || want.Record.LoadBalancerID == "":
		return "", nil
	}

	// An earlier pass has deleted the load balancer, and may have got no further. Another cluster may use the name too.
	all, err := m.clients.loadBalancers.List(ctx)
	hasName := func(b openstack.LoadBalancer) bool { return b.Name == want.Predecessor.Name }
	if err != nil || slices.ContainsFunc(all, hasName) {
		return "", err
	}
	return want.Predecessor.Name, nil
}

// loadBalancersOf returns all that the owner may be on.
func loadBalancersOf(finding owner.Finding) []openstack.LoadBalancer {
	if finding.Relation == nil {
		return finding.Unused
	}
	return append([]openstack.LoadBalancer{finding.Relation.LoadBalancer}, finding.Unused...)
}

// leave takes an owner off one load balancer, which is deleted if nobody else needs it.
func (m *Manager) leave(ctx context.Context, s subject, id string, result *Result) error {
	unlock, err := m.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()

	b, err := m.readWhenIdle(ctx, s, id)
	if err != nil {
		return err
	}
	if b == nil {
		return m.reader.confirmLoadBalancerGone(ctx, s.uid(), id, m.memory.sightings.of(s.uid()).vipPortID)
	}
	m.memory.newLoadBalancers.Forget(s.uid())

	snap, err := m.observer.observeForLeaving(ctx, s, *b)
	if err != nil {
		return err
	}
	plan := planLeave(snap)
	if snap.presentsCertificates() {
		result.hadCertificates = true
	}
	if snap.relation.Role.Guest && id == s.want.Record.LoadBalancerID && !plan.deletesLoadBalancer() {
		result.WasGuest = true
	}
	return m.applyOnce(ctx, s, *b, plan, result)
}

// readWhenIdle returns a load balancer once it takes writes, or nil if Octavia says that it is gone. It does not wait
// for that of another cluster, to which nothing will be written.
func (m *Manager) readWhenIdle(ctx context.Context, s subject, id string) (*openstack.LoadBalancer, error) {
	b, err := m.clients.loadBalancers.Get(ctx, id)
	if err != nil || b == nil {
		return nil, err
	}
	if s.identity.RelationTo(*b, nil).OtherCluster != "" {
		return b, nil
	}

	if b.Status.Pending() {
		b, err = m.waiter.await(ctx, id)
		if err != nil {
			return nil, err
		}
	}
	return m.waiter.awaitChildren(ctx, b)
}
