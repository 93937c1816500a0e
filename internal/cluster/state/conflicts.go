package state

import (
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

// Has reports whether the cluster has, or may have, a resource of one of these kinds, such as "server".
func (r *Record) Has(kinds ...string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(r.Resources)), func(key string) bool {
		kind, _, _ := strings.Cut(key, "/")
		return slices.Contains(kinds, kind)
	})
}

// pinsAllocatedAddress reports whether a spec names, for the first time, the floating IP that cleat has allocated for
// the API. That is how an operator keeps the address beyond the cluster's life.
func (r *Record) pinsAllocatedAddress(c *spec.Cluster) bool {
	layout := r.Layout
	wasAllocated := layout.API.FloatingIP == "" && layout.PublicAddress.IsValid()
	return wasAllocated && c.API.FloatingIP == layout.PublicAddress.String()
}

// Conflicts lists what a spec changes although something is built on it. Until then any field may change, so that
// a wrong value can be corrected after a failed run.
func (r *Record) Conflicts(c *spec.Cluster) (problems spec.Problems) {
	for _, field := range slices.Concat(r.networkFields(c), r.apiFields(c)) {
		if field.inUse && field.built != field.wanted {
			problems.Add(fault.
				Errorf("%s cannot change from %q to %q, since the cluster is built on it", field.name, field.built, field.wanted).
				WithSetting(field.name).WithFix("put it back, or create another cluster"))
		}
	}

	if !r.Has("server") {
		return problems
	}
	for _, m := range r.Machines {
		isInCluster := m.Stage != Planned && !m.Stage.Reached(Leaving)
		if isInCluster && changesRole(c, m) {
			problems.Add(fault.Errorf("group %q has servers with the role %s", m.Group, m.Role).
				WithSetting(spec.GroupField(m.Group, "role")).WithFix("keep that name and role"))
		}
	}
	return problems
}

// changesRole reports whether a spec gives a machine's group another role, or drops the control plane's group.
func changesRole(c *spec.Cluster, m Machine) bool {
	group, found := c.Group(m.Group)
	if !found {
		return m.IsControlPlane()
	}
	return group.Role != m.Role
}

// fixedField is a field of the spec that cannot change while something is built on its value.
type fixedField struct {
	name          string
	built, wanted string
	inUse         bool
}

func (r *Record) hasServers() bool { return r.Has("server") || r.Initialised }

func (r *Record) networkFields(c *spec.Cluster) []fixedField {
	built, wanted := r.Layout.Network, c.Network
	subnetInUse := r.hasServers() || r.Has("subnet", "port", "load-balancer", "router-interface")
	networkInUse := subnetInUse || r.Has("network")

	return []fixedField{
		{name: "network.external", built: built.External, wanted: wanted.External, inUse: r.Has("router", "floating-ip")},
		{name: "network.externalSubnet", built: built.ExternalSubnet, wanted: wanted.ExternalSubnet, inUse: r.Has("router")},
		{name: "network.network", built: built.Network, wanted: wanted.Network, inUse: networkInUse},
		{name: "network.subnet", built: built.Subnet, wanted: wanted.Subnet, inUse: networkInUse},
		{name: "network.cidr", built: built.CIDR, wanted: wanted.CIDR, inUse: subnetInUse},
		{name: "network.router", built: built.Router, wanted: wanted.Router, inUse: r.Has("router", "router-interface")},
		{name: "network.podCIDR", built: built.PodCIDR, wanted: wanted.PodCIDR, inUse: r.hasServers()},
		{name: "network.serviceCIDR", built: built.ServiceCIDR, wanted: wanted.ServiceCIDR, inUse: r.hasServers()},
	}
}

func (r *Record) apiFields(c *spec.Cluster) []fixedField {
	built, wanted := r.Layout.API, c.API
	hasLoadBalancer := r.Resources["load-balancer"].ID != ""
	hasFloatingIP := r.Resources["floating-ip"].ID != ""

	// The spec may change from auto to what auto has chosen.
	isExposed := r.hasServers() || r.Has("load-balancer", "floating-ip")
	exposureIsFixed := isExposed && wanted.LoadBalancer != r.Layout.Exposure

	// The API servers' certificates name the public address, or lack one for good.
	addressIsCertified := r.hasServers() && r.Layout.PublicAddress.IsValid()
	staysPrivate := r.hasServers() && !r.Layout.HasFloatingIP()
	hasAddress := addressIsCertified || hasFloatingIP
	movesAddress := hasAddress && !r.pinsAllocatedAddress(c)

	return []fixedField{
		{
			name: "api.loadBalancer", built: string(built.LoadBalancer), wanted: string(wanted.LoadBalancer),
			inUse: exposureIsFixed,
		},
		{name: "api.provider", built: built.Provider, wanted: wanted.Provider, inUse: hasLoadBalancer || r.Initialised},
		{name: "api.floatingIP", built: built.FloatingIP, wanted: wanted.FloatingIP, inUse: staysPrivate || movesAddress},
		{name: "api.floatingSubnet", built: built.FloatingSubnet, wanted: wanted.FloatingSubnet, inUse: hasFloatingIP},
	}
}
