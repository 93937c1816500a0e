package lb

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Preview returns what Ensure would do first, and writes nothing. The error is a read that failed.
func (m *Manager) Preview(ctx context.Context, service *corev1.Service, nodes []spec.Node) (*Plan, error) {
	s := spec.Build(service, m.cluster.Name, m.config)
	loc, floating, err := m.find(ctx, s, "")
	if err != nil {
		return nil, err
	}
	if loc.refusal != nil {
		return &Plan{Err: loc.refusal}, nil
	}
	if st := loc.standing; st != nil && st.balancer.Status.Pending() {
		return &Plan{BalancerID: st.balancer.ID, Err: stuck(kindBalancer, st.balancer.OctaviaMeta, time.Now())}, nil
	}
	sit, err := m.observe(ctx, s, nodes, loc, floating)
	if err != nil {
		return nil, err
	}
	plan := newPlan(sit)
	if plan.Err != nil {
		return plan, nil
	}
	return plan, m.previewLeave(ctx, s, loc.strays, plan)
}

// PreviewDelete returns what Delete would do, and writes nothing.
func (m *Manager) PreviewDelete(ctx context.Context, service *corev1.Service) (*Plan, error) {
	s := spec.Build(service, m.cluster.Name, m.config)
	loc, _, err := m.find(ctx, s, "")
	if err != nil {
		return nil, err
	}
	plan := &Plan{}
	if loc.standing != nil {
		plan.BalancerID, loc.strays = loc.standing.balancer.ID, append(loc.strays, loc.standing.balancer)
	}
	if err := m.previewLeave(ctx, s, loc.strays, plan); err != nil {
		return nil, err
	}
	sweep, err := m.planSweep(ctx, s)
	if err != nil {
		return nil, err
	}
	plan.Steps = append(plan.Steps, sweep.Steps...)
	return plan, nil
}

func (m *Manager) previewLeave(ctx context.Context, s *spec.Spec, balancers []openstack.Balancer, into *Plan) error {
	for _, b := range balancers {
		_, plan, err := m.planLeave(ctx, s, b)
		if err != nil {
			return err
		}
		into.Steps, into.Notices = append(into.Steps, plan.Steps...), append(into.Notices, plan.Notices...)
	}
	return nil
}

// Leftover is a resource that bears this cluster's identity or name, but that no Service accounts for.
type Leftover struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Name string `json:"name"`
	// Certain is false if only the name speaks for this cluster; another of the same name may own it.
	Certain bool `json:"certain"`
}

// Leftovers lists them, given every Service that wants a load balancer or still has the finalizer. Nothing deletes them.
func (m *Manager) Leftovers(ctx context.Context, services []*corev1.Service) ([]Leftover, error) {
	balancers, errBalancers := m.balancers.List(ctx)
	if errors.Is(errBalancers, openstack.ErrNoService) {
		errBalancers = nil
	}
	floating, errFloating := m.network.FloatingIPs(ctx)
	groups, errGroups := m.cloud.SecurityGroups(ctx)
	if err := cmp.Or(errBalancers, errFloating, errGroups); err != nil {
		return nil, err
	}
	used := m.accountedFor(services, balancers, floating)
	var leftovers []Leftover
	add := func(kind, id, name string, marked, named bool) {
		if !used[id] && !used[name] && (marked || named) {
			leftovers = append(leftovers, Leftover{kind, id, name, marked})
		}
	}
	for _, b := range balancers {
		claims := claimsOn(b)
		names, _ := spec.ParseName(b.Name)
		add(kindBalancer, b.ID, b.Name, slices.ContainsFunc(claims, func(c claim) bool { return m.cluster.is(c.clusterID) }),
			len(claims) == 0 && names.Cluster == m.cluster.Name)
	}
	for _, f := range floating {
		a := allocationOf(f)
		add(kindFloatingIP, f.ID, f.Address.String(), m.cluster.is(a.clusterID), a.clusterID == "" && a.clusterName == m.cluster.Name)
	}
	for _, g := range groups {
		add(kindGroup, g.ID, g.Name, false, strings.HasPrefix(g.Name, spec.GroupPrefix) && strings.HasSuffix(g.Description, " in cluster "+m.cluster.Name))
	}
	return leftovers, nil
}

// accountedFor returns the IDs of the load balancers and floating IPs, and the names of the groups, that Services use.
func (m *Manager) accountedFor(services []*corev1.Service, balancers []openstack.Balancer, floating []openstack.FloatingIP) map[string]bool {
	used := map[string]bool{}
	for _, service := range services {
		s := spec.Build(service, m.cluster.Name, m.config)
		used[s.GroupName()] = true
		loc := m.cluster.locate(s, balancers, floating)
		if loc.standing != nil {
			loc.strays = append(loc.strays, loc.standing.balancer)
		}
		for _, b := range loc.strays {
			used[b.ID] = true
			if f := floatingIPOn(b, floating); f != nil {
				used[f.ID] = true
			}
		}
		for _, f := range floating {
			used[f.ID] = used[f.ID] || f.Address == s.RequestedIP || m.cluster.allocatedFor(f, s, false)
		}
	}
	return used
}
