package lbmanager

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/sleep"
)

// When a Node joins, leaves or changes, this file tells the controllers, which queue the owners that select it. Their
// passes then see the new list of Nodes; the package comment of lb says what follows.

// gatherDelay lets a burst of changes to Nodes become one write to each pool.
const gatherDelay = 500 * time.Millisecond

// NodeWatch gathers the changes of Nodes, so that a burst of them is compared with the owners once.
type NodeWatch struct {
	lister listersv1.NodeLister
	// changed holds a token while there are changes.
	changed chan struct{}

	mu      sync.Mutex
	changes NodeChanges
	// models is shared by all passes, and is nil when it is out of date.
	models []model.Node
}

func newNodeWatch(lister listersv1.NodeLister) *NodeWatch {
	return &NodeWatch{lister: lister, changed: make(chan struct{}, 1)}
}

// nodeChange has the same Node before and after if that has joined or was deleted.
type nodeChange struct {
	before model.Node
	after  model.Node
	// affectsMember is set if the change may add, alter or remove the Node's member in a pool that selects it.
	// Any other change matters only to a selector that it passes into or out of.
	affectsMember bool
}

func (n nodeChange) concerns(selector model.Selector) bool {
	if n.affectsMember {
		return selector.Matches(n.before) || selector.Matches(n.after)
	}
	return selector.Selects(n.before) != selector.Selects(n.after)
}

// NodeChanges are those of one burst.
type NodeChanges []nodeChange

// Concern reports whether an owner with a selector needs a pass. One that fails may be waiting for any Node at all, to
// learn the subnet from it.
func (changes NodeChanges) Concern(selector model.Selector, isFailing bool) bool {
	return slices.ContainsFunc(changes, func(change nodeChange) bool {
		mayEndFailure := isFailing && change.affectsMember
		return mayEndFailure || change.concerns(selector)
	})
}

func (w *NodeWatch) OnAdd(object any, isInInitialList bool) {
	if !isInInitialList {
		w.noteCameOrWent(object)
	}
}

func (w *NodeWatch) OnDelete(object any) {
	if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
		object = last.Obj
	}
	w.noteCameOrWent(object)
}

func (w *NodeWatch) noteCameOrWent(object any) {
	if object, ok := object.(*corev1.Node); ok {
		node := lbservice.NewNode(object)
		w.note(nodeChange{before: node, after: node, affectsMember: true})
	}
}

func (w *NodeWatch) OnUpdate(before, after any) {
	oldObject, _ := before.(*corev1.Node)
	object, _ := after.(*corev1.Node)
	if oldObject == nil || object == nil {
		return
	}
	old, node := lbservice.NewNode(oldObject), lbservice.NewNode(object)

	// A Node that turns Ready may join. One that turns NotReady stays a member.
	turnedReady := old.NotReady && !node.NotReady
	changedState := old.Leaving != node.Leaving || old.ShutOff != node.ShutOff
	changedPlace := old.ServerID != node.ServerID || !slices.Equal(old.Addresses, node.Addresses)
	affectsMember := turnedReady || changedState || changedPlace

	if affectsMember || old.NotReady != node.NotReady || !maps.Equal(old.Labels, node.Labels) {
		w.note(nodeChange{before: old, after: node, affectsMember: affectsMember})
	}
}

func (w *NodeWatch) note(change nodeChange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes = append(w.changes, change)
	w.models = nil

	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *NodeWatch) takeChanges() NodeChanges {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.changes
	w.changes = nil
	return changes
}

// Current returns all Nodes, in a list that must not be changed.
func (w *NodeWatch) Current() []model.Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.models == nil {
		all, _ := w.lister.List(labels.Everything()) // a lister never fails
		w.models = lbservice.NewNodes(all)
	}
	return w.models
}

// Follow calls react for each burst of changes, until ctx ends.
func (w *NodeWatch) Follow(ctx context.Context, react func(NodeChanges)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.changed:
		}
		if err := sleep.For(ctx, gatherDelay); err != nil {
			return
		}
		react(w.takeChanges())
	}
}
