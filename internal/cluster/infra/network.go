package infra

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// planNetwork creates the parts of the network that the user does not supply.
func (b *buildPlanner) planNetwork() {
	want := b.spec.Network
	network, _ := b.observed.clusterNetwork()
	b.portSecurityOff = network.PortSecurityOff()

	if want.Network == "" && want.Subnet == "" && b.layout.NetworkID == "" {
		b.quotaNeeded["network"]++
		b.plan.add(b.createStep(kindNetwork, "", b.createNetwork))
	}
	if want.Subnet == "" {
		b.planSubnet()
	}
	if b.ownsRouter() && b.layout.RouterID == "" {
		b.planRouter()
	}

	knowsRouter := b.ownsRouter() || want.Router != ""
	if knowsRouter && !b.observed.routesClusterSubnet(b.layout.RouterID) {
		b.quotaNeeded["port"]++
		s := b.createStep(kindRouterInterface, "", b.provisioner.createRouterInterface)
		s.needs, s.parent = []string{kindSubnet, kindRouter}, kindRouter
		s.fix = "check that no other subnet of that router overlaps network.cidr"
		b.plan.add(s)
	}
}

// createNetwork asks for port security only where the network turns out to lack it, since some clouds refuse that
// attribute. If the network's default cannot be changed, each port asks for itself.
func (b *buildPlanner) createNetwork(ctx context.Context) error {
	p := b.provisioner
	id, err := p.create(ctx, kindNetwork, func() (string, error) { return p.cloud.CreateNetwork(ctx, p.mark) })
	if err != nil {
		return err
	}
	if err := p.cluster.Change(ctx, func(r *state.Record) { r.Layout.NetworkID = id }); err != nil {
		return err
	}

	var found []openstack.Network
	err = awaitVisible(ctx, "network "+id, func() (visible bool, err error) {
		found, err = p.cloud.NetworksByID(ctx, id)
		return len(found) > 0, err
	})
	if err != nil || !found[0].PortSecurityOff() {
		return err
	}

	err = retryWrite(ctx, func() error { return p.cloud.EnablePortSecurity(ctx, id) })
	if openstack.Is(err, openstack.Invalid) || openstack.Is(err, openstack.Denied) {
		b.portSecurityOff = true
		return nil
	}
	return err
}

func (b *buildPlanner) planSubnet() {
	p, dnsServers := b.provisioner, b.spec.Network.DNSServers
	subnet, found := b.observed.clusterSubnet()
	if !found {
		b.quotaNeeded["subnet"]++
		s := b.createStep(kindSubnet, b.layout.Subnet.String(), func(ctx context.Context) error {
			return p.createSubnet(ctx, dnsServers)
		})
		s.needs, s.parent = []string{kindNetwork}, kindNetwork
		b.plan.add(s)
		return
	}

	if len(dnsServers) > 0 && !sameAddresses(subnet.DNSServers, dnsServers) {
		detail := "resolvers " + strings.Join(dnsServers, ", ")
		fields := diff.Of("dns_nameservers", strings.Join(subnet.DNSServers, ", "), strings.Join(dnsServers, ", "))
		b.plan.add(step{
			Change: Change{Action: Update, Kind: kindSubnet, Name: subnet.Name, ID: subnet.ID, Detail: detail, Diff: fields},
			parent: kindNetwork,
			run:    func(ctx context.Context) error { return p.setDNSServers(ctx, subnet.ID, dnsServers) },
		})
	}
}

func (p *Provisioner) createSubnet(ctx context.Context, dnsServers []string) error {
	layout := p.cluster.Record().Layout
	request := openstack.NewSubnet{Name: p.mark, NetworkID: layout.NetworkID, CIDR: layout.Subnet, DNSServers: dnsServers}
	id, err := p.create(ctx, kindSubnet, func() (string, error) { return p.cloud.CreateSubnet(ctx, request) })
	if err != nil {
		return err
	}
	return p.cluster.Change(ctx, func(r *state.Record) { r.Layout.SubnetID = id })
}

func (p *Provisioner) setDNSServers(ctx context.Context, subnetID string, servers []string) error {
	if err := retryWrite(ctx, func() error { return p.cloud.SetDNSServers(ctx, subnetID, servers) }); err != nil {
		return err
	}
	return awaitVisible(ctx, "the resolvers of subnet "+subnetID, func() (bool, error) {
		subnets, err := p.cloud.Subnets(ctx)
		subnet, _ := find(subnets, func(s openstack.Subnet) bool { return s.ID == subnetID })
		return sameAddresses(subnet.DNSServers, servers), err
	})
}

// sameAddresses ignores the order, since not every cloud keeps it.
func sameAddresses(a, b []string) bool {
	sorted := func(texts []string) []netip.Addr {
		parsed := make([]netip.Addr, len(texts))
		for i, text := range texts {
			parsed[i], _ = netip.ParseAddr(text)
		}
		slices.SortFunc(parsed, netip.Addr.Compare)
		return parsed
	}
	return slices.Equal(sorted(a), sorted(b))
}

// checkDNSServers warns of a subnet without DNS servers on OVN. OVN has no DNS forwarder: it hands out the cloud's
// default or else the resolvers of Neutron's own host, which are often on loopback.
func (b *buildPlanner) checkDNSServers() {
	subnet, _ := b.observed.clusterSubnet()
	hasServers := len(subnet.DNSServers) > 0 || len(b.spec.Network.DNSServers) > 0
	if hasServers || b.record.Initialised || !b.capabilities.mayUseOVN() {
		return
	}

	fix := "set network.dnsServers (--os-dns-servers)"
	if b.spec.Network.Subnet != "" {
		fix = `give it some with "openstack subnet set --dns-nameserver ADDRESS ` + subnet.ID + `"`
	}
	b.plan.Warnf("the subnet names no DNS servers, and the cloud seems to use OVN, which may then hand out one on "+
		"loopback, so that no server can install anything: unless the cloud has a default, %s", fix)
}

func (b *buildPlanner) planRouter() {
	b.quotaNeeded["router"]++
	gatewaySubnetID := b.resolveExternalSubnet("network.externalSubnet (--os-ext-subnet)", b.spec.Network.ExternalSubnet)
	external, _ := b.observed.network(b.layout.ExternalID)

	s := b.createStep(kindRouter, "gateway on "+external.Name, func(ctx context.Context) error {
		return b.provisioner.createRouter(ctx, gatewaySubnetID)
	})
	s.fix = "check network.external and network.externalSubnet, or name an existing router in network.router"
	if gatewaySubnetID != "" {
		s.fix = "remove network.externalSubnet, which most clouds let only administrators choose"
	}
	b.plan.add(s)
}

func (p *Provisioner) createRouter(ctx context.Context, gatewaySubnetID string) error {
	externalID := p.cluster.Record().Layout.ExternalID
	id, err := p.create(ctx, kindRouter, func() (string, error) {
		return p.cloud.CreateRouter(ctx, p.mark, externalID, gatewaySubnetID)
	})
	if err != nil {
		return err
	}
	return p.cluster.Change(ctx, func(r *state.Record) { r.Layout.RouterID = id })
}

func (p *Provisioner) createRouterInterface(ctx context.Context) error {
	layout := p.cluster.Record().Layout
	_, err := p.create(ctx, kindRouterInterface, func() (string, error) {
		return p.cloud.AddRouterInterface(ctx, layout.RouterID, layout.SubnetID)
	})
	if openstack.Is(err, openstack.NotFound) {
		return fault.
			Errorf("%w; the cloud has lost the subnet or the router", err).
			WithFix("run this command again, which rebuilds what cleat created")
	}
	return err
}
