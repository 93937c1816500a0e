//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
)

// The ranges of the networks that tests make. Each has its own router, so they may overlap.
const (
	nodeRange  = "10.77.0.0/24"
	nodeRange6 = "fd00:77::/64"
)

// useOwnNetwork moves the test and its cloud.conf to a new network. The first range becomes subnet-id.
func (l *lab) useOwnNetwork(ranges ...string) (subnetIDs []string) {
	t := l.t
	t.Helper()
	l.networkID = must(networks.Create(t.Context(), l.neutron, networks.CreateOpts{Name: l.name}).Extract())(t).ID
	l.removeLater("network "+l.networkID, func(ctx context.Context) error {
		return networks.Delete(ctx, l.neutron, l.networkID).ExtractErr()
	})
	t.Cleanup(l.sweepLoadBalancers) // they hold ports on it
	t.Cleanup(l.sweepFloatingIPs)
	for _, cidr := range ranges {
		options := subnets.CreateOpts{NetworkID: l.networkID, CIDR: cidr, IPVersion: gophercloud.IPv4}
		if netip.MustParsePrefix(cidr).Addr().Is6() {
			options.IPVersion = gophercloud.IPv6
		}
		subnetIDs = append(subnetIDs, must(subnets.Create(t.Context(), l.neutron, options).Extract())(t).ID)
	}
	l.configText = strings.ReplaceAll(l.configText, l.subnetID, subnetIDs[0])
	l.subnetID, l.routerID = subnetIDs[0], ""
	return subnetIDs
}

// useOwnRouter joins subnets to the public network through a new router.
func (l *lab) useOwnRouter(subnetIDs []string) {
	t := l.t
	t.Helper()
	options := routers.CreateOpts{Name: l.name, GatewayInfo: &routers.GatewayInfo{NetworkID: l.publicNetworkID}}
	l.routerID = must(routers.Create(t.Context(), l.neutron, options).Extract())(t).ID
	l.removeLater("router "+l.routerID, func(ctx context.Context) error {
		return routers.Delete(ctx, l.neutron, l.routerID).ExtractErr()
	})
	for _, id := range subnetIDs {
		l.joinRouter(l.routerID, id)
	}
	// Routes keep the interfaces in use.
	l.removeLater("the routes", func(ctx context.Context) error {
		return routers.Update(ctx, l.neutron, l.routerID, routers.UpdateOpts{Routes: &[]routers.Route{}}).Err
	})
}

func (l *lab) joinRouter(routerID, subnetID string) {
	l.t.Helper()
	options := routers.AddInterfaceOpts{SubnetID: subnetID}
	must(routers.AddInterface(l.t.Context(), l.neutron, routerID, options).Extract())(l.t)
	l.removeLater("the router's interface on subnet "+subnetID, func(ctx context.Context) error {
		return routers.RemoveInterface(ctx, l.neutron, routerID, routers.RemoveInterfaceOpts{SubnetID: subnetID}).Err
	})
	l.t.Cleanup(l.sweepFloatingIPs) // they keep the interface in use
}

// routeSection is the part of cloud.conf that turns routes on.
func (l *lab) routeSection() string { return "[Route]\nrouter-id=" + l.routerID + "\n" }

// addPorts stands in for booting n servers, where a test needs only what Neutron knows of them.
func (l *lab) addPorts(prefix string, n int) []server {
	l.t.Helper()
	wanted := make([]ports.CreateOpts, n)
	for i := range wanted {
		name := fmt.Sprintf("%s-%d-%s", prefix, i, l.name)
		wanted[i] = ports.CreateOpts{NetworkID: l.networkID, Name: name, DeviceID: newUUID()}
	}
	made := make([]server, n)
	for i, port := range post[[]ports.Port](l, l.neutron, "ports", wanted, "ports") {
		l.removeLater("port "+port.ID, func(ctx context.Context) error {
			return ports.Delete(ctx, l.neutron, port.ID).ExtractErr()
		})
		made[i] = server{id: port.DeviceID, name: port.Name, portID: port.ID, address: port.FixedIPs[0].IPAddress}
	}
	return made
}

// routes returns the router's routes as "RANGE via ADDRESS".
func (l *lab) routes() []string {
	l.t.Helper()
	var found []string
	for _, route := range must(routers.Get(l.t.Context(), l.neutron, l.routerID).Extract())(l.t).Routes {
		found = append(found, route.DestinationCIDR+" via "+route.NextHop)
	}
	return found
}

// addressPairs returns the allowed address pairs on the network as "RANGE via ADDRESS", like the routes they serve.
func (l *lab) addressPairs() []string {
	l.t.Helper()
	var found []string
	for _, port := range listAll(l.t, ports.List(l.neutron, ports.ListOpts{NetworkID: l.networkID}), ports.ExtractPorts) {
		for _, pair := range port.AllowedAddressPairs {
			if strings.Contains(pair.IPAddress, "/") { // Octavia's have single addresses
				found = append(found, pair.IPAddress+" via "+port.FixedIPs[0].IPAddress)
			}
		}
	}
	return found
}

// awaitRoutes waits until the router has just these routes, and the ports just their address pairs.
func (l *lab) awaitRoutes(want []string) {
	l.t.Helper()
	awaitEqual(l.t, "the routes", want, l.routes)
	awaitEqual(l.t, "the allowed address pairs", want, l.addressPairs)
}
