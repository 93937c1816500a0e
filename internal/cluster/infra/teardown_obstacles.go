package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// obstacle is something of another's that would be deleted, or cut off, with a resource of the cluster's.
type obstacle struct {
	kind, name, id string
	// relation says how it depends on the cluster, like "is on the cluster's subnet".
	relation string
	// holds is the ID of that resource.
	holds string
}

func (o obstacle) String() string {
	if o.name == "" {
		return o.kind + " " + o.id + " " + o.relation
	}
	return fmt.Sprintf("%s %s (%s) %s", o.kind, o.id, o.name, o.relation)
}

func (d *deletePlanner) obstacles() []obstacle {
	return slices.Concat(d.onLoadBalancer(), d.onNetwork(), d.onRouter(), d.inSecurityGroups(), d.inServerGroups())
}

// findHeld says, by ID, why a resource of the cluster's must stay.
func (d *deletePlanner) findHeld() map[string]string {
	held := map[string]string{}
	for _, o := range slices.Backward(d.obstacles()) {
		held[o.holds] = o.kind + " " + o.id + " " + o.relation
	}

	// A subnet that is not the cluster's may have gained other users since the cluster connected it.
	if id := d.idOf(kindInterface); id != "" && !d.record.Has(kindSubnet) {
		if port, found := first(d.foreignPorts(d.ports), func(p openstack.Port) bool { return onSubnet(p, d.record.Layout.SubnetID) }); found {
			held[id] = "others use it, such as port " + port.ID
		}
	}

	for _, dependency := range []struct{ kind, needs string }{
		{kindLoadBalancer, kindFloatingIP},
		{kindSubnet, kindInterface},
		{kindInterface, kindSubnet},
		{kindInterface, kindRouter},
		{kindSubnet, kindNetwork},
	} {
		why, isHeld := held[d.idOf(dependency.kind)]
		if needed := d.idOf(dependency.needs); isHeld && needed != "" && held[needed] == "" {
			held[needed] = why
		}
	}
	return held
}

// foreignOnAPI reports whether a listener of the API's load balancer is another's.
func foreignOnAPI(listener openstack.Listener) bool { return listener.Port != APIPort }

func (d *deletePlanner) onLoadBalancer() (found []obstacle) {
	for _, listener := range d.apiListeners {
		if foreignOnAPI(listener) {
			found = append(found, obstacle{"listener", listener.Name, listener.ID, "is on the API's load balancer", d.idOf(kindLoadBalancer)})
		}
	}
	return found
}

// ownLoadBalancers are the load balancers that go with the cluster.
func (d *deletePlanner) ownLoadBalancers() []openstack.LoadBalancer {
	own, ids := slices.Clone(d.services.LoadBalancers), d.ids(kindLoadBalancer)
	for _, loadBalancer := range d.loadBalancers {
		shared := loadBalancer.ID == d.idOf(kindLoadBalancer) && len(d.onLoadBalancer()) > 0
		if slices.Contains(ids, loadBalancer.ID) && !shared {
			own = append(own, loadBalancer)
		}
	}
	return own
}

// foreignPorts returns those of the ports that do not go with the cluster.
func (d *deletePlanner) foreignPorts(ports []openstack.Port) []openstack.Port {
	layout, loadBalancers := d.record.Layout, d.ownLoadBalancers()
	own := map[string]bool{}
	for _, id := range d.ids(kindPort) {
		own[id] = true
	}

	return slices.DeleteFunc(slices.Clone(ports), func(port openstack.Port) bool {
		machine, marked := strings.CutSuffix(port.Name, "-"+d.id)
		var (
			landedLate = marked && d.record.Resources[keyOf(kindPort, machine)].Unanswered > 0
			// Neutron's own, as for DHCP, go with the network or the router.
			ofNeutron    = strings.HasPrefix(port.DeviceOwner, "network:") && !isRouterInterface(port)
			ownInterface = connects(port, layout.RouterID, layout.SubnetID)
			// It serves only members on the subnet, whose own ports count.
			ofMonitors     = isMonitorPort(port, layout.SubnetID)
			ofLoadBalancer = slices.ContainsFunc(loadBalancers, func(b openstack.LoadBalancer) bool { return servesLoadBalancer(port, b) })
		)
		return own[port.ID] || landedLate || ofNeutron || ownInterface || ofMonitors || ofLoadBalancer
	})
}

// isRouterInterface leaves out the ports over which the replicas of a router talk to each other.
func isRouterInterface(port openstack.Port) bool {
	owner, ofNeutron := strings.CutPrefix(port.DeviceOwner, "network:")
	return ofNeutron && strings.Contains(owner, "interface") && owner != "router_ha_interface"
}

// servesLoadBalancer reports whether a port is a load balancer's own, or that of an amphora which answers for its address.
func servesLoadBalancer(port openstack.Port, b openstack.LoadBalancer) bool {
	answersForIt := slices.ContainsFunc(port.AddressPairs, func(pair openstack.AddressPair) bool { return pair.Address == b.Address.String() })
	ofAmphora := strings.HasPrefix(port.Name, "octavia-lb-") && answersForIt
	return b.PortID == port.ID || ofAmphora || isOVNAddressPort(port, b)
}

func portObstacle(port openstack.Port, relation, holds string) obstacle {
	name := strings.Join(strings.Fields(port.Name+" "+port.DeviceOwner+" "+port.DeviceID), " ")
	return obstacle{noun(kindPort), name, port.ID, relation, holds}
}

func (d *deletePlanner) onNetwork() (found []obstacle) {
	subnetID, networkID := d.idOf(kindSubnet), d.idOf(kindNetwork)
	for _, port := range d.foreignPorts(d.ports) {
		if subnetID != "" && onSubnet(port, subnetID) {
			found = append(found, portObstacle(port, "is on the cluster's subnet", subnetID))
		} else if networkID != "" {
			found = append(found, portObstacle(port, "is on the cluster's network", networkID))
		}
	}

	// The network's own list of subnets counts too, since the list of subnets may leave one out.
	network, _ := first(d.networks, func(n openstack.Network) bool { return n.ID == networkID })
	names := map[string]string{}
	ids := slices.Clone(network.SubnetIDs)
	for _, subnet := range d.subnets {
		if networkID != "" && subnet.NetworkID == networkID {
			ids, names[subnet.ID] = append(ids, subnet.ID), subnet.Name
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if !slices.Contains(d.ids(kindSubnet), id) {
			found = append(found, obstacle{noun(kindSubnet), names[id], id, "is on the cluster's network", networkID})
		}
	}
	return found
}

func (d *deletePlanner) onRouter() (found []obstacle) {
	layout, ownRouter, ownInterface := d.record.Layout, d.idOf(kindRouter), d.idOf(kindInterface)
	for _, port := range d.foreignPorts(d.projectPorts) {
		if ownRouter != "" && port.DeviceID == ownRouter {
			found = append(found, portObstacle(port, "connects another subnet to the cluster's router", ownRouter))
		}
	}

	router, _ := first(d.routers, func(r openstack.Router) bool { return r.ID == layout.RouterID })
	for _, route := range router.Routes {
		name := route.Destination.String() + " via " + route.NextHop.String()
		if ownInterface != "" && layout.Subnet.Contains(route.NextHop) {
			found = append(found, obstacle{"route of router", name, router.ID, "leads into the cluster's subnet", ownInterface})
		} else if ownRouter != "" {
			found = append(found, obstacle{"route of router", name, router.ID, "would go with the router", ownRouter})
		}
	}
	return found
}

func (d *deletePlanner) inSecurityGroups() (found []obstacle) {
	own := d.ids(kindGroup)
	for _, group := range d.services.Groups {
		own = append(own, group.ID)
	}

	for _, port := range d.foreignPorts(d.projectPorts) {
		for _, id := range port.SecurityGroups {
			if slices.Contains(own, id) {
				found = append(found, portObstacle(port, "has the cluster's security group "+id, id))
			}
		}
	}

	// Neutron deletes the rules that name a group together with that group.
	for _, group := range d.groups {
		for _, rule := range group.Rules {
			if slices.Contains(own, rule.RemoteGroup) && !slices.Contains(own, group.ID) {
				relation := "names the cluster's security group " + rule.RemoteGroup
				found = append(found, obstacle{"security group rule", "of " + group.Name, rule.ID, relation, rule.RemoteGroup})
			}
		}
	}
	return found
}

func (d *deletePlanner) inServerGroups() (found []obstacle) {
	ownGroups, ownServers := d.ids(kindServerGroup), d.ids(kindServer)
	for _, group := range d.serverGroups {
		for _, id := range group.Members {
			if slices.Contains(ownGroups, group.ID) && !slices.Contains(ownServers, id) {
				found = append(found, obstacle{noun(kindServer), "", id, "is in the cluster's server group " + group.Name, group.ID})
			}
		}
	}
	return found
}

// blockage is the error of a delete that cannot end while the obstacles are there, or nil.
func (d *deletePlanner) blockage() error {
	obstacles := d.obstacles()
	if len(obstacles) == 0 {
		return nil
	}

	texts := make([]string, len(obstacles))
	for i, o := range obstacles {
		texts[i] = o.String()
	}
	return fmt.Errorf("part of the cluster stays for what it did not create: %s: "+
		"remove that and run this command again, or leave the rest for good with --unregister", strings.Join(texts, "; "))
}

// planObstacles names the obstacles, and looks for new ones once the cluster's own servers and load balancers are gone.
func (d *deletePlanner) planObstacles() {
	for _, o := range d.obstacles() {
		d.keep(o.kind, o.name, o.id, "it is not the cluster's, and "+o.relation)
	}
	if err := d.blockage(); err != nil {
		d.Warnf("%v", err)
	}

	if slices.ContainsFunc(d.steps, func(s step) bool { return slices.Contains(s.needs, usersChecked) }) {
		d.add(step{
			Change: Change{Action: "check", Kind: "for other users of", Name: "the network and the groups"}, gives: usersChecked, unlisted: true,
			needs: append(d.keys(kindServer, kindPort), kindLoadBalancer, kindFloatingIP, serviceLoadBalancers, serviceAddresses),
			run: func(ctx context.Context) error {
				return retry(ctx, isChanged, func() error { return d.recheckUsers(ctx) })
			},
		})
	}
}

// recheckUsers fails if a resource that the plan deletes has gained another user, or if the lists cannot show that.
func (d *deletePlanner) recheckUsers(ctx context.Context) error {
	fresh, lists := *d, *d.view
	fresh.view = &lists
	err := together(
		func() error {
			return fresh.readAll(ctx, kindNetwork, kindSubnet, kindRouter, kindGroup, kindServerGroup, kindPort)
		},
		func() error { return fetch(ctx, &fresh.projectPorts, d.cloud.ProjectPorts) },
	)
	if err != nil {
		return err
	}

	for _, key := range d.keys(kindNetwork, kindRouter, kindInterface, kindGroup, kindServerGroup) {
		id := d.idOf(key)
		if id != "" && !slices.ContainsFunc(fresh.items(key), func(listed item) bool { return listed.id == id }) {
			kind, _ := kindOf(key)
			return fresh.unlisted(ctx, kind, id)
		}
	}
	for id, why := range fresh.findHeld() {
		if _, known := d.held[id]; !known {
			return fmt.Errorf("%s: %w", why, errChanged)
		}
	}
	return nil
}

// unlisted is the error for a resource that the plan had and that a later list lacks.
func (d *deletePlanner) unlisted(ctx context.Context, kind, id string) error {
	gone, err := d.isGone(ctx, d.collection(kind, d.record.Layout), id, false)
	switch {
	case err != nil:
		return err
	case gone:
		return fmt.Errorf("the cloud denies %s %s; %w", noun(kind), id, errVanished)
	}
	return fmt.Errorf("the cloud's list leaves out %s %s: %w", noun(kind), id, errChanged)
}
