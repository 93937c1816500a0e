package lb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

const forwardedFor = "X-Forwarded-For"

// label names a port in steps, and is the chain of its steps.
func label(port spec.Port) string { return fmt.Sprintf("%d/%s", port.Number, port.Transport) }

// planPort converges one port, and returns the ID of the existing listener that it has dealt with.
func (p *planner) planPort(port spec.Port) string {
	if port.NodePort == 0 {
		p.notice(reasonNoMembers, "Port %s has no node port, and so no members: set spec.allocateLoadBalancerNodePorts or its nodePort", label(port))
	}
	l := p.holderOf(port)
	if l == nil {
		if l = p.miscastListener(port); l != nil &&
			p.hold("protocol", l.Protocol, fmt.Sprintf("replace the %s listener of port %s with one of the port's protocol", l.Protocol, label(port))) {
			return l.ID
		}
		p.addListener(port)
		return ""
	}
	pool := p.poolOf(*l)
	holdAffinity := pool != nil && p.affinityDiffers(pool) &&
		p.hold("affinity", fmt.Sprint(p.Affinity), "apply spec.sessionAffinity to the existing pools")
	switch {
	case p.isPending(l, pool):
	case l.Protocol != port.ListenerProtocol:
		if pool != nil {
			p.followNodes(port, pool)
		}
		p.tryListener(port)
		p.replaceListener(port, *l, "its protocol becomes "+port.ListenerProtocol)
	case p.mustRebuild(kindListener, l.OctaviaMeta):
		p.replaceListener(port, *l, "it is in ERROR")
	default:
		p.updateListener(port, *l)
		p.planPool(port, *l, pool, holdAffinity)
	}
	return l.ID
}

// miscastListener finds the HTTP or TLS listener that cloud-provider-openstack makes even for a UDP or SCTP port.
func (p *planner) miscastListener(port spec.Port) *openstack.Listener {
	l := p.ownListenerOf(spec.Port{Transport: corev1.ProtocolTCP, Number: port.Number})
	if l == nil || l.Protocol != spec.HTTP && l.Protocol != spec.TerminatedHTTPS {
		return nil
	}

	if _, servesTCP := p.portOf(*l); servesTCP {
		return nil
	}
	return l
}

// mustRebuild reports whether a child is in ERROR and may be made again.
func (p *planner) mustRebuild(kind string, child openstack.OctaviaMeta) bool {
	return child.Status == openstack.ProvisioningError && !p.hold("error", "", "rebuild the "+kind+" "+child.ID+", which is in ERROR")
}

// isPending reports a listener or pool that refuses writes although its load balancer is ACTIVE.
func (p *planner) isPending(l *openstack.Listener, pool *inventory.PoolTree) bool {
	busy := child{kindListener, l.OctaviaMeta}
	if pool != nil && pool.Status.Pending() {
		busy = child{kindPool, pool.OctaviaMeta}
	}
	if !busy.Status.Pending() || mayStayPending(p.loadBalancer, busy) {
		return false
	}
	p.childPending = true
	p.Err = errors.Join(p.Err, stuck(busy.kind, busy.OctaviaMeta, p.now))
	p.recheckIn(min(max(p.now.Sub(busy.ChangedAt())/4, 2*time.Second), 30*time.Second))
	return true
}

func (p *planner) newListener(port spec.Port) openstack.NewListener {
	l := openstack.NewListener{
		Name: p.ChildName("listener", port), Protocol: port.ListenerProtocol, Port: port.Number,
		ConnectionLimit: p.ConnectionLimit, TLSRef: port.TLSRef,
	}
	if p.features.tags() {
		l.Tags = []string{p.Name()}
	}
	if p.features.timeouts() && port.Transport == corev1.ProtocolTCP {
		l.Timeouts = new(openstack.Timeouts(p.Timeouts))
	}
	if p.features.allowedCIDRs() {
		l.AllowedCIDRs = p.allowedCIDRs()
	}
	if port.ForwardedFor {
		l.Headers = map[string]string{forwardedFor: "true"}
	}
	return l
}

func (p *planner) addListener(port spec.Port) {
	p.addPool(port, p.createListener(port, new(string)))
}

// createListener plans a listener with the pool that poolID names when the step runs, if any.
func (p *planner) createListener(port spec.Port, poolID *string) *string {
	l, id := p.newListener(port), new(string)
	p.add(Step{Verb: verbCreate, Kind: kindListener, Name: label(port), Detail: l.Protocol, chain: label(port), do: func(ctx context.Context, x *executor) (err error) {
		l.LoadBalancerID, l.PoolID = x.loadBalancer.ID, *poolID
		*id, err = x.cloud.CreateListener(ctx, l)
		return x.settled(ctx, err)
	}})
	return id
}

// replaceListener has the pool ready before the old listener makes way, so that the port is closed for one write only.
func (p *planner) replaceListener(port spec.Port, old openstack.Listener, why string) {
	if p.settings.SerialAPICalls {
		p.removeListener(label(port), old, why)
		p.addListener(port)
		return
	}

	pool := p.poolOf(old)
	p.namePool(port, pool)
	swap := func(poolID *string) {
		p.deleteListener(label(port), old, why)
		if p.sharesPortNumber(port) { // Octavia then answers 500 to a new listener that names its pool
			p.turnListener(port, p.createListener(port, new(string)), poolID)
		} else {
			p.createListener(port, poolID)
		}
	}

	if pool != nil && pool.Protocol == port.PoolProtocol && pool.Status == openstack.ProvisioningActive {
		swap(&pool.ID)
		return
	}
	p.swapPool(port, pool, swap)
}

// sharesPortNumber reports whether the load balancer has, or is to get, a port's number with another transport too.
func (p *planner) sharesPortNumber(port spec.Port) bool {
	return slices.ContainsFunc([]corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP}, func(transport corev1.Protocol) bool {
		key := portKey{transport, port.Number}
		_, wanted := p.index().wanted[key]
		return transport != port.Transport && (wanted || p.index().listeners[key] != nil)
	})
}

func (p *planner) turnListener(port spec.Port, listenerID, poolID *string) {
	p.add(Step{Verb: verbUpdate, Kind: kindListener, Name: label(port), Detail: "use the new pool", chain: label(port), do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdateListener(ctx, *listenerID, openstack.ListenerChange{PoolID: poolID}))
	}})
}

// tryListener makes and deletes a listener without a pool on a spare port. Only that shows whether Octavia takes its
// protocol and certificate, and it must be known before the listener that serves the port makes way. It admits nobody.
func (p *planner) tryListener(port spec.Port) {
	trial := port
	trial.Number = math.MaxUint16
	for p.holderOf(trial) != nil || p.index().wanted[keyOfPort(trial)].Number != 0 {
		trial.Number--
	}
	l, id, detail := p.newListener(trial), "", "a trial of "+port.ListenerProtocol+" for port "+label(port)
	if p.features.allowedCIDRs() {
		l.AllowedCIDRs = p.nobody()
	}

	p.add(Step{Verb: verbCreate, Kind: kindListener, Name: label(trial), Detail: detail, chain: label(port), do: func(ctx context.Context, x *executor) (err error) {
		l.LoadBalancerID = x.loadBalancer.ID
		id, err = x.cloud.CreateListener(ctx, l)
		return x.settled(ctx, err)
	}})
	p.add(Step{Verb: verbDelete, Kind: kindListener, Name: label(trial), Detail: detail, chain: label(port), do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.DeleteListener(ctx, id), id)
	}})
}

func (p *planner) updateListener(port spec.Port, have openstack.Listener) {
	change, details := p.listenerChange(p.newListener(port), have)
	if len(details) == 0 {
		return
	}
	p.add(Step{Verb: verbUpdate, Kind: kindListener, Name: label(port), Detail: strings.Join(details, ", "), chain: have.ID, do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.UpdateListener(ctx, have.ID, change))
	}})
}

// listenerChange compares only the fields that a Service sets; other fields, headers and tags stay.
func (p *planner) listenerChange(want openstack.NewListener, have openstack.Listener) (change openstack.ListenerChange, details []string) {
	if name := p.renamed("listener", have.Name); name != have.Name {
		change.Name, details = &name, append(details, "name")
	}
	if p.features.tags() && !slices.Contains(have.Tags, p.Name()) {
		tags := append(p.cluster.withoutService(have.Tags, p.standing, p.Spec), p.Name())
		change.Tags, details = &tags, append(details, "ownership tags")
	}
	if want.ConnectionLimit != have.ConnectionLimit {
		change.ConnectionLimit, details = &want.ConnectionLimit, append(details, "connection limit")
	}
	if want.Timeouts != nil && *want.Timeouts != have.Timeouts {
		change.Timeouts, details = want.Timeouts, append(details, "timeouts")
	}
	if want.TLSRef != have.TLSRef {
		change.TLSRef, details = &want.TLSRef, append(details, "certificate")
	}
	if strings.EqualFold(have.Headers[forwardedFor], "true") != (want.Headers != nil) {
		headers := map[string]string{}
		maps.Copy(headers, have.Headers)
		delete(headers, forwardedFor)
		maps.Copy(headers, want.Headers)
		change.Headers, details = &headers, append(details, forwardedFor)
	}
	if p.admitsTooFew(want, have) {
		change.AllowedCIDRs, details = &want.AllowedCIDRs, append(details, "source ranges")
	}
	return change, details
}

// admitsTooFew reports whether a listener's source ranges differ, and narrowListener does not set them.
func (p *planner) admitsTooFew(want openstack.NewListener, have openstack.Listener) bool {
	admitted := p.admittedBy(have)
	admitsAll := !slices.ContainsFunc(p.vips, func(v vip) bool { return !slices.Contains(admitted, everyone(v.family)) })
	open := !p.restricted() && admitsAll
	unenforceable := p.restricted() && len(want.AllowedCIDRs) == 0
	if !p.features.allowedCIDRs() || open || unenforceable {
		return false
	}
	return !sameRanges(want.AllowedCIDRs, have.AllowedCIDRs) && !p.admitsTooMany(have)
}

// removeListener deletes the pool first: without its listener, nothing might show whose it was.
func (p *planner) removeListener(chain string, l openstack.Listener, why string) {
	if pool := p.poolOf(l); pool != nil && len(pool.Listeners) <= 1 {
		p.removePool(chain, listenerLabel(l), pool.ID)
	}
	p.deleteListener(chain, l, why)
}

func (p *planner) deleteListener(chain string, l openstack.Listener, why string) {
	p.add(Step{Verb: verbDelete, Kind: kindListener, Name: listenerLabel(l), Detail: why, chain: chain, do: func(ctx context.Context, x *executor) error {
		return x.settled(ctx, x.cloud.DeleteListener(ctx, l.ID), l.ID)
	}})
}

func listenerLabel(l openstack.Listener) string { return fmt.Sprintf("%d/%s", l.Port, l.Protocol) }
