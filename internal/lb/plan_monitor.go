package lb

import (
	"strings"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// monitorPlanner plans the health monitors of the owner's pools.
type monitorPlanner struct {
	snap   *snapshot
	plan   *Plan
	holds  *holds
	probes *probePlanner
}

// isMonitored reports whether a pool is to have a monitor, if its provider has one for it.
func isMonitored(snap *snapshot, want *wantedPool) bool {
	if want.Monitor.Enabled {
		return true
	}
	return want.Monitor.Advised && !snap.holdsChanges()
}

// newMonitor returns the request that creates a pool's monitor, or nil if it is to have none.
func newMonitor(snap *snapshot, want *wantedPool) *openstack.NewMonitor {
	m := wantedMonitor(snap, want)
	if m != nil && needsWarmUp(snap, want) {
		m.MonitorSettings = warmUpTiming(m.MonitorSettings)
	}
	return m
}

// wantedMonitor returns the monitor that a pool is to have in the end, or nil.
func wantedMonitor(snap *snapshot, want *wantedPool) *openstack.NewMonitor {
	transport := want.Transport()
	if !isMonitored(snap, want) || !snap.features.monitors(transport) {
		return nil
	}

	m := &openstack.NewMonitor{
		Name: want.monitorName,
		Type: string(transport),
		MonitorSettings: openstack.MonitorSettings{
			Delay:          want.Monitor.Delay,
			Timeout:        want.Monitor.Timeout,
			MaxRetries:     want.Monitor.MaxRetries,
			MaxRetriesDown: want.Monitor.MaxRetriesDown,
		},
	}

	hasHealthCheckPort := want.OnNodes && snap.want.Nodes.HealthCheckPort > 0
	switch {
	case hasHealthCheckPort && snap.features.httpMonitor(transport):
		m.Type = model.HTTP
		m.HTTPMethod, m.URLPath, m.ExpectedCodes = "GET", "/healthz", "200"
	case transport == model.UDP:
		m.Type = "UDP-CONNECT"
	}
	return m
}

// monitorPortFor returns the port that the members give a monitor, which may be nil. Zero has it probe their own port.
func monitorPortFor(snap *snapshot, m *openstack.NewMonitor) int {
	if m == nil || m.Type != model.HTTP {
		return 0
	}
	return snap.want.Nodes.HealthCheckPort
}

// add plans the monitor of a pool that has none, if it is to have one.
func (p *monitorPlanner) add(want *wantedPool, pool poolRef, when urgency) {
	request := newMonitor(p.snap, want)
	if request == nil {
		return
	}
	op := p.plan.add(want.sequence(), createMonitor{pool: pool, request: *request})
	op.urgency = when
}

// keepOrRemove updates the monitor that a pool has, or removes it if it cannot stay. It returns the monitor port that
// the pool's members need, and whether the pool still has a monitor.
func (p *monitorPlanner) keepOrRemove(want *wantedPool, pool *inventory.PoolTree) (monitorPort int, stays bool) {
	request, have := wantedMonitor(p.snap, want), pool.Monitor
	monitorPort = monitorPortFor(p.snap, request)
	if have == nil {
		return monitorPort, false
	}

	if request == nil {
		leftAlone := p.leavesAlone(have)
		if leftAlone {
			return p.monitorPortInUse(pool), true
		}
	} else if request.Type == have.Type {
		rebuild := p.holds.decideRebuild(kindMonitor, have.OctaviaMeta)
		if !rebuild {
			p.update(want, request.MonitorSettings, pool)
			return monitorPort, true
		}
	}

	p.remove(want, pool)
	return monitorPort, false
}

// leavesAlone reports whether a monitor stays that the model does not ask for, because a person may have made it.
// Old controllers gave their monitors no name, so the removal of one without a name is only held.
func (p *monitorPlanner) leavesAlone(m *openstack.Monitor) bool {
	if m.Name == "" && p.snap.relation.Role.Adopted {
		return p.holds.hold("monitor", "", "remove the health monitor "+m.ID+", which the Service does not ask for")
	}
	return !isControllersMonitor(m)
}

func isControllersMonitor(m *openstack.Monitor) bool {
	return strings.HasPrefix(m.Name, owner.Monitor+"_")
}

// update sets the timing. The HTTP request is set at creation only, so that a change made by hand stays.
func (p *monitorPlanner) update(want *wantedPool, settings openstack.MonitorSettings, pool *inventory.PoolTree) {
	have := pool.Monitor
	if needsWarmUp(p.snap, want) {
		p.probes.noteNeedsWarmUp(pool.ID)
	}
	if left := warmUpLeft(p.snap, want, have); left > 0 {
		settings = have.MonitorSettings
		p.plan.recheckIn(left)
	}

	name := p.snap.relation.CurrentName(owner.Monitor, have.Name)
	if timingOf(settings) == timingOf(have.MonitorSettings) && name == have.Name {
		return
	}

	in := sequenceOf(have.ID)
	p.plan.add(in, updateMonitor{id: have.ID, poolKey: want.Key, have: *have, name: name, settings: timingOf(settings)})
	if !p.snap.features.ovn {
		return
	}
	for _, l := range p.snap.children.ownListeners {
		if l.PoolID == pool.ID {
			p.plan.add(in, touchListener{id: l.ID, port: portOf(l)})
		}
	}
}

func timingOf(settings openstack.MonitorSettings) openstack.MonitorSettings {
	settings.HTTPMethod, settings.URLPath, settings.ExpectedCodes = "", "", ""
	return settings
}

func (p *monitorPlanner) remove(want *wantedPool, pool *inventory.PoolTree) {
	p.probes.noteMonitorRemoved(pool.ID)
	op := p.plan.add(want.sequence(), deleteMonitor{id: pool.Monitor.ID, label: want.Key, monitorType: pool.Monitor.Type})
	op.urgency = urgent
}

// followHealthCheckPort returns the monitor port for a pool whose monitor is otherwise left as it is. If the health
// check port that the monitor probes is gone, it removes the monitor, which would else find every member dead.
func (p *monitorPlanner) followHealthCheckPort(want *wantedPool, pool *inventory.PoolTree) (monitorPort int) {
	inUse, m := p.monitorPortInUse(pool), pool.Monitor
	probesHealthCheckPort := inUse != 0 && m != nil && m.Type == model.HTTP && isControllersMonitor(m)
	if !probesHealthCheckPort {
		return inUse
	}

	monitorPort = p.snap.want.Nodes.HealthCheckPort
	if monitorPort == 0 {
		p.remove(want, pool)
	}
	return monitorPort
}

// monitorPortInUse returns the monitor port that a pool's members have or, if it has none, that its monitor needs.
func (p *monitorPlanner) monitorPortInUse(pool *inventory.PoolTree) int {
	switch {
	case len(pool.Members) > 0:
		return pool.Members[0].MonitorPort
	case pool.Monitor != nil && pool.Monitor.Type == model.HTTP:
		return p.snap.want.Nodes.HealthCheckPort
	default:
		return 0
	}
}
