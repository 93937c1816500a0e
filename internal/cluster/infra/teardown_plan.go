package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// What the steps of a delete wait for, beside the keys of resources.
const (
	addressesMarked      = "addresses marked"
	serviceAddresses     = "service addresses"
	serviceLoadBalancers = "service balancers"
	usersChecked         = "users checked"
)

// deletePlanner makes one plan of a Teardown.
type deletePlanner struct {
	*view
	*Plan
	teardown *Teardown

	projectPorts []openstack.Port
	apiListeners []openstack.Listener
	// disks are those of the cluster's servers, by ID.
	disks map[string]serverDisks

	project  owner.Project
	services owner.Footprint

	volumes   []openstack.Volume
	snapshots []openstack.Snapshot

	// held says, by ID, why a resource of the cluster's cannot go.
	held map[string]string
	// pending becomes the record's Deletion.Pending.
	pending map[string]string
}

func (t *Teardown) plan(ctx context.Context) (*deletePlanner, error) {
	d := &deletePlanner{teardown: t, disks: map[string]serverDisks{}, pending: map[string]string{}}
	if err := d.readCloud(ctx); err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	if err := d.readAPI(ctx); err != nil {
		return nil, err
	}

	d.record.Deleting = true
	d.services = d.footprint(d.project)
	d.held = d.findHeld()
	d.planOwn()
	d.planServices()
	d.planOtherAddresses()
	d.planVolumes()
	d.planObstacles()
	d.planQuiet()
	d.record.Deletion.Pending = d.pending
	return d, nil
}

func (d *deletePlanner) readCloud(ctx context.Context) (err error) {
	d.view, err = d.teardown.observe(ctx)
	if err != nil {
		return err
	}
	d.Plan = newPlan(d.view)

	err = together(
		func() error { return listAgainIfEmpty(ctx, &d.projectPorts, d.cloud.ProjectPorts) },
		func() error { return d.readAPIListeners(ctx) },
		func() error { return d.readServerDisks(ctx) },
	)
	if err != nil {
		return err
	}
	d.noteRootVolumes()

	// Both may add to the plan's problems, so they cannot run together.
	if err := d.readServices(ctx); err != nil {
		return err
	}
	return d.readVolumes(ctx)
}

// listAgainIfEmpty believes an empty list only when it is repeated.
func listAgainIfEmpty[T any](ctx context.Context, into *[]T, list func(context.Context) ([]T, error)) error {
	_, err := inventory.Absence(ctx, func(ctx context.Context) (bool, error) {
		err := fetch(ctx, into, list)
		return len(*into) > 0, err
	}, nil)
	return err
}

// readAPI asks the Kubernetes API what to keep, and notes the answer in the record: the delete removes that API.
// It asks even without --delete-volumes, which a later run may add.
func (d *deletePlanner) readAPI(ctx context.Context) error {
	t := d.teardown
	mayHaveAPI := d.record.Has(kindServer) && t.AskAPI != nil
	if mayHaveAPI && !t.asked && d.hasRunAddons() {
		answer, err := t.AskAPI(ctx, d.record.Layout)
		t.asked, t.apiErr = true, err
		if err == nil {
			t.answer = &answer
		}
	}

	if t.answer != nil {
		d.project.Directory = lbservice.DirectoryOf(t.answer.Services, nil)
		d.record.Deletion.Learn(t.answer.Retained, t.answer.Claims)
	}
	return context.Cause(ctx)
}

// hasRunAddons reports whether the cluster's controller or its volume driver may have created something.
func (d *deletePlanner) hasRunAddons() bool {
	found := d.footprint(d.project)
	made := len(found.LoadBalancers) + len(found.Shared) + len(found.FloatingIPs) + len(found.Kept) + len(found.Groups) + len(d.driverVolumes())
	return d.record.Initialised || made > 0
}

// ids returns the IDs of the cluster's resources of some kinds, with their twins.
func (d *deletePlanner) ids(kinds ...string) (ids []string) {
	for _, key := range d.keys(kinds...) {
		ids = append(ids, d.idsOf(key)...)
	}
	return ids
}

func (d *deletePlanner) idsOf(key string) []string {
	return slices.DeleteFunc(append([]string{d.idOf(key)}, d.twins[key]...), func(id string) bool { return id == "" })
}

func (d *deletePlanner) keep(kind, name, id, why string) {
	d.Changes = append(d.Changes, Change{Keep, kind, name, id, why})
}

// addUnlessHeld adds a step, or the line that says why its resource stays.
func (d *deletePlanner) addUnlessHeld(s step) {
	if why, held := d.held[s.ID]; held {
		d.keep(s.Kind, s.Name, s.ID, why)
		return
	}
	d.add(s)
}

func (d *deletePlanner) planOwn() {
	for _, key := range slices.Sorted(maps.Keys(d.record.Resources)) {
		kind, which := kindOf(key)
		beyondThisLogin := d.otherUser(key) != "" || kind == kindCredential && !d.cloud.MayCreateCredentials()
		if beyondThisLogin {
			user, _ := kindOf(which)
			d.keep(noun(kind), d.nameOf(key), d.idOf(key), "only user "+user+" can delete it, logged in with a password")
			continue
		}

		for _, id := range d.idsOf(key) {
			d.planRemoval(key, id)
		}
	}

	if err := strayAddresses(d.record, d.floating); err != nil && d.idOf(kindFloatingIP) == "" {
		d.Warnf("%s", strings.TrimSuffix(err.Error(), ", or name it in api.floatingIP")+" yourself if it is not another's")
	}
}

// needsOf returns what must be gone, or done, before the resource with a key may go.
func (d *deletePlanner) needsOf(key string) []string {
	switch kind, machine := kindOf(key); kind {
	case kindServer, kindFloatingIP:
		return []string{addressesMarked}
	case kindPort:
		return []string{keyOf(kindServer, machine), kindFloatingIP}
	case kindRootVolume:
		return []string{keyOf(kindServer, machine)}
	case kindLoadBalancer:
		return []string{addressesMarked, kindFloatingIP}
	case kindKeypair, kindCredential:
		return d.keys(kindServer)
	case kindSubnet, kindRouter:
		return []string{usersChecked, kindInterface}
	case kindNetwork:
		return []string{usersChecked, kindSubnet}
	default:
		return []string{usersChecked}
	}
}

func (d *deletePlanner) planRemoval(key, id string) {
	s := d.removal(key, id)
	s.needs = d.needsOf(key)
	remove := func(ctx context.Context) error { return d.removeFromCloud(ctx, key, id) }

	switch kind, machine := kindOf(key); kind {
	case kindServer:
		d.problem(d.disks[id].check(machine, id))
		if id != d.idOf(key) { // a twin's root volume has no step of its own
			d.add(s)
			return
		}
	case kindRootVolume:
		if snapshots := d.snapshotsOf(id); len(snapshots) > 0 {
			d.keep(s.Kind, s.Name, id, "it has snapshot "+snapshots[0].ID+", which the cluster did not make")
			return
		}
	case kindFloatingIP:
		address, _ := first(d.floating, func(f openstack.FloatingIP) bool { return f.ID == id })
		s.Name = address.Address.String()
		if d.hasMoved(address) {
			d.keep(s.Kind, s.Name, id, "it has been moved to port "+address.PortID+", which is not the cluster's")
			return
		}
		remove = func(ctx context.Context) error { return d.releaseAddress(ctx, address) }
	case kindLoadBalancer:
		remove = func(ctx context.Context) error { return d.removeAPILoadBalancer(ctx, id) }
	case kindSubnet:
		remove = func(ctx context.Context) error { return d.removeSubnet(ctx, id) }
	case kindGroup:
		s.parent = kindGroup // deleting one deletes the rules of the others that name it
	}

	s.run = func(ctx context.Context) error {
		if err := remove(ctx); err != nil {
			return err
		}
		return d.strike(ctx, key, id)
	}
	d.addUnlessHeld(s)
}

// hasMoved reports whether the address that the cluster allocated for its API now serves something else.
func (d *deletePlanner) hasMoved(address openstack.FloatingIP) bool {
	loadBalancer, _ := d.loadBalancer()
	return address.PortID != "" && address.PortID != loadBalancer.PortID && !ownsPort(d.record, address.PortID)
}

// planOtherAddresses lists the user's addresses that lose their port.
func (d *deletePlanner) planOtherAddresses() {
	ports := d.ids(kindPort)
	for _, loadBalancer := range d.ownLoadBalancers() {
		ports = append(ports, loadBalancer.FloatingPortID())
	}

	for _, address := range d.floating {
		switch {
		case d.names(address.ID):
		case d.keepsAddress(address):
			d.keep(noun(kindFloatingIP), address.Address.String(), address.ID, "it was named in api.floatingIP")
		case address.PortID != "" && slices.Contains(ports, address.PortID):
			d.keep(noun(kindFloatingIP), address.Address.String(), address.ID, "it is not the cluster's, and only loses its port")
		}
	}
}

// names reports whether the plan has a line for a resource.
func (d *deletePlanner) names(id string) bool {
	return slices.ContainsFunc(d.Changes, func(c Change) bool { return c.ID == id })
}

// planQuiet waits until reads must show the last thing that the cluster's servers created, so that the next plan has it.
func (d *deletePlanner) planQuiet() {
	if d.record.Deletion.Quiet || !d.hasRunAddons() {
		return
	}
	d.add(step{
		Change: Change{Action: Await, Kind: "the last resources of", Name: "Services and claims"},
		needs:  d.keys(kindServer), waits: true, unlisted: true,
		run: func(ctx context.Context) error {
			if err := sleep.For(ctx, inventory.MaxLag); err != nil {
				return err
			}
			return d.cluster.Change(ctx, func(r *state.Record) { r.Deletion.Quiet = true })
		},
	})
}
