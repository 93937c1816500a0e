package infra

import (
	"net/netip"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// chooseExposure decides, once, what stands in front of the API.
func (b *builder) chooseExposure() {
	b.layout.API = b.spec.API
	service, asked, count := b.offer.loadBalancerService(), b.spec.API.LoadBalancer, b.spec.ControlPlane().Count
	if b.record.Has(kindLoadBalancer, kindFloatingIP, kindServer) {
		if b.layout.Exposure == spec.None && count > 1 {
			b.Problems.Addf("the cluster was built without a load balancer, so it can have one control plane server, not %d: put the count back", count)
		}
		return
	}

	private := b.staysPrivate(b.spec.Network, b.spec.API)
	b.layout.LoadBalancers, b.layout.FixedAddress, b.layout.VIP = string(service), false, netip.Addr{}
	switch {
	case service == "" || asked == spec.None:
		b.layout.Exposure, b.layout.LoadBalancers, b.layout.FixedAddress = spec.None, "", private
	case asked == spec.Auto && private:
		b.layout.Exposure = spec.Internal
		b.Warnf("subnet %q can have no floating IP, so the API's load balancer is internal: run cleat where that subnet is in reach", b.spec.Network.Subnet)
	case asked == spec.Auto:
		b.layout.Exposure = spec.Public
	default:
		b.layout.Exposure = asked
	}
	if b.layout.Exposure == spec.None {
		b.explainNoLoadBalancer()
	}
}

// explainNoLoadBalancer says what follows from having no load balancer, or why that does not do.
func (b *builder) explainNoLoadBalancer() {
	const lack = "the cloud has no load balancer service (neither Octavia nor Neutron LBaaS v2)"
	switch asked, count := b.spec.API.LoadBalancer, b.spec.ControlPlane().Count; {
	case count > 1 && b.layout.FixedAddress:
		b.Problems.Addf("%s, which %d control plane servers need: set that count to 1, and the API is at that server's fixed address", lack, count)
	case count > 1:
		b.Problems.Addf("%s, which %d control plane servers need: the alternative is one control plane server with a floating IP, so set that count to 1", lack, count)
	case asked == spec.Public:
		b.Problems.Addf("%s, but api.loadBalancer is %s: set it to none, for a floating IP on the control plane server", lack, asked)
	case b.layout.FixedAddress:
		b.Warnf("with no load balancer and no floating IP, the API is at the fixed address of the one control plane server: " +
			"run cleat where that address is in reach, and note that this server can never be replaced or upgraded")
	case asked == spec.Auto:
		b.Warnf("%s: the API is on a floating IP of the one control plane server", lack)
	}
}

// staysPrivate reports whether the API does without a floating IP: by choice, or since none is asked for and the
// subnet can have none.
func (v *view) staysPrivate(network spec.Network, api spec.API) bool {
	asksForOne := api.LoadBalancer == spec.Public || network.External != "" || api.FloatingIP != "" || api.FloatingSubnet != ""
	return api.LoadBalancer == spec.Internal || (!asksForOne && network.Subnet != "" && v.lacksFloatingIPs())
}

// lacksFloatingIPs reports whether no floating IP can lead to the cluster's subnet: the project sees no external
// network, or the subnet is on one itself.
func (v *view) lacksFloatingIPs() bool {
	network, listed := v.network()
	router, _ := v.router()
	if !listed || router.Gateway.NetworkID != "" {
		return false
	}
	return network.External || !slices.ContainsFunc(v.networks, func(n openstack.Network) bool { return n.External })
}

// noteFixedAddress notes the control plane server's address as the API's, if that has no other.
func noteFixedAddress(record *state.Record) {
	if machine, _ := frontMachine(record); record.Layout.FixedAddress && machine.Address.IsValid() {
		record.Layout.VIP = machine.Address
	}
}

// fixedAddressMoves reports whether the servers that exist call the API at an address that it has lost, since the
// control plane server has failed before the cluster was founded. Its successor gets another address.
func (b *builder) fixedAddressMoves() bool {
	machine, _ := frontMachine(b.record)
	return b.layout.FixedAddress && !b.record.Initialised && b.idOf(keyOf(kindPort, machine.Name)) == ""
}

// checkReplaceable refuses a successor for the server whose own address is the API's.
func (b *builder) checkReplaceable() {
	old := b.record.Machine(b.Replace)
	if b.layout.FixedAddress && old != nil && old.Role == spec.ControlPlane {
		b.Problems.Addf("server %s cannot be replaced, since every Node calls the API at its fixed address %s: "+
			"limit the rolling update to the workers with --instance-group, or create another cluster", old.Name, b.layout.VIP)
	}
}
