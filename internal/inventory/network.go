package inventory

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cleat/internal/openstack"
)

const (
	// topologyMaxAge suits what seldom changes, such as the range of a subnet.
	topologyMaxAge = time.Hour
	// topologyRecent suits a decision that a newly made network or subnet should count in.
	topologyRecent = 5 * time.Second
)

// Network shares the reads of Neutron that load balancers need.
type Network struct {
	cloud      *openstack.Client
	subnets    *Cached[[]openstack.Subnet]
	external   *Cached[[]openstack.Network]
	floating   *Cached[[]openstack.FloatingIP]
	groups     *Cached[[]openstack.SecurityGroup]
	ports      *Batch[netip.Addr, []openstack.Port]
	grouped    *Batch[string, []openstack.Port]
	extensions *Cached[map[string]bool]

	groupsByID  *Batch[string, map[string]openstack.SecurityGroup]
	recentPorts *recentPorts
}

// NewNetwork returns an inventory whose reads run under ctx.
func NewNetwork(ctx context.Context, cloud *openstack.Client) *Network {
	return &Network{
		cloud:    cloud,
		subnets:  NewCached(ctx, cloud.Subnets),
		external: NewCached(ctx, cloud.ExternalNetworks),
		floating: NewCached(ctx, cloud.FloatingIPs).spaced(),
		groups:   NewCached(ctx, cloud.SecurityGroups).spaced(),
		ports: NewBatch(ctx, func(ctx context.Context, addresses []netip.Addr) ([]openstack.Port, error) {
			return cloud.PortsWithAddresses(ctx, addresses...)
		}).spaced(),
		grouped: NewBatch(ctx, func(ctx context.Context, groupIDs []string) ([]openstack.Port, error) {
			return cloud.PortsInGroups(ctx, groupIDs...)
		}).spaced(),
		extensions:  NewCached(ctx, cloud.NetworkExtensions),
		groupsByID:  newGroupsByID(ctx, cloud),
		recentPorts: newRecentPorts(ctx, cloud),
	}
}

// containing returns a cached list, read afresh if it lacks one of the IDs: a cache may not say "absent".
func containing[T any](
	ctx context.Context, cached *Cached[[]T], maxAge time.Duration, ids []string, idOf func(T) string,
) ([]T, error) {
	list, err := cached.Get(ctx, maxAge)
	for _, id := range ids {
		if err == nil && id != "" && !slices.ContainsFunc(list, func(item T) bool { return idOf(item) == id }) {
			return cached.Get(ctx, 0)
		}
	}
	return list, err
}

func subnetID(s openstack.Subnet) string { return s.ID }

// Subnets returns the visible subnets, with those of the given IDs if they exist.
func (n *Network) Subnets(ctx context.Context, ids ...string) ([]openstack.Subnet, error) {
	return containing(ctx, n.subnets, topologyMaxAge, ids, subnetID)
}

// RecentSubnets is Subnets as they were a few seconds ago at most.
func (n *Network) RecentSubnets(ctx context.Context, ids ...string) ([]openstack.Subnet, error) {
	return containing(ctx, n.subnets, topologyRecent, ids, subnetID)
}

// ExternalNetworks returns them as they were a few seconds ago at most, with those of the given IDs if they exist.
func (n *Network) ExternalNetworks(ctx context.Context, ids ...string) ([]openstack.Network, error) {
	return containing(ctx, n.external, topologyRecent, ids, func(net openstack.Network) string { return net.ID })
}

// FloatingIPs returns the project's floating IPs, freshly read.
func (n *Network) FloatingIPs(ctx context.Context) ([]openstack.FloatingIP, error) {
	return n.floating.Get(ctx, 0)
}

// SecurityGroupsNamed returns the groups of one name, the one with the most rules first.
func (n *Network) SecurityGroupsNamed(
	ctx context.Context, name string, maxAge time.Duration,
) ([]openstack.SecurityGroup, error) {
	all, err := n.groups.Get(ctx, maxAge)
	named := filtered(all, func(g openstack.SecurityGroup) bool { return g.Name == name })
	slices.SortFunc(named, func(a, b openstack.SecurityGroup) int {
		if difference := ingressRules(b) - ingressRules(a); difference != 0 {
			return difference
		}
		return strings.Compare(a.ID, b.ID)
	})
	return named, err
}

func ingressRules(g openstack.SecurityGroup) (count int) {
	for _, rule := range g.Rules {
		if rule.Direction == "ingress" {
			count++
		}
	}
	return count
}

// PortsWithAddresses returns the ports that hold one of the addresses, freshly read and ordered by ID.
func (n *Network) PortsWithAddresses(ctx context.Context, addresses []netip.Addr) ([]openstack.Port, error) {
	if len(addresses) == 0 {
		return nil, nil
	}
	all, err := n.ports.Get(ctx, addresses...)
	wanted := make(map[netip.Addr]bool, len(addresses))
	for _, address := range addresses {
		wanted[address] = true
	}
	return openstack.DistinctPorts(filtered(all, func(p openstack.Port) bool {
		return slices.ContainsFunc(p.FixedIPs, func(f openstack.FixedIP) bool { return wanted[f.Address] })
	})), err
}

// FiltersByGroup reports whether Neutron can filter ports by group. If not, PortsInGroup lists all of the project's.
func (n *Network) FiltersByGroup(ctx context.Context) bool {
	extensions, err := n.extensions.Get(ctx, topologyMaxAge)
	return err == nil && extensions["port-security-groups-filtering"]
}

// PortsInGroup returns the ports that have a security group, freshly read.
func (n *Network) PortsInGroup(ctx context.Context, groupID string) ([]openstack.Port, error) {
	all, err := n.grouped.Get(ctx, groupID)
	return filtered(all, func(p openstack.Port) bool { return slices.Contains(p.SecurityGroups, groupID) }), err
}

// filtered copies one caller's part of a shared list. Cloning and deleting would keep the memory of the whole list.
func filtered[T any](all []T, mine func(T) bool) (part []T) {
	for _, item := range all {
		if mine(item) {
			part = append(part, item)
		}
	}
	return part
}

// GatewayNetworks returns the external networks of the routers on a subnet, or of all routers if its ID is empty.
func (n *Network) GatewayNetworks(ctx context.Context, subnet string) ([]string, error) {
	routers, err := n.cloud.Routers(ctx)
	if err != nil {
		return nil, err
	}
	gateways := map[string]string{}
	var routerIDs []string
	for _, router := range routers {
		gateways[router.ID] = router.Gateway.NetworkID
		routerIDs = append(routerIDs, router.ID)
	}

	onSubnet := func(f openstack.FixedIP) bool { return f.SubnetID == subnet }
	ports, err := n.cloud.PortsOfDevices(ctx, routerIDs...)
	var networks []string
	for _, port := range ports {
		if subnet == "" || slices.ContainsFunc(port.FixedIPs, onSubnet) {
			networks = append(networks, gateways[port.DeviceID])
		}
	}
	return networks, err
}
