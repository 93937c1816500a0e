package lb

import "cleat/internal/openstack"

// Capabilities says what load balancers can do with one version and provider of Octavia.
type Capabilities struct {
	Sharing, Flavors, Zones, SourceRanges, Timeouts, ProxyV2, SCTP, DualStack bool
	// Layer7 covers HTTP headers, TLS termination and the PROXY protocol.
	Layer7 bool
}

// CapabilitiesOf gives the answers that plans go by.
func CapabilitiesOf(version openstack.Version, provider string) Capabilities {
	f := newFeatures(version, provider)
	return Capabilities{
		Sharing: f.tags(), Flavors: f.flavors(), Zones: f.zones(), SourceRanges: f.allowedCIDRs(), Timeouts: f.timeouts(),
		ProxyV2: f.proxyV2(), SCTP: f.sctp(), DualStack: f.additionalVIPs(), Layer7: !f.ovn,
	}
}
