package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// blocker is something foreign that would be deleted, or cut off, with a resource of the cluster's.
type blocker struct {
	kind, name, id string
	// relation says how it depends on the cluster, like "is on the cluster's subnet".
	relation string
	// blocks is the ID of the cluster's resource that stays for it.
	blocks string
}

func (b blocker) String() string {
	if b.name == "" {
		return b.kind + " " + b.id + " " + b.relation
	}
	return fmt.Sprintf("%s %s (%s) %s", b.kind, b.id, b.name, b.relation)
}

func portBlocker(port openstack.Port, relation, blocks string) blocker {
	name := strings.Join(strings.Fields(port.Name+" "+port.DeviceOwner+" "+port.DeviceID), " ")
	return blocker{kind: kindPort, name: name, id: port.ID, relation: relation, blocks: blocks}
}

func (d *teardownPlanner) blockers() []blocker {
	return slices.Concat(d.foreignListeners(), d.foreignPortsOnNetwork(), d.foreignSubnets(), d.foreignUsesOfRouter(),
		d.foreignUsesOfSecurityGroups(), d.foreignServersInGroups())
}

// findBlocked says, by ID, why a resource of the cluster's must stay.
func (d *teardownPlanner) findBlocked() map[string]string {
	blocked := map[string]string{}
	for _, b := range slices.Backward(d.blockers()) { // Of several blockers, the first is the one that is named.
		blocked[b.blocks] = b.kind + " " + b.id + " " + b.relation
	}

	// A subnet that is not the cluster's may have gained other users since the cluster connected it to the router.
	if id := d.idOf(kindRouterInterface); id != "" && !d.record.Has(kindSubnet) {
		onSubnet := func(p openstack.Port) bool { return isOnSubnet(p, d.record.Layout.SubnetID) }
		if port, found := find(d.foreignPorts(d.observed.ports), onSubnet); found {
			blocked[id] = "others use it, such as port " + port.ID
		}
	}

	// What stays must go on working, so all that it needs stays too.
	for _, dependency := range []struct{ kind, needs string }{
		{kind: kindLoadBalancer, needs: kindFloatingIP},
		{kind: kindSubnet, needs: kindRouterInterface},
		{kind: kindRouterInterface, needs: kindSubnet},
		{kind: kindRouterInterface, needs: kindRouter},
		{kind: kindSubnet, needs: kindNetwork},
	} {
		why, isBlocked := blocked[d.idOf(dependency.kind)]
		if needed := d.idOf(dependency.needs); isBlocked && needed != "" && blocked[needed] == "" {
			blocked[needed] = why
		}
	}
	return blocked
}

// isForeignListener reports whether a listener of the API's load balancer was added by somebody else.
func isForeignListener(listener openstack.Listener) bool { return listener.Port != APIPort }

func (d *teardownPlanner) foreignListeners() (found []blocker) {
	for _, listener := range filter(d.apiListeners, isForeignListener) {
		found = append(found, blocker{
			kind: "listener", name: listener.Name, id: listener.ID,
			relation: "is on the API's load balancer", blocks: d.idOf(kindLoadBalancer),
		})
	}
	return found
}

// ownLoadBalancers returns the load balancers that go with the cluster.
func (d *teardownPlanner) ownLoadBalancers() []openstack.LoadBalancer {
	own, ids := slices.Clone(d.services.LoadBalancers), d.ownIDs(kindLoadBalancer)
	for _, loadBalancer := range d.observed.loadBalancers {
		isShared := loadBalancer.ID == d.idOf(kindLoadBalancer) && len(d.foreignListeners()) > 0
		if slices.Contains(ids, loadBalancer.ID) && !isShared {
			own = append(own, loadBalancer)
		}
	}
	return own
}

// foreignPorts returns those of the ports that do not go with the cluster.
func (d *teardownPlanner) foreignPorts(ports []openstack.Port) []openstack.Port {
	layout, loadBalancers := d.record.Layout, d.ownLoadBalancers()
	isRecorded := map[string]bool{}
	for _, id := range d.ownIDs(kindPort) {
		isRecorded[id] = true
	}

	return filter(ports, func(port openstack.Port) bool {
		machine, hasMark := d.provisioner.machineInPortName(port)
		fromLateCreate := hasMark && d.record.Resources[keyOf(kindPort, machine)].Unanswered > 0
		// Neutron's own ports, as for DHCP, go with the network or the router.
		ofNeutron := strings.HasPrefix(port.DeviceOwner, "network:") && !isRouterInterface(port)
		isOwnInterface := isInterfaceBetween(port, layout.RouterID, layout.SubnetID)
		// This port serves only members on the subnet, whose own ports count.
		ofMonitors := isOVNMonitorPort(port, layout.SubnetID)
		ofOwnLoadBalancer := slices.ContainsFunc(loadBalancers, func(b openstack.LoadBalancer) bool {
			return isLoadBalancerPort(port, b)
		})

		goesAlong := isRecorded[port.ID] || fromLateCreate || ofNeutron || isOwnInterface || ofMonitors || ofOwnLoadBalancer
		return !goesAlong
	})
}

// isRouterInterface leaves out the ports over which the replicas of a router talk to each other.
func isRouterInterface(port openstack.Port) bool {
	owner, ofNeutron := strings.CutPrefix(port.DeviceOwner, "network:")
	return ofNeutron && strings.Contains(owner, "interface") && owner != "router_ha_interface"
}

// isOVNMonitorPort reports whether a port is the one from which the ovn provider checks all members on a subnet.
func isOVNMonitorPort(port openstack.Port, subnetID string) bool {
	return strings.HasPrefix(port.DeviceOwner, "ovn-lb-hm:") && port.Name == "ovn-lb-hm-"+subnetID
}

// isLoadBalancerPort reports whether a port is a load balancer's VIP port, that of one of its amphorae, or that of an
// additional VIP of the ovn provider.
func isLoadBalancerPort(port openstack.Port, b openstack.LoadBalancer) bool {
	answersForVIP := slices.ContainsFunc(port.AddressPairs, func(pair openstack.AddressPair) bool {
		return pair.Address == b.Address.String()
	})
	ofAmphora := strings.HasPrefix(port.Name, "octavia-lb-") && answersForVIP
	ofOVN := b.Provider == providerOVN && strings.HasPrefix(port.Name, "ovn-lb-vip-") &&
		strings.HasSuffix(port.Name, "-"+b.ID)
	return b.PortID == port.ID || ofAmphora || ofOVN
}

func (d *teardownPlanner) foreignPortsOnNetwork() (found []blocker) {
	subnetID, networkID := d.idOf(kindSubnet), d.idOf(kindNetwork)
	for _, port := range d.foreignPorts(d.observed.ports) {
		if subnetID != "" && isOnSubnet(port, subnetID) {
			found = append(found, portBlocker(port, "is on the cluster's subnet", subnetID))
		} else if networkID != "" {
			found = append(found, portBlocker(port, "is on the cluster's network", networkID))
		}
	}
	return found
}

// foreignSubnets returns those on the cluster's network, which Neutron would delete with it.
func (d *teardownPlanner) foreignSubnets() (found []blocker) {
	networkID := d.idOf(kindNetwork)
	// The network's own list of subnets counts too, since the list of subnets may leave one out.
	network, _ := d.observed.network(networkID)
	ids, names := slices.Clone(network.SubnetIDs), map[string]string{}
	for _, subnet := range d.observed.subnets {
		if networkID != "" && subnet.NetworkID == networkID {
			ids = append(ids, subnet.ID)
			names[subnet.ID] = subnet.Name
		}
	}

	for _, id := range sortedSet(ids) {
		if !slices.Contains(d.ownIDs(kindSubnet), id) {
			found = append(found, blocker{
				kind: kindSubnet, name: names[id], id: id, relation: "is on the cluster's network", blocks: networkID,
			})
		}
	}
	return found
}

func (d *teardownPlanner) foreignUsesOfRouter() (found []blocker) {
	layout, ownRouter, ownInterface := d.record.Layout, d.idOf(kindRouter), d.idOf(kindRouterInterface)
	for _, port := range d.foreignPorts(d.projectPorts) {
		if ownRouter != "" && port.DeviceID == ownRouter {
			found = append(found, portBlocker(port, "connects another subnet to the cluster's router", ownRouter))
		}
	}

	router, _ := find(d.observed.routers, func(r openstack.Router) bool { return r.ID == layout.RouterID })
	for _, route := range router.Routes {
		b := blocker{kind: "route of router", name: fmt.Sprintf("%s via %s", route.Destination, route.NextHop), id: router.ID}
		switch {
		case ownInterface != "" && layout.Subnet.Contains(route.NextHop):
			b.relation, b.blocks = "leads into the cluster's subnet", ownInterface
		case ownRouter != "":
			b.relation, b.blocks = "would go with the router", ownRouter
		default:
			continue
		}
		found = append(found, b)
	}
	return found
}

func (d *teardownPlanner) foreignUsesOfSecurityGroups() (found []blocker) {
	own := d.ownIDs(kindSecurityGroup)
	for _, group := range d.services.Groups {
		own = append(own, group.ID)
	}
	isOwn := func(id string) bool { return slices.Contains(own, id) }

	for _, port := range d.foreignPorts(d.projectPorts) {
		for _, id := range filter(port.SecurityGroups, isOwn) {
			found = append(found, portBlocker(port, "has the cluster's security group "+id, id))
		}
	}

	// Neutron deletes the rules that name a group together with that group.
	for _, group := range d.observed.securityGroups {
		for _, rule := range group.Rules {
			if isOwn(rule.RemoteGroup) && !isOwn(group.ID) {
				found = append(found, blocker{
					kind: "security group rule", name: "of " + group.Name, id: rule.ID,
					relation: "names the cluster's security group " + rule.RemoteGroup, blocks: rule.RemoteGroup,
				})
			}
		}
	}
	return found
}

func (d *teardownPlanner) foreignServersInGroups() (found []blocker) {
	ownGroups, ownServers := d.ownIDs(kindServerGroup), d.ownIDs(kindServer)
	for _, group := range d.observed.serverGroups {
		for _, id := range group.Members {
			if slices.Contains(ownGroups, group.ID) && !slices.Contains(ownServers, id) {
				relation := "is in the cluster's server group " + group.Name
				found = append(found, blocker{kind: kindServer, id: id, relation: relation, blocks: group.ID})
			}
		}
	}
	return found
}

// blockedError returns the error of a teardown that cannot end while the blockers are there, or nil.
func (d *teardownPlanner) blockedError() error {
	var texts []string
	for _, b := range d.blockers() {
		texts = append(texts, b.String())
	}
	if len(texts) == 0 {
		return nil
	}
	return fault.
		Errorf("part of the cluster stays for what it did not create: %s", strings.Join(texts, "; ")).
		WithFix("remove that and run this command again, or leave the rest for good with --unregister")
}

// planBlockers names the blockers, and looks for new ones once the cluster's own servers and load balancers are gone.
func (d *teardownPlanner) planBlockers() {
	for _, b := range d.blockers() {
		d.keep(b.kind, b.name, b.id, "it is not the cluster's, and "+b.relation)
	}
	if err := d.blockedError(); err != nil {
		d.plan.Warnf("%v", err)
	}

	if !slices.ContainsFunc(d.plan.steps, func(s step) bool { return slices.Contains(s.needs, blockersRechecked) }) {
		return
	}
	d.plan.add(step{
		Change:   Change{Action: "check", Kind: "for other users of", Name: "the network and the groups"},
		provides: blockersRechecked,
		needs: append(d.observed.keys(kindServer, kindPort),
			kindLoadBalancer, kindFloatingIP, serviceLoadBalancersDeleted, serviceFloatingIPsReleased),
		hidden: true,
		run: func(ctx context.Context) error {
			return retry(ctx, isChanged, func() error { return d.recheckBlockers(ctx) })
		},
	})
}

// recheckBlockers fails if a resource that the plan deletes has gained a blocker, or if the lists cannot show that.
func (d *teardownPlanner) recheckBlockers(ctx context.Context) error {
	// The lists are read into copies, since other steps use the planner meanwhile.
	fresh, observed := *d, *d.observed
	fresh.observed = &observed
	err := inParallel(
		func() error {
			return observed.list(ctx, kindNetwork, kindSubnet, kindRouter, kindSecurityGroup, kindServerGroup, kindPort)
		},
		func() error { return readInto(ctx, &fresh.projectPorts, d.provisioner.cloud.ProjectPorts) },
	)
	if err != nil {
		return err
	}

	// A list that lacks one of the cluster's own resources may lack its blockers too.
	for _, key := range observed.keys(kindNetwork, kindRouter, kindRouterInterface, kindSecurityGroup, kindServerGroup) {
		if id := d.idOf(key); id != "" && !observed.isListed(key, id) {
			return d.explainUnlisted(ctx, key, id)
		}
	}
	for id, why := range fresh.findBlocked() {
		if _, known := d.blocked[id]; !known {
			return fmt.Errorf("%s: %w", why, errChanged)
		}
	}
	return nil
}

// explainUnlisted returns the error for a resource that the plan had and that a later list lacks.
func (d *teardownPlanner) explainUnlisted(ctx context.Context, key, id string) error {
	gone, err := d.provisioner.isGone(ctx, d.provisioner.collection(kindOf(key), d.record.Layout), id, false)
	switch {
	case err != nil:
		return err
	case gone:
		return fmt.Errorf("the cloud denies %s %s; %w", displayKind(key), id, errVanished)
	}
	return fmt.Errorf("the cloud's list leaves out %s %s: %w", displayKind(key), id, errChanged)
}
