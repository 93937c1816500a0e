package infra

import (
	"context"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// matchRecord compares the record with the lists. It adopts what is the cluster's, and notes what is not found and
// where the cloud contradicts itself. It forgets nothing but a floating IP that the user has claimed.
func (o *observation) matchRecord(ctx context.Context) error {
	recorded := o.keys(kindServer, kindLoadBalancer, kindNetwork, kindSubnet, kindRouter, kindRouterInterface, kindPort,
		kindFloatingIP, kindSecurityGroup, kindServerGroup, kindKeypair, kindCredential, kindRootVolume)
	for _, key := range recorded {
		if err := o.checkRecorded(ctx, key); err != nil {
			return err
		}
	}
	if err := o.readUnlistedPortOwners(ctx); err != nil {
		return err
	}

	o.forgetKeptFloatingIP()
	o.adoptUnrecorded()
	o.checkPortOwners()
	o.checkServersHavePorts()

	o.recoverMachines()
	o.recoverJoins()
	o.recoverLayout()
	return o.checkUserSupplied(ctx)
}

// checkRecorded asks by its ID for a recorded resource that its list leaves out.
func (o *observation) checkRecorded(ctx context.Context, key string) error {
	id := o.idOf(key)
	if id == "" || o.isListed(key, id) {
		return nil
	}
	exists, err := o.readByID(ctx, key, id)
	if err != nil {
		return err
	}

	if exists {
		// Root volumes are never listed. A server or a load balancer has just been added to its list.
		if kindOf(key) != kindRootVolume && !o.isListed(key, id) {
			o.contradictions = append(o.contradictions, errUnlisted(key, id))
		}
		return nil
	}

	// A port stays recorded for as long as its server exists.
	_, hasServer := o.machineServer(machineOf(key))
	if kindOf(key) != kindPort || !hasServer {
		o.notFound = append(o.notFound, key)
	}
	return nil
}

func errUnlisted(key, id string) error {
	return fault.Errorf("%s %s exists, but the cloud's list leaves it out", displayKind(key), id).WithFix(fixRunAgain)
}

// checkPortOwners keeps a machine's port from being deleted or used while it is attached to an unrecorded server.
func (o *observation) checkPortOwners() {
	for _, key := range o.keys(kindPort) {
		port, _ := o.port(o.idOf(key))
		serverKey := keyOf(kindServer, machineOf(key))
		isOurServer := port.DeviceID == o.idOf(serverKey) || slices.Contains(o.duplicates[serverKey], port.DeviceID)
		// If the recorded server was not found, the port's owner is judged once that server is proved gone.
		judgedLater := slices.Contains(o.notFound, serverKey)
		if port.DeviceID == "" || isOurServer || judgedLater {
			continue
		}

		cause := "Nova denies that server"
		fix := "run this command again later; if the server is surely gone, delete the port first"
		if o.isListed(serverKey, port.DeviceID) {
			cause, fix = "cleat did not create that server", "detach the port from it"
		}
		o.contradictions = append(o.contradictions, fault.
			Errorf("the cluster's port %s (%s) is attached to server %s, but %s", port.Name, port.ID, port.DeviceID, cause).
			WithFix("%s", fix))
	}
}

// checkServersHavePorts distrusts a list of ports that lacks the one of an unrecorded server with the cluster's ID.
// Only that port can tell whether the server is the cluster's or a copy.
func (o *observation) checkServersHavePorts() {
	network, _ := o.clusterNetwork()
	inSubnet := func(a openstack.ServerAddress) bool { return o.record.Layout.Subnet.Contains(a.Address) }
	projectSeemsEmpty := o.portsNetworkID == "" && len(o.ports) == 0

	for _, server := range o.servers {
		if server.ID == ServerID(o.record, server.Name) || !o.hasClusterID(server) {
			continue
		}
		isOnClusterSubnet := slices.ContainsFunc(server.Addresses[network.Name], inSubnet)
		isOnUnlistedPort := projectSeemsEmpty && len(server.Addresses) > 0
		expectsPort := isOnClusterSubnet || isOnUnlistedPort
		hasPort := slices.ContainsFunc(o.ports, func(port openstack.Port) bool { return port.DeviceID == server.ID })
		if expectsPort && !hasPort {
			o.contradictions = append(o.contradictions, fault.
				Errorf("server %s (%s) has the cluster's ID and an address, but Neutron lists no port of it",
					server.Name, server.ID).
				WithFix("run this command again; if that port is surely gone, delete the server first"))
		}
	}
}

// checkUserSupplied distrusts a list that leaves out a network, subnet or router which the cluster only uses.
func (o *observation) checkUserSupplied(ctx context.Context) error {
	layout := o.record.Layout
	for _, used := range []struct{ kind, id string }{
		{kind: kindNetwork, id: layout.ExternalID},
		{kind: kindNetwork, id: layout.NetworkID},
		{kind: kindSubnet, id: layout.SubnetID},
		{kind: kindRouter, id: layout.RouterID},
	} {
		if used.id == "" || used.id == o.idOf(used.kind) || o.isListed(used.kind, used.id) {
			continue
		}
		exists, err := o.readByID(ctx, used.kind, used.id)
		if err != nil {
			return err
		}
		if exists {
			o.contradictions = append(o.contradictions, errUnlisted(used.kind, used.id))
		}
	}
	return nil
}
