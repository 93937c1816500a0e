package lb

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// Leftover is a resource that bears this cluster's ID or name, but that none of its objects accounts for.
type Leftover struct {
	owner.Leftover
	Kind string
}

// Leftovers lists them, given the model of every object that has a load balancer or wants one. It reads less than
// Survey, which adds the evidence that deleting one of them needs.
func (m *Manager) Leftovers(ctx context.Context, wanted []*model.LoadBalancer) ([]Leftover, error) {
	project, err := m.readProject(ctx)
	if err != nil {
		return nil, err
	}
	left := m.cluster.LeftoversIn(project, wanted)

	listeners, err := m.listenersOf(ctx, left.Departed)
	if err != nil {
		return nil, err
	}
	return slices.Concat(
		ofKind(kindLoadBalancer, left.LoadBalancers),
		ofKind(kindListener, listeners),
		ofKind(kindFloatingIP, left.FloatingIPs),
		ofKind(kindGroup, left.Groups),
	), nil
}

func ofKind(kind string, list []owner.Leftover) []Leftover {
	var leftovers []Leftover
	for _, leftover := range list {
		leftovers = append(leftovers, Leftover{Leftover: leftover, Kind: kind})
	}
	return leftovers
}

// readProject takes a service that the cloud lacks for one that has nothing.
func (m *Manager) readProject(ctx context.Context) (owner.Project, error) {
	loadBalancers, loadBalancersErr := m.clients.loadBalancers.List(ctx)
	floating, floatingErr := m.clients.network.FloatingIPs(ctx)
	groups, groupsErr := m.clients.api.SecurityGroups(ctx)
	if m.reader.mayLackGroups(groupsErr) {
		groupsErr = nil
	}

	for _, err := range []error{loadBalancersErr, floatingErr, groupsErr} {
		if err != nil && !errors.Is(err, openstack.ErrNoService) {
			return owner.Project{}, err
		}
	}
	return owner.Project{LoadBalancers: loadBalancers, FloatingIPs: floating, Groups: groups}, nil
}

// listenersOf returns the listeners that owners which are gone have left on shared load balancers.
func (m *Manager) listenersOf(ctx context.Context, departed []owner.DepartedUser) ([]owner.Leftover, error) {
	var listeners []owner.Leftover
	for _, user := range departed {
		tree, err := m.clients.loadBalancers.Tree(ctx, user.LoadBalancer)
		if err != nil {
			return nil, err
		}
		for _, l := range tree.Listeners {
			if slices.Contains(l.Tags, user.Tag) {
				listeners = append(listeners, owner.Leftover{ID: l.ID, Name: l.Name, Certain: user.Certain})
			}
		}
	}
	return listeners, nil
}
