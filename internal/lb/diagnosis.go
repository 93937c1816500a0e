package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// A load balancer can be all that its owner asks for, and still carry no traffic. This file finds out whether the
// cloud shows that. It writes nothing.

const (
	// healthReportTime is what Octavia takes to show a change that a monitor has seen.
	healthReportTime = time.Minute
	// startSpread lets passes that begin together share their reads.
	startSpread = 500 * time.Millisecond
)

// Observation is what was read of an owner's load balancer.
type Observation struct {
	snap *snapshot
	// began is when the reading started. What Diagnose adds to it is no older.
	began time.Time
}

// Diagnosis says what keeps traffic from an owner. To find no obstacle is no proof that traffic flows.
type Diagnosis struct {
	Obstacles []Obstacle
	// Doubts keep out clients that the owner may not be meant for. They are looked for only if there is no obstacle.
	Doubts []Obstacle
	// SettleTime is how long members may seem to be down after their pods have become ready.
	SettleTime time.Duration
}

// Obstacle is one reason for which a port loses traffic.
type Obstacle struct {
	Problem string
	Fix     string
	// Partial is set if some members still get traffic.
	Partial bool
	// MayPass is set if the obstacle is also seen for a moment in ordinary work, as when the first pod becomes ready.
	MayPass bool
}

// Notice returns the obstacle as its Event tells it.
func (o Obstacle) Notice() Notice {
	reason := reasonUnreachable
	if o.Partial {
		reason = reasonNodesUnreachable
	}
	return Notice{Reason: reason, Message: fmt.Sprintf("Traffic is lost: %s. To fix it, %s", o.Problem, o.Fix)}
}

// Observe reads an owner's load balancer outside a pass. It returns nil if the owner may not use what is there.
func (m *Manager) Observe(ctx context.Context, want *model.LoadBalancer) (*Observation, error) {
	began := time.Now()
	s, err := m.subjectOf(want)
	if err != nil {
		return nil, err
	}
	found, err := m.reader.find(ctx, s, "", nil)
	if err != nil || found.Refusal != nil {
		return nil, err
	}
	snap, err := m.observer.observe(ctx, s, found)
	if err != nil {
		return nil, err
	}

	neverHadOne := !snap.exists() && !snap.lost
	mayNotUseIt := snap.accessRefusal() != nil
	if neverHadOne || mayNotUseIt {
		return nil, nil
	}
	return &Observation{snap: snap, began: began}, nil
}

// OpenRanges says why the owner's source ranges keep nobody out, or returns nil.
func (o *Observation) OpenRanges() error {
	if !o.snap.exists() {
		return nil
	}
	return o.snap.unenforceableRanges()
}

// RangeGaps tells of the Nodes that the source ranges leave out, and of the senders that may pass them.
func (o *Observation) RangeGaps() []error { return o.snap.rangeCheck.gaps }

// Diagnose looks for what keeps traffic from an owner.
func (m *Manager) Diagnose(ctx context.Context, o *Observation) (Diagnosis, error) {
	snap := o.snap
	if !snap.exists() {
		return Diagnosis{Obstacles: []Obstacle{{
			Problem: fmt.Sprintf("load balancer %s does not exist", snap.want.Record.LoadBalancerID),
			Fix:     "see in cleat plan why it is not made again",
		}}}, nil
	}

	firewalls, err := readMemberFirewalls(ctx, m.clients.network, snap, time.Since(o.began)+startSpread)
	if err != nil {
		return Diagnosis{}, fmt.Errorf("read the security groups of the members: %w", err)
	}
	d := diagnostician{snap: snap, firewalls: firewalls, api: m.clients.api}

	obstacles := d.loadBalancerObstacles()
	for _, want := range snap.wanted.listeners {
		more, err := d.listenerObstacles(ctx, want)
		if err != nil {
			return Diagnosis{}, err
		}
		obstacles = append(obstacles, more...)
	}

	diagnosis := Diagnosis{Obstacles: worstFirst(obstacles), SettleTime: settleTime(snap.want.Pools)}
	if len(obstacles) == 0 {
		diagnosis.Doubts = d.doubts()
	}
	return diagnosis, nil
}

// worstFirst returns as many obstacles as get an Event, and prefers those that stop all traffic.
func worstFirst(obstacles []Obstacle) []Obstacle {
	total := slices.DeleteFunc(slices.Clone(obstacles), func(o Obstacle) bool { return o.Partial })
	partial := slices.DeleteFunc(obstacles, func(o Obstacle) bool { return !o.Partial })
	sorted := slices.Concat(total, partial)
	return sorted[:min(len(sorted), maxNoticesOfAReason)]
}

// settleTime returns how long the slowest monitor and Octavia may take to show that a member is up.
func settleTime(pools []model.Pool) time.Duration {
	var seconds int
	for _, pool := range pools {
		seconds = max(seconds, pool.Monitor.Delay*(pool.Monitor.MaxRetries+1))
	}
	return time.Duration(seconds)*time.Second + healthReportTime
}

// diagnostician examines one load balancer that exists.
type diagnostician struct {
	snap      *snapshot
	firewalls *memberFirewalls
	api       *openstack.Client
}

// loadBalancerObstacles returns what keeps traffic from all ports.
func (d diagnostician) loadBalancerObstacles() []Obstacle {
	snap, b := d.snap, d.snap.loadBalancer
	var obstacles []Obstacle
	if isDisabled(b.Enabled) {
		obstacles = append(obstacles, Obstacle{
			Problem: fmt.Sprintf("load balancer %s is disabled", b.ID),
			Fix:     "run: openstack loadbalancer set --enable " + b.ID,
		})
	}

	// After a move to another load balancer, the address that is shown may be the former one's VIP.
	shown := shownFloatingIP(snap.want, b)
	isFloatingIP := snap.isNamedByOwner() || snap.floatingIPAt(shown) != nil
	if shown.IsValid() && isFloatingIP && snap.wantsFloatingIP() && snap.attachedFloatingIP() == nil {
		obstacles = append(obstacles, Obstacle{
			Problem: fmt.Sprintf("the floating IP %s is not attached to load balancer %s", shown, b.ID),
			Fix:     "see in the " + snap.kind() + "'s other Events, or in cleat plan, why the controller does not attach it",
		})
	}
	return obstacles
}

func isDisabled(enabled *bool) bool { return enabled != nil && !*enabled }

// servingPool returns the existing pool for one that a listener is to lead to, or nil.
func (d diagnostician) servingPool(want *wantedListener, key string) *inventory.PoolTree {
	children := d.snap.children
	l := children.ownByPort[want.Port()]
	switch {
	case l == nil:
		return nil
	case key == want.PoolKey:
		return children.poolOf(*l)
	default:
		return children.poolsByKey[key]
	}
}

func (d diagnostician) listenerObstacles(ctx context.Context, want *wantedListener) ([]Obstacle, error) {
	port := want.Port()
	l := d.snap.children.ownByPort[port]
	lacksPool := func(key string) bool { return d.servingPool(want, key) == nil }
	if l == nil || slices.ContainsFunc(want.poolKeys(), lacksPool) {
		return []Obstacle{{
			Problem: fmt.Sprintf("load balancer %s has no listener with a pool for port %s", d.snap.loadBalancer.ID, port),
			Fix:     "see in the " + d.snap.kind() + "'s other Events, or in cleat plan, why it is not made",
			MayPass: true,
		}}, nil
	}
	if isDisabled(l.Enabled) {
		return []Obstacle{{
			Problem: fmt.Sprintf("listener %s of port %s is disabled", l.ID, port),
			Fix:     "run: openstack loadbalancer listener set --enable " + l.ID,
		}}, nil
	}

	var obstacles []Obstacle
	for _, key := range want.poolKeys() {
		more, err := d.poolObstacles(ctx, port, d.snap.wanted.poolsByKey[key], d.servingPool(want, key))
		if err != nil {
			return nil, err
		}
		obstacles = append(obstacles, more...)
	}
	return obstacles, nil
}

func (d diagnostician) poolObstacles(
	ctx context.Context, port model.Port, want *wantedPool, pool *inventory.PoolTree,
) ([]Obstacle, error) {
	obstacles := d.firewalls.obstaclesOf(port, pool)
	explained := slices.ContainsFunc(obstacles, func(o Obstacle) bool { return !o.Partial })
	if explained || !want.Pods.AnyReady { // without a ready pod, the members are rightly down
		return obstacles, nil
	}
	more, err := d.memberObstacles(ctx, port, want, pool)
	return append(obstacles, more...), err
}

// memberObstacles says why no member passes traffic on, although a pod is ready.
func (d diagnostician) memberObstacles(
	ctx context.Context, port model.Port, want *wantedPool, pool *inventory.PoolTree,
) ([]Obstacle, error) {
	members := servingMembers(d.snap, pool.Members)
	if len(members) == 0 {
		return []Obstacle{{
			Problem: fmt.Sprintf("pool %s of port %s has no member that takes connections, although a pod is ready",
				pool.ID, port),
			Fix: "check that the Service has node ports, and that node-selector and the Nodes' labels leave a Node " +
				"that can serve it",
			MayPass: true,
		}}, nil
	}
	if d.podsAreOffMembers(want, members) {
		return []Obstacle{{
			Problem: fmt.Sprintf("externalTrafficPolicy is Local, and no Node with a ready pod is a member for port %s", port),
			Fix: "run a pod on a member, or see what leaves its Node out: node-selector, the label " +
				d.snap.want.SettingNames.ExcludeLabel + ", or source ranges that would not hold there",
			MayPass: true,
		}}, nil
	}

	mayAllBeDown := pool.Health == healthError || allFailProbes(members)
	if pool.Monitor == nil || !mayAllBeDown {
		return nil, nil
	}
	// The members may be remembered from an earlier pass, so only a new read can show that all are down.
	current, err := d.api.Members(ctx, pool.ID)
	if err != nil || !allFailProbes(servingMembers(d.snap, current)) {
		return nil, err
	}
	return []Obstacle{failingProbes(port, pool, members[0])}, nil
}

// podsAreOffMembers reports whether a Local owner has ready pods, and none that answers on a member.
func (d diagnostician) podsAreOffMembers(want *wantedPool, members []openstack.Member) bool {
	if !d.snap.want.Nodes.Local {
		return false
	}
	isMember := map[netip.Addr]bool{}
	for _, member := range members {
		isMember[member.Address] = true
	}

	return slices.ContainsFunc(d.snap.memberFamilies(want.Transport()), func(family model.Family) bool {
		hosts := want.Pods.Hosts[family]
		serves := func(node model.Node) bool {
			return hosts.Serving[node.Name] &&
				slices.ContainsFunc(node.Addresses, func(address netip.Addr) bool { return isMember[address] })
		}
		return len(hosts.Ready) > 0 && !slices.ContainsFunc(d.snap.nodes.all, serves)
	})
}

// doubts is for a load balancer without obstacles, on which each wanted listener has its pool.
func (d diagnostician) doubts() []Obstacle {
	var doubts []Obstacle
	for _, want := range d.snap.wanted.listeners {
		for _, key := range want.poolKeys() {
			doubts = append(doubts, d.firewalls.doubtsAbout(want.Port(), d.servingPool(want, key))...)
		}
	}
	return doubts
}

// servingMembers leaves out those that are meant to get no new connections.
func servingMembers(snap *snapshot, members []openstack.Member) []openstack.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m openstack.Member) bool {
		hasNoWeight := snap.features.weights() && m.Weight != nil && *m.Weight == 0
		return isDisabled(m.Enabled) || hasNoWeight
	})
}

// allFailProbes is false if only some do: the monitor keeps traffic off those, as it does off Nodes without a pod.
// The status OFFLINE says nothing, since members have it until Octavia's health manager first hears of them.
func allFailProbes(members []openstack.Member) bool {
	passes := func(m openstack.Member) bool { return m.Health != healthError }
	return len(members) > 0 && !slices.ContainsFunc(members, passes)
}

func failingProbes(port model.Port, pool *inventory.PoolTree, member openstack.Member) Obstacle {
	probed := member.Port
	if member.MonitorPort != 0 {
		probed = member.MonitorPort
	}
	return Obstacle{
		Problem: fmt.Sprintf("all members of pool %s, of port %s, have the operating status ERROR, although a pod is ready",
			pool.ID, port),
		Fix: fmt.Sprintf("check that the Nodes answer on port %d: that kube-proxy runs, that no firewall on them drops it, "+
			"and that the load balancer's subnet is routed to theirs", probed),
		MayPass: true,
	}
}
