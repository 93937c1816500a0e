package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// vipPortName gives a load balancer's ID from the name that Octavia's providers give its port.
var vipPortName = regexp.MustCompile(`^(?:octavia-lb-|ovn-lb-vip-)([0-9a-f]{8}-[0-9a-f-]{27})$`)

// footprint returns what the cluster's controller has created among some resources.
func (d *teardownPlanner) footprint(project owner.Project) owner.Footprint {
	return d.cluster().FootprintIn(project)
}

func (d *teardownPlanner) cluster() owner.Cluster {
	return owner.Cluster{Name: d.provisioner.mark, IDs: []string{d.provisioner.clusterID}}
}

func (d *teardownPlanner) octavia() openstack.LBaaS {
	return d.provisioner.cloud.LBaaS(openstack.Octavia)
}

// readServices reads what the cluster's controller may have made. The record does not list that, so no single list
// is trusted to be complete.
func (d *teardownPlanner) readServices(ctx context.Context) error {
	cloud, o := d.provisioner.cloud, d.observed
	floatingIPs := reader[openstack.FloatingIP]{
		list: cloud.FloatingIPs,
		get:  cloud.FloatingIP,
		id:   func(f openstack.FloatingIP) string { return f.ID },
	}
	groups := reader[openstack.SecurityGroup]{
		list: cloud.SecurityGroups,
		get:  cloud.SecurityGroup,
		id:   func(g openstack.SecurityGroup) string { return g.ID },
	}
	err := inParallel(
		func() error { return floatingIPs.complete(ctx, &o.floatingIPs, d.pendingIDs(kindFloatingIP)) },
		func() error { return groups.complete(ctx, &o.securityGroups, d.expectedSecurityGroups()) },
	)
	if err != nil {
		return err
	}
	d.project = owner.Project{FloatingIPs: o.floatingIPs, Groups: o.securityGroups}

	return retry(ctx, isChanged, func() (err error) {
		if err := d.readServiceLoadBalancers(ctx); err != nil {
			return err
		}
		d.project.Listeners, err = readListeners(ctx, d.octavia(), d.markedLoadBalancers()...)
		return err
	})
}

// expectedSecurityGroups returns the IDs of those that the cluster's ports, or an earlier plan, show to exist.
func (d *teardownPlanner) expectedSecurityGroups() []string {
	ids := d.pendingIDs(kindSecurityGroup)
	for _, port := range d.observed.ports {
		if isMachinePort(d.record, port.ID) {
			ids = append(ids, port.SecurityGroups...)
		}
	}
	return ids
}

// expectedLoadBalancer is one that something outside Octavia shows to exist.
type expectedLoadBalancer struct {
	vipPort openstack.Port
	// ours is set if an earlier plan had it, or if it has a floating IP that was allocated for one of the Services.
	ours bool
}

// expectedLoadBalancers returns them by their IDs.
func (d *teardownPlanner) expectedLoadBalancers() map[string]expectedLoadBalancer {
	// In a project without load balancers, every floating IP of a Service counts as kept.
	ofServices := d.footprint(owner.Project{FloatingIPs: d.observed.floatingIPs}).Kept

	expected := map[string]expectedLoadBalancer{}
	for _, port := range slices.Concat(d.projectPorts, d.observed.ports) {
		if match := vipPortName.FindStringSubmatch(port.Name); match != nil {
			ours := slices.ContainsFunc(ofServices, func(a owner.KeptAddress) bool { return a.PortID == port.ID })
			expected[match[1]] = expectedLoadBalancer{vipPort: port, ours: ours}
		}
	}
	for _, id := range d.pendingIDs(kindLoadBalancer) {
		expected[id] = expectedLoadBalancer{vipPort: expected[id].vipPort, ours: true}
	}
	return expected
}

func (d *teardownPlanner) readServiceLoadBalancers(ctx context.Context) error {
	cloud, expected := d.provisioner.cloud, d.expectedLoadBalancers()
	_, err := cloud.Endpoint(ctx, openstack.Octavia)
	if err == nil {
		err = listAgainIfEmpty(ctx, &d.project.LoadBalancers, cloud.LoadBalancers)
	}
	if openstack.Is(err, openstack.Denied) || errors.Is(err, openstack.ErrNoService) {
		d.checkUnreadableLoadBalancers(expected, err)
		return nil
	}
	if err != nil {
		return err
	}

	for _, loadBalancer := range d.project.LoadBalancers {
		delete(expected, loadBalancer.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(expected)) {
		loadBalancer, err := d.readUnlistedLoadBalancer(ctx, id, expected[id])
		if err != nil {
			return err
		}
		if loadBalancer != nil {
			d.project.LoadBalancers = append(d.project.LoadBalancers, *loadBalancer)
		}
	}
	return nil
}

// readUnlistedLoadBalancer returns nil for one that is gone, or that is forbidden and gives no sign of being ours.
func (d *teardownPlanner) readUnlistedLoadBalancer(
	ctx context.Context, id string, expected expectedLoadBalancer,
) (*openstack.LoadBalancer, error) {
	p := d.provisioner
	read := func(ctx context.Context) (*openstack.LoadBalancer, error) { return p.cloud.LoadBalancer(ctx, id) }
	if !expected.ours {
		loadBalancer, err := retryRead(ctx, read)
		if openstack.Is(err, openstack.Denied) {
			return nil, nil
		}
		return loadBalancer, err
	}

	gone, err := p.isLoadBalancerGone(ctx, d.octavia(), id, expected.vipPort.ID)
	if gone || err != nil {
		return nil, err
	}
	loadBalancer, err := retryRead(ctx, read)
	if loadBalancer == nil && err == nil {
		err = fmt.Errorf("load balancer %s: %w", id, errChanged)
	}
	return loadBalancer, err
}

// checkUnreadableLoadBalancers lets a login without Octavia delete only a cluster whose Services seem to have no load
// balancer. Any that they have would be left behind, with no state to say whose it is.
func (d *teardownPlanner) checkUnreadableLoadBalancers(expected map[string]expectedLoadBalancer, readErr error) {
	for _, id := range slices.Sorted(maps.Keys(expected)) {
		mayBeOurs := d.record.Initialised && expected[id].vipPort.NetworkID == d.record.Layout.NetworkID
		if expected[id].ours || mayBeOurs {
			d.plan.addProblem(fault.
				Errorf("load balancer %s may be that of one of the cluster's Services, but cannot be read: %w", id, readErr).
				WithFix("use a login that may read it"))
			return
		}
	}
	if d.record.Initialised && len(expected) > 0 {
		d.plan.Warnf("the project has load balancers on other networks, which stay unread: %v", readErr)
	}
}

// markedLoadBalancers returns those that carry the mark of one of the cluster's Services.
func (d *teardownPlanner) markedLoadBalancers() []openstack.LoadBalancer {
	found := d.footprint(d.project)
	for _, shared := range found.Shared {
		found.LoadBalancers = append(found.LoadBalancers, shared.LoadBalancer)
	}
	return found.LoadBalancers
}

// readListeners fails unless it can read every listener that the load balancers name. An unread one may be foreign.
func readListeners(
	ctx context.Context, api openstack.LBaaS, loadBalancers ...openstack.LoadBalancer,
) ([]openstack.Listener, error) {
	var ids []string
	for _, loadBalancer := range loadBalancers {
		for _, ref := range loadBalancer.Listeners {
			ids = append(ids, ref.ID)
		}
	}

	listeners, err := readEach(ctx, ids, api.ReadListener)
	if err == nil && len(listeners) < len(ids) {
		err = fault.Errorf("a load balancer names a listener that its service denies: %w", errChanged).WithFix(fixRunAgain)
	}
	return listeners, err
}

func (d *teardownPlanner) readAPIListeners(ctx context.Context) (err error) {
	if loadBalancer, found := d.observed.apiLoadBalancer(); found {
		d.apiListeners, err = readListeners(ctx, d.provisioner.lbaas(d.record.Layout), loadBalancer)
	}
	return err
}
