package lb

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// Leftover is a resource that bears this cluster's identity or name, but that no Service accounts for.
type Leftover struct {
	Kind, ID, Name string
	// Certain is false if only the name speaks for this cluster; another of the same name may own it.
	Certain bool
}

// stock is what the project has, and what of it Services use.
type stock struct {
	loadBalancers []openstack.LoadBalancer
	floating      []openstack.FloatingIP
	groups        []openstack.SecurityGroup
	// used holds the IDs of load balancers and floating IPs, the names of groups, and the keys of the Services.
	used      map[string]bool
	leftovers []Leftover
}

// Leftovers lists them, given every Service that wants a load balancer or still has the finalizer. Nothing deletes them.
func (m *Manager) Leftovers(ctx context.Context, services []*corev1.Service) ([]Leftover, error) {
	st, err := m.takeStock(ctx)
	if err != nil {
		return nil, err
	}
	for _, service := range services {
		st.account(m.cluster, spec.Build(service, m.cluster.Name, m.config))
	}
	for _, b := range st.loadBalancers {
		if err := m.findLoadBalancerLeftovers(ctx, st, b); err != nil {
			return nil, err
		}
	}
	for _, f := range st.floating {
		a := allocationOf(f)
		if a.kept {
			continue
		}
		st.add(Leftover{kindFloatingIP, f.ID, f.Address.String(), m.cluster.is(a.clusterID)}, a.clusterID == "" && a.clusterName == m.cluster.Name)
	}
	for _, g := range st.groups {
		named := strings.HasPrefix(g.Name, spec.GroupPrefix) && strings.HasSuffix(g.Description, " in cluster "+m.cluster.Name)
		st.add(Leftover{Kind: kindGroup, ID: g.ID, Name: g.Name}, named && !st.used[g.Name])
	}
	return st.leftovers, nil
}

func (m *Manager) takeStock(ctx context.Context) (*stock, error) {
	st := &stock{used: map[string]bool{}}
	var errLoadBalancers, errFloating, errGroups error
	st.loadBalancers, errLoadBalancers = m.loadBalancers.List(ctx)
	st.floating, errFloating = m.network.FloatingIPs(ctx)
	st.groups, errGroups = m.cloud.SecurityGroups(ctx)
	if openstack.Is(errGroups, openstack.Denied) && !m.config.LoadBalancer.ManageSecurityGroups {
		errGroups = nil // without the option, the credential need not see them
	}
	for _, err := range []error{errLoadBalancers, errFloating, errGroups} {
		if err != nil && !errors.Is(err, openstack.ErrNoService) {
			return nil, err
		}
	}
	return st, nil
}

func (st *stock) add(l Leftover, named bool) {
	if !st.used[l.ID] && (l.Certain || named) {
		st.leftovers = append(st.leftovers, l)
	}
}

// account notes what a Service uses, would take along when it goes, or merely points at.
func (st *stock) account(c Cluster, s *spec.Spec) {
	st.used[s.Key()], st.used[s.GroupName()] = true, true
	loc := c.locate(s, st.loadBalancers, st.floating)
	if loc.standing != nil {
		st.use(loc.standing.loadBalancer)
	}
	for _, b := range loc.strays {
		st.use(b)
	}
	for _, b := range st.loadBalancers {
		if standing := c.standingOn(b, s, st.floating); standing.pointed && standing.otherCluster == "" {
			st.use(b)
		}
	}
	for _, f := range st.floating {
		if f.Address == s.RequestedIP || s.PointsAt(f.Address) || c.allocatedFor(f, s, false) {
			st.used[f.ID] = true
		}
	}
}

func (st *stock) use(b openstack.LoadBalancer) {
	st.used[b.ID] = true
	if f := floatingIPOn(b, st.floating); f != nil {
		st.used[f.ID] = true
	}
}

// findLoadBalancerLeftovers reports a whole load balancer, or the listeners that departed Services left on a shared one.
func (m *Manager) findLoadBalancerLeftovers(ctx context.Context, st *stock, b openstack.LoadBalancer) error {
	claims := claimsOn(b)
	ours := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return !m.cluster.is(c.clusterID) })
	if len(ours) < len(claims) || !strings.HasPrefix(b.Name, spec.NamePrefix) && !slices.ContainsFunc(ours, func(c claim) bool { return !c.guest }) {
		st.use(b) // by another cluster, or by the user who made it
	}
	if !st.used[b.ID] {
		names, _ := spec.ParseName(b.Name)
		st.add(Leftover{kindLoadBalancer, b.ID, b.Name, len(ours) > 0}, names.Cluster == m.cluster.Name)
		return nil
	}
	for _, tag := range serviceTags(b.Tags) {
		names, _ := spec.ParseName(tag)
		forService := func(c claim) bool { return c.key == names.Key() }
		certain := slices.ContainsFunc(ours, forService)
		if names.Cluster != m.cluster.Name || st.used[names.Key()] || !certain && slices.ContainsFunc(claims, forService) {
			continue
		}
		tree, err := m.loadBalancers.Tree(ctx, b)
		if err != nil {
			return err
		}
		for _, l := range tree.Listeners {
			if slices.Contains(l.Tags, tag) {
				st.add(Leftover{kindListener, l.ID, l.Name, certain}, true)
			}
		}
	}
	return nil
}
