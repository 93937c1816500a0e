package infra

import (
	"cmp"
	"net/netip"
	"slices"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// This file restores the parts of a record that are not IDs, when the record is older than the cluster.

// locate notes in the layout which network, subnet and router the cluster is on.
func (v *view) locate() {
	layout := &v.record.Layout
	if !v.built && len(v.recovered) > 0 {
		v.locateSupplied()
	}
	for key, id := range map[string]*string{kindNetwork: &layout.NetworkID, kindSubnet: &layout.SubnetID, kindRouter: &layout.RouterID} {
		if own := v.idOf(key); own != "" || slices.Contains(v.lost, key) {
			*id = own
		}
	}
}

// locateSupplied finds the parts of the network that the user has supplied, from what the cluster has put there.
func (v *view) locateSupplied() {
	layout := &v.record.Layout
	if loadBalancer, found := v.loadBalancer(); found {
		layout.SubnetID = loadBalancer.SubnetID
	}
	port, found := first(v.ports, func(p openstack.Port) bool { return len(p.FixedIPs) > 0 && ownsPort(v.record, p.ID) })
	if found {
		layout.SubnetID, layout.NetworkID = port.FixedIPs[0].SubnetID, port.NetworkID
	}
	layout.SubnetID = cmp.Or(v.idOf(kindSubnet), layout.SubnetID)
	if subnet, found := v.subnet(); found {
		layout.NetworkID, layout.Subnet = subnet.NetworkID, subnet.CIDR
	}

	if c := v.cluster.Spec; c != nil && c.Network.Router != "" {
		router, err := resolve("", c.Network.Router, v.routers, func(r openstack.Router) (string, string) { return r.ID, r.Name })
		if err == nil { // or else the plan of a build reports it
			layout.RouterID = router.ID
		}
	}
}

// recoverMachines gives a machine to each recorded port or server that has none.
func (v *view) recoverMachines() {
	type serialled struct {
		state.Machine
		serial int
	}
	var found []serialled
	for _, key := range v.keys(kindPort, kindServer) {
		_, name := kindOf(key)
		group, serial, ok := v.parseMachineName(name)
		if ok && v.idOf(key) != "" && v.record.Machine(name) == nil {
			found = append(found, serialled{v.machineFromCloud(name, group), serial})
		}
	}
	slices.SortFunc(found, func(a, b serialled) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.serial, b.serial))
	})

	for _, m := range slices.CompactFunc(found, func(a, b serialled) bool { return a.Name == b.Name }) {
		m.First = m.Role == spec.ControlPlane && m.serial == 1 // the first that is planned always founds the cluster
		v.record.Serials[m.Group] = max(v.record.Serials[m.Group], m.serial)

		// A machine that has left since the record was stored must not be taken for the one that has its address now,
		// or that one's member of etcd would be removed.
		for i, old := range v.record.Machines {
			if old.Address == m.Address {
				v.record.Machines[i].Address = netip.Addr{}
			}
		}
		v.record.Machines = append(v.record.Machines, m.Machine)
	}
}

// machineFromCloud describes a machine as far as the cloud shows it. Nova shows a member no user-data.
func (v *view) machineFromCloud(name, groupName string) state.Machine {
	server, hasServer := v.server(name)
	port := v.machinePort(name)
	m := state.Machine{
		Name: name, Group: groupName, Role: spec.Worker, Zone: server.Zone,
		Inputs: state.Inputs{Unknown: true, FlavorID: server.Flavor.ID},
	}
	if len(port.FixedIPs) > 0 {
		m.Address = port.FixedIPs[0].Address
	}
	if v.onControlPlane(port) {
		m.Role = spec.ControlPlane
	}
	if c := v.cluster.Spec; c != nil {
		if group, found := c.Group(groupName); found {
			m.Inputs.RootVolume = group.RootVolume
			if !slices.Contains(port.SecurityGroups, v.idOf(nodeGroup)) && group.Role == spec.ControlPlane {
				m.Role = spec.ControlPlane
			}
		}
	}

	switch {
	case !hasServer || port.ID == "": // the remains of a create that failed
		m.Stage = state.Released
	case server.Status == statusBuilding:
		m.Stage = state.Planned
	default:
		m.Stage = state.Booted
	}
	return m
}

// noteJoined advances the machines whose key is gone from their server's metadata, which happens only after a join.
func (v *view) noteJoined() {
	for i := range v.record.Machines {
		m := &v.record.Machines[i]
		if m.Stage.Reached(state.Joined) {
			continue
		}
		server, _ := v.server(m.Name)
		keyWithdrawn := server.Metadata[clusterItem] == v.id && server.Metadata[bootstrap.KeyItem] == ""
		if !keyWithdrawn {
			continue
		}

		v.record.Initialised = true
		if m.Stage == state.Invited { // a run was cut short just before it could note the join
			m.Stage = state.Joined
			continue
		}
		// The server may have had pods for months, so it must not be replaced as one that has never worked.
		m.Stage = state.Serving
		v.joined = append(v.joined, m.Name)
	}
}

// recoverLayout restores what the cluster is built on. Where the spec says otherwise, the plan then has a conflict.
func (v *view) recoverLayout() {
	if len(v.recovered) == 0 {
		return
	}
	record, layout := v.record, &v.record.Layout
	record.ProjectID, record.Region = v.cloud.ProjectID(), v.region

	loadBalancer, hasLoadBalancer := v.loadBalancer()
	if hasLoadBalancer {
		layout.LoadBalancers = string(v.loadBalancerService)
		noteLoadBalancer(layout, loadBalancer)
	}
	address, hasAddress := v.apiAddress()
	if hasAddress {
		notePublicAddress(record, address.Address)
	}
	if !hasLoadBalancer && v.servesAPI(address.PortID) {
		layout.FrontPortID = address.PortID
	}
	if v.built {
		noteFixedAddress(record)
		return
	}

	// Before there were servers, the spec was free to change.
	if c := v.cluster.Spec; c != nil && len(v.cluster.Record().Conflicts(c)) == 0 {
		if layout.Network.External != c.Network.External {
			layout.ExternalID = ""
		}
		layout.Network, layout.API = c.Network, c.API
	}
	v.recoverNetworkSettings()
	v.recoverExposure(hasLoadBalancer, hasAddress && v.servesAPI(address.PortID))
}

func (v *view) recoverNetworkSettings() {
	layout := &v.record.Layout
	settings := &layout.Network
	switch {
	case v.idOf(kindSubnet) != "":
		settings.Subnet, settings.CIDR = "", layout.Subnet.String()
	case v.record.Has(kindPort) && settings.Subnet == "":
		settings.Subnet = layout.SubnetID
	}
	if v.idOf(kindNetwork) != "" {
		settings.Network = ""
	}
	if v.idOf(kindRouter) != "" {
		settings.Router = ""
	}
}

func (v *view) recoverExposure(hasLoadBalancer, hasAddress bool) {
	layout := &v.record.Layout
	asked, private := layout.API.LoadBalancer, v.staysPrivate(layout.Network, layout.API)
	neverHadLoadBalancer := asked == spec.None || v.loadBalancerService == ""
	switch {
	case hasLoadBalancer && !hasAddress && private:
		layout.Exposure = spec.Internal
	case hasLoadBalancer:
		layout.Exposure = spec.Public
	case hasAddress:
		layout.Exposure, layout.LoadBalancers = spec.None, ""
	case private && neverHadLoadBalancer:
		layout.Exposure, layout.LoadBalancers, layout.FixedAddress = spec.None, "", true
		noteFixedAddress(v.record)
		return
	default:
		return
	}
	if asked != spec.Auto {
		layout.API.LoadBalancer = layout.Exposure
	}
}

// planRecovery lists what is recorded again, and refuses where the rest of the plan would be a guess.
func (b *builder) planRecovery() {
	for _, key := range b.recovered {
		kind, _ := kindOf(key)
		b.Changes = append(b.Changes, Change{Recover, noun(kind), b.nameOf(key), b.idOf(key), "the state lacks it"})
	}
	for _, name := range b.joined {
		if !slices.Contains(b.recovered, keyOf(kindServer, name)) {
			b.Changes = append(b.Changes, Change{Recover, noun(kindServer), name, ServerID(b.record, name), "it has joined"})
		}
	}

	if len(b.recovered) > 0 && b.record.Has(kindServer) && !endpoint(*b.layout).Addr().IsValid() {
		b.Problems.Addf("the cluster has servers, but neither the state nor the cloud shows the address at which they call the API: " +
			"restore a newer state.json, or delete the cluster")
	}
	b.checkRecoveredCounts()
}

// checkRecoveredCounts keeps a spec that was restored together with the state from scaling the cluster down.
func (b *builder) checkRecoveredCounts() {
	if len(b.recovered) == 0 {
		return
	}
	running, recovered := map[string]int{}, map[string]bool{}
	for _, m := range b.record.Machines {
		server, found := b.server(m.Name)
		isSuccessor := b.record.Machine(m.Replaces) != nil && ServerID(b.record, m.Replaces) != ""
		if !found || server.Status == statusSoftDeleted || m.Stage.Reached(state.Leaving) || isSuccessor {
			continue
		}
		running[m.Group]++
		recovered[m.Group] = recovered[m.Group] || m.Inputs.Unknown && slices.Contains(b.recovered, keyOf(kindServer, m.Name))
	}

	for _, m := range b.record.Machines {
		group, _ := b.spec.Group(m.Group)
		allowed := group.Count
		if group.Role == spec.ControlPlane {
			allowed++ // its count is odd, so one more comes from a rolling update and not from another spec
		}
		if recovered[m.Group] && running[m.Group] > allowed {
			b.Problems.Addf("group %q has %d servers, some of which the state lacks, but the spec has %d, so it may be as old as the state: "+
				"give the group a count of %[2]d with \"cleat edit cluster\" and run this command again; it can be scaled down afterwards",
				m.Group, running[m.Group], group.Count)
		}
	}
}
