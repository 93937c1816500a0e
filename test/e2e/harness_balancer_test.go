//go:build e2e

package e2e

import (
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
)

// loadBalancers returns those of this test's cluster. Like floatingIPs and securityGroups, it knows
// them by the cluster's name, which the controller writes on each.
func (l *lab) loadBalancers() []loadbalancers.LoadBalancer {
	l.t.Helper()
	all := listAll(l.t, loadbalancers.List(l.octavia, nil), loadbalancers.ExtractLoadBalancers)
	return slices.DeleteFunc(all, func(b loadbalancers.LoadBalancer) bool { return !strings.Contains(b.Name, l.name) })
}

func (l *lab) floatingIPs() []floatingips.FloatingIP {
	l.t.Helper()
	all := listAll(l.t, floatingips.List(l.neutron, nil), floatingips.ExtractFloatingIPs)
	return slices.DeleteFunc(all, func(f floatingips.FloatingIP) bool { return !strings.Contains(f.Description, l.name) })
}

func (l *lab) securityGroups() []groups.SecGroup {
	l.t.Helper()
	all := listAll(l.t, groups.List(l.neutron, groups.ListOpts{}), groups.ExtractGroups)
	return slices.DeleteFunc(all, func(g groups.SecGroup) bool { return !strings.Contains(g.Description, l.name) })
}

// sweep removes what the test's controller left, so that a test need not delete its Services.
func (l *lab) sweep() {
	for _, ip := range l.floatingIPs() {
		l.remove("floating IP "+ip.ID, func(ctx context.Context) error { return floatingips.Delete(ctx, l.neutron, ip.ID).ExtractErr() })
	}
	for _, balancer := range l.loadBalancers() {
		l.remove("load balancer "+balancer.ID, func(ctx context.Context) error {
			return loadbalancers.Delete(ctx, l.octavia, balancer.ID, loadbalancers.DeleteOpts{Cascade: true}).ExtractErr()
		})
	}
	for _, group := range l.securityGroups() {
		l.remove("security group "+group.ID, func(ctx context.Context) error { return groups.Delete(ctx, l.neutron, group.ID).ExtractErr() })
	}
}
