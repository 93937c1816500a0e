package infra

import (
	"net/netip"
	"slices"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// apiEndpoint returns where the servers reach the API.
func apiEndpoint(layout state.Layout) netip.AddrPort {
	if layout.Exposure == spec.None && !layout.FixedAddress {
		return netip.AddrPortFrom(layout.PublicAddress, APIPort)
	}
	return netip.AddrPortFrom(layout.VIP, APIPort)
}

// chooseExposure decides, once, what stands in front of the API.
func (b *buildPlanner) chooseExposure() {
	b.layout.API = b.spec.API
	isDecided := b.record.Has(kindLoadBalancer, kindFloatingIP, kindServer)
	if isDecided {
		if count := b.spec.ControlPlane().Count; b.layout.Exposure == spec.None && count > 1 {
			b.plan.addProblem(fault.
				Errorf("the cluster was built without a load balancer, so it can have one control plane server, not %d", count).
				WithFix("put the count back"))
		}
		return
	}

	service, asked := b.capabilities.loadBalancerService(), b.spec.API.LoadBalancer
	private := b.observed.apiIsPrivate(b.spec.Network, b.spec.API)
	b.layout.LoadBalancers, b.layout.FixedAddress, b.layout.VIP = string(service), false, netip.Addr{}
	switch {
	case service == "" || asked == spec.None:
		b.layout.Exposure, b.layout.LoadBalancers, b.layout.FixedAddress = spec.None, "", private
		b.explainNoLoadBalancer()
	case asked == spec.Auto && private:
		b.layout.Exposure = spec.Internal
		b.plan.Warnf("subnet %q can have no floating IP, so the API's load balancer is internal: "+
			"run cleat where that subnet is in reach", b.spec.Network.Subnet)
	case asked == spec.Auto:
		b.layout.Exposure = spec.Public
	default:
		b.layout.Exposure = asked
	}
}

// explainNoLoadBalancer says what follows from having no load balancer, or why that does not do.
func (b *buildPlanner) explainNoLoadBalancer() {
	const lack = "the cloud has no load balancer service (neither Octavia nor Neutron LBaaS v2)"
	switch asked, count := b.spec.API.LoadBalancer, b.spec.ControlPlane().Count; {
	case count > 1:
		fix := "the alternative is one control plane server with a floating IP, so set that count to 1"
		if b.layout.FixedAddress {
			fix = "set that count to 1, and the API is at that server's fixed address"
		}
		b.plan.addProblem(fault.Errorf("%s, which %d control plane servers need", lack, count).WithFix("%s", fix))
	case asked == spec.Public:
		b.plan.addProblem(fault.
			Errorf("%s, but api.loadBalancer is %s", lack, asked).
			WithSetting("api.loadBalancer").
			WithFix("set it to none, for a floating IP on the control plane server"))
	case b.layout.FixedAddress:
		b.plan.Warnf("with no load balancer and no floating IP, the API is at the fixed address of the one control plane " +
			"server: run cleat where that address is in reach, and note that this server can never be replaced or upgraded")
	case asked == spec.Auto:
		b.plan.Warnf("%s: the API is on a floating IP of the one control plane server", lack)
	}
}

// apiIsPrivate reports whether the API does without a floating IP: by choice, or since none is asked for and the
// user's subnet can have none.
func (o *observation) apiIsPrivate(network spec.Network, api spec.API) bool {
	asksForOne := api.LoadBalancer == spec.Public || network.External != "" ||
		api.FloatingIP != "" || api.FloatingSubnet != ""
	isPrivateByDefault := !asksForOne && network.Subnet != "" && o.cannotHaveFloatingIPs()
	return api.LoadBalancer == spec.Internal || isPrivateByDefault
}

// cannotHaveFloatingIPs reports whether no floating IP can lead to the cluster's subnet: the project sees no external
// network, or the subnet is on one itself.
func (o *observation) cannotHaveFloatingIPs() bool {
	network, listed := o.clusterNetwork()
	router, _ := o.clusterRouter()
	if !listed || router.Gateway.NetworkID != "" {
		return false
	}
	return network.External || !slices.ContainsFunc(o.networks, isExternal)
}

func isExternal(network openstack.Network) bool { return network.External }

// recordFixedAddress notes the control plane server's address as the API's, if that has no other.
func recordFixedAddress(record *state.Record) {
	machine, _ := machineset.APIMachine(record.Machines)
	if record.Layout.FixedAddress && machine.Address.IsValid() {
		record.Layout.VIP = machine.Address
	}
}
