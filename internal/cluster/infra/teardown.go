package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/graph"
	"cleat/internal/lb"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// What the steps of a delete wait for, beside the keys of resources.
const (
	serviceBalancers = "service balancers"
	serviceAddresses = "service addresses"
	serviceGroups    = "service groups"
)

// wrecker makes the plan that deletes a cluster.
type wrecker struct {
	*view
	*Plan
	withVolumes bool
	services    lb.Footprint
	volumes     []openstack.Volume
	snapshots   []openstack.Snapshot
	// denials are the refusals to list what the cluster's add-ons may have made. They do not stop the rest.
	servicesDenial, volumesDenial error
}

// PlanDelete reads the cloud and plans the deletion of all that the cluster created. It writes nothing.
func (p *Provisioner) PlanDelete(ctx context.Context, withVolumes bool) (*Plan, error) {
	w := &wrecker{withVolumes: withVolumes}
	var err error
	if w.view, err = p.observe(ctx); err == nil {
		err = together(func() error { return w.readServices(ctx) }, func() error { return w.readVolumes(ctx) })
	}
	if err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	w.Plan = newPlan(w.view)
	w.record.Deleting = true
	w.planOwn()
	w.planServices()
	w.planVolumes()
	for _, denial := range []error{w.servicesDenial, w.volumesDenial} {
		if denial != nil && w.record.Initialised {
			w.Warnf("what the cluster's Services or claims have made may stay: %v", denial)
		}
	}
	if blockers := w.blockers(w.ports); len(blockers) > 0 {
		w.Warnf("%v", inTheWay(blockers))
	}
	if err := strayAddresses(w.record, w.floating); err != nil && w.idOf(kindFloatingIP) == "" {
		w.Warnf("%s", strings.TrimSuffix(err.Error(), ", or name it in api.floatingIP")+" yourself if it is not another's")
	}
	return w.Plan, nil
}

func (w *wrecker) readServices(ctx context.Context) error {
	var balancers []openstack.Balancer
	found, err := w.offers(ctx, openstack.LoadBalancer)
	if found {
		err = fetch(ctx, &balancers, w.cloud.Balancers)
	}
	if openstack.Is(err, openstack.Denied) {
		w.servicesDenial, err = err, nil
	}
	w.services = lb.Cluster{Name: w.mark, IDs: []string{w.id}}.Footprint(balancers, w.floating, w.groups)
	return err
}

func (w *wrecker) planOwn() {
	servers, ports := w.keys(kindServer), w.keys(kindPort)
	tenants := slices.Concat(servers, ports, []string{kindBalancer, kindFloatingIP, serviceBalancers, serviceAddresses})
	for _, key := range slices.Sorted(maps.Keys(w.record.Resources)) {
		kind, which := kindOf(key)
		if owner := w.otherUser(key); owner != "" || kind == kindCredential && !w.cloud.MayCreateCredentials() {
			w.keep(noun(kind), w.nameOf(key), w.idOf(key), "only user "+strings.Split(which, "/")[0]+" can delete it, logged in with a password")
			continue
		}
		needs := map[string][]string{
			kindPort: {keyOf(kindServer, which), kindFloatingIP}, kindRootVolume: {keyOf(kindServer, which)},
			kindBalancer: {kindFloatingIP}, kindServerGroup: servers, kindKeypair: servers, kindGroup: tenants, kindInterface: tenants,
			kindSubnet: append(tenants[:len(tenants):len(tenants)], kindInterface), kindRouter: {kindInterface},
			kindNetwork: append(tenants[:len(tenants):len(tenants)], kindSubnet),
		}[kind]
		for _, id := range append([]string{w.idOf(key)}, w.twins[key]...) {
			if id == "" {
				continue
			}
			s := w.removal(key, id)
			s.needs = needs
			w.refine(kind, &s)
			if s.run != nil {
				w.add(s)
			}
		}
	}
}

// refine adds what one kind of resource needs before it may go. It clears the step's run if the resource must stay.
func (w *wrecker) refine(kind string, s *step) {
	switch remove := s.run; kind {
	case kindFloatingIP:
		address, _ := first(w.floating, func(f openstack.FloatingIP) bool { return f.ID == s.ID })
		s.Name = address.Address.String()
		if balancer, _ := w.balancer(); address.PortID != "" && address.PortID != balancer.PortID && !ownsPort(w.record, address.PortID) {
			w.keep(s.Kind, s.Name, s.ID, "it has been moved to port "+address.PortID+", which is not the cluster's")
			s.run = nil
		}
	case kindGroup:
		s.parent = kindGroup // deleting one deletes the rules of the others that name it
	case kindInterface, kindSubnet:
		s.run = func(ctx context.Context) error {
			if err := w.awaitEmptySubnet(ctx); err != nil {
				return err
			}
			return remove(ctx)
		}
		// A subnet that is not the cluster's may have gained other users since the cluster connected it.
		if blockers := w.strangers(w.ports); kind == kindInterface && !w.record.Has(kindSubnet) && len(blockers) > 0 {
			w.keep(s.Kind, s.Name, s.ID, "others use it: "+strings.Join(blockers, ", "))
			s.run = nil
		}
	}
}

func (w *wrecker) keep(kind, name, id, why string) {
	w.Changes = append(w.Changes, Change{Keep, kind, name, id, why})
}

// strangers describes the ports on the cluster's subnet that do not go with the cluster.
func (w *wrecker) strangers(ports []openstack.Port) (found []string) {
	balancers := slices.Clone(w.services.Balancers)
	for _, b := range w.balancers {
		if b.ID == w.idOf(kindBalancer) || slices.Contains(w.twins[kindBalancer], b.ID) {
			balancers = append(balancers, b)
		}
	}
	for _, port := range ports {
		// Neutron's own go with the subnet or the router; but the interface of another router does not.
		plumbing := strings.HasPrefix(port.DeviceOwner, "network:") && (!strings.Contains(port.DeviceOwner, "interface") || port.DeviceID == w.record.Layout.RouterID)
		own := ownsPort(w.record, port.ID) || strings.HasSuffix(port.Name, "-"+w.id) && w.record.Resources[keyOf(kindPort, strings.TrimSuffix(port.Name, "-"+w.id))].Unanswered > 0 ||
			slices.ContainsFunc(balancers, func(b openstack.Balancer) bool { return servesBalancer(port, b) })
		if onSubnet(port, w.record.Layout.SubnetID) && !plumbing && !own {
			found = append(found, fmt.Sprintf("port %s (%s)", port.ID, strings.Join(strings.Fields(port.Name+" "+port.DeviceOwner+" "+port.DeviceID), " ")))
		}
	}
	return found
}

// servesBalancer reports whether a port is a load balancer's own, or that of an amphora which answers for its address.
func servesBalancer(port openstack.Port, b openstack.Balancer) bool {
	return b.PortID == port.ID || strings.HasPrefix(port.Name, "octavia-lb-") &&
		slices.ContainsFunc(port.AddressPairs, func(pair openstack.AddressPair) bool { return pair.Address == b.Address.String() })
}

// blockers are the strangers that keep the cluster's own subnet from being deleted.
func (w *wrecker) blockers(ports []openstack.Port) []string {
	if !w.record.Has(kindSubnet) {
		return nil
	}
	return w.strangers(ports)
}

type inTheWay []string

func (e inTheWay) Error() string {
	return "the cluster's subnet has what the cluster did not create: " + strings.Join(e, ", ") + ": remove that, or the network stays"
}

// awaitEmptySubnet keeps the subnet connected for as long as anything of another's is on it.
func (w *wrecker) awaitEmptySubnet(ctx context.Context) error {
	return retry(ctx, func(err error) bool { return passing(err) || errors.As(err, new(inTheWay)) }, func() error {
		ports, err := w.cloud.PortsOn(ctx, w.record.Layout.NetworkID)
		if blockers := w.blockers(ports); len(blockers) > 0 {
			return inTheWay(blockers)
		}
		return err
	})
}

// planServices deletes what the cluster's controller made, once that can no longer make it again.
func (w *wrecker) planServices() {
	servers := w.keys(kindServer)
	for _, address := range w.services.FloatingIPs {
		w.add(step{
			Change: Change{Delete, "floating IP of a Service", address.Address.String(), address.ID, ""}, gives: serviceAddresses, needs: servers,
			run: func(ctx context.Context) error { return w.delete(ctx, openstack.AllFloatingIPs(), address.ID) },
		})
	}
	for _, balancer := range w.services.Balancers {
		w.add(step{
			Change: Change{Delete, "load balancer of a Service", balancer.Name, balancer.ID, ""}, gives: serviceBalancers,
			needs: append(slices.Clone(servers), serviceAddresses), waits: true,
			run: func(ctx context.Context) error {
				return w.removeBalancer(ctx, w.cloud.LBaaS(openstack.LoadBalancer), balancer.ID)
			},
		})
	}
	for _, group := range w.services.Groups {
		w.add(step{
			Change: Change{Delete, "security group of a Service", group.Name, group.ID, ""}, gives: serviceGroups, needs: slices.Concat(servers, w.keys(kindPort)),
			run: func(ctx context.Context) error { return w.delete(ctx, openstack.AllSecurityGroups(), group.ID) },
		})
	}
	for _, balancer := range w.services.Shared {
		w.keep(noun(kindBalancer), balancer.Name, balancer.ID, "it is shared; remove the listeners of this cluster's Services yourself")
	}
	for _, address := range w.services.Kept {
		w.keep(noun(kindFloatingIP), address.Address.String(), address.ID, "it was allocated for a Service, but is on none of the cluster's load balancers")
	}
}

// Destroy runs a plan from PlanDelete, and plans again until nothing is left: the cluster's controller may have
// been at work meanwhile. It returns the last plan, which holds only what is kept.
func (p *Provisioner) Destroy(ctx context.Context, plan *Plan, withVolumes bool) (*Plan, error) {
	for round := 0; ; round++ {
		var landing time.Duration
		for _, entry := range plan.Record.Resources {
			landing = max(landing, inFlight(entry))
		}
		landed := time.Now().Add(landing)
		err := p.run(ctx, plan)
		if err != nil && !errors.As(err, new(*graph.Failure)) || len(plan.steps) == 0 && (landing == 0 || round > 0) {
			return plan, err
		}
		if err := sleep.For(ctx, time.Until(landed)); err != nil { // a run that was killed a moment ago may still create something
			return plan, err
		}
		next, planErr := p.PlanDelete(ctx, withVolumes)
		if planErr != nil {
			return plan, errors.Join(err, planErr)
		}
		news := slices.ContainsFunc(next.steps, func(s step) bool {
			return !slices.ContainsFunc(plan.steps, func(old step) bool { return old.ID == s.ID })
		})
		if len(next.steps) > 0 && (err != nil && !news || round == maxRounds) {
			if err == nil {
				err = fmt.Errorf("%s %s (%s) is still there after it was deleted: run this command again", next.steps[0].Kind, next.steps[0].Name, next.steps[0].ID)
			}
			return next, err
		}
		plan = next
	}
}
