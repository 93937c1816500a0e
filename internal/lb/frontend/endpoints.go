package frontend

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// endpointsOf returns the members that should get a backend's new connections, and those that only finish theirs.
func (p *Pools) endpointsOf(backend servicePort) (active, draining []model.Member) {
	ready := map[netip.AddrPort]model.Member{}
	terminating := map[netip.AddrPort]model.Member{}
	for _, slice := range p.env.Cluster.EndpointSlices(backend.name()) {
		port, found := portIn(slice, backend.port)
		if !found || model.Family(slice.AddressType) != p.family {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			member, usable := p.memberFor(endpoint, port)
			switch {
			case usable && lbservice.IsReady(endpoint):
				ready[member.Address] = member
			case usable && lbservice.AnswersWhileTerminating(endpoint.Conditions):
				terminating[member.Address] = member
			}
		}
	}

	// Like kube-proxy, fall back on the pods that are terminating.
	if len(ready) == 0 {
		return slices.Collect(maps.Values(terminating)), nil
	}
	return slices.Collect(maps.Values(ready)), slices.Collect(maps.Values(terminating))
}

func portIn(slice *discoveryv1.EndpointSlice, want corev1.ServicePort) (uint16, bool) {
	for _, port := range slice.Ports {
		matches := valueOr(port.Name, "") == want.Name && valueOr(port.Protocol, corev1.ProtocolTCP) == want.Protocol
		if number := valueOr(port.Port, 0); matches && number > 0 && number <= 65535 {
			return uint16(number), true
		}
	}
	return 0, false
}

// memberFor refuses loopback and link-local addresses, which would publish the amphora itself or the metadata service.
func (p *Pools) memberFor(endpoint discoveryv1.Endpoint, port uint16) (model.Member, bool) {
	if len(endpoint.Addresses) == 0 {
		return model.Member{}, false
	}
	address, err := netip.ParseAddr(endpoint.Addresses[0]) // the API gives the others no meaning
	isPlain := err == nil && address.Zone() == "" && !address.Is4In6()
	if !isPlain || !address.IsGlobalUnicast() || model.FamilyOf(address) != p.family {
		return model.Member{}, false
	}

	member := model.Member{
		Name:       address.String(),
		Address:    netip.AddrPortFrom(address, port),
		BehindNode: endpoint.NodeName != nil || p.isOnNode(address),
	}
	if endpoint.TargetRef != nil && endpoint.TargetRef.Name != "" {
		member.Name = endpoint.TargetRef.Name
	}
	return member, true
}

func (p *Pools) isOnNode(address netip.Addr) bool {
	holdsAddress := func(pods netip.Prefix) bool { return pods.Contains(address) }
	return slices.ContainsFunc(p.nodes, func(node model.Node) bool {
		return slices.Contains(node.Addresses, address) || slices.ContainsFunc(node.PodRanges, holdsAddress)
	})
}

// hasNoPods reports whether a Service is known to have no pod at all, not even one that starts or stops.
// Kubernetes keeps an empty EndpointSlice for such a Service, so without any slice nothing is known yet.
func (p *Pools) hasNoPods(backend servicePort) bool {
	endpointSlices := p.env.Cluster.EndpointSlices(backend.name())
	hasEndpoints := func(slice *discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) > 0 }
	return len(endpointSlices) > 0 && !slices.ContainsFunc(endpointSlices, hasEndpoints)
}
