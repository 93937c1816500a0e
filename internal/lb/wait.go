package lb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

const (
	// pendingTimeout is how long a pass waits for a pending resource before it reports that and starts again.
	pendingTimeout = 2 * time.Minute
	// childrenTimeout ends a wait in which the load balancer keeps changing, and one child never finishes.
	childrenTimeout  = 15 * time.Minute
	longestChildPoll = 5 * time.Second
)

// waiter waits for Octavia, which answers each write at once and refuses the next until it has finished.
type waiter struct {
	loadBalancers *inventory.LoadBalancers
}

// await waits until a load balancer is not pending, and returns it, or nil if it is gone.
func (w waiter) await(ctx context.Context, id string) (*openstack.LoadBalancer, error) {
	limited, cancel := context.WithTimeout(ctx, pendingTimeout)
	defer cancel()

	b, err := w.loadBalancers.Settled(limited, id)
	timedOut := limited.Err() != nil && ctx.Err() == nil
	switch {
	case err == nil:
		return b, nil
	case timedOut && b != nil:
		return nil, waitError{stillPending(kindLoadBalancer, b.OctaviaMeta, time.Now())}
	default:
		return nil, fmt.Errorf("wait for load balancer %s: %w", id, err)
	}
}

// awaitChange is await after a write. A read that is behind shows the load balancer as it was before the write, and the
// next plan would then undo or repeat that. So it also waits until a read differs.
//
// A write that ends in the same second as the one before it may leave no trace at all. But reads cannot be further
// behind than the state which they showed is old, so the wait is short then.
func (w waiter) awaitChange(ctx context.Context, before openstack.LoadBalancer) (*openstack.LoadBalancer, error) {
	var possibleLag time.Duration
	if changed := before.ChangedAt(); !changed.IsZero() {
		possibleLag = min(time.Since(changed), inventory.MaxLag)
	}
	deadline := time.Now().Add(possibleLag)

	for {
		b, err := w.await(ctx, before.ID)
		if err != nil || b == nil {
			return nil, err
		}
		if differs(before, *b) || !time.Now().Before(deadline) {
			return b, nil
		}
		if err := sleep.For(ctx, min(time.Until(deadline), time.Second)); err != nil {
			return nil, err
		}
	}
}

// awaitDeletion is awaitChange after the deletion of the load balancer. The provider's late report on one of the
// children may call the load balancer ACTIVE meanwhile.
func (w waiter) awaitDeletion(ctx context.Context, before openstack.LoadBalancer) (*openstack.LoadBalancer, error) {
	deadline := time.Now().Add(pendingTimeout)
	b, err := w.awaitChange(ctx, before)
	for err == nil && mayBeAtWork(b) && time.Now().Before(deadline) {
		b, err = w.await(ctx, b.ID)
	}
	return b, err
}

// awaitChildren takes a load balancer that is not pending, and waits until its provider has finished with the children
// too, and has removed those with the given IDs. It returns the load balancer as it is then, or nil if it is gone.
func (w waiter) awaitChildren(
	ctx context.Context, b *openstack.LoadBalancer, deletedIDs ...string,
) (*openstack.LoadBalancer, error) {
	began := time.Now()
	lastProgress := began
	for mayBeAtWork(b) {
		unfinished, err := w.unfinishedWork(ctx, *b, began, deletedIDs)
		if err != nil {
			return nil, fmt.Errorf("wait for the children of load balancer %s: %w", b.ID, err)
		}
		if unfinished == nil {
			break
		}
		if time.Since(lastProgress) > pendingTimeout || time.Since(began) > childrenTimeout {
			return nil, waitError{unfinished}
		}

		if err := sleep.For(ctx, min(time.Since(began)/4, longestChildPoll)); err != nil {
			return nil, err
		}
		before := *b
		b, err = w.await(ctx, before.ID)
		if err != nil {
			return nil, err
		}
		if b != nil && differs(before, *b) {
			lastProgress = time.Now()
		}
	}
	return b, nil
}

// unfinishedWork describes what the provider has yet to do, or returns nil. The second result is that of a failed read.
func (w waiter) unfinishedWork(
	ctx context.Context, b openstack.LoadBalancer, began time.Time, deletedIDs []string,
) (unfinished, err error) {
	tree, err := w.loadBalancers.Tree(ctx, b)
	if openstack.Is(err, openstack.NotFound) { // a pool went between the reads of the pools and of its members
		return err, nil
	}
	if err != nil {
		return nil, err
	}

	namesDeletedChild := slices.ContainsFunc(slices.Concat(b.Listeners, b.Pools), func(ref openstack.Ref) bool {
		return slices.Contains(deletedIDs, ref.ID)
	})
	namesMoreThanListed := len(tree.Listeners)+len(tree.Pools) < len(b.Listeners)+len(b.Pools)

	switch c := unfinishedChild(tree, began, deletedIDs); {
	case c != nil && c.meta.Status.Pending():
		return stillPending(c.kind, c.meta, time.Now()), nil
	case c != nil:
		return notDeleted(c.kind, c.meta.ID), nil
	case namesDeletedChild && namesMoreThanListed:
		return fault.Errorf("load balancer %s still names a child that was deleted", b.ID).WithFix(tellOperator), nil
	default:
		return nil, nil
	}
}

// mayBeAtWork reports whether a load balancer, which may be nil, is ACTIVE and its provider may be at work even so.
//
// The ovn provider works on one child at a time, and calls the load balancer ACTIVE after each. On the way it also
// calls pools and members ACTIVE that it is yet to delete. Only the amphora provider is known to finish first.
func mayBeAtWork(b *openstack.LoadBalancer) bool {
	return b != nil && b.Status == openstack.ProvisioningActive && !isAmphora(b.Provider)
}

// providerIsAtWork reports whether the children of an ACTIVE load balancer show that a write is still under way.
func providerIsAtWork(tree *inventory.Tree, now time.Time) bool {
	return mayBeAtWork(&tree.LoadBalancer) && unfinishedChild(tree, now, nil) != nil
}

// child is a listener, pool, member or monitor.
type child struct {
	kind string
	meta openstack.OctaviaMeta
}

func childrenOf(tree *inventory.Tree) []child {
	var all []child
	for _, l := range tree.Listeners {
		all = append(all, child{kind: kindListener, meta: l.OctaviaMeta})
	}
	for _, pool := range tree.Pools {
		all = append(all, child{kind: kindPool, meta: pool.OctaviaMeta})
		for _, m := range pool.Members {
			all = append(all, child{kind: kindMember, meta: m.Meta()})
		}
		if pool.Monitor != nil {
			all = append(all, child{kind: kindMonitor, meta: pool.Monitor.OctaviaMeta})
		}
	}
	return all
}

// isBusy reports whether a child is pending, and so refuses writes. The ovn provider leaves a listener in
// PENDING_UPDATE for good when it updates a monitor, but takes writes to it all the same.
func (c child) isBusy(provider string) bool {
	forgotten := provider == providerOVN && c.kind == kindListener && c.meta.Status == openstack.ProvisioningUpdating
	return c.meta.Status.Pending() && !forgotten
}

// unfinishedChild returns a child that is busy, or that was deleted and is still there; or else nil.
// It passes over those that were stuck already when the wait began.
func unfinishedChild(tree *inventory.Tree, began time.Time, deletedIDs []string) *child {
	isDeleted := make(map[string]bool, len(deletedIDs))
	for _, id := range deletedIDs {
		isDeleted[id] = true
	}

	for _, c := range childrenOf(tree) {
		atWork := c.isBusy(tree.Provider) && began.Sub(c.meta.ChangedAt()) < pendingTimeout
		remains := isDeleted[c.meta.ID] && c.meta.Status != openstack.ProvisioningError
		if atWork || remains {
			return &c
		}
	}
	return nil
}

// differs compares the fields of a load balancer that a write to it or to its children changes.
func differs(a, b openstack.LoadBalancer) bool {
	sameState := a.ChangedAt().Equal(b.ChangedAt()) && a.Status == b.Status
	sameMarks := a.Name == b.Name && a.Description == b.Description && sameSet(a.Tags, b.Tags)
	sameChildren := sameSet(a.Listeners, b.Listeners) && sameSet(a.Pools, b.Pools)
	return !sameState || !sameMarks || !sameChildren
}

func sameSet[T comparable](a, b []T) bool {
	within := func(items, set []T) bool {
		return !slices.ContainsFunc(items, func(item T) bool { return !slices.Contains(set, item) })
	}
	return within(a, b) && within(b, a)
}

// The fixes for what only the cloud's operator can mend.
const (
	tellOperator = "if this repeats, tell the cloud's operator"
	askForLog    = "if this repeats, ask the cloud's operator to look for its ID in Octavia's log"
)

// stillPending describes a resource that Octavia has not finished with.
func stillPending(kind string, meta openstack.OctaviaMeta, now time.Time) error {
	since := ""
	if changed := meta.ChangedAt(); !changed.IsZero() {
		since = " for " + max(now.Sub(changed), 0).Round(time.Second).String()
	}
	return fault.Errorf("%s %s has been %s%s", kind, meta.ID, meta.Status, since).
		WithFix("work goes on by itself once that ends, and only the cloud's operator can end it sooner")
}

func notDeleted(kind, id string) error {
	return fault.Errorf("%s %s is still there after it was deleted", kind, id).WithFix(tellOperator)
}
