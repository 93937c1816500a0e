package infra

import (
	"context"
	"fmt"
	"net/netip"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

const (
	fixGateway            = "check that the subnet's router has its gateway on network.external"
	fixUnprovenFloatingIP = "release it, or name it in api.floatingIP"
)

// apiPortID returns the ID of the port that the floating IP belongs on, or "" if that is yet to be created.
func apiPortID(record *state.Record) string {
	if record.Layout.Exposure != spec.None {
		return record.Layout.FrontPortID
	}
	machine, _ := machineset.APIMachine(record.Machines)
	return machinePortID(record, machine.Name)
}

// planFloatingIP gives the API its floating IP.
func (b *buildPlanner) planFloatingIP() {
	if !b.layout.HasFloatingIP() {
		return
	}

	if named := b.spec.API.FloatingIP; named != "" {
		byAddress := func(f openstack.FloatingIP) (string, string) { return f.Address.String(), f.Address.String() }
		address, err := resolve("api.floatingIP", named, b.observed.floatingIPs, byAddress)
		if err != nil {
			b.plan.addProblem(err)
			return
		}
		b.planExistingFloatingIP(address)
	} else if address, found := b.observed.apiFloatingIP(); found {
		b.planExistingFloatingIP(address)
	} else {
		b.planNewFloatingIP()
	}
}

func (b *buildPlanner) planExistingFloatingIP(f openstack.FloatingIP) {
	b.planKeptDescription(f)
	recordPublicAddress(b.record, f.Address)
	if router, found := b.observed.clusterRouter(); found && b.layout.Exposure == spec.None {
		b.layout.Egress = gatewayAddresses(router)
	}
	if portID := apiPortID(b.record); portID != "" && f.PortID == portID {
		return
	}

	// The observed load balancer may be one in ERROR, which this plan replaces.
	loadBalancer, _ := b.observed.apiLoadBalancer()
	onForeignPort := f.PortID != "" && f.PortID != loadBalancer.PortID && !isMachinePort(b.record, f.PortID)
	if onForeignPort {
		b.plan.addProblem(fault.
			Errorf("floating IP %s is attached to port %s, which is not the cluster's", f.Address, f.PortID).
			WithFix("detach it, since cleat takes no address from another"))
	}

	change := b.change(Update, kindFloatingIP, f.ID)
	change.Name, change.Detail = f.Address.String(), "attach it to the API"
	change.Diff.Add("port_id", f.PortID, "the API's port")
	b.addAttachStep(step{
		Change:   change,
		provides: kindFloatingIP,
		fix:      fixGateway,
		run:      func(ctx context.Context) error { return b.provisioner.attachFloatingIP(ctx, f.ID) },
	})
}

func (b *buildPlanner) planNewFloatingIP() {
	subnetID := b.resolveExternalSubnet("api.floatingSubnet (--os-lb-floating-subnet)", b.spec.API.FloatingSubnet)
	request := openstack.NewFloatingIP{NetworkID: b.layout.ExternalID, SubnetID: subnetID}
	fix := fixGateway + ", and that the external network has free addresses"
	if old := b.layout.PublicAddress; old.IsValid() && b.record.Has(kindServer) {
		if b.layout.Exposure == spec.None {
			request.Address = old
			fix = fmt.Sprintf(
				"every server calls the API at %s: ask the cloud's operator to give the project that address again", old)
		} else {
			b.plan.Warnf("the API's floating IP %s is gone, and it gets another: export the kubeconfig again afterwards", old)
		}
	}
	b.plan.addProblem(checkUnprovenFloatingIPs(b.record, b.observed.floatingIPs, fixUnprovenFloatingIP))

	b.quotaNeeded["floatingip"]++
	s := b.createStep(kindFloatingIP, "", func(ctx context.Context) error {
		return b.provisioner.allocateFloatingIP(ctx, request)
	})
	s.fix = fix
	b.addAttachStep(s)
}

// addAttachStep adds a step that puts the floating IP on the API's port.
func (b *buildPlanner) addAttachStep(s step) {
	s.needs = []string{kindRouterInterface, kindLoadBalancer}
	if machine, found := machineset.APIMachine(b.record.Machines); found && b.layout.Exposure == spec.None {
		s.needs = append(s.needs, keyOf(kindPort, machine.Name))
	}

	// The ovn provider learns of the floating IP from an event, which it drops if it has not built the load balancer
	// yet. So there the step waits until nothing is pending.
	if b.mayHaveOVNProvider() && !b.keepsFailedLoadBalancer() {
		attach := s.run
		s.needs = append(s.needs, loadBalancerActive)
		s.parent, s.waits = kindLoadBalancer, true
		s.run = func(ctx context.Context) error {
			if _, err := b.provisioner.awaitIdleListener(ctx); err != nil {
				return err
			}
			return attach(ctx)
		}
	}
	b.plan.add(s)
}

// recordPublicAddress notes the API's floating IP, and whether the API servers' certificates have another.
func recordPublicAddress(record *state.Record, address netip.Addr) {
	layout := &record.Layout
	if layout.PublicAddress.IsValid() && layout.PublicAddress != address && record.Has(kindServer) {
		layout.Readdressed = true
	}
	layout.PublicAddress = address
}

func gatewayAddresses(router openstack.Router) (list []netip.Addr) {
	for _, fixed := range router.Gateway.Addresses {
		if fixed.Address.Is4() {
			list = append(list, fixed.Address)
		}
	}
	return list
}

// allocateFloatingIP attaches the floating IP in the request that creates it, so that its port identifies it, and so
// that the cloud refuses a second one.
func (p *Provisioner) allocateFloatingIP(ctx context.Context, request openstack.NewFloatingIP) error {
	request.PortID, request.Description = apiPortID(p.cluster.Record()), p.nameOf(kindFloatingIP)
	if err := p.cluster.Change(ctx, func(r *state.Record) { r.Layout.FrontPortID = request.PortID }); err != nil {
		return err
	}

	id, err := p.create(ctx, kindFloatingIP, func() (string, error) {
		if request.Description != "" {
			created, err := p.cloud.CreateFloatingIP(ctx, request)
			if !refusesDescription(err) {
				return created.ID, err
			}
			request.Description = "" // Later tries do without it too.
		}
		if err := p.recordExistingFloatingIPs(ctx); err != nil {
			return "", err
		}
		created, err := p.cloud.CreateFloatingIP(ctx, request)
		return created.ID, err
	})
	if err != nil {
		return err
	}
	return p.attachFloatingIP(ctx, id)
}

// recordExistingFloatingIPs notes which floating IPs the project has before a create that carries no description.
func (p *Provisioner) recordExistingFloatingIPs(ctx context.Context) error {
	floatingIPs, err := p.cloud.FloatingIPs(ctx)
	if err != nil {
		return err
	}
	if err := checkUnprovenFloatingIPs(p.cluster.Record(), floatingIPs, fixUnprovenFloatingIP); err != nil {
		return err
	}

	before := []string{"-"} // This placeholder has an empty list stored too.
	for _, f := range floatingIPs {
		before = append(before, f.ID)
	}
	return p.editResource(ctx, kindFloatingIP, func(r *state.Resource) { r.Before = before })
}

// attachFloatingIP puts a floating IP on the API's port, and records its address.
func (p *Provisioner) attachFloatingIP(ctx context.Context, id string) error {
	record := p.cluster.Record()
	var address netip.Addr
	err := retryWrite(ctx, func() (err error) {
		address, err = p.moveToAPIPort(ctx, record, id)
		return err
	})
	if err != nil {
		return err
	}

	egress, err := p.readEgress(ctx, record.Layout)
	if err != nil {
		return err
	}
	return p.cluster.Change(ctx, func(r *state.Record) {
		recordPublicAddress(r, address)
		r.Layout.Egress = egress
		r.Edit(kindFloatingIP, func(entry *state.Resource) { entry.Before = nil })
	})
}

// moveToAPIPort never takes a floating IP from a foreign port. It waits before it says so, since a stale read may
// still show the port of a load balancer that is gone.
func (p *Provisioner) moveToAPIPort(ctx context.Context, record *state.Record, id string) (netip.Addr, error) {
	portID := apiPortID(record)
	isMovable := func(f openstack.FloatingIP) bool {
		return f.PortID == "" || f.PortID == portID || isMachinePort(record, f.PortID)
	}
	f, err := p.awaitFloatingIP(ctx, id, isMovable)
	if !isMovable(f) {
		return f.Address, fault.
			Errorf("floating IP %s has been attached to port %s meanwhile", f.Address, f.PortID).
			WithFix("detach it, and run this command again")
	}
	if err != nil || f.PortID == portID {
		return f.Address, err
	}

	if err := p.cloud.AttachFloatingIP(ctx, f, portID, netip.Addr{}); err != nil {
		return f.Address, err
	}
	_, err = p.awaitFloatingIP(ctx, id, func(f openstack.FloatingIP) bool { return f.PortID == portID })
	return f.Address, err
}

// awaitFloatingIP returns a floating IP once it is listed and accepted. After an error, it is as last seen.
func (p *Provisioner) awaitFloatingIP(
	ctx context.Context, id string, accept func(openstack.FloatingIP) bool,
) (lastSeen openstack.FloatingIP, err error) {
	err = awaitVisible(ctx, "floating IP "+id, func() (bool, error) {
		floatingIPs, err := p.cloud.FloatingIPs(ctx)
		listed, found := find(floatingIPs, func(f openstack.FloatingIP) bool { return f.ID == id })
		if !found {
			return false, err
		}
		lastSeen = listed
		return accept(listed), nil
	})
	return lastSeen, err
}

// readEgress returns the addresses from which the servers reach the floating IP. They call it only if there is no
// load balancer.
func (p *Provisioner) readEgress(ctx context.Context, layout state.Layout) ([]netip.Addr, error) {
	if layout.Exposure != spec.None {
		return nil, nil
	}
	o := p.newObservation()
	err := awaitVisible(ctx, "the cluster's router", func() (bool, error) {
		err := o.list(ctx, kindRouter, kindPort)
		_, found := o.clusterRouter()
		mayBeHidden := layout.RouterID == "" // The router of the user's subnet may be another project's.
		return found || mayBeHidden, err
	})
	router, _ := o.clusterRouter()
	return gatewayAddresses(router), err
}
