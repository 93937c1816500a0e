package lb

import (
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// features says what one version and provider of Octavia can do.
type features struct {
	version openstack.Version
	// A vendor's provider is neither of these two. It is taken to do what amphora does.
	ovn     bool
	amphora bool
	// userVIPGroups is set for a load balancer with vip_sg_ids, whose listeners take no source ranges.
	userVIPGroups bool
}

func newFeatures(version openstack.Version, provider string) features {
	return features{version: version, ovn: provider == providerOVN, amphora: isAmphora(provider)}
}

// notOVNSince is for what Octavia 2.minor has brought, and the ovn provider lacks.
func (f features) notOVNSince(minor int) bool { return !f.ovn && f.version.AtLeast(2, minor) }

func (f features) timeouts() bool       { return f.notOVNSince(1) }
func (f features) tags() bool           { return f.version.AtLeast(2, 5) }
func (f features) flavors() bool        { return f.notOVNSince(6) }
func (f features) allowedCIDRs() bool   { return f.notOVNSince(12) && !f.userVIPGroups }
func (f features) zones() bool          { return f.notOVNSince(14) }
func (f features) proxyV2() bool        { return f.notOVNSince(22) }
func (f features) sctp() bool           { return f.version.AtLeast(2, 23) }
func (f features) additionalVIPs() bool { return f.version.AtLeast(2, 26) }
func (f features) weights() bool        { return !f.ovn }

// versionIsHidden reports whether the cloud shows no more than that it has version 2.
func (f features) versionIsHidden() bool { return f.version == openstack.Version{Major: 2} }

// mixedCIDRs reports whether an allow list may have both families. The first release with additional VIPs takes only
// that of the primary VIP.
func (f features) mixedCIDRs() bool { return f.notOVNSince(27) }

// backups reports whether a pool can have backup members. An amphora forwards UDP and SCTP without HAProxy, which is
// what knows them.
func (f features) backups(transport model.Transport) bool {
	return f.amphora && f.version.AtLeast(2, 1) && transport == model.TCP
}

func (f features) monitors(transport model.Transport) bool { return !f.ovn || transport != model.SCTP }

// httpMonitor reports whether a pool can have a monitor that probes another port by HTTP.
func (f features) httpMonitor(transport model.Transport) bool {
	if transport == model.UDP {
		return f.notOVNSince(16)
	}
	return !f.ovn
}

// monitorFindsPods reports whether a monitor can tell the Nodes with a pod of a Local Service from the others.
func (f features) monitorFindsPods(transport model.Transport) bool {
	return transport == model.TCP || f.httpMonitor(transport)
}

// translatesFamilies reports whether a client of one family can reach a member of the other, as through a proxy.
func (f features) translatesFamilies(transport model.Transport) bool {
	return !f.ovn && transport == model.TCP
}

func (f features) String() string {
	if f.ovn {
		return "Octavia " + f.version.String() + " with the ovn provider"
	}
	return "Octavia " + f.version.String()
}

// Capabilities says what load balancers can do with one version and provider of Octavia.
type Capabilities struct {
	Sharing      bool
	Flavors      bool
	Zones        bool
	SourceRanges bool
	Timeouts     bool
	ProxyV2      bool
	SCTP         bool
	DualStack    bool
	// Layer7 covers HTTP headers, TLS termination and the PROXY protocol.
	Layer7 bool
	// Weights tells that members can have different weights.
	Weights bool
}

// CapabilitiesOf gives the answers that plans go by.
func CapabilitiesOf(version openstack.Version, provider string) Capabilities {
	f := newFeatures(version, provider)
	return Capabilities{
		Sharing:      f.tags(),
		Flavors:      f.flavors(),
		Zones:        f.zones(),
		SourceRanges: f.allowedCIDRs(),
		Timeouts:     f.timeouts(),
		ProxyV2:      f.proxyV2(),
		SCTP:         f.sctp(),
		DualStack:    f.additionalVIPs(),
		Layer7:       !f.ovn,
		Weights:      f.weights(),
	}
}
