package lb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// The ovn provider works on one child at a time, and calls the load balancer ACTIVE after each. On the way it also
// calls pools and members ACTIVE that it is yet to delete. This file waits until such a write is really finished.

const (
	// longestChildWork ends a wait in which the load balancer keeps changing, and one child never finishes.
	longestChildWork = 15 * time.Minute
	longestChildPoll = 5 * time.Second
)

// reportsEarly reports whether a load balancer may be ACTIVE while its provider is at work.
// Only the amphora provider is known to finish first.
func reportsEarly(b openstack.LoadBalancer) bool { return !isAmphora(b.Provider) }

// child is a listener, pool, member or monitor.
type child struct {
	kind string
	openstack.OctaviaMeta
}

func childrenOf(tree *inventory.Tree) []child {
	var children []child
	for _, l := range tree.Listeners {
		children = append(children, child{kindListener, l.OctaviaMeta})
	}
	for _, pool := range tree.Pools {
		children = append(children, child{kindPool, pool.OctaviaMeta})
		for _, m := range pool.Members {
			children = append(children, child{kindMember, m.Meta()})
		}
		if pool.Monitor != nil {
			children = append(children, child{kindMonitor, pool.Monitor.OctaviaMeta})
		}
	}
	return children
}

// mayStayPending reports a listener that the ovn provider may have forgotten, as it does when it updates a monitor.
// That status refuses no write.
func mayStayPending(b openstack.LoadBalancer, c child) bool {
	return b.Provider == providerOVN && c.kind == kindListener && c.Status == openstack.ProvisioningUpdating
}

// unfinishedChild returns a child that is pending, or that was deleted and is still there; or else nil.
// It passes over those that were stuck already when the wait began.
func unfinishedChild(tree *inventory.Tree, began time.Time, deleted []string) *child {
	isDeleted := make(map[string]bool, len(deleted))
	for _, id := range deleted {
		isDeleted[id] = true
	}

	for _, c := range childrenOf(tree) {
		atWork := c.Status.Pending() && began.Sub(c.ChangedAt()) < patience && !mayStayPending(tree.LoadBalancer, c)
		remains := isDeleted[c.ID] && c.Status != openstack.ProvisioningError
		if atWork || remains {
			return &c
		}
	}
	return nil
}

// awaitChildren takes a load balancer that is not pending, and waits until its provider has finished with the children
// too, and has removed those with the given IDs. It returns the load balancer as it is then, or nil if it is gone.
func (m *Manager) awaitChildren(ctx context.Context, b *openstack.LoadBalancer, deleted ...string) (*openstack.LoadBalancer, error) {
	began, progressAt := time.Now(), time.Now()
	for b != nil && b.Status == openstack.ProvisioningActive && reportsEarly(*b) {
		unfinished, err := m.unfinishedWork(ctx, *b, began, deleted)
		if err != nil {
			return nil, fmt.Errorf("wait for the children of load balancer %s: %w", b.ID, err)
		}
		if unfinished == nil {
			break
		}
		if time.Since(progressAt) > patience || time.Since(began) > longestChildWork {
			return nil, waitError{unfinished}
		}

		if err := sleep.For(ctx, min(time.Since(began)/4, longestChildPoll)); err != nil {
			return nil, err
		}
		before := *b
		b, err = m.await(ctx, before.ID)
		if err != nil {
			return nil, err
		}
		if b != nil && differs(before, *b) {
			progressAt = time.Now()
		}
	}
	return b, nil
}

// unfinishedWork describes what the provider has yet to do, or returns nil. The second result is a read that failed.
func (m *Manager) unfinishedWork(ctx context.Context, b openstack.LoadBalancer, began time.Time, deleted []string) (unfinished, err error) {
	tree, err := m.loadBalancers.Tree(ctx, b)
	if openstack.Is(err, openstack.NotFound) { // a pool went between two reads
		return err, nil
	}
	if err != nil {
		return nil, err
	}

	c := unfinishedChild(tree, began, deleted)
	namesDeleted := slices.ContainsFunc(slices.Concat(b.Listeners, b.Pools), func(ref openstack.Ref) bool {
		return slices.Contains(deleted, ref.ID)
	})
	switch {
	case c != nil && c.Status.Pending():
		return stuck(c.kind, c.OctaviaMeta, time.Now()), nil
	case c != nil:
		return fmt.Errorf("%s %s is still there after it was deleted: if this repeats, tell the cloud's operator", c.kind, c.ID), nil
	case namesDeleted && len(tree.Listeners)+len(tree.Pools) < len(b.Listeners)+len(b.Pools):
		return fmt.Errorf("load balancer %s still names a child that was deleted: if this repeats, tell the cloud's operator", b.ID), nil
	default:
		return nil, nil
	}
}

// awaitDeletion is awaitWrite for the deletion of the load balancer. A late report on one of its children may call it
// ACTIVE meanwhile.
func (x *executor) awaitDeletion(ctx context.Context) (*openstack.LoadBalancer, error) {
	deadline := time.Now().Add(patience)
	b, err := x.awaitWrite(ctx)
	for err == nil && b != nil && b.Status == openstack.ProvisioningActive && reportsEarly(*b) && time.Now().Before(deadline) {
		b, err = x.await(ctx, b.ID)
	}
	return b, err
}
