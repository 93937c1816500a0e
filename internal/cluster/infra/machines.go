package infra

import (
	"context"
	"slices"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// chooseMachines has package machineset decide which machines the cluster is to have, and puts those in the record.
func (b *buildPlanner) chooseMachines() {
	in := machineset.Input{
		Spec:         b.spec,
		Machines:     b.record.Machines,
		Serials:      b.record.Serials,
		Initialised:  b.record.Initialised,
		Resources:    map[string]machineset.Resources{},
		ImageIDs:     map[string]string{},
		FlavorIDs:    map[string]string{},
		Seed:         b.request.Secrets.Seed,
		Replace:      b.request.Replace,
		Restore:      b.record.Restore,
		FixedAddress: b.layout.FixedAddress,
		APIAddress:   b.layout.VIP,
	}
	for _, m := range b.record.Machines {
		in.Resources[m.Name] = b.observed.machineResources(m.Name)
	}
	for _, g := range b.spec.Groups {
		// checkGroup reports a name that does not resolve, if a server needs it.
		image, _ := b.capabilities.image(g)
		flavor, _ := b.capabilities.flavor(g)
		in.ImageIDs[g.Name], in.FlavorIDs[g.Name] = image.ID, flavor.ID
	}

	b.machines = machineset.Plan(in)
	b.record.Machines, b.record.Serials = b.machines.Machines, b.machines.Serials
	recordFixedAddress(b.record)

	b.plan.Retire, b.plan.Outdated = b.machines.Retire, b.machines.Outdated
	for _, text := range b.machines.Warnings {
		b.plan.Warnf("%s", text)
	}
	for _, err := range b.machines.Problems {
		b.plan.addProblem(err)
	}
}

func (o *observation) machineResources(machine string) machineset.Resources {
	server, hasServer := o.machineServer(machine)
	resources := machineset.Resources{
		HasServer:    hasServer,
		ServerStatus: server.Status,
		ServerZone:   server.Zone,
		HasPort:      machinePortID(o.record, machine) != "",
	}
	if port, _ := o.machinePort(machine); len(port.FixedIPs) > 0 {
		resources.Address = port.FixedIPs[0].Address
	}
	return resources
}

func (b *buildPlanner) needsServer(m state.Machine) bool {
	return machineset.NeedsServer(m, b.observed.machineResources(m.Name))
}

// planMachines adds the steps that each machine's stage calls for.
func (b *buildPlanner) planMachines() {
	if name := b.spec.Storage.VolumeType; name != "" && b.capabilities.hasCinder {
		_, err := b.capabilities.volumeType("storage.volumeType", name)
		b.plan.addProblem(err)
	}

	// No trouble with a worker may hold up a restore.
	mustWait := func(role spec.Role) bool { return role == spec.Worker && b.record.Restore.IsUnderWay() }
	for _, g := range b.spec.Groups {
		if !mustWait(g.Role) {
			b.checkGroup(g)
		}
	}

	for _, m := range b.record.Machines {
		if mustWait(m.Role) {
			continue
		}
		switch m.Stage {
		case state.Planned:
			b.planBoot(m)
		case state.Leaving:
			// Package cluster drains it and releases it. A later plan then deletes it.
		case state.Released:
			b.planMachineDeletion(m)
		default:
			b.planPortRepair(m)
		}
	}
	b.planOldServerGroups()
}

// planBoot creates what a new machine lacks, and waits for its server to be ACTIVE.
func (b *buildPlanner) planBoot(m state.Machine) {
	g, _ := b.spec.Group(m.Group)
	key := keyOf(kindServer, m.Name)
	server, hasServer := b.observed.machineServer(m.Name)
	needsServer := b.needsServer(m)

	// Such a server is in ERROR and has never been ACTIVE, so nothing on it can be lost.
	failedToBoot := needsServer && hasServer
	if failedToBoot {
		s := b.provisioner.deleteStep(key, server.ID)
		s.Detail, s.provides = "it failed to boot", failedOneDeleted(key)
		b.plan.add(s)
	}
	if needsServer {
		if machinePortID(b.record, m.Name) == "" {
			b.planPort(g, m)
		}
		b.planServer(g, m)
	}

	b.plan.add(step{
		Change: b.change(Await, key, server.ID),
		needs:  []string{key},
		waits:  true,
		hidden: needsServer,
		run:    func(ctx context.Context) error { return b.provisioner.awaitBoot(ctx, g, m) },
	})
}

func (b *buildPlanner) planPort(g spec.Group, m state.Machine) {
	usersGroupIDs := b.resolveSecurityGroups(g)
	b.quotaNeeded["port"]++

	s := b.createStep(keyOf(kindPort, m.Name), "", func(ctx context.Context) error {
		return b.createPort(ctx, m, usersGroupIDs)
	})
	s.needs = []string{kindSubnet, securityGroupOf(m.Role)}
	if b.serversKnowVIP() {
		// The port might otherwise take the address that a rebuilt load balancer needs back.
		s.needs = append(s.needs, kindLoadBalancer)
	}
	if b.takesOverFixedAddress(m) {
		s.needs = append(s.needs, machinesDeleted)
	}
	s.hidden = true
	s.fix = "check that the subnet has free addresses, and that its network allows security groups: " +
		`its owner can turn those on with "openstack network set --enable-port-security"`
	b.plan.add(s)
}

// takesOverFixedAddress reports whether a machine's port needs the address of a lost one, at which the Nodes
// call the API.
func (b *buildPlanner) takesOverFixedAddress(m state.Machine) bool {
	return m.First && b.layout.FixedAddress && b.record.Restore.IsUnderWay()
}

// createPort creates a machine's port, and records its address.
func (b *buildPlanner) createPort(ctx context.Context, m state.Machine, usersGroupIDs []string) error {
	p, key := b.provisioner, keyOf(kindPort, m.Name)
	layout := p.cluster.Record().Layout
	request := openstack.NewPort{
		Name:               p.nameOf(key),
		NetworkID:          layout.NetworkID,
		SubnetID:           layout.SubnetID,
		SecurityGroups:     append([]string{p.storedID(securityGroupOf(m.Role))}, usersGroupIDs...),
		EnablePortSecurity: b.portSecurityOff,
	}

	if b.takesOverFixedAddress(m) {
		request.Address = layout.VIP
	}

	var port openstack.Port
	id, err := p.create(ctx, key, func() (_ string, err error) {
		port, err = p.cloud.CreatePort(ctx, request)
		return port.ID, err
	})
	if err == nil && port.ID == "" { // The answer to the create was lost.
		port, err = p.awaitPort(ctx, id, func(openstack.Port) bool { return true })
	}
	if err != nil {
		return err
	}

	if len(port.FixedIPs) == 0 {
		return fault.
			Errorf("port %s got no address on subnet %s", id, layout.SubnetID).
			WithFix("delete the port, and ask the cloud's operator why")
	}
	return p.cluster.Change(ctx, func(r *state.Record) {
		r.Machine(m.Name).Address = port.FixedIPs[0].Address
		recordFixedAddress(r)
	})
}

// awaitPort returns a port once a read shows it and accept agrees.
func (p *Provisioner) awaitPort(
	ctx context.Context, id string, accept func(openstack.Port) bool,
) (port openstack.Port, err error) {
	err = awaitVisible(ctx, "port "+id, func() (visible bool, err error) {
		port, err = p.cloud.Port(ctx, id)
		return accept(port), err
	})
	return port, err
}

// planPortRepair puts the port of a running server back in the security group of its role.
func (b *buildPlanner) planPortRepair(m state.Machine) {
	port, found := b.observed.machinePort(m.Name)
	if !found {
		b.plan.Warnf("Neutron does not show the port of server %s: if that is gone, the server is cut off, "+
			"so delete it, and the next update replaces it", m.Name)
		return
	}
	group := securityGroupOf(m.Role)
	if slices.Contains(port.SecurityGroups, b.idOf(group)) {
		return
	}

	detail := "security group " + b.nameOf(group)
	b.plan.add(step{
		Change: Change{Action: Update, Kind: kindPort, Name: port.Name, ID: port.ID, Detail: detail},
		needs:  []string{group},
		run:    func(ctx context.Context) error { return b.provisioner.addPortToGroup(ctx, port.ID, group, false) },
	})
}

// planMachineDeletion deletes what a released machine has in the cloud. A machine is released only if it has never had
// a join token, or once Kubernetes and etcd have forgotten it.
func (b *buildPlanner) planMachineDeletion(m state.Machine) {
	s := step{
		Change:   b.change(Delete, keyOf(kindServer, m.Name), ServerID(b.record, m.Name)),
		provides: machinesDeleted,
		needs:    []string{duplicatesDeleted},
		waits:    true,
		run:      func(ctx context.Context) error { return b.deleteReleasedMachine(ctx, m) },
	}
	if m.Role == spec.ControlPlane {
		s.needs = append(s.needs, oldMembersDeleted) // Its share of the API's connections would fail otherwise.
	}

	stored := b.provisioner.cluster.Record().Machine(m.Name)
	if s.ID == "" {
		s.Kind = "remains of"
	} else if stored != nil && !stored.Stage.Reached(state.Invited) {
		s.Detail = "it has not joined, and no longer fits the spec"
	}
	b.plan.add(s)
}

func (b *buildPlanner) deleteReleasedMachine(ctx context.Context, m state.Machine) error {
	// The record may be wrong that the machine is out of the cluster. Its pods or its member of etcd would be lost.
	if b.request.CheckRelease != nil {
		if err := b.request.CheckRelease(ctx, m); err != nil {
			return err
		}
	}
	if err := b.provisioner.deleteMachineResources(ctx, m.Name); err != nil {
		return err
	}

	return b.provisioner.cluster.Change(ctx, func(r *state.Record) {
		r.Machines = slices.DeleteFunc(r.Machines, func(other state.Machine) bool { return other.Name == m.Name })
		for i := range r.Machines {
			if r.Machines[i].Replaces == m.Name {
				r.Machines[i].Replaces = ""
			}
		}
	})
}
