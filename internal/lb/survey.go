package lb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// Objects is what the cluster says, as far as it bears on the leftovers of load balancers.
type Objects struct {
	// Wanted holds the model of every object that has a load balancer or wants one.
	Wanted []*model.LoadBalancer
	// All, NodePorts, Directory and Nodes are as in owner.Evidence.
	All       []model.Owner
	NodePorts map[int]model.Owner
	Directory model.Directory
	Nodes     orphan.Nodes
	// Members are the Nodes as load balancers see them.
	Members []model.Node
}

// Survey is a cluster's load balancers, floating IPs, security groups and secrets: those in use, and the orphans.
type Survey struct {
	owner.Evidence
	Orphans []owner.Orphan
	Doubts  orphan.Doubts
	// GroupsErr is set if the credential may not list security groups, which it need not unless they are managed.
	GroupsErr error
	// SecretsErr is set if Barbican could not be read, unless the cluster seems to have no use for it.
	SecretsErr error

	members []model.Node
}

// Survey reads the cloud first and calls listObjects only then. An object exists before anything is made for it, so
// what is being made right now does not look orphaned. A cloud without Octavia has no load balancers.
func (m *Manager) Survey(ctx context.Context, listObjects func(context.Context) (Objects, error)) (*Survey, error) {
	project, err := m.readProject(ctx)
	if err != nil {
		return nil, err
	}
	s := &Survey{Evidence: owner.Evidence{Project: project, Members: map[string][]openstack.Member{}}}
	if len(project.Groups) == 0 { // every project has a default group
		s.Project.Groups, s.GroupsErr = m.clients.api.SecurityGroups(ctx)
	}
	if err := m.readUnlisted(ctx, s); err != nil {
		return nil, err
	}
	s.Project.Secrets, s.SecretsErr = m.clients.api.SecretsNamed(ctx, owner.CertificatePrefix)

	objects, err := listObjects(ctx)
	if err != nil {
		return nil, err
	}
	s.Project.Directory, s.Objects, s.NodePorts = objects.Directory, objects.All, objects.NodePorts
	s.Nodes, s.members = objects.Nodes, objects.Members
	s.Leftovers = m.cluster.LeftoversIn(s.Project, objects.Wanted)

	if err := m.readChildrenOfLeftovers(ctx, s); err != nil {
		return nil, err
	}
	if err := m.readUsersOfSecrets(ctx, s); err != nil {
		return nil, err
	}
	isOutOfReach := errors.Is(s.SecretsErr, openstack.ErrNoService) || openstack.Is(s.SecretsErr, openstack.Denied)
	if isOutOfReach && !slices.ContainsFunc(objects.Wanted, hasCertificates) {
		s.SecretsErr = nil
	}

	s.Ports, err = m.clients.api.ProjectPorts(ctx)
	if err != nil {
		return nil, err
	}
	s.Orphans, s.Doubts = m.cluster.OrphansIn(s.Evidence)
	return s, nil
}

func hasCertificates(want *model.LoadBalancer) bool {
	return slices.ContainsFunc(want.Listeners, func(l model.Listener) bool { return len(l.Certificates) > 0 })
}

// readUsersOfSecrets adds the other listeners of the project if a secret is left over, since any of them may have it.
func (m *Manager) readUsersOfSecrets(ctx context.Context, s *Survey) error {
	if len(s.Leftovers.Secrets) == 0 {
		return nil
	}
	all, err := m.clients.api.ProjectListeners(ctx)
	if err != nil {
		return err
	}

	for _, l := range all {
		i := slices.IndexFunc(s.Project.Listeners, func(known openstack.Listener) bool { return known.ID == l.ID })
		if i < 0 {
			s.Project.Listeners = append(s.Project.Listeners, l)
		} else {
			s.Project.Listeners[i] = l
		}
	}
	return nil
}

// readUnlisted asks Octavia about each VIP port whose load balancer its list lacks. That completes a list which was
// wrongly short, and finds the ports that have no load balancer.
func (m *Manager) readUnlisted(ctx context.Context, s *Survey) error {
	api := m.clients.api
	if _, err := api.Endpoint(ctx, openstack.Octavia); errors.Is(err, openstack.ErrNoService) {
		return nil
	}
	ports, err := api.VIPPorts(ctx)
	if err != nil {
		return err
	}
	for _, b := range s.Project.LoadBalancers {
		delete(ports, b.ID)
	}

	type answer struct {
		found *openstack.LoadBalancer
		err   error
	}
	ids := slices.Sorted(maps.Keys(ports))
	answers := inventory.Each(ids, func(id string) (a answer) {
		_, a.err = inventory.Absence(ctx, func(ctx context.Context) (found bool, err error) {
			a.found, err = api.LoadBalancer(ctx, id)
			return a.found != nil, err
		}, nil)
		return a
	})

	s.StrayPorts = map[string]openstack.Port{}
	for i, a := range answers {
		port := ports[ids[i]]
		mayYetShow := time.Since(port.CreatedAt.Time) < inventory.MaxLag
		switch {
		case openstack.Is(a.err, openstack.Denied): // the load balancer is another project's
		case a.err != nil:
			return a.err
		case a.found == nil && !mayYetShow:
			s.StrayPorts[ids[i]] = port
		case a.found != nil && a.found.ProjectID == api.ProjectID():
			s.Project.LoadBalancers = append(slices.Clip(s.Project.LoadBalancers), *a.found)
		}
	}
	return nil
}

// readChildrenOfLeftovers reads the listeners and members of the load balancers that are orphans or have some.
func (m *Manager) readChildrenOfLeftovers(ctx context.Context, s *Survey) error {
	concerned := map[string]bool{}
	for _, leftover := range s.Leftovers.LoadBalancers {
		concerned[leftover.ID] = true
	}
	for _, user := range s.Leftovers.Departed {
		concerned[user.LoadBalancer.ID] = true
	}
	isUnconcerned := func(b openstack.LoadBalancer) bool { return !concerned[b.ID] }
	loadBalancers := slices.DeleteFunc(slices.Clone(s.Project.LoadBalancers), isUnconcerned)

	type answer struct {
		tree *inventory.Tree
		err  error
	}
	answers := inventory.Each(loadBalancers, func(b openstack.LoadBalancer) (a answer) {
		a.tree, a.err = m.reader.tree(ctx, b)
		return a
	})

	for i, a := range answers {
		b := loadBalancers[i]
		switch {
		case a.err == nil:
			s.addChildren(a.tree)
		case !b.Status.Pending(): // the children of a pending one come and go, and it stays whatever they are
			return fmt.Errorf("read the children of load balancer %s: %w", b.ID, a.err)
		}
	}
	return nil
}

func (s *Survey) addChildren(tree *inventory.Tree) {
	s.Project.Listeners = append(s.Project.Listeners, tree.Listeners...)
	for _, pool := range tree.Pools {
		s.Members[tree.ID] = append(s.Members[tree.ID], pool.Members...)
	}
	for _, l := range tree.Listeners {
		if pool := tree.Pool(l.PoolID); pool != nil {
			s.Members[l.ID] = pool.Members
		}
	}
}
