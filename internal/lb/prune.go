package lb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

var errChangedMeanwhile = errors.New("it has changed since it was judged")

// Prune deletes one orphan of a fresh Survey, which orphan.Decide must have chosen. It returns when that is gone.
// A listener takes along the other listeners and the pools of its owner.
func (m *Manager) Prune(ctx context.Context, s *Survey, o owner.Orphan) error {
	departed := m.departedSubject(s, o)
	x := m.newExecutor(departed, openstack.LoadBalancer{})

	switch o.Kind {
	case orphan.FloatingIP:
		i := slices.IndexFunc(s.Project.FloatingIPs, func(f openstack.FloatingIP) bool { return f.ID == o.ID })
		return releaseFloatingIP{floatingIP: s.Project.FloatingIPs[i]}.apply(ctx, x)
	case orphan.SecurityGroup:
		return deleteGroup{id: o.ID, name: o.Name}.applyTo(ctx, x, owner.PortsWithGroup(s.Ports, o.ID))
	case orphan.Secret:
		return m.clients.api.DeleteSecret(ctx, o.ID)
	case orphan.Port:
		for _, port := range s.StrayPorts {
			if port.ID == o.ID {
				return m.refusedPorts.deleteVIPPorts(ctx, port)
			}
		}
	case orphan.LoadBalancer:
		return m.pruneFrom(ctx, departed, s.loadBalancer(o.ID), planDeleteOrphan)
	case orphan.Listener:
		return m.pruneFrom(ctx, departed, s.loadBalancer(o.LoadBalancerID), planLeaveShared)
	}
	return fmt.Errorf("%s %s is no orphan of a load balancer", o.Kind, o.ID)
}

func (s *Survey) loadBalancer(id string) openstack.LoadBalancer {
	i := slices.IndexFunc(s.Project.LoadBalancers, func(b openstack.LoadBalancer) bool { return b.ID == id })
	return s.Project.LoadBalancers[i]
}

// departedSubject stands in for the owner of an orphan, so that the planners of a removal can work for it.
func (m *Manager) departedSubject(s *Survey, o owner.Orphan) subject {
	want := &model.LoadBalancer{
		Owner:   model.Owner{Kind: model.KindService},
		Retired: true,
		Address: model.Address{Families: []model.Family{model.IPv4}},
		Nodes:   model.Nodes{All: s.members},
	}
	if len(o.Owners) > 0 {
		want.Owner = o.Owners[0]
	}
	return subject{want: want, identity: m.cluster.Identify(want)}
}

// pruneFrom applies a plan to a load balancer, unless that is no longer as it was judged.
func (m *Manager) pruneFrom(
	ctx context.Context, s subject, judged openstack.LoadBalancer, planFor func(*snapshot) *Plan,
) error {
	b, err := m.readWhenIdle(ctx, s, judged.ID)
	if err != nil {
		return err
	}
	if b == nil {
		return m.reader.confirmLoadBalancerGone(ctx, s.uid(), judged.ID, judged.PortID)
	}
	sameUsers := b.Name == judged.Name && sameSet(b.Tags, judged.Tags) && sameSet(b.Listeners, judged.Listeners)
	if !sameUsers {
		return errChangedMeanwhile
	}

	snap, err := m.observer.observeForLeaving(ctx, s, *b)
	if err != nil {
		return err
	}
	plan := planFor(snap)
	if plan.Err != nil {
		return plan.Err
	}
	return m.applyOnce(ctx, s, *b, plan, &Result{})
}

// planDeleteOrphan deletes a load balancer with its children. Its floating IP is an orphan of its own.
func planDeleteOrphan(snap *snapshot) *Plan {
	p := newPlanner(snap)
	newRemovalPlanner(p).deleteWithChildren()
	return p.plan.link()
}

// planLeaveShared takes a departed owner off a load balancer that must stay.
func planLeaveShared(snap *snapshot) *Plan {
	if err := snap.accessRefusal(); err != nil {
		return &Plan{Err: err}
	}
	plan := planLeave(snap)
	if plan.deletesLoadBalancer() {
		return &Plan{Err: errors.New("a Service points at its load balancer, but has not joined that yet")}
	}
	if len(plan.Operations) == 0 {
		return &Plan{Err: errChangedMeanwhile}
	}
	return plan
}
