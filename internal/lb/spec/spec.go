// Package spec says what a Service asks of its load balancer. It is pure: it knows the Service, the Nodes and
// the configuration, and nothing of the cloud.
package spec

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Spec is a Service's wishes, with the configuration filled in.
type Spec struct {
	Names

	// LoadBalancerID is the load balancer that the annotation points at.
	LoadBalancerID string
	// SharedWith holds the other namespaces whose Services may join this Service's load balancer.
	SharedWith Namespaces
	// Published holds the addresses in the status; Recorded is the one in the address annotation.
	Published []netip.Addr
	Recorded  netip.Addr
	// HasStatus tells that this very object has been given an address or a hostname; a copy of it has not.
	HasStatus bool

	Families []corev1.IPFamily
	Internal bool
	// InternalIsBlank tells that the internal annotation is there without a value, as a template leaves it.
	InternalIsBlank bool
	RequestedIP     netip.Addr
	Placement       Placement
	Floating        Floating

	Ports           []Port
	SourceRanges    []netip.Prefix
	RangesBroken    bool // they could not all be read, and SourceRanges is empty
	Selector        Selector
	Method          string
	Affinity        bool
	ConnectionLimit int
	Timeouts        Timeouts
	Monitor         Monitor
	HealthCheckPort int
	// Local is set for externalTrafficPolicy Local.
	Local bool
	// Endpoints are not part of the Service, and Build leaves them out. EndpointsErr says why they are not known.
	Endpoints    Endpoints
	EndpointsErr error
	Hostname     string
	// ApplyHeld asks for the changes that a takeover holds back.
	ApplyHeld bool

	// Problems are requests that cannot be met; each names the setting and what it accepts.
	Problems []error
	// PlacementDoubts are misspellings of what chooses the networks or Nodes. They count as Problems until the
	// Service has its address. Unknown describes them too.
	PlacementDoubts []error
	// Unknown describes annotations that look like ours but are not.
	Unknown []string
	// Given holds the keys of the annotations that the Service sets.
	Given map[string]bool
}

// Placement is what Octavia fixes when it creates a load balancer, and the members' subnet.
type Placement struct {
	SubnetID, NetworkID, PortID, MemberSubnetID string
	FlavorID, Zone                              string
}

// Floating says where a floating IP comes from.
type Floating struct {
	NetworkID, SubnetID string
	Subnets             SubnetFilter
	Keep                bool
}

// Port is one port of the Service, with the options that its protocol can carry.
type Port struct {
	Index            int
	Transport        corev1.Protocol
	Number, NodePort int

	ListenerProtocol, PoolProtocol string
	TLSRef                         string
	ForwardedFor                   bool
}

// Octavia's protocols beyond TCP, UDP and SCTP.
const (
	HTTP            = "HTTP"
	TerminatedHTTPS = "TERMINATED_HTTPS"
	Proxy           = "PROXY"
	ProxyV2         = "PROXYV2"
)

// Timeouts are a listener's time limits, in milliseconds.
type Timeouts struct{ ClientData, MemberData, MemberConnect, TCPInspect int }

// Monitor is the health check, with times in seconds.
type Monitor struct {
	Enabled bool
	// Advised is set for externalTrafficPolicy Local, unless the Service turns monitors off.
	Advised                                    bool
	Delay, Timeout, MaxRetries, MaxRetriesDown int
}

// Served reports whether clients may have been given an address.
func (s *Spec) Served() bool { return s.HasStatus || s.Recorded.IsValid() }

// PointsAt reports whether the Service names an address as its own.
func (s *Spec) PointsAt(address netip.Addr) bool {
	return address.IsValid() && (address == s.Recorded || slices.Contains(s.Published, address))
}

// UsesProxyProtocol reports whether members expect a PROXY header.
func (s *Spec) UsesProxyProtocol() bool {
	return slices.ContainsFunc(s.Ports, func(p Port) bool { return p.PoolProtocol == Proxy || p.PoolProtocol == ProxyV2 })
}

// FamilyOf returns the family of an address.
func FamilyOf(address netip.Addr) corev1.IPFamily {
	if address.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}
