package gateway

import (
	"fmt"
	"slices"

	v1 "sigs.k8s.io/gateway-api/apis/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/frontend"
	"cleat/internal/lb/model"
	"cleat/internal/responder"
)

// port holds the Gateway's listeners that become one listener of Octavia.
type port struct {
	model.Port

	// listeners has the most specific hostname first. It includes refused ones, whose hosts no other listener gets.
	listeners []*listener
	policies  []model.Policy
}

// portsOf groups the listeners whose protocol is known.
func portsOf(listeners []*listener) []*port {
	var ports []*port
	for _, l := range listeners {
		if routeKindOf(l.Protocol) == "" {
			continue
		}
		i := slices.IndexFunc(ports, func(p *port) bool { return p.Port == l.port() })
		if i < 0 {
			i = len(ports)
			ports = append(ports, &port{Port: l.port()})
		}
		ports[i].listeners = append(ports[i].listeners, l)
	}

	for _, p := range ports {
		slices.SortStableFunc(p.listeners, func(a, b *listener) int { return compareHostnames(a.host, b.host) })
	}
	return ports
}

// findConflicts refuses all listeners among which a connection or a request could not be assigned. None of them wins.
func (p *port) findConflicts() {
	for _, l := range p.listeners {
		for _, other := range p.listeners {
			if other != l {
				l.compareWith(other)
			}
		}
	}
}

func (l *listener) compareWith(other *listener) {
	modesDiffer := l.Protocol == v1.TLSProtocolType && l.terminatesTLS() != other.terminatesTLS()
	switch {
	case l.Protocol != other.Protocol || modesDiffer:
		err := fault.Errorf("the listener %s has the port %s too, with another protocol or TLS mode", other.Name, l.port()).
			WithFix("give each a port of its own")
		l.conflict = newProblem(v1.ListenerReasonProtocolConflict, err)
		l.refusal, l.kind = l.conflict, ""
	case l.host == other.host && l.conflict == nil:
		err := fault.Errorf("the listener %s has the same port and hostname", other.Name).WithFix("remove one of them")
		l.conflict = newProblem(v1.ListenerReasonHostnameConflict, err)
		l.refusal = l.conflict
	case l.Protocol == v1.HTTPSProtocolType && l.host.overlaps(other.host):
		err := fmt.Errorf("the hostname overlaps that of the listener %s; the Host header decides between them", other.Name)
		l.overlap = newProblem(v1.ListenerReasonOverlappingHostnames, err)
	}
}

// octaviaListener describes a port on which some listener is served. All its listeners then have one protocol.
func (b *builder) octaviaListener(p *port, spec frontend.ParametersSpec) model.Listener {
	result := model.Listener{Protocol: string(p.Transport), PortNumber: p.Number, Timeouts: spec.ListenerTimeouts()}
	protocol := p.listeners[0].Protocol
	if !isHTTP(protocol) {
		result.PoolKey = b.layer4Pool(p)
		return result
	}

	result.Protocol = model.HTTP
	result.PoolKey = b.pools.Answer(responder.NotFound)
	result.Policies = p.policies
	result.ForwardedFor, result.ForwardedProto = true, true
	if protocol == v1.HTTPSProtocolType {
		result.Protocol = model.TerminatedHTTPS
		result.Certificates = p.certificates()
	}
	return result
}

// certificates starts with those of the widest listener, since a client that names no known host gets the first.
func (p *port) certificates() []model.Certificate {
	widestFirst := slices.Clone(p.listeners)
	slices.SortStableFunc(widestFirst, func(a, b *listener) int { return compareHostnames(b.host, a.host) })

	var all []model.Certificate
	seen := map[string]bool{}
	for _, l := range widestFirst {
		for _, certificate := range l.certificates {
			if l.isServed() && !seen[certificate.Source] {
				seen[certificate.Source] = true
				all = append(all, certificate)
			}
		}
	}
	return all
}
