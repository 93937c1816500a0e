package services

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/lb"
)

// observeRepeat is the shortest time between two looks at a Service whose passes fail.
const observeRepeat = time.Minute

// observeAfterFailure reads the load balancer of a published Service, since whatever has failed the pass may also have
// stopped its traffic. It returns nil if that is not due, or not possible.
func (c *Controller) observeAfterFailure(ctx context.Context, m *memory, service *corev1.Service) *lb.Observation {
	if !hasAddress(service) || time.Since(m.observedAt) < observeRepeat {
		return nil
	}
	m.observedAt = time.Now()

	observation, err := c.manager.Observe(ctx, c.builder.Build(service, c.nodes.current()).Model)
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

	diagnosis, err := c.manager.Diagnose(ctx, result.Observation)
	if err != nil {
		c.logUnchecked(ctx, service, err)
		return
	}

	obstacles, wait := m.takeLasting(diagnosis)
	if wait > 0 {
		c.queue.AddAfter(keyOf(service), wait)
	}
	unreachable := false
	for _, obstacle := range obstacles {
		result.Notices = append(result.Notices, obstacle.Notice())
		if !obstacle.Partial {
			unreachable = true
		}
	}
	c.metrics.setUnreachable(service, unreachable)
}

// takeLasting notes when each obstacle was first seen, and returns those that have had the time to pass by themselves.
// It also returns how long it takes until the others have.
func (m *memory) takeLasting(diagnosis lb.Diagnosis) (obstacles []lb.Obstacle, wait time.Duration) {
	firstSeen := map[lb.Obstacle]time.Time{}
	for _, obstacle := range diagnosis.Obstacles {
		since, known := m.obstacles[obstacle]
		if !known {
			since = time.Now()
		}
		firstSeen[obstacle] = since

		left := diagnosis.SettleTime - time.Since(since)
		if obstacle.MayPass && left > 0 {
			wait = max(wait, left)
		} else {
			obstacles = append(obstacles, obstacle)
		}
	}
	m.obstacles = firstSeen
	return obstacles, wait
}
