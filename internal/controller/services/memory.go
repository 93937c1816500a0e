package services

import (
	corev1 "k8s.io/api/core/v1"

	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/reconcile"
)

// memory is what the controller remembers of a Service. Nothing in it is needed after a restart.
type memory struct {
	// served is the last version that wanted a load balancer. It allows the clean-up of a Service that went without
	// waiting for its finalizer.
	served *corev1.Service
	// converged is the last version whose pass succeeded. It is nil after a failure.
	converged *corev1.Service
	failing   bool
	history   *reconcile.History
	traffic   lbmanager.Traffic

	// written is what the controller has last written. It alone is shared with the informer, under Controller.mu.
	written *corev1.Service
}

// isGone reports whether the Service that was served no longer exists. present is the one that has its name, or nil.
func (m *memory) isGone(present *corev1.Service) bool {
	if m.served == nil {
		return false
	}
	return present == nil || present.UID != m.served.UID
}

func (c *Controller) recall(key string) *memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.memory[key] == nil {
		c.memory[key] = &memory{history: reconcile.NewHistory()}
	}
	return c.memory[key]
}

func (c *Controller) forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.memory, key)
	c.metrics.forgetService(key)
}

// expectWrite notes a write of the controller's own, so that its echo from the informer causes no further pass.
func (c *Controller) expectWrite(service *corev1.Service) {
	m := c.recall(keyOf(service))
	c.mu.Lock()
	defer c.mu.Unlock()
	m.written = service
}

// takeExpectedWrite reports whether a version of a Service is the one that expectWrite has noted, and forgets that.
func (c *Controller) takeExpectedWrite(service *corev1.Service) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.memory[keyOf(service)]
	if m == nil || !sameState(m.written, service) {
		return false
	}
	m.written = nil
	return true
}
