package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

func apiBranch(branches []openstack.ListenerTree) openstack.ListenerTree {
	branch, _ := first(branches, func(b openstack.ListenerTree) bool { return b.Listener.Port == APIPort })
	return branch
}

func pending(branch openstack.ListenerTree) bool {
	return branch.Listener.Status.Pending() || branch.Pool.Status.Pending() ||
		slices.ContainsFunc(branch.Members, func(m openstack.Member) bool { return m.Status.Pending() })
}

// complete reports whether the reads of a load balancer's children show all that their parents name.
func complete(loadBalancer openstack.LoadBalancer, branches []openstack.ListenerTree) bool {
	if loadBalancer.Status.Pending() { // children come and go, and every step reads them again once that is over
		return true
	}
	lacksChild := func(b openstack.ListenerTree) bool {
		lacksPool := b.Listener.PoolID != "" && b.Pool.ID == ""
		return lacksPool || len(b.Members) < len(b.Pool.Members)
	}
	return len(branches) >= len(loadBalancer.Listeners) && !slices.ContainsFunc(branches, lacksChild)
}

// readBranch returns the API's branch. busy is set while the load balancer is pending, or one of its children: it can
// be ACTIVE while a member is not.
func (p *Provisioner) readBranch(ctx context.Context) (branch openstack.ListenerTree, busy bool, err error) {
	record := p.cluster.Record()
	id := record.Resources[kindLoadBalancer].ID
	err = awaitShown(ctx, "a listener, pool or member of load balancer "+id, func() (bool, error) {
		loadBalancer, err := p.readLoadBalancer(ctx, record.Layout, id)
		busy = loadBalancer.Status.Pending()
		if err != nil || busy {
			return true, err
		}
		branches, err := p.lbaas(record.Layout).ListenerTrees(ctx, loadBalancer)
		branch = apiBranch(branches)
		return complete(loadBalancer, branches), err
	})
	return branch, busy || pending(branch), err
}

// settledBranch waits until the load balancer takes a write.
func (p *Provisioner) settledBranch(ctx context.Context) (branch openstack.ListenerTree, err error) {
	id := p.cluster.Record().Resources[kindLoadBalancer].ID
	err = await(ctx, loadBalancerTime, "load balancer "+id+" and its members to be ACTIVE", func() (done bool, err error) {
		var busy bool
		branch, busy, err = p.readBranch(ctx)
		return !busy, err
	})
	return branch, err
}

// branchWrite returns the write that is still needed, or nil.
type branchWrite func(context.Context, *state.Record, openstack.ListenerTree) func() error

// branchStep plans a change of a child of the load balancer.
func (b *builder) branchStep(change Change, gives string, needs []string, next branchWrite) {
	b.add(b.branchWriting(change, gives, needs, next))
}

func (b *builder) branchWriting(change Change, gives string, needs []string, next branchWrite) step {
	return step{
		Change: change, gives: gives, needs: append(needs, kindLoadBalancer, loadBalancerActive), parent: kindLoadBalancer, waits: true,
		fix: "show this to the cloud's operator, or create the cluster anew with another api.provider",
		run: func(ctx context.Context) error { return b.writeBranch(ctx, next) },
	}
}

// writeBranch looks before each write, and waits for the reads to show it, so that none is made twice.
func (p *Provisioner) writeBranch(ctx context.Context, next branchWrite) error {
	var writeErr error
	for pause := firstPause; ; pause *= 2 {
		before, err := p.settledBranch(ctx)
		if err != nil {
			return err
		}
		write := next(ctx, p.cluster.Record(), before)
		if write == nil {
			return nil
		}
		if pause > lastPause {
			return cmp.Or(writeErr, errors.New("the cloud accepts the change, but does not keep it: show this to the cloud's operator"))
		}

		writeErr = write()
		if writeErr != nil && !contended(writeErr) {
			return writeErr
		}
		if writeErr != nil {
			if err := sleep.For(ctx, pause); err != nil {
				return writeErr
			}
		}

		// A conflict may come from an earlier write that the reads do not show yet.
		mayHaveChanged := writeErr == nil || openstack.IsUncertain(writeErr) || openstack.Is(writeErr, openstack.Conflict)
		if !mayHaveChanged {
			continue
		}
		err = awaitShown(ctx, "the change of the load balancer", func() (bool, error) {
			after, busy, err := p.readBranch(ctx)
			return busy || changed(before, after) || next(ctx, p.cluster.Record(), after) == nil, err
		})
		if err != nil && !errors.Is(err, inventory.ErrNotShown) {
			return err
		}
	}
}

// changed reports whether members have come or gone. It is for a step of two writes, which makes a member anew.
func changed(before, after openstack.ListenerTree) bool {
	ids := func(branch openstack.ListenerTree) (ids []string) {
		for _, member := range branch.Members {
			ids = append(ids, member.ID)
		}
		slices.Sort(ids)
		return ids
	}
	return !slices.Equal(ids(before), ids(after))
}

// listenerRanges are those for the listener itself to enforce.
func (b *builder) listenerRanges(layout state.Layout) ([]netip.Prefix, error) {
	ranges := apiClients(b.spec, layout)
	if ranges == nil || layout.Provider == providerOVN || layout.LoadBalancers == string(openstack.Neutron) {
		return nil, nil // a security group does it
	}
	if !b.offer.octavia.AtLeast(2, 12) {
		return nil, fmt.Errorf("Octavia %s cannot limit who reaches a load balancer, which needs 2.12 or the ovn provider: "+ //nolint:staticcheck // a name
			"remove api.access (--admin-access), or set api.loadBalancer to none", b.offer.octavia)
	}
	return ranges, nil
}

// planBranch keeps to the one order that all three APIs accept: listener, pool, then members and monitor.
func (b *builder) planBranch() {
	branch, name := apiBranch(b.branches), b.nameOf(kindLoadBalancer)
	ranges, err := b.listenerRanges(*b.layout)
	mayDefaultToOVN := b.layout.Provider == "" && b.offer.hasProvider(providerOVN)
	if !mayDefaultToOVN {
		b.problem(err)
	}
	if branch.Listener.ID == "" {
		b.demand["listener"]++
		b.branchStep(Change{Create, "listener", name, "", fmt.Sprintf("TCP %d", APIPort)}, "listener", []string{accessLimited}, b.writeListener)
	} else if !sameRanges(branch.Listener.AllowedCIDRs, ranges) {
		detail := "open to " + cmp.Or(strings.Trim(fmt.Sprint(ranges), "[]"), "anyone")
		b.branchStep(Change{Update, "listener", name, branch.Listener.ID, detail}, accessLimited, nil, b.writeListener)
	}
	if branch.Pool.ID == "" {
		b.demand["pool"]++
		b.branchStep(Change{Create, "pool", name, "", ""}, "pool", []string{"listener"}, b.writePool)
	}
	b.planMembers(branch)
}

func sameRanges(have, want []netip.Prefix) bool {
	have = slices.DeleteFunc(slices.Clone(have), func(p netip.Prefix) bool { return p.Bits() == 0 })
	return slices.Equal(slices.SortedFunc(slices.Values(have), netip.Prefix.Compare), want)
}

func (b *builder) writeListener(ctx context.Context, record *state.Record, branch openstack.ListenerTree) func() error {
	ranges, err := b.listenerRanges(record.Layout)
	switch {
	case err != nil:
		return func() error { return err }
	case branch.Listener.ID == "":
		return func() error {
			return b.lbaas(record.Layout).CreateTCPListener(ctx, record.Resources[kindLoadBalancer].ID, b.nameOf(kindLoadBalancer), APIPort, ranges)
		}
	case !sameRanges(branch.Listener.AllowedCIDRs, ranges):
		ranges = append([]netip.Prefix{}, ranges...)
		return func() error {
			return b.cloud.UpdateListener(ctx, branch.Listener.ID, openstack.ListenerChange{AllowedCIDRs: &ranges})
		}
	}
	return nil
}

func (b *builder) writePool(ctx context.Context, record *state.Record, branch openstack.ListenerTree) func() error {
	if branch.Pool.ID != "" {
		return nil
	}
	method := "ROUND_ROBIN"
	if record.Layout.Provider == providerOVN {
		method = "SOURCE_IP_PORT"
	}
	return func() error {
		return b.lbaas(record.Layout).CreateTCPPool(ctx, branch.Listener.ID, b.nameOf(kindLoadBalancer), method)
	}
}

func (b *builder) writeMonitor(ctx context.Context, record *state.Record, branch openstack.ListenerTree) func() error {
	if branch.Pool.MonitorID != "" || record.Layout.Unmonitored {
		return nil
	}
	return func() error {
		err := b.lbaas(record.Layout).CreateTCPMonitor(ctx, branch.Pool.ID)
		if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Status == http.StatusNotImplemented {
			return b.cluster.Change(ctx, func(r *state.Record) { r.Layout.Unmonitored = true })
		}
		return err
	}
}
