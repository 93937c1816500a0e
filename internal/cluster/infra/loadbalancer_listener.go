package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// apiIdleTimeout is how long a connection to the API may be silent. Octavia's default of 50 seconds cuts watches, which
// the API server keeps for up to an hour, and sessions of kubectl exec, which containerd keeps for four.
const apiIdleTimeout = 4 * time.Hour

// childChange returns the plan's line for a child that has the load balancer's name.
func (b *buildPlanner) childChange(action, kind, id, detail string) Change {
	return Change{Action: action, Kind: kind, Name: b.nameOf(kindLoadBalancer), ID: id, Detail: detail}
}

// allowedCIDRs returns the ranges for the listener itself to enforce.
func (b *buildPlanner) allowedCIDRs(layout state.Layout) ([]netip.Prefix, error) {
	ranges := apiClients(b.spec, layout)
	securityGroupEnforces := layout.Provider == providerOVN || layout.LoadBalancers == string(openstack.Neutron)
	if ranges == nil || securityGroupEnforces {
		return nil, nil
	}
	if octavia := b.capabilities.octavia; !octavia.AtLeast(2, 12) {
		return nil, fault.
			Errorf("Octavia %s cannot limit who reaches a load balancer, which needs 2.12 or the ovn provider", octavia).
			WithSetting("api.access").
			WithFix("remove api.access (--admin-access), or set api.loadBalancer to none")
	}
	return ranges, nil
}

// sameCIDRs compares a listener's ranges with the sorted ones that are wanted. A range of all addresses is no limit.
func sameCIDRs(have, want []netip.Prefix) bool {
	have = filter(have, func(p netip.Prefix) bool { return p.Bits() != 0 })
	slices.SortFunc(have, netip.Prefix.Compare)
	return slices.Equal(have, want)
}

func (b *buildPlanner) planListener(tree openstack.ListenerTree) {
	ranges, err := b.allowedCIDRs(*b.layout)
	// Until the load balancer exists its provider is unknown. If that is not ovn after all, the step fails.
	mayDefaultToOVN := b.layout.Provider == "" && b.capabilities.hasOVNProvider()
	if !mayDefaultToOVN {
		b.plan.addProblem(err)
	}

	switch {
	case tree.Listener.ID == "":
		b.quotaNeeded["listener"]++
		change := b.childChange(Create, "listener", "", fmt.Sprintf("TCP %d", APIPort))
		s := b.childStep(change, b.nextListenerWrite, accessLimited)
		s.provides = listenerCreated
		b.plan.add(s)
	case !sameCIDRs(tree.Listener.AllowedCIDRs, ranges):
		detail := "open to " + cmp.Or(strings.Trim(fmt.Sprint(ranges), "[]"), "anyone")
		s := b.childStep(b.childChange(Update, "listener", tree.Listener.ID, detail), b.nextListenerWrite)
		s.Diff.Add("allowed_cidrs",
			cmp.Or(diff.Set(tree.Listener.AllowedCIDRs), "anywhere"), cmp.Or(diff.Set(ranges), "anywhere"))
		s.provides = accessLimited
		b.plan.add(s)
	}
}

func (b *buildPlanner) nextListenerWrite(record *state.Record, tree openstack.ListenerTree) childWrite {
	p := b.provisioner
	ranges, err := b.allowedCIDRs(record.Layout)
	switch {
	case err != nil:
		return func(context.Context) error { return err }
	case tree.Listener.ID == "":
		loadBalancerID, name := record.Resources[kindLoadBalancer].ID, b.nameOf(kindLoadBalancer)
		return func(ctx context.Context) error {
			return p.lbaas(record.Layout).CreateTCPListener(ctx, loadBalancerID, name, APIPort, ranges)
		}
	case !sameCIDRs(tree.Listener.AllowedCIDRs, ranges):
		ranges = append([]netip.Prefix{}, ranges...) // No limit is sent as an empty list, and not as null.
		return func(ctx context.Context) error {
			return p.cloud.UpdateListener(ctx, tree.Listener.ID, openstack.ListenerChange{AllowedCIDRs: &ranges})
		}
	}
	return nil
}

// wantedTimeouts returns a listener's time-outs as they should be, and whether that is a change. It shortens none.
func (b *buildPlanner) wantedTimeouts(
	layout state.Layout, have openstack.Timeouts,
) (want openstack.Timeouts, differs bool) {
	// The ovn provider forwards packets, and has no time-outs to set.
	hasTimeouts := layout.LoadBalancers == string(openstack.Octavia) && b.capabilities.octavia.AtLeast(2, 1) &&
		layout.Provider != providerOVN
	want = have
	want.ClientData = max(have.ClientData, int(apiIdleTimeout.Milliseconds()))
	want.MemberData = max(have.MemberData, int(apiIdleTimeout.Milliseconds()))
	return want, hasTimeouts && !layout.TimeoutsRefused && want != have
}

// planTimeouts is apart from the listener's create, which a provider without time-outs would refuse as a whole.
func (b *buildPlanner) planTimeouts(listener openstack.Listener) {
	want, differs := b.wantedTimeouts(*b.layout, listener.Timeouts)
	if !differs {
		return
	}
	change := b.childChange(Update, "time-outs of", listener.ID, "keep idle connections for 4 hours")
	change.Diff.Add("timeout_client_data", listener.ClientData, want.ClientData)
	change.Diff.Add("timeout_member_data", listener.MemberData, want.MemberData)
	s := b.childStep(change, b.nextTimeoutsWrite, listenerCreated, poolCreated)
	s.hidden = listener.ID == ""
	b.plan.add(s)
}

func (b *buildPlanner) nextTimeoutsWrite(record *state.Record, tree openstack.ListenerTree) childWrite {
	want, differs := b.wantedTimeouts(record.Layout, tree.Listener.Timeouts)
	if !differs {
		return nil
	}
	return func(ctx context.Context) error {
		err := b.provisioner.cloud.UpdateListener(ctx, tree.Listener.ID, openstack.ListenerChange{Timeouts: &want})
		if openstack.Is(err, openstack.Invalid) {
			return b.provisioner.cluster.Change(ctx, func(r *state.Record) { r.Layout.TimeoutsRefused = true })
		}
		return err
	}
}
