package infra

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

func netNames(n openstack.Network) (string, string)   { return n.ID, n.Name }
func subnetNames(s openstack.Subnet) (string, string) { return s.ID, s.Name }

// existing resolves a name of the spec once. From then on the ID counts, whatever is renamed or named alike.
func existing[T any](b *builder, field, wanted, was string, id *string, list []T, describe func(T) (string, string)) (T, bool) {
	if *id != "" && wanted == was {
		found, ok := first(list, func(item T) bool { itemID, _ := describe(item); return itemID == *id })
		if ok {
			return found, true
		}
		if b.record.Has(kindServer) {
			b.Problems.Addf("%s is %q, but that (%s) is gone, and cleat does not rebuild what it did not create: delete the cluster, or restore it", field, wanted, *id)
			return found, false
		}
	}
	found, err := resolve(field, wanted, list, describe)
	b.problem(err)
	*id, _ = describe(found)
	return found, err == nil
}

// chooseNetwork resolves the parts of the network that exist already.
func (b *builder) chooseNetwork() {
	want, was, layout := b.spec.Network, b.layout.Network, b.layout
	if want.Subnet == "" {
		layout.SubnetID, layout.Subnet = b.idOf(kindSubnet), spec.Prefixes([]string{want.CIDR})[0]
	}
	if want.Network != "" {
		existing(b, "network.network (--os-network)", want.Network, was.Network, &layout.NetworkID, b.networks, netNames)
	} else if want.Subnet == "" {
		layout.NetworkID = b.idOf(kindNetwork)
	}
	local := slices.DeleteFunc(slices.Clone(b.subnets), func(s openstack.Subnet) bool { return want.Network != "" && s.NetworkID != layout.NetworkID })
	if want.Subnet != "" {
		if subnet, ok := existing(b, "network.subnet (--subnets)", want.Subnet, was.Subnet, &layout.SubnetID, local, subnetNames); ok {
			layout.NetworkID, layout.Subnet = subnet.NetworkID, subnet.CIDR
			want.CheckOverlap(&b.Problems, subnet.CIDR)
			if !subnet.CIDR.Addr().Is4() {
				b.Problems.Addf("network.subnet is %q, whose range %s is IPv6: name an IPv4 subnet", want.Subnet, subnet.CIDR)
			}
		}
	} else if other, found := first(local, func(s openstack.Subnet) bool { return s.CIDR.Overlaps(layout.Subnet) }); found && want.Network != "" && layout.SubnetID == "" {
		b.Problems.Addf("network.cidr %s overlaps subnet %q (%s) of that network: choose another range, or use it with network.subnet", want.CIDR, other.Name, other.CIDR)
	}
	if want.Router != "" {
		existing(b, "network.router (--os-router)", want.Router, was.Router, &layout.RouterID, b.routers, func(r openstack.Router) (string, string) { return r.ID, r.Name })
	} else {
		layout.RouterID = b.idOf(kindRouter)
	}
}

// router returns the router that serves the subnet, if the project can see it.
func (v *view) router() (openstack.Router, bool) {
	layout := v.record.Layout
	return first(v.routers, func(r openstack.Router) bool {
		return r.ID == layout.RouterID || layout.RouterID == "" &&
			slices.ContainsFunc(v.ports, func(p openstack.Port) bool { return connects(p, r.ID, layout.SubnetID) })
	})
}

func (b *builder) ownRouter() bool { return b.spec.Network.Router == "" && b.spec.Network.Subnet == "" }

func (b *builder) chooseExternal() {
	was := b.layout.Network.External
	const field = "network.external (--os-ext-net)"
	external := slices.DeleteFunc(slices.Clone(b.networks), func(n openstack.Network) bool { return !n.External })
	router, _ := b.router()
	switch wanted := b.spec.Network.External; {
	case wanted != "":
		existing(b, field, wanted, was, &b.layout.ExternalID, external, netNames)
	case b.layout.ExternalID != "" && was == "" && b.record.Has(kindRouter, kindFloatingIP, kindServer):
	case router.Gateway.NetworkID != "":
		b.layout.ExternalID = router.Gateway.NetworkID
	case !b.layout.HasFloatingIP() && !b.ownRouter() && b.lacksFloatingIPs():
		b.layout.ExternalID = ""
	case len(external) == 0 && b.ownRouter():
		b.Problems.Addf("the project sees no external network for the gateway of a new router: name an existing subnet in network.subnet (--subnets)")
	case len(external) == 0 && b.layout.HasFloatingIP():
		b.Problems.Addf("the project sees no external network, so the API can get no floating IP: " +
			"set api.loadBalancer to internal, and remove api.floatingIP and api.floatingSubnet")
	case len(external) == 1:
		b.layout.ExternalID = external[0].ID
	case b.ownRouter() || b.layout.HasFloatingIP():
		var names []string
		for _, n := range external {
			names = append(names, n.Name)
		}
		b.Problems.Addf("%s is not set, and the cloud has %d external networks: %s", field, len(external), choices("", names))
	}
}

// externalSubnet resolves a subnet of the external network. Members often cannot read those, but see their IDs.
func (b *builder) externalSubnet(field, wanted string) string {
	network, _ := first(b.networks, func(n openstack.Network) bool { return n.ID == b.layout.ExternalID })
	if wanted == "" || network.ID == "" || slices.Contains(network.SubnetIDs, wanted) {
		return wanted
	}
	visible := slices.DeleteFunc(slices.Clone(b.subnets), func(s openstack.Subnet) bool { return s.NetworkID != network.ID })
	if len(visible) == 0 {
		b.Problems.Addf("%s is %q, but the cloud hides the names of the subnets of %q: give one of the IDs %s", field, wanted, network.Name, strings.Join(network.SubnetIDs, ", "))
		return ""
	}
	subnet, err := resolve(field, wanted, visible, subnetNames)
	b.problem(err)
	return subnet.ID
}

// checkRouted finds an existing subnet or router through which no floating IP could work.
func (b *builder) checkRouted(ctx context.Context) error {
	if b.ownRouter() || !b.layout.HasFloatingIP() || b.layout.ExternalID == "" || b.layout.PublicAddress.IsValid() {
		return nil
	}
	if router, found := b.router(); found {
		if router.Gateway.NetworkID != b.layout.ExternalID {
			b.Problems.Addf("router %q has no gateway on the external network %s, so the API could get no floating IP: give it one, or name its network in network.external",
				router.Name, b.layout.ExternalID)
		}
		return nil
	}
	if b.layout.SubnetID == "" || b.spec.Network.Router != "" {
		return nil // reported already
	}
	hidden, err := b.cloud.MayHaveHiddenRouter(ctx, b.layout.SubnetID)
	if err == nil && !hidden {
		b.Problems.Addf("subnet %q is on no router, so the API could get no floating IP: name one in network.router", b.spec.Network.Subnet)
	}
	return err
}

// createPart creates a part of the network, and notes its ID in the layout.
func (p *Provisioner) createPart(key string, field func(*state.Layout) *string, send func(context.Context, state.Layout) (string, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		id, err := p.create(ctx, key, func() (string, error) { return send(ctx, p.cluster.Record().Layout) })
		if err != nil {
			return err
		}
		return p.cluster.Change(ctx, func(r *state.Record) { *field(&r.Layout) = id })
	}
}

func (b *builder) planNetwork() {
	want, name := b.spec.Network, b.mark
	network, _ := b.network()
	b.portSecurityOff = network.PortSecurityOff()
	if want.Network+want.Subnet == "" && b.layout.NetworkID == "" {
		b.demand["network"]++
		b.add(b.creation(kindNetwork, "", nil, b.createNetwork))
	}
	if want.Subnet == "" {
		b.planSubnet()
	}
	if b.ownRouter() && b.layout.RouterID == "" {
		b.demand["router"]++
		gateway := b.externalSubnet("network.externalSubnet (--os-ext-subnet)", want.ExternalSubnet)
		external, _ := first(b.networks, func(n openstack.Network) bool { return n.ID == b.layout.ExternalID })
		s := b.creation(kindRouter, "gateway on "+external.Name, nil, b.createPart(kindRouter, func(l *state.Layout) *string { return &l.RouterID },
			func(ctx context.Context, l state.Layout) (string, error) {
				return b.cloud.CreateRouter(ctx, name, l.ExternalID, gateway)
			}))
		s.fix = "check network.external and network.externalSubnet, or name an existing router in network.router"
		if gateway != "" {
			s.fix = "remove network.externalSubnet, which most clouds let only administrators choose"
		}
		b.add(s)
	}
	connected := slices.ContainsFunc(b.ports, func(p openstack.Port) bool { return connects(p, b.layout.RouterID, b.layout.SubnetID) })
	if !connected && (b.ownRouter() || want.Router != "") {
		b.demand["port"]++
		s := b.creation(kindInterface, "", []string{kindSubnet, kindRouter}, b.connectRouter)
		s.parent, s.fix = kindRouter, "check that no other subnet of that router overlaps network.cidr"
		b.add(s)
	}
}

// createNetwork asks for port security only where the network turns out to lack it, since some clouds refuse that
// attribute. If the network's default cannot be changed, each port asks for itself.
func (b *builder) createNetwork(ctx context.Context) error {
	create := b.createPart(kindNetwork, func(l *state.Layout) *string { return &l.NetworkID },
		func(ctx context.Context, _ state.Layout) (string, error) { return b.cloud.CreateNetwork(ctx, b.mark) })
	if err := create(ctx); err != nil {
		return err
	}

	id := b.cluster.Record().Layout.NetworkID
	var found []openstack.Network
	err := awaitShown(ctx, "network "+id, func() (shown bool, err error) {
		found, err = b.cloud.NetworksByID(ctx, id)
		return len(found) > 0, err
	})
	if err != nil || !found[0].PortSecurityOff() {
		return err
	}

	err = retry(ctx, contended, func() error { return b.cloud.EnablePortSecurity(ctx, id) })
	if openstack.Is(err, openstack.Invalid) || openstack.Is(err, openstack.Denied) {
		b.portSecurityOff = true
		return nil
	}
	return err
}

// checkResolvers warns of a subnet without resolvers on OVN. That has no DNS forwarder: it hands out the cloud's
// default or else the resolvers of Neutron's own host, which are often on loopback.
func (b *builder) checkResolvers() {
	subnet, _ := b.subnet()
	hasResolvers := len(subnet.DNSServers)+len(b.spec.Network.DNSServers) > 0
	if hasResolvers || b.record.Initialised || !b.offer.mayUseOVN() {
		return
	}
	fix := "set network.dnsServers (--os-dns-servers)"
	if b.spec.Network.Subnet != "" {
		fix = "give it some with \"openstack subnet set --dns-nameserver ADDRESS " + subnet.ID + "\""
	}
	b.Warnf("the subnet names no DNS servers, and the cloud seems to use OVN, which may then hand out one on loopback, so that no server "+
		"can install anything: unless the cloud has a default, %s", fix)
}

func (b *builder) planSubnet() {
	servers := b.spec.Network.DNSServers
	subnet, found := b.subnet()
	if !found {
		b.demand["subnet"]++
		s := b.creation(kindSubnet, b.layout.Subnet.String(), []string{kindNetwork}, b.createPart(kindSubnet, func(l *state.Layout) *string { return &l.SubnetID },
			func(ctx context.Context, l state.Layout) (string, error) {
				return b.cloud.CreateSubnet(ctx, openstack.NewSubnet{Name: b.mark, NetworkID: l.NetworkID, CIDR: l.Subnet, DNSServers: servers})
			}))
		s.parent = kindNetwork
		b.add(s)
	} else if len(servers) > 0 && !slices.Equal(addresses(subnet.DNSServers), addresses(servers)) {
		b.add(step{
			Change: Change{Update, noun(kindSubnet), subnet.Name, subnet.ID, "resolvers " + strings.Join(servers, ", ")}, parent: kindNetwork,
			run: func(ctx context.Context) error { return b.setResolvers(ctx, subnet.ID, servers) },
		})
	}
}

func (p *Provisioner) setResolvers(ctx context.Context, subnetID string, servers []string) error {
	err := retry(ctx, contended, func() error { return p.cloud.SetDNSServers(ctx, subnetID, servers) })
	if err != nil {
		return err
	}
	return awaitShown(ctx, "the resolvers of subnet "+subnetID, func() (bool, error) {
		subnets, err := p.cloud.Subnets(ctx)
		subnet, _ := first(subnets, func(s openstack.Subnet) bool { return s.ID == subnetID })
		return slices.Equal(addresses(subnet.DNSServers), addresses(servers)), err
	})
}

// addresses are sorted, since not every cloud keeps the order.
func addresses(texts []string) []netip.Addr {
	parsed := make([]netip.Addr, len(texts))
	for i, text := range texts {
		parsed[i], _ = netip.ParseAddr(text)
	}
	slices.SortFunc(parsed, netip.Addr.Compare)
	return parsed
}

func (p *Provisioner) connectRouter(ctx context.Context) error {
	layout := p.cluster.Record().Layout
	_, err := p.create(ctx, kindInterface, func() (string, error) { return p.cloud.AddRouterInterface(ctx, layout.RouterID, layout.SubnetID) })
	if openstack.Is(err, openstack.NotFound) {
		return fmt.Errorf("%w; the cloud has lost the subnet or the router: run this command again, which rebuilds what cleat created", err)
	}
	return err
}
