package services

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb"
)

// observeAfterFailure reads the load balancer of a published Service. It returns nil if that is not due, or not
// possible.
func (c *Controller) observeAfterFailure(ctx context.Context, m *memory, service *corev1.Service) *lb.Observation {
	if !hasAddress(service) {
		return nil
	}

	observation, err := m.traffic.ObserveAfterFailure(ctx, c.manager, c.builder.Build(service, c.nodes.Current()).Model)
	if err != nil {
		c.logUnchecked(ctx, service, err)
	}
	return observation
}

func (c *Controller) logUnchecked(ctx context.Context, service *corev1.Service, err error) {
	if ctx.Err() == nil {
		c.log.Warn("Could not check whether traffic reaches a Service", "service", keyOf(service), "err", err)
	}
}

// diagnose adds to the result of a pass what keeps traffic from the Service, and sets its metric. It runs after the
// address is published, and cannot fail the pass, whatever is found.
func (c *Controller) diagnose(ctx context.Context, m *memory, service *corev1.Service, result *lb.Result) {
	if !hasAddress(service) {
		c.metrics.forgetService(keyOf(service))
		return
	}
	if result.Observation == nil {
		return
	}

	finding, err := m.traffic.Diagnose(ctx, c.manager, result.Observation)
	if err != nil {
		c.logUnchecked(ctx, service, err)
		return
	}

	if finding.RecheckIn > 0 {
		c.queue.AddAfter(keyOf(service), finding.RecheckIn)
	}
	result.Notices = append(result.Notices, finding.Notices...)
	c.metrics.setUnreachable(service, finding.Unreachable)
}
