package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// settle compares the record with the view's lists. It takes up what is the cluster's, and notes what is missing or in
// doubt. It forgets nothing but an address that the user has claimed.
func (v *view) settle(ctx context.Context) error {
	for _, key := range v.keys(kindServer, kindLoadBalancer, kindNetwork, kindSubnet, kindRouter, kindInterface, kindPort,
		kindFloatingIP, kindGroup, kindServerGroup, kindKeypair, kindCredential, kindRootVolume) {
		if err := v.confirm(ctx, key); err != nil {
			return err
		}
	}
	if err := v.readPortHolders(ctx); err != nil {
		return err
	}
	v.releaseClaimOnKeptAddress()

	// What is linked to the rest shows that the record is behind, and so do several resources with the cluster's ID.
	// The names alone then suffice for the others.
	unprovenKeys := v.takeUpAll(false)
	if v.record.Lost || len(v.recovered) > 0 || unprovenKeys > 1 {
		v.takeUpAll(true)
	}

	v.checkPortHolders()
	v.checkPortsListed()
	v.recoverMachines()
	v.noteJoined()
	v.recoverLayout()
	return v.checkSupplied(ctx)
}

// confirm asks by its ID for a recorded resource that its list leaves out.
func (v *view) confirm(ctx context.Context, key string) error {
	kind, machine := kindOf(key)
	id := v.idOf(key)
	if id == "" || v.listed(key, id) {
		return nil
	}

	exists, err := v.exists(ctx, key, id)
	_, hasServer := v.server(machine)
	switch {
	case err != nil:
		return err
	case !exists && kind == kindPort && hasServer: // it stays recorded for as long as its server does
	case !exists:
		v.missing = append(v.missing, key)
	case kind != kindRootVolume && !v.listed(key, id):
		v.doubts = append(v.doubts, errUnlisted(key, id))
	}
	return nil
}

func errUnlisted(key, id string) error {
	kind, _ := kindOf(key)
	return fmt.Errorf("%s %s exists, but the cloud's list leaves it out: run this command again, and tell the cloud's operator if it stays so", noun(kind), id)
}

// exists asks once for a resource. It adds a server or a recorded load balancer to the view's list: Nova's leaves out
// servers that are renamed or soft-deleted.
func (v *view) exists(ctx context.Context, key, id string) (exists bool, err error) {
	switch kind, _ := kindOf(key); kind {
	case kindServer:
		var found map[string]openstack.Server
		err = fetch(ctx, &found, func(ctx context.Context) (map[string]openstack.Server, error) {
			return v.readServers(ctx, []string{id})
		})
		v.instances = slices.AppendSeq(v.instances, maps.Values(found))
		return len(found) > 0, err
	case kindLoadBalancer:
		var found *openstack.LoadBalancer
		err = fetch(ctx, &found, func(ctx context.Context) (*openstack.LoadBalancer, error) {
			return v.cloud.LBaaS(v.loadBalancerService).LoadBalancer(ctx, id)
		})
		if found != nil && id == v.idOf(key) {
			v.loadBalancers = append(v.loadBalancers, *found)
		}
		return found != nil, err
	default:
		err = fetch(ctx, &exists, func(ctx context.Context) (bool, error) {
			return v.cloud.Exists(ctx, v.collection(kind, v.record.Layout), id)
		})
		return exists, err
	}
}

// readPortHolders reads the unrecorded servers on the cluster's ports that Nova's list leaves out.
func (v *view) readPortHolders(ctx context.Context) error {
	for _, port := range v.ports {
		machine, marked := strings.CutSuffix(port.Name, "-"+v.id)
		key := keyOf(kindServer, machine)
		if !marked || port.DeviceID == "" || port.DeviceID == v.idOf(key) || v.listed(key, port.DeviceID) {
			continue
		}
		if _, err := v.exists(ctx, key, port.DeviceID); err != nil {
			return err
		}
	}
	return nil
}

// checkPortHolders keeps a port from being deleted or used while a server has it that the record does not hold.
func (v *view) checkPortHolders() {
	for _, key := range v.keys(kindPort) {
		_, machine := kindOf(key)
		port, serverKey := v.machinePort(machine), keyOf(kindServer, machine)
		if port.DeviceID == "" || port.DeviceID == v.idOf(serverKey) || slices.Contains(v.twins[serverKey], port.DeviceID) {
			continue
		}
		if slices.Contains(v.missing, serverKey) { // the holder is judged once the recorded server is proved gone
			continue
		}

		fault := "Nova denies that server: run this command again later; if the server is surely gone, delete the port first"
		if v.listed(serverKey, port.DeviceID) {
			fault = "cleat did not create that server: detach the port from it"
		}
		v.doubts = append(v.doubts, fmt.Errorf("the cluster's port %s (%s) is attached to server %s, but %s", port.Name, port.ID, port.DeviceID, fault))
	}
}

// checkPortsListed doubts a list of ports that lacks the one of an unrecorded server with the cluster's ID. Only that
// port can tell whether the server is the cluster's or a copy.
func (v *view) checkPortsListed() {
	network, _ := v.network()
	inSubnet := func(a openstack.ServerAddress) bool { return v.record.Layout.Subnet.Contains(a.Address) }
	projectSeemsEmpty := v.portsNetworkID == "" && len(v.ports) == 0
	for _, server := range v.instances {
		if server.ID == ServerID(v.record, server.Name) || server.Metadata[clusterItem] != v.id {
			continue
		}
		plugged := slices.ContainsFunc(server.Addresses[network.Name], inSubnet) || projectSeemsEmpty && len(server.Addresses) > 0
		listed := slices.ContainsFunc(v.ports, func(port openstack.Port) bool { return port.DeviceID == server.ID })
		if plugged && !listed {
			v.doubts = append(v.doubts, fmt.Errorf("server %s (%s) has the cluster's ID and an address, but Neutron lists no port of it: "+
				"run this command again; if that port is surely gone, delete the server first", server.Name, server.ID))
		}
	}
}

// takeUpAll applies the ownership table to all that has the cluster's mark. It returns how many keys are left vacant
// although a resource has their name.
func (v *view) takeUpAll(behind bool) (unprovenKeys int) {
	v.twins, v.lookalikes, v.problems = map[string][]string{}, nil, nil

	// The evidence for each kind rests on the kinds before it.
	for _, kind := range []string{
		kindPort, kindServer, kindSubnet, kindNetwork, kindRouter, kindInterface, kindGroup, kindServerGroup,
		kindLoadBalancer, kindFloatingIP, kindKeypair, kindCredential,
	} {
		v.locate()
		keys := slices.Concat(v.keys(kind), v.markedKeys(kind))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			if kind == kindInterface {
				v.takeUpInterface()
			} else if v.takeUp(key, behind) {
				unprovenKeys++
			}
		}
	}
	return unprovenKeys
}

// takeUp applies the ownership table to the candidates for one key. It reports whether one would be taken up if the
// record were known to be behind.
func (v *view) takeUp(key string, behind bool) (lacksOnlyProof bool) {
	kind, _ := kindOf(key)
	var rivals []string
	for _, c := range v.candidates(key) {
		entry := v.record.Resources[key]
		c.unanswered, c.taken, c.behind = entry.Unanswered > 0, entry.ID != "", behind

		switch decideOwnership(c.evidence) {
		case answer:
			v.record.Edit(key, func(r *state.Resource) { r.ID, r.Unanswered, r.Before = c.id, r.Unanswered-1, nil })
		case unrecorded:
			v.recordAgain(key, c.id)
		case twin:
			v.twins[key] = append(v.twins[key], c.id)
		case ambiguous:
			rivals = append(rivals, c.id)
		case unproven:
			lacksOnlyProof = !c.needsLink && !c.rivalled
			v.lookalikes = append(v.lookalikes, Change{Keep, noun(kind), v.nameOf(key), c.id, "nothing else shows that cleat created it"})
		case aCopy:
			v.lookalikes = append(v.lookalikes, Change{Keep, noun(kind), v.nameOf(key), c.id, "it seems to be a copy"})
		}
	}

	if len(rivals) > 0 {
		v.problems = append(v.problems, fmt.Errorf("the state lacks %s %s, and each of %s could be it: rename those that cleat did not create",
			noun(kind), v.nameOf(key), strings.Join(rivals, ", ")))
	}
	return lacksOnlyProof
}

// takeUpInterface is apart, since a router's interface has no name, and may consist of several ports.
func (v *view) takeUpInterface() {
	entry, found := v.record.Resources[kindInterface], v.candidates(kindInterface)
	ownsAnEnd := v.idOf(kindSubnet) != "" || v.idOf(kindRouter) != ""
	switch {
	case entry.ID != "" || len(found) == 0:
	case entry.Unanswered > 0:
		v.record.Edit(kindInterface, func(r *state.Resource) { r.ID, r.Unanswered = found[0].id, r.Unanswered-1 })
	case ownsAnEnd:
		v.recordAgain(kindInterface, found[0].id)
	}
}

func (v *view) recordAgain(key, id string) {
	v.record.Edit(key, func(r *state.Resource) { r.ID = id })
	v.recovered = append(v.recovered, key)
	v.lost = slices.DeleteFunc(v.lost, func(lost string) bool { return lost == key })
}

// checkSupplied doubts a list that leaves out a network, subnet or router which the cluster only uses.
func (v *view) checkSupplied(ctx context.Context) error {
	layout := v.record.Layout
	for _, used := range []struct{ kind, id string }{
		{kindNetwork, layout.ExternalID}, {kindNetwork, layout.NetworkID}, {kindSubnet, layout.SubnetID}, {kindRouter, layout.RouterID},
	} {
		if used.id == "" || used.id == v.idOf(used.kind) || v.listed(used.kind, used.id) {
			continue
		}
		exists, err := v.exists(ctx, used.kind, used.id)
		if err != nil {
			return err
		}
		if exists {
			v.doubts = append(v.doubts, errUnlisted(used.kind, used.id))
		}
	}
	return nil
}
