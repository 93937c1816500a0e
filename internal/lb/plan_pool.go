package lb

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

const sourceIP = "SOURCE_IP"

func (p *planner) newPool(port spec.Port) openstack.NewPool {
	pool := openstack.NewPool{Name: p.ChildName("pool", port), Protocol: port.PoolProtocol, Method: p.Method}
	if p.features.ovn && p.Method == "ROUND_ROBIN" && !p.Given[spec.MethodAnnotation] {
		pool.Method = "SOURCE_IP_PORT" // the only one that every ovn release has
	}
	if p.Affinity {
		pool.Persistence = &openstack.Persistence{Type: sourceIP}
	}
	return pool
}

// addPool plans a listener's pool with its members and monitor.
// The IDs behind the pointers are known only when the steps run.
func (p *planner) addPool(port spec.Port, listenerID *string) {
	p.addMonitor(port, p.createPool(port, listenerID), p.wantedMonitor(port), usual)
}

// createPool plans a pool with its members, for a listener or, if listenerID is nil, beside the listeners.
func (p *planner) createPool(port spec.Port, listenerID *string) *string {
	pool, id := p.newPool(port), new(string)
	p.add(Step{Verb: verbCreate, Kind: kindPool, Name: label(port), Detail: pool.Protocol, chain: label(port), do: func(ctx context.Context, x *executor) (err error) {
		if listenerID != nil {
			pool.ListenerID = *listenerID
		} else {
			pool.LoadBalancerID = x.loadBalancer.ID
		}
		*id, err = x.cloud.CreatePool(ctx, pool)
		return x.settled(ctx, err)
	}})
	p.planMembers(port, id, nil, p.monitorPortFor(p.wantedMonitor(port)))
	return id
}

func (p *planner) removePool(chain, name, id string) {
	edit := p.editOf(id)
	edit.setMembers(p.index().pools[id].Members, nil)
	edit.losesMonitor = true

	p.add(Step{Verb: verbDelete, Kind: kindPool, Name: name, Detail: id, chain: chain, dropsMembers: true, do: func(ctx context.Context, x *executor) error {
		defer x.loadBalancers.Forget(id)
		return x.settled(ctx, x.cloud.DeletePool(ctx, id), id)
	}})
}

// planSparePools deletes the Service's pools that no listener uses: an interrupted replacement leaves one,
// and so does deleting a listener by hand.
func (p *planner) planSparePools() {
	if p.tree == nil || !p.joined {
		return
	}
	for _, pool := range p.tree.Pools {
		if len(pool.Listeners) == 0 && p.ownsName(p.Spec, "pool", pool.Name) && !pool.Status.Pending() {
			p.removePool(pool.ID, pool.Name, pool.ID)
		}
	}
}

func (p *planner) planPool(port spec.Port, l openstack.Listener, pool *inventory.PoolTree, holdAffinity bool) {
	switch {
	case pool == nil:
		p.addPool(port, &l.ID)
	case pool.Protocol != port.PoolProtocol || p.mustRebuild(kindPool, pool.OctaviaMeta):
		p.replacePool(port, l, pool)
	default:
		p.updatePool(port, pool, holdAffinity)
		p.planBackEnds(port, pool)
	}
}

// replacePool fills the new pool before the listener turns to it, where the provider allows a pool without one.
func (p *planner) replacePool(port spec.Port, l openstack.Listener, old *inventory.PoolTree) {
	if p.settings.SerialAPICalls {
		p.removePool(label(port), label(port), old.ID)
		p.addPool(port, &l.ID)
		return
	}
	p.swapPool(port, old, func(poolID *string) { p.turnListener(port, &l.ID, poolID) })
}

// swapPool fills a new pool, has turn plan the steps that give it the port, and then removes the old one, which may be nil.
func (p *planner) swapPool(port spec.Port, old *inventory.PoolTree, turn func(poolID *string)) {
	id := p.createPool(port, nil)
	if !p.features.ovn {
		p.addMonitor(port, id, p.wantedMonitor(port), usual)
	}

	turn(id)
	if old != nil && len(old.Listeners) <= 1 {
		p.removePool(label(port), label(port), old.ID)
	}

	if p.features.ovn { // its monitor watches the port that the pool had when the monitor was made
		p.addMonitor(port, id, p.wantedMonitor(port), usual)
	}
}

// namePool gives a pool, which may be nil, a name that shows whose it is once its listener is gone.
func (p *planner) namePool(port spec.Port, pool *inventory.PoolTree) {
	if pool == nil || len(pool.Listeners) > 1 || p.ownsName(p.Spec, "pool", pool.Name) {
		return
	}

	change := openstack.PoolChange{Name: new(p.ChildName("pool", port)), Enabled: pool.Enabled}
	p.add(Step{Verb: verbUpdate, Kind: kindPool, Name: label(port), Detail: "name", chain: label(port), do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdatePool(ctx, pool.ID, change))
	}})
}

// affinityDiffers leaves other kinds of persistence, which only a person can have set, alone unless affinity is asked for.
func (p *planner) affinityDiffers(pool *inventory.PoolTree) bool {
	return p.Affinity != (pool.Persistence != nil && pool.Persistence.Type == sourceIP)
}

func (p *planner) updatePool(port spec.Port, have *inventory.PoolTree, holdAffinity bool) {
	want := p.newPool(port)
	change := openstack.PoolChange{Enabled: have.Enabled}
	var details []string
	var reason string
	if name := p.renamed("pool", have.Name); name != have.Name {
		change.Name, details = &name, append(details, "name")
	}
	if want.Method != have.Method {
		change.Method, details, reason = &want.Method, append(details, "algorithm "+want.Method), reasonMethodUnknown
	}
	if p.affinityDiffers(have) && !holdAffinity {
		change.Persistence, details = &want.Persistence, append(details, "session affinity")
	}
	if len(details) == 0 {
		return
	}
	p.add(Step{Verb: verbUpdate, Kind: kindPool, Name: label(port), Detail: strings.Join(details, ", "), chain: have.ID, reason: reason, do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdatePool(ctx, have.ID, change))
	}})
}

// planBackEnds orders the changes so that no monitor ever probes a port that cannot answer it.
func (p *planner) planBackEnds(port spec.Port, pool *inventory.PoolTree) {
	want, have := p.wantedMonitor(port), pool.Monitor
	monitorPort := p.monitorPortFor(want)
	switch {
	case have == nil:
	case want == nil && p.madeByHand(have):
		monitorPort = p.monitorPortInUse(pool)
	case want == nil || want.Type != have.Type || p.mustRebuild(kindMonitor, have.OctaviaMeta):
		p.removeMonitor(port, pool)
		have = nil
	default:
		p.updateMonitor(port, want.MonitorSettings, pool)
	}
	p.planMembers(port, &pool.ID, pool.Members, monitorPort)
	if have == nil {
		p.addMonitor(port, &pool.ID, want, deferrable)
	}
}

// madeByHand cannot tell for a monitor without a name on an adopted load balancer, as old controllers gave none.
func (p *planner) madeByHand(m *openstack.Monitor) bool {
	if m.Name == "" && p.adopted {
		return p.hold("monitor", "", "remove the health monitor "+m.ID+", which the Service does not ask for")
	}
	return !strings.HasPrefix(m.Name, "monitor_")
}

// followNodes keeps a pool serving that is otherwise left as it is. Its monitor must not probe a released port.
func (p *planner) followNodes(port spec.Port, pool *inventory.PoolTree) {
	monitorPort := p.monitorPortInUse(pool)
	if m := pool.Monitor; m != nil && m.Type == spec.HTTP && monitorPort != 0 && strings.HasPrefix(m.Name, "monitor_") {
		if monitorPort = p.HealthCheckPort; monitorPort == 0 {
			p.removeMonitor(port, pool)
		}
	}
	p.planMembers(port, &pool.ID, pool.Members, monitorPort)
}

func (p *planner) removeMonitor(port spec.Port, pool *inventory.PoolTree) {
	m := pool.Monitor
	p.editOf(pool.ID).losesMonitor = true
	p.add(Step{Verb: verbDelete, Kind: kindMonitor, Name: label(port), Detail: m.Type, chain: label(port), urgency: urgent, do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.DeleteMonitor(ctx, m.ID), m.ID)
	}})
}

func (p *planner) monitored() bool { return p.Monitor.Enabled || p.Monitor.Advised && !p.cautious() }

// wantedMonitor returns a port's health monitor, or nil.
func (p *planner) wantedMonitor(port spec.Port) *openstack.NewMonitor {
	if !p.features.monitors(port.Transport) {
		return nil
	}
	if !p.monitored() {
		if p.Monitor.Advised {
			p.offer("add a health monitor, which keeps traffic off the Nodes without a pod")
		}
		return nil
	}
	m := &openstack.NewMonitor{Name: p.ChildName("monitor", port), Type: string(port.Transport), MonitorSettings: openstack.MonitorSettings{
		Delay: p.Monitor.Delay, Timeout: p.Monitor.Timeout, MaxRetries: p.Monitor.MaxRetries, MaxRetriesDown: p.Monitor.MaxRetriesDown,
	}}
	switch {
	case p.HealthCheckPort > 0 && p.features.httpMonitor(port.Transport):
		m.Type, m.HTTPMethod, m.URLPath, m.ExpectedCodes = spec.HTTP, "GET", "/healthz", "200"
	case port.Transport == corev1.ProtocolUDP:
		m.Type = "UDP-CONNECT"
	}
	return m
}

// monitorPortFor returns the members' monitor port; zero has the monitor probe the node port.
func (p *planner) monitorPortFor(m *openstack.NewMonitor) int {
	if m == nil || m.Type != spec.HTTP {
		return 0
	}
	return p.HealthCheckPort
}

// monitorPortInUse is for a pool whose monitor is not touched.
func (p *planner) monitorPortInUse(pool *inventory.PoolTree) int {
	if len(pool.Members) > 0 {
		return pool.Members[0].MonitorPort
	}
	if pool.Monitor != nil && pool.Monitor.Type == spec.HTTP {
		return p.HealthCheckPort
	}
	return 0
}

func (p *planner) addMonitor(port spec.Port, poolID *string, m *openstack.NewMonitor, when urgency) {
	if m == nil {
		return
	}
	p.add(Step{Verb: verbCreate, Kind: kindMonitor, Name: label(port), Detail: m.Type, chain: label(port), urgency: when, do: func(ctx context.Context, x *executor) error {
		m.PoolID = *poolID
		return x.settled(ctx, x.cloud.CreateMonitor(ctx, *m))
	}})
}

// updateMonitor owns the timing. The HTTP request is set at creation only, so that a change made by hand stays.
func (p *planner) updateMonitor(port spec.Port, want openstack.MonitorSettings, pool *inventory.PoolTree) {
	have := pool.Monitor
	timing := func(s openstack.MonitorSettings) openstack.MonitorSettings {
		s.HTTPMethod, s.URLPath, s.ExpectedCodes = "", "", ""
		return s
	}
	name := p.renamed("monitor", have.Name)
	if timing(want) == timing(have.MonitorSettings) && name == have.Name {
		return
	}
	p.add(Step{Verb: verbUpdate, Kind: kindMonitor, Name: label(port), chain: have.ID, do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdateMonitor(ctx, have.ID, name, timing(want)))
	}})

	if !p.features.ovn {
		return
	}
	// The ovn provider leaves the listener pending after that, until it is written to.
	id := p.holderOf(port).ID
	p.add(Step{Verb: verbUpdate, Kind: kindListener, Name: label(port), Detail: "end its pending status", chain: have.ID, do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdateListener(ctx, id, openstack.ListenerChange{}))
	}})
}
