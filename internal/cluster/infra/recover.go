package infra

import (
	"cmp"
	"net/netip"
	"slices"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// This file restores the machines and the layout of a record that is older than the cluster, as after a backup of
// state.json was put back.

// recoverNetworkIDs notes in the layout which network, subnet and router the cluster is on.
func (o *observation) recoverNetworkIDs() {
	if !o.layoutIsFinal && len(o.recovered) > 0 {
		o.recoverUserSuppliedIDs()
	}

	layout := &o.record.Layout
	for key, field := range map[string]*string{
		kindNetwork: &layout.NetworkID,
		kindSubnet:  &layout.SubnetID,
		kindRouter:  &layout.RouterID,
	} {
		if id := o.idOf(key); id != "" || slices.Contains(o.vanished, key) {
			*field = id
		}
	}
}

// recoverUserSuppliedIDs finds the user's network, subnet and router, from what the cluster has put there.
func (o *observation) recoverUserSuppliedIDs() {
	layout := &o.record.Layout
	if loadBalancer, found := o.apiLoadBalancer(); found {
		layout.SubnetID = loadBalancer.SubnetID
	}
	isOurs := func(p openstack.Port) bool { return len(p.FixedIPs) > 0 && isMachinePort(o.record, p.ID) }
	if port, found := find(o.ports, isOurs); found {
		layout.SubnetID, layout.NetworkID = port.FixedIPs[0].SubnetID, port.NetworkID
	}
	layout.SubnetID = cmp.Or(o.idOf(kindSubnet), layout.SubnetID)
	if subnet, found := o.clusterSubnet(); found {
		layout.NetworkID, layout.Subnet = subnet.NetworkID, subnet.CIDR
	}

	if o.spec != nil && o.spec.Network.Router != "" {
		// A name that does not resolve is reported by the plan of a build.
		if router, err := resolve("", o.spec.Network.Router, o.routers, routerIDAndName); err == nil {
			layout.RouterID = router.ID
		}
	}
}

// recoverMachines adds a machine for each recorded port or server that has none.
func (o *observation) recoverMachines() {
	type parsedName struct {
		name, group string
		serial      int
	}
	var missing []parsedName
	for _, key := range o.keys(kindPort, kindServer) {
		name := machineOf(key)
		group, serial, ok := o.parseMachineName(name)
		if ok && o.idOf(key) != "" && o.record.Machine(name) == nil {
			missing = append(missing, parsedName{name: name, group: group, serial: serial})
		}
	}
	slices.SortFunc(missing, func(a, b parsedName) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.serial, b.serial))
	})

	for _, parsed := range slices.Compact(missing) {
		m := o.machineFromCloud(parsed.name, parsed.group)
		// The first control plane machine that is ever planned is the one that runs kubeadm init.
		m.First = m.Role == spec.ControlPlane && parsed.serial == 1
		o.record.Serials[m.Group] = max(o.record.Serials[m.Group], parsed.serial)

		// A machine that has left since the record was stored must not be taken for the one that has its address now,
		// or that one's member of etcd would be removed.
		for i, old := range o.record.Machines {
			if old.Address == m.Address {
				o.record.Machines[i].Address = netip.Addr{}
			}
		}
		o.record.Machines = append(o.record.Machines, m)
	}
}

// machineFromCloud describes a machine as far as the cloud shows it. Nova shows user-data only to administrators.
func (o *observation) machineFromCloud(name, groupName string) state.Machine {
	server, hasServer := o.machineServer(name)
	port, hasPort := o.machinePort(name)
	var group spec.Group
	if o.spec != nil {
		group, _ = o.spec.Group(groupName)
	}

	m := state.Machine{
		Name:   name,
		Group:  groupName,
		Role:   spec.Worker,
		Zone:   server.Zone,
		Inputs: state.Inputs{Unknown: true, FlavorID: server.Flavor.ID, RootVolume: group.RootVolume},
	}
	if len(port.FixedIPs) > 0 {
		m.Address = port.FixedIPs[0].Address
	}

	// The port's security group shows the role. Only if it has neither of the two does the spec decide.
	isControlPlaneBySpec := group.Role == spec.ControlPlane && !slices.Contains(port.SecurityGroups, o.idOf(nodeGroup))
	if o.isControlPlanePort(port) || isControlPlaneBySpec {
		m.Role = spec.ControlPlane
	}

	switch {
	case !hasServer || !hasPort: // These are the remains of a create that failed.
		m.Stage = state.Released
	case server.Status == machineset.StatusBuilding:
		m.Stage = state.Planned
	default:
		m.Stage = state.Booted
	}
	return m
}

// recoverJoins advances the machines whose boot key is gone from their server's metadata. cleat deletes that key only
// after the server has joined the cluster.
func (o *observation) recoverJoins() {
	for i := range o.record.Machines {
		m := &o.record.Machines[i]
		if m.Stage.Reached(state.Joined) {
			continue
		}
		server, _ := o.machineServer(m.Name)
		keyIsDeleted := o.hasClusterID(server) && server.Metadata[bootstrap.KeyItem] == ""
		if !keyIsDeleted {
			continue
		}

		o.record.Initialised = true
		if m.Stage == state.Invited { // A run was cut short just before it could record the join.
			m.Stage = state.Joined
			continue
		}
		// The server may have had pods for months, so it must not be replaced as one that has never worked.
		m.Stage = state.Serving
		o.recoveredJoins = append(o.recoveredJoins, m.Name)
	}
}

// recoverLayout restores what the cluster is built on. Where the spec says otherwise, the plan then has a conflict.
func (o *observation) recoverLayout() {
	if len(o.recovered) == 0 {
		return
	}
	record, layout := o.record, &o.record.Layout
	record.ProjectID, record.Region = o.provisioner.cloud.ProjectID(), o.provisioner.region

	loadBalancer, hasLoadBalancer := o.apiLoadBalancer()
	if hasLoadBalancer {
		layout.LoadBalancers = string(o.loadBalancerService)
		recordLoadBalancer(layout, loadBalancer)
	}
	address, hasAddress := o.apiFloatingIP()
	if hasAddress {
		recordPublicAddress(record, address.Address)
	}
	addressIsOnAPI := hasAddress && o.isAPIPort(address.PortID)
	if addressIsOnAPI && !hasLoadBalancer {
		layout.FrontPortID = address.PortID
	}
	if o.layoutIsFinal {
		recordFixedAddress(record)
		return
	}

	// The record is from before there were servers, so the spec may have changed between it and the build.
	if o.spec != nil && len(o.provisioner.cluster.Record().Conflicts(o.spec)) == 0 {
		if layout.Network.External != o.spec.Network.External {
			layout.ExternalID = ""
		}
		layout.Network, layout.API = o.spec.Network, o.spec.API
	}
	o.recoverNetworkSettings()
	o.recoverExposure(hasLoadBalancer, addressIsOnAPI)
}

// recoverNetworkSettings makes the layout's copy of the spec agree with which parts the cluster has created itself.
func (o *observation) recoverNetworkSettings() {
	layout := &o.record.Layout
	settings := &layout.Network
	switch {
	case o.idOf(kindSubnet) != "":
		settings.Subnet, settings.CIDR = "", layout.Subnet.String()
	case o.record.Has(kindPort) && settings.Subnet == "":
		settings.Subnet = layout.SubnetID
	}
	if o.idOf(kindNetwork) != "" {
		settings.Network = ""
	}
	if o.idOf(kindRouter) != "" {
		settings.Router = ""
	}
}

// recoverExposure works out from what stands in front of the API which exposure was chosen.
func (o *observation) recoverExposure(hasLoadBalancer, hasFloatingIP bool) {
	layout := &o.record.Layout
	asked, private := layout.API.LoadBalancer, o.apiIsPrivate(layout.Network, layout.API)
	neverHadLoadBalancer := asked == spec.None || o.loadBalancerService == ""

	switch {
	case hasLoadBalancer && !hasFloatingIP && private:
		layout.Exposure = spec.Internal
	case hasLoadBalancer:
		layout.Exposure = spec.Public
	case hasFloatingIP:
		layout.Exposure, layout.LoadBalancers = spec.None, ""
	case private && neverHadLoadBalancer:
		layout.Exposure, layout.LoadBalancers, layout.FixedAddress = spec.None, "", true
		recordFixedAddress(o.record)
		return
	default:
		return
	}
	if asked != spec.Auto {
		layout.API.LoadBalancer = layout.Exposure
	}
}
