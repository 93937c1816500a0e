package routing

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/routed"
)

// memory is what the controller remembers of an owner. Nothing in it is needed after a restart.
type memory struct {
	// mu is held for a whole check or pass.
	mu        sync.Mutex
	forgotten bool

	// served is the last version that wanted a load balancer. It allows the clean-up of an owner that went without
	// waiting for its finalizer.
	served routed.Object
	// last is nil unless the latest pass has worked towards a model.
	last         *attempt
	capabilities *capabilities
	// shown is the last status that the cloud has given.
	shown   *model.Status
	failing bool
	traffic lbmanager.Traffic

	history *reconcile.History
	// ingressHistories are those of the front end's warnings, for each Ingress that the owner serves.
	ingressHistories map[types.NamespacedName]*reconcile.History

	// These are guarded by Controller.mu. interrupt ends the latest work on the load balancer of the object
	// with the UID building.
	selector  model.Selector
	interrupt context.CancelFunc
	building  types.UID
}

// attempt is a model with the outcome of its pass.
type attempt struct {
	want   *model.LoadBalancer
	result lb.Result
	err    error
	// lacksNodePorts tells that some pool has no members, because its node-port Service could not be made.
	lacksNodePorts bool
}

// capabilities is the cloud's answer for one provider and load balancer.
type capabilities struct {
	provider       string
	loadBalancerID string
	layer4Only     bool
}

func (c *capabilities) holdFor(want *model.LoadBalancer) bool {
	return c != nil && c.provider == want.Placement.Provider && c.loadBalancerID == want.Record.LoadBalancerID
}

func (m *memory) isLayer4Only() bool { return m.capabilities != nil && m.capabilities.layer4Only }

// isGone reports whether the object that was served no longer exists. present is the one that has its name, or nil.
func (m *memory) isGone(present routed.Object) bool {
	if m.served == nil {
		return false
	}
	return present == nil || present.GetUID() != m.served.GetUID()
}

// dropLoadBalancer forgets all that concerns the load balancer.
func (m *memory) dropLoadBalancer() {
	m.served, m.last, m.capabilities, m.shown = nil, nil, nil, nil
	m.traffic = lbmanager.Traffic{}
}

// lock returns an owner's memory once no other check or pass has it.
func (c *Controller) lock(key string) *memory {
	for {
		c.mu.Lock()
		if c.memory[key] == nil {
			c.memory[key] = &memory{history: reconcile.NewHistory()}
		}
		m := c.memory[key]
		c.mu.Unlock()

		m.mu.Lock()
		if !m.forgotten {
			return m
		}
		m.mu.Unlock()
	}
}

// forget must be called with the memory locked.
func (c *Controller) forget(key string, m *memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m.forgotten = true
	delete(c.memory, key)
}

func (c *Controller) rememberedKeys() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.memory))
}

// untilDeleted returns a context that also ends when an object is deleted. To build a load balancer takes minutes, and
// to finish one that is to go would only delay its removal.
func (c *Controller) untilDeleted(ctx context.Context, m *memory, object routed.Object) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	m.interrupt, m.building = cancel, object.GetUID()
	return ctx, cancel
}

func (c *Controller) interruptIfDeleted(object routed.Object) {
	if object.GetDeletionTimestamp() == nil {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.memory[routed.Identify(object).Key()]; m != nil && m.building == object.GetUID() {
		m.interrupt()
	}
}

func (c *Controller) setSelector(m *memory, selector model.Selector) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m.selector = selector
}

func (c *Controller) selectorOf(key string) model.Selector {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.memory[key]; m != nil {
		return m.selector
	}
	return model.Selector{}
}
