package service

import (
	"cmp"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

const maxPorts = 1000

// readPorts gives each port of the Service a listener and a pool of its own, in the order of spec.ports.
func (r *reader) readPorts() {
	r.checkPorts()
	if mayHoldSecret(r.values.tlsRef) {
		r.refuse(fault.Errorf("default-tls-container-ref holds a key or a login, which is not shown here").
			WithFix("use the reference of a Barbican container or secret"))
		r.values.tlsRef = ""
	}

	timeouts := r.givenTimeouts()
	for _, port := range r.service.Spec.Ports {
		listener := r.listenerFor(port)
		listener.Timeouts = timeouts
		r.want.Listeners = append(r.want.Listeners, listener)
		r.want.Pools = append(r.want.Pools, r.poolFor(port, listener))
	}
}

func (r *reader) checkPorts() {
	if r.proxyProtocol() != "" && r.values.forwardedFor {
		r.refuse(fault.Errorf("annotations %[1]sproxy-protocol and %[1]sx-forwarded-for exclude each other", Prefix).
			WithFix("remove one"))
	}

	switch count := len(r.service.Spec.Ports); {
	case count == 0:
		r.refuse(fault.Errorf("the Service has no ports").WithFix("add one to spec.ports"))
	case count > maxPorts:
		r.refuse(fault.Errorf("the Service has %d ports, and the limit is %d", count, maxPorts).
			WithFix("use several Services"))
	}
}

// listenerFor applies TLS and HTTP to TCP ports only, so that a Service can have UDP ports beside them.
func (r *reader) listenerFor(port corev1.ServicePort) model.Listener {
	listener := model.Listener{
		Protocol:        string(cmp.Or(port.Protocol, corev1.ProtocolTCP)),
		PortNumber:      int(port.Port),
		ConnectionLimit: &r.values.connectionLimit,
	}
	listener.PoolKey = listener.Port().String()
	if listener.Port().Transport != model.TCP {
		return listener
	}

	listener.TLSRef = r.values.tlsRef
	listener.ForwardedFor = r.values.forwardedFor
	switch {
	case listener.TLSRef != "":
		listener.Protocol = model.TerminatedHTTPS
	case listener.ForwardedFor:
		listener.Protocol = model.HTTP
	}
	return listener
}

func (r *reader) poolFor(port corev1.ServicePort, listener model.Listener) model.Pool {
	pool := model.Pool{
		Key:       listener.PoolKey,
		Dedicated: true,
		Protocol:  r.poolProtocol(listener),
		Algorithm: r.algorithm(),
		Affinity:  r.service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
		Monitor:   r.values.monitor,
		OnNodes:   true,
		NodePort:  int(port.NodePort),
	}
	pool.Monitor.Explicit = r.given[MonitorAnnotation]
	// With externalTrafficPolicy Local, a monitor keeps traffic off the Nodes without a pod.
	pool.Monitor.Advised = IsLocal(r.service) && !pool.Monitor.Explicit
	return pool
}

func (r *reader) poolProtocol(listener model.Listener) string {
	switch {
	case listener.Port().Transport != model.TCP:
		return listener.Protocol
	case r.proxyProtocol() != "":
		return r.proxyProtocol()
	case listener.Protocol == model.TerminatedHTTPS:
		return model.HTTP
	default:
		return listener.Protocol
	}
}

// proxyProtocol returns Octavia's name for the version that the annotation asks for, or "".
func (r *reader) proxyProtocol() string {
	switch r.values.proxyProtocol {
	case "true", "v1":
		return model.Proxy
	case "v2":
		return model.ProxyV2
	default:
		return ""
	}
}

func expectsProxyHeader(pool model.Pool) bool {
	return pool.Protocol == model.Proxy || pool.Protocol == model.ProxyV2
}

// algorithm leaves the choice to the provider if ROUND_ROBIN is only inherited, since the ovn provider lacks that one.
func (r *reader) algorithm() string {
	if r.values.method == "ROUND_ROBIN" && !r.given[MethodAnnotation] {
		return ""
	}
	return r.values.method
}

// givenTimeouts returns nil unless the Service sets one of them.
func (r *reader) givenTimeouts() *model.Timeouts {
	for key := range r.given {
		if strings.HasPrefix(key, Prefix+"timeout-") {
			return &r.values.timeouts
		}
	}
	return nil
}

// mayHoldSecret reports whether a certificate reference is a pasted key, or a URL with a password.
// Such a text must not be sent, because the cloud quotes it in errors, which become Events.
func mayHoldSecret(ref string) bool {
	parsed, err := url.Parse(ref)
	hasLogin := err == nil && parsed.User != nil
	return hasLogin || strings.Contains(ref, "-----BEGIN")
}
