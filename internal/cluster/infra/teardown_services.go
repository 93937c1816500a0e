package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"cleat/internal/inventory"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// vipPortName gives a load balancer's ID from the name that Octavia's providers give its port.
var vipPortName = regexp.MustCompile(`^(?:octavia-lb-|ovn-lb-vip-)([0-9a-f]{8}-[0-9a-f-]{27})$`)

func (d *deletePlanner) footprint(project owner.Project) owner.Footprint {
	return owner.Cluster{Name: d.mark, IDs: []string{d.id}}.FootprintIn(project)
}

func (d *deletePlanner) octavia() openstack.LBaaS { return d.cloud.LBaaS(openstack.Octavia) }

// readServices reads what the cluster's controller may have made. The record does not list that, so no single list
// is trusted to be whole.
func (d *deletePlanner) readServices(ctx context.Context) error {
	err := together(
		func() error {
			return completeList(ctx, &d.floating, d.cloud.FloatingIPs, d.pendingIDs(kindFloatingIP), d.cloud.FloatingIP,
				func(f openstack.FloatingIP) string { return f.ID })
		},
		func() error {
			return completeList(ctx, &d.groups, d.cloud.SecurityGroups, d.groupIDsInUse(), d.cloud.SecurityGroup,
				func(g openstack.SecurityGroup) string { return g.ID })
		},
	)
	if err != nil {
		return err
	}
	d.project = owner.Project{FloatingIPs: d.floating, Groups: d.groups}

	return retry(ctx, isChanged, func() error {
		if err := d.readServiceLoadBalancers(ctx); err != nil {
			return err
		}
		d.project.Listeners, err = d.readListeners(ctx, d.octavia(), d.claimedLoadBalancers()...)
		return err
	})
}

func isChanged(err error) bool { return errors.Is(err, errChanged) }

func (d *deletePlanner) pendingIDs(kind string) (ids []string) {
	for id, pendingKind := range d.record.Deletion.Pending {
		if pendingKind == kind {
			ids = append(ids, id)
		}
	}
	return slices.Sorted(slices.Values(ids))
}

// groupIDsInUse are the security groups that the cluster's ports, or an earlier plan, show to exist.
func (d *deletePlanner) groupIDsInUse() []string {
	ids := d.pendingIDs(kindGroup)
	for _, port := range d.ports {
		if ownsPort(d.record, port.ID) {
			ids = append(ids, port.SecurityGroups...)
		}
	}
	return ids
}

// completeList reads a list if it is still empty, and adds the expected items that it leaves out although they exist.
func completeList[T any](
	ctx context.Context, into *[]T, list func(context.Context) ([]T, error),
	expected []string, read func(context.Context, string) (T, error), idOf func(T) string,
) error {
	if len(*into) == 0 {
		if err := listAgainIfEmpty(ctx, into, list); err != nil {
			return err
		}
	}

	missing := map[string]bool{}
	for _, id := range expected {
		missing[id] = true
	}
	for _, item := range *into {
		delete(missing, idOf(item))
	}
	found, err := readEach(ctx, slices.Sorted(maps.Keys(missing)), read)
	*into = append(*into, found...)
	return err
}

// readEach reads resources by their IDs, and leaves out those that are gone.
func readEach[T any](ctx context.Context, ids []string, read func(context.Context, string) (T, error)) (found []T, err error) {
	var mu sync.Mutex
	byID := map[string]T{}
	errs := inventory.Each(ids, func(id string) error {
		item, exists, err := readOne(ctx, id, read)
		if exists {
			mu.Lock()
			defer mu.Unlock()
			byID[id] = item
		}
		return err
	})

	for _, id := range ids {
		if item, exists := byID[id]; exists {
			found = append(found, item)
		}
	}
	return found, errors.Join(errs...)
}

// loadBalancerTrace is a sign, outside Octavia, that a load balancer exists.
type loadBalancerTrace struct {
	port openstack.Port
	// ours is set if an earlier plan had it, or if it carries an address that was allocated for one of the Services.
	ours bool
}

// loadBalancerTraces returns the traces by the ID of their load balancer.
func (d *deletePlanner) loadBalancerTraces() map[string]loadBalancerTrace {
	addresses := d.footprint(owner.Project{FloatingIPs: d.floating}).Kept // without load balancers, all are
	traces := map[string]loadBalancerTrace{}
	for _, port := range slices.Concat(d.projectPorts, d.ports) {
		if match := vipPortName.FindStringSubmatch(port.Name); match != nil {
			ours := slices.ContainsFunc(addresses, func(a owner.KeptAddress) bool { return a.PortID == port.ID })
			traces[match[1]] = loadBalancerTrace{port, ours}
		}
	}
	for _, id := range d.pendingIDs(kindLoadBalancer) {
		traces[id] = loadBalancerTrace{traces[id].port, true}
	}
	return traces
}

func (d *deletePlanner) readServiceLoadBalancers(ctx context.Context) error {
	traces := d.loadBalancerTraces()
	_, err := d.cloud.Endpoint(ctx, openstack.Octavia)
	if err == nil {
		err = listAgainIfEmpty(ctx, &d.project.LoadBalancers, d.cloud.LoadBalancers)
	}
	if openstack.Is(err, openstack.Denied) || errors.Is(err, openstack.ErrNoService) {
		d.noteUnseenLoadBalancers(traces, err)
		return nil
	}
	if err != nil {
		return err
	}

	for _, loadBalancer := range d.project.LoadBalancers {
		delete(traces, loadBalancer.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(traces)) {
		loadBalancer, err := d.readUnlistedLoadBalancer(ctx, id, traces[id])
		if err != nil {
			return err
		}
		if loadBalancer != nil {
			d.project.LoadBalancers = append(d.project.LoadBalancers, *loadBalancer)
		}
	}
	return nil
}

// readUnlistedLoadBalancer returns nil for one that is gone, or that is unreadable and gives no sign of being the cluster's.
func (d *deletePlanner) readUnlistedLoadBalancer(ctx context.Context, id string, trace loadBalancerTrace) (loadBalancer *openstack.LoadBalancer, err error) {
	read := func(ctx context.Context) (*openstack.LoadBalancer, error) { return d.cloud.LoadBalancer(ctx, id) }
	if !trace.ours {
		err = fetch(ctx, &loadBalancer, read)
		if openstack.Is(err, openstack.Denied) {
			return nil, nil
		}
		return loadBalancer, err
	}

	gone, err := d.isLoadBalancerGone(ctx, d.octavia(), id, trace.port.ID)
	if gone || err != nil {
		return nil, err
	}
	err = fetch(ctx, &loadBalancer, read)
	if loadBalancer == nil && err == nil {
		err = fmt.Errorf("load balancer %s: %w", id, errChanged)
	}
	return loadBalancer, err
}

// noteUnseenLoadBalancers lets a login without Octavia delete only a cluster whose Services seem to have no load balancer.
func (d *deletePlanner) noteUnseenLoadBalancers(traces map[string]loadBalancerTrace, denial error) {
	for _, id := range slices.Sorted(maps.Keys(traces)) {
		mayBeOurs := d.record.Initialised && traces[id].port.NetworkID == d.record.Layout.NetworkID
		if traces[id].ours || mayBeOurs {
			d.Problems.Addf("load balancer %s may be that of one of the cluster's Services, but cannot be read: %v; use a login that may read it", id, denial)
			return
		}
	}
	if d.record.Initialised && len(traces) > 0 {
		d.Warnf("the project has load balancers on other networks, which stay unread: %v", denial)
	}
}

// claimedLoadBalancers are those that carry the mark of one of the cluster's Services.
func (d *deletePlanner) claimedLoadBalancers() []openstack.LoadBalancer {
	found := d.footprint(d.project)
	for _, shared := range found.Shared {
		found.LoadBalancers = append(found.LoadBalancers, shared.LoadBalancer)
	}
	return found.LoadBalancers
}

// readListeners fails unless it can read every listener that the load balancers name.
func (d *deletePlanner) readListeners(ctx context.Context, api openstack.LBaaS, loadBalancers ...openstack.LoadBalancer) ([]openstack.Listener, error) {
	var ids []string
	for _, loadBalancer := range loadBalancers {
		for _, ref := range loadBalancer.Listeners {
			ids = append(ids, ref.ID)
		}
	}

	listeners, err := readEach(ctx, ids, api.ReadListener)
	if err == nil && len(listeners) < len(ids) {
		err = fmt.Errorf("a load balancer names a listener that its service denies: %w: %s", errChanged, denialFix)
	}
	return listeners, err
}

func (d *deletePlanner) readAPIListeners(ctx context.Context) (err error) {
	if loadBalancer, found := d.loadBalancer(); found {
		d.apiListeners, err = d.readListeners(ctx, d.lbaas(d.record.Layout), loadBalancer)
	}
	return err
}

// planServices deletes what the cluster's controller made, once that can no longer make it again.
func (d *deletePlanner) planServices() {
	servers := d.keys(kindServer)
	for _, address := range d.services.FloatingIPs {
		d.planServiceAddress(address, servers)
	}
	for _, address := range d.services.Kept {
		d.keep(noun(kindFloatingIP), address.Address.String(), address.ID, address.Reason)
		if address.Mark != "" {
			d.planKeepMark(address)
		}
	}

	for _, loadBalancer := range d.services.LoadBalancers {
		d.pending[loadBalancer.ID] = kindLoadBalancer
		d.add(step{
			Change: Change{Delete, "load balancer of a Service", loadBalancer.Name, loadBalancer.ID, ""}, gives: serviceLoadBalancers,
			needs: append(slices.Clone(servers), addressesMarked, serviceAddresses), waits: true,
			run: func(ctx context.Context) error { return d.removeServiceLoadBalancer(ctx, loadBalancer) },
		})
	}
	for _, loadBalancer := range d.services.Shared {
		d.keep(noun(kindLoadBalancer), loadBalancer.Name, loadBalancer.ID, loadBalancer.Reason)
	}

	for _, group := range d.services.Groups {
		d.pending[group.ID] = kindGroup
		d.addUnlessHeld(step{
			Change: Change{Delete, "security group of a Service", group.Name, group.ID, ""}, needs: []string{usersChecked},
			run: func(ctx context.Context) error {
				return allowVanished(d.delete(ctx, openstack.AllSecurityGroups(), group.ID))
			},
		})
	}
}

// planServiceAddress releases an address that has no mark to keep it, unless its Service may have asked for that
// unheard: an older controller marks no address.
func (d *deletePlanner) planServiceAddress(address openstack.FloatingIP, servers []string) {
	var (
		answeredNow = d.teardown.answer != nil
		decided     = d.record.Deletion.Pending[address.ID] != ""
		// A state that is lost or old is not initialised either. Only the servers show that none has joined.
		noneJoined   = !d.record.Initialised && d.record.Has(kindServer)
		marksSuffice = d.record.MarksKeptAddresses || noneJoined
	)
	switch {
	case answeredNow || decided:
	case marksSuffice:
		d.warnOfSilence("only the marks on the addresses of Services say which to keep")
	default:
		d.keep(noun(kindFloatingIP), address.Address.String(), address.ID, "the Kubernetes API has not said whether its Service keeps it; release it if not")
		d.warnOfSilence("the addresses of Services stay")
		return
	}

	d.pending[address.ID] = kindFloatingIP
	d.add(step{
		Change: Change{Delete, "floating IP of a Service", address.Address.String(), address.ID, ""}, gives: serviceAddresses, needs: servers,
		run: func(ctx context.Context) error { return d.releaseServiceAddress(ctx, address) },
	})
}

// releaseServiceAddress accepts that the controller was first only if the load balancer shows that too. Otherwise the
// address would lose its load balancer on a denial, and a detached address is never released.
func (d *deletePlanner) releaseServiceAddress(ctx context.Context, address openstack.FloatingIP) error {
	err := d.releaseAddress(ctx, address)
	planned, found := first(d.services.LoadBalancers, func(b openstack.LoadBalancer) bool { return b.FloatingPortID() == address.PortID })
	if !errors.Is(err, errVanished) || !found {
		return err
	}

	loadBalancer, readErr := d.cloud.LoadBalancer(ctx, planned.ID)
	leaving := loadBalancer == nil || loadBalancer.Status.Pending()
	if readErr == nil && leaving {
		return nil
	}
	return err
}

// warnOfSilence says what follows from the lack of an answer of the Kubernetes API.
func (d *deletePlanner) warnOfSilence(consequence string) {
	if err := d.teardown.apiErr; err != nil {
		d.Warnf("%s: %v", consequence, err)
	}
}

// planKeepMark records on an address that its Service keeps it, while the API that says so still exists.
func (d *deletePlanner) planKeepMark(address owner.KeptAddress) {
	d.add(step{
		Change: Change{Update, noun(kindFloatingIP), address.Address.String(), address.ID, "mark it as kept"}, gives: addressesMarked,
		run: func(ctx context.Context) error {
			err := retry(ctx, passing, func() error { return d.cloud.DescribeFloatingIP(ctx, address.FloatingIP, address.Mark) })
			if openstack.Is(err, openstack.Conflict) {
				return errChanged
			}
			return err
		},
	})
}

func (d *deletePlanner) removeServiceLoadBalancer(ctx context.Context, planned openstack.LoadBalancer) error {
	stillOurs := func(loadBalancer openstack.LoadBalancer, listeners []openstack.Listener) bool {
		return len(d.footprint(owner.Project{LoadBalancers: []openstack.LoadBalancer{loadBalancer}, Listeners: listeners}).LoadBalancers) == 1
	}
	if err := d.recheckLoadBalancer(ctx, d.octavia(), planned.ID, stillOurs); err != nil {
		return err
	}
	return d.removeLoadBalancer(ctx, d.octavia(), planned.ID, planned.PortID)
}

func (d *deletePlanner) removeAPILoadBalancer(ctx context.Context, id string) error {
	stillOurs := func(_ openstack.LoadBalancer, listeners []openstack.Listener) bool {
		return !slices.ContainsFunc(listeners, foreignOnAPI)
	}
	if err := d.recheckLoadBalancer(ctx, d.lbaas(d.record.Layout), id, stillOurs); err != nil {
		return err
	}
	return d.removeFromCloud(ctx, kindLoadBalancer, id)
}

// recheckLoadBalancer fails if a load balancer has gained another user, or an address that the plan does not name.
func (d *deletePlanner) recheckLoadBalancer(
	ctx context.Context, api openstack.LBaaS, id string, stillOurs func(openstack.LoadBalancer, []openstack.Listener) bool,
) error {
	var loadBalancer *openstack.LoadBalancer
	err := fetch(ctx, &loadBalancer, func(ctx context.Context) (*openstack.LoadBalancer, error) { return api.LoadBalancer(ctx, id) })
	if loadBalancer == nil {
		return err // the removal proves that it is gone, or fails
	}
	listeners, err := d.readListeners(ctx, api, *loadBalancer)
	if err != nil {
		return err
	}
	var floating []openstack.FloatingIP
	if err := fetch(ctx, &floating, d.cloud.FloatingIPs); err != nil {
		return err
	}

	newAddress := slices.ContainsFunc(floating, func(f openstack.FloatingIP) bool {
		return f.PortID != "" && f.PortID == loadBalancer.FloatingPortID() && !d.names(f.ID)
	})
	if newAddress || !stillOurs(*loadBalancer, listeners) {
		return errChanged
	}
	return nil
}
