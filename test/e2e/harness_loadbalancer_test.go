//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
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
	l.sweepFloatingIPs()
	l.sweepLoadBalancers()
	for _, group := range l.securityGroups() {
		l.remove("security group "+group.ID, func(ctx context.Context) error {
			return groups.Delete(ctx, l.neutron, group.ID).ExtractErr()
		})
	}
}

// sweepLoadBalancers returns when they are gone, with their ports.
func (l *lab) sweepLoadBalancers() {
	awaitOctavia(l.t, "the load balancers to go", func(ctx context.Context) error {
		var left []error
		for _, b := range l.loadBalancers() {
			var err error
			if !strings.HasPrefix(b.ProvisioningStatus, "PENDING_") {
				err = loadbalancers.Delete(ctx, l.octavia, b.ID, loadbalancers.DeleteOpts{Cascade: true}).ExtractErr()
			}
			left = append(left, fmt.Errorf("%s is %s", b.ID, b.ProvisioningStatus), err)
		}
		return errors.Join(left...)
	})
}

func (l *lab) sweepFloatingIPs() {
	for _, ip := range l.floatingIPs() {
		l.remove("floating IP "+ip.ID, func(ctx context.Context) error {
			return floatingips.Delete(ctx, l.neutron, ip.ID).ExtractErr()
		})
	}
}

// wantNothingLeft does not wait: a Service must stay until the cloud has nothing left of it.
func (l *lab) wantNothingLeft() {
	l.t.Helper()
	loadBalancers, ips, groups := l.loadBalancers(), l.floatingIPs(), l.securityGroups()
	if len(loadBalancers)+len(ips)+len(groups) > 0 {
		l.t.Errorf("left behind: %+v %+v %+v", loadBalancers, ips, groups)
	}
}

// callsBy returns "METHOD PATH STATUS" of the requests to a service whose user agent holds agent, oldest first.
func (l *lab) callsBy(agent, service string) []string {
	l.t.Helper()
	var calls []string
	log := must(os.ReadFile(filepath.Join(labEnv(l.t, "LAB_ACCESS_LOGS"), service+".log")))(l.t)
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, " "+agent) {
			calls = append(calls, strings.Join(strings.Fields(line)[1:4], " "))
		}
	}
	return calls
}

// writesBy is callsBy for all that is not a read or a login.
func (l *lab) writesBy(agent string) []string {
	l.t.Helper()
	var writes []string
	for _, service := range []string{"nova", "neutron", "octavia", "barbican"} {
		writes = append(writes, slices.DeleteFunc(l.callsBy(agent, service), isRead)...)
	}
	return writes
}

func isRead(call string) bool { return strings.HasPrefix(call, "GET ") }

// awaitCalls waits until agent has made n more requests to a service that start with prefix.
func (l *lab) awaitCalls(n int, agent, service, prefix string) {
	l.t.Helper()
	want := l.countCalls(agent, service, prefix) + n
	awaitOctavia(l.t, fmt.Sprintf("%d more of %s", n, prefix), func(context.Context) error {
		if got := l.countCalls(agent, service, prefix); got < want {
			return fmt.Errorf("%d are missing", want-got)
		}
		return nil
	})
}

func (l *lab) countCalls(agent, service, prefix string) int {
	isOther := func(call string) bool { return !strings.HasPrefix(call, prefix) }
	return len(slices.DeleteFunc(l.callsBy(agent, service), isOther))
}

// cleatAgent is in the user agent of the controllers that startController runs.
func (l *lab) cleatAgent() string { return l.name + " cleat/" }

// octaviaTimeout is long because the lab has one Octavia worker for all tests.
const octaviaTimeout = 8 * time.Minute

// awaitOctavia is eventually with a longer time-out, for what takes Octavia several steps.
// It also works in a clean-up function.
func awaitOctavia(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	for start := time.Now(); ; {
		began := time.Now()
		err := check(context.WithoutCancel(t.Context()))
		if err == nil {
			return
		}
		if time.Since(start) > octaviaTimeout {
			t.Fatalf("waited %s for %s: %v", octaviaTimeout, what, err)
		}
		time.Sleep(max(time.Second/2, time.Since(began))) // a busy lab is asked less often
	}
}

// difference compares without regard to the order of lists, and is nil if there is none.
func difference(want, got any, options ...cmp.Option) error {
	byText := cmpopts.SortSlices(func(a, b any) bool { return sortKey(a) < sortKey(b) })
	if diff := cmp.Diff(want, got, append(options, byText, cmpopts.EquateEmpty())...); diff != "" {
		return fmt.Errorf("(-want +got):\n%s", diff)
	}
	return nil
}

// sortKey leaves out what the cloud assigns, so that what was asked for sorts like what was made.
func sortKey(item any) string {
	switch item := item.(type) {
	case loadBalancerTree:
		return item.Name
	case listenerTree:
		return item.Name
	case groupTree:
		return item.Name
	case poolMember:
		return item.Address
	case groupRule:
		item.Assigned = Assigned{}
		return fmt.Sprint(item)
	default:
		return fmt.Sprint(item)
	}
}

func wantEqual(t *testing.T, what string, want, got any, options ...cmp.Option) {
	t.Helper()
	if err := difference(want, got, options...); err != nil {
		t.Errorf("%s %v", what, err)
	}
}

func awaitEqual[T any](t *testing.T, what string, want T, read func() T, options ...cmp.Option) {
	t.Helper()
	awaitOctavia(t, what, func(context.Context) error { return difference(want, read(), options...) })
}
