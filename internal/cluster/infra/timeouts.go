package infra

import (
	"context"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// apiIdleTime is how long a connection to the API may be silent. Octavia's default of 50 seconds cuts watches, which
// the API server keeps for up to an hour, and sessions of kubectl exec, which containerd keeps for four.
const apiIdleTime = 4 * time.Hour

// longerTimeouts returns a listener's time-outs as they should be, and whether that is a change. It shortens none.
func (b *builder) longerTimeouts(layout state.Layout, listener openstack.Listener) (want openstack.Timeouts, differs bool) {
	// The ovn provider forwards packets, and has no time-outs to set.
	settable := layout.LoadBalancers == string(openstack.Octavia) && b.offer.octavia.AtLeast(2, 1) && layout.Provider != providerOVN
	want = listener.Timeouts
	want.ClientData = max(want.ClientData, int(apiIdleTime.Milliseconds()))
	want.MemberData = max(want.MemberData, int(apiIdleTime.Milliseconds()))
	return want, settable && !layout.TimeoutsRefused && want != listener.Timeouts
}

// planTimeouts is apart from the listener's create, which a provider without time-outs would refuse as a whole.
func (b *builder) planTimeouts() {
	listener := apiBranch(b.branches).Listener
	if _, differs := b.longerTimeouts(*b.layout, listener); !differs {
		return
	}
	change := Change{Update, "time-outs of", b.nameOf(kindLoadBalancer), listener.ID, "keep idle connections for 4 hours"}
	s := b.branchWriting(change, "time-outs", []string{"listener", "pool"}, b.writeTimeouts)
	s.unlisted = listener.ID == ""
	b.add(s)
}

func (b *builder) writeTimeouts(ctx context.Context, record *state.Record, branch openstack.ListenerTree) func() error {
	want, differs := b.longerTimeouts(record.Layout, branch.Listener)
	if !differs {
		return nil
	}
	return func() error {
		err := b.cloud.UpdateListener(ctx, branch.Listener.ID, openstack.ListenerChange{Timeouts: &want})
		if openstack.Is(err, openstack.Invalid) {
			return b.cluster.Change(ctx, func(r *state.Record) { r.Layout.TimeoutsRefused = true })
		}
		return err
	}
}
