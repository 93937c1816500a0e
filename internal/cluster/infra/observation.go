package infra

import (
	"maps"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// observation holds the project's resources as they were listed at one time, and a copy of the record that has been
// matched with them.
type observation struct {
	provisioner *Provisioner
	// spec is nil for a cluster that has lost it.
	spec   *spec.Cluster
	record *state.Record
	// layoutIsFinal is set if the stored record has or had servers, whose user-data fixes the layout for good.
	layoutIsFinal bool

	networks       []openstack.Network
	subnets        []openstack.Subnet
	routers        []openstack.Router
	securityGroups []openstack.SecurityGroup
	floatingIPs    []openstack.FloatingIP
	serverGroups   []openstack.ServerGroup
	servers        []openstack.Server
	keypairs       []string
	credentials    []openstack.AppCredential
	// ports are those on the network portsNetworkID, or those of the whole project if that is empty.
	ports          []openstack.Port
	portsNetworkID string
	// loadBalancers were read from loadBalancerService, which is empty if the cloud has none.
	loadBalancers       []openstack.LoadBalancer
	loadBalancerService openstack.Service
	// listeners are those of the API's load balancer.
	listeners []openstack.ListenerTree

	// vanished holds the keys of the recorded resources that are proved gone.
	vanished []string
	// duplicates holds, by key, the IDs of the further results of creates that were repeated.
	duplicates map[string][]string
	// recovered holds the keys of the cluster's resources that the stored record lacks.
	recovered []string
	// recoveredJoins names the machines that have joined the cluster although the stored record does not say so.
	recoveredJoins []string
	// lookalikes have the cluster's mark, but are not proved to be the cluster's.
	lookalikes []Change
	// problems keep any plan from running.
	problems []error

	// notFound holds the keys of the recorded resources for which their service has answered 404, and contradictions
	// the answers that cannot both be true. The observer reads the cloud again until both are empty.
	notFound       []string
	contradictions []error
}

func (p *Provisioner) newObservation() *observation {
	record := p.cluster.Record()
	hasOrHadServers := record.Has(kindServer) || record.Initialised
	return &observation{
		provisioner:         p,
		spec:                p.cluster.Spec,
		record:              record,
		layoutIsFinal:       record.Layout.SubnetID != "" && hasOrHadServers,
		loadBalancerService: openstack.Service(record.Layout.LoadBalancers),
		duplicates:          map[string][]string{},
	}
}

// keys lists the record's keys of some kinds, in order, without those that belong to another user.
func (o *observation) keys(kinds ...string) []string {
	return filter(slices.Sorted(maps.Keys(o.record.Resources)), func(key string) bool {
		return slices.Contains(kinds, kindOf(key)) && !o.provisioner.belongsToOtherUser(key)
	})
}

// idOf returns the ID that the record holds under a key, or "".
func (o *observation) idOf(key string) string { return o.record.Resources[key].ID }

func (o *observation) nameOf(key string) string { return o.provisioner.nameOf(key) }

// hasClusterID reports whether a server has the cluster's ID in its metadata. A copy of a server has that too.
func (o *observation) hasClusterID(server openstack.Server) bool {
	return server.Metadata[metadataClusterID] == o.record.ID
}

// The methods below look a resource up in the lists. They return the zero value for one that is not there.

func (o *observation) network(id string) (openstack.Network, bool) {
	return find(o.networks, func(n openstack.Network) bool { return n.ID == id })
}

func (o *observation) port(id string) (openstack.Port, bool) {
	return find(o.ports, func(p openstack.Port) bool { return p.ID == id })
}

func (o *observation) server(id string) (openstack.Server, bool) {
	return find(o.servers, func(s openstack.Server) bool { return s.ID == id })
}

func (o *observation) serverGroup(id string) openstack.ServerGroup {
	group, _ := find(o.serverGroups, func(g openstack.ServerGroup) bool { return g.ID == id })
	return group
}

func (o *observation) floatingIP(id string) (openstack.FloatingIP, bool) {
	return find(o.floatingIPs, func(f openstack.FloatingIP) bool { return f.ID == id })
}

func (o *observation) machineServer(machine string) (openstack.Server, bool) {
	return o.server(ServerID(o.record, machine))
}

func (o *observation) machinePort(machine string) (openstack.Port, bool) {
	return o.port(machinePortID(o.record, machine))
}

func (o *observation) apiLoadBalancer() (openstack.LoadBalancer, bool) {
	return find(o.loadBalancers, func(b openstack.LoadBalancer) bool { return b.ID == o.idOf(kindLoadBalancer) })
}

func (o *observation) clusterNetwork() (openstack.Network, bool) {
	return o.network(o.record.Layout.NetworkID)
}

func (o *observation) clusterSubnet() (openstack.Subnet, bool) {
	return find(o.subnets, func(s openstack.Subnet) bool { return s.ID == o.record.Layout.SubnetID })
}

// clusterRouter returns the router in the layout, or else the one that serves the user's subnet.
func (o *observation) clusterRouter() (openstack.Router, bool) {
	return find(o.routers, func(r openstack.Router) bool {
		if id := o.record.Layout.RouterID; id != "" {
			return r.ID == id
		}
		return o.routesClusterSubnet(r.ID)
	})
}

// routesClusterSubnet reports whether a router has an interface on the cluster's subnet.
func (o *observation) routesClusterSubnet(routerID string) bool {
	return slices.ContainsFunc(o.ports, func(port openstack.Port) bool {
		return isInterfaceBetween(port, routerID, o.record.Layout.SubnetID)
	})
}

// isControlPlanePort reports whether a machine's port is that of a control plane server.
func (o *observation) isControlPlanePort(port openstack.Port) bool {
	return slices.Contains(port.SecurityGroups, o.idOf(controlPlaneGroup))
}

// isInterfaceBetween reports whether a port connects a router to a subnet.
func isInterfaceBetween(port openstack.Port, routerID, subnetID string) bool {
	return routerID != "" && port.DeviceID == routerID && isOnSubnet(port, subnetID)
}

func isOnSubnet(port openstack.Port, subnetID string) bool {
	return slices.ContainsFunc(port.FixedIPs, func(f openstack.FixedIP) bool { return f.SubnetID == subnetID })
}
