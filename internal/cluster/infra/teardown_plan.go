package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// The milestones that the steps of a teardown wait for, beside the keys of resources.
const (
	keptFloatingIPsMarked       = "kept floating IPs marked"
	serviceFloatingIPsReleased  = "floating IPs of Services released"
	serviceLoadBalancersDeleted = "load balancers of Services deleted"
	blockersRechecked           = "blockers rechecked"
)

// teardownPlanner makes one plan of a Teardown. Its read methods fill its fields, and its plan methods do no I/O.
type teardownPlanner struct {
	teardown    *Teardown
	provisioner *Provisioner

	observed     *observation
	projectPorts []openstack.Port
	apiListeners []openstack.Listener
	// serverVolumes holds the volumes of the cluster's servers, by the ID of the server.
	serverVolumes map[string]serverVolumes
	volumes       []openstack.Volume
	snapshots     []openstack.Snapshot
	// project is where the resources of Services are looked for, and services is what was found of them.
	project  owner.Project
	services owner.Footprint
	// secrets are the cluster's certificates in Barbican. allListeners are the project's, and read only if it has any.
	secrets      []openstack.Secret
	allListeners []openstack.Listener

	plan *Plan
	// record is the plan's.
	record *state.Record
	// blocked says, by ID, why a resource of the cluster's must stay.
	blocked map[string]string
	// pending holds the kinds, by ID, of the resources of Services and claims that the plan deletes. It is stored, so
	// that a later run finds them even if a list leaves them out.
	pending map[string]string
}

func (t *Teardown) planOnce(ctx context.Context) (*teardownPlanner, error) {
	d := &teardownPlanner{
		teardown:      t,
		provisioner:   t.Provisioner,
		serverVolumes: map[string]serverVolumes{},
		pending:       map[string]string{},
	}
	if err := d.readCloud(ctx); err != nil {
		return nil, fmt.Errorf("read the cloud: %w", err)
	}
	if err := d.readKubernetes(ctx); err != nil {
		return nil, err
	}

	d.record.Deleting = true
	d.services = d.footprint(d.project)
	d.blocked = d.findBlocked()
	d.planRecorded()
	d.planServices()
	d.planSecrets()
	d.planUsersFloatingIPs()
	d.planVolumes()
	d.planBlockers()
	d.planWaitForLastCreates()
	d.record.Deletion.Pending = d.pending
	return d, nil
}

func (d *teardownPlanner) readCloud(ctx context.Context) (err error) {
	d.observed, err = d.provisioner.observeForDelete(ctx)
	if err != nil {
		return err
	}
	d.plan, d.record = newPlan(d.observed), d.observed.record

	err = inParallel(
		func() error { return listAgainIfEmpty(ctx, &d.projectPorts, d.provisioner.cloud.ProjectPorts) },
		func() error { return d.readAPIListeners(ctx) },
		func() error { return d.readAllServerVolumes(ctx) },
	)
	if err != nil {
		return err
	}
	d.recordRootVolumes()

	// These may add to the plan's problems, so they cannot run in parallel.
	if err := d.readServices(ctx); err != nil {
		return err
	}
	if err := d.readSecrets(ctx); err != nil {
		return err
	}
	return d.readVolumes(ctx)
}

// readKubernetes asks the Kubernetes API what to keep, and notes the answer in the record, since the teardown deletes
// that API. It asks even without --delete-volumes, which a later run may add.
func (d *teardownPlanner) readKubernetes(ctx context.Context) error {
	t := d.teardown
	mayHaveAPI := d.record.Has(kindServer) && t.AskAPI != nil
	if mayHaveAPI && !t.asked && d.mayHaveRunAddons() {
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

// warnOfUnansweredAPI says what follows from the lack of an answer of the Kubernetes API, if that was asked.
func (d *teardownPlanner) warnOfUnansweredAPI(consequence string) {
	if err := d.teardown.apiErr; err != nil {
		d.plan.Warnf("%s: %v", consequence, err)
	}
}

// mayHaveRunAddons reports whether the cluster's controller or its CSI driver may have created something.
func (d *teardownPlanner) mayHaveRunAddons() bool {
	f := d.footprint(d.project)
	ofServices := len(f.LoadBalancers) + len(f.Shared) + len(f.FloatingIPs) + len(f.Kept) + len(f.Groups)
	return d.record.Initialised || ofServices > 0 || len(d.driverVolumes()) > 0
}

func (d *teardownPlanner) idOf(key string) string { return d.observed.idOf(key) }

// ownIDs returns the IDs of the cluster's resources of a kind, with their duplicates.
func (d *teardownPlanner) ownIDs(kind string) (ids []string) {
	for _, key := range d.observed.keys(kind) {
		ids = append(ids, d.idsUnder(key)...)
	}
	return ids
}

// idsUnder returns the ID of the resource with a key, and those of its duplicates.
func (d *teardownPlanner) idsUnder(key string) []string {
	ids := append([]string{d.idOf(key)}, d.observed.duplicates[key]...)
	return filter(ids, func(id string) bool { return id != "" })
}

// pendingIDs returns the resources of a kind that an earlier plan was to delete, and that the record does not hold.
func (d *teardownPlanner) pendingIDs(kind string) []string {
	pending := d.record.Deletion.Pending
	return filter(slices.Sorted(maps.Keys(pending)), func(id string) bool { return pending[id] == kind })
}

// serverKeys are what a step needs that may run only once no controller and no CSI driver is left.
func (d *teardownPlanner) serverKeys() []string { return d.observed.keys(kindServer) }

func (d *teardownPlanner) keep(kind, name, id, why string) {
	d.plan.Changes = append(d.plan.Changes, Change{Action: Keep, Kind: kind, Name: name, ID: id, Detail: why})
}

func (d *teardownPlanner) keepFloatingIP(f openstack.FloatingIP, why string) {
	d.keep(displayKind(kindFloatingIP), f.Address.String(), f.ID, why)
}

// hasLineFor reports whether the plan says what becomes of a resource.
func (d *teardownPlanner) hasLineFor(id string) bool {
	return slices.ContainsFunc(d.plan.Changes, func(c Change) bool { return c.ID == id })
}

// addUnlessBlocked adds a step, or the line that says why its resource stays.
func (d *teardownPlanner) addUnlessBlocked(s step) {
	if why, isBlocked := d.blocked[s.ID]; isBlocked {
		d.keep(s.Kind, s.Name, s.ID, why)
		return
	}
	d.plan.add(s)
}

// planRecorded deletes the resources that the record holds.
func (d *teardownPlanner) planRecorded() {
	p := d.provisioner
	for _, key := range slices.Sorted(maps.Keys(d.record.Resources)) {
		needsPassword := kindOf(key) == kindCredential && !p.cloud.MayCreateCredentials()
		if p.belongsToOtherUser(key) || needsPassword {
			why := "only user " + userOf(key) + " can delete it, logged in with a password"
			d.keep(displayKind(key), p.nameOf(key), d.idOf(key), why)
			continue
		}
		for _, id := range d.idsUnder(key) {
			d.planDeletion(key, id)
		}
	}

	err := checkUnprovenFloatingIPs(d.record, d.observed.floatingIPs, "release it yourself if it is not another's")
	if err != nil && d.idOf(kindFloatingIP) == "" {
		d.plan.Warnf("%v", err)
	}
}

// needsOf returns what must be gone, or done, before the resource with a key may go.
func (d *teardownPlanner) needsOf(key string) []string {
	switch kindOf(key) {
	case kindServer, kindFloatingIP:
		return []string{keptFloatingIPsMarked}
	case kindPort:
		return []string{keyOf(kindServer, machineOf(key)), kindFloatingIP}
	case kindRootVolume:
		return []string{keyOf(kindServer, machineOf(key))}
	case kindLoadBalancer:
		return []string{keptFloatingIPsMarked, kindFloatingIP}
	case kindKeypair, kindCredential:
		return d.serverKeys()
	case kindSubnet, kindRouter:
		return []string{blockersRechecked, kindRouterInterface}
	case kindNetwork:
		return []string{blockersRechecked, kindSubnet}
	default:
		return []string{blockersRechecked}
	}
}

// planDeletion deletes one recorded resource, or a duplicate of it. Unlike in a build, a resource that vanishes
// meanwhile fails the step: this is the last chance to notice that its service only hides it.
func (d *teardownPlanner) planDeletion(key, id string) {
	p := d.provisioner
	s := p.deleteStep(key, id)
	s.needs = d.needsOf(key)
	deleteIt := func(ctx context.Context) error { return p.deleteFromCloud(ctx, key, id) }

	switch kindOf(key) {
	case kindServer:
		d.plan.addProblem(d.serverVolumes[id].checkNoneIsLost(machineOf(key), id))
		// A duplicate's root volume has no step of its own, so it keeps the usual step, which takes that along.
		if isDuplicate := id != d.idOf(key); isDuplicate {
			d.plan.add(s)
			return
		}
	case kindRootVolume:
		// Cinder would delete the volume only after its snapshots, which are a user's.
		if usersSnapshots := d.snapshotsOf(id); len(usersSnapshots) > 0 {
			d.keep(s.Kind, s.Name, id, "it has snapshot "+usersSnapshots[0].ID+", which the cluster did not make")
			return
		}
	case kindFloatingIP:
		f, _ := d.observed.floatingIP(id)
		s.Name = f.Address.String()
		// If a user has moved it, whatever it now serves would lose its public address for good.
		loadBalancer, _ := d.observed.apiLoadBalancer()
		onForeignPort := f.PortID != "" && f.PortID != loadBalancer.PortID && !isMachinePort(d.record, f.PortID)
		if onForeignPort {
			d.keep(s.Kind, s.Name, id, "it has been moved to port "+f.PortID+", which is not the cluster's")
			return
		}
		deleteIt = func(ctx context.Context) error { return p.releaseFloatingIP(ctx, f) }
	case kindLoadBalancer:
		deleteIt = func(ctx context.Context) error { return d.deleteAPILoadBalancer(ctx, id) }
	case kindSubnet:
		deleteIt = func(ctx context.Context) error { return d.deleteSubnet(ctx, id) }
	case kindSecurityGroup:
		s.parent = kindSecurityGroup // Deleting one deletes the rules of the others that name it.
	}

	s.run = func(ctx context.Context) error {
		if err := deleteIt(ctx); err != nil {
			return err
		}
		return p.forget(ctx, key, id)
	}
	d.addUnlessBlocked(s)
}

// deleteSubnet deletes the cluster's subnet, on which no member is left. The ovn provider deletes its port with the
// subnet's last health monitor, but can leave it behind, and Neutron then keeps the subnet.
func (d *teardownPlanner) deleteSubnet(ctx context.Context, id string) error {
	p := d.provisioner
	ports, err := retryRead(ctx, func(ctx context.Context) ([]openstack.Port, error) {
		return p.cloud.PortsOn(ctx, d.record.Layout.NetworkID)
	})
	if err != nil {
		return err
	}

	for _, port := range filter(ports, func(port openstack.Port) bool { return isOVNMonitorPort(port, id) }) {
		err := p.deleteByID(ctx, openstack.AllPorts(), port.ID)
		if ignoreVanished(err) != nil {
			return err
		}
	}
	return p.deleteFromCloud(ctx, kindSubnet, id)
}

// planUsersFloatingIPs lists the user's floating IPs that lose their port.
func (d *teardownPlanner) planUsersFloatingIPs() {
	ownPorts := d.ownIDs(kindPort)
	for _, loadBalancer := range d.ownLoadBalancers() {
		ownPorts = append(ownPorts, loadBalancer.FloatingPortID())
	}

	for _, f := range d.observed.floatingIPs {
		switch {
		case d.hasLineFor(f.ID):
		case d.observed.isKept(f):
			d.keepFloatingIP(f, "it was named in api.floatingIP")
		case f.PortID != "" && slices.Contains(ownPorts, f.PortID):
			d.keepFloatingIP(f, "it is not the cluster's, and only loses its port")
		}
	}
}

// planWaitForLastCreates waits, once the servers are gone, until reads must show the last thing that the cluster's
// controller and CSI driver created. The next plan then has it.
func (d *teardownPlanner) planWaitForLastCreates() {
	if d.record.Deletion.ReadsCaughtUp || !d.mayHaveRunAddons() {
		return
	}
	d.plan.add(step{
		Change: Change{Action: Await, Kind: "the last resources of", Name: "Services and claims"},
		needs:  d.serverKeys(),
		waits:  true,
		hidden: true,
		run: func(ctx context.Context) error {
			if err := sleep.For(ctx, inventory.MaxLag); err != nil {
				return err
			}
			return d.provisioner.cluster.Change(ctx, func(r *state.Record) { r.Deletion.ReadsCaughtUp = true })
		},
	})
}
