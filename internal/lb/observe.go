package lb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// unmanagedGroupAge is how old a list may be that only looks for groups left from when they were managed.
const unmanagedGroupAge = time.Hour

// find locates a Service's load balancer. If an earlier round has found it as knownID, only that one is read,
// and not even that if it is given as justRead.
func (m *Manager) find(ctx context.Context, s *spec.Spec, knownID string, justRead *openstack.LoadBalancer) (location, []openstack.FloatingIP, error) {
	var all []openstack.LoadBalancer
	var floating []openstack.FloatingIP
	var refusal error
	reads, readCtx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		floating, err = m.listFloatingIPs(readCtx)
		return err
	})
	reads.Go(func() (err error) {
		if justRead != nil {
			all = []openstack.LoadBalancer{*justRead}
			return nil
		}
		all, err = m.candidates(readCtx, s, knownID)
		if errors.Is(err, errOtherProject) {
			refusal, err = err, nil
		}
		return err
	})
	if err := reads.Wait(); err != nil {
		return location{}, nil, err
	}

	floating, err := m.completeFloatingIPs(ctx, s, all, floating)
	if err != nil {
		return location{}, nil, err
	}
	loc := m.cluster.locate(s, all, floating)
	if blindUntil := m.blindUntil(s); loc.standing == nil && !blindUntil.IsZero() {
		unlisted, err := m.unlistedLoadBalancers(ctx, s.UID, all, blindUntil)
		if err != nil {
			return location{}, nil, err
		}
		all = slices.Concat(all, unlisted)
		loc = m.cluster.locate(s, all, floating)
	}

	if loc.standing == nil {
		loc.refusal = cmp.Or(loc.refusal, portTaken(s, all))
	}
	loc.refusal = cmp.Or(refusal, loc.refusal)
	name := s.Name()
	if i := slices.IndexFunc(all, func(b openstack.LoadBalancer) bool { return b.Name == name && len(claimsOn(b)) == 0 }); i >= 0 {
		loc.namesake = all[i].ID
	}
	return loc, floating, nil
}

// blindUntil returns the last time at which a load balancer may have been created for the Service without this
// Manager learning its ID, or zero if there is none.
func (m *Manager) blindUntil(s *spec.Spec) time.Time {
	seen := m.seen.of(s.UID)
	switch {
	case !seen.uncertainAt.IsZero():
		return seen.uncertainAt
	case seen.predatesManager:
		return m.started
	default:
		return time.Time{}
	}
}

var errOtherProject = errors.New("belongs to another project")

// candidates returns the load balancers to look in. They include those that the Service names or was seen to have,
// unless these are proved to be gone.
func (m *Manager) candidates(ctx context.Context, s *spec.Spec, knownID string) ([]openstack.LoadBalancer, error) {
	if knownID != "" {
		b, err := m.loadBalancers.Get(ctx, knownID)
		if err != nil {
			return nil, err
		}
		if b != nil {
			return []openstack.LoadBalancer{*b}, nil
		}
	}

	all, err := m.loadBalancers.List(ctx)
	if err != nil {
		return nil, err
	}
	seen := m.seen.of(s.UID)
	for _, id := range slices.Compact([]string{seen.loadBalancerID, s.LoadBalancerID}) {
		if id == "" || slices.ContainsFunc(all, func(b openstack.LoadBalancer) bool { return b.ID == id }) {
			continue
		}

		// Not through the shared reads: there, one Service's bad ID would fail the others.
		b, err := m.cloud.LoadBalancer(ctx, id)
		inOtherProject := openstack.Is(err, openstack.Denied) || b != nil && b.ProjectID != m.cloud.ProjectID()
		switch {
		case inOtherProject && id != seen.loadBalancerID:
			return all, fmt.Errorf("load balancer %s %w: correct or remove the annotation %s", id, errOtherProject, spec.IDAnnotation)
		case err != nil:
			return nil, err
		case b != nil:
			all = append(slices.Clone(all), *b)
		default:
			if err := m.confirmLoadBalancerGone(ctx, s.UID, id, seen.vipPortID); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

func (m *Manager) newSituation(s *spec.Spec) *situation {
	return &situation{
		Spec: s, standing: &standing{}, cluster: m.cluster, settings: m.config.LoadBalancer, drainTime: m.drainTime, services: m.services,
	}
}

// observe reads all else that a plan depends on. A failed read is an error, never "nothing there".
func (m *Manager) observe(ctx context.Context, s *spec.Spec, nodes []spec.Node, loc location, floating []openstack.FloatingIP) (*situation, error) {
	sit := m.newSituation(s)
	sit.setNodes(nodes)
	sit.reportedNodes = sit.nodes
	sit.floating, sit.lost, sit.namesake = floating, loc.lost, loc.namesake
	sit.refusedWhole = m.creates.wasRefused(s.UID)
	if loc.standing != nil {
		sit.standing = loc.standing
	}
	if err := m.observeFeatures(ctx, sit); err != nil {
		return nil, err
	}
	if err := m.preferMemberSubnet(ctx, sit); err != nil {
		return nil, err
	}
	reads, readCtx := errgroup.WithContext(ctx)
	if loc.standing != nil {
		reads.Go(func() error { return m.observeTree(readCtx, sit) })
	}
	reads.Go(func() error { return m.observeGroups(readCtx, sit) })
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for _, lookUp := range []func(context.Context, *situation) error{m.lookUpSubnets, m.lookUpNodeSubnets, m.lookUpFloatingSource, m.lookUpCertificate} {
		if err := lookUp(ctx, sit); err != nil {
			return nil, err
		}
	}
	if err := m.observeNodeGroups(ctx, sit); err != nil {
		return nil, err
	}
	sit.now = time.Now()
	return sit, nil
}

// observeTree reads the load balancer's children and, before a takeover, the ports behind its members.
func (m *Manager) observeTree(ctx context.Context, sit *situation) (err error) {
	sit.tree, err = m.treeOf(ctx, sit.loadBalancer)
	if err != nil || sit.claimed {
		return err
	}

	var addresses []netip.Addr
	for _, member := range sit.ownMembers() {
		addresses = append(addresses, member.Address)
	}
	sit.memberHolders, err = m.network.PortsWithAddresses(ctx, addresses)
	return err
}

func (m *Manager) observeFeatures(ctx context.Context, sit *situation) error {
	version, err := m.cloud.Version(ctx, openstack.Octavia)
	if err != nil {
		return err
	}
	if err := m.lookUpProvider(ctx, sit); err != nil {
		return err
	}
	sit.features = newFeatures(version, sit.provider)
	sit.features.userVIPGroups = len(sit.loadBalancer.VIPGroups) > 0
	if !sit.features.tags() && len(serviceTags(sit.loadBalancer.Tags)) > 0 {
		return waitError{fmt.Errorf("load balancer %s has tags, yet Octavia shows no version that has them: "+
			"check that the root of its endpoint serves the list of versions", sit.loadBalancer.ID)}
	}
	return nil
}

func (m *Manager) observeGroups(ctx context.Context, sit *situation) (err error) {
	if !sit.settings.ManageSecurityGroups {
		if sit.groups, err = m.network.SecurityGroupsNamed(ctx, sit.GroupName(), unmanagedGroupAge); len(sit.groups) == 0 {
			if openstack.Is(err, openstack.Denied) { // without the option, the credential need not see them
				return nil
			}
			return err
		}
	}
	sit.groups, err = m.groupsOf(ctx, sit.Spec)
	if err != nil || !sit.settings.ManageSecurityGroups {
		return err
	}
	return m.observeNodePorts(ctx, sit)
}

// observeNodePorts reads the ports of the selected Nodes, and of those others that still have the Service's group.
func (m *Manager) observeNodePorts(ctx context.Context, sit *situation) (err error) {
	nodes, byGroup := sit.selected, len(sit.groups) > 0 && len(sit.selected) < len(sit.nodes)
	if byGroup && !m.network.FiltersByGroup(ctx) {
		nodes, byGroup = sit.nodes, false
	}
	var addresses []netip.Addr
	for _, node := range nodes {
		if address := node.Address(sit.Families[0]); address.IsValid() {
			addresses = append(addresses, address)
		}
	}
	if sit.nodePorts, err = m.network.PortsWithAddresses(ctx, addresses); err != nil || !byGroup {
		return err
	}
	grouped, err := m.network.PortsInGroup(ctx, sit.groups[0].ID)
	holders := map[netip.Addr][]openstack.Port{}
	for _, port := range grouped {
		for _, fixed := range port.FixedIPs {
			holders[fixed.Address] = append(holders[fixed.Address], port)
		}
	}
	for _, node := range sit.nodes {
		sit.nodePorts = append(sit.nodePorts, holders[node.Address(sit.Families[0])]...)
	}
	sit.nodePorts = openstack.DistinctPorts(sit.nodePorts)
	return err
}
