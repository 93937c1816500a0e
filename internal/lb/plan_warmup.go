package lb

import (
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// This file keeps a new TCP monitor of the ovn provider from taking healthy members for dead.
//
// OVN can send the first probe before it answers ARP requests for the probes' address with the MAC address that takes
// the replies. A member that asks in that moment learns another one, and all its replies are lost until it asks again,
// which takes Linux up to a minute. With the usual timing the member is out of the pool after 19 seconds.
//
// So such a monitor warms up: it starts with a timing that needs 75 seconds of failed probes, and gets its own after
// warmUpPeriod. UDP monitors expect no reply, and need none of this.

const (
	warmUpPeriod = 90 * time.Second

	// warmUpDelay and warmUpTimeout are the least seconds between probes, and for a reply.
	warmUpDelay, warmUpTimeout = 5, 3
	// warmUpRetriesDown is the most that Octavia allows.
	warmUpRetriesDown = 10
)

// needsWarmUp reports whether a pool's monitor must warm up whenever it is made.
func needsWarmUp(snap *snapshot, want *wantedPool) bool {
	// If Nodes without a pod are members, only the monitor keeps traffic off them, and it must not wait with that.
	nodes := snap.want.Nodes
	monitorMustFindPods := nodes.Local && (nodes.PodsErr != nil || snap.holdsChanges())
	return snap.features.ovn && want.Transport() == model.TCP && !monitorMustFindPods
}

func warmUpTiming(settings openstack.MonitorSettings) openstack.MonitorSettings {
	settings.Delay = max(settings.Delay, warmUpDelay)
	settings.Timeout = max(settings.Timeout, warmUpTimeout)
	settings.MaxRetriesDown = warmUpRetriesDown
	return settings
}

// warmUpLeft returns how long a monitor is to keep the timing that it has. It is zero if the monitor is not warming up.
func warmUpLeft(snap *snapshot, want *wantedPool, have *openstack.Monitor) time.Duration {
	hasWarmUpTiming := have.MonitorSettings == warmUpTiming(have.MonitorSettings)
	if !needsWarmUp(snap, want) || !hasWarmUpTiming {
		return 0
	}

	// The time of creation is by Octavia's clock. If that is far ahead, it says nothing about the monitor's age.
	age := snap.now.Sub(have.CreatedAt.Time)
	if age.Abs() >= warmUpPeriod {
		return 0
	}
	return warmUpPeriod - age
}
