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

// frontPort is the ID of the port that the floating IP belongs on, or "" if that is yet to be created.
func frontPort(record *state.Record) string {
	if record.Layout.Exposure != spec.None {
		return record.Layout.FrontPortID
	}
	machine, _ := frontMachine(record)
	return record.Resources[keyOf(kindPort, machine.Name)].ID
}

// planAddress gives the API its floating IP.
func (b *builder) planAddress() {
	if !b.layout.HasFloatingIP() {
		return
	}
	needs := []string{kindInterface, kindLoadBalancer}
	if machine, found := frontMachine(b.record); found && b.layout.Exposure == spec.None {
		needs = append(needs, keyOf(kindPort, machine.Name))
	}
	address, found := b.apiAddress()
	if given := b.spec.API.FloatingIP; given != "" {
		var err error
		address, err = resolve("api.floatingIP", given, b.floating, func(f openstack.FloatingIP) (string, string) { return f.Address.String(), f.Address.String() })
		if b.problem(err); err != nil {
			return
		}
	} else if !found {
		b.planNewAddress(needs)
		return
	}
	b.planKeptDescription(address)
	notePublicAddress(b.record, address.Address)
	if router, found := b.router(); found && b.layout.Exposure == spec.None {
		b.layout.Egress = gatewayAddresses(router)
	}
	if port := frontPort(b.record); port != "" && address.PortID == port {
		return
	}
	if address.PortID != "" && !ownsPort(b.record, address.PortID) && !slices.ContainsFunc(b.loadBalancers, func(old openstack.LoadBalancer) bool {
		return old.ID == b.idOf(kindLoadBalancer) && old.PortID == address.PortID
	}) {
		b.Problems.Addf("floating IP %s is attached to port %s, which is not the cluster's: detach it, since cleat takes no address from another", address.Address, address.PortID)
	}
	b.addAttachment(step{
		Change: Change{Update, noun(kindFloatingIP), address.Address.String(), address.ID, "attach it to the API"}, gives: kindFloatingIP, needs: needs,
		fix: attachFix, run: func(ctx context.Context) error { return b.attach(ctx, address.ID) },
	})
}

// addAttachment adds a step that puts the floating IP on the API's port. The ovn provider learns of that from an event,
// which it drops if it has not built the load balancer yet. So there the step waits until nothing is pending.
func (b *builder) addAttachment(s step) {
	if b.mayBeOVN() && !b.keepsFailedLoadBalancer() {
		attach := s.run
		s.needs, s.parent, s.waits = append(s.needs, loadBalancerActive), kindLoadBalancer, true
		s.run = func(ctx context.Context) error {
			if _, err := b.settledBranch(ctx); err != nil {
				return err
			}
			return attach(ctx)
		}
	}
	b.add(s)
}

// notePublicAddress also notes whether the API servers' certificates have another.
func notePublicAddress(record *state.Record, address netip.Addr) {
	layout := &record.Layout
	if layout.PublicAddress.IsValid() && layout.PublicAddress != address && record.Has(kindServer) {
		layout.Readdressed = true
	}
	layout.PublicAddress = address
}

const attachFix = "check that the subnet's router has its gateway on network.external"

func gatewayAddresses(router openstack.Router) (list []netip.Addr) {
	for _, fixed := range router.Gateway.Addresses {
		if fixed.Address.Is4() {
			list = append(list, fixed.Address)
		}
	}
	return list
}

func (b *builder) planNewAddress(needs []string) {
	request := openstack.NewFloatingIP{
		NetworkID: b.layout.ExternalID, SubnetID: b.externalSubnet("api.floatingSubnet (--os-lb-floating-subnet)", b.spec.API.FloatingSubnet),
	}
	fix := attachFix + ", and that the external network has free addresses"
	if old := b.layout.PublicAddress; old.IsValid() && b.record.Has(kindServer) {
		if b.layout.Exposure == spec.None {
			request.Address = old
			fix = fmt.Sprintf("every server calls the API at %s: ask the cloud's operator to give the project that address again", old)
		} else {
			b.Warnf("the API's floating IP %s is gone, and it gets another: export the kubeconfig again afterwards", old)
		}
	}
	b.problem(strayAddresses(b.record, b.floating))
	b.demand["floatingip"]++
	s := b.creation(kindFloatingIP, "", needs, func(ctx context.Context) error { return b.allocate(ctx, request) })
	s.fix = fix
	b.addAttachment(s)
}

// strayAddresses fails if an unmarked create may have left an address, which is then neither used nor released.
func strayAddresses(record *state.Record, floating []openstack.FloatingIP) error {
	before := record.Resources[kindFloatingIP].Before
	var strays []string
	for _, f := range floating {
		if before != nil && !slices.Contains(before, f.ID) && f.PortID == "" && f.Description == "" && f.NetworkID == record.Layout.ExternalID {
			strays = append(strays, fmt.Sprintf("%s (%s)", f.Address, f.ID))
		}
	}
	if len(strays) == 0 {
		return nil
	}
	return fmt.Errorf("floating IP %s appeared when a create of the cluster's failed, but this cloud keeps no mark that proves whose it is: "+
		"release it, or name it in api.floatingIP", strings.Join(strays, ", "))
}

// allocate attaches the address in the request that creates it, so that its port identifies it, and so that the
// cloud refuses a second one.
func (b *builder) allocate(ctx context.Context, request openstack.NewFloatingIP) error {
	request.PortID, request.Description = frontPort(b.cluster.Record()), b.nameOf(kindFloatingIP)
	if err := b.cluster.Change(ctx, func(r *state.Record) { r.Layout.FrontPortID = request.PortID }); err != nil {
		return err
	}
	id, err := b.create(ctx, kindFloatingIP, func() (string, error) {
		if request.Description != "" {
			created, err := b.cloud.CreateFloatingIP(ctx, request)
			if !refusesDescription(err) {
				return created.ID, err
			}
			request.Description = ""
		}
		if err := b.noteAddresses(ctx); err != nil {
			return "", err
		}
		created, err := b.cloud.CreateFloatingIP(ctx, request)
		return created.ID, err
	})
	if err != nil {
		return err
	}
	return b.attach(ctx, id)
}

// noteAddresses records which addresses the project has before a create that carries no mark.
func (p *Provisioner) noteAddresses(ctx context.Context) error {
	floating, err := p.cloud.FloatingIPs(ctx)
	if err != nil {
		return err
	}
	if err := strayAddresses(p.cluster.Record(), floating); err != nil {
		return err
	}
	before := []string{"-"} // so that an empty list is stored too
	for _, f := range floating {
		before = append(before, f.ID)
	}
	return p.edit(ctx, kindFloatingIP, func(r *state.Resource) { r.Before = before })
}

// attach puts a floating IP on the API's port, and notes its address.
func (p *Provisioner) attach(ctx context.Context, id string) error {
	record := p.cluster.Record()
	port := frontPort(record)
	// A read that is behind may still show it on the port of a load balancer that is gone.
	movable := func(f openstack.FloatingIP) bool {
		return f.PortID == "" || f.PortID == port || ownsPort(record, f.PortID)
	}

	var address openstack.FloatingIP
	err := retry(ctx, contended, func() (err error) {
		address, err = p.awaitAddress(ctx, id, movable)
		if !movable(address) {
			return fmt.Errorf("floating IP %s has been attached to port %s meanwhile: detach it, and run this command again", address.Address, address.PortID)
		}
		if err != nil || address.PortID == port {
			return err
		}
		if err := p.cloud.AttachFloatingIP(ctx, address, port, netip.Addr{}); err != nil {
			return err
		}
		_, err = p.awaitAddress(ctx, id, func(f openstack.FloatingIP) bool { return f.PortID == port })
		return err
	})
	if err != nil {
		return err
	}

	egress, err := p.readEgress(ctx, record)
	if err != nil {
		return err
	}
	return p.cluster.Change(ctx, func(r *state.Record) {
		notePublicAddress(r, address.Address)
		r.Layout.Egress = egress
		r.Edit(kindFloatingIP, func(entry *state.Resource) { entry.Before = nil })
	})
}

// readEgress returns the addresses from which the servers reach the floating IP, where they use it.
func (p *Provisioner) readEgress(ctx context.Context, record *state.Record) ([]netip.Addr, error) {
	if record.Layout.Exposure != spec.None {
		return nil, nil
	}
	v := p.newView()
	err := awaitShown(ctx, "the cluster's router", func() (bool, error) {
		err := v.readAll(ctx, kindRouter, kindPort)
		_, found := v.router()
		return found || record.Layout.RouterID == "", err // a router that the spec does not name may be hidden
	})
	router, _ := v.router()
	return gatewayAddresses(router), err
}
