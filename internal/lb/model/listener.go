package model

import (
	"net/netip"
	"strconv"
	"strings"
)

// Family is a version of IP. The values are those of Kubernetes' ipFamilies and of Neutron's ethertype.
type Family string

// The families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// FamilyOf returns the family of an address.
func FamilyOf(address netip.Addr) Family {
	if address.Is4() {
		return IPv4
	}
	return IPv6
}

// Everyone returns the range of all addresses of the family.
func (f Family) Everyone() netip.Prefix {
	if f == IPv4 {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
}

// Transport is a protocol with port numbers of its own. Each is also a protocol of listeners and pools.
type Transport string

// The transports.
const (
	TCP  Transport = "TCP"
	UDP  Transport = "UDP"
	SCTP Transport = "SCTP"
)

// Octavia's protocols that run over TCP.
const (
	HTTP            = "HTTP"
	TerminatedHTTPS = "TERMINATED_HTTPS"
	Proxy           = "PROXY"
	ProxyV2         = "PROXYV2"
)

// TransportOf returns the transport that carries one of Octavia's protocols.
func TransportOf(protocol string) Transport {
	if transport := Transport(protocol); transport == UDP || transport == SCTP {
		return transport
	}
	return TCP
}

// Port is a port number with its transport. At most one listener of a load balancer holds each.
type Port struct {
	Transport Transport
	Number    int
}

// PortOf returns the port that a listener with that protocol and number holds.
func PortOf(protocol string, number int) Port {
	return Port{Transport: TransportOf(protocol), Number: number}
}

// String gives a port as in "80/TCP".
func (p Port) String() string { return strconv.Itoa(p.Number) + "/" + string(p.Transport) }

// IsPort reports whether a text is one that Port.String gives, as the key of a dedicated pool usually is.
func IsPort(text string) bool {
	number, transport, _ := strings.Cut(text, "/")
	_, err := strconv.Atoi(number)
	return err == nil && string(TransportOf(transport)) == transport
}

// Listener takes the connections to one port.
type Listener struct {
	// Protocol is a Transport, HTTP or TerminatedHTTPS.
	Protocol   string
	PortNumber int
	// PoolKey is the Key of the pool that gets the connections, or the requests that no policy matches. If it is empty,
	// the listener has no such pool: it answers those requests with 503, and serves no other connection.
	PoolKey string
	// Policies route the requests of an HTTP or TerminatedHTTPS listener. No two have the same rules.
	Policies []Policy

	// TLSRef is the certificate of a TerminatedHTTPS listener, as a reference to Barbican that the user supplies.
	TLSRef string
	// Certificates take the place of TLSRef. A client gets the one for the name that it asks for, or else the first.
	// A listener is not created while none of them is readable.
	Certificates []Certificate
	// ForwardedFor adds the header X-Forwarded-For to HTTP requests.
	ForwardedFor bool
	// ForwardedProto adds X-Forwarded-Proto and X-Forwarded-Port. Without it, these two are left as they are.
	ForwardedProto bool
	// ConnectionLimit is nil for no limit.
	ConnectionLimit *int
	// Timeouts is nil for DefaultTimeouts. They apply only over TCP.
	Timeouts *Timeouts
}

// Port returns the port that identifies the listener.
func (l Listener) Port() Port { return PortOf(l.Protocol, l.PortNumber) }

// Timeouts are a listener's time limits, in milliseconds.
type Timeouts struct {
	ClientData    int
	MemberData    int
	MemberConnect int
	TCPInspect    int
}

// DefaultTimeouts returns Octavia's usual limits.
func DefaultTimeouts() Timeouts {
	return Timeouts{ClientData: 50000, MemberData: 50000, MemberConnect: 5000}
}
