package lb

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// This file holds the reads that follow when a list lacks something that a Service is known to have.

// confirmLoadBalancerGone is for a load balancer that Octavia has denied. It fails unless that is proved.
func (m *Manager) confirmLoadBalancerGone(ctx context.Context, uid, id, vipPortID string) error {
	if created, ok := m.created.Get(uid); ok && created == id {
		return waitError{fmt.Errorf("load balancer %s was just created, and Octavia does not show it yet", id)}
	}

	verdict, err := inventory.LoadBalancerAbsence(ctx, m.cloud, m.cloud.LBaaS(openstack.Octavia), id, vipPortID)
	switch {
	case err != nil:
		return fmt.Errorf("confirm that load balancer %s is gone: %w", id, err)
	case verdict.Doubt != "":
		return fmt.Errorf("load balancer %s is denied by Octavia, but %s, so nothing is changed: "+
			"if the load balancer is really gone, delete that port", id, verdict.Doubt)
	case !verdict.Gone:
		return waitError{fmt.Errorf("load balancer %s was denied by Octavia, and then shown again", id)}
	}

	m.seen.dropLoadBalancer(uid, id)
	return nil
}

// unlistedLoadBalancers asks Neutron for the load balancers that Octavia's list lacks. It is for a Service that may have
// one whose ID was never learnt, because the create was sent before blindUntil.
// It also notes the ports that are left from the Service's refused creates.
func (m *Manager) unlistedLoadBalancers(ctx context.Context, uid string, listed []openstack.LoadBalancer, blindUntil time.Time) ([]openstack.LoadBalancer, error) {
	ports, err := m.cloud.VIPPorts(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask Neutron for load balancers that Octavia did not list: %w", err)
	}
	for _, b := range listed {
		delete(ports, b.ID)
	}

	var found []openstack.LoadBalancer
	for id, port := range ports {
		m.recallRefusal(uid, port)
		if port.CreatedAt.After(blindUntil) {
			continue
		}

		var b *openstack.LoadBalancer
		err := inventory.AwaitCreated(ctx, "load balancer "+id, func(ctx context.Context) (settled bool, err error) {
			b, err = m.cloud.LoadBalancer(ctx, id)
			return b != nil || time.Since(port.CreatedAt.Time) > inventory.MaxLag, err
		})
		if err != nil && !errors.Is(err, inventory.ErrNotShown) && !openstack.Is(err, openstack.Denied) {
			return nil, err
		}
		if b != nil && b.ProjectID == m.cloud.ProjectID() {
			found = append(found, *b)
		}
	}
	return found, nil
}

// treeOf reads a load balancer's children. A list that lacks one must not make it look unused, missing or nobody's.
func (m *Manager) treeOf(ctx context.Context, b openstack.LoadBalancer) (*inventory.Tree, error) {
	tree, err := m.loadBalancers.Tree(ctx, b)
	if err != nil {
		return nil, err
	}

	incomplete := func(kind string, has, listed int) error {
		return waitError{fmt.Errorf("load balancer %s has %d of the kind %s, but Octavia listed %d, so nothing is changed until it lists all", b.ID, has, kind, listed)}
	}
	if len(tree.Listeners) < len(b.Listeners) {
		return nil, incomplete(kindListener, len(b.Listeners), len(tree.Listeners))
	}
	if len(tree.Pools) < len(b.Pools) {
		return nil, incomplete(kindPool, len(b.Pools), len(tree.Pools))
	}
	for _, pool := range tree.Pools {
		if len(pool.Members) < len(pool.Pool.Members) {
			return nil, incomplete(kindMember, len(pool.Pool.Members), len(pool.Members))
		}
		if pool.MonitorID != "" && pool.Monitor == nil {
			return nil, incomplete(kindMonitor, 1, 0)
		}
	}
	return tree, nil
}

// listFloatingIPs returns the project's floating IPs, as this Manager's own writes have left them.
func (m *Manager) listFloatingIPs(ctx context.Context) ([]openstack.FloatingIP, error) {
	listed, err := m.network.FloatingIPs(ctx)
	if err != nil {
		return nil, err
	}
	return m.addressWrites.correct(listed), nil
}

// floatingIPsOf is listFloatingIPs with completeFloatingIPs.
func (m *Manager) floatingIPsOf(ctx context.Context, s *spec.Spec, loadBalancers ...openstack.LoadBalancer) ([]openstack.FloatingIP, error) {
	listed, err := m.listFloatingIPs(ctx)
	if err != nil {
		return nil, err
	}
	return m.completeFloatingIPs(ctx, s, loadBalancers, listed)
}

// completeFloatingIPs returns a list that has the Service's floating IP, unless that is proved to be gone.
func (m *Manager) completeFloatingIPs(ctx context.Context, s *spec.Spec, loadBalancers []openstack.LoadBalancer, listed []openstack.FloatingIP) ([]openstack.FloatingIP, error) {
	seen := m.seen.of(s.UID)
	id, address := seen.floatingID, shownFloatingIP(s, loadBalancers)
	if id == "" && (!address.IsValid() || address == seen.released || m.addressWrites.isGone(address)) {
		return listed, nil
	}
	isExpected := func(f openstack.FloatingIP) bool { return f.ID == id || id == "" && f.Address == address }
	if slices.ContainsFunc(listed, isExpected) {
		return listed, nil
	}

	verdict, err := inventory.Absence(ctx, func(ctx context.Context) (found bool, err error) {
		listed, err = m.readFloatingIPsAgain(ctx, id)
		return slices.ContainsFunc(listed, isExpected), err
	}, nil)
	if err != nil || !verdict.Gone {
		return listed, err
	}
	if err := m.confirmAllFloatingIPs(ctx, len(listed)); err != nil {
		return nil, err
	}

	m.seen.update(s.UID, func(seen *sighting) { seen.floatingID = "" })
	if id == "" {
		m.addressWrites.recordGone(openstack.FloatingIP{Address: address})
	}
	return listed, nil
}

// shownFloatingIP returns the IPv4 address that a Service was given, unless that is a VIP.
func shownFloatingIP(s *spec.Spec, loadBalancers []openstack.LoadBalancer) netip.Addr {
	// An annotation alone may have come with a copied manifest.
	if !s.HasStatus && s.LoadBalancerID == "" || s.Internal && len(loadBalancers) == 0 {
		return netip.Addr{}
	}
	for _, address := range append(slices.Clone(s.Published), s.Recorded) {
		isVIP := slices.ContainsFunc(loadBalancers, func(b openstack.LoadBalancer) bool { return ipv4VIP(b) == address })
		if address.Is4() && !isVIP {
			return address
		}
	}
	return netip.Addr{}
}

// readFloatingIPsAgain also asks for one by its ID, if that is known and the list lacks it.
func (m *Manager) readFloatingIPsAgain(ctx context.Context, id string) ([]openstack.FloatingIP, error) {
	listed, err := m.listFloatingIPs(ctx)
	if err != nil || id == "" || slices.ContainsFunc(listed, func(f openstack.FloatingIP) bool { return f.ID == id }) {
		return listed, err
	}

	f, err := m.cloud.FloatingIP(ctx, id)
	if openstack.Is(err, openstack.NotFound) {
		return listed, nil
	}
	if err != nil {
		return nil, err
	}
	return append(slices.Clone(listed), f), nil
}

// confirmAllFloatingIPs holds the length of a list against Neutron's count for the quota, where the cloud shows that.
func (m *Manager) confirmAllFloatingIPs(ctx context.Context, listed int) error {
	usage, err := m.cloud.NetworkUsage(ctx)
	if openstack.Is(err, openstack.Denied) || openstack.Is(err, openstack.NotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("confirm that the floating IP is gone: %w", err)
	}
	if used := usage["floatingip"].Used; used > int64(listed) {
		return fmt.Errorf("the project's quota counts %d floating IPs, but Neutron lists %d, without the Service's, so nothing is changed: "+
			"if that lasts, tell the cloud's operator", used, listed)
	}
	return nil
}

// confirmDeleted takes the result of a delete in Neutron. A NotFound counts as success only if reads agree with it.
func (m *Manager) confirmDeleted(ctx context.Context, kind openstack.Collection, id string, deleteErr error) error {
	if !openstack.Is(deleteErr, openstack.NotFound) {
		return deleteErr
	}

	verdict, err := inventory.Absence(ctx, inventory.ByID(m.cloud, kind, id), nil)
	if err != nil || verdict.Gone {
		return err
	}
	return waitError{fmt.Errorf("%w; yet Neutron still shows it", deleteErr)}
}
