package infra

import (
	"context"
	"errors"
	"slices"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// A load balancer takes one change of its children at a time, and the record holds none of their IDs. So each step
// waits until nothing is pending, reads the children, and only then decides which write is still needed.

// apiListener returns the API's listener with its pool and members, or the zero value.
func apiListener(trees []openstack.ListenerTree) openstack.ListenerTree {
	tree, _ := find(trees, func(t openstack.ListenerTree) bool { return t.Listener.Port == APIPort })
	return tree
}

func hasPendingPart(tree openstack.ListenerTree) bool {
	return tree.Listener.Status.Pending() || tree.Pool.Status.Pending() ||
		slices.ContainsFunc(tree.Members, func(m openstack.Member) bool { return m.Status.Pending() })
}

// showsAllChildren reports whether the reads of a load balancer's children show all that their parents name.
func showsAllChildren(loadBalancer openstack.LoadBalancer, trees []openstack.ListenerTree) bool {
	if loadBalancer.Status.Pending() { // Children come and go, and every step reads them again once that is over.
		return true
	}
	lacksChild := func(t openstack.ListenerTree) bool {
		lacksPool := t.Listener.PoolID != "" && t.Pool.ID == ""
		return lacksPool || len(t.Members) < len(t.Pool.Members)
	}
	return len(trees) >= len(loadBalancer.Listeners) && !slices.ContainsFunc(trees, lacksChild)
}

// readListener returns the API's listener. busy is set while the load balancer is pending, or one of its children:
// the load balancer can be ACTIVE while a member is not.
func (p *Provisioner) readListener(ctx context.Context) (tree openstack.ListenerTree, busy bool, err error) {
	layout, id := p.cluster.Record().Layout, p.storedID(kindLoadBalancer)
	err = awaitVisible(ctx, "a listener, pool or member of load balancer "+id, func() (bool, error) {
		loadBalancer, err := p.readLoadBalancer(ctx, layout, id)
		busy = loadBalancer.Status.Pending()
		if err != nil || busy {
			return true, err
		}
		trees, err := p.lbaas(layout).ListenerTrees(ctx, loadBalancer)
		tree = apiListener(trees)
		return showsAllChildren(loadBalancer, trees), err
	})
	return tree, busy || hasPendingPart(tree), err
}

// awaitIdleListener returns the API's listener once the load balancer takes a write.
func (p *Provisioner) awaitIdleListener(ctx context.Context) (tree openstack.ListenerTree, err error) {
	what := "load balancer " + p.storedID(kindLoadBalancer) + " and its members to be ACTIVE"
	err = poll(ctx, loadBalancerTimeout, what, func() (done bool, err error) {
		var busy bool
		tree, busy, err = p.readListener(ctx)
		return !busy, err
	})
	return tree, err
}

// childWrite is one request that changes a child of the load balancer.
type childWrite func(context.Context) error

// nextChildWrite returns the write that a step still needs, given the record and the listener as they are, or nil.
type nextChildWrite func(*state.Record, openstack.ListenerTree) childWrite

// childStep returns the step that changes a child of the load balancer.
func (b *buildPlanner) childStep(change Change, next nextChildWrite, needs ...string) step {
	return step{
		Change: change,
		needs:  append(needs, kindLoadBalancer, loadBalancerActive),
		parent: kindLoadBalancer,
		waits:  true,
		fix:    "show this to the cloud's operator, or create the cluster anew with another api.provider",
		run: func(ctx context.Context) error {
			w := &childWriter{provisioner: b.provisioner, next: next}
			return w.run(ctx)
		},
	}
}

// childWriter makes the writes of one step. It looks before each, and waits for the reads to show it, so that none is
// made twice.
type childWriter struct {
	provisioner *Provisioner
	next        nextChildWrite

	writes int
	// before is the listener before the last write, and writeErr is the error of that write.
	before   openstack.ListenerTree
	writeErr error
}

func (w *childWriter) run(ctx context.Context) error {
	backoff := retryPauses()
	pauseAfterFailure := func() time.Duration {
		pause := backoff()
		if w.writeErr == nil {
			return 0
		}
		return pause
	}
	return repeat(ctx, pauseAfterFailure, func() (bool, error) { return w.try(ctx) })
}

// try makes the next write, if one is needed. The last try only looks.
func (w *childWriter) try(ctx context.Context) (done bool, err error) {
	if err := w.awaitLastWrite(ctx); err != nil {
		return true, err
	}
	w.before, err = w.provisioner.awaitIdleListener(ctx)
	if err != nil {
		return true, err
	}

	write := w.next(w.provisioner.cluster.Record(), w.before)
	isLastTry := w.writes == maxTries-1
	switch {
	case write == nil:
		return true, nil
	case isLastTry && w.writeErr != nil:
		return true, w.writeErr
	case isLastTry:
		return true, fault.
			Errorf("the cloud accepts the change, but does not keep it").
			WithFix("show this to the cloud's operator")
	}

	w.writes++
	w.writeErr = write(ctx)
	wasRefused := w.writeErr != nil && !isTransientOrConflict(w.writeErr)
	return wasRefused, w.writeErr
}

// awaitLastWrite gives the reads time to show the last write, if that may have changed something.
func (w *childWriter) awaitLastWrite(ctx context.Context) error {
	// A conflict may come from an earlier write that the reads do not show yet.
	mayHaveChanged := w.writeErr == nil || openstack.IsUncertain(w.writeErr) ||
		openstack.Is(w.writeErr, openstack.Conflict)
	if w.writes == 0 || !mayHaveChanged {
		return nil
	}

	p := w.provisioner
	err := awaitVisible(ctx, "the change of the load balancer", func() (bool, error) {
		after, busy, err := p.readListener(ctx)
		// Replacing a member takes two writes, of which the first shows only in the list of members.
		membersChanged := !slices.Equal(memberIDs(w.before), memberIDs(after))
		isComplete := w.next(p.cluster.Record(), after) == nil
		return busy || membersChanged || isComplete, err
	})
	if errors.Is(err, inventory.ErrNotShown) {
		return nil // The write has had no effect, so it is made again.
	}
	return err
}

func memberIDs(tree openstack.ListenerTree) (ids []string) {
	for _, member := range tree.Members {
		ids = append(ids, member.ID)
	}
	slices.Sort(ids)
	return ids
}
