package lb

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// A load balancer can be all that its Service asks for, and still carry no traffic. This file finds out whether the
// cloud shows that. It writes nothing.

const (
	reasonUnreachable      = "LoadBalancerUnreachable"
	reasonNodesUnreachable = "LoadBalancerNodesUnreachable"

	// healthReportTime is what Octavia takes to show a change that a monitor has seen.
	healthReportTime = time.Minute
	// startSpread lets passes that begin together share their reads.
	startSpread = 500 * time.Millisecond
)

// Observation is what was read of a Service's load balancer.
type Observation struct {
	situation *situation
	// began is when the reading started. What Diagnose adds to it is no older.
	began time.Time
}

// Diagnosis says what keeps traffic from a Service. No obstacle is no proof that traffic flows.
type Diagnosis struct {
	Obstacles []Obstacle
	// Doubts keep out clients that the Service may not be meant for. They are looked for only if there is no obstacle.
	Doubts []Obstacle
	// SettleTime is how long members may seem to be down after their pods have become ready.
	SettleTime time.Duration
}

// Obstacle is one reason for which a port of a Service loses traffic.
type Obstacle struct {
	Problem, Fix string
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

// Observe reads a Service's load balancer outside a pass. It returns nil if the Service may not use what is there.
func (m *Manager) Observe(ctx context.Context, service *corev1.Service, nodes []spec.Node) (*Observation, error) {
	began, s := time.Now(), m.buildSpec(service)
	loc, floating, err := m.find(ctx, s, "", nil)
	if err != nil || loc.refusal != nil {
		return nil, err
	}

	sit, err := m.observe(ctx, s, nodes, loc, floating)
	if err != nil {
		return nil, err
	}
	if refused := sit.ownershipRefusal() != nil; refused || sit.tree == nil && !sit.lost {
		return nil, nil
	}
	return &Observation{situation: sit, began: began}, nil
}

// OpenRanges says why the Service's source ranges keep nobody out, or returns nil.
func (o *Observation) OpenRanges() error {
	if o.situation.tree == nil {
		return nil
	}
	return (&planner{situation: o.situation}).unenforceableRanges()
}

// RangeGaps tells of the Nodes that the source ranges leave out, and of the senders that may pass them.
func (o *Observation) RangeGaps() []string { return o.situation.rangeCheck.notes }

// Diagnose looks for what keeps traffic from a Service. Without a ready endpoint, its members are rightly down.
func (m *Manager) Diagnose(ctx context.Context, o *Observation) (Diagnosis, error) {
	p := &planner{situation: o.situation}
	if p.tree == nil {
		return Diagnosis{Obstacles: []Obstacle{{
			Problem: fmt.Sprintf("load balancer %s does not exist", p.Spec.LoadBalancerID), Fix: "see in cleat plan why it is not made again",
		}}}, nil
	}

	firewalls, err := m.memberFirewalls(ctx, p, time.Since(o.began)+startSpread)
	if err != nil {
		return Diagnosis{}, fmt.Errorf("read the security groups of the members: %w", err)
	}

	probes := time.Duration(p.Monitor.Delay*(p.Monitor.MaxRetries+1)) * time.Second
	diagnosis := Diagnosis{Obstacles: p.loadBalancerObstacles(), SettleTime: probes + healthReportTime}
	for _, port := range p.Ports {
		obstacles, err := m.obstaclesOf(ctx, p, port, firewalls)
		if err != nil {
			return Diagnosis{}, err
		}
		diagnosis.Obstacles = append(diagnosis.Obstacles, obstacles...)
	}
	if len(diagnosis.Obstacles) == 0 {
		for _, port := range p.Ports {
			diagnosis.Doubts = append(diagnosis.Doubts, firewalls.doubtsAbout(port, p.poolOf(*p.ownListenerOf(port)))...)
		}
	}

	slices.SortStableFunc(diagnosis.Obstacles, func(a, b Obstacle) int { return trueFirst(!a.Partial, !b.Partial) })
	diagnosis.Obstacles = diagnosis.Obstacles[:min(len(diagnosis.Obstacles), maxNoticesOfAReason)]
	return diagnosis, nil
}

// loadBalancerObstacles returns what keeps traffic from all ports.
func (p *planner) loadBalancerObstacles() []Obstacle {
	var obstacles []Obstacle
	if isDisabled(p.loadBalancer.Enabled) {
		obstacles = append(obstacles, Obstacle{
			Problem: fmt.Sprintf("load balancer %s is disabled", p.loadBalancer.ID), Fix: "run: openstack loadbalancer set --enable " + p.loadBalancer.ID,
		})
	}

	// After a move to another load balancer, the address that was shown may be the former one's VIP.
	shown := shownFloatingIP(p.Spec, []openstack.LoadBalancer{p.loadBalancer})
	isFloating := p.loadBalancer.ID == p.Spec.LoadBalancerID || p.floatingIP(func(f openstack.FloatingIP) bool { return f.Address == shown }) != nil
	if shown.IsValid() && isFloating && p.wantsFloatingIP() && p.attached() == nil {
		obstacles = append(obstacles, Obstacle{
			Problem: fmt.Sprintf("the floating IP %s is not attached to load balancer %s", shown, p.loadBalancer.ID),
			Fix:     "see in the Service's other Events, or in cleat plan, why the controller does not attach it",
		})
	}
	return obstacles
}

func isDisabled(enabled *bool) bool { return enabled != nil && !*enabled }

// memberFirewalls reads all that filters the traffic to the members.
func (m *Manager) memberFirewalls(ctx context.Context, p *planner, maxAge time.Duration) (*memberFirewalls, error) {
	ports, groups, err := m.memberGroups(ctx, p, maxAge)
	if err != nil {
		return nil, err
	}
	f := p.newMemberFirewalls(ports, groups)
	if !p.features.amphora {
		return f, nil
	}

	// Only their owners matter, and those never change.
	f.remoteGroups, err = m.network.SecurityGroupsByID(ctx, f.otherRemoteGroups(groups), unmanagedGroupAge)
	if err != nil && !openstack.Is(err, openstack.Denied) {
		return nil, err
	}
	return f, nil
}

// memberGroups reads the members' ports and their groups. A credential that may not do so learns nothing of them.
func (m *Manager) memberGroups(ctx context.Context, p *planner, maxAge time.Duration) ([]openstack.Port, map[string]openstack.SecurityGroup, error) {
	if p.settings.ManageSecurityGroups {
		return p.nodePorts, p.nodeGroups, nil
	}

	var addresses []netip.Addr
	for _, member := range p.members() {
		addresses = append(addresses, member.Address)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)

	var groups map[string]openstack.SecurityGroup
	ports, err := m.network.RecentPortsWithAddresses(ctx, slices.Compact(addresses), maxAge)
	if err == nil {
		groups, err = m.network.SecurityGroupsOn(ctx, ports, maxAge)
	}
	if err != nil && !openstack.Is(err, openstack.Denied) {
		return nil, nil, err
	}
	return ports, groups, nil
}

func (m *Manager) obstaclesOf(ctx context.Context, p *planner, port spec.Port, firewalls *memberFirewalls) ([]Obstacle, error) {
	var pool *inventory.PoolTree
	l := p.ownListenerOf(port)
	if l != nil {
		pool = p.poolOf(*l)
	}
	if pool == nil {
		return []Obstacle{{
			Problem: fmt.Sprintf("load balancer %s has no listener with a pool for port %s", p.loadBalancer.ID, label(port)),
			Fix:     "see in the Service's other Events, or in cleat plan, why it is not made", MayPass: true,
		}}, nil
	}

	if isDisabled(l.Enabled) {
		return []Obstacle{{
			Problem: fmt.Sprintf("listener %s of port %s is disabled", l.ID, label(port)),
			Fix:     "run: openstack loadbalancer listener set --enable " + l.ID,
		}}, nil
	}

	obstacles := firewalls.obstaclesOf(port, pool)
	explained := slices.ContainsFunc(obstacles, func(o Obstacle) bool { return !o.Partial })
	if explained || !p.Endpoints.AnyReady {
		return obstacles, nil
	}
	more, err := m.memberObstacles(ctx, p, port, pool)
	return append(obstacles, more...), err
}

// memberObstacles says why no member passes traffic on, although a pod is ready.
func (m *Manager) memberObstacles(ctx context.Context, p *planner, port spec.Port, pool *inventory.PoolTree) ([]Obstacle, error) {
	members := p.servingMembers(pool.Members)
	if len(members) == 0 {
		return []Obstacle{{
			Problem: fmt.Sprintf("pool %s of port %s has no member that takes connections, although a pod is ready", pool.ID, label(port)),
			Fix:     "check that the Service has node ports, and that node-selector and the Nodes' labels leave a Node that can serve it",
			MayPass: true,
		}}, nil
	}
	if p.podsAreOffMembers(port, members) {
		return []Obstacle{{
			Problem: fmt.Sprintf("externalTrafficPolicy is Local, and no Node with a ready pod is a member for port %s", label(port)),
			Fix: "run a pod on a member, or see what leaves its Node out: node-selector, the label " + corev1.LabelNodeExcludeBalancers +
				", or source ranges that would not hold there",
			MayPass: true,
		}}, nil
	}

	// The members may be remembered from an earlier pass, so only a new read can show that all are down.
	if pool.Monitor != nil && (pool.Health == healthError || allFailProbes(members)) {
		current, err := m.cloud.Members(ctx, pool.ID)
		if err != nil {
			return nil, err
		}
		if allFailProbes(p.servingMembers(current)) {
			return []Obstacle{p.failingProbes(port, pool, members[0])}, nil
		}
	}
	return nil, nil
}

// podsAreOffMembers reports whether a Local Service has ready pods, and none that answers on a member.
func (p *planner) podsAreOffMembers(port spec.Port, members []openstack.Member) bool {
	if !p.Local {
		return false
	}
	isMember := map[netip.Addr]bool{}
	for _, member := range members {
		isMember[member.Address] = true
	}

	return slices.ContainsFunc(p.memberFamilies(port), func(family corev1.IPFamily) bool {
		hosts := p.Endpoints.Hosts(port, family)
		serves := func(node spec.Node) bool {
			return hosts.Serving[node.Name] && slices.ContainsFunc(node.Addresses, func(address netip.Addr) bool { return isMember[address] })
		}
		return len(hosts.Ready) > 0 && !slices.ContainsFunc(p.nodes, serves)
	})
}

// servingMembers leaves out those that are meant to get no new connections.
func (s *situation) servingMembers(members []openstack.Member) []openstack.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m openstack.Member) bool {
		weightless := s.features.weights() && m.Weight != nil && *m.Weight == 0
		return isDisabled(m.Enabled) || weightless
	})
}

// allFailProbes is false if only some do: the monitor keeps traffic off those, as it does off Nodes without a pod.
// OFFLINE says nothing, since members stay so until Octavia's health manager first hears of them.
func allFailProbes(members []openstack.Member) bool {
	return len(members) > 0 && !slices.ContainsFunc(members, func(m openstack.Member) bool { return m.Health != healthError })
}

func (p *planner) failingProbes(port spec.Port, pool *inventory.PoolTree, member openstack.Member) Obstacle {
	probed := member.Port
	if member.MonitorPort != 0 {
		probed = member.MonitorPort
	}
	return Obstacle{
		Problem: fmt.Sprintf("all members of pool %s, of port %s, have the operating status ERROR, although a pod is ready", pool.ID, label(port)),
		Fix: fmt.Sprintf("check that the Nodes answer on port %d: that kube-proxy runs, that no firewall on them drops it, "+
			"and that the load balancer's subnet is routed to theirs", probed),
		MayPass: true,
	}
}
