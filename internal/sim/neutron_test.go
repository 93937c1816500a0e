package sim_test

import (
	"testing"

	"cleat/internal/sim"
)

const (
	newFloatingIP = "POST /network/v2.0/floatingips"
	onNetwork     = `{"floatingip": {"floating_network_id": %q}}`
	twoRoutes     = `{"router": {"routes": [{"destination": "10.244.0.0/24", "nexthop": "10.0.0.5"},
		{"destination": "fd00:244::/64", "nexthop": "fd00:10::5"}]}}`
)

func TestNeutronRefusesWhatExceedsAQuota(t *testing.T) {
	c := newClient(t, sim.Options{Quotas: sim.Quotas{FloatingIPs: 1, SecurityGroups: 1, Routes: 2}})
	seed := c.Seed()
	c.AddFloatingIP(sim.FloatingIPSpec{ProjectID: c.AddProject("other").ID})
	c.expect(201, "", newFloatingIP, onNetwork, seed.PublicNetworkID)
	c.expect(409, "Quota exceeded for resources: ['floatingip']", newFloatingIP, onNetwork, seed.PublicNetworkID)
	c.expect(409, "OverQuota", "POST "+groups, newGroup)

	c.AddRoutes(seed.RouterID, sim.Route{Destination: "192.0.2.0/24", NextHop: "10.0.0.9"})
	c.expect(400, "RoutesExhausted", "PUT /network/v2.0/routers/"+seed.RouterID+"/add_extraroutes", twoRoutes)
	same(t, "routes after the refusal", len(c.Router(seed.RouterID).Routes), 1)
}

func TestAMissingExtensionTakesItsRoutesAndAttributesAway(t *testing.T) {
	c := newClient(t, sim.Options{Extensions: []string{"router", "extraroute"}})
	router := "PUT /network/v2.0/routers/" + c.Seed().RouterID
	port := "PUT /network/v2.0/ports/" + c.AddPort(sim.PortSpec{}).ID
	c.expect(404, "", router+"/add_extraroutes", twoRoutes)
	c.expect(200, "10.244.0.0/24", router, twoRoutes)
	c.expect(400, "Unrecognized attribute(s) 'allowed_address_pairs'", port, `{"port": {"allowed_address_pairs": []}}`)
	c.expect(404, "", port+"/tags/a", "")
}

func TestFloatingAddressesRunOutAndComeRound(t *testing.T) {
	c := newClient(t, sim.Options{})
	small := c.AddNetwork(sim.NetworkSpec{External: true}).ID
	c.AddSubnet(sim.SubnetSpec{NetworkID: small, CIDR: "192.0.2.0/29"})
	released := c.AddFloatingIP(sim.FloatingIPSpec{NetworkID: small})
	c.expect(204, "", "DELETE /network/v2.0/floatingips/"+released.ID, "")
	for _, address := range []string{"192.0.2.3", "192.0.2.4", "192.0.2.5", "192.0.2.6", "192.0.2.2"} {
		c.expect(201, address, newFloatingIP, onNetwork, small)
	}
	c.expect(409, "IpAddressGenerationFailure", newFloatingIP, onNetwork, small)
}

func TestOptionsLoosenNeutronsPolicy(t *testing.T) {
	c := newClient(t, sim.Options{ShowExternalSubnets: true, AllowFloatingIPAddress: true})
	c.expect(200, "public-v4", "GET /network/v2.0/subnets/"+c.Seed().PublicSubnetID, "")
	const chosen = `{"floatingip": {"floating_network_id": %q, "floating_ip_address": "198.18.7.7"}}`
	c.expect(201, "198.18.7.7", newFloatingIP, chosen, c.Seed().PublicNetworkID)
	c.expect(409, "IpAddressAlreadyAllocated", newFloatingIP, chosen, c.Seed().PublicNetworkID)
}
